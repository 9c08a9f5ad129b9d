"""The pictures that the library returns, and its `draw`."""

from typing import Any, overload

import cv2
import numpy as np
from PIL import Image as Pillow

from yolo_rocm.errors import InputError, SettingError
from yolo_rocm.inputs.given import checked
from yolo_rocm.inputs.images import read_image
from yolo_rocm.settings.model import format_size
from yolo_rocm.settings.outputs import Style
from yolo_rocm.types import Array, BinaryFile, Detections, GivenImage, Image, PathOrData
from yolo_rocm.vision import draw as drawing


class Picture(np.ndarray[Any, np.dtype[np.uint8]]):
    """A BGR array that a notebook shows as a picture."""

    is_bgr = False
    """False in arrays that are made from it, as `picture[..., ::-1]` would show wrong colours."""

    def _repr_jpeg_(self) -> bytes | None:
        return cv2.imencode(".jpg", self)[1].tobytes() if self.is_bgr else None

    def __array_wrap__(self, array: Array, *_: object) -> Any:
        """Arithmetic gives what it does for a plain array, such as a number for `sum()`."""
        return np.asarray(array)[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is pickled as a plain array, which loads without this package."""
        return np.asarray(self).__reduce_ex__(protocol)


def picture_like(given: GivenImage, pixels: Image) -> Image | Pillow.Image:
    """A PIL image for a caller who gave one, and otherwise a `Picture`."""
    if isinstance(given, Pillow.Image):
        return Pillow.fromarray(pixels[..., ::-1])
    picture = pixels.view(Picture)
    picture.is_bgr = True
    return picture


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
    image: PathOrData | BinaryFile,
    found: Detections,
    *,
    labels: bool = ...,
    scores: bool = ...,
    line_width: int | None = ...,
) -> Image: ...
def draw(
    image: GivenImage,
    found: Detections,
    *,
    labels: bool = True,
    scores: bool = True,
    line_width: int | None = None,
) -> Image | Pillow.Image:
    """Draws detections on a copy of an image.

    Args:
        image: One image, in any form that a `Detector` takes, at the size that it was given.
        found: The detections in that image.
        labels: False draws the boxes with no text.
        scores: False draws the labels with no scores.
        line_width: In pixels. The default suits the image's size.

    Returns:
        A PIL image for a PIL image, and otherwise a BGR array. A notebook shows either.

    Raises:
        InputError: The image cannot be read, or its size is not that of the masks.
        YoloRocmError: `found` is not a `Detections`.
    """
    if not isinstance(found, Detections):
        raise SettingError(
            f"draw takes the Detections of one image, and not a {type(found).__name__}.",
            "For a list, draw each image with its own item. For a Result, give its `detections`.",
        )
    pixels = read_image(checked(image))
    if found.masks is not None and (size := pixels.shape[:2]) != found.masks.image_size:
        raise InputError(
            f"The image is {format_size(size)}, and the masks are "
            f"{format_size(found.masks.image_size)}.",
            "Draw on the image that was detected in, and resize afterwards.",
        )
    return picture_like(image, drawing.draw(pixels, found, style=Style(labels, scores, line_width)))
