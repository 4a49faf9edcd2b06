"""Buying calls one by one: concurrency, pacing, retries, the budget, and knowing when to give up."""

import asyncio
import random
import time
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from abjudge.content import digest
from abjudge.engine.budget import OUTPUT_CAP
from abjudge.engine.pacing import Pacer, Start
from abjudge.engine.source import DEFERRED, Order, Outcome, Source
from abjudge.errors import InputError, StorageError
from abjudge.models import access, prices, registry
from abjudge.models.types import CallError, Model, Provider, Remedy, Reply, Request
from abjudge.store import ledger
from abjudge.store.ledger import Call
from abjudge.store.rows import NOT_RUN

if TYPE_CHECKING:
    from abjudge.engine.cluster import Cluster

ATTEMPTS = 6
REFUSALS = 40  # a 429 says nothing about the call itself, so it gets more
READINGS = 3  # each unreadable verdict is paid for
UNREADABLE = Call(failure="unreadable", detail=f"no verdict in {READINGS} replies")
BACKOFF = 0.25  # seconds, doubled after each failure
PATIENCE = 30.0  # seconds of nothing but failures, after which a provider counts as down
_LIMIT_WINDOW = 60.0  # a provider that has answered may refuse everything for this long, and be well
_LONGEST_WAIT = 300.0
_OUTAGE = 20  # failures in a row, after which calls go one at a time
_DOWN = 13  # the fewest failures in a row that can end a run: more than one task's two answers can have
_HOPELESS = 90  # unreadable verdicts in a row
_REJECTIONS = 5  # bad requests to a model that has answered none, after which its settings must be at fault
PASSING = Remedy.RETRY, Remedy.SLOW_DOWN
_MAYBE_BILLED = "timeout", "connection", "empty-reply", "error-body"  # even where no usage came back
_FIXES = {
    "bad-key": "Check the key in the environment or .env, then run the same command.",
    "no-key": 'No key is sent to a base_url of your own until you name one there: api_key_env = "MY_API_KEY".',
    "bad-model": "Check the model's name, and that this account may use it.",
    "bad-request": "Check the model's settings in the experiment file.",
}


class Lane:
    """One model at one endpoint. Lanes share nothing, so a slow one never holds up another."""

    def __init__(self, model: Model) -> None:
        self.slots = asyncio.Semaphore(model.concurrency or 100)
        self.pacer = Pacer(model)
        self.probe = asyncio.Lock()
        self.failures = self.unreadable = 0  # in a row
        self.failing_since = 0.0
        self.output_tokens = 500  # of the last reply, as a guess at the next


