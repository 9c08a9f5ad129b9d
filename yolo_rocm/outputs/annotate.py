"""The library's `draw`."""

import os
from typing import overload

from PIL import Image as Pillow

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.images import read_image
from yolo_rocm.settings.model import format_size
from yolo_rocm.settings.outputs import Style
from yolo_rocm.types import Array, Detections, Image, ImageLike
from yolo_rocm.vision import draw as drawing


@overload
def draw(
    image: Pillow.Image,
    found: Detections,
    *,
    labels: bool = ...,
    scores: bool = ...,
    line_width: int | None = ...,
) -> Pillow.Image: ...
@overload
def draw(
    image: str | os.PathLike[str] | bytes | bytearray | memoryview | Array,
    found: Detections,
    *,
    labels: bool = ...,
    scores: bool = ...,
    line_width: int | None = ...,
) -> Image: ...
def draw(
    image: ImageLike,
    found: Detections,
    *,
    labels: bool = True,
    scores: bool = True,
    line_width: int | None = None,
) -> Image | Pillow.Image:
    """A copy of the image with the detections drawn: a PIL image for one, and otherwise BGR."""
    pixels = read_image(image)
    if found.masks is not None and (size := pixels.shape[:2]) != found.masks.image_size:
        raise InputError(
            f"The image is {format_size(size)}, and the masks are "
            f"{format_size(found.masks.image_size)}.",
            "Draw on the image that was detected in, and resize afterwards.",
        )
    drawn = drawing.draw(pixels, found, style=Style(labels, scores, line_width))
    return Pillow.fromarray(drawn[..., ::-1]) if isinstance(image, Pillow.Image) else drawn
