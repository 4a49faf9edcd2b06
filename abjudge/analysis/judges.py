"""How far each judge can be trusted: its lean, its consistency, and its agreement with peers and people."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from abjudge.analysis.frame import MOST_GROUPS, Frame, average, both_known, known, mean
from abjudge.result import JudgeCheck
from abjudge.stats import agreement, estimates
from abjudge.stats.estimates import Array, Estimate

Mask = NDArray[np.bool_]
_CEILING = 0.95  # of the scale


def judge_checks(frame: Frame) -> Iterator[JudgeCheck]:
    judgments = frame.judgments
    category = frame.category[np.unravel_index(judgments.pair, frame.shape)[0]]
    for number, name in enumerate(frame.experiment.judges):
        if (own := judgments.judge == number).any():
            check = _check(frame, name, own, np.ones_like(own))
            if check.human_agreement is not None and 1 < len(frame.categories) <= MOST_GROUPS:
                within = {label: category == code for code, label in enumerate(frame.categories)}
                check.categories = {label: _check(frame, name, own, among) for label, among in within.items()}
            yield check


def _win_scores(frame: Frame, margins: Array) -> Array:
    if not (rubric := frame.experiment.rubric):
        return (margins + 1) / 2
    return np.where(np.abs(margins) < rubric.tie - 1e-9, 0.5, (np.sign(margins) + 1) / 2)


def _sides(frame: Frame, margins: Array) -> Array:
    """1 for a win, 0 for a tie, -1 for a loss."""
    return np.sign(_win_scores(frame, margins) - 0.5)


def _check(frame: Frame, name: str, judge: Mask, among: Mask) -> JudgeCheck:
    judgments, own, rubric = frame.judgments, judge & among, frame.experiment.rubric
    # Published figures for recorded judges count an unreadable verdict as wrong, and two of them as consistent.
    recorded = frame.experiment.imported
    sides, first = _sides(frame, judgments.margin[own]), judgments.first[own]
    given = judgments.scores[own, 1] if rubric else sides

    orders = [judgments.first == order for order in (1, -1)]
    both = [_sides(frame, frame.per_pair(judgments.margin, own & order)) for order in orders]
    if recorded:
        asked = [frame.per_pair(np.zeros(len(own)), own & order) for order in orders]
        both = [np.nan_to_num(side, nan=2) + there for side, there in zip(both, asked, strict=True)]

    human = np.sign(frame.human.ravel()[judgments.pair[own]] - 0.5)
    mine, others = (_sides(frame, frame.per_pair(judgments.margin, mask & among)) for mask in (judge, ~judge))
    low, high = rubric.scale if rubric else (0, 1)
    ceiling = known(judgments.scores[own].min(axis=1)) >= low + _CEILING * (high - low)
    wins = _win_scores(frame, frame.per_pair(judgments.margin, own))[~frame.negative]
    return JudgeCheck(
        judge=name,
        judgments=int(own.sum()),
        unreadable=int(np.isnan(given).sum()),
        win_rate=average(mean(wins.reshape(len(wins), -1))),
        first_position_rate=average((sides * first + 1)[first != 0] / 2),
        order_consistency=_agreement(*both),
        human_agreement=_agreement(np.nan_to_num(sides, nan=2), human),
        human_kappa=_kappa(sides, human),
        panel_agreement=_agreement(mine, others),
        panel_kappa=_kappa(mine, others),
        ceiling_rate=average(ceiling.astype(float)),
    )


def _agreement(a: Array, b: Array) -> float | None:
    a, b = both_known(a, b)
    return float((a == b).mean()) if a.size else None


def _kappa(a: Array, b: Array) -> float | None:
    a, b = both_known(a, b)
    return agreement.kappa(a.astype(int), b.astype(int))


def position_effect(frame: Frame, judge: str) -> Estimate | None:
    """What being shown first adds to a margin, with the prompt's own effect taken out and the task as the unit."""
    judgments = frame.judgments
    chosen = (judgments.judge == frame.experiment.judges.index(judge)) & (judgments.first != 0)
    chosen &= ~np.isnan(judgments.margin)
    task, subject, arm, _ = np.unravel_index(judgments.pair[chosen], frame.shape)
    group = np.ravel_multi_index((frame.negative[task].astype(int), subject, arm), (2, *frame.shape[1:3]))
    margin = judgments.margin[chosen]
    centred = margin - (np.bincount(group, margin) / np.maximum(np.bincount(group), 1))[group]
    counts = np.bincount(task)
    return estimates.mean_margin(np.bincount(task, centred * judgments.first[chosen])[counts > 0] / counts[counts > 0])


def panel_gap(frame: Frame, judge: str) -> Estimate | None:
    """This judge's margins less those of the rest of its panel, by task."""
    judgments = frame.judgments
    own = judgments.judge == frame.experiment.judges.index(judge)
    gaps = frame.per_pair(judgments.margin, own) - frame.per_pair(judgments.margin, ~own)
    return estimates.mean_margin(known(mean(gaps.reshape(len(gaps), -1))))
