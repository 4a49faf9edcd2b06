"""A stored run becomes a Result. Nothing here calls a model."""

from datetime import UTC, datetime
from typing import Any

from abjudge.analysis import breakdowns, findings, gate, human, judges, style, words
from abjudge.analysis.comparisons import comparisons
from abjudge.analysis.frame import MOST_GROUPS, Frame
from abjudge.models.prices import total
from abjudge.result import Result
from abjudge.store import runs
from abjudge.store.database import Store

_ANALYSIS = "1"  # raise it when the same rows would give another Result, so that kept ones are worked out anew
_NOTED = ("stop_reason", "calls", "cost_usd", "spend", "notes", "replication", "ablation", "gate", "study")


def result_of(store: Store, run: runs.Run) -> Result:
    """The run's result, with people's votes and decisions as they stand now."""
    version, _, kept = (runs.text(store, run, "result") or "").partition(" ")
    if version == _ANALYSIS:
        result = Result.model_validate_json(kept)
    else:
        with store.reading():
            result = _analyse(Frame(store, run))
        if run.status not in ("running", "interrupted"):
            runs.keep_result(store, run, f"{_ANALYSIS} {result.model_dump_json()}")
    result.human = human.reviews(store, run, result)
    result.findings = findings.in_order([*result.findings, *human.findings(result)])
    if result.gate is not None:
        result.gate = gate.decided(result.gate, run.folder)
    result.report = str(run.report) if run.report.exists() else None
    result.summary = words.summary(result)
    return result


def _analyse(frame: Frame) -> Result:
    run, experiment = frame.run, frame.experiment
    flags = list(breakdowns.flags(frame))
    noted: dict[str, Any] = {"calls": {}, "cost_usd": None, "spend": []}
    noted |= {name: frame.details[name] for name in _NOTED if name in frame.details}
    costs = [spend["cost_usd"] for spend in noted["spend"]]
    result = Result(
        **noted,
        run=run.id,
        name=run.name,
        kind=run.kind,
        date=datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
        status=run.status if run.finished else "incomplete",  # type: ignore[arg-type]
        measure=experiment.measure,
        delta=experiment.delta,
        tasks=run.tasks,
        tasks_version=run.tasks_version,
        total_cost_usd=total(*costs) if "spend" in frame.details else None,
        comparisons=comparisons(frame),
        arms=list(breakdowns.arm_summaries(frame)),
        dimensions=list(breakdowns.dimensions(frame)),
        flags=[row for row, _, _ in flags],
        contrasts=list(breakdowns.effect_contrasts(frame)),
        signatures=list(style.signatures(frame, findings.LEVEL)),
        judges=list(judges.judge_checks(frame)),
        stopping=list(frame.stops.values()),
        findings=[],
    )
    if max(len(frame.categories), len(frame.sources)) > MOST_GROUPS:
        result.notes.append(f"Only the {MOST_GROUPS} largest categories and sources have rows of their own.")
    if result.replication and result.replication.reused_controls:
        # The counts are all that such a design can give: every test of them is biased.
        void = dict.fromkeys(
            ("win_rate_se", "win_rate_ci", "margin_ci", "cohens_d", "cohens_d_ci", "p_value", "pooled_d")
        )
        void |= {"verdict": "inconclusive", "note": "no verdict: the controls were reused, which biases it upward"}
        result.comparisons = [row.model_copy(update=void) for row in result.comparisons]
        result.dimensions, result.contrasts = [], []
    result.findings = findings.findings(frame, result, flags)
    if result.gate is not None:
        result.gate.reasons[:0] = gate.reasons_in(result, experiment.gate)
    return result
