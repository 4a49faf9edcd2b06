"""Every command, API call and page at three sizes, so that one that grows faster than its work stands out.

python -m benchmarks.sweep [SIZE ...]
"""

import json
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import abjudge
from abjudge.analysis.analyse import result_of
from abjudge.store.database import Store
from benchmarks.harness import ABJUDGE, PROMPT, clean_environment, scratch, simulator, timed, warm_up, write_experiment
from tests.synthetic import Design, store_run

SIZES = (20, 720, 50_000)
LONG_PROMPT = "\n\n".join([*(f"Habit {n}: write plainly, and keep to the point." for n in range(7)), PROMPT])
Seconds = Iterator[tuple[str, float]]


def stopwatch(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def commands(folder: Path, env: dict[str, str], lines: list[str]) -> Seconds:
    for line in lines:
        timing = timed([*ABJUDGE, *line.partition(" (")[0].split()], folder, env, limit=1800)
        if timing.code:
            raise SystemExit(f"abjudge {line} exited with {timing.code}:\n{timing.stderr}")
        print(f"{line}: {timing.seconds:.2f} s", file=sys.stderr)
        yield line, timing.seconds


def pages(folder: Path, paths: list[str]) -> Seconds:
    """Each page's second load, as the first compiles its templates."""
    runs = abjudge.history(db=folder / "results.db")
    names = {"run": runs[-1].id, "new": runs[0].id}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([*ABJUDGE, "serve"], cwd=folder, env=clean_environment(), stdout=subprocess.PIPE) as app:
        try:
            address = app.stdout.readline().decode().strip()
            for path in paths:
                loads = [
                    stopwatch(lambda p=path: opener.open(address + p.format(**names), timeout=60).read())
                    for _ in range(2)
                ]
                yield f"page /{path.partition('?old')[0]}", loads[1]
        finally:
            app.terminate()


def judged(size: int) -> Seconds:
    with simulator(effects={PROMPT: 1.5}) as service, scratch() as folder:
        file = write_experiment(folder, size, arms={"full": {"prepend": LONG_PROMPT}})
        first = ["--help", "run --dry-run", "run", "run (again)", "show", "show --task t7", "history", "report"]
        yield from commands(
            folder, service.env, [*first, "report --format markdown", "export", "export --format jsonl"]
        )
        yield from commands(folder, service.env, ["clone", "replicate", "ablate", "run --stop-early", "compare"])
        yield from commands(folder, service.env, ["history --task t7", "generate", "study"])
        db = folder / "results.db"
        yield "abjudge.show()", stopwatch(lambda: abjudge.show(db=db))
        yield "abjudge.history()", stopwatch(lambda: abjudge.history(db=db))
        yield "abjudge.estimate()", stopwatch(lambda: abjudge.estimate(file))
        run = [
            "runs/{run}",
            "runs/{run}/pairs",
            "runs/{run}/pairs?search=dosage",
            "runs/{run}/vote",
            "runs/{run}/clone",
        ]
        yield from pages(folder, ["", "history", "task?id=t7", "compare?old={run}&new={new}", *run])


def everyday(size: int) -> Seconds:
    with scratch() as folder:
        (folder / "app.py").write_text("def ask(question):\n    return f'About {question}'\n")
        write_experiment(folder, size, subjects=["python/app:ask"], judges=[], checks={"must": "case", "max_words": 99})
        rows = (
            {"task_id": n, "input": f"Q{n}", "control": "a", "treatment": "b", "preference": n % 3 / 2}
            for n in range(size)
        )
        (folder / "judged.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        lines = [
            "gate --junit junit.xml",
            "review",
            "review accept t7 --reason fine",
            "prompt save bot",
            "prompt promote bot",
        ]
        yield from commands(folder, clean_environment(), [*lines, "prompt list", "prompt get bot", "tasks add Why?"])
        yield from pages(folder, ["runs/{run}/accept", "prompts"])
        yield from commands(folder, clean_environment(), ["import judged.jsonl"])


def stored(pairs: int) -> None:
    """The analysis, report and pages of one stored run, apart from making it."""
    with scratch() as folder:
        with Store(db := folder / "results.db", create=True) as store:
            run = store_run(store, Design(target=pairs * 4 // 10, mundane=pairs // 10), folder)
            analysis = stopwatch(lambda: result_of(store, run))
        report = stopwatch(lambda: abjudge.report(db=db))
        slowest = max(
            seconds for _, seconds in pages(folder, ["", "runs/{run}", "runs/{run}/pairs", "runs/{run}/vote"])
        )
        print(
            f"{pairs:,} stored pairs: analysed in {analysis:.2f} s; report written in {report:.2f} s,"
            f" {run.report.stat().st_size / 1e6:.1f} MB; slowest page {1000 * slowest:.0f} ms"
        )


if __name__ == "__main__":
    warm_up()
    sizes = [int(size) for size in sys.argv[1:]] or SIZES
    columns = [dict([*judged(size), *everyday(size)]) for size in sizes]
    print(f"| Seconds, by tasks | {' | '.join(f'{size:,}' for size in sizes)} |\n|---|{'---|' * len(sizes)}")
    for name in columns[0]:
        print(f"| `{name}` | {' | '.join(f'{column[name]:.2f}' for column in columns)} |")
    for pairs in (720, 100_000) if max(sizes) >= SIZES[-1] else (720,):
        stored(pairs)
