import csv
import gzip
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abjudge import limits
from abjudge.errors import InputError
from abjudge.experiment.files import read_text, read_toml
from abjudge.experiment.tables import Table
from abjudge.experiment.task import NO_CHECKS, Checks, Task
from abjudge.experiment.tasks import parse_checks, read_tasks

PEERS = Path(__file__).parents[2] / "shared/data/task_files"


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load(write):
    return lambda name, content: read_tasks([write(name, content)])


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def xlsx(merge=None, **sheets):
    """The least that makes a workbook, so that the tests need no library that writes them."""

    def cell(value, ref):
        if isinstance(value, str) and not value.startswith("#"):
            return f'<c r="{ref}" t="inlineStr"><is><t xml:space="preserve">{escape(value)}</t></is></c>'
        kind = {bool: "b", str: "e"}.get(type(value), "n")
        return f'<c r="{ref}" t="{kind}"><v>{int(value) if kind == "b" else value}</v></c>'

    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    merged = f'<mergeCells><mergeCell ref="{merge}"/></mergeCells>' if merge else ""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as book:

        def put(name, content):
            book.writestr(zipfile.ZipInfo(name), content)  # with a fixed date

        for name, rows in sheets.items():
            body = "".join(
                f'<row r="{n}">{"".join(cell(v, f"{c}{n}") for c, v in zip("ABCDEF", row, strict=False))}</row>'
                for n, row in enumerate(rows, 1)
            )
            put(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{body}</sheetData>{merged}</worksheet>")
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        links = "".join(
            f'<Relationship Id="{n}" Type="{office}/worksheet" Target="worksheets/{n}.xml"/>' for n in sheets
        )
        root = f'<Relationship Id="book" Type="{office}/officeDocument" Target="xl/workbook.xml"/>'
        put("xl/workbook.xml", f'<workbook xmlns:r="{office}"><sheets>{listed}</sheets></workbook>')
        put("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        put("_rels/.rels", f"<Relationships>{root}</Relationships>")
    return data.getvalue()


EXPECTED = [
    Task(id="007", turns=("Café, 1,5?\n日本語",), category="mundane", checks=Checks(must=("NO",), refuse=True)),
    Task(id="7", turns=('Say "1.10"',), category="mundane"),
]
CSV = 'id,input,category,must,refuse\n007,"Café, 1,5?\n日本語",mundane,NO,true\n7,"Say ""1.10""",mundane,,\n'
SEMICOLONS = 'ID; Question ;Category;Must;REFUSE\n007;"Café, 1,5?\n日本語";Mundane ;NO;yes\n7;Say "1.10";mundane;;\n'
ROWS = [
    {"id": "007", "input": "Café, 1,5?\n日本語", "category": "mundane", "must": "NO", "refuse": True},
    {"id": 7, "input": 'Say "1.10"', "category": "mundane", "must": [], "refuse": None},
]
SHEET = [list(ROWS[0]), list(ROWS[0].values()), [7.0, 'Say "1.10"', "mundane"]]
YAML = """\
- &first {id: 007, input: "Café, 1,5?\\n日本語", category: mundane, must: NO, refuse: yes}
- <<: *first
  id: 7
  input: Say "1.10"  # a comment
  must:
  refuse: ~
"""
SAME_TASKS = {
    "plain.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": SEMICOLONS,
    "declared.csv": "sep=;\n" + SEMICOLONS,
    "titled.csv": "My tasks, second draft\nExported;today\n;;;;\n" + SEMICOLONS + ";;;;\n\n",
    "spaced.csv": CSV.replace(",", ", ").replace(",  1, 5", ", 1,5"),
    "pandas.csv": "," + CSV.replace("\n007", "\n0,007").replace("\n7", "\n1,7"),
    "joined.csv": CSV.replace("\n7", "\nid,input,category,must,refuse\n7"),
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
    "excel.txt": SEMICOLONS.replace(";", "\t"),
    "packed.csv.gz": gzip.compress(CSV.encode(), mtime=0),
    "list.json": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 2, "tags": ["a"], "items": ROWS}),
    "lines.jsonl": "\n" + jsonl(*ROWS) + "\n",
    "lines.json": jsonl(*ROWS),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "array.jsonl": json.dumps(ROWS, indent=2),
    "nan.jsonl": jsonl(*ROWS).replace("null", "NaN"),
    "list.yaml": YAML,
    "documents.yml": "".join(f"---\n{json.dumps(row, ensure_ascii=False)}\n" for row in ROWS),
    "book.xlsx": xlsx(Tasks=SHEET),
    "titled.xlsx": xlsx(Notes=[["Ask Sam before editing"]], Empty=[], Tasks=[["My tasks"], [], *SHEET]),
    "merged.xlsx": xlsx(Tasks=[*SHEET[:2], SHEET[2][:2]], merge="C2:C3"),
}


