"""YOLO label files: one per image, in a tree that mirrors the input."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_rocm.io.mirror import Mirror
from yolo_rocm.io.results.records import printable
from yolo_rocm.io.sources import Source
from yolo_rocm.storage.files import replacing, writing
from yolo_rocm.types import Result

log = logging.getLogger(__name__)


class YoloWriter:
    def __init__(self, folder: Path, mirror: Mirror, names: Sequence[str]) -> None:
        self._folder = folder
        self._mirror = mirror
        self._is_replacing = False
        classes = folder / "classes.txt"
        self._save(classes, [printable(name) for name in names])
        # Whatever is newer was written by this run. Remembering every path would take memory.
        self._started_ns = classes.stat().st_mtime_ns

    def write(self, source: Source, result: Result) -> None:
        if result.error is not None:  # An empty file would claim that the scene is empty.
            return
        frame, found = result.frame, result.detections
        corners = found.boxes.astype(float).round(2) / ([frame.width, frame.height] * 2)
        boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        lines = [
            f"{class_id} {x:.6f} {y:.6f} {width:.6f} {height:.6f}"
            for class_id, (x, y, width, height) in zip(found.class_ids, boxes.tolist(), strict=True)
        ]
        self._save(self._path_for(source, result), lines)

    def close(self) -> None:
        pass

    def _path_for(self, source: Source, result: Result) -> Path:
        mirrored = self._folder / self._mirror.relative_path(source)
        ending = ".txt" if result.frame.time is None else f"_{result.frame.index:06d}.txt"
        usual = mirrored.with_name(mirrored.stem + ending)
        with writing(usual):
            if not usual.exists():
                return usual
            if usual.stat().st_mtime_ns < self._started_ns:
                if not self._is_replacing:
                    log.warning('Replacing the label files that are in "%s".', self._folder)
                self._is_replacing = True
                return usual
        other = mirrored.with_name(mirrored.name + ending)
        log.warning('"%s" is taken, so the labels of "%s" are in "%s".', usual, source.name, other)
        return other

    def _save(self, path: Path, lines: Sequence[str]) -> None:
        self._mirror.check_not_input(path)
        with replacing(path) as scratch:
            scratch.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
