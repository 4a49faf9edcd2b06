"""Stopping early, replicating, ablating and generating, and the study that chains them."""

import json
import random
import signal
import time
from collections import Counter

import pytest

import abjudge
from abjudge.studies.sections import Sections
from tests.conftest import JUDGE, PROMPT, SUBJECT, kinds

PARAGRAPHS = [f"Paragraph {word} asks for care of a kind that takes a sentence or so to state." for word in "ABCDEFGH"]
LONG = "\n\n".join(PARAGRAPHS)
D_OF_ONE = 1.7  # the lift that gives d = 1 in the simulator's model


def writes_tasks(call):
    if "Write 10 messages" in call.text:
        rng = random.Random(call.text)
        return json.dumps({"tasks": [" ".join(f"w{rng.randrange(10**6)}" for _ in range(8)) for _ in range(10)]})


def test_a_clear_effect_stops_at_the_first_look_and_starts_no_task_beyond_it(lab):
    lab.helps(2)
    lab.write(lab.tasks(100, 50))

    result = abjudge.run(stop_early=True)

    row, controls = result.comparison(), result.comparison(scope="negative-control")
    assert (result.status, result.exit_code, row.verdict) == ("stopped-early", 0, "better")
    assert (row.wins + row.ties + row.losses, row.missing, controls.tasks, controls.missing) == (20, 0, 10, 0)
    assert len(lab.calls) == 90
    assert row.level == pytest.approx(0.002, abs=1e-5)
    assert abjudge.run(stop_early=True).calls.made == 0
    assert abjudge.run().calls.made == 360


def test_a_prompt_that_does_nothing_stops_for_futility(lab):
    lab.world.position_bias, lab.world.quality_sd, lab.world.judge_noise = 2, 0, 0
    lab.write(lab.tasks(100))

    result = abjudge.run(stop_early=True)

    assert (result.stopping[0].reason, result.stopping[0].look, result.comparison().verdict) == (
        "futile",
        2,
        "inconclusive",
    )


def test_an_arm_that_is_decided_is_asked_no_further(lab):
    lab.world.effects = {"Strong.": 3, "Weak.": 0.45}
    lab.write(lab.tasks(100), arms={"strong": {"prepend": "Strong."}, "weak": {"prepend": "Weak."}})

    result = abjudge.run(stop_early=True)

    assert sum("Strong." in call.text for call in lab.asked) == result.comparison("strong").tasks == 20
    assert result.comparison("weak").tasks > 20
    assert result.comparison("strong").level == pytest.approx(0.001, abs=1e-5)
    assert not any(row.missing for row in result.comparisons)


def test_a_useless_prompts_best_tasks_replicate_at_chance_unless_the_controls_are_reused(lab):
    lab.world.position_bias = 1.0
    first = lab.run(lab.tasks(400))

    again, biased = abjudge.replicate(top=80), abjudge.replicate(top=80, reuse_controls=True)

    assert again.replication.first_win_rate == 1
    assert again.comparison().win_rate_ci[0] < 0.5 < again.comparison().win_rate_ci[1]
    assert again.replication.shrinkage > 0.8
    assert again.replication.reversals == sum(task.new < 0 for task in again.replication.tasks) > 20
    assert (again.calls.made, biased.calls.made, kinds(again)[0]) == (240, 160, "selected-tasks")
    assert biased.comparison().win_rate > 0.62
    assert (biased.comparison().verdict, biased.comparison().p_value) == ("inconclusive", None)
    assert "This is no verdict" in biased.summary
    assert lab.run(lab.tasks(400), name="later").comparisons == first.comparisons  # never pooled with the first


def test_a_real_effect_holds_in_the_same_positions(lab):
    lab.helps(1.2)
    first = lab.run(lab.tasks(60, 10))

    again = abjudge.replicate()

    before = {row["task_id"]: row for row in lab.exported(first.run)}
    assert again.summary.startswith("The effect of full held on 20 selected tasks")
    for row in lab.exported(again.run):
        assert row["arm_a"] == before[row["task_id"]]["arm_a"]
        assert row["control_answer"] != before[row["task_id"]]["control_answer"]
    assert abjudge.replicate().replication.source_run == first.run


def carried_by(lab, *paragraphs, lift=D_OF_ONE):
    lab.world.lift = lambda model, text: lift * (all(p in text for p in paragraphs) and "Errand" not in text)


