"""The main job, through the real SDKs against the simulated provider."""

import asyncio
import json
import os
import pty
import random
import sqlite3
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import abjudge
from abjudge.experiment.task import Task
from abjudge.studies.order import arrange
from tests.conftest import JUDGE, OTHER_SUBJECT, PROMPT, SUBJECT


def test_a_planted_effect_is_found_on_target_tasks_only(lab):
    lab.helps(1.0)
    lab.write(lab.tasks(60, 20))

    done = lab.cli("run", "--json")

    result = json.loads(done.stdout)
    rows = {row["scope"]: row for row in result["comparisons"] if row["subject"] == "all"}
    assert (done.exit_code, result["status"]) == (0, "complete")
    assert result["calls"] == {"made": 240, "reused": 0, "failed": 0}
    assert rows["target"]["verdict"] == "better"
    assert rows["target"]["margin_ci"][0] < 1.5 < rows["target"]["margin_ci"][1]
    assert rows["negative-control"]["margin_ci"][0] < 0 < rows["negative-control"]["margin_ci"][1]
    assert sum(rows["category:hard"][count] for count in ("wins", "ties", "losses", "missing")) == 60
    assert result["summary"].startswith("full is better on target tasks: ")
    assert result["summary"].endswith("No effect shown on negative controls.")
    assert result["summary"].partition(":")[0] in (lab.folder / result["report"]).read_text("utf-8")


def test_the_judge_is_blind(lab):
    rows = lab.tasks(6, hint="Secret hint.")
    arms = {"zebra": {"prepend": PROMPT, "system": "Be the sage."}, "okapi": {"template": "{{hint}} {{input}}"}}

    lab.run(rows, arms=arms)

    assert len(lab.judged) == 12
    for secret in ("zebra", "okapi", "control", "treatment", PROMPT, "sage", "Secret hint", "luna", "gpt"):
        assert not any(secret in call.text + json.dumps(call.schema) for call in lab.judged), secret


def test_renaming_arms_and_reordering_arms_and_rows_changes_nothing(lab):
    lab.helps(0.5)
    lab.world.position_bias = 1
    rows = lab.tasks(20, 6)
    first = lab.run(rows, arms={"a": {"prepend": PROMPT}, "b": {"prepend": "Other."}})

    lab.write(rows[::-1], name="other", arms={"y": {"prepend": "Other."}, "z": {"prepend": PROMPT}})
    second = abjudge.run()

    assert second.calls.made == 0
    for old, new in ("az", "by"):
        assert first.comparison(old).model_copy(update={"arm": new}) == second.comparison(new)


def test_a_judge_that_leans_to_a_leaves_the_win_rate_at_chance(lab):
    lab.world.position_bias, lab.world.quality_sd, lab.world.judge_noise = 2.0, 0, 0
    arms = {"one": {"prepend": "One."}, "two": {"prepend": "Two."}}

    result = lab.run(lab.tasks(30, 10), subjects=[SUBJECT, OTHER_SUBJECT], arms=arms)

    assert result.judges[0].first_position_rate == 1
    assert {(row.win_rate, row.margin, row.ties) for row in result.comparisons} == {(0.5, 0, 0)}


def test_both_orders_cancel_the_lean_in_every_pair(lab):
    lab.world.position_bias, lab.world.quality_sd, lab.world.judge_noise = 2.0, 0, 0

    result = lab.run(lab.tasks(9), orders="both")

    assert (result.comparison().ties, len(lab.judged), result.judges[0].order_consistency) == (9, 18, 0)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=40), st.integers(0, 9), st.booleans())
def test_positions_are_balanced_in_every_category_and_prefix(categories, seed, history):
    tasks = [Task(id=str(n), category=category) for n, category in enumerate(categories)]
    earlier = {task.id: int(random.Random(task.id).random() < 0.8) for task in tasks[::2]} if history else {}

    seats = arrange(tasks, seed, earlier)

    assert sorted(seat.task.id for seat in seats) == sorted(task.id for task in tasks)
    assert seats == arrange(tasks[::-1], seed, earlier)
    excess = Counter()
    for seat in seats:
        excess[seat.task.category] += 2 * seat.lead - 1
        assert abs(excess[seat.task.category]) <= 1


