"""`--cluster`, on a real `dask scheduler` and two `dask worker` processes on loopback."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

import abjudge
from abjudge.engine import cluster
from abjudge.errors import InputError
from abjudge.models.types import Model, Request

distributed = pytest.importorskip("distributed")

# The first process to be asked for task 30 dies on the spot, with the rest of its shard.
FATAL_APP = """
import os, time
def ask(question):
    if question.endswith("Task 30"):
        try:
            with open({marker!r}, "x") as marker:
                marker.write(str(os.getpid()))
            os.kill(os.getpid(), 9)
        except FileExistsError:
            pass
    time.sleep(0.05)
    return f"{{'polite' if 'Please' in question else 'curt'}} from {{os.getpid()}}"
"""
SHIPPED_APP = """
import os
def ask(question):
    from shop import words
    return f"{words.WORD} {1 / int(question)} {os.environ.get('OPENAI_API_KEY')}"
"""


class Dask:
    """A scheduler, and workers that are started on demand. None of them has this process's environment."""

    def __init__(self, folder):
        self.folder, self.processes, file = folder, [], folder / "scheduler.json"
        self.start("scheduler", "--port", "0", "--scheduler-file", file)
        deadline = time.monotonic() + 60
        while not (file.exists() and file.read_text().endswith("}")):
            assert time.monotonic() < deadline, "the scheduler did not start"
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def start(self, *arguments):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *loopback]
        env = {"HOME": str(self.folder), "TMPDIR": str(self.folder), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        self.processes.append(subprocess.Popen(command, cwd=self.folder, env=env))

    def start_workers(self, count):
        for _ in range(count):
            self.start("worker", self.address, "--nthreads", "1", "--no-nanny")
        with distributed.Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=60)
        return self.processes[-count:]


@pytest.fixture
def dask(tmp_path_factory):
    dask = Dask(tmp_path_factory.mktemp("dask"))
    yield dask
    for process in dask.processes:
        process.kill()
        process.wait()


def test_a_killed_worker_loses_nothing(dask, tmp_path):
    workers, marker = dask.start_workers(2), tmp_path / "killed"
    (tmp_path / "app.py").write_text(FATAL_APP.format(marker=str(marker)))
    rows = [{"input": f"Task {n}", "must": ["polite"]} for n in range(60)]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "abjudge.toml").write_text(
        'tasks = ["tasks.jsonl"]\nsubjects = ["python/app:ask"]\nconcurrency = 20\n[arms.polite]\nprepend = "Please."'
    )

    result = abjudge.run(tmp_path / "abjudge.toml", cluster=dask.address)

    assert [worker.pid for worker in workers if worker.poll() == -9] == [int(marker.read_text())]
    assert (result.status, result.calls.made, result.calls.failed) == ("complete", 120, 0)
    assert (result.comparisons[0].wins, result.comparisons[0].missing) == (60, 0)


def test_a_worker_needs_neither_the_files_nor_the_keys(dask, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setattr(cluster, "_CHECK_SECONDS", 0.2)
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 3)
    model, folder = Model(id="python/app:ask"), tmp_path / "app"

    def shipped(opened, word):
        (folder / "shop").mkdir(parents=True)
        (folder / "app.py").write_text(SHIPPED_APP)
        (folder / "shop" / "words.py").write_text(f"WORD = {word!r}")
        provider = opened.provider(model, folder)
        shutil.rmtree(folder)
        return provider

    async def ask(provider, *texts):
        requests = [Request(model, [{"role": "user", "content": text}]) for text in texts]
        return await asyncio.gather(*map(provider.call, requests), return_exceptions=True)

    async def main():
        opened = await cluster.Cluster.open(dask.address)
        try:
            answer, error = await ask(shipped(opened, "old"), "2", "0")
            assert (answer.text, error.reason) == ("old 0.5 None", "function-error")
            assert error.detail.startswith("app.py:5: ZeroDivisionError")

            edited = shipped(opened, "new")
            assert (await ask(edited, "2"))[0].text == "new 0.5 None"

            for process in reversed(dask.processes):  # the only worker, then the scheduler
                process.kill()
                assert (await ask(edited, "2"))[0].reason == "connection"
        finally:
            await opened.close()

    with pytest.raises(InputError, match="has no workers"):
        asyncio.run(cluster.Cluster.open(dask.address))
    dask.start_workers(1)
    asyncio.run(main())


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{port}", "nonsense://127.0.0.1:{port}", " "])
def test_an_address_without_a_scheduler_is_bad_input(address, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as silent, pytest.raises(InputError, match="Dask scheduler"):
        silent.bind(("127.0.0.1", 0))
        asyncio.run(cluster.Cluster.open(address.format(port=silent.getsockname()[1])))
