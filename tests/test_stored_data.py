"""What a released version stored opens whole. These folders are never written again; a new format adds one."""

import json
import shutil
from pathlib import Path

import pytest

import abjudge
from tests.conftest import SUBJECT
from tests.simulator import environment
from tests.stored import contents

FORMATS = sorted(path.parent for path in Path(__file__).parent.glob("stored/*/results.db"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "project"))
    return json.loads(Path("expected.json").read_text("utf-8"))


def within(then, now):
    """`now`, less the keys that were added since `then`."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: within(then[key], now[key]) for key in then.keys() & now.keys()}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(within, then, now))
    return now


def test_the_first_format_is_kept():
    assert FORMATS[0].name == "format-1"


def test_everything_reads_as_it_did(expected):
    assert within(expected["contents"], contents()) == expected["contents"]


def test_every_run_gives_a_report(expected):
    for run in expected["contents"]["runs"]:
        assert run in abjudge.report(run).read_text("utf-8")


def test_its_answers_are_not_bought_again(expected, monkeypatch):
    for name, value in environment(expected["url"]).items():
        monkeypatch.setenv(name, value)

    estimate = abjudge.estimate()

    assert estimate.reused >= 26
    assert SUBJECT not in [spend.model for spend in estimate.spend]
