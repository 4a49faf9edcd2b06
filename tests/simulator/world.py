"""What a test can set, and what it can see afterwards."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(slots=True)
class Call:
    api: str  # "openai" or "anthropic"
    model: str  # as sent, so without abjudge's provider prefix
    system: str
    messages: list[dict[str, str]]  # all but the system message
    text: str  # the system message and all the others, joined
    schema: Json | None
    cap: int | None
    is_judge: bool
    body: Json
    headers: Mapping[str, str]
    time: float  # time.monotonic() on arrival
    batch: bool
    status: int = 0  # stays 0 for a call that hung or was dropped
    fault: str | None = None
    reply: str | None = None
    tokens: tuple[int, int] = (0, 0)  # billed: input, and output with reasoning


@dataclass(slots=True)
class World:
    """Every field may change between calls. A dict "by model" is keyed by the name as sent."""

    seed: int = 0

    # The truth: an answer's quality is N(lift, quality_sd), and a judge scores clip(round(5.5 + 1.5 * value), 1, 10).
    effects: dict[str, float] = field(default_factory=dict)  # lift added when the request holds the text
    lift: Callable[[str, str], float] | None = None  # (model, text) -> more lift
    quality_sd: float = 1.0
    judge_noise: float = 0.5
    position_bias: float = 0.0  # half is added to A, and half taken from B

    # Wording
    answer: Callable[[Call], str | None] | None = None  # None leaves the call to the default
    answer_chars: int = 200  # of a default answer, on average
    marker: bool = True  # append [q=...] to scripted answers; a judge reads an answer without one as quality 0
    judge: Callable[[Call, Json], Json | str] | None = None  # alters a verdict
    ignore_schema: bool = False  # verdicts come inside prose, after a think block that holds a decoy
    reject_schema: bool = False  # a 400 for the schema parameter, as from some compatible servers
    lenient: bool = False  # take parameters that the real service rejects, as a proxy might
    reasoning_tokens: int = 0
    versions: dict[str, str] = field(default_factory=dict)  # by model: the version it reports

    # Timing
    latency: float | dict[str, float] = 0.0  # median seconds, or by model
    latency_sigma: float | dict[str, float] = 0.0
    rate_limit: float | dict[str, float] | None = None  # calls a second for each model, or by model
    burst: float = 1.0  # seconds' worth of calls that may come at once
    announce: bool = False  # send the limit in headers, and the true wait with each 429
    token_limit: int = 100_000_000  # tokens a minute: announced, never enforced
    retry_after: float | None = None  # seconds, sent with every 429

    # Faults
    fail_rate: float = 0.0  # an even mix of 500, 529, 429, a dropped connection and an empty 200
    unreadable_rate: float = 0.0  # of verdicts
    fault: Callable[[Call], str | None] | None = None  # a name in FAULTS
    unknown_models: tuple[str, ...] = ("no-such",)  # a name that holds one of these is a 404
    check_keys: bool = True
    context_tokens: int = 1_000_000

    # Batches
    batch_polls: int = 0  # polls that find a batch still running
    batch_expiry: float = 0.0  # share of a batch's requests that expire unanswered
    batch_rows: int | None = None  # a limit on requests lower than the real one
    batch_failure: str | None = None  # OpenAI batches fail validation with this code


def for_model(setting: float | dict[str, float] | None, model: str) -> float:
    return (setting.get(model) if isinstance(setting, dict) else setting) or 0.0
