"""Checks on an answer that need no model."""

import json
import re
import unicodedata
from collections.abc import Iterator

from abjudge import limits
from abjudge.errors import InputError
from abjudge.experiment.task import Checks

_CURLY_SINGLE = re.compile("[‘’‚‛ʼ]")
_CURLY_DOUBLE = re.compile("[“”„‟]")
_FENCE = "```"
_BULLET = re.compile(
    r"[\s>]*(?:"
    r"[-*+–]\s(?![-*\s]*$)"  # but not a rule, "* * *"
    r"|[•◦▪‣●・]"
    r"|(?:\*\*|#+ )?\(?\d{1,3}(?:[.)](?:\*\*)?\s|[、）]|．(?!\d))"
    r"|\(?[a-z]\)\s"
    r")"
)
# Chinese and Japanese have no spaces, and word processors count each character. In the scripts of South-East Asia
# a word is about five characters.
_BY_CHARACTER = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
_UNSPACED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = rf"[{_BY_CHARACTER}]|[{_UNSPACED}]{{1,5}}|[\p{{L}}\p{{N}}][^\s—{_BY_CHARACTER}{_UNSPACED}]*"


def failures(answer: str, checks: Checks, refusal: str | None) -> list[str]:
    """A one-line reason for each check that the answer fails, starting with the check's name and a colon.

    Raises InputError where a pattern runs past its time limit, which is neither a pass nor a fail.
    """
    folded = _fold(answer) if checks.must or checks.must_not or checks.refuse is not None else ""
    reasons = []
    if missing := [text for text in checks.must if _fold(text) not in folded]:
        reasons.append(f"must: does not say {_quoted(*missing)}")
    if present := [text for text in checks.must_not if _fold(text) in folded]:
        reasons.append(f"must_not: says {_quoted(*present)}")
    if checks.json_keys and (reason := _json_failure(answer, checks.json_keys)):
        reasons.append(f"json_keys: {reason}")
    if unmatched := [pattern for pattern in checks.regex if not _matches(pattern, answer)]:
        reasons.append(f"regex: does not match {_quoted(*unmatched)}")
    if checks.equals is not None and _exact(answer) != _exact(checks.equals):
        reasons.append(f"equals: is {_quoted(answer.strip())}, not {_quoted(checks.equals)}")
    if checks.max_words is not None and (words := _count_words(answer)) > checks.max_words:
        reasons.append(f"max_words: has {words}, and the most allowed is {checks.max_words}")
    if checks.max_bullets is not None and (bullets := _count_bullets(answer)) > checks.max_bullets:
        reasons.append(f"max_bullets: has {bullets}, and the most allowed is {checks.max_bullets}")
    if checks.refuse is not None:
        if not (refusal and refusal.strip()):
            raise InputError('The "refuse" check needs the exact sentence. Set refusal = "..." in the experiment file.')
        refused = _fold(refusal).strip() in folded
        if checks.refuse and not refused:
            reasons.append(f"refuse: should have refused with {_quoted(refusal)}")
        elif refused and not checks.refuse:
            reasons.append("refuse: refused a fair question")
    return reasons


def _fold(text: str) -> str:
    """Text less the differences that a reader passes over: case, Unicode form, curly quotes and line wrapping."""
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    text = text.replace("i\u0307", "i")  # Turkish İ folds to i with a second dot
    return re.sub(r"\s{2,}|[^\S ]", " ", _CURLY_DOUBLE.sub('"', _CURLY_SINGLE.sub("'", text)))


def _exact(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def _quoted(*texts: str) -> str:
    shown = (" ".join(text[:80].splitlines()) + ("..." if len(text) > 80 else "") for text in texts)
    return ", ".join(f'"{text}"' for text in shown)


def _json_failure(answer: str, keys: tuple[str, ...]) -> str | None:
    for candidate in _json_candidates(answer):
        try:
            value = json.loads(candidate, parse_int=float)  # int() refuses very long numbers
        except (ValueError, RecursionError):
            continue
        if not isinstance(value, dict):
            kind = {list: "a list", str: "a string", float: "a number"}.get(type(value)) or json.dumps(value)
            return f"the JSON is {kind}, not an object"
        missing = [key for key in keys if key not in value]
        return f"the JSON has no {_quoted(*missing)}" if missing else None
    return "is not valid JSON"


def _json_candidates(answer: str) -> Iterator[str]:
    yield answer
    parts = answer.split(_FENCE)
    # First from the first fence to the last, since a string in the JSON may hold a fence of its own.
    for block in (_FENCE.join(parts[1:-1]), *parts[1::2]):
        yield re.sub(r"^\s*json[c5]?", "", block.strip("`"), flags=re.IGNORECASE)


def _matches(pattern: str, answer: str) -> bool:
    import regex

    try:
        return regex.search(pattern, answer, timeout=limits.REGEX_SECONDS) is not None
    except (TimeoutError, MemoryError):
        raise InputError(
            f"The regex {_quoted(pattern)} ran past the limit of {limits.REGEX_SECONDS:g} s on an answer. "
            "Simplify it: a repeat inside a repeat, as in (a+)+, is the usual cause."
        ) from None


def _count_words(answer: str) -> int:
    import regex

    return len(regex.findall(_WORD, answer))


def _count_bullets(answer: str) -> int:
    count, in_code = 0, False
    for line in answer.splitlines():
        if line.lstrip().startswith(_FENCE) and line.count(_FENCE) == 1:
            in_code = not in_code
        elif not in_code and _BULLET.match(line):
            count += 1
    return count
