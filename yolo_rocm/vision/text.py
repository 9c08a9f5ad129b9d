"""Renders a line of text, in any script, as a coverage mask."""

import logging
import subprocess
from contextlib import suppress
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolo_rocm.types import Array

log = logging.getLogger(__name__)

_LINE_HEIGHT = 1.3
_BASELINE = 1.0


@lru_cache(maxsize=2048)
def text_mask(text: str, font_pixels: int) -> Array:
    """uint8 coverage. All masks of one font size share their height and baseline."""
    if text.isascii():
        return _with_pillow(text, font_pixels, ImageFont.load_default(font_pixels))
    if path := _system_font_for(text):
        return _with_pillow(text, font_pixels, ImageFont.truetype(path, font_pixels))
    if hasattr(cv2, "FontFace") and (mask := _with_opencv(text, font_pixels)) is not None:
        return mask
    log.warning('No installed font can draw "%s". Install fontconfig and the Noto fonts.', text)
    return _with_pillow(text, font_pixels, ImageFont.load_default(font_pixels))


def _with_pillow(
    text: str, font_pixels: int, font: ImageFont.FreeTypeFont | ImageFont.ImageFont
) -> Array:
    mask = Image.new("L", (int(font.getlength(text)) + 1, round(font_pixels * _LINE_HEIGHT)))
    ImageDraw.Draw(mask).text((0, font_pixels * _BASELINE), text, 255, font, anchor="ls")
    return np.asarray(mask)


def _with_opencv(text: str, font_pixels: int) -> Array | None:
    """OpenCV 5 embeds a font with accents and Cyrillic, for containers that have no fonts."""
    font = cv2.FontFace("uni")

    def render(characters: str) -> Array:
        height = round(font_pixels * _LINE_HEIGHT)
        mask = np.zeros((height, 2 * font_pixels * len(characters)), np.uint8)
        origin = (0, round(font_pixels * _BASELINE))
        (end, _), _ = cv2.putText(mask, characters, origin, (255,), font, font_pixels)
        return mask[:, : end + 1]

    missing_glyph = render("?")
    if any(np.array_equal(render(c), missing_glyph) for c in set(text) if not c.isascii()):
        return None
    return render(text)


@lru_cache(maxsize=2048)
def _system_font_for(text: str) -> str | None:
    charset = " ".join(f"{ord(character):x}" for character in set(text))
    command = ["fc-list", "--format=%{file}\n", f":charset={charset}:scalable=true:color=false"]
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
        # The shortest name is the regular cut of a family: DejaVuSans, not DejaVuSans-Bold.
        return min(
            listing.stdout.splitlines(),
            key=lambda path: ("Sans" not in path, len(path.rpartition("/")[2]), path),
            default=None,
        )
    return None
