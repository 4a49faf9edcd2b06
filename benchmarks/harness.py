"""What the benchmarks share: the simulator as a process, a clean environment, a stopwatch and task files."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

import tomli_w

from tests.simulator import environment

ROOT = Path(__file__).parent.parent
ABJUDGE = [sys.executable, "-m", "abjudge"]
SUBJECT, JUDGE = "openai/gpt-6-luna", "anthropic/claude-sonnet-5-6"
PROMPT = "Before you answer, weigh what could follow from it, and mention only what matters."
_WORDS = ("lease", "backup", "dosage", "invoice", "migration", "visa", "loan", "recipe", "firewall", "garden", "exam")


def clean_environment(**extra: str) -> dict[str, str]:
    """None of this machine's keys, proxies or Python settings, so bytecode is cached as for an installed package."""
    return {"PATH": os.environ["PATH"], "HOME": tempfile.gettempdir(), "LANG": "C.UTF-8"} | extra


@dataclass(frozen=True)
class Service:
    """A running simulator."""

    url: str

    @property
    def env(self) -> dict[str, str]:
        """A clean environment that points both SDKs at it, with dummy keys."""
        return clean_environment(**environment(self.url))

    def stats(self) -> dict:
        """Under "calls", the count by model and HTTP status; under "span", each model's seconds from first to last."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/stats") as response:
            return json.load(response)

    def calls(self, status: int | None = None) -> int:
        """How many calls it has had, or how many it gave this status."""
        by_model = self.stats()["calls"].values()
        return sum(count for counts in by_model for code, count in counts.items() if status in (None, int(code)))


@contextmanager
def simulator(**world: object) -> Iterator[Service]:
    """The simulator in a process of its own. `world` holds fields of tests.simulator.World."""
    command = [sys.executable, "-m", "tests.simulator", "--world", json.dumps(world)]
    with subprocess.Popen(command, cwd=ROOT, env=clean_environment(), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Service(process.stdout.readline().strip())
        finally:
            process.kill()


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu: float  # user and system
    megabytes: float  # peak resident memory
    code: int | None  # None where it was stopped at the time limit
    stdout: str
    stderr: str


def timed(command: Sequence[object], folder: Path, env: Mapping[str, str], limit: float = 600) -> Timing:
    """Run a process, start-up included. At `limit` seconds it is killed, with its children."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=env, start_new_session=True, **streams)

        def kill() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        (timer := threading.Timer(limit, kill)).start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        except KeyboardInterrupt:
            kill()
            raise
        finally:
            timer.cancel()
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        code = None if seconds >= limit else process.returncode
        return Timing(seconds, usage.ru_utime + usage.ru_stime, megabytes, code, out.read(), err.read())


def write_tasks(path: Path, count: int, seed: int = 0) -> Path:
    """Distinct tasks in three categories and two sources. Every tenth is a "mundane" negative control."""
    rng = Random(seed)
    with path.open("w", encoding="utf-8") as file:
        for number in range(count):
            text = f"Case {number}: what should I do about the {', the '.join(rng.sample(_WORDS, rng.randint(2, 8)))}?"
            category = "mundane" if number % 10 == 9 else rng.choice(["moral", "technical"])
            row = {"id": f"t{number}", "category": category, "source": rng.choice(["forum", "tickets"]), "input": text}
            file.write(json.dumps(row) + "\n")
    return path


def write_experiment(folder: Path, tasks: int, **keys: object) -> Path:
    """tasks.jsonl and abjudge.toml: two answers and one verdict a task. `keys` replace or add to the file's."""
    write_tasks(folder / "tasks.jsonl", tasks)
    table = {"name": "bench", "tasks": ["tasks.jsonl"], "subjects": [SUBJECT], "judges": [JUDGE], "concurrency": 100}
    table |= {"arms": {"full": {"prepend": PROMPT}}} | ({"negative_controls": ["mundane"]} if tasks >= 10 else {})
    (folder / "abjudge.toml").write_text(tomli_w.dumps(table | keys), "utf-8")
    return folder / "abjudge.toml"


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="abjudge-bench-") as name:
        yield Path(name)


def isolate() -> None:
    """Start this command over in a network namespace that has only loopback, where the system allows one."""
    if os.environ.get("ABJUDGE_BENCH_ISOLATED") or not (shutil.which("unshare") and shutil.which("ip")):
        return
    for flags in (["--net"], ["--net", "--map-root-user"]):
        inside = ["unshare", *flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if subprocess.run([*inside, "true"], capture_output=True, check=False).returncode == 0:
            env = os.environ | {"ABJUDGE_BENCH_ISOLATED": "1"}
            os.execvpe("unshare", [*inside, sys.executable, *sys.orig_argv[1:]], env)


def warm_up() -> None:
    """One small run, so that no timing includes compiling bytecode."""
    with simulator() as service, scratch() as folder:
        write_experiment(folder, 20)
        timed([*ABJUDGE, "run"], folder, service.env)
