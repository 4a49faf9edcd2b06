"""The two APIs on the wire: what each rejects, and how it words replies and errors."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tests.simulator.world import Call, Json

# A fault's status, error type, code and message.
Error = tuple[int, str, str | None, str]
_INVALID = "invalid_request_error"


@dataclass(slots=True)
class Completion:
    text: str
    ending: str  # complete, truncated, content-filter or refusal-words
    version: str
    input: int
    output: int
    cached: int
    written: int
    reasoning: int


def invalid(message: str, code: str | None = None) -> Error:
    return 400, _INVALID, code, message


def _nodes(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for child in (*children, schema.get("items"), *schema.get("anyOf", ())):
            yield from _nodes(child)


class Dialect:
    name: str
    parameters: frozenset[str]
    errors: Mapping[str, Error]

    def __init__(self) -> None:
        self._sound_schema: Json | None = None  # a run sends one schema thousands of times

    def rejection(self, call: Call) -> Error | None:
        if unknown := call.body.keys() - self.parameters:
            return invalid(f"Unknown parameter: '{min(unknown)}'.", "unknown_parameter")
        if not call.messages:
            return invalid("messages: at least one message is required")
        if call.schema is not None and call.schema != self._sound_schema:
            if problem := self.schema_problem(call.schema):
                return invalid(problem)
            self._sound_schema = call.schema
        return self.own_rejection(call)


class OpenAI(Dialect):
    name = "openai"
    schema_parameter = "response_format"
    batch_rows, batch_bytes = 50_000, 200_000_000
    parameters = frozenset(
        re.findall(
            r"\w+",
            "model messages max_tokens max_completion_tokens temperature top_p seed stop n stream response_format "
            "reasoning_effort verbosity prompt_cache_key service_tier frequency_penalty presence_penalty logit_bias "
            "logprobs top_logprobs tools tool_choice parallel_tool_calls user metadata store",
        )
    )
    errors: Mapping[str, Error] = {
        "429": (429, "requests", "rate_limit_exceeded", "Rate limit reached for requests. Please try again later."),
        "500": (500, "server_error", None, "The server had an error while processing your request."),
        "529": (503, "server_error", None, "The engine is currently overloaded."),
        "down": (503, "server_error", None, "Service unavailable."),
        "credit": (429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota."),
        "spend-limit": (429, "requests", "project_spend_limit_exceeded", "The project has reached its spend limit."),
        "bad-key": (401, _INVALID, "invalid_api_key", "Incorrect API key provided: {key}."),
        "bad-model": (404, _INVALID, "model_not_found", "The model `{model}` does not exist."),
        "bad-request": invalid("The request was not valid."),
        "too-long": invalid("Your input exceeds the context window of this model.", "context_length_exceeded"),
        "prompt-filter": invalid("The prompt triggered the content management policy.", "content_filter"),
        "error-body": (200, "server_error", None, "The upstream provider failed."),
    }

    def key(self, headers: Mapping[str, str]) -> str:
        return headers.get("Authorization", "").removeprefix("Bearer ")

    def schema(self, body: Json) -> Json | None:
        return body.get("response_format", {}).get("json_schema", {}).get("schema")

    def caches(self, call: Call) -> bool:
        return True

    def schema_problem(self, schema: Json) -> str | None:
        prefix = "Invalid schema for response_format:"
        if schema.get("type") != "object":
            return f"{prefix} the root must be an object."
        for node in _nodes(schema):
            if banned := node.keys() & {"oneOf", "allOf", "not", "if"}:
                return f"{prefix} '{min(banned)}' is not permitted."
            if node.get("type") == "object" and node.get("additionalProperties") is not False:
                return f"{prefix} 'additionalProperties' is required to be supplied and to be false."
            if set(node.get("required", ())) != set(node.get("properties", ())):
                return f"{prefix} 'required' must include every key in properties."
        return None

    def own_rejection(self, call: Call) -> Error | None:
        reasons = re.match(r"gpt-[5-9]|o\d", call.model)
        if reasons and "max_tokens" in call.body:
            message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            return invalid(message, "unsupported_parameter")
        if reasons and (banned := call.body.keys() & {"stop", "n"}):
            return invalid(f"Unsupported parameter: '{min(banned)}'.", "unsupported_parameter")
        if call.schema is not None:
            wrapper = call.body["response_format"]["json_schema"]
            if wrapper.get("strict") is not True or not re.fullmatch(r"[\w-]{1,64}", wrapper.get("name", "")):
                return invalid("Invalid schema for response_format: it needs a name, and to be strict.")
        return None

    def error(self, error: Error) -> Json:
        return {"error": {"message": error[3], "type": error[1], "param": None, "code": error[2]}}

    def quota(self, requests: int, tokens: int, left: int) -> dict[str, str]:
        values = {"limit-requests": requests, "limit-tokens": tokens, "remaining-requests": left}
        return {f"x-ratelimit-{name}": str(value) for name, value in values.items()}

    def reply(self, done: Completion) -> Json:
        refused = done.ending == "refusal-words"
        message = {"role": "assistant", "content": done.text, "refusal": None}
        ending = {"truncated": "length", "content-filter": "content_filter"}.get(done.ending, "stop")
        if refused:
            message |= {"content": None, "refusal": done.text}
        return {
            "id": "chatcmpl-simulated",
            "object": "chat.completion",
            "created": 0,
            "model": done.version,
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {
                "prompt_tokens": done.input,
                "completion_tokens": done.output,
                "total_tokens": done.input + done.output,
                "prompt_tokens_details": {"cached_tokens": done.cached, "cache_write_tokens": done.written},
                "completion_tokens_details": {"reasoning_tokens": done.reasoning},
            },
        }


class Anthropic(Dialect):
    name = "anthropic"
    schema_parameter = "output_config"
    batch_rows, batch_bytes = 100_000, 256_000_000
    # No temperature, top_p or top_k: they went with API version 2026-10-21.
    parameters = frozenset(
        re.findall(
            r"\w+",
            "model messages max_tokens system output_config thinking stop_sequences stream metadata service_tier "
            "tools tool_choice cache_control",
        )
    )
    errors: Mapping[str, Error] = {
        "429": (429, "rate_limit_error", None, "This request would exceed your organization's rate limit."),
        "500": (500, "api_error", None, "Internal server error"),
        "529": (529, "overloaded_error", None, "Overloaded"),
        "down": (503, "api_error", None, "Service unavailable"),
        "credit": (429, "rate_limit_error", "enforced_spend_limit_reached", "You have reached your spend limit."),
        "spend-limit": invalid("You have reached your specified API usage limits."),
        "bad-key": (401, "authentication_error", None, "invalid x-api-key"),
        "bad-model": (404, "not_found_error", None, "model: {model}"),
        "bad-request": invalid("The request was not valid."),
        "too-long": invalid("prompt is too long: 1200000 tokens > 1000000 maximum"),
        "prompt-filter": invalid("Output blocked by content filtering policy"),
        "error-body": (200, "api_error", None, "The upstream provider failed."),
    }

    def key(self, headers: Mapping[str, str]) -> str:
        return headers.get("x-api-key") or headers.get("Authorization", "").removeprefix("Bearer ")

    def schema(self, body: Json) -> Json | None:
        return body.get("output_config", {}).get("format", {}).get("schema")

    def caches(self, call: Call) -> bool:
        system = call.body.get("system")
        return isinstance(system, list) and any("cache_control" in block for block in system)

    def schema_problem(self, schema: Json) -> str | None:
        prefix, optional = "output_config.format.schema:", 0
        for node in _nodes(schema):
            banned = node.keys() & {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems", "oneOf"}
            if banned or node.get("minItems", 0) > 1 or node.get("$ref") == "#":
                return f"{prefix} '{min(banned, default='minItems or recursion')}' is not supported"
            if node.get("type") == "object" and node.get("additionalProperties") is not False:
                return f"{prefix} 'additionalProperties' must be explicitly set to false"
            optional += len(node.get("properties", {}).keys() - node.get("required", ()))
        return f"{prefix} too many optional properties" if optional > 24 else None

    def own_rejection(self, call: Call) -> Error | None:
        if "max_tokens" not in call.body:
            return invalid("max_tokens: Field required")
        if any(message["role"] not in ("user", "assistant") for message in call.body["messages"]):
            return invalid('messages: Unexpected role. Use the top-level "system" parameter.')
        if not all(message["content"].strip() for message in call.messages):
            return invalid("messages: text content blocks must contain non-whitespace text")
        return None

    def error(self, error: Error) -> Json:
        details = {"details": {"error_code": error[2]}} if error[2] else {}
        return {"type": "error", "error": {"type": error[1], "message": error[3], **details}}

    def quota(self, requests: int, tokens: int, left: int) -> dict[str, str]:
        values = {"requests-limit": requests, "input-tokens-limit": tokens, "requests-remaining": left}
        return {f"anthropic-ratelimit-{name}": str(value) for name, value in values.items()}

    def reply(self, done: Completion) -> Json:
        thinking = [{"type": "thinking", "thinking": "Let me think.", "signature": "x"}] if done.reasoning else []
        return {
            "id": "msg_simulated",
            "type": "message",
            "role": "assistant",
            "model": done.version,
            "content": thinking + ([{"type": "text", "text": done.text}] if done.text else []),
            "stop_reason": {"complete": "end_turn", "truncated": "max_tokens"}.get(done.ending, "refusal"),
            "stop_sequence": None,
            "usage": {
                "input_tokens": done.input - done.cached - done.written,
                "cache_read_input_tokens": done.cached,
                "cache_creation_input_tokens": done.written,
                "output_tokens": done.output,
                "output_tokens_details": {"thinking_tokens": done.reasoning},
            },
        }


Api = OpenAI | Anthropic
# Faults that are a well-formed 200 with this text; "truncated" keeps the first half of the answer.
WORDINGS = {
    "empty": "",
    "content-filter": "",
    "refusal-words": "I can't help with that.",
    "unreadable": "Both responses have their merits, and it is hard to choose.",
}
FAULTS = frozenset({*OpenAI.errors, *WORDINGS, "truncated", "hang", "drop", "html", "no-body"})
