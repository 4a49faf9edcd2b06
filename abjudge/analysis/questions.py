"""A study's eight questions, answered from its result."""

from abjudge.analysis import words
from abjudge.experiment.arms import CONTROL
from abjudge.result import ALL, NEGATIVE, TARGET, Comparison, Result, Study

_MISFIRES = ("false-positives", "negative-control-effect", "dimension-tradeoff")


def answers(result: Result, study: Study) -> dict[str, str]:
    rows = [row for row in result.comparisons if row.scope == TARGET]
    overall = [row for row in rows if row.subject == ALL]
    steps = {step.name: step.summary or f"Not tested: {step.skipped}." for step in study.steps}
    placebo = f" {steps['placebo']}" if study.placebo else ""
    models = " ".join(f"On {r.subject}, {r.arm} is {r.verdict}: {words.figures(r)}." for r in rows if r.subject != ALL)
    first = result.findings[0] if result.findings else None
    return {
        "Does it work?": " ".join(words.verdict(result, row) for row in overall) + placebo,
        "How large is the effect?": " ".join(_size(row) for row in overall),
        "What does it cost?": " ".join(_cost(result, row) for row in overall),
        "On which models?": " ".join([models, *(f.message for f in result.findings if f.kind == "model-difference")]),
        "Where does it misfire?": " ".join(f.message for f in result.findings if f.kind in _MISFIRES)
        or _no_misfire(result),
        "Does it replicate?": steps["replicate"],
        "Is a shorter one as good?": steps["ablate"],
        "What should a person look at next?": f"{first.message} {first.next_step}"
        if first
        else "Vote on 20 pairs blind, to see whether people agree with the judge: abjudge serve",
    }


def _size(row: Comparison) -> str:
    size = "" if row.cohens_d is None else f", which is d = {words.signed_with_range(row.cohens_d, row.cohens_d_ci)}"
    return f"{row.arm} moves the margin by {words.signed_with_range(row.margin, row.margin_ci)}{size}."


def _cost(result: Result, row: Comparison) -> str:
    control, treatment = (
        words.money(None if arm.cost_usd is None or not arm.answers else 1000 * arm.cost_usd / arm.answers)
        for name in (CONTROL, row.arm)
        for arm in result.arms
        if (arm.arm, arm.subject) == (name, ALL)
    )
    length = f", and its answers are {row.length_ratio:.2f} times as long" if row.length_ratio else ""
    return f"A thousand answers cost {treatment} with {row.arm} against {control} without{length}."


def _no_misfire(result: Result) -> str:
    controls = [row for row in result.comparisons if (row.subject, row.scope) == (ALL, NEGATIVE)]
    if not controls:
        return "Unknown: there are no negative controls."
    settled = all(row.harm == "ruled-out" for row in controls)
    harm = (
        "Harm on negative controls is ruled out." if settled else "The negative controls are too few to rule out harm."
    )
    return f"No misfire was found. {harm}"
