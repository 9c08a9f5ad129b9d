"""Reads an image, however it was saved, as upright 8-bit BGR."""

import io
import os
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image as Pillow

from yolo_rocm.errors import InputError, reason
from yolo_rocm.io.pixels import checked_array, pillow_to_bgr, upright
from yolo_rocm.types import Array, Image

ImageLike = str | os.PathLike[str] | bytes | bytearray | memoryview | Array | Pillow.Image

DEFAULT_MAX_PIXELS = 250_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}
_ORIENTATION = 0x0112
_UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error, cv2.error)

# Damaged metadata is common in photos and harmless here.
warnings.filterwarnings("ignore", message=".*(EXIF|Metadata Warning)", module="PIL")


def read_image(source: ImageLike, max_pixels: int = DEFAULT_MAX_PIXELS, name: str = "") -> Image:
    if isinstance(source, np.ndarray):
        return checked_array(source)
    if isinstance(source, str | os.PathLike):
        name = name or os.fspath(source)
    subject = f'"{name}"' if name else "The image"
    try:
        if isinstance(source, Pillow.Image):
            _check_size(source, max_pixels, subject)
            return _from_pillow(source)
        with _open(source, subject) as file:
            return _decode(file, max_pixels, subject)
    except Pillow.DecompressionBombError as error:
        raise InputError(
            f"{subject} is past Pillow's own size limit.", "Raise PIL.Image.MAX_IMAGE_PIXELS."
        ) from error
    except _UNREADABLE as error:
        raise InputError(
            f"{subject} is damaged or cut short: {reason(error)}.", "Copy or export it again."
        ) from error


def _open(source: object, subject: str) -> IO[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot detect in a {type(source).__name__}.",
            "Give a path, a file's bytes, a BGR array or a PIL image.",
        )
    try:
        file = Path(source).open("rb")  # noqa: SIM115 (the caller closes it)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {subject}: {reason(error)}.", "Check the path.") from error
    if file.seekable():
        return file
    with file:
        return io.BytesIO(file.read())


def _decode(file: IO[bytes], max_pixels: int, subject: str) -> Image:
    header = _identify(file, subject)
    _check_size(header, max_pixels, subject)
    if header.format not in ("JPEG", "MPO") or header.mode == "CMYK":
        return _from_pillow(header)
    # OpenCV decodes straight to BGR. Unlike imread, imdecode refuses a truncated file.
    orientation = _orientation(header)
    file.seek(0)
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
    if pixels is None:
        raise ValueError("its JPEG data is incomplete")
    return upright(pixels, orientation)


def _identify(file: IO[bytes], subject: str) -> Pillow.Image:
    """Reads the header alone. `Image.open` would apply Pillow's global limit instead of ours."""
    prefix = file.read(16)
    if not prefix:
        raise InputError(f"{subject} is empty.", "Copy or export it again.")
    Pillow.preinit()
    for name in _FORMATS:
        if name not in Pillow.OPEN:
            Pillow.init()
        factory, accepts = Pillow.OPEN.get(name, (None, None))
        if factory and accepts and accepts(prefix) is True:
            file.seek(0)
            try:
                return factory(file, "")
            except SyntaxError:
                if prefix[8:12] not in _HEIF_BRANDS:  # AVIF and HEIC share some brands.
                    raise
    if prefix[4:8] == b"ftyp" and prefix[8:12] in _HEIF_BRANDS:
        return _open_heif(file, subject)
    raise InputError(
        f"{subject} is not an image.", "Give a JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP or GIF file."
    )


def _open_heif(file: IO[bytes], subject: str) -> Pillow.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise InputError(
            f"{subject} is a HEIC image, which needs the extra yolo-rocm[heic].",
            "Install it with: pip install pillow-heif",
        ) from error
    file.seek(0)
    return HeifImageFile(file, "")  # type: ignore[no-untyped-call]


def _check_size(image: Pillow.Image, max_pixels: int, subject: str) -> None:
    if not 0 < image.width * image.height <= max_pixels:
        raise InputError(
            f"{subject} is {image.width}x{image.height}, and the limit is {max_pixels:,} pixels.",
            "Raise --max-pixels if you trust the file and have the memory.",
        )


def _from_pillow(image: Pillow.Image) -> Image:
    image.load()  # A TIFF turns itself upright here, and drops its orientation tag.
    return upright(pillow_to_bgr(image), _orientation(image))


def _orientation(image: Pillow.Image) -> object:
    with suppress(*_UNREADABLE):
        return image.getexif().get(_ORIENTATION)
    return None
