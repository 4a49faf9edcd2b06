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
    return TaskFiles(tasks, list(dict.fromkeys(reader.notes + _lookalike_categories(tasks))))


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
                    if promptfoo.is_test(row, table.wrapper):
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
        bare = [task.place for task in self.tasks[before[0] :] if not task.turns]
        if 0 < len(bare) < len(self.tasks) - before[0]:
            self.notes.append(f'{bare[0]}: no "input", though other rows have one ({len(bare):,} such in all).')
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
        if not (asked := _asked(fields, columns, layout)):
            raise ValueError('the task is empty. Give it an "input", or columns for a template.')
        if "id" not in fields:
            # An editor may change spacing or the form of accents, and the task is still the same one.
            fields["id"] = digest(unicodedata.normalize("NFC", " ".join(" | ".join(asked).split())), length=_ID_LENGTH)
            self.derived.append(len(self.tasks))
        if checks:
            fields["checks"] = Checks(**checks)
        self.tasks.append(Task(columns=columns, place=place, **fields))


def _asked(fields: dict[str, Any], columns: dict[str, str], layout: Layout) -> Sequence[str]:
    """What makes a task the task it is: its messages, or else its variables."""
    if history := fields.get("history"):
        return [*(message["content"] for message in history), *fields["turns"]]
    if "turns" in fields:
        return tuple(fields["turns"])
    variables = {name: columns[name] for name in layout.variables} | {"context": fields.get("context", "")}
    return sorted(f"{column_key(name)}: {text}" for name, text in variables.items() if text.strip())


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
        group = (tasks[index] for index in indexes)
        marks = [digest(task.turns, task.context, task.category.casefold(), task.columns, length=6) for task in group]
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


def _lookalike_categories(tasks: Iterable[Task]) -> list[str]:
    """Punctuation may be a slip ("mundane.") or be meant (".NET", "net"), so these are named and kept apart."""
    first: dict[str, str] = {}
    return [
        f'"{other}" and "{category}" are two categories. If they are meant as one, spell them alike.'
        for category in sorted({task.category for task in tasks})
        if (other := first.setdefault(column_key(category).strip(".,;:!'\""), category)) != category
    ]
