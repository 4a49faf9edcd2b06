"""`import`: judgments made elsewhere become a stored run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from abjudge.content import digest
from abjudge.errors import InputError
from abjudge.experiment import cells, coherence
from abjudge.experiment.arms import CONTROL, Arm
from abjudge.experiment.experiment import Experiment, Setup
from abjudge.experiment.tables import Table
from abjudge.experiment.task import DEFAULT_CATEGORY, Task, column_key
from abjudge.models.types import Model
from abjudge.result import ALL
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.store.rows import AnswerRow, JudgmentRow, PairRow, outcome, rank
from abjudge.studies.job import TaskSet
from abjudge.studies.order import arrange

SUBJECT = "imported"


class Recorded(NamedTuple):
    task: Task
    arm: str
    judge: str
    first: str
    preference: float | None  # the probability that the treatment is the better
    human: float | None
    texts: tuple[str | None, ...]  # the control's, then the treatment's
    chars: tuple[float | None, ...]


def read_judgments(path: Path, negative_controls: Sequence[str], folder: Path) -> tuple[Setup, list[Recorded]]:
    found: dict[tuple[str, ...], Recorded] = {}
    problems = []
    for place, row in (table := Table(path)):
        try:
            judgment = _recorded({column_key(name): cell for name, cell in row.items() if cell not in (None, "")}, row)
            if found.setdefault((judgment.task.id, *judgment[1:4]), judgment) is not judgment:
                raise ValueError("this judge already has a verdict on this task in this order. Keep one.")
        except ValueError as error:
            problems.append(f"{place}: {error}")
    if problems or not found:
        raise InputError(*problems or [f"{path} holds no judgments."])
    judgments, arm = list(found.values()), Arm(models={SUBJECT: Model(id=SUBJECT)})
    experiment = Experiment(
        name=path.name.partition(".json")[0],
        imported=True,
        subjects=[SUBJECT],
        judges=sorted({judgment.judge for judgment in judgments}),
        negative_controls=list(negative_controls),
        arms=dict.fromkeys([CONTROL, *sorted({judgment.arm for judgment in judgments})], arm),
    )
    tasks = list({judgment.task.id: judgment.task for judgment in judgments}.values())
    if problems := [f"{path}: {problem}" for problem in coherence.control_problems(experiment, tasks)]:
        raise InputError(*problems)
    return Setup(experiment, tasks, folder, notes=table.notes), judgments


def _recorded(row: dict[str, Any], whole: dict[str, Any]) -> Recorded:
    if "preference" not in map(column_key, whole):
        raise ValueError('there is no "preference". Give the probability, from 0 to 1, that the treatment is better.')
    native = "instruction" in row and "output1" in map(column_key, whole)  # AlpacaEval's annotations.json
    if native and (preference := _number(row, "preference", 2)) is not None:
        if 0 < preference < 1:
            raise ValueError(f"preference is {preference}, but AlpacaEval's runs from 1 to 2, with 0 for a tie.")
        preference = preference - 1 if preference else 0.5
    else:
        preference = _number(row, "preference", 1)
    question = cells.text(row.get("input", row.get("instruction")))
    if not (name := cells.label(row.get("taskid", row.get("id")))) and not question:
        raise ValueError("it names no task. Add task_id or input.")
    if (first := cells.label(row.get("first")).lower()) not in ("", "control", "treatment"):
        raise ValueError(f'first is "{first}". Use "control" or "treatment": the side that was shown first.')
    texts = [
        cells.text(row[side]) if side in row else None
        for side in (("output1", "output2") if native else (CONTROL, "treatment"))
    ]
    sizes = (_number(row, f"{side}chars", float("inf")) for side in (CONTROL, "treatment"))
    task = Task(
        id=name or digest(question, length=8),
        turns=(question,) if question else (),
        category=cells.label(row.get("category", row.get("dataset"))) or DEFAULT_CATEGORY,
        source=cells.label(row.get("source")),
    )
    arm = cells.label(row.get("generator2"))
    return Recorded(
        task,
        "treatment" if arm in ("", CONTROL, ALL) else arm,
        cells.label(row.get("judge", row.get("annotator"))) or "recorded",
        first,
        preference,
        _number(row, "human", 1),
        tuple(texts),
        tuple(size if text is None else len(text) for size, text in zip(sizes, texts, strict=True)),
    )


def _number(row: dict[str, Any], name: str, most: float) -> float | None:
    if str(row.get(name, "nan")).lower() == "nan":
        return None
    try:
        if 0 <= (value := float(cells.text(row[name]))) <= most:
            return value
    except ValueError:
        pass
    raise ValueError(f'{name} is "{row[name]}". Give a number from 0 to {most}, with a full stop, or leave it empty.')


def store_judgments(store: Store, setup: Setup, judgments: list[Recorded]) -> runs.Run:
    seats = arrange(setup.tasks, 0, {})
    places = {seat.task.id: seat.place for seat in seats}
    pairs: defaultdict[tuple[int, str], list[Recorded]] = defaultdict(list)
    for judgment in judgments:
        pairs[places[judgment.task.id], judgment.arm].append(judgment)
    with store.writing():
        run = TaskSet(setup.tasks).new_run(store, setup, seats, kind="import", parent=None, fingerprint="", fresh=False)
        store.put(
            "answers", (row for (place, arm), own in pairs.items() for row in _answers(run.number, place, arm, own[0]))
        )
        store.put("pairs", (_pair(run.number, place, arm, own) for (place, arm), own in pairs.items()))
        store.put("judgments", (_judgment(run.number, places[judgment.task.id], judgment) for judgment in judgments))
        runs.note(store, run, notes=setup.notes)
        runs.update(store, run, status="complete")
    return run


def _answers(run: int, place: int, arm: str, judgment: Recorded) -> Iterator[AnswerRow]:
    for name, text, chars in zip((CONTROL, arm), judgment.texts, judgment.chars, strict=True):
        size, name_of_text = None if chars is None else round(chars), text and digest(text, length=16)
        yield AnswerRow(run, place, SUBJECT, name, 0, digest=name_of_text, chars=size, text=text)


def _pair(run: int, place: int, arm: str, judgments: list[Recorded]) -> PairRow:
    """Orders are averaged within a judge, then the judges; an unreadable verdict is left out."""
    by_judge = defaultdict(list)
    for judgment in judgments:
        if judgment.preference is not None:
            by_judge[judgment.judge].append(judgment.preference)
    labels = [judgment.human for judgment in judgments if judgment.human is not None]
    row = PairRow(run, place, SUBJECT, arm, 0, human=fmean(labels) if labels else None)
    if not by_judge:
        return row._replace(missing="unreadable", missing_arm="judge", rank=rank(None, False, False))
    score = round(fmean(map(fmean, by_judge.values())), 14)
    margin = 2 * score - 1
    return row._replace(margin=margin, score=score, outcome=outcome(margin, 0)[1], rank=rank(margin, False, False))


def _judgment(run: int, place: int, judgment: Recorded) -> JudgmentRow:
    row = JudgmentRow(run, place, SUBJECT, judgment.arm, 0, judgment.judge, judgment.first)
    return (
        row._replace(missing="unreadable")
        if judgment.preference is None
        else row._replace(margin=2 * judgment.preference - 1)
    )
