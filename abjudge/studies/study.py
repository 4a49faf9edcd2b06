"""`study`: the whole method, with each step taken only where the evidence gives it a point."""

import logging
from dataclasses import dataclass, field, replace

from abjudge.analysis import words
from abjudge.analysis.questions import answers
from abjudge.content import digest
from abjudge.engine.live import Engine
from abjudge.engine.tally import Tally
from abjudge.errors import InputError
from abjudge.experiment import coherence
from abjudge.experiment.arms import CONTROL
from abjudge.experiment.experiment import Setup
from abjudge.experiment.load import task_paths
from abjudge.experiment.task import Task
from abjudge.experiment.tasks import read_tasks
from abjudge.result import Estimate, Result, Step, Study
from abjudge.store import runs
from abjudge.studies import estimate as estimation
from abjudge.studies import placebo
from abjudge.studies.ablate import Plan, Wishes, ablate
from abjudge.studies.generate import Order, generate, orders_for
from abjudge.studies.job import Job
from abjudge.studies.replicate import TOP, replicate
from abjudge.studies.run import Stopping, play
from abjudge.studies.sections import slot_of
from abjudge.studies.session import Options, Session
from abjudge.studies.source_run import SourceRun

log = logging.getLogger(__name__)
_MUNDANE = "mundane"


