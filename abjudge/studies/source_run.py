"""A stored run as the starting point of a follow-up: its set-up, one of its arms, and that arm's margins."""

from dataclasses import dataclass, replace

import numpy as np

from abjudge.analysis.frame import Frame, by_task
from abjudge.errors import InputError, suggest
from abjudge.experiment.arms import CONTROL, Arm
from abjudge.experiment.experiment import Experiment, Setup
from abjudge.experiment.load import with_code
from abjudge.result import ALL, TARGET, Comparison, Result
from abjudge.stats.estimates import Array
from abjudge.store.database import Store
from abjudge.store.runs import Run
from abjudge.studies.order import Seat
from abjudge.studies.session import restored


@dataclass(frozen=True)
class SourceRun:
    run: Run
    result: Result
    setup: Setup
    seats: list[Seat]
    frame: Frame
    arm: str

    @staticmethod
    def of(store: Store, run: Run, result: Result, arm: str | None = None, *, longest: bool = False) -> "SourceRun":
        """With no `arm`, the treatment with the highest margin or, with `longest`, the longest prompt."""
        setup, seats = restored(store, run)
        experiment = setup.experiment
        if experiment.imported or not experiment.treatments:
            why = "was imported, so its models cannot be asked" if experiment.imported else "compares nothing"
            raise InputError(f"Run {run.id} {why}. Name another run, or start with: abjudge run")
        if arm is not None and arm not in experiment.treatments:
            raise InputError(f'Run {run.id} has no treatment "{arm}". {suggest(arm, experiment.treatments)}')
        rank = {
            name: len(experiment.arms[name].text) if longest else result.comparison(name).margin or 0
            for name in experiment.treatments
        }
        setup = replace(setup, experiment=with_code(experiment, setup.folder))
        return SourceRun(run, result, setup, seats, Frame(store, run), arm or max(sorted(rank), key=rank.__getitem__))

    @property
    def experiment(self) -> Experiment:
        return self.setup.experiment

    @property
    def row(self) -> Comparison:
        return self.result.comparison(self.arm)

    @property
    def targets(self) -> list[Seat]:
        return [self.seats[place] for place in self.frame.scopes[TARGET]]

    def by_task(self, values: Array) -> Array:
        """The arm's value on each target task that it was asked, in the run's order."""
        return by_task(self.frame.pick(values, self.frame.scopes[TARGET], ALL, self.arm))

    @property
    def spread(self) -> float:
        return float(np.nanstd(self.by_task(self.frame.margin), ddof=1))

    def against_control(self, **others: Arm) -> Experiment:
        """The experiment with only the control, this arm and any others."""
        return self.experiment.varied(arms={name: self.experiment.arms[name] for name in (CONTROL, self.arm)} | others)

    def narrowed(self, experiment: Experiment, seats: list[Seat]) -> tuple[Setup, list[Seat]]:
        """A set-up on some of the tasks, each in the positions that it had."""
        setup = replace(self.setup, experiment=experiment, tasks=[seat.task for seat in seats])
        return setup, [seat._replace(place=place) for place, seat in enumerate(seats)]

    def free_name(self, name: str) -> str:
        """A name for a new arm."""
        return f"{name}-2" if name in (CONTROL, self.arm) else name
