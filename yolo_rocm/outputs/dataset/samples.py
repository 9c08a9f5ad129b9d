"""Which frames a data set keeps, and the bytes that it keeps of each picture."""

import io
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from yolo_rocm.inputs.stills import orientation_of
from yolo_rocm.outputs.dataset.metadata import JPEG_START, PNG_START, png_chunks, without_metadata
from yolo_rocm.outputs.drawings import LONGEST_SIDE, encode_image
from yolo_rocm.types import Array, Result
from yolo_rocm.vision.boxes import iou

_UPRIGHT = (None, 0, 1)
_JPEG_SETTINGS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)

_MOST_CELLS = 320
"""Along the longer side."""
_LEAST_CELL_PIXELS = 4
"""Along each side. Averaging them removes sensor noise."""
_LEAST_CHANGE = 24
_LEAST_CELLS = 2
_STEADY_IOU = 0.8
_NEW_SCENE_SHARE = 0.25


def picture_file(result: Result) -> tuple[str, bytes]:
    """A suffix and bytes that every trainer decodes to the pixels that the model saw.

    They hold no metadata but a colour profile.
    """
    if result.origin.kind == "image":
        with suppress(OSError, SyntaxError, ValueError):
            data = Path(result.origin.location).read_bytes()
            if _is_plain_png(data):
                return ".png", without_metadata(data)
            if _is_plain_jpeg(data):
                return ".jpg", without_metadata(data)
    image = result.frame.image
    is_too_long = max(image.shape) > LONGEST_SIDE[".jpg"]
    suffix, settings = (".png", ()) if is_too_long else (".jpg", _JPEG_SETTINGS)
    return suffix, encode_image(Path(result.source + suffix), image, settings)


def _is_plain_png(data: bytes) -> bool:
    """8-bit grey or RGB, with no orientation, transparency or animation."""
    if not data.startswith(PNG_START) or data[24:26] not in (b"\x08\x00", b"\x08\x02"):
        return False
    kinds = {kind for kind, _ in png_chunks(data)}
    if b"tRNS" in kinds or b"acTL" in kinds:
        return False
    if b"eXIf" not in kinds and b"Raw profile type" not in data and b"exif\0" not in data:
        return True
    image = PngImageFile(io.BytesIO(data))
    image.load()  # EXIF may follow the pixels.
    return orientation_of(image) in _UPRIGHT


def _is_plain_jpeg(data: bytes) -> bool:
    """Some trainers ignore the orientation, so a copy must be upright without it."""
    if not data.startswith(JPEG_START):
        return False
    header = JpegImageFile(io.BytesIO(data))
    return header.mode in ("RGB", "L") and orientation_of(header) in _UPRIGHT


class Thumbnail(NamedTuple):
    """Enough of a frame to tell whether a later one is a near-duplicate."""

    cells: Array
    boxes: Array
    """In cells."""

    @classmethod
    def of(cls, result: Result) -> Self:
        size = np.array([result.frame.width, result.frame.height])
        step = max(_LEAST_CELL_PIXELS, -(-size.max() // _MOST_CELLS))
        counts = np.maximum(size // step, 1)
        cells = cv2.resize(result.frame.image, counts.tolist(), interpolation=cv2.INTER_AREA)
        return cls(cells, result.detections.boxes * np.tile(counts / size, 2))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**np.load(io.BytesIO(data)))

    def to_bytes(self) -> bytes:
        np.savez(file := io.BytesIO(), cells=self.cells, boxes=self.boxes)
        return file.getvalue()

    def repeats(self, earlier: Self) -> bool:
        """Whether the pixels have changed only on objects that have hardly moved.

        A box that flickers over the same pixels is not a change. An undetected new object is.
        """
        if self.cells.shape != earlier.cells.shape:
            return False
        changed = (cv2.absdiff(self.cells, earlier.cells) > _LEAST_CHANGE).any(axis=2)
        if changed.mean() > _NEW_SCENE_SHARE:
            return False
        is_steady = iou(self.boxes[:, None], earlier.boxes[None]) >= _STEADY_IOU
        boxes = np.vstack([self.boxes, earlier.boxes])
        steady = np.concatenate([is_steady.any(axis=1), is_steady.any(axis=0)])
        counted = np.ones_like(changed)
        # In this order, so that a small object counts when it is in front of a steady one.
        for counts, some in ((False, boxes[steady] + (-1, -1, 1, 1)), (True, boxes[~steady])):
            for left, top, right, bottom in some.clip(0).astype(int):
                counted[top : bottom + 1, left : right + 1] = counts
        return bool(np.count_nonzero(changed & counted) < _LEAST_CELLS)
