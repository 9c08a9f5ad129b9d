"""Reads an image file, however it was saved, with the decoder that suits it."""

import importlib
import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image as Pillow
from PIL.TiffImagePlugin import ICCPROFILE

from yolo_rocm.errors import InputError, pip_command, reason
from yolo_rocm.inputs.capture_times import exif_time
from yolo_rocm.inputs.colour import coded_profile
from yolo_rocm.inputs.depth import NARROW_SHARE, to_eight_bits, used_range
from yolo_rocm.inputs.jpeg import decode_jpeg
from yolo_rocm.inputs.pages import SeveralPicturesError, later_pictures, seconds_shown
from yolo_rocm.inputs.stills import (
    TURNED,
    UNREADABLE,
    Still,
    checked_array,
    from_pillow,
    load_pillow,
    orientation_of,
    pillow_to_bgr,
    upright,
)
from yolo_rocm.inputs.tiff import TiffLayout, raw_error, tiff_pages
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.system.memory import check_memory, is_out_of_memory, memory_error
from yolo_rocm.types import Image, ImageLike

log = logging.getLogger(__name__)

_PLUGINS = {
    "JPEG": "Jpeg", "PNG": "Png", "WEBP": "WebP", "AVIF": "Avif", "TIFF": "Tiff", "BMP": "Bmp",
    "GIF": "Gif", "PPM": "Ppm", "JPEG2000": "Jpeg2K",
}  # fmt: skip
_HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}
_RAW_STARTS = (b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILMCCD-RAW", b"\0MRM", b"FOVb")
_CANON_RAW = (b"CR\2\0", b"crx ")
_HEADER_BYTES = 4096
SIGNATURE_BYTES = 16
"""At the start of a file, these tell its format."""

# Damaged metadata is common in photos and harmless here.
warnings.filterwarnings("ignore", message=".*(EXIF|Metadata Warning)", module="PIL")


def read_image(
    source: ImageLike, max_pixels: int = ReadingSettings.max_pixels, name: str = ""
) -> Image:
    """Of a file that holds several pictures, the first."""
    try:
        return read_reduced(source, None, max_pixels, name)()
    except SeveralPicturesError as error:
        return next(read_pictures(error.data or source, max_pixels, name))[0]


def looks_like_image(start: bytes) -> bool:
    """From a file's first `SIGNATURE_BYTES`."""
    return _is_heif(start) or _is_raw(start) or _opener(start) is not None


def read_reduced(source: ImageLike, least_side: int | None, max_pixels: int, name: str) -> Still:
    """A JPEG may shrink while its long side stays `least_side`."""
    if isinstance(source, np.ndarray):
        return Still.of(checked_array(source))
    if isinstance(source, str | os.PathLike):
        name = name or os.fspath(source)
    with _reading(subject := _subject(name)):
        if isinstance(source, Pillow.Image):
            _check_size(source.size, max_pixels, subject)
            return replace(from_pillow(source, name), time=exif_time(source))
        with _open(source, subject) as file:
            return _decode(file, least_side, max_pixels, name)


def read_pictures(
    source: ImageLike, max_pixels: int, name: str
) -> Iterator[tuple[Image, float | None]]:
    """Each page of a file, or each frame of an animation with the seconds that it is shown."""
    with _reading(subject := _subject(name)), _open(source, subject) as file:
        if first := next(tiff_pages(file, subject), None):
            opened = _tiff_header(file, name, first)
            for page in tiff_pages(file, subject):
                yield _decode_tiff(file, opened, page, max_pixels, name)(), None
            return
        header = _identify(file, subject)
        has_poster = header.info.get("default_image")  # For viewers that cannot play an APNG.
        for number in chain([0] * (not has_poster), later_pictures(header)):
            try:
                header.seek(number)
            except EOFError:
                if header.format != "GIF":
                    raise
                return
            _check_size(header.size, max_pixels, subject)
            yield from_pillow(header, name)(), seconds_shown(header)


def copy_pillow(image: Pillow.Image, max_pixels: int, name: str) -> Pillow.Image:
    """A copy that no longer needs the image's file."""
    with _reading(subject := _subject(name)):
        _check_size(image.size, max_pixels, subject)
        return load_pillow(image).copy()


def wrong_type_error(given: object) -> InputError:
    return InputError(
        f"Cannot detect in a {type(given).__name__}, as that is not one image.",
        "Give a path, a file's bytes, a binary file object, a BGR array or a PIL image. "
        "To detect in several, give a list of those.",
    )


def holds_several(path: str) -> bool:
    """Whether a file has pages or is animated. One that cannot be read is reported later."""
    with suppress(InputError), _reading(""), _open(path, "") as file:
        pages = list(islice(tiff_pages(file, ""), 2))
        return len(pages) > 1 if pages else bool(later_pictures(_identify(file, "")))
    return False


@contextmanager
def _reading(subject: str) -> Iterator[None]:
    try:
        return (yield)
    except Pillow.DecompressionBombError as error:
        raise InputError(
            f"{subject} is past Pillow's own size limit.", "Raise PIL.Image.MAX_IMAGE_PIXELS."
        ) from error
    except (MemoryError, *UNREADABLE) as error:
        if not is_out_of_memory(error):
            raise InputError(
                f"{subject} is damaged or cut short: {reason(error)}.", "Copy or export it again."
            ) from error
    raise memory_error(subject)  # Outside the handler, whose traceback holds the pixels.


def _subject(name: str) -> str:
    return f'"{name}"' if name else "The input"


def _open(source: object, subject: str) -> IO[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        raise wrong_type_error(source)
    try:
        file = Path(source).open("rb")  # noqa: SIM115 (the caller closes it)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {subject}: {reason(error)}.", "Check the path.") from error
    if file.seekable():
        return file
    with file:
        return io.BytesIO(file.read())


def _decode(file: IO[bytes], least_side: int | None, max_pixels: int, name: str) -> Still:
    subject = _subject(name)
    if _is_raw(file.read(SIGNATURE_BYTES)):
        raise raw_error(subject)
    if pages := list(islice(tiff_pages(file, subject), 2)):
        if len(pages) > 1:
            raise _several_pictures(file, subject)
        opened = _tiff_header(file, name, pages[0])
        time = exif_time(opened) if opened else None
        return replace(_decode_tiff(file, opened, pages[0], max_pixels, name), time=time)
    header = _identify(file, subject)
    _check_size(header.size, max_pixels, subject)
    if later_pictures(header):
        raise _several_pictures(file, subject)
    still = _decode_other(file, header, least_side, name)
    return replace(still, time=time) if (time := exif_time(header)) else still


def _decode_other(
    file: IO[bytes], header: Pillow.Image, least_side: int | None, name: str
) -> Still:
    if header.format in ("AVIF", "HEIF", "PNG") and not header.info.get("icc_profile"):
        file.seek(0)
        header.info["icc_profile"] = coded_profile(file.read(_HEADER_BYTES))
    if header.format not in ("JPEG", "MPO") or header.mode == "CMYK":
        is_deep_colour = _is_deep_colour(header)
        still = from_pillow(header, name)
        if is_deep_colour and _is_narrow(still.pixels):
            return Still.of(upright(_decode_deep(file, name), orientation_of(header)))
        return still
    orientation = orientation_of(header)
    spare = max(header.size) // least_side if least_side else 1
    file.seek(0)
    try:
        pixels = decode_jpeg(data := file.read(), spare)
    except ValueError:
        if header.info.get("progressive"):  # OpenCV reports no memory for its scans as bad data.
            check_memory(9 * header.width * header.height)
        raise
    size = header.size if orientation in TURNED else header.size[::-1]
    still = Still.of(upright(pixels, orientation), header.info.get("icc_profile"))
    return still if still.size == size else replace(still, size=size, encoded=data)


def _several_pictures(file: IO[bytes], subject: str) -> SeveralPicturesError:
    error = SeveralPicturesError(
        f"{subject} has pages or is animated, and one answer would leave pictures out.",
        "Give one of them. The detect command and Detector.stream read them all.",
    )
    error.data = file.getvalue() if isinstance(file, io.BytesIO) else None
    return error


def _tiff_header(file: IO[bytes], name: str, first: TiffLayout) -> Pillow.Image | None:
    with suppress(SyntaxError):
        return _identify(file, _subject(name)) if first.may_suit_pillow else None
    return None


def _decode_tiff(
    file: IO[bytes], header: Pillow.Image | None, tiff: TiffLayout, max_pixels: int, name: str
) -> Still:
    """Both Pillow and OpenCV turn a TIFF upright."""
    _check_size((tiff.width, tiff.height), max_pixels, _subject(name))
    try:
        if header is not None:
            header.seek(tiff.number)
            if ICCPROFILE not in getattr(header, "tag_v2", ()):  # Pillow keeps an earlier page's.
                header.info.pop("icc_profile", None)
    except SyntaxError:
        header = None
    if header is not None and tiff.may_suit_pillow:
        if tiff.is_grey and tiff.bands > 2:
            log.warning("%s has %d bands, and only the first is used.", _subject(name), tiff.bands)
        still = from_pillow(header, name)
        if not (tiff.bits > 8 and header.mode.startswith("RGB") and _is_narrow(still.pixels)):
            return still
    if not tiff.suits_opencv:
        raise tiff.refusal(_subject(name))
    return Still.of(_decode_deep(file, name, tiff.has_alpha, tiff.number))


def _is_deep_colour(header: Pillow.Image) -> bool:
    """Whether Pillow will cut a PNG's or PPM's 16 bits to 8. Ask before it is loaded."""
    packings = [tile.args for tile in getattr(header, "tile", ())]
    return any(p in ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65535)) for p in packings)