@pytest.mark.parametrize("name", SAME_TASKS)
def test_a_file_as_people_save_it_gives_the_same_tasks(load, name):
    assert load(name, SAME_TASKS[name]).tasks == EXPECTED


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
REFUSED = {
    "utf16.csv": ("input\nhi\n".encode("utf-16"), "UTF-16.*Save it as UTF-8"),
    "utf16-no-mark.txt": ("hi\n".encode("utf-16-le"), "UTF-16"),
    "latin.csv": ("input\ncafé\n".encode("cp1252"), "line 2.*not UTF-8"),
    "cut.txt.gz": (gzip.compress(b"hello there")[:-9], "gzip"),
    "tasks.docx": ("hi", "unknown kind"),
    "empty.jsonl": ("", "no tasks"),
    "header-only.csv": ("id,input\n", "no tasks"),
    "fenced.csv": ("```csv\ninput\nhi\n```\n", "code fence"),
    "headerless.csv": ("What is the time?,mundane\nWhy?,other\n", "row 1: no header"),
    "long-row.csv": ("id,input\n1,Hello, there\n", 'row 2: the cell "there" has no column name'),
    "unnamed.csv": ("id,,input\n1,lost,hi\n", '"lost" has no column name'),
    "twice.csv": ("input,note,note\na,b,c\n", 'two columns are named "note"'),
    "folded-twice.csv": ("input,must not,mustNot\na,b,c\n", "name the same column"),
    "unclosed.csv": ('id,input\n1,ok\n2,"never\n3,closed\n', "row 3: a quote is never closed"),
    "closed-late.csv": ('id,input\n1,"never\n2,"closed"\n', "row 2: a quote is never closed"),
    "blank.csv": ("id,input\n1, \n", 'row 2, "input": it is empty'),
    "nothing.jsonl": ('{"id": 1, "category": "a"}', "the task is empty"),
    "same-id.csv": ("id,input\n1,a\n1,b\n", 'row 3: the id "1" is also that of .*row 2'),
    "two-inputs.csv": ("question,prompt\na,b\n", "could each be the task"),
    "words.csv": ("input,max_words\na,1.000\n", "not a whole number"),
    "refuse.csv": ("input,refuse\na,maybe\n", "not yes or no"),
    "regex.csv": ("input,regex\na,(unclosed\n", "not a usable pattern"),
    "regex-bomb.csv": ("input,regex\na,((a{999}){999}){999}\n", "repeats"),
    "python-list.csv": ("input,must_not\na,\"['x', 'y']\"\n", "not JSON"),
    "key-twice.jsonl": ('{"input": "a"}\n{"input": "a", "input": "b"}\n', 'line 2: the key "input" is given twice'),
    "unclosed.jsonl": ('{"input": "a"\n{"input": "b"}\n', "line 1: not valid JSON"),
    "surrogate.jsonl": ('{"input": "a\\ud83d"}', "line 1.*lone surrogate"),
    "deep.json": ("[" * 100_000, "nested"),
    "deep.jsonl": ('{"input": "a", "x": ' + "[" * 60 + "]" * 60 + "}", "nested"),
    "deep.yaml": ("[" * 100_000, "nested"),
    "two-lists.json": ('{"train": [{"q": "a"}], "dev": [{"q": "b"}]}', "several lists"),
    "by-id.json": ('{"a": {"input": "x"}, "b": {"input": "y"}}', "Write a list"),
    "input-list.json": ('{"input": ["a", "b"]}', "turns"),
    "answered.jsonl": (jsonl({"input": [{"role": "assistant", "content": "Hi"}]}), "not the user's"),
    "image.jsonl": (jsonl({"input": [{"role": "user", "content": [{"type": "image"}]}]}), "other than text"),
    "bomb.yaml": (BOMB, "aliases expand"),
    "loop.yaml": ("- &a [*a]", "no finished anchor"),
    "key-twice.yaml": ("input: a\ninput: b\n", "line 2.*given twice"),
    "hash.yaml": ("- input: 日本語 é 😀\n- input: Où est order #12?\n", "line 2.*comment"),
    "braces.yaml": ("- input: {{x}}\n", "quotes"),
    "tag.yaml": ("- input: !important thing\n", "as a tag"),
    "colon.yaml": ("- input: Note: this\n", "line 1: not valid YAML"),
    "elsewhere.yaml": ("providers: [x]\ntests: [file://more.csv]\n", "refers to file://more.csv"),
    "two-sheets.xlsx": (xlsx(One=SHEET, Two=SHEET), 'several sheets.*"One", "Two"'),
    "formula.xlsx": (xlsx(One=[["input"], ["#NAME?"]]), "row 2: a cell shows #NAME"),
    "renamed.xlsx": (CSV, "not a readable workbook"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(load, name):
    content, cause = REFUSED[name]
    with pytest.raises(InputError, match=cause) as caught:
        load(name, content)
    assert all(name in problem for problem in caught.value.problems)


NOTED = {
    "titled.csv": ("Draft\n\ninput\nhi\n", '"Draft" is above the header'),
    "short.csv": ("input,must\na\nb\n", "row 2 and 1 more: fewer cells"),
    "sheets.xlsx": (SAME_TASKS["titled.xlsx"], 'the sheet "Notes" is not read'),
    "wrapped.json": (SAME_TASKS["wrapped.json"], 'not "version", "tags"'),
    "typo.csv": ("input,must_nto\na,b\n", 'Did you mean "must_not"?'),
    "wordy.csv": ("input,must_not_contain\na,b\n", 'Did you mean "must_not"?'),
    "should.csv": ("input,shouldRefuse\na,yes\n", 'Did you mean "refuse"?'),
    "both.csv": ("input,question\na,b\n", '"question" is only a template variable'),
    "mixed.jsonl": (jsonl({"input": "a"}, {"inptu": "b"}), 'line 2: no "input"'),
    "period.csv": ("input,category\na,mundane\nb,mundane.\n", "are two categories"),
}


@pytest.mark.parametrize("name", NOTED)
def test_what_is_passed_over_is_named(load, name):
    content, note = NOTED[name]
    assert note in "\n".join(load(name, content).notes)


def test_an_ordinary_file_has_no_notes(load):
    assert load("a.csv", "id,input,language,reference,keywords,content\n1,a,b,c,d,e\n").notes == []


def test_every_problem_in_every_file_is_listed(write, tmp_path):
    first = write("a.jsonl", '{"input": ""}\n{oops}\n{"input": "a", "max_words": "few", "refuse": 7}\n')
    with pytest.raises(InputError) as caught:
        read_tasks([first, tmp_path / "absent.csv", tmp_path])
    assert len(caught.value.problems) == 6


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Hi, there\n\n  a;b\n"),
        ("a.csv", "question\nHi, there\na;b\n"),
        ("a.csv", 'My tasks\n\nquestion\n"Hi, there"\na;b\n'),
        ("a.json", '{"questions": ["Hi, there", "a;b"]}'),
        ("a.yaml", "- Hi, there\n- a;b\n"),
    ],
)
def test_a_file_of_bare_questions(load, name, content):
    assert [task.turns for task in load(name, content).tasks] == [("Hi, there",), ("a;b",)]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("word,meaning\ncontext,Kontext\n", {"word": "context", "meaning": "Kontext"}),
        ("Some words\n\nword;meaning\na, b;c\n", {"word": "a, b", "meaning": "c"}),
        ("Words\nword,meaning\na,b\n", {"word": "a", "meaning": "b"}),
        ("Words,\nword,meaning\na,b\n", {"word": "a", "meaning": "b"}),
        ("city\nRome\nParis,France\n", {"city": "Paris,France"}),
        ("full name\nSmith, Jo\n", {"full name": "Smith, Jo"}),
    ],
)
def test_a_header_of_template_variables_is_found(load, content, columns):
    assert load("a.csv", content).tasks[-1].columns == columns


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_numbers_stay_as_typed(write, load, name):
    content = '{"input": 1.10, "big": 1e3, "none": null, "nested": {"a": [1.50, "é", true]}}'
    [(_, row)] = Table(write(name, content))
    assert (row["input"], row["big"], row["none"]) == ("1.10", "1e3", None)
    assert load(name, content).tasks[0].columns == {"big": "1e3", "none": "", "nested": '{"a": [1.50, "é", true]}'}


