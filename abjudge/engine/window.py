"""How far a plan may run ahead: far enough to keep every slot busy, but within memory and the budget."""

import asyncio

from abjudge.engine.source import Source

_OPEN_CELLS = 2000
_HELD_CHARS = 10_000_000


class Window:
    """One subject's open cells. Answers run ahead of a slow judge, but only so far."""

    def __init__(self, width: int) -> None:
        self._width = width  # cells that are waiting for their answers
        self._answering = self._open = self._held = self._judged = 0
        self._room, self._turn = asyncio.Event(), asyncio.Lock()

    async def enter(self) -> None:
        while (
            self._answering >= self._width
            or self._open >= max(_OPEN_CELLS, 2 * self._width)
            or self._held > _HELD_CHARS
        ):
            self._room.clear()
            await self._room.wait()
        self._answering += 1
        self._open += 1

    async def answered(self, chars: int) -> None:
        """Wait until the cell may be judged, which copies its answers several times over."""
        self._answering -= 1
        self._held += chars
        self._room.set()
        async with self._turn:
            while self._judged > _HELD_CHARS:
                self._room.clear()
                await self._room.wait()
        self._judged += chars

    def leave(self, chars: int) -> None:
        self._open -= 1
        self._held -= chars
        self._judged -= chars
        self._room.set()


class Allowance:
    """Under a cap, a cell starts only if it can also be judged: answers alone would give no result."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._cost, self._calls = 0.0, 0  # the worst of the cells that are open, or that wait for a batch
        self._open = 0
        self._turn, self._freed = asyncio.Lock(), asyncio.Event()

    async def take(self, cost: float, calls: int, *, begun: bool) -> bool:
        """Wait until a cell's worst case fits, or it is the only cell. False where a batch ties up the budget.

        A cell that was begun before the last batch has been allowed for, and is partly paid.
        """
        source = self._source
        if source.budget.limited and not begun:
            await asyncio.sleep(0)  # subjects take turns, so that a partial result covers them all
            async with self._turn:
                while self._calls and not source.budget.covers(self._cost + cost, self._calls + calls):
                    if source.stop_reason:
                        break
                    if not self._open:
                        return False
                    self._freed.clear()
                    await self._freed.wait()
        self._cost, self._calls, self._open = self._cost + cost, self._calls + calls, self._open + 1
        return True

    def give_back(self, cost: float, calls: int, *, deferred: bool) -> None:
        if not deferred:
            self._cost, self._calls = self._cost - cost, self._calls - calls
        self._open -= 1
        self._freed.set()
