"""The rows that a run derives from the ledger, in the order of their tables' columns."""

from typing import NamedTuple


class AnswerRow(NamedTuple):
    run: int
    task: int
    subject: str
    arm: str
    repeat: int
    call: int | None = None
    digest: str | None = None
    chars: int | None = None
    stop: str | None = None
    version: str | None = None
    missing: str | None = None
    passed: bool | None = None
    score: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    grades: str | None = None  # a JSON list of judging.grades.Grade
    detail: str | None = None
    text: str | None = None


class PairRow(NamedTuple):
    run: int
    task: int
    subject: str
    arm: str
    repeat: int
    margin: float | None = None
    score: float | None = None
    outcome: str = "missing"
    missing: str | None = None
    missing_arm: str | None = None  # an arm's name, "both" or "judge"
    human: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    rank: float = 0


class JudgmentRow(NamedTuple):
    run: int
    task: int
    subject: str
    arm: str
    repeat: int
    judge: str
    first: str
    margin: float | None = None
    control_score: float | None = None
    treatment_score: float | None = None
    control_marks: str | None = None
    treatment_marks: str | None = None
    justification: str | None = None
    missing: str | None = None


UNGRADED = "ungraded"  # the reason of a pair that waits for a person's marks
NOT_RUN = "not-run"  # the reason of a pair that the run stopped short of


def outcome(margin: float, tie: float) -> tuple[float, str]:
    """A pair's win score and its name."""
    if margin == 0 or abs(margin) < tie - 1e-9:
        return 0.5, "tie"
    return (1.0, "win") if margin > 0 else (0.0, "loss")


def rank(margin: float | None, regressed: bool, high_risk: bool) -> float:
    """Lowest first: high-risk regressions, other regressions, losses by size, missing pairs, then the rest."""
    return (-1e-6 if margin is None else margin) - 1000 * regressed * (1 + high_risk)
