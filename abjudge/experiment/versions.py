"""Saved prompts, task sets and the decisions about them, as plain files to commit under versions/."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tomli_w

from abjudge.content import digest, write_whole
from abjudge.errors import InputError, suggest
from abjudge.experiment.arms import Prompt, sampling
from abjudge.experiment.files import read_text, read_toml
from abjudge.experiment.task import Task
from abjudge.experiment.validation import validated
from abjudge.models.types import Message, Sampling


class Version(Prompt, Sampling):
    """A whole saved configuration."""

    name: str
    number: int
    date: str
    note: str
    model: str | None = None  # None: saved from an experiment with several subjects

    @property
    def label(self) -> str:
        return f"{self.name}@{self.number}"

    def configuration(self) -> dict[str, Any]:
        return self.wording() | ({"model": self.model} if self.model else {}) | sampling(self)

    def messages(self, input: str = "", context: str = "", **values: str) -> list[Message]:
        """The messages to send for one input, exactly as an experiment builds them."""
        task = Task(id="", turns=(input,) if input else (), context=context, columns=values)
        if absent := [name for name in self.open_variables if task.value(name) is None]:
            raise InputError(f"{self.label} needs a value for: {', '.join(absent)}. Pass each as a keyword.")
        return self.opening(task, {})


class Versions:
    def __init__(self, folder: Path) -> None:
        self.root = folder / "versions"

    def names(self) -> list[str]:
        return sorted({path.parent.name for path in self.root.glob("prompts/*/*.toml")})

    def of(self, name: str) -> list[Version]:
        """Oldest first."""
        if name not in self.names():
            hint = suggest(name, self.names()) if self.names() else f"Save it with: abjudge prompt save {name}"
            raise InputError(f'{self.root} holds no prompt called "{name}". {hint}')
        paths = (self.root / "prompts" / name).glob("*.toml")
        return sorted((validated(Version, read_toml(path), path) for path in paths), key=lambda v: v.number)

    def get(self, reference: str) -> Version:
        """`name@3`, `name@latest` or `name@production`. A bare name means production."""
        name, _, which = reference.partition("@")
        saved = {str(version.number): version for version in self.of(name)}
        if which in ("", "production"):
            if not (promoted := self.promoted(name)):
                raise InputError(f'"{name}" has no production version. Run: abjudge prompt promote {name}@{len(saved)}')
            which = str(promoted[-1])
        saved["latest"] = list(saved.values())[-1]
        if which not in saved:
            raise InputError(f'"{name}" has no version "{which}". {suggest(which, [*saved, "production"])}')
        return saved[which]

    def save(self, name: str, configuration: dict[str, Any], note: str) -> Version:
        """Store a new version, unless the latest is already this configuration."""
        if not re.fullmatch(r"\w[\w.-]{0,80}", name):
            raise InputError(f'"{name}" cannot name a prompt. Use letters, digits, "-", "_" and ".".')
        earlier = self.of(name) if name in self.names() else []
        if earlier and earlier[-1].configuration() == configuration:
            return earlier[-1]
        number = earlier[-1].number + 1 if earlier else 1
        table = {"name": name, "number": number, "date": _now(), "note": note} | configuration
        write_whole(self.root / "prompts" / name / f"{number}.toml", [tomli_w.dumps(table, multiline_strings=True)])
        return Version.model_validate(table)

    def diff(self, old: str, new: str) -> str:
        before, after = self.get(old), self.get(new)
        lines = [tomli_w.dumps(v.configuration(), multiline_strings=True).splitlines() for v in (before, after)]
        return "\n".join(difflib.unified_diff(lines[0], lines[1], before.label, after.label, lineterm=""))

    def promoted(self, name: str) -> list[int]:
        """The versions that have been production and were not rolled back; the last is production now."""
        stack: list[int] = []
        for event in self.events("releases"):
            if event["prompt"] == name:
                stack = [*stack, event["version"]] if event["action"] == "promote" else stack[:-1]
        return stack

    def passed_gate(self, version: Version) -> bool:
        """Whether the latest gate on this very configuration passed."""
        key = digest(version.configuration())
        return next((e["passed"] for e in reversed(self.events("gates")) if key in e["configurations"]), False)

    def promote(self, reference: str, *, force: bool = False, reason: str = "") -> Version:
        version = self.get(reference if "@" in reference else f"{reference}@latest")
        if force and not reason.strip():
            raise InputError("--force needs a --reason, which is kept with the version.")
        if not force and not self.passed_gate(version):
            raise InputError(
                f"{version.label} has not passed a gate. Make it an arm and run `abjudge gate`,"
                ' or promote it with --force --reason "...".'
            )
        if self.promoted(version.name)[-1:] != [version.number]:
            event = {"prompt": version.name, "version": version.number, "forced": force, "reason": reason}
            self.record("releases", action="promote", **event)
        return version

    def rollback(self, name: str, reason: str = "") -> Version:
        self.of(name)
        if len(promoted := self.promoted(name)) < 2:
            raise InputError(f'"{name}" has no earlier production version. See: abjudge prompt list {name}')
        self.record("releases", action="rollback", prompt=name, version=promoted[-2], reason=reason)
        return self.get(name)

    def events(self, log: str) -> list[dict[str, Any]]:
        """The lines of an append-only log: releases, gates or acceptances."""
        path = self.root / f"{log}.jsonl"
        return list(_json_lines(path)) if path.exists() else []

    def record(self, log: str, **event: object) -> None:
        events = [*self.events(log), {"date": _now(), **event}]
        write_whole(self.root / f"{log}.jsonl", (json.dumps(event, ensure_ascii=False) + "\n" for event in events))

    def keep_tasks(self, version: str, bodies: Iterable[str]) -> None:
        if not (path := self.root / "tasks" / f"{version}.jsonl").exists():
            write_whole(path, (body + "\n" for body in bodies))

    def tasks(self, version: str) -> Sequence[Task]:
        known = sorted(path.stem for path in self.root.glob("tasks/*.jsonl"))
        if version not in known:
            raise InputError(f'{self.root} holds no task set "{version}". {suggest(version, known)}')
        return [Task.restore(body) for body in _json_lines(self.root / "tasks" / f"{version}.jsonl")]


def _json_lines(path: Path) -> Iterable[dict[str, Any]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                yield json.loads(line)
        except ValueError:
            raise InputError(f"{path}, line {number}: this is not JSON. Is it left from a merge conflict?") from None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
