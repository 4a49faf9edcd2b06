"""The errors that users see. Each message says where, what is wrong and what to do."""

import difflib
from collections.abc import Iterable

_SHOWN = 20


class AbjudgeError(Exception):
    """Something the user can put right; the command line prints it without a traceback."""

    exit_code = 2


class InputError(AbjudgeError):
    """Bad input or set-up, with every problem that was found."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        rest = len(self.problems) - _SHOWN
        return "\n".join([*self.problems[:_SHOWN], *([f"... and {rest} more."] if rest > 0 else [])])


class StorageError(AbjudgeError):
    """The database could not be written. What it already holds is sound, and the run can be resumed."""

    exit_code = 3


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists some of them."""
    names = list(known)
    if near := difflib.get_close_matches(word, names, n=1):
        return f'Did you mean "{near[0]}"?'
    listed = ", ".join(f'"{name}"' for name in names[:_SHOWN])
    return f"Use one of: {listed}{', ...' if len(names) > _SHOWN else '.'}" if names else "There are none."


def missing_extra(feature: str, extra: str) -> InputError:
    return InputError(f'{feature} needs the "{extra}" extra. In a clone of abjudge, run: pip install ".[{extra}]"')
