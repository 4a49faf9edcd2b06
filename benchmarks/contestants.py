"""abjudge, the floor and the peers, each doing the same job against a simulator of its own."""

import json
import sys
from dataclasses import dataclass

from benchmarks.harness import ABJUDGE, ROOT, Timing, scratch, simulator, timed, write_experiment

_SCRIPTS, _INSTALLED = ROOT / "benchmarks/rivals", ROOT / "benchmarks/.peers"
# Each peer's program under .peers/, and its command.
_PEERS = {
    "promptfoo": ("promptfoo/node_modules/.bin/promptfoo", [sys.executable, _SCRIPTS / "on_promptfoo.py"]),
    "Inspect AI": (python := "inspect/bin/python", [_INSTALLED / python, _SCRIPTS / "on_inspect.py"]),
    "pydantic-evals": (python := "pydantic-evals/bin/python", [_INSTALLED / python, _SCRIPTS / "on_pydantic_evals.py"]),
}
PEERS = {name: command for name, (program, command) in _PEERS.items() if (_INSTALLED / program).exists()}
ABSENT = [name for name in _PEERS if name not in PEERS]
_COMMANDS = {"abjudge": [*ABJUDGE, "run", "--json"], "floor": [sys.executable, _SCRIPTS / "floor.py"]} | PEERS


@dataclass(frozen=True)
class Entry:
    name: str
    tasks: int
    timing: Timing
    stats: dict

    @property
    def stopped(self) -> bool:
        return self.timing.code is None

    @property
    def lost(self) -> int | None:
        """Tasks with no verdict; None where the run was stopped at its time limit."""
        if self.stopped:
            return None
        if self.name != "abjudge":
            return self.tasks - int(self.timing.stdout.splitlines()[-1].split()[0])
        return sum(row["missing"] for row in self.rows)

    @property
    def rows(self) -> list[dict]:
        """abjudge's comparisons on the target tasks and on the negative controls."""
        rows = json.loads(self.timing.stdout)["comparisons"]
        return [row for row in rows if row["subject"] == "all" and row["scope"] in ("target", "negative-control")]

    def calls(self, status: int | None = None) -> int:
        by_model = self.stats["calls"].values()
        return sum(count for counts in by_model for code, count in counts.items() if status in (None, int(code)))

    def __str__(self) -> str:
        name, timing = f"  {self.name:<15}", self.timing
        if self.stopped:
            return f"{name}stopped at {timing.seconds:.0f} s, {self.calls(200):,} of {3 * self.tasks:,} calls answered"
        return f"{name}{timing.seconds:6.1f} s {timing.cpu:6.1f} s CPU {timing.megabytes:5.0f} MB {self.lost:5} lost"


def enter(name: str, tasks: int, limit: float = 600, **world: object) -> Entry:
    """One whole process, start-up included. `world` holds fields of tests.simulator.World."""
    # promptfoo sends a temperature to any address but Anthropic's own.
    with simulator(lenient=name in PEERS, **world) as service, scratch() as folder:
        write_experiment(folder, tasks)
        timing = timed(_COMMANDS[name], folder, service.env | {"HOME": str(folder)}, limit)
        if timing.code is not None and not timing.stdout:
            sys.exit(f"{name} failed with exit code {timing.code}:\n{timing.stderr[-2000:]}")
        return Entry(name, tasks, timing, service.stats())
