"""The OpenAI provider against llama.cpp's server, which no one here wrote. Opt-in: see docs/local-models.md."""

import asyncio
import http.client
import json
import os
import socket
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from abjudge.models import registry
from abjudge.models.types import CallError, Model, Request

SERVER, GGUF = os.environ.get("ABJUDGE_TEST_LLAMA_SERVER"), os.environ.get("ABJUDGE_TEST_GGUF")
pytestmark = pytest.mark.skipif(not (SERVER and GGUF), reason="set ABJUDGE_TEST_LLAMA_SERVER and ABJUDGE_TEST_GGUF")
KEY = "dummy-key"


def healthy(port):
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=1)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200


@pytest.fixture(scope="module")
def ask():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} --alias small -c 2048 -t 2 --jinja"
    server = subprocess.Popen([SERVER, "-m", GGUF, *options.split()], env={})

    async def call(text, schema=None, key=KEY, **settings):
        model = Model(id="openai/small", base_url=f"http://127.0.0.1:{port}/v1", temperature=0, **settings)
        provider = registry.connect(model, Path(), {"OPENAI_API_KEY": key})
        try:
            return await provider.call(Request(model, [{"role": "user", "content": text}], schema))
        except CallError as error:
            return error
        finally:
            await provider.close()

    try:
        deadline = time.monotonic() + 60
        while not healthy(port):
            assert server.poll() is None and time.monotonic() < deadline, "the server did not start"
            time.sleep(0.1)
        yield lambda *arguments, **options: asyncio.run(call(*arguments, **options))
    finally:
        server.kill()
        server.wait()


def test_an_answer_comes_with_its_usage_and_model(ask):
    reply = ask("What is the capital of France? Answer in one sentence.")

    assert "Paris" in reply.text
    assert (reply.stop, reply.version) == ("complete", "small")
    assert reply.usage.input > 10 and reply.usage.output > 0


def test_a_schema_is_enforced(ask):
    score = {"type": "integer", "enum": [1, 2, 3]}
    schema = {"type": "object", "properties": {"score": score}, "required": ["score"], "additionalProperties": False}

    assert json.loads(ask("Tell me about Paris.", schema).text)["score"] in score["enum"]


def test_a_wrong_key_is_named_and_not_repeated(ask):
    error = ask("Hello", key="wrong-dummy")

    assert error.reason == "bad-key" and "wrong-dummy" not in error.detail


def test_the_users_own_cap_gives_a_cut_off_answer(ask):
    reply = ask("Write a long story.", max_tokens=5)

    assert (reply.stop, reply.usage.output) == ("cut-off", 5)


def test_a_prompt_that_is_too_long_fails_alone(ask):
    assert ask("word " * 5000).reason == "prompt-too-long"
