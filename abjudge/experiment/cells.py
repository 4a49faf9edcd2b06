"""One cell as the value that its column needs. A cell that cannot be that raises ValueError, with the fix."""

import re
from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

from abjudge import limits
from abjudge.experiment.documents import JSON, json_text
from abjudge.experiment.files import flaw
from abjudge.models.types import Message

_EMPTY = "it is empty. Write the task, or delete the row."
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_YES_OR_NO = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)


def text(cell: Any) -> str:
    """Text as it is, nothing as "", and anything else as JSON."""
    if isinstance(cell, str):
        return str(cell)
    if not (cell is None or isinstance(cell, int | list | dict)):  # TOML has retyped it: 1.10 is now 1.1
        raise ValueError(f'{cell} is not text. Put it in "quotes".')
    return "" if cell is None else json_text(cell)


def label(cell: Any) -> str:
    if isinstance(cell, list | dict):
        raise ValueError("it holds a list or an object. Give one piece of text.")
    return " ".join(text(cell).split())


def _json_list(cell: Any) -> list[Any] | None:
    """The list that a cell is, or that its text spells as JSON."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        try:
            cell = JSON.decode(cell)
        except (ValueError, RecursionError):
            return None
        if problem := flaw(cell):
            raise ValueError(problem)
    return cell if isinstance(cell, list) else None


def _listed(cell: list[Any]) -> tuple[str, ...]:
    if any(isinstance(item, list | dict) for item in cell):
        raise ValueError('an item is not text. Put "quotes" round each item.')
    return tuple(item for item in map(text, cell) if item.strip())


def items(cell: Any) -> tuple[str, ...]:
    """A list, a JSON list, or one item a line. Commas are part of the text."""
    if isinstance(cell, dict):
        raise ValueError('it holds an object. Give text or a list, with "quotes" round text that holds a colon.')
    if isinstance(cell, list):
        return _listed(cell)
    whole = text(cell).strip()
    if whole.startswith("[") and not whole[1:-1].isdigit():  # [1] is a citation
        if (found := _json_list(whole)) is not None:
            return _listed(found)
        if re.match(r"\[\s*[\"'“‘]", whole):
            raise ValueError('it starts like a list but is not JSON. Write ["one", "two"], or one item a line.')
    return tuple(item for line in whole.split("\n") if (item := line.strip()))


def patterns(cell: Any) -> tuple[str, ...]:
    # [123] and ["'] are character classes, and a space in a pattern counts.
    if isinstance(cell, str) and not (re.match(r'\s*\[\s*["\]]', cell) and _json_list(cell) is not None):
        cell = cell.split("\n")
    return tuple(map(_pattern, items(cell)))


@lru_cache(maxsize=1024)
def _pattern(pattern: str) -> str:
    import regex

    try:
        if _unrolled(pattern) > limits.REGEX_REPEATS:
            raise regex.error(f"it asks for more than {limits.REGEX_REPEATS:,} repeats")
        regex.compile(pattern)
    except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
        raise ValueError(
            f'"{pattern[:80]}" is not a usable pattern ({error}). Mend it; a \\ makes a symbol plain text.'
        ) from None
    return pattern


def _unrolled(pattern: str) -> int:
    """At most how many copies compiling makes. It writes out each {n}, and no time-out covers that."""
    counts = re.findall(r"(\)?)(?<![NpPxu])\{(\d+)", pattern)
    groups = prod(max(1, int(count)) for group, count in counts if group)
    return groups * max((int(count) for group, count in counts if not group), default=1)


def _exact(cell: Any) -> str | None:
    return text(cell).strip() or None


def _count(cell: Any) -> int | None:
    # A data frame with gaps writes 50 as 50.0. 1.000 could be a thousand, so it is refused.
    typed = "" if cell is None else str(cell).strip()
    if whole := re.fullmatch(r"(\d{1,9})(\.0)?", typed):
        return int(whole[1])
    if typed:
        raise ValueError(f'"{typed[:40]}" is not a whole number. Write digits only, such as 50.')
    return None


def _yes_or_no(cell: Any) -> bool | None:
    typed = "" if cell is None else str(cell).strip()
    if (answer := _YES_OR_NO.get(typed.casefold().removesuffix(".0"))) is None and typed:
        raise ValueError(f'"{typed[:40]}" is not yes or no. Write true or false, or leave it empty for no check.')
    return answer


CHECK_READERS: dict[str, Callable[[Any], Any]] = {
    "must": items,
    "must_not": items,
    "json_keys": items,
    "regex": patterns,
    "equals": _exact,
    "max_words": _count,
    "max_bullets": _count,
    "refuse": _yes_or_no,
}

Conversation = tuple[tuple[Message, ...], tuple[str, ...]]  # the history, and the user's turns


def conversation(cell: Any) -> Conversation:
    """Text, or chat messages that end with the user's."""
    if isinstance(cell, str):
        found = _json_list(cell) if '"role"' in cell else None
        if not (found and all(isinstance(item, dict) and "role" in item for item in found)):
            return (), (_said(cell),)
        cell = found
    if cell is None or cell == []:
        raise ValueError(_EMPTY)
    *history, last = map(_message, cell if isinstance(cell, list) else [cell])
    if last["role"] != "user":
        raise ValueError("the last message is not the user's. Move the answer to a column of its own.")
    return tuple(history), (_said(last["content"]),)


def turns(cell: Any) -> Conversation:
    """A list of the user's turns. Plain text is one turn, since a turn may well have several lines."""
    found = _json_list(cell)
    if found is None and isinstance(cell, str) and re.match(r"\s*\[\s*[\"'“‘]", cell):
        raise ValueError('it starts like a list but is not JSON. Write ["one", "two"].')
    if found and all(isinstance(turn, dict) and turn.keys() == {"content"} for turn in found):  # Arena-Hard
        found = [turn["content"] for turn in found]
    if found and not any(isinstance(turn, list | dict) for turn in found):
        return (), tuple(map(_said, found))
    return conversation(cell if found is None else found)


def _said(cell: Any) -> str:
    said = text(cell)
    if not said or said.isspace():
        raise ValueError(_EMPTY)
    return said


def _message(message: Any) -> Message:
    if not (isinstance(message, dict) and "role" in message and "content" in message):
        raise ValueError(
            'it is not text or chat messages. Give text, [{"role": "user", "content": "..."}], '
            'or a list of the user\'s turns in a column named "turns".'
        )
    if not (role := _ROLES.get(text(message["role"]).strip().casefold())):
        raise ValueError(f'a message has the role "{message["role"]}". Use system, user or assistant.')
    content = message["content"]
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str) or message.get("tool_calls"):
        raise ValueError("a message holds something other than text, such as an image or a tool call. Remove it.")
    return {"role": role, "content": str(content)}
