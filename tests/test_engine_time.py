"""Pacing, waiting and giving up, with the engine's real constants on a clock that skips ahead."""

import asyncio
import random
import selectors
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest
from asyncio_throttle import throttler

from abjudge.engine import live, pacing
from abjudge.engine.budget import Budget
from abjudge.models import registry
from abjudge.models.types import CallError, Model, Quota, Reply, Request, Usage
from abjudge.store.database import Store
from abjudge.store.ledger import Draws


class Skipping(selectors.DefaultSelector):
    """Moves the clock on, where a real selector would sleep."""

    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock"
        self.now += max(timeout, 0.001) if timeout else 1e-5
        return []


def now():
    return asyncio.get_running_loop().time()


@dataclass
class Service:
    """A provider with a token bucket. `fault` gives the error, if any, for a call so many seconds into the run."""

    limit: float = 1e9  # calls a second
    burst: float = 1.0
    latency: float = 0.3
    lag: float = 0.002  # of a refusal
    quota: Quota | None = None
    fault: object = lambda seconds: None
    usage: Usage = field(default_factory=lambda: Usage(100, 100))
    accepted: list[float] = field(default_factory=list)
    refused: list[float] = field(default_factory=list)

    def __post_init__(self):
        self.level = self.size = max(1.0, self.limit * self.burst)
        self.then = 0.0

    async def call(self, request):
        seconds = now() - Skipping.now
        self.level, self.then = min(self.size, self.level + (seconds - self.then) * self.limit), seconds
        if error := self.fault(seconds) or (self.level < 1 and CallError("rate-limit")):
            self.refused.append(seconds)
            await asyncio.sleep(600 if error.reason == "timeout" else self.lag)
            raise error
        self.level -= 1
        self.accepted.append(seconds)
        await asyncio.sleep(self.latency * random.lognormvariate(0, 0.2))
        return Reply("An answer.", usage=self.usage, quota=self.quota)

    @property
    def refused_share(self):
        return len(self.refused) / len(self.refused + self.accepted)

    def busiest(self, seconds, since=0.0):
        """The most calls accepted within so many seconds."""
        times = [time for time in self.accepted if time >= since]
        return max(sum(start <= time < start + seconds for time in times) for start in times)


@pytest.fixture
def drive(monkeypatch):
    """Ask a service so many questions. Gives the seconds that it took, the answers lost, and any reason to stop."""
    for module in (live, pacing, throttler):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=now))

    def drive(service, calls, name="openai/gpt-6-luna", seed=0, **settings):
        monkeypatch.setattr(registry, "connect", lambda *_: service)
        random.seed(seed)
        model, left, texts = Model(id=name, **settings), iter(range(calls)), []

        async def main(engine):
            async def work():
                for number in left:
                    request = Request(model, [{"role": "user", "content": f"Question {number}"}])
                    texts.append((await engine.ask(request, "0", Draws(1)))[1])

            await asyncio.gather(*(work() for _ in range(200)))
            return SimpleNamespace(seconds=now() - Skipping.now, lost=texts.count(None), stop=engine.stop_reason)

        loop = asyncio.SelectorEventLoop(clock := Skipping())
        loop.time = lambda: clock.now
        with Store(":memory:", create=True) as store, asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(main(live.Engine(store, Path(), {}, Budget())))

    return drive


def between(start, end, reason, **details):
    return lambda seconds: CallError(reason, **details) if start <= seconds < end else None


@pytest.mark.parametrize(("limit", "burst", "lag"), [(50, 0.2, 0), (50, 1, 0), (50, 10, 0), (50, 1, 0.15), (8, 1, 0)])
def test_an_unannounced_limit_is_learned_and_nearly_filled(drive, limit, burst, lag):
    service = Service(limit, burst, lag=lag)
    run = drive(service, 2000)

    assert run.lost == 0
    assert 2000 / (service.size + limit * run.seconds) >= 0.9
    assert service.refused_share < 0.1


