"""The commands that call models."""

import sys
from pathlib import Path
from typing import Any

import click

import abjudge
from abjudge.cli.shared import PATH, as_json, file_argument, finish, run_argument, screen, spending, watching
from abjudge.errors import InputError

_ASK_ABOVE_USD = 5

dry_run = click.option("--dry-run", is_flag=True, help="Show what would be sent and bought, and make no call.")
yes = click.option("--yes", "-y", is_flag=True, help=f"Do not ask before a run estimated above ${_ASK_ABOVE_USD}.")
stop_early = click.option(
    "--stop-early", is_flag=True, help="Stop at the first of five looks that settles the question."
)
arm = click.option("--arm", help="The treatment, where there are several.")


def _plan(file: Any, dry_run: bool, yes: bool, as_json: bool, **options: Any) -> None:
    """Print the estimate and exit or, on a terminal, ask before a dear run."""
    capped = options["max_cost"] is not None and options["max_cost"] <= _ASK_ABOVE_USD
    if not dry_run and (yes or capped or not sys.stdin.isatty()):
        return
    from abjudge.analysis import words

    with watching():
        estimate = abjudge.estimate(file, **options)
    if dry_run:
        click.echo(estimate.model_dump_json(indent=2)) if as_json else screen().estimate(estimate)
        sys.exit(0)
    if sum(model.cost_usd or 0 for model in estimate.spend) + (estimate.later_cost_usd or 0) > _ASK_ABOVE_USD:
        later = f" Later steps may add {words.money(estimate.later_cost_usd)}." if estimate.later_cost_usd else ""
        if not click.confirm(f"{words.estimate(estimate)}{later} Go on?", err=True):
            raise InputError("Nothing was spent. To set a cap, use --max-cost.")


@click.command()
@file_argument
@click.option("--prompt", help="With no file: the prompt's text, or a file that holds it.")
@click.option("--tasks", multiple=True, help="With no file: a task file, or builtin:NAME.")
@click.option("--subject", multiple=True, metavar="MODEL", help="With no file: a model that answers.")
@click.option("--judge", multiple=True, metavar="MODEL", help="With no file: a model of another family that scores.")
@click.option("--rubric", help="With no file: a rubric's name or file.")
@click.option("--negative-control", multiple=True, metavar="CATEGORY", help="With no file: where it should do nothing.")
@click.option("--fresh", is_flag=True, help="Buy every answer anew.")
@stop_early
@click.option(
    "--effect",
    type=click.FloatRange(0, min_open=True),
    metavar="D",
    help="With --stop-early: the least d worth finding.",
)
@click.option("--gain-only", is_flag=True, help="With --stop-early: give up on a losing prompt without proving harm.")
@dry_run
@yes
@spending
def run(file: Path | None, dry_run: bool, yes: bool, as_json: bool, **options: Any) -> None:
    """Run an experiment, or resume it."""
    from abjudge.experiment.load import load

    named = {key: options.pop(key) for key in ("prompt", "tasks", "subject", "judge", "rubric", "negative_control")}
    stopping = {key: options.pop(key) for key in ("stop_early", "effect", "gain_only")}
    if file and any(named.values()):
        raise InputError("Give an experiment file, or --prompt, --tasks and --subject, but not both.")
    if any(named.values()) and (absent := [f"--{key}" for key in ("prompt", "tasks", "subject") if not named[key]]):
        raise InputError(f"With no experiment file, a run also needs {' and '.join(absent)}.")
    keys = {"rubric": named.pop("rubric") or "general", "negative_controls": named.pop("negative_control")}
    with watching():
        setup = abjudge.quick(**named, **keys) if named["prompt"] else load(file)
    _plan(setup, dry_run, yes, as_json, **options)
    with watching() as progress:
        result = abjudge.run(setup, progress=progress, **stopping, **options)
    finish(result, as_json)


@click.command()
@click.option("--folder", type=PATH, default="abjudge-demo", show_default=True, help="Where its files go.")
@as_json
def demo(folder: Path, as_json: bool) -> None:
    """Run a small real experiment on local models, with no key."""
    with watching() as progress:
        result = abjudge.demo(folder, progress=progress)
    finish(result, as_json)


