"""The dated log of events, and what follows from it: the day's totals and the open objects.

Events are numbered. A file is named for its date and its first number, and is ordered by the
number alone, so a clock that steps back reorders nothing.
"""

import json
import logging
import os
import re
import secrets
import threading
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.storage import versioned_json, write_file, writing
from yolo_rocm.watch.status import Record

log = logging.getLogger(__name__)

STATE_FORMAT = 1
MAX_UNWRITTEN = 10_000
_MAX_FILE_BYTES = 4_000_000
_MAX_OPEN = 10_000
_RECENT = 100
_RECORDS_PER_WRITE = 200  # Keeps each try at a full disk short.
_DATES_WITH_TOTALS = 3  # Correcting the clock can return to an earlier date.
_FILE_NAME = re.compile(r"(\d{4}-\d\d-\d\d)\.(\d{12})\.jsonl")

Bookmark = tuple[Path, int]
"""A file, and how many of its bytes have been read."""


def number(record: Record) -> int:
    return int(record["id"].partition("-")[0])


def encode(fields: Any) -> bytes:
    return json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace")


def reading_state(path: Path, hint: str) -> AbstractContextManager[dict[str, Any]]:
    return versioned_json(path.read_bytes, f'"{path}"', STATE_FORMAT, OutputError, hint)


def save_state(path: Path, fields: dict[str, Any]) -> None:
    data = encode({"format": STATE_FORMAT, **fields})
    write_file(path, data, path.with_suffix(".partial"), durable=True)


