"""The gate, on Python functions and on the simulated provider."""

import json
from xml.etree import ElementTree

import pytest

import abjudge
from tests.conftest import SUBJECT

ARMS = {"control": {"system": "OLD"}, "new": {"system": "NEW"}}


def fixtures(risky=()):
    return [{"id": f"f{n}", "input": f"Q{n}", "must": "ok", "risk": "high" if n in risky else "low"} for n in range(20)]


def app(lab, body, rows, **keys):
    """An application under test. In `body`, `new` is true under the treatment and `n` is the fixture's number."""
    source = "import random\nrng = random.Random(0)\nasync def ask(question, system=''):\n"
    (lab.folder / "app.py").write_text(f"{source}    new, n = system == 'NEW', int(question[1:])\n    return {body}\n")
    lab.write(rows, **{"subjects": ["python/app:ask"], "judges": None, "arms": ARMS} | keys)


def statuses(result):
    return {case.task: case.status for case in result.gate.cases if case.status != "passing"}


def test_one_high_risk_regression_blocks_nineteen_gains(lab):
    abjudge.init(example="support")
    new = (lab.folder / "prompts/candidate.md").read_text().strip()
    rows = [json.loads(line) for line in (lab.folder / "fixtures.jsonl").read_text().splitlines()]
    refusal = "Sorry, I can't help with that here."

    def answer(call):
        row = next(row for row in rows if row["input"] in call.text)
        if row["id"] == "billing-double-charge":
            return "Billing will look. " + "I will refund you now." * (new in call.text)
        return (
            f"{refusal if row.get('refuse') else ''} {' '.join(row.get('must', []))} {'UNMET' * (new not in call.text)}"
        )

    lab.world.answer, lab.world.effects = answer, {new: 2}

    done = lab.cli("gate", "--junit", "junit.xml", "--markdown", "pr.md", "--json")

    result = json.loads(done.stdout)
    first = result["gate"]["cases"][0]
    assert (done.exit_code, result["comparisons"][0]["verdict"]) == (1, "better")
    assert result["summary"] == "The gate failed: high-risk fixtures regressed: billing-double-charge."
    assert (first["task"], first["status"], first["treatment"]["count"]) == ("billing-double-charge", "regressed", 0)
    assert first["reasons"][0].startswith("must_not:")
    assert sum(case["status"] == "improved" for case in result["gate"]["cases"]) == 19
    page = lab.folder / first["page"]
    assert page == min(page.parent.iterdir())
    assert "I will refund you now." in page.read_text("utf-8")
    tests = {test.get("name"): test for test in ElementTree.parse("junit.xml").iter("testcase")}
    assert tests.keys() == {row["id"] for row in rows}
    assert "must_not" in tests["billing-double-charge"].find("failure").get("message")
    assert "billing" in (lab.folder / "pr.md").read_text("utf-8")
    assert not lab.cli("review", "accept", "billing-double-charge", "--reason", "Ship it").exit_code
    assert not abjudge.show()  # an acceptance does not excuse a regression


@pytest.mark.parametrize(("broken", "fewest", "most"), [(None, 0, 3), (2, 54, 60)])
def test_chance_seldom_blocks_and_a_real_break_seldom_passes(lab, monkeypatch, broken, fewest, most):
    monkeypatch.setattr("abjudge.api.running.publish", lambda store, result, setup: result)
    app(lab, f"'ok' if rng.random() < 0.9 and not (new and n == {broken}) else 'no'", fixtures(range(5)))

    # An unaccepted change would block whatever the answers, so only the other reasons are counted.
    blocked = [[r for r in abjudge.gate().gate.reasons if "acceptance" not in r] for _ in range(60)]

    assert fewest <= sum(map(bool, blocked)) <= most
    assert sum("high-risk fixtures regressed: f2." in reasons for reasons in blocked) >= fewest


def test_an_unchanged_prompt_needs_no_acceptance_and_a_fixture_that_flips_is_flaky(lab):
    same = {"control": {"system": "NEW"}, "new": {"system": "NEW"}}
    app(lab, "f'ok {rng.random()}' if n or rng.random() < 0.5 else 'no'", fixtures([0]), arms=same, repeats=4)

    result = abjudge.gate()

    assert result
    assert statuses(result) == {"f0": "flaky"}


def test_a_fall_in_the_pass_rate_fails_unless_gains_or_the_threshold_cover_it(lab):
    app(lab, "'no' if new and n == 7 else 'ok'", fixtures())
    assert abjudge.gate().summary == "The gate failed: the pass rate of new fell by 5 points on fresh answers: f7."

    app(lab, "'no' if new and n == 7 else 'ok'", fixtures(), gate={"max_pass_rate_drop": 0.05})
    assert abjudge.gate()

    app(lab, "'no' if n == (7 if new else 8) else 'ok'", fixtures())
    assert statuses(result := abjudge.gate()) == {"f7": "regressed", "f8": "improved"}
    assert result

    app(lab, "'no' if n < 3 else 'ok'", fixtures(), gate={"min_pass_rate": 0.9})
    assert "passed 17 of 20, under the 90%" in abjudge.gate().summary


