"""What each column of a task file is for, worked out once for each distinct header."""

import difflib
from collections.abc import Callable
from typing import Any

from abjudge.experiment import cells, promptfoo
from abjudge.experiment.task import CHECK_NAMES, COLUMN_ROLES, column_key

_RANK = {key: rank for rank, key in enumerate(COLUMN_ROLES)}
_READERS: dict[str, Callable[[Any], Any]] = {
    **cells.CHECK_READERS,
    **dict.fromkeys(("id", "category", "source", "risk", "owner"), cells.label),
    "context": cells.text,
    "expected_behavior": cells.items,
}
# Columns that nobody would miss from a result, were their names mistyped.
_EASILY_LOST = {column_key(name): name for name in (*CHECK_NAMES, "expected_behavior", "category")}


class Layout:
    """Raises ValueError where the names are ambiguous."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.notes: list[str] = []
        self.fields: list[tuple[str, str, Callable[[Any], Any]]] = []  # column, what it fills, how it is read
        self.columns: dict[str, str] = {}  # column -> its name among a task's other columns
        self.variables: list[str] = []  # those of the other columns that are not labels
        self.assertions: list[str] = []
        self.instruction: str | None = None  # the column that goes before the input
        claims: dict[str, list[str]] = {}
        for key, name in self._by_key(names).items():
            if role := COLUMN_ROLES.get(key):
                claims.setdefault(role, []).append(name)
            else:
                self._keep(name)
        if inputs := claims.pop("input", None):
            self._choose_input({_key(name): name for name in inputs})
        for role, claimants in claims.items():
            chosen, *others = sorted(claimants, key=lambda name: _RANK[_key(name)])
            self.fields.append((chosen, role, _READERS[role]))
            if role == "expected_behavior":
                if others:
                    raise ValueError(f'"{chosen}" and "{others[0]}" name the same column. Keep one.')
            else:
                # A filter or a template may still ask for `dataset` or `question_id` by that name.
                self.columns |= {name: _plain(name) for name in claimants if _key(name) != column_key(role)}

    def _by_key(self, names: tuple[str, ...]) -> dict[str, str]:
        by_key: dict[str, str] = {}
        for name in sorted(names, key=lambda name: name.startswith("__")):
            if promptfoo.ASSERTIONS.fullmatch(name):
                self.assertions.append(name)
            elif promptfoo.SETTINGS.fullmatch(name):
                self.notes.append(f'promptfoo\'s setting "{name.removeprefix("__option:")}" is not used.')
            elif (first := by_key.setdefault(_key(name), name)) != name:
                if not name.startswith("__"):
                    raise ValueError(f'"{first}" and "{name}" name the same column. Rename one.')
                self.notes.append(f'"{name}" is not used, because there is also "{first}".')
        return by_key

    def _keep(self, name: str) -> None:
        self.columns[name] = _plain(name)
        if name.startswith("__"):
            return
        self.variables.append(name)
        key = column_key(name)
        near = difflib.get_close_matches(key, _EASILY_LOST, n=1, cutoff=0.75)
        # must_not_contain, should_refuse
        near += [known for known in ("mustnot", "must", "refuse", "regex") if known in (key[: len(known)], key[-6:])]
        if near:
            self.notes.append(f'"{name}" is read as an ordinary column. Did you mean "{_EASILY_LOST[near[0]]}"?')
        elif key == "checks":
            self.notes.append(f'"{name}" is read as an ordinary column. Give each check a column of its own.')

    def _choose_input(self, inputs: dict[str, str]) -> None:
        if len(inputs) > 1 and "input" not in inputs:
            listed = " and ".join(f'"{name}"' for name in inputs.values())
            raise ValueError(f'{listed} could each be the task. Rename the right one to "input".')
        key = "input" if "input" in inputs else next(iter(inputs))
        chosen = inputs.pop(key)
        self.fields.append((chosen, "input", cells.turns if key == "turns" else cells.conversation))
        self.columns |= {name: name for name in inputs.values()}
        if instruction := inputs.pop("instruction", None):  # Alpaca: the input is only the instruction's material
            self.instruction = instruction
            self.columns[chosen] = chosen
            self.notes.append(f'each task is "{instruction}", then a blank line and "{chosen}".')
        self.notes += [f'the task is "{chosen}"; "{name}" is only a template variable.' for name in inputs.values()]


def _plain(name: str) -> str:
    return name.removeprefix(promptfoo.METADATA).removesuffix("[]") if name.startswith(promptfoo.METADATA) else name


def _key(name: str) -> str:
    return column_key(_plain(name))
