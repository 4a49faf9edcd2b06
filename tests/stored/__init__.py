"""Projects as released versions left them, one folder a format, each with what it read back at the time."""

import json
from contextlib import closing
from sqlite3 import connect

import abjudge

COUNTED = {"arm", "subject", "scope", "tasks", "wins", "ties", "losses", "missing", "win_rate", "margin"}


def contents():
    """What a user can read of the project in the current folder, less what a better analysis may change."""
    runs = {}
    for run in abjudge.history():
        result = abjudge.show(run.id)
        runs[run.id] = {
            "kind": run.kind,
            "status": result.status,
            "calls": result.calls.model_dump(),
            "cost_usd": result.cost_usd,
            "comparisons": [row.model_dump(include=COUNTED) for row in result.comparisons],
            "shortest": result.ablation and result.ablation.shortest,
            "gate": result.gate.passed if result.gate is not None else None,
            "rows": [json.loads(line) for line in abjudge.export(run.id, format="jsonl")],
        }
    with closing(connect("results.db")) as db:
        votes = db.execute("SELECT reviewer, score, note FROM votes ORDER BY created").fetchall()
        marks = db.execute("SELECT reviewer, passed, reason FROM marks ORDER BY created").fetchall()
    found = {"runs": runs, "votes": votes, "marks": marks, "production": abjudge.get_prompt("bot").system}
    return json.loads(json.dumps(found), parse_float=lambda number: round(float(number), 9))