@dataclass
class Preparation:
    """The task set, made fit to answer a study's questions."""

    setup: Setup
    steps: list[Step] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.setup.experiment.treatments:
            raise InputError("A study compares a prompt with a control. Add an arm besides [arms.control].")
        self.steps.append(self._add_controls())

    def _with(self, tasks: list[Task], negative: list[str]) -> Setup | None:
        """The set-up with these tasks too; None where it needs more of a task than an input."""
        experiment, taken = self.setup.experiment.varied(negative_controls=negative), {t.id for t in self.setup.tasks}
        tasks = [*self.setup.tasks, *(task for task in tasks if task.id not in taken)]
        gradable = experiment.judges or experiment.graders or experiment.checks
        return (
            replace(self.setup, experiment=experiment, tasks=tasks)
            if gradable and not coherence.problems(experiment, tasks, "")
            else None
        )

    def _add_controls(self) -> Step:
        name = "negative controls"
        if self.setup.experiment.negative_controls:
            return Step(name=name, skipped="the experiment has its own")
        bank = read_tasks(task_paths([f"builtin:{_MUNDANE}"], self.setup.folder)).tasks[
            : max(10, len(self.setup.tasks) // 4)
        ]
        # A category of the user's by that name stays theirs, and a target.
        category = "everyday-control" if any(t.category.casefold() == _MUNDANE for t in self.setup.tasks) else _MUNDANE
        if not (setup := self._with([replace(t, id=f"builtin-{t.id}", category=category) for t in bank], [category])):
            return Step(name=name, skipped="the built-in ones lack the columns or checks that this experiment needs")
        self.setup = setup
        return Step(name=name, summary=f"Added {len(bank)} built-in mundane tasks.")

    def orders(self) -> list[Order] | str:
        """What to have written, or why nothing."""
        experiment = self.setup.experiment
        target = [task for task in self.setup.tasks if not experiment.is_negative_control(task.category)]
        if len({task.source for task in target}) > 1:
            return "the tasks already come from several sources"
        if not experiment.author:
            return 'no model here can write tasks; name one with writer = "provider/name"'
        if not self._with([Task(id="\0", turns=("?",))], experiment.negative_controls):
            return "new tasks would lack the columns or checks that this experiment needs"
        return orders_for(self.setup, "", (), None, min(max(len(target) // 3, 10), 100), 0)

    async def add_tasks(self, engine: Engine) -> None:
        name, experiment = "independent tasks", self.setup.experiment
        if isinstance(orders := self.orders(), str):
            self.steps.append(Step(name=name, skipped=orders))
            return
        assert experiment.author
        asked = digest(
            experiment.author.id,
            experiment.seed,
            [(o.category, o.count, o.purpose, sorted(t.turns for t in o.examples)) for o in orders],
        )
        if not (path := self.setup.folder / "reports" / f"generated-{asked}.jsonl").exists():
            log.info("Having independent tasks written by %s.", experiment.author.id)
            made = await generate(engine, experiment.author, orders, self.setup.tasks, experiment.seed)
            if made.stop_reason or not made.tasks:
                self.steps.append(Step(name=name, skipped=made.stop_reason or f"none could be written. {made}"))
                return
            made.write(path)
        tasks = read_tasks([path]).tasks
        self.setup = self._with(tasks, experiment.negative_controls) or self.setup
        self.steps.append(
            Step(name=name, summary=f"Added {len(tasks)} tasks by {experiment.author.id}, kept in {path.name}.")
        )


async def estimate(preparation: Preparation, options: Options) -> Estimate:
    """The first run's estimate, with a note on the most that the later steps are likely to add."""
    plan = await estimation.estimate(preparation.setup, options, "study", None)
    experiment, orders = preparation.setup.experiment, preparation.orders()
    written = 0 if isinstance(orders, str) else sum(order.count for order in orders)
    a_task = (plan.calls + plan.reused) / plan.tasks
    # In tasks' worth of calls: the placebo and the search buy one new arm, the confirmation three.
    later = {"independent tasks": written, "placebo": 0.7 * plan.tasks, "replicate": min(TOP, plan.tasks)}
    later["ablate"] = 0.7 * 8 * min(40, plan.tasks / 2) + 1.2 * plan.tasks
    calls = {name: round(tasks * a_task) for name, tasks in later.items() if tasks}
    cost = plan.cost_usd * sum(calls.values()) / plan.calls if plan.cost_usd is not None and plan.calls else None
    plan.later_cost_usd = cost
    plan.notes += [f"{step.name}: {step.summary or f'skipped, as {step.skipped}.'}" for step in preparation.steps]
    plan.notes += [f"independent tasks: skipped, as {orders}."] * isinstance(orders, str)
    listing = words.listed(f"{count:,} calls for {name}" for name, count in calls.items())
    plan.notes.append(
        f"If {words.listed(experiment.treatments)} helps, the later steps add roughly {listing}: {words.money(cost)}."
    )
    return plan


async def study(session: Session, preparation: Preparation, stopping: Stopping | None = None) -> Result:
    await preparation.add_tasks(session.engine)
    async with session.job(preparation.setup, "study", stopping, whole=True) as job:
        await play(job, stopping)
        first = session.so_far(job).model_copy(update={"status": job.status})
        found = Study(
            steps=[*preparation.steps, Step(name="run", run=first.run, summary=words.summary(first))], answers={}
        )
        await _follow_up(session, job, first, found)
        found.answers = answers(session.so_far(job), found)
        job.note(study=found.model_dump())
    return session.result(job.run)


async def _follow_up(session: Session, job: Job, first: Result, found: Study) -> None:
    run = runs.get(session.store, job.run.id)
    source = SourceRun.of(session.store, run, first)
    reason = (
        None
        if source.row.verdict == "better"
        else f"{source.arm} is {source.row.verdict}, so there is no gain to explain"
    )

    def goes_ahead(name: str, unless: str | None = None) -> bool:
        if why := ("the step before is incomplete" if job.status == "incomplete" else reason or unless):
            found.steps.append(Step(name=name, skipped=why))
        return not why

    def took(name: str, result: Result, summary: str) -> None:
        found.steps.append(Step(name=name, run=result.run, summary=summary))
        job.gaps |= result.status == "incomplete"

    arm = placebo.placebo_for(source)
    if goes_ahead("placebo", None if arm else "the prompt is not much longer than the control's") and arm:
        result, found.placebo, found.over_placebo = await placebo.run_placebo(session, source, arm, job.draws())
        took("placebo", result, words.placebo(found.placebo, found.over_placebo))
        if found.placebo.verdict == "better" and found.over_placebo.verdict != "better":
            reason = "a placebo did as well, so the gain is not shown to come from what the prompt says"
    if goes_ahead("replicate"):
        result = await replicate(session, source, resume="any")
        took("replicate", result, result.summary)
        job.note(replication=result.replication and result.replication.model_dump())
        if result.comparison().verdict in ("worse", "equivalent"):
            reason = "the effect did not replicate"
    better = [name for name in source.experiment.treatments if first.comparison(name).verdict == "better"]
    longest = replace(
        source, arm=max(better, key=lambda name: len(source.experiment.arms[name].text), default=source.arm)
    )
    worded = slot_of(longest.experiment.arms[longest.arm], longest.experiment.arms[CONTROL])
    if goes_ahead("ablate", None if worded else "the arm has no prompt of its own"):
        session.engine.tally = Tally(job.tally)
        result = await ablate(session, Plan(longest, Wishes()), job.draws())
        session.engine.tally = job.tally
        took("ablate", result, result.summary)
        job.note(ablation=result.ablation and result.ablation.model_dump())
