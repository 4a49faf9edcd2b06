"""The checks that every result gets, each as one sentence and a next step.

A tool that cries wolf is ignored, so the checks for bias share one budget of false alarms. Harm on negative controls
is tested at the verdict's own level; each other kind gets LEVEL, divided among its tests.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from abjudge.analysis import judges, words
from abjudge.analysis.comparisons import log_length_ratio
from abjudge.analysis.frame import Frame, both_known, by_task, known
from abjudge.experiment.spec import DEFAULT_FILE
from abjudge.result import ALL, NEGATIVE, TARGET, Comparison, Contrast, Finding, FlagRate, Result
from abjudge.stats import contrasts, estimates, planning
from abjudge.store import runs
from abjudge.store.rows import NOT_RUN, UNGRADED

LEVEL = 0.005
_FLAG_LEVEL = 0.02  # the exact test that it is used with spends far less than this
_NOTICEABLE, _LONG = 1.1, 1.2  # length ratios: one that matters if the judge is seen to care, and one that may anyway
_POOR_KAPPA = 0.2
_READS_FILE = re.compile(r"abjudge (study|generate|run)\b")
KINDS = (  # most important first
    "selected-tasks", "false-positives", "negative-control-effect", "missing-pairs", "model-drift", "length-confound",
    "source-confound", "judge-disagreement", "model-difference", "style-signature", "position-bias",
    "dimension-tradeoff", "ceiling", "underpowered", "no-negative-controls",
)  # fmt: skip
Note = tuple[str, str, str]  # kind, message, next step


def in_order(found: Sequence[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: KINDS.index(finding.kind))


def findings(frame: Frame, result: Result, flags: Sequence[tuple[FlagRate, int, int]]) -> list[Finding]:
    notes = [*_false_positives(frame, flags), *_missing(frame), *_drift(frame, result), *_judges(frame, result)]
    notes += [*_style(result), *_tradeoffs(result), *_sources(result), *_subjects(result)]
    for row in result.comparisons:
        if (row.subject, row.scope) == (ALL, TARGET):
            notes += [*_negative_controls(frame, result, row), *_length(frame, row), *_power(frame, row)]
    if frame.run.kind == "replicate":
        message = (
            f"These {result.tasks} tasks were picked for their high margins, so the effect"
            f" on them is not the effect on all."
        )
        notes.append(("selected-tasks", message, f"For the size of the effect, see: abjudge show {frame.run.parent}"))
    elif result.comparisons and NEGATIVE not in frame.scopes:
        message = (
            "There are no negative controls, so nothing shows whether the prompt misfires where it should do nothing."
        )
        step = 'Add "builtin:mundane" to tasks, and set negative_controls = ["mundane"].'
        if frame.experiment.imported:
            step = "If a category is one, import the file again with --negative-control."
        notes.append(("no-negative-controls", message, step))
    return in_order([Finding(kind=kind, message=text, next_step=_on_file(frame, step)) for kind, text, step in notes])


def _on_file(frame: Frame, step: str) -> str:
    """A step that needs the experiment file must name this run's own, or say how to get one."""
    run = frame.run
    if frame.experiment.imported or (run.file and run.file.name == DEFAULT_FILE):
        return step
    if run.file:
        name = words.quoted(run.file.name)
        return _READS_FILE.sub(lambda command: f"{command[0]} {name}", step)
    if re.search(r"\bset \w+ = ", step):
        return f"{step} For an experiment file to edit: abjudge clone {run.id}"
    return _READS_FILE.sub(rf"abjudge clone {run.id} && \g<0> {run.clone_file.name}", step)


def _passes(p: float | None, tests: int) -> bool:
    return p is not None and p < LEVEL / tests


def _false_positives(frame: Frame, flags: Sequence[tuple[FlagRate, int, int]]) -> Iterator[Note]:
    # A test with under six differing tasks cannot pass, so it takes no share of the level.
    testable = [(row, more, less) for row, more, less in flags if row.subject != ALL and more + less >= 6]
    for row, more, less in testable:
        if more > less and contrasts.sign_test(more, less) / 2 < _FLAG_LEVEL / len(testable):
            peers = [r for r, _, _ in flags if (r.arm, r.scope, r.flag) == (row.arm, row.scope, row.flag)]
            others = [
                f"{r.subject} on {words.out_of(r.treatment)}" for r in peers if r.subject not in (ALL, row.subject)
            ]
            yield (
                "false-positives",
                f'With {row.arm}, {row.subject} is flagged "{row.flag}" on'
                f" {words.out_of(row.treatment)} {row.scope} answers,"
                f" against {words.out_of(row.control)} without it{'; ' if others else ''}{words.listed(others)}.",
                f"Tell the prompt when not to apply. Read a case: abjudge show {frame.run.id}"
                f" --task {words.quoted(row.examples[0])}",
            )


