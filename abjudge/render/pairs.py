"""A stored pair, or a lone answer, laid out for reading; and which of them a report has room for."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from abjudge.analysis import words
from abjudge.experiment.arms import CONTROL
from abjudge.experiment.experiment import Experiment
from abjudge.experiment.task import Task
from abjudge.models.types import Message
from abjudge.render.grid import NONE
from abjudge.store import browse
from abjudge.store.browse import Filter, Key, Record
from abjudge.store.database import Store
from abjudge.store.runs import Run

_WORST_TO_EACH_BEST = 3


class Side(NamedTuple):
    arm: str
    text: str | None
    state: str  # pass, fail, missing, or "" where the answer has no grade
    about: str  # its score, length and cost
    notes: list[str]
    messages: list[Message]


class Opinion(NamedTuple):
    """One judge's reading, in one order."""

    judge: str
    about: str
    justification: str
    marks: list[tuple[str, list[str]]]  # each mark's name, and its value for each side


@dataclass(frozen=True)
class Pair:
    key: Key
    task: Task
    question: str
    outcome: str  # win, tie, loss or missing; for a lone answer pass, fail, missing or ungraded
    margin: float | None  # for a lone answer, its score
    regressed: bool
    about: str
    sides: list[Side]
    opinions: list[Opinion]
    cause: str | None
    fix: str | None


def question(task: Task) -> str:
    """The task as a person would read it."""
    if task.history or len(task.turns) > 1:
        said = [*task.history, *({"role": "user", "content": turn} for turn in task.turns)]
        return "\n\n".join(f"{message['role'].capitalize()}: {message['content']}" for message in said)
    return task.turns[0] if task.turns else "\n".join(f"{name}: {value}" for name, value in task.columns.items())


def read(store: Store, run: Run, experiment: Experiment, key: Key) -> Pair:
    cell = browse.cell(store, run, key.place, key.subject, key.repeat)
    task, pair = Task.restore(cell.task), cell.pairs.get(key.arm)
    arms = [arm for arm in ([CONTROL, key.arm] if pair else [key.arm]) if arm in cell.answers]
    sides = [_side(experiment, task, arm, cell.answers[arm]) for arm in arms]
    answer = cell.answers[key.arm]
    advice: Record = next((grade for grade in answer["grades"] if grade["cause"]), {})
    about = [key.subject * (not experiment.imported), f"repeat {key.repeat + 1}" * (experiment.repeats > 1)]
    if pair and pair["missing"]:
        about.append(f"missing: {pair['missing']}" + (f" ({pair['missing_arm']})" if pair["missing_arm"] else ""))
    if pair and pair["cost_usd"]:
        about.append(f"{words.money(pair['cost_usd'])} in all")
    return Pair(
        key,
        task,
        question(task),
        pair["outcome"] if pair else sides[0].state or "ungraded",
        pair["margin"] if pair else answer["score"],
        [side.state for side in sides] == ["pass", "fail"],
        _joined(task.category, task.source, *about),
        sides,
        [_opinion(row) for row in cell.judgments if row["arm"] == key.arm],
        advice.get("cause"),
        advice.get("fix"),
    )


def _joined(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def _side(experiment: Experiment, task: Task, name: str, answer: Record) -> Side:
    arm, mark = experiment.arms[name], answer["mark"]
    notes = [note for grade in answer["grades"] for note in grade["notes"]]
    if answer["missing"]:
        notes.insert(0, ": ".join(filter(None, [answer["missing"], answer["detail"]])))
    if mark:
        notes.append(f"{mark['reviewer']} marked it {'pass' if mark['passed'] else 'fail'}. {mark['reason']}".strip())
    about = _joined(
        None if answer["score"] is None else f"score {answer['score']:.2f}",
        None if answer["chars"] is None else words.count(answer["chars"], "character"),
        None if answer["stop"] == "complete" else answer["stop"],
        words.money(answer["cost_usd"]) if answer["cost_usd"] else None,
    )
    state = "missing" if answer["missing"] else {1: "pass", 0: "fail", None: ""}[answer["passed"]]
    sent = [] if arm.column or experiment.imported else arm.opening(task, experiment.columns)
    return Side(name, answer["text"], state, about, notes, sent)


def _opinion(row: Record) -> Opinion:
    given = [marks for marks in (row["control_marks"], row["treatment_marks"]) if marks]
    names = [name for name, value in (given[0].items() if given else ()) if not isinstance(value, str)]
    first = {"control": CONTROL, "treatment": row["arm"]}.get(row["first"])
    about = _joined(
        row["missing"] and f"no verdict: {row['missing']}",
        None if row["margin"] is None else f"margin {words.signed(row['margin'])}",
        first and f"saw {first} as A",
    )
    marks = [(name.replace("met_", "expectation "), [_mark(side.get(name)) for side in given]) for name in names]
    return Opinion(row["judge"], about, row["justification"] or "", marks)


def _mark(value: float | None) -> str:
    return NONE if value is None else ("no", "yes")[value] if isinstance(value, bool) else f"{value:.3g}"


def telling(store: Store, run: Run, paired: bool, most: int) -> Iterator[tuple[int, Key]]:
    """Up to `most` keys in the order of their claim to room, each with a number that sorts the worst first.

    Some of the best are mixed in, so that a report that is cut off anywhere does not show losses alone.
    """
    worst = list(enumerate(browse.keys(store, run, paired, Filter(), most)))
    best = [(2 * most - n, key) for n, key in enumerate(browse.keys(store, run, paired, Filter(sort="best"), most))]
    places = {key: place for place, key in [*best, *worst]}
    turns = [*(worst[start::_WORST_TO_EACH_BEST] for start in range(_WORST_TO_EACH_BEST)), best]
    mixed = dict.fromkeys(entry[1] for turn in zip_longest(*turns) for entry in turn if entry)
    return ((places[key], key) for key in list(mixed)[:most])
