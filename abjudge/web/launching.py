"""Cloning a run with its prompts edited: the form, the estimate, and watching it go."""

import math
import re

from aiohttp import web

from abjudge.api import running
from abjudge.errors import InputError
from abjudge.render import tables
from abjudge.render.outline import SLOTS
from abjudge.store import runs
from abjudge.web.visit import Visit
from abjudge.web.worker import Launch, Order


def _lines(text: str) -> str:
    """A browser sends every line break of a text box as CRLF."""
    return re.sub(r"\r\n?", "\n", text)


def _prompts(visit: Visit) -> dict[str, dict[str, str]]:
    """By arm and slot: the form's text, or else the run's. No other field of an arm is ever read from a page."""
    if visit.experiment.imported:
        raise InputError(f"Run {visit.run.id} was imported, so it has no experiment to clone.")
    return {
        name: {slot: _lines(visit.fields.get(f"{slot}:{name}", getattr(arm, slot))) for slot in SLOTS}
        for name, arm in visit.experiment.arms.items()
        if not arm.column
    }


def _order(visit: Visit) -> Order:
    try:
        cap = float(visit["max_cost"]) if visit["max_cost"] else None
    except ValueError:
        cap = math.nan
    if cap is not None and not 0 <= cap < math.inf:
        raise InputError(f'The most to spend is "{visit["max_cost"]}". Give dollars, such as 2.50, or leave it empty.')
    arms, gate = visit.experiment.arms, visit.run.kind == "gate"
    edits = {
        name: changed
        for name, texts in _prompts(visit).items()
        if (changed := {slot: text for slot, text in texts.items() if text != _lines(getattr(arms[name], slot))})
    }
    return Order(str(visit.site.db), visit.run.id, edits, gate, gate or bool(visit["fresh"]), cap)


def form(visit: Visit, **values: object) -> web.Response:
    shown = {"prompts": _prompts(visit), "slots": SLOTS, "estimate": None, "problem": None} | values
    return visit.page("clone.html", 200, **shown)


def estimate(visit: Visit) -> web.Response:
    try:
        order = _order(visit)
        plan = running.estimate(order.setup(), fresh=order.fresh, db=order.db, max_cost=order.max_cost)
    except InputError as error:
        return form(visit, problem=str(error))
    return form(visit, estimate=plan, spend=tables.spend(plan.spend, "Still to buy"))


def start(visit: Visit) -> web.Response:
    visit.site.launches.append(launch := Launch(_order(visit), visit.run.name))
    return visit.go("/started", launch=visit.site.launches.index(launch))


def watch(visit: Visit) -> web.Response:
    if (number := visit.number("launch")) >= len(visit.site.launches):
        return visit.go("/")
    launch = visit.site.launches[number]
    try:
        if run := launch.outcome():
            return visit.go(f"/runs/{run}")
    except InputError as error:
        return visit.page("problem.html", problem=str(error))
    begun = runs.find(visit.store, "name = ? AND updated >= ?", launch.name, launch.started, limit=1)
    return visit.page("started.html", name=launch.name, run=begun[0] if begun else None)