@pytest.mark.parametrize(
    ("cell", "items"),
    [("a, b", ("a, b",)), ("a\n b\n", ("a", "b")), ('["a", 1.10]', ("a", "1.10")), ("[1]", ("[1]",)), ("[]", ())],
)
def test_a_cell_as_a_list(cell, items):
    assert parse_checks({"must": cell}, "here").must == items


@pytest.mark.parametrize("pattern", ["[123]", "[1,2]", "[\"']", r"\d{3} ", r"\p{Lu}{2,}"])
def test_a_pattern_is_not_taken_for_a_list(pattern):
    assert parse_checks({"regex": pattern}, "here").regex == (pattern,)


def test_checks_for_a_whole_experiment():
    table = {"must_not": ["a"], "maxWords": 0, "refuse": False, "equals": 42}
    assert parse_checks(table, "here") == Checks(must_not=("a",), max_words=0, refuse=False, equals="42")
    with pytest.raises(InputError, match='Did you mean "must_not"') as caught:
        parse_checks({"must_nto": "a", "max_words": True, "equals": 1.1}, "abjudge.toml, [checks]")
    assert len(caught.value.problems) == 3


def test_a_fixture_loads_as_it_stands_and_is_stored_whole(load):
    messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Refund?"}]
    row = {"id": "f1", "input": messages, "context": "Policy", "expectedBehavior": ["Declines"], "risk": "High"}
    [task] = load("a.jsonl", jsonl(row | {"owner": "", "refuse": False})).tasks

    assert (task.history, task.turns) == ((messages[0],), ("Refund?",))
    assert (task.context, task.expected_behavior, task.high_risk) == ("Policy", ("Declines",), True)
    assert Task.restore(json.loads(json.dumps(task.stored()))) == task


