"""Acceptance review: a person's pass or fail for an answer and, in a gate, the decision that the gate reads."""

from aiohttp import web

from abjudge.analysis.analyse import result_of
from abjudge.api.publish import publish
from abjudge.errors import InputError
from abjudge.render import cases, markup, pairs
from abjudge.result import Case, Gate
from abjudge.store import browse
from abjudge.store.browse import Key
from abjudge.studies import review
from abjudge.studies.session import concluded
from abjudge.web.visit import PROSE, WHOLE_TEXT, Visit

_MOST_DECIDED = 100


def question(visit: Visit) -> web.Response:
    store, run = visit.store, visit.run
    if run.status == "running":
        return visit.go(f"/runs/{run.id}")
    gate = result_of(store, run).gate if run.kind == "gate" else None
    key = _named(visit) if visit["task"] else _next(visit, gate)
    pair = pairs.read(store, run, visit.experiment, key) if key else None
    every = gate.cases if gate is not None else []
    own = (c for c in every if pair and (c.task, c.subject, c.arm) == (pair.task.id, pair.key.subject, pair.key.arm))
    return visit.page(
        "accept.html",
        gate=gate,
        pair=pair,
        case=next(own, None),
        left=len(_undecided(visit, every)),
        decided=[case for case in every if case.decision][:_MOST_DECIDED],
        prose=markup.Prose(2 * PROSE),
        most=WHOLE_TEXT,
    )


def _undecided(visit: Visit, every: list[Case]) -> list[Case]:
    return [case for case in every if not case.decision and (visit["all"] or case.high_risk or cases.troubled(case))]


def _next(visit: Visit, gate: Gate | None) -> Key | None:
    store, run, skip = visit.store, visit.run, visit.number("skip")
    if gate is None:
        return next(iter(browse.to_mark(store, run, limit=1, offset=skip)), None)
    keys = (browse.telling_answer(store, run, c.task, c.subject, c.arm) for c in _undecided(visit, gate.cases)[skip:])
    return next(filter(None, keys), None)


def _named(visit: Visit) -> Key:
    repeat = visit.number("repeat") if visit["repeat"] else None
    key = browse.telling_answer(visit.store, visit.run, visit["task"], visit["subject"], visit["arm"], repeat)
    if key is None:
        raise InputError(f'Run {visit.run.id} has no such answer to "{visit["task"]}".')
    return key


def answer(visit: Visit) -> web.Response:
    store, run, key, reason = visit.store, visit.run, _named(visit), visit["reason"].strip()
    if visit["mark"] not in ("pass", "fail"):
        raise InputError("An answer is marked pass or fail.")
    passed, cell = visit["mark"] == "pass", browse.cell(store, run, key.place, key.subject, key.repeat)
    if run.kind == "gate":
        accepted = visit["decision"] == "accept" if visit["decision"] else passed
        about = reason, visit.reviewer, visit["owner"].strip(), key.arm, key.subject
        review.decide(store, run, [visit["task"]], accepted, *about)
    if cell.answers[key.arm]["digest"]:
        review.mark(store, run, cell, key.arm, passed, reason, visit.reviewer)
    if run.kind == "gate":
        publish(store, concluded(store, run))
    return visit.go(f"/runs/{run.id}/accept", **{name: visit[name] for name in ("reviewer", "all", "skip")})
