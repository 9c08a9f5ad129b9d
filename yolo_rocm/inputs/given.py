"""Checks the images that the library's callers give, and reads their file objects."""

import inspect
import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow

from yolo_rocm.errors import InputError, reason
from yolo_rocm.inputs.credentials import redact
from yolo_rocm.inputs.images import SIGNATURE_BYTES, copy_pillow, looks_like_image, wrong_type_error
from yolo_rocm.inputs.suffixes import VIDEO_SUFFIXES, suffix_of
from yolo_rocm.types import GivenImage, ImageLike, Source

_IMAGE_TYPES = (str, os.PathLike, bytes, bytearray, memoryview, np.ndarray, Pillow.Image)


def is_many(given: object) -> bool:
    """Text, bytes, arrays and file objects are iterable too, but each is one image."""
    is_one = isinstance(given, _IMAGE_TYPES) or hasattr(given, "read")
    return isinstance(given, Iterable) and not is_one


def checked(image: GivenImage) -> ImageLike:
    """The image itself, or the bytes of a file object."""
    if isinstance(image, str | os.PathLike) and (name := redact(str(image))) != str(image):
        raise InputError(f'Cannot read "{name}": it is not a file.', "For a URL, use stream().")
    if isinstance(image, str | os.PathLike) and (kind := _folder_or_video(Path(image))):
        raise InputError(
            f'"{image}" is a {kind}, and not an image.',
            "For a video or a folder, use stream(), or `yolo-rocm detect`.",
        )
    if isinstance(image, _IMAGE_TYPES):
        return image
    if hasattr(image, "read"):
        return _read(image)
    raise wrong_type_error(image)


def source_of(image: GivenImage, name: str, max_pixels: int) -> Source:
    """It holds a copy, because the caller may reuse or close the image before it is decoded."""
    try:
        content = checked(image)
        if isinstance(content, Pillow.Image):
            content = copy_pillow(content, max_pixels, name)
        elif isinstance(content, np.ndarray | bytearray):
            content = content.copy()
        return Source("image", name, content=content)
    except InputError as error:
        return Source("failed", name, error=error)


def _folder_or_video(path: Path) -> str | None:
    """An image is read by its content, so one that is named as a video is neither."""
    with suppress(OSError):
        if path.is_dir():
            return "folder"
        if suffix_of(path.name) in VIDEO_SUFFIXES and path.is_file():
            with path.open("rb") as file:
                return None if looks_like_image(file.read(SIGNATURE_BYTES)) else "video"
    return None


def _read(file: Any) -> bytes:
    """From its position to its end. It is then put back, so that it can also be drawn on."""
    if inspect.iscoroutinefunction(file.read):
        raise InputError(
            f"This {type(file).__name__} must be awaited to be read.",
            "Give `await file.read()`, or the `file` attribute of FastAPI's UploadFile.",
        )
    try:
        if isinstance(file, io.TextIOBase) or isinstance(file.read(0), str):
            raise InputError("The file object is in text mode.", 'Open it with mode "rb".')
        position = _position(file)
        data: bytes = file.read(SIGNATURE_BYTES)
        # The first bytes are enough to refuse a large file of another kind, such as a video.
        if len(data) < SIGNATURE_BYTES or looks_like_image(data):
            data += file.read()
        if position is not None:
            file.seek(position)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the file object: {reason(error)}.", 'Give one that is open in mode "rb".'
        ) from error
    if position and not looks_like_image(data[:SIGNATURE_BYTES]):
        raise InputError(
            f"The file object is at byte {position:,}, and no image starts there.",
            "If it has just been read or written, call its seek(0) first.",
        )
    if position is None and not data:
        raise InputError(
            "The file object is empty, or has already been read.",
            "It cannot be rewound, so read it once and give its bytes.",
        )
    return data


def _position(file: Any) -> int | None:
    """None for a file object that cannot seek, such as a pipe or an HTTP response."""
    with suppress(AttributeError, OSError):
        return int(file.tell()) if file.seekable() else None
    return None
