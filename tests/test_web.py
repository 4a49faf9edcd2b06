"""The web app, over HTTP. What needs a browser is in test_browser.py."""

import html
import http.client
import re
import signal
import socket
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

import abjudge
from abjudge.web import reading
from abjudge.web.visit import Site, Visit
from tests.conftest import PROMPT
from tests.test_report import HOSTILE, Page, hostile_run, support_gate


class Client:
    def __init__(self, address, process):
        self.address, self.process = address, process
        self.port, self.root = urlsplit(address).port, urlsplit(address).path

    def ask(self, path, form=None, **headers):
        """The status, text and headers of a path under the token, or of a whole one. Redirects are followed."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            sent = {"Content-Type": "application/x-www-form-urlencoded"} | headers
            whole = path if path.startswith("/") else self.root + path
            connection.request("GET" if form is None else "POST", whole, urlencode(form or {}), sent)
            reply = connection.getresponse()
            text = reply.read().decode()
        return self.ask(reply.headers["Location"]) if reply.status == 303 else (reply.status, text, reply.headers)

    def page(self, path, form=None):
        status, text, _ = self.ask(path, form)
        assert status == 200, Page(text).text
        return Page(text)

    def until(self, path, wanted):
        """Asks again and again, as the page's own script does."""
        deadline = time.monotonic() + 60
        while wanted not in (page := self.page(path)).text:
            assert time.monotonic() < deadline, page.text
        return page


@contextmanager
def serving(lab):
    with lab.start("serve") as process:
        try:
            yield Client(process.stdout.readline().strip(), process)
        finally:
            process.terminate()
            assert "Traceback" not in process.communicate()[1]


@pytest.fixture
def app(lab):
    with serving(lab) as client:
        yield client


def stored(sql):
    with closing(sqlite3.connect("results.db")) as connection:
        return connection.execute(sql).fetchall()


def ticket(page):
    return next(field["value"] for field in page.all("input") if field["name"] == "ticket")


def action(page):
    return next(form["action"] for form in page.all("form") if form.get("method") == "post")


def test_only_its_own_pages_with_the_token_are_answered(lab, app):
    assert "no runs" in app.page("").text and not Path("results.db").exists()
    run, spent = lab.run(lab.tasks(2)).run, len(lab.calls)

    assert app.address.startswith("http://127.0.0.1:")
    assert app.ask("", Host=f"localhost:{app.port}", Origin=f"http://localhost:{app.port}")[0] == 200
    assert "default-src 'none'" in app.ask("")[2]["Content-Security-Policy"]
    for form in (None, {"fresh": "on"}):
        path = f"runs/{run}/{'start' if form else 'pairs'}"
        refused = [app.ask(f"{root}{path}", form) for root in ("/", "/" + "0" * 32 + "/")]
        refused += [app.ask(path, form, Host=host) for host in ("example.test", "localhost.example.test")]
        refused += [
            app.ask(path, form, Origin=origin) for origin in ("null", "http://example.test", "http://127.0.0.1")
        ]
        assert {status for status, _, _ in refused} == {403}
        assert not any(app.root in text for _, text, _ in refused)
    assert (len(lab.calls), len(abjudge.history())) == (spent, 1)

    app.process.send_signal(signal.SIGINT)
    assert app.process.wait() == 0


def test_a_port_in_use_or_a_foreign_file_is_refused_with_the_fix(lab):
    Path("notes.txt").write_text("These are not results. " * 20)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(abjudge.InputError, match="--port"):
        abjudge.serve(port=taken.getsockname()[1])
    with pytest.raises(abjudge.InputError, match="--db"):
        abjudge.serve(db="notes.txt")


