"""The tables that a gate, a replication, an ablation or a study adds to a result."""

from abjudge.analysis import words
from abjudge.render.grid import NONE, Table, number, table
from abjudge.result import Case, Result


def replication(result: Result) -> Table:
    if not (again := result.replication):
        return table("", [])
    rows = (
        {
            "task": task.task,
            "first": words.signed(task.first),
            "again": words.signed(task.new),
            "reversed": "yes" * task.reversed,
        }
        for task in again.tasks
    )
    note = (
        f"On these selected tasks the margin was {words.signed(again.first_margin)} and is now"
        f" {words.signed_with_range(again.new_margin, again.new_margin_ci)}: a shrinkage"
        f" of {words.percent(again.shrinkage)}."
        f" The win rate went from {words.percent(again.first_win_rate)} to {words.percent(again.new_win_rate)}."
        f" On all target tasks the first margin was {words.signed(again.overall_margin)}."
    )
    return table("Replication", rows, note)


def ablation(result: Result) -> list[Table]:
    if not (cut := result.ablation):
        return []
    sections = (
        {
            "section": str(place),
            "begins": " ".join(section.text.split())[:60],
            "characters": str(len(section.text)),
            "role": section.role,
        }
        for place, section in enumerate(cut.sections, 1)
    )
    tried = (
        {
            "prompt": candidate.label,
            "length": words.percent(candidate.chars / cut.full_chars),
            "tasks": str(candidate.tasks),
            "retained": number(candidate.retained, ".0%"),
            "outcome": "taken" if candidate.kept else candidate.note or "loses the effect",
        }
        for candidate in cut.candidates
    )
    shortest = {
        "length": f"{len(cut.shortest or ''):,} of {cut.full_chars:,} characters",
        "retained": "not estimable" if cut.retained is None else words.share_with_range(cut.retained, cut.retained_ci),
        f"keeps {cut.keep:.0%}": "shown" if cut.non_inferior else "not shown",
        "tokens saved per 1,000 calls": number(cut.tokens_saved_per_1000, ",.0f"),
        "money saved": NONE if cut.usd_saved_per_1000 is None else words.money(cut.usd_saved_per_1000),
    }
    return [
        table("The short prompt", [shortest] if cut.file else [], f"It is in {cut.file}"),
        table("Sections", sections),
        table("Prompts tried", tried, "The search's own figures are flattered by selection."),
    ]


def decision(case: Case) -> str:
    if case.decision:
        return f"{'accepted' if case.decision.accepted else 'rejected'}: {case.decision.reason}"
    return "needs acceptance" if case.needs_acceptance else ""


def cases(result: Result) -> Table:
    """Before and after, for the fixtures that anyone need look at."""
    every = result.gate.cases if result.gate is not None else []
    several = len({(case.arm, case.subject) for case in every}) > 1
    notable = [case for case in every if case.status not in ("passing", "ungraded") or decision(case)]
    rows = (
        {
            "fixture": case.task,
            "under": f"{case.arm}, {case.subject}" if several else "",
            "risk": "high" if case.high_risk else "",
            "status": case.status,
            "before": words.out_of(case.control) if case.control.total else NONE,
            "after": words.out_of(case.treatment) if case.treatment.total else NONE,
            "cause": case.cause or "",
            "why": "; ".join(case.reasons),
            "decision": decision(case),
        }
        for case in notable
    )
    return table("Before and after", rows, f"{len(every) - len(notable)} more pass or are not graded.")


def steps(result: Result) -> Table:
    taken = result.study.steps if result.study else []
    return table(
        "Steps", ({"step": s.name, "run": s.run or "", "outcome": s.summary or f"Skipped: {s.skipped}."} for s in taken)
    )
