"""Disk space taken ahead for the events that a full disk refuses, and a count of those lost."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from yolo_rocm.system.posix_files import allocate, open_private, write_at
from yolo_rocm.watch.folder import STATE_FORMAT, encode, is_state

RESERVE_BYTES = 4_000_000
_SHARE_OF_FREE_SPACE = 0.25
_HEAD = encode({"format": STATE_FORMAT, "reserved_for": "events"}) + b"\n"
_LOSS = re.compile(r"\.yolo-rocm-lost-(\d+)-before-(\d+)")


class Reserve:
    """Its file is a first line, lines of events, and zeros. Overwriting zeros takes no space."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / ".yolo-rocm-reserve"
        self._end = len(_HEAD)
        self._loss = next((one for one in folder.iterdir() if _LOSS.fullmatch(one.name)), None)

    def load(self) -> list[bytes]:
        if not self._is_ours():
            return []
        data = self._path.read_bytes().partition(b"\0")[0]
        self._end = max(len(_whole_lines(data)), len(_HEAD))
        return data[: self._end].splitlines()[1:]

    def keep(self, lines: list[bytes]) -> int:
        """Returns how many of them are now on disk."""
        with suppress(OSError):
            room = self._path.stat().st_size - self._end if self._is_ours() else 0
            if data := _whole_lines(b"".join(lines)[:room]):
                data = _whole_lines(data[: self._overwrite(self._end, data)])
                self._end += len(data)
            return data.count(b"\n")
        return 0

    def renew(self) -> None:
        """Empties it, and takes what it lacks of its space."""
        with suppress(OSError):
            if self._end > len(_HEAD) and self._is_ours():
                self._overwrite(len(_HEAD), bytes(self._end - len(_HEAD)))
            self._end = len(_HEAD)
            size = self._path.lstat().st_size if os.path.lexists(self._path) else 0
            if size >= RESERVE_BYTES or (size and not self._is_ours()):
                return
            share = int(_SHARE_OF_FREE_SPACE * (size + shutil.disk_usage(self._folder).free))
            if (wanted := min(RESERVE_BYTES, share)) > max(size, len(_HEAD)):
                with open_private(self._path, "ab") as file:
                    file.write(b"" if size else _HEAD)
                    file.flush()
                    allocate(file, 0, wanted)

    def loss(self) -> tuple[int, int]:
        """How many events the last run lost, and the number that its next one would have had."""
        match = _LOSS.fullmatch(self._loss.name) if self._loss else None
        return (int(match[1]), int(match[2])) if match else (0, 0)

    def note_loss(self, count: int, next_number: int) -> None:
        """In the name of an empty file, which a full disk still takes."""
        path = self._folder / f".yolo-rocm-lost-{count}-before-{next_number}" if count else None
        with suppress(OSError):
            if path != self._loss:
                if path:
                    open_private(path, "ab").close()
                stale, self._loss = self._loss, path
                if stale:
                    stale.unlink()

    def _is_ours(self) -> bool:
        return is_state(self._path, "reserved_for")

    def _overwrite(self, offset: int, data: bytes) -> int:
        """Returns how many bytes it wrote."""
        with open_private(self._path, "r+b") as file:
            count = write_at(file, offset, data)
            os.fsync(file.fileno())
        return count


def _whole_lines(data: bytes) -> bytes:
    return data[: data.rfind(b"\n") + 1]