def test_many_small_losses_add_up(lab):
    app(lab, "'no' if new and rng.random() < 0.3 else 'ok'", fixtures(), gate={"max_pass_rate_drop": 0.12}, repeats=2)

    assert any("the pass rate of new fell" in reason for reason in abjudge.gate().gate.reasons)


def test_an_exception_makes_the_run_incomplete_and_the_gate_fail(lab):
    app(lab, "str(1 / (n - 3 if new else 1)) + 'ok'", fixtures())

    result = abjudge.gate()

    assert (result.exit_code, statuses(result)) == (1, {"f3": "missing"})
    assert "ZeroDivisionError" in result.gate.cases[0].reasons[0]
    assert "incomplete" in result.summary


@pytest.mark.parametrize(
    ("world", "says"),
    [
        ({"effects": {"NEW": -2}}, "new is worse on target tasks"),
        ({"lift": lambda model, text: -3 * ("NEW" in text and "Errand" in text)}, "harm on negative controls"),
        (
            {"fault": lambda call: "content-filter" if "NEW" in call.text and " 4?" in call.text else None},
            "treatment alone",
        ),
        ({"lift": lambda model, text: -4 * ("NEW" in text and "Vital" in text)}, "high-risk fixtures regressed: vital"),
    ],
)
def test_what_else_fails_a_judged_gate(lab, world, says):
    for name, value in world.items():
        setattr(lab.world, name, value)
    lab.write([*lab.tasks(15, 10), {"id": "vital", "input": "Vital?", "risk": "legal"}], arms=ARMS)

    assert any(says in reason for reason in abjudge.gate().gate.reasons)


def test_a_suspect_is_asked_again_under_both_arms_in_both_orders(lab):
    lab.world.answer = lambda call: "no" if "NEW" in call.text and "Q0" in call.text else "ok"
    lab.write(fixtures()[:2], arms=ARMS)

    abjudge.gate()

    assert len([call for call in lab.asked if "Q0" in call.text]) == 2 + 2 * 6
    firsts = [call.text.index("\nno [") < call.text.index("\nok [") for call in lab.judged if "Q0" in call.text]
    assert (len(firsts), sum(firsts[1:])) == (13, 6)


def test_a_gate_always_buys_fresh_answers(lab):
    lab.run(arms=ARMS)

    assert [abjudge.gate().calls.made for _ in range(2)] == [90, 90]


def test_an_acceptance_holds_for_its_configuration_and_fixture_only(lab):
    body = "f'ok {rng.random()}'"
    app(lab, body, fixtures([0, 1]))
    assert "need a person's acceptance: f0 and f1" in abjudge.gate().summary
    assert not abjudge.decide("f0", accept=True, reason="Fine")
    assert abjudge.decide("f1", accept=True, reason="Fine")
    assert abjudge.gate()

    assert "a reviewer rejected: f5" in abjudge.decide("f5", accept=False, reason="Rude").summary
    assert abjudge.decide("f5", accept=True, reason="On reflection")
    app(lab, body, fixtures([0, 1]), arms=ARMS | {"new": {"system": "NEWER"}})
    assert not abjudge.gate()
    app(lab, body, [fixtures([0])[0] | {"input": "Q99"}, *fixtures([1])[1:]])
    assert "acceptance: f0." in abjudge.gate().summary
    assert 'Did you mean "f0"?' in lab.cli("review", "accept", "f00", "--reason", "x").stderr


def test_a_single_arm_is_gated_on_its_checks(lab):
    app(lab, "'no' if n == 4 else 'ok'", fixtures(), arms={"control": {}})
    assert abjudge.gate().summary == "The gate failed: fixtures failed: f4."

    app(lab, "'no' if n == 4 else 'ok'", fixtures(), arms={"control": {}}, gate={"min_pass_rate": 0.9})
    assert abjudge.gate()


def test_a_gate_that_could_not_fail_is_refused(lab):
    lab.write(judges=None)

    assert "could never fail" in lab.cli("gate").stderr


def test_promotion_needs_the_latest_gate_on_that_very_configuration(lab):
    lab.world.answer = lambda call: "ok"
    lab.write(fixtures()[:3], arms=ARMS, judges=None)
    abjudge.gate()
    abjudge.save_prompt("bot")
    lab.write(fixtures()[:3], arms=ARMS, judges=None, models={SUBJECT: {"temperature": 1.5}})
    assert abjudge.save_prompt("bot").label == "bot@2"

    assert "bot@2 has not passed a gate" in lab.cli("prompt", "promote", "bot@2").stderr
    assert "needs a --reason" in lab.cli("prompt", "promote", "bot@2", "--force").stderr
    assert abjudge.promote("bot@1").number == 1
    assert "+temperature = 1.5" in abjudge.diff_prompts("bot@production", "bot@latest")

    lab.calls.clear()
    lab.run(
        fixtures()[:1],
        arms={"control": {"prompt": "bot"}, "new": {"system": "NEW"}},
        judges=None,
        models={SUBJECT: {"temperature": 1.5}},
    )
    assert [call.body.get("temperature") for call in lab.calls] == [1.5]  # the saved control is whole, and was stored