class Engine(Source):
    def __init__(self, *arguments: Any, cluster: "Cluster | None" = None) -> None:
        super().__init__(*arguments)
        self.fatal: InputError | None = None  # the set-up must change
        self._cluster = cluster
        self._stopping = asyncio.Event()
        self._over_budget = False  # a call was put off, for want of money that a batch may give back
        self._rejections: defaultdict[str, list[tuple[Model, CallError]]] = defaultdict(list)
        self._lanes: dict[tuple[str, str | None], Lane] = {}
        self._providers: dict[str, Provider] = {}
        self._routes: dict[int, tuple[Model, Lane, Provider]] = {}

    def stop(self, reason: str) -> None:
        """Start no more calls. Those in flight are paid for, so they finish and are kept."""
        self.stop_reason = self.stop_reason or reason
        self._stopping.set()
        for lane in self._lanes.values():
            lane.pacer.release()

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()

    async def deliver(self) -> bool:
        for identity, rejections in self._rejections.items():
            if identity not in self.proven:
                self._give_up(*rejections[0])
        return False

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
        model, failures, refusals, readings = order.request.model, 0, 0, 0
        while not self.stop_reason:
            while model.timeout and self.expected:  # importing an SDK blocks, which must not use up a call's time
                self.route(self.expected.pop())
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
                return self.failed(UNREADABLE)
            self.heed(model, error)
            failures += error.remedy is Remedy.RETRY
            refusals += error.remedy is Remedy.SLOW_DOWN
            if error.remedy not in PASSING or failures >= ATTEMPTS or refusals >= REFUSALS:
                return self.failed(call)
            backoff = BACKOFF * 2 ** min(failures + refusals - 1, 4) * random.uniform(0.75, 1.25)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), max(backoff, error.retry_after or 0))
        return Call(failure=NOT_RUN if self.stop_reason else DEFERRED), None

    def failed(self, call: Call) -> Outcome:
        self.tally.gave_up()
        return call, None

    def heed(self, model: Model, error: CallError) -> None:
        """Stop the run where a failure is not just this call's."""
        if error.reason == "bad-request":
            # A rejection comes back sooner than an answer, so one odd task must not pass for a wrong setting.
            if (identity := self.identity(model)) not in self.proven:
                self._rejections[identity].append((model, error))
                if len(self._rejections[identity]) >= _REJECTIONS:
                    self._give_up(model, error)
        elif error.remedy is Remedy.FIX:
            self._give_up(model, error)
        elif error.remedy is Remedy.PAUSE:
            self.stop(f"{model.id}: {error}")
        elif (error.retry_after or 0) > _LONGEST_WAIT:
            self.stop(f"{model.id} asks for a wait of {(error.retry_after or 0) / 60:.0f} minutes ({error}).")

    def _give_up(self, model: Model, error: CallError) -> None:
        keyless = error.reason == "bad-key" and not model.api_key_env and access.is_foreign(model, self.env)
        self.fatal = self.fatal or InputError(f"{model.id}: {error}\n{_FIXES['no-key' if keyless else error.reason]}")
        self.stop(f"{model.id}: {error}")

    async def _attempt(self, order: Order, lane: Lane, provider: Provider) -> tuple[Call, CallError | None] | None:
        """One call, stored before its slot is given up. None where it may not be made."""
        if lane.failures >= _OUTAGE:
            async with lane.probe:
                if lane.failures >= _OUTAGE and not self.stop_reason:
                    await asyncio.sleep(2 * BACKOFF)
        if not (reservation := await self._reserve(order.request)):
            return None
        (request, reserved), model, pacer = reservation, order.request.model, lane.pacer
        guess = pacer.counted(sum(len(message["content"]) for message in request.messages) // 3, lane.output_tokens)
        start = await pacer.start(guess)
        if self.stop_reason:
            self.budget.settle(model, reserved, 0, calls=0)
            return None

        error = None
        try:
            outcome: Reply | CallError = await provider.call(request)
        except CallError as raised:
            outcome = error = raised
        call = self.keep(order.key, order.draw, order.run, model, outcome, request.cap)
        free = error and not error.usage and error.reason not in _MAYBE_BILLED
        self.budget.settle(model, reserved, 0 if free else call.cost_usd if outcome.usage else None)
        if call.failure == "truncated" and (request.cap or OUTPUT_CAP) < OUTPUT_CAP:
            self.stop(self.budget.exhausted())
            return None
        if usage := outcome.usage:
            lane.output_tokens = usage.output
            pacer.charge(pacer.counted(usage.input, usage.output) - guess)
        if error and error.remedy in PASSING:
            self._note_failure(lane, model, start, error)
        else:
            lane.failures = 0
            pacer.accepted(outcome.quota if isinstance(outcome, Reply) else None)
        return call, error

    async def _reserve(self, request: Request) -> tuple[Request, float] | None:
        if self.stop_reason:
            return None
        if not (reservation := await self.budget.reserve(request)):
            if self.budget.tied_up:
                self._over_budget = True
            else:
                self.stop(self.budget.exhausted())
        return reservation

    def _note_failure(self, lane: Lane, model: Model, start: Start, error: CallError) -> None:
        now = time.monotonic()
        if error.remedy is Remedy.SLOW_DOWN:
            lane.pacer.refused(start, error.retry_after)
        if not lane.failures:
            lane.failing_since = start.at if error.reason == "timeout" else now
        lane.failures += 1
        limited = error.reason == "rate-limit" and self.identity(model) in self.proven
        patience = PATIENCE + max(_LIMIT_WINDOW * limited, error.retry_after or 0)
        if lane.failures >= _DOWN and now - lane.failing_since > patience:
            self.stop(f"{model.id} seems to be down: its last {lane.failures} calls all failed ({error}).")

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
            self.proven.add(self.identity(model))
        else:
            cap = cap if outcome.reason == "truncated" else None
            call = Call(None, None, None, outcome.reason, outcome.detail, cap, *tokens, cost if used else 0, run)
            if not used and outcome.remedy is not Remedy.NONE:
                return call._replace(cost_usd=None)
        try:
            call = ledger.keep(self.store, key, draw, model.id, call)
        except StorageError as error:
            self.stop(str(error))  # the error takes a few turns of the loop to cancel the other calls
            raise
        self.tally.bought(model.id, call)
        return call
