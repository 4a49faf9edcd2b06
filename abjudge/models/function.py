"""`python/module:function`: the user's own application as a model."""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from abjudge.errors import InputError
from abjudge.models.plain import error_line, flatten, in_daemon_thread, split_system
from abjudge.models.text import finish
from abjudge.models.types import DEFAULT_TIMEOUT, CallError, Message, Model, Provider, Reply, Request
from abjudge.models.usercode import activate, code_version, describe, load

__all__ = ["code_version", "connect", "load", "problems"]


def connect(model: Model, folder: Path, env: Mapping[str, str]) -> Provider:
    return _Function(model, folder.resolve(), env)


def problems(model: Model, folder: Path, env: Mapping[str, str]) -> list[str]:
    try:
        _Caller(load(model.name, folder))
    except InputError as error:
        return [f"{model.id}: {error_line(problem, env)}" for problem in error.problems]
    return []


class _Caller:
    """Fits a conversation to a function's parameters, so that no part of it is dropped."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        try:
            signature = inspect.signature(function)
        except ValueError:  # some functions written in C have none
            signature = inspect.signature(lambda question: None)
        self._parameters = signature.parameters
        first = next((p for p in self._parameters.values() if p.name not in ("system", "messages")), None)
        # Beside `messages`, a parameter with a default is an option of the application's, not the question.
        if first and "messages" in self._parameters and first.name != "question" and first.default is not first.empty:
            first = None
        self._question = first if first and first.kind is not first.VAR_KEYWORD else None
        args, kwargs = self.arguments([{"role": "user", "content": ""}])
        try:
            signature.bind(*args, **kwargs)
            usable = self._question is not None or "messages" in self._parameters
        except TypeError:
            usable = False
        if not usable:
            raise InputError(
                f"the function takes {signature}. It must take the question, or `messages`; it may also take "
                "`system`, and any other parameter needs a default."
            )

    def arguments(self, messages: Sequence[Message]) -> tuple[list[str], dict[str, object]]:
        named: dict[str, object] = {}
        if "system" in self._parameters:
            system, messages = split_system(messages)
            if system or self._parameters["system"].default is inspect.Parameter.empty:
                named["system"] = system
        if "messages" in self._parameters:
            named["messages"] = [dict(message) for message in messages]  # a copy, since applications append to it
            messages = messages[-1:]
        if self._question is None:
            return [], named
        if self._question.kind is self._question.KEYWORD_ONLY or next(iter(self._parameters)) != self._question.name:
            return [], {**named, self._question.name: flatten(messages)}
        return [flatten(messages)], named


class _Function:
    def __init__(self, model: Model, folder: Path, env: Mapping[str, str]) -> None:
        self._caller = _Caller(load(model.name, folder))
        self._folder, self._env = folder, env
        self._timeout = model.timeout or DEFAULT_TIMEOUT
        self._slots = asyncio.Semaphore(model.concurrency) if model.concurrency else nullcontext()

    async def call(self, request: Request) -> Reply:
        async with self._slots:
            activate(self._folder)
            try:
                async with asyncio.timeout(self._timeout):
                    text = await self._answer(request.messages)
            except TimeoutError:
                raise CallError("timeout", f"the function gave no answer in {self._timeout:g} s") from None
        if not text.strip():
            return Reply(text)  # from an application, silence is an answer and not a passing fault
        return finish(request, text, truncated=False, refused=False, version=None, usage=None)

    async def _answer(self, messages: Sequence[Message]) -> str:
        function = self._caller.function
        args, kwargs = self._caller.arguments(messages)
        try:
            if inspect.iscoroutinefunction(function):
                value = function(*args, **kwargs)
            else:
                value, error = await in_daemon_thread(lambda: function(*args, **kwargs))
                if error is not None:
                    raise error
            if inspect.isawaitable(value):
                value = await value
            if isinstance(value, dict | list):
                return json.dumps(value, ensure_ascii=False)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
            raise CallError("function-error", error_line(describe(error, self._folder), self._env)) from None
        if not isinstance(value, str):
            raise CallError("function-error", f"the function returned {type(value).__name__}, not a string")
        return value

    async def close(self) -> None:
        pass
