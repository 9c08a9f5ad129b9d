"""Finds the parts that --blur hides, such as faces and plates, with more than the first model.

It asks for weaker boxes than --then reports, inside weaker parents, and reports none of them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from yolo_rocm.errors import InputError
from yolo_rocm.settings.detection import DetectionSettings, View
from yolo_rocm.stages.chain import CropModel
from yolo_rocm.stages.hide import CANDIDATES, CLOSER_VIEWS, OWN_VIEWS
from yolo_rocm.stages.stage import REPLAYED, ResultStage, on_threads, stage_threads
from yolo_rocm.system.memory import attempt
from yolo_rocm.types import Array, Detections, Image, Result, Size, Window
from yolo_rocm.vision.boxes import area
from yolo_rocm.vision.detail import closer_windows, distinct, in_picture, joined, without_pieces
from yolo_rocm.vision.heads import faceless_heads
from yolo_rocm.vision.tiles import cut_out

_CROPS_AT_ONCE = 32
"""Each is copied, and a large picture has thousands."""


class Finder(NamedTuple):
    """A second detector, and where it looks."""

    model: CropModel
    settings: DetectionSettings
    parents: Array
    """A mask over all class ids."""
    first_class: int
    tile_size: Size | None = None
    """Its input's, if it also looks at the whole picture."""


class Classes(NamedTuple):
    """Masks over all class ids."""

    hidden: Array
    faces: Array
    people: Array
    """Whose heads are hidden if they show no face."""


class FindParts(ResultStage):
    """It goes before `Hide`, and starts from the answers to its queries."""

    def __init__(self, finders: Sequence[Finder], classes: Classes) -> None:
        self._finders, self._classes = finders, classes

    def __call__(self, results: Iterable[Result]) -> Iterator[Result]:
        threads = stage_threads()
        return on_threads(partial(self.apply, result, threads) for result in results)

    def apply(self, result: Result, callers: int = 1) -> Result:
        if result.error is not None or REPLAYED in result.notes:
            return result
        found = attempt(partial(self._find, result, callers), f'"{result.source}"')
        if isinstance(found, InputError):
            return Result.failed_on(result.frame, found)
        result.notes[CANDIDATES] = found
        return result

    def _find(self, result: Result, callers: int) -> Detections:
        classes, reported = self._classes, result.detections
        size = _, width = result.frame.height, result.frame.width
        own, closer = result.notes.get(OWN_VIEWS, []), result.notes.get(CLOSER_VIEWS, [])
        seen = in_picture(own, closer, width)
        for finder in self._finders:
            parents = joined([reported, seen])
            parents = distinct(parents[finder.parents[parents.class_ids]])
            parts = _look(finder, result.frame.image, parents.boxes, callers)
            seen = joined([seen, parts])
        found = seen[classes.hidden[seen.class_ids]]
        if not classes.people.any():
            return found
        people = without_pieces(_only(classes.people, own), _only(classes.people, closer), size)
        heads = faceless_heads(people, found[classes.faces[found.class_ids]], size)
        return joined(
            [found, replace(heads, class_ids=np.full(len(heads), classes.faces.argmax()))]
        )


def _only(classes: Array, views: Sequence[View]) -> list[View]:
    return [View(window, found[classes[found.class_ids]]) for window, found in views]


def _look(finder: Finder, image: Image, parents: Array, callers: int) -> Detections:
    def views(windows: Sequence[Window]) -> list[View]:
        found: list[Detections] = []
        for start in range(0, len(windows), _CROPS_AT_ONCE):
            crops = [cut_out(image, window) for window in windows[start : start + _CROPS_AT_ONCE]]
            found += finder.model(crops, finder.settings, callers)
        return list(map(View, windows, found))

    height, width = size = image.shape[0], image.shape[1]
    corners = np.hstack([np.floor(parents[:, :2]), np.ceil(parents[:, 2:])])
    corners = corners.clip(0, (width, height) * 2).astype(int)
    crops = list(map(tuple, corners[area(corners) > 0].tolist()))
    tiles = []
    if finder.tile_size:
        crops.append((0, 0, width, height))
        tiles = closer_windows(size, finder.tile_size)
    found = distinct(in_picture(views(crops), views(tiles), width))
    return replace(found, class_ids=found.class_ids + finder.first_class)
