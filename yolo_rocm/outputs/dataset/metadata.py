"""Copies a JPEG or a PNG with only the parts that decoding its pixels needs."""

import re
from collections.abc import Iterator

JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"

_SCAN, _END, _APP0, _APP14 = 0xDA, 0xD9, 0xE0, 0xEE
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
    if data.startswith(JPEG_START):
        return b"".join(_jpeg_parts(data))
    return PNG_START + b"".join(chunk for kind, chunk in png_chunks(data) if kind in _PIXEL_CHUNKS)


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


def _jpeg_parts(data: bytes) -> Iterator[bytes]:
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
        if marker in _CODING:
            yield data[start:position]
        elif marker == _APP0 and body.startswith(b"JFIF\0") and len(body) >= 14:
            yield _JFIF
        elif marker == _APP14 and body.startswith(b"Adobe") and len(body) >= 12:
            yield _ADOBE + body[11:12]
    raise ValueError("the JPEG has no end")
