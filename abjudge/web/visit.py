"""What a page is given: the app's state, a connection, and the fields of its request."""

import secrets
import time
from dataclasses import dataclass, field
from functools import cached_property
from getpass import getuser
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from aiohttp import web

from abjudge.analysis.frame import experiment_of
from abjudge.errors import InputError
from abjudge.experiment.experiment import Experiment
from abjudge.render import markup
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.studies.review import Ballot
from abjudge.web.worker import Launch

_TEMPLATES = Path(__file__).with_name("templates")
_STYLE = markup.asset(markup.TEMPLATES / "style.css", _TEMPLATES / "app.css")
_SCRIPT = markup.asset(markup.TEMPLATES / "prose.js", _TEMPLATES / "app.js")
POLICY = markup.policy(_STYLE, _SCRIPT, "connect-src 'self'", "form-action 'self'")
WHOLE_TEXT = 2_000_000  # characters: a page about one answer shows all of it
PROSE = 100_000


@dataclass(frozen=True)
class Site:
    db: Path
    root: str = field(default_factory=lambda: f"/{secrets.token_hex(16)}")  # the token, which begins every path
    # By run and reviewer, each with its ticket.
    ballots: dict[tuple[str, str], tuple[str, Ballot]] = field(default_factory=dict)
    launches: list[Launch] = field(default_factory=list)

    def store(self) -> Store:
        """The app may be started before the first run, and makes no file meanwhile."""
        return Store(self.db if self.db.exists() else ":memory:", create=True)

    def link(self, path: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.root}{path}{'?' * bool(given)}{given}"


@dataclass(frozen=True)
class Visit:
    site: Site
    store: Store
    fields: dict[str, str]  # of the path, the query and the form

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")

    def number(self, name: str) -> int:
        if not ((text := self[name] or "0").isdecimal() and len(text) < 12):
            raise InputError(f'{name} must be a whole number, and is "{text}".')
        return int(text)

    @cached_property
    def run(self) -> runs.Run:
        return runs.get(self.store, self["run"])

    @cached_property
    def experiment(self) -> Experiment:
        return experiment_of(self.store, self.run)

    @property
    def reviewer(self) -> str:
        return self["reviewer"].strip() or getuser()

    def page(self, template: str, status: int = 200, **values: Any) -> web.Response:
        shared = {"visit": self, "link": self.site.link, "when": when, "style": _STYLE, "script": _SCRIPT}
        text = markup.environment(_TEMPLATES).get_template(template).render(values | shared, policy=POLICY)
        return web.Response(text=text, status=status, content_type="text/html")

    def go(self, path: str, /, **query: object) -> web.Response:
        return web.Response(status=303, headers={"Location": self.site.link(path, **query)})


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
