"""Writes a project in today's format, on the simulated provider: python -m tests.stored NAME"""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import abjudge
from abjudge.store import runs
from abjudge.store.database import Store
from abjudge.studies import review
from tests.conftest import PROMPT, Lab
from tests.simulator import Simulator, World
from tests.stored import contents

GATE = """name = "gate"
tasks = ["fixtures.csv"]
subjects = ["openai/gpt-6-luna"]
arms = { control = { system = "Be brief." }, new = { system = "Be kind." } }
"""


def use(lab):
    """Leaves a run of each kind, a missing pair, a vote, a mark, an acceptance and a promoted prompt."""
    lab.helps(3)
    lab.world.fault = lambda call: "content-filter" if "Errand 0" in call.text else None
    rows = [*lab.tasks(11, 2), {"id": "007", "category": "hard", "input": "=1+1 <b>日本語</b>\n{{x}}"}]
    run = lab.run(rows, arms={"full": {"prepend": f"{PROMPT}\n\nWrite plainly."}}).run
    abjudge.replicate(top=3)
    abjudge.ablate(pin=[PROMPT])
    with Store() as store:
        stored = runs.get(store, run)
        review.vote(store, stored, review.next_ballot(store, stored, "test"), "tie", "test", "too close")
    Path("judged.jsonl").write_text('{"task_id": 1, "input": "Q", "control": "a", "treatment": "b", "preference": 1}')
    abjudge.import_judgments("judged.jsonl")
    Path("fixtures.csv").write_text("id,input,max_words,risk\nrefund,Refund me,99,high\nhours,Are you open?,99,low\n")
    Path("gate.toml").write_text(GATE)
    abjudge.save_prompt("bot", file="gate.toml", arm="new", note="Kinder.")
    abjudge.gate("gate.toml")
    with Store() as store:
        stored = runs.get(store)
        review.mark(store, stored, *next(review.answers_to_mark(store, stored)), True, "polite", "test")
    abjudge.decide(["refund"], accept=True, reason="No promise is made.", reviewer="test")
    abjudge.promote("bot")


(folder := Path(__file__).parent / sys.argv[1]).mkdir()
os.chdir(folder)
with Simulator(World(answer_chars=30)) as sim, mock.patch.dict(os.environ, sim.env | {"USER": "test"}, clear=True):
    use(Lab(folder, sim))
Path("expected.json").write_text(json.dumps({"url": sim.url, "contents": contents()}) + "\n")
shutil.rmtree("reports")
