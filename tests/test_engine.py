"""Whatever goes wrong with a provider, the disk or the process, paid work is kept and nothing is bought twice."""

import json
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing

import pytest

import abjudge
from abjudge.engine import live, window
from tests.conftest import JUDGE, OTHER_SUBJECT, PROMPT, SUBJECT
from tests.simulator import KEYS

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def query(sql):
    with closing(sqlite3.connect("results.db")) as connection:
        return connection.execute(sql).fetchall()


def sound():
    return query("PRAGMA integrity_check") == [("ok",)]


def at_call(lab, number):
    """An event that is set when the simulator gets its call of this number."""
    reached = threading.Event()
    lab.world.fault = lambda call: reached.set() if len(lab.calls) >= number else None
    return reached


@posix
@pytest.mark.parametrize("moment", [1, 130])
def test_after_kill_9_a_rerun_buys_again_only_what_was_in_flight(lab, moment):
    lab.write(lab.tasks(60), concurrency=4)
    lab.world.latency, reached = 0.005, at_call(lab, moment)
    with lab.start("run") as process:
        assert reached.wait(60)
        process.kill()
    lab.world.latency = 0

    result = abjudge.run()

    assert (result.status, result.comparison().missing) == ("complete", 0)
    assert len(lab.calls) <= 180 + 2 * 4
    assert query("SELECT count(*) FROM calls") == [(180,)]
    assert len(abjudge.history()) == 1
    assert sound()


