"""The verbs that write files for a person to edit, or record a person's decision."""

import getpass
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from abjudge.api.publish import publish
from abjudge.content import digest, write_whole
from abjudge.errors import InputError
from abjudge.experiment import starter, unload
from abjudge.experiment.files import read_text, read_toml
from abjudge.experiment.load import task_paths
from abjudge.experiment.spec import DEFAULT_FILE, ExperimentFile
from abjudge.experiment.tasks import read_tasks
from abjudge.experiment.validation import validated
from abjudge.result import Result
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.studies import review
from abjudge.studies.session import environment, restored

Db = str | Path | None


def init(folder: str | Path = ".", *, example: str | None = None) -> list[str]:
    """Write a starter experiment, or one of the examples, and return what to tell the user. Nothing is overwritten."""
    root = Path(folder)
    files, advice = (starter.example(example), []) if example else starter.starter(root, environment(root))
    _write_new({root / name: text for name, text in files.items()})
    return [f"Wrote {', '.join(files)} in {root.resolve()}", *advice]


def clone(run: str | None = None, *, to: str | Path | None = None, db: Db = None) -> Path:
    """Write a run's experiment back out: to a .toml file or a folder, by default beside the original."""
    with Store(db) as store:
        stored = runs.get(store, run)
        setup, _ = restored(store, stored)
    if setup.experiment.imported:
        raise InputError(f"Run {stored.id} was imported, so it has no experiment to clone.")
    file = Path(to) if to else stored.clone_file
    file = file if file.suffix == ".toml" else file / DEFAULT_FILE
    _write_new({file.parent / name: text for name, text in unload.files(setup, file.name).items()})
    return file


def _write_new(files: dict[Path, str]) -> None:
    if taken := [path for path in files if path.exists()]:
        raise InputError(
            *(f"{path} already exists, so nothing was written. Name another place, or move it." for path in taken)
        )
    for path, text in files.items():
        write_whole(path, [text])


def add_task(input: str, *, file: str | Path | None = None, to: str | Path | None = None, **fields: Any) -> str:
    """Add a fixture, with any of a task's columns, to the experiment's JSONL task file. Returns what was done."""
    place = Path(file or DEFAULT_FILE)
    spec = validated(ExperimentFile, read_toml(place), place)
    own = [pattern for pattern in spec.tasks if not pattern.startswith("builtin:")]
    paths = [path for path in task_paths(own, place.parent) if path.exists()]
    beside = (paths[0].parent if paths else place.parent) / "added.jsonl"
    target = Path(to) if to else next((path for path in paths if path.suffix == ".jsonl"), beside)
    if target.suffix != ".jsonl":
        raise InputError(f"{target}: tasks are added to a .jsonl file. Name one with --to.")
    row = {"id": f"case-{digest(input, length=6)}", "input": input}
    row |= {name: value for name, value in fields.items() if value not in (None, "", (), [])}
    before = read_text(target).rstrip("\n") + "\n" if target.exists() else ""
    draft = write_whole(
        target.with_name(f".new-{target.name}"), [before.lstrip("\n"), json.dumps(row, ensure_ascii=False), "\n"]
    )
    try:
        read_tasks([*(path for path in paths if path.resolve() != target.resolve()), draft])
        draft.replace(target)
    except InputError as error:
        raise InputError(*(problem.replace(draft.name, target.name) for problem in error.problems)) from None
    finally:
        draft.unlink(missing_ok=True)
    used = target.resolve() in [path.resolve() for path in task_paths(own, place.parent)] and not spec.tasks_version
    return f"Added {row['id']} to {target}." + (
        "" if used else f" {place} does not read it yet: see its tasks and tasks_version."
    )


def decide(
    tasks: str | Sequence[str],
    *,
    accept: bool,
    reason: str,
    owner: str = "",
    reviewer: str | None = None,
    arm: str | None = None,
    run: str | None = None,
    db: Db = None,
) -> Result:
    """Accept or reject the latest gate's answers to these fixtures, and return the gate as it then stands."""
    with Store(db) as store:
        stored, named = runs.get(store, run, ["gate"]), [tasks] if isinstance(tasks, str) else tasks
        return publish(
            store, review.decide(store, stored, named, accept, reason, reviewer or getpass.getuser(), owner, arm)
        )
