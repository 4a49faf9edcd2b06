"""`codex/…` and `claude-code/…`, against stand-in programs on a PATH that holds nothing else."""

import asyncio
import json
import sys
from pathlib import Path

import psutil
import pytest

import abjudge
from abjudge.models import programs
from abjudge.models.types import CallError, Model, Request, Usage
from tests.stand_ins import StandIns

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are POSIX scripts")
CLAUDE, CODEX = "claude-code/sonnet", "codex/gpt-6.2-sol"
both = pytest.mark.parametrize("name", [CLAUDE, CODEX])
QUESTION = [{"role": "user", "content": "Why?"}]


@pytest.fixture
def stand_ins(tmp_path):
    return StandIns(tmp_path / "stand ins")


async def call(stand_ins, name, messages=QUESTION, schema=None, calls=1, **settings):
    model = Model(id=name, **settings)
    provider = programs.connect(model, stand_ins.folder, stand_ins.env)
    return (await asyncio.gather(*(provider.call(Request(model, messages, schema)) for _ in range(calls))))[0]


def failure(*arguments, **options):
    with pytest.raises(CallError) as caught:
        asyncio.run(call(*arguments, **options))
    return caught.value


def survivors(stand_ins):
    def alive(pid):
        try:
            psutil.Process(pid).wait(0.5)
        except psutil.NoSuchProcess:
            pass
        except psutil.TimeoutExpired:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE  # a container may have no one to reap it
        return False

    [record] = stand_ins.calls
    return list(filter(alive, record["pids"]))


@both
def test_the_prompt_goes_on_stdin_in_an_empty_folder(stand_ins, name):
    prompt, answer = "--help $(reboot) é\r\n" * 20_000, "You've hit your usage limit\u2028is what it says."
    stand_ins.script(answer=answer)

    reply = asyncio.run(call(stand_ins, name, [{"role": "user", "content": prompt}]))

    [record] = stand_ins.calls
    assert (reply.text, reply.usage) == (answer, Usage(input=10, output=3, cached=6))
    assert reply.version == {CLAUDE: "claude-sonnet-5-6", CODEX: None}[name]
    assert (record["prompt"], record["files"]) == (prompt, [])
    assert not Path(record["cwd"]).parent.exists()


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        (CLAUDE, ["--model sonnet", "--tools  --safe-mode", "--strict-mcp-config", "--no-session-persistence"]),
        (CODEX, ["--ignore-user-config", "--sandbox read-only", "project_doc_max_bytes=0", "shell_tool=false"]),
    ],
)
def test_tools_and_instruction_files_are_turned_off(stand_ins, name, flags):
    asyncio.run(call(stand_ins, name))

    assert all(flag in " ".join(stand_ins.calls[0]["arguments"]) for flag in flags)


@both
def test_both_arms_replace_the_system_prompt_and_keep_earlier_turns(stand_ins, name):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}, *QUESTION]
    asyncio.run(call(stand_ins, name))
    asyncio.run(call(stand_ins, name, [{"role": "system", "content": "Be brief."}, *turns]))

    assert {record["system"]: record["prompt"] for record in stand_ins.calls} == {
        programs.NEUTRAL_SYSTEM: "Why?",
        "Be brief.": "User: Hi\n\nAssistant: Hello\n\nUser: Why?",
    }


@both
def test_a_judge_gets_its_schema(stand_ins, name):
    stand_ins.script(answer='{"a": 1}')

    reply = asyncio.run(call(stand_ins, name, schema={"type": "object"}))

    assert json.loads(reply.text) == {"a": 1}
    assert json.loads(stand_ins.calls[0]["schema"]) == {"type": "object"}


@both
def test_nothing_that_switches_billing_reaches_the_program(stand_ins, name):
    billing = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "CLAUDE_CODE_USE_BEDROCK"]
    billing += ["OPENAI_API_KEY", "OPENAI_BASE_URL", "CODEX_API_KEY", "GEMINI_API_KEY"]
    stand_ins.env |= dict.fromkeys([*billing, "CLAUDE_CODE_OAUTH_TOKEN"], "dummy")

    asyncio.run(call(stand_ins, name))

    assert [key for key, value in stand_ins.calls[0]["env"].items() if value == "dummy"] == ["CLAUDE_CODE_OAUTH_TOKEN"]


@both
@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("You've hit your weekly limit · resets Jan 9, 3pm", "usage-limit"),
        ("You've hit your usage limit. Try again at 4:05 PM.", "usage-limit"),
        ("Server is limiting requests (not your usage limit) · Rate limited", "rate-limit"),
        ("Not logged in · Please run /login", "bad-key"),
        ("unexpected status 401 Unauthorized", "bad-key"),
        ("Prompt is too long", "prompt-too-long"),
        ("The 'gpt-x' model is not supported with this account.", "bad-model"),
        ("Something broke", "error-body"),
    ],
)
def test_an_error_under_exit_code_0_is_an_error(stand_ins, name, words, reason):
    stand_ins.script(error=words)

    error = failure(stand_ins, name)

    assert error.reason == reason
    assert error.detail.startswith(words)