def _is_narrow(pixels: Image) -> bool:
    low, high = used_range(pixels)
    return high - low < NARROW_SHARE * 255


def _decode_deep(file: IO[bytes], name: str, may_have_alpha: bool = True, page: int = 0) -> Image:
    file.seek(0)
    data = np.frombuffer(file.read(), np.uint8)
    if not (pages := cv2.imdecodemulti(data, cv2.IMREAD_UNCHANGED, range=(page, page + 1))[1]):
        raise ValueError("its pixels cannot be decoded")
    samples = pages[0]
    if samples.ndim == 2:
        return checked_array(to_eight_bits(samples, name))
    pixels = to_eight_bits(samples[..., :3], name)
    if samples.shape[2] == 3 or not may_have_alpha:
        return pixels
    alpha = samples[..., 3]
    opacity = alpha // 256 if alpha.dtype == np.uint16 else to_eight_bits(alpha, name)
    rgba = np.dstack([pixels[..., ::-1], opacity.astype(np.uint8)])
    return pillow_to_bgr(Pillow.fromarray(rgba))


def _identify(file: IO[bytes], subject: str) -> Pillow.Image:
    """Reads the header alone. `Image.open` would apply Pillow's global limit instead of ours."""
    file.seek(0)
    prefix = file.read(SIGNATURE_BYTES)
    if not prefix:
        raise InputError(f"{subject} is empty.", "Copy or export it again.")
    if opener := _opener(prefix):
        file.seek(0)
        try:
            return opener(file, "")
        except SyntaxError as error:
            if "12-bit" in str(error):
                raise InputError(
                    f"{subject} is a 12-bit JPEG, which cannot be read.",
                    "Export it as PNG or TIFF.",
                ) from error
            if not _is_heif(prefix):  # AVIF and HEIC share some brands.
                raise
    if _is_heif(prefix):
        return _open_heif(file, subject)
    raise InputError(
        f"{subject} is not an image.", "Give a JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP or GIF file."
    )


