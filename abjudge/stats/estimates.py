"""How large an effect is, with its interval. Every array holds one finite value per task.

Each interval inverts its own test, so `p < alpha` exactly when the interval excludes "no effect".
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from abjudge.stats.distributions import noncentrality, t_critical, t_p_value, z_critical, z_p_value

Array = NDArray[np.float64]
Codes = NDArray[np.integer]
Verdict = Literal["better", "worse", "equivalent", "inconclusive"]

ALPHA = 0.05
# Scores are coarse, so a few tasks can all agree by luck. Assume at least the spread that one task a
# point away from the rest would give, or such a sample would get an interval of no width.
MIN_SQUARES = 1.0
# The same for win scores, which run from 0 to 1.
MIN_WIN_SQUARES = 0.5
# A spread this small is rounding error from averaging equal numbers.
NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class Estimate:
    """A value, its confidence interval, the two-sided p against "no effect" and its standard error."""

    value: float
    low: float
    high: float
    p: float | None
    se: float | None = None


def mean_and_squares(values: Array) -> tuple[float, float]:
    """The mean of a non-empty array and the sum of squared deviations from it."""
    mean = float(values.sum()) / len(values)
    return mean, float(np.square(values - mean).sum())


def mean_and_variance(d: Array) -> tuple[float, float]:
    """The mean of two or more margins and the variance of that mean, which is never zero."""
    mean, squares = mean_and_squares(d)
    return mean, max(squares, MIN_SQUARES) / (len(d) * (len(d) - 1))


def t_estimate(value: float, se: float, df: float, alpha: float) -> Estimate:
    """Student's interval around a value, and its test against zero."""
    reach = t_critical(df, alpha) * se
    return Estimate(value, value - reach, value + reach, t_p_value(value / se, df), se)


def mean_margin(d: Array, alpha: float = ALPHA) -> Estimate | None:
    """Mean of treatment less control, by the paired t test. None under two tasks."""
    if len(d) < 2:
        return None
    mean, variance = mean_and_variance(d)
    return t_estimate(mean, math.sqrt(variance), len(d) - 1, alpha)


def win_rate(x: Array, alpha: float = ALPHA) -> Estimate | None:
    """Mean of win scores from 0 to 1, tested against a half. None under two tasks.

    The interval is Wilson's at an effective sample size (after Korn and Graubard 1998), so ties and
    repeats narrow it. `se` is the plain sd/√n that leaderboards publish; the interval does not use it.
    """
    n = len(x)
    if n < 2:
        return None
    rate, squares = mean_and_squares(x)
    effective_n = n * (n * rate * (1 - rate) + MIN_WIN_SQUARES) / (squares + MIN_WIN_SQUARES)
    low, high = _score_interval(rate, effective_n, t_critical(n - 1, alpha))
    p = t_p_value((2 * rate - 1) * math.sqrt(effective_n), n - 1)
    return Estimate(rate, low, high, p, math.sqrt(squares / (n * (n - 1))))


def wilson(successes: float, n: int, alpha: float = ALPHA) -> Estimate | None:
    """A proportion of independent trials (Wilson 1927), tested against a half. None with no trials."""
    if n < 1:
        return None
    rate = float(successes / n)
    low, high = _score_interval(rate, n, z_critical(alpha))
    return Estimate(rate, low, high, z_p_value((2 * rate - 1) * math.sqrt(n)), math.sqrt(rate * (1 - rate) / n))


def paired_difference(a: Array, b: Array, alpha: float = ALPHA) -> Estimate | None:
    """Rate `a` less rate `b`, each given per task on the same tasks. None under two tasks."""
    wins = win_rate((1.0 + a - b) / 2, alpha)
    if wins is None:
        return None
    se = None if wins.se is None else 2 * wins.se
    return Estimate(2 * wins.value - 1, 2 * wins.low - 1, 2 * wins.high - 1, wins.p, se)


def cohens_d(d: Array, alpha: float = ALPHA) -> Estimate | None:
    """Paired d_z: the mean margin in standard deviations of the margin, less its bias (Hedges 1981).

    The interval inverts the noncentral t (Cumming and Finch 2001). None where the margins barely vary,
    and under three tasks, where the bias is unbounded.
    """
    n = len(d)
    if n < 3:
        return None
    mean, squares = mean_and_squares(d)
    if squares < MIN_SQUARES:
        return None
    raw = mean / math.sqrt(squares / (n - 1))
    t = raw * math.sqrt(n)
    low, high = (noncentrality(t, n - 1, below) / math.sqrt(n) for below in (1 - alpha / 2, alpha / 2))
    return Estimate(raw * (1 - 3 / (4 * n - 5)), low, high, t_p_value(t, n - 1))


def pooled_d(treatment: Array, control: Array) -> float | None:
    """d_av: the difference in mean score over the arms' average spread. None where neither arm varies."""
    if len(treatment) < 2 or len(control) < 2:
        return None
    spread = math.sqrt((treatment.var(ddof=1) + control.var(ddof=1)) / 2)
    if spread < NEGLIGIBLE:
        return None
    return float(treatment.mean() - control.mean()) / spread


def retained(short: Array, full: Array, alpha: float = ALPHA) -> Estimate | None:
    """The short prompt's mean margin as a share of the full prompt's, on the same tasks (Fieller 1954).

    The interval holds each share r for which `mean_margin(short - r * full)` cannot reject zero.
    None unless the full prompt is itself shown to be better, as the share is otherwise unbounded.
    """
    whole = mean_margin(full, alpha)
    if whole is None or whole.low <= 0:
        return None
    n = len(full)
    share = float(short.mean()) / whole.value
    # Solving for the distance from `share` keeps the quadratic free of cancellation.
    rest, deviations = short - share * full, full - whole.value
    scale = t_critical(n - 1, alpha) ** 2 / (n * (n - 1))
    curvature = whole.value**2 - scale * float(deviations @ deviations)
    if curvature <= 0:
        return None
    centre = -scale * float(rest @ deviations) / curvature
    reach = math.sqrt(centre**2 + scale * float(rest @ rest) / curvature)
    least = math.sqrt(scale * MIN_SQUARES) / whole.value
    return Estimate(share, share + min(centre - reach, -least), share + max(centre + reach, least), None)


def verdict(margin: Estimate | None, delta: float) -> Verdict:
    """What a margin's interval shows, where differences within ±`delta` do not matter (Schuirmann 1987)."""
    if margin is None:
        return "inconclusive"
    if margin.low > 0:
        return "better"
    if margin.high < 0:
        return "worse"
    if -delta < margin.low and margin.high < delta:
        return "equivalent"
    return "inconclusive"


def _score_interval(rate: float, n: float, critical: float) -> tuple[float, float]:
    weight = critical**2 / n
    centre = (rate + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * max(rate * (1 - rate), 0.0) + weight**2 / 4) / (1 + weight)
    # At a rate of 0 or 1, rounding could push a bound past the rate or out of range.
    return max(0.0, min(centre - reach, rate)), min(1.0, max(centre + reach, rate))
