"""What lies under a comparison: each arm's answers, the dimensions, the flags, and where the effect differs."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from abjudge.analysis.comparisons import interval, rate
from abjudge.analysis.frame import Frame, Index, average, both_known, by_task, known
from abjudge.result import ALL, NEGATIVE, TARGET, ArmSummary, Contrast, DimensionEffect, FlagRate, Rate
from abjudge.stats import contrasts, estimates
from abjudge.stats.estimates import Array, Estimate

_EXAMPLES = 3


def arm_summaries(frame: Frame) -> Iterator[ArmSummary]:
    store, run = frame.store, frame.run.number
    ends = store.rows(
        "SELECT arm, subject, missing, stop, count(*), sum(cost_usd IS NULL) FROM"
        " answers WHERE run = ? GROUP BY 1, 2, 3, 4",
        run,
    )
    graded = store.rows(
        "SELECT arm, subject, json_extract(value, '$.name'), count(json_extract(value, '$.passed')),"
        " total(json_extract(value, '$.passed')), total(json_extract(value, '$.cost_usd')),"
        " sum(json_extract(value, '$.cost_usd') IS NULL)"
        " FROM answers, json_each(grades) WHERE run = ? AND grades IS NOT NULL GROUP BY 1, 2, 3",
        run,
    )
    for arm in frame.arms:
        for subject in [ALL, *frame.subjects]:
            mine, grades = (
                [row[2:] for row in rows if row[0] == arm and subject in (ALL, row[1])] for rows in (ends, graded)
            )
            missing: Counter[str] = Counter()
            stops: Counter[str] = Counter()
            for reason, stop, count, _ in mine:
                missing[reason] += count
                stops[stop] += count
            chars, passed, rating, tokens_in, tokens_out, cost = (
                frame.pick(values, frame.everything, subject, arm)
                for values in (
                    frame.chars,
                    frame.passed,
                    frame.rating,
                    frame.input_tokens,
                    frame.output_tokens,
                    frame.cost,
                )
            )
            yield ArmSummary(
                arm=arm,
                subject=subject,
                answers=known(chars).size,
                missing={reason: count for reason, count in missing.items() if reason},
                refusals=stops["refusal"],
                cut_off=stops["cut-off"],
                passed=rate(passed),
                graders={name: _share([row for row in grades if row[0] == name]) for name, *_ in grades},
                grading_cost_usd=None if any(row[4] for row in grades) else sum(row[3] for row in grades),
                mean_score=average(by_task(rating)),
                mean_chars=average(chars),
                mean_input_tokens=average(tokens_in),
                mean_output_tokens=average(tokens_out),
                cost_usd=None if any(row[3] for row in mine) else float(np.nansum(cost)),
            )


def _share(rows: list[Any]) -> Rate:
    total, count = sum(row[1] for row in rows), round(sum(row[2] for row in rows))
    return Rate(count=count, total=total, rate=count / total if total else None)


def _marks(frame: Frame, name: str) -> list[Array]:
    """The control's and the treatment's marks of this name, by pair."""
    return [frame.judged(frame.judgments.marks[:, side, frame.mark_names.index(name)]) for side in (0, 1)]


def dimensions(frame: Frame) -> Iterator[DimensionEffect]:
    rubric, target = frame.experiment.rubric, frame.scopes[TARGET]
    for name in rubric.dimensions if rubric else ():
        sides = _marks(frame, name)
        for arm in frame.experiment.treatments:
            control, treatment = both_known(*(by_task(frame.pick(side, target, ALL, arm)) for side in sides))
            if margin := estimates.mean_margin(treatment - control):
                size = estimates.cohens_d(treatment - control)
                yield DimensionEffect(
                    arm=arm,
                    dimension=name,
                    control=float(control.mean()),
                    treatment=float(treatment.mean()),
                    margin=margin.value,
                    margin_ci=(margin.low, margin.high),
                    p_value=margin.p,
                    cohens_d=size.value if size else None,
                    pooled_d=estimates.pooled_d(treatment, control),
                )


def flags(frame: Frame) -> Iterator[tuple[FlagRate, int, int]]:
    """Each flag's rates, with the numbers of tasks on which the treatment raised it more, and less, often."""
    rubric = frame.experiment.rubric
    for name in rubric.flags if rubric else ():
        sides = _marks(frame, name)
        for arm in frame.experiment.treatments:
            for subject in [ALL, *frame.subjects]:
                for scope in (scope for scope in (TARGET, NEGATIVE) if scope in frame.scopes):
                    tasks = frame.planned(frame.scopes[scope], arm)
                    control, treatment = (frame.pick(side, tasks, subject, arm) for side in sides)
                    rise = by_task(treatment - control)
                    row = FlagRate(
                        arm=arm,
                        subject=subject,
                        scope=scope,
                        flag=name,
                        control=rate(control),
                        treatment=rate(treatment),
                        difference_ci=interval(
                            estimates.paired_difference(*both_known(by_task(treatment), by_task(control)))
                        ),
                        examples=[frame.ids[task] for task in tasks[rise > 0][:_EXAMPLES]],
                    )
                    yield row, int((rise > 0).sum()), int((rise < 0).sum())


