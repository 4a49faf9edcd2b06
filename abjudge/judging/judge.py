"""Having one judge mark one or two answers, and mapping A and B back to the arms."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from abjudge.content import digest
from abjudge.experiment.task import Task
from abjudge.judging import blind
from abjudge.judging.verdicts import read_verdict
from abjudge.models.types import Model, Request
from abjudge.store.ledger import Call

T = TypeVar("T")
Marks = dict[str, Any]
Ask = Callable[[Request, str, Callable[[str], Any]], Awaitable[tuple[Call, Any]]]  # request, draw, reader


@dataclass(slots=True)
class Judgment:
    judge: str
    first: str  # the side shown as Response A: "control", "treatment", or "" where there was no order
    marks: Sequence[Marks] = ()  # the control's, then the treatment's; or the lone answer's
    justification: str | None = None
    calls: list[Call] = field(default_factory=list)

    @property
    def failure(self) -> str | None:
        return next((call.failure for call in self.calls if call.failure), None)

    @staticmethod
    def joined(parts: Sequence["Judgment"]) -> "Judgment":
        """One judgment from those of answers that were marked one at a time."""
        whole = Judgment(parts[0].judge, "", calls=[call for part in parts for call in part.calls])
        whole.marks = () if whole.failure else [part.marks[0] for part in parts]
        return whole


def shown(sides: Sequence[T], first: str) -> Sequence[T]:
    """From control and treatment to A and B. It is its own inverse, and the only place where the two meet."""
    return sides[::-1] if first == "treatment" else sides


def by_probability(judge: Model) -> bool:
    return judge.provider == "local" and judge.scoring != "json"


async def judge_together(
    ask: Ask, brief: blind.Brief, judge: Model, task: Task, texts: Sequence[str], tags: Sequence[str], first: str
) -> Judgment:
    """`tags` tell one answer from another with the same words, so that each gets a verdict of its own."""
    positions, marks = blind.POSITIONS[: len(texts)], brief.marks(task)
    request = Request(judge, brief.messages(task, shown(texts, first)), blind.schema(positions, marks))
    quoted = [request.messages[-1]["content"]]
    call, verdict = await ask(
        request, digest(shown(tags, first)), lambda text: read_verdict(text, positions, marks, quoted)
    )
    if verdict is None:
        return Judgment(judge.id, first, calls=[call])
    return Judgment(
        judge.id, first, shown([verdict[side] for side in positions], first), verdict["justification"], [call]
    )


async def mark_alone(ask: Ask, brief: blind.Brief, judge: Model, task: Task, text: str, tag: str) -> Judgment:
    """A small judge's probability of yes is spread over the scale for a dimension, and rounded for the rest."""
    questions = brief.questions(task, text)
    outcomes = await asyncio.gather(*(ask(yes_or_no(judge, question), tag, float) for question in questions.values()))
    judgment = Judgment(judge.id, "", calls=[call for call, _ in outcomes])
    if not judgment.failure:
        low, high = brief.rubric.scale
        judgment.marks = [
            {
                name: round(low + (high - low) * yes, 3) if name in brief.rubric.dimensions else yes > 0.5
                for name, (_, yes) in zip(questions, outcomes, strict=True)
            }
        ]
    return judgment


def yes_or_no(judge: Model, question: str) -> Request:
    return Request(judge, [{"role": "user", "content": question}], yes_no=True)
