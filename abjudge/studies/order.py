"""The seeded order of a run's tasks, and which arm each shows first. Neither depends on row order or arms' names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from abjudge.content import digest
from abjudge.experiment.task import Task


class Seat(NamedTuple):
    """A task in a run."""

    place: int
    task: Task
    lead: int  # 0 or 1, balanced within the category

    def first(self, seed: int, subject: str, repeat: int) -> str:
        """The side shown as Response A. It alternates over tasks and repeats, for every subject and arm alike."""
        return ("control", "treatment")[(self.lead + repeat + _flip(seed, subject)) % 2]


@cache
def _flip(seed: int, subject: str) -> int:
    return int(digest(seed, subject), 16) % 2


def arrange(tasks: Sequence[Task], seed: int, earlier: Mapping[str, int]) -> list[Seat]:
    """Shuffle so that every prefix holds each category in proportion, with its positions balanced.

    A task keeps its `earlier` lead unless the balance forbids, so adding a task does not re-buy the others' verdicts.
    """
    categories: defaultdict[str, list[Task]] = defaultdict(list)
    for task in sorted(tasks, key=lambda task: digest(seed, task.id)):
        categories[task.category].append(task)
    spread, excess = [], 0
    for number, (_, members) in enumerate(sorted(categories.items())):
        sides: tuple[list[Task], list[Task]] = [], []
        for task in members:
            if task.id in earlier:
                sides[earlier[task.id]].append(task)
        for task in members:
            if task.id not in earlier:
                sides[len(sides[0]) + (excess > 0) > len(sides[1])].append(task)
        while abs(len(sides[0]) - len(sides[1])) > 1:
            fewer, more = sorted(sides, key=len)
            fewer.append(more.pop())
        excess += len(sides[0]) - len(sides[1])
        start = number % 2
        turns = [
            (t, (start + i) % 2) for two in zip_longest(sides[start], sides[1 - start]) for i, t in enumerate(two) if t
        ]
        spread += [((i + 0.5) / len(turns), digest(seed, task.id), task, lead) for i, (task, lead) in enumerate(turns)]
    return [Seat(place, task, lead) for place, (_, _, task, lead) in enumerate(sorted(spread, key=lambda s: s[:2]))]
