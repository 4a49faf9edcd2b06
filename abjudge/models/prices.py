"""What a call costs, in US dollars. An unknown cost is None, never 0."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any

from abjudge.models import registry
from abjudge.models.types import Model, Price, Usage

_BATCH_SHARE = 0.5  # of a `price` setting: both batch APIs charge half
_CACHE_WRITE = 1.25  # times a `price` setting's input rate, as both providers charge


@dataclass(frozen=True, slots=True)
class _Rates:
    """Dollars a token, for a call of more than `above` input tokens."""

    above: int
    input: float
    cached: float
    cache_written: float
    output: float
    reasoning: float
    request: float = 0.0


_FREE = (_Rates(-1, 0.0, 0.0, 0.0, 0.0, 0.0),)


def cost(model: Model, usage: Usage | None, batch: bool = False) -> float | None:
    """The cost of one call, by the model's `price` setting or else by genai-prices."""
    tiers = _tiers(model, batch)
    if tiers is _FREE:
        return 0.0
    if not tiers or usage is None:
        return None
    rates = next(rates for rates in tiers if usage.input > rates.above)
    return (
        max(usage.input - usage.cached - usage.cache_written, 0) * rates.input
        + usage.cached * rates.cached
        + usage.cache_written * rates.cache_written
        + max(usage.output - usage.reasoning, 0) * rates.output
        + usage.reasoning * rates.reasoning
        + rates.request
    )


def ceiling(model: Model, input_tokens: int, output_tokens: int, batch: bool = False) -> float | None:
    """The most that a call of up to so many tokens can cost: every token at the dearest rate within its reach."""
    return max(
        (
            input_tokens * max(rates.input, rates.cached, rates.cache_written)
            + output_tokens * max(rates.output, rates.reasoning)
            + rates.request
            for rates in _tiers(model, batch)
            if input_tokens > rates.above
        ),
        default=None,
    )


def _tiers(model: Model, batch: bool) -> tuple[_Rates, ...]:
    """The rates from the highest tier down, or none where they are unknown."""
    if model.price:
        return _stated(model.price, batch)
    return _listed(model.id, batch, str(model.extra.get("service_tier", "")) if model.extra else "")


@cache
def _stated(price: Price, batch: bool) -> tuple[_Rates, ...]:
    unit = 1e-6 * (_BATCH_SHARE if batch else 1)
    cached = price.input if price.cached_input is None else price.cached_input
    rates = (price.input, cached, price.input * _CACHE_WRITE, price.output, price.output)
    return (_Rates(-1, *(rate * unit for rate in rates)),)


@cache
def _listed(model_id: str, batch: bool, service_tier: str) -> tuple[_Rates, ...]:
    provider, _, name = model_id.partition("/")
    row = registry.PROVIDERS[provider]
    if not row.price_list:
        return _FREE if row.free else ()
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, listing = get_snapshot().find_provider_model(name, None, row.price_list, None)
    except LookupError:
        return ()
    context = {"processing": "batch"} if batch else {"service_tier": service_tier} if service_tier else None
    today = listing.get_prices(datetime.now(UTC), context)
    listed = {key: rate for key, rate in vars(today).items() if rate is not None}
    if "input_mtok" not in listed:  # listed, but not priced by the token
        return ()
    starts = {tier.start for rate in listed.values() for tier in getattr(rate, "tiers", ())}
    return tuple(_tier(listed, above) for above in sorted({-1, *starts}, reverse=True))


def _tier(listed: dict[str, Any], above: int) -> _Rates:
    def rate(*keys: str) -> float:
        value = next((listed[key] for key in keys if key in listed), 0)
        reached = [tier.price for tier in getattr(value, "tiers", ()) if tier.start <= above]
        return float(reached[-1] if reached else getattr(value, "base", value))

    return _Rates(
        above=above,
        input=rate("input_mtok") / 1e6,
        cached=rate("cache_read_mtok", "input_mtok") / 1e6,
        cache_written=rate("cache_write_mtok", "input_mtok") / 1e6,
        output=rate("output_mtok") / 1e6,
        reasoning=rate("output_reasoning_mtok", "output_mtok") / 1e6,
        request=rate("requests_kcount") / 1e3,
    )


def total(*costs: float | None) -> float | None:
    """The sum, which is unknown if any part is."""
    return None if None in costs else sum(filter(None, costs), 0.0)
