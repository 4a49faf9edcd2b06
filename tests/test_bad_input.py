"""Bad input exits 2 with the place and the fix, before any call."""

import os
import sqlite3

import pytest

import abjudge
from tests.conftest import JUDGE, PROMPT, SUBJECT

TWO = [{"id": "a", "input": "One?", "category": "hard"}, {"id": "b", "input": "Two?", "category": "hard"}]
RUBRIC = '[dimensions]\ndepth = "Deep?"\n'


@pytest.mark.parametrize(
    ("rows", "keys", "files", "says"),
    [
        (TWO, {"tasks": ["lost.csv"]}, {}, ["lost.csv", "no such file"]),
        (TWO, {}, {"abjudge.toml": 'name = "x"\ntasks = [oops'}, ["abjudge.toml", "TOML"]),
        ([TWO[0], TWO[0]], {}, {}, ["tasks.jsonl, line 2", '"a"']),
        ([TWO[0], {"id": "b", "input": " "}], {}, {}, ["tasks.jsonl, line 2", "empty"]),
        (TWO, {"rubric": "r.toml"}, {"r.toml": RUBRIC + "[weights.default]\ndept = 1"}, ["r.toml", 'mean "depth"?']),
        (TWO, {"rubric": "r.toml"}, {"r.toml": RUBRIC + "[weights.default]\ndepth = -1"}, ["weights.default.depth"]),
        (TWO, {"rubric": "genral"}, {}, ['Did you mean "general"?']),
        (TWO, {"negative_controls": ["hart"]}, {}, ["negative_controls", 'Did you mean "hard"?']),
        (TWO, {"negative_controls": ["hard"]}, {}, ["every task is a negative control"]),
        (TWO, {"subject": [SUBJECT]}, {}, ['unknown key "subject". Did you mean "subjects"?']),
        (TWO, {"arms": {"full": {"prepand": "x"}}}, {}, ['in [arms.full]. Did you mean "prepend"?']),
        (TWO, {"arms": {"full": {"prepend": "x", "repeats": 2}}}, {}, ["Move it above the first [table]"]),
        (TWO, {"models": {SUBJECT: {"price": {"input": 1, "outpt": 1}}}}, {}, ['Did you mean "output"?']),
        (TWO, {"arms": None}, {}, ['"arms" is missing']),
        (TWO, {"repeats": 0}, {}, ["repeats", "greater than or equal to 1"]),
        (TWO, {"arms": {"full": {"prepend_file": "p.md"}}}, {"p.md": "\n"}, ["[arms.full]", "p.md is empty"]),
        (TWO, {"arms": {"full": {"template": "{{inptu}}"}}}, {}, ["{{inptu}}", 'Did you mean "input"?']),
        (TWO, {"arms": {"full": {"template": "Hello."}}}, {}, ["leaves the task out"]),
        (TWO, {"arms": {"full": {"column": "old"}}}, {}, ["tasks.jsonl, line 1", 'no column "old"']),
        (TWO, {"arms": {"full": {"prompt": "bot@3"}}}, {}, ["abjudge prompt save bot"]),
        (TWO, {"where": {"category": "soft"}}, {}, ["where.category", "leaves no task"]),
        (TWO, {"subjects": ["gpt-6-luna"]}, {}, ['such as "openai/gpt-6-luna"']),
        (TWO, {"subjects": ["opnai/gpt-6-luna"]}, {}, ['Did you mean "openai"?']),
        (TWO, {"judges": ["openai/gpt-6.2-sol"]}, {}, ["no judge outside the gpt family"]),
        (TWO, {"subjects": ["openrouter/anthropic/claude-x"]}, {}, ["no judge outside the claude family"]),
        (TWO, {"subjects": ["openai/our-deployment"]}, {}, ['family = "..."']),
        (TWO, {"graders": {"relevance": {"model": "openai/gpt-6.2-sol"}}}, {}, ["[graders.relevance]", "outside"]),
        (TWO, {"graders": {"correctness": {}}}, {}, ["{{expected}}"]),
        (TWO, {"checks": {"refuse": False}}, {}, ['refusal = "..."']),
        (TWO, {"checks": {"max_word": 5}}, {}, ["max_words"]),
        (TWO, {"subjects": ["python/nowhere:ask"], "judges": None}, {}, ["nowhere"]),
        (TWO, {"tasks_version": "abc"}, {}, ['no task set "abc"']),
    ],
)
def test_a_problem_is_named_before_any_call(lab, rows, keys, files, says):
    lab.write(rows, **keys)
    for name, text in files.items():
        (lab.folder / name).write_text(text)

    done = lab.cli("run")

    assert (done.exit_code, done.stdout, lab.calls) == (2, "", [])
    assert all(words in done.stderr for words in says), done.stderr
    assert not (lab.folder / "results.db").exists()


