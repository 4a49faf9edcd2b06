"""One request in, one outcome out, whether it came live or in a batch."""

import hashlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from random import Random
from typing import Any

from tests.simulator import writer
from tests.simulator.dialects import FAULTS, WORDINGS, Api, Completion, Error, invalid
from tests.simulator.world import Call, Json, World, for_model

_CHARS_A_TOKEN = 4
_CACHEABLE_TOKENS = 1024
_PASSING_FAULTS = ("500", "529", "429", "drop", "empty")


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content or ())


def _tokens(text: str) -> int:
    return math.ceil(len(text) / _CHARS_A_TOKEN)


class Service:
    def __init__(self, world: World, record: bool) -> None:
        self.world, self.record = world, record
        self.calls: list[Call] = []
        self.counts: dict[str, Counter[int]] = defaultdict(Counter)  # by model, then status
        self.span: dict[str, float] = {}  # by model: the seconds from its first call to its last
        self._first: dict[str, float] = {}
        self._seen: Counter[bytes] = Counter()
        self._cache: set[tuple[str, int]] = set()
        self._buckets: dict[str, tuple[float, float]] = {}

    def receive(self, api: Api, body: Json, headers: Mapping[str, str], batch: bool = False) -> Call:
        turns = [{"role": turn["role"], "content": _text(turn["content"])} for turn in body.get("messages", ())]
        messages = [turn for turn in turns if turn["role"] not in ("system", "developer")]
        system = _text(body.get("system")) + "".join(turn["content"] for turn in turns if turn not in messages)
        text = "\n".join(filter(None, [system, *(turn["content"] for turn in messages)]))
        schema = api.schema(body)
        call = Call(
            api=api.name,
            model=body.get("model", ""),
            system=system,
            messages=messages,
            text=text,
            schema=schema,
            cap=body.get("max_completion_tokens") or body.get("max_tokens"),
            is_judge=schema is not None or bool(writer.responses(text)) or writer.PICK_ONE in text,
            body=body,
            headers=headers,
            time=time.monotonic(),
            batch=batch,
        )
        self.span[call.model] = call.time - self._first.setdefault(call.model, call.time)
        if self.record:
            self.calls.append(call)
        return call

    def rng(self, purpose: str, call: Call) -> Random:
        """Depends on the request and how often it was seen for this purpose, so not on the order of other calls."""
        name = f"{self.world.seed}\0{purpose}\0{call.model}\0{call.text}".encode(errors="surrogatepass")
        key = hashlib.sha256(name).digest()[:12]
        self._seen[key] += 1
        return Random(int.from_bytes(key) << 32 | self._seen[key])

    def rejection(self, api: Api, call: Call) -> Error | None:
        world = self.world
        if not call.model or any(part in call.model for part in world.unknown_models):
            return self._error(api, call, "bad-model")
        if call.schema is not None and world.reject_schema:
            return invalid(f"This server does not support {api.schema_parameter}.")
        if _tokens(call.text) > world.context_tokens:
            return api.errors["too-long"]
        return None if world.lenient else api.rejection(call)

    def admit(self, api: Api, call: Call) -> tuple[bool, dict[str, str]]:
        """Whether the model's token bucket lets the call in, and the headers that say so."""
        world = self.world
        if not (rate := for_model(world.rate_limit, call.model)):
            return True, {}
        size = max(rate * world.burst, 1.0)
        level, then = self._buckets.get(call.model, (size, call.time))
        level = min(size, level + (call.time - then) * rate)
        admitted = level >= 1
        self._buckets[call.model] = (level - admitted, call.time)
        headers = api.quota(round(rate * 60), world.token_limit, int(level - admitted)) if world.announce else {}
        if world.announce and not admitted:
            wait = (1 - level) / rate
            headers |= {"retry-after": str(math.ceil(wait)), "retry-after-ms": str(math.ceil(wait * 1000))}
        return admitted, headers

    def choose_fault(self, call: Call) -> str | None:
        world = self.world
        if world.fault and (name := world.fault(call)):
            assert name in FAULTS, f"{name!r} is not one of {sorted(FAULTS)}"
            return name
        if world.fail_rate or world.unreadable_rate:
            rng = self.rng("fault", call)
            if rng.random() < world.fail_rate:
                return rng.choice(_PASSING_FAULTS)
            if call.is_judge and rng.random() < world.unreadable_rate:
                return "unreadable"
        return None

    def respond(self, api: Api, call: Call, error: Error | None = None) -> Json:
        """The body for the call, given its fault or an error. Sets its status."""
        if call.fault in api.errors:
            error = self._error(api, call, call.fault)
        self.settle(call, error[0] if error else 200)
        return api.error(error) if error else api.reply(self._complete(api, call))

    def settle(self, call: Call, status: int) -> None:
        call.status = status
        self.counts[call.model][status] += 1

    def _error(self, api: Api, call: Call, name: str) -> Error:
        status, kind, code, message = api.errors[name]
        key = api.key(call.headers)
        return status, kind, code, message.format(model=call.model, key=f"{key[:8]}{'*' * 12}{key[-4:]}")

    def _complete(self, api: Api, call: Call) -> Completion:
        world = self.world
        ending = call.fault if call.fault in ("truncated", "content-filter", "refusal-words") else "complete"
        text = WORDINGS[call.fault] if call.fault in WORDINGS else writer.write(world, call, self.rng("text", call))
        if ending == "truncated":
            text = text[: len(text) // 2]
        reasoning = min(world.reasoning_tokens, call.cap or world.reasoning_tokens)
        if call.cap and world.reasoning_tokens + _tokens(text) > call.cap:
            text, ending = text[: (call.cap - reasoning) * _CHARS_A_TOKEN], "truncated"
        call.reply = text
        cached = written = 0
        if (prefix := _tokens(call.system)) >= _CACHEABLE_TOKENS and api.caches(call):
            entry = (call.model, hash(call.system))
            cached, written = (prefix, 0) if entry in self._cache else (0, prefix)
            self._cache.add(entry)
        version = world.versions.get(call.model, call.model)
        sent = _tokens(call.text) + 3 * len(call.messages)
        call.tokens = sent, reasoning + _tokens(text)
        return Completion(text, ending, version, *call.tokens, cached, written, reasoning)
