"""Fits an image into a model's input, and maps boxes back."""

from dataclasses import dataclass

import cv2
import numpy as np

from yolo_rocm.errors import ModelError
from yolo_rocm.types import Array, Image, Normalisation, Nv12, Size
from yolo_rocm.vision.yuv import fill_nv12_slot, write_bgr

STRETCH_NEAREST = "stretch-nearest"
"""What PyTorch's default interpolation does, once it is exported into a graph."""
_GREY = 114


@dataclass(frozen=True)
class Placement:
    """Where a source image lies in the input."""

    source_size: Size
    left: int
    top: int
    source_pixels_per_x: float
    source_pixels_per_y: float

    def to_source(self, boxes: Array) -> Array:
        """Input corners as source corners, clipped to the image."""
        scales = (self.source_pixels_per_x, self.source_pixels_per_y)
        origin, scale, limit = np.array(
            [(self.left, self.top) * 2, scales * 2, self.source_size[::-1] * 2], np.float32
        )
        clipped: Array = np.minimum(np.maximum((boxes - origin) * scale, 0), limit)
        return clipped

    @property
    def window(self) -> tuple[float, float, float, float]:
        """The corners of the image in the input. The rest is padding."""
        height, width = self.source_size
        right = self.left + width / self.source_pixels_per_x
        return self.left, self.top, right, self.top + height / self.source_pixels_per_y

    def for_full_size(self, size: Size) -> "Placement":
        """The same, for the picture of which the source is a reduced copy."""
        (height, width), (full_height, full_width) = self.source_size, size
        per_x = self.source_pixels_per_x * (full_width / width)
        per_y = self.source_pixels_per_y * (full_height / height)
        return Placement(size, self.left, self.top, per_x, per_y)

    def points_to_source(self, points: Array) -> Array:
        """[..., 2] input points as source points, not clipped."""
        scales = (self.source_pixels_per_x, self.source_pixels_per_y)
        origin, scale = np.array([(self.left, self.top), scales], np.float32)
        moved: Array = (points - origin) * scale
        return moved


def letterbox(
    image: Image,
    canvas: Image,
    mode: str,
    previous: Placement | None = None,
    corner_padding: int = 0,
) -> Placement:
    """Resizes `image` straight into `canvas`, and pads the rest.

    `previous` is the last placement on this canvas. If this one is the same, padding is skipped.
    """
    source_height, source_width = source_size = image.shape[:2]
    left, top, height, width, shrink = _fit(source_size, canvas.shape[:2], mode)
    scales = (source_width / width, source_height / height)
    if mode == "top-left":  # The original script's numbers: one scale for both axes.
        scales = (shrink, shrink)
    placement = Placement(source_size, left, top, *scales)
    if placement != previous:
        _pad(canvas, left, top, (height, width), _padding(mode, corner_padding))
    window = canvas[top : top + height, left : left + width]
    # At an odd whole ratio, such as 1080p to 640, every bilinear sample is the centre of one
    # source pixel. Picking it gives the same bytes and reads a third of the rows.
    step = source_width // width
    hits_centres = step % 2 and (source_height, source_width) == (step * height, step * width)
    method = cv2.INTER_NEAREST_EXACT if hits_centres else cv2.INTER_LINEAR
    method = cv2.INTER_NEAREST if mode == STRETCH_NEAREST else method
    cv2.resize(image, (width, height), dst=window, interpolation=method)
    return placement


def needs_no_resizing(source_size: Size, size: Size, mode: str) -> bool:
    return _fit(source_size, size, mode)[2:4] == source_size


def letterbox_nv12(
    picture: Nv12,
    canvas: Array,
    size: Size,
    mode: str,
    previous: Placement | None = None,
    corner_padding: int = 0,
) -> Placement:
    """For a picture that `needs_no_resizing`. `canvas` is BGR, or a slot of an NV12 input.

    NV12 can only be placed at even offsets. BGR gets the same ones, so that all engines agree.
    """
    left, top, height, width, _ = _fit(picture.size, size, mode)
    left, top, padding = left - left % 2, top - top % 2, _padding(mode, corner_padding)
    placement = Placement(picture.size, left, top, 1, 1)
    if canvas.ndim == 2:
        fill_nv12_slot(canvas, picture, left, top, padding)
        return placement
    if placement != previous:
        _pad(canvas, left, top, picture.size, padding)
    write_bgr(picture, canvas[top : top + height, left : left + width])
    return placement


def _fit(source_size: Size, size: Size, mode: str) -> tuple[int, int, int, int, float]:
    """The left, top, height and width of the image in the input, and how much it shrinks."""
    height, width = size
    shrink = max(source_size[0] / height, source_size[1] / width)
    if mode not in ("stretch", STRETCH_NEAREST):
        height, width = (max(1, round(side / shrink)) for side in source_size)
    if mode != "center":
        return 0, 0, height, width, shrink
    return (size[1] - width) // 2, (size[0] - height) // 2, height, width, shrink


def _padding(mode: str, corner_padding: int) -> int:
    return _GREY if mode == "center" else corner_padding


def _pad(canvas: Image, left: int, top: int, size: Size, value: int) -> None:
    canvas[:top] = canvas[top + size[0] :] = value
    canvas[:, :left] = canvas[:, left + size[1] :] = value


def input_size(shape: tuple[int, ...], dtype: np.dtype) -> Size:
    """The height and width of an image input, or an error for any other input."""
    holds_pixels = dtype == np.uint8 or "float" in dtype.name
    if len(shape) != 4 or 3 not in (shape[1], shape[3]) or not holds_pixels:
        raise ModelError(
            f"Unsupported model: its input is {dtype.name} {list(shape)}; "
            "expected float [batch, 3, height, width].",
            "Use a detection model that takes one colour image.",
        )
    return (shape[2], shape[3]) if shape[1] == 3 else (shape[1], shape[2])


def fill_plain_input(slot: Array, canvas: Image, normalisation: Normalisation) -> None:
    """Writes a letterboxed image into one batch slot, in the slot's own layout and dtype."""
    swap = normalisation.channel_order == "rgb"
    if slot.dtype == np.uint8:  # Bytes cannot hold 0 to 1, so such a graph scales for itself.
        blob = cv2.dnn.blobFromImage(canvas, swapRB=swap, ddepth=cv2.CV_8U)[0]
    else:
        mean = tuple(255 * value for value in normalisation.mean)
        blob = cv2.dnn.blobFromImage(canvas, 1 / 255, mean=mean, swapRB=swap)[0]
        if normalisation.std != (1, 1, 1):
            blob = blob / np.array(normalisation.std, np.float32)[:, None, None]
    slot[...] = blob if slot.shape[0] == 3 else blob.transpose(1, 2, 0)
