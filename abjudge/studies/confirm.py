"""Telling a regression from chance, by asking both arms again. The gate and ablation share this."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from abjudge.experiment.arms import CONTROL
from abjudge.experiment.experiment import Experiment
from abjudge.judging.grades import Grade
from abjudge.stats.contrasts import fisher_less
from abjudge.stats.estimates import mean_margin
from abjudge.studies.cell import Cell
from abjudge.studies.job import Job
from abjudge.studies.order import Seat

DRAWS = 6  # fresh answers from each arm, each round
LEVEL = 0.01  # one-sided, shared among the suspects
_HOPELESS = 0.3  # a p-value above which further rounds are not worth buying


@dataclass(slots=True)
class Evidence:
    control: list[bool] = field(default_factory=list)
    treatment: list[bool] = field(default_factory=list)
    margins: list[float] = field(default_factory=list)  # the judges'

    @property
    def change(self) -> float:
        """The treatment's pass rate less the control's."""
        return fmean(self.treatment) - fmean(self.control) if self.treatment and self.control else 0

    def p_fewer_passes(self) -> float:
        return fisher_less(sum(self.treatment), len(self.treatment), sum(self.control), len(self.control))

    def scores_lower(self, tie: float) -> bool:
        return bool(self.margins) and fmean(self.margins) <= -max(tie, 1e-9)


@dataclass(slots=True)
class Fixture:
    """One task under one subject and treatment."""

    seat: Seat
    subject: str
    arm: str
    first: Evidence = field(default_factory=Evidence)
    again: Evidence = field(default_factory=Evidence)  # only this decides, since the first picked the suspects
    rounds: int = 0
    differs: bool = False
    lost: str | None = None  # why the treatment alone has no answer
    failed: list[Grade] = field(default_factory=list)  # of the first answer that failed
    justification: str | None = None  # of the first verdict against the treatment
    regressed: bool = False

    def suspect(self, tie: float) -> bool:
        """For a high-risk fixture any failure will do, since the control may have failed by chance too."""
        troubled = self.first.scores_lower(tie) or not all(self.first.treatment)
        return self.first.change < 0 or (self.seat.task.high_risk and troubled)

    def p_worse(self, tie: float) -> float:
        judged = self.seat.task.high_risk and self.again.scores_lower(tie) and mean_margin(np.array(self.again.margins))
        return min(self.again.p_fewer_passes(), (judged.p or 0) / 2 if judged else 1)


class Fixtures:
    """A sink that keeps what each fixture did, without the answers' text."""

    def __init__(self, job: Job, experiment: Experiment) -> None:
        self.job, self.experiment = job, experiment
        self.all: dict[tuple[int, str, str], Fixture] = {}
        self._tie = experiment.rubric.tie if experiment.rubric else 0

    def __call__(self, cell: Cell) -> None:
        first = cell.repeat < self.experiment.repeats
        control = cell.answers[CONTROL] if cell.experiment.compare else None
        for arm in cell.experiment.treatments or cell.experiment.arms:
            fixture = self.all.setdefault((cell.seat.place, cell.subject, arm), Fixture(cell.seat, cell.subject, arm))
            answer, evidence = cell.answers[arm], fixture.first if first else fixture.again
            if answer.passed is not None:
                evidence.treatment.append(answer.passed)
                fixture.failed = fixture.failed or [grade for grade in answer.grades if not grade.passed]
            if control and control.passed is not None:
                evidence.control.append(control.passed)
            if control and cell.experiment.rubric and (margin := cell.pair(arm).margin) is not None:
                evidence.margins.append(margin)
                if margin < 0 and not fixture.justification:
                    fixture.justification = cell.judgments[arm][0].justification
            if first and answer.failure and not (control and control.failure):
                fixture.lost = f"{answer.failure}: {answer.detail}" if answer.detail else answer.failure
            fixture.differs |= control is not None and control.text != answer.text

    async def confirm(self, stream: str) -> list[Fixture]:
        """Ask the suspects again until each is confirmed or cleared, and return them."""
        suspects = undecided = [fixture for fixture in self.all.values() if fixture.suspect(self._tie)]
        # Capped, so that the rounds allowed can still confirm a fixture that always fails.
        level = LEVEL / min(max(len(suspects), 1), 9**self.experiment.gate.confirm_rounds)
        for number in range(self.experiment.gate.confirm_rounds):
            await self.ask_again(undecided, number, stream)
            for fixture in undecided:
                fixture.regressed = fixture.p_worse(self._tie) <= level
            undecided = [f for f in undecided if not f.regressed and f.p_worse(self._tie) < _HOPELESS]
        return suspects

    async def fail_more_together(self, suspects: list[Fixture], stream: str) -> bool:
        """Whether many small losses add up, where no single one is sure."""
        graded = [fixture for fixture in suspects if fixture.first.treatment]
        for number in range(self.experiment.gate.confirm_rounds):
            await self.ask_again(graded, number, stream)
            draws = (number + 1) * DRAWS  # as many from each, or those that were asked longest would weigh most
            control = [passed for fixture in graded for passed in fixture.again.control[:draws]]
            treatment = [passed for fixture in graded for passed in fixture.again.treatment[:draws]]
            if not LEVEL / 2 < (p := Evidence(control, treatment).p_fewer_passes()) < _HOPELESS:
                return p <= LEVEL / 2
        return False

    async def ask_again(self, fixtures: list[Fixture], number: int, stream: str) -> None:
        """Round `number`, for those that have not had it."""
        groups: defaultdict[tuple[str, str], list[Seat]] = defaultdict(list)
        for fixture in sorted(fixtures, key=lambda fixture: fixture.seat.place):
            if fixture.rounds == number:
                fixture.rounds += 1
                groups[fixture.subject, fixture.arm].append(fixture.seat)
        start, arms = self.experiment.repeats + number * DRAWS, self.experiment.arms
        for (subject, arm), seats in groups.items():
            pair = self.experiment.varied(
                subjects=[subject], arms={CONTROL: arms[CONTROL], arm: arms[arm]}, orders="both"
            )
            draws, repeats = self.job.draws(stream), range(start, start + DRAWS)
            await self.job.play("Asking again", self, experiment=pair, seats=seats, draws=draws, repeats=repeats)
