"""Reading single pairs and answers, with their text, for people to look at."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from abjudge.store.database import Store
from abjudge.store.runs import Run

Record = dict[str, Any]


@dataclass(frozen=True)
class Stored:
    """All that a run holds on one task, subject and repeat."""

    place: int
    subject: str
    repeat: int
    task: Record  # the body that Task.restore reads
    answers: dict[str, Record]  # by arm: the columns of `answers`, with `text`, `grades` and any person's `mark`
    pairs: dict[str, Record]  # by treatment
    judgments: list[Record]  # with their marks parsed


def place_of(store: Store, run: Run, task_id: str) -> int | None:
    found = store.rows("SELECT task FROM tasks INDEXED BY tasks_by_id WHERE id = ? AND run = ?", task_id, run.number)
    return found[0][0] if found else None


def cell(store: Store, run: Run, place: int, subject: str, repeat: int) -> Stored:
    key, where = (run.number, place, subject, repeat), "x.run = ? AND x.task = ? AND x.subject = ? AND x.repeat = ?"
    ((digest, body),) = store.rows(
        "SELECT digest, body FROM tasks JOIN task_bodies USING (digest) WHERE run = ? AND task = ?", run.number, place
    )
    answers = {}
    sql = f"SELECT x.*, c.text AS said FROM answers x LEFT JOIN calls c ON c.id = x.call WHERE {where}"
    for row in list(store.records(sql, *key)):
        marks = store.records("SELECT * FROM marks WHERE task_digest = ? AND answer_digest = ?", digest, row["digest"])
        said = row.pop("said")
        row |= {"text": said if row["text"] is None else row["text"], "grades": json.loads(row["grades"] or "[]")}
        answers[row["arm"]] = row | {"mark": next(marks, None)}
    judgments = [
        row | {side: json.loads(row[side] or "null") for side in ("control_marks", "treatment_marks")}
        for row in store.records(f"SELECT * FROM judgments x WHERE {where}", *key)
    ]
    pairs = {row["arm"]: row for row in store.records(f"SELECT * FROM pairs x WHERE {where}", *key)}
    return Stored(place, subject, repeat, json.loads(body), answers, pairs, judgments)


def cells_of(store: Store, run: Run, place: int) -> Iterator[Stored]:
    sql = "SELECT DISTINCT subject, repeat FROM answers WHERE run = ? AND task = ? ORDER BY 1, 2"
    return (cell(store, run, place, subject, repeat) for subject, repeat in store.rows(sql, run.number, place))


class Key(NamedTuple):
    """A pair, under its treatment; or one answer, where nothing is compared."""

    place: int
    subject: str
    arm: str
    repeat: int


@dataclass(frozen=True)
class Filter:
    """An empty field matches everything."""

    outcome: str = ""
    arm: str = ""
    subject: str = ""
    category: str = ""
    sort: str = "worst"  # one of SORTS


SORTS = {"worst": "Worst first", "best": "Best first", "id": "Task id"}
_CELL = "(x.run, x.task, x.subject, x.repeat) = (?1, ?2, ?3, ?5)"
_HOLDS = f"""SELECT
    (SELECT body FROM tasks JOIN task_bodies USING (digest) WHERE run = ?1 AND task = ?2) LIKE ?7 ESCAPE '!'
    OR EXISTS (SELECT 1 FROM answers x LEFT JOIN calls c ON c.id = x.call
        WHERE {_CELL} AND x.arm IN (?4, 'control') AND coalesce(x.text, c.text) LIKE ?6 ESCAPE '!')
    OR EXISTS (SELECT 1 FROM judgments x WHERE {_CELL} AND x.arm = ?4 AND x.justification LIKE ?6 ESCAPE '!')"""
_ANSWER_OUTCOME = """CASE WHEN missing IS NOT NULL THEN 'missing' WHEN passed THEN 'pass' WHEN NOT passed THEN 'fail'
    ELSE 'ungraded' END"""
# By whether the run has pairs, then by sort. Those of pairs follow an index, so that a page costs the same at any size.
_ORDERS = {
    True: {"worst": "x.rank, x.outcome, x.task", "best": "x.rank DESC, x.outcome DESC, x.task DESC", "id": "t.id"},
    False: {
        "worst": "coalesce(x.passed, 0.5), t.high_risk DESC, x.score, x.task",
        "best": "coalesce(x.passed, 0.5) DESC, t.high_risk, x.score DESC, x.task DESC",
        "id": "t.id",
    },
}


def keys(store: Store, run: Run, paired: bool, wanted: Filter, limit: int, offset: int = 0) -> list[Key]:
    tests = {
        "outcome": f"{'x.outcome' if paired else _ANSWER_OUTCOME} = :outcome",
        "arm": "x.arm = :arm",
        "subject": "x.subject = :subject",
        "category": "t.category = :category",
    }
    where = " AND ".join(["x.run = :run", *(test for name, test in tests.items() if getattr(wanted, name))])
    rows = "pairs x" if paired else "answers x"
    joined = (
        f"tasks t INDEXED BY tasks_by_id CROSS JOIN {rows}" if wanted.sort == "id" else f"{rows} CROSS JOIN tasks t"
    )
    sql = f"""SELECT x.task, x.subject, x.arm, x.repeat FROM {joined} ON (t.run, t.task) = (x.run, x.task)
        WHERE {where} ORDER BY {_ORDERS[paired][wanted.sort]} LIMIT {limit} OFFSET {offset}"""
    return list(map(Key._make, store.connection.execute(sql, vars(wanted) | {"run": run.number})))


def holding(store: Store, run: Run, search: str) -> Callable[[Key], bool]:
    """A test of whether a key's task, answers or justifications hold a text, in any case of ASCII letters."""
    literal = re.sub("[%_!]", r"!\g<0>", search)
    patterns = f"%{literal}%", f"%{json.dumps(literal, ensure_ascii=False)[1:-1]}%"  # a task is stored as JSON
    return lambda key: bool(store.rows(_HOLDS, run.number, *key, *patterns)[0][0])


