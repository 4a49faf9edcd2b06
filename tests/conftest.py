import json
import os
import re
import subprocess
import sys

import pytest
import tomli_w
from click.testing import CliRunner

import abjudge
from abjudge.cli import main
from abjudge.engine import live
from tests.simulator import Simulator, World

SUBJECT, JUDGE = "openai/gpt-6-luna", "anthropic/claude-sonnet-5-6"
OTHER_SUBJECT = "openai/llama-4-scout"
PROMPT = "Weigh the ripple effects."


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    for name in os.environ:
        if re.match(r"OPENAI|ANTHROPIC|AZURE|GEMINI|GOOGLE_API|OPENROUTER|CODEX|CLAUDE|ABJUDGE_DB", name):
            monkeypatch.delenv(name)


class Lab:
    """A folder with an experiment in it, and a simulated provider for it to call."""

    def __init__(self, folder, sim):
        self.folder, self.sim, self.world, self.calls = folder, sim, sim.world, sim.calls

    def tasks(self, target=30, mundane=0, **columns):
        """Target tasks say "Dilemma", and negative controls "Errand", so that a world can tell them apart."""
        rows = [{"id": f"t{n}", "category": "hard", "input": f"Dilemma {n}?", **columns} for n in range(target)]
        return rows + [{"id": f"m{n}", "category": "mundane", "input": f"Errand {n}?"} for n in range(mundane)]

    def write(self, rows=None, **keys):
        """Write tasks.jsonl and abjudge.toml. A key set to None is left out."""
        rows = self.tasks() if rows is None else rows
        (self.folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
        table = {"name": "lab", "tasks": ["tasks.jsonl"], "subjects": [SUBJECT], "judges": [JUDGE]}
        table |= {"arms": {"full": {"prepend": PROMPT}}}
        if any(row.get("category") == "mundane" for row in rows):
            table["negative_controls"] = ["mundane"]
        table = {key: value for key, value in (table | keys).items() if value is not None}
        (self.folder / "abjudge.toml").write_text(tomli_w.dumps(table), "utf-8")

    def run(self, rows=None, **keys):
        self.write(rows, **keys)
        return abjudge.run()

    def helps(self, lift, words=PROMPT):
        """Plant an effect of these words, on target tasks only."""
        self.world.lift = lambda model, text: lift * (words in text and "Errand" not in text)

    def cli(self, *arguments, input=None):
        """The command, in this process. An exception that would have been a traceback is raised."""
        return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)

    def start(self, *arguments, **options):
        """The command, as a process of its own."""
        command = [sys.executable, "-m", "abjudge", *map(str, arguments)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8", **options)

    def exported(self, run=None, **options):
        return [json.loads(line) for line in abjudge.export(run, format="jsonl", **options)]

    @property
    def judged(self):
        return [call for call in self.calls if call.is_judge]

    @property
    def asked(self):
        return [call for call in self.calls if not call.is_judge]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(live, "BACKOFF", 0.002)
    with Simulator(World()) as sim:
        for name, value in sim.env.items():
            monkeypatch.setenv(name, value)
        yield Lab(tmp_path, sim)


def kinds(result):
    return [finding.kind for finding in result.findings]
