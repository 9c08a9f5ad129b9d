"""YOLO label files: one per image, in a tree that mirrors the input."""

import json
import logging
import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_rocm.outputs.appender import Appender, open_appender
from yolo_rocm.outputs.ledger import Ledger, resume_lines
from yolo_rocm.outputs.paths import OutputPaths, first_unused, has_frame_files, renamed
from yolo_rocm.outputs.records import printable
from yolo_rocm.storage import write_file, writing
from yolo_rocm.types import Array, Result, Source
from yolo_rocm.vision.draw import are_seen
from yolo_rocm.vision.masks import outline

log = logging.getLogger(__name__)


class YoloSink:
    """With a ledger, a journal names each label file just before it is written."""

    def __init__(
        self, folder: Path, paths: OutputPaths, names: Sequence[str], ledger: Ledger | None
    ) -> None:
        self._folder, self._paths = folder, paths
        self._is_replacing = False
        self._cameras: dict[Source, Path] = {}
        self._journal: Appender | None = None
        # In the resume state, so that a kill leaves no scratch file among the labels.
        self._scratch = ledger.folder / "label.partial" if ledger else None
        classes = folder / "classes.txt"
        self._save(classes, [printable(name) for name in names])
        # Whatever is newer was written by this run. Remembering every path would take memory.
        self._started_ns = ledger.started_ns if ledger else classes.stat().st_mtime_ns
        if ledger:
            journal = ledger.folder / "labels.jsonl"
            self._forget_unwritten(journal)
            resume_lines(journal, ledger, lambda line: self._file_in(line).unlink(missing_ok=True))
            self._journal = open_appender(journal, appending=True)

    def write(self, result: Result) -> None:
        if result.error is not None:  # An empty file would claim that the scene is empty.
            return
        lines = label_lines(result, result.detections.class_ids)
        path, frame = self._path_for(result), result.frame
        if self._journal:
            file = str(path.relative_to(self._folder))
            entry = {"source": frame.source, "frame": frame.index, "time": frame.time, "file": file}
            self._journal.append(json.dumps(entry) + "\n")
        self._save(path, lines)

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    def _path_for(self, result: Result) -> Path:
        source = result.origin
        mirrored = self._cameras.get(source) or self._folder / self._paths.relative_path(source)
        if source.kind == "live" and source not in self._cameras:
            mirrored = first_unused(mirrored, lambda path: has_frame_files(path.parent, path.stem))
            self._cameras[source] = mirrored
        ending = ".txt" if result.frame.time is None else f"_{result.frame.index:06d}.txt"
        usual = renamed(mirrored, mirrored.stem, ending)
        with writing(usual):
            if not usual.exists():
                return usual
            if usual.stat().st_mtime_ns < self._started_ns:
                if not self._is_replacing:
                    log.warning('Replacing the label files that are in "%s".', self._folder)
                self._is_replacing = True
                return usual
        other = renamed(mirrored, mirrored.name, ending)
        log.warning(
            '"%s" is taken, so the labels of "%s" are in "%s".', usual, result.source, other
        )
        return other

    def _save(self, path: Path, lines: Sequence[str]) -> None:
        self._paths.check_not_input(path)
        write_file(path, "".join(f"{line}\n" for line in lines).encode(), self._scratch)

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
