"""Buying calls one by one: concurrency, pacing, retries, the budget, and knowing when to give up."""

import asyncio
import random
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from abjudge.content import digest
from abjudge.engine.budget import OUTPUT_CAP
from abjudge.engine.pacing import Pacer
from abjudge.engine.source import Order, Outcome, Source
from abjudge.errors import InputError
from abjudge.models import prices, registry
from abjudge.models.types import CallError, Model, Provider, Remedy, Reply, Request
from abjudge.store import ledger
from abjudge.store.ledger import Call
from abjudge.store.rows import NOT_RUN

if TYPE_CHECKING:
    from abjudge.engine.cluster import Cluster

ATTEMPTS = 6
REFUSALS = 40  # a 429 says nothing about the call itself, so it gets more
READINGS = 3  # each unreadable verdict is paid for
BACKOFF = 0.25  # seconds, doubled after each failure
PATIENCE = 30.0  # seconds of nothing but failures, after which a provider counts as down
_LIMIT_WINDOW = 60.0  # a provider that has answered may refuse everything for this long, and be well
_LONGEST_WAIT = 300.0
_OUTAGE = 20  # failures in a row, after which calls go one at a time
_HOPELESS = 90  # unreadable verdicts in a row
_UNSENT: Outcome = Call(failure=NOT_RUN), None


class Lane:
    """One model at one endpoint. Lanes share nothing, so a slow one never holds up another."""

    def __init__(self, model: Model) -> None:
        self.slots = asyncio.Semaphore(model.concurrency or 100)
        self.pacer = Pacer(model.rpm, model.tpm)
        self.probe = asyncio.Lock()
        self.failures = self.unreadable = 0  # in a row
        self.failing_since = 0.0
        self.output_tokens = 500  # of the last reply, as a guess at the next


