"""What people add to a run: blind votes, pass-or-fail marks, and acceptances for the gate."""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from abjudge.analysis.analyse import result_of
from abjudge.analysis.frame import experiment_of
from abjudge.errors import InputError, suggest
from abjudge.experiment.task import Task
from abjudge.experiment.versions import Versions
from abjudge.judging.judge import shown
from abjudge.result import Result
from abjudge.store import browse, marks
from abjudge.store.database import Store
from abjudge.store.runs import Run
from abjudge.studies import gate
from abjudge.studies.session import concluded


@dataclass(frozen=True)
class Ballot:
    """A pair to vote on. `key` and `first` would unblind the reviewer: they must not reach the page."""

    key: browse.Key
    first: str
    task: Task
    responses: Sequence[str]


def next_ballot(store: Store, run: Run, reviewer: str) -> Ballot | None:
    """The next pair of the run's random sample that this reviewer has not voted on, in a fresh random order.

    The sample is one pair from each target task, the tasks in one seeded order, so that the votes so far are always
    a uniform sample. That is why a pair cannot be skipped. Where there are several treatments, they take turns.
    """
    experiment = experiment_of(store, run)
    voted = set(store.rows("SELECT task, arm FROM votes WHERE run = ? AND reviewer = ?", run.number, reviewer))
    sql = """SELECT subject, repeat, category FROM pairs JOIN tasks USING (run, task)
        WHERE run = ? AND task = ? AND arm = ? AND score IS NOT NULL ORDER BY 1, 2"""
    for task in map(int, np.random.default_rng([run.number, abs(experiment.seed)]).permutation(run.tasks)):
        for arm in (arm for arm in experiment.treatments if (task, arm) not in voted):
            pairs = store.rows(sql, run.number, task, arm)
            if pairs and not experiment.is_negative_control(pairs[0][2]):
                subject, repeat, _ = pairs[np.random.default_rng([run.number, task]).integers(len(pairs))]
                cell, first = browse.cell(store, run, task, subject, repeat), secrets.choice(["control", "treatment"])
                texts: list[Any] = [cell.answers.get(name, {}).get("text") for name in ("control", arm)]
                if None in texts:  # an import that holds no answers
                    return None
                key = browse.Key(task, subject, arm, repeat)
                return Ballot(key, first, Task.restore(cell.task), shown(texts, first))
    return None


def vote(
    store: Store, run: Run, ballot: Ballot, choice: Literal["a", "b", "tie"], reviewer: str, note: str = ""
) -> None:
    treatment = shown(["a", "b"], ballot.first)[1]
    score = 0.5 if choice == "tie" else float(choice == treatment)
    store.put("votes", [(run.number, *ballot.key, reviewer, score, note, time.time())])


def undo_vote(store: Store, run: Run, reviewer: str) -> None:
    """Take back this reviewer's last vote, so that its pair comes up again."""
    store.write(
        "DELETE FROM votes WHERE rowid = (SELECT max(rowid) FROM votes WHERE run = ? AND reviewer = ?)",
        run.number,
        reviewer,
    )


def answers_to_mark(store: Store, run: Run, everything: bool = False) -> Iterator[tuple[browse.Stored, str]]:
    """Each answer that no one has marked, with its arm: high-risk and failed ones first, and the arms mixed."""
    for place, subject, arm, repeat in browse.to_mark(store, run, everything):
        cell = browse.cell(store, run, place, subject, repeat)
        if everything or not cell.answers[arm]["mark"]:
            yield cell, arm


def mark(store: Store, run: Run, cell: browse.Stored, arm: str, passed: bool, reason: str, reviewer: str) -> None:
    before = result_of(store, run).gate if run.kind == "gate" else None
    with store.writing():
        marks.keep(store, run, cell.place, cell.answers[arm]["digest"], passed, reason, reviewer)
        marks.apply(store, run, experiment_of(store, run).measure == "pass", cell.place)
    if before is not None:
        _settled(store, run, before.passed)


def decide(
    store: Store,
    run: Run,
    tasks: Sequence[str],
    accepted: bool,
    reason: str,
    reviewer: str,
    owner: str = "",
    arm: str | None = None,
    subject: str | None = None,
) -> Result:
    """Accept or reject the answers that a gate got to these fixtures, and return the gate as it then stands."""
    before = result_of(store, run).gate
    if before is None:
        raise InputError(f"Run {run.id} is not a gate, so it has nothing to accept. Start with: abjudge gate")
    if not reason.strip():
        raise InputError("A decision needs a reason, in one line.")
    cases = [case for case in before.cases if arm in (None, case.arm) and subject in (None, case.subject)]
    known = dict.fromkeys(case.task for case in cases)
    if unknown := [task for task in tasks if task not in known]:
        raise InputError(*(f'Gate {run.id} has no fixture "{task}". {suggest(task, known)}' for task in unknown))
    chosen = [case for case in cases if case.task in tasks]
    if len(arms := sorted({case.arm for case in chosen})) > 1:
        raise InputError(f"This gate tests several arms. Name one with --arm: {', '.join(arms)}.")
    for case in chosen:
        about = {"fixture": case.task, "subject": case.subject, "key": case.acceptance_key, "run": run.id}
        decision = {"accepted": accepted, "reason": reason.strip(), "reviewer": reviewer, "owner": owner or case.owner}
        Versions(run.folder).record("acceptances", **about, **decision)
    return _settled(store, run, before.passed)


def _settled(store: Store, run: Run, passed_before: bool) -> Result:
    """A gate's result after a person's word. If that changed its outcome, `promote` must find the new one."""
    result = concluded(store, run)
    if bool(result.gate) != passed_before:
        gate.record(result, experiment_of(store, run), run.folder)
    return result
