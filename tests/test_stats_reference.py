"""The statistics against fixed reference values, SciPy, and plain versions of the fast code."""

import math
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from abjudge.stats.agreement import human_corrected, kappa
from abjudge.stats.contrasts import (
    MAX_SOURCES,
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
    verdict,
    wilson,
    win_rate,
)
from abjudge.stats.planning import (
    TOO_MANY,
    Look,
    decide,
    detectable_d,
    looks,
    tasks_for_equivalence,
    tasks_for_non_inferiority,
    tasks_needed,
)

MARGINS = np.array([2, 1, 0, 3, -1, 1.5, 0.5, 2, 0, 1])


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def outcomes(wins=0, ties=0, losses=0):
    return np.repeat([1.0, 0.5, 0.0], [wins, ties, losses])


def span(estimate):
    return estimate.value, estimate.low, estimate.high


def plain_hc3(y, columns):
    solver = np.linalg.pinv(columns)
    coefficients = solver @ y
    errors = (y - columns @ coefficients) / (1 - np.diag(columns @ solver))
    return coefficients, np.sqrt(solver**2 @ errors**2)


@pytest.mark.parametrize(
    ("estimate", "expected", "p"),
    [
        (win_rate(outcomes(30, 9)), (0.885, 0.792, 0.939), 4.5e-8),
        (win_rate(outcomes(25, 10)), (0.857, 0.755, 0.921), 6.1e-7),
        (win_rate(outcomes(25, 10, 5)), (0.750, 0.621, 0.846), 0.00048),
        (win_rate(outcomes(14, 6)), (0.850, 0.697, 0.933), 0.00031),
        (win_rate(outcomes(14, 0, 6)), (0.700, 0.467, 0.862), 0.090),
        (win_rate(outcomes(10)), (1, 0.661, 1), 0.012),
        (win_rate(outcomes(ties=10)), (0.5, 0.360, 0.640), 1),
        (wilson(30, 39), (0.769, 0.617, 0.874), None),
        (wilson(25, 35), (0.714, 0.549, 0.837), None),
        (wilson(14, 20), (0.700, 0.481, 0.855), None),
        (wilson(10, 10), (1, 0.722, 1), None),
        (wilson(0, 10), (0, 0, 0.278), None),
        (paired_difference(np.ones(10), np.zeros(10)), (1, 0.323, 1), 0.012),
        (mean_margin(MARGINS), (1, 0.157, 1.843), 0.025),
        (cohens_d(MARGINS), (0.776, 0.102, 1.562), 0.025),
    ],
)
def test_reference_values(estimate, expected, p):
    assert span(estimate) == approx(expected, abs=0.0005)
    assert p is None or float(f"{estimate.p:.2g}") == p


def test_win_rate_reports_the_plain_standard_error():
    assert win_rate(outcomes(14, 6, 3)).se == approx(stats.sem(outcomes(14, 6, 3)))


def test_t_tests_match_scipy(rng):
    a, b = rng.normal(0.5, 2, 25), rng.normal(0, 1, 8)

    for ours, theirs in [
        (mean_margin(a, 0.01), stats.ttest_1samp(a, 0)),
        (welch(a, b, 0.01), stats.ttest_ind(a, b, equal_var=False)),
    ]:
        assert (ours.low, ours.high, ours.p) == approx((*theirs.confidence_interval(0.99), theirs.pvalue))
    assert welch_anova([a, b, np.ones(1)]) == approx(welch(a, b).p)


@pytest.mark.skipif(not hasattr(stats, "quantile"), reason="SciPy has Welch's ANOVA from 1.16")
def test_welch_anova_matches_scipy(rng):
    groups = [rng.normal(shift, 1 + shift, size) for shift, size in [(0, 30), (0.5, 12), (1, 8)]]

    assert welch_anova(groups) == approx(stats.f_oneway(*groups, equal_var=False).pvalue)


@pytest.mark.parametrize(("k1", "n1", "k2", "n2"), [(0, 10, 10, 10), (3, 9, 5, 7), (7, 7, 0, 4), (900, 9000, 60, 500)])
def test_exact_tests_match_scipy(k1, n1, k2, n2):
    table = [[k1, n1 - k1], [k2, n2 - k2]]

    assert fisher_less(k1, n1, k2, n2) == approx(stats.fisher_exact(table, alternative="less").pvalue)
    assert sign_test(k1, k2) == approx(stats.binomtest(k1, k1 + k2).pvalue)


