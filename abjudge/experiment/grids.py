"""CSV, TSV and xlsx as rows of text cells, and which row is the header."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from abjudge import limits
from abjudge.errors import InputError
from abjudge.experiment.files import TOO_LARGE, read_bytes
from abjudge.experiment.task import COLUMN_ROLES, column_key

_TOP_ROWS = 30  # how far down a header is looked for
_NO_DELIMITER = "\0"  # read_text lets none through
_STRAY_CELLS = "Delete any stray cell far from the table, or save the sheet as CSV."
_NOT_A_NAME = re.compile(r"[?!.。？！؟]$|^[\d.,]+$|^.{41}|^(\S+\s+){4}\S", re.DOTALL)


class Header(NamedTuple):
    row: int  # from 0
    known: int  # how many of its names mean something to us


class Grid(NamedTuple):
    name: str  # the file, and the sheet where there are several
    rows: Iterator[list[str]]  # from the top, blank ones included
    header: Header | None


def filled(row: Sequence[str]) -> list[str]:
    return [text for cell in row if (text := cell.strip())]


def _find_header(top: list[list[str]]) -> Header | None:
    """The row with the most known names, or else the first that could be names. None where all look like data."""
    rows = [(index, cells) for index, row in enumerate(top) if (cells := filled(row))]
    best, widest = None, 0
    for index, cells in rows:
        known = sum(cell.startswith("__") or column_key(cell) in COLUMN_ROLES for cell in cells if len(cell) < 99)
        # A data cell can happen to be one known word, so one alone counts only under what could be a title.
        if known > (best.known if best else 0) and (known > 1 or widest <= max(1, len(cells) - 1)):
            best = Header(index, known)
        widest = max(widest, len(cells))
    if best or not rows:
        return best
    index, cells = next((row for row in rows if len(row[1]) > 1), rows[0])
    # Lone cells above the first wide row are a title, unless they read as one column with a comma in its text.
    first, [name, *_] = rows[0]
    if index > first and len(top[first]) == 1 and filled(top[first + 1]):
        uneven = any(len(row) == 1 for row in top[first + 1 :])
        if top[index][1].startswith(" ") or (uneven and name.isidentifier()):
            index, cells = rows[0]
    return None if any(map(_NOT_A_NAME.search, cells)) else Header(index, 0)


def csv_grid(path: Path, text: str, delimiter: str) -> Grid:
    """`delimiter` is what the file's name suggests; the header decides."""
    candidates = dict.fromkeys(delimiter + ",;\t|")
    if declared := re.match(r"sep=([^\w\s\"]|\t)\n", text):  # Excel's own first line
        text, candidates = text[declared.end() - 1 :], {declared[1]: None}
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARS + 1))
    delimiter = max(candidates, key=lambda candidate: _fit(_top(text, candidate)))
    top = _top(text, delimiter)
    header = _find_header(top)
    names = top[header.row] if header else []
    if len(names) == 1:
        delimiter = _NO_DELIMITER  # with one column, a comma can only be part of the text
    spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    return Grid(str(path), _csv_rows(path, reader), header)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _top(text: str, delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # the full reading reports it, with its row
        rows.extend(islice(csv.reader(_lines(text), delimiter=delimiter), _TOP_ROWS))
    return rows


def _fit(top: list[list[str]]) -> tuple[int, int, int]:
    """How well a delimiter reads the top of a file; more is better."""
    header = _find_header(top) or Header(0, 0)
    width = len(top[header.row]) if top else 0
    return header.known, sum(len(row) == width for row in top) if width > 1 else 0, width


def _csv_rows(path: Path, reader: Iterator[list[str]]) -> Iterator[list[str]]:
    read = 0
    try:
        for row in reader:
            read += 1
            yield row
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a cell is past the limit of {limits.CELL_CHARS:,} characters. Shorten it, or close its quote."
        else:
            problem = 'a quote is never closed, or has text after it. Quote the whole cell, with "" for each " in it.'
        raise InputError(f"{path}, row {read + 1}: {problem}") from None


def xlsx_grid(path: Path, notes: list[str], problems: list[str]) -> Grid:
    """The one sheet that holds a table. The others are named in `notes`."""
    import python_calamine as calamine

    data = io.BytesIO(read_bytes(path))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) > limits.FILE_BYTES:
            raise InputError(f"{path}, unpacked, {TOO_LARGE}")
        data.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(data)
        sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in book.sheet_names]
    except (zipfile.BadZipFile, NotImplementedError, calamine.CalamineError) as error:
        fix = _STRAY_CELLS if "limit" in str(error) else "Save it as .xlsx, with no password."
        raise InputError(f"{path}: not a readable workbook ({error}). {fix}") from None
    if any((sheet.total_height + 1) * (sheet.total_width + 1) > limits.SHEET_CELLS for sheet in sheets):
        raise InputError(f"{path}: a sheet spans more than the limit of {limits.SHEET_CELLS:,} cells. {_STRAY_CELLS}")
    hidden = {sheet.name for sheet in book.sheets_metadata if sheet.visible != calamine.SheetVisibleEnum.Visible}
    sheets = [sheet for sheet in sheets if sheet.height]
    shown = [sheet for sheet in sheets if sheet.name not in hidden]
    if not shown:
        return Grid(str(path), iter(()), None)
    headers = {sheet.name: _find_header(_sheet_top(sheet)) for sheet in shown}
    tables = [sheet for sheet in shown if (header := headers[sheet.name]) and header.known] or shown
    if len(tables) > 1:
        listed = ", ".join(f'"{sheet.name}"' for sheet in tables)
        raise InputError(f"{path}: several sheets could hold the rows ({listed}). Save each as a file of its own.")
    [sheet] = tables
    notes.extend(f'{path}: the sheet "{other.name}" is not read.' for other in sheets if other is not sheet)
    name = f'{path}, sheet "{sheet.name}"' if len(sheets) > 1 else str(path)
    return Grid(name, _sheet_rows(name, sheet, problems), headers[sheet.name])


def _sheet_top(sheet: Any) -> list[list[str]]:
    return [[_cell_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False, nrows=_TOP_ROWS)]


def _sheet_rows(name: str, sheet: Any, problems: list[str]) -> Iterator[list[str]]:
    from python_calamine import CellError

    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A cell merged down several rows, such as a category, is stored only in the first.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):
                row[left] = rows[top][left]
    for number, row in enumerate(rows, 1):
        if errors := [cell.value for cell in row if isinstance(cell, CellError)]:
            problems.append(f"{name}, row {number}: a cell shows {errors[0]}. Mend its formula, or format it as text.")
        yield [] if errors else [_cell_text(cell) for cell in row]


def _cell_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n")
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"  # a spreadsheet shows 15 digits
    return str(cell)
