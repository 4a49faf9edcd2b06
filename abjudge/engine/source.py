"""Asking for a draw: the ledger has it, or it is bought. Subclasses say how: live, in a batch, or only on paper."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abjudge.content import digest
from abjudge.engine.budget import Budget
from abjudge.engine.tally import Tally
from abjudge.experiment.arms import sampling
from abjudge.models import registry
from abjudge.models.types import REMEDIES, Model, Remedy, Request
from abjudge.store import ledger
from abjudge.store.database import Store
from abjudge.store.ledger import Call, Draws

Reader = Callable[[str], Any]  # what a reply means, or None where it cannot be read
Outcome = tuple[Call, Any]  # a call, and what the reader made of it
DEFERRED = "deferred"  # the failure of a call that must be asked for again once a batch has ended


@dataclass(slots=True)
class Order:
    """One draw of one request, for one run."""

    request: Request
    key: str
    draw: str
    run: int
    read: Reader | None

    def reading(self, call: Call) -> Any:
        return self.read(call.text) if self.read and call.text is not None else call.text


class Source(ABC):
    def __init__(self, store: Store, folder: Path, env: Mapping[str, str], budget: Budget) -> None:
        self.store, self.folder, self.env, self.budget = store, folder, env, budget
        self.tally = Tally()
        self.stop_reason: str | None = None  # once set, nothing more is bought
        self.proven: set[str] = set()  # the identities of the models known to accept our requests
        self.expected: list[Model] = []  # the models that the plan in hand may call
        self._identities: dict[int, tuple[Model, str]] = {}

    def identity(self, model: Model) -> str:
        """A hash of the model, its endpoint and its sampling."""
        if id(model) not in self._identities:
            place = registry.identity(model, self.folder, self.env)
            self._identities[id(model)] = model, digest(place, model.id, sampling(model), length=32)
        return self._identities[id(model)][1]

    def key(self, request: Request) -> str:
        """A hash of all that can change the answer. The budget's cap cannot: an answer that it cuts off is none."""
        return digest(self.identity(request.model), request.messages, request.schema, request.yes_no, length=32)

    async def ask(
        self, request: Request, draw: str, draws: Draws, read: Reader | None = None, key: str = ""
    ) -> Outcome:
        order = Order(request, key or self.key(request), draws.stream + draw, draws.run, read)
        model = request.model
        own_only = draws.fresh or model.provider == "python"  # a function's code or data may have changed
        for call in ledger.stored(self.store, order.key, order.draw, draws.run if own_only else 0, draws.run):
            meaning = order.reading(call)
            if meaning is not None or self._is_final(call):
                self.tally.found(model.id, call)
                self.proven.add(self.identity(model))
                return call, meaning
        return await self.buy(order)

    async def ask_all(self, asks: Sequence[tuple[Request, str, Draws, Reader | None]]) -> list[Outcome]:
        """As `ask`, for calls that are no part of a trial, waiting for a batch where there is one."""
        await self.prepare([request.model for request, *_ in asks], asks[0][2].run if asks else 0)
        while True:
            outcomes = await asyncio.gather(*(self.ask(*ask) for ask in asks))
            if not await self.deliver():
                return outcomes

    def _is_final(self, call: Call) -> bool:
        """Whether a stored failure would only happen again."""
        if call.failure is None or REMEDIES[call.failure] is not Remedy.NONE:
            return False
        return call.cap is None or self.budget.would_cap(call.cap)

    @abstractmethod
    async def buy(self, order: Order) -> Outcome: ...

    async def prepare(self, models: list[Model], run: int) -> None:
        """Before a plan asks anything of these models."""
        self.expected = list(models)

    async def deliver(self) -> bool:
        """After a plan has asked all that it can. True where calls were put off, so that it should ask again."""
        return False
