"""Playing an experiment's cells through a source of calls: answers, then grades and blind verdicts."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from abjudge.content import digest
from abjudge.engine.batch import DEFERRED
from abjudge.engine.source import Outcome, Source
from abjudge.experiment.arms import CONTROL
from abjudge.experiment.experiment import Experiment
from abjudge.experiment.tasks import parse_checks
from abjudge.judging import grades
from abjudge.judging.blind import Brief
from abjudge.judging.judge import Judgment, by_probability, judge_together, mark_alone
from abjudge.models.types import Request
from abjudge.store.ledger import Draws
from abjudge.studies.cell import Answer, Cell
from abjudge.studies.order import Seat

T = TypeVar("T")
Sink = Callable[[Cell], None]
Given = Callable[[Seat, str, int], Answer]  # the control's answer for a seat, subject and repeat

# Answers run ahead of a slow judge, but only so far.
_OPEN_CELLS = 2000
_HELD_CHARS = 10_000_000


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
        self._ended: set[int] = set()
        self._promised = 0.0, 0  # the worst cost, and the calls, of the open cells
        self._room = asyncio.Event()

    async def play(self, seats: Sequence[Seat], sink: Sink, repeats: Iterable[int] = ()) -> None:
        """Give `sink` each cell once, as it ends. In batch mode the cells are played over until none is waiting."""
        repeats = list(repeats) or list(range(self.experiment.repeats))
        models = self.experiment.called()
        await self.source.deliver(models)
        while True:
            self._asked.clear()
            self._promised = 0.0, 0
            await _all([self._play_subject(subject, seats, repeats, sink) for subject in self.experiment.subjects])
            if not await self.source.deliver(models):
                return

    async def _play_subject(self, subject: str, seats: Sequence[Seat], repeats: list[int], sink: Sink) -> None:
        arms = [arm.models[subject] for arm in self.experiment.arms.values()]
        # Twice what fills the model's slots, so that a cell's slowest answer leaves none idle.
        width = max(8, 2 * max(model.concurrency or 100 for model in arms))
        budget, answering, held, opened = self.source.budget, 0, 0, 0
        cost, calls = self._worst_cell(subject) if budget.limited else (0.0, 0)

        async def play_cell(cell: Cell) -> None:
            nonlocal answering, held, opened
            await self._answer(cell)
            answering, held = answering - 1, held + (size := sum(len(a.text) for a in cell.answers.values()))
            self._room.set()
            await self._assess(cell)
            held, opened = held - size, opened - 1
            if DEFERRED not in cell.failures():
                self._promise(-cost, -calls)
                if (name := hash((cell.seat.place, subject, cell.repeat))) not in self._ended:
                    self._ended.add(name)
                    sink(cell)
            self._room.set()

        def affordable() -> bool:
            # Under a cap, a cell starts only if it can also be judged: answers alone would give no result.
            return not self._promised[1] or budget.covers(self._promised[0] + cost, self._promised[1] + calls)

        async with _Group() as group:
            for cell in (Cell(self.experiment, seat, subject, repeat) for seat in seats for repeat in repeats):
                while (
                    answering >= width
                    or opened >= max(_OPEN_CELLS, 2 * width)
                    or held > _HELD_CHARS
                    or not affordable()
                ):
                    if not opened and self.source.waiting:
                        return  # the budget is tied up in a batch
                    self._room.clear()
                    await self._room.wait()
                if self.source.stop_reason:
                    return
                answering, opened = answering + 1, opened + 1
                self._promise(cost, calls)
                group.create_task(play_cell(cell))

    def _promise(self, cost: float, calls: int) -> None:
        self._promised = self._promised[0] + cost, self._promised[1] + calls

    def _worst_cell(self, subject: str) -> tuple[float, int]:
        experiment = self.experiment
        models = [arm.models[subject] for arm in experiment.arms.values() if not arm.column]
        judged = len(experiment.treatments) * (1 + (experiment.orders == "both")) or len(experiment.arms)
        models += self._judges[subject] * judged
        for grader in experiment.graders.values():
            models += experiment.outsiders(grader.models, subject)[:1] * len(experiment.arms)
        return sum(self.source.budget.worst(model, 0) for model in models), len(models)

    async def _answer(self, cell: Cell) -> None:
        openings = {name: self._opening(cell, name) for name in self._arms}
        cell.answers = dict(
            zip(self._arms, await _all([self._converse(cell, *o) for o in openings.values()]), strict=True)
        )
        # A stored answer is not compared with one from a newer model that goes by the same name.
        answered = {name: a.calls[0] for name, a in cell.answers.items() if a.calls and a.calls[0].version}
        if len({call.version for call in answered.values()}) > 1:
            models = {name: self.experiment.arms[name].models[cell.subject].id for name in answered}
            newest = {models[name]: call for name, call in sorted(answered.items(), key=lambda item: item[1].id or 0)}
            for name, call in answered.items():
                if call.version != newest[models[name]].version and call.run != self.draws.run:
                    cell.answers[name] = await self._converse(cell, *openings[name], fresh=True)

    def _opening(self, cell: Cell, name: str) -> tuple[Request | Answer, str, str]:
        """An arm's first request, with its key and draw; or its answer, where no model is asked."""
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

        async def by(judge: Any) -> list[tuple[str, Judgment]]:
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
