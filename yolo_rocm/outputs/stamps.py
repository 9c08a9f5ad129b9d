"""Tells which input files have changed since their rows were made."""

import hashlib
import os
import stat

import numpy as np

from yolo_rocm.types import Array

KEY_BYTES = 12
"""Among a billion names, the chance that any two share a key is 1 in 10^11."""
_STAMP_BYTES = 8
_RECORD = np.dtype([("key", f"V{KEY_BYTES}"), ("stamp", f"V{_STAMP_BYTES}")])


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


def never_equal(key: bytes) -> bytes:
    """The record of a file that is known to have changed."""
    return key + bytes(_STAMP_BYTES)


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
