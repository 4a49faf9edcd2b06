"""Coverage, false positives and power, on seeded simulations. `pytest -s` prints what each measured."""

import itertools
import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from abjudge.stats.agreement import human_corrected
from abjudge.stats.contrasts import holm, length_controlled, length_slope, source_effects, welch, welch_anova
from abjudge.stats.estimates import cohens_d, mean_margin, retained, verdict, wilson, win_rate
from abjudge.stats.planning import decide, looks, tasks_for_equivalence, tasks_for_non_inferiority

RUNS = 2000


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


def scores(rng, quality, bias=0.0):
    """A judge's 1 to 10 scores for answers of the given quality."""
    return np.clip(np.round(5.5 + 1.5 * (quality + bias + rng.normal(0, 0.5, quality.shape))), 1, 10)


def margins(rng, lift, shape, arms=1):
    """Each arm's margins over one shared control, judged in alternating order by a judge who favours the first."""
    bias = 0.125 * (-1) ** np.arange(shape[-1])
    control = rng.normal(size=shape)
    return [scores(rng, rng.normal(lift, 1, shape), bias) - scores(rng, control, -bias) for _ in range(arms)]


def win_scores(d, tie=0.5):
    return 0.5 + 0.5 * (d >= tie) - 0.5 * (d <= -tie)


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def measure(label, events, expected):
    """The observed rate, and three standard errors plus the rounding of a two-digit expectation."""
    events = list(events)
    rate = sum(events) / len(events)
    print(f"\n{label}: {rate:.3f} of {len(events)}", end="")
    return rate, 3 * math.sqrt(expected * (1 - expected) / len(events)) + 0.005


def assert_rate(label, events, expected):
    rate, tolerance = measure(label, events, expected)
    assert rate == approx(expected, abs=tolerance)


def assert_at_most(label, events, limit):
    rate, tolerance = measure(label, events, limit)
    assert rate <= limit + tolerance


@pytest.mark.parametrize(("n", "mean", "worst"), [(10, 0.99, 0.90), (20, 0.98, 0.96), (50, 0.97, 0.91)])
def test_win_rate_coverage_by_exact_enumeration(n, mean, worst):
    tallies = [(wins, ties, n - wins - ties) for wins in range(n + 1) for ties in range(n + 1 - wins)]
    estimates = [win_rate(np.repeat([1, 0.5, 0], tally)) for tally in tallies]
    low, high = np.array([(estimate.low, estimate.high) for estimate in estimates]).T
    coverage = []
    for tied, share in itertools.product([0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95], [*np.arange(10, 20) / 20, 0.99, 1]):
        won = (1 - tied) * share
        chances = stats.multinomial.pmf(tallies, n, [won, tied, (1 - tied) * (1 - share)])
        coverage.append(chances[(low <= won + tied / 2) & (won + tied / 2 <= high)].sum())
        assert share != 0.5 or coverage[-1] > 0.94

    assert (np.mean(coverage), min(coverage)) == approx((mean, worst), abs=0.006)


def test_repeats_of_a_task_are_not_independent_evidence(rng):
    shape = (RUNS, 50, 6)
    treatment, control = rng.normal(rng.normal(0, 0.5, (RUNS, 50, 1)), 1, shape), rng.normal(size=shape)
    rows = np.stack([scores(rng, treatment, bias) - scores(rng, control, -bias) for bias in (0.125, -0.125)], axis=-1)
    pairs = rows.mean(axis=-1)

    assert_rate("margin covers", (covers(mean_margin(d), 0) for d in pairs.mean(axis=2)), 0.95)
    assert_rate("win rate covers", (covers(win_rate(x), 0.5) for x in win_scores(pairs).mean(axis=2)), 0.96)
    assert_rate("Wilson on rows covers", (covers(wilson(x.sum(), x.size), 0.5) for x in win_scores(rows)), 0.85)


@pytest.mark.parametrize(("n", "coverage"), [(10, 0.66), (20, 0.88), (200, 0.93)])
def test_margin_interval_is_too_narrow_when_few_tasks_differ(rng, n, coverage):
    runs = 3.0 * (rng.random((RUNS, n)) < 0.1)

    assert_rate(f"sparse margin covers, n={n}", (covers(mean_margin(d), 0.3) for d in runs), coverage)


def test_holm_keeps_four_useless_arms_quiet(rng):
    runs = [[mean_margin(d).p for d in arms] for arms in zip(*margins(rng, 0, (RUNS, 50), arms=4), strict=True)]

    assert_rate("some arm fires uncorrected", (min(p) < 0.05 for p in runs), 0.15)
    assert_rate("some arm fires with Holm", (any(np.less(p, holm(p))) for p in runs), 0.04)


def test_equal_lifts_are_not_called_specific(rng):
    runs = [(rng.normal(0.5, 1, 40), rng.normal(0.5, 1, 10)) for _ in range(RUNS)]

    assert_rate("Welch fires", (welch(a, b).p < 0.05 for a, b in runs), 0.05)
    assert_rate("significant there, not here", (mean_margin(a).p < 0.05 <= mean_margin(b).p for a, b in runs), 0.61)


def test_a_noisy_category_is_not_called_different(rng):
    runs = ([rng.normal(0, sd, n) for n, sd in [(30, 1), (30, 1), (10, 1), (10, 2)]] for _ in range(RUNS))

    assert_rate("ANOVA fires", (welch_anova(groups) < 0.05 for groups in runs), 0.05)


