"""Resumable YOLO labels. A journal names each label file just before it is written."""

import json
import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from yolo_rocm.inputs.sources import Source
from yolo_rocm.outputs.appender import open_outlet
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.outputs.yolo import YoloWriter
from yolo_rocm.resume.ledger import Ledger
from yolo_rocm.resume.lines import LineStore
from yolo_rocm.resume.state import started_ns
from yolo_rocm.storage import writing
from yolo_rocm.types import Result


class ResumedYoloWriter(YoloWriter):
    def __init__(
        self, folder: Path, state: Path, ledger: Ledger, mirror: OutputPaths, names: Sequence[str]
    ) -> None:
        self._scratch = state / "label.partial"  # So that a kill leaves none among the labels.
        super().__init__(folder, mirror, names)
        self._started_ns = started_ns(state)
        store = LineStore(state / "labels.jsonl", state / "copy.partial")
        self._forget_unwritten(store.path)
        if ledger.read(store.rows()):
            store.keep(ledger.keeps, lambda line: self._file_in(line).unlink(missing_ok=True))
        self._journal = open_outlet(store.path, appending=True)

    def close(self) -> None:
        self._journal.close()

    def _path_for(self, source: Source, result: Result) -> Path:
        path, frame = super()._path_for(source, result), result.frame
        file = str(path.relative_to(self._folder))
        entry = {"source": source.name, "frame": frame.index, "time": frame.time, "file": file}
        self._journal.append(json.dumps(entry) + "\n")
        return path

    def _put(self, path: Path, text: str) -> None:
        with writing(path):
            self._scratch.write_text(text, encoding="utf-8")
            path.parent.mkdir(parents=True, exist_ok=True)
            self._scratch.replace(path)

    def _forget_unwritten(self, journal: Path) -> None:
        """Only the last whole entry can name a file that a kill kept from being written."""
        if not os.path.exists(journal):
            return
        with writing(journal), journal.open("r+b") as file:
            for line in reversed(deque(file, maxlen=2)):
                if line.endswith(b"\n") and self._is_ours(self._file_in(line)):
                    break
                file.truncate(file.seek(0, os.SEEK_END) - len(line))

    def _is_ours(self, label: Path) -> bool:
        return label.exists() and label.stat().st_mtime_ns >= self._started_ns

    def _file_in(self, line: bytes) -> Path:
        return self._folder / str(json.loads(line)["file"])
