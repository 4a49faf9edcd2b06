"""Whether an effect differs between groups of tasks, or is explained by something other than the prompt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from abjudge.stats.distributions import f_p_value
from abjudge.stats.estimates import ALPHA, NEGLIGIBLE, Array, Codes, Estimate, mean_and_variance, t_estimate
from abjudge.stats.regression import Design, Fit

# The design has a column for each source, so a task file with a source on every row must not set its size.
MAX_SOURCES = 50
MIN_LENGTH_TASKS = 5
MIN_LENGTH_SHARE = 0.1


@dataclass(frozen=True)
class SourceEffects:
    """Each source's margin less the reference source's, within categories, and the p that all are equal."""

    p: float | None
    effects: dict[int, Estimate]
    reference: int


@dataclass(frozen=True)
class LengthFit:
    """The effect at equal length, and how it rises as the treatment's answer becomes the longer."""

    intercept: Estimate
    slope: Estimate


def welch(a: Array, b: Array, alpha: float = ALPHA) -> Estimate | None:
    """Mean of `a` less mean of `b`, on different tasks (Welch 1947). None if either has under two."""
    if len(a) < 2 or len(b) < 2:
        return None
    (mean_a, variance_a), (mean_b, variance_b) = mean_and_variance(a), mean_and_variance(b)
    variance = variance_a + variance_b
    df = variance**2 / (variance_a**2 / (len(a) - 1) + variance_b**2 / (len(b) - 1))
    return t_estimate(mean_a - mean_b, math.sqrt(variance), df, alpha)


def welch_anova(groups: Sequence[Array]) -> float | None:
    """The p that all groups share a mean, whatever their spreads (Welch 1951).

    Welch's test fires far too often on many small groups. So where any group has fewer tasks than there
    are groups, Brown and Forsythe's must agree, and p is the larger. Groups of under two tasks are left
    out; None if under two groups remain.
    """
    usable = [group for group in groups if len(group) >= 2]
    k = len(usable)
    if k < 2:
        return None
    sizes = np.array([len(group) for group in usable], dtype=np.float64)
    means, variances = np.array([mean_and_variance(group) for group in usable]).T
    shares = 1 / variances / (1 / variances).sum()
    between = float((np.square(means - shares @ means) / variances).sum()) / (k - 1)
    doubt = float((np.square(1 - shares) / (sizes - 1)).sum()) / (k**2 - 1)
    p = f_p_value(between / (1 + 2 * (k - 2) * doubt), k - 1, 1 / (3 * doubt))
    return p if sizes.min() >= k else max(p, _brown_forsythe(sizes, means, variances * sizes))


def holm(p_values: Sequence[float], alpha: float = ALPHA) -> list[float]:
    """The level at which to test each p and show its interval, in the order given (Holm 1979).

    `p < level` is Holm's decision. Equal p-values share a level, and it stops rising at the first failure.
    """
    levels: dict[float, float] = {}
    level, failed = alpha, False
    for passed, p in enumerate(sorted(p_values)):
        if p in levels:
            continue
        if not failed:
            level = alpha / (len(p_values) - passed)
            failed = p >= level
        levels[p] = level
    return [levels[p] for p in p_values]


def source_effects(d: Array, category: Codes, source: Codes, alpha: float = ALPHA) -> SourceEffects | None:
    """Regress margins on who wrote the task, adjusted for category. None if no category mixes sources.

    The reference is the commonest source that shares a category with another, and only the `MAX_SOURCES`
    commonest such sources are compared. A source has no effect listed if no chain of shared categories
    ties it to the reference, or if the tie is a single task. `p` is None if that leaves nothing to compare.
    """
    mixed = _in_mixed_category(category, source)
    if not len(mixed):
        return None
    names, counts = np.unique(source[np.isin(source, source[mixed])], return_counts=True)
    names = names[np.argsort(-counts, kind="stable")[:MAX_SOURCES]]
    reference = int(names[0])

    rows = mixed[np.isin(source[mixed], names)]
    design = _source_design(category[rows], source[rows], names)
    if not design.checkable.all():
        rows = rows[design.checkable]
        design = _source_design(category[rows], source[rows], names)
    if design.rank == 0:
        return SourceEffects(None, {}, reference)

    fit = Fit(_less_category_means(d[rows, None], category[rows])[0][:, 0], design)
    less_reference = np.eye(len(names))[1:] - np.eye(len(names))[0]
    effects = {
        int(name): effect
        for name, weights in zip(names[1:], less_reference, strict=True)
        if (effect := fit.contrast(weights, alpha)) is not None
    }
    return SourceEffects(fit.joint_p(), effects, reference)


