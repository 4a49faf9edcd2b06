"""The list of runs. It is kept apart from the other verbs because it must start at once."""

from pathlib import Path

from abjudge.store import runs
from abjudge.store.database import Store


def history(*, db: str | Path | None = None, limit: int = -1) -> list[runs.Run]:
    """The stored runs, the latest first."""
    with Store(db) as store:
        return runs.latest(store, limit=limit)
