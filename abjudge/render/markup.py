"""Making HTML in which whatever a task or a model wrote stays text."""

import base64
import difflib
import hashlib
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup, escape

from abjudge.analysis import words

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

TEMPLATES = Path(__file__).with_name("templates")
_SYNTAX = re.compile(r"[*`#|~]|(?<!\w)_|^ *(?:[-+>=]|\d+[.)] )", re.MULTILINE)
_COMMAND = re.compile(r"(?<=: )(abjudge [a-z].*)")
_FINE_DIFF, _COARSE_DIFF = 500, 2000  # tokens: difflib takes quadratic time


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… [{len(text) - most:,} more characters]"


def advice(text: str) -> Markup:
    """A message, with the command that it ends in set as code."""
    said, *command = _COMMAND.split(text, maxsplit=1)
    return Markup("{}<code>{}</code>{}").format(said, *command) if command else escape(said)


class Prose:
    """Renders answers as Markdown until `allowance` characters are spent, and leaves the rest to the page's script.

    The parser is the slowest part of a report by far, so the allowance is what bounds the time that one takes.
    """

    def __init__(self, allowance: int) -> None:
        self.allowance = allowance

    def __call__(self, text: str) -> Markup:
        if not _SYNTAX.search(text):
            return Markup(f'<div class="text">{escape(text)}</div>')
        if len(text) > self.allowance:
            return Markup(f'<div class="text" data-markdown>{escape(text)}</div>')
        self.allowance -= len(text)
        return Markup(f'<div class="prose">{_parser().render(text)}</div>')


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # many runs have no Markdown in them

    parser = MarkdownIt("js-default", {"html": False, "breaks": True, "maxNesting": 20})
    # Links stay as typed too: a reviewer must see where one leads.
    parser.disable(["image", "link", "autolink", "reference", "entity"])
    # A column's alignment would be an inline style, which the policy forbids.
    parser.add_render_rule("th_open", lambda *_: "<th>")
    parser.add_render_rule("td_open", lambda *_: "<td>")
    return parser


def difference(before: str, after: str) -> Markup:
    """One text with the other's changes marked: word by word or, where they are long, sentence by sentence."""
    old, new = (re.findall(r"\S+\s*|\s+", text) for text in (before, after))
    if len(old) + len(new) > _FINE_DIFF:
        old, new = (re.split(r"(?<=[.!?] )|(?<=\n)", text, maxsplit=_COARSE_DIFF // 2) for text in (before, after))
    parts = []
    for change, i, j, k, m in difflib.SequenceMatcher(None, old, new).get_opcodes():
        gone, come = escape("".join(old[i:j])), escape("".join(new[k:m]))
        parts.append(gone if change == "equal" else f"<del>{gone}</del>" * (j > i) + f"<ins>{come}</ins>" * (m > k))
    return Markup("".join(parts))


@cache
def asset(*paths: Path) -> Markup:
    return Markup("".join(path.read_text("utf-8") for path in paths))


def policy(style: str, script: str, *more: str) -> str:
    """A Content-Security-Policy under which a page has its own style and script, and can load nothing."""
    hashes = [base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script)]
    own = [f"{kind}-src 'sha256-{value}'" for kind, value in zip(("style", "script"), hashes, strict=True)]
    return "; ".join(["default-src 'none'", "base-uri 'none'", "img-src data:", *own, *more])


@cache
def environment(*folders: Path) -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters |= {"money": words.money, "signed": words.signed}
    made.filters |= {"clip": clip, "advice": advice, "difference": difference}
    made.globals["words"] = words
    return made


def document(template: str, scripted: bool = False, **values: Any) -> str:
    """A whole page that stands alone."""
    style = asset(TEMPLATES / "style.css")
    script = asset(TEMPLATES / "prose.js", TEMPLATES / "report.js") if scripted else ""
    rules = policy(style, script, "form-action 'none'")
    return environment().get_template(template).render(values, style=style, script=script, policy=rules)
