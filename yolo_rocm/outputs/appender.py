"""Appends records to a file or to stdout, so that it always ends on a whole record."""

import hashlib
import math
import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from yolo_rocm.outputs.marks import Mark, attach
from yolo_rocm.outputs.overwrite import Guard
from yolo_rocm.system.files import writing
from yolo_rocm.system.stdout import abandon_stdout, check_for_a_reader, is_blocked, redirected_size

_SLOW_MARK_SECONDS = 1


class Appender(Protocol):
    def append(self, text: str) -> None: ...

    def close(self) -> None: ...


def open_appender(
    path: Path | None,
    guard: Guard | None,
    opening: str = "",
    closing: str = "",
    appending: bool = False,
    is_ours: bool = False,
) -> Appender:
    """`closing` ends a format that has to be closed, such as a JSON array.

    Only our own state files have no `guard`. It does not check a file that `is_ours`.
    """
    if path is None:
        return _Stdout(opening, closing)
    if guard and not appending:
        (Guard(guard.origin, overwrite=True) if is_ours else guard).make_way(path)
    return _File(path, guard, opening, closing, appending)


class _File:
    """Holds a valid document after every record, so a full disk or Ctrl-C loses only the last.

    Its mark is renewed each time too, so that a run which was killed can be repeated.
    """

    def __init__(
        self, path: Path, guard: Guard | None, opening: str, closing: str, appending: bool
    ) -> None:
        self._path, self._guard = path, guard
        self._closing = closing.encode()
        self._end, self._digest, self._next_mark = 0, hashlib.sha256(), -math.inf
        self._has_digest = True
        with writing(path):
            self._file = path.open("ab" if appending else "wb", buffering=0)
            self._is_regular = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
            if appending and self._is_regular:
                with path.open("rb") as file:
                    self._digest, self._end = hashlib.file_digest(file, "sha256"), file.tell()
        self.append(opening)

    def append(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        with writing(self._path):
            if not self._is_regular:
                self._write(data)
                return
            (digest := self._digest.copy()).update(data)
            if data and self._guard and self._has_digest:  # A kill may come before the next mark.
                attach(self._path, Mark(self._guard.origin))
                self._has_digest = False
            try:
                self._file.seek(self._end)
                self._write(data + self._closing)
                self._end, self._digest = self._end + len(data), digest
            except BaseException:
                with suppress(OSError):  # The closing text fits, as it was there before.
                    self._file.truncate(self._end + len(self._closing))
                    self._file.seek(self._end)
                    self._write(self._closing)
                raise
        if time.monotonic() >= self._next_mark:
            self._mark()

    def close(self) -> None:
        with writing(self._path), self._file:
            if self._is_regular:
                self._mark()
            else:
                self._write(self._closing)

    def _mark(self) -> None:
        (digest := self._digest.copy()).update(self._closing)
        self._has_digest = True
        if self._guard and not attach(self._path, Mark(self._guard.origin, digest.hexdigest())):
            self._next_mark = time.monotonic() + _SLOW_MARK_SECONDS

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]


class _Stdout:
    def __init__(self, opening: str, closing: str) -> None:
        self._closing = closing
        self.append(opening)

    def append(self, text: str) -> None:
        if not text:  # With nothing to write, a closed pipe would go unnoticed.
            check_for_a_reader()
            return
        size = redirected_size()
        with writing("standard output"):
            try:
                sys.stdout.write(text)
                sys.stdout.flush()
            except BaseException as error:
                if not isinstance(error, OSError) and not is_blocked():
                    raise
                self._closing = ""
                abandon_stdout(size)
                raise

    def close(self) -> None:
        if self._closing:
            self.append(self._closing)