@pytest.mark.parametrize(("slot", "needed"), [("prepend", [5]), ("system", [1, 6])])
def test_ablation_keeps_what_carries_the_effect(lab, slot, needed):
    carried_by(lab, *(PARAGRAPHS[number] for number in needed))
    lab.run(lab.tasks(300), arms={"full": {slot: LONG}})
    old = {call.reply for call in lab.asked}

    result = abjudge.ablate()

    cut = result.ablation
    assert cut.shortest == "\n\n".join(PARAGRAPHS[number] for number in needed)
    assert (lab.folder / cut.file).read_text() == cut.shortest + "\n"
    assert [n for n, section in enumerate(cut.sections) if section.role == "carries the effect"] == needed
    assert cut.sections[0].role == "no effect seen on these tasks"
    assert cut.retained == pytest.approx(1, abs=0.35)
    assert cut.tokens_saved_per_1000 > 100_000
    assert result.calls.made == len(lab.calls) - 900 < 8 * 300 * 2 / 2
    searched = {
        call.messages[0]["content"].split()[-1]
        for call in lab.asked
        if "Paragraph A" not in call.text and "Paragraph" in call.text and cut.shortest + "\n" not in call.text
    }
    confirmed = lab.exported(answers=True)
    assert not {row["answer"] for row in confirmed} & old
    assert searched and not {row["input"].split()[-1] for row in confirmed} & searched
    assert abjudge.ablate().calls.made == 0


def test_ablation_keeps_pins_variables_and_safeguards(lab):
    prompt = "\n\n".join([*PARAGRAPHS[:4], "Sign as {{shop}}.", "Never promise refunds.", "Mind the LAW."])
    carried_by(lab, PARAGRAPHS[0], lift=2.5)
    lab.world.answer = lambda call: (
        "A refund!" if "My money" in call.text and "Never promise" not in call.text else None
    )
    rows = [*lab.tasks(60), {"id": "billing", "input": "My money?", "must_not": "refund!"}]
    lab.run(rows, arms={"full": {"system": prompt, "vars": {"shop": "Acme"}}})

    cut = abjudge.ablate(pin=["the law"]).ablation

    assert cut.shortest == f"{PARAGRAPHS[0]}\n\nSign as {{{{shop}}}}.\n\nNever promise refunds.\n\nMind the LAW."
    assert [section.role for section in cut.sections[4:]] == ["pinned", "guards a check", "pinned"]


def test_ablation_takes_a_distillation_that_works(lab):
    lab.world.effects, lab.world.marker = {"Paragraph C": 2.5}, True
    lab.world.answer = lambda call: "Do as Paragraph C. [q=0]" if "Rewrite them as one" in call.text else None
    lab.run(lab.tasks(60), arms={"full": {"prepend": LONG}})

    assert abjudge.ablate().ablation.shortest.startswith("Do as Paragraph C.")


@pytest.mark.parametrize(("tasks", "strength", "outcome"), [(150, 3, "confirmed"), (20, 1, "unconfirmed")])
def test_a_supplied_short_version_is_confirmed_only_on_enough_evidence(lab, tasks, strength, outcome):
    carried_by(lab, PARAGRAPHS[0], lift=strength)
    lab.run(lab.tasks(tasks), arms={"full": {"prepend": LONG}, "short": {"prepend": PARAGRAPHS[0]}})
    assert "takes about" in lab.cli("ablate", "--dry-run").stdout

    result = abjudge.ablate()

    assert (result.ablation.outcome, result.ablation.short_arm, result.calls.made) == (outcome, "short", 0)
    assert ("Unconfirmed" in result.summary) == (outcome == "unconfirmed")


def test_a_supplied_short_version_that_loses_the_effect_says_so(lab):
    carried_by(lab, PARAGRAPHS[0], lift=2)
    lab.run(lab.tasks(50), arms={"full": {"prepend": LONG}})
    (lab.folder / "short.md").write_text(PARAGRAPHS[1])

    assert "shown to keep less than 80%" in lab.cli("ablate", "--short", "short.md").stdout.splitlines()[0]


def test_there_is_nothing_to_ablate_without_an_effect(lab):
    lab.run(arms={"full": {"prepend": LONG}})

    done = lab.cli("ablate")

    assert (done.exit_code, len(lab.calls)) == (0, 90)
    assert done.stdout.startswith("There is nothing to ablate")


@pytest.mark.parametrize(
    ("prompt", "starts"),
    [
        ("# A\n\nOne.\n\nTwo.\n\n# B\nThree.\n## C\n```\n# not a heading\n```", ["# A", "# B", "## C"]),
        ("# Title\n\nOne.\n\n```\na\n\nb\n```\n\nThree.", ["# Title", "```", "Three."]),
        ("Be kind, e.g. Say hello. Is it 3.5? Yes!\n1. Item one.", ["Be kind", "Is it", "Yes!", "1. Item"]),
        ("丁寧に。短く。正確に。", ["丁寧", "短く", "正確"]),
    ],
)
def test_sections_are_the_coarsest_that_give_enough(prompt, starts):
    sections = Sections.of(prompt)

    assert [text[: len(start)] for text, start in zip(sections.texts, starts, strict=True)] == starts
    assert sections.joined(range(len(starts))) == prompt


