from pathlib import Path

from abjudge.result import Result
from abjudge.store.database import Store
from abjudge.store.runs import Run


def write_report(store: Store, run: Run, result: Result, out: Path | None = None) -> Path:
    return out or run.report


def notebook(result: Result) -> str:
    return ""
