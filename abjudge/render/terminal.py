"""Results on a terminal. Everything printed is plain text: nothing from a task or a model is read as markup."""

import re
import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from abjudge.analysis import words
from abjudge.experiment.experiment import Experiment
from abjudge.experiment.task import Task
from abjudge.render import tables
from abjudge.render.grid import Table
from abjudge.result import Estimate, Result
from abjudge.store.browse import Stored

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # an escape code in an answer could redraw the screen
_COLOURS = {
    "better": "green",
    "improved": "green",
    "worse": "red",
    "regressed": "red",
    "missing": "red",
    "flaky": "yellow",
}
_MOST_ROWS = 40
_PIPE_WIDTH = 200


def plain(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub("\ufffd", text.replace("\r\n", "\n")), style=style)


class Screen:
    def __init__(self) -> None:
        self.console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH, highlight=False, emoji=False)

    def line(self, text: str = "", style: str = "") -> None:
        self.console.print(plain(text, style), soft_wrap=True)

    def tables(self, found: Iterable[Table]) -> None:
        for table in found:
            grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="dim")
            for header in table.headers:
                grid.add_column(plain(header), overflow="fold")
            for row in table.rows[:_MOST_ROWS]:
                grid.add_row(*(plain(cell, _COLOURS.get(cell, "")) for cell in row))
            self.line(f"\n{table.title}", "bold")
            self.console.print(grid)
            rest = f"{len(table.rows) - _MOST_ROWS:,} more rows are in --json. " * (len(table.rows) > _MOST_ROWS)
            if rest or table.note:
                self.line(rest + table.note, "dim")

    def result(self, result: Result, details: bool = False) -> None:
        self.line(result.summary, "bold")
        for reason in result.gate.reasons[1:] if result.gate is not None else ():
            self.line(f"Also: {reason}")
        if result.stop_reason:
            self.line(f"Stopped: {result.stop_reason} Run the same command to resume.", "yellow")
        for question, answer in result.study.answers.items() if result.study else ():
            self.line(f"\n{question}", "bold")
            self.line(answer)
        if result.findings:
            self.line("\nFindings", "bold")
        for finding in result.findings:
            self.line(f"- {finding.message}")
            self.line(f"  {finding.next_step}", "dim")
        self.tables(tables.main_tables(result) + (tables.detail_tables(result) if details else []))
        self.line()
        for note in result.notes:
            self.line(f"Note: {note}", "yellow")
        self.line(f"Run {result.run}. {tables.cost_line(result) if result.kind != 'import' else ''}".strip())
        for page in [case.page for case in (result.gate.cases if result.gate is not None else ()) if case.page][:5]:
            self.line(f"Case: {page}")
        if result.report:
            self.line(f"Report: {result.report}")

    def estimate(self, estimate: Estimate) -> None:
        self.line(words.estimate(estimate), "bold")
        self.tables(table for table in [tables.spend(estimate.spend, "Still to buy")] if table.rows)
        for request in estimate.requests:
            self.line(f"\nRequest for {request['label']}, to {request['model']}", "bold")
            for message in request["messages"]:
                self.line(f"[{message['role']}]", "dim")
                self.line(message["content"])
        for note in estimate.notes:
            self.line(f"\nNote: {note}", "yellow")

    def section(self, title: str, text: str) -> None:
        if text:
            self.line(f"\n{title}", "bold")
            self.line(text)

    def task(self, task: Task) -> None:
        self.line(
            f"\n{task.id} ({', '.join(filter(None, [task.category, task.risk and f'risk {task.risk}']))})", "bold"
        )
        self.section("Expected behaviour", "\n".join(f"- {text}" for text in task.expected_behavior))
        self.section("Context", task.context)
        variables = [f"{name}: {value}" for name, value in task.columns.items()]
        self.section("Input", "\n\n".join([*(m["content"] for m in task.history), *task.turns] or variables))

    def cell(self, experiment: Experiment, cell: Stored) -> None:
        """One task's prompts, answers, grades, verdicts and costs."""
        task = Task.restore(cell.task)
        for name, answer in cell.answers.items():
            arm, title = experiment.arms[name], f"{name}, {cell.subject}"
            if not arm.column and arm.text:
                sent = arm.opening(task, experiment.columns)
                self.section(f"Prompt of {title}", "\n\n".join(f"[{m['role']}] {m['content']}" for m in sent))
            cost = words.money(answer["cost_usd"])
            self.section(
                f"Answer of {title} ({cost})",
                answer["text"] or f"Missing: {answer['missing']}. {answer['detail'] or ''}",
            )
            for grade in answer["grades"]:
                state = {True: "pass", False: "FAIL", None: "missing"}[grade["passed"]]
                self.line(f"{state}: {'; '.join(grade['notes']) or grade['name']}", "dim")
        for row in cell.judgments:
            marks = [f"{side}: {row[f'{side}_marks']}" for side in ("control", "treatment") if row[f"{side}_marks"]]
            verdict = row["missing"] or f"margin {words.signed(row['margin'])}"
            self.section(
                f"{row['judge']} on {row['arm']}", "\n".join([verdict, *marks, row["justification"] or ""]).strip()
            )