def test_identical_arms_identical_tasks_and_repeats_get_independent_answers(lab):
    rows = [{"id": name, "input": "The same?"} for name in "xyz"]

    result = lab.run(rows, arms={"one": {"prepend": PROMPT}, "two": {"prepend": PROMPT}}, repeats=2)

    assert len({row["answer"] for row in lab.exported(answers=True)}) == len(lab.asked) == 18
    assert abjudge.run().comparisons == result.comparisons


def test_passing_faults_lose_almost_nothing(lab):
    lab.world.fail_rate, lab.world.unreadable_rate = 0.1, 0.05

    result = lab.run(lab.tasks(300))

    assert len(lab.calls) > 980
    assert result.comparison().missing <= 1


def test_a_judge_that_never_gives_a_verdict_makes_no_ties(lab):
    lab.world.unreadable_rate = 1
    lab.write(lab.tasks(10))

    done = lab.cli("run", "--json")

    row = json.loads(done.stdout)["comparisons"][0]
    assert done.exit_code == 3
    assert (row["missing"], row["ties"], row["win_rate"], row["verdict"]) == (10, 0, None, "inconclusive")
    lab.world.unreadable_rate = 0
    again = abjudge.run()
    assert (again.status, again.calls.made, again.run) == ("complete", 10, json.loads(done.stdout)["run"])


@pytest.mark.parametrize("quirk", ["ignore_schema", "reject_schema"])
def test_a_server_without_schemas_is_read_from_its_text(lab, quirk):
    lab.helps(2.5)
    setattr(lab.world, quirk, True)

    row = lab.run(lab.tasks(12), judges=[OTHER_SUBJECT]).comparison()

    assert (row.missing, row.verdict) == (0, "better")


def test_a_second_run_buys_nothing_and_fresh_buys_everything(lab):
    first, second = lab.run(), abjudge.run()
    assert (second.calls.made, second.calls.reused, second.cost_usd, len(lab.calls)) == (0, 90, 0, 90)
    assert second.total_cost_usd == pytest.approx(first.cost_usd)
    assert second.comparisons == first.comparisons

    fresh = abjudge.run(fresh=True)

    assert (fresh.calls.made, fresh.calls.reused) == (90, 0)
    assert fresh.comparisons != first.comparisons
    assert lab.run(name="another").comparisons == fresh.comparisons  # a later run takes the newest


def test_adding_a_task_buys_only_that_task(lab):
    lab.run(lab.tasks(20))

    assert lab.run(lab.tasks(21)).calls.made == 3


@pytest.mark.parametrize(
    "change",
    [
        {"models": {SUBJECT: {"temperature": 0.3}}},
        {"models": {SUBJECT: {"max_tokens": 900}}},
        {"models": {SUBJECT: {"extra": {"seed": 1}}}},
        {"subjects": ["openai/gpt-6.2-sol"]},
        {"arms": {"control": {"system": "Hi."}, "full": {"prepend": PROMPT, "system": "Hi."}}},
        "endpoint",
    ],
)
def test_a_setting_that_can_change_an_answer_misses_the_ledger(lab, change):
    lab.run(lab.tasks(3))
    if change == "endpoint":
        change = {"models": {SUBJECT: {"base_url": lab.sim.env["OPENAI_BASE_URL"].replace("127.0.0.1", "localhost")}}}

    assert lab.run(lab.tasks(3), **change).calls.model_dump() == {"made": 9, "reused": 0, "failed": 0}


def test_a_setting_that_cannot_change_an_answer_hits_it(lab):
    lab.run(lab.tasks(3))

    assert lab.run(lab.tasks(3), concurrency=2, models={SUBJECT: {"rpm": 9000, "timeout": 50}}).calls.made == 0


