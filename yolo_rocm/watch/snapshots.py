"""Objects' snapshots on disk, under a size and an age limit."""

import logging
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

from yolo_rocm.errors import OutputError
from yolo_rocm.system.files import writing
from yolo_rocm.watch.folder import replacing_privately
from yolo_rocm.watch.inventory import Inventory, is_inside

log = logging.getLogger(__name__)


class Snapshots:
    """Any thread may use it. It reads, replaces and deletes only what the inventory lists."""

    def __init__(
        self, inventory: Inventory, days: float, max_bytes: float, is_awaited: Callable[[str], bool]
    ) -> None:
        """`is_awaited` tells whether an event that has not been delivered names a snapshot."""
        self.problem: str | None = None
        self._inventory, self._folder = inventory, inventory.folder / "snapshots"
        self._seconds, self._max_bytes, self._is_awaited = days * 86400, max_bytes, is_awaited
        self._lock = threading.Lock()
        with writing(self._folder):
            inventory.make_folder(self._folder)
            found = sorted(
                ((saved := path.lstat().st_mtime) - entry.skew, path, saved, entry.size)
                for path, entry in inventory.entries().items()
                if entry.size is not None and path.is_relative_to(self._folder)
            )
        self._stored = OrderedDict(
            (path.relative_to(self._folder).as_posix(), (saved, size))
            for _, path, saved, size in found
        )
        """The time and size of each, oldest first."""
        self._size = sum(size for _, size in self._stored.values())
        self.tidy()

    def save(self, name: str, jpeg: bytes) -> None:
        if not is_inside(name) or not name.endswith(".jpg"):
            raise ValueError(f"{name!r} is not a relative path to a .jpg file.")
        path, inventory = self._folder / name, self._inventory
        with self._lock:
            if os.path.lexists(path) and inventory.read(path) is None:
                return  # Someone has changed it, so it is theirs.
            try:
                with writing(path):
                    inventory.make_folder(path.parent)
                with replacing_privately(path, self._folder / ".yolo-rocm.partial") as new:
                    new.write_bytes(jpeg)
                    saved = new.stat().st_mtime
                    inventory.add_saved(path, saved, jpeg)
                self._size += len(jpeg) - self._stored.pop(name, (0, 0))[1]
                self._stored[name] = saved, len(jpeg)
                self._apply_size_limit()
                self.problem = None
            except OutputError as error:
                self._report(error)

    def read(self, name: str) -> bytes | None:
        """`name` may come from a request, so only names of stored snapshots are opened."""
        with self._lock:
            return self._inventory.read(self._folder / name) if name in self._stored else None

    def tidy(self) -> None:
        with self._lock:
            try:
                for name, (saved, _) in list(self._stored.items()):
                    if self._inventory.age(self._folder / name, saved) <= self._seconds:
                        break
                    # A copy of the folder made under a wrong date has moved the files' times.
                    is_recent_by_date = 0 <= time.time() - saved < self._seconds
                    if not is_recent_by_date and not self._is_awaited(name):
                        self._delete(name)
                self._apply_size_limit()
            except OutputError as error:
                self._report(error)

    def _apply_size_limit(self) -> None:
        while self._size > self._max_bytes:
            delivered = (name for name in self._stored if not self._is_awaited(name))
            name = next(delivered, None)
            # The newest may be for an event that is about to be logged.
            is_newest = name == next(reversed(self._stored))
            self._delete(name if name and not is_newest else next(iter(self._stored)))

    def _delete(self, name: str) -> None:
        path, inventory = self._folder / name, self._inventory
        self._size -= self._stored.pop(name)[1]
        if inventory.read(path) is not None:
            with writing(path):
                path.unlink(missing_ok=True)
        inventory.forget(path)
        with suppress(OSError):  # Stops at the first folder that is not empty.
            while (path := path.parent) != self._folder and path in inventory:
                path.rmdir()
                inventory.forget(path)

    def _report(self, error: OutputError) -> None:
        if self.problem is None:
            log.warning("%s", error)
        self.problem = str(error)
