"""How many tasks a question needs, and when a run may stop early. Sizes are for 80% power."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from scipy import special

from abjudge.stats.distributions import noncentrality, solve, t_critical, t_p_value, z_critical, z_p_value
from abjudge.stats.estimates import ALPHA, MIN_SQUARES, Array, mean_and_variance

POWER = 0.8
# Sizes stop here, so an effect of zero, which no number of tasks can show, still gets an integer.
TOO_MANY = 1_000_000_000
# A run that may stop early keeps its power if its maximum is this many times `tasks_needed`.
STOPPING_ALLOWANCE = 1.15

_LOOKS = 5
_MIN_LOOK_TASKS = 10
_FUTILE_BELOW = 0.1  # chance that the last look finds an effect
_SHARED_CONTROL_CORRELATION = 0.5

Decision = Literal["effect", "futile", "continue"]


@dataclass(frozen=True)
class Look:
    """After `tasks` tasks, stop if the two-sided p is below `level` or |t| is below `futility`."""

    tasks: int
    level: float
    futility: float | None


def detectable_d(n: int, alpha: float = ALPHA) -> float | None:
    """The smallest d_z that `n` tasks detect. None under two tasks."""
    if n < 2:
        return None
    return noncentrality(t_critical(n - 1, alpha), n - 1, 1 - POWER) / math.sqrt(n)


def tasks_needed(effect: float, sd: float, alpha: float = ALPHA) -> int:
    """Tasks to detect a mean margin of `effect`, of either sign, among margins of spread `sd`."""
    return _tasks(abs(effect), sd, alpha, POWER)


def tasks_for_equivalence(sd: float, delta: float, alpha: float = ALPHA) -> int:
    """Tasks to bring the interval within ±`delta`, if the prompt really does nothing."""
    # The interval can overrun at either end, so each end gets half of the misses.
    return _tasks(delta, sd, alpha, (1 + POWER) / 2)


def tasks_for_non_inferiority(effect: float, sd: float, keep: float = 0.8, alpha: float = ALPHA) -> int:
    """Tasks to show that a short prompt keeps more than `keep` of `effect`, if it really keeps all of it.

    `sd` is the spread of one arm's margins. The arms' margins are assumed to correlate at 0.5, as they do
    when they share a control and all three answers are equally noisy. If the effect varies by task they
    correlate more, and fewer tasks do.
    """
    spread = sd * math.sqrt(1 + keep**2 - 2 * keep * _SHARED_CONTROL_CORRELATION)
    return _tasks((1 - keep) * effect, spread, alpha, POWER)


def looks(n: int, alpha: float = ALPHA) -> list[Look]:
    """Up to five evenly spaced looks at `n` tasks, whose false positives add up to `alpha`.

    Looks under ten tasks are skipped, except the last, which is always at `n`.
    """
    early = (math.ceil(n * step / _LOOKS) for step in range(1, _LOOKS))
    sizes = [size for size in early if _MIN_LOOK_TASKS <= size < n]
    if not sizes:
        return [Look(n, alpha, None)]
    *boundaries, last = _boundaries((*(size / n for size in sizes), 1.0), alpha)
    interim = [Look(size, z_p_value(z), _futility(size / n, last)) for size, z in zip(sizes, boundaries, strict=True)]
    return [*interim, Look(n, z_p_value(last), None)]


def decide(d: Array, look: Look) -> Decision:
    """What the margins so far say at a look. At the last look, "continue" means that no effect was shown."""
    if len(d) < 2:
        return "continue"
    mean, variance = mean_and_variance(d)
    t = abs(mean) / math.sqrt(variance)
    if t_p_value(t, len(d) - 1) < look.level:
        return "effect"
    if look.futility is not None and t < look.futility:
        return "futile"
    return "continue"


def _tasks(gap: float, sd: float, alpha: float, power: float) -> int:
    """The normal sample size with Guenther's (1981) allowance for estimating the spread."""
    z = z_critical(alpha)
    if gap * TOO_MANY <= z:
        return TOO_MANY
    usual = ((z + float(special.ndtri(power))) * sd / gap) ** 2 + z**2 / 2
    n = math.ceil(max(usual, z * math.sqrt(MIN_SQUARES) / gap, 2))
    # However alike the margins are, the interval has a least width, which must also fit in the gap.
    while t_critical(n - 1, alpha) * math.sqrt(MIN_SQUARES / (n * (n - 1))) >= gap:
        n += 1
    return min(n, TOO_MANY)


@lru_cache(maxsize=256)
def _boundaries(fractions: tuple[float, ...], alpha: float) -> tuple[float, ...]:
    """The |z| to stop at, having spent alpha·f² by fraction f (Lan and DeMets 1983; Kim and DeMets 1987).

    With no effect the running sum is a Brownian motion. The paths that have not yet stopped are carried
    from look to look as masses on a quadrature grid (Armitage, McPherson and Rowe 1969).
    """
    nodes, node_weights = np.polynomial.legendre.leggauss(64)
    sums, masses = np.zeros(1), np.ones(1)
    boundaries = []
    for before, fraction in zip((0.0, *fractions), fractions, strict=False):
        step = math.sqrt(fraction - before)
        edge = _edge(sums, masses, step, alpha * (fraction**2 - before**2))
        boundaries.append(edge / math.sqrt(fraction))
        density = np.exp(-np.square((edge * nodes[:, None] - sums) / step) / 2) @ masses / (step * math.sqrt(math.tau))
        sums, masses = edge * nodes, edge * node_weights * density
    return tuple(boundaries)


def _edge(sums: Array, masses: Array, step: float, spend: float) -> float:
    """The distance from zero that one more step carries `spend` of the mass beyond."""
    return solve(lambda edge: -2 * float(masses @ special.ndtr((sums - edge) / step)), -spend, 0, 12)


def _futility(fraction: float, last_boundary: float) -> float | None:
    """The |z| at which predictive power falls to `_FUTILE_BELOW` (Spiegelhalter et al. 1986), if there is one."""
    z = last_boundary * math.sqrt(fraction) + float(special.ndtri(_FUTILE_BELOW)) * math.sqrt(1 - fraction)
    return z if z > 0 else None