@posix
def test_ctrl_c_keeps_what_was_answered_and_says_how_to_resume(lab):
    lab.write(lab.tasks(40), concurrency=4)
    hung = threading.Event()
    lab.world.fault = lambda call: (hung.set() or "hang") if len(lab.judged) > 20 else None
    with lab.start("run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        assert hung.wait(60)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    lab.world.fault = None

    assert process.returncode == 130
    assert "run the same command to resume" in errors
    assert "Traceback" not in errors
    assert abjudge.show().comparison().judged_tasks >= 20 - 4
    assert abjudge.run().status == "complete"
    assert len(lab.calls) <= 120 + 2 * 4


def test_two_runs_share_a_new_database_while_a_third_process_reads(lab):
    lab.write(lab.tasks(150), name="other", subjects=[OTHER_SUBJECT], concurrency=10)
    (lab.folder / "abjudge.toml").rename("other.toml")
    lab.write(lab.tasks(150), concurrency=10)
    lab.world.latency, reached = 0.01, at_call(lab, 1)
    with lab.start("run", "--json") as one, lab.start("run", "other.toml", "--json") as other:
        assert reached.wait(60)
        while one.poll() is None and other.poll() is None and len(lab.calls) < 900:
            assert lab.cli("history").exit_code == 0
            assert abjudge.show().tasks == 150
            time.sleep(0.05)
        results = [json.loads(process.communicate(timeout=60)[0]) for process in (one, other)]

    assert [(result["status"], result["calls"]["made"]) for result in results] == [("complete", 450)] * 2
    assert sound()


def test_the_same_command_twice_at_once_buys_each_call_once(lab):
    lab.write()
    lab.world.latency = 0.2
    with lab.start("run") as one, lab.start("run") as other:
        for process in (one, other):
            process.communicate(timeout=60)

    assert (one.returncode, other.returncode, len(lab.calls)) == (0, 0, 90)


@posix
def test_a_full_disk_stops_the_spending_and_leaves_a_sound_database(lab):
    import resource

    lab.write(lab.tasks(200), concurrency=4)
    with lab.start("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900_000,) * 2)) as process:
        _, errors = process.communicate(timeout=60)
    ((kept,),) = query("SELECT count(*) FROM calls")

    assert process.returncode == 3
    assert "could not be written" in errors
    assert "Traceback" not in errors
    assert 0 < kept < len(lab.calls) <= kept + 2 * 4
    assert sound()
    assert abjudge.run().calls.made == 600 - kept


def test_a_hung_connection_times_out_and_is_tried_again(lab):
    lab.world.fault = lambda call: "hang" if call is lab.calls[0] else None

    result = lab.run(lab.tasks(2), models={SUBJECT: {"timeout": 0.3}})

    assert (result.status, result.calls.made) == ("complete", 6)


@pytest.mark.parametrize(
    ("fault", "reason", "attempts", "exit_code"),
    [
        ("empty", "empty-reply", live.ATTEMPTS, 3),
        ("no-body", "empty-reply", live.ATTEMPTS, 3),
        ("error-body", "error-body", live.ATTEMPTS, 3),
        ("drop", "connection", live.ATTEMPTS, 3),
        ("bad-request", "bad-request", 1, 3),
        ("truncated", "truncated", 1, 0),
        ("too-long", "prompt-too-long", 1, 0),
        ("content-filter", "content-filter", 1, 0),
    ],
)
def test_each_failure_has_its_own_reason_and_is_asked_again_only_if_that_can_help(
    lab, fault, reason, attempts, exit_code
):
    lab.write(lab.tasks(5))
    lab.world.latency = 0.02  # so that a rejection is the first thing to come back
    lab.world.fault = lambda call: fault if call.text == f"{PROMPT}\n\nDilemma 0?" else None

    ran = lab.cli("run", "--json")

    assert ran.exit_code == exit_code
    assert json.loads(ran.stdout)["calls"]["failed"] == 1
    assert query("SELECT missing, missing_arm FROM pairs WHERE outcome = 'missing'") == [(reason, "full")]
    assert sum(call.fault == fault for call in lab.calls) == attempts
    lab.world.fault = None
    assert abjudge.run().calls.made == (2 if exit_code else 0)


@pytest.mark.parametrize("side", ["subject", "judge"])
def test_a_provider_that_is_down_stops_the_run_short_of_its_tasks(lab, monkeypatch, side):
    monkeypatch.setattr(live, "PATIENCE", 0.05)
    monkeypatch.setattr(window, "_OPEN_CELLS", 50)
    lab.world.fault = lambda call: "down" if call.is_judge == (side == "judge") else None

    result = lab.run(lab.tasks(1500), concurrency=10)

    assert result.exit_code == 3
    assert "seems to be down" in result.stop_reason
    assert result.comparison().missing == 1500
    assert len(lab.calls) < 600


def test_a_refused_connection_is_given_up(lab):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        result = lab.run(lab.tasks(2), models={SUBJECT: {"base_url": url}})

    assert result.exit_code == 3
    assert result.arms[0].missing == {"connection": 2}


@pytest.mark.parametrize("side", ["subject", "judge"])
@pytest.mark.parametrize(("fault", "exit_code"), [("bad-key", 2), ("bad-model", 2), ("bad-request", 2), ("credit", 3)])
def test_a_wrong_set_up_or_spent_credit_stops_at_once_and_no_key_is_written(lab, fault, exit_code, side):
    lab.write(lab.tasks(300), concurrency=4)
    lab.world.fault = lambda call: fault if call.is_judge == (side == "judge") else None

    ran = lab.cli("run")

    assert ran.exit_code == exit_code
    assert fault in ran.output
    assert sum(call.fault == fault for call in lab.calls) <= 12
    assert len(lab.calls) < 100
    written = ran.output.encode() + b"".join(path.read_bytes() for path in lab.folder.rglob("*") if path.is_file())
    assert not [key for key in KEYS.values() if key[:8].encode() in written or key[-8:].encode() in written]


def test_a_setting_that_one_arm_may_not_have_stops_the_run_though_the_control_is_answered(lab):
    lab.write(lab.tasks(300), concurrency=4, arms={"full": {"prepend": PROMPT, "extra": {"no_such_setting": 1}}})

    with pytest.raises(abjudge.InputError, match="no_such_setting"):
        abjudge.run()
    assert len(lab.calls) < 30


def test_a_run_too_small_to_repeat_a_rejection_still_reports_the_setting(lab):
    with pytest.raises(abjudge.InputError, match="no_such_setting"):
        lab.run(lab.tasks(1), models={SUBJECT: {"extra": {"no_such_setting": 1}}})


def test_a_judge_that_is_never_readable_is_not_paid_for_every_task(lab):
    lab.world.unreadable_rate = 1

    result = lab.run(lab.tasks(200), concurrency=4)

    assert "no readable verdict" in result.stop_reason
    assert len(lab.judged) < 100


def test_concurrency_is_filled_and_never_passed_for_each_model(lab):
    lab.world.latency = 0.05

    lab.run(lab.tasks(40), concurrency=12, models={JUDGE: {"concurrency": 5}})

    assert lab.sim.peak == {"gpt-6-luna": 12, "claude-sonnet-5-6": 5}


def test_judging_overlaps_answering(lab):
    lab.run(lab.tasks(100), concurrency=4)

    assert lab.judged[0].time < lab.asked[100].time


@pytest.mark.parametrize("slow", [{"concurrency": 1}, {"rpm": 6}])
def test_a_slow_or_throttled_model_does_not_stall_another(lab, slow):
    def fault(call):
        """The slow subject's first answer is all that it gives until the other has been judged in full."""
        if len(lab.judged) == 60:
            return "credit"
        return "429" if call.model == "gpt-6-luna" else None

    lab.world.fault, lab.world.retry_after = fault, 100

    lab.run(lab.tasks(60), subjects=[SUBJECT, OTHER_SUBJECT], concurrency=4, models={SUBJECT: slow})

    assert Counter(call.model for call in lab.calls if call.status == 200)["llama-4-scout"] == 120


def test_answers_run_only_so_far_ahead_of_a_stuck_judge(lab, monkeypatch):
    monkeypatch.setattr(window, "_HELD_CHARS", 20_000)
    lab.world.answer_chars, lab.world.latency = 1000, {"claude-sonnet-5-6": 0.5}
    lab.world.fault = lambda call: "credit" if len(lab.judged) > 4 else None

    lab.run(lab.tasks(300), concurrency=4)

    assert len(lab.asked) < 60


def test_only_so_much_text_is_with_the_judge_at_once(lab, monkeypatch):
    monkeypatch.setattr(window, "_HELD_CHARS", 20_000)
    lab.world.answer, lab.world.latency = lambda call: "x" * 2000, {"claude-sonnet-5-6": 0.2}

    assert lab.run(lab.tasks(20)).status == "complete"
    assert 1 < lab.sim.peak["claude-sonnet-5-6"] <= 5


def test_limits_in_the_headers_reach_the_pacer(lab):
    lab.world.rate_limit, lab.world.announce, lab.world.burst = 200, True, 0.2

    result = lab.run(lab.tasks(60), concurrency=8)

    assert result.status == "complete"
    assert sum(call.status == 429 for call in lab.calls) < 12


def test_a_rerun_imports_no_sdk(lab):
    lab.run(lab.tasks(3))
    script = "import abjudge, sys; abjudge.run(); sys.exit('openai' in sys.modules or 'anthropic' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
