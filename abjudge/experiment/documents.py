"""JSON and YAML, parsed without retyping: `007`, `1.10` and `NO` come back as the text that was typed."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from abjudge import limits
from abjudge.errors import InputError
from abjudge.experiment.files import TOO_DEEP


class Bare(str):
    """A number, true or false as it was typed. It is text, except that `json_text` writes it without quotes."""

    __slots__ = ()


def json_text(value: Any) -> str:
    if isinstance(value, Bare):
        return str(value)
    if isinstance(value, list):
        return f"[{', '.join(map(json_text, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json_text(str(key))}: {json_text(item)}" for key, item in value.items()) + "}"
    return _encode(value)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    body = dict(pairs)
    if len(body) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f'the key "{key}" is given twice. Keep one.')
    return body


_encode = json.JSONEncoder(ensure_ascii=False).encode
# NaN is how Python writes a data frame's empty cell.
JSON = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=Bare,
    parse_float=Bare,
    parse_constant=lambda name: None if name == "NaN" else name,
)
# Files joined end to end keep their byte-order marks.
_NEXT_VALUE = re.compile(r"[^\s\ufeff]")
# Each JSON error counts lines from the top of the file, so a list of all of them would take quadratic time.
_MOST_ERRORS = 100


def json_values(path: Path, text: str, problems: list[str]) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line, however it is laid out. One that is broken goes to `problems`."""
    line, counted, end = 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        start = found.start()
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = JSON.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            problems.append(_json_problem(path, text, start, line, error))
            end = text.find("\n{", start)
            if end < 0 or text[start] == "[" or len(problems) >= _MOST_ERRORS:
                return
        else:
            yield line, value


def _json_problem(path: Path, text: str, start: int, line: int, error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return f"{path}, from line {line}: {TOO_DEEP if isinstance(error, RecursionError) else error}"
    # A line that lacks its closing brace is only found out on the next one.
    unclosed = text[start] == "{" and error.colno == 1 and error.pos > start
    return (
        f"{path}, line {line if unclosed else error.lineno}: not valid JSON: {error.msg.removesuffix(' at')}. "
        'Use straight "double quotes", \\n for a line break and \\\\ for a backslash, close every bracket, '
        "and leave out comments and trailing commas."
    )


def yaml_values(path: Path, text: str) -> list[tuple[int, Any]]:
    """Each document with its line."""
    import yaml

    builder = _YamlBuilder(text, yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    try:
        return builder.documents()
    except ValueError as error:
        raise InputError(f"{path}, line {builder.line}: {error}") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        if "nesting" in cause:  # the scanner looks ahead, and can meet its own limit before we meet ours
            raise InputError(f"{path}, line {builder.line}: {TOO_DEEP}") from None
        raise InputError(
            f"{path}, line {mark.line + 1 if mark else builder.line}: not valid YAML: {cause}. "
            "Indent with spaces, and put 'quotes' round text that holds a colon or starts with a symbol."
        ) from None


_JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NUMBER_SIGN = re.compile(r" +#\d")
# What a value costs to hold, beyond its characters. It makes a bomb of tiny values count as large.
_VALUE_BYTES = 100


class _YamlBuilder:
    """Builds values from the parser's events.

    PyYAML's own loaders keep the last of two equal keys, expand any number of aliases, and overflow the C stack
    on deep nesting.
    """

    def __init__(self, text: str, events: Iterator[Any]) -> None:
        self.line = 1
        self._text = text
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def documents(self) -> list[tuple[int, Any]]:
        starts = (next(self._events) for event in self._events if type(event).__name__ == "DocumentStartEvent")
        return [(event.start_mark.line + 1, self._value(event, 0)) for event in starts]

    def _value(self, event: Any, depth: int) -> Any:
        self.line = event.start_mark.line + 1
        kind = type(event).__name__
        if kind == "AliasEvent":
            return self._alias(event.anchor)
        if depth > limits.NESTING:
            raise ValueError(TOO_DEEP)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise ValueError(f"YAML reads {event.tag} as a tag. Put the text in quotes.")
        before = self._size
        if kind == "ScalarEvent":
            value: Any = self._scalar(event)
        elif kind == "SequenceStartEvent":
            value = [self._value(item, depth + 1) for item in self._until("SequenceEndEvent")]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _until(self, end: str) -> Iterator[Any]:
        self._size += _VALUE_BYTES
        while type(event := next(self._events)).__name__ != end:
            yield event

    def _scalar(self, event: Any) -> str | None:
        text: str = event.value
        self._size += _VALUE_BYTES + len(text)
        if event.style or event.tag:
            return text
        if _NUMBER_SIGN.match(self._text, event.end_mark.index):
            raise ValueError("YAML reads everything from the # on as a comment. Put the text in quotes.")
        if text in ("", "~", "null", "Null", "NULL"):
            return None
        return Bare(text) if _JSON_LITERAL.fullmatch(text) else text

    def _mapping(self, depth: int) -> dict[str, Any]:
        body: dict[str, Any] = {}
        for event in self._until("MappingEndEvent"):
            key = self._value(event, depth)
            if not isinstance(key, str):
                raise ValueError("a key is not text. Put quotes round a value that starts with { or [.")
            if key in body:
                raise ValueError(f'the key "{key}" is given twice. Keep one, or start a new item with "- ".')
            body[str(key)] = self._value(next(self._events), depth)
        merged = body.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise ValueError('"<<" merges keys and values. Give it the alias of a mapping.')
            body = defaults | body
        return body

    def _alias(self, name: str) -> Any:
        if name not in self._anchors:
            raise ValueError(f"*{name} names no finished anchor above it. If it is text, put it in quotes.")
        value, size = self._anchors[name]
        self._size += size
        if self._size > limits.FILE_BYTES:
            raise ValueError(f"its aliases expand past the limit of {limits.FILE_BYTES // 1_000_000} MB. Use fewer.")
        return value
