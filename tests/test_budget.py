"""--max-cost and --max-calls, against what the simulated provider would bill."""

import json

import pytest

import abjudge
from tests.conftest import JUDGE, OTHER_SUBJECT, SUBJECT

PRICE = {"input": 10.0, "output": 50.0}
PRICED = {name: {"price": PRICE} for name in (SUBJECT, OTHER_SUBJECT, JUDGE)}


def billed(calls):
    """Dollars at PRICE."""
    return sum(
        (call.tokens[0] * PRICE["input"] + call.tokens[1] * PRICE["output"]) / 1e6 / (1 + call.batch) for call in calls
    )


@pytest.mark.parametrize("cap", [0, 0.001, 0.05, 0.3, 1.5])
@pytest.mark.parametrize(
    "world",
    [{}, {"reasoning_tokens": 3000}, {"reasoning_tokens": 9000}, {"fail_rate": 0.2, "unreadable_rate": 0.2}],
    ids=["plain", "reasoning", "endless reasoning", "faults"],
)
def test_max_cost_is_never_passed(lab, cap, world):
    lab.write(lab.tasks(100), subjects=[SUBJECT, OTHER_SUBJECT], models=PRICED)
    for name, value in world.items():
        setattr(lab.world, name, value)

    result = abjudge.run(max_cost=cap)

    assert billed(lab.calls) <= cap
    assert result.cost_usd == pytest.approx(billed(lab.calls))
    assert (result.status, result.exit_code) == ("incomplete", 3)
    assert "--max-cost" in result.stop_reason


def test_at_the_cap_the_partial_result_is_valid_and_the_next_run_buys_only_the_rest(lab):
    lab.write(lab.tasks(60), subjects=[SUBJECT, OTHER_SUBJECT], models=PRICED)

    ran = lab.cli("run", "--max-cost", 0.8, "--json")

    partial = abjudge.Result.model_validate_json(ran.stdout)
    row, each = partial.comparison(), [partial.comparison(subject=s).missing for s in (SUBJECT, OTHER_SUBJECT)]
    assert ran.exit_code == 3
    assert "resume" in ran.stderr
    assert billed(lab.calls) > 0.7
    assert row.wins + row.ties + row.losses == len(lab.judged) == 120 - row.missing
    assert len(lab.asked) <= 2 * len(lab.judged) + 2
    assert abs(each[0] - each[1]) <= 2

    whole = abjudge.run(max_cost=100)
    assert (whole.run, whole.status, len(lab.calls)) == (partial.run, "complete", 360)
    assert whole.total_cost_usd == pytest.approx(billed(lab.calls))


def test_long_tasks_do_not_use_up_the_cap_on_answers_that_cannot_be_judged(lab):
    models = {name: {"price": PRICE, "max_tokens": 200} for name in PRICED}
    lab.write([{"input": f"Dilemma {n}? " + "word " * 4000} for n in range(40)], models=models)

    abjudge.run(max_cost=2)

    assert len(lab.asked) <= 2 * len(lab.judged) + 2


def test_an_answer_that_the_cap_cut_off_is_bought_again_without_it(lab):
    lab.write(lab.tasks(2), models=PRICED)
    lab.world.reasoning_tokens = 5000

    capped = abjudge.run(max_cost=10)
    assert capped.arms[0].missing == {"truncated": 2}
    assert abjudge.run(max_cost=10).calls.made == 0
    assert abjudge.run().comparison().missing == 0


def test_the_users_own_cap_is_kept_and_none_is_sent_without_a_budget(lab):
    lab.run(lab.tasks(1))
    lab.write(lab.tasks(1), models={SUBJECT: {"max_tokens": 300}})
    abjudge.run(max_cost=1)

    assert [call.cap for call in lab.asked] == [None, None, 300, 300]


def test_a_server_of_ones_own_is_capped_once_it_has_a_price(lab):
    own = {"price": PRICE, "base_url": f"{lab.sim.url}/v1"}
    lab.world.check_keys, lab.world.reasoning_tokens = False, 50_000
    lab.write(subjects=["ollama/llama-4"], models={"ollama/llama-4": own})

    abjudge.run(max_cost=1)

    assert 0 < billed(lab.calls) <= 1


@pytest.mark.parametrize("cap", [0, 1, 10, 45])
@pytest.mark.parametrize("fail_rate", [0, 0.3])
def test_max_calls_counts_every_attempt(lab, cap, fail_rate):
    lab.write()
    lab.world.fail_rate = fail_rate

    result = abjudge.run(max_calls=cap)

    assert len(lab.calls) == cap
    assert result.stop_reason == f"--max-calls {cap} was reached."
    assert fail_rate or result.comparison().judged_tasks == cap // 3


def test_a_cap_that_just_covers_the_run_does_not_stop_it(lab):
    lab.write()

    assert abjudge.run(max_calls=90).status == "complete"
    assert abjudge.run(max_calls=0, max_cost=0).status == "complete"


def test_what_is_stored_is_still_reported_when_the_cap_allows_nothing_new(lab):
    lab.run(lab.tasks(30))
    lab.write(lab.tasks(40))

    assert abjudge.run(max_calls=0).comparison().judged_tasks >= 29


def test_max_cost_asks_for_an_unknown_price_before_any_call(lab):
    lab.write(subjects=["openai/llama-of-my-own"])

    ran = lab.cli("run", "--max-cost", 5)

    assert (ran.exit_code, lab.calls) == (2, [])
    assert "price = {" in ran.stderr


def test_an_unknown_cost_is_null_at_every_level(lab):
    lab.write(lab.tasks(3), subjects=["openai/llama-of-my-own"])

    result = json.loads(lab.cli("run", "--json").stdout)

    assert result["cost_usd"] is result["total_cost_usd"] is result["arms"][0]["cost_usd"] is None
    assert {spend["model"]: bool(spend["cost_usd"]) for spend in result["spend"]}[JUDGE]
    assert [row["cost_usd"] for row in lab.exported()] == [None] * 3


def test_costs_add_up_by_pair_arm_and_run_with_reasoning(lab):
    lab.world.reasoning_tokens = 700

    result = lab.run(lab.tasks(5), models=PRICED)

    arms = sum(arm.cost_usd for arm in result.arms if arm.subject == "all")
    assert result.cost_usd == pytest.approx(billed(lab.calls))
    assert arms == pytest.approx(billed(lab.asked))
    assert sum(row["cost_usd"] for row in lab.exported()) == pytest.approx(result.cost_usd)
    assert sum(spend.reasoning_tokens for spend in result.spend) == 15 * 700


def test_the_judges_fixed_part_is_cached_and_priced_so(lab):
    (lab.folder / "policy.md").write_text("A rule of the shop. " * 400)

    result = lab.run(lab.tasks(10), judge_context_file="policy.md")

    judge = next(spend for spend in result.spend if spend.model == JUDGE)
    assert judge.cached_tokens > 0.8 * judge.input_tokens
