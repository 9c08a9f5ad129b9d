"""The dated log of events, and what follows from it: the day's totals and the open objects.

Events are numbered. A file is named for its date and its first number, and is ordered by the
number alone, so a clock that steps back reorders nothing.
"""

import logging
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from itertools import chain, islice
from pathlib import Path
from typing import Any

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.system.files import writing
from yolo_rocm.watch.folder import encode, make_private, reading_state, save_state
from yolo_rocm.watch.inventory import Inventory
from yolo_rocm.watch.log_file import LogFile, find_logs, number, parse
from yolo_rocm.watch.reserve import Reserve
from yolo_rocm.watch.status import Record

log = logging.getLogger(__name__)

MAX_UNWRITTEN = 10_000
_MAX_FILE_BYTES = 4_000_000
_MAX_OPEN = 10_000
_RECENT = 100
_RECORDS_PER_WRITE = 200  # Keeps each try at a full disk short.
_DATES_WITH_TOTALS = 3  # Correcting the clock can return to an earlier date.

Bookmark = tuple[Path, int]
"""A file, and how many of its bytes have been read."""


class Journal:
    """Any thread may use it. `read` also gives the events that wait to be written.

    Those wait in the reserve, and once that is full, in memory alone.
    """

    def __init__(
        self,
        inventory: Inventory,
        days: float,
        max_bytes: float,
        least_number: int,
        is_awaited: Callable[[int], bool],
    ) -> None:
        """`is_awaited` tells whether a destination has yet to get the event with that number."""
        self.problem: str | None = None
        self._inventory, folder = inventory, inventory.folder
        self._folder, self._summary = folder / "events", folder / "summary.json"
        self._days, self._max_bytes, self._is_awaited = days, max_bytes, is_awaited
        self._lock = threading.Lock()
        self._totals: dict[str, Counter[tuple[Any, ...]]] = {}
        self._open: dict[tuple[Any, ...], Record] = {}
        self._recent: deque[Record] = deque(maxlen=_RECENT)
        self._reserved: deque[Record] = deque()
        self._unwritten: deque[Record] = deque()
        self._lost = 0
        self._is_summary_due = False
        with writing(self._folder):
            self._reserve = Reserve(folder)
            self._lost_before, after_loss = self._reserve.loss()
            self.next_number = max(least_number, after_loss)
            self._files = find_logs(inventory)
            for file in self._files:
                if file.path not in inventory:  # The disk was full when it was made.
                    inventory.add_from_last_run(file.path)
                    make_private(file.path)
            self._replay(self._load_summary())
            inventory.make_folder(self._folder)
        if lost := self._lost_before:
            log.error("The log lacks %d events, which the last run could not write.", lost)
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
            files, unwritten = list(self._files), [*self._reserved, *self._unwritten]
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

    def since(self, start: int) -> Iterator[Record]:
        bookmark = None
        while True:
            records, bookmark = self.read(start, _RECORDS_PER_WRITE, bookmark)
            if not records:
                return
            yield from records
            start = number(records[-1]) + 1

    def oldest_number(self) -> int:
        with self._lock:
            if self._files:
                return self._files[0].first
            return next(map(number, chain(self._reserved, self._unwritten)), self.next_number)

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

    def close(self) -> None:
        """Raises if this run has lost events."""
        self.tidy()
        if self._reserved:
            log.warning("%d events are kept, for the next run to log.", len(self._reserved))
        if lost := self._lost + len(self._unwritten):
            raise OutputError(
                f'{lost} events are lost from the log, as "{self._folder}" could not be written.',
                "Free some space, or let this user write there.",
            )

    def _load_summary(self) -> int:
        """Returns the first event number that the summary does not include."""
        if not self._summary.exists():
            return 0
        with reading_state(self._summary, "It is made again from the log.") as old:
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
        last = 0
        for file in _files_from(min(start, self.next_number - _RECENT), self._files):
            for record, _ in file.records():
                self._recall(record, file.day, start)
                last = number(record)
        for kept in map(parse, self._reserve.load()):
            if kept and number(kept) > last:
                self._recall(kept, kept.get("known_at", date.today().isoformat())[:10], start)
                self._reserved.append(kept)

    def _recall(self, record: Record, day: str, first_uncounted: int) -> None:
        self._recent.append(record)
        self.next_number = max(self.next_number, number(record) + 1)
        if number(record) >= first_uncounted:
            self._count(record, day)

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
            for waiting in (self._reserved, self._unwritten):
                while records := list(islice(waiting, _RECORDS_PER_WRITE)):
                    self._file_for(number(records[0])).append(b"".join(map(_line, records)))
                    for _ in records:
                        waiting.popleft()
            self._reserve.renew()
            self._prune()
        except OSError as error:
            self._hold_back()
            problem = (
                f'Cannot write "{self._folder}": {reason(error)}. Free some space, or let this '
                "user write there. Until then, events wait to be logged."
            )
            if self.problem is None:
                log.warning("%s", problem)
            self.problem = problem + f" {self._lost} were not logged." * bool(self._lost)
        else:
            if self.problem:
                lost = self._lost_before + self._lost
                log.warning("The log is written again. It lacks %d events.", lost)
            self.problem = None
        # As if the run ended now, since a kill gives no notice.
        self._reserve.note_loss(self._lost + len(self._unwritten), self.next_number)

    def _hold_back(self) -> None:
        unwritten = self._unwritten
        while kept := self._reserve.keep([*map(_line, islice(unwritten, _RECORDS_PER_WRITE))]):
            self._reserved.extend(unwritten.popleft() for _ in range(kept))
        while len(unwritten) > MAX_UNWRITTEN:
            unwritten.popleft()
            self._lost += 1

    def _file_for(self, first: int) -> LogFile:
        today, last = date.today().isoformat(), self._files[-1] if self._files else None
        most = min(_MAX_FILE_BYTES, self._max_bytes / 10)
        if last and last.day == today and last.size < most and last.is_unmodified():
            return last
        if last and last.first == first and not last.size:  # Nothing could be written to it.
            self._delete(last)
        self._inventory.make_folder(self._folder)
        self._files.append(file := LogFile.create(self._folder, today, first))
        self._inventory.add(file.path, time.time())
        with suppress(OutputError):
            self._inventory.save(file.path)
        self._is_summary_due = True
        return file

    def _prune(self) -> None:
        expired, size, end = [], 0, self.next_number
        for file in reversed(self._files):
            size += file.size
            is_old = self._inventory.age(file.path, file.midnight) >= (self._days + 1) * 86400
            is_excess = size > self._max_bytes and file is not self._files[-1]
            if is_excess or (is_old and not self._is_awaited(end - 1)):
                expired.append(file)
            end = file.first
        if expired or self._is_summary_due:
            # The summary keeps the totals of deleted files. They are deleted even if it
            # cannot be saved, because deleting them may be what frees the disk.
            with suppress(OutputError):
                self._save_summary()
                self._is_summary_due = False
        for file in expired:
            self._delete(file)

    def _delete(self, file: LogFile) -> None:
        file.path.unlink(missing_ok=True)
        self._inventory.forget(file.path)
        self._files.remove(file)


def _line(record: Record) -> bytes:
    return encode(record) + b"\n"


def _files_from(start: int, files: list[LogFile]) -> list[LogFile]:
    """The file that holds event number `start`, and those after it."""
    return files[max((i for i, file in enumerate(files) if file.first <= start), default=0) :]


def _object_key(record: Record) -> tuple[Any, ...]:
    return record.get("source"), record.get("track_id"), record.get("zone")
