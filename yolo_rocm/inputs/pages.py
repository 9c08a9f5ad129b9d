"""Tells which pictures in an image file are its own: not thumbnails, depth maps or previews."""

from PIL import Image as Pillow

from yolo_rocm.errors import InputError

_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_MP_ENTRIES = 0xB002
_SHORTEST_DELAY_MS = 10
_USUAL_DELAY_MS = 100


class SeveralPicturesError(InputError):
    """Raised in place of a file's first picture. `stream` answers it by reading them all."""

    data: bytes | None = None
    """The file, if it has no path to be read from again."""


def later_pictures(header: Pillow.Image) -> range | list[int]:
    """The numbers after 0 that Pillow can seek to. It is for every format but TIFF."""
    if header.format == "MPO":  # Phones put previews, gain maps and depth maps there too.
        kinds = [entry["Attribute"]["MPType"] for entry in header.mpinfo[_MP_ENTRIES]]  # type: ignore[attr-defined]
        return [n for n, kind in enumerate(kinds) if n and kind.startswith("Multi-Frame")]
    if header.format == "GIF":  # It has no count, so the reader goes on until the file ends.
        return range(1, 2**31 if header.is_animated else 1)  # type: ignore[attr-defined]
    return range(1, getattr(header, "n_frames", 1))


def seconds_shown(picture: Pillow.Image) -> float | None:
    """Of a loaded frame, and None for a page. As in browsers, no delay means 0.1 s."""
    if picture.format not in _ANIMATED_FORMATS:
        return None
    delay = picture.info.get("duration") or 0
    return float(delay if delay > _SHORTEST_DELAY_MS else _USUAL_DELAY_MS) / 1000
