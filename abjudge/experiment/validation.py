"""Tables from users' files become typed values, or an error that names every key at fault."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from abjudge.errors import InputError, suggest

Table = TypeVar("Table", bound=BaseModel)


def validated(shape: type[Table], table: Mapping[str, Any], place: object) -> Table:
    try:
        return shape.model_validate(table)
    except ValidationError as error:
        # The values are left out of the messages: one of them may be a key, typed in the wrong place.
        raise InputError(*(f"{place}: {_problem(shape, fault)}" for fault in error.errors())) from None


def _problem(shape: type[BaseModel], fault: Mapping[str, Any]) -> str:
    path = [str(part) for part in fault["loc"]]
    if fault["type"] == "missing":
        return f'"{".".join(path)}" is missing. Add it.'
    if fault["type"] != "extra_forbidden":
        return ": ".join(filter(None, [".".join(path), fault["msg"].removeprefix("Value error, ").rstrip(".")])) + "."
    *tables, key = path
    if not tables:
        return f'unknown key "{key}". {suggest(key, shape.model_fields)}'
    if key in shape.model_fields:
        return f'"{key}" does not belong in [{".".join(tables)}]. Move it above the first [table].'
    return f'unknown key "{key}" in [{".".join(tables)}]. {suggest(key, _keys_at(shape, tables))}'


def _keys_at(shape: type[BaseModel], tables: list[str]) -> list[str]:
    root = node = shape.model_json_schema()
    for name in tables:
        node = node["properties"][name] if "properties" in node else node["additionalProperties"]
        node = node.get("anyOf", [node])[0]
        node = root["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    return list(node["properties"])
