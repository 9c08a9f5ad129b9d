"""Turns a decoded image, from Pillow or as an array, into upright 8-bit BGR."""

import struct
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import cv2
import numpy as np
from PIL import Image as Pillow
from PIL.TiffImagePlugin import TiffImageFile

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.colour import changes_colours, changes_tones, from_ink, in_srgb
from yolo_rocm.inputs.depth import to_eight_bits
from yolo_rocm.system.memory import check_memory
from yolo_rocm.types import Array, Image, Size

_ORIENTATION = 0x0112
_XMP_KEYS = {"xmp", "XML:com.adobe.xmp"}
_STRIP_PIXELS = 16_000_000
UNREADABLE = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error, cv2.error),
    *(TypeError, KeyError),  # From a TIFF whose tags have the wrong type or no value.
)
TURNED = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""
_FLIPS: dict[object, int] = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


@dataclass(frozen=True, eq=False)
class Still:
    """What a model needs of an image."""

    pixels: Image
    size: Size
    """Of the full-size picture."""
    profile: bytes | None = None
    """One that has yet to be applied, as the model does not need that."""
    encoded: bytes | None = None
    """The file's bytes, if `pixels` are reduced. The file itself may move, or be a pipe."""
    time: datetime | None = None
    """From its EXIF."""

    @classmethod
    def of(cls, pixels: Image, profile: object = None) -> Self:
        if changes_tones(profile):
            pixels, profile = in_srgb(pixels, profile), None
        remaining = profile if isinstance(profile, bytes) and changes_colours(profile) else None
        return cls(pixels, pixels.shape[:2], remaining)

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes

    def __call__(self) -> Image:
        """Its pixels in sRGB."""
        return in_srgb(self.pixels.copy(), self.profile) if self.profile else self.pixels


def from_pillow(image: Pillow.Image, name: str) -> Still:
    count = image.width * image.height
    stored_bytes = 1 if image.mode in ("1", "L", "P") else 4
    check_memory(count * (stored_bytes + 3))
    load_pillow(image)
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        pixels, profile = checked_array(to_eight_bits(np.asarray(image), name)), None
    elif count <= _STRIP_PIXELS:
        pixels = pillow_to_bgr(image)
    else:  # Converting makes several copies.
        pixels = np.empty((image.height, image.width, 3), np.uint8)
        rows = max(1, _STRIP_PIXELS // 4 // image.width)
        for top in range(0, image.height, rows):
            strip = image.crop((0, top, image.width, min(top + rows, image.height)))
            pixels[top : top + rows] = pillow_to_bgr(strip)
    return Still.of(upright(pixels, orientation_of(image)), profile)


def load_pillow(image: Pillow.Image) -> Pillow.Image:
    """A TIFF turns itself upright as it loads, and must do so by its own tag and not by XMP."""
    if isinstance(image, TiffImageFile) and image.tile and _ORIENTATION not in image.tag_v2:
        image.getexif().pop(_ORIENTATION, None)
    image.load()
    return image


def orientation_of(image: Pillow.Image) -> object:
    """From EXIF alone, as in browsers. Pillow would fall back on XMP."""
    if _XMP_KEYS & image.info.keys():
        info, image = image.info, Pillow.Image()
        image.info = {key: value for key, value in info.items() if key not in _XMP_KEYS}
    with suppress(*UNREADABLE):
        return image.getexif().get(_ORIENTATION)
    return None


def upright(pixels: Array, exif_orientation: object) -> Image:
    if exif_orientation in TURNED:
        pixels = cv2.transpose(pixels)
    if exif_orientation in _FLIPS:
        pixels = cv2.flip(pixels, _FLIPS[exif_orientation])
    return pixels


def checked_array(array: Array) -> Image:
    """A caller's grey, BGR or BGRA array as BGR."""
    channels = 1 if array.ndim == 2 else array.shape[2] if array.ndim == 3 else 0
    if array.dtype != np.uint8 or channels not in (1, 3, 4) or array.size == 0:
        raise InputError(
            f"Cannot detect in a {array.dtype} array of shape {list(array.shape)}.",
            "Give uint8 [height, width, 3] in BGR order.",
        )
    if channels == 1:
        return np.asarray(cv2.cvtColor(array, cv2.COLOR_GRAY2BGR), np.uint8)
    # Screen grabs leave the fourth byte at 0, so it is not taken for transparency.
    return array if channels == 3 else np.ascontiguousarray(array[..., :3])


def pillow_to_bgr(image: Pillow.Image) -> Image:
    if image.mode in ("CMYK", "LAB"):
        image = from_ink(image)
    elif image.has_transparency_data:
        # Composite on white, as viewers do: the colours under transparent pixels are arbitrary.
        page = Pillow.new("RGBA", image.size, "white")
        image = Pillow.alpha_composite(page, image.convert("RGBA"))
    rgb = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), np.uint8)
