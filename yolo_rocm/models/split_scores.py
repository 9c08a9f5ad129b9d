"""Finds objects whose score a one-to-one head has split between a few anchors.

YOLO26 and YOLOv10 need no NMS because an object's anchors compete, and one wins. Where the contest
is close, rounding decides it: 0.44 and 0.24 in fp32 can be 0.08 and 0.65 in a correct fp16. Such
heads are exported in several layouts, so a split is recognised from the scores, not the family.

With fp16 simulated on the CPU (tests/support/half.py), none of 2,072 correct runs of yolo26n is
refused, against 16 with no allowance for splits. Of 330 faulty runs, 295 are refused either way on
the built-in picture, and 310 against 320 on one that holds only a split. YOLOv10 and YOLO26's other
tasks have not been measured.
"""

import numpy as np

from yolo_rocm.models.families import FAMILIES
from yolo_rocm.models.spec import ModelSpec
from yolo_rocm.types import Array
from yolo_rocm.vision.boxes import iou

_STRONGEST = 64
_LEAST_WINNER = 0.002
"""The background has many weaker pairs, and a fault would move one of them by chance."""
REPEAT_IOU = 0.7
_RIVAL_SHARE = 0.03
"""Of the winner's score. A weaker anchor has lost by more than rounding can change."""
_MOST_RIVALS = 4
"""A head that needs NMS gives an object about ten anchors, which do not compete."""
_LARGEST_FALL = 20
"""Correct fp16 has left the runner-up with a ninth of its score. Faults often leave it none."""


def repeats_objects(spec: ModelSpec) -> bool:
    """In int8 two anchors can both win, so a one-to-one head needs NMS after all."""
    family = FAMILIES[spec.family]
    return spec.precision == "int8" and family.has_head and not family.needs_nms


def find_splits(corners: Array, scores: Array, class_ids: Array) -> list[Array]:
    """The indexes of each split object's anchors, the best first."""
    splits = []
    left = np.argsort(-scores)[:_STRONGEST]
    while len(left) and scores[left[0]] > _LEAST_WINNER:
        winner, is_near = left[0], on_box(corners[:, left], corners[:, left[0]])
        is_near[0] = True  # A box with no area does not overlap itself.
        near, left = left[is_near], left[~is_near]
        is_rival = scores[near] > _RIVAL_SHARE * scores[winner]
        rivals = near[is_rival & (class_ids[near] == class_ids[winner])]
        if 2 <= len(rivals) <= _MOST_RIVALS:
            splits.append(rivals)
    return splits


def on_box(corners: Array, box: Array) -> Array:
    """Which of the [4, anchors] `corners` are the same object as `box`."""
    return iou(corners.T, box) > REPEAT_IOU


def is_still_split(scores_on_box: Array, runner_up: float) -> bool:
    """Whether another run of a split object has two anchors left in the contest."""
    return bool((scores_on_box > runner_up / _LARGEST_FALL).sum() >= 2)


def swing(shifts: Array) -> float:
    """How far a contest moved each way, from the changes in its anchors' log scores.

    It is 0 unless one gained and another lost, so a fault that moves them all is not excused.
    """
    return float(np.ptp(shifts)) / 2 if shifts.min() < 0 < shifts.max() else 0
