"""Two runs as tables, side by side."""

from abjudge.analysis import words
from abjudge.analysis.history import RunComparison
from abjudge.render.grid import Table, counted, number, table
from abjudge.render.tables import effect, effect_rows
from abjudge.result import ALL, NEGATIVE, TARGET

_FLIPS = "Those that got worse come first, and a long list is cut short, so it is no measure of the change."


def side_by_side(compared: RunComparison) -> list[Table]:
    both = compared.old, compared.new
    effects = (
        {"run": result.run, "arm": row.arm} | effect(row)
        for scope in (TARGET, NEGATIVE)
        for result in both
        for row in effect_rows(result)
        if row.scope == scope
    )
    answers = (
        {
            "run": result.run,
            "arm": arm.arm,
            "passed": counted(arm.passed),
            "score": number(arm.mean_score),
            "cost": words.money(arm.cost_usd),
        }
        for result in both
        for arm in result.arms
        if arm.subject == ALL
    )
    found = [
        table("What changed", ({"change": change} for change in compared.changes or ["nothing in the set-up"])),
        table("Effects", effects),
        table("Answers", answers),
        table("Tasks that flipped", (flip.model_dump() for flip in compared.flips), _FLIPS),
    ]
    return [found for found in found if found.rows]