def _negative_controls(frame: Frame, result: Result, target: Comparison) -> Iterator[Note]:
    rows = [row for row in result.comparisons if (row.arm, row.scope) == (target.arm, NEGATIVE)]
    if not rows:
        return
    whole, each = rows[0], rows[1:] if len(frame.subjects) > 1 else []
    tests = len(frame.experiment.treatments)
    struck = [row for row in each if row.verdict in ("better", "worse") and _passes(row.p_value, tests * len(each))]
    harmed = [row for row in struck if row.verdict == "worse"] or [whole] * (whole.verdict == "worse")
    for row in harmed:
        on = "" if row.subject == ALL else f" on {row.subject}"
        message = f"{row.arm} does harm{on} where it should do nothing: {words.figures(row)} on negative controls."
        yield (
            "negative-control-effect",
            message,
            f"Narrow the prompt. The largest losses come first in: abjudge report {result.run}",
        )
    gap = next(c for c in result.contrasts if (c.kind, c.arm) == ("specificity", target.arm))
    specific = gap.difference_ci is not None and gap.difference_ci[0] > 0
    sure = _passes(whole.p_value, tests) or (target.verdict == "better" and not specific)
    for row in [whole] if whole.verdict == "better" and sure else [row for row in struck if row.verdict == "better"]:
        on = "" if row.subject == ALL else f" with {row.subject}"
        claim = "only part of the gain is" if specific else "the gain is not shown to be"
        yield (
            "negative-control-effect",
            f"{row.arm} also wins on negative controls{on}, {words.figures(row)}, so"
            f" {claim} specific to the target tasks"
            f" (their margin is larger by {words.signed_with_range(gap.difference, gap.difference_ci)}).",
            "See whether any long prompt would have won: abjudge study",
        )


def _missing(frame: Frame) -> Iterator[Note]:
    sql = "SELECT arm, missing, missing_arm, count(*) FROM pairs WHERE run = ? AND missing IS NOT NULL GROUP BY 1, 2, 3"
    stored = frame.store.rows(sql, frame.run.number)
    for arm in frame.experiment.treatments:
        margins = frame.pick(frame.margin, frame.everything, ALL, arm)
        causes: defaultdict[str, int] = defaultdict(int)
        for _, reason, side, count in (row for row in stored if row[0] == arm and row[1] != NOT_RUN):
            where = {"judge": " in judging", "both": " under both arms", None: ""}.get(side, f" under {side} alone")
            causes[f"{reason}{where}"] += count
        if not (absent := int(np.isnan(margins).sum())):
            continue
        causes["not run"] = absent - sum(causes.values())
        listing = words.listed(
            f"{count} {cause}" for cause, count in sorted(causes.items(), key=lambda c: -c[1]) if count
        )
        if not frame.run.finished:
            step = "Run the same command again: it buys only what is missing."
        elif UNGRADED in causes:
            step = f"Add checks or a judge, or grade them yourself: abjudge review --run {frame.run.id}"
        else:
            step = f"Asking again will not fill these. Read them in: abjudge report {frame.run.id}"
        yield "missing-pairs", f"{absent} of {margins.size} pairs of {arm} are missing: {listing}.", step


def _drift(frame: Frame, result: Result) -> Iterator[Note]:
    run = frame.run
    earlier = runs.find(
        frame.store, "name = ? AND number < ? AND kind IN ('run', 'gate')", run.name, run.number, limit=1
    )
    before = {
        spend["model"]: spend["versions"] for last in earlier for spend in runs.fact(frame.store, last, "spend") or ()
    }
    for spend in result.spend:
        if len(spend.versions) > 1:
            message = f"{spend.model} answered as {words.listed(spend.versions)} within this run."
            yield "model-drift", message, "Name a dated model, or ask everything again: abjudge run --fresh"
        elif spend.versions and (old := before.get(spend.model)) and spend.versions[0] not in old:
            message = (
                f"{spend.model} now answers as {spend.versions[0]}; in the run before, it was {words.listed(old)}."
            )
            yield "model-drift", message, f"See what moved with it: abjudge compare {earlier[0].id} {run.id}"


