"""A page for each failed case, in a folder beside the run's report."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from abjudge.content import write_whole
from abjudge.experiment.experiment import Experiment
from abjudge.render import markup, pairs
from abjudge.render.grid import Table
from abjudge.render.plan_tables import decision
from abjudge.result import Case, Result
from abjudge.store import browse
from abjudge.store.database import Store
from abjudge.store.runs import Run

_MOST_OF_A_GATE, _MOST_OF_A_RUN = 100, 20
_PROSE = 60_000


def troubled(case: Case) -> bool:
    return case.blocks or case.status in ("regressed", "missing", "failing", "flaky")


def write_pages(store: Store, run: Run, result: Result, experiment: Experiment) -> list[tuple[str, Path]]:
    """Each page's task id and path, the most urgent first. A gate's cases also get theirs as `page`."""
    folder, prose, written = run.report.with_suffix(""), markup.Prose(_PROSE), []
    for number, (key, case) in enumerate(islice(_failed(store, run, result, experiment), _MOST_OF_A_GATE), 1):
        pair = pairs.read(store, run, experiment, key)
        name = re.sub(r"[^A-Za-z0-9_]+", "-", pair.task.id[:60]).strip("-") or "case"
        page = markup.document("case.html", result=result, pair=pair, case=case, facts=facts(pair, case), prose=prose)
        path = write_whole(folder / f"{number:03}-{name}.html", [page])
        written.append((pair.task.id, path))
        if case:
            case.page = str(path)
    # A decision changes the order, and with it the names.
    for stale in set(folder.glob("[0-9][0-9][0-9]-*.html")) - {path for _, path in written}:
        stale.unlink(missing_ok=True)
    return written


def _failed(store: Store, run: Run, result: Result, experiment: Experiment) -> Iterator[tuple[browse.Key, Case | None]]:
    if result.gate is not None:
        for case in filter(troubled, result.gate.cases):
            if key := browse.telling_answer(store, run, case.task, case.subject, case.arm):
                yield key, case
    elif any(arm.passed.count < arm.passed.total for arm in result.arms):
        yield from ((key, None) for key in browse.failed(store, run, bool(experiment.treatments), _MOST_OF_A_RUN))


def facts(pair: pairs.Pair, case: Case | None) -> Table:
    """Why the case failed, and what is being done about it."""
    found = {"Reason": "; ".join(pair.sides[-1].notes), "Likely cause": pair.cause, "Likely fix": pair.fix}
    owner, decided = pair.task.owner, ""
    if case:
        passes = [
            f"{rate.count} of {rate.total} {when}"
            for when, rate in (("before", case.control), ("after", case.treatment))
            if rate.total
        ]
        found = {
            "Reason": "; ".join(case.reasons),
            "Passed": ", ".join(passes),
            "Likely cause": case.cause,
            "Likely fix": case.fix,
        }
        decided = decision(case)
        if case.decision:
            owner, decided = (
                case.decision.owner or owner,
                f"{decided} ({case.decision.reviewer}, {case.decision.date[:10]})",
            )
    found |= {"Owner": owner or "none named", "Decision": decided or "none yet"}
    return Table("", (), [[name, value] for name, value in found.items() if value])
