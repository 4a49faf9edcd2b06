"""--max-cost and --max-calls. Each call reserves its worst case before it starts, so a cap is never passed."""

import asyncio
import json
import math
from collections.abc import Iterable
from dataclasses import replace

from abjudge.errors import InputError
from abjudge.models import prices, registry
from abjudge.models.types import Model, Request

OUTPUT_CAP = 4096  # tokens, where the user set no max_tokens
_SMALLEST_CAP = 512
_HIDDEN_TOKENS = 500  # what a provider adds for roles and structured output


class Budget:
    def __init__(self, max_cost: float | None = None, max_calls: int | None = None, batch: bool = False) -> None:
        if max_cost is not None and not 0 <= max_cost < math.inf:
            raise InputError("--max-cost must be an amount in US dollars, such as 5 or 0.50.")
        self.max_cost, self.max_calls, self._batch = max_cost, max_calls, batch
        self.limited = max_cost is not None or max_calls is not None
        self._spent = self._reserved = 0.0
        self._assumed = 0.0  # of what is spent, the worst cases that stand for unknown costs
        self._calls = self._in_flight = self._deferred = 0
        self._settled = asyncio.Event()

    def problems(self, models: Iterable[Model]) -> list[str]:
        if self.max_cost is None:
            return []
        return [
            f'--max-cost needs the price of "{name}". Add price = {{ input = 1.0, output = 5.0 }} (dollars a million'
            f' tokens) under [models."{name}"], or use --max-calls.'
            for name in sorted({model.id for model in models if prices.ceiling(model, 1, 1) is None})
        ]

    def worst(self, model: Model, input_tokens: int, cap: int | None = None) -> float:
        if self.max_cost is None:
            return 0
        output = model.max_tokens or cap or OUTPUT_CAP
        return prices.ceiling(model, input_tokens + _HIDDEN_TOKENS, output, self.defers(model)) or 0

    def defers(self, model: Model) -> bool:
        """Whether the model's calls go in batches."""
        return self._batch and registry.batches(model)

    def would_cap(self, cap: int) -> bool:
        """Whether an answer that ran past `cap` tokens would be cut off again."""
        return self.max_cost is not None and cap >= OUTPUT_CAP

    def covers(self, cost: float, calls: int) -> bool:
        """Whether so much could be added to what has been settled."""
        return (self.max_cost is None or self._spent + cost <= self.max_cost) and (
            self.max_calls is None or self._calls + calls <= self.max_calls
        )

    def try_reserve(self, request: Request) -> tuple[Request, float] | None:
        """The request with its output capped, and what was set aside for it; None where it does not fit now."""
        if not self.limited:
            return request, 0
        model, cap = request.model, OUTPUT_CAP
        # No token is shorter than a byte.
        size = sum(len(m["content"].encode()) + 8 for m in request.messages) + len(json.dumps(request.schema))
        worst = self.worst(model, size)
        capped = worst > 0 and model.max_tokens is None
        while not self.covers(self._reserved + worst, self._in_flight + 1):
            # What is left of the budget may still buy a shorter answer, once nothing else has a claim on it.
            if self._in_flight or self.defers(model) or not capped or (cap := cap // 2) < _SMALLEST_CAP:
                return None
            worst = self.worst(model, size, cap)
        self._reserved += worst
        self._in_flight += 1
        self._deferred += self.defers(model)
        return replace(request, cap=cap) if capped else request, worst

    async def reserve(self, request: Request) -> tuple[Request, float] | None:
        """As `try_reserve`, but it waits for the live calls in flight, which seldom cost their worst."""
        while not (reservation := self.try_reserve(request)) and self._in_flight > self._deferred:
            self._settled.clear()
            await self._settled.wait()
        return reservation

    @property
    def tied_up(self) -> bool:
        """Whether a batch holds some of the budget, and may give some back."""
        return self._deferred > 0

    def settle(self, model: Model, reserved: float, cost: float | None, calls: int = 1) -> None:
        """End a reservation. A call of unknown cost is charged its worst case."""
        if not self.limited:
            return
        self._in_flight -= 1
        self._deferred -= self.defers(model)
        self._reserved = self._reserved - reserved if self._in_flight else 0
        self._assumed += reserved if cost is None else 0
        self.charge(reserved if cost is None else cost, calls)
        self._settled.set()

    def charge(self, cost: float, calls: int = 1) -> None:
        self._spent += cost
        self._calls += calls

    def exhausted(self) -> str:
        if self.max_calls is not None and self._calls >= self.max_calls:
            return f"--max-calls {self.max_calls} was reached."
        reached = f"--max-cost {self.max_cost:g} was reached: the next call could have passed it."
        assumed = f" It counts ${self._assumed:.2f} for calls that reported no cost, but may have been billed."
        return reached + assumed * (self._assumed >= 0.01)
