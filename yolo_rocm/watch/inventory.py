"""Which files and folders `watch` made, and how old they are whatever the date says.

Ages are on a steady clock: the monotonic one during a run, and the date between runs. A step that
goes back, or is longer than `longest_step`, may be a wrong date and counts as no time.

The file has a line for the clock, and then a line for each entry or later reading of the clock.
"""

import json
import logging
import math
import os
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yolo_rocm.errors import OutputError
from yolo_rocm.system.files import versioned_json, writing
from yolo_rocm.system.posix_files import open_private
from yolo_rocm.watch.folder import (
    MOVE_IT,
    STATE_FORMAT,
    encode,
    is_plain_file,
    is_state,
    make_folder,
    save_state,
)

log = logging.getLogger(__name__)

_SPARE_LINES = 1000


class Entry(NamedTuple):
    skew: float = 0
    """How far the date was ahead of the steady clock when it was written."""
    size: int | None = None
    crc: int | None = None
    """A folder or a log has neither this nor a size."""


class Inventory:
    """Any thread may use it."""

    def __init__(self, folder: Path, longest_step: float) -> None:
        self.folder, self.path = folder, folder / "inventory.jsonl"
        self.is_new = not os.path.lexists(self.path)
        self._longest_step, self._lock = longest_step, threading.RLock()
        self._entries: dict[Path, Entry] = {}
        self._steady, self._read_at = time.time(), time.monotonic()
        self._lines = math.inf  # Infinite while the file must be written anew.
        self._last_skew = 0.0
        if not self.is_new:
            self._load()

    def now(self) -> float:
        """The steady clock."""
        with self._lock:
            before, self._read_at = self._read_at, time.monotonic()
            if self.is_plausible(step := self._read_at - before):
                self._steady += step
            return self._steady

    def set_clock(self, steady: float) -> None:
        """Only while it has no entries."""
        self._steady = steady

    def is_plausible(self, step: float) -> bool:
        return 0 <= step <= self._longest_step

    def age(self, path: Path, written: float) -> float:
        """In seconds. `written` is by the date as it was then."""
        entry = self._entries.get(path)
        return self.now() - (written - entry.skew) if entry else 0

    def entries(self) -> dict[Path, Entry]:
        with self._lock:
            return dict(self._entries)

    def __contains__(self, path: Path) -> bool:
        return path in self._entries

    def read(self, path: Path) -> bytes | None:
        """None unless we wrote it, and nobody has changed it since."""
        with self._lock, suppress(OSError):
            if (entry := self._entries.get(path)) and is_plain_file(path):
                data = path.read_bytes()
                return data if (len(data), zlib.crc32(data)) == entry[1:] else None
        return None

    def add(
        self, path: Path, written: float = 0, data: bytes | None = None, age: float = 0
    ) -> None:
        """In memory only."""
        content = () if data is None else (len(data), zlib.crc32(data))
        with self._lock:
            self._entries[path] = Entry(round(written - self.now() + age, 3), *content)

    def add_from_last_run(self, path: Path) -> None:
        with self._lock:
            self._entries[path] = Entry(self._last_skew)

    def add_saved(self, path: Path, written: float, data: bytes) -> None:
        """On disk too, or not at all."""
        with self._lock:
            before = self._entries.get(path)
            self.add(path, written, data)
            try:
                self.save(path)
            except OutputError:
                self.forget(path)
                self._entries |= {path: before} if before else {}
                raise

    def forget(self, path: Path) -> None:
        with self._lock:
            self._entries.pop(path, None)

    def make_folder(self, folder: Path) -> None:
        for made in make_folder(folder):
            if made.is_relative_to(self.folder):
                self.add(made)
                with suppress(OutputError):
                    self.save(made)

    def save(self, *paths: Path) -> None:
        """Stores the clock and these entries, and any that could not be stored before."""
        with self._lock:
            clock = {"steady_clock": self.now(), "date": time.time()}
            lines, self._lines = self._lines, math.inf
            if lines < 2 * len(self._entries) + _SPARE_LINES and is_state(
                self.path, "steady_clock"
            ):
                with writing(self.path), open_private(self.path, "ab") as file:
                    file.write(self._encoded(*paths) if paths else encode(clock) + b"\n")
                self._lines = lines + 1
            else:
                save_state(self.path, clock, b"\n" + self._encoded(*self._entries))
                self._lines = len(self._entries)

    def _encoded(self, *paths: Path) -> bytes:
        rows = ([one.relative_to(self.folder).as_posix(), *self._entries[one]] for one in paths)
        return b"".join(encode(row) + b"\n" for row in rows)

    def _load(self) -> None:
        lines: list[bytes] = []

        def first_line() -> bytes:
            lines.extend(self.path.read_bytes().split(b"\n"))
            return lines[0]

        hint = f"{MOVE_IT} If not, delete it. It is made again from the log."
        with versioned_json(first_line, f'"{self.path}"', STATE_FORMAT, OutputError, hint) as head:
            self._steady, date = float(head["steady_clock"]), float(head["date"])
        for line in lines[1:]:
            with suppress(ValueError, LookupError, TypeError):  # A torn line.
                if isinstance(row := json.loads(line), dict):
                    self._steady, date = float(row["steady_clock"]), float(row["date"])
                elif is_inside(row[0]) and os.path.lexists(path := self.folder / row[0]):
                    self._entries[path] = Entry(*row[1:])
        self._last_skew = date - self._steady
        if self.is_plausible(step := time.time() - date):
            self._steady += step
        else:
            log.info(
                "The date has moved %+.1f days since the last run. As it may be wrong, that "
                "does not count towards the age of events and snapshots.",
                step / 86400,
            )


def is_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
