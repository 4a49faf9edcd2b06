"""The ledger: every model call, stored as it arrives under its request and its draw."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from abjudge.store.database import Store


class Call(NamedTuple):
    """What came of one request: `text`, or else a `failure` with its reason."""

    text: str | None = None
    stop: str | None = None
    version: str | None = None
    failure: str | None = None
    detail: str | None = None
    cap: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    run: int = 0
    id: int | None = None


@dataclass(frozen=True, slots=True)
class Draws:
    """Which stored calls a run may use: its own and, unless it is fresh, the newest from earlier runs.

    A `stream` keeps draws apart from ordinary runs. Replications use one, so that answers to selected tasks are
    never pooled with the answers that selected them.
    """

    run: int
    fresh: bool = False
    stream: str = ""


_STORED = Call._fields[:-1]
_INSERT = (
    f"INSERT INTO calls (key, draw, model, created, {', '.join(_STORED)}) VALUES ({','.join('?' * (4 + len(_STORED)))})"
)
_SELECT = (
    f"SELECT {', '.join(Call._fields)} FROM calls WHERE key = ? AND draw = ? AND run BETWEEN ? AND ?"
    " ORDER BY run DESC, id DESC"
)


def stored(store: Store, key: str, draw: str, since: int, until: int) -> Iterator[Call]:
    """The calls for one draw from the runs `since` to `until`, newest first."""
    return map(Call._make, store.rows(_SELECT, key, draw, since, until))


def keep(store: Store, key: str, draw: str, model: str, call: Call) -> Call:
    return Call(*call[:-1], store.write(_INSERT, key, draw, model, time.time(), *call[:-1]))
