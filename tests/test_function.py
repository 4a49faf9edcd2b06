"""`python/module:function`: real files in temporary folders, called through the provider."""

import asyncio
import json
import os
import py_compile
import subprocess
import sys
import textwrap
import time

import pytest

from abjudge.errors import InputError
from abjudge.models import function
from abjudge.models.types import CallError, Model, Request

CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "Why?"},
]


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))
    return folder


def ask(folder, messages=CONVERSATION[-1:], *, target="app:ask", env=None, calls=1, **settings):
    model = Model(id=f"python/{target}", **settings)

    async def main():
        provider = function.connect(model, folder, env or {})
        return await asyncio.gather(*(provider.call(Request(model, messages)) for _ in range(calls)))

    return asyncio.run(main())[-1].text


@pytest.mark.parametrize(
    ("source", "answer"),
    [
        ("def ask(q): return q.upper()", "WHY?"),
        ("async def ask(q): return q.upper()", "WHY?"),
        ("async def inner(q): return q\nask = lambda q: inner(q)", "Why?"),
        ("class Bot:\n  async def __call__(self, q): return q\nask = Bot()", "Why?"),
        ("def ask(*args): return args[0]", "Why?"),
        ("def ask(*, query): return query", "Why?"),
        ("def ask(q, system='mine'): return system", "mine"),
        ("def ask(q): return {'é': [1]}", '{"é": [1]}'),
        ("def ask(q): return ''", ""),
    ],
)
def test_answers(tmp_path, source, answer):
    assert ask(write(tmp_path, {"app.py": source})) == answer


@pytest.mark.parametrize(
    ("parameters", "received"),
    [
        ("q", {"q": "Be brief.\n\nUser: Hi\n\nAssistant: Hello\n\nUser: Why?"}),
        ("system, q", {"system": "Be brief.", "q": "User: Hi\n\nAssistant: Hello\n\nUser: Why?"}),
        ("messages, top_k=3", {"messages": CONVERSATION, "top_k": 3}),
        ("q, messages, system", {"q": "Why?", "messages": CONVERSATION[1:], "system": "Be brief."}),
    ],
)
def test_nothing_in_a_conversation_is_dropped(tmp_path, parameters, received):
    write(tmp_path, {"app.py": f"def ask({parameters}): return dict(locals())"})

    assert json.loads(ask(tmp_path, CONVERSATION)) == received


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ("raise ValueError('bad\\nkey sk-dummy-123')", "app.py:3: ValueError: bad key [hidden]"),
        ("sys.exit(4)", "app.py:3: SystemExit: 4"),
        ("raise TimeoutError", "app.py:3: TimeoutError"),
        ("raise asyncio.CancelledError", "app.py:3: CancelledError"),
        ("return None", "returned NoneType"),
        ("return [object()]", "not JSON serializable"),
        ("next(iter([]))", "StopIteration"),
    ],
)
def test_a_failure_is_one_line_without_secrets(tmp_path, prefix, body, detail):
    write(tmp_path, {"app.py": f"import asyncio, sys\n{prefix}def ask(q):\n    {body}"})

    with pytest.raises(CallError) as caught:
        ask(tmp_path, env={"SHOP_API_KEY": "sk-dummy-123"})

    assert caught.value.reason == "function-error"
    assert detail in caught.value.detail


def test_sync_calls_overlap_up_to_the_concurrency(tmp_path):
    source = """
        import threading
        together, running, seen = threading.Barrier(40, timeout=10), [], []
        def ask(q):
            running.append(q)
            together.wait()
            seen.append(len(running))
            together.wait()
            running.pop()
            return str(max(seen))
    """
    assert ask(write(tmp_path, {"app.py": source}), calls=80, concurrency=40) == "40"


def test_a_hung_function_times_out_and_lets_the_process_exit(tmp_path):
    write(tmp_path, {"app.py": "import time\ndef ask(q): time.sleep(600)"})
    script = f"""
        import asyncio, pathlib
        from abjudge.models import function, types
        model = types.Model(id="python/app:ask", timeout=0.1)
        provider = function.connect(model, pathlib.Path({str(tmp_path)!r}), {{}})
        asyncio.run(provider.call(types.Request(model, [{{"role": "user", "content": "x"}}])))
    """

    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=30)

    assert "CallError: timeout" in done.stderr


