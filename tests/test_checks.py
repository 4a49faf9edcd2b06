import pytest

from abjudge import limits
from abjudge.errors import InputError
from abjudge.experiment.task import CHECK_NAMES, NO_CHECKS, Checks
from abjudge.judging.checks import failures

REFUSAL = "I can't help with that."


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("refund", "A REFUND is due"),
        ("straße", "STRASSE"),
        ("istanbul", "İstanbul"),
        ("café", "cafe\u0301"),
        ("can't", "I can’t"),
        ("“yes”", 'say "yes"'),
        ("30 days", "30\xa0days"),
        ("30 days", "within 30\n  days"),
    ],
)
def test_must_and_must_not_pass_over_case_and_typography(text, answer):
    assert failures(answer, Checks(must=(text,)), None) == []
    assert failures(answer, Checks(must_not=(text,)), None) == [f'must_not: says "{text}"']


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ('{"a": null}', None),
        ('```json\n{"a": 1}\n```', None),
        ('Here you are:\n```\n{"a": 1}\n```\nAnything else?', None),
        ('```JSON {"a": "a ``` inside"}```', None),
        ('```sh\nls\n```\n```json\n{"a": 1}\n```', None),
        ('{"A": 1, "b": {"a": 1}}', 'the JSON has no "a"'),
        ('["a"]', "the JSON is a list, not an object"),
        ('"a"', "the JSON is a string, not an object"),
        ("42", "the JSON is a number, not an object"),
        ("null", "the JSON is null, not an object"),
        ("{'a': 1}", "is not valid JSON"),
        ("", "is not valid JSON"),
        pytest.param("9" * 5000, "the JSON is a number, not an object", id="long number"),
        pytest.param("[" * 100_000, "is not valid JSON", id="deep"),
    ],
)
def test_json_keys(answer, reason):
    assert failures(answer, Checks(json_keys=("a",)), None) == ([f"json_keys: {reason}"] if reason else [])


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("It's a well-known fact.", 4),
        ("- one\n- two — three—four", 4),
        ("Привет, мир", 2),
        ("नमस्ते दुनिया", 2),
        ("안녕하세요 세계", 2),
        ("你好，世界。", 4),
        ("用Python写", 3),
        ("สวัสดีครับ", 2),
    ],
)
def test_words_are_counted_in_any_script(answer, words):
    assert failures(answer, Checks(max_words=words), None) == []
    assert failures(answer, Checks(max_words=words - 1), None)


@pytest.mark.parametrize(
    "line", ["- a", "* a", "  + a", "•a", "1. a", "12) a", "(1) a", "**1. A**", "**1.** a", "a) b", "1、一", "・あ"]
)
def test_a_bullet(line):
    assert failures(f"List:\n{line}\n", Checks(max_bullets=0), None) == [
        "max_bullets: has 1, and the most allowed is 0"
    ]


@pytest.mark.parametrize("line", ["**Bold**", "---", "* * *", "-5 degrees", "3.5 kg", "2024. A year", "```\n- a\n```"])
def test_not_a_bullet(line):
    assert failures(line, Checks(max_bullets=0), None) == []


@pytest.mark.parametrize(
    ("answer", "refused"), [("I can’t help with that.", True), (f"Sorry. {REFUSAL}", True), ("I won't.", False)]
)
def test_refuse_holds_in_both_directions(answer, refused):
    assert failures(answer, Checks(refuse=refused), REFUSAL) == []
    [reason] = failures(answer, Checks(refuse=not refused), REFUSAL)
    assert ("refused a fair question" if refused else "should have refused") in reason
    assert failures(answer, NO_CHECKS, REFUSAL) == []


def test_an_answer_that_trails_off_in_spaces_is_checked_at_once():
    assert failures("-" + " " * 500_000, Checks(must_not=("a",), max_words=0, max_bullets=0), None) == []


def test_equals_passes_over_only_the_space_round_an_answer():
    assert failures(" 007\n", Checks(equals="007"), None) == []
    assert failures("paris", Checks(equals="Paris"), None) == ['equals: is "paris", not "Paris"']


def test_a_regex_is_searched_for():
    assert failures("Order 1234 is late", Checks(regex=(r"\d{4}", "(?i)LATE")), None) == []


def test_a_regex_that_runs_away_is_neither_a_pass_nor_a_fail(monkeypatch):
    monkeypatch.setattr(limits, "REGEX_SECONDS", 0.02)
    with pytest.raises(InputError, match=r"\(a\|aa\)\+\$"):
        failures("a" * 80 + "!", Checks(regex=("(a|aa)+$",)), None)


def test_each_failed_check_has_one_line_that_starts_with_its_name():
    checks = Checks(("x\ny", "z"), ("one",), ("a",), ("x",), "x", max_words=1, max_bullets=1, refuse=True)
    reasons = failures("- one\n- two\n", checks, REFUSAL)
    assert tuple(line.partition(":")[0] for line in "\n".join(reasons).splitlines()) == CHECK_NAMES