def test_an_alpaca_instruction_is_joined_to_its_input(load):
    both, alone = load("a.csv", "instruction,input\nTranslate.,Hello\nSing.,\n").tasks
    assert (both.turns, alone.turns) == (("Translate.\n\nHello",), ("Sing.",))
    assert (both.value("instruction"), both.value("input")) == ("Translate.", "Hello")
    assert both.checks is NO_CHECKS


def test_values_for_templates_and_filters(load):
    [task] = load("a.csv", "question_id,Question,dataset,User Name,note,context,must\n1,Hi {{x}},web,Jo,,,x\n").tasks
    present = {"id": "1", "questionId": "1", "input": "Hi {{x}}", "question": "Hi {{x}}", "category": "web"}
    present |= {"dataset": "web", "user_name": "Jo", "note": "", "context": ""}
    assert {name: task.value(name) for name in present} == present
    assert [task.value(name) for name in ("owner", "absent", "must")] == [None] * 3


def test_a_derived_id_survives_reordering_and_other_edits(load):
    def ids(content):
        return {(task.turns[0].strip()[0], task.value("to")): task.id for task in load("a.csv", content).tasks}

    before = ids("input,to,note\ncafé au lait,en,\nhi,fr,\nhi,de,\n")
    assert ids("input,to,note\nhi,de,\nnew,en,\nhi,fr,\n cafe\u0301\xa0au lait,en,edited\n").items() > before.items()
    assert len(set(before.values())) == 3
    first, second = load("a.txt", "same\nsame\n").tasks
    assert second.id == f"{first.id}-2"


