"""Opening results.db, and writing to it safely beside other processes."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Self

from sqlite_utils import Database

from abjudge.errors import InputError, StorageError
from abjudge.store.schema import APPLICATION_ID, migrations

DEFAULT_DB = "results.db"
_BUSY_SECONDS = 120
_FIXES = {sqlite3.SQLITE_BUSY: "Close the program that holds it", sqlite3.SQLITE_READONLY: "Make it writable"}


class Store:
    """One connection, for one thread."""

    def __init__(self, path: str | Path | None = None, *, create: bool = False) -> None:
        self.path = Path(path or DEFAULT_DB)
        if not create and not self.path.exists():
            raise InputError(f"{self.path}: no results here yet. Start with `abjudge run`, or name the file with --db.")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
            try:
                self._prepare()
            except BaseException:
                self.connection.close()
                raise
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"{self.path} cannot be used as a results database: {error}. Name another with --db."
            ) from None

    def _prepare(self) -> None:
        db = Database(self.connection, execute_plugins=False)
        ((application, tables),) = self.rows(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        )
        if application != APPLICATION_ID and tables:
            raise InputError(f"{self.path} is another program's database, and was left as it is. Name ours with --db.")
        pending = migrations.pending(db)
        known = len(migrations._migrations) - len(pending)
        if len(migrations.applied(db)) > known:
            raise InputError(f"{self.path} was written by a newer abjudge, and was left as it is. Upgrade abjudge.")
        if pending:
            self._enable_wal(db)
            with self.writing():
                migrations.apply(db)
        # With WAL, NORMAL survives a killed process; only a power cut can lose the last moments.
        self.connection.execute("PRAGMA synchronous = NORMAL")

    @staticmethod
    def _enable_wal(db: Database) -> None:
        # SQLite does not wait out a rival here, as it does for other locks.
        for _ in range(50):
            try:
                return db.enable_wal()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                time.sleep(0.1)
        return db.enable_wal()

    def rows(self, sql: str, *values: object) -> list[Any]:
        return self.connection.execute(sql, values).fetchall()

    def records(self, sql: str, *values: object) -> Iterator[dict[str, Any]]:
        cursor = self.connection.execute(sql, values)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, row, strict=True)) for row in cursor)

    def write(self, sql: str, *values: object) -> int:
        """One statement, committed at once unless inside `writing`. Returns the row that it inserted."""
        try:
            return self.connection.execute(sql, values).lastrowid or 0
        except sqlite3.OperationalError as error:
            raise self._unwritable(error) from None

    def put(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        """Insert or replace whole rows."""
        if first := next(rest := iter(rows), None):
            sql = f"REPLACE INTO {table} VALUES ({','.join('?' * len(first))})"
            with self.writing():
                self.connection.executemany(sql, chain([first], rest))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One transaction. It takes the write lock first, so that what it reads stays true."""
        if self.connection.in_transaction:
            yield
            return
        try:
            self.connection.execute("BEGIN IMMEDIATE")
            with self.connection:
                yield
        except sqlite3.OperationalError as error:
            raise self._unwritable(error) from None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """One snapshot, whatever another process writes meanwhile."""
        self.connection.execute("BEGIN")
        with self.connection:
            yield

    def _unwritable(self, error: sqlite3.Error) -> StorageError:
        fix = _FIXES.get(error.sqlite_errorcode & 0xFF, "Free some disk space")  # the low byte is the kind of error
        return StorageError(
            f"{self.path} could not be written ({error}), so nothing more is spent. What it holds is safe."
            f" {fix}, then run the same command to resume."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()
