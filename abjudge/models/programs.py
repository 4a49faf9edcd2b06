"""`codex/NAME` and `claude-code/NAME`: a subscription's command-line program, one process a call."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abjudge.models.plain import error_line, split_system, transcript
from abjudge.models.text import finish, storable
from abjudge.models.types import DEFAULT_TIMEOUT, CallError, Model, Provider, Reply, Request, Usage

Event = dict[str, Any]

# An arm with no system prompt would otherwise get the program's own, which is about writing code.
NEUTRAL_SYSTEM = "You are a helpful assistant."
_PROCESSES = 100
_POLL_SECONDS = 0.02
_UNSUPPORTED = ("temperature", "max_tokens", "extra", "base_url", "api_key_env")
# Any of these can switch the program from the subscription to a billed API.
_BILLING_VARIABLE = re.compile(
    r"(ANTHROPIC|OPENAI|AZURE_OPENAI)_.*|.*_(API_KEY|BASE_URL)|CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY)", re.IGNORECASE
)
# The programs fail in prose. The first match decides.
_REASONS = {
    "usage-limit": r"hit your .{0,40}limit|(?<!not your )usage.limit|(hour|weekly|session) limit|out of extra usage",
    "credit": r"credit balance|out of credits|quota exceeded|insufficient.quota",
    "bad-key": r"not (logged|signed) in|/login|codex login|(log|sign) in again|unauthori[sz]ed|authenticat"
    r"|invalid api key|token (has )?expired|(status|error):? 40[13]\b",
    "prompt-too-long": r"prompt is too long|context.(window|length)|(status|error):? 413\b",
    "truncated": r"output token maximum",
    "content-filter": r"usage polic|content.(filter|polic)",
    "rate-limit": r"rate.?limit|too many requests|overloaded|at capacity|(status|error):? [45]29\b",
    "bad-model": r"model.{0,80}(not (found|supported|exist))|(unknown|invalid) model|(status|error):? 404\b",
    "bad-request": r"unknown option|unexpected argument|invalid.request|(status|error):? 400\b",
    "connection": r"connect|network",
}


class _Failed(Exception):
    """The program's own account of a call that failed."""


def _claude_arguments(request: Request, system: Path, schema: Path | None) -> list[str]:
    return [
        *("-p", "--output-format", "json", "--model", request.model.name, "--system-prompt-file", str(system)),
        *("--tools", "", "--safe-mode", "--strict-mcp-config", "--no-session-persistence"),
        *(("--json-schema", json.dumps(request.schema)) if schema else ()),
    ]


def _claude_reply(request: Request, events: list[Event]) -> Reply | None:
    if not (result := _last(events, "result")):
        return None
    stop = result.get("stop_reason")
    usage = None
    if counts := result.get("usage"):
        fresh, output, cached, written = _counts(counts, "input", "output", "cache_read_input", "cache_creation_input")
        usage = Usage(fresh + cached + written, output, cached, written)
    if result.get("is_error") or result.get("subtype", "success") != "success":
        if stop != "refusal":
            words = result.get("result") or "; ".join(map(str, result.get("errors") or [])) or result.get("subtype")
            raise _Failed(f"{words} (status {status})" if (status := result.get("api_error_status")) else words)
        text = ""  # the result is the program's notice, not the model's words
    elif result.get("structured_output") is not None:
        text = json.dumps(result["structured_output"], ensure_ascii=False)
    else:
        text = result.get("result") or ""
    # The program may also use a small model for its own chores.
    used = result.get("modelUsage") or {}
    version = max(used, key=lambda name: (request.model.name in name, used[name].get("outputTokens", 0)), default=None)
    truncated = stop in ("max_tokens", "model_context_window_exceeded")
    return finish(request, text, truncated=truncated, refused=stop == "refusal", version=version, usage=usage)


