"""Sends calls to `local` and `python` models to a Dask cluster in shards. The ledger stays with the client."""

import asyncio
import math
import os
import tempfile
import threading
import uuid
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from abjudge.content import digest
from abjudge.errors import InputError, missing_extra
from abjudge.models import registry, usercode
from abjudge.models.gather import Gatherer, Outcome
from abjudge.models.plain import error_line
from abjudge.models.types import CallError, Model, Provider, Request

_SHARD_CALLS = 50
_CONNECT_SECONDS = 10
_CHECK_SECONDS = 5.0


class Cluster:
    def __init__(self, client: Any, threads: int) -> None:
        self._client, self._threads = client, threads
        self._id = uuid.uuid4().hex
        self._providers: list[Provider] = []

    @classmethod
    async def open(cls, address: str) -> Self:
        try:
            from distributed import Client
        except ImportError:
            raise missing_extra("--cluster", "cluster") from None
        if not address.strip():  # Dask would start a cluster of its own
            raise InputError("--cluster needs the address of a Dask scheduler, such as tcp://127.0.0.1:8786.")
        async with AsyncExitStack() as on_failure:
            try:
                client = Client(address, asynchronous=True, set_as_default=False, timeout=_CONNECT_SECONDS)
                on_failure.push_async_callback(client.close)
                await client
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler at {address} ({error}). Start one: dask scheduler") from None
            if not (threads := sum((await client.nthreads()).values())):
                raise InputError(f"The cluster at {address} has no workers. Start one: dask worker {address}")
            versions = await client.run(metadata.version, "abjudge", on_error="return")
            ours = metadata.version("abjudge")
            if odd := [worker for worker, version in versions.items() if version != ours]:
                raise InputError(*(f"The worker at {worker} lacks abjudge {ours}. Install it there." for worker in odd))
            on_failure.pop_all()
        return cls(client, threads)

    def provider(self, model: Model, folder: Path) -> Provider:
        """A provider for a local or python model. A function's source is taken as it stands now."""
        files = usercode.sources(model.name, folder) if model.provider == "python" else {}
        job = _Job(model, str(folder.resolve()), files, digest(self._id, str(folder.resolve())))
        # Dask runs one shard a thread, so calls that wait for a free thread are better kept here to fill a shard.
        self._providers.append(Gatherer(partial(self._submit, job), self._share, lambda: self._threads))
        return self._providers[-1]

    async def close(self) -> None:
        for provider in self._providers:
            await provider.close()
        await self._client.close()

    def _share(self, waiting: list[Request], open_calls: int) -> range:
        return range(min(math.ceil(open_calls / self._threads), _SHARD_CALLS))

    async def _submit(self, job: "_Job", requests: list[Request]) -> Sequence[Outcome]:
        from distributed import KilledWorker

        try:
            # One opaque callable, so that Dask does not search the tasks' text for the names of its own keys.
            future = self._client.submit(_Shard(job, requests), key=f"abjudge-{uuid.uuid4().hex}", pure=False)
            try:
                return await self._result(future)
            finally:
                future.release()
        except KilledWorker:
            raise CallError("server-error", "every worker that took this shard died") from None
        except (Exception, asyncio.CancelledError) as error:  # Dask cancels its futures when the scheduler is lost
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise CallError("connection", error_line(f"the cluster failed: {error}", os.environ)) from None

    async def _result(self, future: Any) -> Sequence[Outcome]:
        """Dask gives a dead worker's shard to another, and would wait for ever where there is none."""
        result: asyncio.Future[Sequence[Outcome]] = asyncio.ensure_future(future)
        empty_checks = 0
        try:
            while not (await asyncio.wait([result], timeout=_CHECK_SECONDS))[0]:
                threads = sum((await self._client.nthreads()).values())
                self._threads = threads or 1
                empty_checks = 0 if threads else empty_checks + 1
                if empty_checks > 1:  # one could fall in a worker's restart
                    raise ConnectionError("it has no workers left")
            return result.result()
        finally:
            result.cancel()


@dataclass(frozen=True)
class _Job:
    """All that a worker is sent besides the requests. It uses its own environment, so no key travels."""

    model: Model
    folder: str
    files: dict[str, bytes]
    copy_name: str

    def folder_here(self) -> Path:
        """The client's folder if this machine has it, since it also holds the data files; or else a copy."""
        if self._matches(Path(self.folder)):
            return Path(self.folder)
        copy = Path(_scratch().name, self.copy_name)
        if not self._matches(copy):
            for name, source in self.files.items():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                (copy / name).write_bytes(source)
        return copy

    def _matches(self, folder: Path) -> bool:
        return all(usercode.read(folder / name) == source for name, source in self.files.items())


class _Shard:
    def __init__(self, job: _Job, requests: list[Request]) -> None:
        self._job, self._requests = job, requests

    def __call__(self) -> list[Outcome]:
        with _STARTING:
            loop = _worker_loop()
        return asyncio.run_coroutine_threadsafe(self._answer(), loop).result()

    async def _answer(self) -> list[Outcome]:
        try:
            provider = registry.connect(self._job.model, self._job.folder_here(), os.environ)
        except InputError as error:
            return [CallError("bad-model", error_line(f"on a worker: {error}", os.environ))] * len(self._requests)

        async def outcome(request: Request) -> Outcome:
            try:
                return await provider.call(request)
            except CallError as error:
                return error

        try:
            return await asyncio.gather(*map(outcome, self._requests))
        finally:
            await provider.close()


_STARTING = threading.Lock()


@cache
def _worker_loop() -> asyncio.AbstractEventLoop:
    """One loop for all shards, as an async application's clients expect. It is not Dask's, which must never block."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="abjudge-")
