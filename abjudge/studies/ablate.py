"""`ablate`: find a shorter prompt, or take a given one, and measure how much of the effect it keeps."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abjudge.analysis import words
from abjudge.analysis.comparisons import interval, robust_verdict
from abjudge.analysis.frame import both_known, by_task
from abjudge.content import write_whole
from abjudge.errors import InputError
from abjudge.experiment import coherence
from abjudge.experiment.arms import CONTROL, Arm
from abjudge.experiment.files import read_text
from abjudge.result import ALL, Ablation, Result
from abjudge.stats import estimates, planning
from abjudge.store.ledger import Draws
from abjudge.studies.order import Seat
from abjudge.studies.run import Margins
from abjudge.studies.search import Search, broken_by
from abjudge.studies.sections import Sections, Split, slot_of
from abjudge.studies.session import Session
from abjudge.studies.source_run import SourceRun

log = logging.getLogger(__name__)
KEEP = 0.8
_MOST_REPEATS, _MOST_CONTROLS, _MOST_SEARCHED = 3, 30, 150
_COMPARISON_SHARE = 0.6


@dataclass(frozen=True)
class Wishes:
    short: str | Path | None = None  # an arm of the run, or a file
    search: bool = False  # even where the run has a shorter arm
    pin: Sequence[str] = ()
    split: Split | None = None
    keep: float = KEEP
    repeats: int | None = None
    out: str | Path | None = None


class Plan:
    """What an ablation will do, worked out before anything is spent."""

    def __init__(self, source: SourceRun, wishes: Wishes) -> None:
        if not 0 < wishes.keep < 1:
            raise InputError("--keep is the share of the effect to keep, between 0 and 1, such as 0.8.")
        self.source, self.wishes, experiment = source, wishes, source.experiment
        self.full = experiment.arms[source.arm]
        if not (slot := slot_of(self.full, experiment.arms[CONTROL])):
            raise InputError(f"The arm {source.arm} has no prompt of its own to shorten. Name another with --arm.")
        self.slot, self.text = slot, str(getattr(self.full, slot))
        self.sections = Sections.of(self.text, [*self.full.pin, *wishes.pin], wishes.split)
        self.given = self._given()
        self.pointless = source.row.verdict != "better"
        self.needed = 0
        if not self.pointless:
            self.needed = planning.tasks_for_non_inferiority(source.row.margin or 0, source.spread, wishes.keep)
        targets = source.targets
        self.searched = [] if self.given else targets[: min(len(targets) // 2, _MOST_SEARCHED)]
        self.leave_out(len(self.searched))

    def leave_out(self, used: int) -> None:
        """Size the comparison, on the target tasks beyond the first `used`, which a search has seen."""
        experiment, rest = self.source.experiment, self.source.targets[used:]
        self.confirming = rest if self.given else rest[: max(30, round(1.25 * self.needed))]
        # Repeats are bought only where a few would bring the answer within reach.
        wanted, most = round(self.needed / len(self.confirming)), _MOST_REPEATS
        if not self.given:
            # A search and its comparison (five calls a task) stay under half the cost of leaving out each section.
            half = len(self.sections.texts) * len(self.source.targets)
            most = min(most, int(_COMPARISON_SHARE * half / (5 * len(self.confirming))))
        self.repeats = self.wishes.repeats or experiment.repeats * (wanted if 1 <= wanted <= most else 1)

    def _given(self) -> tuple[str, Arm] | None:
        """The short version, by name: the one asked for, or else an arm that is the full one but for being shorter."""
        source, short = self.source, self.wishes.short
        others = {name: arm for name, arm in source.experiment.arms.items() if name not in (CONTROL, source.arm)}
        if short is None:
            halves = [
                (name, arm)
                for name, arm in others.items()
                if arm.models == self.full.models and 0 < len(arm.text) <= len(self.full.text) / 2
            ]
            return None if self.wishes.search else min(halves, key=lambda item: len(item[1].text), default=None)
        if str(short) in others:
            return str(short), others[str(short)]
        if not (text := read_text(Path(short)).strip()):
            raise InputError(f"{short} is empty. Write the short prompt in it.")
        name, arm = source.free_name("short"), self.full.reworded(**{self.slot: text})
        if problems := coherence.problems(source.against_control(**{name: arm}), source.setup.tasks, str(short)):
            raise InputError(*problems)
        return name, arm

    def announcement(self) -> str:
        if self.pointless:
            return (
                f"There is nothing to ablate: {self.source.arm} is"
                f" {self.source.row.verdict} on target tasks, not better."
            )
        have = f"{len(self.confirming):,} tasks" + f", {self.repeats} times each" * (self.repeats > 1)
        if self.searched:
            have = f"at least {have}, after a search of {len(self.sections.texts)} sections on the others"
        if self.needed > 2 * len(self.confirming) * self.repeats / self.source.experiment.repeats:
            have += ", so expect it to end unconfirmed unless you add tasks or --repeats"
        return (
            f"Showing that a short prompt keeps {self.wishes.keep:.0%} of the effect takes about {self.needed:,} tasks."
            f" The comparison has {have}. In all it takes about {self.calls():,} calls, less any that are stored."
        )

    def calls(self) -> int:
        """A rough count. A search tries about two prompts a halving, each on about 40 tasks."""
        experiment = self.source.experiment
        orders = 2 if experiment.orders == "both" else 1
        verdicts = orders * len(experiment.outsiders(experiment.judges, experiment.subjects[0]))
        tries = 2 * len(self.sections.texts).bit_length() * min(40, len(self.searched)) * experiment.repeats
        compared = len(self.seats()) * self.repeats
        return len(experiment.subjects) * (tries * (1 + verdicts) + compared * (3 + 2 * verdicts))

    def seats(self) -> list[Seat]:
        """For the comparison: its target tasks first, then negative controls."""
        controls = [seat for seat in self.source.seats if self.source.frame.negative[seat.place]]
        return [*self.confirming, *controls[: None if self.given else _MOST_CONTROLS]]

    def described(self, outcome: str, **facts: Any) -> Ablation:
        about = {
            "source_run": self.source.run.id,
            "arm": self.source.arm,
            "full_chars": len(self.text),
            "keep": self.wishes.keep,
        }
        return Ablation.model_validate(about | {"outcome": outcome, "tasks_needed": self.needed or None} | facts)


async def ablate(session: Session, plan: Plan, draws: Draws | None = None) -> Result:
    """`draws` are those of the source run, where it is still open."""
    source = plan.source
    if plan.pointless:
        return _without_a_run(session, plan, "nothing-to-ablate", note=plan.announcement())
    log.info(plan.announcement())
    if plan.given:
        return await _compare(session, plan, *plan.given, draws)
    setup, seats = source.narrowed(source.against_control(), plan.searched)
    async with session.job(setup, "search", plan.sections.texts, parent=source.run.id, seats=seats) as job:
        search = Search(job, source, plan.slot, plan.sections, plan.searched, draws or job.draws())
        shortest = await search.shortest(source.experiment.author)
        searched = {"sections": search.described(), "candidates": list(search.tried.values())}
    plan.leave_out(search.used)
    if job.status == "incomplete":
        return _without_a_run(session, plan, "unfinished", note="The search did not finish.", **searched)
    if shortest == plan.text:
        note = f"No shorter prompt was found that keeps the effect of {source.arm}."
        return _without_a_run(session, plan, "nothing-to-cut", note=note, shortest=shortest, **searched)
    return await _compare(
        session, plan, source.free_name("short"), plan.full.reworded(**{plan.slot: shortest}), draws, **searched
    )


def _without_a_run(session: Session, plan: Plan, outcome: str, **facts: Any) -> Result:
    """The source run's result, with what the ablation found and spent."""
    tally, stopped = session.engine.tally, outcome == "unfinished"
    changes = {
        "kind": "ablate",
        "ablation": plan.described(outcome, **facts),
        "gate": None,
        "study": None,
        "report": None,
    }
    changes |= {"calls": tally.calls(), "cost_usd": tally.cost, "stop_reason": session.engine.stop_reason}
    result = plan.source.result.model_copy(update=changes | ({"status": "incomplete"} if stopped else {}))
    result.summary = words.summary(result)
    return result


