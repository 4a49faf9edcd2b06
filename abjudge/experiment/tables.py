"""A file in any supported format as rows of named values."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from abjudge.errors import InputError
from abjudge.experiment.documents import json_values, yaml_values
from abjudge.experiment.files import flaw, read_text
from abjudge.experiment.grids import Grid, csv_grid, filled, xlsx_grid
from abjudge.experiment.task import INPUT_KEYS, column_key

Row = tuple[str, dict[str, Any]]  # the place, such as "tasks.csv, row 7", and the values by name


class Table:
    """The rows of a file, and what lay around them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []  # what was passed over; whole once the last row is read
        self.wrapper: dict[str, Any] = {}  # the other keys of an object round the rows; set before the first row
        self._problems: list[str] = []

    def __iter__(self) -> Iterator[Row]:
        """Each row with its place. Values are text as typed, None, true and false, or lists and dicts of those.

        Rows that cannot be read are all named in one InputError, raised after the last good row.
        """
        try:
            for place, row in self._rows():
                if problem := flaw(row):
                    self._problems.append(f"{place}: {problem}")
                else:
                    yield place, row
        except InputError as error:
            self._problems += error.problems
        if self._problems:
            raise InputError(*self._problems)

    def _rows(self) -> Iterator[Row]:
        path = self.path
        match Path(path.name.lower().removesuffix(".gz")).suffix:
            case ".csv":
                return self._grid_rows(csv_grid(path, self._text(), ","))
            case ".tsv":
                return self._grid_rows(csv_grid(path, self._text(), "\t"))
            case ".xlsx":
                return self._grid_rows(xlsx_grid(path, self.notes, self._problems))
            case ".json" | ".jsonl" | ".ndjson":
                return self._document_rows(json_values(path, self._text(), self._problems))
            case ".yaml" | ".yml":
                return self._document_rows(iter(yaml_values(path, self._text())))
            case ".txt":
                return self._line_rows(self._text())
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name the files in it, as in {path / '*.jsonl'}.")
        raise InputError(f"{path}: unknown kind of file. Save it as .csv, .tsv, .xlsx, .json, .jsonl, .yaml or .txt.")

    def _text(self) -> str:
        text = read_text(self.path)
        if re.match(r"\s*```", text):
            raise InputError(f"{self.path}: starts with a Markdown code fence. Delete the ``` lines round the rows.")
        return text

    def _line_rows(self, text: str) -> Iterator[Row]:
        # Excel saves a tab-separated table as .txt.
        if not INPUT_KEYS.isdisjoint(map(column_key, text[:1000].lstrip().partition("\n")[0].split("\t"))):
            return self._grid_rows(csv_grid(self.path, text, "\t"))
        return self._items("line", enumerate(map(str.strip, text.split("\n")), 1))

    def _grid_rows(self, grid: Grid) -> Iterator[Row]:
        rows = ((number, row) for number, row in enumerate(grid.rows, 1) if any(map(str.strip, row)))
        if not (names := self._names(grid, rows)):
            return
        width = len(names)
        unnamed = [index for index, name in enumerate(names) if not name]
        odd: dict[str, list[int]] = {}
        for number, row in rows:
            place = f"{grid.name}, row {number}"
            if len(row) < width:
                odd.setdefault("fewer cells than the header, so the last ones are read as empty", []).append(number)
                row += [""] * (width - len(row))
            if width > 1 and row[0].strip("\ufeff ") == names[0] and filled(row[1:]) == filled(names[1:]):
                odd.setdefault("the header again, which is not read", []).append(number)
                continue
            if not names[0] and row[0].isdigit():  # pandas and R write their row numbers so
                odd.setdefault("a number in a first column with no name, which is not read", []).append(number)
                row[0] = ""
            if (unnamed or len(row) > width) and (stray := filled([row[index] for index in unnamed] + row[width:])):
                self._problems.append(
                    f'{place}: the cell "{stray[0][:40]}" has no column name above it. '
                    'Name the column, or put "quotes" round text that holds the separator.'
                )
                continue
            values = dict(zip(names, row, strict=False))
            values.pop("", None)
            yield place, values
        for what, numbers in odd.items():
            others = f" and {len(numbers) - 1:,} more" if len(numbers) > 1 else ""
            self.notes.append(f"{grid.name}, row {numbers[0]}{others}: {what}.")

    def _names(self, grid: Grid, rows: Iterator[tuple[int, list[str]]]) -> list[str]:
        """Reads up to and including the header. There are no names where the file is empty."""
        for number, row in rows:
            place = f"{grid.name}, row {number}"
            if grid.header is None:
                raise InputError(
                    f'{place}: no header; "{filled(row)[0][:40]}" starts what looks like data. '
                    'Add a first row of column names, such as "input", or save one task a line as .txt.'
                )
            if number <= grid.header.row:
                self.notes.append(f'{place}: "{filled(row)[0][:40]}" is above the header, and is not read.')
                continue
            names = [name.strip() for name in row]
            if twice := [name for name, count in Counter(names).items() if name and count > 1]:
                raise InputError(*(f'{place}: two columns are named "{name}". Rename one.' for name in twice))
            while not names[-1]:
                names.pop()
            return names
        return []

    def _document_rows(self, values: Iterator[tuple[int, Any]]) -> Iterator[Row]:
        values = (value for value in values if value[1] is not None)
        first = list(islice(values, 2))
        if len(first) != 1 or self._problems:
            return self._items("line", chain(first, values))
        [(_, document)] = first
        if isinstance(document, dict) and (key := self._wrapped(document)) is not None:
            self.wrapper = {name: value for name, value in document.items() if name != key}
            if problem := flaw(self.wrapper):
                raise InputError(f"{self.path}: {problem}")
            document = document[key]
        if isinstance(document, str):
            raise InputError(f'{self.path}: holds one piece of text, "{document[:40]}". Write a list of rows.')
        return self._items("item", enumerate(document, 1)) if isinstance(document, list) else self._items("line", first)

    def _wrapped(self, document: dict[str, Any]) -> str | None:
        """The key of the list of rows. None where the object is itself a row."""
        lists = [key for key, value in document.items() if isinstance(value, list)]
        tables = [key for key in lists if any(isinstance(item, dict) for item in document[key])]
        named = [key for key in document if column_key(key) in ("tasks", "tests")]
        if len(named) == 1 and named[0] in tables:
            return named[0]
        if len(document) > 1 and "vars" not in document and all(isinstance(v, dict) for v in document.values()):
            raise InputError(f"{self.path}: holds rows or columns under names. Write a list, with an object a row.")
        if "vars" in document or not INPUT_KEYS.isdisjoint(map(column_key, document)):
            return None
        candidates = named or tables or (lists if len(document) == 1 else [])
        if len(candidates) > 1:
            raise InputError(f'{self.path}: holds several lists ({", ".join(candidates)}). Name the one "tasks".')
        if candidates and candidates[0] not in lists:
            raise InputError(f'{self.path}: "{candidates[0]}" is not a list. Write the rows there, or name their file.')
        return candidates[0] if candidates else None

    def _items(self, unit: str, items: Iterable[tuple[int, Any]]) -> Iterator[Row]:
        prefix = f"{self.path}, {unit}"
        for number, item in items:
            if isinstance(item, dict):
                yield f"{prefix} {number}", item
            elif isinstance(item, str) or (isinstance(item, list) and item and isinstance(item[0], dict)):
                if item:
                    yield f"{prefix} {number}", {"input": item}
            elif item is not None:
                self._problems.append(f'{prefix} {number}: not a row. Write it as {{"name": "value"}}.')
