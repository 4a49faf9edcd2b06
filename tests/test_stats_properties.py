"""What must hold of the statistics on any input, however small or degenerate."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytest import approx

from abjudge.stats.agreement import human_corrected, kappa
from abjudge.stats.contrasts import (
    fisher_less,
    holm,
    length_controlled,
    length_slope,
    sign_test,
    source_effects,
    welch,
    welch_anova,
)
from abjudge.stats.estimates import (
    Estimate,
    cohens_d,
    mean_margin,
    paired_difference,
    pooled_d,
    retained,
    wilson,
    win_rate,
)
from abjudge.stats.planning import detectable_d, looks

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=60)

alphas = st.sampled_from([0.001, 0.05, 0.2])
counts = st.integers(0, 60).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


@st.composite
def tables(draw):
    """A row for each task: two margins, a log length ratio, a category and a source."""
    n = draw(st.integers(0, 40))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    shift, spread = draw(st.sampled_from([0, 0.5, -1, 6])), draw(st.sampled_from([0, 0.1, 1, 3]))
    margins = np.round(2 * rng.normal(shift, spread, (n, 2))) / 2
    log_ratio = rng.normal(0.1, draw(st.sampled_from([0, 0.5])), n).round(1)
    return np.column_stack([margins, log_ratio, rng.integers(0, draw(st.integers(1, 8)), (n, 2))])


def wins(margins):
    return (1 + np.sign(margins)) / 2


def differences(table, alpha=0.05):
    d, other, log_ratio, category, source = table.T
    length = length_controlled(d, log_ratio, alpha)
    sources = source_effects(d, category.astype(int), source.astype(int), alpha)
    return [
        mean_margin(d, alpha),
        cohens_d(d, alpha),
        paired_difference(wins(d), wins(other), alpha),
        welch(d[category == 0], d[category > 0], alpha),
        length and length.intercept,
        length_slope(d, log_ratio, alpha),
        *(sources.effects.values() if sources else []),
    ]


def rates(table, alpha=0.05):
    human, judge = wins(table[:, :2].T)
    labelled = table[:, 3] < 5
    return [
        win_rate(human, alpha),
        wilson(human.sum(), len(human), alpha),
        human_corrected(human[labelled], judge[labelled], judge, alpha),
    ]


def every_number(table):
    d, other, _, category, source = table.T
    sources = source_effects(d, category.astype(int), source.astype(int))
    estimates = [*differences(table), *rates(table), retained(d, other)]
    return [
        *(number for estimate in estimates if estimate for number in dataclasses.astuple(estimate)),
        pooled_d(d, other),
        welch_anova([d[category == code] for code in range(8)]),
        kappa(np.sign(d).astype(int), np.sign(other).astype(int)),
        sources and sources.p,
        detectable_d(len(d)),
    ]


def assert_mirrored(estimate: Estimate | None, mirror: Estimate | None, ends_sum_to: float):
    assert (estimate is None) == (mirror is None)
    if estimate:
        sums = [estimate.value + mirror.value, estimate.low + mirror.high, estimate.high + mirror.low]
        assert sums == approx([ends_sum_to] * 3, abs=1e-6)
        assert estimate.p == approx(mirror.p)


def assert_consistent(estimate: Estimate | None, no_effect: float, alpha: float):
    if estimate:
        assert estimate.low <= estimate.value <= estimate.high
        assert estimate.low < estimate.high
        assert (estimate.p < alpha) == (not estimate.low <= no_effect <= estimate.high)


@repeatable
@given(tables())
@example(np.zeros((0, 5)))
@example(np.ones((1, 5)))
@example(np.ones((2, 5)))
@example(np.eye(2, 5) + np.eye(2, 5, 4))
def test_every_result_is_a_finite_float_or_none(table):
    assert all(number is None or (type(number) is float and math.isfinite(number)) for number in every_number(table))


@repeatable
@given(tables())
def test_task_order_changes_nothing(table):
    shuffled = np.random.default_rng(0).permutation(table)

    assert every_number(shuffled) == approx(every_number(table), abs=1e-6)


@repeatable
@given(tables())
def test_swapping_the_arms_mirrors_every_estimate(table):
    swapped = table * [-1, -1, 1, 1, 1]

    for estimate, mirror in zip(differences(table), differences(swapped), strict=True):
        assert_mirrored(estimate, mirror, 0)
    for estimate, mirror in zip(rates(table), rates(swapped), strict=True):
        assert_mirrored(estimate, mirror, 1)


@repeatable
@given(tables(), alphas)
def test_intervals_agree_with_their_tests(table, alpha):
    for estimate in differences(table, alpha):
        assert_consistent(estimate, 0, alpha)
    for estimate in rates(table, alpha):
        assert_consistent(estimate, 0.5, alpha)


@repeatable
@given(counts, counts)
@example((0, 0), (0, 0))
def test_comparisons_of_counts_are_consistent(first, second):
    assert 1 - 1e-9 <= fisher_less(*first, *second) + fisher_less(*second, *first) <= 2
    assert 0 < sign_test(first[0], second[0]) == sign_test(second[0], first[0]) <= 1


@repeatable
@given(st.lists(st.sampled_from([0, 0.001, 0.01, 0.0125, 0.02, 0.025, 0.04, 0.05, 1]), max_size=6))
def test_holm_levels_give_holms_decisions_in_any_order(p_values):
    passes = [p < 0.05 / (len(p_values) - rank) for rank, p in enumerate(sorted(p_values))]
    rejected = [p for rank, p in enumerate(sorted(p_values)) if all(passes[: rank + 1])]
    levels = holm(p_values)

    assert sorted(p for p, level in zip(p_values, levels, strict=True) if p < level) == rejected
    assert holm(p_values[::-1]) == levels[::-1]


@repeatable
@given(st.integers(0, 2000), alphas)
def test_looks_end_at_the_last_task_and_stay_within_alpha(n, alpha):
    plan = looks(n, alpha)
    sizes = [look.tasks for look in plan]

    assert sizes == sorted(set(sizes))
    assert (sizes[-1], plan[-1].futility) == (n, None)
    assert all(size >= 10 for size in sizes[:-1])
    assert all(0 < look.level <= alpha for look in plan)
