"""A file of JSON lines as the record of what is finished."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from yolo_rocm.errors import OutputError
from yolo_rocm.resume.ledger import Row
from yolo_rocm.resume.settings import START_OVER
from yolo_rocm.storage import writing

_USUAL_START = re.compile(rb'\{"source": "([^"\\]*)", "frame": (\d+), "time": (null)?')


class LineStore:
    def __init__(self, path: Path, scratch: Path) -> None:
        self.path, self._scratch = path, scratch

    def rows(self) -> Iterator[Row]:
        """Also cuts off a torn last line."""
        return (row for row, _ in self._read())

    def keep(
        self, wanted: Callable[[Row], bool], dropping: Callable[[bytes], None] | None = None
    ) -> None:
        """All or nothing. `dropping` hears of each line before it goes."""
        with writing(self.path):
            with self._scratch.open("wb") as copy:
                for row, line in self._read():
                    if wanted(row):
                        copy.write(line)
                    elif dropping:
                        dropping(line)
                copy.flush()
                os.fsync(copy.fileno())
            shutil.copymode(self.path, self._scratch)
            self._scratch.replace(self.path)

    def _read(self) -> Iterator[tuple[Row, bytes]]:
        if not os.path.exists(self.path):
            return
        with writing(self.path), self.path.open("r+b", buffering=1 << 20) as file:
            for number, line in enumerate(file, start=1):
                if not line.endswith(b"\n"):
                    file.truncate(file.tell() - len(line))
                # Parsing the detections too would take ten times as long.
                elif (match := _USUAL_START.match(line)) and line.endswith((b"]}\n", b'"}\n')):
                    yield Row(match[1].decode(errors="replace"), int(match[2]), not match[3]), line
                elif line.strip():
                    yield self._parse(line, number), line

    def _parse(self, line: bytes, number: int) -> Row:
        try:
            record = json.loads(line)
            if "error" in record:
                return Row(str(record["source"]), None, False)
            return Row(str(record["source"]), int(record["frame"]), record["time"] is not None)
        except (ValueError, LookupError, TypeError) as error:
            raise OutputError(
                f'Cannot resume "{self.path}": line {number} is not a result.',
                f"Delete that line. {START_OVER}",
            ) from error
