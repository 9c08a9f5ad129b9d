"""YOLO label files: one per image, in a tree that mirrors the input."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_rocm.inputs.sources import Source
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.outputs.records import printable
from yolo_rocm.storage import replacing, writing
from yolo_rocm.types import Array, Result
from yolo_rocm.vision.draw import are_seen
from yolo_rocm.vision.masks import outline

log = logging.getLogger(__name__)


class YoloWriter:
    def __init__(self, folder: Path, mirror: OutputPaths, names: Sequence[str]) -> None:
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
        shapes = zip(result.detections.class_ids, _shapes(result), strict=True)
        lines = [f"{class_id} {shape}" for class_id, shape in shapes if shape]
        if left_out := len(result.detections) - len(lines):
            log.warning(
                'The labels of "%s" leave out %d with an empty mask.', source.name, left_out
            )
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
        self._put(path, "".join(f"{line}\n" for line in lines))

    def _put(self, path: Path, text: str) -> None:
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8")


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
