"""The docs' commands run as printed, and nothing that a user can type goes undocumented."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

import abjudge
from abjudge.analysis import findings
from abjudge.cli import main
from abjudge.experiment.rubric import Rubric
from abjudge.experiment.spec import ArmTable, ExperimentFile, GateTable, GraderTable

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
GIT = {f"GIT_{who}_{what}": "tests" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def page(name):
    return PAGES[ROOT / "docs" / name]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("path", [path for path in PAGES if blocks(PAGES[path], "console")], ids=lambda path: path.name)
def test_commands_print_what_the_docs_show(lab, path):
    """After `$` comes a command, and after `>` the rest of it. In the output, `...` stands for anything."""
    lab.world.effects = {(ROOT / "examples/starter/prompt.md").read_text("utf-8")[:40]: 2}
    (folder := lab.folder / "project").mkdir()
    env = os.environ | GIT | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}

    for step in re.split(r"^\$ ", "".join(blocks(PAGES[path], "console")), flags=re.MULTILINE)[1:]:
        first, *rest = step.splitlines()
        command = "\n".join([first, *(line[2:] for line in rest if line.startswith(">"))])
        shown = "\n".join(line for line in rest if not line.startswith(">"))
        done = subprocess.run(["bash", "-c", command], cwd=folder, env=env, capture_output=True, encoding="utf-8")

        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.(?!\.)", shown)))
        assert re.fullmatch(pattern, (done.stdout or done.stderr).strip(), re.DOTALL), (
            command,
            done.stdout,
            done.stderr,
        )
        assert bool(done.returncode) == ("failed" in shown or "has not passed" in shown), command


def test_the_python_example_runs(lab, monkeypatch):
    monkeypatch.setenv("PATH", "")
    abjudge.init()
    names = {}

    exec(blocks(page("commands.md"), "python")[0], names)

    assert names["rows"][0]["tasks"] == 32


def commands(group, prefix):
    for name, command in group.commands.items():
        yield f"{prefix} {name}", command
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix} {name}")


def test_every_command_and_option_is_documented():
    shared = page("commands.md").partition("## Commands that call models")[0]
    rows = re.split(r"\n(?=\| `abjudge )", page("commands.md"))
    for name, command in commands(main, "abjudge"):
        own = "".join(row for row in rows if f"`{name}" in row)
        assert own, name
        for option in (option for option in command.params if isinstance(option, click.Option)):
            assert re.search(rf"`{option.opts[0]}[` ]", shared + own), (name, option.opts[0])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (
            "experiment.md",
            [key for t in (ExperimentFile, ArmTable, GraderTable, GateTable, Rubric) for key in t.model_fields],
        ),
        ("commands.md", abjudge.__all__),
        ("results.md", findings.KINDS),
    ],
)
def test_every_key_verb_and_finding_is_documented(name, words):
    assert [word for word in words if not re.search(rf"`(abjudge\.)?{word}`", page(name))] == []


def test_every_exported_name_loads():
    assert all(callable(getattr(abjudge, name)) for name in abjudge.__all__)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = (path.parent / target).resolve() if target else path
            assert linked.exists(), (path.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[linked], re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                    path.name,
                    anchor,
                )
    assert all(f"(docs/{path.name})" in PAGES[ROOT / "README.md"] for path in PAGES if path.name != "README.md")


def test_the_shell_completes_commands():
    words = {"_ABJUDGE_COMPLETE": "bash_complete", "COMP_WORDS": "abjudge prompt ro", "COMP_CWORD": "2"}

    done = subprocess.run([sys.executable, "-m", "abjudge"], env=os.environ | words, capture_output=True, text=True)

    assert done.stdout == "plain,rollback\n"
