"""What a run measured, as tables. The terminal, Markdown and HTML all print these, so they cannot disagree."""

from collections.abc import Sequence

from abjudge.analysis import words
from abjudge.render.grid import NONE, Table, counted, number, table
from abjudge.render.plan_tables import ablation, cases, replication, steps
from abjudge.result import ALL, NEGATIVE, TARGET, Comparison, FlagRate, Result, Spend


def _shown(result: Result, subject: str) -> bool:
    """With one subject, its rows would only repeat those for all."""
    return subject == ALL or len({arm.subject for arm in result.arms}) > 2


def label(row: Comparison) -> str:
    scope = {TARGET: "target", NEGATIVE: "negative controls"}.get(row.scope, row.scope.replace(":", " ", 1))
    return scope if row.subject == ALL else f"{scope}, {row.subject}"


def effect_rows(result: Result) -> list[Comparison]:
    """For each arm: the target tasks by subject, category and source, then the negative controls."""
    rows = []
    for arm in dict.fromkeys(row.arm for row in result.comparisons):
        own = [row for row in result.comparisons if row.arm == arm and _shown(result, row.subject)]
        main = [[row for row in own if row.scope == scope] for scope in (TARGET, NEGATIVE)]
        groups = [row for row in own if row.subject == ALL and ":" in row.scope]
        # A group that is all of the target tasks, or all of the negative controls, says nothing new.
        same = {(row.tasks, row.margin, row.wins) for whole in main for row in whole[:1]}
        rows += [*main[0], *main[1], *(row for row in groups if (row.tasks, row.margin, row.wins) not in same)]
    return rows


def effect(row: Comparison) -> dict[str, str]:
    return {
        "tasks": label(row),
        "n": f"{row.tasks:,}",
        "W/T/L": f"{row.wins}/{row.ties}/{row.losses}",
        "missing": str(row.missing or ""),
        "win rate": NONE if row.win_rate is None else words.share_with_range(row.win_rate, row.win_rate_ci),
        "margin": NONE if row.margin is None else words.signed_with_range(row.margin, row.margin_ci),
        "d": NONE if row.cohens_d is None else words.signed_with_range(row.cohens_d, row.cohens_d_ci),
        "verdict": row.verdict,
    }


def effects(result: Result) -> list[Table]:
    tables, rows = [], effect_rows(result)
    for arm in dict.fromkeys(row.arm for row in rows):
        row = result.comparison(arm)
        test = "" if row.p_value is None else f"; {words.p_value(row.p_value)} against a level of {row.level:.3g}"
        notes = [f"Intervals cover {100 - 100 * row.level:.4g}%{test}."]
        if bounds := row.win_rate_bounds:
            notes.append(f"With the missing pairs as losses the win rate is {bounds[0]:.0%}; as wins, {bounds[1]:.0%}.")
        for stop in (stop for stop in result.stopping if stop.arm == arm and stop.reason in ("effect", "futile")):
            why = "an early stop tends to overstate the effect" if stop.reason == "effect" else "no effect was in sight"
            if stop.tasks < result.tasks:
                notes.append(
                    f"Stopped at look {stop.look} of {stop.looks}, after {stop.tasks} of {result.tasks} tasks: {why}."
                )
        for control in (r for r in rows if (r.arm, r.subject, r.scope) == (arm, ALL, NEGATIVE)):
            notes.append(f"Harm on negative controls: {(control.harm or '').replace('-', ' ')}.")
        tables.append(table(f"{arm} against the control", (effect(r) for r in rows if r.arm == arm), " ".join(notes)))
    return tables


def arms(result: Result) -> Table:
    several = len({arm.subject for arm in result.arms}) > 2
    graders = list(dict.fromkeys(name for arm in result.arms for name in arm.graders))
    rows = (
        {
            "arm": arm.arm,
            "subject": arm.subject if several else "",
            "answers": f"{arm.answers:,}",
            "passed": counted(arm.passed),
        }
        | {name: counted(arm.graders[name]) if name in arm.graders else NONE for name in graders if len(graders) > 1}
        | {
            "score": number(arm.mean_score),
            "characters": number(arm.mean_chars, ",.0f"),
            "refusals": str(arm.refusals or ""),
            "cut off": str(arm.cut_off or ""),
            "missing": ", ".join(f"{count} {reason}" for reason, count in arm.missing.items()),
            "cost": NONE if arm.cost_usd is None else words.money(arm.cost_usd),
            "grading cost": words.money(arm.grading_cost_usd) if arm.grading_cost_usd else "",
        }
        for arm in result.arms
        if (arm.subject != ALL) == several
    )
    return table("Answers", rows)


