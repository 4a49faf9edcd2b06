"""The command line: each command parses, calls the Python API and prints. Imports wait until a command needs them."""

import atexit
import gc
import io
import sys
from typing import Any

import click

from abjudge.cli import editing, reading, running
from abjudge.errors import AbjudgeError


class Main(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # files and pipes get UTF-8, whatever the locale
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
        # A run makes millions of short-lived objects and few cycles; the default thresholds cost a fifth of its time.
        gc.set_threshold(50_000, 20, 100)
        atexit.register(gc.freeze)  # or Python spends its last second looking for garbage among the SDKs' classes
        try:
            return super().invoke(ctx)
        except AbjudgeError as error:
            click.echo(error, err=True)
            ctx.exit(error.exit_code)
        except BrokenPipeError:
            raise
        except OSError as error:
            click.echo(f"{error.filename or 'A file'}: {error.strerror or error}.", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. What was answered is kept: run the same command to resume.", err=True)
            ctx.exit(130)


@click.group(cls=Main, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="abjudge")
def main() -> None:
    """Find out whether a prompt helps, by a blind A/B experiment. Start with `abjudge init` or `abjudge demo`."""


for command in (*running.COMMANDS, *reading.COMMANDS, *editing.COMMANDS):
    main.add_command(command)
