"""One file of the log."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from yolo_rocm.system.posix_files import open_private, sync_folder
from yolo_rocm.watch.folder import is_plain_file
from yolo_rocm.watch.inventory import Inventory
from yolo_rocm.watch.status import Record

_NAME = re.compile(r"(\d{4}-\d\d-\d\d)\.(\d{12})\+*\.jsonl")
_ID = re.compile(r"\d+-[0-9a-f]{12}")


def number(record: Record) -> int:
    return int(record["id"].partition("-")[0])


def parse(line: bytes) -> Record | None:
    """None for a damaged line."""
    try:
        record: Record = json.loads(line.decode("utf-8-sig"))
        return record if _ID.fullmatch(record["id"]) else None
    except (ValueError, LookupError, TypeError):
        return None


@dataclass
class LogFile:
    path: Path
    day: str
    first: int
    size: int = 0
    midnight: float = field(init=False)
    """When its day began."""

    def __post_init__(self) -> None:
        self.midnight = datetime.fromisoformat(self.day).timestamp()

    @classmethod
    def create(cls, folder: Path, day: str, first: int) -> "LogFile":
        stem = f"{day}.{first:012}"
        while os.path.lexists(path := folder / f"{stem}.jsonl"):
            stem += "+"  # Someone else's file has that name.
        open_private(path, "xb").close()
        sync_folder(folder)
        return cls(path, day, first)

    def records(self, offset: int = 0) -> Iterator[tuple[Record, int]]:
        """Each with the offset of its end. A damaged line leaves a gap in the numbers."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(offset)
            for line in file:
                offset += len(line)
                if offset > self.size:
                    return
                if record := parse(line):
                    yield record, offset

    def cut_torn_line(self) -> None:
        data = self.path.read_bytes()
        self.size = data.rfind(b"\n") + 1
        if self.size < len(data):
            os.truncate(self.path, self.size)

    def is_unmodified(self) -> bool:
        return is_plain_file(self.path) and self.path.stat().st_size == self.size

    def append(self, data: bytes) -> None:
        """Writes all of it or nothing."""
        try:
            with open_private(self.path, "ab") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                os.truncate(self.path, self.size)
            raise
        self.size += len(data)


def find_logs(inventory: Inventory) -> list[LogFile]:
    """In order. A name alone does not make a file ours: it must hold our events."""
    found = []
    for path in inventory.folder.glob("events/*.jsonl"):
        if (name := _NAME.fullmatch(path.name)) and is_plain_file(path):
            with suppress(ValueError, OverflowError, PermissionError):  # No date, or not ours.
                file = LogFile(path, name[1], int(name[2]), path.stat().st_size)
                first = next((number(record) for record, _ in file.records()), None)
                is_listed = path in inventory and (first is not None or not file.size)
                # After a damaged first line comes the next number.
                if is_listed or first in (file.first, file.first + 1):
                    found.append(file)
    return sorted(found, key=lambda file: (file.first, file.size))
