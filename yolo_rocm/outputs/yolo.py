"""YOLO label files: one per image, in a tree that mirrors the input."""

import hashlib
import json
import logging
import math
import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_rocm.outputs.appender import Appender, open_appender
from yolo_rocm.outputs.ledger import Ledger, resume_lines
from yolo_rocm.outputs.marks import Mark, attach
from yolo_rocm.outputs.overwrite import Guard, RunGuard
from yolo_rocm.outputs.paths import (
    NumberedFiles,
    OutputPaths,
    first_unused,
    has_frame_files,
    renamed,
)
from yolo_rocm.system.files import writing
from yolo_rocm.system.text import printable
from yolo_rocm.types import Array, Result, Source
from yolo_rocm.vision.draw import are_seen
from yolo_rocm.vision.masks import outline

log = logging.getLogger(__name__)

_CLASSES = "classes.txt"


def check_classes(folder: Path, guard: RunGuard, names: Sequence[str]) -> bool:
    """Returns whether classes.txt must be written. Runs with the same classes share a folder."""
    path = folder / _CLASSES
    with writing(path):
        if path.is_file() and path.read_bytes().splitlines() == _text(names).splitlines():
            return False
    guard.check(path)
    return True


class EarlierLabels:
    """Finds the label files that each source of a run would replace, given the sources in order."""

    def __init__(self, folder: Path, paths: OutputPaths, ledger: Ledger | None) -> None:
        self._folder, self._paths = folder, paths
        self._started_ns = ledger.started_ns if ledger else math.inf
        self._frames = NumberedFiles(r"(.*)_[0-9]{6,}\.txt")
        self._taken: set[int] = set()

    def __call__(self, source: Source) -> list[Path]:
        mirrored = self._folder / self._paths.relative_path(source)
        for start in (mirrored.stem, mirrored.name):
            files = [] if source.kind == "image" else self._frames.of(mirrored.with_name(start))
            if source.kind == "image" or (source.is_paged and not _has_first_frame(files)):
                files[:0] = filter(os.path.exists, [renamed(mirrored, start, ".txt")])
            if not files:
                return []
            is_taken = hash(files[0]) in self._taken or files[0] == self._folder / _CLASSES
            if not is_taken and files[0].stat().st_mtime_ns < self._started_ns:
                self._taken.add(hash(files[0]))
                return files
        return []


class YoloSink:
    """With a ledger, a journal names each label file just before it is written."""

    def __init__(
        self,
        folder: Path,
        paths: OutputPaths,
        guard: RunGuard,
        names: Sequence[str],
        ledger: Ledger | None,
    ) -> None:
        self._folder, self._paths, self._guard = folder, paths, guard
        self._cameras: dict[Source, Path] = {}
        self._journal: Appender | None = None
        # In the resume state, so that a kill leaves no scratch file among the labels.
        self._scratch = ledger.folder / "label.partial" if ledger else None
        # Whatever is newer was written by this run. Remembering every path would take memory.
        self._started_ns = ledger.started_ns if ledger else math.inf
        self._classes: bytes | None = None
        """The text of classes.txt, if this run wrote it."""
        self._has_labels = False
        is_resumed = ledger and os.path.exists(folder / _CLASSES)
        if not is_resumed and check_classes(folder, guard, names):
            self._classes = _text(names)
            self._save(folder / _CLASSES, self._classes, guard)
        if ledger:
            journal = ledger.folder / "labels.jsonl"
            self._forget_unwritten(journal)
            resume_lines(journal, ledger, lambda lines: guard.delete([*map(self._file_in, lines)]))
            self._journal = open_appender(journal, None, appending=True)

    def write(self, result: Result) -> None:
        if result.error is not None:  # An empty file would claim that the scene is empty.
            return
        lines = label_lines(result, result.detections.class_ids)
        path, frame = self._path_for(result), result.frame
        if not self._has_labels:
            self._has_labels = True
            self._mark_classes()
        if self._journal:
            self._guard.of(result.origin).check(path)  # The journal must not claim another's file.
            file = str(path.relative_to(self._folder))
            entry = {"source": frame.source, "frame": frame.index, "time": frame.time, "file": file}
            self._journal.append(json.dumps(entry) + "\n")
        self._save(path, _text(lines), self._guard.of(result.origin))
        if self._started_ns == math.inf:
            self._started_ns = path.stat().st_mtime_ns

    def close(self) -> None:
        self._mark_classes()
        if self._journal:
            self._journal.close()

    def _mark_classes(self) -> None:
        """It is written before the run's inputs are known."""
        if self._classes is not None:
            digest = hashlib.sha256(self._classes).hexdigest()
            attach(self._folder / _CLASSES, Mark(self._guard.origin, digest))

    def _path_for(self, result: Result) -> Path:
        source = result.origin
        mirrored = self._cameras.get(source) or self._folder / self._paths.relative_path(source)
        if source.kind == "live" and source not in self._cameras:
            mirrored = first_unused(mirrored, lambda path: has_frame_files(path.parent, path.stem))
            self._cameras[source] = mirrored
        ending = f"{result.frame.name_ending}.txt"
        usual = renamed(mirrored, mirrored.stem, ending)
        with writing(usual):
            if usual != self._folder / _CLASSES and not self._is_ours(usual):
                return usual
        other = renamed(mirrored, mirrored.name, ending)
        log.warning(
            '"%s" is taken, so the labels of "%s" are in "%s".', usual, result.source, other
        )
        return other

    def _save(self, path: Path, text: bytes, guard: Guard) -> None:
        self._paths.check_not_input(path)
        guard.write(path, text, self._scratch)

    def _forget_unwritten(self, journal: Path) -> None:
        """Drops the journal's last entry if a kill came before its label file was written."""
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


def _has_first_frame(files: list[Path]) -> bool:
    """An animation's first frame is numbered, and a first page is not."""
    return any(file.name.endswith("_000000.txt") for file in files[:1])


def _text(lines: Sequence[str]) -> bytes:
    return "".join(f"{printable(line)}\n" for line in lines).encode()


def label_lines(result: Result, class_ids: Array) -> list[str]:
    shapes = zip(class_ids, _shapes(result), strict=True)
    lines = [f"{class_id} {shape}" for class_id, shape in shapes if shape]
    if left_out := len(class_ids) - len(lines):
        log.warning('The labels of "%s" leave out %d with an empty mask.', result.source, left_out)
    return lines


def _shapes(result: Result) -> list[str]:
    """What follows the class id on each line."""
    found, size = result.detections, (result.frame.width, result.frame.height)
    if found.masks is not None:
        return [_numbers(outline(found.masks, row) / size) for row in range(len(found))]
    if found.polygons is not None:  # Trainers reject a file with a point outside the image.
        return [_numbers(polygon) for polygon in (found.polygons / size).clip(0, 1)]
    corners = found.boxes.astype(float).round(2) / (size * 2)
    boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    if found.keypoints is None:
        return [_numbers(box) for box in boxes]
    poses = zip(found.keypoints[..., :2] / size, are_seen(found.keypoints, size[::-1]), strict=True)
    return [f"{_numbers(box)} {_pose(*pose)}" for box, pose in zip(boxes, poses, strict=True)]


def _pose(points: Array, seen: Array) -> str:
    """Visibility is COCO's: 2 for a point that is seen, and 0 for one with no label."""
    return " ".join(
        f"{_numbers(point)} 2" if is_seen else "0 0 0"
        for point, is_seen in zip(points, seen, strict=True)
    )


def _numbers(values: Array) -> str:
    return " ".join(f"{value:.6f}" for value in values.ravel().tolist())
