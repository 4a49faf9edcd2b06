"""Files for other programs: CSV and JSONL of the pairs, JUnit for CI, and each run's small record for git."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import tomli_w

from abjudge.content import digest
from abjudge.experiment.experiment import Experiment
from abjudge.render.plan_tables import decision
from abjudge.result import Result
from abjudge.store.database import Store
from abjudge.store.runs import Run

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_JSON_COLUMNS = ("control_marks", "treatment_marks", "grades")
_MOST_FAILURES = 50


def records(store: Store, run: Run, answers: bool) -> Iterator[dict[str, Any]]:
    return store.records(f"SELECT * FROM {'answer' if answers else 'pair'}_results WHERE run = ?", run.id)


def as_jsonl(rows: Iterator[dict[str, Any]]) -> Iterator[str]:
    for row in rows:
        parsed = {name: json.loads(row[name]) for name in _JSON_COLUMNS if row.get(name)}
        yield json.dumps(row | parsed, ensure_ascii=False) + "\n"


def as_csv(rows: Iterator[dict[str, Any]]) -> Iterator[str]:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for number, row in enumerate(rows):
        if not number:
            writer.writerow(row)
        writer.writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row.values())
        yield buffer.getvalue()
        buffer.seek(buffer.truncate(0))


def junit(result: Result) -> str:
    """One test case a fixture. A failure that is no one fixture's goes in a case called "gate"."""
    assert result.gate is not None
    failures: dict[str, list[str]] = {}
    for case in result.gate.cases:
        reasons = failures.setdefault(case.task, [])
        if case.blocks:
            reasons.append("; ".join(filter(None, [case.status, *case.reasons, decision(case)])))
    if not result.gate.passed and not any(failures.values()):
        failures["gate"] = result.gate.reasons
    counts = {"tests": str(len(failures)), "failures": str(sum(map(bool, failures.values())))}
    suite = ElementTree.Element("testsuite", counts, name=result.name)
    for name, reasons in failures.items():
        test = ElementTree.SubElement(suite, "testcase", name=name, classname=result.name)
        if reasons:
            ElementTree.SubElement(test, "failure", message=reasons[0]).text = "\n".join(reasons)
    ElementTree.SubElement(suite, "system-out").text = "\n".join([result.summary, *result.gate.reasons[1:]])
    ElementTree.indent(suite)
    return _NOT_XML.sub("\ufffd", f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suite, "unicode")}\n')


def run_record(store: Store, run: Run, experiment: Experiment, result: Result) -> str:
    failed = store.rows(
        "SELECT DISTINCT id, arm FROM answers JOIN tasks USING (run, task) WHERE run = ? AND passed = 0"
        f" ORDER BY high_risk DESC, id LIMIT {_MOST_FAILURES}",
        run.number,
    )
    record = {
        **result.model_dump(include={"run", "name", "kind", "date", "status", "summary", "tasks_version"}),
        "findings": [finding.kind for finding in result.findings],
        "models": {spend.model: spend.versions for spend in result.spend},
        "prompts": {
            name: arm.saved or f"unsaved {digest(arm.configuration(None))}" for name, arm in experiment.arms.items()
        },
        "failures": {name: [task for task, arm in failed if arm == name] for name in experiment.arms},
    }
    return tomli_w.dumps(record)
