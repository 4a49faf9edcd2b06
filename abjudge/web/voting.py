"""Blind review. A ballot stays here; the page gets two texts and a ticket that says nothing."""

import secrets
from typing import Literal

from aiohttp import web

from abjudge.errors import InputError
from abjudge.render import markup, pairs
from abjudge.stats.agreement import MIN_LABELS
from abjudge.store import browse
from abjudge.studies import review
from abjudge.web.visit import PROSE, WHOLE_TEXT, Visit

_CHOICES: dict[str, Literal["a", "b", "tie"]] = {"a": "a", "b": "b", "tie": "tie"}


def ballot(visit: Visit) -> web.Response:
    run, reviewer, experiment = visit.run, visit.reviewer, visit.experiment
    shown: dict[str, object] = {"votes": browse.votes(visit.store, run, reviewer), "task": None}
    # While pairs are still arriving, those that are there are the quick ones, and no random sample.
    if run.status != "running" and (found := review.next_ballot(visit.store, run, reviewer)):
        ticket = secrets.token_hex(8)
        visit.site.ballots[run.id, reviewer] = ticket, found
        # Each has an allowance of its own, so that the first one's length cannot change how the second looks.
        responses = [markup.Prose(PROSE)(text) for text in found.responses]
        shown |= {"task": found.task, "question": pairs.question(found.task), "responses": responses, "ticket": ticket}
    needed = MIN_LABELS * len(experiment.treatments)
    return visit.page("vote.html", 200, **shown, needed=needed, fewest=MIN_LABELS, most=WHOLE_TEXT)


def vote(visit: Visit) -> web.Response:
    run, reviewer, choice = visit.run, visit.reviewer, visit["choice"]
    if choice == "undo":
        review.undo_vote(visit.store, run, reviewer)
    elif choice in _CHOICES:
        ticket, found = visit.site.ballots.get((run.id, reviewer), ("", None))
        if not found or ticket != visit["ticket"]:
            return visit.go(f"/runs/{run.id}/vote", reviewer=visit["reviewer"], stale=1)
        review.vote(visit.store, run, found, _CHOICES[choice], reviewer, visit["note"].strip())
    else:
        raise InputError("A vote is a, b or tie.")
    visit.site.ballots.pop((run.id, reviewer), None)
    return visit.go(f"/runs/{run.id}/vote", reviewer=visit["reviewer"])
