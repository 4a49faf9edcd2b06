"""A result as one self-contained HTML file, or as a fragment for a notebook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from abjudge.analysis.frame import experiment_of
from abjudge.content import write_whole
from abjudge.experiment.experiment import Experiment
from abjudge.render import cases, markup, outline, pairs, tables
from abjudge.result import Result
from abjudge.store import browse
from abjudge.store.database import Store
from abjudge.store.runs import Run

_MOST_PAIRS = 1000
_PAIR_BYTES = 6_000_000
_MOST_CHARS = 20_000  # of any one text in a pair
_PROSE = 100_000
_WORTH_SHARING = 300  # characters: a prompt this long is stored once, and not in each pair


def write_report(store: Store, run: Run, result: Result, out: Path | None = None) -> Path:
    """Write the report and the pages of failed cases, and note their paths in the result."""
    pages = cases.write_pages(store, run, result, experiment_of(store, run))
    # A report that is written elsewhere is on its way to someone who will not have the pages.
    links = [] if out else [(task, f"{path.parent.name}/{path.name}") for task, path in pages]
    path = write_whole(out or run.report, [report(store, run, result, links)])
    result.report = str(path)
    return path


def overview(store: Store, run: Run, result: Result, experiment: Experiment) -> dict[str, Any]:
    """What result.html needs."""
    return {
        "result": result,
        "headlines": outline.headlines(result),
        "facts": outline.facts(result, experiment),
        "chapters": outline.chapters(store, run, result, experiment),
        "paired": bool(experiment.treatments),
    }


def report(store: Store, run: Run, result: Result, pages: Sequence[tuple[str, str]] = ()) -> str:
    experiment = experiment_of(store, run)
    paired, prose = bool(experiment.treatments), markup.Prose(_PROSE)
    texts = (getattr(arm, slot) for arm in experiment.arms.values() for slot in outline.SLOTS)
    shared = [text for text in dict.fromkeys(texts) if _WORTH_SHARING <= len(text) <= _MOST_CHARS]
    macros: Any = markup.environment().get_template("pair.html").module
    shown, room = [], _PAIR_BYTES
    with store.reading():
        for place, key in pairs.telling(store, run, paired, _MOST_PAIRS):
            pair = pairs.read(store, run, experiment, key)
            entry = macros.entry(pair, prose, _MOST_CHARS, shared)
            if (room := room - len(entry.encode())) < 0:
                break
            shown.append((place, entry, pair))
    shown.sort(key=lambda found: found[0])
    choices = {
        "outcome": {pair.outcome for *_, pair in shown},
        "category": {pair.task.category[:100] for *_, pair in shown},
        "arm": {pair.key.arm for *_, pair in shown},
        "subject": {pair.key.subject for *_, pair in shown},
    }
    return markup.document(
        "report.html",
        scripted=True,
        **overview(store, run, result, experiment),
        entries=Markup("".join(entry for _, entry, _ in shown)),
        shown=len(shown),
        total=browse.count(store, run, paired),
        choices={name: sorted(values) for name, values in choices.items() if len(values) > 1},
        sorts=browse.SORTS,
        shared=shared,
        pages=pages,
    )


def notebook(result: Result) -> str:
    return (
        markup.environment()
        .get_template("notebook.html")
        .render(result=result, tables=tables.main_tables(result), cost=tables.cost_line(result))
    )
