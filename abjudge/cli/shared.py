"""Options and printing that commands share."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from abjudge.render.terminal import Screen
    from abjudge.result import Progress, Result

Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
_LOG_SECONDS = 10

db = click.option("--db", type=PATH, envvar="ABJUDGE_DB", help="The results database.  [default: results.db]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
file_argument = click.argument("file", type=PATH, required=False)
run_argument = click.argument("run", required=False)


def spending(command: Command) -> Command:
    """The options of every command that calls models."""
    for option in (
        as_json,
        db,
        click.option("--cluster", metavar="ADDRESS", help="Run local and python models on this Dask scheduler."),
        click.option("--batch", is_flag=True, help="Use the providers' half-price batch APIs, and wait for them."),
        click.option("--max-calls", type=click.IntRange(min=0), metavar="N", help="Make at most this many calls."),
        click.option("--max-cost", type=click.FloatRange(min=0), metavar="USD", help="Spend at most this much."),
    ):
        command = option(command)
    return command


def screen() -> "Screen":
    from abjudge.render.terminal import Screen

    return Screen()


def finish(result: "Result", as_json: bool) -> None:
    """Print the result, and exit with its code."""
    if as_json:
        click.echo(result.model_dump_json(indent=2))
        if result.stop_reason:
            click.echo(f"Stopped: {result.stop_reason} Run the same command to resume.", err=True)
    else:
        screen().result(result)
    sys.exit(result.exit_code)


@contextmanager
def watching() -> Iterator[Callable[["Progress"], None]]:
    """Show progress and logs on stderr, and send a Python subject's prints there too."""
    from abjudge.analysis.words import money

    def status(now: "Progress") -> str:
        calls = f"{now.calls:,} calls, {now.failed:,} failed"
        return f"{now.done:,} of {now.total:,} done; {calls}, cost {money(now.cost_usd)}"

    log, handler = logging.getLogger("abjudge"), _Echo()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with (_bar if sys.stderr.isatty() else _lines)(status) as listener, redirect_stdout(sys.stderr):
            yield listener
    finally:
        log.removeHandler(handler)


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


@contextmanager
def _bar(status: Callable[["Progress"], str]) -> Iterator[Callable[["Progress"], None]]:
    from rich import progress as rich
    from rich.console import Console

    columns = rich.TextColumn("{task.description}", markup=False), rich.BarColumn(20), "{task.fields[status]}"
    with rich.Progress(*columns, rich.TimeRemainingColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None, status="")
        yield lambda now: bar.update(
            task, description=now.step, completed=now.done, total=now.total or None, status=status(now)
        )


@contextmanager
def _lines(status: Callable[["Progress"], str]) -> Iterator[Callable[["Progress"], None]]:
    """For a log file: a line now and then, with no control codes."""
    last, done = time.monotonic(), 0

    def listener(now: "Progress") -> None:
        nonlocal last, done
        if (elapsed := time.monotonic() - last) >= _LOG_SECONDS:
            rate = (now.done - done) / elapsed  # the first few to finish say little about the pace
            left = f", about {(now.total - now.done) / rate:.0f} s left" if done and rate > 0 else ""
            click.echo(f"{now.step}: {status(now)}{left}", err=True)
            last, done = time.monotonic(), now.done

    yield listener
