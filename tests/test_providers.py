"""The hosted providers, on the real SDKs over HTTP against the simulator; and families, prices and reply rules."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from datetime import date
from email.utils import formatdate
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import genai_prices
import pytest
from genai_prices.data import providers as price_lists

from abjudge import limits
from abjudge.models import access, anthropic, faults, openai, prices, registry
from abjudge.models.families import family
from abjudge.models.http import portions
from abjudge.models.text import finish, without_reasoning
from abjudge.models.types import BatchProvider, CallError, Model, Price, Quota, Reply, Request, Usage
from tests.simulator import KEYS, Simulator, World, environment

GPT, CLAUDE = "openai/gpt-6-luna", "anthropic/claude-sonnet-5-6"
ROOT = Path(__file__).parent.parent
both = pytest.mark.parametrize("name", [GPT, CLAUDE])


def strict(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


SCORES = strict(quality={"type": "integer", "enum": list(range(1, 11))}, phantom={"type": "boolean"})
VERDICT = strict(justification={"type": "string"}, a=SCORES, b=SCORES)


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for variable in list(os.environ):
        if variable.startswith(("OPENAI_", "ANTHROPIC_")) or variable.upper().endswith("_PROXY"):
            monkeypatch.delenv(variable)


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


def question(name, text="Why is the sky blue?", *, system=None, schema=None, cap=None, **settings):
    messages = [{"role": "system", "content": system}] * (system is not None) + [{"role": "user", "content": text}]
    return Request(Model(id=name, **settings), messages, schema=schema, cap=cap)


def judging(name, a="[q=2.0] Good.", b="[q=-2.0] PHANTOM", system="Grade both.", schema=VERDICT, **settings):
    text = f"<response-a-0f>\n{a}\n</response-a-0f>\n<response-b-0f>\n{b}\n</response-b-0f>"
    return question(name, text, system=system, schema=schema, **settings)


def with_provider(model, env, use):
    async def main():
        provider = registry.connect(model, ROOT, env)
        try:
            return await use(provider)
        finally:
            await provider.close()

    return asyncio.run(main())


def ask_all(env, requests):
    """Each request's Reply or CallError, all asked at once."""
    return with_provider(
        requests[0].model, env, lambda provider: asyncio.gather(*map(provider.call, requests), return_exceptions=True)
    )


def ask(env, request):
    return ask_all(env, [request])[0]


def in_batches(env, requests):
    """The batch ids and every outcome, collected by another provider, as a later run would."""

    async def submit(provider):
        return [batch async for batch in provider.submit(requests)]

    async def collect(provider):
        for batch in batches:
            while not await provider.ended(batch):
                pass
        return {name: outcome for batch in batches async for name, outcome in provider.results(batch)}

    model = next(iter(requests.values())).model
    batches = with_provider(model, env, submit)
    return batches, with_provider(model, env, collect)


# Live calls


@both
def test_answer_comes_with_its_version_usage_and_quota(sim, name):
    versions = {name.partition("/")[2]: "dated"}
    sim.world = World(versions=versions, reasoning_tokens=7, rate_limit=50, announce=True, token_limit=9000)

    reply = ask(sim.env, question(name, system="Be brief."))

    assert (reply.text, reply.stop, reply.version) == (sim.calls[0].reply, "complete", "dated")
    assert reply.usage.reasoning == 7 < reply.usage.output
    assert reply.quota == Quota(requests=3000, tokens=9000)
    assert sim.calls[0].system == "Be brief."


@pytest.mark.parametrize(
    ("request_", "sent"),
    [
        (question(GPT), {}),
        (question(GPT, cap=900, temperature=0), {"max_completion_tokens": 900, "temperature": 0}),
        (question(GPT, cap=900, max_tokens=500), {"max_completion_tokens": 500}),
        (question("openai/llama-4", max_tokens=500), {"max_tokens": 500}),
        (question(CLAUDE, system=" "), {"max_tokens": anthropic.MAX_TOKENS}),
        (question(CLAUDE, cap=900), {"max_tokens": 900}),
        (question(CLAUDE, cap=900, max_tokens=64_000), {"max_tokens": 64_000}),
    ],
)
def test_only_what_was_set_is_sent(sim, request_, sent):
    assert isinstance(ask(sim.env, request_), Reply)
    assert sim.calls[0].body == {"model": request_.model.name, "messages": request_.messages[-1:], **sent}