def result(**fields):
    return json.dumps({"type": "result", "subtype": "success", **fields})


@pytest.mark.parametrize(
    ("name", "output", "reason"),
    [
        (CLAUDE, {"code": 0}, "empty-reply"),
        (CLAUDE, {"code": 1, "stderr": "error: unknown option '--safe-mode'"}, "bad-request"),
        (CLAUDE, {"stdout": result(result="")}, "empty-reply"),
        (CLAUDE, {"stdout": result(result="Half an", stop_reason="max_tokens")}, "truncated"),
        (CLAUDE, {"stdout": result(result="API Error", is_error=True, stop_reason="refusal")}, "content-filter"),
        (CLAUDE, {"stdout": result(result="API Error", is_error=True, api_error_status=429), "code": 1}, "rate-limit"),
        (CLAUDE, {"stdout": result(subtype="error_during_execution", errors=["oops"])}, "error-body"),
        (CLAUDE, {"stdout": result(result=[1])}, "unreadable"),
        (CODEX, {"code": 1, "stderr": "Not logged in"}, "bad-key"),
        (CODEX, {"stdout": '{"type": "turn.completed"}'}, "empty-reply"),
        (CODEX, {"stdout": '{"type": "error", "message": "stream disconnected"}', "code": 1}, "connection"),
        (CODEX, {"stdout": '{"type": "item.completed", "item": {"text": "usage limit"}}', "code": 9}, "server-error"),
    ],
)
def test_output_without_an_answer_has_a_reason(stand_ins, name, output, reason):
    stand_ins.script(**output)

    assert failure(stand_ins, name).reason == reason


def test_a_time_out_kills_the_program_and_its_helpers(stand_ins):
    stand_ins.script(hang=True, helper=True)

    assert failure(stand_ins, CODEX, timeout=1).reason == "timeout"
    assert survivors(stand_ins) == []


def test_cancelling_kills_the_program_and_its_helpers(stand_ins):
    stand_ins.script(hang=True, helper=True)

    async def cancel():
        task = asyncio.create_task(call(stand_ins, CLAUDE))
        while not stand_ins.calls and not task.done():
            await asyncio.sleep(0.02)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())

    assert survivors(stand_ins) == []


def test_a_helper_left_behind_does_not_delay_the_answer(stand_ins):
    stand_ins.script(helper=True)

    assert asyncio.run(call(stand_ins, CLAUDE, timeout=20)).text == "An answer."
    assert survivors(stand_ins) == []


def test_a_hundred_processes_run_at_once(stand_ins):
    stand_ins.script(together=100)

    asyncio.run(call(stand_ins, CODEX, calls=100, timeout=60))

    assert len({record["cwd"] for record in stand_ins.calls}) == 100


@pytest.mark.parametrize("file", ["AGENTS.md", "AGENTS.override.md"])
def test_codex_is_refused_while_an_instruction_file_would_load(stand_ins, file):
    path = Path(stand_ins.env["HOME"], ".codex", file)
    path.parent.mkdir()
    path.write_text("Always rhyme.")

    [problem] = programs.problems(Model(id=CODEX), stand_ins.folder, stand_ins.env)

    assert str(path) in problem and "CODEX_HOME" in problem
    assert not programs.problems(Model(id=CLAUDE), stand_ins.folder, stand_ins.env)
    assert not programs.problems(Model(id=CODEX), stand_ins.folder, stand_ins.env | {"CODEX_HOME": f"{path.parent}2"})


@both
def test_unusable_settings_and_a_missing_program_are_problems(tmp_path, name):
    found = programs.problems(Model(id=name, temperature=0, max_tokens=9), tmp_path, {"PATH": str(tmp_path)})

    assert all(word in problem for word, problem in zip(["temperature", "max_tokens", "PATH"], found, strict=True))


def test_only_programs_on_the_path_are_offered(stand_ins):
    assert programs.installed(stand_ins.env) == [CODEX, CLAUDE]
    assert programs.installed({}) == []
    assert stand_ins.calls == []


def test_a_usage_limit_stops_the_run_and_the_next_run_finishes_it(stand_ins, tmp_path, monkeypatch):
    for name, value in stand_ins.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    Path("tasks.jsonl").write_text("".join(f'{{"input": "Task {n}", "must": ["answer"]}}\n' for n in range(5)))
    Path("abjudge.toml").write_text(
        f'tasks = ["tasks.jsonl"]\nsubjects = ["{CLAUDE}"]\nconcurrency = 2\n[arms.brief]\nsystem = "Be brief."'
    )
    stand_ins.script(error="You've hit your session limit · resets 3pm")

    stopped = abjudge.run()

    assert stopped.status == "incomplete" and "resets 3pm" in stopped.model_dump_json()
    assert len(stand_ins.calls) == 2
    stand_ins.script()
    assert abjudge.run().comparisons[0].ties == 5
