"""The verbs that read what is stored. None of them calls a model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from abjudge.analysis import history
from abjudge.analysis.analyse import result_of
from abjudge.analysis.frame import experiment_of
from abjudge.api.publish import publish
from abjudge.content import write_whole
from abjudge.errors import InputError
from abjudge.render import exports, html, markdown
from abjudge.result import Result
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.studies import imports
from abjudge.studies.session import concluded

Db = str | Path | None


def show(run: str | None = None, *, db: Db = None) -> Result:
    """A run's result; by default the latest's."""
    with Store(db) as store:
        return result_of(store, runs.get(store, run))


def report(
    run: str | None = None,
    *,
    format: Literal["html", "markdown"] = "html",
    out: str | Path | None = None,
    db: Db = None,
) -> Path:
    """Write a run's report, with the votes and decisions made since, and return its path."""
    with Store(db) as store:
        stored = runs.get(store, run)
        result = result_of(store, stored)
        if format == "markdown":
            return write_whole(Path(out or stored.report.with_suffix(".md")), [markdown.report(store, stored, result)])
        return html.write_report(store, stored, result, Path(out) if out else None)


def compare(old: str | None = None, new: str | None = None, *, db: Db = None) -> history.RunComparison:
    """Two runs side by side; by default the latest and the one before it."""
    with Store(db) as store:
        after = runs.get(store, new)
        before = [runs.get(store, old)] if old else [run for run in runs.latest(store, limit=2) if run.id != after.id]
        if not before:
            raise InputError(f"{store.path} holds only one run, so there is nothing to compare it with.")
        return history.compare(store, before[0], after)


def task_history(task: str, *, db: Db = None) -> list[history.TaskOutcome]:
    """How one task fared in each run, and what changed between them."""
    with Store(db) as store:
        return history.task_history(store, task)


def export(
    run: str | None = None, *, format: Literal["csv", "jsonl"] = "csv", answers: bool = False, db: Db = None
) -> Iterator[str]:
    """Lines of CSV or JSONL: one a pair or, with `answers` or where nothing is compared, one an answer."""
    with Store(db) as store:
        stored = runs.get(store, run)
        rows = exports.records(store, stored, answers or not experiment_of(store, stored).treatments)
        yield from exports.as_csv(rows) if format == "csv" else exports.as_jsonl(rows)


def import_judgments(file: str | Path, *, negative_controls: Sequence[str] = (), db: Db = None) -> Result:
    """Store judgments made elsewhere as a run: AlpacaEval's annotations.json, or rows with a `preference`."""
    setup, judgments = imports.read_judgments(Path(file), negative_controls, Path(db).parent if db else Path())
    with Store(db, create=True) as store:
        return publish(store, concluded(store, imports.store_judgments(store, setup, judgments)))
