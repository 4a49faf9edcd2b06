"""The commands that read what is stored."""

import json
import sys
import time
from itertools import chain
from pathlib import Path
from typing import Any

import click

import abjudge
from abjudge.cli.shared import PATH, as_json, db, finish, run_argument, screen
from abjudge.content import write_whole
from abjudge.errors import InputError

out = click.option("--out", "-o", type=PATH, help="Write to this file.")


@click.command()
@run_argument
@click.option("--task", metavar="ID", help="One task's prompts, answers, grades and verdicts.")
@db
@as_json
def show(run: str | None, task: str | None, db: Path | None, as_json: bool) -> None:
    """Print a run's result, with every table."""
    if task is not None:
        return _show_task(run, task, db, as_json)
    result = abjudge.show(run, db=db)
    click.echo(result.model_dump_json(indent=2)) if as_json else screen().result(result, details=True)


def _show_task(run: str | None, task: str, db: Path | None, as_json: bool) -> None:
    from abjudge.analysis.frame import experiment_of
    from abjudge.experiment.task import Task
    from abjudge.store import browse, runs
    from abjudge.store.database import Store

    with Store(db) as store:
        stored = runs.get(store, run)
        place = browse.place_of(store, stored, task)
        if place is None or not (cells := list(browse.cells_of(store, stored, place))):
            raise InputError(f'Run {stored.id} has no answers to a task "{task}". The ids are in: abjudge export')
        if as_json:
            return click.echo(json.dumps([vars(cell) for cell in cells], indent=2))
        (terminal := screen()).task(Task.restore(cells[0].task))
        for cell in cells:
            terminal.cell(experiment_of(store, stored), cell)


@click.command()
@run_argument
@click.option("--format", type=click.Choice(["html", "markdown"]), default="html", show_default=True)
@out
@db
@as_json
def report(run: str | None, format: Any, out: Path | None, db: Path | None, as_json: bool) -> None:
    """Write a run's report. Markdown is printed, unless --out is given."""
    path = abjudge.report(run, format=format, out=out, db=db)
    if as_json:
        click.echo(abjudge.show(run, db=db).model_dump_json(indent=2))
    else:
        click.echo(path.read_text("utf-8") if format == "markdown" and not out else path)


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


@click.command()
@click.option("--task", metavar="ID", help="When one task began to fail, and what changed with it.")
@click.option("--limit", default=50, show_default=True, help="How many runs.")
@db
@as_json
def history(task: str | None, limit: int, db: Path | None, as_json: bool) -> None:
    """List the runs, the latest first."""
    if task is not None:
        return _task_history(task, db, as_json)
    runs = abjudge.history(db=db, limit=limit)
    if as_json:
        return click.echo(json.dumps([{"run": run.id} | vars(run) for run in runs], indent=2, default=str))
    for run in runs:
        click.echo(f"{click.style(run.id, bold=True)}  {_when(run.started)}  {run.kind} of {run.name}, {run.status}")
        if run.headline:
            click.echo(f"    {''.join(filter(str.isprintable, run.headline))}")


def _task_history(task: str, db: Path | None, as_json: bool) -> None:
    from abjudge.analysis import words

    outcomes = abjudge.task_history(task, db=db)
    if as_json:
        return click.echo(json.dumps([outcome.model_dump() for outcome in outcomes], indent=2))
    terminal, last = screen(), None
    for outcome in outcomes:
        if outcome.run != last:
            terminal.line(f"{(last := outcome.run)}  {_when(outcome.started)}", "bold")
            for change in outcome.changes:
                terminal.line(f"    changed {change}", "dim")
        facts = [f"passed {outcome.passed} of {outcome.graded}"] * bool(outcome.graded)
        facts += [f"margin {words.signed(outcome.margin)}"] * (outcome.margin is not None)
        facts += ["began to fail here"] * outcome.began_to_fail
        terminal.line(f"    {outcome.arm}: {', '.join(facts) or 'not graded'}", "red" * outcome.failing)


@click.command()
@click.argument("old", required=False)
@click.argument("new", required=False)
@db
@as_json
def compare(old: str | None, new: str | None, db: Path | None, as_json: bool) -> None:
    """Set two runs side by side; by default the last two."""
    from abjudge.render.compared import side_by_side

    compared = abjudge.compare(old, new, db=db)
    if as_json:
        return click.echo(compared.model_dump_json(indent=2))
    terminal = screen()
    for result in (compared.old, compared.new):
        terminal.line(f"{result.run}: {result.summary}")
    terminal.tables(side_by_side(compared))


@click.command()
@run_argument
@click.option("--format", type=click.Choice(["csv", "jsonl"]), help="By default csv, or what --out ends in.")
@click.option("--answers", is_flag=True, help="One row an answer, not one a pair.")
@out
@db
def export(run: str | None, format: Any, answers: bool, out: Path | None, db: Path | None) -> None:
    """Print a run's pairs as CSV or JSONL."""
    format = format or ("jsonl" if out and out.suffix == ".jsonl" else "csv")
    lines = abjudge.export(run, format=format, answers=answers, db=db)
    if out:
        # Without the byte-order mark, Excel reads UTF-8 as another encoding.
        click.echo(write_whole(out, chain(["\ufeff"] * (format == "csv"), lines)))
    else:
        sys.stdout.writelines(lines)


@click.command("import")
@click.argument("file", type=PATH)
@click.option(
    "--negative-control", "negative_controls", multiple=True, metavar="CATEGORY", help="Where it should do nothing."
)
@db
@as_json
def import_(file: Path, as_json: bool, **options: Any) -> None:
    """Store judgments made elsewhere as a run."""
    finish(abjudge.import_judgments(file, **options), as_json)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any that is free.")
@db
def serve(port: int, db: Path | None) -> None:
    """Start the local web app: browse, watch and review."""
    abjudge.serve(db=db, port=port)


COMMANDS = show, report, history, compare, export, import_, serve
