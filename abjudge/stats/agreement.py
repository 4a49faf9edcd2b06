"""How far two raters agree, and what a few human labels say about a judge's win rate."""

import math

import numpy as np

from abjudge.stats.distributions import t_critical, t_p_value
from abjudge.stats.estimates import ALPHA, MIN_WIN_SQUARES, NEGLIGIBLE, Array, Codes, Estimate, mean_and_squares

MIN_LABELS = 20


def kappa(a: Codes, b: Codes) -> float | None:
    """Agreement beyond chance between two raters' labels of the same items (Cohen 1960).

    None with no items, or if both raters only ever gave one and the same label.
    """
    labels = np.union1d(a, b)
    if len(labels) < 2:
        return None
    by_chance = sum(float(np.mean(a == label) * np.mean(b == label)) for label in labels)
    return (float(np.mean(a == b)) - by_chance) / (1 - by_chance)


def human_corrected(human: Array, judge_labelled: Array, judge_all: Array, alpha: float = ALPHA) -> Estimate | None:
    """The win rate that people would give on all tasks, tested against a half (PPI++: Angelopoulos et al. 2023).

    `human` and `judge_labelled` are win scores on a uniformly random sample of the tasks. `judge_all`
    covers every task, the sample included. None under `MIN_LABELS` labels.
    """
    n, total = len(human), len(judge_all)
    if n < MIN_LABELS or total < n:
        return None
    judge_mean, judge_squares = mean_and_squares(judge_labelled)
    slope = float(human @ (judge_labelled - judge_mean)) / judge_squares if judge_squares > NEGLIGIBLE else 0.0
    trust = _clip(slope)
    correction, error_squares = mean_and_squares(human - trust * judge_labelled)
    rate = _clip(trust * float(judge_all.mean()) + correction)

    from_labelling_few = (error_squares + MIN_WIN_SQUARES) / (n - 2) * (1 / n - 1 / total)
    from_choice_of_tasks = max(mean_and_squares(human)[1], MIN_WIN_SQUARES) / (n - 1) / total
    se = math.sqrt(from_labelling_few + from_choice_of_tasks)
    reach = t_critical(n - 2, alpha) * se
    return Estimate(rate, _clip(rate - reach), _clip(rate + reach), t_p_value((rate - 0.5) / se, n - 2), se)


def _clip(share: float) -> float:
    return min(max(share, 0.0), 1.0)