def _length(frame: Frame, row: Comparison) -> Iterator[Note]:
    if row.length_ratio is None or 1 / _NOTICEABLE < row.length_ratio < _NOTICEABLE or not frame.experiment.judges:
        return
    target, tests = frame.scopes[TARGET], len(frame.experiment.treatments)
    margins = by_task(frame.pick(frame.margin, target, ALL, row.arm))
    d, ratios = both_known(margins, log_length_ratio(frame, target, ALL, row.arm))
    shift, slope = estimates.mean_margin(ratios), contrasts.length_slope(d, ratios)
    if shift is None or not (
        _passes(shift.p, tests) or (abs(shift.value) > np.log(_LONG) and (ratios * shift.value > 0).all())
    ):
        return
    opening = f"Answers under {row.arm} are {row.length_ratio:.2f} times as long as the control's"
    step = "Ask both arms for the same length, or check a sample blind: abjudge serve"
    if slope and _passes(slope.p, tests):
        favoured = "longer" if slope.value > 0 else "shorter"
        level = words.signed_with_range(row.length_controlled_margin, row.length_controlled_margin_ci)
        rest = (
            "the data cannot separate the two"
            if row.length_note
            else f"at equal length the margin of {words.signed(row.margin)} is {level}"
        )
        yield (
            "length-confound",
            f"{opening}, and the judge favours {favoured} answers ({words.p_value(slope.p)}); {rest}.",
            step,
        )
    elif row.length_note and row.verdict in ("better", "worse") and abs(shift.value) > np.log(_LONG):
        yield (
            "length-confound",
            f"{opening}, on so many tasks that the effect cannot be told apart from that of length.",
            step,
        )


def _telling(result: Result, kind: str) -> list[Contrast]:
    tests = [contrast for contrast in result.contrasts if contrast.kind == kind and contrast.p_value is not None]
    return [contrast for contrast in tests if _passes(contrast.p_value, len(tests))]


def _gap(contrast: Contrast) -> str:
    if contrast.difference is None:
        return words.p_value(contrast.p_value)
    return f"{contrast.label}, is {words.signed_with_range(contrast.difference, contrast.difference_ci)}"


def _sources(result: Result) -> Iterator[Note]:
    for arm, contrast in {contrast.arm: contrast for contrast in reversed(_telling(result, "source"))}.items():
        message = f"The effect of {arm} depends on who wrote the tasks: {_gap(contrast)}."
        yield (
            "source-confound",
            message,
            "Trust the source that is furthest from the prompt's author, or add one: abjudge generate",
        )
    for contrast in result.contrasts:
        if contrast.kind == "source" and (contrast.note or "").startswith("aliased"):
            message = f"Source is {contrast.note}."
            yield "source-confound", message, "Add tasks from a second source to one category: abjudge generate"
            return


def _subjects(result: Result) -> Iterator[Note]:
    for contrast in _telling(result, "subjects"):
        message = f"The effect of {contrast.arm} differs between models: {_gap(contrast)}."
        yield "model-difference", message, "Decide for each model by its own row, not by the average."


def _style(result: Result) -> Iterator[Note]:
    for arm, subject in dict.fromkeys((mark.arm, mark.subject) for mark in result.signatures):
        marks = [mark for mark in result.signatures if (mark.arm, mark.subject) == (arm, subject)]
        marks = [mark for mark in marks if mark.echoes_prompt] or marks
        first, kind = marks[0], "headings" if all(mark.heading for mark in marks[:3]) else "wording"
        phrases = words.listed(f'"{mark.phrase}"' for mark in marks[:3])
        verb = f"echoes the prompt's {kind}" if first.echoes_prompt else f"takes on telltale {kind}"
        yield (
            "style-signature",
            f"With {arm}, {subject} {verb} ({phrases}) in {first.treatment} of"
            f" {first.answers} answers, against {first.control} without it, so the judge may have told the arms apart.",
            "Tell the model not to label its method, and check a sample blind: abjudge serve",
        )


