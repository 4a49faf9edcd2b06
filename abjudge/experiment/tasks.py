"""Task files as tasks, with every problem listed by file and row."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from abjudge.content import digest
from abjudge.errors import InputError, suggest
from abjudge.experiment import cells, promptfoo
from abjudge.experiment.layout import Layout
from abjudge.experiment.tables import Table
from abjudge.experiment.task import CHECK_NAMES, COLUMN_ROLES, Checks, Task, column_key

_ID_LENGTH = 10
_UNSET: tuple[object, ...] = (None, "", ())


@dataclass(frozen=True, slots=True)
class TaskFiles:
    tasks: list[Task]
    notes: list[str]  # what the files hold that is not used, to be shown to the user


def read_tasks(paths: Sequence[Path]) -> TaskFiles:
    """The tasks of all the files, in order, with distinct ids. A file that is listed twice is read once."""
    reader = _Reader()
    for path in {path.resolve(): path for path in paths}.values():
        reader.read(path)
    tasks = reader.tasks
    _tell_repeats_apart(tasks, reader.derived)
    if problems := reader.problems + _duplicate_ids(tasks):
        raise InputError(*problems)
    for name in ("category", "source"):
        _respell(tasks, name)
    return TaskFiles(tasks, list(dict.fromkeys(reader.notes)))


def parse_checks(row: Mapping[str, Any], place: str) -> Checks:
    """A table that holds only checks, such as an experiment's [checks]."""
    values, problems = {}, []
    for name, cell in row.items():
        check = COLUMN_ROLES.get(column_key(name), "")
        if check not in CHECK_NAMES:
            problems.append(f'{place}: unknown check "{name}". {suggest(name, CHECK_NAMES)}')
        elif check in values:
            problems.append(f'{place}: "{check}" is given twice. Keep one.')
        else:
            try:
                values[check] = cells.CHECK_READERS[check](cell)
            except ValueError as error:
                problems.append(f'{place}, "{name}": {error}')
    if problems:
        raise InputError(*problems)
    return Checks(**values)


class _Reader:
    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self.derived: list[int] = []  # the positions of tasks that came with no id
        self.notes: list[str] = []
        self.problems: list[str] = []

    def read(self, path: Path) -> None:
        table = Table(path)
        layouts: dict[tuple[str, ...], Layout | None] = {}
        unused: list[str] = []
        before = len(self.tasks), len(self.problems)
        try:
            for place, row in table:
                try:
                    if (table.wrapper and "defaultTest" in table.wrapper) or promptfoo.is_test(row):
                        row = promptfoo.flatten(row, table.wrapper.get("defaultTest"), unused)
                    if (names := tuple(row)) not in layouts:
                        layouts[names] = None  # an ambiguous header is reported once, not for every row
                        layouts[names] = Layout(names)
                    if layout := layouts[names]:
                        self._add(place, row, layout, unused)
                except ValueError as error:
                    self.problems.append(f"{place}: {error}")
        except InputError as error:
            self.problems += error.problems
        if before == (len(self.tasks), len(self.problems)):
            self.problems.append(f'{path}: holds no tasks. Add a row with an "input", or leave the file out.')
        self.notes += table.notes
        self.notes += [f"{path}: {note}" for layout in layouts.values() if layout for note in layout.notes]
        self.notes += [f"{path}: not used, {count:,} in all: {what}." for what, count in Counter(unused).items()]
        if beside := ", ".join(f'"{key}"' for key in table.wrapper if key != "defaultTest"):
            self.notes.append(f"{path}: only its tasks are read, not {beside}.")

    def _add(self, place: str, row: dict[str, Any], layout: Layout, unused: list[str]) -> None:
        columns = {name: cells.text(row[column]) for column, name in layout.columns.items()}
        if layout.instruction:
            row = row | _with_instruction(row, layout)
        fields: dict[str, Any] = {}
        checks: dict[str, Any] = {}
        known_problems = len(self.problems)
        for column, role, read in layout.fields:
            try:
                value = read(row[column])
            except ValueError as error:
                self.problems.append(f'{place}, "{column}": {error}')
                continue
            if role == "input":
                fields["history"], fields["turns"] = value
            elif value not in _UNSET:
                (checks if role in cells.CHECK_READERS else fields)[role] = value
            elif value == "" and role not in ("id", "category"):
                fields["blank"] = tuple(sorted((*fields.get("blank", ()), role)))
        for column in layout.assertions:
            for role, items in promptfoo.translate(row[column], row, unused):
                _extend(checks if role in cells.CHECK_READERS else fields, role, items)
        if len(self.problems) > known_problems:
            return
        content = fields.get("history"), fields.get("turns")
        if "turns" not in fields:
            variables = {column_key(name): columns[name] for name in layout.variables if columns[name].strip()}
            if not (variables or "context" in fields):
                raise ValueError('the task is empty. Give it an "input", or columns for a template.')
            content = variables, fields.get("context")
        if "id" not in fields:
            fields["id"] = digest(*content, length=_ID_LENGTH)
            self.derived.append(len(self.tasks))
        if checks:
            fields["checks"] = Checks(**checks)
        self.tasks.append(Task(columns=columns, place=place, **fields))


