"""How often the product decides rightly, and on how many calls. All of it is simulation.

python -m benchmarks.decisions [stopping] [replication] [ablation] [gate] [findings] [--seed N]
"""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from unittest import mock

import numpy as np
import tomli_w
from scipy import stats

import abjudge
from benchmarks.harness import PROMPT, clean_environment, scratch, write_experiment
from tests.simulator import Simulator, World
from tests.synthetic import CLAUDE, GEMINI, analysed

BINARY_TASKS = 203  # the fixed-size design with forced choices that has 80% power at a lift of 0.4
PARAGRAPHS = [f"Paragraph {name} asks for care of a kind that takes a sentence or so to state." for name in "ABCDEFGH"]


@contextmanager
def trial(tasks: int, keys: dict | None = None, **world: object) -> Iterator[tuple[Path, Simulator]]:
    """An experiment on target tasks alone, and a provider that follows the standard model."""
    with (
        scratch() as folder,
        Simulator(World(position_bias=0.25, **world)) as sim,
        mock.patch.dict(os.environ, clean_environment(**sim.env), clear=True),
    ):
        yield write_experiment(folder, tasks, negative_controls=[], **keys or {}), sim


def stopping(seed: int, runs: int = 400) -> None:
    rng = np.random.default_rng(seed)
    for lift in (0.4, 0.8, 0.0):
        calls, effects = [], []
        for number in range(runs):
            with trial(150, {"seed": number}, seed=seed + number, effects={PROMPT: lift}) as (file, sim):
                effects.append(abjudge.run(file, stop_early=True).comparison().verdict in ("better", "worse"))
                calls.append(len(sim.calls))
        # Two qualities of sd 1, two judge errors of sd 0.5, and the lean either way.
        gaps = rng.normal(lift, 2.5**0.5, (20_000, BINARY_TASKS)) + rng.choice([-0.25, 0.25], (20_000, BINARY_TASKS))
        wins = (gaps > 0).sum(axis=1)
        binary = np.mean(2 * stats.binom.cdf(np.minimum(wins, BINARY_TASKS - wins), BINARY_TASKS, 0.5) < 0.05)
        print(
            f"stopping, lift {lift}: {fmean(calls):.0f} calls ({fmean(calls) / (3 * BINARY_TASKS):.0%} of the binary"
            f" design's {3 * BINARY_TASKS}); effect declared in {fmean(effects):.1%} of {runs} runs"
            f" (binary: {binary:.1%})"
        )


def replication(seed: int, runs: int = 100) -> None:
    for lift in (0.0, 0.8):
        fresh, reused = [], []
        for number in range(runs):
            with trial(100, seed=seed + number, effects={PROMPT: lift}) as (file, _):
                abjudge.run(file)
                fresh.append(abjudge.replicate(db=file.with_name("results.db")).comparison())
                reused.append(abjudge.replicate(reuse_controls=True, db=file.with_name("results.db")).comparison())
        print(
            f"replication, lift {lift}: win rate {fmean(row.win_rate for row in fresh):.1%}, better in"
            f" {fmean(row.verdict == 'better' for row in fresh):.0%} of {runs} runs;"
            f" with reused controls {fmean(row.win_rate for row in reused):.1%}"
        )


def ablation(seed: int, runs: int = 30) -> None:
    leave_one_out = len(PARAGRAPHS) * 300 * 2  # an answer and a verdict, for each paragraph and task
    for carriers, lift in ((1, 1.7), (1, 1.0), (2, 1.7)):  # a lift of 1.7 is a paired d of 1; 1.0 is one sd of quality
        right, calls, confirmed, covered = [], [], [], []
        for number in range(runs):
            needed = [PARAGRAPHS[n] for n in sorted(np.random.default_rng(seed + number).choice(8, carriers, False))]
            world = {"seed": seed + number, "lift": lambda _, text, n=needed, x=lift: x * all(p in text for p in n)}
            with trial(300, {"arms": {"full": {"prepend": "\n\n".join(PARAGRAPHS)}}}, **world) as (file, sim):
                abjudge.run(file)
                cut = abjudge.ablate(db=file.with_name("results.db")).ablation
                right.append(cut.shortest == "\n\n".join(needed))
                confirmed.append(cut.outcome == "confirmed")
                covered.append(bool(cut.retained_ci) and cut.retained_ci[0] < 1 < cut.retained_ci[1])
                calls.append(len(sim.calls) - 900)
        print(
            f"ablation, {carriers} of 8 paragraphs, lift {lift}: kept exactly those in {sum(right)} of {runs} runs,"
            f" confirmed in {sum(confirmed)}, interval covered 100% in {sum(covered)}; {fmean(calls):.0f} calls on"
            f" average and {max(calls)} at most, against {leave_one_out} to leave one out"
        )


def gate(seed: int, runs: int = 500) -> None:
    for name, broken in (("unchanged", None), ("one high-risk fixture broken", 2)):
        with scratch() as folder:
            (folder / "app.py").write_text(
                f"import random\nrng = random.Random({seed})\nasync def ask(question, system=''):\n"
                f"    return 'ok' if rng.random() < 0.9 and (system, question) != ('NEW', 'Q{broken}') else 'no'\n"
            )
            rows = (f"Q{n},ok,{'high' if n < 5 else 'low'}\n" for n in range(20))
            (folder / "fixtures.csv").write_text("input,must,risk\n" + "".join(rows))
            arms = {"control": {"system": "NEW" if broken is None else "OLD"}, "new": {"system": "NEW"}}
            file = folder / "abjudge.toml"
            file.write_text(tomli_w.dumps({"tasks": ["fixtures.csv"], "subjects": ["python/app:ask"], "arms": arms}))
            results = [abjudge.gate(file) for _ in range(runs)]
        blocked = fmean(any("acceptance" not in reason for reason in result.gate.reasons) for result in results)
        calls = fmean(result.calls.made for result in results)
        print(f"gate, {name}: blocked in {blocked:.1%} of {runs} runs, on {calls:.0f} calls")


def findings(seed: int, runs: int = 1000) -> None:
    results = (analysed(seed=seed + n, lift=0.5 * (n % 2), judges=(CLAUDE, GEMINI)) for n in range(runs))
    alarms = [any(finding.kind != "underpowered" for finding in result.findings) for result in results]
    print(f"findings: a false one in {fmean(alarms):.1%} of {runs} clean runs")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stopping, replication, ablation, gate, findings)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seed", type=int, default=70_000, help="the tests use seeds under 1,000")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.seed)