def test_a_limit_just_under_the_demand_is_learned_too(drive):
    service = Service(limit=250)

    assert drive(service, 6000).lost == 0
    assert service.refused_share < 0.06


def test_an_announced_limit_is_kept_without_refusals(drive):
    service = Service(limit=50, burst=2, quota=Quota(requests=3000))
    run = drive(service, 1000)

    assert not service.refused
    assert run.seconds < 1000 / 50


@pytest.mark.parametrize(("share", "slowdown"), [(0.05, 1.1), (0.12, 2.5), (0.3, 4)])
def test_stray_refusals_are_not_taken_for_a_limit(drive, share, slowdown):
    steady = drive(Service(), 3000)
    strays = drive(Service(fault=lambda _: CallError("rate-limit") if random.random() < share else None), 3000)

    assert strays.lost == 0
    assert strays.seconds < slowdown * steady.seconds


def test_rpm_is_honoured_evenly_from_the_first_call(drive):
    run = drive(service := Service(), 300, rpm=120)

    assert service.busiest(60) <= 120
    assert service.busiest(1) <= 2
    assert run.seconds < 1.05 * 150


@pytest.mark.parametrize(("settings", "tokens"), [({}, 1000), ({"max_tokens": 1400}, 2000)])
def test_tpm_is_honoured_and_counts_the_cap_as_openai_does(drive, settings, tokens):
    run = drive(service := Service(usage=Usage(600, 400)), 2_400_000 // tokens // 10, tpm=600_000, **settings)

    assert service.busiest(10, since=2) * tokens <= 1.05 * 100_000
    assert run.seconds < 1.1 * 24


def test_anthropics_announced_token_limit_counts_only_input(drive):
    service = Service(usage=Usage(100, 5000), quota=Quota(tokens=120_000))

    assert 10 < drive(service, 400, "anthropic/claude-sonnet-5-6").seconds < 22


def test_a_short_retry_after_holds_the_refused_call(drive):
    drive(service := Service(fault=between(0, 0.001, "server-error", retry_after=1.5)), 1)

    assert service.accepted[0] >= 1.5


def test_a_long_retry_after_holds_every_call(drive):
    service = Service(fault=between(1, 1.02, "rate-limit", retry_after=45))

    assert drive(service, 1000).lost == 0
    assert not [time for time in service.accepted + service.refused if 1.1 < time < 46]


def test_a_wait_of_an_hour_stops_the_run_at_once(drive):
    run = drive(Service(fault=between(1, 2, "rate-limit", retry_after=3600)), 1000)

    assert "60 minutes" in run.stop
    assert run.seconds < 3


@pytest.mark.parametrize("calls", [2, 3000])
@pytest.mark.parametrize("start", [0, 0.001, 1])
@pytest.mark.parametrize("reason", ["server-error", "connection", "overloaded", "empty-reply"])
def test_a_provider_that_is_down_for_good_is_given_up_within_a_minute(drive, reason, start, calls):
    run = drive(service := Service(fault=between(start, 1e9, reason)), calls)

    assert run.seconds < 60
    assert len(service.refused) < 500
    assert calls == 2 or "seems to be down" in run.stop


def test_a_provider_that_never_replies_is_given_up_after_one_time_out(drive):
    run = drive(Service(fault=between(0, 1e9, "timeout")), 3000)

    assert "seems to be down" in run.stop
    assert run.seconds < 610


@pytest.mark.parametrize(("reason", "seconds"), [("server-error", 20), ("overloaded", 20), ("rate-limit", 59)])
def test_an_outage_that_ends_loses_nothing_and_speed_returns(drive, reason, seconds):
    run = drive(Service(fault=between(1, 1 + seconds, reason)), 3000)

    assert (run.lost, run.stop) == (0, None)
    assert run.seconds < 2 * seconds + 25


def test_a_stop_does_not_wait_for_the_pacer(drive):
    run = drive(Service(fault=between(0, 1e9, "credit")), 50, rpm=1)

    assert "credit" in run.stop
    assert run.seconds < 1
