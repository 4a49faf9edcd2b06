"""Shared by the providers that run on this machine: they take a plain prompt, block, and fail in free text."""

import asyncio
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TypeVar

from abjudge.models.text import storable
from abjudge.models.types import Message

T = TypeVar("T")

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/@]+@")
_SHORTEST_SECRET = 6  # anything shorter is a setting, such as TOKENIZERS_PARALLELISM=false
_LINE_CHARS = 500


def split_system(messages: Sequence[Message]) -> tuple[str, Sequence[Message]]:
    """The system prompt, or "", and the turns after it."""
    return (messages[0]["content"], messages[1:]) if messages and messages[0]["role"] == "system" else ("", messages)


def transcript(turns: Sequence[Message]) -> str:
    """A conversation as one prompt. A single turn is left as it is."""
    if len(turns) == 1:
        return turns[0]["content"]
    return "\n\n".join(f"{turn['role'].capitalize()}: {turn['content']}" for turn in turns)


def flatten(messages: Sequence[Message]) -> str:
    """The system prompt, a blank line and the conversation, for a model that takes nothing but one prompt."""
    system, turns = split_system(messages)
    return "\n\n".join(filter(None, [system, transcript(turns)]))


def error_line(text: str, env: Mapping[str, str]) -> str:
    """Someone else's error text as one short line that is safe to store: the environment's secrets are hidden."""
    secrets = [value.strip() for name, value in env.items() if _SECRET_NAME.search(name)]
    text = " ".join(text.split())
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(" ".join(secret.split()), "[hidden]")
    line = storable(_URL_PASSWORD.sub(r"\1[hidden]@", text))
    return line if len(line) <= _LINE_CHARS else f"{line[:_LINE_CHARS]}..."


async def in_daemon_thread(work: Callable[[], T]) -> tuple[T | None, BaseException | None]:
    """The work's value, or what it raised. An executor's threads are joined at exit, so one that hung would hang us."""
    outcome: Future[tuple[T | None, BaseException | None]] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result((work(), None))
        except BaseException as error:  # returned as a value, since a future cannot carry StopIteration
            outcome.set_result((None, error))

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