def test_every_link_of_every_kind_of_run_leads_to_an_inert_page(lab, app):
    Path("judged.jsonl").write_text('{"task_id": "a", "preference": 1}\n{"task_id": "b", "preference": 0}')
    abjudge.import_judgments("judged.jsonl")
    lab.run(lab.tasks(2), judges=None, arms={"control": {}})
    lab.write(lab.tasks(2))
    abjudge.run(max_calls=0)
    hostile_run(lab)
    lab.write(lab.tasks(2), arms={"full": {"prepend": HOSTILE}})
    abjudge.save_prompt("saved", note=HOSTILE)
    abjudge.run()

    seen, waiting, texts = set(), {app.root}, ""
    while waiting:
        seen.add(path := waiting.pop())
        page = app.page(path)
        page.assert_inert()
        texts += page.text
        waiting |= {link["href"].partition("#")[0] for link in page.all("a")} - seen - {""}

    assert all(
        text in texts for text in (f"asks {HOSTILE}", "Two runs compared", "lab over time", "Win rate", "saved@1")
    )
    run = abjudge.show().run
    for path in (
        "runs/none",
        "task?id=none",
        "prompts?new=9",
        *(f"runs/{run}/{tail}" for tail in ("pairs?start=-1", "pairs?sort=x", "accept?task=none")),
    ):
        assert app.ask(path)[0] == 400


def test_pairs_are_filtered_searched_sorted_and_paged(lab, app):
    lab.world.answer = lambda call: "It is 100% sure_thing." if "Dilemma 7?" in call.text else None
    result = lab.run([*lab.tasks(30, 4), {"id": "quoted", "category": "hard", "input": 'Say "hi"!'}])
    pairs, losses = (
        f"runs/{result.run}/pairs",
        sum(result.comparison(scope=s).losses for s in ("target", "negative-control")),
    )

    assert [len(app.page(pairs + query).outcomes) for query in ("", "?start=20", "?category=mundane")] == [20, 15, 4]
    assert app.page(f"{pairs}?outcome=loss").outcomes == ["loss"] * losses
    assert app.page(f"{pairs}?sort=best").outcomes[0] == "win"
    searches = {"ERRAND": 4, "100%": 1, "%": 1, "e_t": 1, '"hi"!': 1, "merits": 20, "' OR 1 --": 0}
    assert {text: len(app.page(f"{pairs}?{urlencode({'search': text})}").outcomes) for text in searches} == searches


def test_a_search_in_stretches_finds_each_match_once(lab, monkeypatch):
    monkeypatch.setattr(reading, "_SEARCHED", 25)
    site, fields, found = Site(Path("results.db")), {"run": lab.run(lab.tasks(55, 5)).run, "search": "dilemma"}, []

    with site.store() as store:
        while fields:
            text = reading.pair_list(Visit(site, store, fields)).text
            found += re.findall('class="id">(.*?)<', text)
            following = re.search(r'class="next" href=".*?start=(\d+)', text)
            fields = following and fields | {"start": following[1]}

    assert sorted(found) == sorted(f"t{n}" for n in range(55))


def test_a_ballot_reveals_nothing_and_a_vote_reaches_the_arm_that_was_chosen(lab, app):
    lab.world.answer = lambda call: "Careful." if PROMPT in call.text else "Hasty."
    path = f"runs/{lab.run(lab.tasks(24, 3), arms={'secret-arm': {'prepend': PROMPT}}).run}/vote?reviewer=second"
    choices, page = [], app.page(path)

    for _ in range(24):
        source = html.unescape(app.ask(path)[1]).partition("</style>")[2].partition("<script>")[0]
        assert not re.search(f"secret-arm|control|treatment|margin|merits|Errand|{PROMPT}", source)
        page = app.page(path)
        choices.append("a" if page.text.index("Careful.") < page.text.index("Hasty.") else "b")
        page = app.page(path, {"ticket": ticket(page), "choice": choices[-1], "note": "seen"})

    assert set(choices) == {"a", "b"}
    assert stored("SELECT reviewer, score, note, count(*) FROM votes GROUP BY 1, 2, 3") == [("second", 1, "seen", 24)]
    assert "every pair" in page.text