@pytest.mark.parametrize(("n", "shift"), [(5, 1), (5, 20), (100, 2.9), (100, 3.5), (20_000, 0.5)])
def test_effect_size_interval_inverts_the_noncentral_t(rng, n, shift):
    d = stats.zscore(rng.normal(size=n), ddof=1) + shift
    size = cohens_d(d)

    tails = stats.nct.cdf(shift * math.sqrt(n), n - 1, np.array([size.low, size.high]) * math.sqrt(n))
    assert tails == approx([0.975, 0.025], abs=0.0002)


def test_enormous_effect_size_still_has_an_interval(rng):
    size = cohens_d(rng.normal(1e6, 1, 1000))

    assert 0.8e6 < size.low < size.value < size.high < 1.2e6


def test_pooled_d_uses_the_arms_spread():
    assert pooled_d(np.array([4.0, 6, 8]), np.array([3.0, 5, 7])) == approx(0.5)
    assert pooled_d(np.full(7, 0.1), np.full(7, 0.7)) is None


@pytest.mark.parametrize("noise", [1, 0.01, 0])
def test_retained_bounds_are_where_the_margin_test_just_rejects(rng, noise):
    full = rng.normal(2, 1, 30)
    short = 0.7 * full + rng.normal(0, noise, 30)
    share = retained(short, full)

    assert [mean_margin(short - bound * full).p for bound in (share.low, share.high)] == approx([0.05, 0.05])


def test_nothing_is_retained_of_an_effect_that_was_not_shown():
    assert retained(MARGINS, MARGINS - 0.5) is None
    assert retained(-MARGINS, -MARGINS) is None


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.1, 0.3, "better"),
        (-2, -0.1, "worse"),
        (-0.4, 0.4, "equivalent"),
        (0, 0.5, "inconclusive"),
        (-0.6, 0.1, "inconclusive"),
    ],
)
def test_verdict_is_the_first_match_on_the_interval(low, high, expected):
    assert verdict(Estimate((low + high) / 2, low, high, None), 0.5) == expected


def test_holm_levels_freeze_at_the_first_failure():
    assert holm([0.04, 0.001, 0.03, 0.9]) == approx([0.05 / 3, 0.05 / 4, 0.05 / 3, 0.05 / 3])
    assert holm([0.01, 0.04, 0.01]) == approx([0.05 / 3, 0.05, 0.05 / 3])


def test_source_effects_match_a_regression_with_every_dummy(rng):
    category, source = rng.integers(0, 6, 120), rng.choice([3, 5, 9], 120, p=[0.2, 0.6, 0.2])
    d = category + (source == 9) + rng.normal(0, 1 + (source == 3), 120)
    dummies = np.column_stack([source == 3, source == 9, np.eye(6)[category]])
    coefficients, errors = plain_hc3(d, dummies)

    found = source_effects(d, category, source)

    assert found.reference == 5
    assert [found.effects[name].value for name in (3, 9)] == approx(coefficients[:2])
    assert [found.effects[name].se for name in (3, 9)] == approx(errors[:2])
    assert found.p < 0.01


