"""`{{variables}}`, filled in one pass, so that a value is never read as a template."""

import re
from collections.abc import Callable

_VARIABLE = re.compile(r"(\\?)\{\{ *(\w(?:[\w .-]{0,80}\w)?) *\}\}")


def variables(*texts: str) -> list[str]:
    return list(dict.fromkeys(name for text in texts for escaped, name in _VARIABLE.findall(text) if not escaped))


def fill(text: str, value: Callable[[str], str]) -> str:
    r"""`text` with each variable replaced. `\{{name}}` stands for the literal `{{name}}`."""
    if "{{" not in text:
        return text
    return _VARIABLE.sub(lambda found: found[0][1:] if found[1] else value(found[2]), text)