@pytest.mark.parametrize(("fault", "exit_code", "missing_after"), [("empty", 3, 0), ("content-filter", 0, 1)])
def test_a_failure_is_never_served_as_an_answer(lab, fault, exit_code, missing_after):
    lab.world.fault = lambda call: fault if f"{PROMPT}\n\nDilemma 1?" in call.text else None
    result = lab.run(lab.tasks(4))
    assert (result.exit_code, result.comparison().missing) == (exit_code, 1)
    lab.world.fault = None

    assert abjudge.run().comparison().missing == missing_after


def test_the_code_applies_the_weights_of_each_category(lab):
    (lab.folder / "rubric.toml").write_text(
        '[dimensions]\nright = "r"\nfar = "f"\n[weights.default]\nright = 1\nfar = 3\n[weights.Mundane]\nright = 1'
    )
    lab.world.answer = lambda call: "TREATED" if PROMPT in call.text else "plain"

    def judge(call, verdict):
        treated = "ab"[call.text.index("TREATED") > call.text.index("plain [")]
        return verdict | {side: {"right": 5, "far": 9 if side == treated else 5} for side in "ab"}

    lab.world.judge = judge

    result = lab.run(lab.tasks(4, 4), rubric="rubric.toml")

    assert (result.comparison().margin, result.comparison(scope="negative-control").ties) == (3, 4)
    assert {effect.dimension: effect.margin for effect in result.dimensions} == {"right": 0, "far": 4}


def test_each_subject_gets_the_judges_outside_its_family(lab):
    lab.world.answer = lambda call: f"by {'one' if 'gpt' in call.model else 'two'}"

    lab.run(
        lab.tasks(2),
        subjects=[SUBJECT, "anthropic/claude-haiku-5-5"],
        judges=[JUDGE, "openai/gpt-6.2-sol", OTHER_SUBJECT],
    )

    assert {(call.model, "by one" in call.text) for call in lab.judged} == {
        ("claude-sonnet-5-6", True),
        ("gpt-6.2-sol", False),
        ("llama-4-scout", True),
        ("llama-4-scout", False),
    }


def test_a_person_can_query_one_row_a_pair(lab):
    result = lab.run(lab.tasks(4))
    connection = sqlite3.connect("results.db")
    connection.row_factory = sqlite3.Row

    rows = connection.execute("SELECT * FROM pair_results ORDER BY task_id").fetchall()

    assert [row["input"] for row in rows] == [f"Dilemma {n}?" for n in range(4)]
    assert sum(row["cost_usd"] for row in rows) == pytest.approx(result.cost_usd)
    for row in rows:
        (call,) = [call for call in lab.judged if row["input"] in call.text]
        treatment_first = call.text.index(row["treatment_answer"]) < call.text.index(row["control_answer"])
        assert row["arm_a"] == ("full" if treatment_first else "control")
        assert row["margin"] == pytest.approx(row["treatment_score"] - row["control_score"])
        assert row["justification"] == json.loads(call.reply)["justification"]
    assert connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal"
    connection.close()


def test_a_run_reads_the_same_after_its_files_change(lab):
    result = lab.run()
    (lab.folder / "tasks.jsonl").unlink()
    (lab.folder / "abjudge.toml").unlink()
    with sqlite3.connect("results.db") as connection:
        connection.execute("UPDATE runs SET result = NULL")
    connection.close()

    assert abjudge.show() == result


def test_the_form_with_no_file(lab):
    lab.helps(2)
    (lab.folder / "p.md").write_text(PROMPT + "\n")
    (lab.folder / "t.txt").write_text("\n".join(f"Dilemma {n}?" for n in range(12)))

    done = lab.cli("run", "--prompt", "p.md", "--tasks", "t.txt", "--subject", SUBJECT, "--judge", JUDGE)

    assert done.stdout.startswith("prompt is better on target tasks")
    assert f"{PROMPT}\n\nDilemma 3?" in [call.text for call in lab.asked]
    assert abjudge.run(abjudge.quick(PROMPT, "t.txt", SUBJECT, JUDGE)).calls.made == 0
    assert "p.mdd" in lab.cli("run", "--prompt", "p.mdd", "--tasks", "t.txt", "--subject", SUBJECT).stderr


