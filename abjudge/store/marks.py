"""People's pass-or-fail marks, which overrule the automatic grades of the same answer to the same task."""

import time

from abjudge.store.database import Store
from abjudge.store.rows import UNGRADED, outcome, rank
from abjudge.store.runs import Run, update

_MARKED = """SELECT m.passed, a.run, a.task, a.subject, a.arm, a.repeat FROM tasks t
    JOIN marks m ON m.task_digest = t.digest JOIN answers a
    ON (a.run, a.task, a.digest) = (t.run, t.task, m.answer_digest)
    WHERE t.run = ? AND t.task BETWEEN ? AND ?"""
_GRADED = f"""SELECT p.subject, p.arm, p.repeat, t.passed - c.passed, k.high_risk FROM pairs p
    JOIN tasks k USING (run, task)
    JOIN answers t USING (run, task, subject, arm, repeat)
    JOIN answers c ON (c.run, c.task, c.subject, c.arm, c.repeat) = (p.run, p.task, p.subject, 'control', p.repeat)
    WHERE p.run = ? AND p.task = ? AND t.passed - c.passed IS NOT NULL
    AND coalesce(p.missing, '{UNGRADED}') = '{UNGRADED}'"""
_ROW = "(run, task, subject, arm, repeat) = (?, ?, ?, ?, ?)"


def keep(store: Store, run: Run, place: int, answer_digest: str, passed: bool, reason: str, reviewer: str) -> None:
    ((task_digest,),) = store.rows("SELECT digest FROM tasks WHERE run = ? AND task = ?", run.number, place)
    store.put("marks", [(task_digest, answer_digest, passed, reason, reviewer, time.time())])


def apply(store: Store, run: Run, decide_pairs: bool, place: int | None = None) -> None:
    """Carry the marks into a run's rows. With `decide_pairs` there is no judge, so passes also make the margins."""
    if not store.rows("SELECT 1 FROM marks LIMIT 1"):
        return
    with store.writing():
        marked = store.rows(_MARKED, run.number, *((0, run.tasks) if place is None else (place, place)))
        for row in marked:
            store.write(f"UPDATE answers SET passed = ? WHERE {_ROW}", *row)
        for task in {row[2] for row in marked} if decide_pairs else ():
            for subject, arm, repeat, margin, high_risk in store.rows(_GRADED, run.number, task):
                store.write(
                    f"UPDATE pairs SET margin = ?, score = ?, outcome = ?, rank = ?, missing = NULL WHERE {_ROW}",
                    *(margin, *outcome(margin, 1), rank(margin, margin < 0, high_risk)),
                    *(run.number, task, subject, arm, repeat),
                )
        update(store, run, result=None)
