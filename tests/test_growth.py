"""No query grows faster than its rows. This counts SQLite's steps, not seconds, so a bad plan shows at a small size."""

import sqlite3
from collections import Counter

import abjudge
from abjudge.web.app import _PAGES
from abjudge.web.visit import Site, Visit
from tests.conftest import PROMPT


def steps(lab, monkeypatch, size):
    """Hundreds of steps, by the verb or page that took them."""
    counts, doing, connect = Counter(), [""], sqlite3.dbapi2.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: counts.update(doing), 100)
        return connection

    def do(name, work, *arguments, **options):
        doing[0] = name
        return work(*arguments, **options)

    def visit(page, fields):
        with site.store() as store:
            page(Visit(site, store, fields))

    monkeypatch.setattr(sqlite3, "connect", counting)
    site = Site(db := lab.folder / f"{size}.db")
    arms = {"full": {"prepend": f"{PROMPT}\n\nWrite plainly."}}
    rows = lab.tasks(size, size // 10, max_words=999)
    lab.write([row | {"risk": "low" if n % 5 else "high"} for n, row in enumerate(rows)], arms=arms)
    old, new = do("run", abjudge.run, db=db).run, do("gate", abjudge.gate, db=db).run
    do("decide", abjudge.decide, "t0", accept=True, reason="Fine.", db=db)
    do("compare", abjudge.compare, old, new, db=db)
    do("task_history", abjudge.task_history, "t1", db=db)
    do("export", list, abjudge.export(db=db))
    do("export --answers", list, abjudge.export(answers=True, db=db))
    for verb in (abjudge.estimate, abjudge.run, abjudge.report, abjudge.replicate, abjudge.ablate):
        do(f"{verb.__name__}, later", verb, db=db)
    for route, page in _PAGES.items():
        for run in (old, new) if route.startswith("GET") and route != "GET /started" else ():
            do(route, visit, page, {"run": run, "old": old, "new": new, "id": "t1", "search": "absent"})
    return counts


def test_four_times_the_tasks_take_about_four_times_the_steps(lab, monkeypatch):
    lab.helps(2)

    small, large = (steps(lab, monkeypatch, size) for size in (30, 120))

    assert min(large["compare"], large["GET /runs/{run}/pairs"]) > 20
    assert {name: (small[name], count) for name, count in large.items() if count > 5 * small[name] + 50} == {}