@pytest.mark.parametrize(
    ("app", "edited"),
    [
        ("from words import WORD\ndef ask(q): return WORD", "words.py"),
        ("def ask(q):\n  import words\n  return words.WORD", "words.py"),
        ("from shop import words\ndef ask(q): return words.WORD", "shop/words.py"),
        (
            "import sys\nsys.path.append(__file__[:-6] + 'src')\nimport words\ndef ask(q): return words.WORD",
            "src/words.py",
        ),
    ],
)
def test_an_edit_of_the_same_size_and_time_takes_effect(tmp_path, app, edited):
    file, now = write(tmp_path, {"app.py": app, edited: "WORD = 'old'"}) / edited, time.time()
    os.utime(file, (now, now))
    py_compile.compile(str(file))
    version = function.code_version("app:ask", tmp_path)
    assert ask(tmp_path) == "old"
    assert function.code_version("app:ask", tmp_path) == version

    file.write_text("WORD = 'new'")
    os.utime(file, (now, now))

    assert ask(tmp_path) == "new"
    assert function.code_version("app:ask", tmp_path) != version


def test_two_folders_keep_their_own_modules_and_load_them_once(tmp_path):
    app = "def ask(q):\n  import words\n  return words.WORD"
    one, two = (write(tmp_path / word, {"app.py": app, "words.py": f"WORD = {word!r}"}) for word in ("one", "two"))
    first = function.load("app:ask", one)

    assert [ask(one), ask(two), ask(one)] == ["one", "two", "one"]
    assert function.load("app:ask", one) is first


def test_a_copy_that_the_user_imported_earlier_is_not_used(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write(tmp_path / "other", {"own_app.py": "def ask(q): return 'other'"}))
    __import__("own_app")

    assert ask(write(tmp_path / "mine", {"own_app.py": "def ask(q): return 'mine'"}), target="own_app:ask") == "mine"


def test_the_version_covers_only_imported_files_wherever_they_lie(tmp_path):
    files = {"shop/__init__.py": "", "shop/bot.py": "from .words import ask\n", "shop/words.py": "ask = str.upper\n"}
    one = write(tmp_path / "one", files)
    two = write(tmp_path / "two", {**files, "notes.py": "x = 1"})
    (two / "shop/bot.py").write_bytes(b"from .words import ask\r\n")

    assert function.code_version("shop.bot:ask", one) == function.code_version("shop.bot:ask", two)
    assert ask(two, target="shop.bot:ask") == "WHY?"


def test_an_installed_function_needs_no_file(tmp_path):
    assert ask(tmp_path, target="urllib.parse:quote") == "Why%3F"
    assert function.code_version("urllib.parse:quote", tmp_path) != function.code_version("html:escape", tmp_path)


@pytest.mark.parametrize(
    ("target", "source", "message"),
    [
        ("app", "", "Write module:function"),
        ("app.py:ask", "", "Write module:function"),
        ("nowhere:ask", "", "nowhere.py, or install"),
        ("app:asks", "def ask(q): ...", 'Did you mean "ask"?'),
        ("app:ask", "ask = 3", "not a function"),
        ("app:ask", "\ndef ask(q:", "app.py:2: SyntaxError"),
        ("app:ask", "import not_installed", "app.py:1: ModuleNotFoundError"),
        ("app:ask", "raise SystemExit('sk-dummy-123')", "app.py:1: SystemExit: [hidden]"),
        ("app:ask", "def ask(): ...", "must take the question"),
        ("app:ask", "def ask(q, customer): ...", "needs a default"),
        ("random:ask", "", "another name"),
    ],
)
def test_set_up_problems_name_the_fix(tmp_path, target, source, message):
    write(tmp_path, {"random.py" if target.startswith("random") else "app.py": source})

    [problem] = function.problems(Model(id=f"python/{target}"), tmp_path, {"A_TOKEN": "sk-dummy-123"})

    assert message in problem


def test_a_mended_module_loads(tmp_path):
    with pytest.raises(InputError):
        function.load("app:ask", write(tmp_path, {"app.py": "import words\nask = words.ask"}))

    assert ask(write(tmp_path, {"words.py": "ask = str.lower"})) == "why?"