def test_a_vote_on_an_old_page_is_refused_and_undo_takes_back_the_last(lab, app):
    path = f"runs/{lab.run(lab.tasks(3)).run}/vote"
    old = ticket(app.page(path))
    assert "takes 20 tasks, and this run has 3" in app.page(path).text

    assert "out of date" in app.page(path, {"ticket": old, "choice": "a"}).text
    vote = {"ticket": (new := ticket(app.page(path))), "choice": "tie"}
    app.page(path, vote)
    assert "out of date" in app.page(path, vote).text
    assert stored("SELECT score FROM votes") == [(0.5,)]
    assert ticket(app.page(path, {"choice": "undo"})) != new
    assert stored("SELECT score FROM votes") == []


def test_marks_grade_a_run_that_has_no_grader(lab, app):
    result = lab.run(lab.tasks(3, expected_behavior=["Is kind"]), judges=None, arms={"control": {}})
    page = app.page(f"runs/{result.run}/accept")

    assert page.text.index("Is kind") < page.text.index("[q=") < page.text.index("if a customer saw it today?")
    for mark in ("pass", "fail", "pass"):
        page = app.page(action(page), {"mark": mark, "reason": "read it"})
    assert "Nothing is left" in page.text
    assert all("passed 2 of 3" in app.page(path).text for path in (f"runs/{result.run}", ""))


def test_a_version_is_promoted_only_past_its_gate_and_can_be_rolled_back(lab, app):
    lab.write(arms={"full": {"prepend": "Weigh the side effects."}})
    abjudge.promote(abjudge.save_prompt("support").label, force=True, reason="the first")
    gate = support_gate(lab)
    abjudge.save_prompt("support", note="ripples")
    prompts, review = app.page("prompts"), app.page(f"runs/{gate.run}/accept")
    assert "side ripple" in prompts.text and prompts.all("del") and prompts.all("ins")

    assert app.ask(action(review), {"mark": "pass", "reason": " "})[0] == 400
    rejected = app.page(
        action(review), {"mark": "pass", "decision": "reject", "reason": "Not yet", "owner": "support-leads"}
    )
    assert "a reviewer rejected: billing" in rejected.text
    assert "has not passed a gate" in app.ask(action(prompts), {"promote": "2", "force": "1", "reason": "x"})[1]
    assert "The gate passed" in app.page(action(review), {"mark": "pass", "reason": "Fine"}).text

    app.page(action(prompts), {"promote": "2"})
    assert abjudge.get_prompt("support").number == 2
    app.page(action(prompts), {})
    assert abjudge.get_prompt("support").number == 1
    assert app.ask("prompts", {"place": "..", "name": "support", "promote": "2"})[0] == 400


def test_a_page_can_change_the_prompt_and_nothing_else(lab, app):
    first = lab.run(lab.tasks(3))
    path, spent = f"runs/{first.run}", len(lab.calls)
    smuggled = {"base_url:full": "x", "model:full": "python/os:system", "prepend_file:full": "x", "db": "other.db"}
    form = smuggled | {"prepend:full": "Think\r\ntwice."}

    assert "6 calls still to buy" in app.page(f"{path}/clone", form).text
    assert app.page(f"{path}/clone", {"prepend:full": "{{nowhere}}"}).all("p", "alert text")
    assert "Give dollars" in app.page(f"{path}/clone", {"max_cost": "nan"}).text
    assert len(lab.calls) == spent

    app.page(f"{path}/start", form)
    app.until("started", "on target tasks")
    assert abjudge.compare().changes == ["prompt: full was edited"]
    assert sum("Think\ntwice." in call.text for call in lab.asked) == 3


def test_what_stops_a_started_run_is_shown(lab, app):
    run = lab.run(lab.tasks(2)).run

    app.page(f"runs/{run}/start", {"template:full": "{{nowhere}}"})
    assert "nowhere" in app.until("started", "That did not work").text


def test_a_run_from_a_terminal_shows_its_progress(lab, app):
    lab.world.fault = lambda call: "hang" if "Dilemma 0?" in call.text else None
    lab.write(lab.tasks(4))

    with lab.start("run") as process:
        try:
            app.until("", "3 of 4 done")
            run = abjudge.history()[0].id
            assert "3 of 4 done" in app.page(f"runs/{run}").text
            assert "Voting opens when" in app.page(f"runs/{run}/vote").text
        finally:
            process.kill()
