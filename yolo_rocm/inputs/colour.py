"""Converts pictures that have an ICC profile to sRGB, which our output files assume.

Drawings, crops and `frame.image` are always converted. The model's input is converted only if the
profile's tone curve is not sRGB's, as in ProPhoto RGB.
"""

import io
import re
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image as Pillow

from yolo_rocm.types import Array, Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsProfile, ImageCmsTransform

FROM_DISPLAY_P3 = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
"""For linear light, in RGB order."""
_DISPLAY_P3 = b"Display P3"
_P3_CODES = re.compile(rb"colrnclx\0\x0c\0[\x01\x02\x06\x0d]|cICP\x0c[\x01\x06\x0d]")
_SAME_LEVELS = 3
"""The sRGB profiles in use differ from each other by this much."""
_SAME_TONE_LEVELS = 5
_GREYS = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3)
_LINEAR_WHITE = 65535
_STRIP_ROWS = 16
_Conversion = Callable[[Array], Array]


def coded_profile(start: bytes) -> bytes | None:
    """What stands for a profile, if an AVIF, HEIC or PNG names Display P3 by H.273's numbers."""
    return _DISPLAY_P3 if _P3_CODES.search(start) else None


def changes_colours(profile: object) -> bool:
    return isinstance(profile, bytes) and _conversion(profile) is not None


def changes_tones(profile: object) -> bool:
    """Then a model needs it applied: linear P3 taken for sRGB lowers yolov8n's AP by 0.018.

    ProPhoto RGB lowers it by 0.004. For Display P3 and Adobe RGB, its AP is the same without.
    """
    return isinstance(profile, bytes) and _tone_change(profile) > _SAME_TONE_LEVELS


def in_srgb(pixels: Image, profile: object) -> Image:
    """In place, for BGR pixels that were stored as RGB or grey."""
    if isinstance(profile, bytes) and (convert := _conversion(profile)):
        for top in range(0, len(pixels), _STRIP_ROWS):  # So that its copies stay in the cache.
            pixels[top : top + _STRIP_ROWS] = convert(pixels[top : top + _STRIP_ROWS])
    return pixels


def from_ink(image: Pillow.Image) -> Pillow.Image:
    """For CMYK and Lab. With no usable profile, it is left to Pillow's own conversion."""
    from PIL import ImageCms

    try:
        source, srgb = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
    except (KeyError, TypeError, ImageCms.PyCMSError):
        return image


@lru_cache(16)
def _tone_change(data: bytes) -> float:
    convert = _conversion(data)
    return float(cv2.absdiff(convert(_GREYS), _GREYS).mean()) if convert else 0


@lru_cache(16)
def _conversion(data: bytes) -> _Conversion | None:
    """None for sRGB, and for a damaged profile, which viewers ignore too."""
    from PIL import ImageCms

    if data == _DISPLAY_P3:
        curve = (_srgb_light() * _LINEAR_WHITE).round().astype(np.uint16)
        return partial(_with_matrix, curve, np.flip(FROM_DISPLAY_P3).copy())
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(data))
        mode = {"RGB ": "RGB", "GRAY": "L"}[profile.profile.xcolor_space]
        srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
        # Without its cache, threads can share a transform.
        transform = ImageCms.buildTransform(
            profile, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    exact = partial(_with_little_cms, transform)
    colours = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)
    samples = np.hstack([_GREYS, colours]) if mode == "RGB" else _GREYS
    if _is_same(exact(samples), samples):
        return None
    if mode == "L":
        return partial(cv2.LUT, lut=exact(_GREYS)[0, :, 0].copy())
    if not profile.profile.is_matrix_shaper:
        return exact
    # A curve and a matrix describe most profiles, and OpenCV applies them five times as fast.
    curve = (_srgb_light()[exact(_GREYS)[0, :, 1]] * _LINEAR_WHITE).round().astype(np.uint16)
    quick = partial(_with_matrix, curve, np.linalg.inv(_primaries(srgb)) @ _primaries(profile))
    return quick if _is_near(quick(samples), exact(samples)) else exact


def _is_same(a: Array, b: Array) -> bool:
    return bool(cv2.absdiff(a, b).max() <= _SAME_LEVELS)


def _is_near(a: Array, b: Array) -> bool:
    """The curve has only 8 bits, which shows in the weakest channel of a few vivid colours."""
    return bool(np.percentile(cv2.absdiff(a, b), 98) <= _SAME_LEVELS)


def _with_little_cms(transform: "ImageCmsTransform", pixels: Array) -> Array:
    image = Pillow.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)).convert(transform.input_mode)
    return cv2.cvtColor(np.asarray(transform.apply(image)), cv2.COLOR_RGB2BGR)


def _with_matrix(curve: Array, matrix: Array, pixels: Array) -> Array:
    light: Array = cv2.transform(cv2.LUT(pixels, curve), matrix)
    return _srgb_levels().take(light, mode="clip")


def _primaries(profile: "ImageCmsProfile") -> Array:
    """A column of XYZ for blue, green and red."""
    names = "blue_colorant", "green_colorant", "red_colorant"
    return np.array([getattr(profile.profile, name)[0] for name in names]).T


def _srgb_light() -> Array:
    """The light of each 8-bit level, by IEC 61966-2-1."""
    levels = np.linspace(0, 1, 256)
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)


@lru_cache(1)
def _srgb_levels() -> Array:
    light = np.linspace(0, 1, _LINEAR_WHITE + 1)
    return np.asarray(np.interp(light, _srgb_light(), range(256)).round(), np.uint8)