def _codex_arguments(request: Request, system: Path, schema: Path | None) -> list[str]:
    settings = (
        f"model_instructions_file={json.dumps(str(system), ensure_ascii=False)}",
        "project_doc_max_bytes=0",
        "features.shell_tool=false",
        'web_search="disabled"',
        "skills.include_instructions=false",
    )
    return [
        *("exec", "--json", "--ephemeral", "--skip-git-repo-check", "--ignore-user-config", "--ignore-rules"),
        *("--sandbox", "read-only", "-m", request.model.name),
        *(word for setting in settings for word in ("-c", setting)),
        *(("--output-schema", str(schema)) if schema else ()),
        "-",
    ]


def _codex_reply(request: Request, events: list[Event]) -> Reply | None:
    if failed := _last(events, "turn.failed"):
        raise _Failed(failed["error"]["message"])
    if not (completed := _last(events, "turn.completed")):
        # Before a completed turn, an error event is only a reconnection.
        if error := _last(events, "error"):
            raise _Failed(error["message"])
        return None
    items = [event["item"] for event in events if event.get("type") == "item.completed"]
    usage = None
    if counts := completed.get("usage"):
        read, output, cached, reasoning = _counts(counts, "input", "output", "cached_input", "reasoning_output")
        usage = Usage(read, output, cached, reasoning=reasoning)
    text = _last(items, "agent_message").get("text") or ""
    return finish(request, text, truncated=False, refused=False, version=None, usage=usage)


def _last(events: list[Event], kind: str) -> Event:
    return next((event for event in reversed(events) if event.get("type") == kind), {})


def _counts(usage: Event, *names: str) -> list[int]:
    return [int(usage.get(f"{name}_tokens") or 0) for name in names]


@dataclass(frozen=True, kw_only=True)
class _Program:
    command: str
    login: str
    offered: str  # the model that `init` suggests
    arguments: Callable[[Request, Path, Path | None], list[str]]
    reply: Callable[[Request, list[Event]], Reply | None]  # None: the output tells of neither answer nor failure

    def find(self, env: Mapping[str, str]) -> str | None:
        found = shutil.which(self.command, path=env.get("PATH", ""))
        return found and str(Path(found).absolute())


_PROGRAMS = {
    "codex": _Program(
        command="codex", login="codex login", offered="gpt-6.2-sol", arguments=_codex_arguments, reply=_codex_reply
    ),
    "claude-code": _Program(
        command="claude", login="claude /login", offered="sonnet", arguments=_claude_arguments, reply=_claude_reply
    ),
}


def installed(env: Mapping[str, str]) -> list[str]:
    """A model id for each program on the PATH. Runs nothing."""
    return [f"{provider}/{program.offered}" for provider, program in _PROGRAMS.items() if program.find(env)]


def problems(model: Model, folder: Path, env: Mapping[str, str]) -> list[str]:
    program = _PROGRAMS[model.provider]
    found = [
        f'{model.id}: the {program.command} program cannot be given "{setting}". Remove that setting.'
        for setting in _UNSUPPORTED
        if getattr(model, setting) is not None
    ]
    if not program.find(env):
        found.append(f'{model.id}: "{program.command}" is not on the PATH. Install it, then run: {program.login}')
    if model.provider == "codex":
        found += [
            f"{model.id}: codex would add {file} to every call, the control arm's too. Move that file aside, or set "
            "CODEX_HOME to a new, empty folder and run: codex login"
            for file in (_codex_home(env) / "AGENTS.override.md", _codex_home(env) / "AGENTS.md")
            if file.is_file() and file.stat().st_size
        ]
    return found


def _codex_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME") or "~", ".codex")).expanduser().absolute()


def connect(model: Model, folder: Path, env: Mapping[str, str]) -> Provider:
    return _Subscription(model, env)


