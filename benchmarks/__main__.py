"""abjudge against the floor and the installed peers, on a simulated provider. Run: python -m benchmarks"""

import argparse
import os
import platform
import time
from statistics import median

from benchmarks.contestants import ABSENT, PEERS, Entry, enter
from benchmarks.harness import ABJUDGE, SUBJECT, isolate, scratch, simulator, timed, write_experiment

PEER_SECONDS = 60  # at most, on a workload that takes the floor or the limit half of that
missed: list[str] = []


def show(entry: Entry) -> Entry:
    print(entry, flush=True)
    return entry


def target(what: str, value: float, *, least: float | None = None, most: float | None = None) -> None:
    met = value >= least if least is not None else value <= most
    bound = f"at least {least:g}" if least is not None else f"at most {most:g}"
    print(f"  {'met   ' if met else 'MISSED'} {what}: {value:.3g} ({bound})", flush=True)
    if not met:
        missed.append(what)


def middle(name: str, tasks: int) -> Entry:
    """The median of three runs, for those short enough that a moment's noise would show."""
    return show(sorted((enter(name, tasks) for _ in range(3)), key=lambda entry: entry.timing.seconds)[1])


def overhead() -> None:
    peers = list(PEERS)
    for tasks, lead in ((1000, 4), (3000, None), (10_000, 6)):
        print(f"Overhead: {tasks:,} tasks, instant replies")
        ours, floor = middle("abjudge", tasks), middle("floor", tasks)
        if tasks >= 3000:
            target(f"CPU over the floor's, {tasks:,} tasks", ours.timing.cpu / floor.timing.cpu, most=1.2)
        if lead and peers:
            # The peers take minutes at the larger size, so there only the two fastest run, and not past the best.
            times: dict[str, float] = {}
            for name in peers:
                limit = min(times.values(), default=400) if tasks > 1000 else 2 * PEER_SECONDS
                times[name] = show(enter(name, tasks, limit)).timing.seconds
            peers = sorted(times, key=times.get)[:2]
            target(f"lead over the fastest peer, {tasks:,} tasks", times[peers[0]] / ours.timing.seconds, least=lead)


def latency() -> None:
    print("Latency: 720 tasks, log-normal replies, median 1 s, sigma 0.5")
    ours, floor, *_ = (
        show(enter(name, 720, PEER_SECONDS, latency=1, latency_sigma=0.5)) for name in ("abjudge", "floor", *PEERS)
    )
    target("time over the floor's, with latency", ours.timing.seconds / floor.timing.seconds, most=1.1)


def limited(name: str, burst: float, announce: bool = False) -> None:
    """Use is that of the subject's limit, which binds, from its first call to its last, the burst included."""
    entry = enter(name, 720, PEER_SECONDS, latency=0.3, rate_limit=50, burst=burst, announce=announce)
    model = SUBJECT.partition("/")[2]
    used = entry.stats["calls"][model]["200"] / (50 * (entry.stats["span"][model] + burst))
    refused = entry.calls(429) / entry.calls()
    print(f"{entry}, {used:.0%} of the limit used, {entry.calls(429):,} calls refused")
    if name == "abjudge":
        setting = f"{'announced' if announce else 'unannounced'} limit, {burst:g} s burst"
        target(f"share of the limit used, {setting}", used, least=0.9)
        target(f"share of calls refused, {setting}", refused, most=0.1)
        target(f"tasks lost, {setting}", 720 if entry.stopped else entry.lost, most=0)


def rate_limit() -> None:
    print("Rate limit: 720 tasks, 0.3 s replies, an unannounced 50 calls a second for each model")
    for name in ("abjudge", *PEERS):
        limited(name, burst=1)


def bursts() -> None:
    print("Bursts: the same limit with smaller and larger bursts, then announced in headers")
    for burst, announce in ((0.2, False), (10, False), (1, True)):
        limited("abjudge", burst, announce)


def faults() -> None:
    print("Faults: 300 tasks, 0.3 s replies; first none, then 10% of calls fail and 5% of verdicts are unreadable")
    show(enter("abjudge", 300, latency=0.3))
    ours, *_ = (
        show(enter(name, 300, PEER_SECONDS, latency=0.3, fail_rate=0.1, unreadable_rate=0.05))
        for name in ("abjudge", *PEERS)
    )
    target("tasks lost to faults", ours.lost, most=0)


def no_effect() -> None:
    print("No effect: 300 tasks, two equally good prompts, a judge that leans to the first answer")
    rows = enter("abjudge", 300, position_bias=0.8).rows
    wins, ties, losses = (sum(row[count] for row in rows) for count in ("wins", "ties", "losses"))
    print(f"  abjudge        {losses} to {wins} for the control, and {ties} ties: {rows[0]['verdict']}")
    if "promptfoo" in PEERS:
        judged, first = map(int, enter("promptfoo", 300, position_bias=0.8).timing.stdout.split())
        print(f"  promptfoo      {first} to {judged - first} for the control")


def scale() -> None:
    print("Scale: 10,000 and 100,000 tasks, answers of 8,000 characters")
    small, large = (show(enter("abjudge", tasks, 1200, answer_chars=8000)) for tasks in (10_000, 100_000))
    target("time for ten times the tasks", large.timing.seconds / small.timing.seconds, most=11)
    target("MB at 100,000 tasks", large.timing.megabytes, most=400)
    print("Scale: 600 tasks, answers of 400,000 characters, a slow judge")
    long = show(enter("abjudge", 600, answer_chars=400_000, latency={"claude-sonnet-5-6": 0.5}))
    target("MB with the longest answers", long.timing.megabytes, most=400)


def start_up() -> None:
    print("Start-up: the median of five, beside 720 stored tasks")
    with simulator() as service, scratch() as folder:
        write_experiment(folder, 720)
        timed([*ABJUDGE, "run"], folder, service.env)
        for command, most in (("--help", 0.2), ("history", 0.4), ("run", 2)):
            seconds = median(timed([*ABJUDGE, command], folder, service.env).seconds for _ in range(5))
            target(f"seconds for `abjudge {command}`", seconds, most=most)
        target("calls bought by the reruns", service.calls() - 3 * 720, most=0)


WORKLOADS = {
    workload.__name__.replace("_", "-"): workload
    for workload in (overhead, latency, rate_limit, bursts, faults, no_effect, scale, start_up)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all of: {', '.join(WORKLOADS)}")
    parser.add_argument("--no-peers", action="store_true", help="run only abjudge and the floor")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - WORKLOADS.keys():
        parser.error(f"no such workload: {min(unknown)}. Use: {', '.join(WORKLOADS)}")
    isolate()
    if arguments.no_peers:
        PEERS.clear()
    elif ABSENT:
        print(f"Not installed: {', '.join(ABSENT)}. To add them, run benchmarks/install_peers.sh")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.system()} {platform.machine()}")
    began = time.monotonic()
    for name in ("abjudge", "floor", *PEERS):
        enter(name, 20)  # so that no timing includes compiling bytecode
    for name in arguments.workloads or WORKLOADS:
        WORKLOADS[name]()
    outcome = f"Missed: {'; '.join(missed)}." if missed else "Every target was met."
    print(f"{outcome} This took {(time.monotonic() - began) / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
