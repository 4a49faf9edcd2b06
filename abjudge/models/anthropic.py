"""Anthropic's messages API."""

from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from abjudge.models import access
from abjudge.models.faults import Json, table
from abjudge.models.http import HttpProvider, count, portions, row, text_of, version
from abjudge.models.text import finish
from abjudge.models.types import CallError, Model, Provider, Quota, Reply, Request, Usage

# The API requires a cap, and thinking counts against it. Only what is used is billed or rate-limited.
MAX_TOKENS = 32_000
BATCH_ROWS = 100_000
BATCH_BYTES = 255_000_000
_BATCHES = "/v1/messages/batches"
_NO_ANSWER = {
    "model_context_window_exceeded": "truncated",
    "schema_enforcement_failed": "unreadable",
    "pause_turn": "unreadable",
}
# A batch's errors carry a type but no status.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


def problems(model: Model, folder: Path, env: Mapping[str, str]) -> list[str]:
    sampling = {"temperature": model.temperature, **(model.extra or {})}
    return access.problems(model, env) + [
        f"{model.id}: Anthropic's API rejects {name}. Remove that setting for this model."
        for name in ("temperature", "top_p", "top_k")
        if sampling.get(name) is not None and not model.base_url  # a compatible server may well take it
    ]


def connect(model: Model, folder: Path, env: Mapping[str, str]) -> Provider:
    return Anthropic(model, env)


class Anthropic(HttpProvider):
    sdk_name, client_name, path = "anthropic", "AsyncAnthropic", "/v1/messages"
    quota_headers = ("anthropic-ratelimit-requests-limit", "anthropic-ratelimit-input-tokens-limit")

    def __init__(self, model: Model, env: Mapping[str, str]) -> None:
        way_in = access.access(model, env)
        bearer = {"api_key": None, "auth_token": way_in.key} if way_in.variable == "ANTHROPIC_AUTH_TOKEN" else {}
        super().__init__(model, way_in, open_telemetry=False, **bearer)
        if access.is_foreign(model, env):
            self.client._custom_headers = {}  # ANTHROPIC_CUSTOM_HEADERS, which may hold a gateway's key

    def body(self, request: Request) -> Json:
        model, messages = request.model, list(request.messages)
        body: Json = {"model": model.name, "max_tokens": model.max_tokens or request.cap or MAX_TOKENS}
        system = messages.pop(0)["content"] if messages and messages[0]["role"] == "system" else ""
        if system.strip():  # a blank block is rejected
            cached = [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]
            body["system"] = cached if request.schema else system
        body["messages"] = messages
        if model.temperature is not None:
            body["temperature"] = model.temperature
        if request.schema and self.takes_schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": dict(request.schema)}}
        return body

    def read(self, request: Request, body: Json, quota: Quota | None) -> Reply:
        ending, usage = str(body.get("stop_reason")), _usage(body.get("usage"))
        if reason := _NO_ANSWER.get(ending):
            raise CallError(reason, f"the model stopped with {ending}", usage=usage)
        return finish(
            request,
            text_of(body.get("content")),
            truncated=ending == "max_tokens",
            refused=ending == "refusal",
            version=version(body),
            usage=usage,
            quota=quota,
        )

    async def submit(self, requests: Mapping[str, Request]) -> AsyncIterator[str]:
        rows = (row({"custom_id": name}, "params", self.encoded(request)) for name, request in requests.items())
        for portion in portions(rows, BATCH_ROWS, BATCH_BYTES):
            yield await self.create(_BATCHES, content=b'{"requests":[%b]}' % b",".join(portion))

    async def ended(self, batch: str) -> bool:
        return (await self.fetch(f"{_BATCHES}/{batch}")).get("processing_status") == "ended"

    async def results(self, batch: str) -> AsyncIterator[tuple[str, Reply | CallError]]:
        async for line in self.lines(f"{_BATCHES}/{batch}/results"):
            yield line["custom_id"], self._result(table(line.get("result")))

    def _result(self, result: Json) -> Reply | CallError:
        if result.get("type") == "succeeded":
            return self.outcome(200, result.get("message"))
        if result.get("type") == "errored":
            kind = table(table(result.get("error")).get("error")).get("type")
            return self.fault(_STATUSES.get(str(kind), 500), result.get("error"))
        return CallError("batch-expired", "the batch ended before this request ran")


def _usage(usage: object) -> Usage | None:
    cached, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    sent = count(usage, "input_tokens") + cached + written
    thinking = count(table(usage).get("output_tokens_details"), "thinking_tokens")
    return Usage(sent, count(usage, "output_tokens"), cached, written, thinking) if sent else None
