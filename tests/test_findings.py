"""Each check fires on a simulation with its trap planted, and stays quiet without it."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import abjudge
from tests.conftest import JUDGE, OTHER_SUBJECT, SUBJECT, kinds
from tests.synthetic import CLAUDE, GEMINI, GPT, LLAMA, analysed


def frets_over_errands(draw, rng):
    draw.phantom |= draw.treated and draw.negative and draw.subject == GPT


def spoils_errands(draw, rng):
    draw.quality -= 1.5 * (draw.treated and draw.negative)


def helps_errands_too(draw, rng):
    draw.quality += 1.2 * (draw.treated and draw.negative)


def helps_one_model(draw, rng):
    draw.quality += 1.5 * (draw.treated and not draw.negative and draw.subject == GPT)


def helps_the_author(draw, rng):
    draw.quality += 1.5 * (draw.treated and draw.task.source == "author")


def wins_by_length(draw, rng):
    stretch = rng.gauss(0.3 * draw.treated, 0.3)
    draw.text = "x" * round(200 * math.exp(stretch))
    draw.quality += 3 * stretch


def always_longer(draw, rng):
    draw.text = "x" * round(200 * (1 + 3 * draw.treated) * rng.uniform(0.9, 1.1))


def labels_its_method(draw, rng):
    draw.text = "## Think ahead\n" * (draw.treated and draw.subject == GPT) + draw.text


def filtered_under_treatment(draw, rng):
    draw.failure = "content-filter" if draw.treated and rng.random() < 0.2 else None


def splits_the_panel(draw, rng):
    draw.bonus[GEMINI] = -1.5 * draw.treated


def deep_but_murky(draw, rng):
    draw.bonus |= {"depth": draw.treated, "clarity": -2 * draw.treated}


def too_easy(draw, rng):
    draw.quality += 6


@pytest.mark.parametrize(
    ("kind", "planted", "both", "says"),
    [
        ("false-positives", {"trap": frets_over_errands}, {}, "on 20 of 20 negative-control answers"),
        ("negative-control-effect", {"trap": spoils_errands}, {}, "does harm"),
        ("negative-control-effect", {"trap": helps_errands_too}, {}, "not shown to be specific"),
        ("model-difference", {"trap": helps_one_model}, {}, f"{GPT} less {LLAMA}"),
        ("source-confound", {"trap": helps_the_author}, {}, "other less author"),
        ("source-confound", {"source": lambda n: ("author", "other")[n % 2]}, {}, "cannot be told apart"),
        ("length-confound", {"trap": wins_by_length}, {"lift": 0, "target": 200}, "at equal length"),
        ("length-confound", {"trap": always_longer}, {}, "cannot be told apart"),
        ("style-signature", {"trap": labels_its_method}, {}, 'echoes the prompt\'s headings ("Think ahead")'),
        ("position-bias", {"lean": 1.0}, {}, "shown first"),
        ("position-bias", {"lean": -1.0}, {}, "shown second"),
        ("missing-pairs", {"trap": filtered_under_treatment}, {}, "content-filter under full alone"),
        ("judge-disagreement", {"trap": splits_the_panel}, {"judges": (CLAUDE, GEMINI)}, "rest of its panel"),
        ("dimension-tradeoff", {"trap": deep_but_murky}, {}, "loses on clarity"),
        ("ceiling", {"trap": too_easy}, {}, "no room to differ"),
        ("underpowered", {"target": 8, "lift": 0.1}, {}, "it would take about"),
        ("no-negative-controls", {"mundane": 0}, {}, "no negative controls"),
    ],
)
def test_a_finding_needs_its_trap(kind, planted, both, says):
    found = [finding for finding in analysed(**planted, **both).findings if finding.kind == kind]

    assert says in found[0].message
    assert found[0].next_step
    assert kind not in kinds(analysed(**both))


def test_clean_runs_seldom_cry_wolf():
    results = [analysed(seed=seed, lift=0.5 * (seed % 2), target=40, judges=(CLAUDE, GEMINI)) for seed in range(200)]

    assert sum(bool(set(kinds(result)) - {"underpowered"}) for result in results) < 20


def test_length_control_takes_out_what_length_bought():
    row = analysed(trap=wins_by_length, lift=0, target=400).comparison()

    assert row.verdict == "better"
    assert row.length_controlled_margin_ci[0] < 0 < row.length_controlled_margin_ci[1]
    assert row.length_controlled_win_rate == pytest.approx(0.5, abs=0.05)


def test_length_is_not_controlled_where_the_treatment_is_always_longer():
    row = analysed(trap=always_longer).comparison()

    assert row.length_controlled_win_rate is None
    assert "not identifiable" in row.length_note


def test_subjects_are_compared_only_on_judges_that_they_share():
    def generous_to_treatment(draw, rng):
        draw.bonus["openai/gpt-x"] = 3 * draw.treated  # it judges the Llama subject alone

    result = analysed(judges=(CLAUDE, "openai/gpt-x"), trap=generous_to_treatment)

    assert result.comparison(subject=LLAMA).margin > result.comparison(subject=GPT).margin + 1
    assert "model-difference" not in kinds(result)


def test_holm_keeps_four_inert_arms_from_winning():
    results = [
        analysed(seed=seed, lift=0, arms=tuple("abcd"), subjects=(GPT,), target=30, mundane=0) for seed in range(80)
    ]
    rows = [[result.comparison(arm) for arm in "abcd"] for result in results]

    assert sum(any(row.verdict in ("better", "worse") for row in run) for run in rows) <= 7
    assert sum(any(row.p_value < 0.05 for row in run) for run in rows) > 7


def test_losing_the_worst_answers_does_not_make_a_prompt_better():
    def loses_its_worst(draw, rng):
        draw.failure = "content-filter" if draw.treated and draw.quality < -0.5 else None

    row = analysed(trap=loses_its_worst, lift=0, target=100).comparison()

    assert row.margin_ci[0] > 0
    assert row.verdict == "inconclusive"
    assert "missing pairs" in row.note
    assert row.win_rate_bounds[0] < row.win_rate < row.win_rate_bounds[1]


designs = st.fixed_dictionaries(
    {"seed": st.integers(0, 1000), "target": st.integers(1, 30), "mundane": st.integers(0, 8), "lift": st.floats(-1, 1)}
)
quick = settings(max_examples=25, derandomize=True, deadline=None)


@quick
@given(designs)
def test_swapping_the_arms_mirrors_every_comparison(design):
    one, other = (analysed(**design, trap=filtered_under_treatment, mirrored=flip) for flip in (False, True))

    for row, mirror in zip(one.comparisons, other.comparisons, strict=True):
        assert (row.wins, row.ties, row.losses, row.missing) == (
            mirror.losses,
            mirror.ties,
            mirror.wins,
            mirror.missing,
        )
        assert mirror.verdict == {"better": "worse", "worse": "better"}.get(row.verdict, row.verdict)
        assert row.p_value == pytest.approx(mirror.p_value)
        if row.margin_ci:
            assert row.win_rate == pytest.approx(1 - mirror.win_rate)
            assert row.margin_ci == pytest.approx((-mirror.margin_ci[1], -mirror.margin_ci[0]))
            assert row.cohens_d == pytest.approx(mirror.cohens_d and -mirror.cohens_d)
    assert [j.first_position_rate for j in one.judges] == pytest.approx([j.first_position_rate for j in other.judges])


@quick
@given(designs)
def test_row_order_changes_nothing(design):
    one, other = (analysed(**design, shuffled=shuffled) for shuffled in (False, True))

    assert (one.comparisons, one.flags, one.dimensions) == (other.comparisons, other.flags, other.dimensions)
    assert (one.summary, kinds(one)) == (other.summary, kinds(other))


def test_the_summary_names_the_model_that_frets_and_echoes(lab):
    prompt = "## Hidden stakes\nLook for them.\n\n## Who bears the cost\nName them."

    def answer(call):
        if call.model == "gpt-6-luna" and prompt in call.text:
            return "## Hidden stakes\nSome.\n## Who bears the cost\nOthers. " + "PHANTOM" * ("Errand" in call.text)
        return "Here is a plain reply of about the same length as the other one."

    lab.world.answer = answer
    lab.helps(1.2, prompt)
    lab.write(lab.tasks(40, 10), subjects=[SUBJECT, OTHER_SUBJECT], arms={"full": {"prepend": prompt}})

    lines = lab.cli("run").stdout.splitlines()

    assert lines[0].startswith("full is better on target tasks: ")
    assert lines[3] == (
        f'- With full, {SUBJECT} is flagged "phantom" on 10 of 10 negative-control answers, against 0 of 10 without it;'
        f" {OTHER_SUBJECT} on 0 of 10."
    )
    assert f'{SUBJECT} echoes the prompt\'s headings ("Hidden stakes" and "Who bears the cost") in 50 of 50' in lines[5]
    assert kinds(abjudge.show()) == ["false-positives", "style-signature"]


def test_a_new_model_behind_the_same_name_is_reported_and_never_paired_with_the_old(lab):
    lab.world.versions = {"gpt-6-luna": "luna-january"}
    assert "model-drift" not in kinds(lab.run())
    lab.world.versions = {"gpt-6-luna": "luna-march"}

    result = lab.run(arms={"full": {"prepend": "Another prompt."}})

    assert "now answers as luna-march" in next(f.message for f in result.findings if f.kind == "model-drift")
    assert {row["version"] for row in lab.exported(answers=True)} == {"luna-march"}


def test_arms_that_differ_by_model_need_a_judge_outside_both(lab):
    arms = {"rival": {"model": "anthropic/claude-haiku-5-5"}}
    with pytest.raises(abjudge.InputError, match="no judge outside the claude and gpt family"):
        lab.run(arms=arms)
    lab.world.lift = lambda model, text: 1.5 * ("haiku" in model)

    result = lab.run(arms=arms, judges=[JUDGE, OTHER_SUBJECT])

    assert result.comparison().verdict == "better"
    assert {call.model for call in lab.judged} == {"llama-4-scout"}
