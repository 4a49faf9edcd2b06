"""`replicate`: the strongest tasks again, with fresh answers from both arms."""

import numpy as np

from abjudge.analysis.frame import average, by_task
from abjudge.errors import InputError
from abjudge.experiment.arms import CONTROL
from abjudge.result import TARGET, ReplicatedTask, Replication, Result
from abjudge.store import browse
from abjudge.studies.cell import Answer
from abjudge.studies.order import Seat
from abjudge.studies.run import Margins
from abjudge.studies.session import Resume, Session
from abjudge.studies.source_run import SourceRun

TOP = 20


def strongest(source: SourceRun, top: int) -> list[int]:
    """Indexes into the target tasks, by margin less the judge's lean.

    The positions are kept, so tasks picked for where the treatment stood would win again on that alone.
    """
    margins = source.by_task(source.frame.margin)
    first = np.nan_to_num(source.by_task(source.frame.judged(source.frame.judgments.first)))
    judged = np.flatnonzero(~np.isnan(margins))
    if not judged.size:
        raise InputError(f"Run {source.run.id} has no judged target task to replicate. Finish it with: abjudge run")
    centred = first[judged] - first[judged].mean()
    lean = float(centred @ margins[judged] / (centred @ centred)) if centred.any() else 0
    return judged[np.argsort(-np.round(margins[judged] - lean * centred, 9), kind="stable")[:top]].tolist()  # type: ignore[no-any-return]


async def replicate(
    session: Session, source: SourceRun, top: int = TOP, reuse_controls: bool = False, resume: Resume = "unfinished"
) -> Result:
    if top < 2:
        raise InputError("--top must be at least 2: one task can show nothing.")
    chosen, targets, experiment = strongest(source, top), source.targets, source.against_control()
    setup, seats = source.narrowed(experiment, [targets[index] for index in chosen])
    first = source.by_task(source.frame.margin)[chosen]

    def old_control(seat: Seat, subject: str, repeat: int) -> Answer:
        place = targets[chosen[seat.place]].place
        stored = browse.cell(session.store, source.run, place, subject, repeat).answers.get(CONTROL, {})
        text = stored.get("text") or ""
        return Answer(f"{seat.place}{subject}{repeat}", [text], text, failure=None if text else "empty-cell")

    async with session.job(setup, "replicate", reuse_controls, parent=source.run.id, seats=seats, resume=resume) as job:
        seen = Margins(experiment, len(seats))
        given = old_control if reuse_controls else None
        await job.play("Replicating", job.record, seen, draws=job.draws("r"), given=given)
        row, new = session.so_far(job).comparison(scope=TARGET), by_task(seen.margins[source.arm])
        before = float(first.mean())
        tasks = [
            ReplicatedTask(task=seat.task.id, first=old, new=average(again), reversed=bool(old > 0 > again[0]))
            for seat, old, again in zip(seats, first, new[:, None], strict=True)
        ]
        replication = Replication(
            source_run=source.run.id,
            arm=source.arm,
            reused_controls=reuse_controls,
            overall_margin=source.row.margin,
            first_margin=before,
            first_win_rate=float(source.by_task(source.frame.score)[chosen].mean()),
            new_margin=row.margin,
            new_margin_ci=None if reuse_controls else row.margin_ci,
            new_win_rate=row.win_rate,
            shrinkage=1 - row.margin / before if row.margin is not None and before > 0 else None,
            reversals=sum(task.reversed for task in tasks),
            tasks=tasks,
        )
        job.note(replication=replication.model_dump())
    return session.result(job.run)
