"""The whole contract between the engine and a provider: a Request becomes a Reply, or a CallError."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, Protocol, runtime_checkable

from pydantic import BaseModel, ConfigDict, Field

Message = dict[str, str]  # "role" is system, user or assistant; "content" is text
DEFAULT_TIMEOUT = 600.0  # seconds for one call


class Strict(BaseModel):
    """A table in a user's file: an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)


class Price(Strict):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(default=None, ge=0)


class Sampling(Strict):
    """The settings that can change an answer. One left out is never sent."""

    max_tokens: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0)
    extra: dict[str, Any] | None = None  # merged into the request body


class Settings(Sampling):
    """A `[models."provider/name"]` table."""

    concurrency: int | None = Field(default=None, gt=0)
    rpm: int | None = Field(default=None, gt=0)
    tpm: int | None = Field(default=None, gt=0)
    timeout: float | None = Field(default=None, gt=0)
    base_url: str | None = None
    api_key_env: str | None = None
    family: str | None = None
    price: Price | None = None
    scoring: Literal["json", "probability"] | None = None  # how a local judge is asked


class Model(Settings):
    """A model with its settings."""

    id: str

    @property
    def provider(self) -> str:
        return self.id.partition("/")[0]

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]


@dataclass(frozen=True, slots=True)
class Request:
    model: Model
    messages: Sequence[Message]  # at most one system message, which comes first
    schema: Mapping[str, Any] | None = None  # ask for JSON of this shape; the system message is then worth caching
    yes_no: bool = False  # local models only: the reply's text is the probability of "yes" against "no"
    cap: int | None = None  # an output cap that the budget set, where the user set no max_tokens


@dataclass(frozen=True, slots=True)
class Usage:
    input: int  # includes cached and cache_written
    output: int  # includes reasoning
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0


@dataclass(frozen=True, slots=True)
class Quota:
    """Limits a minute that the provider announced in its headers."""

    requests: int | None = None
    tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    """An answer. Its text is never empty and holds no reasoning."""

    text: str
    stop: Literal["complete", "cut-off", "refusal"] = "complete"  # cut-off: by the user's own max_tokens
    version: str | None = None  # the model that the provider says it used
    usage: Usage | None = None
    quota: Quota | None = None


class Remedy(Enum):
    RETRY = "retry"  # a passing fault
    SLOW_DOWN = "slow down"  # a rate limit
    NEXT_RUN = "next run"  # trying again at once is pointless, but a later run may succeed
    NONE = "none"  # this request will never be answered
    PAUSE = "pause"  # the run stops, and can be resumed
    FIX = "fix"  # the run stops, and the set-up must change


REMEDIES = {
    "rate-limit": Remedy.SLOW_DOWN,
    "overloaded": Remedy.SLOW_DOWN,
    "server-error": Remedy.RETRY,
    "timeout": Remedy.RETRY,
    "connection": Remedy.RETRY,
    "empty-reply": Remedy.RETRY,
    "error-body": Remedy.RETRY,
    "unreadable": Remedy.RETRY,
    "batch-expired": Remedy.RETRY,
    "function-error": Remedy.NEXT_RUN,
    "content-filter": Remedy.NONE,
    "prompt-too-long": Remedy.NONE,
    "truncated": Remedy.NONE,
    "answer-too-long": Remedy.NONE,
    "credit": Remedy.PAUSE,
    "usage-limit": Remedy.PAUSE,
    "bad-key": Remedy.FIX,
    "bad-model": Remedy.FIX,
    "bad-request": Remedy.FIX,
}


class CallError(Exception):
    """A call that gave no answer. `reason` is a key of REMEDIES; `detail` is the provider's own words, less any key.

    `usage` is set where the failure was billed all the same.
    """

    def __init__(self, reason: str, detail: str = "", retry_after: float | None = None, usage: Usage | None = None):
        super().__init__(reason, detail, retry_after, usage)
        self.reason, self.detail, self.retry_after, self.usage = reason, detail, retry_after, usage
        self.remedy = REMEDIES[reason]

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


class Provider(Protocol):
    """Serves one model. It makes one attempt a call: retries, limits and storage belong to the engine."""

    async def call(self, request: Request) -> Reply: ...

    async def close(self) -> None: ...


@runtime_checkable
class BatchProvider(Provider, Protocol):
    def submit(self, requests: Mapping[str, Request]) -> AsyncIterator[str]:
        """Send requests, keyed by custom id, in as many batches as the size limits need; yield each id at once."""

    async def ended(self, batch: str) -> bool: ...

    def results(self, batch: str) -> AsyncIterator[tuple[str, Reply | CallError]]:
        """Every outcome of an ended batch, by custom id, in no order."""
