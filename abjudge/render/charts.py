"""What each chart shows. Every one carries the table of its numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from abjudge.analysis import words
from abjudge.experiment.experiment import Experiment
from abjudge.render import plan_tables, tables
from abjudge.render.grid import NONE, Table, table
from abjudge.render.plots import Axis, Scatter, Shaded, Strip, Strips, extent
from abjudge.result import ALL, NEGATIVE, TARGET, Comparison, Interval, Result
from abjudge.store import browse
from abjudge.store.database import Store
from abjudge.store.runs import Run

_MOST_STRIPS = 12  # of one group; its table has them all
_MOST_POINTS = 300
_UNITS = {"rubric": "Margin, in rubric points", "pass": "Change in pass rate", "preference": "Margin of preference"}
_OUTCOMES = {"win": "win", "tie": "tie", "loss": "loss"}
_GROUPS = "Target tasks", "By category", "By source", "Negative controls"


def _signed(value: float) -> str:
    return f"{value:+g}" if value else "0"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _tone(bounds: Interval | None) -> str:
    return "" if not bounds else "better" if bounds[0] > 0 else "worse" if bounds[1] < 0 else ""


def effects(result: Result, experiment: Experiment) -> Iterator[Strips]:
    """A forest plot for each treatment, all on one scale, with each row's wins, ties and losses beside it."""
    arms: dict[str, dict[str, list[Comparison]]] = {}
    for row in tables.effect_rows(result):
        kind, _, name = row.scope.partition(":")
        negative = kind == NEGATIVE or (kind == "category" and experiment.is_negative_control(name))
        heading = _GROUPS[3 if negative else [TARGET, "category", "source"].index(kind)]
        arms.setdefault(row.arm, {heading: [] for heading in _GROUPS})[heading].append(row)
    drawn = [dict(_largest(*group) for group in groups.items() if group[1]) for groups in arms.values()]
    strips = [strip for groups in drawn for group in groups.values() for strip in group]
    # The interval of a group of two tasks is so wide that it would squash the rest; it runs off the edge instead.
    reach = 2.5 * max([result.delta, *(abs(strip.value or 0) for strip in strips)])
    values = [value for value in extent(strips) if abs(value) <= reach]
    values += [*extent(strip for strip in strips if strip.strong), -result.delta, result.delta]
    axis = Axis.over(_UNITS[result.measure], values, _signed, 0)
    legend = _OUTCOMES | {"missing": "missing", "band": f"too small to matter (±{result.delta:.2g})"}
    for numbers, groups in zip(tables.effects(result), drawn, strict=True):
        cut = not axis.holds(extent(strip for group in groups.values() for strip in group))
        yield Strips(
            numbers, axis, groups, legend | ({"open": "runs off the scale"} if cut else {}), result.delta, bars=True
        )


def _largest(heading: str, rows: list[Comparison]) -> tuple[str, Sequence[Strip]]:
    if len(rows) > _MOST_STRIPS:
        heading = f"{heading}: the {_MOST_STRIPS} largest"
        rows = sorted(rows, key=lambda row: -row.tasks)[:_MOST_STRIPS]
    return heading, [_effect(row) for row in rows]


def _effect(row: Comparison) -> Strip:
    whole = row.subject == ALL and ":" not in row.scope
    return Strip(
        f"All {row.tasks:,}" if whole else row.scope.partition(":")[2] or row.subject,
        NONE if row.margin is None else words.signed_with_range(row.margin, row.margin_ci),
        row.margin,
        row.margin_ci,
        tone=row.verdict,
        strong=whole,
        counts={"win": row.wins, "tie": row.ties, "loss": row.losses, "missing": row.missing},
        share=NONE if row.win_rate is None else words.percent(row.win_rate),
    )


def dimensions(result: Result) -> Strips:
    groups: dict[str, list[Strip]] = {}
    for effect in result.dimensions:
        text = words.signed_with_range(effect.margin, effect.margin_ci)
        strip = Strip(effect.dimension, text, effect.margin, effect.margin_ci, tone=_tone(effect.margin_ci))
        groups.setdefault(effect.arm, []).append(strip)
    axis = Axis.over(_UNITS["rubric"], extent(strip for group in groups.values() for strip in group), _signed, 0)
    return Strips(tables.dimensions(result), axis, dict(groups))


def flags(result: Result) -> Strips:
    groups: dict[str, list[Strip]] = {}
    for flag in tables.raised(result):
        before, after = flag.control.rate, flag.treatment.rate
        text = f"{words.percent(before)} → {words.percent(after)}"
        tone = {"better": "worse", "worse": "better", "": ""}[_tone(flag.difference_ci)]  # a rise is bad
        heading = f"{flag.flag} under {flag.arm}, on {flag.scope} tasks"
        groups.setdefault(heading, []).append(Strip(flag.subject, text, after, before=before, tone=tone))
    axis = Axis.over("Answers flagged", extent(strip for group in groups.values() for strip in group), _percent, 0)
    return Strips(tables.flags(result), axis, dict(groups), {"before": "control", "after": "treatment"})


