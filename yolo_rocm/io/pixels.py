"""Converts decoded pixels of any depth, colour space and orientation to 8-bit BGR."""

import io
from contextlib import suppress

import cv2
import numpy as np
from PIL import Image as Pillow

from yolo_rocm.errors import InputError
from yolo_rocm.types import Array, Image

TURNED = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""
_FLIPS: dict[object, int] = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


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
    if image.mode.startswith("I") or image.mode == "F":
        image = Pillow.fromarray(_to_eight_bits(np.asarray(image)))
    elif image.mode in ("CMYK", "LAB"):
        image = _to_srgb(image)
    elif image.has_transparency_data:
        # As a viewer shows it: the colours under transparent pixels are arbitrary.
        page = Pillow.new("RGBA", image.size, "white")
        image = Pillow.alpha_composite(page, image.convert("RGBA"))
    rgb = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), np.uint8)


def _to_eight_bits(grey: Array) -> Array:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    grey = np.nan_to_num(grey.astype(np.float32), posinf=0, neginf=0).clip(0)
    # Cameras often store 10 to 14 bits in 16, and floats run to 1 or to 255.
    brightest = float(grey.max())
    white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if brightest < 2**bits), brightest)
    return (grey * (255 / white)).round().clip(0, 255).astype(np.uint8)


def _to_srgb(image: Pillow.Image) -> Pillow.Image:
    from PIL import ImageCms

    if profile := image.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError):  # Without a usable profile, the plain formula serves.
            srgb = ImageCms.createProfile("sRGB")
            source = io.BytesIO(profile)
            return ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
    return image
