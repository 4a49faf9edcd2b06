"""`abjudge serve`: the local web app, and who may reach it."""

import asyncio
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from abjudge.errors import AbjudgeError, InputError
from abjudge.store.database import DEFAULT_DB
from abjudge.web import accepting, launching, prompts, reading, voting
from abjudge.web.visit import POLICY, Site, Visit

_LOOPBACK = "127.0.0.1"
_MOST_BYTES = 16_000_000
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # the address holds the token
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_PAGES: dict[str, Callable[[Visit], web.Response]] = {
    "GET /": reading.run_list,
    "GET /history": reading.over_time,
    "GET /task": reading.task_history,
    "GET /compare": reading.compare,
    "GET /runs/{run}": reading.result,
    "GET /runs/{run}/pairs": reading.pair_list,
    "GET /runs/{run}/report": reading.download,
    "GET /runs/{run}/vote": voting.ballot,
    "POST /runs/{run}/vote": voting.vote,
    "GET /runs/{run}/accept": accepting.question,
    "POST /runs/{run}/accept": accepting.answer,
    "GET /runs/{run}/clone": launching.form,
    "POST /runs/{run}/clone": launching.estimate,
    "POST /runs/{run}/start": launching.start,
    "GET /started": launching.watch,
    "GET /prompts": prompts.versions,
    "POST /prompts": prompts.release,
}


def serve(*, db: str | Path | None = None, port: int = 0) -> None:
    """Serve the stored runs on loopback until Ctrl-C. The address that it prints holds the token."""
    site = Site(Path(db or DEFAULT_DB))
    with site.store():  # a file that is not ours is refused now, and not on the first page
        pass
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(f"Port {port} cannot be used: {error.strerror}. Name another, or leave --port out.") from None
    address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}{site.root}/"
    try:
        web.run_app(
            application(site),
            sock=listener,
            print=lambda _: print(address, flush=True),
            access_log=None,
            shutdown_timeout=2,
        )
    finally:
        for launch in site.launches:
            launch.stop()


def application(site: Site) -> web.Application:
    app = web.Application(middlewares=[_guard(site)], client_max_size=_MOST_BYTES)
    for route, page in _PAGES.items():
        method, path = route.split()
        app.router.add_route(method, site.root + path, _handler(site, page))
    app.router.add_get(site.root, _handler(site, reading.run_list))
    return app


def _guard(site: Site) -> Middleware:
    """The token is a part of each path and not a cookie, which every other port of this host would be sent."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        host, own = request.headers.get("Host", ""), f"http://{request.host}"
        if host.partition(":")[0] not in (_LOOPBACK, "localhost") or request.headers.get("Origin", own) != own:
            raise web.HTTPForbidden(text="abjudge answers only its own pages, on this computer.")
        if not secrets.compare_digest(request.raw_path[: len(site.root)].encode(errors="replace"), site.root.encode()):
            raise web.HTTPForbidden(text="Open the address that `abjudge serve` printed: it holds the token.")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    return guard


def _handler(site: Site, page: Callable[[Visit], web.Response]) -> Handler:
    def respond(fields: dict[str, str]) -> web.Response:
        with site.store() as store:
            visit = Visit(site, store, fields)
            try:
                return page(visit)
            except AbjudgeError as error:
                return visit.page("problem.html", status=400, problem=str(error))

    async def handle(request: web.Request) -> web.Response:
        sent = {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
        # Each page has a thread and a connection of its own, so that a slow one holds up no other.
        return await asyncio.to_thread(respond, {**request.query, **sent, **request.match_info})

    return handle