def test_every_problem_is_listed_at_once(lab):
    lab.write([TWO[0], TWO[0]], rubric="lost.toml", arms={"full": {"prepend_file": "gone.md"}})

    assert len(lab.cli("run").stderr.splitlines()) == 3


def test_no_key(lab, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    lab.write()

    done = lab.cli("run")

    assert (done.exit_code, lab.calls) == (2, [])
    assert f"{JUDGE}: no key. Set ANTHROPIC_API_KEY" in done.stderr


@pytest.mark.parametrize(
    "setting", [{"api_key_env": "sk-hunter2"}, {"api_key": "sk-hunter2"}, {"base_url": "http://a:hunter2@127.0.0.1"}]
)
def test_a_key_in_the_experiment_file_is_refused_and_not_repeated(lab, setting):
    lab.write(models={SUBJECT: setting})

    done = lab.cli("run")

    assert done.exit_code == 2
    assert "hunter2" not in done.output


@pytest.mark.parametrize(
    "command", ["run", "show", "history", "report", "export", "replicate", "ablate", "gate", "compare"]
)
def test_an_empty_folder_says_how_to_start(lab, command):
    done = lab.cli(command)

    assert done.exit_code == 2
    assert "abjudge init" in done.stderr or "abjudge run" in done.stderr
    assert not list(lab.folder.iterdir())


def test_files_saved_on_windows_ask_the_same_questions(lab):
    lab.run(TWO, arms={"full": {"prepend": f"{PROMPT}\nÜnïcödé."}}, negative_controls=None)
    (lab.folder / "p.md").write_bytes(f"\ufeff{PROMPT}\r\nÜnïcödé.\r\n".encode())
    lab.write(TWO, arms={"full": {"prepend_file": "p.md"}})
    toml = lab.folder / "abjudge.toml"
    toml.write_bytes(b"\xef\xbb\xbf" + toml.read_bytes().replace(b"\n", b"\r\n"))

    assert abjudge.run().calls.made == 0


def test_a_locale_that_is_not_utf_8_and_a_pipe(lab):
    lab.write([{"id": "語", "input": "Ünï?", "category": "日本"}, TWO[0]], arms={"é": {"prepend": "Ça va."}})
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    out, errors = lab.start("run", env=ascii_only).communicate()

    assert out.startswith("é is "), errors
    assert "日本" in out
    assert "\x1b" not in out + errors
    assert "Ça va.\n\nÜnï?" in [call.text for call in lab.asked]


def test_escape_codes_and_markup_in_an_answer_are_shown_as_text(lab):
    lab.world.answer = lambda call: "\x1b[2J[red]alarm[/nope]"
    lab.run(TWO)

    shown = lab.cli("show", "--task", "a").stdout

    assert "\ufffd[2J[red]alarm[/nope]" in shown


@pytest.mark.parametrize("kind", ["text", "foreign", "newer"])
def test_a_database_that_is_not_ours_to_read_is_refused_untouched(lab, kind):
    lab.write(TWO)
    path = lab.folder / "results.db"
    if kind == "text":
        path.write_text("These are my notes, not a database. " * 20)
    else:
        statement = "CREATE TABLE accounts (name)"
        if kind == "newer":
            abjudge.run()
            statement = "INSERT INTO _sqlite_migrations VALUES (99, 'abjudge', 'm999_from_the_future', '')"
        with sqlite3.connect(path) as connection:
            connection.execute(statement)
        connection.close()
    before, calls = path.read_bytes(), len(lab.calls)

    for command in ("run", "show", "history"):
        done = lab.cli(command)
        assert done.exit_code == 2
        assert {"text": "not a database", "foreign": "another program's", "newer": "newer abjudge"}[kind] in done.stderr
    assert (path.read_bytes(), len(lab.calls)) == (before, calls)


def test_weights_for_a_mistyped_category_are_named(lab):
    (lab.folder / "r.toml").write_text(RUBRIC + "[weights.Hard]\ndepth = 1\n[weights.hart]\ndepth = 1")

    (note,) = lab.run(TWO, rubric="r.toml").notes

    assert "[weights.hart] is not used" in note and 'Did you mean "hard"?' in note


def test_a_pattern_passes_over_the_lock_file_of_an_open_workbook(lab):
    (lab.folder / "~$tasks.jsonl").write_bytes(b"\0\1")
    lab.write(TWO, tasks=["*.jsonl"])

    assert abjudge.run().tasks == 2