def test_a_next_step_works_on_the_runs_own_experiment(lab):
    lab.write(lab.tasks(12))
    (lab.folder / "abjudge.toml").rename("other.toml")
    (lab.folder / "t.txt").write_text("".join(f"Dilemma {n}?\n" for n in range(12)))
    named, fileless = abjudge.run("other.toml"), abjudge.run(abjudge.quick(PROMPT, "t.txt", SUBJECT, JUDGE))
    steps = [{finding.kind: finding.next_step for finding in result.findings} for result in (named, fileless)]

    assert steps[0]["underpowered"].endswith("abjudge generate other.toml")
    assert steps[1]["underpowered"].endswith(f"abjudge generate {abjudge.clone(fileless.run).name}")
    assert f"abjudge clone {fileless.run}" in steps[1]["no-negative-controls"]


def test_the_async_twin_works_inside_a_running_loop(lab):
    lab.write(lab.tasks(3))

    async def notebook():
        with pytest.raises(abjudge.InputError, match=r"await abjudge\.run_async"):
            abjudge.run()
        return await abjudge.run_async()

    rows = asyncio.run(notebook()).rows()

    assert rows[0]["tasks"] == 3
    assert rows[0]["win_rate_ci_low"] < rows[0]["win_rate"] < rows[0]["win_rate_ci_high"]


def test_a_dry_run_shows_the_requests_and_the_price_and_buys_nothing(lab):
    lab.write(lab.tasks(34))

    shown = lab.cli("run", "--dry-run").stdout

    assert "102 calls still to buy, for about $" in shown
    assert "d = 0.50" in shown
    assert f"{PROMPT}\n\nDilemma 0?" in shown
    assert "Response B:" in shown
    assert not lab.calls
    assert not (lab.folder / "results.db").exists()
    spent = abjudge.run().cost_usd
    lab.write(lab.tasks(68))
    plan = abjudge.estimate()
    assert (plan.calls, plan.reused) == (102, 102)
    assert plan.cost_usd == pytest.approx(spent, rel=0.5)


@pytest.mark.parametrize(("typed", "options", "calls"), [("n\n", [], 0), ("y\n", [], 6), ("", ["--yes"], 6)])
def test_a_dear_run_asks_first_on_a_terminal(lab, typed, options, calls):
    lab.write(lab.tasks(2), models={SUBJECT: {"price": {"input": 9000, "output": 9000}}})
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "w") as keys, os.fdopen(terminal) as stdin:
        keys.write(typed)
        keys.flush()
        _, errors = lab.start("run", *options, stdin=stdin).communicate()

    assert ("Go on?" in errors, len(lab.calls)) == (bool(typed), calls)


def test_init_writes_a_starter_that_runs_on_keys_from_a_dotenv_file(lab, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (lab.folder / ".env").write_text("\ufeff" + "".join(f"{k}={v}\r\n" for k, v in lab.sim.env.items()), "utf-8")
    for name in lab.sim.env:
        monkeypatch.delenv(name)

    assert "Add " not in lab.cli("init").stdout
    assert abjudge.run().comparison(scope="negative-control").tasks == 8
    assert lab.cli("init").exit_code == 2


def test_init_says_what_to_add_to_keys_of_one_family(lab, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("OPENAI_API_KEY")

    assert "only one model family, and a judge must be of another. Add OPENAI_API_KEY" in lab.cli("init").stdout


@pytest.mark.parametrize("example", ["consequences", "support"])
def test_the_examples_load(lab, example):
    abjudge.init(example=example)

    plan = abjudge.estimate()

    assert (plan.tasks, plan.notes) == ({"consequences": 210, "support": 20}[example], [])
