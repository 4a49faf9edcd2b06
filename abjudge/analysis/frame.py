"""A stored run as arrays. No answer's text is loaded, and NaN stands for what is not there."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abjudge.experiment.arms import CONTROL
from abjudge.experiment.experiment import Experiment
from abjudge.result import ALL, NEGATIVE, TARGET, Stop
from abjudge.stats.estimates import Array
from abjudge.store import runs
from abjudge.store.database import Store

Index = NDArray[np.intp]
MOST_GROUPS = 100  # categories, or sources, that get rows of their own
_KEY = "task, subject, arm, repeat"
_CHUNK = 5000


def mean(values: Array, axis: int = -1) -> Array:
    """The mean of what is there, and NaN where nothing is."""
    counts = (~np.isnan(values)).sum(axis)
    return np.asarray(np.nansum(values, axis) / np.where(counts, counts, np.nan))


def by_task(values: Array) -> Array:
    """From task by subject by repeat to one value a task: the task is the unit."""
    return mean(mean(values))


def known(values: Array) -> Array:
    return values[~np.isnan(values)]


def both_known(a: Array, b: Array) -> tuple[Array, Array]:
    there = ~np.isnan(a + b)
    return a[there], b[there]


def average(values: Array) -> float | None:
    there = known(values)
    return float(there.mean()) if there.size else None


def experiment_of(store: Store, run: runs.Run) -> Experiment:
    return Experiment.model_validate_json(runs.text(store, run, "experiment"))


@dataclass(frozen=True)
class Judgments:
    """One entry a judgment."""

    pair: Index  # the flat index into a frame's arrays
    judge: Index
    first: Array  # 1 where the treatment was shown first, -1 the control, 0 neither
    margin: Array
    scores: Array  # the control's and the treatment's
    marks: Array  # judgment by side by mark


class Frame:
    """Arrays are task by subject by arm by repeat. A pair's values stand under its treatment."""

    def __init__(self, store: Store, run: runs.Run) -> None:
        self.store, self.run = store, run
        self.experiment = experiment = experiment_of(store, run)
        self.details = runs.details(store, run)
        self.subjects, self.arms = experiment.subjects, list(experiment.arms)
        self.stops = {stop["arm"]: Stop(**stop) for stop in self.details.get("stopping", ())}
        tasks = store.rows("SELECT id, category, source FROM tasks WHERE run = ? ORDER BY task", run.number)
        self.ids = [task[0] for task in tasks]
        self.categories, self.category = _coded([task[1] for task in tasks])
        self.sources, self.source = _coded([task[2] for task in tasks])
        self.negative = np.array([experiment.is_negative_control(name) for name in self.categories], bool)[
            self.category
        ]
        self.shape = len(tasks), len(self.subjects), len(self.arms), experiment.repeats
        self.margin, self.score, self.human = self._dense("pairs", "margin, score, human")
        self.chars, self.passed, self.rating, self.input_tokens, self.output_tokens, self.cost = self._dense(
            "answers", "chars, passed, score, input_tokens, output_tokens, cost_usd"
        )
        rubric = experiment.rubric
        self.mark_names = [*rubric.dimensions, *rubric.flags] if rubric else []
        self.judgments = self._judgments()

    def pick(self, values: Array, tasks: Index, subject: str, arm: str) -> Array:
        """One arm's values on those of the tasks that it was planned for, as task by subject by repeat."""
        subjects = slice(None) if subject == ALL else [self.subjects.index(subject)]
        return values[self.planned(tasks, arm), :, self.arms.index(arm)][:, subjects]

    def sides(self, values: Array, tasks: Index, subject: str, arm: str) -> tuple[Array, Array]:
        """The control's and the treatment's values, where both are there."""
        treatment = self.pick(values, tasks, subject, arm)
        control = self.pick(values, self.planned(tasks, arm), subject, CONTROL)
        absent = np.isnan(control + treatment)
        return np.where(absent, np.nan, control), np.where(absent, np.nan, treatment)

    def planned(self, tasks: Index, arm: str) -> Index:
        return tasks[tasks < self.stops[arm].tasks] if arm in self.stops else tasks

    @cached_property
    def everything(self) -> Index:
        return np.arange(self.shape[0])

    @cached_property
    def scopes(self) -> dict[str, Index]:
        """The tasks of each scope that has any. Sources are compared on target tasks alone."""
        target = np.flatnonzero(~self.negative)
        scopes = {TARGET: target, NEGATIVE: np.flatnonzero(self.negative)}
        scopes |= _groups("category", self.categories, self.category, self.everything)
        scopes |= _groups("source", self.sources, self.source, target) if any(self.sources) else {}
        return {name: tasks for name, tasks in scopes.items() if tasks.size}

    def _judgments(self) -> Judgments:
        judges = {name: number for number, name in enumerate(self.experiment.judges)}
        names, absent = self.mark_names, [np.nan] * len(self.mark_names)

        def marks(texts: Sequence[str | None]) -> Any:
            parsed = json.loads(f"[{','.join(text or 'null' for text in texts)}]")
            return np.array([[given[name] for name in names] if given else absent for given in parsed], float).T

        columns = "judge, (first = 'treatment') - (first = 'control'), margin, control_score, treatment_score"
        pair, values = self._read(
            "judgments",
            f"{columns}, control_marks, treatment_marks",
            lambda c: [[judges[name] for name in c[0]], *c[1:5], *marks(c[5]), *marks(c[6])],
            width=5 + 2 * len(names),
        )
        given = values[5:].T.reshape(len(pair), 2, len(names))
        return Judgments(pair, values[0].astype(np.intp), values[1], values[2], values[3:5].T, given)

    def per_pair(self, values: Array, chosen: Any = slice(None)) -> Array:
        """A value of each judgment, averaged within each pair over the `chosen` judgments."""
        pair, values, size = self.judgments.pair[chosen], values[chosen], int(np.prod(self.shape))
        there = ~np.isnan(values)
        counts = np.bincount(pair[there], minlength=size)
        return (np.bincount(pair[there], values[there], size) / np.where(counts, counts, np.nan)).reshape(self.shape)

    def judged(self, values: Array) -> Array:
        """As `per_pair`, for the pairs that have a whole verdict."""
        return np.where(np.isnan(self.margin), np.nan, self.per_pair(values))

    @cached_property
    def pair_scores(self) -> tuple[Array, Array]:
        return self.judged(self.judgments.scores[:, 0]), self.judged(self.judgments.scores[:, 1])

    def _dense(self, table: str, columns: str) -> list[Array]:
        pair, values = self._read(table, columns, list, width=columns.count(",") + 1)
        dense = np.full((len(values), int(np.prod(self.shape))), np.nan)
        dense[:, pair] = values
        return [column.reshape(self.shape) for column in dense]

    def _read(
        self, table: str, columns: str, convert: Callable[[list[Any]], list[Any]], width: int
    ) -> tuple[Index, Array]:
        subjects = {name: number for number, name in enumerate(self.subjects)}
        arms = {name: number for number, name in enumerate(self.arms)}
        cursor = self.store.connection.execute(
            f"SELECT {_KEY}, {columns} FROM {table} WHERE run = ?", [self.run.number]
        )
        pairs, values = [np.empty(0, np.intp)], [np.empty((width, 0))]
        while chunk := cursor.fetchmany(_CHUNK):
            task, subject, arm, repeat, *rest = zip(*chunk, strict=True)
            place = task, [subjects[name] for name in subject], [arms[name] for name in arm], repeat
            pairs.append(np.ravel_multi_index(place, self.shape))
            values.append(np.array(convert(rest), float))
        return np.concatenate(pairs), np.concatenate(values, axis=1)


def _coded(labels: list[str]) -> tuple[list[str], Index]:
    names = sorted(set(labels))
    codes = {name: number for number, name in enumerate(names)}
    return names, np.array([codes[label] for label in labels], np.intp)


def _groups(kind: str, names: list[str], codes: Index, among: Index) -> dict[str, Index]:
    largest = np.argsort(-np.bincount(codes[among], minlength=len(names)), kind="stable")[:MOST_GROUPS]
    return {f"{kind}:{names[code] or 'unknown'}": among[codes[among] == code] for code in sorted(largest)}
