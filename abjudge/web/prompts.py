"""Saved prompt versions: their diffs, and promoting and rolling back."""

from pathlib import Path

from aiohttp import web

from abjudge.content import digest
from abjudge.errors import InputError
from abjudge.experiment.versions import Versions
from abjudge.store import runs
from abjudge.web.visit import Visit


def _stores(visit: Visit) -> dict[str, Versions]:
    """Beside the database and beside each run's experiment. A page names one by its digest, never by a path."""
    folders: list[Path] = [visit.site.db.parent, *(run.folder for run in runs.latest(visit.store))]
    return {digest(folder): Versions(folder) for folder in dict.fromkeys(map(Path.resolve, dict.fromkeys(folders)))}


def versions(visit: Visit) -> web.Response:
    saved = [(place, store, name) for place, store in _stores(visit).items() for name in store.names()]
    chosen = next((found for found in saved if (found[0], found[2]) == (visit["place"], visit["name"])), None)
    if not saved:
        return visit.page("prompts.html", saved=saved)
    place, store, name = chosen or saved[0]
    every = store.of(name)
    new = store.get(f"{name}@{visit['new'] or 'latest'}")
    earlier = [version for version in every if version.number < new.number]
    old = store.get(f"{name}@{visit['old']}") if visit["old"] else (earlier or [new])[-1]
    texts = [{key: str(value) for key, value in version.configuration().items()} for version in (old, new)]
    return visit.page(
        "prompts.html",
        saved=saved,
        place=place,
        name=name,
        versions=[(version, store.passed_gate(version)) for version in reversed(every)],
        promoted=store.promoted(name),
        old=old,
        new=new,
        parts={key: (texts[0].get(key, ""), texts[1].get(key, "")) for key in texts[0] | texts[1]},
    )


def release(visit: Visit) -> web.Response:
    """Forcing a version past the gate is left to the command, where it takes a reason."""
    if not (store := _stores(visit).get(visit["place"])):
        raise InputError("These prompts are no longer here.")
    if visit["promote"]:
        store.promote(f"{visit['name']}@{visit['promote']}")
    else:
        store.rollback(visit["name"])
    return visit.go("/prompts", place=visit["place"], name=visit["name"])