@dataclass
class _File:
    path: Path
    day: str
    first: int
    size: int = 0

    def records(self, offset: int = 0) -> Iterator[tuple[Record, int]]:
        """Each with the offset of its end. A damaged line leaves a gap in the numbers."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(offset)
            for line in file:
                offset += len(line)
                if offset > self.size:
                    return
                try:
                    record = json.loads(line.decode("utf-8-sig"))
                    number(record)
                except (ValueError, LookupError, TypeError, AttributeError):
                    continue
                yield record, offset

    def cut_torn_line(self) -> None:
        data = self.path.read_bytes()
        self.size = data.rfind(b"\n") + 1
        if self.size < len(data):
            os.truncate(self.path, self.size)

    def is_unmodified(self) -> bool:
        return os.path.isfile(self.path) and self.path.stat().st_size == self.size

    def append(self, data: bytes) -> None:
        """Writes all of it or nothing."""
        try:
            with self.path.open("ab") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                os.truncate(self.path, self.size)
            raise
        self.size += len(data)


class Journal:
    """Any thread may use it. Events that cannot be written wait in memory, for `read` too."""

    def __init__(self, folder: Path, days: float, max_bytes: float, least_number: int) -> None:
        self.problem: str | None = None
        self.next_number = least_number
        self._folder, self._summary = folder / "events", folder / "summary.json"
        self._days, self._max_bytes = days, max_bytes
        self._lock = threading.Lock()
        self._totals: dict[str, Counter[tuple[Any, ...]]] = {}
        self._open: dict[tuple[Any, ...], Record] = {}
        self._recent: deque[Record] = deque(maxlen=_RECENT)
        self._unwritten: deque[Record] = deque()
        self._lost = 0
        self._is_summary_due = False
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._files = sorted(self._find_files(), key=lambda file: (file.first, file.size))
            self._replay(self._load_summary())
        self._first_of_run = self.next_number
        self.tidy()

    def append(self, records: list[Record]) -> list[Record]:
        with self._lock:
            today, logged = date.today().isoformat(), []
            for record in records:
                # The random part keeps ids distinct after the folder is lost or restored.
                logged.append({**record, "id": f"{self.next_number}-{secrets.token_hex(6)}"})
                self.next_number += 1
                self._count(logged[-1], today)
            self._recent.extend(logged)
            self._write(logged)
            return [dict(record) for record in logged]

    def read(
        self, start: int, most: int, bookmark: Bookmark | None
    ) -> tuple[list[Record], Bookmark | None]:
        """The records from number `start` on. The last call's bookmark saves a search."""
        with self._lock:
            files, unwritten = list(self._files), list(self._unwritten)
        found: list[Record] = []
        for file in _files_from(start, files):
            offset = bookmark[1] if bookmark and bookmark[0] == file.path else 0
            for record, end in file.records(offset):
                if number(record) >= start:
                    found.append(record)
                    start, bookmark = number(record) + 1, (file.path, end)
                    if len(found) == most:
                        return found, bookmark
        waiting = (record for record in unwritten if number(record) >= start)
        return [*found, *islice(waiting, most - len(found))], bookmark

    def oldest_number(self) -> int:
        with self._lock:
            if self._files:
                return self._files[0].first
            return number(self._unwritten[0]) if self._unwritten else self.next_number

    def totals(self, camera: str) -> dict[tuple[str, str, str], int]:
        with self._lock:
            counts = self._totals.get(date.today().isoformat(), Counter())
            return {(key[1], key[2], key[3]): n for key, n in counts.items() if key[0] == camera}

    def left_open(self) -> list[Record]:
        with self._lock:
            return [dict(r) for r in self._open.values() if number(r) < self._first_of_run]

    def recent(self) -> list[Record]:
        with self._lock:
            return [dict(record) for record in reversed(self._recent)]

    def tidy(self) -> None:
        """Applies the age limit while no events come, and tries a full disk again."""
        with self._lock:
            self._write([])

    def _find_files(self) -> Iterator[_File]:
        for path in self._folder.iterdir():
            if name := _FILE_NAME.fullmatch(path.name):
                yield _File(path, name[1], int(name[2]), path.stat().st_size)

    def _load_summary(self) -> int:
        """Returns the first event number that the summary does not include."""
        if not self._summary.exists():
            return 0
        with reading_state(self._summary, "Delete it. It is made again from the log.") as old:
            for day, rows in old["totals"].items():
                self._totals[day] = Counter({tuple(key): int(n) for *key, n in rows})
            self._open = {_object_key(record): record for record in old["open"]}
            return int(old["next"])

    def _save_summary(self) -> None:
        totals = {day: [[*key, n] for key, n in c.items()] for day, c in self._totals.items()}
        fields = {"next": self.next_number, "totals": totals, "open": [*self._open.values()]}
        save_state(self._summary, fields)

    def _replay(self, start: int) -> None:
        self.next_number = max(self.next_number, start)
        if self._files:
            self._files[-1].cut_torn_line()
            self.next_number = max(self.next_number, self._files[-1].first)
        for file in _files_from(min(start, self.next_number - _RECENT), self._files):
            for record, _ in file.records():
                self._recent.append(record)
                self.next_number = max(self.next_number, number(record) + 1)
                if number(record) >= start:
                    self._count(record, file.day)

    def _count(self, record: Record, day: str) -> None:
        kind = record.get("type")
        if kind in ("appear", "enter"):
            self._open[_object_key(record)] = record
        elif kind in ("leave", "exit"):
            self._open.pop(_object_key(record), None)
        if len(self._open) > _MAX_OPEN:
            del self._open[next(iter(self._open))]
        if kind in ("appear", "enter", "exit", "cross"):
            place, way = record.get("line", record.get("zone", "")), record.get("direction", kind)
            self._totals[day] = counts = self._totals.pop(day, Counter())
            counts[record.get("source", ""), place, record.get("label", ""), way] += 1
            if len(self._totals) > _DATES_WITH_TOTALS:
                del self._totals[next(iter(self._totals))]

    def _write(self, new: list[Record]) -> None:
        self._unwritten.extend(new)
        try:
            while records := list(islice(self._unwritten, _RECORDS_PER_WRITE)):
                lines = b"".join(encode(record) + b"\n" for record in records)
                self._file_for(number(records[0])).append(lines)
                for _ in records:
                    self._unwritten.popleft()
            self._prune()
        except OSError as error:
            while len(self._unwritten) > MAX_UNWRITTEN:
                self._unwritten.popleft()
                self._lost += 1
            problem = (
                f'Cannot write "{self._folder}": {reason(error)}. Free some space, or let this '
                f"user write there. Until then, the latest {MAX_UNWRITTEN} events wait in memory."
            )
            if self.problem is None:
                log.warning("%s", problem)
            self.problem = problem + f" {self._lost} were not logged." * bool(self._lost)
        else:
            if self.problem:
                log.warning("The log is written again. It lacks %d events.", self._lost)
            self.problem, self._lost = None, 0

    def _file_for(self, first: int) -> _File:
        today, last = date.today().isoformat(), self._files[-1] if self._files else None
        most = min(_MAX_FILE_BYTES, self._max_bytes / 10)
        if last and last.day == today and last.size < most and last.is_unmodified():
            return last
        if last and last.first == first:  # Nothing could be written to it.
            last.path.unlink(missing_ok=True)
            self._files.pop()
        file = _File(self._folder / f"{today}.{first:012}.jsonl", today, first)
        self._folder.mkdir(parents=True, exist_ok=True)
        file.path.touch()
        _sync_folder(self._folder)
        self._files.append(file)
        self._is_summary_due = True
        return file

    def _prune(self) -> None:
        oldest = date.fromordinal(max(1, int(date.today().toordinal() - self._days))).isoformat()
        expired, size = [], 0
        for file in reversed(self._files):
            size += file.size
            if file.day < oldest or (size > self._max_bytes and file is not self._files[-1]):
                expired.append(file)
        if expired or self._is_summary_due:
            # The summary keeps the totals of deleted files. They are deleted even if it
            # cannot be saved, because deleting them may be what frees the disk.
            with suppress(OutputError):
                self._save_summary()
                self._is_summary_due = False
        for file in expired:
            file.path.unlink(missing_ok=True)
            self._files.remove(file)


def _files_from(start: int, files: list[_File]) -> list[_File]:
    """The file that holds event number `start`, and those after it."""
    return files[max((i for i, file in enumerate(files) if file.first <= start), default=0) :]


def _object_key(record: Record) -> tuple[Any, ...]:
    return record.get("source"), record.get("track_id"), record.get("zone")


def _sync_folder(folder: Path) -> None:
    """Makes a new file's name survive a power cut, where the file system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
