"""The commands for files, versions and people's reviews."""

import getpass
from pathlib import Path
from typing import Any

import click

import abjudge
from abjudge.cli.shared import PATH, as_json, db, run_argument, screen

folder = click.option("--folder", type=PATH, default=".", help="The folder that holds versions/.")
file = click.option("--file", type=PATH, help="The experiment file.  [default: abjudge.toml]")
reviewer = click.option("--reviewer", default=getpass.getuser, help="Who decides.  [default: your login]")
run_option = click.option("--run", help="The run.  [default: the latest]")


@click.command()
@click.argument("folder", type=PATH, default=".")
@click.option("--example", metavar="NAME", help="Write a whole example instead: consequences, support or demo.")
def init(folder: Path, example: str | None) -> None:
    """Write a starter experiment, tasks and rubric."""
    click.echo("\n".join(abjudge.init(folder, example=example)))


@click.command()
@run_argument
@click.option("--to", type=PATH, help="A new .toml file or folder.  [default: beside the original]")
@db
def clone(run: str | None, to: Path | None, db: Path | None) -> None:
    """Write a run's experiment back out, to edit."""
    click.echo(abjudge.clone(run, to=to, db=db))


@click.group()
def tasks() -> None:
    """Add to the tasks."""


@tasks.command()
@click.argument("input")
@click.option("--id", help="By default, one made from the input.")
@click.option("--category")
@click.option("--context")
@click.option("--expected", "expected_behavior", multiple=True, help="An expected behaviour, for the judge.")
@click.option("--must", multiple=True, help="Words that the answer must hold.")
@click.option("--must-not", multiple=True, help="Words that it must not.")
@click.option("--refuse/--answer", default=None, help="Whether it should be declined.")
@click.option("--risk", help="Anything but low or none makes it high-risk.")
@click.option("--owner")
@click.option("--to", type=PATH, help="The .jsonl file.  [default: the experiment's first]")
@file
def add(input: str, **fields: Any) -> None:
    """Turn a user's failure into a fixture."""
    click.echo(abjudge.add_task(input, **fields))


@click.group()
def prompt() -> None:
    """Save, compare, promote and roll back versions of a prompt."""


@prompt.command()
@click.argument("name")
@click.option("--note", "-m", default="", help="What changed, and why.")
@click.option("--arm", help="The arm to save.  [default: the one treatment]")
@file
def save(name: str, **options: Any) -> None:
    """Save an arm's whole configuration as the next version of NAME."""
    click.echo(f"Saved as {abjudge.save_prompt(name, **options).label}.")


@prompt.command("list")
@click.argument("name", required=False)
@folder
def list_(name: str | None, folder: Path) -> None:
    """List the saved versions."""
    from abjudge.experiment.versions import Versions

    versions, saved = Versions(folder), abjudge.list_prompts(name, folder=folder)
    for version in saved:
        marks = ["production"] * (versions.promoted(version.name)[-1:] == [version.number])
        marks += ["passed a gate"] * versions.passed_gate(version)
        click.echo(f"{version.label}  {version.date[:10]}  {version.note}" + f"  [{', '.join(marks)}]" * bool(marks))
    if not saved:
        click.echo("No prompt is saved. Start with: abjudge prompt save NAME", err=True)


@prompt.command()
@click.argument("old")
@click.argument("new")
@folder
def diff(old: str, new: str, folder: Path) -> None:
    """Show what differs between two versions, such as support@1 and support@2."""
    click.echo(abjudge.diff_prompts(old, new, folder=folder) or "They are the same.")


@prompt.command()
@click.argument("reference", metavar="NAME[@VERSION]")
@click.option("--force", is_flag=True, help="Even though it has not passed a gate.")
@click.option("--reason", default="", help="Why it is forced.")
@folder
def promote(reference: str, **options: Any) -> None:
    """Make a version production; by default the latest."""
    click.echo(f"{abjudge.promote(reference, **options).label} is production.")


@prompt.command()
@click.argument("name")
@click.option("--reason", default="", help="Kept in the log of releases.")
@folder
def rollback(name: str, **options: Any) -> None:
    """Return to the version that was production before."""
    click.echo(f"{abjudge.rollback(name, **options).label} is production.")


@prompt.command()
@click.argument("reference", metavar="NAME[@VERSION]")
@folder
@as_json
def get(reference: str, folder: Path, as_json: bool) -> None:
    """Print a version's text or, with --json, all of it; by default production's."""
    version = abjudge.get_prompt(reference, folder=folder)
    click.echo(version.model_dump_json(indent=2) if as_json else version.text)


@click.group(invoke_without_command=True)
@run_option
@click.option("--all", "everything", is_flag=True, help="Also the answers that are already marked.")
@reviewer
@db
@click.pass_context
def review(ctx: click.Context, run: str | None, everything: bool, reviewer: str, db: Path | None) -> None:
    """Mark a run's answers pass or fail, or accept or reject a gate's."""
    if ctx.invoked_subcommand:
        return
    from abjudge.experiment.task import Task
    from abjudge.store import runs
    from abjudge.store.database import Store
    from abjudge.studies import review as reviewing
    from abjudge.studies.session import concluded

    terminal = screen()
    with Store(db) as store:
        stored = runs.get(store, run)
        for cell, arm in reviewing.answers_to_mark(store, stored, everything):
            terminal.task(Task.restore(cell.task))
            terminal.section("Answer", cell.answers[arm]["text"] or "(empty)")
            try:
                choice = click.prompt("\n[p]ass, [f]ail, [s]kip or [q]uit", value_proc=_choice)
                if choice == "q":
                    break
                if choice != "s":
                    reason = click.prompt("Reason, in one line", default="", show_default=False)
                    reviewing.mark(store, stored, cell, arm, choice == "p", reason, reviewer)
            except click.Abort:
                break
        terminal.line()
        terminal.result(concluded(store, stored))


def _choice(typed: str) -> str:
    if typed.strip().lower() not in ("p", "pass", "f", "fail", "s", "skip", "q", "quit"):
        raise click.UsageError("Type p, f, s or q.")
    return typed.strip().lower()[0]


def _decision(name: str) -> None:
    @review.command(name, help=f"{name.capitalize()} the latest gate's answers to these fixtures.")
    @click.argument("tasks", metavar="ID...", nargs=-1, required=True)
    @click.option("--reason", required=True, help="Why, in one line.")
    @click.option("--owner", default="", help="Who follows it up.")
    @click.option("--arm", help="The treatment, where there are several.")
    @run_option
    @reviewer
    @db
    def decide(tasks: tuple[str, ...], **options: Any) -> None:
        result = abjudge.decide(tasks, accept=name == "accept", **options)
        screen().line(f"{name.capitalize()}ed {', '.join(tasks)}; commit versions/acceptances.jsonl. {result.summary}")


_decision("accept")
_decision("reject")
COMMANDS = init, clone, tasks, prompt, review
