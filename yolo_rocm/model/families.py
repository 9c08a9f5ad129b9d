"""The model families, and how to tell which one a graph belongs to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from yolo_rocm.errors import ModelError
from yolo_rocm.types import Array, Size

STRIDE = 32
"""Input sides are multiples of this."""
_STRIDE_SETS = ((8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (16, 32))

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Family:
    name: str
    read: Callable[[Sequence[Array], int, Size], tuple[Array, Array]]
    """From one image's raw outputs, the class count and the input size:
    [4, N] centres and sizes in input pixels, and [classes, N] probabilities."""
    letterbox: str = "center"
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """Mean and std apply to RGB in 0 to 1."""
    needs_nms: bool = True
    min_reliable_side: int = 0
    """Below this it gives confident nonsense, not just fewer detections."""


def _read_v8(outputs: Sequence[Array], class_count: int, size: Size) -> tuple[Array, Array]:
    return outputs[0][:4], outputs[0][4 : 4 + class_count]


def _read_detr(outputs: Sequence[Array], class_count: int, size: Size) -> tuple[Array, Array]:
    logits, boxes = outputs
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    # The slots after the classes all mean "no object".
    scores = odds[:, :class_count] / odds.sum(axis=1, keepdims=True)
    return (boxes * np.array(size[::-1] * 2, np.float32)).T, scores.T


V8 = Family("v8", _read_v8)
DETR = Family(
    "detr",
    _read_detr,
    letterbox="stretch",
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    needs_nms=False,
    min_reliable_side=256,
)
FAMILIES = {family.name: family for family in (V8, DETR)}

FAMILY_KEY = "yolo_rocm_family"
"""The metadata key under which a graph that we assembled names its family."""


def recognise(
    size: Size, outputs: Sequence[Shape], metadata: Mapping[str, str], name_count: int | None
) -> tuple[Family, int]:
    """The family and the class count. A guess would give plausible nonsense, so it refuses."""
    if metadata.get(FAMILY_KEY) == DETR.name and name_count:
        return DETR, name_count
    task = metadata.get("task", "detect")
    if task == "detect" and len(outputs) == 1 and len(outputs[0]) == 3:
        _, channels, anchors = outputs[0]
        fits_names = name_count == channels - 4
        fits_anchors = channels > 4 and anchors in _anchor_counts(size)
        if fits_names or (fits_anchors and name_count is None):
            return V8, channels - 4
    found = " and ".join(str(list(shape)) for shape in outputs)
    details = f", for the task {task}" if task != "detect" else ""
    details += f", with {name_count} class names" if name_count else ""
    raise ModelError(
        f"Unsupported model: its output is {found}{details}; expected "
        f"[batch, 4 + classes, {_anchor_counts(size)[0]}] for a {size[0]}x{size[1]} input.",
        "Use a YOLOv8, v9, 11 or 12 detection model, exported without NMS.",
    )


def _anchor_counts(size: Size) -> list[int]:
    height, width = size
    return [sum(-(-height // s) * -(-width // s) for s in strides) for strides in _STRIDE_SETS]
