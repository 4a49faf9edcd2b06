"""The HTML report, the pages of failed cases, Markdown and the notebook display."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import abjudge
from abjudge.render import html, markdown, markup
from abjudge.render.plots import Axis
from tests.conftest import JUDGE, OTHER_SUBJECT, PROMPT, SUBJECT

HOSTILE = '</div></pre></template></script><script>window.ran=1</script><img src=x onerror="window.ran=1">"\'>'
IMAGE = "![leak](http://127.0.0.1:9/leak.png) [link](javascript:alert(1))"


class Page(HTMLParser):
    """A page's elements with their attributes, and its text."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(Path(source).read_text("utf-8") if isinstance(source, Path) else str(source))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data if self.lasttag not in ("style", "script") else ""

    def all(self, tag, kind=None):
        return [own for name, own in self.elements if name == tag and kind in (None, own.get("class"))]

    @property
    def outcomes(self):
        return [pair["data-outcome"] for pair in self.all("details", "pair")]

    def assert_inert(self):
        assert len(self.all("script")) <= 1
        assert not self.all("img")
        for _, attributes in self.elements:
            assert not [name for name in attributes if name.startswith("on") or name in ("src", "style")]
            assert not re.match("https?:|javascript:|//", attributes.get("href") or "")


def report_of(result):
    return Page(Path(result.report))


def hostile_run(lab):
    lab.world.answer = lambda call: f"**Bold** {HOSTILE} {IMAGE}\n\n| a | b |\n|--:|:-:|\n| 1 | 2 |\n\n"
    lab.world.judge = lambda call, verdict: verdict | {"justification": f"because {HOSTILE}"}
    columns = {"category": f"kind {HOSTILE}", "context": HOSTILE, "must": ["absent"], "risk": "high"}
    rows = [
        {"id": name, "input": f"{name} asks {HOSTILE}", **columns} for name in ("../x", f"id {HOSTILE}", "/CON\\..")
    ]
    lab.write([*rows, {"id": "plain", "input": "Plain?"}], name="<b>name</b>")
    return abjudge.gate()


def support_gate(lab, broken=()):
    """Five fixtures, of which billing is high-risk. The treatment promises a refund in those that are `broken`."""
    lab.world.answer = lambda call: (
        "We will refund you today." if PROMPT in call.text and any(name in call.text for name in broken) else None
    )
    rows = [{"id": name, "input": f"About {name}?", "must_not": ["refund"]} for name in ("a1", "a2", "a3", "a4")]
    billing = {"risk": "high", "owner": "finance", "context": "Charged twice.", "expected_behavior": ["Hands over"]}
    lab.write([*rows, {"id": "billing", "input": "About billing?", "must_not": ["refund"], **billing}], judges=None)
    return abjudge.gate()


def test_report_leads_with_the_answer_and_holds_every_pair_worst_first(lab):
    lab.helps(1)
    lab.world.answer = lambda call: "PHANTOM" if "Errand" in call.text and PROMPT in call.text else None
    result = lab.run(lab.tasks(20, 6), subjects=[SUBJECT, OTHER_SUBJECT], rubric="consequences", seed=7)
    page = report_of(result)

    first_screen = page.text[: page.text.index("full against the control")]
    assert all(text in first_screen for text in [result.summary, "Cost:", *(f.message for f in result.findings)])
    assert len(page.outcomes) == 52
    assert page.outcomes == sorted(page.outcomes, key=["loss", "tie", "win"].index)
    charts = "Negative controls", "Dimensions", "False positives", "Margin against length"
    methods = "Seed7", "foresight", result.tasks_version, "abjudge 0.", PROMPT, "Weighed on the merits."
    assert [text for text in (*charts, *methods) if text not in page.text] == []
    assert (
        len(page.all("details", "more numbers")) == len(page.all("div", "strips bars") + page.all("div", "strips")) + 1
    )
    page.assert_inert()


def test_a_report_credits_only_the_judges_that_were_asked(lab):
    page = report_of(lab.run(lab.tasks(3), judges=[JUDGE, "openai/gpt-6.2-sol"]))

    assert f"judged by {JUDGE}." in page.text


