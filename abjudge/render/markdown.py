"""A result as Markdown: the whole report, or a gate's summary for a pull request."""

import re
from collections.abc import Iterable, Iterator

from abjudge.analysis import words
from abjudge.analysis.frame import experiment_of
from abjudge.render import outline, pairs, plan_tables, tables
from abjudge.render.grid import Table
from abjudge.render.markup import clip
from abjudge.render.plots import Scatter
from abjudge.result import Result
from abjudge.store import browse
from abjudge.store.database import Store
from abjudge.store.runs import Run

_SYNTAX = re.compile(r"[\\`*\[\]<>|~&#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+](?=[- ]|$)")
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")
_MENTION = re.compile(r"((?<![A-Za-z0-9])@|#(?=\d))")  # a backslash does not stop GitHub from notifying someone
_MOST_PAIRS = 20
_MOST_ROWS, _MOST_CELL, _MOST_CHARS = 250, 500, 20_000
_COMMENT_ROWS, _COMMENT_CELL = 30, 200  # GitHub refuses a comment of more than 65,536 characters


def text(raw: str, most: int = 2000) -> str:
    """One line that reads as it was written."""
    line = _SYNTAX.sub(r"\\\g<0>", " ".join(clip(raw, most).split()))
    return _MENTION.sub(r"\1&#8203;", _NUMBERED.sub(r"\1\\\2", line))


def _fenced(raw: str) -> str:
    raw = clip(raw, _MOST_CHARS)
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", raw))])
    return f"{fence}text\n{raw}\n{fence}"


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {text(line)}" for line in lines)


def _table(table: Table, rows: int = _MOST_ROWS, cell: int = _MOST_CELL) -> Iterator[str]:
    yield f"### {text(table.title)}"
    if table.headers:
        lines = [" | ".join(text(value, cell) for value in row) for row in [table.headers, *table.rows[:rows]]]
        lines.insert(1, " | ".join(["---"] * len(table.headers)))
        yield "\n".join(f"| {line} |" for line in lines)
    else:
        yield _bullets(": ".join(row) for row in table.rows)
    yield text(f"{len(table.rows) - rows:,} more rows are left out. " * (len(table.rows) > rows) + table.note)


def _findings(result: Result) -> Iterator[str]:
    yield "### Findings" * bool(result.findings)
    yield _bullets(f"{finding.message} {finding.next_step}" for finding in result.findings)
    yield from (f"Note: {text(note)}" for note in result.notes)


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def gate_summary(result: Result) -> str:
    assert result.gate is not None
    blocks = [
        f"## Gate {'passed' if result.gate.passed else 'failed'}: {text(result.name)}",
        _bullets(result.gate.reasons),
    ]
    for table in (plan_tables.cases(result), tables.arms(result)):
        blocks += _table(table, _COMMENT_ROWS, _COMMENT_CELL) if table.rows else ()
    return _joined([*blocks, *_findings(result), text(f"Run {result.run}. {tables.cost_line(result)}")])


def report(store: Store, run: Run, result: Result) -> str:
    experiment = experiment_of(store, run)
    blocks = [f"# {text(result.name)}", f"**{text(result.summary)}**"]
    blocks.append(_bullets(result.gate.reasons[1:] if result.gate is not None else ()))
    blocks.append(text(f"Stopped: {result.stop_reason}") if result.stop_reason else "")
    for question, answer in result.study.answers.items() if result.study else ():
        blocks.append(f"**{question}** {text(answer)}")
    blocks += [text(" ".join(outline.facts(result, experiment))), *_findings(result)]
    for chapter in outline.chapters(store, run, result, experiment):
        blocks.append(f"## {chapter.title}")
        for block in chapter.blocks:
            if not (isinstance(block, Scatter) and chapter.id == "biases"):  # a list of points tells a reader nothing
                blocks += _table(outline.numbers(block))
        for title, body in chapter.texts.items():
            blocks += [f"### {text(title)}", _fenced(body)]
    paired = bool(experiment.treatments)
    chosen, total = sorted(pairs.telling(store, run, paired, _MOST_PAIRS)), browse.count(store, run, paired)
    blocks.append(("## Pairs" if paired else "## Answers") * bool(chosen))
    if total > len(chosen):
        blocks.append(f"The {len(chosen)} most telling of {total:,}. For all of them: `abjudge export {run.id}`")
    for _, key in chosen:
        blocks += _pair(pairs.read(store, run, experiment, key))
    return _joined(blocks)


def _pair(pair: pairs.Pair) -> Iterator[str]:
    margin = f", margin {words.signed(pair.margin)}" if len(pair.sides) > 1 and pair.margin is not None else ""
    yield f"### {text(pair.task.id, 200)}: {pair.outcome}{margin}"
    yield text(pair.about)
    for title, body in (("Task", pair.question), ("Context", pair.task.context)):
        yield from (f"**{title}**", _fenced(body)) if body else ()
    for side in pair.sides:
        yield f"**{text(side.arm)}** {text(' · '.join(filter(None, [side.state, side.about])))}"
        yield _fenced(side.text) if side.text else ""
        yield _bullets(side.notes)
    for opinion in pair.opinions:
        yield f"**{text(opinion.judge)}** {text(opinion.about)}"
        yield text(opinion.justification)
        yield _bullets(f"{name}: {' to '.join(values)}" for name, values in opinion.marks)
