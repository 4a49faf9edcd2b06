"""The one result that every command returns and every front renders. What cannot be known is None."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Interval = tuple[float, float]
Verdict = Literal["better", "worse", "equivalent", "inconclusive"]
Status = Literal["regressed", "missing", "failing", "flaky", "improved", "passing", "ungraded"]  # worst first
ALL = "all"
TARGET = "target"
NEGATIVE = "negative-control"


class Part(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class Calls(Part):
    """The counts of the command that last worked on the run."""

    made: int = 0
    reused: int = 0
    failed: int = 0


class Spend(Part):
    """The calls to one model that stand behind a result, bought now or reused."""

    model: str
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float | None = 0
    versions: list[str] = Field(default_factory=list)


class Rate(Part):
    count: int
    total: int
    rate: float | None
    ci: Interval | None = None


class Comparison(Part):
    """One treatment against the control. The counts are of pairs; the estimates take the task as the unit."""

    arm: str
    subject: str
    scope: str
    tasks: int
    judged_tasks: int
    wins: int
    ties: int
    losses: int
    missing: int
    win_rate: float | None
    win_rate_se: float | None
    win_rate_ci: Interval | None
    win_rate_bounds: Interval | None = None  # with the missing pairs as all losses, then as all wins
    length_controlled_win_rate: float | None = None
    length_controlled_margin: float | None = None
    length_controlled_margin_ci: Interval | None = None
    length_ratio: float | None = None  # treatment over control, the geometric mean
    length_note: str | None = None  # why length could not be controlled for
    margin: float | None
    margin_ci: Interval | None
    cohens_d: float | None  # paired, d_z
    cohens_d_ci: Interval | None
    pooled_d: float | None = None  # d_av
    p_value: float | None
    level: float  # the p-value's threshold; the intervals cover 1 - level
    verdict: Verdict
    harm: Literal["shown", "ruled-out", "unresolved"] | None = None  # on negative controls
    note: str | None = None


class ArmSummary(Part):
    """One arm's answers, from one subject or all."""

    arm: str
    subject: str
    answers: int
    missing: dict[str, int]  # by reason
    refusals: int
    cut_off: int
    passed: Rate
    graders: dict[str, Rate]
    grading_cost_usd: float | None
    mean_score: float | None
    mean_chars: float | None
    mean_input_tokens: float | None
    mean_output_tokens: float | None
    cost_usd: float | None


class DimensionEffect(Part):
    """On target tasks, over all subjects."""

    arm: str
    dimension: str
    control: float
    treatment: float
    margin: float
    margin_ci: Interval
    p_value: float | None
    cohens_d: float | None
    pooled_d: float | None


class FlagRate(Part):
    arm: str
    subject: str
    scope: str
    flag: str
    control: Rate
    treatment: Rate
    difference_ci: Interval | None
    examples: list[str]  # ids of tasks where only the treatment was flagged


class Contrast(Part):
    """Whether an effect differs between two sets of tasks or subjects. `note` says why it could not be tested."""

    kind: Literal["specificity", "subjects", "source", "category"]
    arm: str
    label: str
    difference: float | None = None
    difference_ci: Interval | None = None
    p_value: float | None = None
    note: str | None = None


class Signature(Part):
    arm: str
    subject: str
    phrase: str
    heading: bool
    echoes_prompt: bool
    treatment: int
    control: int
    answers: int


class JudgeCheck(Part):
    judge: str
    judgments: int
    unreadable: int
    win_rate: float | None  # of the treatments, by this judge alone
    first_position_rate: float | None
    order_consistency: float | None
    human_agreement: float | None
    human_kappa: float | None = None
    panel_agreement: float | None = None
    panel_kappa: float | None = None
    ceiling_rate: float | None = None
    categories: dict[str, "JudgeCheck"] = Field(default_factory=dict)  # where people labelled the pairs


class HumanReview(Part):
    """Blind votes on a random sample of one arm's target tasks. The estimates need 20 tasks."""

    arm: str
    votes: int
    tasks: int
    reviewers: list[str]
    agreement: float | None = None
    kappa: float | None = None
    corrected_win_rate: float | None = None
    corrected_win_rate_ci: Interval | None = None


class Finding(Part):
    kind: str
    message: str
    next_step: str


class Stop(Part):
    """Where --stop-early ended one arm."""

    arm: str
    look: int
    looks: int
    tasks: int  # begun, negative controls included
    level: float
    reason: Literal["effect", "futile", "last-look", "unfinished"]


class ReplicatedTask(Part):
    task: str
    first: float
    new: float | None
    reversed: bool


class Replication(Part):
    source_run: str
    arm: str
    reused_controls: bool
    overall_margin: float | None  # of the first run, on all of its target tasks
    first_margin: float
    first_win_rate: float
    new_margin: float | None
    new_margin_ci: Interval | None
    new_win_rate: float | None
    shrinkage: float | None  # the share of the first margin that was lost
    reversals: int
    tasks: list[ReplicatedTask]


class Section(Part):
    text: str
    role: Literal["carries the effect", "guards a check", "pinned", "no effect seen on these tasks", "not tested"]


