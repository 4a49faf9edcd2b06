"""Buying calls through the providers' half-price batch APIs.

A call that is not in the ledger is put off. When the plan has asked for all that it can, the calls go in a batch,
their results go in the ledger, and the plan is played again: first the answers arrive, then the verdicts.
"""

import asyncio
import logging
from collections import Counter
from typing import Any, cast

from abjudge.engine.live import PASSING, READINGS, UNREADABLE, Engine
from abjudge.engine.source import DEFERRED, Order, Outcome
from abjudge.models import registry
from abjudge.models.types import BatchProvider, CallError, Model, Remedy, Reply, Request
from abjudge.store.ledger import Call

Name = tuple[int, str]  # a call's run, and its custom id
Results = list[tuple[str, Reply | CallError]]

FIRST_POLL, LONGEST_POLL = 0.25, 60.0  # seconds
SPOOL_CALLS, SPOOL_CHARS = 10_000, 50_000_000  # held in memory before they are sent
_FAULTS = 8  # in a row, while asking after a batch
_LOST = Call(failure="batch-expired", detail="the batch gave no result for this request")
# Another experiment's batches are left alone: they could keep this one waiting for a day.
_PENDING = """SELECT * FROM batches WHERE NOT collected
    AND (run = ?1 OR run IN (SELECT number FROM runs WHERE name = (SELECT name FROM runs WHERE number = ?1)))
    ORDER BY rowid"""

log = logging.getLogger(__name__)


class BatchEngine(Engine):
    """Collects the batches of earlier commands in any case, and makes new ones where the budget is for batches."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._spools: dict[tuple[BatchProvider, int], dict[str, Request]] = {}  # by provider and run
        self._spooled_chars = 0
        self._sent: list[dict[str, Any]] = []  # rows of the batches table
        self._reserved: dict[Name, tuple[Model, float]] = {}  # the calls put off
        self._tries: Counter[Name] = Counter()
        self._errors: dict[Name, Call] = {}

    async def buy(self, order: Order) -> Outcome:
        model, name = order.request.model, (order.run, f"{order.key}-{order.draw}")
        if not self.budget.defers(model) or self.stop_reason:
            return await super().buy(order)
        if name not in self._reserved:
            if self._tries[name] >= READINGS:
                return self.failed(self._errors.get(name, UNREADABLE))
            if reservation := self.budget.try_reserve(order.request):
                await self._put_off(name, *reservation)
            else:
                self._over_budget = True
        return Call(failure=DEFERRED), None

    async def prepare(self, models: list[Model], run: int) -> None:
        await super().prepare(models, run)
        known = {(model.id, registry.endpoint(model, self.env)) for model in models}
        for batch in list(self.store.records(_PENDING, run)):
            if (Model.model_validate_json(batch["model"]).id, batch["endpoint"]) in known:
                await self._collect(batch)

    async def deliver(self) -> bool:
        waiting, over_budget, self._over_budget = bool(self._reserved), self._over_budget, False
        await self._submit()
        while self._sent:
            await self._collect(self._sent.pop(0))
        while self._reserved:  # never sent, or never heard of again
            name, (model, reserved) = self._reserved.popitem()
            self._errors[name] = _LOST
            self.budget.settle(model, reserved, None)
        if over_budget and not waiting:
            self.stop(self.budget.exhausted())
        return await super().deliver() or waiting or over_budget

    async def _put_off(self, name: Name, request: Request, reserved: float) -> None:
        self._tries[name] += 1
        self._reserved[name] = request.model, reserved
        spool = self._spools.setdefault((self._provider(request.model), name[0]), {})
        spool[name[1]] = request
        self._spooled_chars += sum(len(message["content"]) for message in request.messages)
        if len(spool) >= SPOOL_CALLS or self._spooled_chars >= SPOOL_CHARS:
            await self._submit()

    async def _submit(self) -> None:
        spools, self._spools, self._spooled_chars = self._spools, {}, 0
        for (provider, run), requests in spools.items():
            if self.stop_reason:
                return
            first = next(iter(requests.values()))
            model, endpoint = first.model, registry.endpoint(first.model, self.env)
            try:
                async for name in provider.submit(requests):
                    row = {"id": name, "run": run, "model": model.model_dump_json(), "endpoint": endpoint}
                    self._sent.append(row := row | {"cap": first.cap, "collected": False})
                    self.store.put("batches", [list(row.values())])
            except CallError as error:
                # Not sent again at once: the provider may have taken the batch though its reply was lost.
                self.heed(model, error)
                self.stop(f"{model.id} did not take a batch ({error}).")

    async def _collect(self, batch: dict[str, Any]) -> None:
        model, run, errors = Model.model_validate_json(batch["model"]), batch["run"], []
        if (results := await self._results(batch["id"], model)) is None:
            return
        with self.store.writing():
            # Another process may have been waiting for the same batch.
            if self.store.rows("SELECT 1 FROM batches WHERE id = ? AND collected", batch["id"]):
                return
            self.store.write("UPDATE batches SET collected = 1 WHERE id = ?", batch["id"])
            for custom_id, outcome in results:
                key, _, draw = custom_id.partition("-")
                call = self.keep(key, draw, run, model, outcome, batch["cap"], batch=True)
                cost = 0 if call.failure and not outcome.usage else call.cost_usd
                self._errors.pop(name := (run, custom_id), None)
                if name not in self._reserved:  # an earlier command's, so a failure in it may be stale
                    self.budget.charge(cost or 0)
                    continue
                self.budget.settle(*self._reserved.pop(name), cost)
                if isinstance(outcome, CallError):
                    self._errors[name] = call
                    errors.append(outcome)
        for error in errors:  # only now is it known whether any request of this model's was good
            self.heed(model, error)
            if error.remedy is Remedy.NONE:
                self.tally.gave_up()

    async def _results(self, batch: str, model: Model) -> Results | None:
        """Wait for a batch to end. None where the run stops first, which leaves the batch for the next."""
        pause, faults = FIRST_POLL, 0
        while not self.stop_reason:
            provider = self._provider(model)
            try:
                if await provider.ended(batch):
                    return [result async for result in provider.results(batch)]
                faults = 0
            except CallError as error:
                if error.reason == "batch-expired":  # the provider no longer keeps the batch
                    return []
                self.heed(model, error)
                if (faults := faults + 1) >= _FAULTS or error.remedy not in PASSING:
                    self.stop(f"Batch {batch} could not be read ({error}).")
                    break
            if pause == FIRST_POLL:
                log.info("Waiting for batch %s of %s. After Ctrl-C, the same command collects it.", batch, model.id)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, LONGEST_POLL)
        return None

    def _provider(self, model: Model) -> BatchProvider:
        return cast(BatchProvider, self.route(model)[1])