def test_many_small_categories_are_called_different_only_when_they_are(rng):
    runs = rng.normal(0, 2.4, (200, 60, 4)).round()
    shifts = 3 * (np.arange(60) % 2)[:, None]

    assert_at_most("ANOVA fires, 60 categories of 4", (welch_anova(list(groups)) < 0.05 for groups in runs), 0.05)
    assert_at_most("ANOVA misses", (welch_anova(list(groups + shifts)) >= 0.05 for groups in runs[:50]), 0.05)


def test_category_differences_are_not_blamed_on_source(rng):
    category, source = np.repeat([0, 1], 30), np.repeat([0, 1, 0, 1], [24, 6, 6, 24])
    runs = rng.normal(category, 1, (RUNS, 60))
    planted = runs[:200] + 1.5 * source

    assert_rate("raw source test fires", (welch(d[source == 0], d[source == 1]).p < 0.05 for d in runs), 0.56)
    assert_at_most("adjusted source test fires", (source_effects(d, category, source).p < 0.05 for d in runs), 0.05)
    assert_at_most("real source missed", (source_effects(d, category, source).p > 0.05 for d in planted), 0.05)


@pytest.mark.parametrize("sizes", [[100, 2], [3] * 20])
def test_small_sources_are_not_called_different(rng, sizes):
    source = np.repeat(np.arange(len(sizes)), sizes)
    runs = rng.normal(0, 2.4, (200, len(source)))

    assert_at_most("small sources fire", (source_effects(d, source * 0, source).p < 0.05 for d in runs), 0.05)


@pytest.mark.parametrize(("n", "unbounded", "shown"), [(20, 0.45, 0.02), (200, 0, 0.28)])
def test_share_retained_by_an_equally_good_prompt(rng, n, unbounded, shown):
    shares = list(map(retained, *margins(rng, 0.8, (RUNS, n), arms=2)))

    assert_rate(f"share not estimable, n={n}", (share is None for share in shares), unbounded)
    assert_rate("non-inferiority shown", (share is not None and share.low > 0.8 for share in shares), shown)
    assert_at_most("share misses", (share is not None and not covers(share, 1) for share in shares), 0.05)


def test_planned_sizes_have_their_power(rng):
    n = tasks_for_non_inferiority(1.5, math.sqrt(2))
    short, full, control = rng.normal(size=(3, RUNS, n))
    shares = map(retained, 1.5 + short - control, 1.5 + full - control)
    inert = rng.normal(size=(RUNS, tasks_for_equivalence(1, 0.5)))

    assert_rate("non-inferiority at the planned size", (share.low > 0.8 for share in shares), 0.8)
    assert_rate("equivalence at the planned size", (verdict(mean_margin(d), 0.5) == "equivalent" for d in inert), 0.8)


def test_effect_size_is_unbiased_and_covered_on_ten_tasks(rng):
    sizes = [cohens_d(d) for d in margins(rng, 0.8, (2 * RUNS, 10))[0]]

    assert np.mean([size.value for size in sizes]) == approx(0.49, abs=0.025)
    assert_rate("d_z covers", (covers(size, 0.49) for size in sizes), 0.95)


def test_length_control_removes_an_effect_that_is_only_length(rng):
    log_ratios = 0.3 * rng.normal(1, 1, (RUNS, 200))
    fits = map(length_controlled, rng.normal(2 * log_ratios, 1), log_ratios)
    slopes = map(length_slope, rng.normal(size=(RUNS, 50)), 1 + log_ratios[:, :50])

    assert_rate("length control covers", (covers(fit.intercept, 0) for fit in fits if fit), 0.96)
    assert_rate("length slope fires", (slope.p < 0.05 for slope in slopes), 0.05)


def test_thirty_human_labels_correct_a_generous_judge(rng):
    seen = rng.normal(0.5, 1, (RUNS, 200))
    human, judge = win_scores(seen, 0.3), win_scores(rng.normal(seen + 0.4, 0.5), 0.3)
    truth = stats.norm.cdf([0.2, 0.8]).mean()
    corrected = list(map(human_corrected, human[:, :30], judge[:, :30], judge))

    assert_rate("corrected rate covers", (covers(rate, truth) for rate in corrected), 0.96)
    assert_rate("judge alone covers", (covers(win_rate(x), truth) for x in judge), 0.06)
    assert np.mean([rate.high - rate.low for rate in corrected]) == approx(0.24, abs=0.01)


def stop(d, plan):
    """The look at which a run ends, and the margin there."""
    look = next((look for look in plan if decide(d[: look.tasks], look) != "continue"), plan[-1])
    return look, mean_margin(d[: look.tasks], look.level)


@pytest.mark.parametrize(
    ("lift", "calls", "fires", "coverage"), [(0.4, 306, 0.81, 0.99), (0.8, 171, 1, 0.99), (0, 287, 0.042, 0.96)]
)
def test_early_stopping_saves_calls_and_keeps_its_error_rates(rng, lift, calls, fires, coverage):
    (runs,), plan = margins(rng, lift, (RUNS, 150)), looks(150)
    ends, truth = [stop(d, plan) for d in runs], runs.mean()
    spent = 3 * np.mean([look.tasks for look, _ in ends])
    print(f"\nlift {lift}: {spent:.0f} calls", end="")

    assert spent == approx(calls, rel=0.03)
    assert_rate("effect found", (not covers(margin, 0) for _, margin in ends), fires)
    assert_rate("interval after stopping covers", (covers(margin, truth) for _, margin in ends), coverage)


@pytest.mark.parametrize("n", [12, 23, 50])
def test_short_runs_that_stop_early_keep_their_false_positive_rate(rng, n):
    plan = looks(n)
    ends = [stop(d, plan) for d in margins(rng, 0, (RUNS, n))[0]]

    assert_at_most(f"false positives, n={n}", (not covers(margin, 0) for _, margin in ends), 0.05)