def test_source_that_follows_category_is_aliased(rng):
    category = np.repeat([0, 1, 2], 10)

    assert source_effects(rng.normal(size=30), category, category // 2) is None


def test_only_sources_tied_to_the_reference_get_an_effect(rng):
    category = np.repeat([0, 0, 1, 1, 2, 0], [20, 10, 10, 10, 50, 1])
    source = np.repeat([0, 1, 2, 3, 4, 5], [20, 10, 10, 10, 50, 1])

    found = source_effects(rng.normal(size=101) + 3 * (source == 3), category, source)

    assert (found.reference, list(found.effects)) == (0, [1])
    assert found.p < 0.001


def test_one_task_from_another_source_is_not_tested(rng):
    found = source_effects(rng.normal(size=11), np.zeros(11, int), np.repeat([0, 1], [10, 1]))

    assert (found.p, found.effects) == (None, {})


def test_source_effects_cope_with_thousands_of_categories_and_sources(rng):
    category, source = rng.integers(0, 5000, 100_000), rng.zipf(1.5, 100_000)

    found = source_effects(rng.normal(size=100_000) + category + 0.5 * (source == 2), category, source)

    assert len(found.effects) == MAX_SOURCES - 1
    assert found.effects[2].value == approx(0.5, abs=0.05)


def test_length_fit_matches_a_plain_regression(rng):
    log_ratio = rng.normal(0.1, 0.3, 80)
    y = 2 * log_ratio + rng.normal(size=80)
    coefficients, errors = plain_hc3(y, np.column_stack([np.ones(80), np.tanh(log_ratio / log_ratio.std(ddof=1))]))

    fit = length_controlled(y, log_ratio)

    assert (fit.intercept.value, fit.slope.value) == approx(coefficients)
    assert (fit.intercept.se, fit.slope.se) == approx(errors)


@pytest.mark.parametrize(("shorter", "longer", "identifiable"), [(5, 45, True), (5, 46, False), (4, 4, False)])
def test_length_control_needs_answers_on_both_sides(rng, shorter, longer, identifiable):
    log_ratio = np.repeat([-0.2, 0.3], [shorter, longer])

    assert (length_controlled(rng.normal(size=len(log_ratio)), log_ratio) is not None) == identifiable


def test_length_slope_is_found_when_every_treatment_answer_is_far_longer(rng):
    log_ratio = rng.normal(2, 0.1, 100)

    assert 1 < length_slope(10 * log_ratio + rng.normal(size=100), log_ratio).low < 2


def test_length_slope_needs_more_than_one_unusual_length(rng):
    assert length_slope(rng.normal(size=20), np.full(20, 0.3)) is None
    assert length_slope(rng.normal(size=20), np.repeat([0.3, 1], [19, 1])) is None


def test_kappa_discounts_chance_agreement():
    a, b = np.repeat([1, 1, -1, -1], [20, 5, 10, 15]), np.repeat([1, -1, 1, -1], [20, 5, 10, 15])

    assert kappa(a, b) == approx(0.4)
    assert kappa(np.ones(5, int), np.ones(5, int)) is None


def test_human_correction_needs_twenty_labels_and_stays_a_rate():
    assert human_corrected(np.ones(19), np.ones(19), np.ones(100)) is None
    for total in (20, 100):
        rate = human_corrected(np.ones(20), np.ones(20), np.ones(total))
        assert 0.8 < rate.low < rate.value == rate.high == 1


def test_five_looks_match_the_boundary_table():
    plan = looks(150)

    assert [look.tasks for look in plan] == [30, 60, 90, 120, 150]
    assert [look.level for look in plan] == approx([0.002, 0.00665, 0.01341, 0.02262, 0.03451], abs=5e-6)
    assert [stats.norm.isf(look.level / 2) for look in plan] == approx([3.090, 2.714, 2.473, 2.280, 2.114], abs=5e-4)
    assert [look.futility for look in plan] == approx([None, 0.344, 0.827, 1.318, None], abs=5e-4)


def test_looks_under_ten_tasks_are_skipped():
    assert [look.tasks for look in looks(23)] == [10, 14, 19, 23]
    assert looks(11, 0.02) == [Look(11, 0.02, None)]


@pytest.mark.parametrize(
    ("look", "expected"),
    [(Look(10, 0.03, 3), "effect"), (Look(10, 0.02, 3), "futile"), (Look(10, 0.02, 2), "continue")],
)
def test_a_look_treats_harm_like_benefit(look, expected):
    assert decide(MARGINS, look) == decide(-MARGINS, look) == expected


def test_sample_sizes_match_the_textbook():
    assert [tasks_needed(d, 1) for d in (0.2, 0.5, -0.8)] == [199, 34, 15]
    assert detectable_d(34) == approx(0.495, abs=0.001)
    assert tasks_for_equivalence(1, 0.5) == 44
    assert tasks_for_non_inferiority(1, 1) == 167
    assert tasks_needed(0, 1) == tasks_for_non_inferiority(-1, 1) == TOO_MANY


@pytest.mark.parametrize("effect", [0.05, 0.5, 3])
def test_margins_without_spread_are_planned_enough_tasks_to_show(effect):
    assert mean_margin(np.full(tasks_needed(effect, 0), effect)).low > 0


def test_slow_parts_of_scipy_are_not_imported():
    imports = "import sys, abjudge.stats.agreement, abjudge.stats.contrasts, abjudge.stats.planning"
    check = "sys.exit('scipy.stats' in sys.modules or 'scipy.optimize' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", f"{imports}; {check}"], check=False).returncode == 0
