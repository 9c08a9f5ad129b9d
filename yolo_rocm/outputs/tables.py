"""The files of --events, --counts and --objects: when each is replaced, and when added to."""

import os
from collections import deque
from contextlib import ExitStack, closing
from pathlib import Path

from yolo_rocm.outputs.appender import Appender, open_appender
from yolo_rocm.outputs.marks import Origin, read_mark
from yolo_rocm.outputs.overwrite import DISPOSABLE, LIVE, Guard, RunGuard, has_content
from yolo_rocm.outputs.records import Fields
from yolo_rocm.outputs.resume import ResumeState
from yolo_rocm.outputs.text import BYTE_ORDER_MARK, csv_text, safe_cell
from yolo_rocm.settings.outputs import STDOUT, OutputSettings
from yolo_rocm.system.files import writing

_COUNT_COLUMNS = (
    "source", "start", "end", "wall_time", "frames", "type", "name", "label", "in", "out",
)  # fmt: skip
_OBJECT_COLUMNS = (
    "source", "status", "label", "count", "score", "wall_time", "last_wall_time", "first_time",
    "last_time", "track_id", "zones", "lines", "from", "to", "crop", "clips", "error",
)  # fmt: skip
_EVENT_START = '{"type": "'


def replaced_tables(outputs: OutputSettings, fields: Fields) -> list[Path]:
    """Those that the guard must allow."""
    files = ((name, path) for name, path in outputs.tables.items() if path != STDOUT)
    return [
        path
        for name, path in files
        if not (_is_appended_to(name, outputs, fields) or _is_resumed(path, outputs))
    ]


def object_columns(fields: Fields) -> list[str]:
    return [*_OBJECT_COLUMNS, *fields.attribute_columns]


def _header(name: str, fields: Fields) -> str:
    columns = {"counts": _COUNT_COLUMNS, "objects": object_columns(fields)}.get(name)
    return csv_text([[*map(safe_cell, columns)]]) if columns else ""


class Tables:
    """Any thread may `add`. Only the caller's thread writes files."""

    def __init__(self, outputs: OutputSettings, guard: RunGuard, fields: Fields) -> None:
        self._outputs, self._guard, self.fields = outputs, guard, fields
        self._unwritten: deque[tuple[str, str]] = deque()
        self._appenders: dict[str, Appender] = {}
        self._files = ExitStack()
        self._state = ResumeState.of(outputs) if outputs.resume and outputs.tables else None
        self._noted_origin = DISPOSABLE

    def add(self, name: str, text: str) -> None:
        if text and name in self._outputs.tables:
            self._unwritten.append((name, text))

    def open(self) -> None:
        """An earlier run's file stays as it is until this run has a good result."""
        guard = self._guard
        if self._state and self._noted_origin != (origin := guard.origin.first_input):
            self._state.note_table_origin(origin)
            self._noted_origin = origin
        for name, path in self._outputs.tables.items():
            if name in self._appenders:
                continue
            header = _header(name, self.fields)
            if path == STDOUT:
                appender = open_appender(None, guard, header)
            elif _is_appended_to(name, self._outputs, self.fields):
                appender = _appending(path)
            elif guard.has_result or not has_content(path):
                opening = header and BYTE_ORDER_MARK + header
                is_ours = _is_resumed(path, self._outputs)
                appender = open_appender(path, guard, opening, is_ours=is_ours)
            else:
                continue
            self._appenders[name] = self._files.enter_context(closing(appender))

    def write(self) -> None:
        if self._guard.has_result:
            self.open()
        while self._unwritten and self._unwritten[0][0] in self._appenders:
            name, text = self._unwritten.popleft()
            self._appenders[name].append(text)

    def close(self) -> None:
        with self._files:
            self.write()


def _is_resumed(path: Path, outputs: OutputSettings) -> bool:
    """Whether it is as an earlier run of this job left it. The inputs may have grown since."""
    if not (outputs.resume and has_content(path) and (state := ResumeState.of(outputs))):
        return False
    with writing(path):
        mark = read_mark(path)
    is_known = mark and mark.origin.first_input in state.table_origins()
    return bool(mark and is_known and Guard(mark.origin, overwrite=False).is_ours(path))


def _is_appended_to(name: str, outputs: OutputSettings, fields: Fields) -> bool:
    """A camera's events cannot be made again, so a run with one adds to a file of their kind."""
    path, expected = outputs.tables[name], (_header(name, fields) or _EVENT_START).encode()
    if outputs.resume or not (outputs.has_camera and has_content(path)):
        return False
    with writing(path), path.open("rb") as file:
        start = file.read(2 * len(expected)).removeprefix(BYTE_ORDER_MARK.encode())
    return start.replace(b"\r", b"").startswith(expected)


def _appending(path: Path) -> Appender:
    with writing(path), path.open("rb") as file:  # A kill may have cut the last line short.
        file.seek(-1, os.SEEK_END)
        opening = "\n" * (file.read() != b"\n")
    return open_appender(path, Guard(Origin(LIVE), overwrite=False), opening, appending=True)
