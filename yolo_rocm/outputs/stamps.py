"""Tells which input files have changed since their rows were made."""

import hashlib
import math
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from yolo_rocm.system.files import write_file, writing
from yolo_rocm.types import Array

STAMPS_FILE = "stamps.bin"
KEY_BYTES = 12
"""Among a billion names, the chance that any two share a key is 1 in 10^11."""
_STAMP_BYTES = 8
_STREAM_NUMBER = re.compile(r"#[0-9]+$")
_RECORD = np.dtype([("key", f"V{KEY_BYTES}"), ("stamp", f"V{_STAMP_BYTES}")])


class Stamps:
    """The file of a resume state that has a record for each input. A later record wins."""

    def __init__(self, folder: Path, unstamped_since_ns: int | None) -> None:
        """A run without --resume leaves no stamps. Give when it began, if it made the rows."""
        self._path, self._unstamped_since_ns = folder / STAMPS_FILE, unstamped_since_ns
        self._now, self._newer = bytearray(), bytearray()
        self.files: dict[bytes, bytes] = {}
        """The key of the file, for that of each later video stream."""

    def note_row(self, key: bytes, source: str, key_of: Callable[[str], bytes]) -> None:
        if not (status := status_of(source)) and (path := _STREAM_NUMBER.sub("", source)) != source:
            status, self.files[key] = status_of(path), key_of(path)
        self._now += stamp_record(key, status)
        if status and status.st_ctime_ns > (self._unstamped_since_ns or math.inf):
            self._newer += key + bytes(_STAMP_BYTES)

    def changed(self) -> set[bytes]:
        """Among the rows' files. One that has no stamp gets its present one."""
        with writing(self._path):
            stored = self._path.read_bytes() if self._path.exists() else b""
        now, self._now = bytes(self._now), bytearray()
        whole = stored[: len(stored) - len(stored) % _RECORD.itemsize]
        latest = latest_records(now + self._newer + whole)
        if whole != stored or latest != latest_records(whole):
            write_file(self._path, latest, self._path.with_name("copy.partial"))
        return changed_keys(latest, now)

    @contextmanager
    def adding(self) -> Iterator[Callable[[bytes, str], None]]:
        def add(key: bytes, path: str) -> None:
            with writing(self._path):
                file.write(stamp_record(key, status_of(path)))

        with writing(self._path):
            file = self._path.open("ab", buffering=0)
        with file:
            yield add


def stamp_record(key: bytes, status: os.stat_result | None) -> bytes:
    """A name's key, and a hash of its file's size and time. Empty if there is no file."""
    if status is None:
        return b""
    text = b"%d %d" % (status.st_size, status.st_mtime_ns)
    return key + hashlib.blake2b(text, digest_size=_STAMP_BYTES).digest()


def status_of(path: str) -> os.stat_result | None:
    """None for a URL, a pipe or a missing file, none of which can be compared."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def latest_records(joined: bytes) -> bytes:
    """The last for each key, in order of their keys."""
    records = _records(joined)[::-1]
    return records[np.unique(records["key"], return_index=True)[1]].tobytes()


def changed_keys(latest: bytes, now: bytes) -> set[bytes]:
    """The keys among the records of `now` that `latest_records` have with another stamp."""
    before, current = _records(latest), _records(now)
    if not len(before):
        return set()
    before = before[before["key"].searchsorted(current["key"]).clip(max=len(before) - 1)]
    differs = (before["key"] == current["key"]) & (before["stamp"] != current["stamp"])
    return set(current["key"][differs].tolist())


def _records(data: bytes) -> Array:
    """A kill may have cut the last one short."""
    return np.frombuffer(data, _RECORD, len(data) // _RECORD.itemsize)
