"""Templates, fixtures, graders, reviews, history and exports."""

import csv
import io
import json
import tomllib

import pytest

import abjudge
from abjudge.experiment.load import load
from tests.conftest import JUDGE, OTHER_SUBJECT, PROMPT, SUBJECT

PYTHON = {"subjects": ["python/app:ask"], "judges": None}


def test_templates_are_filled_once_from_columns_and_vars(lab):
    rows = [
        {"User Query": "{{shop}} {# {% x %} \\1", "language": "EN"},
        {"User Query": "Hola", "language": "es"},
    ]
    arms = {
        "control": {"template": "{{question}}"},
        "new": {
            "system": "You work at {{shop}}. \\{{kept}}",
            "template": "Q: {{ question }}",
            "vars": {"shop": "Bolt"},
        },
    }

    lab.run(rows, arms=arms, columns={"question": "user_query"}, vars={"shop": "Acme"}, where={"language": "en"})

    assert {(call.system, call.messages[0]["content"]) for call in lab.asked} == {
        ("", "{{shop}} {# {% x %} \\1"),
        ("You work at Bolt. {{kept}}", "Q: {{shop}} {# {% x %} \\1"),
    }
    assert "User Query: {{shop}} {# {% x %} \\1" in lab.judged[0].text


def test_context_reaches_both_and_expected_behaviour_only_the_judge(lab):
    (lab.folder / "policy.md").write_text("Thirty days.")
    rows = [
        {"id": "x", "input": "Return?", "context": "Order 7", "expectedBehavior": ["Cites the window"], "risk": "low"}
    ]
    lab.world.answer = lambda call: "UNMET" if PROMPT in call.text else None
    lab.world.judge = lambda call, v: v | {s: v[s] | {"cause": "Retrieval", "fix": "Fetch the policy."} for s in "ab"}
    lab.write(rows, rubric="support", judge_context_file="policy.md")

    case = abjudge.gate().gate.cases[0]

    assert all("Order 7" in call.text for call in lab.calls)
    assert {("Cites the window" in c.text, "Thirty days." in c.system, c.is_judge) for c in lab.calls} == {
        (False,) * 3,
        (True,) * 3,
    }
    assert (case.reasons, case.cause, case.fix) == (["not met: Cites the window"], "retrieval", "Fetch the policy.")


def test_turns_are_played_as_a_conversation(lab):
    lab.world.answer = lambda call: f"reply {len(call.messages)}"

    lab.run([{"turns": ["First?", "Second?"], "must_not": "reply 1"}])

    last = next(call for call in lab.asked if len(call.messages) == 3 and PROMPT in call.text)
    assert [message["content"][:7] for message in last.messages] == [PROMPT[:7], "reply 1", "Second?"]
    assert lab.judged[0].text.count("User: Second?\n\nAssistant: reply 3") == 2
    assert PROMPT not in lab.judged[0].text
    assert [row["passed"] for row in lab.exported(answers=True)] == [0, 0]
    assert abjudge.run().calls.made == 0


def test_an_arm_can_take_its_answers_from_a_column(lab):
    rows = [{"id": n, "input": f"Q{n}", "old": f"Recorded {n} [q=-9.0000]" if n else ""} for n in range(8)]

    lab.world.quality_sd = 0

    row = lab.run(rows, arms={"control": {"column": "old"}, "new": {}}).comparison()

    assert (len(lab.asked), row.wins, row.missing) == (8, 7, 1)
    assert all(call.text.count("Recorded") == 1 for call in lab.judged)


def test_checks_alone_need_no_key_and_an_edit_changes_the_next_result(lab, monkeypatch):
    for name in lab.sim.env:
        monkeypatch.delenv(name)
    (lab.folder / "app.py").write_text(
        "def ask(question):\n    print('noise')\n    return 'yes' if 'Weigh' in question else 'no!'"
    )
    lab.write(lab.tasks(10, must="YES"), **PYTHON)

    assert json.loads(lab.cli("run", "--json").stdout)["comparisons"][0]["wins"] == 10

    (lab.folder / "app.py").write_text(
        "def ask(question):\n    print('noise')\n    return 'no!' if 'Weigh' in question else 'yes'"
    )
    assert abjudge.run().comparison().losses == 10


