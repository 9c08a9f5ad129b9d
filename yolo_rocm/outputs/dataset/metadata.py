"""Copies a JPEG or a PNG with only the parts that decoding its pixels needs."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from yolo_rocm.inputs.colour import changes_colours

JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"

_SCAN, _END, _APP0, _APP2, _APP14 = 0xDA, 0xD9, 0xE0, 0xE2, 0xEE
_ICC = b"ICC_PROFILE\0"
_CODING = {*range(0xC0, 0xD0), _SCAN, 0xDB, 0xDC, 0xDD} - {0xC8}
"""Frame and scan headers, coding and quantisation tables, the line count and restart interval."""
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
"""Not a stuffed byte, padding or a restart marker, which lie within a scan's data."""
# These two say whether the samples are RGB or YCbCr, so each is replaced by an empty one.
_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_PIXEL_CHUNKS = (b"IHDR", b"IDAT", b"IEND")


def without_metadata(data: bytes) -> bytes:
    """For a JPEG, or a PNG with no palette or transparency. Raises ValueError if it has no end."""
    is_jpeg = data.startswith(JPEG_START)
    has_profile = (_ICC if is_jpeg else b"iCCP") in data and _needs_profile(data, is_jpeg)
    if is_jpeg:
        return b"".join(_jpeg_parts(data, has_profile))
    kinds = _PIXEL_CHUNKS + (b"iCCP",) * has_profile
    return PNG_START + b"".join(chunk for kind, chunk in png_chunks(data) if kind in kinds)


def _needs_profile(data: bytes, is_jpeg: bool) -> bool:
    """Without a profile that is not sRGB, the pixels would mean other colours."""
    with suppress(OSError, SyntaxError):
        header = (JpegImageFile if is_jpeg else PngImageFile)(io.BytesIO(data))
        return changes_colours(header.info.get("icc_profile"))
    return False


def png_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The type and all the bytes of each chunk, up to the end chunk."""
    start = len(PNG_START)
    while start + 12 <= len(data):
        kind, end = (
            data[start + 4 : start + 8],
            start + 12 + int.from_bytes(data[start : start + 4]),
        )
        if kind == b"IEND":
            yield kind, b"\0\0\0\0IEND\xaeB`\x82"
            return
        yield kind, data[start:end]
        start = end
    raise ValueError("the PNG has no end")


def _jpeg_parts(data: bytes, with_profile: bool) -> Iterator[bytes]:
    """Up to the first picture's end. Phones put more pictures, or a video, after it."""
    yield JPEG_START
    position, is_in_scan = len(JPEG_START), False
    while found := _MARKER.search(data, position):
        start, marker = found.start(), found[0][1]
        if is_in_scan:
            yield data[position:start]
        if marker == _END:
            yield found[0]
            return
        if found[0] == JPEG_START:  # The next picture, so this one has no end.
            break
        position = found.end() + max(2, int.from_bytes(data[start + 2 : start + 4]))
        body, is_in_scan = data[start + 4 : position], marker == _SCAN
        if marker in _CODING or (with_profile and marker == _APP2 and body.startswith(_ICC)):
            yield data[start:position]
        elif marker == _APP0 and body.startswith(b"JFIF\0") and len(body) >= 14:
            yield _JFIF
        elif marker == _APP14 and body.startswith(b"Adobe") and len(body) >= 12:
            yield _ADOBE + body[11:12]
    raise ValueError("the JPEG has no end")
