"""Objects' snapshots on disk, under a size and an age limit."""

import logging
import os
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path, PurePosixPath

from yolo_rocm.errors import OutputError
from yolo_rocm.storage import write_file, writing

log = logging.getLogger(__name__)


class Snapshots:
    """Any thread may use it. The oldest are deleted first."""

    def __init__(self, folder: Path, days: float, max_bytes: float) -> None:
        self.problem: str | None = None
        self._folder, self._seconds, self._max_bytes = folder, days * 86400, max_bytes
        self._lock = threading.Lock()
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            found = [(p.lstat(), p) for p in folder.rglob("*.jpg") if _is_plain_file(p)]
        self._stored = OrderedDict(
            (path.relative_to(folder).as_posix(), (stat.st_mtime, stat.st_size))
            for stat, path in sorted(found, key=lambda pair: pair[0].st_mtime_ns)
        )
        self._size = sum(size for _, size in self._stored.values())
        self.tidy()

    def save(self, name: str, jpeg: bytes) -> None:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or path.suffix != ".jpg":
            raise ValueError(f"{name!r} is not a relative path to a .jpg file.")
        name = path.as_posix()
        with self._lock:
            try:
                write_file(self._folder / name, jpeg, scratch=self._folder / ".partial")
                self._size += len(jpeg) - self._stored.pop(name, (0, 0))[1]
                self._stored[name] = time.time(), len(jpeg)
                self._apply_size_limit()
                self.problem = None
            except OutputError as error:
                self._report(error)

    def read(self, name: str) -> bytes | None:
        """`name` may come from a request, so only names of stored snapshots are opened."""
        if name in self._stored:
            with suppress(OSError):
                return (self._folder / name).read_bytes()
        return None

    def tidy(self) -> None:
        with self._lock:
            oldest = time.time() - self._seconds
            try:
                for name in [name for name, (saved, _) in self._stored.items() if saved < oldest]:
                    self._delete(name)
                self._apply_size_limit()
            except OutputError as error:
                self._report(error)

    def _apply_size_limit(self) -> None:
        while self._size > self._max_bytes:
            self._delete(next(iter(self._stored)))

    def _delete(self, name: str) -> None:
        self._size -= self._stored.pop(name)[1]
        with writing(self._folder / name):
            (self._folder / name).unlink(missing_ok=True)
        with suppress(OSError):  # Stops at the first folder that is not empty.
            for parent in Path(name).parents[:-1]:
                (self._folder / parent).rmdir()

    def _report(self, error: OutputError) -> None:
        if self.problem is None:
            log.warning("%s", error)
        self.problem = str(error)


def _is_plain_file(path: Path) -> bool:
    return os.path.isfile(path) and not path.is_symlink()
