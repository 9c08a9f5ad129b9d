"""How much of a MOTChallenge sequence's labelled people --blur hides."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tests.support import mot
from yolo_rocm.options import HIDING_SCORE, Options
from yolo_rocm.outputs.hiding import LookAhead
from yolo_rocm.types import Cover, Detections, Frame, Result, Source
from yolo_rocm.vision.blur import covered

WHOLLY = 0.99
HEAD = 0.2
"""The top of a person's box, as a share of its height."""
PEOPLE = (1, 2, 7)
"""MOT16's pedestrians, riders and people who stay still."""


class Shares(NamedTuple):
    people: float
    heads: float
    picture: float


def results_of(folder, every=1):
    rows, (height, width) = mot.read(folder / "det.txt"), mot.SIZES[folder.name]
    source = Source("video", folder.name)
    for index in range(1, int(rows[:, 0].max()) + 1, every):
        own = rows[(rows[:, 0] == index) & (rows[:, 6] > HIDING_SCORE)].astype(np.float32)
        boxes = own[:, 2:6].clip(0, (width, height) * 2)
        found = Detections(boxes, own[:, 6], np.zeros(len(own), int), ("person",))
        found = replace(found, _to_hide=found)[found.scores > Options.score_threshold]
        seconds = index / mot.FRAMES_PER_SECOND[folder.name]
        frame = Frame(source.name, index, seconds, width, height, 0, np.empty(0), _origin=source)
        yield Result.of(frame, found)


def bare_boxes(results):
    """Hides the reported boxes and no more."""
    for result in results:
        corners = np.hstack(
            [result.detections.boxes[:, :2], np.ceil(result.detections.boxes[:, 2:])]
        )
        result.covers = [Cover(box, 0, []) for box in corners.astype(int).tolist()]
        yield result


def with_blur(results):
    return LookAhead(np.array([True])).through(results)


def shares(folder, method, every=1):
    """Each labelled person counts once in each frame, unless they are out of sight."""
    truth, size = mot.read(folder / "gt.txt"), mot.SIZES[folder.name]
    if folder.name.startswith("MOT16"):
        kinds, visible = np.loadtxt(folder / "gt.txt", delimiter=",", usecols=(7, 8)).T
        truth = truth[np.isin(kinds, PEOPLE) & (visible > 0)]
    people, heads, picture = [], [], []
    for result in method(results_of(folder, every)):
        mask = covered(result.covers, size)
        picture.append(np.count_nonzero(mask) / mask.size)
        for left, top, right, bottom in truth[truth[:, 0] == result.frame.index, 2:6]:
            for scores, end in ((people, bottom), (heads, top + HEAD * (bottom - top))):
                x1, y1, x2, y2 = (max(0, round(side)) for side in (left, top, right, end))
                if (part := mask[y1:y2, x1:x2]).size:
                    scores.append(np.count_nonzero(part) >= WHOLLY * part.size)
    return Shares(*(float(np.mean(values)) for values in (people, heads, picture)))
