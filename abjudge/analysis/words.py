"""Numbers and results in plain words, the same in every front."""

import shlex
from collections.abc import Iterable

from abjudge.result import (
    ALL,
    NEGATIVE,
    TARGET,
    Ablation,
    ArmSummary,
    Comparison,
    Estimate,
    Interval,
    Rate,
    Replication,
    Result,
)

UNKNOWN = "unknown"
quoted = shlex.quote  # for a user's text inside a command that we suggest


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def signed(value: float | None) -> str:
    return UNKNOWN if value is None else f"{round(value, 2) + 0:+.2f}"


def share_with_range(share: float | None, bounds: Interval | None, noun: str = "") -> str:
    return f"{percent(share)}{noun}" + (f" ({bounds[0] * 100:.0f} to {bounds[1] * 100:.0f})" if bounds else "")


def signed_with_range(value: float | None, bounds: Interval | None) -> str:
    return signed(value) + (f" ({signed(bounds[0])} to {signed(bounds[1])})" if bounds else "")


def money(usd: float | None) -> str:
    return UNKNOWN if usd is None else f"${usd:,.2f}" if usd >= 0.1 or usd == 0 else f"${usd:.4f}"


def p_value(p: float | None) -> str:
    return "not tested" if p is None else "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def out_of(rate: Rate) -> str:
    return f"{rate.count} of {rate.total}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[str], most: int = 5) -> str:
    names = list(items)
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def figures(row: Comparison) -> str:
    size = "" if row.cohens_d is None else f", d = {row.cohens_d:.2f}"
    return share_with_range(row.win_rate, row.win_rate_ci, " win rate") + size


def summary(result: Result) -> str:
    """The answer, first of all."""
    if result.gate is not None:
        gate = result.gate
        return "The gate passed." if gate.passed else f"The gate failed: {gate.reasons[0]}"
    if result.kind == "replicate" and result.replication:
        answer = replication(result.replication, result.comparison())
    elif result.kind == "ablate" and result.ablation:
        answer = ablation(result.ablation)
    elif result.comparisons:
        answer = " ".join(
            verdict(result, row) for row in result.comparisons if (row.subject, row.scope) == (ALL, TARGET)
        )
    else:
        answer = " ".join(_alone(arm) for arm in result.arms if arm.subject == ALL)
    return f"{answer} The run is incomplete." if result.status == "incomplete" else answer


def verdict(result: Result, row: Comparison) -> str:
    if row.win_rate is None:
        graded = any(arm.answers for arm in result.arms) and result.measure == "pass" and result.status != "incomplete"
        return f"{row.arm} is inconclusive: " + ("no pair is graded yet." if graded else "no pair has a verdict.")
    claim = "equivalent to the control" if row.verdict == "equivalent" else row.verdict
    sentence = f"{row.arm} is {claim} on target tasks: {figures(row)}{f'; {row.note}' if row.note else ''}."
    controls = [other for other in result.comparisons if (other.arm, other.scope) == (row.arm, NEGATIVE)]
    if not controls or controls[0].win_rate is None:
        return sentence
    if controls[0].verdict in ("better", "worse"):
        also = "also " if controls[0].verdict == row.verdict else ""
        return f"{sentence} It is {also}{controls[0].verdict} on negative controls: {figures(controls[0])}."
    if harmed := [other.subject for other in controls if other.verdict == "worse"]:
        return f"{sentence} On negative controls it is worse with {listed(harmed)}."
    return f"{sentence} No effect shown on negative controls."


def _alone(arm: ArmSummary) -> str:
    parts = []
    if arm.passed.total:
        parts.append(f"passed {out_of(arm.passed)}: {share_with_range(arm.passed.rate, arm.passed.ci)}")
    if arm.mean_score is not None:
        parts.append(f"scored {arm.mean_score:.2f} on average")
    ungraded = f"gave {count(arm.answers, 'answer')}, not yet graded (run `abjudge review`)"
    return f"{arm.arm} {' and '.join(parts) or ungraded}."


def replication(again: Replication, row: Comparison) -> str:
    counts = (
        f"{count(row.wins, 'win')}, {count(row.ties, 'tie')} and {row.losses} {'loss' if row.losses == 1 else 'losses'}"
    )
    if again.reused_controls:
        return (
            f"{again.arm} has {counts} against the reused controls. This is no verdict: reusing the controls of"
            " selected tasks makes a useless prompt win about 71% of the time in simulation."
        )
    claim = {"better": "held", "worse": "reversed"}.get(row.verdict, "was not shown again")
    return (
        f"The effect of {again.arm} {claim} on {count(len(again.tasks), 'selected task')},"
        f" with fresh answers: {figures(row)}."
        f" The margin went from {signed(again.first_margin)} to {signed(again.new_margin)}, with"
        f" {count(again.reversals, 'reversal')}."
    )


def ablation(cut: Ablation) -> str:
    if cut.shortest is None or cut.outcome not in ("confirmed", "unconfirmed"):
        return cut.note or ""
    kept = "an unknown share" if cut.retained is None else share_with_range(cut.retained, cut.retained_ci)
    claim = (
        f"It is shown to keep at least {cut.keep:.0%}." if cut.outcome == "confirmed" else f"Unconfirmed: {cut.note}"
    )
    size = percent(len(cut.shortest) / cut.full_chars)
    return f"A prompt {size} as long as the full one retains {kept} of its effect. {claim}"


def placebo(against_control: Comparison, prompt_over_it: Comparison) -> str:
    lead = "beats it" if prompt_over_it.verdict == "better" else "is not shown to beat it"
    return (
        f"A placebo of the same length is {against_control.verdict}: {figures(against_control)}."
        f" {prompt_over_it.arm} {lead}, by a margin of"
        f" {signed_with_range(prompt_over_it.margin, prompt_over_it.margin_ci)}."
    )


def estimate(plan: Estimate) -> str:
    cost = "at an unknown cost" if plan.cost_usd is None else f"for about {money(plan.cost_usd)}"
    power = (
        ""
        if plan.detectable_d is None
        else f" These tasks can detect an effect of d = {plan.detectable_d:.2f} or more."
    )
    return (
        f"{count(plan.tasks, 'task')}: {count(plan.calls, 'call')} still to buy, {cost};"
        f" {plan.reused:,} are stored.{power}"
    )
