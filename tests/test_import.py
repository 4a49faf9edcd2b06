"""Recorded judgments. The published ones are read where they lie, beside the repository."""

import json
from pathlib import Path

import pytest

import abjudge
from tests.conftest import kinds

DATA = Path(__file__).parents[2] / "shared" / "data"
recorded = pytest.mark.skipif(not DATA.is_dir(), reason="the published judgments are not beside the repository")
POINTS = 0.01


def published():
    return json.loads((DATA / "expected.json").read_text("utf-8"))


@recorded
@pytest.mark.parametrize(
    "model",
    [
        "gpt-3.5-turbo-1106",
        "gpt-3.5-turbo-1106_concise",
        "gpt-3.5-turbo-1106_verbose",
        "FuseChat-Llama-3.2-3B-Instruct",
    ],
)
def test_alpaca_evals_win_rates(lab, model):
    expected = published()["alpaca_eval"][model]["published"]

    row = abjudge.import_judgments(DATA / "alpaca_eval" / f"{model}.jsonl").comparison()

    assert 100 * row.win_rate == pytest.approx(expected["win_rate"], abs=POINTS)
    assert 100 * row.win_rate_se == pytest.approx(expected["standard_error"], abs=POINTS)
    assert (row.wins, row.ties, row.losses) == (expected["n_wins"], expected["n_draws"], expected["n_wins_base"])


@recorded
def test_alpaca_evals_own_format(lab):
    lines = (DATA / "alpaca_eval" / "gpt-3.5-turbo-1106_concise.jsonl").read_text("utf-8").splitlines()[:40]

    row = abjudge.import_judgments(DATA / "alpaca_eval" / "annotations_first40.json").comparison()

    assert row.arm == "gpt-3.5-turbo-1106_concise"
    assert row.win_rate == pytest.approx(sum(json.loads(line)["preference"] for line in lines) / 40)


@recorded
def test_llmbars_accuracy_and_positional_agreement(lab):
    result = abjudge.import_judgments(DATA / "llmbar" / "judgments.jsonl.gz")

    assert {check.judge: check.unreadable for check in result.judges} == {"GPT-4": 0, "ChatGPT": 0, "PaLM2": 8}
    for check in result.judges:
        for category, expected in published()["llmbar"][check.judge].items():
            ours, theirs, derived = check.categories[category], expected["published"], expected["not_published"]
            assert 100 * ours.human_agreement == pytest.approx(theirs["accuracy"], abs=POINTS)
            assert 100 * ours.order_consistency == pytest.approx(theirs["positional_agreement"], abs=POINTS)
            assert 100 * ours.first_position_rate == pytest.approx(derived["first_shown_wins"], abs=POINTS)
            assert ours.human_kappa == pytest.approx(derived["cohen_kappa_vs_human"], abs=1e-5)
    leaning = [finding.message.split()[0] for finding in result.findings if finding.kind == "position-bias"]
    assert "ChatGPT" in leaning
    assert "GPT-4" not in leaning
    assert "judge-disagreement" in kinds(result)


@recorded
def test_two_orders_with_ties(lab):
    result = abjudge.import_judgments(DATA / "ja_vicuna" / "judgments.jsonl.gz")

    assert (result.comparison().win_rate, result.judges[0].order_consistency) == pytest.approx((0.525, 0.9))


def write(lab, rows):
    (lab.folder / "j.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_an_import_is_a_run_that_every_reading_command_takes(lab):
    preferences = [0.9, 0.5, 0, None]
    write(
        lab,
        [
            {"task_id": n, "input": "Q", "control": "c", "treatment": "t", "preference": p}
            for n, p in enumerate(preferences)
        ],
    )

    row = json.loads(lab.cli("import", "j.jsonl", "--json").stdout)["comparisons"][0]

    assert (row["wins"], row["ties"], row["losses"], row["missing"]) == (1, 1, 1, 1)
    assert row["win_rate"] == pytest.approx(1.4 / 3)
    lab.cli("import", "j.jsonl")
    for command in (
        ["show"],
        ["show", "--task", 0],
        ["report"],
        ["history"],
        ["compare"],
        ["export"],
        ["history", "--task", 0],
    ):
        assert lab.cli(*command).exit_code == 0, command
    assert "was imported" in lab.cli("replicate", abjudge.show().run).stderr


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ({"task_id": "b", "preference": 1.5}, "from 0 to 1"),
        ({"task_id": "b", "preference": "0,5"}, "full stop"),
        ({"task_id": "b", "score": 1}, 'no "preference"'),
        ({"task_id": "b", "preference": 1, "first": "A"}, '"control" or "treatment"'),
        ({"task_id": "a", "preference": 0}, "already has a verdict"),
        ({"preference": 1}, "names no task"),
    ],
)
def test_a_bad_row_is_named(lab, row, says):
    write(lab, [{"task_id": "a", "preference": 1}, row])

    done = lab.cli("import", "j.jsonl")

    assert done.exit_code == 2
    assert "j.jsonl, line 2: " in done.stderr
    assert says in done.stderr
