"""The gate's rules: what fails a change, and what a person must still accept."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from abjudge.analysis import words
from abjudge.experiment.arms import CONTROL
from abjudge.experiment.spec import GateTable
from abjudge.experiment.versions import Versions
from abjudge.result import ALL, NEGATIVE, TARGET, Case, Decision, Gate, Result, Status

_STATUSES = get_args(Status)


def reasons_in(result: Result, limits: GateTable) -> Iterator[str]:
    """Why the run fails, whatever a person decides."""
    assert result.gate is not None
    cases = result.gate.cases
    if risky := _ids(case for case in cases if case.status == "regressed" and case.high_risk):
        yield f"high-risk fixtures regressed: {risky}."
    if result.status == "incomplete":
        yield f"the run is incomplete. {result.stop_reason or 'Some calls failed.'} Run the gate again."
    if lost := _ids(case for case in cases if case.status == "missing"):
        yield f"answers are missing under the treatment alone: {lost}."
    for row in result.comparisons:
        if row.subject == ALL and row.verdict == "worse" and row.scope in (TARGET, NEGATIVE):
            what = "is worse on target tasks" if row.scope == TARGET else "does harm on negative controls"
            yield f"{row.arm} {what}: {words.figures(row)}."
    for arm in result.arms:
        tested = arm.subject == ALL and (arm.arm != CONTROL or not result.comparisons)
        if tested and arm.passed.rate is not None and arm.passed.rate < limits.min_pass_rate:
            yield f"{arm.arm} passed {words.out_of(arm.passed)}, under the {limits.min_pass_rate:.0%} that is required."


def decided(gate: Gate, folder: Path) -> Gate:
    """The gate with the acceptances that are on file now."""
    decisions = {event["key"]: event for event in Versions(folder).events("acceptances")}
    for case in gate.cases:
        if event := decisions.get(case.acceptance_key):
            case.decision = Decision.model_validate(event)
    rejected = [case for case in gate.cases if case.decision and not case.decision.accepted]
    waiting = [case for case in gate.cases if case.needs_acceptance and not case.decision]
    reasons = list(gate.reasons)
    if rejected:
        reasons.append(f"a reviewer rejected: {_ids(iter(rejected))}.")
    if waiting:
        reasons.append(
            f"changed high-risk answers need a person's acceptance: {_ids(iter(waiting))}."
            f' Read each, then: abjudge review accept {words.quoted(waiting[0].task)} --reason "..."'
        )
    for case in [*rejected, *waiting]:
        case.blocks = True
    return Gate(passed=not reasons, reasons=reasons, cases=sorted(gate.cases, key=urgency))


def urgency(case: Case) -> tuple[object, ...]:
    """High-risk regressions first; then by status, with failures of one cause together."""
    status = _STATUSES.index(case.status)
    return (
        not (case.high_risk and status < 2),
        not case.blocks,
        status,
        not case.high_risk,
        case.cause or "~",
        case.task,
    )


def _ids(cases: Iterator[Case]) -> str:
    return words.listed(dict.fromkeys(case.task for case in cases), most=8)
