"""Stored runs drawn straight from a model of answers and judges, for what would be too slow over HTTP."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from abjudge.analysis.analyse import result_of
from abjudge.experiment.arms import Arm
from abjudge.experiment.experiment import Experiment, Setup
from abjudge.experiment.rubric import Rubric
from abjudge.experiment.task import Task
from abjudge.judging.judge import Judgment
from abjudge.models.types import Model
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.studies.cell import Answer, Cell
from abjudge.studies.job import TaskSet
from abjudge.studies.order import arrange

RUBRIC = Rubric(dimensions={"depth": "Is it deep?", "clarity": "Is it clear?"}, flags={"phantom": "It frets."})
WORDS = "plan cost risk time team data user step test note rule case idea goal part work".split()  # noqa: SIM905
GPT, LLAMA, CLAUDE, GEMINI = "openai/gpt-6-luna", "ollama/llama-4", "anthropic/claude-x", "gemini/gemini-x"


@dataclass
class Draw:
    """One answer. A trap changes its fields."""

    task: Task
    subject: str
    treated: bool
    quality: float
    text: str
    phantom: bool
    failure: str | None = None
    bonus: dict = field(default_factory=dict)  # by dimension or by judge: added to the quality that is seen

    @property
    def negative(self):
        return self.task.category == "mundane"


@dataclass
class Design:
    seed: int = 0
    target: int = 60
    mundane: int = 20
    lift: float = 0.5  # on target tasks
    subjects: tuple = (GPT, LLAMA)
    judges: tuple = (CLAUDE,)
    arms: tuple = ("full",)
    prompt: str = "Think ahead."
    lean: float = 0.0
    source: Callable = lambda number: ("author", "other")[number // 2 % 2]
    trap: Callable = lambda draw, random: None
    mirrored: bool = False  # the control gets the treatment's answers, and the other way round
    shuffled: bool = False  # the rows are stored in another order


def store_run(store, design, folder=Path()):
    tasks = [
        Task(id=f"t{n}", turns=(f"Dilemma {n}?",), category=("moral", "cascading")[n % 2], source=design.source(n))
        for n in range(design.target)
    ] + [Task(id=f"m{n}", turns=(f"Errand {n}?",), category="mundane") for n in range(design.mundane)]
    answering = {name: Model(id=name) for name in design.subjects}
    experiment = Experiment(
        name="synthetic",
        subjects=list(design.subjects),
        judges=list(design.judges),
        negative_controls=["mundane"] * bool(design.mundane),
        rubric=RUBRIC,
        models={name: Model(id=name) for name in design.judges} | answering,
        arms={"control": Arm(models=answering)}
        | {a: Arm(prepend=design.prompt, models=answering) for a in design.arms},
    )
    seats, rng = arrange(tasks, design.seed, {}), random.Random(design.seed)
    run = TaskSet(tasks).new_run(
        store, Setup(experiment, tasks, folder), seats, kind="run", parent=None, fingerprint="", fresh=False
    )
    rows = {"answers": [], "pairs": [], "judgments": []}
    for cell in (_cell(experiment, seat, subject, design, rng) for seat in seats for subject in design.subjects):
        rows["answers"] += cell.answer_rows(run.number)
        rows["pairs"] += [cell.pair(arm, run.number) for arm in design.arms]
        rows["judgments"] += cell.judgment_rows(run.number)
    for table, own in rows.items():
        store.put(table, rng.sample(own, len(own)) if design.shuffled else own)
    runs.update(store, run, status="complete")
    return runs.get(store, run.id)


def analysed(**design):
    with Store(":memory:", create=True) as store:
        return result_of(store, store_run(store, Design(**design)))


def _cell(experiment, seat, subject, design, rng):
    draws = {}
    for arm in experiment.arms:
        treated = arm != "control"
        text = " ".join(rng.choices(WORDS, k=round(20 * rng.lognormvariate(0, 0.3))))
        lift = design.lift * treated * (seat.task.category != "mundane")
        draws[arm] = Draw(seat.task, subject, treated, rng.gauss(lift, 1), text, rng.random() < 0.1)
        design.trap(draws[arm], rng)
    cell, first = Cell(experiment, seat, subject, 0), seat.first(design.seed, subject, 0)
    for arm in (arm for arm in design.arms if not (draws[arm].failure or draws["control"].failure)):
        for judge in experiment.outsiders(experiment.judges, subject):
            leans = (design.lean / 2 if first == side else -design.lean / 2 for side in ("control", "treatment"))
            marks = [
                _marks(draws[name], judge.id, lean, rng) for name, lean in zip(("control", arm), leans, strict=True)
            ]
            shown = {"control": "treatment", "treatment": "control"}[first] if design.mirrored else first
            cell.judgments.setdefault(arm, []).append(
                Judgment(judge.id, shown, marks[:: 1 - 2 * design.mirrored], "Because.")
            )
    given = list(draws.values())[:: 1 - 2 * design.mirrored]
    cell.answers = {arm: Answer("", [d.text], d.text, failure=d.failure) for arm, d in zip(draws, given, strict=True)}
    return cell


def _marks(draw, judge, lean, rng):
    seen = draw.quality + lean + draw.bonus.get(judge, 0) + rng.gauss(0, 0.5)
    scores = {name: min(max(round(5.5 + 1.5 * (seen + draw.bonus.get(name, 0))), 1), 10) for name in RUBRIC.dimensions}
    return scores | {"phantom": draw.phantom}