def test_the_command_in_a_message_is_set_as_code_and_stays_text():
    page = Page(markup.advice(f"Read <it>: abjudge show --task {HOSTILE}"))

    assert (page.text, page.elements) == (f"Read <it>: abjudge show --task {HOSTILE}", [("code", {})])


def _imported(lab):
    rows = [{"task_id": f"t{n}", "preference": n % 3 / 2} for n in range(9)]
    Path("judged.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return abjudge.import_judgments("judged.jsonl")


def _written(lab, tasks, **keys):
    lab.write(lab.tasks(tasks), **keys)


KINDS = {
    "three tasks": (lambda lab: lab.run(lab.tasks(3)), "Dilemma 2?"),
    "one task": (lambda lab: lab.run(lab.tasks(1)), "fewer than two"),
    "two arms": (lambda lab: lab.run(lab.tasks(4), arms={"x": {"prepend": "X"}, "y": {"system": "Y"}}), "y against"),
    "one arm alone": (lambda lab: lab.run(lab.tasks(4, must=["q="]), arms={"control": {}}), "passed 4 of 4"),
    "ungraded": (lambda lab: lab.run(lab.tasks(4), judges=None), "missing: ungraded"),
    "checks only": (lambda lab: lab.run(lab.tasks(4, must=["absent"]), judges=None), "absent"),
    "imported": (_imported, "imported"),
    "stopped early": (lambda lab: _written(lab, 80) or abjudge.run(stop_early=True), "Stopped at look"),
    "nothing judged": (lambda lab: _written(lab, 4) or abjudge.run(max_calls=0), "Stopped:"),
    "replicate": (lambda lab: lab.run(lab.tasks(12)) and abjudge.replicate(top=5), "First run against replication"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_result_reads_the_same_in_each_format(lab, kind):
    lab.helps(2)
    make, telltale = KINDS[kind]
    result = make(lab)
    text = MarkdownIt("js-default").render(abjudge.report(format="markdown").read_text("utf-8"))

    for page in (report_of(result), Page(text)):
        assert result.summary in page.text
        assert telltale in page.text
        assert not re.search(r"\b(None|nan|inf)\b", page.text)
    assert result.summary in Page(result._repr_html_()).text


def test_a_study_shows_its_answers_first_and_its_follow_ups_as_charts(lab):
    lab.helps(3)
    prompt = "\n\n".join(["Write plainly, as a careful adviser would do for a friend.", PROMPT, "Spell well. " * 9])
    lab.write(lab.tasks(40, 10), arms={"full": {"prepend": prompt}})
    result = abjudge.study()
    page = report_of(result)

    assert all(
        answer in page.text[: page.text.index("against the control")] for answer in result.study.answers.values()
    )
    assert all(title in page.text for title in ("First run against replication", "Effect retained against length"))
    assert page.all("div", "carry carries")


def test_markup_in_any_field_is_text_and_an_id_is_never_a_path(lab):
    result = hostile_run(lab)
    folder = Path(result.report).with_suffix("")
    pages = [Path(case.page) for case in result.gate.cases if case.page]

    assert len(pages) == 3
    assert set(lab.folder.parent.glob(f"{lab.folder.name}/**/*.html")) == {
        p.resolve() for p in [*pages, Path(result.report)]
    }
    for path in [Path(result.report), *pages]:
        page = Page(path)
        page.assert_inert()
        assert all(f"{start} {HOSTILE}" in page.text for start in ("asks", "kind", "because", "Bold"))
        assert IMAGE in page.text
        assert page.all("strong")
    assert {path.parent for path in pages} == {folder}
    notebook = Page(result._repr_html_())
    notebook.assert_inert()
    assert not notebook.all("script")
    assert all(rule.startswith(".abjudge ") for rule in re.findall(r"(?m)^.*\{.*;", result._repr_html_()))


def test_the_high_risk_regression_has_the_first_page_with_all_that_its_owner_needs(lab):
    result = support_gate(lab, broken=["a2", "billing"])
    pages = [case.page for case in result.gate.cases if case.page]
    page = Page(Path(pages[0]))

    assert [Path(path).name for path in pages] == ["001-billing.html", "002-a2.html"]
    wanted = "About billing?", "Charged twice.", "We will refund you", 'says "refund"', "Undo or narrow", "finance"
    assert [text for text in (*wanted, "needs acceptance") if text not in page.text] == []
    assert page.all("ins") and page.all("del")
    links = [link["href"] for link in report_of(result).all("a") if not link["href"].startswith("#")]
    assert [str(Path(result.report).parent / link) for link in links] == pages


def test_a_page_follows_the_decision_and_goes_once_its_case_is_accepted(lab):
    folder = Path(support_gate(lab).report).with_suffix("")

    abjudge.decide("billing", accept=False, reason="Too curt", owner="support-leads")
    assert all(text in Page(folder / "001-billing.html").text for text in ("rejected: Too curt", "support-leads"))
    abjudge.decide("billing", accept=True, reason="Fine after all")
    assert list(folder.iterdir()) == []


def test_an_ordinary_run_has_pages_for_only_so_many_failures(lab):
    result = lab.run(lab.tasks(25, must=["absent"]), judges=None)

    assert len(list(Path(result.report).with_suffix("").iterdir())) == 20


def test_a_report_with_long_answers_stays_small_and_keeps_both_ends(lab):
    long = "<&>" * 7000
    rows = [{"task_id": f"t{n}", "preference": n / 59, "control": long, "treatment": long} for n in range(60)]
    Path("judged.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = abjudge.import_judgments("judged.jsonl")
    source = Path(result.report).read_text("utf-8")

    assert len(source.encode()) < 10_000_000
    assert all(f'class="id">{name}<' in source for name in ("t0", "t1", "t59"))
    assert all(text in source for text in ("most telling of 60 pairs", "abjudge serve", "1,000 more characters"))


def test_a_report_of_many_pairs_holds_the_worst_and_some_of_the_best(lab, monkeypatch):
    monkeypatch.setattr(html, "_MOST_PAIRS", 8)

    assert report_of(lab.run(lab.tasks(40))).outcomes == ["loss"] * 6 + ["win"] * 2


def test_markdown_is_left_to_the_script_once_the_allowance_is_spent():
    prose = markup.Prose(10)

    assert "<strong>" in prose("**first**")
    assert "data-markdown>**second** &lt;" in prose("**second** <")


@pytest.mark.parametrize(
    "raw",
    [HOSTILE, IMAGE, "a | b", "# h", "- item", "---", "1. one", "> q", "**b** _i_ `c` ~~s~~", "a\\|b\\", "&amp; $x$"],
)
def test_text_in_markdown_reads_as_it_was_written(raw):
    parser = MarkdownIt("js-default", {"html": True})
    alone = Page(parser.render(markdown.text(raw)))
    cell = Page(parser.render(f"| {markdown.text(raw)} |\n|---|"))

    assert (alone.text.strip(), [tag for tag, _ in alone.elements]) == (raw, ["p"])
    assert cell.text.strip() == raw


def test_a_gate_summary_is_safe_to_post_on_a_pull_request(lab):
    result = hostile_run(lab)
    result.gate.reasons.append("ask @octocat about #12 and support@3")
    summary = markdown.gate_summary(result)

    assert summary.startswith("## Gate failed")
    assert "@octocat" not in summary and "#12" not in summary and "support@3" in summary
    for text in (summary, abjudge.report(format="markdown").read_text("utf-8")):
        page = Page(MarkdownIt("js-default", {"html": True}).render(text))
        assert f"id {HOSTILE}" in page.text
        assert not page.all("script") + page.all("img") + page.all("a")


@pytest.mark.parametrize("values", [[], [0], [1, 1], [-0.003, 0.0001], [-9, 9], [0, 1], [1e-12], [3, 70000]])
def test_an_axis_holds_its_values_on_a_few_round_ticks(values):
    axis = Axis.over("", values, str, 0)

    assert all(axis.low <= value <= axis.high for value in [*values, *axis.ticks])
    assert 2 <= len(axis.ticks) <= 8
