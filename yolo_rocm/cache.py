"""A locked, atomic and bounded store for what is slow to make."""

import hashlib
import json
import logging
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from yolo_rocm.errors import OutputError, SettingError, reason
from yolo_rocm.progress import slow_step
from yolo_rocm.storage import replacing, sha256, writing

log = logging.getLogger(__name__)

FORMAT = 1
"""Part of every key: raising it makes older entries unused, and they age out."""
DEFAULT_LIMIT_MB = 4096
_MANIFEST = "entry.json"
_ENTRY_PATTERN = "[0-9a-f]" * 32

Facts = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    folder: Path
    facts: Facts
    sha256: dict[str, str]
    """Of each file in the folder, by name."""


def state_folder() -> Path:
    chosen = os.environ.get("YOLO_ROCM_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("yolo-rocm")


@contextmanager
def entry(key: Facts, build: Callable[[Path], Facts]) -> Iterator[Entry]:
    """The entry for `key`, which nobody can evict until the block ends.

    When it is missing or damaged, `build` fills an empty folder and returns the facts to keep.
    """
    name = _name(key)
    folder = _entries_folder() / name
    with locked(name):
        with _using_state_folder():
            found = _read(folder)
            if found is None:
                limit_bytes = _limit_bytes()
                found = _build(folder, build)
                _evict(limit_bytes)
            # Eviction goes by last use, and the file system's own clock is too coarse to order it.
            os.utime(folder, ns=(time.time_ns(),) * 2)
        yield found


def recall(key: Facts) -> Facts | None:
    """The facts of an entry, if there is one."""
    with locked(name := _name(key)), _using_state_folder():
        found = _read(_entries_folder() / name)
    return found.facts if found else None


def forget(key: Facts) -> None:
    with locked(name := _name(key)):
        shutil.rmtree(_entries_folder() / name, ignore_errors=True)


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Excludes other processes and threads that ask for the same name."""
    with _using_state_folder():
        lock = _lock(name)
        if not _acquire(lock, seconds=2):
            waiting = "Waiting for another process that is preparing this model"
            with slow_step(waiting, is_long=True) as tick:
                while not _acquire(lock, seconds=0.25):
                    tick(0)
    try:
        yield
    finally:
        lock.release()


def clear() -> int:
    """Removes every entry that is not in use, and returns the bytes freed."""
    with _using_state_folder():
        return _evict(0)


def remove_folders(root: Path, pattern: str) -> int:
    """Removes folders that are made under a lock of their name, and returns the bytes freed."""
    freed_bytes = 0
    for folder in [*root.glob(pattern), *root.glob(f"{pattern}.partial")]:
        with locked(folder.stem), writing(folder):
            if folder.exists():  # Whoever held the lock may have renamed it.
                freed_bytes += sum(f.stat().st_size for f in folder.rglob("*") if f.is_file())
                shutil.rmtree(folder)
    return freed_bytes


def _name(key: Facts) -> str:
    return hashlib.sha256(json.dumps([FORMAT, key], sort_keys=True).encode()).hexdigest()[:32]


def _entries_folder() -> Path:
    return state_folder() / "programs"


def _lock(name: str) -> FileLock:
    folder = state_folder() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / f"{name}.lock")


def _acquire(lock: FileLock, seconds: float) -> bool:
    with suppress(Timeout):
        lock.acquire(timeout=seconds)
    return lock.is_locked


@contextmanager
def _using_state_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f'Cannot use the cache folder "{state_folder()}": {reason(error)}.',
            "Set YOLO_ROCM_CACHE to a folder that you may write to and that has free space.",
        ) from error


def _read(folder: Path) -> Entry | None:
    if not folder.exists():
        return None
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["files"] == _digests(folder):
            return Entry(folder, manifest["facts"], manifest["files"])
    log.warning("A cached copy of the model is damaged, so it is being rebuilt.")
    return None


def _build(folder: Path, build: Callable[[Path], Facts]) -> Entry:
    scratch = folder.with_suffix(".partial")
    for stale in (folder, scratch):
        shutil.rmtree(stale, ignore_errors=True)
    with replacing(folder, scratch):
        scratch.mkdir()
        manifest = json.dumps({"facts": build(scratch), "files": _digests(scratch)})
        (scratch / _MANIFEST).write_text(manifest)
    stored = json.loads(manifest)  # So that a miss gives the same types as a hit.
    return Entry(folder, stored["facts"], stored["files"])


def _digests(folder: Path) -> dict[str, str]:
    return {file.name: sha256(file) for file in folder.iterdir() if file.name != _MANIFEST}


def _limit_bytes() -> float:
    text = os.environ.get("YOLO_ROCM_CACHE_LIMIT_MB") or str(DEFAULT_LIMIT_MB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e6
    raise SettingError(f'YOLO_ROCM_CACHE_LIMIT_MB is "{text}".', "Give a number of megabytes.")


def _evict(limit_bytes: float) -> int:
    """Removes what a killed build left, then the least recently used entries."""
    for scratch in _entries_folder().glob(f"{_ENTRY_PATTERN}.partial"):
        _remove_unless_locked(scratch)
    entries = []
    for folder in _entries_folder().glob(_ENTRY_PATTERN):
        with suppress(FileNotFoundError):  # Another process may be evicting too.
            size = sum(file.stat().st_size for file in folder.iterdir())
            entries.append((folder.stat().st_mtime_ns, size, folder))
    excess = sum(size for _, size, _ in entries) - limit_bytes
    freed = 0
    for _, size, folder in sorted(entries):
        if freed < excess and _remove_unless_locked(folder):
            freed += size
    return freed


def _remove_unless_locked(folder: Path) -> bool:
    with suppress(Timeout), _lock(folder.stem).acquire(timeout=0):
        shutil.rmtree(folder, ignore_errors=True)
        return True
    return False
