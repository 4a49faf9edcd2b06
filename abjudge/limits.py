"""Limits on what is read, set well above real use. docs/tasks.md lists them."""

FILE_BYTES = 500_000_000
CELL_CHARS = 2_000_000
ANSWER_CHARS = 2_000_000
SHEET_CELLS = 20_000_000
NESTING = 50
REGEX_SECONDS = 1.0
REGEX_REPEATS = 100_000