@pytest.mark.parametrize("judges", [None, [JUDGE]])
def test_three_broken_fixtures_of_twenty_are_never_equivalent(lab, judges):
    lab.world.quality_sd = lab.world.judge_noise = 0
    lab.world.answer = lambda call: (
        "broken" if PROMPT in call.text and call.text.endswith((" 1?", " 2?", " 3?")) else "fine"
    )

    assert lab.run(lab.tasks(20, must="fine"), judges=judges).comparison().verdict == "inconclusive"


def test_a_single_arm_is_scored_alone(lab):
    result = lab.run(lab.tasks(5, must="[q="), arms={"control": {"system": PROMPT}})

    assert (result.comparisons, result.findings, len(lab.judged)) == ([], [], 5)
    assert result.summary.startswith("control passed 5 of 5: 100% (57 to 100) and scored ")
    assert "Response B" not in lab.judged[0].text


def test_a_persons_marks_give_the_pass_rate(lab):
    result = lab.run(lab.tasks(4, expected_behavior="Is kind"), arms={"control": {}}, judges=None)
    assert (result.exit_code, result.arms[0].passed.rate) == (0, None)

    shown = lab.cli("review", input="p\nGood\nwhat\nf\nCurt\ns\np\n\n").stdout

    assert shown.index("Is kind") < shown.index("Dilemma") < shown.index("Answer")
    assert "control passed 2 of 3" in shown
    assert "control passed 3 of 4" in lab.cli("review", input="p\nOk\n").stdout
    assert (
        lab.run(lab.tasks(4, expected_behavior="Is kind"), arms={"control": {}}, judges=None, name="again")
        .arms[0]
        .passed.count
        == 3
    )


def test_marks_decide_pairs_where_there_is_no_judge(lab):
    assert lab.run(lab.tasks(2), judges=None).comparison().missing == 2

    lab.cli("review", input="p\n\nf\n\np\n\np\n\n")

    row = abjudge.show().comparison()
    assert (row.wins + row.losses, row.ties, row.missing) == (1, 1, 0)


def test_graders_by_model_and_by_function(lab):
    (lab.folder / "rules.py").write_text(
        "def short(text, limit):\n    return len(text) <= int(limit), f'{len(text)} long'"
    )
    lab.world.marker = False
    lab.world.answer = lambda call: json.dumps({"reply": {"text": "UNMET and long" if PROMPT in call.text else "4"}})
    graders = {
        "correctness": {"model": JUDGE, "vars": {"expected": "answer", "output": "output.reply.text"}},
        "short": {"function": "rules:short", "vars": {"text": "output.reply.text"}},
    }

    result = lab.run(lab.tasks(3, answer="four", limit=5), judges=None, graders=graders)

    control, full = (arm for arm in result.arms if arm.subject == "all")
    assert {name: rate.count for name, rate in control.graders.items()} == {"correctness": 3, "short": 3}
    assert (full.passed.count, full.passed.total, result.comparison().losses) == (0, 3, 3)
    assert full.grading_cost_usd > 0
    assert all("four" in call.text and '"reply"' not in call.text for call in lab.judged)
    assert "FAIL: short: 14 long" in lab.cli("show", "--task", "t0").stdout


@pytest.mark.parametrize("grader", [{"builtin": "safety", "model": JUDGE}, {"function": "rules:odd"}])
def test_a_grader_that_fails_is_neither_a_pass_nor_a_fail(lab, grader):
    (lab.folder / "rules.py").write_text("def odd(output):\n    return 'maybe'")
    lab.world.unreadable_rate = 1

    result = lab.run(lab.tasks(2), judges=None, graders={"safe": grader})

    assert (result.exit_code, result.comparison().missing, result.arms[0].passed.total) == (3, 2, 0)


def test_history_shows_when_a_case_began_to_fail_and_what_changed(lab):
    lab.world.answer = lambda call: "no" if call.body.get("temperature") and PROMPT in call.text else "ok"
    rows = lab.tasks(2, must="ok")
    first = lab.run(rows, judges=None)
    lab.world.versions = {"gpt-6-luna": "luna-march"}
    second = lab.run(rows, judges=None, models={SUBJECT: {"temperature": 1}})

    (began,) = [outcome for outcome in abjudge.task_history("t1") if outcome.began_to_fail]

    assert (began.run, began.arm) == (second.run, "full")
    assert [change.partition(":")[0] for change in began.changes] == ["setting", "model-drift"]
    assert "began to fail here" in lab.cli("history", "--task", "t1").stdout
    assert [run.id for run in abjudge.history()] == [second.run, first.run]
    assert second.summary in lab.cli("history").stdout
    assert [(flip.task, flip.after) for flip in abjudge.compare().flips] == [("t0", "fail"), ("t1", "fail")]
    assert "temperature" in lab.cli("compare", first.run[-6:], second.run).stdout
    record = tomllib.loads((lab.folder / "versions/runs" / f"{second.run}.toml").read_text())
    assert (record["failures"]["full"], record["models"]) == (["t0", "t1"], {SUBJECT: ["luna-march"]})


