"""How fast calls to one model may start: by its configured limits, its headers, or what its 429s teach."""

import asyncio
import math
import sys
import time
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from asyncio_throttle import Throttler

from abjudge.models.types import Model, Quota

_HEADROOM = 0.97  # of a limit that was announced or learned
_PERIOD = 0.1  # seconds: a throttler releases a whole period's calls at once, so periods are short
_TICKETS = 10  # a period's tokens, in this many tickets
_SHARED_WAIT = 2.0  # seconds: a longer retry-after is meant for every call, not just the one refused
_SIGNS = (12, 20), (24, 200)  # so many refusals among so many outcomes are a limit, and not stray faults
_SHORTEST, _LONGEST = 0.4, 8.0  # seconds in an episode
_SLOWEST = 0.2  # calls a second
_CAUTIOUS, _DOUBLING = 0.005, 1.0  # steps upward
_TELLING = 5  # refusals enough to estimate a rate from


@dataclass(slots=True)
class Start:
    at: float
    refused: bool = False


class Learner:
    """Finds a limit that nobody announced, by trying one rate for an episode at a time.

    From an episode's first refusal on, the provider has no burst left to give, so the calls that it accepts show its
    true rate whatever burst it allows. Refusals that go on when the rate is well below what was accepted are
    stray, and from then on only a clear surplus over their share brings a cut.
    """

    def __init__(self, starts: list[Start]) -> None:
        """`starts` are those of the last unpaced second."""
        self.rate = max(1.0, sum(not start.refused for start in starts))  # calls a second
        self.starts: list[Start] = []  # in this episode
        self._step = _DOUBLING
        self._stray = 0.0  # the share of calls that is refused however slowly they come
        self._calm = 0  # calls in a row with no refusal
        self._summit = 0.0  # the most calls a second accepted, before cuts led down from there
        self._descent: deque[bool] = deque(maxlen=1000)  # the outcomes since then

    def review(self, until: float) -> None:
        """End the episode, with a new rate, if the calls started by `until` have shown enough."""
        outcomes = [start.refused for start in self.starts if start.at <= until]
        if (count := len(outcomes)) < 2 or (elapsed := until - self.starts[0].at) <= 0:
            return
        refusals, expected, pace = sum(outcomes), self._stray * count, min(self.rate, count / elapsed)
        surplus = refusals - expected - 3 * math.sqrt(expected)
        long_enough = elapsed >= _SHORTEST and (count >= 10 or self._step == _DOUBLING)
        if surplus >= _TELLING or (surplus >= 1 and long_enough and (count >= 40 or elapsed >= _LONGEST)):
            self._descent += outcomes
            self._cut(pace, outcomes)
        elif surplus < 1 and long_enough:
            self._descent += outcomes
            if pace > 0.7 * self.rate:  # a rate that is not being used is not being tested
                self.rate, self._step = self.rate * (1 + self._step), min(_DOUBLING, self._step * 1.4)
        else:
            return
        self._calm = 0 if refusals else self._calm + count
        if self._calm * self._stray > _TELLING:
            self._stray = 0
        self.starts.clear()

    def _cut(self, pace: float, outcomes: list[bool]) -> None:
        later = outcomes[outcomes.index(True) + 1 :]
        accepted = 1 - (fmean(later) if sum(outcomes) >= _TELLING else fmean(outcomes))
        self.rate = max(_SLOWEST, pace * max(0.5, accepted * _HEADROOM))
        if all(outcomes):  # an outage, or a minute's allowance used up: the rate is still to be found
            self._step = _DOUBLING
        elif self._step < _DOUBLING or (False, True) in pairwise(later):  # not merely the end of an outage
            self._step = _CAUTIOUS
        if accepted < 0.2 or pace * accepted >= self._summit:
            self._summit = pace * accepted
            self._descent.clear()
        elif self.rate <= max(_SLOWEST, 0.7 * self._summit) and len(self._descent) >= 40:
            self._stray = fmean(list(self._descent)[len(self._descent) // 2 :])
            self._step, self._summit = _DOUBLING, 0


class Pacer:
    def __init__(self, model: Model) -> None:
        self._model, self._quota = model, Quota()
        self._calls, self._tokens = Throttler(1), Throttler(_TICKETS, _PERIOD, _PERIOD / 50)
        self._token_debt = 0.0
        self._queue = asyncio.Lock()  # a throttler's waiters each poll; behind a lock only one does, in turn
        self._outcomes: deque[bool] = deque(maxlen=_SIGNS[-1][1])
        self._unpaced: deque[Start] = deque(maxlen=5000)
        self._learner: Learner | None = None
        self._refusing = self._released = False
        self._resume_at = 0.0
        self._lag = 0.0  # how long a refusal takes to come back

    async def start(self, tokens: int) -> Start:
        """Wait until a call of about this many tokens may start."""
        if self._stated_rate() or self._tokens_a_minute() or self._refusing or self._resume_at:
            async with self._queue:
                await self._pay_tokens()
                await self._pace()
                while time.monotonic() < self._resume_at and not self._released:
                    await asyncio.sleep(_PERIOD)
        self.charge(tokens)
        start = Start(time.monotonic())
        if self._learner:
            self._learner.starts.append(start)
        else:
            self._unpaced.append(start)
        return start

    def release(self) -> None:
        """The run is stopping, so nothing need wait its turn."""
        self._released = True
        self._calls.rate_limit = self._tokens.rate_limit = sys.maxsize

    def counted(self, sent: int, received: int) -> int:
        """A call's tokens as its limit counts them. Anthropic announces one on input; OpenAI counts the whole cap."""
        if self._model.provider == "anthropic":
            return sent + (received if self._model.tpm else 0)
        return sent + (self._model.max_tokens or received)

    def charge(self, tokens: int) -> None:
        """Count tokens against the limit; negative where a call used fewer than was guessed."""
        if self._tokens_a_minute():
            self._token_debt += tokens

    def accepted(self, quota: Quota | None) -> None:
        self._outcomes.append(False)
        self._quota = quota or self._quota

    def refused(self, start: Start, retry_after: float | None) -> None:
        start.refused = True
        if retry_after and retry_after > _SHARED_WAIT:
            self._resume_at = max(self._resume_at, time.monotonic() + retry_after)
        self._lag = min(1.0, time.monotonic() - start.at)
        self._outcomes.append(True)
        recent = list(self._outcomes)
        self._refusing = self._refusing or any(sum(recent[-among:]) >= count for count, among in _SIGNS)

    def _stated_rate(self) -> float:
        return (self._model.rpm or (self._quota.requests or 0) * _HEADROOM) / 60

    def _tokens_a_minute(self) -> float:
        return self._model.tpm or (self._quota.tokens or 0) * _HEADROOM

    async def _pay_tokens(self) -> None:
        ticket = self._tokens_a_minute() / 60 * _PERIOD / _TICKETS
        while 0 < ticket <= self._token_debt and not self._released:
            await self._tokens.acquire()
            self._token_debt -= ticket

    async def _pace(self) -> None:
        if self._learner:
            self._learner.review(time.monotonic() - self._lag)
        elif self._refusing:
            await asyncio.sleep(_PERIOD + self._lag)  # the burst's refusals are still arriving
            self._learner = Learner([start for start in self._unpaced if start.at > self._unpaced[-1].at - 1])
        rates = self._stated_rate(), self._learner.rate if self._learner else 0
        if (rate := min(filter(None, rates), default=0)) and not self._released:
            # A shorter period loses more to polling, which a learned rate makes up for, but suits a smaller burst.
            self._calls.rate_limit = max(1, int(rate * _PERIOD / (4 if self._learner else 1)))
            self._calls.period = self._calls.rate_limit / rate
            self._calls.retry_interval = min(_PERIOD, self._calls.period / 50)
            await self._calls.acquire()