def over_time(results: Sequence[tuple[str, Result]]) -> Iterator[Strips]:
    """Each arm's win rate, and its pass rate, in a series of runs that come with their dates."""
    won = [
        (date, row.arm, row.win_rate, row.win_rate_ci, row.verdict)
        for date, result in results
        for row in result.comparisons
        if (row.subject, row.scope) == (ALL, TARGET)
    ]
    passed = [
        (date, arm.arm, arm.passed.rate, arm.passed.ci, "")
        for date, result in results
        for arm in result.arms
        if arm.subject == ALL
    ]
    for title, even, rates in (("Win rate", 0.5, won), ("Pass rate", None, passed)):
        groups: dict[str, list[Strip]] = {}
        for date, arm, rate, bounds, tone in (found for found in rates if found[2] is not None):
            groups.setdefault(arm, []).append(
                Strip(date, words.share_with_range(rate, bounds), rate, bounds, tone=tone)
            )
        rows = ({"arm": arm, "date": s.label, title.lower(): s.text} for arm, group in groups.items() for s in group)
        if groups:
            yield Strips(table(title, rows), Axis.over(title, [0, 1], _percent, even), dict(groups))


def lengths(store: Store, run: Run, result: Result, experiment: Experiment) -> Iterator[Scatter]:
    for arm in (arm for arm in experiment.treatments if result.comparison(arm).length_ratio):
        pairs = [
            row for row in browse.lengths(store, run, arm, _MOST_POINTS) if not experiment.is_negative_control(row[1])
        ]
        points = [
            (math.log2(after / before), margin, outcome, task) for task, _, before, after, margin, outcome in pairs
        ]
        rows = (
            {"task": task, "control": f"{before:,}", "treatment": f"{after:,}", "margin": words.signed(margin)}
            for task, _, before, after, margin, _ in pairs
        )
        row = result.comparison(arm)
        sampled = len(pairs) < row.wins + row.ties + row.losses
        note = f"A random {len(pairs)} of the target pairs." if sampled else "Each point is a pair on a target task."
        x = Axis.over(
            "Treatment's length over the control's", (p[0] for p in points), lambda v: f"{round(2**v, 2):g}×", 0
        )
        y = Axis.over(_UNITS[result.measure], (p[1] for p in points), _signed, 0)
        yield Scatter(table(f"Margin against length: {arm}", rows, note), x, y, points, _OUTCOMES)


def replication(result: Result) -> Strips:
    strips = [
        Strip(
            task.task,
            f"{words.signed(task.first)} → {words.signed(task.new)}",
            task.new,
            before=task.first,
            tone="worse" if task.reversed else "better" if (task.new or 0) > 0 else "",
        )
        for task in (result.replication.tasks if result.replication else ())
    ]
    shown = strips[: 2 * _MOST_STRIPS]
    heading = "Selected tasks" if shown == strips else f"The first {len(shown)} selected tasks"
    axis = Axis.over(_UNITS[result.measure], extent(shown), _signed, 0)
    numbers = replace(plan_tables.replication(result), title="First run against replication")
    return Strips(numbers, axis, {heading: shown}, {"before": "first run", "after": "replication"})


def ablation(result: Result) -> Iterator[Table | Scatter | Shaded]:
    if not (cut := result.ablation):
        return
    short, sections, tried = plan_tables.ablation(result)
    yield short
    points = [
        (prompt.chars / cut.full_chars, prompt.retained, "win" if prompt.kept else "tie", prompt.label)
        for prompt in cut.candidates
        if prompt.retained is not None
    ]
    legend = {"win": "taken", "tie": "passed over"} if points else {}
    if cut.shortest is not None and cut.retained is not None:
        points.append((len(cut.shortest) / cut.full_chars, cut.retained, "final", "the short prompt"))
        legend["final"] = "the short prompt, tested"
    if points:
        x = Axis.over("Length, as a share of the full prompt", [0, 1, *(p[0] for p in points)], _percent)
        title = f"Effect retained; the firm line is the {cut.keep:.0%} to keep"
        y = Axis.over(title, [0, 1, *(p[1] for p in points)], _percent, cut.keep)
        numbers = replace(tried if tried.rows else short, title="Effect retained against length")
        yield Scatter(numbers, x, y, points, legend)
    yield Shaded(replace(sections, title="The prompt, by what each section carries"), cut.sections)
