"""Reading single pairs and answers, with their text, for people to look at."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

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
