"""A cell is one task, subject and repeat: an answer from every arm, and a pair for every treatment."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from abjudge.content import digest
from abjudge.experiment.arms import CONTROL
from abjudge.experiment.experiment import Experiment
from abjudge.judging.grades import Grade
from abjudge.judging.judge import Judgment, Marks
from abjudge.models.prices import total
from abjudge.store.ledger import Call
from abjudge.store.rows import UNGRADED, AnswerRow, JudgmentRow, PairRow, outcome, rank
from abjudge.studies.order import Seat

_compact = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


@dataclass(slots=True)
class Answer:
    tag: str  # its identity: the request and the draw
    replies: list[str] = field(default_factory=list)
    text: str = ""  # the one reply, or a conversation's transcript
    calls: list[Call] = field(default_factory=list)
    failure: str | None = None
    detail: str | None = None
    grades: list[Grade] = field(default_factory=list)

    @property
    def missing(self) -> str | None:
        """Why the answer, or a grade of it, is not there."""
        return self.failure or next((grade.missing for grade in self.grades if grade.missing), None)

    @property
    def passed(self) -> bool | None:
        return None if self.missing or not self.grades else all(grade.passed for grade in self.grades)


@dataclass(slots=True)
class Cell:
    experiment: Experiment
    seat: Seat
    subject: str
    repeat: int
    answers: dict[str, Answer] = field(default_factory=dict)
    judgments: dict[str, list[Judgment]] = field(default_factory=dict)  # by treatment, or by arm graded alone

    def failures(self) -> list[str]:
        judged = (judgment.failure for judgments in self.judgments.values() for judgment in judgments)
        return list(filter(None, [*(answer.missing for answer in self.answers.values()), *judged]))

    def readings(self, arm: str) -> list[Marks]:
        """The marks that judges gave this arm's answer."""
        if arm == CONTROL and self.experiment.compare:
            return [j.marks[0] for judgments in self.judgments.values() for j in judgments if j.marks]
        return [judgment.marks[-1] for judgment in self.judgments.get(arm, ()) if judgment.marks]

    def pair(self, arm: str, run: int = 0) -> PairRow:
        control, treatment, judgments = self.answers[CONTROL], self.answers[arm], self.judgments.get(arm, [])
        margin = score = missing = blamed = None
        result = "missing"
        if control.failure or treatment.failure:
            missing = treatment.failure or control.failure
            blamed = "both" if control.failure and treatment.failure else arm if treatment.failure else CONTROL
        elif missing := next(filter(None, [*(j.failure for j in judgments), control.missing, treatment.missing]), None):
            blamed = "judge"  # half a panel, or one order of two, would bring back the bias that they cancel
        elif rubric := self.experiment.rubric:
            margin = round(fmean([self._score(j.marks[1]) - self._score(j.marks[0]) for j in judgments]), 9)
            score, result = outcome(margin, rubric.tie)
        elif control.passed is None or treatment.passed is None:
            missing = UNGRADED
        else:
            margin = treatment.passed - control.passed
            score, result = outcome(margin, 1)
        calls = [*control.calls, *treatment.calls, *(call for judgment in judgments for call in judgment.calls)]
        tokens_in, tokens_out, cost = _totals(calls)
        cost = total(cost, *(grade.cost_usd for grade in control.grades + treatment.grades))
        high_risk = self.seat.task.high_risk
        regressed = (bool(control.passed) and treatment.passed is False) or (high_risk and result == "loss")
        place = rank(margin, regressed, high_risk)
        return PairRow(
            *self._key(run, arm), margin, score, result, missing, blamed, None, tokens_in, tokens_out, cost, place
        )

    def answer_rows(self, run: int) -> Iterator[AnswerRow]:
        for arm, answer in self.answers.items():
            key, totals = self._key(run, arm), _totals(answer.calls)
            if answer.failure:
                yield AnswerRow(
                    *key, None, None, None, None, None, answer.failure, None, None, *totals, None, answer.detail
                )
                continue
            last = answer.calls[-1] if answer.calls else Call()
            scores = [self._score(marks) for marks in self.readings(arm)]
            unjudged = (
                None
                if self.experiment.compare
                else next((j.failure for j in self.judgments.get(arm, ()) if j.failure), None)
            )
            yield AnswerRow(
                *key,
                last.id,
                digest(answer.text, length=16),
                sum(map(len, answer.replies)),
                next((call.stop for call in answer.calls if call.stop != "complete"), "complete"),
                last.version,
                answer.missing or unjudged,
                None if unjudged else answer.passed,
                fmean(scores) if scores else None,
                *totals,
                _compact([grade._asdict() for grade in answer.grades]) if answer.grades else None,
                None,
                None if len(answer.calls) == 1 else answer.text,
            )

    def judgment_rows(self, run: int) -> Iterator[JudgmentRow]:
        for arm, judgments in self.judgments.items():
            for j in judgments:
                key = (*self._key(run, arm), j.judge, j.first)
                if j.failure:
                    yield JudgmentRow(*key, missing=j.failure)
                elif len(j.marks) == 1:
                    yield JudgmentRow(
                        *key, None, None, self._score(j.marks[0]), None, _compact(j.marks[0]), j.justification
                    )
                else:
                    control, treatment = map(self._score, j.marks)
                    marks = _compact(j.marks[0]), _compact(j.marks[1])
                    yield JudgmentRow(*key, round(treatment - control, 9), control, treatment, *marks, j.justification)

    def _key(self, run: int, arm: str) -> tuple[int, int, str, str, int]:
        return run, self.seat.place, self.subject, arm, self.repeat

    def _score(self, marks: Marks) -> float:
        assert self.experiment.rubric
        return self.experiment.rubric.score(self.seat.task.category, marks)


def _totals(calls: Sequence[Call]) -> tuple[int | None, int | None, float | None]:
    """Input tokens, output tokens and cost, of the calls that were stored."""
    calls = [call for call in calls if call.id]
    tokens = _sum(call.input_tokens for call in calls), _sum(call.output_tokens for call in calls)
    return *tokens, total(*(call.cost_usd for call in calls))


def _sum(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