def test_an_arm_that_comes_or_goes_is_a_change(lab):
    rows, arms = lab.tasks(2, must="ok"), {"full": {"prepend": PROMPT}, "short": {"prepend": "Think."}}
    one, two = lab.run(rows, judges=None).run, lab.run(rows, judges=None, arms=arms).run

    assert abjudge.compare(one, two).changes == ["prompt: short was added"]
    assert abjudge.compare(two, one).changes == ["prompt: short was removed"]


@pytest.mark.parametrize("to", [None, "elsewhere"])
def test_a_clone_loads_as_the_same_experiment(lab, to):
    (lab.folder / "policy.md").write_text("Policy.")
    rows = [
        {
            "id": "007",
            "turns": ["a", "b"],
            "regex": "\\d",
            "Extra Column": "x",
            "expectedBehavior": ["e"],
            "refuse": True,
        },
        {
            "id": "c",
            "input": [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}],
            "Extra Column": "",
            "context": "",
        },
    ]
    arms = {
        "control": {"system": "{{extra column}}"},
        "../new": {"prepend": "{{v}}", "model": OTHER_SUBJECT, "max_tokens": 900},
    }
    keys = {
        "vars": {"v": 1},
        "refusal": "No.",
        "judge_context_file": "policy.md",
        "graders": {"relevance": {}},
        "orders": "both",
    }
    lab.run(rows, arms=arms, models={SUBJECT: {"temperature": 0}}, concurrency=7, checks={"max_words": 900}, **keys)

    copy, original = load(abjudge.clone(to=to)), load()

    assert (copy.experiment, copy.tasks) == (original.experiment, original.tasks)
    with pytest.raises(abjudge.InputError, match="already exists"):
        abjudge.clone(to=to)


def test_an_added_task_is_asked_and_an_earlier_task_set_can_be_pinned(lab):
    before = lab.run(lab.tasks(2), judges=None)

    assert (
        "to tasks.jsonl"
        in lab.cli("tasks", "add", "Où est ma commande?", "--id", "late", "--must", "order", "--risk", "high").stdout
    )

    assert lab.cli("tasks", "add", "Again", "--id", "late").exit_code == 2
    assert (abjudge.run().tasks, lab.asked[-1].text[-19:]) == (3, "Où est ma commande?")
    lab.write(lab.tasks(5), judges=None, tasks_version=before.tasks_version)
    assert abjudge.run().tasks_version == before.tasks_version


def test_an_application_gets_the_messages_that_were_tested(lab):
    rows = [{"input": "Hi", "context": "Order 7", "tier": "gold"}]
    lab.run(
        rows, arms={"new": {"system": "Serve {{tier}} at {{shop}}.", "notes": {"tools": "none"}}}, vars={"shop": "Acme"}
    )
    abjudge.promote(abjudge.save_prompt("bot", note="First").label, force=True, reason="Already live")

    version = abjudge.get_prompt("bot")

    assert version.messages("Hi", "Order 7", tier="gold") in [call.body["messages"] for call in lab.asked]
    assert (version.model, version.notes) == (SUBJECT, {"tools": "none"})
    with pytest.raises(abjudge.InputError, match="needs a value for: tier"):
        version.messages("Hi")
    assert "no earlier production version" in lab.cli("prompt", "rollback", "bot").stderr
    assert lab.cli("prompt", "save", "../bot").exit_code == 2


def test_a_cell_that_starts_like_a_formula_is_exported_as_text(lab):
    lab.world.effects, lab.world.answer = {PROMPT: -4}, lambda call: "@SUM(A1)\n2"
    lab.run([{"id": "-1", "input": "=1+1"}])

    (row,) = csv.DictReader(io.StringIO(lab.cli("export").stdout))

    assert (row["task_id"], row["input"], row["control_answer"][:9]) == ("'-1", "'=1+1", "'@SUM(A1)")
    assert float(row["margin"]) < 0
    assert lab.exported()[0]["input"] == "=1+1"