def length_controlled(y: Array, log_ratio: Array, alpha: float = ALPHA) -> LengthFit | None:
    """Regress `y` on tanh of the scaled log length ratio, treatment over control (after Dubois et al. 2024).

    None unless five tasks, and a tenth of all, lie on each side of equal length: with fewer, the effect
    at equal length is an extrapolation.
    """
    rarer_side = min(np.count_nonzero(log_ratio < 0), np.count_nonzero(log_ratio > 0))
    if rarer_side < MIN_LENGTH_TASKS or rarer_side / len(y) < MIN_LENGTH_SHARE:
        return None
    return _length_fit(y, log_ratio, alpha)


def length_slope(y: Array, log_ratio: Array, alpha: float = ALPHA) -> Estimate | None:
    """How `y` rises with the length ratio, even where the treatment's answer is always the longer.

    Ratios are centred first, or tanh would flatten them all to 1, so this is close to the slope of
    `length_controlled` only where lengths are equal on average. None under five tasks or if ratios do not vary.
    """
    if len(y) < MIN_LENGTH_TASKS:
        return None
    fit = _length_fit(y, log_ratio - log_ratio.mean(), alpha)
    return None if fit is None else fit.slope


def fisher_less(k1: int, n1: int, k2: int, n2: int) -> float:
    """One-sided exact p that rate k1/n1 is below rate k2/n2 (Fisher 1935); 1 if either is empty."""
    total = k1 + k2
    first = np.arange(max(0, total - n2), min(n1, total) + 1)
    cells = np.array([first, n1 - first, total - first, n2 - total + first])
    log_weights = -special.gammaln(cells + 1).sum(axis=0)
    weights = np.exp(log_weights - log_weights.max())
    return min(1.0, float(weights[first <= k1].sum() / weights.sum()))


def sign_test(plus: int, minus: int) -> float:
    """Two-sided exact p that both directions are equally likely; 1 with nothing counted."""
    if plus == minus:
        return 1.0
    return min(1.0, 2 * float(special.betainc(max(plus, minus), min(plus, minus) + 1, 0.5)))


def _brown_forsythe(sizes: Array, means: Array, variances: Array) -> float:
    """Brown and Forsythe's (1974) test of equal means, with Mehrotra's (1997) degrees of freedom."""
    shares = sizes / sizes.sum()
    expected = (1 - shares) * variances
    total = float(expected.sum())
    between = float(sizes @ np.square(means - shares @ means))
    df_between = total**2 / float((1 - 2 * shares) @ np.square(variances) + (shares @ variances) ** 2)
    df_within = total**2 / float((np.square(expected) / (sizes - 1)).sum())
    return f_p_value(between / total, df_between, df_within)


def _in_mixed_category(category: Codes, source: Codes) -> Codes:
    """Positions of the tasks whose category holds more than one source."""
    _, first, index = np.unique(category, return_index=True, return_inverse=True)
    return np.flatnonzero(np.isin(index, index[source != source[first][index]]))


def _source_design(category: Codes, source: Codes, names: Codes) -> Design:
    return Design.of(*_less_category_means((source[:, None] == names).astype(np.float64), category))


def _less_category_means(columns: Array, category: Codes) -> tuple[Array, Array]:
    """Absorb categories without a column for each (Frisch and Waugh 1933); also the leverage that costs."""
    _, index, sizes = np.unique(category, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(index, column) / sizes for column in columns.T])
    return columns - means[index], 1 / sizes[index]


def _length_fit(y: Array, log_ratio: Array, alpha: float) -> LengthFit | None:
    spread = log_ratio.std(ddof=1)
    if spread < NEGLIGIBLE:
        return None
    design = Design.of(np.column_stack([np.ones(len(y)), np.tanh(log_ratio / spread)]))
    if not design.checkable.all():
        return None
    fit = Fit(y, design)
    intercept, slope = (fit.contrast(weights, alpha) for weights in np.eye(2))
    return None if intercept is None or slope is None else LengthFit(intercept, slope)
