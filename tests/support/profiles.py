"""ICC profiles, written out field by field (ICC.1:2001-04)."""

import io
import struct

from PIL import ImageCms

P3 = [(0.5151, 0.2412, -0.0011), (0.292, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)]
PRO_PHOTO = [(0.7977, 0.288, 0), (0.1352, 0.7119, 0), (0.0313, 0.0001, 0.8249)]
_D50 = 0.9642, 1, 0.8249


def _xyz(values):
    return struct.pack(">3i", *(round(value * 65536) for value in values))


def _curve(gamma):
    return struct.pack(">4s4xIH2x", b"curv", 1, round(gamma * 256))


def profile(primaries, gammas):
    """With no primaries, it is grey."""
    tags = {b"wtpt": b"XYZ \0\0\0\0" + _xyz(_D50)}
    for letter, gamma in zip(b"rgb" if primaries else b"k", gammas, strict=True):
        tags[b"%cTRC" % letter] = _curve(gamma)
    for letter, primary in zip(b"rgb", primaries, strict=False):
        tags[b"%cXYZ" % letter] = b"XYZ \0\0\0\0" + _xyz(primary)
    offset, table = 132 + 12 * len(tags), struct.pack(">I", len(tags))
    for name, data in tags.items():
        table += struct.pack(">4sII", name, offset, len(data))
        offset += len(data)
    space = b"RGB " if primaries else b"GRAY"
    header = struct.pack(
        ">I4xI4s4s4s12x4s28x", offset, 0x02100000, b"mntr", space, b"XYZ ", b"acsp"
    )
    return (header + _xyz(_D50)).ljust(128, b"\0") + table + b"".join(tags.values())


def stored_in(image, data, mode="RGB"):
    """An sRGB picture's values in that profile."""
    target = ImageCms.ImageCmsProfile(io.BytesIO(data))
    return ImageCms.profileToProfile(image, ImageCms.createProfile("sRGB"), target, outputMode=mode)
