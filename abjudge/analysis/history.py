"""Runs over time: what changed between two of them, and how one task fared in each."""

from collections.abc import Iterator

from abjudge.analysis import words
from abjudge.analysis.analyse import result_of
from abjudge.analysis.frame import experiment_of
from abjudge.errors import InputError
from abjudge.experiment.arms import CONTROL, Arm, sampling
from abjudge.experiment.experiment import Experiment
from abjudge.result import Part, Result
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.store.runs import Run

_MOST_FLIPS = 200
_STATE = """CASE {0}.passed WHEN 1 THEN 'pass' WHEN 0 THEN 'fail' ELSE (SELECT outcome FROM pairs
    WHERE (run, task, subject, arm, repeat) = ({0}.run, {0}.task, {0}.subject, {0}.arm, {0}.repeat)) END"""
# The joins' order is fixed, because SQLite's own choice compares every answer with every other.
_FLIPS = f"""SELECT t.id, a.subject, {_STATE.format("b")} AS was, {_STATE.format("a")} AS now
    FROM answers a CROSS JOIN tasks t USING (run, task)
    CROSS JOIN tasks o INDEXED BY tasks_by_id ON o.id = t.id AND o.run = ?1
    CROSS JOIN answers b ON (b.run, b.task, b.subject, b.arm, b.repeat) = (?1, o.task, a.subject, ?2, a.repeat)
    WHERE a.run = ?3 AND a.arm = ?4 AND (a.passed IS NOT NULL OR a.arm != 'control')
    AND was || now IN ('passfail', 'failpass', 'winloss', 'losswin')
    ORDER BY now IN ('pass', 'win'), t.id LIMIT {_MOST_FLIPS}"""


class TaskOutcome(Part):
    """One task under one arm, in one run."""

    run: str
    started: float
    arm: str
    passed: int
    graded: int
    margin: float | None
    failing: bool
    began_to_fail: bool
    changes: list[str]  # since the task's run before


class Flip(Part):
    task: str
    arm: str
    subject: str
    before: str
    after: str


class RunComparison(Part):
    old: Result
    new: Result
    changes: list[str]
    flips: list[Flip]  # tasks that went between pass and fail, or win and loss; those that got worse come first


def changes(store: Store, old: Run, new: Run) -> list[str]:
    """Each begins with its kind: prompt, model, setting, tasks, judging, code or model-drift."""
    before, after = experiment_of(store, old), experiment_of(store, new)
    matched = _matched(before, after)
    found = [text for name, was in matched.items() for text in _arm_changes(name, before.arms[was], after.arms[name])]
    found += [f"prompt: {name} was added" for name in after.arms if name not in matched]
    found += [f"prompt: {name} was removed" for name in before.arms if name not in matched.values()]
    if old.tasks_version != new.tasks_version:
        found.append(f"tasks: {old.tasks_version} ({old.tasks}) became {new.tasks_version} ({new.tasks})")
    method = ("judges", "rubric", "judge_context", "graders", "checks", "refusal", "orders", "repeats")
    if moved := [name for name in method if getattr(before, name) != getattr(after, name)]:
        found.append(f"judging: {words.listed(moved)} changed")
    found += [f"code: {name} was edited" for name, code in after.code.items() if before.code.get(name, code) != code]
    was, now = (
        {spend["model"]: spend["versions"] for spend in runs.fact(store, run, "spend") or ()} for run in (old, new)
    )
    for model, versions in now.items():
        if versions and was.get(model) and versions != was[model]:
            found.append(
                f"model-drift: {model} answered as {words.listed(was[model])}, then as {words.listed(versions)}"
            )
    return list(dict.fromkeys(found))


def _matched(before: Experiment, after: Experiment) -> dict[str, str]:
    """Each arm's name in the earlier run: the same, or that of the one arm that it replaced."""
    gone, added = (
        [name for name in one.arms if name not in other.arms] for one, other in ((before, after), (after, before))
    )
    renamed = dict(zip(added, gone, strict=True)) if len(gone) == len(added) == 1 else {}
    return {name: name for name in after.arms if name in before.arms} | renamed


def _arm_changes(name: str, before: Arm, after: Arm) -> Iterator[str]:
    if before.wording() != after.wording():
        versions = (
            f" ({before.saved or 'unsaved'} to {after.saved or 'unsaved'})" if before.saved or after.saved else ""
        )
        yield f"prompt: {name} was edited{versions}"
    was, now = ({model.id: sampling(model) for model in arm.models.values()} for arm in (before, after))
    if was.keys() != now.keys():
        yield f"model: {words.listed(was)} became {words.listed(now)}"
    for model in sorted(was.keys() & now.keys()):
        for key in sorted(was[model].keys() | now[model].keys()):
            if was[model].get(key) != now[model].get(key):
                yield (
                    f"setting: {key} of {model} went from {was[model].get(key, 'unset')} to"
                    f" {now[model].get(key, 'unset')}"
                )


def task_history(store: Store, task_id: str) -> list[TaskOutcome]:
    """Oldest first. A task fails where an answer does or, with no pass or fail, where the treatment loses."""
    places = {
        run: (place, body)
        for run, place, body in store.rows("SELECT run, task, digest FROM tasks WHERE id = ?", task_id)
    }
    sql = """SELECT arm, total(passed), count(passed), avg(margin), avg(p.score) FROM answers LEFT JOIN pairs p
        USING (run, task, subject, arm, repeat) WHERE run = ? AND task = ? GROUP BY arm
        ORDER BY arm != 'control', arm"""
    outcomes: list[TaskOutcome] = []
    last: dict[str, Run] = {}  # by experiment
    failing: set[tuple[str, str]] = set()
    for run in sorted(
        (run for run in runs.latest(store, [*runs.WHOLE, "import"]) if run.number in places), key=lambda run: run.number
    ):
        changed = changes(store, last[run.name], run) if run.name in last else []
        if run.name in last and places[last[run.name].number][1] != places[run.number][1]:
            changed.append("tasks: this task was edited")
        for arm, passed, graded, margin, score in store.rows(sql, run.number, places[run.number][0]):
            fails = passed < graded if graded else score is not None and score < 0.5
            began = fails and (run.name, arm) not in failing
            if graded or score is not None:
                (failing.add if fails else failing.discard)((run.name, arm))
            if graded or arm != CONTROL:
                about = {"passed": passed, "graded": graded, "margin": margin, "failing": fails, "began_to_fail": began}
                outcomes.append(TaskOutcome(run=run.id, started=run.started, arm=arm, changes=changed, **about))
        last[run.name] = run
    if not last:
        raise InputError(f'No run in {store.path} has a task "{task_id}". The ids are in: abjudge export')
    return outcomes


def compare(store: Store, old: Run, new: Run) -> RunComparison:
    flips = [
        Flip(task=task, arm=name, subject=subject, before=before, after=after)
        for name, was in _matched(experiment_of(store, old), experiment_of(store, new)).items()
        for task, subject, before, after in store.rows(_FLIPS, old.number, was, new.number, name)
    ]
    flips.sort(key=lambda flip: flip.after in ("pass", "win"))
    return RunComparison(
        old=result_of(store, old), new=result_of(store, new), changes=changes(store, old, new), flips=flips
    )
