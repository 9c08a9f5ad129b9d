"""Splits a packet of H.264 or HEVC into its NAL units."""

from collections.abc import Iterator

_START_CODE = b"\0\0\1"


def nal_units(data: bytes, codec: str, extradata: bytes | None) -> Iterator[bytes]:
    """In MP4 and Matroska a length comes before each, and elsewhere a start code."""
    if not extradata or extradata[0] != 1:
        yield from (unit.rstrip(b"\0") for unit in data.split(_START_CODE)[1:])
        return
    position = 4 if codec == "h264" else 21
    width, start = int.from_bytes(extradata[position : position + 1]) % 4 + 1, 0
    while (end := start + width + int.from_bytes(data[start : start + width])) <= len(data):
        yield data[start + width : end]
        start = end


def slice_bytes(data: bytes, codec: str, extradata: bytes | None) -> int:
    """What codes the picture, without filler, parameter sets and SEI. 0 if it is garbled."""
    units = filter(None, nal_units(data, codec, extradata))
    if codec == "h264":
        return sum(len(unit) for unit in units if unit[0] & 0x9F in (1, 5))
    return sum(len(unit) for unit in units if unit[0] >> 1 < 32)
