"""The pages that only read: runs, their results and pairs, their history, and two of them compared."""

from dataclasses import fields
from functools import partial
from itertools import groupby, islice

from aiohttp import web

from abjudge.analysis import history
from abjudge.analysis.analyse import result_of
from abjudge.errors import InputError
from abjudge.render import cases, charts, html, markup, pairs
from abjudge.render.compared import side_by_side
from abjudge.store import browse, runs
from abjudge.web.visit import Visit, when

_RUNS, _PAIRS, _OVER_TIME = 50, 20, 20
_SEARCHED = 3000  # pairs that one request looks through; the page goes on asking until it is full
_SEARCH_CHARS = 1000
_MOST_CHARS, _PROSE = 200_000, 10_000
_MOST_CASES = 100
_OUTCOMES = {True: ["win", "tie", "loss", "missing"], False: ["pass", "fail", "missing", "ungraded"]}


def run_list(visit: Visit) -> web.Response:
    start = visit.number("start")
    found = runs.latest(visit.store, limit=start + _RUNS + 1)[start:]
    following = start + _RUNS if len(found) > _RUNS else None
    return visit.page("runs.html", runs=found[:_RUNS], start=start, size=_RUNS, following=following)


def result(visit: Visit) -> web.Response:
    if visit.run.status == "running":
        return visit.page("running.html")
    found = result_of(visit.store, visit.run)
    if found.summary != visit.run.headline:  # marks have changed it, and the list of runs should follow
        runs.update(visit.store, visit.run, headline=found.summary)
    troubled = islice(filter(cases.troubled, found.gate.cases if found.gate is not None else ()), _MOST_CASES)
    review = partial(visit.site.link, f"/runs/{visit.run.id}/accept")
    pages = [(case.task, review(task=case.task, subject=case.subject, arm=case.arm)) for case in troubled]
    return visit.page("overview.html", pages=pages, **html.overview(visit.store, visit.run, found, visit.experiment))


def download(visit: Visit) -> web.Response:
    text = html.report(visit.store, visit.run, result_of(visit.store, visit.run))
    saved = {"Content-Disposition": f'attachment; filename="{visit.run.id}.html"'}
    return web.Response(text=text, content_type="text/html", headers=saved)


def pair_list(visit: Visit) -> web.Response:
    store, run, experiment, start = visit.store, visit.run, visit.experiment, visit.number("start")
    chosen = {part.name: visit[part.name] for part in fields(browse.Filter) if visit[part.name]}
    if (wanted := browse.Filter(**chosen)).sort not in browse.SORTS:
        raise InputError(f"Pairs can be sorted by: {', '.join(browse.SORTS)}.")
    paired = bool(experiment.treatments)
    search = visit["search"].strip()[:_SEARCH_CHARS]
    window = _SEARCHED if search else _PAIRS
    keys = browse.keys(store, run, paired, wanted, window + 1, start)
    matching = filter(browse.holding(store, run, search), keys[:window]) if search else keys
    with store.reading():  # one lock, and not one for each key
        found = list(islice(matching, _PAIRS))
    read = keys.index(found[-1]) + 1 if len(found) == _PAIRS else window
    choices = {
        "outcome": _OUTCOMES[paired],
        "category": browse.categories(store, run),
        "arm": experiment.treatments or list(experiment.arms),
        "subject": experiment.subjects,
    }
    return visit.page(
        "pairs.html",
        pairs=[pairs.read(store, run, experiment, key) for key in found],
        start=start,
        size=_PAIRS,
        following=start + read if read < len(keys) else None,
        choices={name: values for name, values in choices.items() if len(values) > 1},
        chosen=chosen | {"search": search},
        sorts=browse.SORTS,
        prose=markup.Prose(_PROSE),
        most=_MOST_CHARS,
    )


def compare(visit: Visit) -> web.Response:
    latest = runs.latest(visit.store, limit=_RUNS)
    if len(latest) < 2:
        return visit.page("compare.html", runs=latest, compared=None)
    new = runs.get(visit.store, visit["new"])
    others = sorted(
        (run for run in latest if run != new), key=lambda run: (run.name != new.name, run.number > new.number)
    )
    old = runs.get(visit.store, visit["old"] or others[0].id)
    if "running" in (old.status, new.status):
        return visit.page("compare.html", runs=latest, compared=None)
    compared = history.compare(visit.store, old, new)
    listed = {run.id: run for run in [*latest, old, new]}.values()
    return visit.page("compare.html", runs=listed, compared=compared, tables=side_by_side(compared))


def over_time(visit: Visit) -> web.Response:
    named = [run for run in runs.latest(visit.store, runs.WHOLE) if run.name == visit["name"] and run.finished]
    named = sorted(named[:_OVER_TIME], key=lambda run: run.number)
    results = [(when(run.started), result_of(visit.store, run)) for run in named]
    rows = [
        {"run": run, "changes": history.changes(visit.store, named[number - 1], run) if number else []}
        for number, run in enumerate(named)
    ]
    return visit.page("history.html", rows=rows, charts=list(charts.over_time(results)))


def task_history(visit: Visit) -> web.Response:
    outcomes = groupby(history.task_history(visit.store, visit["id"]), lambda outcome: outcome.run)
    return visit.page("task.html", runs=[list(own) for _, own in outcomes])
