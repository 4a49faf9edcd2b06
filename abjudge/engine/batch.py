"""Buying calls through the providers' half-price batch APIs.

A call that is not in the ledger is put off. When the plan has asked for all that it can, the calls go in a batch,
their results go in the ledger, and the plan is played again: first the answers arrive, then the verdicts.
"""

import asyncio
from collections import Counter
from typing import Any, cast

from abjudge.engine.live import READINGS, Engine
from abjudge.engine.source import Order, Outcome
from abjudge.models import registry
from abjudge.models.types import BatchProvider, CallError, Model, Remedy, Request
from abjudge.store.ledger import Call

DEFERRED = "deferred"
FIRST_POLL, LONGEST_POLL = 0.25, 60.0  # seconds
_SPOOL = 10_000  # requests held in memory before they are sent
_FAULTS = 8  # in a row, while asking after a batch


class BatchEngine(Engine):
    """Collects the batches of earlier commands in any case, and makes new ones where `batch` is set."""

    def __init__(self, *arguments: Any, batch: bool, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._batch = batch
        self._spools: dict[tuple[int, int], dict[str, Request]] = {}  # by model and run, then by custom id
        self._reserved: dict[str, float] = {}  # the calls put off, by custom id
        self._tries: Counter[str] = Counter()
        self._errors: dict[str, Call] = {}
        self._over_budget = False

    async def buy(self, order: Order) -> Outcome:
        model, name = order.request.model, f"{order.key}-{order.draw}"
        if not (self._batch and registry.batches(model)) or self.stop_reason:
            return await super().buy(order)
        if name not in self._reserved:
            if self._tries[name] >= READINGS:
                return self._errors.get(name, Call(failure="unreadable")), None
            if reservation := self.budget.try_reserve(order.request):
                self._tries[name] += 1
                spool = self._spools.setdefault((id(model), order.run), {})
                spool[name], self._reserved[name] = reservation
                if len(spool) >= _SPOOL:
                    await self._submit()
            else:
                self._over_budget = True
        return Call(failure=DEFERRED), None

    @property
    def waiting(self) -> bool:
        return bool(self._reserved) or self._over_budget

    async def deliver(self, models: list[Model]) -> bool:
        self.expected = list(models)
        waiting, over_budget, self._over_budget = bool(self._reserved), self._over_budget, False
        await self._submit()
        known = {(model.id, registry.endpoint(model, self.env)) for model in models}
        for batch in list(self.store.records("SELECT * FROM batches WHERE NOT collected ORDER BY rowid")):
            model = Model.model_validate_json(batch["model"])
            if (model.id, batch["endpoint"]) in known and not self.fatal:
                await self._collect(batch, model)
        while self._reserved:  # never sent, or never heard of again
            self.budget.settle(self._reserved.popitem()[1], None)
        if over_budget and not waiting:
            self.stop(self.budget.exhausted())
        return waiting and not self.stop_reason

    async def _submit(self) -> None:
        while self._spools and not self.stop_reason:
            (_, run), requests = self._spools.popitem()
            first = next(iter(requests.values()))
            model, endpoint = first.model, registry.endpoint(first.model, self.env)
            try:
                async for batch in self._provider(model).submit(requests):
                    self.store.put("batches", [(batch, run, model.model_dump_json(), endpoint, first.cap, False)])
            except CallError as error:
                # Not sent again at once: the provider may have taken the batch though its reply was lost.
                self.heed(model, error)
                self.stop(f"{model.id} did not take a batch ({error}).")

    async def _collect(self, batch: dict[str, Any], model: Model) -> None:
        provider, pause, faults = self._provider(model), FIRST_POLL, 0
        while True:
            try:
                if await provider.ended(batch["id"]):
                    results = [result async for result in provider.results(batch["id"])]
                    break
                faults = 0
            except CallError as error:
                if error.reason == "batch-expired":  # the provider no longer keeps the batch
                    results = []
                    break
                self.heed(model, error)
                if (faults := faults + 1) >= _FAULTS or error.remedy not in (Remedy.RETRY, Remedy.SLOW_DOWN):
                    return self.stop(f"Batch {batch['id']} could not be read ({error}).")
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, LONGEST_POLL)
        with self.store.writing():
            for name, outcome in results:
                key, _, draw = name.partition("-")
                call = self.keep(key, draw, batch["run"], model, outcome, batch["cap"], batch=True)
                cost = 0 if call.failure and not outcome.usage else call.cost_usd
                if name in self._reserved:
                    self.budget.settle(self._reserved.pop(name), cost)
                else:
                    self.budget.charge(cost or 0)
                self._errors.pop(name, None)
                if isinstance(outcome, CallError):
                    self._errors[name] = call
                    if outcome.remedy is Remedy.NONE or self._tries[name] >= READINGS:
                        self.tally.gave_up()
            self.store.write("UPDATE batches SET collected = 1 WHERE id = ?", batch["id"])
        for _, outcome in results:  # only now is it known whether any request of this model's was good
            if isinstance(outcome, CallError):
                self.heed(model, outcome)

    def _provider(self, model: Model) -> BatchProvider:
        return cast(BatchProvider, self.route(model)[1])
