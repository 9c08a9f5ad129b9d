"""A SQLite file that threads share, and whose failures are errors with a fix."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.system.files import check_format

_ROWS_AT_ONCE = 64


class Database:
    """Outside a transaction, each statement is committed by itself."""

    def __init__(
        self, path: Path, hint: str, wait_seconds: float = 0, **errors: OutputError
    ) -> None:
        """`errors` replace the usual one for some of SQLite's codes, such as `busy`."""
        self.path, self._hint, self._errors, self._wait = path, hint, errors, wait_seconds
        self.lock = threading.RLock()
        self._connect()

    def run(self, sql: str, *values: object) -> list[Any]:
        with self._access():
            return self._connection.execute(sql, values).fetchall()

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with self._access():
            self._connection.executemany(sql, rows)

    def value(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.run(sql, *values)), None)

    def stream(self, sql: str, *values: object) -> Iterator[sqlite3.Row]:
        with self._access():
            cursor = self._connection.execute(sql, values)
        while True:
            with self._access():
                rows = cursor.fetchmany(_ROWS_AT_ONCE)
            if not rows:
                return
            yield from rows

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._access(), self._connection:
            self._connection.execute("BEGIN")
            yield

    def commit(self) -> None:
        """Ends a transaction that a BEGIN statement started, unless an error has ended it."""
        with self._access():
            self._connection.commit()

    def prepare(self, tables: str, version: int) -> None:
        """Makes the tables of a new file, and refuses one that a later release wrote."""
        stored = self.value("PRAGMA user_version")
        check_format(f'"{self.path}"', stored, version, OutputError)
        if not stored:
            with self._access():
                script = f"BEGIN; {tables}; PRAGMA user_version = {version}; COMMIT"
                self._connection.executescript(script)

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    def _connect(self) -> None:
        with self._access():
            self._connection = sqlite3.connect(
                self.path, self._wait, isolation_level=None, check_same_thread=False
            )
        self._connection.row_factory = sqlite3.Row

    @contextmanager
    def _access(self) -> Iterator[None]:
        try:
            with self.lock:
                yield
        except sqlite3.Error as error:
            # Such as SQLITE_CORRUPT_INDEX.
            code = getattr(error, "sqlite_errorname", "_").split("_")[1].lower()
            if own := self._errors.get(code):
                raise type(own)(own.message, own.hint) from error
            raise OutputError(f'Cannot use "{self.path}": {reason(error)}.', self._hint) from error