def effect_contrasts(frame: Frame) -> Iterator[Contrast]:
    for arm in frame.experiment.treatments:
        target = frame.planned(frame.scopes[TARGET], arm)
        if NEGATIVE in frame.scopes:
            for subject in [ALL, *frame.subjects] if len(frame.subjects) > 1 else [ALL]:
                here, there = (
                    known(by_task(frame.pick(frame.margin, frame.scopes[s], subject, arm))) for s in (TARGET, NEGATIVE)
                )
                label = "target less negative-control tasks" + ("" if subject == ALL else f", on {subject}")
                yield _contrast("specificity", arm, label, contrasts.welch(here, there))
        for one, other in combinations(frame.subjects, 2):
            yield from _between_subjects(frame, arm, one, other)
        d = by_task(frame.pick(frame.margin, target, ALL, arm))
        judged, d = target[~np.isnan(d)], known(d)
        yield from _between_sources(frame, arm, judged, d)
        order = np.argsort(frame.category[judged], kind="stable")
        if len(groups := np.split(d[order], np.flatnonzero(np.diff(frame.category[judged][order])) + 1)) > 1:
            p = contrasts.welch_anova(groups)
            yield Contrast(kind="category", arm=arm, label="the target categories", p_value=p, note=_too_few(p))


def _between_subjects(frame: Frame, arm: str, one: str, other: str) -> Iterator[Contrast]:
    """A difference between two judges must not pass for one between two subjects."""
    label, judgments, margin = f"{one} less {other}", frame.judgments, frame.margin
    if judges := frame.experiment.judges:
        panels = [{judge.id for judge in frame.experiment.outsiders(judges, subject)} for subject in (one, other)]
        if not (shared := [judges.index(name) for name in panels[0] & panels[1]]):
            yield Contrast(kind="subjects", arm=arm, label=label, note="not tested: they share no judge")
            return
        margin = frame.per_pair(judgments.margin, np.isin(judgments.judge, shared)) + 0 * frame.margin
    for scope in (scope for scope in (TARGET, NEGATIVE) if scope in frame.scopes):
        first, second = (by_task(frame.pick(margin, frame.scopes[scope], subject, arm)) for subject in (one, other))
        yield _contrast("subjects", arm, f"{label}, on {scope} tasks", estimates.mean_margin(known(first - second)))


def _between_sources(frame: Frame, arm: str, tasks: Index, d: Array) -> Iterator[Contrast]:
    if len(np.unique(frame.source[tasks])) < 2:
        return
    if (fit := contrasts.source_effects(d, frame.category[tasks], frame.source[tasks])) is None:
        note = "aliased with category: no category has tasks from two sources, so the two cannot be told apart"
        yield Contrast(kind="source", arm=arm, label="the sources", note=note)
        return
    names = [name or "unknown" for name in frame.sources]
    for code, effect in fit.effects.items():
        yield _contrast("source", arm, f"{names[code]} less {names[fit.reference]}, within categories", effect)
    if len(fit.effects) != 1:
        yield Contrast(kind="source", arm=arm, label="the sources", p_value=fit.p, note=_too_few(fit.p))


def _contrast(kind: Any, arm: str, label: str, estimate: Estimate | None) -> Contrast:
    value, p = (estimate.value, estimate.p) if estimate else (None, None)
    return Contrast(
        kind=kind, arm=arm, label=label, difference=value, difference_ci=interval(estimate), p_value=p, note=_too_few(p)
    )


def _too_few(p: float | None) -> str | None:
    return "not tested: too few tasks" if p is None else None
