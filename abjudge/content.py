"""Names for things by their content, and the folder of content that ships with the package."""

import hashlib
import json
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel holds tasks/, rubrics/ and examples/ inside the package; a clone has them beside it.
BUILTIN = _PACKAGE / "builtin" if (_PACKAGE / "builtin").is_dir() else _PACKAGE.parent

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(*parts: object, length: int = 12) -> str:
    """A stable hexadecimal hash of JSON-like values."""
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:length]
