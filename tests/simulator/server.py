"""The simulator's HTTP front: keys, limits, delays, and the faults that happen on the wire."""

import asyncio
import json
import threading
from collections import Counter
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Self

from aiohttp import web

from tests.simulator.batches import Batch, Batches
from tests.simulator.dialects import Anthropic, Api, OpenAI
from tests.simulator.service import Service
from tests.simulator.world import Call, World, for_model

KEYS = {"openai": "sk-dummy-openai-0123456789abcdef", "anthropic": "sk-ant-dummy-fedcba9876543210"}
_RAW_BODIES = {"html": "<html><body>Please sign in to this network.</body></html>", "no-body": ""}


def environment(url: str) -> dict[str, str]:
    """The variables that point both SDKs at a simulator."""
    return {
        "OPENAI_API_KEY": KEYS["openai"],
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_API_KEY": KEYS["anthropic"],
        "ANTHROPIC_BASE_URL": url,
    }


class _Server(web.Server):
    def _make_request(self, *arguments) -> web.BaseRequest:
        return web.BaseRequest(*arguments, asyncio.get_running_loop(), client_max_size=300_000_000)


class Simulator:
    """Runs in a thread. An error in one of the world's callbacks is raised again on leaving the `with` block."""

    def __init__(self, world: World | None = None, *, port: int = 0, record: bool = True) -> None:
        self._service = Service(world or World(), record)
        self._batches = Batches(self._service)
        self._port = port
        self._apis = OpenAI(), Anthropic()
        self._in_flight: Counter[str] = Counter()
        self._crash: Exception | None = None
        self.url = ""
        self.calls: list[Call] = self._service.calls
        self.batches: dict[str, Batch] = self._batches.batches
        self.peak: Counter[str] = Counter()  # the most calls in flight, by model

    @property
    def world(self) -> World:
        return self._service.world

    @world.setter
    def world(self, world: World) -> None:
        self._service.world = world

    @property
    def env(self) -> dict[str, str]:
        return environment(self.url)

    def __enter__(self) -> Self:
        started: Future[None] = Future()
        self._stop: Future[None] = Future()

        async def serve() -> None:
            try:
                async with self.serving():
                    started.set_result(None)
                    await asyncio.wrap_future(self._stop)
            except OSError as error:
                started.set_exception(error)

        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
        self._thread.start()
        started.result()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        self._thread.join()
        if self._crash:
            raise self._crash

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        # The low-level server: routing and middleware would cost CPU that a benchmark's subject needs.
        server = _Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", self._port, backlog=4096).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield self.url
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        api = self._apis[request.path.startswith("/v1/messages")]
        authorised = not self.world.check_keys or api.key(request.headers) == KEYS[api.name]
        try:
            if request.path in ("/v1/chat/completions", "/v1/messages"):
                call = self._service.receive(api, json.loads(await request.read()), request.headers)
                return await self._live(api, call, request, authorised)
            if request.path == "/stats":
                return web.json_response({"calls": self._service.counts, "span": self._service.span, "peak": self.peak})
            outcome = await self._batches.handle(api, request) if authorised else api.errors["bad-key"]
        except ConnectionError:  # the client was killed in mid-request
            return web.Response(status=400)
        except Exception as error:
            self._crash = self._crash or error
            raise
        if isinstance(outcome, tuple):
            return web.json_response(api.error(outcome), status=outcome[0])
        return web.Response(body=outcome) if isinstance(outcome, bytes) else web.json_response(outcome)

    async def _live(self, api: Api, call: Call, request: web.BaseRequest, authorised: bool) -> web.Response:
        service, error, headers = self._service, None, {}
        if not authorised:
            call.fault = "bad-key"
        elif not (error := service.rejection(api, call)):
            admitted, headers = service.admit(api, call)
            call.fault = service.choose_fault(call) if admitted else "429"
            if call.fault not in api.errors:
                await self._work(call)
        if call.fault == "drop":
            service.settle(call, 0)
            if request.transport:
                request.transport.abort()
            return web.Response()
        if call.fault in _RAW_BODIES:
            service.settle(call, 200)
            return web.Response(text=_RAW_BODIES[call.fault], content_type="text/html")
        if call.fault == "429" and self.world.retry_after is not None:
            headers.pop("retry-after-ms", None)
            headers["retry-after"] = f"{self.world.retry_after:g}"
        body = service.respond(api, call, error)
        return web.json_response(body, status=call.status, headers=headers)

    async def _work(self, call: Call) -> None:
        model = call.model
        self._in_flight[model] += 1
        self.peak[model] = max(self.peak[model], self._in_flight[model])
        try:
            if call.fault == "hang":
                await asyncio.Event().wait()
            if seconds := for_model(self.world.latency, model):
                if sigma := for_model(self.world.latency_sigma, model):
                    seconds *= self._service.rng("latency", call).lognormvariate(0, sigma)
                await asyncio.sleep(seconds)
        finally:
            self._in_flight[model] -= 1
