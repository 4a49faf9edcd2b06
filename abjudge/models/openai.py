"""OpenAI's chat API, and the services and servers that copy it."""

import re
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache
from pathlib import Path

from abjudge.content import digest
from abjudge.models import access
from abjudge.models.faults import Json, table
from abjudge.models.http import HttpProvider, count, portions, row, text_of, version
from abjudge.models.text import finish
from abjudge.models.types import CallError, Model, Provider, Quota, Reply, Request, Usage

BATCH_ROWS = 50_000
BATCH_BYTES = 199_000_000
_BATCH_PATH = "/v1/chat/completions"
_OWN_MODEL = re.compile(r"(ft:)?(gpt-\d|o\d|chatgpt|codex)")


def problems(model: Model, folder: Path, env: Mapping[str, str]) -> list[str]:
    return access.problems(model, env)


def connect(model: Model, folder: Path, env: Mapping[str, str]) -> Provider:
    return OpenAI(model, env) if model.provider == "openai" else Chat(model, env)


class Chat(HttpProvider):
    sdk_name, client_name, path = "openai", "AsyncOpenAI", "/chat/completions"
    quota_headers = ("x-ratelimit-limit-requests", "x-ratelimit-limit-tokens")

    def __init__(self, model: Model, env: Mapping[str, str]) -> None:
        super().__init__(model, access.access(model, env))
        # The SDK takes an OpenAI account's details from the process's environment, and would send them anywhere.
        self.client.organization = self.client.project = self.client.admin_api_key = None
        if model.provider != "openai" or access.is_foreign(model, env):
            self.client._custom_headers = {}  # OPENAI_CUSTOM_HEADERS, which no public option turns off
        self.cap_name = "max_tokens"  # Ollama and others silently ignore the newer name

    def body(self, request: Request) -> Json:
        model = request.model
        body: Json = {"model": model.name, "messages": list(request.messages)}
        if cap := model.max_tokens or request.cap:
            body[self.cap_name] = cap
        if model.temperature is not None:
            body["temperature"] = model.temperature
        if request.schema and self.takes_schema:
            schema = {"name": "reply", "strict": True, "schema": dict(request.schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def adapt(self, complaint: str) -> None:
        super().adapt(complaint)
        if "'max_completion_tokens' instead" in complaint:  # a reasoning model under a name of the user's choosing
            self.cap_name = "max_completion_tokens"

    def read(self, request: Request, body: Json, quota: Quota | None) -> Reply:
        choices, usage = body.get("choices"), _usage(body.get("usage"))
        choice = table(choices[0]) if isinstance(choices, list) and choices else {}
        message, ending = table(choice.get("message")), str(choice.get("finish_reason"))
        if ending == "error" or choice.get("error"):  # OpenRouter, when its provider fails in mid-answer
            error = self.fault(200, choice.get("error"))
            raise CallError(error.reason, error.detail, usage=usage)
        if ending.startswith("content_filter"):  # whatever came before the filter struck is not the model's answer
            raise CallError("content-filter", "the provider's filter stopped the answer", usage=usage)
        refusal = text_of(message.get("refusal"))
        return finish(
            request,
            refusal or text_of(message.get("content")),
            truncated=ending == "length",
            refused=bool(refusal),
            version=version(body),
            usage=usage,
            quota=quota,
        )


class OpenAI(Chat):
    def __init__(self, model: Model, env: Mapping[str, str]) -> None:
        super().__init__(model, env)
        if not model.api_key_env:  # they belong to the usual key
            self.client.organization = env.get("OPENAI_ORG_ID") or None
            self.client.project = env.get("OPENAI_PROJECT_ID") or None
        if self.access.official or _OWN_MODEL.match(model.name):
            self.cap_name = "max_completion_tokens"

    def body(self, request: Request) -> Json:
        body = super().body(request)
        if request.schema and self.access.official and request.messages[0]["role"] == "system":
            body["prompt_cache_key"] = _cache_key(request.messages[0]["content"])
        return body

    async def submit(self, requests: Mapping[str, Request]) -> AsyncIterator[str]:
        rows = (
            row({"custom_id": name, "method": "POST", "url": _BATCH_PATH}, "body", self.encoded(request))
            for name, request in requests.items()
        )
        for portion in portions(rows, BATCH_ROWS, BATCH_BYTES):
            file = await self.create(
                "/files",
                body={"purpose": "batch"},
                files=[("file", ("abjudge.jsonl", b"\n".join(portion)))],
                options={"headers": {"Content-Type": "multipart/form-data"}},
            )
            batch = {"input_file_id": file, "endpoint": _BATCH_PATH, "completion_window": "24h"}
            yield await self.create("/batches", body=batch)

    async def ended(self, batch: str) -> bool:
        return (await self.fetch(f"/batches/{batch}")).get("status") in ("completed", "failed", "expired", "cancelled")

    async def results(self, batch: str) -> AsyncIterator[tuple[str, Reply | CallError]]:
        state = await self.fetch(f"/batches/{batch}")
        files = [state[key] for key in ("output_file_id", "error_file_id") if state.get(key)]
        if not files and state.get("status") == "failed":
            # It failed validation, so only its input says which requests it held.
            error = self.fault(400, table(state.get("errors")).get("data"))
            async for line in self.lines(f"/files/{state.get('input_file_id')}/content"):
                yield line["custom_id"], error
        for file in files:
            async for line in self.lines(f"/files/{file}/content"):
                yield line["custom_id"], self._result(line)

    def _result(self, line: Json) -> Reply | CallError:
        if response := table(line.get("response")):
            return self.outcome(count(response, "status_code") or 500, response.get("body"))
        if table(line.get("error")).get("code") in ("batch_expired", "batch_cancelled"):
            return CallError("batch-expired", "the batch ended before this request ran")
        return self.fault(200, line.get("error"))


def _usage(usage: object) -> Usage | None:
    sent, received = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    if not sent:  # some servers fill in zeros, which would pass for a free call
        return None
    unlisted = max(count(usage, "total_tokens") - sent - received, 0)  # Gemini counts thinking only in the total
    details = table(usage).get("prompt_tokens_details")
    reasoning = count(table(usage).get("completion_tokens_details"), "reasoning_tokens")
    return Usage(
        input=sent,
        output=received + unlisted,
        cached=count(details, "cached_tokens"),
        cache_written=count(details, "cache_write_tokens"),
        reasoning=reasoning or unlisted,
    )


@lru_cache(maxsize=64)
def _cache_key(system: str) -> str:
    return f"abjudge-{digest(system)}"
