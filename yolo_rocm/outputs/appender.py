"""Appends records to a file or to stdout, so that it always ends on a whole record."""

import os
import select
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from yolo_rocm.storage import writing


class Appender(Protocol):
    def append(self, text: str) -> None: ...

    def close(self) -> None: ...


def open_appender(
    path: Path | None, opening: str = "", closing: str = "", appending: bool = False
) -> Appender:
    """`closing` ends a format that has to be closed, such as a JSON array."""
    return _Stdout(opening, closing) if path is None else _File(path, opening, closing, appending)


class _File:
    """Holds a valid document after every record, so a full disk or Ctrl-C loses only the last."""

    def __init__(self, path: Path, opening: str, closing: str, appending: bool) -> None:
        self._path = path
        self._closing = closing.encode()
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab" if appending else "wb", buffering=0)
        self._end = self._file.tell() if appending else 0
        self._is_regular = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        self.append(opening)

    def append(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        with writing(self._path):
            if not self._is_regular:
                self._write(data)
                return
            try:
                self._file.seek(self._end)
                self._write(data + self._closing)
                self._end += len(data)
            except BaseException:
                with suppress(OSError):  # The closing text fits, as it was there before.
                    self._file.truncate(self._end + len(self._closing))
                    self._file.seek(self._end)
                    self._write(self._closing)
                raise

    def close(self) -> None:
        with writing(self._path), self._file:
            if not self._is_regular:
                self._write(self._closing)

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]


class _Stdout:
    def __init__(self, opening: str, closing: str) -> None:
        self._closing = closing
        self.append(opening)

    def append(self, text: str) -> None:
        if not text:  # With nothing to write, a closed pipe would go unnoticed.
            _check_for_a_reader()
            return
        size = _redirected_size()
        with writing("standard output"):
            try:
                sys.stdout.write(text)
                sys.stdout.flush()
            except BaseException as error:
                if not isinstance(error, OSError) and not _is_blocked():
                    raise
                self._closing = ""
                _abandon_stdout(size)
                raise

    def close(self) -> None:
        if self._closing:
            self.append(self._closing)


def _check_for_a_reader() -> None:
    events = select.poll()
    with suppress(OSError, ValueError):  # Not a real file.
        events.register(sys.stdout, select.POLLERR)
    if events.poll(0):
        raise BrokenPipeError


def _is_blocked() -> bool:
    """Whether stdout is a full pipe, on which writing the rest would hang."""
    with suppress(OSError, ValueError):
        return not select.select([], [sys.stdout], [], 0.1)[1]
    return False


def _redirected_size() -> int | None:
    """The size of the file that stdout is redirected to, if it is."""
    with suppress(OSError, ValueError):
        status = os.fstat(sys.stdout.fileno())
        return status.st_size if stat.S_ISREG(status.st_mode) else None
    return None


def _abandon_stdout(whole_size: int | None) -> None:
    """Removes an incomplete record, and keeps Python from trying to flush the rest at exit."""
    with suppress(OSError, ValueError):
        if whole_size is not None:
            os.ftruncate(sys.stdout.fileno(), whole_size)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
