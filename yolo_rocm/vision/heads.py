"""Where people's heads are, for --blur face to hide those whose faces it did not find."""

import numpy as np

from yolo_rocm.types import Array, Detections, Size
from yolo_rocm.vision.blur import SMALL_SHARE, SURE_SCORE
from yolo_rocm.vision.boxes import area, intersection, iou

COCO_KEYPOINTS = 17
_HEAD_POINTS = 5
"""The nose, the eyes and the ears come first. The shoulders follow."""
_SEEN_SCORE = 0.5
_HEIGHT_SHARE = 0.2
_WIDTH_SHARE = 0.55
"""A head reaches down by the larger of these two, as a box may hold only the upper body."""
_LARGEST_SHARE = 0.6
_LEAST_HEAD = 0.14
"""Of the longer side of its person's box."""
_HEAD_PER_SPREAD = 2.0
_HEAD_PER_NECK = 1.5

_SURE_FACE = 0.4
"""Only a face that scores above this spares its head from being hidden."""
_INSIDE_SHARE = 0.7
_LEAST_FACE = 0.06
"""Of the longer side of a person's box. A smaller face is of someone behind them."""
_HAIR = 1.0
"""How far below the top of its head a face may begin, in its own heights."""
_SAME_PERSON_IOU = 0.5
_SAME_FACE_IOU = 0.3


def faceless_heads(people: Detections, faces: Detections, size: Size) -> Detections:
    """The heads of those `people`, who come best first, that have none of the `faces`."""
    heads, faces = head_boxes(people), faces[faces.scores > _SURE_FACE]
    fits = _fits(people.boxes, heads, faces.boxes)
    is_same = iou(people.boxes[:, None], people.boxes) > _SAME_PERSON_IOU
    owners = np.full(len(faces), -1)
    has_face = np.zeros(len(people), bool)
    for row in np.flatnonzero(fits.any(axis=1)):
        # In a crowd, one face lies at the top of several boxes, and belongs to only one.
        if (is_free := fits[row] & ((owners < 0) | is_same[row, owners])).any():
            has_face[row] = True
            is_its = iou(faces.boxes[is_free.argmax()], faces.boxes) > _SAME_FACE_IOU
            owners[is_its & (owners < 0)] = row
    # A large, weak box is mostly a group or a piece of someone, and its top is no head.
    is_likely = (people.scores > SURE_SCORE) | (area(heads) < SMALL_SHARE * size[0] * size[1])
    return Detections(heads, people.scores, people.class_ids, people.names)[is_likely & ~has_face]


def head_boxes(people: Detections) -> Array:
    """Around the keypoints of each head, or else the top of its person's box."""
    boxes = people.boxes.copy()
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
    depths = np.maximum(_HEIGHT_SHARE * heights, _WIDTH_SHARE * widths)
    boxes[:, 3] = boxes[:, 1] + np.minimum(depths, _LARGEST_SHARE * heights)
    if people.keypoints is None:
        return boxes
    for row, keypoints in enumerate(people.keypoints):
        head, shoulders = (
            part[part[:, 2] > _SEEN_SCORE, :2]
            for part in (keypoints[:_HEAD_POINTS], keypoints[_HEAD_POINTS : _HEAD_POINTS + 2])
        )
        if len(head) > 1:
            centre = (head.min(axis=0) + head.max(axis=0)) / 2
            neck = np.linalg.norm(shoulders.mean(axis=0) - centre) if len(shoulders) else 0
            side = max(
                _HEAD_PER_SPREAD * np.ptp(head, axis=0).max(),
                _HEAD_PER_NECK * neck,
                _LEAST_HEAD * max(widths[row], heights[row]),
            )
            boxes[row] = *(centre - side / 2), *(centre + side / 2)
    return boxes


def _fits(people: Array, heads: Array, faces: Array) -> Array:
    """[people, faces]: whether the face has the place and the size of that person's."""
    face_heights = faces[:, 3] - faces[:, 1]
    columns = np.column_stack([heads[:, :3], np.maximum(heads[:, 3], people[:, 3])])
    is_inside = area(intersection(columns[:, None], faces)) > _INSIDE_SHARE * area(faces)
    is_at_top = faces[:, 1] - heads[:, 1, None] < _HAIR * face_heights
    longer_sides = (people[:, 2:] - people[:, :2]).max(axis=1, keepdims=True)
    return np.asarray(is_inside & is_at_top & (face_heights > _LEAST_FACE * longer_sides))
