"""`--dry-run`: what a run would send, buy and be able to detect. No call is made, and nothing is stored."""

from collections.abc import Iterator
from typing import Any

from abjudge.engine.budget import Budget
from abjudge.engine.dry import DryRun
from abjudge.experiment.experiment import Setup
from abjudge.judging.judge import by_probability
from abjudge.result import Estimate
from abjudge.stats import planning
from abjudge.stats.estimates import ALPHA
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.store.ledger import Draws
from abjudge.studies.job import TaskSet
from abjudge.studies.order import arrange
from abjudge.studies.session import Options, database_of, environment, fingerprint, resumable, setup_problems
from abjudge.studies.trial import Trial

_NEXT_RUN = 2**62


async def estimate(setup: Setup, options: Options, kind: str = "run", *plan: object, fresh: bool = False) -> Estimate:
    experiment, env, path = setup.experiment, environment(setup.folder), database_of(setup.folder, options)
    with Store(path if path.exists() else ":memory:", create=True) as store:
        tasks = TaskSet(setup.tasks)
        run = resumable(
            store, setup, fingerprint(setup, tasks, env, kind, None, *plan), "cut-short" if fresh else "any"
        )
        leads = runs.leads(store, experiment.name, experiment.seed)
        seats = tasks.seated(store, run) if run else arrange(setup.tasks, experiment.seed, leads)
        source = DryRun(store, setup.folder, env, Budget(), batch=options.get("batch", False))
        trial = Trial(source, experiment, Draws(run.number, run.fresh) if run else Draws(_NEXT_RUN, fresh))
        trial.run_functions = False
        await trial.play(seats, lambda cell: None)
    target = sum(not experiment.is_negative_control(task.category) for task in setup.tasks)
    arms = len(experiment.treatments)
    return Estimate(
        tasks=len(seats),
        calls=source.to_buy.made,
        reused=source.tally.reused,
        cost_usd=source.to_buy.cost,
        spend=source.to_buy.spend(),
        detectable_d=planning.detectable_d(target, ALPHA / arms) if arms else None,
        requests=list(_requests(setup, trial)),
        notes=setup.notes + setup_problems(experiment.called(), setup.folder, env, Budget(options.get("max_cost"))),
    )


def _requests(setup: Setup, trial: Trial) -> Iterator[dict[str, Any]]:
    experiment, task, subject = setup.experiment, setup.tasks[0], setup.experiment.subjects[0]
    for name, arm in experiment.arms.items():
        if not arm.column:
            yield {
                "label": f"arm {name}",
                "model": arm.models[subject].id,
                "messages": arm.opening(task, experiment.columns),
            }
    for judge in experiment.outsiders(experiment.judges, subject)[:1]:
        assert trial.brief
        messages = trial.brief.messages(task, ["(one answer)", "(the other)"][: 1 + experiment.compare])
        if by_probability(judge):
            messages = [
                {"role": "user", "content": text} for text in trial.brief.questions(task, "(an answer)").values()
            ]
        yield {"label": "judge", "model": judge.id, "messages": messages}