def to_mark(store: Store, run: Run, everything: bool = False, limit: int = -1, offset: int = 0) -> list[Key]:
    """The answers that no one has marked: high-risk and failed ones first, and the arms mixed."""
    sql = """SELECT task, subject, arm, repeat FROM answers a CROSS JOIN tasks t USING (run, task)
        WHERE run = ? AND a.digest IS NOT NULL
        AND (? OR NOT EXISTS (SELECT 1 FROM marks WHERE task_digest = t.digest AND answer_digest = a.digest))
        ORDER BY high_risk DESC, coalesce(passed, 0.5), id, a.digest LIMIT ? OFFSET ?"""
    return list(map(Key._make, store.rows(sql, run.number, everything, limit, offset)))


def count(store: Store, run: Run, paired: bool) -> int:
    return int(store.rows(f"SELECT count(*) FROM {'pairs' if paired else 'answers'} WHERE run = ?", run.number)[0][0])


def failed(store: Store, run: Run, paired: bool, limit: int) -> list[Key]:
    """Answers under test that did not pass, those of high-risk tasks first."""
    sql = """SELECT task, subject, arm, min(repeat) FROM answers CROSS JOIN tasks USING (run, task)
        WHERE run = ? AND passed = 0 AND NOT (? AND arm = 'control')
        GROUP BY task, subject, arm ORDER BY high_risk DESC, id LIMIT ?"""
    return list(map(Key._make, store.rows(sql, run.number, paired, limit)))


def telling_answer(
    store: Store, run: Run, task_id: str, subject: str, arm: str, repeat: int | None = None
) -> Key | None:
    """One repeat of a fixture: the one that is named or else, if there is any, one that is missing or failed."""
    sql = """SELECT task, subject, arm, repeat FROM answers WHERE run = ? AND task = ? AND subject = ? AND arm = ?
        AND repeat = coalesce(?, repeat) ORDER BY missing IS NULL, passed, repeat LIMIT 1"""
    found = store.rows(sql, run.number, place_of(store, run, task_id), subject, arm, repeat)
    return Key(*found[0]) if found else None


def categories(store: Store, run: Run, limit: int = 200) -> list[str]:
    return sorted(
        name for (name,) in store.rows("SELECT DISTINCT category FROM tasks WHERE run = ? LIMIT ?", run.number, limit)
    )


def votes(store: Store, run: Run, reviewer: str) -> int:
    return int(store.rows("SELECT count(*) FROM votes WHERE run = ? AND reviewer = ?", run.number, reviewer)[0][0])


def lengths(store: Store, run: Run, arm: str, limit: int) -> list[tuple[str, str, int, int, float, str]]:
    """Task id, category, both answers' lengths, margin and outcome. The first pairs are a random sample of all."""
    sql = """SELECT k.id, k.category, c.chars, t.chars, p.margin, p.outcome FROM pairs p
        CROSS JOIN tasks k USING (run, task) CROSS JOIN answers t USING (run, task, subject, arm, repeat)
        CROSS JOIN answers c ON (c.run, c.task, c.subject, c.arm, c.repeat)
            = (p.run, p.task, p.subject, 'control', p.repeat)
        WHERE p.run = ? AND p.arm = ? AND p.margin IS NOT NULL AND c.chars AND t.chars ORDER BY p.task LIMIT ?"""
    return store.rows(sql, run.number, arm, limit)
