"""--batch on both providers: the subject is OpenAI's, and the judge Anthropic's, or the other way round."""

import sys

import pytest

import abjudge
from abjudge.engine import batch
from abjudge.models import anthropic, openai
from tests.conftest import JUDGE, OTHER_SUBJECT, PROMPT, SUBJECT
from tests.test_budget import PRICE, PRICED, billed

both = pytest.mark.parametrize(
    "roles", [{}, {"subjects": [JUDGE], "judges": [SUBJECT]}], ids=["openai answers", "anthropic answers"]
)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(batch, "FIRST_POLL", 0.001)


def sizes(lab):
    return [made.size for made in lab.sim.batches.values()]


def leave_a_batch_behind(lab):
    """Interrupt a run while it waits for its first batch."""

    async def interrupted(*_):
        raise InterruptedError

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(batch.BatchEngine, "_results", interrupted)
        abjudge.run(batch=True)


@both
def test_batches_give_the_live_result_at_half_the_price(lab, roles):
    lab.world.batch_polls, lab.world.judge_noise = 2, 0
    lab.world.answer = lambda call: f"On {call.text} [q={len(call.text) % 3 - 1}.0]"
    lab.write(**roles)

    batched = abjudge.run(batch=True)
    assert sizes(lab) == [60, 30]
    assert all(call.batch for call in lab.calls)
    rows = lab.exported()
    direct = abjudge.run(fresh=True)

    assert batched.status == "complete"
    assert batched.calls == direct.calls
    assert batched.comparisons == direct.comparisons
    assert batched.cost_usd == pytest.approx(direct.cost_usd / 2)
    assert all(row["input"] in row["control_answer"] for row in rows)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_batch_submitted_before_a_kill_is_collected_even_by_a_plain_run(lab):
    lab.write()
    lab.world.batch_polls = 1000
    with lab.start("run", "--batch") as process:
        assert "Waiting for batch" in process.stderr.readline()
        process.kill()
    lab.world.batch_polls = 0

    result = abjudge.run()

    assert (result.status, result.calls.made, sizes(lab)) == ("complete", 90, [60])
    assert [call.batch for call in lab.calls] == [True] * 60 + [False] * 30


@both
def test_a_later_batch_run_collects_and_never_resubmits(lab, roles):
    lab.write(**roles)
    leave_a_batch_behind(lab)

    assert abjudge.run(batch=True).status == "complete"
    assert abjudge.run(batch=True).calls.made == 0
    assert sizes(lab) == [60, 30]


def test_another_experiments_batch_is_not_waited_for(lab):
    lab.write()
    leave_a_batch_behind(lab)

    lab.run([{"input": "Something else?"}], name="other")

    assert [made.polls for made in lab.sim.batches.values()] == [0]


@both
def test_a_batch_that_the_provider_no_longer_keeps_is_bought_again(lab, roles):
    lab.write(**roles)
    leave_a_batch_behind(lab)
    lab.sim.batches.clear()

    assert abjudge.run(batch=True).status == "complete"


@both
@pytest.mark.parametrize("limit", ["BATCH_ROWS", "BATCH_BYTES", "SPOOL_CALLS", "SPOOL_CHARS"])
def test_a_large_run_is_split_at_the_size_limits(lab, monkeypatch, roles, limit):
    for module in (batch,) if limit.startswith("SPOOL") else (openai, anthropic):
        monkeypatch.setattr(module, limit, 25 if limit.endswith(("ROWS", "CALLS")) else 20_000)
    lab.write([{"input": f"Dilemma {n}? " + "word " * 160} for n in range(30)], **roles)

    result = abjudge.run(batch=True)

    assert (result.status, sum(sizes(lab))) == ("complete", 90)
    assert max(sizes(lab)) <= 25


@both
@pytest.mark.parametrize("world", [{"batch_expiry": 0.1}, {"fail_rate": 0.1}, {"unreadable_rate": 0.15}])
def test_what_expired_failed_or_was_unreadable_goes_in_another_batch(lab, roles, world):
    lab.write(models=PRICED, **roles)
    for name, value in world.items():
        setattr(lab.world, name, value)

    result = abjudge.run(batch=True)

    assert (result.status, result.comparison().missing) == ("complete", 0)
    assert len(sizes(lab)) > 2
    assert sum(call.status == 200 and not call.fault for call in lab.calls) == 90
    assert result.cost_usd == pytest.approx(billed(lab.calls))


@both
@pytest.mark.parametrize(
    ("fault", "reason", "tries", "exit_code"),
    [
        ("500", "server-error", 3, 3),
        ("unreadable", "unreadable", 3, 3),
        ("too-long", "prompt-too-long", 1, 0),
        ("content-filter", "content-filter", 1, 0),
    ],
)
def test_a_lasting_failure_makes_one_pair_missing(lab, roles, fault, reason, tries, exit_code):
    lab.write(lab.tasks(5), **roles)
    lab.world.fault = lambda call: fault if call.is_judge and "Dilemma 0?" in call.text else None

    result = abjudge.run(batch=True)

    assert (result.exit_code, result.calls.failed) == (exit_code, 1)
    assert [row["missing"] for row in lab.exported() if row["missing"]] == [reason]
    assert sum(call.fault == fault for call in lab.calls) == tries


