"""An experiment with every file read and every name resolved. A run stores it, so it reads the same for good."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from abjudge.experiment.arms import CONTROL, Arm
from abjudge.experiment.graders import Grader
from abjudge.experiment.rubric import Rubric
from abjudge.experiment.spec import Method
from abjudge.experiment.task import NO_CHECKS, Task
from abjudge.models.families import family
from abjudge.models.types import Model


class Experiment(Method):
    name: str
    arms: dict[str, Arm]
    models: dict[str, Model] = Field(default_factory=dict)
    rubric: Rubric | None = None  # None where no judge scores the answers
    judge_context: str = ""
    judge_columns: list[str] = Field(default_factory=list)  # the columns that a judge sees as part of the task
    graders: dict[str, Grader] = Field(default_factory=dict)
    code: dict[str, str] = Field(default_factory=dict)  # a digest of the source behind each Python model or grader
    imported: bool = False

    @property
    def treatments(self) -> list[str]:
        """The arms that are paired with the control; none where each arm is graded alone."""
        return [name for name in self.arms if name != CONTROL] if self.compare else []

    @property
    def measure(self) -> Literal["rubric", "pass", "preference"]:
        """What a margin is a difference of."""
        return "preference" if self.imported else "rubric" if self.judges else "pass"

    @property
    def delta(self) -> float:
        """The largest margin that counts as no meaningful difference."""
        usual = self.rubric.half_point if self.rubric else 0.1 if self.imported else 0.05
        return self.equivalence_margin or usual

    def is_negative_control(self, category: str) -> bool:
        return category.casefold() in self._negative

    @cached_property
    def _negative(self) -> set[str]:
        return {name.strip().casefold() for name in self.negative_controls}

    def can_fail(self, task: Task) -> bool:
        """Whether an answer to the task gets a pass or a fail."""
        return bool(self.checks or self.graders or task.checks != NO_CHECKS or (self.judges and task.expected_behavior))

    def outsiders(self, candidates: list[str], subject: str) -> list[Model]:
        """The candidates that share a family with no model that answers for this subject."""
        taken = {family(arm.models[subject]) for arm in self.arms.values()}
        return [self.models[name] for name in candidates if family(self.models[name]) not in taken]

    def called(self) -> list[Model]:
        """Every model that a run may call."""
        models = [model for arm in self.arms.values() if not arm.column for model in arm.models.values()]
        for subject in self.subjects:
            models += self.outsiders(self.judges, subject)
            models += [m for grader in self.graders.values() for m in self.outsiders(grader.models, subject)[:1]]
        return models

    @property
    def author(self) -> Model | None:
        """The model that writes tasks and short prompts, if there is one large enough."""
        hosted = [name for name in self.judges if self.models[name].provider not in ("local", "python")]
        return next((self.models[name] for name in [self.writer, *hosted] if name), None)

    def varied(self, **changes: Any) -> "Experiment":
        return Experiment(**{name: getattr(self, name) for name in Experiment.model_fields} | changes)


@dataclass(frozen=True)
class Setup:
    """An experiment, its tasks, and the place that they came from."""

    experiment: Experiment
    tasks: list[Task]
    folder: Path
    file: Path | None = None
    notes: list[str] = field(default_factory=list)  # what was in the files but is not used
