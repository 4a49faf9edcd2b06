"""A table of text, and the ways in which numbers go into its cells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from abjudge.analysis import words
from abjudge.result import Rate

NONE = "–"


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]  # none where each row is a name and its value
    rows: Sequence[Sequence[str]]
    note: str = ""


def table(title: str, rows: Iterable[dict[str, str]], note: str = "") -> Table:
    """Columns that hold nothing are left out."""
    records = list(rows)
    headers = [name for name in (records[0] if records else ()) if any(r[name] not in ("", NONE) for r in records)]
    return Table(title, headers, [[record[name] for name in headers] for record in records], note)


def number(value: float | None, form: str = ".2f") -> str:
    return NONE if value is None else format(value, form)


def counted(rate: Rate) -> str:
    return f"{words.out_of(rate)} ({words.percent(rate.rate)})" if rate.total else NONE
