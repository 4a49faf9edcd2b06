"""The part of an arm's prompt that is under test, and its sections."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from abjudge.errors import InputError
from abjudge.experiment.arms import Arm
from abjudge.experiment.template import variables

Split = Literal["headings", "paragraphs", "sentences"]
_ENOUGH = 3  # sections, below which a finer split is tried
_FENCE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
# Each matches the space that ends a section.
_BREAKS = {
    "headings": re.compile(r"\n+(?=#{1,6} )"),
    "paragraphs": re.compile(r"\n[ \t]*\n\s*"),
    "sentences": re.compile(r"\n\s*|(?<=[.!?])(?<!\d\.)(?<!e\.g\.)(?<!i\.e\.)[ \t]+(?![a-z])|(?<=[。！？])\s*"),
}
_HEADING_ALONE = re.compile(r"(?:#{1,6} [^\n]*+\s*+)+")


def slot_of(arm: Arm, control: Arm) -> str | None:
    """Which of system, prepend and template holds the arm's prompt: the longest that is not the control's too."""
    own = [slot for slot in ("system", "prepend", "template") if getattr(arm, slot) not in ("", getattr(control, slot))]
    return max(own, key=lambda slot: len(getattr(arm, slot)), default=None)


@dataclass(frozen=True)
class Sections:
    texts: list[str]  # joined, they are the prompt
    pinned: frozenset[int]

    @staticmethod
    def of(prompt: str, pins: Iterable[str] = (), split: Split | None = None) -> "Sections":
        """Sections at the coarsest breaks that give enough. One with a variable, or with a pin's words, is pinned."""
        texts = [prompt]
        for level in [split] if split else _BREAKS:
            if len(texts := _split(prompt, _BREAKS[level])) >= _ENOUGH:
                break
        pinned = {number for number, text in enumerate(texts) if variables(text)}
        for pin in pins:
            words = " ".join(pin.casefold().split())
            if not (found := {n for n, text in enumerate(texts) if words in " ".join(text.casefold().split())}):
                raise InputError(f'No section of the prompt holds "{pin}". Pin a few words from within one section.')
            pinned |= found
        return Sections(texts, frozenset(pinned))

    def joined(self, kept: Iterable[int]) -> str:
        return "".join(self.texts[number] for number in sorted(kept)).strip()


def _split(prompt: str, breaks: re.Pattern[str]) -> list[str]:
    code = [range(*found.span()) for found in _FENCE.finditer(prompt)]
    texts, start = [], 0
    for found in breaks.finditer(prompt):
        text = prompt[start : found.end()]
        # A heading goes with what follows it, and a code block stays whole.
        if text.strip() and not _HEADING_ALONE.fullmatch(text) and not any(found.start() in block for block in code):
            texts.append(text)
            start = found.end()
    return [*texts, prompt[start:]] if prompt[start:] else texts