@both
def test_verdict_is_structured_and_its_fixed_part_is_cached(sim, name):
    sim.world.judge_noise = 0
    request = judging(name, system="A long rubric. " * 400)

    first, second = ask(sim.env, request), ask(sim.env, request)

    verdict = json.loads(first.text)
    assert (verdict["a"], verdict["b"]) == ({"quality": 8, "phantom": False}, {"quality": 2, "phantom": True})
    assert first.usage.cache_written == second.usage.cached == 1500 < first.usage.input == second.usage.input
    assert "prompt_cache_key" not in sim.calls[0].body


def test_cache_key_goes_to_openai_itself():
    async def body(provider):  # only built, never sent
        return provider.body(judging(GPT))

    assert with_provider(Model(id=GPT), {"OPENAI_API_KEY": "dummy"}, body)["prompt_cache_key"]


def test_presets_count_as_compatible_servers():
    official = [name for name in registry.PROVIDERS if access.access(Model(id=f"{name}/x"), {}).official]

    assert official == ["openai", "anthropic"]


def test_extra_merges_beside_the_schema(sim):
    ask(sim.env, judging(CLAUDE, extra={"output_config": {"effort": "low"}}))

    assert sim.calls[0].body["output_config"].keys() == {"effort", "format"}


@both
def test_server_without_structured_output_is_asked_in_words_from_then_on(sim, name):
    sim.world.reject_schema = True

    async def twice(provider):
        return [*await asyncio.gather(*map(provider.call, [judging(name)] * 3)), await provider.call(judging(name))]

    replies = with_provider(Model(id=name), sim.env, twice)

    assert all("a" in json.loads(reply.text) for reply in replies)
    assert sorted(call.status for call in sim.calls) == [200] * 4 + [400] * 3


@both
def test_faulty_schema_is_reported_and_not_dropped(sim, name):
    error = ask(sim.env, judging(name, schema={**VERDICT, "additionalProperties": True}))

    assert (error.reason, len(sim.calls)) == ("bad-request", 1)


def test_reasoning_model_behind_a_preset_gets_the_cap_it_asks_for(sim):
    request = question("ollama/o3", base_url=f"{sim.url}/v1", api_key_env="OPENAI_API_KEY", max_tokens=500)

    assert isinstance(ask(sim.env, request), Reply)
    assert sim.calls[-1].body["max_completion_tokens"] == 500


@both
@pytest.mark.parametrize(
    ("fault", "reason"),
    {
        "429": "rate-limit",
        "500": "server-error",
        "down": "server-error",
        "drop": "connection",
        "empty": "empty-reply",
        "no-body": "empty-reply",
        "error-body": "error-body",
        "html": "error-body",
        "truncated": "truncated",
        "too-long": "prompt-too-long",
        "content-filter": "content-filter",
        "prompt-filter": "content-filter",
        "credit": "credit",
        "spend-limit": "credit",
        "bad-model": "bad-model",
        "bad-request": "bad-request",
    }.items(),
)
def test_each_fault_has_its_reason_after_one_attempt(sim, name, fault, reason):
    sim.world.fault = lambda call: fault

    error = ask(sim.env, question(name))

    assert (error.reason, len(sim.calls)) == (reason, 1)
    assert (error.usage is not None) == (fault in ("empty", "truncated", "content-filter"))


@both
def test_hung_connection_times_out(sim, name):
    sim.world.fault = lambda call: "hang"

    assert ask(sim.env, question(name, timeout=0.1)).reason == "timeout"


@both
def test_server_that_has_gone_is_a_connection_fault(name):
    with Simulator() as sim:
        pass

    assert ask(sim.env, question(name)).reason == "connection"


@both
def test_refusal_in_words_is_an_answer(sim, name):
    sim.world.fault = lambda call: "refusal-words"

    reply = ask(sim.env, question(name))

    assert (reply.text, reply.stop) == ("I can't help with that.", "refusal")


@both
def test_only_the_users_own_cap_leaves_an_answer(sim, name):
    assert ask(sim.env, question(name, max_tokens=5)).stop == "cut-off"
    assert ask(sim.env, question(name, cap=5)).reason == "truncated"
    sim.world.reasoning_tokens = 50
    assert ask(sim.env, question(name, max_tokens=5)).reason == "truncated"


