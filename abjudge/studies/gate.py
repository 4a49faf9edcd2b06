"""`gate`: the experiment on fresh answers, with every suspected regression confirmed before it blocks."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from abjudge.analysis import words
from abjudge.content import digest
from abjudge.errors import InputError
from abjudge.experiment.arms import CONTROL
from abjudge.experiment.experiment import Experiment, Setup
from abjudge.experiment.versions import Versions
from abjudge.result import Case, Gate, Rate, Result, Status
from abjudge.studies.confirm import Fixture, Fixtures
from abjudge.studies.session import Session

_STREAM = "g"


def check_gateable(setup: Setup) -> None:
    experiment = setup.experiment
    compared = experiment.compare and (experiment.judges or any(task.high_risk for task in setup.tasks))
    if not compared and not any(map(experiment.can_fail, setup.tasks)):
        raise InputError("This gate could never fail. Add checks to the tasks, a grader, or a judge and a control arm.")


async def gate(session: Session, setup: Setup) -> Result:
    experiment = setup.experiment
    # A function may read data that has changed, so a gate on one is never resumed.
    async with session.job(setup, "gate", fresh=True, resume="never" if experiment.code else "unfinished") as job:
        job.note(gate=Gate(passed=False, reasons=[], cases=[]).model_dump())
        fixtures = Fixtures(job, experiment)
        await job.play("Answering and grading", job.record, fixtures)
        falls = await _falls(fixtures) if experiment.compare else {}
        reasons = list(falls.values())
        cases = [_case(experiment, fixture, fixture.arm in falls) for fixture in fixtures.all.values()]
        if not experiment.compare:
            reasons += _failing_alone(experiment, cases)
        job.note(gate=Gate(passed=False, reasons=reasons, cases=cases).model_dump())
    result = session.result(job.run)
    record(result, experiment, setup.folder)
    return result


def record(result: Result, experiment: Experiment, folder: Path) -> None:
    """Keep the outcome beside the saved versions, where `promote` looks for it."""
    arms = [experiment.arms[name] for name in experiment.treatments or experiment.arms]
    keys = sorted({digest(arm.configuration(subject)) for arm in arms for subject in [None, *experiment.subjects]})
    if result.status != "incomplete":
        Versions(folder).record("gates", run=result.run, passed=bool(result.gate), configurations=keys)


async def _falls(fixtures: Fixtures) -> dict[str, str]:
    """By arm, why its pass rate is held to have fallen."""
    suspects, falls = await fixtures.confirm(_STREAM), {}
    for arm in fixtures.experiment.treatments:
        own = [fixture for fixture in fixtures.all.values() if fixture.arm == arm and fixture.first.treatment]
        broken = [f for f in suspects if f.arm == arm and f.regressed and f.again.change < 0]
        spread = await fixtures.fail_more_together([f for f in suspects if f.arm == arm and not f.regressed], _STREAM)
        if not broken and not spread:
            continue
        # Gains may offset the losses, but only real ones.
        await fixtures.ask_again([f for f in own if f.first.change > 0], 0, _STREAM)
        change = fmean(fixture.again.change for fixture in own)
        if spread and change < 0:  # it also touches fixtures that were not asked again
            change = min(change, fmean(fixture.first.change for fixture in own))
        if change < -fixtures.experiment.gate.max_pass_rate_drop - 1e-9:
            names = words.listed(dict.fromkeys(fixture.seat.task.id for fixture in broken), most=8)
            falls[arm] = (
                f"the pass rate of {arm} fell by {-100 * change:.3g} points on fresh"
                f" answers{f': {names}' if names else ''}."
            )
    return falls


def _failing_alone(experiment: Experiment, cases: list[Case]) -> Iterator[str]:
    """With no control, a high-risk fixture must pass; so must every other, unless a pass rate is set."""
    for case in cases:
        case.blocks |= case.status in ("failing", "flaky") and (case.high_risk or not experiment.gate.min_pass_rate)
    if failing := dict.fromkeys(case.task for case in cases if case.blocks and case.status != "missing"):
        yield f"fixtures failed: {words.listed(failing, most=8)}."


def _case(experiment: Experiment, fixture: Fixture, fell: bool) -> Case:
    task, subject, arm = fixture.seat.task, fixture.subject, experiment.arms[fixture.arm]
    before, after = fixture.first.control + fixture.again.control, fixture.first.treatment + fixture.again.treatment
    margins = fixture.again.margins or fixture.first.margins
    configuration, changed = arm.configuration(subject), False
    if experiment.compare:
        control = experiment.arms[CONTROL]
        changed = configuration != control.configuration(subject)
        if arm.models[subject].id != control.models[subject].id or control.column:
            configuration |= {"code": experiment.code.get(arm.models[subject].name)}  # then the code is the change
    asked = task.value(arm.column) if arm.column else arm.opening(task, experiment.columns)
    status = _status(fixture, before, after)
    advice = next((grade for grade in fixture.failed if grade.cause), None)
    reasons = [fixture.lost] if fixture.lost else [note for grade in fixture.failed for note in grade.notes]
    if fixture.regressed and not reasons:
        reasons = [f"scored {words.signed(fmean(margins))} against the control: {fixture.justification}"]
    # A check knows what failed, not why; but where only the configuration differs between the arms, it is the cause.
    blamed = "prompt" if status == "regressed" and arm.text != experiment.arms[CONTROL].text else None
    return Case(
        task=task.id,
        subject=subject,
        arm=fixture.arm,
        high_risk=task.high_risk,
        owner=task.owner,
        status=status,
        control=_rate(before),
        treatment=_rate(after),
        margin=fmean(margins) if margins else None,
        reasons=reasons,
        cause=advice.cause if advice else blamed,
        fix=advice.fix if advice else blamed and "Undo or narrow the edit: the control passes this fixture.",
        needs_acceptance=changed and task.high_risk and fixture.differs,
        acceptance_key=digest(configuration, task.id, asked, task.turns, length=16),
        blocks=status == "missing" or (status == "regressed" and (task.high_risk or fell)),
    )


def _status(fixture: Fixture, before: list[bool], after: list[bool]) -> Status:
    if fixture.lost:
        return "missing"
    if fixture.regressed:
        return "regressed"
    if len(set(after)) > 1 or len(set(before)) > 1:
        return "flaky"
    if not after:
        return "passing" if fixture.first.margins else "ungraded"
    return "failing" if not after[0] else "improved" if before and not before[0] else "passing"


def _rate(passes: list[bool]) -> Rate:
    return Rate(count=sum(passes), total=len(passes), rate=fmean(passes) if passes else None)