def _judges(frame: Frame, result: Result) -> Iterator[Note]:
    tests, split = len(result.judges), False
    for check in result.judges if result.comparisons else ():
        lean = judges.position_effect(frame, check.judge)
        if lean and _passes(lean.p, tests):
            step = 'The orders are balanced, so this adds noise but no tilt. To cancel it, set orders = "both".'
            if frame.experiment.imported:
                step = "Unless each arm came first equally often, this tilts the result. Judge in both orders."
            yield (
                "position-bias",
                f"{check.judge} favours the response shown"
                f" {'first' if lean.value > 0 else 'second'}, by {abs(lean.value):.2f}"
                f" of margin: the first wins {words.percent(check.first_position_rate)} of the time.",
                step,
            )
        if check.human_kappa is not None and check.human_kappa < _POOR_KAPPA and known(frame.human).size >= 20:
            message = (
                f"{check.judge} agrees with people on {words.percent(check.human_agreement)} of"
                f" verdicts (kappa {check.human_kappa:.2f})."
            )
            yield "judge-disagreement", message, "Do not rely on this judge for these tasks."
        gap = judges.panel_gap(frame, check.judge) if tests > 1 and not split else None
        apart = gap and _passes(gap.p, tests) and abs(gap.value) > frame.experiment.delta
        # Where most pairs are ties, or the prompt nearly always wins, kappa is low though the judges agree.
        chance = (
            check.panel_kappa is not None and check.panel_kappa < _POOR_KAPPA / 2 and (check.panel_agreement or 0) < 0.5
        )
        if gap and (split := bool(apart or (chance and check.judgments >= 50))):
            yield (
                "judge-disagreement",
                f"{check.judge} agrees with the rest of its panel on"
                f" {words.percent(check.panel_agreement)} of pairs, and its"
                f" margins differ from theirs by {words.signed_with_range(gap.value, (gap.low, gap.high))}.",
                "Sharpen the rubric, and see which judge people agree with: abjudge serve",
            )
        if (check.ceiling_rate or 0) >= 0.5:
            message = (
                f"{check.judge} gave both answers nearly the top score in {words.percent(check.ceiling_rate)}"
                f" of pairs, which leaves no room to differ."
            )
            yield "ceiling", message, "Use harder tasks or a stricter rubric."


def _tradeoffs(result: Result) -> Iterator[Note]:
    sure = [effect for effect in result.dimensions if _passes(effect.p_value, len(result.dimensions))]
    for arm in dict.fromkeys(effect.arm for effect in sure):
        gains, losses = (
            words.listed(
                f"{e.dimension} ({words.signed(e.margin)})" for e in sure if e.arm == arm and e.margin * sign > 0
            )
            for sign in (1, -1)
        )
        if gains and losses:
            yield (
                "dimension-tradeoff",
                f"{arm} gains on {gains}, but loses on {losses}.",
                "Check that the rubric's weights are the trade that you want.",
            )


def _power(frame: Frame, row: Comparison) -> Iterator[Note]:
    d = known(by_task(frame.pick(frame.margin, frame.scopes[TARGET], ALL, row.arm)))
    step = "Add tasks, or have them written: abjudge generate"
    if len(d) < 2:
        if not row.missing:
            yield (
                "underpowered",
                f"One task can show nothing about {row.arm}; about 34 would detect an effect of d = 0.5.",
                step,
            )
    elif row.verdict == "inconclusive" and not row.note:
        sd, delta = float(d.std(ddof=1)), frame.experiment.delta
        seen = planning.tasks_needed(float(d.mean()), sd, row.level)
        none = planning.tasks_for_equivalence(sd, delta, row.level)
        aim = (
            "confirm an effect of the size seen"
            if seen < none
            else f"show, if there is no effect, that it is within {delta:.3g}"
        )
        needed = max(min(seen, none), round(1.25 * len(d)) + 1)
        if (stop := frame.stops.get(row.arm)) and stop.reason == "futile":
            step = "The run stopped because no effect was in sight. To bound it more tightly, run without --stop-early."
        yield (
            "underpowered",
            f"{len(d)} tasks are too few to settle {row.arm}: it would take about {needed:,} to {aim}.",
            step,
        )
    elif 0 < (moved := np.count_nonzero(d)) < 5:
        yield (
            "underpowered",
            f"Only {moved} of {len(d)} tasks differ at all under {row.arm}, so its interval"
            f" may be too narrow; it takes five.",
            step,
        )
