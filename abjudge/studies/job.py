"""A run in progress: its tasks, the rows that its cells become, and how far it has got."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from abjudge.content import digest
from abjudge.engine.live import Engine
from abjudge.experiment.experiment import Experiment, Setup
from abjudge.experiment.task import Task
from abjudge.models.types import REMEDIES, Remedy
from abjudge.result import Progress
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.store.ledger import Draws
from abjudge.studies.cell import Cell
from abjudge.studies.order import Seat
from abjudge.studies.trial import Given, Sink, Trial

_FOR_GOOD = {reason for reason, remedy in REMEDIES.items() if remedy is Remedy.NONE} | {"empty-cell"}
_BUFFER = 1500  # rows; they can be derived again from the ledger, so they need not be written one by one
_encode = json.JSONEncoder(ensure_ascii=False).encode


class TaskSet:
    """Tasks, named by their content whatever their order."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.digests = {task.id: digest(task.stored(), length=16) for task in tasks}
        self.version = digest(sorted(self.digests.values()))

    def bodies(self) -> Iterator[str]:
        return (_encode(task.stored()) for task in self.tasks)

    def new_run(self, store: Store, setup: Setup, seats: Sequence[Seat], **columns: Any) -> runs.Run:
        experiment = setup.experiment
        columns |= {"name": experiment.name, "seed": experiment.seed, "experiment": experiment.model_dump_json()}
        with store.writing():
            known = store.rows("SELECT 1 FROM runs WHERE tasks_version = ?", self.version)
            run = runs.create(
                store, folder=setup.folder, file=setup.file, tasks=len(seats), tasks_version=self.version, **columns
            )
            if not known:
                store.put("task_bodies", zip(self.digests.values(), self.bodies(), strict=True))
            store.put(
                "tasks",
                (
                    (run.number, place, t.id, t.category, t.source, t.high_risk, lead, self.digests[t.id])
                    for place, t, lead in seats
                ),
            )
        return run

    def seated(self, store: Store, run: runs.Run) -> list[Seat]:
        """The seats that a stored run gave these tasks."""
        by_id = {task.id: task for task in self.tasks}
        rows = store.rows("SELECT task, id, lead FROM tasks WHERE run = ? ORDER BY task", run.number)
        return [Seat(place, by_id[name], lead) for place, name, lead in rows]


@dataclass
class Job:
    store: Store
    engine: Engine
    run: runs.Run
    experiment: Experiment
    seats: list[Seat]
    facts: dict[str, Any] = field(default_factory=dict)  # kept with the run, for its result
    gaps: bool = False  # something is missing that running again could fill
    stopped_early: bool = False

    def __post_init__(self) -> None:
        self.tally = self.engine.tally
        self._rows: dict[str, list[Any]] = {"answers": [], "pairs": [], "judgments": []}
        self._step, self._done, self._total = self.run.kind, 0, 0

    @property
    def status(self) -> str:
        if self.gaps or self.engine.stop_reason:
            return "incomplete"
        return "stopped-early" if self.stopped_early else "complete"

    def draws(self, stream: str | None = None) -> Draws:
        """The ordinary draws or, with a name, ones that belong to this run alone."""
        return Draws(self.run.number, self.run.fresh) if stream is None else Draws(self.run.number, True, stream)

    async def play(
        self,
        step: str,
        *sinks: Sink,
        experiment: Experiment | None = None,
        seats: Sequence[Seat] | None = None,
        draws: Draws | None = None,
        repeats: Iterable[int] = (),
        given: Given | None = None,
    ) -> None:
        """Play cells into the sinks: by default, all of this run's own."""
        experiment, seats = experiment or self.experiment, self.seats if seats is None else seats
        repeats = list(repeats) or range(experiment.repeats)
        self._step, self._done, self._total = step, 0, len(seats) * len(experiment.subjects) * len(repeats)

        def counted(cell: Cell) -> None:
            self._done += 1
            self.gaps = self.gaps or not _FOR_GOOD.issuperset(cell.failures())
            for sink in sinks:
                sink(cell)

        await Trial(self.engine, experiment, draws or self.draws(), given).play(seats, counted, repeats)

    def note(self, **facts: object) -> None:
        """Keep facts at once, so that a run that is killed still reads rightly."""
        self.facts |= facts
        runs.note(self.store, self.run, **facts)

    def record(self, cell: Cell) -> None:
        """A sink that makes the cell part of the run."""
        number = self.run.number
        self._rows["answers"] += cell.answer_rows(number)
        self._rows["pairs"] += [cell.pair(arm, number) for arm in cell.experiment.treatments]
        self._rows["judgments"] += cell.judgment_rows(number)
        if len(self._rows["answers"]) >= _BUFFER:
            self.flush()

    def flush(self) -> None:
        with self.store.writing():
            for table, rows in self._rows.items():
                self.store.put(table, rows)
            runs.update(self.store, self.run, updated=time.time())
        for rows in self._rows.values():
            rows.clear()

    def progress(self) -> Progress:
        made, failed, cost = self.tally.made, self.tally.failed, self.tally.cost
        return Progress(step=self._step, done=self._done, total=self._total, calls=made, failed=failed, cost_usd=cost)
