"""What a report says, and in what order. HTML, Markdown and the web app all follow this."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

from abjudge.analysis import words
from abjudge.experiment.arms import sampling
from abjudge.experiment.experiment import Experiment
from abjudge.render import charts, plan_tables, tables
from abjudge.render.grid import Table, table
from abjudge.render.plots import Scatter, Shaded, Strips
from abjudge.result import ALL, TARGET, ArmSummary, Comparison, Result
from abjudge.store.database import Store
from abjudge.store.runs import Run

Block = Table | Strips | Scatter | Shaded
SLOTS = {"system": "system prompt", "prepend": "text before the task", "template": "template"}
_ORDERS = {"random": "one seeded, balanced order for each pair", "both": "each pair in both orders"}


@dataclass(frozen=True)
class Chapter:
    id: str
    title: str
    blocks: list[Block]
    texts: dict[str, str] = field(default_factory=dict)  # prompts and the like, by title


class Figure(NamedTuple):
    name: str
    value: str
    detail: str = ""


class Headline(NamedTuple):
    """The figures behind the answer, for one arm or for a gate."""

    name: str
    verdict: str
    figures: list[Figure]


def numbers(block: Block) -> Table:
    return block if isinstance(block, Table) else block.table


def headlines(result: Result) -> list[Headline]:
    if result.gate is not None:
        return [_gate(result)]
    overall = [row for row in result.comparisons if (row.subject, row.scope) == (ALL, TARGET)]
    return [_compared(row) for row in overall] or [_alone(arm) for arm in result.arms if arm.subject == ALL]


def _compared(row: Comparison) -> Headline:
    def figure(name: str, text: str) -> Figure:
        value, _, bounds = text.partition(" ")
        return Figure(name, value, bounds.strip("()"))

    cells, missing = tables.effect(row), f", {row.missing:,} missing" if row.missing else ""
    counts = Figure(
        "Wins, ties, losses",
        f"{row.wins:,} · {row.ties:,} · {row.losses:,}",
        words.count(row.tasks, "target task") + missing,
    )
    named = {"Win rate": "win rate", "Margin": "margin", "Effect size, d": "d"}
    return Headline(row.arm, row.verdict, [*(figure(name, cells[column]) for name, column in named.items()), counts])


def _alone(arm: ArmSummary) -> Headline:
    missing = sum(arm.missing.values())
    figures = [Figure("Answers", f"{arm.answers:,}", f"{missing:,} missing" if missing else "")]
    if arm.mean_score is not None:
        figures.insert(0, Figure("Mean score", f"{arm.mean_score:.2f}"))
    if arm.passed.total:
        figures.insert(0, Figure("Passed", words.percent(arm.passed.rate), words.out_of(arm.passed)))
    return Headline(arm.arm, "", figures)


def _gate(result: Result) -> Headline:
    assert result.gate is not None
    cases = result.gate.cases
    regressed = [case for case in cases if case.status == "regressed"]
    figures = [
        Figure(f"Passed: {arm.arm}", words.percent(arm.passed.rate), words.out_of(arm.passed))
        for arm in result.arms
        if arm.subject == ALL and arm.passed.total
    ]
    if result.comparisons:
        waiting = sum(case.needs_acceptance and not case.decision for case in cases)
        figures += [
            Figure("Regressed", f"{len(regressed):,}", f"{sum(case.high_risk for case in regressed):,} high-risk"),
            Figure("To accept", f"{waiting:,}", f"{sum(bool(case.decision) for case in cases):,} decided"),
        ]
    figures.append(
        Figure("Blocking", f"{sum(case.blocks for case in cases):,}", f"of {words.count(len(cases), 'case')}")
    )
    return Headline("Gate", "passed" if result.gate.passed else "failed", figures)


def facts(result: Result, experiment: Experiment) -> list[str]:
    """Who was asked, who judged and what it cost, in a sentence each."""
    judges = [check.judge for check in result.judges]  # one that shares every subject's family is never asked
    tasks, judged = words.count(result.tasks, "task"), f", judged by {words.listed(judges)}" if judges else ""
    if experiment.imported:
        return [f"{tasks}{judged}, imported."]
    answering = dict.fromkeys(
        f"the column {arm.column}" if arm.column else model.id
        for arm in experiment.arms.values()
        for model in arm.models.values()
    )
    return [
        f"{tasks} answered by {words.listed(answering)}{judged}.",
        tables.cost_line(result),
    ]


def chapters(store: Store, run: Run, result: Result, experiment: Experiment) -> list[Chapter]:
    shortest = {"The short prompt": cut.shortest} if (cut := result.ablation) and cut.shortest else {}
    found = [
        Chapter("fixtures", "Fixtures", [plan_tables.cases(result)]),
        Chapter("effects", "Effects", [*charts.effects(result, experiment)]),
        Chapter("review", "People's votes", [tables.human(result)]),
        Chapter("replication", "Replication", [charts.replication(result)]),
        Chapter("ablation", "Ablation", [*charts.ablation(result)], shortest),
        Chapter(
            "breakdown",
            "Breakdown",
            [charts.dimensions(result), charts.flags(result), tables.contrasts(result), tables.arms(result)],
        ),
        Chapter(
            "biases",
            "Bias checks",
            [
                *charts.lengths(store, run, result, experiment),
                *(check(result) for check in (tables.length, tables.signatures, tables.judges)),
            ],
        ),
        Chapter("methods", "Methods", list(_methods(result, experiment)), _texts(experiment)),
    ]
    if result.kind in ("replicate", "ablate"):  # what was asked for comes first
        found.sort(key=lambda chapter: chapter.id not in ("replication", "ablation"))
    for chapter in found:
        chapter.blocks[:] = [block for block in chapter.blocks if numbers(block).rows]
    return [chapter for chapter in found if chapter.blocks]


@cache
def software() -> str:
    return f"abjudge {version('abjudge')}"


def _methods(result: Result, experiment: Experiment) -> Iterator[Table]:
    rubric, asked = experiment.rubric, not experiment.imported
    missing = [
        f"{count:,} of {arm.arm} ({reason})"
        for arm in result.arms
        if arm.subject == ALL
        for reason, count in arm.missing.items()
    ]
    lost = sum(row.missing for row in result.comparisons if row.subject == ALL and ":" not in row.scope)
    design = {
        "Run": f"{result.run}, {result.status.replace('-', ' ')}; started {_when(result.date)}",
        "Tasks": f"{result.tasks:,}, version {result.tasks_version}",
        "Negative controls": ", ".join(experiment.negative_controls),
        "Judging": f"blind, {_ORDERS[experiment.orders]}" if rubric and experiment.treatments else "",
        "Scale": f"{rubric.scale[0]} to {rubric.scale[1]}; a margin under {rubric.tie:.3g} is a tie" if rubric else "",
        "Analysis": "the task is the unit: orders, judges, repeats and subjects are averaged within it",
        "Repeats": str(experiment.repeats) * asked,
        "Seed": str(experiment.seed) * asked,
        "Checks on every task": _settings(experiment.checks),
        "Refusal sentence": experiment.refusal or "",
        "Python code": _settings(experiment.code),
        "Missing answers": ", ".join(missing) or "none",
        "Missing pairs": f"{lost:,}" * bool(lost),
        "Software": software(),
        "To repeat it": f"abjudge clone {result.run} --to again, then: abjudge run again/abjudge.toml --fresh" * asked,
    }
    yield Table("Design", (), [[name, value] for name, value in design.items() if value])
    yield plan_tables.steps(result)
    models = [
        (name + (f" ({arm.saved})" if arm.saved else ""), model)
        for name, arm in experiment.arms.items()
        for model in arm.models.values()
        if asked and not arm.column
    ] + [("judging", experiment.models[name]) for name in experiment.judges if asked]
    roles: dict[tuple[str, str], list[str]] = {}
    for role, model in models:
        roles.setdefault((model.id, _settings(sampling(model)) or "defaults"), []).append(role)
    rows = ({"model": name, "used for": ", ".join(own), "settings": sent} for (name, sent), own in roles.items())
    yield table("Models", rows)
    yield tables.spend(result.spend)
    if rubric:
        weights = {f"weight: {category}": weights for category, weights in rubric.weights.items()}
        yield table(
            "Rubric",
            (
                {"name": name, "the judge looks for": text}
                | {title: "flag" if name in rubric.flags else f"{by.get(name, 0):g}" for title, by in weights.items()}
                for name, text in (rubric.dimensions | rubric.flags).items()
            ),
        )


def _when(date: str) -> str:
    return datetime.fromisoformat(date).strftime("%Y-%m-%d %H:%M %Z")


def _settings(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items())


def _texts(experiment: Experiment) -> dict[str, str]:
    texts = {
        f"{name}: {title}": text
        for name, arm in experiment.arms.items()
        for title, text in [
            *((title, getattr(arm, slot)) for slot, title in SLOTS.items()),
            ("vars", _settings(arm.vars)),
        ]
    }
    texts |= {f"Grader {name}": grader.prompt or grader.function for name, grader in experiment.graders.items()}
    texts["What the judge was told"] = experiment.judge_context
    return {title: text for title, text in texts.items() if text}
