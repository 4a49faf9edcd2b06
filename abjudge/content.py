"""Content: naming it by its hash, writing it whole, and finding what ships with the package."""

import hashlib
import json
import secrets
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel holds tasks/, rubrics/ and examples/ inside the package; a clone has them beside it.
BUILTIN = _PACKAGE / "builtin" if (_PACKAGE / "builtin").is_dir() else _PACKAGE.parent

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str).encode


def digest(*parts: object, length: int = 12) -> str:
    """A stable hexadecimal hash of JSON-like values."""
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:length]


def write_whole(path: Path, parts: Iterable[str]) -> Path:
    """Write a text file, so that a reader or a crash finds the old one or the new, never half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.writelines(parts)
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