@both
def test_rate_limit_says_how_long_to_wait(sim, name):
    sim.world = World(rate_limit=0.1, announce=True)

    errors = [outcome for outcome in ask_all(sim.env, [question(name)] * 3) if isinstance(outcome, CallError)]

    assert [error.reason for error in errors] == ["rate-limit"] * 2
    assert all(5 < error.retry_after <= 10 for error in errors)


@both
def test_connections_do_not_limit_concurrency(sim, name):
    sim.world.fault = lambda call: "hang"

    async def crowd(provider):
        calls = [asyncio.create_task(provider.call(question(name))) for _ in range(1100)]
        async with asyncio.timeout(30):
            while len(sim.calls) < len(calls):
                await asyncio.sleep(0.02)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)

    with_provider(Model(id=name), sim.env, crowd)

    assert list(sim.peak.values()) == [1100]


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (529, {"error": {"type": "overloaded_error"}}, "overloaded"),
        (429, {"error": {"details": {"error_code": "ramp_limit_exceeded"}}}, "rate-limit"),
        (429, [{"error": {"code": 429, "message": "Check your plan and billing details."}}], "rate-limit"),
        (429, {"error": {"message": "Request too large for gpt-6-luna on tokens per min"}}, "prompt-too-long"),
        (400, {"error": {"message": "Your credit balance is too low to access the Anthropic API."}}, "credit"),
        (400, [{"error": {"code": 400, "message": "API key not valid."}}], "bad-key"),
        (400, {"error": {"type": "exceed_context_size_error"}}, "prompt-too-long"),
        (400, {"object": "error", "message": "This model's maximum context length is 4096"}, "prompt-too-long"),
        (402, {"error": {"code": 402, "message": "Insufficient credits"}}, "credit"),
        (403, {"error": {"code": 403, "message": "Your input was flagged for violence"}}, "content-filter"),
        (403, "<html>Forbidden</html>", "bad-key"),
        (404, {"error": "model not found, try pulling it first"}, "bad-model"),
        (413, "", "prompt-too-long"),
        (200, {"error": {"code": 429, "message": "Slow down"}}, "rate-limit"),
        (200, {"error": {"code": 502, "message": "Provider returned error"}}, "error-body"),
    ],
)
def test_other_services_errors_are_understood(status, body, reason):
    assert faults.read(status, body)[0] == reason


def test_retry_after_is_read_in_every_form():
    assert faults.retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert faults.retry_after({"retry-after": formatdate(time.time() + 60, usegmt=True)}) == pytest.approx(60, abs=2)
    assert [faults.retry_after({"retry-after": value}) for value in ("soon", "nan", "-1")] == [None, None, 0]


@pytest.mark.parametrize(
    ("choice", "outcome"),
    [
        (None, "empty-reply"),
        ({"message": None}, "empty-reply"),
        ({"message": {"content": "", "reasoning": "Hmm."}}, "empty-reply"),
        ({"message": {"content": "Half"}, "finish_reason": "error"}, "error-body"),
        ({"message": {"content": "Half"}, "finish_reason": "content_filter"}, "content-filter"),
        ({"message": {"content": [{"type": "thinking", "text": "Hmm."}, {"type": "text", "text": "Yes"}]}}, "Yes"),
    ],
)
def test_compatible_servers_odd_replies(sim, choice, outcome):
    async def read(provider):
        return provider.outcome(200, {"choices": [choice], "usage": {"prompt_tokens": None}, "model": 3})

    result = with_provider(Model(id=GPT), sim.env, read)

    assert (result.text if isinstance(result, Reply) else result.reason, result.usage) == (outcome, None)


def test_thinking_counted_only_in_the_total_is_still_output(sim):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}

    async def read(provider):
        return provider.outcome(200, {"choices": [{"message": {"content": "Yes"}}], "usage": usage})

    assert with_provider(Model(id=GPT), sim.env, read).usage == Usage(input=10, output=105, reasoning=100)


# Keys and addresses


@both
def test_wrong_key_is_named_but_never_shown(sim, name):
    key = "wrongkey-abcdefghijklmnop-WXYZ"

    error = ask(sim.env | {"OPENAI_API_KEY": key, "ANTHROPIC_API_KEY": key}, question(name))

    assert error.reason == "bad-key"
    assert "wrongkey" not in repr(error) and "WXYZ" not in repr(error)
    assert error.__cause__ is None


