"""The files that a run leaves beside its experiment."""

from abjudge.analysis.frame import experiment_of
from abjudge.content import write_whole
from abjudge.experiment.experiment import Setup
from abjudge.experiment.versions import Versions
from abjudge.render import exports, html
from abjudge.result import Result
from abjudge.store import runs
from abjudge.store.database import Store

_BODIES = "SELECT body FROM tasks JOIN task_bodies USING (digest) WHERE run = ? ORDER BY id"


def publish(store: Store, result: Result, setup: Setup | None = None) -> Result:
    """The report, and the run's record for git. A `setup` from a file also has its tasks kept, to be pinned."""
    run = runs.get(store, result.run)
    versions = Versions(run.folder)
    write_whole(
        versions.root / "runs" / f"{run.id}.toml", [exports.run_record(store, run, experiment_of(store, run), result)]
    )
    if setup and setup.file:
        versions.keep_tasks(run.tasks_version, (row["body"] for row in store.records(_BODIES, run.number)))
    html.write_report(store, run, result)
    return result
