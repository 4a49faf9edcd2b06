"""promptfoo's tests and assertions in our terms."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from abjudge.experiment import cells
from abjudge.experiment.task import COLUMN_ROLES, column_key

ASSERTIONS = re.compile(r"__expected\d*", re.IGNORECASE)  # the columns that hold them
METADATA = "__metadata:"
# Columns that change what promptfoo sends or how it grades.
SETTINGS = re.compile(r"__(prefix|suffix|metric|threshold|config:.*|option:.*)", re.IGNORECASE)

# An assertion's type -> our column, and what its values become there.
_EQUIVALENTS: dict[str, tuple[str, Callable[[list[str]], list[str]]]] = {
    **dict.fromkeys(("contains", "icontains", "contains-all", "icontains-all"), ("must", list)),
    **dict.fromkeys(("not-contains", "not-icontains", "not-contains-any", "not-icontains-any"), ("must_not", list)),
    **dict.fromkeys(("llm-rubric", "grade"), ("expected_behavior", list)),
    "equals": ("equals", list),
    "regex": ("regex", list),
    "contains-any": ("regex", lambda values: ["|".join(map(re.escape, values))]),
    "icontains-any": ("regex", lambda values: ["(?i)" + "|".join(map(re.escape, values))]),
    "starts-with": ("regex", lambda values: [rf"\A\s*{re.escape(value)}" for value in values]),
}
# In a cell, anything that does not start with a type is the exact answer: "Paris", or "note: none".
_TYPED = re.compile(
    r"((?:not-)?(?:"
    r"(?:i?contains|is|context|rouge|model-graded|trace|answer|perplexity|similar)-[a-z0-9-]+"
    r"|i?contains|equals|regex|starts-with|llm-rubric|grade|g-eval|factuality|similar|classifier|moderation|fn|eval"
    r"|javascript|python|ruby|webhook|levenshtein|latency|cost|perplexity|bleu|gleu|meteor|select-best|max-score"
    r"|finish-reason|word-count|guardrails|file"
    r"))(?:\([\d.]+\))?(?::(.*))?",
    re.DOTALL,
)
_VARIABLE = re.compile(r"\{\{\s*(.*?)\s*\}\}|\{%")


def is_test(row: dict[str, Any], wrapper: dict[str, Any]) -> bool:
    if "defaultTest" in wrapper or "providers" in wrapper:
        return True
    return isinstance(row.get("vars"), dict) or isinstance(row.get("assert"), list)


def flatten(test: dict[str, Any], default: Any, unused: list[str]) -> dict[str, Any]:
    """A test over the file's `defaultTest`, as the row that it would be in promptfoo's CSV."""
    row: dict[str, Any] = {}
    assertions: list[Any] = []
    for layer in (default or {}, test):
        if not isinstance(layer, dict):
            raise ValueError('"defaultTest" refers to another file. Write it out here.')
        for key, value in layer.items():
            if value is None:
                continue
            if key in ("vars", "metadata"):
                if not isinstance(value, dict):
                    raise ValueError(f'"{key}" is not a mapping. Write its names and values out here.')
                row |= value if key == "vars" else {METADATA + name: item for name, item in value.items()}
            elif key in ("assert", "__expected"):
                assertions += value if isinstance(value, list) else [value]
            elif key == "description":
                row["__description"] = value
            elif key in ("options", "provider", "providers", "prompts", "threshold", "providerOutput"):
                row[f"__option:{key}"] = value
            else:
                row[key] = value
    for name, value in row.items():
        if isinstance(value, str) and value.startswith("file://"):
            raise ValueError(f'"{name}" refers to {value}. Write the text out here, or list that file as tasks.')
        if isinstance(value, list) and not name.startswith("__") and column_key(name) not in COLUMN_ROLES:
            unused.append(f'promptfoo\'s test for each item of "{name}" (the list is one value, as JSON)')
    if "__expected" in row:  # given among the variables
        assertions.append(row["__expected"])
    return row | {"__expected": assertions}


def translate(cell: Any, variables: dict[str, Any], unused: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Our column and its items, for each assertion in a cell. One with no equivalent is named in `unused`."""
    for assertion in cell if isinstance(cell, list) else [cell]:
        if not isinstance(assertion, dict):
            if not (typed := cells.text(assertion).strip()):
                continue
            assertion = _parse(typed)
        kind = cells.text(assertion.get("type", "$ref"))
        values = _values(assertion, variables) if kind in _EQUIVALENTS else None
        if values:
            column, convert = _EQUIVALENTS[kind]
            yield column, convert(values)
        else:
            why = "in a form that has" if kind in _EQUIVALENTS else "which has"
            unused.append(f'promptfoo\'s "{kind}" assertion, {why} no equivalent')


def _parse(typed: str) -> dict[str, Any]:
    if not (found := _TYPED.fullmatch(typed)) or (found[2] is None and "-" not in typed):
        return {"type": "equals", "value": typed}
    kind, value = found[1], (found[2] or "").strip()
    if kind.endswith(("-all", "-any")):
        return {"type": kind, "value": [item.strip() for item in value.split(",")]}  # promptfoo's own rule
    return {"type": kind, "value": value}


def _values(assertion: dict[str, Any], variables: dict[str, Any]) -> list[str] | None:
    """The values with their variables filled. None where only promptfoo could work them out."""
    value: Any = assertion.get("value")
    several = isinstance(value, list) and assertion["type"].endswith(("-all", "-any"))
    values = value if several else [value]
    if "transform" in assertion or assertion.get("weight") == "0":
        return None
    if not all(isinstance(item, str) and not item.startswith("file://") for item in values):
        return None
    try:
        filled = [_VARIABLE.sub(lambda found: cells.text(variables[found[1]]), item) for item in values]
    except KeyError:
        return None
    return [item for item in filled if item.strip()]
