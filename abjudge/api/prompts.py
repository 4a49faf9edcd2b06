"""Saved prompt versions. `folder` is the one that holds versions/: that of the experiment file."""

from pathlib import Path

from abjudge.errors import InputError, suggest
from abjudge.experiment.versions import Version, Versions


def get_prompt(reference: str, *, folder: str | Path = ".") -> Version:
    """A saved configuration, for the application to load: `get_prompt("support").messages(question)`."""
    return Versions(Path(folder)).get(reference)


def save_prompt(name: str, *, note: str = "", arm: str | None = None, file: str | Path | None = None) -> Version:
    """Save an arm's whole configuration as the next version of `name`; by default, that of the one treatment."""
    from abjudge.experiment.load import load  # an application that only gets prompts should not pay for this

    setup = load(file)
    experiment = setup.experiment
    choices = experiment.treatments or list(experiment.arms)
    if arm is None and len(choices) > 1:
        raise InputError(f"Which arm? Name one with --arm: {', '.join(experiment.arms)}.")
    if (chosen := experiment.arms.get(arm or choices[0])) is None:
        raise InputError(f'The experiment has no arm "{arm}". {suggest(arm or "", experiment.arms)}')
    if chosen.column:
        raise InputError("That arm takes its answers from a column, so it has no prompt to save.")
    return Versions(setup.folder).save(name, chosen.configuration(None), note)


def list_prompts(name: str | None = None, *, folder: str | Path = ".") -> list[Version]:
    versions = Versions(Path(folder))
    return [version for each in ([name] if name else versions.names()) for version in versions.of(each)]


def diff_prompts(old: str, new: str, *, folder: str | Path = ".") -> str:
    return Versions(Path(folder)).diff(old, new)


def promote(reference: str, *, force: bool = False, reason: str = "", folder: str | Path = ".") -> Version:
    """Make a version production. It must have passed a gate, or be forced with a reason."""
    return Versions(Path(folder)).promote(reference, force=force, reason=reason)


def rollback(name: str, *, reason: str = "", folder: str | Path = ".") -> Version:
    """Return to the version that was production before."""
    return Versions(Path(folder)).rollback(name, reason)
