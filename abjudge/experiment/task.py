"""One input to answer, with what is known about it."""

from dataclasses import dataclass, field, fields
from typing import Any

from abjudge.models.types import Message

DEFAULT_CATEGORY = "general"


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
    place: str = field(default="", compare=False)  # "tasks.csv, row 7", for messages

    @property
    def high_risk(self) -> bool:
        return self.risk.casefold() not in ("", "low", "none")

    def stored(self) -> dict[str, Any]:
        """The content as JSON values, less defaults. `restore` reads it back."""
        body = {name: value for name in _CONTENT if (value := getattr(self, name))}
        if self.checks != NO_CHECKS:
            body["checks"] = {name: v for name in _CHECKS if (v := getattr(self.checks, name)) not in (None, ())}
        return body

    @staticmethod
    def restore(body: dict[str, Any]) -> "Task":
        checks = Checks(**_tuples(body["checks"])) if "checks" in body else NO_CHECKS
        return Task(**_tuples(body) | {"checks": checks})


_CONTENT = [f.name for f in fields(Task) if f.name not in ("place", "checks")]
_CHECKS = [f.name for f in fields(Checks)]


def _tuples(body: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in body.items()}