async def _compare(session: Session, plan: Plan, name: str, short: Arm, draws: Draws | None, **searched: Any) -> Result:
    source, keep = plan.source, plan.wishes.keep
    experiment = source.against_control(**{name: short}).varied(repeats=plan.repeats)
    setup, seats = source.narrowed(experiment, plan.seats())
    async with session.job(setup, "ablate", keep, parent=source.run.id, seats=seats, whole=True) as job:
        seen, shared = Margins(experiment, len(seats)), draws or job.draws()
        # A searched prompt is confirmed on tasks, and answers, that had no part in choosing it.
        await job.play("Comparing the two prompts", job.record, seen, draws=shared if plan.given else job.draws("c"))
        broken = await broken_by(job, source, short, shared) if plan.given else []
        cut, full = (seen.margins[arm][: len(plan.confirming)] for arm in (name, source.arm))
        retained = estimates.retained(*both_known(by_task(cut), by_task(full)))
        holds = (
            retained is not None
            and retained.low > keep
            and robust_verdict(cut - keep * full, 0, estimates.ALPHA)[0] == "better"
        )
        text = getattr(short, plan.slot) or short.text
        file = write_whole(Path(plan.wishes.out or job.run.report.with_name(f"{job.run.id}-shortest.md")), [text, "\n"])
        ablation = plan.described(
            "confirmed" if holds and not broken else "unconfirmed",
            note=_doubt(plan, retained, broken) if broken or not holds else None,
            shortest=text,
            short_arm=name,
            file=str(file),
            retained=retained.value if retained else None,
            retained_ci=interval(retained),
            non_inferior=holds,
            broken=broken,
            **_savings(session.so_far(job), source.arm, name),
            **searched,
        )
        job.note(ablation=ablation.model_dump())
    return session.result(job.run)


def _doubt(plan: Plan, retained: estimates.Estimate | None, broken: list[str]) -> str:
    if broken:
        return f"it breaks {words.listed(broken)}."
    if retained is None:
        return (
            f"{plan.source.arm} itself shows too weak an effect on these {len(plan.confirming)}"
            f" tasks for a share to be estimated."
        )
    if retained.high < plan.wishes.keep:
        return f"it is shown to keep less than {plan.wishes.keep:.0%}."
    return (
        f"it is not shown to keep {plan.wishes.keep:.0%}, which takes about {plan.needed:,}"
        f" tasks; this had {len(plan.confirming)}."
    )


def _savings(result: Result, full: str, short: str) -> dict[str, float]:
    long, brief = (next(arm for arm in result.arms if (arm.arm, arm.subject) == (name, ALL)) for name in (full, short))
    saved = {}
    if long.mean_input_tokens is not None and brief.mean_input_tokens is not None:
        tokens = [(arm.mean_input_tokens or 0) + (arm.mean_output_tokens or 0) for arm in (long, brief)]
        saved["tokens_saved_per_1000"] = 1000 * (tokens[0] - tokens[1])
    if long.cost_usd is not None and brief.cost_usd is not None and long.answers and brief.answers:
        saved["usd_saved_per_1000"] = 1000 * (long.cost_usd / long.answers - brief.cost_usd / brief.answers)
    return saved
