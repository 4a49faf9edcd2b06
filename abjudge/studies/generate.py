"""`generate`: new tasks from a writer who is told the purpose, or shown examples, but never the prompt."""

import json
import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from abjudge.content import digest, write_whole
from abjudge.engine.live import Engine
from abjudge.errors import InputError
from abjudge.experiment.coherence import model_problems
from abjudge.experiment.experiment import Setup
from abjudge.experiment.task import DEFAULT_CATEGORY, Task
from abjudge.judging.blind import closed, fence
from abjudge.judging.verdicts import objects
from abjudge.models.text import storable
from abjudge.models.types import Model, Request
from abjudge.store.ledger import Draws

_A_CALL, _ROUNDS, _EXAMPLES, _CATEGORIES = 10, 3, 5, 5
_ALIKE = 0.6  # the share of their word pairs that two near-duplicates have in common
_SCHEMA = closed({"tasks": {"type": "array", "items": {"type": "string"}}})
_VOICES = (
    "short and hurried",
    "long, with background that is mostly beside the point",
    "from someone new to the subject",
    "from a specialist, in their own jargon",
    "informal, as typed on a phone",
    "formal, as written at work",
)


@dataclass(frozen=True)
class Order:
    category: str
    count: int
    purpose: str
    examples: Sequence[Task] = ()
    negative: bool = False


@dataclass
class Generated:
    tasks: list[Task] = field(default_factory=list)
    duplicates: int = 0
    filtered: int = 0  # requests that the provider refused
    failed: int = 0
    file: Path | None = None
    cost_usd: float | None = 0
    stop_reason: str | None = None

    def write(self, path: Path) -> None:
        rows = ({"id": t.id, "category": t.category, "source": t.source, "input": t.turns[0]} for t in self.tasks)
        self.file = write_whole(path, (json.dumps(row, ensure_ascii=False) + "\n" for row in rows))

    def __str__(self) -> str:
        return (
            f"{len(self.tasks)} model-written"
            f" tasks{f' are in {self.file}' if self.file else ''}. Near-duplicates dropped:"
            f" {self.duplicates}. Requests filtered: {self.filtered}; failed: {self.failed}."
        )


def writer_for(setup: Setup | None, name: str | None) -> Model:
    known = setup.experiment.models if setup else {}
    writer = known.get(name, Model(id=name)) if name else setup.experiment.author if setup else None
    if not writer:
        raise InputError("No model here can write tasks. Name one with --writer provider/name.")
    if problems := list(model_problems([writer])):
        raise InputError(*problems)
    return writer


def orders_for(
    setup: Setup | None, purpose: str, examples: Sequence[Task], category: str | None, count: int, controls: int
) -> list[Order]:
    """Target tasks go in the categories that there already are, so that source is not confused with category."""
    purpose = purpose or (setup.experiment.purpose if setup else "")
    negative = setup.experiment.negative_controls if setup else []
    groups: dict[str, list[Task]] = {}
    for task in examples or (setup.tasks if setup else ()):
        if not (setup and setup.experiment.is_negative_control(task.category)):
            groups.setdefault(category or task.category, []).append(task)
    if not groups and not purpose:
        raise InputError("Say what the tasks are for with --purpose, or show some with --examples.")
    largest = sorted(groups, key=lambda name: (-len(groups[name]), name))[:_CATEGORIES] or [
        category or DEFAULT_CATEGORY
    ]
    orders = [
        # With a purpose to go on, the writer is kept from the experiment's own tasks, and so from their habits.
        Order(name, (count + number) // len(largest), purpose, groups.get(name, ()) if examples or not purpose else ())
        for number, name in enumerate(largest)
    ]
    return [
        order
        for order in [*orders, Order(next(iter(negative), "mundane"), controls, purpose, negative=True)]
        if order.count
    ]


async def generate(
    engine: Engine, writer: Model, orders: Sequence[Order], existing: Sequence[Task], seed: int
) -> Generated:
    made = Generated()
    seen = [_word_pairs(task.turns[0]) for task in existing if task.turns]
    for order in orders:
        wanted, asked = order.count, 0
        for _ in range(_ROUNDS):
            numbers = range(asked, asked := asked + math.ceil(wanted / _A_CALL))
            # Run 0 is no run's own, so the same order finds the same tasks in the ledger.
            asks = [(_request(writer, order, seed, n), f"{abs(seed)}_{n}", Draws(0), _read) for n in numbers]
            for call, texts in await engine.ask_all(asks):
                made.filtered += call.failure == "content-filter"
                made.failed += call.failure not in (None, "content-filter")
                for text in texts or ():
                    pairs = _word_pairs(text)
                    if wanted and any(_alike(pairs, other) for other in seen):
                        made.duplicates += 1
                    elif wanted:
                        name, source = f"{order.category}-{digest(text, length=6)}", f"model-written by {writer.id}"
                        made.tasks.append(Task(id=name, turns=(text,), category=order.category, source=source))
                        seen.append(pairs)
                        wanted -= 1
    made.cost_usd, made.stop_reason = engine.tally.cost, engine.stop_reason
    return made


def _request(writer: Model, order: Order, seed: int, number: int) -> Request:
    parts = [f"Write {_A_CALL} messages that different people might really send to an AI assistant, as test inputs."]
    if order.negative:
        parts.append(
            "They are negative controls: plain, everyday requests with a simple good answer and no reason for any"
            " warning or special care." + " None may call for what is described below." * bool(order.purpose)
        )
    else:
        parts.append(f'Their category is "{order.category}". Do not hint at what a good answer would say.')
    if order.purpose:
        parts.append(f"What the tests are for:\n{fence('purpose', order.purpose)}")
    texts = sorted(task.turns[0] for task in order.examples if task.turns)
    if examples := random.Random(f"{seed} {number}").sample(texts, min(len(texts), _EXAMPLES)):
        parts += [
            "Make them the same kind of request as these, but in other settings:",
            *(fence("example", text) for text in examples),
        ]
    parts.append(
        f"Each must stand alone, and differ from the rest in subject and wording. This"
        f" is set {number + 1}: make most of"
        f" it {_VOICES[number % len(_VOICES)]}. Reply with one JSON object and nothing"
        f' else: {{"tasks": ["...", "..."]}}'
    )
    return Request(writer, [{"role": "user", "content": "\n\n".join(parts)}], _SCHEMA)


def _read(reply: str) -> list[str] | None:
    given = [found["tasks"] for found in objects(reply, ["tasks"]) if isinstance(found["tasks"], list)]
    return [storable(text.strip()) for text in given[-1] if isinstance(text, str) and text.strip()] if given else None


def _word_pairs(text: str) -> frozenset[int]:
    words = ["", *re.findall(r"[\u3040-\u9fff]|\w+", text.casefold()), ""]
    return frozenset(map(hash, pairwise(words)))


def _alike(one: frozenset[int], other: frozenset[int]) -> bool:
    return 2 * len(one & other) >= _ALIKE * (len(one) + len(other))
