"""One input to answer, with what is known about it."""

import re
import unicodedata
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any

from abjudge.models.types import Message

DEFAULT_CATEGORY = "general"


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """A column's name less case, spaces, underscores and hyphens: `Must Not`, `must_not` and `mustNot` agree."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True, slots=True)
class Checks:
    """Checks that need no model. One that is not set is not made."""

    must: tuple[str, ...] = ()
    must_not: tuple[str, ...] = ()
    json_keys: tuple[str, ...] = ()
    regex: tuple[str, ...] = ()
    equals: str | None = None
    max_words: int | None = None
    max_bullets: int | None = None
    refuse: bool | None = None


NO_CHECKS = Checks()
CHECK_NAMES = tuple(f.name for f in fields(Checks))
TEXT_FIELDS = ("id", "category", "source", "context", "risk", "owner")
INPUT_KEYS = frozenset({"input", "q", "question", "prompt", "instruction", "turns", "messages"})
# What a column fills, by its column_key. Where several could be the id or the category, the first listed is.
COLUMN_ROLES = {
    **{column_key(name): name for name in (*TEXT_FIELDS, *CHECK_NAMES)},
    **dict.fromkeys(INPUT_KEYS, "input"),
    **dict.fromkeys(("taskid", "questionid", "testid", "caseid", "promptid", "exampleid", "uid", "uuid", "key"), "id"),
    "dataset": "category",
    **{f"expected{word}{s}": "expected_behavior" for word in ("behavior", "behaviour") for s in ("", "s")},
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    id: str
    turns: tuple[str, ...] = ()  # user messages, played in order; none where a row has only template variables
    history: tuple[Message, ...] = ()  # chat messages that come before the first turn
    category: str = DEFAULT_CATEGORY
    source: str = ""
    context: str = ""
    expected_behavior: tuple[str, ...] = ()
    risk: str = ""
    owner: str = ""
    checks: Checks = NO_CHECKS
    columns: dict[str, str] = field(default_factory=dict)  # every other column, under its name as typed
    blank: tuple[str, ...] = ()  # text fields whose column is there but empty, which a template may still use
    place: str = field(default="", compare=False)  # "tasks.csv, row 7", for messages

    @property
    def high_risk(self) -> bool:
        return self.risk.casefold() not in ("", "low", "none")

    def value(self, name: str) -> str | None:
        """The text for a template variable or a filter: "" for an empty cell, None where there is no such column.

        Any name for the input gives the first turn. Checks and expected behaviour are never given.
        """
        if (text := self.columns.get(name)) is not None:
            return text
        key = column_key(name)
        for column, text in self.columns.items():
            if column_key(column) == key:
                return text
        if key in INPUT_KEYS:
            return self.turns[0] if self.turns else None
        if key in TEXT_FIELDS:
            return getattr(self, key) or ("" if key in self.blank else None)
        return None

    def stored(self) -> dict[str, Any]:
        """The content as JSON values, less defaults. `restore` reads it back."""
        body = {name: value for name in _CONTENT if (value := getattr(self, name))}
        if self.checks != NO_CHECKS:
            body["checks"] = {name: v for name in CHECK_NAMES if (v := getattr(self.checks, name)) not in (None, ())}
        return body

    @staticmethod
    def restore(body: dict[str, Any]) -> "Task":
        values = _tuples(body)
        if "checks" in values:
            values["checks"] = Checks(**_tuples(values["checks"]))
        return Task(**values)


_CONTENT = [f.name for f in fields(Task) if f.name not in ("place", "checks")]


def _tuples(body: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in body.items()}
