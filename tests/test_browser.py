"""The report and the web app in real Chromium. Any console error, or request to elsewhere, fails a test."""

import json
import os
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import abjudge
from abjudge.render import html, markup
from tests.conftest import PROMPT
from tests.test_report import HOSTILE, IMAGE, Page, hostile_run, support_gate
from tests.test_web import app, stored  # noqa: F401

HELD_UP = """import socket

def ask(question):
    if question == "Think twice.\\n\\nDilemma 0?":
        with socket.create_connection({address}) as test:
            test.recv(1)
    return question
"""
ANSWERS = [
    "# Plan\n\nOne **bold**, *slanted*, ***both***, ~~gone~~ and `a*b*c`.\nsnake_case_name, 2 * 3 * 4, \\*plain\\*",
    "3. First\n   - inner **one**\n   - inner _two_\n4. Second\n\n   More of it.\n\n---\n\n> Quoted\n> - item",
    "Code:\n```python\n# no heading\n\nprint(a * b * c)\n```\n| a | b |\n|--:|:-:|\n| `1` | x \\| y |\n\nThe end.",
    f"**Bold** {HOSTILE} {IMAGE}",
]
PHONE = {"width": 375, "height": 700}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def chromium():
    names = filter(None, [os.environ.get("ABJUDGE_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"])
    with sync_playwright() as playwright:
        found = next(filter(None, map(shutil.which, [*names, playwright.chromium.executable_path])), None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No Chromium: install it, or set ABJUDGE_CHROMIUM.")
    return found


@pytest.fixture
def browse(chromium):
    """Opens a page. Playwright holds the thread's event loop, so a test makes its runs before it calls this."""
    stack, faults = ExitStack(), []

    def visit(address):
        playwright = stack.enter_context(sync_playwright())
        page = stack.enter_context(playwright.chromium.launch(executable_path=chromium)).new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on(
            "request", lambda request: request.url.startswith(address.rpartition("/")[0]) or faults.append(request.url)
        )
        page.goto(address)
        return page

    with stack:
        yield visit
    assert faults == []


@pytest.fixture
def latch():
    """A socket on which a subject waits until the test lets it go."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener


def fits(page):
    page.set_viewport_size(PHONE)
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_report_is_filtered_searched_sorted_and_printed(lab, browse):
    prompt = f"{PROMPT} " * 20 + "And stop."
    result = lab.run(lab.tasks(56, 4), arms={"full": {"prepend": prompt}})
    page = browse(Path(result.report).resolve().as_uri())
    pairs = page.locator(".pair")

    expect(page.locator("h1")).to_have_text(result.summary)
    expect(pairs).to_have_count(50)
    page.get_by_text("Show more").click()
    expect(pairs).to_have_count(60)
    page.get_by_label("Category").select_option("hard")
    page.get_by_label("Outcome", exact=True).select_option("loss")
    expect(pairs).to_have_count(result.comparison().losses)
    page.get_by_label("Outcome", exact=True).select_option("")
    page.get_by_label("Search").fill("dilemma 1")
    page.get_by_label("Sort").select_option("id")
    expect(page.locator(".id")).to_have_text(["t1", *(f"t{n}" for n in range(10, 20))])

    pairs.first.locator("summary").first.click()
    pairs.first.get_by_text("Prompt as sent").last.click()
    assert pairs.first.locator("pre").last.inner_text() == f"{prompt}\n\nDilemma 1?"
    assert page.pdf().startswith(b"%PDF")
    assert fits(page)


def test_hostile_text_runs_nothing_and_loads_nothing(lab, browse):
    result = hostile_run(lab)
    page = browse(Path(result.report).resolve().as_uri())

    for summary in page.locator(".pair > summary").all():
        summary.click()
    expect(page.get_by_text(f"because {HOSTILE}").first).to_be_visible()
    assert page.evaluate("window.ran") is None and fits(page)
    page.locator(".pages a").first.click()
    expect(page.get_by_text("What changed in the answer")).to_be_visible()
    assert page.evaluate("window.ran") is None and fits(page)


def test_the_script_renders_an_answer_as_the_parser_would(lab, browse, monkeypatch):
    def shape(source):
        page = Page(source)
        return [(tag, own.get("start")) for tag, own in page.elements if tag != "p"], "".join(page.text.split())

    monkeypatch.setattr(html, "_PROSE", 0)
    unruly = ">" * 9000 + "\n" + "*a " * 3000
    answers = [*ANSWERS, unruly]
    rows = [{"task_id": f"t{n}", "preference": 1, "control": "x", "treatment": text} for n, text in enumerate(answers)]
    Path("judged.jsonl").write_text("\n".join(map(json.dumps, rows)))
    page = browse(Path(abjudge.import_judgments("judged.jsonl").report).resolve().as_uri())
    page.get_by_label("Sort").select_option("id")

    expect(page.locator(".prose")).to_have_count(0)
    for summary in page.locator(".pair > summary").all():
        summary.click()
    expect(page.locator(".prose")).to_have_count(len(answers))
    rendered = page.locator(".prose").evaluate_all("nodes => nodes.map((node) => node.outerHTML)")
    assert list(map(shape, rendered[:-1])) == [shape(markup.Prose(1000)(text)) for text in ANSWERS]
    assert rendered[-1].count("*a") == 3000


def test_twenty_votes_by_keyboard_give_the_corrected_estimate(lab, app, browse):  # noqa: F811
    lab.helps(1)
    lab.run(lab.tasks(30))
    page = browse(app.address)
    page.get_by_role("link", name="lab").click()
    page.get_by_text("Blind review").click()

    def press(key):
        page.wait_for_load_state()
        with page.expect_navigation():
            page.keyboard.press(key)

    press("b")
    press("u")
    page.keyboard.type("nabout a tie\n")
    for key in "tab" * 6 + "ab":
        press(key)
    page.get_by_text("See the corrected estimate").click()

    (review,) = abjudge.show().human
    assert review.votes == 20
    assert stored("SELECT note, score FROM votes WHERE note != ''") == [("about a tie", 0.5)]
    expect(page.locator("#review")).to_contain_text(f"{review.corrected_win_rate:.0%} (")


def test_accepting_a_fixture_turns_the_gate_green(lab, app, browse):  # noqa: F811
    run = support_gate(lab).run
    page = browse(app.address)
    page.goto(f"{app.address}runs/{run}")
    page.get_by_role("link", name="billing").click()

    expect(page.locator(".gate.failed")).to_contain_text("billing")
    assert fits(page)
    page.wait_for_load_state()
    page.keyboard.type("rSays what it should\np")
    expect(page.locator(".gate.passed")).to_contain_text("The gate passed")
    decision = next(case.decision for case in abjudge.show().gate.cases if case.task == "billing")
    assert (decision.reason, decision.owner) == ("Says what it should", "finance")


def test_a_run_is_edited_estimated_started_and_watched_to_its_end(lab, app, browse, latch):  # noqa: F811
    Path("shop.py").write_text(HELD_UP.format(address=latch.getsockname()))
    run = lab.run(lab.tasks(8, must=["twice"]), subjects=["python/shop:ask"], judges=None).run
    page = browse(app.address)
    page.goto(f"{app.address}runs/{run}/clone")

    page.locator('[name="prepend:full"]').fill("Think twice.")
    page.get_by_role("button", name="Estimate").click()
    expect(page.locator(".estimate")).to_contain_text("16 calls still to buy")
    page.get_by_text("Start the run").click()
    expect(page.locator("[data-live]")).to_contain_text("7 of 8 done")
    latch.accept()[0].close()
    expect(page.locator("h1")).to_contain_text("full is better")
