"""A locked, atomic and bounded store for what is slow to make."""

import fcntl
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
from typing import IO, Any

import platformdirs
from filelock import FileLock, Timeout

from yolo_rocm.errors import OutputError, SettingError, reason
from yolo_rocm.system.files import replacing, sha256, writing
from yolo_rocm.system.progress import slow_step

log = logging.getLogger(__name__)

FORMAT = 1
"""Part of every key: raising it makes older entries unused, and they age out."""
DEFAULT_LIMIT_MB = 4096
_MANIFEST = "entry.json"
_ENTRY_PATTERN = "[0-9a-f]" * 32
FINISHED_SUFFIX = ".finished"
"""Of a note in `runs` whose run came to its end. No other note is ever removed."""
_ENTRIES = f"programs/{_ENTRY_PATTERN}"
_REMOVABLE = (
    _ENTRIES,
    f"shipped/{_ENTRY_PATTERN}",
    f"uploads/{_ENTRY_PATTERN * 2}.onnx",
    f"runs/{_ENTRY_PATTERN}{FINISHED_SUFFIX}",
    "ray-home",
)

Facts = dict[str, Any]

_holds: dict[Path, IO[bytes]] = {}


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
    folder = folder_for(key)
    with locked(folder.name):
        with _using_state_folder():
            found = _read(folder)
            if found is None:
                limit_bytes = _limit_bytes()
                found = _build(folder, build)
                _evict(limit_bytes, _REMOVABLE)
            # Eviction goes by last use, and the file system's own clock is too coarse to order it.
            os.utime(folder, ns=(time.time_ns(),) * 2)
        yield found


def folder_for(key: Facts) -> Path:
    """Where the entry for `key` is kept. The size limit and `models clean` apply there."""
    return _entries_folder() / _name(key)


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


def hold(path: Path) -> None:
    """Keeps a file or folder of the cache until `release`, or the end of this process.

    Call it before writing there. Several processes may hold the same path.
    """
    with _using_state_folder():
        while path not in _holds:
            file = Path(_lock(path.stem).lock_file).open("ab+")  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_SH)
            if os.fstat(file.fileno()).st_nlink:  # Some releases of filelock delete it after use.
                _holds[path] = file
            else:
                file.close()
        with suppress(FileNotFoundError):
            os.utime(path)


def release(path: Path) -> None:
    if file := _holds.pop(path, None):
        file.close()


def discard(path: Path) -> None:
    """Releases the path, and removes it unless another process holds it."""
    release(path)
    with _using_state_folder():
        _remove_unless_locked(path)


def trim() -> None:
    """Applies the size limit, after something other than an entry was stored."""
    with _using_state_folder():
        _evict(_limit_bytes(), _REMOVABLE)


def clear(everything: bool = False) -> int:
    """Removes the entries, or all but downloads, unless in use. Returns the bytes freed."""
    with _using_state_folder():
        return _evict(-math.inf, _REMOVABLE if everything else (_ENTRIES,))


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


def _evict(limit_bytes: float, patterns: tuple[str, ...]) -> int:
    """Removes what a killed build left, then whatever was least recently used."""
    for scratch in _entries_folder().glob(f"{_ENTRY_PATTERN}.partial"):
        _remove_unless_locked(scratch)
    found = []
    for path in (path for pattern in patterns for path in state_folder().glob(pattern)):
        with suppress(FileNotFoundError):  # Another process may be evicting too.
            files = path.rglob("*") if path.is_dir() else [path]
            size = sum(file.lstat().st_size for file in files if not file.is_dir())
            found.append((path.stat().st_mtime_ns, size, path))
    excess = sum(size for _, size, _ in found) - limit_bytes
    freed = 0
    for _, size, path in sorted(found):
        if freed < excess and _remove_unless_locked(path):
            freed += size
    return freed


def _remove_unless_locked(path: Path) -> bool:
    if path.suffix == FINISHED_SUFFIX:  # Nobody holds a note, and its lock file would stay.
        path.unlink(missing_ok=True)
        return True
    with suppress(Timeout), _lock(path.stem).acquire(timeout=0):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
        return True
    return False
