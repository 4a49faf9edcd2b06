"""Playing an experiment's cells through a source of calls: answers, then grades and blind verdicts."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, TypeVar

from abjudge.content import digest
from abjudge.engine.source import DEFERRED, Outcome, Source
from abjudge.engine.window import Allowance, Window
from abjudge.experiment.arms import CONTROL
from abjudge.experiment.experiment import Experiment
from abjudge.experiment.tasks import parse_checks
from abjudge.judging import grades
from abjudge.judging.blind import Brief
from abjudge.judging.judge import Judgment, by_probability, judge_together, mark_alone
from abjudge.models.types import Model, Request
from abjudge.store.ledger import Draws
from abjudge.store.rows import NOT_RUN
from abjudge.studies.cell import Answer, Cell
from abjudge.studies.order import Seat

T = TypeVar("T")
Sink = Callable[[Cell], None]
Given = Callable[[Seat, str, int], Answer]  # the control's answer for a seat, subject and repeat
Opening = tuple[Request | Answer, str, str]  # an arm's first request, with its key and draw; or its answer

_BEGUN, _ENDED = 1, 2  # a cell's stage, from one batch to the next
_UNRUN = 500  # once a run has stopped, stored cells are still played until this many have come up short


class Trial:
    def __init__(self, source: Source, experiment: Experiment, draws: Draws, given: Given | None = None) -> None:
        self.source, self.experiment, self.draws, self.given = source, experiment, draws, given
        self.run_functions = True
        self._checks = parse_checks(experiment.checks, "[checks]")
        rubric = experiment.rubric
        self.brief = rubric and Brief(rubric, experiment.judge_context, experiment.columns, experiment.judge_columns)
        self._judges = {subject: experiment.outsiders(experiment.judges, subject) for subject in experiment.subjects}
        self._arms = sorted(experiment.arms, key=lambda name: (name != CONTROL, name))
        self._asked: Counter[int] = Counter()
        self._unrun = 0

    async def play(self, seats: Sequence[Seat], sink: Sink, repeats: Iterable[int] = ()) -> None:
        """Give `sink` each cell once, as it ends. In batch mode the cells are played over until none is waiting."""
        repeats = list(repeats) or list(range(self.experiment.repeats))
        stages = {subject: bytearray(len(seats) * len(repeats)) for subject in self.experiment.subjects}
        await self.source.prepare(self.experiment.called(), self.draws.run)
        while True:
            self._asked.clear()
            allowance = Allowance(self.source)
            await _all([self._play_subject(s, product(seats, repeats), stages[s], allowance, sink) for s in stages])
            if not await self.source.deliver():
                return

    async def _play_subject(
        self, subject: str, plan: Iterable[tuple[Seat, int]], stages: bytearray, allowance: Allowance, sink: Sink
    ) -> None:
        window = Window(self._width(subject))

        async def play_cell(number: int, cell: Cell, openings: dict[str, Opening], worst: tuple[float, int]) -> None:
            await self._answer(cell, openings)
            await window.answered(size := sum(len(answer.text) for answer in cell.answers.values()))
            await self._assess(cell)
            window.leave(size)
            failures = cell.failures()
            allowance.give_back(*worst, deferred=DEFERRED in failures)
            self._unrun += NOT_RUN in failures
            stages[number] = _BEGUN if DEFERRED in failures else _ENDED
            if stages[number] == _ENDED:
                sink(cell)

        async with _Group() as group:
            for number, (seat, repeat) in enumerate(plan):
                cell = Cell(self.experiment, seat, subject, repeat)
                openings = {name: self._opening(cell, name) for name in self._arms}  # first, as it counts twins
                if stages[number] == _ENDED:
                    continue
                await window.enter()
                worst = self._worst(cell, openings)
                if self._unrun >= _UNRUN or not await allowance.take(*worst, begun=stages[number] == _BEGUN):
                    return
                group.create_task(play_cell(number, cell, openings, worst))

    def _width(self, subject: str) -> int:
        """Cells enough to fill the subject's slots with their slowest answers alone, and to have calls queued."""
        models = [arm.models[subject] for arm in self.experiment.arms.values() if not arm.column]
        slots = max((model.concurrency or 100 for model in models), default=100)
        return max(8, slots if len(models) > 1 else 2 * slots)

    def _worst(self, cell: Cell, openings: dict[str, Opening]) -> tuple[float, int]:
        """About the most that a cell can cost, and its calls. The cap itself rests on each call's own worst case."""
        experiment, budget = self.experiment, self.source.budget
        if not budget.limited:
            return 0, 0
        requests = [request for request, _, _ in openings.values() if isinstance(request, Request)]
        size = max((sum(len(message["content"]) for message in request.messages) for request in requests), default=0)
        judged = len(experiment.treatments) * (1 + (experiment.orders == "both")) or len(experiment.arms)
        models = [request.model for request in requests] * max(1, len(cell.seat.task.turns))
        models += self._judges[cell.subject] * judged
        for grader in experiment.graders.values():
            models += experiment.outsiders(grader.models, cell.subject)[:1] * len(experiment.arms)
        return sum(budget.worst(model, size) for model in models), len(models)

    async def _answer(self, cell: Cell, openings: dict[str, Opening]) -> None:
        answers = await _all([self._converse(cell, *opening) for opening in openings.values()])
        cell.answers = dict(zip(openings, answers, strict=True))
        # A stored answer is not compared with one from a newer model that goes by the same name.
        answered = {name: a.calls[0] for name, a in cell.answers.items() if a.calls and a.calls[0].version}
        if len({call.version for call in answered.values()}) > 1:
            models = {name: self.experiment.arms[name].models[cell.subject].id for name in answered}
            newest = {models[name]: call for name, call in sorted(answered.items(), key=lambda item: item[1].id or 0)}
            for name, call in answered.items():
                if call.version != newest[models[name]].version and call.run != self.draws.run:
                    cell.answers[name] = await self._converse(cell, *openings[name], fresh=True)

    def _opening(self, cell: Cell, name: str) -> Opening:
        arm, task = self.experiment.arms[name], cell.seat.task
        if self.given and name == CONTROL:
            return self.given(cell.seat, cell.subject, cell.repeat), "", ""
        if arm.column:
            text = task.value(arm.column) or ""
            tag = digest(task.id, arm.column, cell.subject, cell.repeat)
            return Answer(tag, [text], text, failure=None if text.strip() else "empty-cell"), "", ""
        model = arm.models[cell.subject]
        request = Request(model, arm.opening(task, self.experiment.columns))
        key = self.source.key(request)
        # Identical arms, or identical tasks, make identical requests, and each must get an answer of its own.
        twin = hash((key, cell.subject, cell.repeat))
        self._asked[twin] += 1
        borrowed = f"_{digest(cell.subject, length=4)}" if model.id != cell.subject else ""
        return request, key, f"{cell.repeat}_{self._asked[twin]}{borrowed}"

    async def _converse(
        self, cell: Cell, request: Request | Answer, key: str, draw: str, fresh: bool = False
    ) -> Answer:
        if isinstance(request, Answer):
            return request
        draws = replace(self.draws, fresh=True) if fresh else self.draws
        answer, turns = Answer(f"{key[:10]}{draw}"), cell.seat.task.turns
        for turn in [*turns[1:], None]:
            call, text = await self.source.ask(request, draw, draws, key=key)
            answer.calls.append(call)
            if text is None:
                answer.failure, answer.detail = call.failure, call.detail
                return answer
            answer.replies.append(text)
            if turn is not None:
                said = [{"role": "assistant", "content": text}, {"role": "user", "content": turn}]
                request, key, draw = replace(request, messages=[*request.messages, *said]), "", digest(answer.tag)
        # The transcript holds the task's own turns, and never the arm's wording of them.
        exchanges = (f"User: {turn}\n\nAssistant: {reply}" for turn, reply in zip(turns, answer.replies, strict=True))
        answer.text = "\n\n".join(exchanges) if len(turns) > 1 else answer.replies[0]
        return answer

    async def _ask(self, request: Request, draw: str, read: Callable[[str], Any]) -> Outcome:
        return await self.source.ask(request, draw, self.draws, read)

    async def _assess(self, cell: Cell) -> None:
        experiment, task = self.experiment, cell.seat.task
        present = {name: answer for name, answer in cell.answers.items() if not answer.failure}
        for answer in present.values():
            if checked := grades.check(answer.replies, (task.checks, self._checks), experiment.refusal):
                answer.grades.append(checked)
        if experiment.graders:
            await _all([self._grade(cell, answer) for answer in present.values()])
        if self.brief:
            await self._judge(cell, present, self.brief)
            for name, answer in present.items() if task.expected_behavior else ():
                if readings := cell.readings(name):
                    answer.grades.append(grades.expectations(task, readings))
                else:
                    answer.grades = [grade for grade in answer.grades if not grade.passed]  # a pass is not yet known

    async def _grade(self, cell: Cell, answer: Answer) -> None:
        asked = []
        for name, grader in self.experiment.graders.items():
            if self.run_functions or not grader.function:
                model = next(iter(self.experiment.outsiders(grader.models, cell.subject)), None)
                about = cell.seat.task, answer.text, digest(answer.tag, name), self.source.folder
                asked.append(grades.grade(self._ask, name, grader, model, *about))
        answer.grades += await _all(asked)

    async def _judge(self, cell: Cell, present: dict[str, Answer], brief: Brief) -> None:
        experiment, task = self.experiment, cell.seat.task
        if not experiment.compare:
            groups, orders = {name: [name] for name in present}, [""]
        else:
            groups = {name: [CONTROL, name] for name in experiment.treatments if {CONTROL, name} <= present.keys()}
            one = cell.seat.first(experiment.seed, cell.subject, cell.repeat)
            orders = ["control", "treatment"] if experiment.orders == "both" else [one]

        async def by(judge: Model) -> list[tuple[str, Judgment]]:
            if not by_probability(judge):
                jobs = [
                    (name, [present[arm] for arm in arms], first) for name, arms in groups.items() for first in orders
                ]
                asked = [
                    judge_together(
                        self._ask, brief, judge, task, [a.text for a in sides], [a.tag for a in sides], first
                    )
                    for _, sides, first in jobs
                ]
                return [(job[0], judgment) for job, judgment in zip(jobs, await _all(asked), strict=True)]
            needed = sorted({arm for arms in groups.values() for arm in arms})
            marked = await _all(
                [mark_alone(self._ask, brief, judge, task, present[a].text, digest(present[a].tag)) for a in needed]
            )
            alone = dict(zip(needed, marked, strict=True))
            return [(name, Judgment.joined([alone[arm] for arm in arms])) for name, arms in groups.items()]

        for found in await _all([by(judge) for judge in self._judges[cell.subject]]):
            for name, judgment in found:
                cell.judgments.setdefault(name, []).append(judgment)


class _Group(asyncio.TaskGroup):
    """A task group that raises its first error as it is."""

    async def __aexit__(self, *raised: Any) -> None:
        try:
            await super().__aexit__(*raised)
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from None


async def _all(work: Sequence[Awaitable[T]]) -> list[T]:
    """Each result, in order. An error in one cancels the rest, so that nothing goes on spending."""
    if len(work) == 1:
        return [await work[0]]
    async with _Group() as group:
        tasks = [group.create_task(job) for job in work]  # type: ignore[arg-type, var-annotated]
    return [task.result() for task in tasks]
