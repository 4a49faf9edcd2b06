"""An arm is one way to ask: the words around a task, and the model that gets them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import Field

from abjudge.experiment.task import Task, column_key
from abjudge.experiment.template import fill, variables
from abjudge.models.types import Message, Model, Sampling, Strict

CONTROL = "control"


class Prompt(Strict):
    system: str = ""
    prepend: str = ""
    template: str = ""
    vars: dict[str, str] = Field(default_factory=dict)
    notes: dict[str, str] = Field(default_factory=dict)  # on retrieval, tools, authority: never sent to a model

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, [self.system, self.prepend, self.template]))

    @cached_property
    def open_variables(self) -> list[str]:
        """The variables that each task must fill."""
        return [name for name in variables(self.system, self.prepend, self.template) if name not in self.vars]

    def opening(self, task: Task, columns: Mapping[str, str]) -> list[Message]:
        """The messages up to and including the task's first turn. `columns` maps variables to columns."""

        def value(name: str) -> str:
            return self.vars[name] if name in self.vars else task.value(columns.get(name, name)) or ""

        context = task.context and all(column_key(columns.get(v, v)) != "context" for v in self.open_variables)
        user = [
            fill(self.prepend, value),
            f"Context:\n{task.context}" if context else "",
            fill(self.template, value) if self.template else "".join(task.turns[:1]),
        ]
        systems = [fill(self.system, value), *(m["content"] for m in task.history if m["role"] == "system")]
        system = "\n\n".join(filter(None, systems))
        return [
            *([{"role": "system", "content": system}] if system else []),
            *(message for message in task.history if message["role"] != "system"),
            {"role": "user", "content": "\n\n".join(filter(None, user))},
        ]

    def wording(self) -> dict[str, Any]:
        return {name: value for name in Prompt.model_fields if (value := getattr(self, name))}


class Arm(Prompt):
    models: dict[str, Model]  # by subject: the model that answers, with this arm's settings
    column: str | None = None  # the answers are in this column, and no model is asked
    saved: str | None = None  # "name@3", where the arm is a saved version
    pin: list[str] = Field(default_factory=list)

    def configuration(self, subject: str | None) -> dict[str, Any]:
        """Everything about the arm that can change an answer, as a saved version holds it.

        With no subject, it holds only what all of the arm's models have in common.
        """
        if self.column:
            return {"column": self.column}
        if subject is None:
            first, *rest = map(self.configuration, self.models)
            return {key: value for key, value in first.items() if all(other.get(key) == value for other in rest)}
        model = self.models[subject]
        return self.wording() | {"model": model.id} | sampling(model)

    def reworded(self, **parts: str) -> "Arm":
        """The same arm with another system, prepend or template."""
        return Arm.model_validate(self.wording() | parts | {"models": self.models})


def sampling(settings: Sampling) -> dict[str, Any]:
    return settings.model_dump(include=set(Sampling.model_fields), exclude_none=True)