def _with_instruction(row: dict[str, Any], layout: Layout) -> dict[str, str]:
    [column] = (column for column, role, _ in layout.fields if role == "input")
    parts = [row[layout.instruction or ""], row[column]]
    if any(isinstance(part, list | dict) for part in parts):
        raise ValueError(f'"{layout.instruction}" and "{column}" can only be joined as text. Rename one of them.')
    return {column: "\n\n".join(part for part in map(cells.text, parts) if part.strip())}


def _extend(values: dict[str, Any], role: str, items: list[str]) -> None:
    if role != "equals":
        values[role] = (*values.get(role, ()), *(cells.patterns(items) if role == "regex" else items))
    elif values.setdefault(role, items[0]) != items[0]:
        raise ValueError("an answer cannot equal two different texts. Keep one of them.")


def _tell_repeats_apart(tasks: list[Task], derived: list[int]) -> None:
    """Rows with the same input get a suffix from what differs, so that reordering cannot swap their ids."""
    counts = Counter(tasks[index].id for index in derived)
    repeats: dict[str, list[int]] = {}
    for index in derived:
        if counts[tasks[index].id] > 1:
            repeats.setdefault(tasks[index].id, []).append(index)
    for base, indexes in repeats.items():
        marks = [digest(t.context, t.category.casefold(), t.columns, length=6) for t in (tasks[i] for i in indexes)]
        alike = len(set(marks)) == 1
        seen: Counter[str] = Counter()
        for index, mark in zip(indexes, marks, strict=True):
            seen[mark] += 1
            name = base if alike else f"{base}-{mark}"
            tasks[index] = replace(tasks[index], id=name if seen[mark] == 1 else f"{name}-{seen[mark]}")


def _duplicate_ids(tasks: Iterable[Task]) -> list[str]:
    first: dict[str, Task] = {}
    return [
        f'{task.place}: the id "{task.id}" is also that of {other.place}. Give each task its own, in a column "id".'
        for task in tasks
        if (other := first.setdefault(task.id, task)) is not task
    ]


def _respell(tasks: list[Task], name: str) -> None:
    """Gives labels that differ only by case or spaces one spelling, whatever the order of the rows."""
    counts = Counter(getattr(task, name) for task in tasks)
    chosen: dict[str, str] = {}
    changes = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label != label.lower(), label)):
        key = unicodedata.normalize("NFKC", label).casefold().replace(" ", "")
        if chosen.setdefault(key, label) != label:
            changes[label] = chosen[key]
    if changes:
        for index, task in enumerate(tasks):
            if spelling := changes.get(getattr(task, name)):
                change: dict[str, Any] = {name: spelling}
                tasks[index] = replace(task, **change)
