"""One command's work: its database, engine and budget, and the runs that it starts, resumes and ends."""

import asyncio
import io
import json
import os
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

from dotenv import dotenv_values
from filelock import AsyncFileLock

from abjudge.analysis.analyse import result_of
from abjudge.analysis.frame import experiment_of
from abjudge.content import digest
from abjudge.engine.batch import BatchEngine
from abjudge.engine.budget import Budget
from abjudge.engine.cluster import Cluster
from abjudge.engine.tally import Tally
from abjudge.errors import InputError, StorageError
from abjudge.experiment.experiment import Setup
from abjudge.experiment.files import read_text
from abjudge.experiment.task import Task
from abjudge.models import registry
from abjudge.models.types import Model
from abjudge.result import Progress, Result
from abjudge.store import marks, runs
from abjudge.store.database import DEFAULT_DB, Store
from abjudge.studies.job import Job, TaskSet
from abjudge.studies.order import Seat, arrange

Resume = Literal["never", "cut-short", "unfinished", "any"]  # which earlier run of the same question goes on
_BEAT = 0.25  # seconds between reports of progress


class Options(TypedDict, total=False):
    """What every verb that calls models accepts."""

    db: str | Path | None
    max_cost: float | None
    max_calls: int | None
    batch: bool
    cluster: str | None
    progress: Callable[[Progress], None] | None


def environment(folder: Path) -> dict[str, str]:
    """The environment, over a .env file beside the experiment, over one in the current folder."""
    found: dict[str, str | None] = {}
    for path in (Path(".env"), folder / ".env"):
        if path.is_file():
            found |= dotenv_values(stream=io.StringIO(read_text(path)))
    return {name: value for name, value in [*found.items(), *os.environ.items()] if value}


def database_of(folder: Path, options: Options) -> Path:
    return Path(options.get("db") or folder / DEFAULT_DB)


def setup_problems(models: Sequence[Model], folder: Path, env: Mapping[str, str], budget: Budget) -> list[str]:
    found = [problem for model in models for problem in registry.problems(model, folder, env)]
    return list(dict.fromkeys(found + budget.problems(models)))


def restored(store: Store, run: runs.Run) -> tuple[Setup, list[Seat]]:
    """A stored run's experiment and tasks, in their order and positions."""
    seats = [Seat(place, Task.restore(body), lead) for place, (body, lead) in enumerate(runs.task_bodies(store, run))]
    return Setup(experiment_of(store, run), [seat.task for seat in seats], run.folder, run.file), seats


def fingerprint(setup: Setup, tasks: TaskSet, env: Mapping[str, str], *plan: object) -> str:
    """Two commands with one fingerprint ask the same question. Limits and time-outs are no part of it."""
    pace = {"concurrency", "rpm", "tpm", "timeout", "api_key_env"}
    unpaced: Any = {"models": {"__all__": pace}, "arms": {"__all__": {"models": {"__all__": pace}}}}
    places = sorted({registry.identity(model, setup.folder, env) for model in setup.experiment.called()})
    return digest(setup.experiment.model_dump(mode="json", exclude=unpaced), tasks.version, places, plan, length=24)


def resumable(store: Store, setup: Setup, mark: str, resume: Resume) -> runs.Run | None:
    """The run that this command continues, if there is one."""
    for run in runs.find(store, "fingerprint = ?", mark, limit=1) if resume != "never" else ():
        if resume == "cut-short":
            stopped = run.status in ("running", "interrupted") or runs.fact(store, run, "stop_reason")
            return run if run.fresh and stopped else None
        if not run.finished:
            return run
        # A finished run is read again where nothing can differ, which keeps people's votes with it.
        latest = runs.find(store, "name = ? AND parent IS NULL", run.name, limit=1)
        if resume == "any" and (run.parent or (latest[0].id == run.id and not setup.experiment.code)):
            return run
    return None


