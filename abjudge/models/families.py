"""Which models are kin. Judges favour their own family's writing, so they never grade it."""

import re
from functools import cache

from abjudge.models.types import Model

# Each pattern must match whole words of a name, where a digit also ends a word ("qwen2.5", "llama3").
_NAMES = {
    "gpt": r"(chat)?gpt(?![-_]?(j|neox?|4all)\b)|^o[1-9]|codex|davinci|babbage",
    "claude": r"claude|^(sonnet|opus|opusplan|haiku)(?=$|[-\[ ]?\d)",
    "gemini": r"gemini|(code|med|pali|shield|recurrent)?gemma",
    "llama": r"(code|tiny)?llama",
    "mistral": r"(mi[sx]|mini[sx]|code[sx]|dev[sx]|magi[sx]|pix|vox)tral",
    "qwen": r"(code)?qwen|qwq|qvq",
    "deepseek": r"deepseek",
    "grok": r"grok",
    "phi": r"phi",
    "smollm": r"smollm",
    "t5": r"(m|by)?t5",
    "command": r"command[-_]?[ra]|aya",
    "nova": r"^(\w+\.)?(amazon\.)?nova",
    "kimi": r"kimi",
    "glm": r"(chat)?glm",
    "minimax": r"minimax",
    "granite": r"granite",
    "olmo": r"olmoe?",
    "falcon": r"falcon",
}
_MAKERS = {
    "openai": "gpt",
    "anthropic": "claude",
    "google": "gemini",
    "meta": "llama",
    "mistralai": "mistral",
    "alibaba": "qwen",
    "xai": "grok",
    "x-ai": "grok",
    "microsoft": "phi",
    "cohere": "command",
    "amazon": "nova",
    "moonshot": "kimi",
    "ibm": "granite",
}


def family(model: Model) -> str | None:
    """The model's family, in lower case, from its `family` setting or else its name. None if the name does not tell."""
    if stated := (model.family or "").strip().lower():
        return _MAKERS.get(stated) or _named(stated) or stated
    if model.provider == "python":
        return None
    name = model.name.lower()
    if name.startswith("ft:"):  # ft:BASE:OWNER:SUFFIX:ID, where the owner chose all but the base
        name = name.split(":")[1]
    # What comes before the last slash is a publisher or a folder, which may hold anyone's models.
    return _named(name.rstrip("/").rpartition("/")[2])


@cache
def _named(name: str) -> str | None:
    found = [family for family, words in _NAMES.items() if re.search(rf"(?<![a-z])({words})(?![a-z])", name)]
    return found[0] if len(found) == 1 else None
