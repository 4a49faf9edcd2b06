"""Gathers concurrent calls into groups, for providers that do better with many requests at once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from abjudge.models.types import CallError, Reply, Request

Outcome = Reply | CallError
_PATIENCE = 0.02  # seconds for the calls that start together to arrive


@dataclass(eq=False)
class _Call:
    request: Request
    outcome: asyncio.Future[Outcome]


class Gatherer:
    """A provider made from `work`, which answers a group of requests in order.

    `pick` chooses the next group, as positions in the waiting requests; it is also told how many calls are open in
    all. At most `lanes()` groups run at once, and a group is cancelled when all of its callers are.
    """

    def __init__(
        self,
        work: Callable[[list[Request]], Awaitable[Sequence[Outcome]]],
        pick: Callable[[list[Request], int], Sequence[int]],
        lanes: Callable[[], int] = lambda: 1,
    ) -> None:
        self._work, self._pick, self._lanes = work, pick, lanes
        self._waiting: list[_Call] = []
        self._running: dict[asyncio.Task[None], list[_Call]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def call(self, request: Request) -> Reply:
        call = _Call(request, asyncio.get_running_loop().create_future())
        self._waiting.append(call)
        self._schedule()
        try:
            outcome = await call.outcome
        except asyncio.CancelledError:
            for task, group in self._running.items():
                if not task.cancelling() and all(other.outcome.done() for other in group):
                    task.cancel()
            raise
        if isinstance(outcome, CallError):
            raise outcome
        return outcome

    async def close(self) -> None:
        for group in [self._waiting, *self._running.values()]:
            for call in group:
                call.outcome.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _schedule(self) -> None:
        if self._timer is None and self._waiting:
            self._timer = asyncio.get_running_loop().call_later(_PATIENCE, self._dispatch)

    def _dispatch(self) -> None:
        self._timer = None
        self._waiting = [call for call in self._waiting if not call.outcome.done()]
        open_calls = len(self._waiting) + sum(map(len, self._running.values()))
        while self._waiting and len(self._running) < self._lanes():
            picked = set(self._pick([call.request for call in self._waiting], open_calls))
            group = [call for at, call in enumerate(self._waiting) if at in picked]
            self._waiting = [call for at, call in enumerate(self._waiting) if at not in picked]
            task = asyncio.create_task(self._answer(group))
            task.add_done_callback(self._ended)
            self._running[task] = group

    def _ended(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        self._schedule()

    async def _answer(self, group: list[_Call]) -> None:
        try:
            outcomes = await self._work([call.request for call in group])
        except Exception as error:
            for call in group:
                if not call.outcome.done():
                    call.outcome.set_exception(error)
        else:
            for call, outcome in zip(group, outcomes, strict=True):
                if not call.outcome.done():
                    call.outcome.set_result(outcome)
