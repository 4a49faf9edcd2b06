"""`run`: every task under every arm, or only as many as it takes."""

import math
from dataclasses import dataclass

import numpy as np

from abjudge.analysis.comparisons import robust_verdict
from abjudge.analysis.frame import by_task, known
from abjudge.experiment.arms import CONTROL
from abjudge.experiment.experiment import Experiment, Setup
from abjudge.result import Result, Stop
from abjudge.stats import planning
from abjudge.stats.estimates import ALPHA, Array
from abjudge.studies.cell import Cell
from abjudge.studies.job import Job
from abjudge.studies.session import Session


@dataclass(frozen=True)
class Stopping:
    effect: float | None = None  # the smallest d worth detecting, which sets the most tasks; None uses them all
    gain_only: bool = False  # also give up on a prompt that is heading for harm, without showing the harm


class Margins:
    """A sink that keeps pairs' margins, as task by subject by repeat for each arm."""

    def __init__(self, experiment: Experiment, tasks: int) -> None:
        self._subjects = experiment.subjects
        shape = tasks, len(experiment.subjects), experiment.repeats
        self.margins: dict[str, Array] = {arm: np.full(shape, np.nan) for arm in experiment.treatments}

    def __call__(self, cell: Cell) -> None:
        for arm in cell.experiment.treatments:
            margin = cell.pair(arm).margin
            place = cell.seat.place, self._subjects.index(cell.subject), cell.repeat
            self.margins[arm][place] = np.nan if margin is None else margin


async def run(session: Session, setup: Setup, *, fresh: bool = False, stopping: Stopping | None = None) -> Result:
    async with session.job(setup, "run", stopping, fresh=fresh, resume="cut-short" if fresh else "any") as job:
        await play(job, stopping)
    return session.result(job.run)


async def play(job: Job, stopping: Stopping | None) -> None:
    if stopping:
        await _play_in_looks(job, stopping)
    else:
        await job.play("Answering and judging", job.record)


async def _play_in_looks(job: Job, stopping: Stopping) -> None:
    """No task beyond the next look is started, and an arm that is decided is asked no further."""
    experiment, active = job.experiment, job.experiment.treatments
    target = [seat.place for seat in job.seats if not experiment.is_negative_control(seat.task.category)]
    alpha, most = ALPHA / len(active), len(target)
    if stopping.effect:
        most = min(most, math.ceil(planning.STOPPING_ALLOWANCE * planning.tasks_needed(stopping.effect, 1, alpha)))
    looks, seen = planning.looks(most, alpha), Margins(experiment, len(job.seats))
    stops: dict[str, Stop] = {}

    for number, look in enumerate(looks, 1):
        begun = target[look.tasks] if look.tasks < len(target) else len(job.seats)
        for arm in active:
            stops[arm] = Stop(
                arm=arm, look=number, looks=len(looks), tasks=begun, level=look.level, reason="unfinished"
            )
        job.note(stopping=[stop.model_dump() for stop in stops.values()])
        # Earlier tasks are played again, from the ledger: that fills any that failed, and fixes the same draws.
        remaining = experiment.varied(arms={name: experiment.arms[name] for name in [CONTROL, *active]})
        job.gaps = job.gaps and len(active) < len(stops)
        await job.play(
            f"Look {number} of {len(looks)}", job.record, seen, experiment=remaining, seats=job.seats[:begun]
        )
        if job.engine.stop_reason:
            return
        for arm in active:
            margins = seen.margins[arm][target[: look.tasks]]
            d = known(by_task(margins))
            if robust_verdict(margins, experiment.delta, look.level)[0] in ("better", "worse"):
                stops[arm].reason = "effect"
            elif look is looks[-1]:
                stops[arm].reason = "last-look"
            elif planning.decide(d, look) == "futile" or (stopping.gain_only and look.futility and d.sum() < 0):
                stops[arm].reason = "futile"
        if not (active := [arm for arm in active if stops[arm].reason == "unfinished"]):
            break
    job.note(stopping=[stop.model_dump() for stop in stops.values()])
    job.stopped_early = any(stop.tasks < len(job.seats) for stop in stops.values())
