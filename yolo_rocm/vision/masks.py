"""Instance masks: built from prototypes, and traced as a polygon."""

import math

import cv2
import numpy as np

from yolo_rocm.types import Array, Masks, Size
from yolo_rocm.vision.letterbox import Placement

_ROUNDING = 1e-6


def build_masks(
    coefficients: Array, prototypes: Array, boxes: Array, placement: Placement, input_size: Size
) -> Masks:
    """A mask for each row of `coefficients` [N, C], computed only inside its source box.

    `prototypes` [C, h, w] cover the whole input, padding included.
    """
    # A pixel belongs to a box if its top left corner does, as in Ultralytics' masks.
    windows = np.ceil(np.nan_to_num(boxes.reshape(-1, 4)))
    windows = windows.clip(0, placement.source_size[::-1] * 2).astype(np.int64)
    cells_per_input = np.divide(prototypes.shape[:0:-1], input_size[::-1])
    step = cells_per_input / (placement.source_pixels_per_x, placement.source_pixels_per_y)
    # Crop the padding, whose cells would erode a mask at the image's edge.
    start = cells_per_input * (placement.left, placement.top)
    left, top = np.floor(start + _ROUNDING).astype(int)
    right, bottom = np.ceil(start + step * placement.source_size[::-1] - _ROUNDING).astype(int)
    prototypes = prototypes[:, top:bottom, left:right]
    first_centre = start - (left, top) + step / 2 - 0.5
    patches = tuple(
        _patch(weights, prototypes, first_centre + window[:2] * step, step, window[2:] - window[:2])
        for weights, window in zip(coefficients.astype(np.float32), windows, strict=True)
    )
    return Masks(placement.source_size, windows[:, :2], patches)


def _patch(weights: Array, prototypes: Array, start: Array, step: Array, counts: Array) -> Array:
    """Samples the logits on a grid. `start`, `step` and `counts` are each an x and a y."""
    width, height = counts.tolist()
    if width <= 0 or height <= 0:
        return np.zeros((0, 0), bool)
    end = start + step * (counts - 1)
    columns = _cells(start[0], end[0], prototypes.shape[2])
    rows = _cells(start[1], end[1], prototypes.shape[1])
    # einsum, because BLAS would wake threads that compete with the engine's.
    logits = np.einsum("c,chw->hw", weights, prototypes[:, rows, columns].astype(np.float32))
    to_cells = np.column_stack([np.diag(step), start - (columns.start, rows.start)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    sampled = cv2.warpAffine(logits, to_cells, (width, height), None, flags, cv2.BORDER_REPLICATE)
    return sampled > 0


def _cells(first: float, last: float, length: int) -> slice:
    """The cells that bilinear samples from `first` to `last` read."""
    start = min(max(math.floor(first), 0), length - 1)
    return slice(start, max(math.floor(last) + 2, start + 1))


def outline(masks: Masks, row: int) -> Array:
    """[points, 2]: centres of edge pixels. At least three, or none for an empty mask.

    Separate parts and holes are joined to the longest outline by zero-width bridges.
    """
    patch = masks.patches[row]
    if not patch.any():
        return np.empty((0, 2))
    contours, _ = cv2.findContours(patch.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    path, *parts = sorted((contour[:, 0] for contour in contours), key=len, reverse=True)
    for part in parts:
        entry = _nearest(part, path[_nearest(path, part.mean(axis=0))])
        fork = _nearest(path, part[entry])
        path = np.concatenate([path[: fork + 1], part[entry:], part[: entry + 1], path[fork:]])
    return np.asarray(np.resize(path, (max(len(path), 3), 2)) + masks.origins[row] + 0.5)


def _nearest(points: Array, target: Array) -> int:
    return int(np.hypot(*(points - target).T).argmin())
