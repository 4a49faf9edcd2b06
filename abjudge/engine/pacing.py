"""How fast calls to one model may start: by its configured limits, its headers, or what its 429s teach."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass

from asyncio_throttle import Throttler

from abjudge.models.types import Quota

_HEADROOM = 0.97  # of an announced limit
_PERIOD = 0.1  # a throttler releases a whole period's calls at once, so periods are short
_TICKETS = 10  # a period's tokens, in this many tickets
_CLUSTER = 12, 20  # so many refusals among so many outcomes are a limit, and not stray faults
_TRICKLE = 50, 200
_SLOWEST = 1 / 30


@dataclass(slots=True)
class Start:
    at: float
    refused: bool = False


class Pacer:
    def __init__(self, rpm: int | None, tpm: int | None) -> None:
        self._rpm, self._tpm = rpm, tpm
        self._quota = Quota()
        self._learned: float | None = None  # calls a second
        self._calls = Throttler(1)
        self._tokens = Throttler(_TICKETS, _PERIOD)
        self._token_debt = 0.0
        self._queue = asyncio.Lock()  # a throttler's waiters each poll; behind a lock only one does, in turn
        self._outcomes: deque[bool] = deque(maxlen=_TRICKLE[1])
        self._starts: deque[Start] = deque(maxlen=5000)
        self._changed = 0.0
        self._step = 0.02
        self._resume_at = 0.0

    async def start(self, tokens: int, stopping: asyncio.Event) -> Start:
        """Wait until a call of about this many tokens may start, or the run is stopping."""
        if self._limited():
            async with self._queue:
                while not stopping.is_set() and time.monotonic() < self._resume_at:
                    await asyncio.sleep(_PERIOD)
                if not stopping.is_set():
                    await self._pay_tokens()
                    await self._pace()
                    self.charge(tokens)
        self._starts.append(start := Start(time.monotonic()))
        return start

    def charge(self, tokens: int) -> None:
        """Count tokens against the limit; negative where a call used fewer than was guessed."""
        if self._tpm or self._quota.tokens:
            self._token_debt += tokens

    def accepted(self, quota: Quota | None) -> None:
        self._outcomes.append(False)
        self._quota = quota or self._quota

    def refused(self, start: Start, retry_after: float | None) -> None:
        start.refused = True
        self._outcomes.append(True)
        if retry_after and retry_after > 2:  # a long wait is meant for every call, not just this one
            self._resume_at = max(self._resume_at, time.monotonic() + retry_after)
        recent = list(self._outcomes)
        if self._learned is None and any(sum(recent[-among:]) >= count for count, among in (_CLUSTER, _TRICKLE)):
            self._learned, self._changed = 0.0, time.monotonic()

    def _limited(self) -> bool:
        announced = self._quota.requests or self._quota.tokens
        return bool(self._rpm or self._tpm or announced or self._resume_at) or self._learned is not None

    async def _pay_tokens(self) -> None:
        if per_minute := self._tpm or (self._quota.tokens or 0) * _HEADROOM:
            ticket = per_minute / 60 * _PERIOD / _TICKETS
            while self._token_debt >= ticket:
                await self._tokens.acquire()
                self._token_debt -= ticket

    async def _pace(self) -> None:
        if self._learned is not None:
            await self._learn()
        stated = self._rpm or (self._quota.requests or 0) * _HEADROOM
        if rate := min(filter(None, [stated / 60, self._learned]), default=0):
            self._calls.rate_limit = max(1, int(rate * _PERIOD))
            self._calls.period = self._calls.rate_limit / rate
            self._calls.retry_interval = max(0.001, self._calls.period / 50)
            await self._calls.acquire()

    async def _learn(self) -> None:
        """Start from the rate just accepted, cut it where refusals return, and probe upward where they do not."""
        if not self._learned:
            await asyncio.sleep(0.2)  # the refusals of the burst are still arriving
            last = self._starts[-1].at
            self._learned = max(_SLOWEST, sum(s.at > last - 1 and not s.refused for s in self._starts), 1)
        elif time.monotonic() - self._changed >= 1 and len(self._starts) >= 5:
            refused = sum(start.refused for start in self._starts) / len(self._starts)
            if refused > 0.04:
                self._learned, self._step = max(_SLOWEST, self._learned * max(0.5, 1 - refused)), 0.01
            elif not refused and len(self._starts) > 0.7 * self._learned * (time.monotonic() - self._changed):
                self._learned, self._step = self._learned * (1 + self._step), min(0.25, self._step * 1.5)
        else:
            return
        self._starts.clear()
        self._changed = time.monotonic()
