"""What the providers on the official SDKs share: one attempt at a call, and the plumbing of batches."""

import asyncio
import gc
import json
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any, ClassVar

from abjudge.models import faults
from abjudge.models.access import Access
from abjudge.models.faults import Json, parsed, table
from abjudge.models.text import storable
from abjudge.models.types import DEFAULT_TIMEOUT, CallError, Model, Quota, Reply, Request

_CONNECT_TIMEOUT = 15.0
_DETAIL_CHARS = 500
_NO_KEY = "none"  # given no key at all, an SDK looks for one of its own
_SCHEMA_PARAMETER = re.compile(r"response_format|json_schema|output_config|structured output|json mode", re.I)
# A server that finds fault with the schema itself does support the parameter.
_FAULTY_SCHEMA = re.compile(r"invalid schema|format\.schema", re.I)

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class HttpProvider(ABC):
    """A subclass supplies the API's wording: the body of a request and the reading of a reply."""

    sdk_name: ClassVar[str]
    client_name: ClassVar[str]
    path: ClassVar[str]
    quota_headers: ClassVar[tuple[str, str]]  # requests, then tokens

    def __init__(self, model: Model, access: Access, **options: object) -> None:
        sdk = _import(self.sdk_name)
        import aiohttp
        import httpx2

        _allow_open_files()
        self.model, self.access = model, access
        self.takes_schema = True
        self._seconds = model.timeout or DEFAULT_TIMEOUT
        self._response = httpx2.Response
        self._errors = (sdk.APIError, httpx2.HTTPError, aiohttp.ClientError, OSError)
        # A whole address spares the SDK from joining it to the base on every call.
        self._url = access.url + self.path
        # The SDK's other time-outs restart with every byte, so `send` keeps a deadline of its own.
        timeout = httpx2.Timeout(None, connect=_CONNECT_TIMEOUT)
        # Spelled out, because the SDK deep-copies the default of every option that a call leaves out.
        self._options = {"headers": {}, "max_retries": 0, "timeout": timeout}
        self.client = getattr(sdk, self.client_name)(
            **{"api_key": access.key or _NO_KEY, **options},
            base_url=access.url,
            default_query=access.query or None,
            max_retries=0,
            timeout=timeout,
            # The engine limits the calls in flight. To aiohttp, 0 is no limit, and None is 100.
            http_client=sdk.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0), auth=access.login),
        )

    @abstractmethod
    def body(self, request: Request) -> Json:
        """The request in the API's terms, less the model's `extra`."""

    @abstractmethod
    def read(self, request: Request, body: Json, quota: Quota | None) -> Reply: ...

    def adapt(self, complaint: str) -> None:
        """Stop sending what a compatible server has said it does not support."""
        if _SCHEMA_PARAMETER.search(complaint) and not _FAULTY_SCHEMA.search(complaint):
            self.takes_schema = False

    async def call(self, request: Request) -> Reply:
        content = self.encoded(request)
        try:
            response = await self.send("post", self._url, content=content, options=self._options)
        except CallError as error:
            if error.reason != "bad-request" or self.access.official:
                raise
            self.adapt(error.detail)
            if self.encoded(request) == content:
                raise
            return await self.call(request)  # a rejected request is not billed, so this is still the one attempt
        requests, tokens = self.quota_headers
        quota = _quota(response.headers.get(requests), response.headers.get(tokens))
        return self.reply(request, parsed(response.content), quota)

    async def close(self) -> None:
        await self.client.close()

    def encoded(self, request: Request) -> bytes:
        body, extra = self.body(request), request.model.extra
        return _encode(_merged(body, extra) if extra else body).encode()

    def reply(self, request: Request, body: object, quota: Quota | None = None) -> Reply:
        if not body:
            raise CallError("empty-reply", "the server sent an empty body")
        if not isinstance(body, dict) or body.get("error"):
            raise self.fault(200, body)
        return self.read(request, body, quota)

    async def send(self, method: str, path: str, **arguments: object) -> Any:
        """One exchange under the deadline. Returns the HTTP response, or raises CallError."""
        try:
            async with asyncio.timeout(self._seconds):
                return await getattr(self.client, method)(path, cast_to=self._response, **arguments)
        except self._errors as error:
            raise self._failure(error) from None  # the SDK's error holds the key

    def fault(self, status: int, body: object, headers: Mapping[str, str] | None = None) -> CallError:
        headers = headers or {}
        reason, words = faults.read(status, body, headers.get("x-should-retry") == "true")
        return CallError(reason, self._detail(f"HTTP {status}: {words}"), faults.retry_after(headers))

    def _failure(self, error: BaseException) -> CallError:
        if isinstance(error, TimeoutError):
            return CallError("timeout", f"no reply within {self._seconds:g} seconds")
        if (response := getattr(error, "response", None)) is not None:
            return self.fault(response.status_code, parsed(response.content), response.headers)
        # This includes the SDK's time-outs, which is how it reports a dropped connection.
        cause = error.__cause__ or error
        return CallError("connection", self._detail(f"{self.access.url}: {str(cause) or type(cause).__name__}"))

    def _detail(self, words: str) -> str:
        return storable(" ".join(self.access.redact(words[: 20 * _DETAIL_CHARS]).split())[:_DETAIL_CHARS])

    def outcome(self, status: int, body: object) -> Reply | CallError:
        """One result of a batch. Its request may date from an earlier process, but only the model matters here."""
        try:
            return self.reply(Request(self.model, ()), body) if status == 200 else self.fault(status, body)
        except CallError as error:
            return error

    async def create(self, path: str, **arguments: object) -> str:
        """Make a file or a batch, and return its id."""
        return str(self._having("id", (await self.send("post", path, **arguments)).content)["id"])

    async def fetch(self, path: str) -> Json:
        return self._having("id", (await self._get(path)).content)

    async def lines(self, path: str) -> AsyncIterator[Json]:
        """The rows of a batch's JSONL file, as they arrive."""
        response = await self._get(path, stream=True, options={"timeout": self._seconds})
        rest = b""
        try:
            # Not aiter_lines, which also breaks at the Unicode line separators that JSON strings may hold.
            async for chunk in response.aiter_bytes():
                *whole, rest = (rest + chunk).split(b"\n")
                for line in filter(bytes.strip, whole):
                    yield self._having("custom_id", line)
        except self._errors as error:
            raise self._failure(error) from None
        finally:
            await response.aclose()
        if rest.strip():
            yield self._having("custom_id", rest)

    async def _get(self, path: str, **arguments: object) -> Any:
        try:
            return await self.send("get", path, **arguments)
        except CallError as error:
            if error.reason == "bad-model":  # a 404: the services keep a batch for about a month
                raise CallError("batch-expired", error.detail) from None
            raise

    def _having(self, key: str, content: bytes) -> Json:
        body = parsed(content)
        if not table(body).get(key):
            raise self.fault(200, body)
        return table(body)


