"""The shapes that charts take. Positions are percentages, so a chart fits any width with its text unscaled."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from abjudge.render.grid import Table
from abjudge.result import Interval, Section

_STEPS, _PAD = 6, 0.03


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    reference: float | None = None  # where a line marks no effect

    @staticmethod
    def over(
        title: str, values: Iterable[float], label: Callable[[float], str], reference: float | None = None
    ) -> "Axis":
        """An axis with round ticks that holds the values and the reference."""
        known = [value for value in [*values, reference] if value is not None] or [0]
        low, high = min(known), max(known)
        span = round(high - low, 6) or 1
        power = 10 ** math.floor(math.log10(span / _STEPS))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= span / _STEPS)
        low, high = low - span * _PAD * (low != 0), low + span * (1 + _PAD)
        ticks = [round(number * step, 9) for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return Axis(title, low, high, {tick: label(tick) for tick in ticks}, reference)

    def holds(self, values: Iterable[float]) -> bool:
        return all(self.low <= value <= self.high for value in values)

    def at(self, value: float, downward: bool = False) -> str:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return f"{100 * (1 - share if downward else share):.1f}%"


@dataclass(frozen=True)
class Strip:
    """One row: an estimate with its interval, or with the value that it is set against."""

    label: str
    text: str
    value: float | None
    bounds: Interval | None = None
    before: float | None = None
    tone: str = ""
    strong: bool = False
    counts: dict[str, int] = field(default_factory=dict)  # by outcome, for a stacked bar
    share: str = ""

    def bars(self) -> Iterable[tuple[str, int, str, str]]:
        """Each outcome with its count, its start and its width."""
        total, start = sum(self.counts.values()), 0
        for outcome, count in self.counts.items():
            if count:
                yield outcome, count, f"{100 * start / total:.1f}%", f"{100 * count / total:.1f}%"
            start += count


@dataclass(frozen=True)
class Strips:
    table: Table  # the chart's title, numbers and note
    axis: Axis
    groups: dict[str, Sequence[Strip]]  # by heading
    legend: dict[str, str] = field(default_factory=dict)  # by tone
    band: float = 0  # half the width of what counts as no difference
    bars: bool = False
    shape = "strips"


@dataclass(frozen=True)
class Scatter:
    table: Table
    x: Axis
    y: Axis
    points: Sequence[tuple[float, float, str, str]]  # x, y, tone and name
    legend: dict[str, str]
    shape = "scatter"


@dataclass(frozen=True)
class Shaded:
    """A prompt, with each section shaded by its role."""

    table: Table
    sections: Sequence[Section]
    shape = "shaded"


def extent(strips: Iterable[Strip]) -> list[float]:
    values = (value for strip in strips for value in (strip.value, strip.before, *(strip.bounds or ())))
    return [value for value in values if value is not None]
