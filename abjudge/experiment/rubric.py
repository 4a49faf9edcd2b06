"""What a judge looks for, and how much each part counts."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from abjudge.content import BUILTIN
from abjudge.errors import InputError, suggest
from abjudge.experiment.files import read_toml
from abjudge.experiment.validation import validated
from abjudge.models.types import Strict

_RESERVED = re.compile(r"met_\d+|cause|fix")  # the judge reports expected behaviours under these names


class Rubric(Strict):
    scale: tuple[int, int] = (1, 10)
    tie_margin: float | None = Field(default=None, ge=0)
    dimensions: dict[str, str] = Field(min_length=1)
    weights: dict[str, dict[str, Annotated[float, Field(ge=0)]]] = Field(default_factory=dict)
    flags: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not 0 < self.scale[1] - self.scale[0] <= 100:
            raise ValueError("scale must be [lowest, highest], at most 100 apart, such as [1, 10]")
        for name in [*self.dimensions, *self.flags]:
            if _RESERVED.fullmatch(name) or (name in self.dimensions and name in self.flags):
                raise ValueError(f'the name "{name}" is taken. Give that dimension or flag another')
        for category, weights in self.weights.items():
            for name in weights.keys() - self.dimensions.keys():
                raise ValueError(f'[weights.{category}] names no dimension "{name}". {suggest(name, self.dimensions)}')
            if not any(weights.values()):
                raise ValueError(f"[weights.{category}] weighs nothing. Give a dimension a weight above 0")
        return self

    @property
    def half_point(self) -> float:
        """Half a point on a scale of 1 to 10, in proportion on this one."""
        return 0.5 * (self.scale[1] - self.scale[0]) / 9

    @property
    def tie(self) -> float:
        return self.half_point if self.tie_margin is None else self.tie_margin

    @cached_property
    def _shares(self) -> dict[str, dict[str, float]]:
        tables = {"default": dict.fromkeys(self.dimensions, 1.0)} | self.weights
        return {
            category.strip().casefold(): {name: weight / sum(weights.values()) for name, weight in weights.items()}
            for category, weights in tables.items()
        }

    def unused_weights(self, categories: set[str]) -> list[str]:
        """A mistyped category would otherwise get the default weights in silence."""
        known = {"default", *map(str.casefold, categories)}
        return [
            f"The rubric's [weights.{name}] is not used: no task has that category. {suggest(name, sorted(categories))}"
            for name in self.weights
            if name.strip().casefold() not in known
        ]

    def score(self, category: str, marks: Mapping[str, float]) -> float:
        """The weighted score of one answer, on the rubric's scale."""
        shares = self._shares.get(category.casefold()) or self._shares["default"]
        return round(sum(share * marks[name] for name, share in shares.items()), 9)


def read_rubric(name: str, folder: Path) -> Rubric:
    built_in = {path.stem: path for path in sorted((BUILTIN / "rubrics").glob("*.toml"))}
    path = built_in.get(name, folder / name)
    if not path.exists() and not path.suffix:
        raise InputError(f'No built-in rubric is called "{name}". {suggest(name, built_in)} Or name a .toml file.')
    return validated(Rubric, read_toml(path), path)