def count(usage: object, key: str) -> int:
    """A number of tokens, or 0 where the server gave none that makes sense."""
    value = table(usage).get(key)
    return int(value) if isinstance(value, int | float) and 0 < value < 2**40 else 0


def version(body: Json) -> str | None:
    return name if isinstance(name := body.get("model"), str) and name else None


def text_of(content: object) -> str:
    """A message's text, given as a string or as blocks, of which only the text ones are the answer."""
    if isinstance(content, list):
        return "".join(text_of(block.get("text")) for block in map(table, content) if block.get("type") == "text")
    return content if isinstance(content, str) else ""


def row(fields: Json, key: str, encoded: bytes) -> bytes:
    """A batch's row: a JSON object of `fields`, and of an encoded request under `key`."""
    return f'{_encode(fields)[:-1]},"{key}":'.encode() + encoded + b"}"


def portions(rows: Iterable[bytes], most_rows: int, most_bytes: int) -> Iterator[list[bytes]]:
    """The rows in as few groups as the limits allow, counting one separating byte a row."""
    portion: list[bytes] = []
    size = 0
    for encoded in rows:
        if portion and (len(portion) == most_rows or size + len(encoded) + 1 > most_bytes):
            yield portion
            portion, size = [], 0
        portion.append(encoded)
        size += len(encoded) + 1
    if portion:
        yield portion


def _merged(body: Json, extra: Json) -> Json:
    """Tables merge, so that `output_config.effort` does not displace the schema beside it."""
    both = {key for key in extra if isinstance(extra[key], dict) and isinstance(body.get(key), dict)}
    return body | extra | {key: _merged(body[key], extra[key]) for key in both}


@lru_cache(maxsize=64)
def _quota(*headers: str | None) -> Quota | None:
    limits = [int(value) or None if value and re.fullmatch(r"[0-9]{1,15}", value) else None for value in headers]
    return Quota(*limits) if any(limits) else None


def _import(sdk: str) -> Any:
    """An SDK's import makes thousands of classes and no garbage, yet sets off collection after collection."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(sdk)
    finally:
        if enabled:
            gc.enable()


def _allow_open_files() -> None:
    """Every call in flight holds a socket, and the usual allowance is 256 or 1,024 for all models together."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, 10_240, hard):  # macOS refuses more than 10,240 whatever its hard limit
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
