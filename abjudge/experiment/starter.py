"""The files that `init` writes, with models chosen from the keys and programs that the user has."""

from collections.abc import Mapping
from pathlib import Path

import tomli_w

from abjudge.content import BUILTIN
from abjudge.errors import InputError, suggest
from abjudge.experiment.files import read_text
from abjudge.models import programs
from abjudge.models.families import family
from abjudge.models.registry import PROVIDERS
from abjudge.models.types import Model

# By provider, in order of preference: a cheap subject and a stronger judge. They only seed a file that the user edits.
_MODELS = {
    "openai": [("gpt-6-luna", "gpt-6.2-sol")],
    "anthropic": [("claude-haiku-5-5", "claude-sonnet-5-6")],
    "gemini": [("gemini-flash-latest", "gemini-pro-latest")],
    "openrouter": [
        ("openai/gpt-6-luna", "openai/gpt-6.2-sol"),
        ("anthropic/claude-haiku-5.5", "anthropic/claude-sonnet-5.6"),
    ],
}
_FILE = """\
# Paths are relative to this file. The starter's prompt, tasks and rubric are model-written: put in your own.
{name}tasks = ["tasks/*"]                # CSV, TSV, xlsx, JSON, JSONL, YAML or text
negative_controls = ["mundane"]    # categories where the prompt should do nothing
subjects = ["{subject}"]
judges = ["{judge}"]  # never of the subject's own family
rubric = "rubric.toml"

[arms.prompt]                      # the control is the bare task
prepend_file = "prompt.md"
"""


def example(name: str) -> dict[str, str]:
    """A shipped example's files, by relative path."""
    known = sorted(path.parent.name for path in BUILTIN.glob("examples/*/abjudge.toml"))
    if name not in known:
        raise InputError(f'There is no example "{name}". {suggest(name, known)}')
    root = BUILTIN / "examples" / name
    paths = [path for pattern in ("*.toml", "*.jsonl", "*.md", "prompts/*.md") for path in sorted(root.glob(pattern))]
    return {path.relative_to(root).as_posix(): read_text(path) for path in paths}


def starter(folder: Path, env: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The starter's files, and advice on what to do next."""
    offers = {
        provider: [(f"{provider}/{a}", f"{provider}/{b}") for a, b in pairs] for provider, pairs in _MODELS.items()
    }
    installed = programs.installed(env)
    ready = [
        pair for provider, pairs in offers.items() if any(map(env.get, PROVIDERS[provider].key_envs)) for pair in pairs
    ]
    ready += [(name, name) for name in installed]
    choices = ready + [pair for pairs in offers.values() for pair in pairs]
    subject = choices[0][0]
    judge = next(judge for _, judge in choices if family(Model(id=judge)) != family(Model(id=subject)))
    have = {name for pair in ready for name in pair}
    keys = [PROVIDERS[name.partition("/")[0]].key_envs[0] for name in (subject, judge) if name not in have]
    advice = [f"The subject is {subject} and the judge is {judge}."]
    if keys:
        why = "Your keys span only one model family, and a judge must be of another." if ready else "No key was found."
        advice.append(f"{why} Add {' and '.join(keys)} to the environment or to .env. With no key, try: abjudge demo")
    if installed:
        advice.append(f"Subscription programs on your PATH, usable as subjects or judges: {', '.join(installed)}.")
    advice.append("See the cost with `abjudge run --dry-run`, then start with `abjudge run`.")
    name = tomli_w.dumps({"name": folder.resolve().name})
    files = {
        "abjudge.toml": _FILE.format(name=name, subject=subject, judge=judge),
        "prompt.md": read_text(BUILTIN / "examples/starter/prompt.md"),
        "tasks/starter.csv": read_text(BUILTIN / "examples/starter/tasks.csv"),
        "rubric.toml": read_text(BUILTIN / "rubrics/general.toml"),
    }
    if not (folder / ".gitignore").exists():
        files[".gitignore"] = ".env\nresults.db*\nreports/\n"
    return files, advice