def dimensions(result: Result) -> Table:
    rows = (
        {
            "arm": row.arm,
            "dimension": row.dimension,
            "control": number(row.control),
            "treatment": number(row.treatment),
            "margin": words.signed_with_range(row.margin, row.margin_ci),
            "paired d": number(row.cohens_d),
            "pooled d": number(row.pooled_d),
        }
        for row in result.dimensions
    )
    return table("Dimensions, on target tasks", rows)


def raised(result: Result) -> list[FlagRate]:
    """By subject, the flags that any answer raised."""
    return [flag for flag in result.flags if flag.subject != ALL and (flag.control.count or flag.treatment.count)]


def flags(result: Result) -> Table:
    rows = (
        {
            "arm": flag.arm,
            "flag": flag.flag,
            "subject": flag.subject,
            "tasks": flag.scope,
            "control": counted(flag.control),
            "treatment": counted(flag.treatment),
            "examples": ", ".join(flag.examples),
        }
        for flag in raised(result)
    )
    return table("False positives", rows)


def length(result: Result) -> Table:
    overall = [
        row for row in result.comparisons if row.scope == TARGET and _shown(result, row.subject) and row.length_ratio
    ]
    rows = (
        {
            "arm": row.arm,
            "subject": row.subject,
            "length": f"{row.length_ratio:.2f}×",
            "margin at equal length": row.length_note
            or words.signed_with_range(row.length_controlled_margin, row.length_controlled_margin_ci),
            "win rate at equal length": number(row.length_controlled_win_rate, ".0%"),
        }
        for row in overall
    )
    return table("Length", rows)


def contrasts(result: Result) -> Table:
    rows = (
        {
            "arm": contrast.arm,
            "between": contrast.label,
            "difference": NONE
            if contrast.difference is None
            else words.signed_with_range(contrast.difference, contrast.difference_ci),
            "test": contrast.note or words.p_value(contrast.p_value),
        }
        for contrast in result.contrasts
    )
    return table("Does the effect differ?", rows)


def signatures(result: Result) -> Table:
    rows = (
        {
            "arm": mark.arm,
            "subject": mark.subject,
            "heading or phrase": mark.phrase,
            "echoes the prompt": "yes" if mark.echoes_prompt else "no",
            "control": f"{mark.control} of {mark.answers}",
            "treatment": f"{mark.treatment} of {mark.answers}",
        }
        for mark in result.signatures
    )
    return table("Style signature", rows)


def judges(result: Result) -> Table:
    rows = (
        {
            "judge": check.judge,
            "verdicts": f"{check.judgments:,}",
            "failed": str(check.unreadable or ""),
            "win rate": number(check.win_rate, ".1%"),
            "first wins": number(check.first_position_rate, ".1%"),
            "same in both orders": number(check.order_consistency, ".1%"),
            "agrees with panel": number(check.panel_agreement, ".1%"),
            "agrees with people": number(check.human_agreement, ".1%"),
            "kappa": number(check.human_kappa),
            "at the ceiling": number(check.ceiling_rate or None, ".0%"),
        }
        for check in result.judges
    )
    return table("Judges", rows)


def human(result: Result) -> Table:
    rows = (
        {
            "arm": review.arm,
            "votes": str(review.votes),
            "agreement": number(review.agreement, ".0%"),
            "kappa": number(review.kappa),
            "human-corrected win rate": words.share_with_range(review.corrected_win_rate, review.corrected_win_rate_ci)
            if review.corrected_win_rate is not None
            else f"needs votes on 20 tasks; has {review.tasks}",
        }
        for review in result.human
    )
    return table("Blind review", rows)


def spend(models: Sequence[Spend], title: str = "Calls and cost") -> Table:
    rows = (
        {
            "model": model.model,
            "answered as": ", ".join(model.versions),
            "calls": f"{model.calls:,}",
            "input tokens": number(model.input_tokens or None, ","),
            "cached": number(model.cached_tokens or None, ","),
            "output tokens": number(model.output_tokens or None, ","),
            "reasoning": number(model.reasoning_tokens or None, ","),
            "cost": words.money(model.cost_usd),
        }
        for model in models
    )
    return table(title, rows)


def main_tables(result: Result) -> list[Table]:
    found = [steps(result), cases(result), *ablation(result), replication(result), *effects(result), arms(result)]
    return [found for found in [*found, flags(result), human(result)] if found.rows]


def detail_tables(result: Result) -> list[Table]:
    found = [
        dimensions(result),
        length(result),
        contrasts(result),
        signatures(result),
        judges(result),
        spend(result.spend),
    ]
    return [found for found in found if found.rows]


def cost_line(result: Result) -> str:
    calls = result.calls
    line = (
        f"{words.count(calls.made, 'call')} made, {calls.reused:,} reused, {calls.failed:,}"
        f" failed. Cost: {words.money(result.cost_usd)}"
    )
    return (
        f"{line} ({words.money(result.total_cost_usd)} with what was reused)."
        if calls.reused and result.total_cost_usd
        else f"{line}."
    )