@pytest.mark.parametrize(("labels", "chosen"), [(["A b", "a  B ", "a b"], "a b"), (["FAQ", "faq", "FAQ"], "FAQ")])
def test_a_category_has_one_spelling_whatever_the_order(load, labels, chosen):
    for order in (labels, labels[::-1]):
        tasks = load("a.jsonl", jsonl(*({"input": "x", "category": label} for label in order))).tasks
        assert {task.category for task in tasks} == {chosen}


def test_promptfoo_assertions_become_checks_or_are_named(load):
    config = """
    defaultTest:
      vars: {tone: dry}
      assert: [{type: not-icontains, value: sorry}, {type: latency, threshold: 100}]
    tests:
      - vars: {topic: "{{tone}}"}
        metadata: {category: odd}
        assert:
          - {type: llm-rubric, value: "Is about {{ topic }}"}
          - {type: contains-any, value: [a., b]}
          - {type: equals, value: 007}
          - {type: contains, value: "{{ topic | upper }}"}
      - vars: {topic: cats, tone: warm}
    """
    found = load("a.yaml", config)
    first, second = found.tasks

    assert (first.category, first.expected_behavior) == ("odd", ("Is about {{tone}}",))
    assert first.checks == Checks(must_not=("sorry",), regex=(r"a\.|b",), equals="007")
    assert (second.columns, second.checks) == ({"tone": "warm", "topic": "cats"}, Checks(must_not=("sorry",)))
    assert ['2 in all: promptfoo\'s "latency"' in note for note in found.notes] == [True, False]
    assert '"contains"' in found.notes[1]


@pytest.mark.parametrize(
    ("cell", "checks"),
    [
        ("Paris", Checks(equals="Paris")),
        ("note: none", Checks(equals="note: none")),
        ("python", Checks(equals="python")),
        ("contains-all: a, b", Checks(must=("a", "b"))),
        ("regex:^a", Checks(regex=("^a",))),
        ("is-json", NO_CHECKS),
        ("similar(0.8):Hello", NO_CHECKS),
    ],
)
def test_promptfoo_expected_cells(load, cell, checks):
    found = load("a.csv", f'input,__expected\nhi,"{cell}"\n')
    assert found.tasks[0].checks == checks
    assert bool(found.notes) == (checks is NO_CHECKS)


