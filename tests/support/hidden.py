"""Scenes with labelled people, and how many of those --blur hides."""

import json
from typing import NamedTuple

import cv2
import numpy as np

from tests.support import mot, scenes
from yolo_rocm.settings.detection import DetectionSettings, View
from yolo_rocm.stages.hide import CLOSER_VIEWS, COVERS, HIDING_SCORE, OWN_VIEWS, Hide
from yolo_rocm.types import Detections, Frame, Result, Source
from yolo_rocm.vision.blur import Cover, covered

WHOLLY = 0.99
HEAD = 0.2
"""The top of a person's box, as a share of its height."""
PEOPLE = (1, 2, 7)
"""MOT16's pedestrians, riders and people who stay still."""
THREE_PEOPLE = 252219
"""A COCO photo."""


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
        seconds = index / mot.FRAMES_PER_SECOND[folder.name]
        frame = Frame(source.name, index, seconds, width, height, 0, np.empty(0), _origin=source)
        yield answered(frame, found, found)


def answered(frame, found, to_hide):
    """As the detector answers `Hide`, for a picture that needs no closer view."""
    result = Result.of(frame, found[found.scores > DetectionSettings.score_threshold])
    result.notes = {OWN_VIEWS: [View((0, 0, frame.width, frame.height), to_hide)], CLOSER_VIEWS: []}
    return result


def bare_boxes(results):
    """Hides the reported boxes and no more."""
    for result in results:
        corners = np.hstack(
            [result.detections.boxes[:, :2], np.ceil(result.detections.boxes[:, 2:])]
        )
        result.notes[COVERS] = [Cover(box, 0) for box in corners.astype(int).tolist()]
        yield result


def with_blur(results):
    return Hide(np.array([True, False]), False, None)(results)


def shares(folder, method, every=1):
    """Each labelled person counts once in each frame, unless they are out of sight."""
    truth, size = mot.read(folder / "gt.txt"), mot.SIZES[folder.name]
    if folder.name.startswith("MOT16"):
        kinds, visible = np.loadtxt(folder / "gt.txt", delimiter=",", usecols=(7, 8)).T
        truth = truth[np.isin(kinds, PEOPLE) & (visible > 0)]
    people, tops, picture = [], [], []
    for result in method(results_of(folder, every)):
        mask = covered(result.notes[COVERS], size)
        picture.append(np.count_nonzero(mask) / mask.size)
        boxes = truth[truth[:, 0] == result.frame.index, 2:6]
        people += heads(mask, boxes, share=1)
        tops += heads(mask, boxes)
    return Shares(*(float(np.mean(values)) for values in (people, tops, picture)))


def heads(mask, boxes, share=HEAD):
    """Whether the top of each box is hidden. One that is outside the picture is left out."""
    are_hidden = []
    for left, top, right, bottom in boxes:
        sides = left, top, right, top + share * (bottom - top)
        x1, y1, x2, y2 = (max(0, round(side)) for side in sides)
        if (part := mask[y1:y2, x1:x2]).size:
            are_hidden.append(np.count_nonzero(part) >= WHOLLY * part.size)
    return are_hidden


def street_people(data):
    """In MOT17-04's first frame, which is also that of mmtracking-demo.mp4."""
    rows = np.loadtxt(data / "large/MOT17-04-000001.gt.txt", delimiter=",")
    return _corners(rows[np.isin(rows[:, 7], PEOPLE), 2:6])


def coco_people(data):
    """Each photo's path and its people, crowds included, by its id."""
    labels = json.loads((data / "coco/instances.json").read_text())
    rows = [row for row in labels["annotations"] if row["category_id"] == 1]
    return {
        photo["id"]: (
            data / "coco/images" / photo["file_name"],
            _corners([row["bbox"] for row in rows if row["image_id"] == photo["id"]]),
        )
        for photo in labels["images"]
    }


def coco_faces(data):
    """Each photo with a face, and for each face its visible nose and eyes, [2 or 3, 2]."""
    labels = json.loads((data / "coco/person_keypoints.json").read_text())
    paths = {photo["id"]: data / "coco/images" / photo["file_name"] for photo in labels["images"]}
    faces = {}
    for row in labels["annotations"]:
        points = np.reshape(row["keypoints"], (-1, 3))[:3]
        if (is_visible := points[:, 2] == 2)[0] and is_visible[1:].any():
            faces.setdefault(paths[row["image_id"]], []).append(points[is_visible, :2].astype(int))
    return dict(sorted(faces.items()))


def faces(mask, marked):
    """Whether all of each face's points are hidden."""
    return [bool(mask[points[:, 1], points[:, 0]].all()) for points in marked]


def face_places(mask, boxes):
    """Whether the middle of each head is hidden: a fifth of the box's width, 6% to 12% down."""
    sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    return heads(mask, np.tile(boxes[:, :2], 2) + sizes * (0.4, 0.06, 0.6, 0.12), share=1)


def panorama(data, size):
    """Three copies of a photo of three, and their boxes. The seam splits the first person."""
    path, people = coco_people(data)[THREE_PEOPLE]
    photo, (height, width) = cv2.imread(path), size
    image, top, boxes = np.full((*size, 3), 150, np.uint8), (height - len(photo)) // 2, []
    for left in np.arange(3) * width // 3:
        image[top : top + len(photo), left : left + photo.shape[1]] = photo
        boxes.append(people + np.tile([left, top], 2))
    shift = round(people[people[:, 0].argmin(), ::2].mean())
    moved = [np.vstack(boxes) + np.tile([x, 0], 2) for x in (-shift, width - shift)]
    return np.roll(image, -shift, axis=1), np.vstack(moved)


def large_scene():
    """For the square finder: a red square that only a closer view finds, and a large blue one."""
    red, blue = ((328, 0, 376, 40), (255, 0, 0)), ((0, 192, 96, 288), (0, 0, 255))
    return scenes.squares(red, blue, size=(288, 384))


def shows_only_blue(image):
    return image[..., 2].max() < 60 and image[200:280, :90, 0].min() > 200


def _corners(rows):
    """From left, top, width and height."""
    boxes = np.reshape(rows, (-1, 4))
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
