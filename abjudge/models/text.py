"""From whatever a provider sent back to a Reply or a CallError, by the same rules for all of them."""

import re
from typing import Literal

from abjudge import limits
from abjudge.models.types import CallError, Quota, Reply, Request, Usage

_OPEN, _CLOSE = "<think>", "</think>"
# Code is matched too, so that a tag inside it is stepped over.
_CODE_OR_TAG = re.compile(r"```.*?```|`[^`\n]*`|</?think>(?! tags?\b)", re.DOTALL)
_ENDS_LINE = re.compile(r"[ \t\r]*\n")


def without_reasoning(text: str) -> str:
    """The text less its <think> blocks. A tag in code, or named in the middle of a sentence, stays.

    Servers also send only the closing tag (their template wrote the opening one) or only the opening tag (the model
    was cut off). Text that holds no reasoning comes back untouched.
    """
    if "think>" not in text:
        return text
    kept: list[str] = []
    start = position = 0
    closing, opened = text.find(_CLOSE), False
    while found := _CODE_OR_TAG.search(text, position):
        at, position = found.span()
        if found[0] == _OPEN:
            opened = True
            if 0 <= closing < position:
                closing = text.find(_CLOSE, position)
            # In the middle of a line it is only a mention, unless it hides JSON that could pass for a verdict.
            if _starts_line(text, at, start) or _holds_json(text, position, closing):
                kept.append(text[start:at])
                start = position = closing + len(_CLOSE) if closing >= 0 else len(text)
        elif found[0] == _CLOSE and not opened and _ends_reasoning(text, at, position):
            start, opened = position, True
    return "".join([*kept, text[start:]]).strip() if start else text


def _starts_line(text: str, at: int, start: int) -> bool:
    while at > start and text[at - 1] in " \t":
        at -= 1
    return at == start or text[at - 1] == "\n"


def _holds_json(text: str, start: int, closing: int) -> bool:
    following = text.find(_OPEN, start)
    return closing >= 0 and not 0 <= following < closing and "{" in text[start:closing]


def _ends_reasoning(text: str, at: int, end: int) -> bool:
    set_off_like_a_word = at > 0 and text[at - 1] in " \"'(“‘*"
    return not set_off_like_a_word or _starts_line(text, at, 0) or bool(_ENDS_LINE.match(text, end))


def storable(text: str) -> str:
    """The text with its lone surrogates replaced: JSON can carry them, but UTF-8, and so SQLite, cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def finish(
    request: Request,
    text: str,
    *,
    truncated: bool,
    refused: bool,
    version: str | None,
    usage: Usage | None,
    quota: Quota | None = None,
) -> Reply:
    """The answer in a provider's raw outcome. Raises CallError, with the billed usage, where there is none."""
    text = without_reasoning(text)
    blank = not text or text.isspace()
    stop: Literal["complete", "cut-off", "refusal"] = "refusal" if refused else "cut-off" if truncated else "complete"
    if refused and blank:
        raise CallError("content-filter", "the provider refused, with no text", usage=usage)
    if stop == "cut-off" and blank:
        raise CallError("truncated", "the output cap was reached before the answer began", usage=usage)
    if stop == "cut-off" and request.model.max_tokens is None:
        raise CallError("truncated", "the answer was cut off by a cap other than max_tokens", usage=usage)
    if blank:
        raise CallError("empty-reply", "the reply held no answer", usage=usage)
    if len(text) > limits.ANSWER_CHARS:
        raise CallError("answer-too-long", f"{len(text):,} characters, over {limits.ANSWER_CHARS:,}", usage=usage)
    return Reply(storable(text), stop, version and storable(version), usage, quota)