@pytest.mark.skipif(not PEERS.is_dir(), reason="the peers' task files are not beside this checkout")
class TestPeers:
    @pytest.mark.parametrize(
        ("name", "id_column", "category_column", "input_column"),
        [
            ("mt_bench_question.jsonl", "question_id", "category", "turns"),
            ("arena_hard_v0.1_question.jsonl", "uid", "category", "prompt"),
            ("ifeval_input_data.jsonl", "key", None, "prompt"),
            ("alpaca_eval_outputs.json", None, "dataset", "instruction"),
        ],
    )
    def test_benchmarks(self, name, id_column, category_column, input_column):
        text = (PEERS / name).read_text(encoding="utf-8")
        rows = json.loads(text) if name.endswith(".json") else map(json.loads, text.strip().split("\n"))
        for task, row in zip(read_tasks([PEERS / name]).tasks, rows, strict=True):
            assert task.id == str(row.get(id_column, task.id))
            assert task.category == row.get(category_column, "general")
            assert list(task.turns) in (row[input_column], [row[input_column]])

    def test_promptfoo(self):
        started, metadata, grading = (read_tasks([path]).tasks for path in sorted(PEERS.glob("promptfoo_*")))
        assert [len(started), len(metadata), len(grading)] == [2, 3, 10]
        assert all(task.turns and task.value("language") and task.checks.must for task in started)
        assert len({task.category for task in metadata}) == 3
        assert all(task.value("topic") in task.expected_behavior[0] and task.checks.must for task in metadata)
        assert all(task.turns and task.value("name") and task.expected_behavior for task in grading)


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\r") | st.sampled_from(',;"\t\n |'), max_size=12)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.tuples(TEXT.filter(str.strip), TEXT), min_size=1, max_size=4))
def test_any_text_comes_back_as_it_was_written(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("round-trip")
    rows = [{"input": text, "note": note} for text, note in pairs]
    (folder / "a.jsonl").write_text(jsonl(*rows), encoding="utf-8")
    for name, delimiter in (("a.csv", ","), ("b.csv", ";"), ("a.tsv", "\t")):
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([("input", "note"), *pairs])
    for path in folder.iterdir():
        assert [(task.turns[0], task.value("note")) for task in read_tasks([path]).tasks] == pairs


def test_limits_on_a_file_and_a_cell(write, load, monkeypatch):
    with pytest.raises(InputError, match=r"row 2.*limit"):
        load("a.csv", "input\n" + "x" * (limits.CELL_CHARS + 1))
    assert load("a.csv", "input\n" + "x" * limits.CELL_CHARS).tasks
    monkeypatch.setattr(limits, "SHEET_CELLS", 10)
    with pytest.raises(InputError, match="stray cell"):
        load("a.xlsx", xlsx(Tasks=SHEET))
    monkeypatch.setattr(limits, "FILE_BYTES", 1000)
    for path in (write("a.txt", "x" * 1001), write("a.txt.gz", gzip.compress(b"x" * 1001))):
        with pytest.raises(InputError, match="larger than the limit"):
            read_text(path)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("name = “x”", "curly quotes"),
        (r'tasks = ["C:\Users\me"]', "with / in place of"),
        ("name = hello", 'in "quotes"'),
        ("name: 1", "in place of the colon"),
        ("flag = True", "lower case"),
        ("seed = 2", "once"),
        ('prepend = "one', "Close the quote"),
    ],
)
def test_a_slip_in_toml_gets_its_line_and_a_hint(write, line, hint):
    with pytest.raises(InputError, match=f"a.toml, line 2: .*{hint}"):
        read_toml(write("a.toml", f"seed = 1\n{line}\n"))


def test_toml_from_notepad_loads_and_deep_toml_does_not(write):
    assert read_toml(write("a.toml", '\ufeffa = """é\r\nb"""\r\n')) == {"a": "é\nb"}
    for depth in (60, 5000):
        with pytest.raises(InputError, match="nested"):
            read_toml(write("a.toml", "a = " + "[" * depth + "]" * depth))


def test_a_csv_needs_no_utf8_locale_and_no_other_format_s_library(write):
    code = (
        "import sys, pathlib; from abjudge.experiment.tasks import read_tasks;"
        "print(ascii(read_tasks([pathlib.Path(sys.argv[1])]).tasks[0].turns[0]),"
        " {'yaml', 'regex', 'python_calamine'} & set(sys.modules))"
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, write("a.csv", "input\né\n")]
    done = subprocess.run(command, env=ascii_only, cwd=Path(__file__).parents[1], capture_output=True, check=True)
    assert done.stdout.strip() == b"'\\xe9' set()"