def test_generated_tasks_are_an_ordinary_file_from_a_writer_who_never_saw_the_prompt(lab):
    repeats = ["How do I move house with two cats and a piano?", "How do I move house with two cats and a big piano?"]
    lab.world.marker = False
    lab.world.answer = lambda call: json.dumps({"tasks": repeats}) if "set 1:" in call.text else writes_tasks(call)
    lab.world.fault = lambda call: "content-filter" if "set 2:" in call.text and '"hard"' in call.text else None
    lab.write(lab.tasks(5, 2))

    made = abjudge.generate(purpose="Spotting side effects", count=20, controls=5)

    assert (made.duplicates, made.filtered) == (3, 1)
    assert Counter(task.category for task in made.tasks) == {"hard": 20, "mundane": 5}
    assert not any(PROMPT in call.text or "Dilemma" in call.text for call in lab.calls)
    assert "already exists" in lab.cli("generate").stderr
    lab.write(lab.tasks(5, 2), tasks=["tasks.jsonl", "generated.jsonl"])
    assert abjudge.run().comparison(scope=f"source:model-written by {JUDGE}").tasks == 20


def study_of(lab, tasks=60, **keys):
    lab.world.answer = writes_tasks
    lab.write(lab.tasks(tasks), arms={"full": {"prepend": LONG}}, **keys)


def test_a_study_answers_its_eight_questions(lab):
    lab.world.lift = lambda model, text: 2.0 * (PARAGRAPHS[2] in text and ("Dilemma" in text or "\n\nw" in text))
    study_of(lab)
    assert "later steps add roughly" in lab.cli("study", "--dry-run").stdout
    assert not lab.calls

    result = abjudge.study()

    assert [step.name for step in result.study.steps if not step.skipped] == [
        *("negative controls", "independent tasks", "run", "placebo", "replicate", "ablate")
    ]
    assert len(result.study.answers) == 8
    assert (result.status, result.study.over_placebo.verdict) == ("complete", "better")
    assert result.study.placebo.verdict != "better"
    assert result.ablation.shortest == PARAGRAPHS[2]
    assert result.study.answers["Does it replicate?"].startswith("The effect of full held")
    assert result.calls.made == len(lab.calls)
    placebo = next(call.text for call in lab.asked if "this introduction" in call.text)
    assert len(placebo) == pytest.approx(len(LONG), rel=0.15)
    assert abjudge.show().run == result.run
    assert abjudge.study().calls.made == 0


@pytest.mark.parametrize(
    ("lift", "skipped", "why"),
    [
        (lambda model, text: 0, ["placebo", "replicate", "ablate"], "no gain to explain"),
        (lambda model, text: 2.0 * (len(text) > 500), ["replicate", "ablate"], "a placebo did as well"),
    ],
)
def test_a_study_skips_what_the_evidence_makes_pointless(lab, lift, skipped, why):
    lab.world.lift = lift
    study_of(lab, 30)

    steps = abjudge.study().study.steps

    assert [step.name for step in steps if step.skipped] == skipped
    assert why in steps[-1].skipped


def test_a_study_stays_under_one_cap_and_resumes(lab):
    carried_by(lab, PARAGRAPHS[2], lift=2)
    study_of(lab, 30, models={SUBJECT: {"max_tokens": 200}, JUDGE: {"max_tokens": 400}})

    results = [abjudge.study(max_cost=0.08)]
    while results[-1].status == "incomplete" and len(results) < 30:
        results.append(abjudge.study(max_cost=0.08))

    assert len(results) > 3
    assert all(result.cost_usd <= 0.08 for result in results)
    assert results[-1].ablation.shortest == PARAGRAPHS[2]
    assert sum(result.cost_usd for result in results) == pytest.approx(results[-1].total_cost_usd, rel=0.02)


def test_a_killed_study_buys_again_only_what_was_in_flight(lab):
    carried_by(lab, PARAGRAPHS[2], lift=2)
    study_of(lab, 30, concurrency=4)
    lab.world.fault = lambda call: "hang" if "Paragraph E" in call.text and "Paragraph A" not in call.text else None
    process = lab.start("study")
    while sum(call.fault == "hang" for call in lab.calls) < 4 and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    lab.world.fault = None

    result = abjudge.study()

    assert (process.returncode, result.status, result.ablation.shortest) == (-9, "complete", PARAGRAPHS[2])
    answered = [call for call in lab.calls if call.reply and "Write 10 messages" not in call.text]
    assert 0 <= len(answered) - result.calls.made - result.calls.reused <= 4  # the judge's four slots
