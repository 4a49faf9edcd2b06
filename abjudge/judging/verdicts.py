"""Reading a model's JSON, whether or not its server enforced the schema."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from abjudge.models.text import storable, without_reasoning

_OBJECT = re.compile(r'\{\s*"')
_decode = json.JSONDecoder(strict=False).raw_decode
_TYPES: dict[str, tuple[type, ...]] = {"integer": (int, float), "boolean": (bool,), "string": (str,)}


def read_verdict(
    reply: str, positions: Sequence[str], marks: Mapping[str, Any], quoted: Sequence[str]
) -> dict[str, Any] | None:
    """The reply's last verdict, or None. One inside think tags, or copied from a `quoted` text, does not count."""
    planted = [found for text in quoted if '"a' in text.lower() for found in objects(text, positions)]
    text = without_reasoning(reply).strip()
    verdicts = list(objects(text, positions))
    if len(verdicts) == 1 and text[0] + text[-1] == "{}":
        # The judge's own scores may match planted ones by chance, but not its justification too.
        own = [verdict for verdict in verdicts if verdict not in planted]
    else:
        own = [v for v in verdicts if not any(all(v[side] == p[side] for side in positions) for p in planted)]
    if not own:
        return None
    sides = {side: _marks(own[-1][side], marks) for side in positions}
    return (
        None if None in sides.values() else sides | {"justification": storable(str(own[-1].get("justification", "")))}
    )


def objects(text: str, keys: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Each JSON object in the text that has these keys, in any letter case."""
    position = 0
    for _ in range(1000):  # decoding from every brace of a hostile text would take quadratic time
        if not (found := _OBJECT.search(text, position)):
            return
        position = found.end()
        try:
            value, end = _decode(text, found.start())
        except (ValueError, RecursionError):
            continue
        value = {key.lower(): part for key, part in value.items()}
        if all(key in value for key in keys):
            position = end
            yield value


def _marks(given: object, marks: Mapping[str, Any]) -> dict[str, Any] | None:
    if not isinstance(given, dict):
        return None
    read: dict[str, Any] = {}
    for name, shape in marks.items():
        value = given.get(name)
        if shape["type"] == "string":  # advice, which no score rests on
            text = storable(value) if isinstance(value, str) else ""
            read[name] = text if "enum" not in shape else text.lower() if text.lower() in shape["enum"] else "none"
        elif type(value) in _TYPES[shape["type"]] and value in shape.get("enum", [value]):
            read[name] = value
        else:
            return None
    return read