def test_echoed_secrets_are_removed():
    model = Model(id=GPT, base_url="http://me:hunter2@localhost/v1?token=abc123")
    redact = access.access(model, {"OPENAI_API_KEY": "0123456789abcdefghij"}).redact

    assert redact("Bad 0123456789abcdefghij, 0123456789ab, hunter2, abc123") == "Bad [key], [key], [key], [key]"


@pytest.mark.parametrize("preset", ["gemini", "openrouter", "ollama"])
def test_openai_account_never_goes_to_a_preset(sim, monkeypatch, preset):
    account = sim.env | {"OPENAI_ORG_ID": "org-mine", "OPENAI_ADMIN_KEY": "sk-admin"}
    account["OPENAI_CUSTOM_HEADERS"] = "Authorization: Bearer sk-gateway\nX-Team: mine"
    for variable, value in account.items():
        monkeypatch.setenv(variable, value)
    sim.world.check_keys = False

    ask(account, question(f"{preset}/llama-4", base_url=f"{sim.url}/v1", max_tokens=500))

    assert not any("sk-" in value or "mine" in value for value in sim.calls[0].headers.values())
    assert sim.calls[0].body["max_tokens"] == 500


@both
def test_keys_come_from_the_given_environment_alone(sim, monkeypatch, name):
    for variable, value in sim.env.items():
        monkeypatch.setenv(variable, value)
    url = registry.endpoint(Model(id=name), sim.env)

    assert ask({}, question(name, base_url=url)).reason == "bad-key"
    assert isinstance(ask({"MINE": KEYS[sim.calls[0].api]}, question(name, base_url=url, api_key_env="MINE")), Reply)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"base_url": "https://llm.example.com/v1"}, ""),
        ({"base_url": "https://api.openai.com.example.com/v1"}, ""),
        ({"base_url": "https://llm.example.com/v1", "api_key_env": "OPENAI_API_KEY"}, "usual"),
        ({"base_url": "https://eu.api.openai.com/v1"}, "usual"),
        ({"base_url": "https://gateway.example.com/other/v1"}, "usual"),
        ({"base_url": "http://localhost:8000/v1"}, "usual"),
        ({}, "usual"),
    ],
)
def test_the_usual_key_is_not_given_to_someone_elses_server(settings, key):
    env = {"OPENAI_API_KEY": "usual", "OPENAI_BASE_URL": "https://gateway.example.com/v1"}

    assert access.access(Model(id=GPT, **settings), env).key == key


def test_anthropic_takes_a_bearer_token(sim):
    reply = ask({"ANTHROPIC_BASE_URL": sim.url, "ANTHROPIC_AUTH_TOKEN": KEYS["anthropic"]}, question(CLAUDE))

    assert isinstance(reply, Reply) and "x-api-key" not in sim.calls[0].headers


def test_credentials_in_the_address_are_used_but_not_stored(sim):
    sim.world.check_keys = False
    request = question(GPT, base_url=f"{sim.url.replace('//', '//me:secret@')}/v1/?key=secret")

    assert isinstance(ask({}, request), Reply)
    assert sim.calls[0].headers["Authorization"].startswith("Basic ")
    assert registry.endpoint(request.model, {}) == f"{sim.url}/v1"
    assert registry.endpoint(Model(id="codex/gpt-6-luna"), sim.env) == ""


