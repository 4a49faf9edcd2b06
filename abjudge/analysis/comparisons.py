"""Each treatment against the control, by subject and scope."""

from typing import Any

import numpy as np

from abjudge.analysis.frame import Frame, Index, average, both_known, by_task, known
from abjudge.result import ALL, NEGATIVE, Comparison, Interval, Rate, Verdict
from abjudge.stats import contrasts, estimates
from abjudge.stats.estimates import ALPHA, Array, Estimate

_PASS_RATE_DELTA = 0.05


def interval(estimate: Estimate | None) -> Interval | None:
    return (estimate.low, estimate.high) if estimate else None


def rate(values: Array) -> Rate:
    """The share of true among values that are task by subject by repeat, with the task as its interval's unit."""
    there, tasks = known(values), known(by_task(values))
    bounds = estimates.wilson(float(tasks.sum()), len(tasks))
    return Rate(count=round(float(there.sum())), total=there.size, rate=average(tasks), ci=interval(bounds))


def comparisons(frame: Frame) -> list[Comparison]:
    rows: list[Comparison] = []
    treatments = frame.experiment.treatments
    for subject in [ALL, *frame.subjects]:
        if subject != ALL and len(frame.subjects) == 1:
            rows += [row.model_copy(update={"subject": subject}) for row in rows]
            continue
        for scope, tasks in frame.scopes.items():
            margins = [known(by_task(frame.pick(frame.margin, tasks, subject, arm))) for arm in treatments]
            tests = [estimates.mean_margin(margin) for margin in margins]
            levels = contrasts.holm([1.0 if test is None or test.p is None else test.p for test in tests])
            for arm, level in zip(treatments, levels, strict=True):
                if arm in frame.stops and not frame.negative[tasks].all():  # only target tasks decide a stop
                    level = frame.stops[arm].level
                rows.append(_compare(frame, tasks, subject, arm, scope, level))
    return sorted(rows, key=lambda row: treatments.index(row.arm))


def _compare(frame: Frame, tasks: Index, subject: str, arm: str, scope: str, level: float) -> Comparison:
    margins, scores = frame.pick(frame.margin, tasks, subject, arm), frame.pick(frame.score, tasks, subject, arm)
    row = measure(margins, scores, frame.experiment.delta, level, arm=arm, subject=subject, scope=scope)
    control, treatment = (frame.pick(side, tasks, subject, arm) for side in frame.pair_scores)
    changes: dict[str, Any] = {"pooled_d": estimates.pooled_d(*both_known(by_task(treatment), by_task(control)))}
    changes |= _length(frame, tasks, subject, arm, margins, scores, level)
    before, after = frame.sides(frame.passed, tasks, subject, arm)
    if row.verdict == "equivalent" and abs(shift := average(by_task(after - before)) or 0) >= _PASS_RATE_DELTA - 1e-9:
        changes |= {"verdict": "inconclusive", "note": f"the scores are alike, but the pass rate moved by {shift:+.0%}"}
    if scope == NEGATIVE:
        safe = _lower_bound(_filled(margins, np.nanmin), level) if row.margin_ci else -np.inf
        harm = "shown" if row.verdict == "worse" else "ruled-out" if safe > -frame.experiment.delta else "unresolved"
        changes["harm"] = harm
    return row.model_copy(update=changes)


def measure(margins: Array, scores: Array, delta: float, level: float = ALPHA, **labels: str) -> Comparison:
    """The estimates from pairs' margins and win scores, each task by subject by repeat."""
    d, x = known(by_task(margins)), known(by_task(scores))
    margin, wins, size = estimates.mean_margin(d, level), estimates.win_rate(x, level), estimates.cohens_d(d, level)
    missing = int(np.isnan(margins).sum())
    verdict, note = robust_verdict(margins, delta, level)
    worst, best = (average(by_task(np.nan_to_num(scores, nan=value))) for value in (0, 1))
    return Comparison(
        **labels,  # type: ignore[arg-type]
        tasks=len(margins),
        judged_tasks=len(d),
        wins=int((scores > 0.5).sum()),
        ties=int((scores == 0.5).sum()),
        losses=int((scores < 0.5).sum()),
        missing=missing,
        win_rate=average(x),
        win_rate_se=wins.se if wins else None,
        win_rate_ci=interval(wins),
        win_rate_bounds=(worst, best) if missing and worst is not None and best is not None else None,
        margin=average(d),
        margin_ci=interval(margin),
        cohens_d=size.value if size else None,
        cohens_d_ci=interval(size),
        p_value=margin.p if margin else None,
        level=level,
        verdict=verdict,
        note=note,
    )


def robust_verdict(margins: Array, delta: float, level: float) -> tuple[Verdict, str | None]:
    """A verdict stands only if it survives giving each missing pair the least favourable margin that was seen."""
    margin = estimates.mean_margin(known(by_task(margins)), level)
    if margin is None:
        return "inconclusive", "fewer than two tasks have a verdict"
    verdict = estimates.verdict(margin, delta)
    if verdict != "inconclusive" and (missing := int(np.isnan(margins).sum())):
        low, high = (estimates.mean_margin(_filled(margins, extreme), level) for extreme in (np.nanmin, np.nanmax))
        assert low and high
        stands = {"better": low.low > 0, "worse": high.high < 0, "equivalent": -delta < low.low and high.high < delta}
        if not stands[verdict]:
            return "inconclusive", f"it looks {verdict}, but the missing pairs ({missing}) could overturn that"
    if verdict in ("better", "worse") and -delta < margin.low and margin.high < delta:
        return verdict, f"the difference is smaller than {delta:.3g}, the least that is taken to matter"
    return verdict, None


def _filled(margins: Array, extreme: Any) -> Array:
    return by_task(np.nan_to_num(margins, nan=extreme(margins)))


def _lower_bound(d: Array, level: float) -> float:
    return margin.low if (margin := estimates.mean_margin(d, level)) else -np.inf


def log_length_ratio(frame: Frame, tasks: Index, subject: str, arm: str) -> Array:
    """By task, over the pairs with a verdict."""
    control, treatment = frame.sides(frame.chars, tasks, subject, arm)
    ratios = np.log(np.maximum(treatment, 1) / np.maximum(control, 1))
    return by_task(np.where(np.isnan(frame.pick(frame.margin, tasks, subject, arm)), np.nan, ratios))


def _length(
    frame: Frame, tasks: Index, subject: str, arm: str, margins: Array, scores: Array, level: float
) -> dict[str, Any]:
    ratios = log_length_ratio(frame, tasks, subject, arm)
    if (usual := average(ratios)) is None:
        return {"length_note": "no lengths are known"}
    margin = contrasts.length_controlled(*both_known(by_task(margins), ratios), level)
    wins = contrasts.length_controlled(*both_known(by_task(scores) - 0.5, ratios), level)
    if margin is None or wins is None:
        longer, shorter = int((ratios > 0).sum()), int((ratios < 0).sum())
        reason = (
            f"not identifiable: longer on {longer} tasks and shorter on {shorter}; it takes five, and a tenth, of each"
        )
        return {"length_ratio": float(np.exp(usual)), "length_note": reason}
    return {
        "length_ratio": float(np.exp(usual)),
        "length_controlled_margin": margin.intercept.value,
        "length_controlled_margin_ci": interval(margin.intercept),
        "length_controlled_win_rate": min(max(wins.intercept.value + 0.5, 0.0), 1.0),
    }