def _opener(prefix: bytes) -> Callable[[IO[bytes], str], Pillow.Image] | None:
    for name, plugin in _PLUGINS.items():
        if name not in Pillow.OPEN:
            importlib.import_module(f"PIL.{plugin}ImagePlugin")
        opener, accepts = Pillow.OPEN[name]
        if accepts and accepts(prefix) is True:
            return opener
    return None


def _is_raw(prefix: bytes) -> bool:
    """Other kinds start as any TIFF does."""
    return prefix.startswith(_RAW_STARTS) or prefix[8:12] in _CANON_RAW


def _is_heif(prefix: bytes) -> bool:
    return prefix[4:8] == b"ftyp" and prefix[8:12] in _HEIF_BRANDS


def _open_heif(file: IO[bytes], subject: str) -> Pillow.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise InputError(
            f"{subject} is a HEIC image, which needs the extra yolo-rocm[heic].",
            f"Install it with: {pip_command('install', 'pillow-heif')}",
        ) from error
    file.seek(0)
    return HeifImageFile(file, "")  # type: ignore[no-untyped-call]


def _check_size(size: tuple[int, int], max_pixels: int, subject: str) -> None:
    width, height = size
    if not 0 < width * height <= max_pixels:
        raise InputError(
            f"{subject} is {width}x{height}, and the limit is {max_pixels:,} pixels.",
            "Raise --max-pixels if you trust the file and have the memory.",
        )
