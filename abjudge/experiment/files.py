"""A user's file as bytes, text or TOML, or else a message that says why not."""

import gzip
import re
import tomllib
import zlib
from pathlib import Path
from typing import Any

from abjudge import limits
from abjudge.errors import InputError

TOO_DEEP = f"values are nested more than {limits.NESTING} deep. Flatten them."
TOO_LARGE = f"is larger than the limit of {limits.FILE_BYTES // 1_000_000} MB. Split it into several files."
_SAVE_AS_UTF8 = 'Save it as UTF-8 (in Excel, "CSV UTF-8"; in Notepad, Encoding: UTF-8).'

# A sign of a usual slip in the line that failed, and its fix. The first that matches is given.
_TOML_HINTS = (
    (r"^\s*```", "Delete the ``` lines."),
    (r"[“”‘’„]", 'Replace curly quotes with straight ones (").'),
    (r"\\", "Write a path with / in place of \\, or put the text in 'single quotes'."),
    (r"[\xa0\u200b\u3000]", "Replace the non-breaking or invisible space with an ordinary one."),
    (r"^\s*[\w-]+\s*:", "Write key = value, with = in place of the colon."),
    (r"=\s*(True|False|TRUE|FALSE|[Yy]es|[Nn]o)\s*$", "Write true or false, in lower case."),
    (r"=\s*-?\d+,\d", "Write a number with a decimal point, and no commas."),
    (r"=\s*\[?\s*(?!true|false)[^\W\d]", 'Put text in "quotes".'),
    (r'^[^"]*"[^"]*$', 'Close the quote; text of several lines goes between """ and """.'),
)


def read_bytes(path: Path) -> bytes:
    """The file's content, decompressed where its name ends in .gz."""
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise InputError(f"{path} {TOO_LARGE}")
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the name and the folder.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: not a whole gzip file. Compress it again, or take .gz off its name.") from None
    except OSError as error:
        if isinstance(error, IsADirectoryError):
            raise InputError(f"{path} is a folder. Name a file in it.") from None
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check its path and permissions.") from None
    if len(data) > limits.FILE_BYTES:
        raise InputError(f"{path} {TOO_LARGE}")
    return data


def read_text(path: Path) -> str:
    """UTF-8 text, with no byte-order mark and with every line ended by \\n."""
    data = read_bytes(path)
    # UTF-16 of plain letters is valid UTF-8, so decoding alone would let it through.
    if b"\0" in data:
        raise InputError(f"{path}: holds NUL bytes, so it is UTF-16 or is not text. {_SAVE_AS_UTF8}")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the encoding is not UTF-8. {_SAVE_AS_UTF8}") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise InputError(_toml_problem(path, text, str(error))) from None
    except RecursionError:
        raise InputError(f"{path}: {TOO_DEEP}") from None
    if problem := flaw(document):
        raise InputError(f"{path}: {problem}")
    return document


def _toml_problem(path: Path, text: str, message: str) -> str:
    where = re.search(r" \(at line (\d+), column \d+\)", message)
    if not where:
        return f"{path}: not valid TOML: {message}. Look for a quote or a bracket that is never closed."
    line = text.split("\n")[int(where[1]) - 1]
    if re.search("overwrite|twice", message):
        hint = "Give each key and each [table] once."
    else:
        hint = next((fix for sign, fix in _TOML_HINTS if re.search(sign, line)), "Check it and the line above.")
    # The line itself is not quoted: it could hold a key.
    return f"{path}, line {where[1]}: not valid TOML: {message[: where.start()]}. {hint}"


def flaw(values: dict[str, Any] | list[Any], depth: int = 1) -> str | None:
    """What makes parsed values unfit to use: nesting or text past its limit, or text that cannot be stored."""
    if depth > limits.NESTING:
        return TOO_DEEP
    for value in (*values, *values.values()) if isinstance(values, dict) else values:
        if isinstance(value, str):
            if len(value) > limits.CELL_CHARS:
                return f"a value is longer than the limit of {limits.CELL_CHARS:,} characters. Shorten it."
            try:
                value.encode()
            except UnicodeEncodeError as error:
                return f"{value[error.start]!a} is half of a character (a lone surrogate). Complete it or remove it."
        elif isinstance(value, dict | list) and (problem := flaw(value, depth + 1)):
            return problem
    return None
