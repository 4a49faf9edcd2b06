"""The search for a shorter prompt: drop halves, then quarters, each on only as many tasks as the decision takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from abjudge.analysis.frame import both_known, by_task
from abjudge.experiment.arms import CONTROL, Arm
from abjudge.experiment.template import variables
from abjudge.judging.blind import fence
from abjudge.models.types import Model, Request
from abjudge.result import Candidate, Section
from abjudge.stats.estimates import mean_margin
from abjudge.store.ledger import Draws
from abjudge.studies.confirm import Fixtures
from abjudge.studies.job import Job
from abjudge.studies.order import Seat
from abjudge.studies.run import Margins
from abjudge.studies.sections import Sections
from abjudge.studies.source_run import SourceRun

_FIRST_LOOK = 20  # tasks, doubled until the decision is clear
# A cut is taken once it surely keeps more than _SURELY_MORE of the effect, and refused once it surely keeps less than
# _SURELY_LESS. If the tasks run out first, the estimate decides at _MIDWAY. The confirmation has the last word.
_SURELY_MORE, _MIDWAY, _SURELY_LESS = 0.6, 0.75, 0.9
_DISTIL = (
    "Here are instructions for a language model:\n{}\n\nRewrite them as {} that would have the same effect on its"
    " answers. Address the model directly, and reply with nothing else."
)


async def broken_by(job: Job, source: SourceRun, short: Arm, draws: Draws) -> list[str]:
    """The ids of the checked or high-risk tasks on which `short` is confirmed to do worse than the full prompt."""
    experiment = source.experiment
    guards = [seat for seat in source.seats if seat.task.high_risk or experiment.can_fail(seat.task)]
    if not guards:
        return []
    against_full = experiment.varied(arms={CONTROL: experiment.arms[source.arm], "short": short})
    if not any(seat.task.high_risk or seat.task.expected_behavior for seat in guards):
        against_full = against_full.varied(judges=[], rubric=None)
    fixtures = Fixtures(job, against_full)
    await job.play("Checking the safeguards", fixtures, experiment=against_full, seats=guards, draws=draws)
    await fixtures.confirm("s")
    return sorted({fixture.seat.task.id for fixture in fixtures.all.values() if fixture.regressed or fixture.lost})


@dataclass
class Search:
    job: Job
    source: SourceRun
    slot: str
    sections: Sections
    seats: Sequence[Seat]  # the tasks that the search may see
    draws: Draws
    tried: dict[str, Candidate] = field(default_factory=dict)  # by text
    roles: dict[int, str] = field(default_factory=dict)
    used: int = 0  # how many of the seats any prompt was tried on

    async def shortest(self, writer: Model | None) -> str:
        self.kept = set(range(len(self.sections.texts)))
        await self._prune(sorted(self.kept - self.sections.pinned))
        # A section that was kept by bad luck gets a second try, against what is left by now.
        for number in sorted(self.kept - self.sections.pinned):
            await self._prune([number])
        best = self.sections.joined(self.kept)
        for length in ("one sentence", "two sentences") if writer else ():
            assert writer
            text = await self._distilled(writer, length)
            if text and len(text) < len(best) and (await self._try(text, f"distilled to {length}")).kept:
                return text
        return best

    def described(self) -> list[Section]:
        roles = self.roles | dict.fromkeys(self.sections.pinned, "pinned")
        return [
            Section.model_validate({"text": text, "role": roles.get(number, "not tested")})
            for number, text in enumerate(self.sections.texts)
        ]

    async def _prune(self, group: list[int]) -> None:
        """Sections that work only together all stay, since dropping any group that holds one of them fails."""
        if not group or self.job.engine.stop_reason:
            return
        rest = sorted(self.kept - set(group))
        label = f"section{'s' * (len(rest) > 1)} {', '.join(str(number + 1) for number in rest)}"
        candidate = await self._try(self.sections.joined(rest), label) if rest else None
        if candidate and candidate.kept:
            self.kept -= set(group)
            self.roles |= dict.fromkeys(group, "no effect seen on these tasks")
        elif len(group) == 1:
            self.roles[group[0]] = "guards a check" if candidate and candidate.note else "carries the effect"
        else:
            await self._prune(group[: len(group) // 2])
            await self._prune(group[len(group) // 2 :])

    async def _try(self, text: str, label: str) -> Candidate:
        if text not in self.tried:
            short = self.source.experiment.arms[self.source.arm].reworded(**{self.slot: text})
            kept, tasks, retained = await self._keeps_effect(short, label)
            broken = await broken_by(self.job, self.source, short, self.draws) if kept else []
            note = f"breaks {', '.join(broken[:5])}" if broken else None
            self.tried[text] = Candidate(
                label=label, chars=len(text), tasks=tasks, retained=retained, kept=kept and not broken, note=note
            )
        return self.tried[text]

    async def _keeps_effect(self, short: Arm, label: str) -> tuple[bool, int, float | None]:
        name = self.source.free_name("short")
        experiment = self.source.against_control(**{name: short})
        seen, done = Margins(experiment, self.seats[-1].place + 1), 0
        while True:
            seats = self.seats[done : (done := max(_FIRST_LOOK, 2 * done))]
            await self.job.play(f"Trying {label}", seen, experiment=experiment, seats=seats, draws=self.draws)
            self.used = max(self.used, min(done, len(self.seats)))
            cut, full = both_known(by_task(seen.margins[name]), by_task(seen.margins[self.source.arm]))
            share = float(cut.mean() / full.mean()) if full.size and full.mean() > 0 else None
            more, less = mean_margin(cut - _SURELY_MORE * full, 0.04), mean_margin(cut - _SURELY_LESS * full, 0.02)
            enough = share is not None and share >= _MIDWAY
            clear = (enough and more and more.low > 0) or (not enough and less and less.high < 0)
            if clear or done >= len(self.seats) or self.job.engine.stop_reason:
                return enough, len(cut), share

    async def _distilled(self, writer: Model, length: str) -> str | None:
        """The pinned sections, then the writer's gist of the rest."""
        free = self.sections.joined(set(range(len(self.sections.texts))) - self.sections.pinned)
        request = Request(writer, [{"role": "user", "content": _DISTIL.format(fence("instructions", free), length)}])
        ((call, gist),) = await self.job.engine.ask_all([(request, "0", self.draws, None)])
        if gist is None or call.stop != "complete" or variables(gist):
            return None
        return "\n\n".join(filter(None, [self.sections.joined(self.sections.pinned), gist.strip()]))