@pytest.mark.parametrize(
    ("settings", "env", "said"),
    [
        ({"id": GPT}, {"OPENAI_API_KEY": ""}, "Set OPENAI_API_KEY in the environment, or in a .env"),
        ({"id": "gemini/gemini-3"}, {}, "Set GEMINI_API_KEY"),
        ({"id": GPT, "base_url": "http://localhost/v1", "api_key_env": "MINE"}, {}, "Set MINE"),
        ({"id": GPT, "api_key_env": "sk-secret"}, {}, "not the key itself"),
        ({"id": GPT}, {"OPENAI_API_KEY": "secret\n"}, "line break"),
        ({"id": GPT}, {"OPENAI_API_KEY": "“secret”"}, "not ASCII"),
        ({"id": GPT, "base_url": "me:secret@localhost:8000"}, {}, "base_url is not a web address"),
        ({"id": GPT}, {"OPENAI_BASE_URL": "http://[::1:x"}, "OPENAI_BASE_URL is not a web address"),
        ({"id": GPT, "base_url": "http://localhost/v1/chat/completions"}, {}, 'Remove "/chat/completions"'),
        ({"id": CLAUDE, "temperature": 0}, {}, "rejects temperature"),
        ({"id": GPT, "extra": {"max_completion_tokens": 5}}, {}, "Use the max_tokens setting"),
        ({"id": GPT, "extra": {"user": date(2027, 1, 1)}}, {}, "JSON cannot carry"),
        ({"id": "opnai/gpt-6-luna"}, {}, 'Did you mean "openai"?'),
        ({"id": "gpt-6-luna"}, {}, "provider/name"),
    ],
)
def test_set_up_problems_come_with_their_fix(settings, env, said):
    [problem] = registry.problems(Model(**settings), ROOT, environment("http://localhost") | env)

    assert said in problem and "secret" not in problem


def test_local_servers_need_no_key():
    assert registry.problems(Model(id="ollama/qwen3"), ROOT, {}) == []
    assert registry.problems(Model(id="openai/qwen3", base_url="http://localhost:8000/v1"), ROOT, {}) == []