class Candidate(Part):
    """A shorter prompt that was tried. Only a confirmed one's figure is free of the search's selection."""

    label: str
    chars: int
    tasks: int
    retained: float | None
    retained_ci: Interval | None = None
    kept: bool
    note: str | None = None


class Ablation(Part):
    source_run: str
    arm: str
    outcome: Literal["confirmed", "unconfirmed", "nothing-to-ablate", "nothing-to-cut", "unfinished"]
    note: str | None = None
    shortest: str | None = None
    short_arm: str | None = None
    file: str | None = None
    full_chars: int
    retained: float | None = None
    retained_ci: Interval | None = None
    keep: float  # the share that a short prompt must be shown to retain
    non_inferior: bool = False
    tasks_needed: int | None = None
    tokens_saved_per_1000: float | None = None
    usd_saved_per_1000: float | None = None
    broken: list[str] = Field(default_factory=list)  # ids of guarded tasks that the short prompt fails
    sections: list[Section] = Field(default_factory=list)
    candidates: list[Candidate] = Field(default_factory=list)


class Decision(Part):
    accepted: bool
    reason: str
    reviewer: str
    owner: str = ""
    date: str


class Case(Part):
    """One fixture under one arm and subject, before and after."""

    task: str
    subject: str
    arm: str
    high_risk: bool
    owner: str
    status: Status
    control: Rate  # passes over every draw, confirmations included
    treatment: Rate
    margin: float | None
    reasons: list[str]
    cause: str | None
    fix: str | None
    needs_acceptance: bool
    acceptance_key: str
    decision: Decision | None = None
    blocks: bool = False
    page: str | None = None


class Gate(Part):
    passed: bool
    reasons: list[str]
    cases: list[Case]  # high-risk regressions first

    def __bool__(self) -> bool:
        return self.passed


class Step(Part):
    name: str
    run: str | None = None
    skipped: str | None = None  # why
    summary: str = ""


class Study(Part):
    steps: list[Step]
    answers: dict[str, str]  # by question
    placebo: Comparison | None = None
    over_placebo: Comparison | None = None  # the prompt's margin less the placebo's


class Result(Part):
    run: str
    name: str
    kind: str
    date: str
    status: Literal["complete", "stopped-early", "incomplete"]
    summary: str = ""  # the answer in plain words
    stop_reason: str | None = None
    measure: Literal["rubric", "pass", "preference"]
    delta: float
    tasks: int
    tasks_version: str
    calls: Calls
    cost_usd: float | None  # what `calls.made` cost
    total_cost_usd: float | None  # what every call behind the result cost, reused ones too
    spend: list[Spend]
    comparisons: list[Comparison]
    arms: list[ArmSummary]
    dimensions: list[DimensionEffect]
    flags: list[FlagRate]
    contrasts: list[Contrast]
    signatures: list[Signature]
    judges: list[JudgeCheck]
    human: list[HumanReview] = Field(default_factory=list)
    findings: list[Finding]
    notes: list[str] = Field(default_factory=list)
    stopping: list[Stop] = Field(default_factory=list)
    replication: Replication | None = None
    ablation: Ablation | None = None
    gate: Gate | None = None
    study: Study | None = None
    report: str | None = None  # the HTML file

    def comparison(self, arm: str | None = None, subject: str = ALL, scope: str = TARGET) -> Comparison:
        """One comparison; by default the first treatment's, over all subjects, on target tasks."""
        for row in self.comparisons:
            if arm in (None, row.arm) and (row.subject, row.scope) == (subject, scope):
                return row
        raise LookupError(f"This run has no comparison for arm={arm!r}, subject={subject!r}, scope={scope!r}.")

    def rows(self) -> list[dict[str, Any]]:
        """Flat rows for `pandas.DataFrame`: one a comparison or, where nothing is compared, one an arm."""
        return [_flat(row.model_dump()) for row in self.comparisons or self.arms]

    @property
    def exit_code(self) -> int:
        if self.gate is not None:
            return 0 if self.gate.passed else 1
        return 3 if self.status == "incomplete" else 0

    def __bool__(self) -> bool:
        """`assert abjudge.gate()` is a whole test."""
        return self.exit_code == 0

    def __repr__(self) -> str:
        return f"<Result {self.run}: {self.summary}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from abjudge.render.html import notebook  # the one import that points up: notebooks look for it here

        return notebook(self)


def _flat(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{name}_")
        elif name.endswith(("ci", "_bounds")):
            flat[f"{prefix}{name}_low"], flat[f"{prefix}{name}_high"] = value or (None, None)
        else:
            flat[prefix + name] = value
    return flat


class Progress(Part):
    step: str
    done: int = 0
    total: int = 0
    calls: int = 0  # made so far
    failed: int = 0
    cost_usd: float | None = 0


class Estimate(Part):
    """What a run would buy. Output lengths are guesses, so the cost is one too."""

    tasks: int
    calls: int
    reused: int
    cost_usd: float | None
    spend: list[Spend]
    detectable_d: float | None
    later_cost_usd: float | None = None  # of a study's later steps, should they all be taken
    requests: list[dict[str, Any]]  # for the first task: label, model and messages
    notes: list[str] = Field(default_factory=list)
