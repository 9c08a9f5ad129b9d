"""Brings images with more than 8 bits, or with floats, to 8 bits."""

import logging
import math
from pathlib import Path

import numpy as np

from yolo_rocm.types import Array

log = logging.getLogger(__name__)

NARROW_SHARE = 0.25
"""An image that uses less of its scale than this is stretched."""
_OUTLIER_PERCENT = 0.1
"""Hot and dead pixels, which must not decide the range."""
_NO_DATA = -9999
"""Maps and mosaics fill their borders with this or less, or with 0."""
_FEW_LEVELS = 32
_BRIGHT = 0.75 * 65535
_MOST_SAMPLES = 250_000
_STRIP_SAMPLES = 4_000_000
_notified_folders: set[Path | None] = set()


def to_eight_bits(samples: Array, name: str) -> Array:
    """Pillow's own conversion clips grey at 255, and keeps only the high byte of colour."""
    is_float = samples.dtype.kind == "f"
    finite = np.isfinite(samples) if is_float else True
    brightest = float(samples.max(initial=0, where=finite))
    # Cameras often store 10 to 14 bits in 16, and floats run to 1 or to 255.
    white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if brightest < 2**bits), brightest)
    black, (low, high) = 0.0, used_range(samples)
    is_narrow = high - low < NARROW_SHARE * white
    is_signed = low < -NARROW_SHARE * high  # Clipping at 0 would lose much of it.
    if low < high and (is_narrow or is_signed):
        black, white = low, high
    if black or white not in (1, 255, 65535):
        _notify(name, black, white)
    pixels = np.empty(samples.shape, np.uint8)
    rows = max(1, _STRIP_SAMPLES // samples[0].size)
    for top in range(0, len(samples), rows):
        strip = samples[top : top + rows].astype(np.float64)
        strip = np.nan_to_num(strip, nan=black, posinf=black, neginf=black).clip(black, white)
        pixels[top : top + rows] = ((strip - black) * (255 / (white - black))).round()
    return pixels


def used_range(samples: Array) -> tuple[float, float]:
    """The darkest and brightest values, apart from outliers and borders."""
    step = math.ceil(math.sqrt(samples.size / _MOST_SAMPLES))
    values = samples[::step, ::step].astype(np.float64)
    values = values[np.isfinite(values) & (values > _NO_DATA)]
    filled = values[values != 0]
    # In colour, in a drawing and beside bright values, 0 is black and not a border.
    may_be_border = samples.ndim == 2 and len(np.unique(filled)) > _FEW_LEVELS
    if may_be_border and np.percentile(filled, 100 - _OUTLIER_PERCENT) < _BRIGHT:
        values = filled
    if not values.size:
        return 0, 0
    low, high = np.percentile(values, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT])
    return float(low), float(high)


def _notify(name: str, black: float, white: float) -> None:
    """Once for a folder, which may hold thousands of frames from one camera."""
    folder = Path(name).absolute().parent if name else None
    if folder not in _notified_folders:
        _notified_folders.add(folder)
        log.warning(
            "%s uses a narrow range, so its values from %g to %g are stretched to full contrast. "
            "Others like it are stretched too.",
            *(f'"{name}"' if name else "A picture", black, white),
        )