class _Subscription:
    def __init__(self, model: Model, env: Mapping[str, str]) -> None:
        self._program = _PROGRAMS[model.provider]
        self._executable = self._program.find(env)
        self._env = env
        self._child_env = {name: value for name, value in env.items() if not _BILLING_VARIABLE.fullmatch(name)}
        if env.get("CODEX_HOME"):
            self._child_env["CODEX_HOME"] = str(_codex_home(env))  # the child starts in another folder
        self._timeout = model.timeout or DEFAULT_TIMEOUT
        self._slots = asyncio.Semaphore(model.concurrency or _PROCESSES)

    async def call(self, request: Request) -> Reply:
        async with self._slots:
            try:
                with tempfile.TemporaryDirectory(prefix="abjudge-", ignore_cleanup_errors=True) as scratch:
                    code, stdout, stderr = await self._run(request, Path(scratch))
            except TimeoutError:
                raise CallError("timeout", f"{self._program.command} gave no answer in {self._timeout:g} s") from None
            except OSError as error:
                raise CallError("connection", f"{self._program.command} could not be started: {error}") from None
        try:
            if reply := self._program.reply(request, _events(stdout)):
                return reply
        except _Failed as failure:
            raise self._error(str(failure), "error-body") from None
        except (KeyError, TypeError, AttributeError, ValueError):
            raise CallError("unreadable", error_line(f"unexpected output: {stdout}", self._env)) from None
        # Events may hold part of an answer, whose words must not be read as an error's.
        prose = [line for line in stdout.splitlines() if not line.lstrip().startswith(("{", "["))]
        words = " ".join([*prose[-3:], *stderr.strip().splitlines()[-10:]]).strip()
        raise self._error(words or f"no result, exit code {code}", "server-error" if code else "empty-reply")

    async def _run(self, request: Request, scratch: Path) -> tuple[int, str, str]:
        if self._executable is None:
            raise CallError("bad-model", f'"{self._program.command}" is not on the PATH')
        system, turns = split_system(request.messages)
        system_file = _write(scratch / "system.md", system or NEUTRAL_SYSTEM)
        schema_file = _write(scratch / "schema.json", json.dumps(request.schema)) if request.schema else None
        command = [self._executable, *self._program.arguments(request, system_file, schema_file)]
        async with asyncio.timeout(self._timeout):
            return await _run_alone(command, transcript(turns), self._child_env, scratch)

    def _error(self, words: str, otherwise: str) -> CallError:
        reason = next((reason for reason, sign in _REASONS.items() if re.search(sign, words, re.IGNORECASE)), otherwise)
        detail = error_line(words, self._env)
        return CallError(reason, f"{detail} (run: {self._program.login})" if reason == "bad-key" else detail)

    async def close(self) -> None:
        pass


async def _run_alone(command: list[str], prompt: str, env: Mapping[str, str], scratch: Path) -> tuple[int, str, str]:
    """Run in an empty folder and a process group of its own, which is killed however this ends.

    The streams are files: a pipe would stay open for as long as any helper that the program left behind.
    """
    work, out, err = scratch / "work", scratch / "stdout", scratch / "stderr"
    work.mkdir()
    with _write(scratch / "stdin", prompt).open("rb") as stdin, out.open("wb") as stdout, err.open("wb") as stderr:
        process = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=work,
            env={**env, "PWD": str(work)},
            start_new_session=True,
        )
    try:
        while process.poll() is None:
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
    return process.returncode, out.read_text("utf-8", "replace"), err.read_text("utf-8", "replace")


def _write(file: Path, text: str) -> Path:
    file.write_bytes(storable(text).encode())
    return file


def _events(stdout: str) -> list[Event]:
    """The objects in one JSON document, or in JSON lines with other lines between them."""
    values: list[Any] = []
    try:
        whole = json.loads(stdout)
        values = whole if isinstance(whole, list) else [whole]
    except ValueError:
        for line in stdout.split("\n"):  # splitlines would also split at U+2028 inside a string
            with suppress(ValueError):
                values.append(json.loads(line))
    return [value for value in values if isinstance(value, dict)]