@both
def test_batches_that_always_expire_are_given_up(lab, roles):
    lab.write(lab.tasks(3), **roles)
    lab.world.batch_expiry = 1

    result = abjudge.run(batch=True)

    assert (result.exit_code, result.arms[0].missing, sizes(lab)) == (3, {"batch-expired": 3}, [6, 6, 6])


def test_a_full_queue_stops_the_run_and_a_later_one_goes_on(lab):
    lab.write()
    lab.world.batch_failure = "token_limit_exceeded"

    assert "usage-limit" in abjudge.run(batch=True).stop_reason
    assert len(sizes(lab)) == 1
    lab.world.batch_failure = None
    assert abjudge.run(batch=True).status == "complete"


def test_verdicts_in_a_batch_that_ran_out_of_credit_still_count(lab):
    lab.write(subjects=[JUDGE], judges=[SUBJECT])
    lab.world.fault = lambda call: "credit" if len(lab.judged) > 20 else None

    result = abjudge.run(batch=True)

    assert (result.exit_code, result.comparison().judged_tasks) == (3, 20)


@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"])
def test_a_wrong_key_is_bad_set_up(lab, monkeypatch, variable):
    lab.write()
    monkeypatch.setenv(variable, "sk-dummy-but-wrong")

    ran = lab.cli("run", "--batch")

    assert ran.exit_code == 2
    assert "bad-key" in ran.stderr


@both
def test_a_rejected_setting_is_bad_set_up_after_one_batch(lab, roles):
    lab.write(**roles, models={name: {"extra": {"no_such_setting": 1}} for name in (SUBJECT, JUDGE)})

    with pytest.raises(abjudge.InputError, match="no_such_setting"):
        abjudge.run(batch=True)
    assert len(sizes(lab)) == 1


@pytest.mark.parametrize("cap", [0, 0.01, 0.15, 1.2])
@pytest.mark.parametrize("world", [{"reasoning_tokens": 2000}, {"reasoning_tokens": 500, "fail_rate": 0.2}])
def test_max_cost_is_never_passed(lab, cap, world):
    lab.write(subjects=[SUBJECT, OTHER_SUBJECT], models=PRICED)
    for name, value in world.items():
        setattr(lab.world, name, value)

    result = abjudge.run(batch=True, max_cost=cap)

    assert billed(lab.calls) <= cap
    assert "--max-cost" in result.stop_reason
    assert cap < 1 or result.comparison().judged_tasks > 2
    assert abjudge.run(batch=True).comparison().missing <= 2 * bool(lab.world.fail_rate)


def test_max_calls_buys_whole_pairs(lab):
    lab.write()

    result = abjudge.run(batch=True, max_calls=30)

    assert (sizes(lab), result.comparison().judged_tasks) == ([20, 10], 10)


@pytest.mark.parametrize("cap", [0.3, 0.6, 100])
def test_a_model_with_no_batch_api_is_called_live_under_the_same_cap(lab, cap):
    own = "ollama/llama-4"
    lab.world.check_keys = False
    models = PRICED | {own: {"price": PRICE, "base_url": f"{lab.sim.url}/v1"}}
    lab.write(lab.tasks(40), models=models, arms={"full": {"prepend": PROMPT, "model": own}})

    result = abjudge.run(batch=True, max_cost=cap)

    assert billed(lab.calls) <= cap
    assert {call.model for call in lab.calls if not call.batch} == {"llama-4"}
    assert result.comparison().judged_tasks > 0
    assert cap < 100 or result.status == "complete"


def test_a_conversation_takes_a_batch_for_each_turn(lab):
    lab.write([{"turns": [f"Dilemma {n}?", "Why?"]} for n in range(5)])

    assert abjudge.run(batch=True).status == "complete"
    assert sizes(lab) == [10, 10, 5]


def test_identical_tasks_keep_their_own_draws_from_batch_to_batch(lab):
    lab.write([{"id": f"t{n}", "input": "Dilemma?"} for n in range(20)])
    lab.world.batch_expiry = 0.1

    abjudge.run(batch=True)

    assert len({row["control_answer"] for row in lab.exported()}) == 20


def test_stop_early_submits_only_up_to_the_look_that_settles_it(lab):
    lab.write(lab.tasks(200))
    lab.helps(2)

    result = abjudge.run(batch=True, stop_early=True)

    begun = result.stopping[0].tasks
    assert (result.status, result.comparison().verdict) == ("stopped-early", "better")
    assert sum(sizes(lab)) == 3 * begun < 600