@click.command()
@run_argument
@click.option("--top", default=20, show_default=True, metavar="N", help="How many of the strongest tasks.")
@arm
@click.option("--reuse-controls", is_flag=True, help="Keep the old control answers: biased, so it gives no verdict.")
@spending
def replicate(run: str | None, as_json: bool, **options: Any) -> None:
    """Ask the strongest tasks again, with fresh answers from both arms."""
    with watching() as progress:
        result = abjudge.replicate(run, progress=progress, **options)
    finish(result, as_json)


@click.command()
@run_argument
@arm
@click.option("--short", metavar="ARM|FILE", help="A short version to measure, instead of searching for one.")
@click.option("--search", is_flag=True, help="Search even where the run has a shorter arm.")
@click.option("--pin", multiple=True, metavar="WORDS", help="Keep every section that holds these words.")
@click.option("--split", type=click.Choice(["headings", "paragraphs", "sentences"]), help="Where sections end.")
@click.option("--keep", default=0.8, show_default=True, help="The share of the effect that must be shown to remain.")
@click.option("--repeats", type=click.IntRange(min=1), metavar="N", help="Answers for each task in the comparison.")
@click.option("--out", type=PATH, help="Where to write the shortest prompt.")
@dry_run
@spending
def ablate(run: str | None, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Find the shortest prompt that keeps the effect."""
    if dry_run:
        from abjudge.api.running import plan_ablation

        unspent = {
            key: value for key, value in options.items() if key not in ("max_cost", "max_calls", "batch", "cluster")
        }
        return click.echo(plan_ablation(run, **unspent))
    with watching() as progress:
        result = abjudge.ablate(run, progress=progress, **options)
    finish(result, as_json)


@click.command()
@file_argument
@click.option("--purpose", default="", help="What the tasks are for. Do not paste the prompt.")
@click.option("--examples", multiple=True, metavar="FILE", help="Tasks of the kind that is wanted.")
@click.option("--count", type=click.IntRange(0, 10_000), default=40, show_default=True, help="Target tasks.")
@click.option("--controls", type=click.IntRange(0, 10_000), default=10, show_default=True, help="Negative controls.")
@click.option("--category", help="The target tasks' category.")
@click.option("--writer", metavar="MODEL", help="The model that writes them.")
@click.option("--out", type=PATH, help="A new .jsonl file.  [default: generated.jsonl]")
@click.option("--seed", default=0, help="Another seed gives other tasks.")
@spending
def generate(file: Path | None, as_json: bool, **options: Any) -> None:
    """Have new tasks written, by a model that is not shown the prompt."""
    import json

    made = abjudge.generate(file, **options)
    click.echo(json.dumps(vars(made) | {"tasks": len(made.tasks)}, default=str, indent=2) if as_json else made)
    if made.stop_reason:
        click.echo(f"Stopped: {made.stop_reason} Run the same command to resume.", err=True)
    sys.exit(0 if made.file else 3)


@click.command()
@file_argument
@stop_early
@dry_run
@yes
@spending
def study(file: Path | None, stop_early: bool, dry_run: bool, yes: bool, as_json: bool, **options: Any) -> None:
    """Run, try a placebo, replicate and ablate, and end in one report."""
    _plan(file, dry_run, yes, as_json, study=True, **options)
    with watching() as progress:
        result = abjudge.study(file, stop_early=stop_early, progress=progress, **options)
    finish(result, as_json)


@click.command()
@file_argument
@click.option("--junit", type=PATH, help="Write JUnit XML here, with one test case a fixture.")
@click.option("--markdown", type=PATH, help="Write a summary for a pull request here.")
@spending
def gate(file: Path | None, junit: Path | None, markdown: Path | None, as_json: bool, **options: Any) -> None:
    """Pass or fail the experiment as its files stand now, on fresh answers."""
    from abjudge.content import write_whole
    from abjudge.render import exports
    from abjudge.render.markdown import gate_summary

    with watching() as progress:
        result = abjudge.gate(file, progress=progress, **options)
    for path, render in ((junit, exports.junit), (markdown, gate_summary)):
        if path:
            write_whole(path, [render(result)])
    finish(result, as_json)


COMMANDS = run, demo, replicate, ablate, generate, study, gate