class Engine(Source):
    def __init__(self, *arguments: Any, cluster: "Cluster | None" = None) -> None:
        super().__init__(*arguments)
        self.fatal: InputError | None = None  # the set-up must change
        self.expected: list[Model] = []  # the models that the plan in hand may call
        self._cluster = cluster
        self._stopping = asyncio.Event()
        self._lanes: dict[tuple[str, str | None], Lane] = {}
        self._providers: dict[str, Provider] = {}
        self._routes: dict[int, tuple[Model, Lane, Provider]] = {}

    def stop(self, reason: str) -> None:
        """Start no more calls. Those in flight are paid for, so they finish and are kept."""
        self.stop_reason = self.stop_reason or reason
        self._stopping.set()

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()

    def route(self, model: Model) -> tuple[Lane, Provider]:
        if id(model) not in self._routes:
            if (name := digest(model.model_dump(mode="json"))) not in self._providers:
                self._providers[name] = (
                    self._cluster.provider(model, self.folder)
                    if self._cluster and model.provider in ("local", "python")
                    else registry.connect(model, self.folder, self.env)
                )
            lane = self._lanes.setdefault((model.id, model.base_url), Lane(model))
            self._routes[id(model)] = model, lane, self._providers[name]
        return self._routes[id(model)][1:]

    async def buy(self, order: Order) -> Outcome:
        failures = refusals = readings = 0
        if order.request.model.timeout:
            while self.expected:  # importing an SDK blocks, which must not use up another call's time
                self.route(self.expected.pop())
        while not self.stop_reason:
            model = order.request.model
            lane, provider = self.route(model)
            async with lane.slots:
                if not (attempt := await self._attempt(order, lane, provider)):
                    break
            call, error = attempt
            if error is None:
                if (meaning := order.reading(call)) is not None:
                    lane.unreadable = 0
                    return call, meaning
                readings += 1
                lane.unreadable += 1
                if lane.unreadable >= _HOPELESS:
                    self.stop(f"{model.id} gave no readable verdict in {_HOPELESS} replies. Try another judge.")
                if readings < READINGS:
                    continue
                return self.failed(Call(failure="unreadable", detail=f"no verdict in {READINGS} replies"))
            self.heed(model, error)
            failures += error.remedy is Remedy.RETRY
            refusals += error.remedy is Remedy.SLOW_DOWN
            if error.remedy not in (Remedy.RETRY, Remedy.SLOW_DOWN) or failures >= ATTEMPTS or refusals >= REFUSALS:
                return self.failed(call)
            backoff = BACKOFF * 2 ** min(failures + refusals - 1, 5) * random.uniform(0.75, 1.25)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), max(backoff, error.retry_after or 0))
        return _UNSENT

    def failed(self, call: Call) -> Outcome:
        self.tally.gave_up()
        return call, None

    def heed(self, model: Model, error: CallError) -> None:
        """Stop the run where a failure is not just this call's."""
        if error.remedy is Remedy.FIX and not (error.reason == "bad-request" and model.id in self.proven):
            self.fatal = self.fatal or InputError(f"{model.id}: {error}\n{_FIXES[error.reason]}")
            self.stop(f"{model.id}: {error}")
        elif error.remedy is Remedy.PAUSE:
            self.stop(f"{model.id}: {error}")
        elif (error.retry_after or 0) > _LONGEST_WAIT:
            self.stop(f"{model.id} asks for a wait of {(error.retry_after or 0) / 60:.0f} minutes ({error}).")

    async def _attempt(self, order: Order, lane: Lane, provider: Provider) -> tuple[Call, CallError | None] | None:
        """One call, stored before its slot is given up. None where the run has stopped."""
        request, reserved, model = order.request, 0.0, order.request.model
        if lane.failures >= _OUTAGE:
            async with lane.probe:
                if lane.failures >= _OUTAGE and not self.stop_reason:
                    await asyncio.sleep(2 * BACKOFF)
        guess = sum(len(m["content"]) for m in request.messages) // 3 + (model.max_tokens or lane.output_tokens)
        start = await lane.pacer.start(guess, self._stopping)
        if self.budget.limited and not self.stop_reason:
            if reservation := await self.budget.reserve(request):
                request, reserved = reservation
                if self.stop_reason:
                    self.budget.settle(reserved, 0, calls=0)
            else:
                self.stop(self.budget.exhausted())
        if self.stop_reason:
            return None

        error = None
        try:
            outcome: Reply | CallError = await provider.call(request)
        except CallError as raised:
            outcome = error = raised
        call = self.keep(order.key, order.draw, order.run, model, outcome, request.cap)
        if self.budget.limited:
            # A call that was cut short on the way may have been billed in full.
            free = error and not error.usage and error.reason not in ("timeout", "connection", "empty-reply")
            self.budget.settle(reserved, 0 if free else call.cost_usd)
            if call.failure == "truncated" and (request.cap or OUTPUT_CAP) < OUTPUT_CAP:
                self.stop(self.budget.exhausted())
                return None
        if usage := outcome.usage:
            lane.output_tokens = usage.output
            # OpenAI counts the output that was asked for, Anthropic the output that was given.
            asked = model.max_tokens if model.provider != "anthropic" else None
            lane.pacer.charge(usage.input + (asked or usage.output) - guess)
        if error and error.remedy in (Remedy.RETRY, Remedy.SLOW_DOWN):
            if error.remedy is Remedy.SLOW_DOWN:
                lane.pacer.refused(start, error.retry_after)
            self._note_failure(lane, request, error)
        else:
            lane.failures = 0
            lane.pacer.accepted(outcome.quota if isinstance(outcome, Reply) else None)
        return call, error

    def _note_failure(self, lane: Lane, request: Request, error: CallError) -> None:
        now, name = time.monotonic(), request.model.id
        lane.failing_since = lane.failing_since if lane.failures else now
        lane.failures += 1
        limited = error.remedy is Remedy.SLOW_DOWN and name in self.proven
        patience = PATIENCE + max(_LIMIT_WINDOW * limited, error.retry_after or 0)
        if lane.failures >= _OUTAGE and now - lane.failing_since > patience:
            self.stop(f"{name} seems to be down: its last {lane.failures} calls all failed ({error}).")

    def keep(
        self,
        key: str,
        draw: str,
        run: int,
        model: Model,
        outcome: Reply | CallError,
        cap: int | None,
        batch: bool = False,
    ) -> Call:
        """Put an outcome in the ledger if it is an answer, was billed, or is final."""
        used = outcome.usage
        tokens: tuple[Any, Any, Any, Any] = (
            (used.input, used.output, used.cached, used.reasoning) if used else (None, None, None, None)
        )
        cost = prices.cost(model, used, batch)
        if isinstance(outcome, Reply):
            call = Call(outcome.text, outcome.stop, outcome.version, None, None, None, *tokens, cost, run)
            self.proven.add(model.id)
        else:
            cap = cap if outcome.reason == "truncated" else None
            call = Call(None, None, None, outcome.reason, outcome.detail, cap, *tokens, cost if used else 0, run)
            if not used and outcome.remedy is not Remedy.NONE:
                return call._replace(cost_usd=None)
        call = ledger.keep(self.store, key, draw, model.id, call)
        self.tally.bought(model.id, call)
        return call


_FIXES = {
    "bad-key": "Check the key in the environment or .env, then run the same command.",
    "bad-model": "Check the model's name, and that this account may use it.",
    "bad-request": "Check the model's settings in the experiment file.",
}
