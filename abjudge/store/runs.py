"""Runs: starting, finding and updating them, and the tasks that each was given."""

import json
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from abjudge.errors import InputError, StorageError
from abjudge.store.database import Store

KINDS = ("run", "gate", "study", "import", "replicate", "ablate", "placebo")
WHOLE = KINDS[:3]  # on the whole task set
_SILENT_SECONDS = 15  # a run that has reported nothing for this long is dead


@dataclass(frozen=True)
class Run:
    number: int
    id: str
    name: str
    kind: str  # one of KINDS, or "search": a step of an ablation, which has calls but no rows
    parent: str | None
    fingerprint: str
    fresh: bool
    status: str  # running, interrupted, incomplete, stopped-early or complete
    started: float
    updated: float
    folder: Path
    file: Path | None
    tasks: int
    tasks_version: str
    headline: str | None
    progress: dict[str, Any] | None

    @property
    def report(self) -> Path:
        return self.folder / "reports" / f"{self.id}.html"

    @property
    def clone_file(self) -> Path:
        return self.folder / f"clone-{self.id}.toml"

    @property
    def finished(self) -> bool:
        return self.status in ("complete", "stopped-early")


def find(store: Store, where: str = "1", *values: object, limit: int = -1) -> list[Run]:
    """The runs that match, the latest first."""
    found = []
    sql = f"SELECT {', '.join(f.name for f in fields(Run))} FROM runs WHERE {where} ORDER BY updated DESC LIMIT {limit}"
    for row in store.records(sql, *values):
        folder = Path(os.path.normpath(store.path.parent / row["folder"]))
        row |= {"folder": folder, "file": row["file"] and folder / row["file"]}
        row |= {"fresh": bool(row["fresh"]), "progress": row["progress"] and json.loads(row["progress"])}
        if row["status"] == "running" and time.time() - row["updated"] > _SILENT_SECONDS:
            row["status"] = "interrupted"
        found.append(Run(**row))
    return found


def get(store: Store, reference: str | None = None, kinds: Sequence[str] = KINDS) -> Run:
    """A run by its id or the end of it; with no reference, the latest of these kinds."""
    if reference:
        found = find(store, "id = ?", reference) or find(store, "substr(id, -length(?1)) = ?1", reference)
        if len(found) != 1:
            raise InputError(f'{store.path}: {len(found) or "no"} runs match "{reference}". See: abjudge history')
        return found[0]
    if not (found := latest(store, kinds, 1)):
        raise InputError(f"{store.path} holds no {kinds[0]} yet. Start with: abjudge {kinds[0]}")
    return found[0]


def latest(store: Store, kinds: Sequence[str] = KINDS, limit: int = -1) -> list[Run]:
    return find(store, "kind IN (SELECT value FROM json_each(?))", json.dumps(kinds), limit=limit)


def create(store: Store, *, folder: Path, file: Path | None, **columns: object) -> Run:
    now = time.time()
    columns |= {
        "id": f"{time.strftime('%Y%m%d', time.gmtime(now))}-{secrets.token_hex(3)}",
        "status": "running",
        "started": now,
        "updated": now,
        "folder": os.path.relpath(folder, store.path.parent),  # relative, so that the project can move
        "file": file and file.name,
    }
    number = store.write(
        f"INSERT INTO runs ({', '.join(columns)}) VALUES ({','.join('?' * len(columns))})", *columns.values()
    )
    return find(store, "number = ?", number)[0]


def update(store: Store, run: Run, **columns: object) -> None:
    store.write(
        f"UPDATE runs SET {', '.join(f'{name} = ?' for name in columns)} WHERE number = ?",
        *columns.values(),
        run.number,
    )


def text(store: Store, run: Run, column: str) -> Any:
    """One of the large JSON columns, unparsed: experiment, details or result."""
    return store.rows(f"SELECT {column} FROM runs WHERE number = ?", run.number)[0][0]


def details(store: Store, run: Run) -> dict[str, Any]:
    """What the plan that made the run noted, beyond its rows."""
    return dict(json.loads(text(store, run, "details")))


def fact(store: Store, run: Run, name: str) -> Any:
    """One of the details, or None."""
    sql = "SELECT json_quote(json_extract(details, '$.' || ?)) FROM runs WHERE number = ?"
    return json.loads(store.rows(sql, name, run.number)[0][0])


def keep_result(store: Store, run: Run, result: str) -> None:
    """Save the next reader the analysis, unless the run has moved on or the file cannot be written."""
    with suppress(StorageError):
        store.write("UPDATE runs SET result = ? WHERE number = ? AND updated = ?", result, run.number, run.updated)


def note(store: Store, run: Run, **facts: object) -> None:
    update(store, run, details=json.dumps(details(store, run) | facts), result=None)


def task_bodies(store: Store, run: Run) -> list[tuple[dict[str, Any], int]]:
    """Each task's content and lead, in the run's order."""
    sql = "SELECT body, lead FROM tasks JOIN task_bodies USING (digest) WHERE run = ? ORDER BY task"
    return [(json.loads(body), lead) for body, lead in store.rows(sql, run.number)]


def leads(store: Store, name: str, seed: int) -> dict[str, int]:
    """By task id, the positions of this experiment's last whole run."""
    last = "SELECT max(number) FROM runs WHERE name = ? AND seed = ? AND kind IN ('run', 'gate', 'study')"
    return dict(store.rows(f"SELECT id, lead FROM tasks WHERE run = ({last})", name, seed))