@dataclass
class Session:
    store: Store
    engine: BatchEngine
    options: Options

    @staticmethod
    @asynccontextmanager
    async def open(folder: Path, models: Sequence[Model], options: Options) -> AsyncIterator["Session"]:
        """Checks keys and prices first, so that a bad set-up leaves nothing behind."""
        env, batch, address = environment(folder), options.get("batch", False), options.get("cluster")
        budget = Budget(options.get("max_cost"), options.get("max_calls"), batch)
        here = [model for model in models if not (address and model.provider == "local")]
        problems = setup_problems(here, folder, env, budget)
        if batch and not any(map(registry.batches, models)):
            problems.append("--batch needs an openai or anthropic model, and this experiment has none.")
        if address and not any(model.provider in ("local", "python") for model in models):
            problems.append("--cluster runs local and python models, and this experiment has none.")
        if problems:
            raise InputError(*problems)
        async with AsyncExitStack() as stack:
            cluster = await Cluster.open(address) if address else None
            if cluster:
                stack.push_async_callback(cluster.close)
            store = stack.enter_context(Store(database_of(folder, options), create=True))
            engine = BatchEngine(store, folder, env, budget, cluster=cluster)
            stack.push_async_callback(engine.close)
            yield Session(store, engine, options)

    @asynccontextmanager
    async def job(
        self,
        setup: Setup,
        kind: str,
        *plan: object,
        fresh: bool = False,
        parent: str | None = None,
        seats: list[Seat] | None = None,
        resume: Resume = "any",
        whole: bool = False,
    ) -> AsyncIterator[Job]:
        """Start a run, or resume the one that has this set-up and `plan`. Leaving the block ends it.

        With `whole`, the run also counts the calls that led up to it: those of a search, or of writing tasks.
        """
        tasks, experiment, engine = TaskSet(setup.tasks), setup.experiment, self.engine
        mark = fingerprint(setup, tasks, engine.env, kind, parent, *plan)
        # A second command with the same question waits for the first, and then has nothing to buy.
        lock = Path(tempfile.gettempdir(), f"abjudge-{digest(str(self.store.path.resolve()), mark)}.lock")
        async with AsyncFileLock(lock):
            run = resumable(self.store, setup, mark, resume)
            if run:
                seats = tasks.seated(self.store, run)
                runs.update(self.store, run, status="running", updated=time.time(), result=None)
            else:
                seats = seats or arrange(
                    setup.tasks, experiment.seed, runs.leads(self.store, experiment.name, experiment.seed)
                )
                run = tasks.new_run(self.store, setup, seats, kind=kind, parent=parent, fingerprint=mark, fresh=fresh)
            outer = engine.tally
            engine.tally = outer if whole else Tally(outer)
            job = Job(self.store, engine, run, experiment, seats, facts={"notes": list(setup.notes)})
            beat = asyncio.create_task(self._report(job))
            try:
                yield job
            except BaseException:
                with suppress(StorageError):
                    self._end(job, "interrupted")
                raise
            else:
                self._end(job, job.status)
            finally:
                beat.cancel()
                engine.tally = outer
        if engine.fatal:
            raise engine.fatal

    async def _report(self, job: Job) -> None:
        while True:
            with suppress(StorageError):  # the ledger's own writes will meet the same fault, and stop the run
                self._publish(job)
            await asyncio.sleep(_BEAT)

    def _publish(self, job: Job) -> None:
        progress = job.progress()
        job.flush()
        runs.update(self.store, job.run, progress=progress.model_dump_json())
        if (listener := self.options.get("progress")) and job.tally is self.engine.tally:
            listener(progress)

    def _end(self, job: Job, status: str) -> None:
        self._publish(job)
        tally = job.tally
        marks.apply(self.store, job.run, decide_pairs=job.experiment.measure == "pass")
        # A stored answer that gave way to one from a newer model is no part of the run, and neither is its version.
        used: dict[str, set[str]] = {}
        sql = "SELECT DISTINCT arm, subject, version FROM answers WHERE run = ? AND version IS NOT NULL"
        for arm, subject, version in self.store.rows(sql, job.run.number):
            used.setdefault(job.experiment.arms[arm].models[subject].id, set()).add(version)
        spend = [m.model_dump() | {"versions": sorted(used.get(m.model, m.versions))} for m in tally.spend()]
        counted = {"calls": tally.calls().model_dump(), "cost_usd": tally.cost, "spend": spend}
        details = json.dumps(job.facts | counted | {"stop_reason": self.engine.stop_reason})
        runs.update(self.store, job.run, status=status, details=details, result=None)

    def so_far(self, job: Job) -> Result:
        """The analysis of a run that is still open, for a plan that decides its next step by it."""
        job.flush()
        return result_of(self.store, runs.get(self.store, job.run.id))

    def result(self, run: runs.Run) -> Result:
        return concluded(self.store, run)


def concluded(store: Store, run: runs.Run) -> Result:
    """The result of a run as it now stands. Its summary is kept for `history`."""
    result = result_of(store, runs.get(store, run.id))
    runs.update(store, run, headline=result.summary)
    return result