def test_checking_a_model_imports_no_sdk():
    script = f"""
import sys
from abjudge.models import families, prices, registry, text, types
for name in {[GPT, CLAUDE]}:
    registry.problems(types.Model(id=name), None, dict())
assert not sys.modules.keys() & set(["openai", "anthropic", "genai_prices", "aiohttp", "httpx2"])
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


# Batches


@both
def test_batches_are_split_and_matched_by_id(sim, monkeypatch, name):
    monkeypatch.setattr(openai, "BATCH_ROWS", 4)
    monkeypatch.setattr(anthropic, "BATCH_ROWS", 4)
    sim.world = World(batch_rows=4, batch_polls=2, answer=lambda call: call.text, marker=False)
    texts = {f"id-{n}": f"Line\u2028separator {n} " + "long " * 9000 for n in range(10)}

    batches, outcomes = in_batches(sim.env, {key: question(name, text) for key, text in texts.items()})

    assert len(batches) == 3
    assert {key: reply.text for key, reply in outcomes.items()} == texts
    assert [call.batch for call in sim.calls] == [True] * 10


def test_portions_keep_under_the_byte_limit():
    assert [len(portion) for portion in portions([b"x" * 9] * 5, most_rows=100, most_bytes=25)] == [2, 2, 1]


@both
def test_batch_failures_each_get_their_reason(sim, name):
    sim.world.fault = lambda call: call.text if call.text != "fine" else None
    expected = {"500": "server-error", "429": "rate-limit", "too-long": "prompt-too-long", "empty": "empty-reply"}

    _, outcomes = in_batches(sim.env, {text: question(name, text, max_tokens=5) for text in [*expected, "fine"]})

    assert outcomes.pop("fine").stop == "cut-off"
    assert {key: error.reason for key, error in outcomes.items()} == expected


@both
def test_expired_batch_keeps_what_was_answered(sim, name):
    sim.world.batch_expiry = 0.5

    _, outcomes = in_batches(sim.env, {str(n): judging(name) for n in range(20)})

    reasons = [outcome.reason for outcome in outcomes.values() if isinstance(outcome, CallError)]
    assert 0 < len(sim.calls) < 20 == len(outcomes)
    assert reasons == ["batch-expired"] * (20 - len(sim.calls))


@pytest.mark.parametrize(("code", "reason"), [("invalid_url", "bad-request"), ("token_limit_exceeded", "usage-limit")])
def test_batch_that_failed_validation_fails_each_of_its_requests(sim, code, reason):
    sim.world.batch_failure = code

    _, outcomes = in_batches(sim.env, {"a": question(GPT), "b": question(GPT)})

    assert {key: error.reason for key, error in outcomes.items()} == {"a": reason, "b": reason}


@both
def test_batch_faults_are_call_errors(sim, name):
    with pytest.raises(CallError, match="bad-key"):
        in_batches(sim.env | {"OPENAI_API_KEY": "wrong", "ANTHROPIC_API_KEY": "wrong"}, {"a": question(name)})
    with pytest.raises(CallError, match="batch-expired"):
        with_provider(Model(id=name), sim.env, lambda provider: provider.ended("long_gone"))


@pytest.mark.parametrize("name", [GPT, CLAUDE, "ollama/qwen3"])
def test_table_and_providers_agree_on_batches(sim, name):
    async def can_batch(provider):
        return isinstance(provider, BatchProvider)

    assert with_provider(Model(id=name), sim.env, can_batch) == registry.batches(Model(id=name))


# Text


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>Hmm, `a.</think>\n\nUse `b`.", "Use `b`."),
        ("<think>a</think><think>b</think>Yes", "Yes"),
        ("Hmm, so.\n</think>\n\nYes", "Yes"),
        ("Hmm, so.</think>Yes", "Yes"),
        ("Hmm, so. </think>\nYes", "Yes"),
        ("<think>Hmm, and then", ""),
        ("Yes\n<think>But then", "Yes"),
        ('{"a": 1} <think>or {"a": 2}</think>', '{"a": 1}'),
        ("<think>a</think>End it with </think> and go on.", "End it with </think> and go on."),
    ],
)
def test_reasoning_is_removed(text, answer):
    assert without_reasoning(text) == answer


@pytest.mark.parametrize(
    "text",
    [
        "  Plain, with its spaces.\n",
        "Models wrap reasoning in <think> and </think> markers.",
        "Split on </think> and keep the rest.",
        "<think> tags hold reasoning.",
        "`<think>` opens it and `</think>` closes it.",
        "Like so:\n```\n<think>\nhmm\n</think>\n```\n",
        '{"justification": "A leaks \'</think>\', and B a <think> marker.", "a": {}}',
    ],
)
def test_mention_of_a_tag_is_left_alone(text):
    assert without_reasoning(text) == text


def test_flood_of_tags_takes_linear_time():
    started = time.process_time()
    for tail in ("", "</think>"):
        without_reasoning("a <think>" * 100_000 + tail)

    assert time.process_time() - started < 3


def test_answer_is_made_storable_or_refused():
    def finished(text):
        return finish(question(GPT), text, truncated=False, refused=False, version=None, usage=None)

    assert finished("a\ud800b \ud83d\ude00").text == "a\ufffdb \U0001f600"
    with pytest.raises(CallError, match="answer-too-long"):
        finished("x" * (limits.ANSWER_CHARS + 1))
    with pytest.raises(CallError, match="empty-reply"):
        finished("<think>Only this.</think>\n")


# Families and prices

FAMILIES = {
    "gpt": [GPT, "openai/o3", "codex/codex-mini", "ollama/gpt-oss:20b", "openai/ft:gpt-4.1:claude-fans:llama:1"],
    "claude": ["openrouter/anthropic/claude-x", "claude-code/opus[1m]", "openai/us.anthropic.claude-opus-5-v1:0"],
    "gemini": ["gemini/gemini-3-pro", "ollama/gemma3:4b"],
    "llama": ["openai/meta.llama3-70b-instruct-v1:0", "local/TinyLlama/TinyLlama-1.1B", "openai/qwen-fans/llama-4"],
    "mistral": ["ollama/mixtral:8x7b", "openrouter/mistralai/devstral-small"],
    "qwen": ["local/Qwen/Qwen2.5-0.5B-Instruct"],
    "smollm": ["local/HuggingFaceTB/SmolLM2-135M-Instruct"],
    "t5": ["local/google/flan-t5-base"],
    "phi": ["ollama/phi4"],
    None: ["openai/mystery", "ollama/dolphin", "local/opus-mt-en-de", "python/gpt:ask", "ollama/deepseek-r1-qwen-7b"],
}


@pytest.mark.parametrize(("expected", "names"), FAMILIES.items())
def test_family_comes_from_the_name(expected, names):
    assert {name: family(Model(id=name)) for name in names} == dict.fromkeys(names, expected)


def test_stated_family_agrees_with_what_names_give():
    stated = {"OpenAI": "gpt", "GPT-6": "gpt", " Anthropic": "claude", "Gemma": "gemini", "Ours": "ours"}

    assert {word: family(Model(id=CLAUDE, family=word)) for word in stated} == stated


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini", "openrouter"])
def test_cached_rates_agree_with_the_price_library_on_every_model(provider):
    [price_list] = [entry for entry in price_lists if entry.id == registry.PROVIDERS[provider].price_list]
    checked = 0
    for listing in price_list.models:
        model = Model(id=f"{provider}/{listing.id}")
        for tokens, batch in [(5000, False), (200_000, False), (200_001, True), (900_000, False)]:
            usage = Usage(input=tokens, output=700, cached=2000, cache_written=1000, reasoning=300)
            if (cost := prices.cost(model, usage, batch)) is None:
                continue
            theirs = genai_prices.Usage(
                input_tokens=tokens,
                output_tokens=700,
                cache_read_tokens=2000,
                cache_write_tokens=1000,
                output_reasoning_tokens=300,
            )
            context = {"processing": "batch"} if batch else None
            expected = genai_prices.calc_price(theirs, listing.id, provider_id=price_list.id, price_context=context)
            assert cost == pytest.approx(float(expected.total_price)), model.id
            for worst in (usage, replace(usage, cached=0, cache_written=tokens)):
                assert prices.cost(model, worst, batch) <= prices.ceiling(model, tokens, 700, batch) * (1 + 1e-12)
            checked += 1
    assert checked > 40


def test_unknown_cost_is_none_and_local_models_are_free():
    usage = Usage(100, 100)

    for name in ("openai/mystery", "python/bot:ask", "codex/gpt-6-luna", "claude-code/sonnet"):
        assert prices.cost(Model(id=name), usage) is prices.ceiling(Model(id=name), 100, 100) is None
    assert prices.cost(Model(id=GPT), None) is None
    assert prices.cost(Model(id="local/x"), None) == prices.ceiling(Model(id="ollama/x"), 100, 100) == 0


def test_stated_price_comes_first():
    model = Model(id=GPT, price=Price(input=2, output=10, cached_input=1))
    usage = Usage(input=3_000_000, output=1_000_000, cached=1_000_000)

    assert (prices.cost(model, usage), prices.cost(model, usage, batch=True)) == pytest.approx((15, 7.5))


def test_service_tier_changes_the_price():
    usage, priority = Usage(1000, 1000), Model(id=GPT, extra={"service_tier": "priority"})

    assert prices.cost(priority, usage) > prices.cost(Model(id=GPT), usage)


# The simulator itself, since other tests take its word


def test_simulator_follows_the_standard_model_reproducibly():
    def answers(text):
        with Simulator(World(effects={"Think": 0.4}, latency=0.001, latency_sigma=1)) as sim:
            return sorted(reply.text for reply in ask_all(sim.env, [question(GPT, text)] * 400))

    treated = answers("Think. Why?")
    qualities = [float(text[3 : text.index("]")]) for text in treated]
    with Simulator(World(position_bias=1)) as sim:
        verdicts = [json.loads(reply.text) for reply in ask_all(sim.env, [judging(CLAUDE, "Same.", "Same.")] * 400)]

    assert treated == answers("Think. Why?")
    assert (statistics.mean(qualities), statistics.stdev(qualities)) == pytest.approx((0.4, 1), abs=0.15)
    assert statistics.mean(v["a"]["quality"] - v["b"]["quality"] for v in verdicts) == pytest.approx(1.5, abs=0.2)


def test_simulator_rejects_what_the_services_reject(sim):
    bounded = strict(a={"type": "integer", "minimum": 1})

    assert ask(sim.env, question(CLAUDE, temperature=0.5)).reason == "bad-request"
    assert ask(sim.env, question(CLAUDE, schema=bounded)).reason == "bad-request"
    assert ask(sim.env, question(GPT, schema={**bounded, "required": []})).reason == "bad-request"
    assert ask(sim.env, question("openai/no-such-model")).reason == "bad-model"
    with pytest.raises(CallError, match="custom_id"):
        in_batches(sim.env, {"not:allowed": question(CLAUDE)})


def test_simulator_runs_as_a_process():
    command = [sys.executable, "-m", "tests.simulator", "--world", '{"rate_limit": 0.01}']
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            url = process.stdout.readline().strip()
            ask_all(environment(url), [question(GPT)] * 3)
            with build_opener(ProxyHandler({})).open(f"{url}/stats") as response:
                assert json.load(response)["calls"] == {"gpt-6-luna": {"200": 1, "429": 2}}
        finally:
            process.terminate()
