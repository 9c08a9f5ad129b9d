"""Tone-maps HLG and PQ video (ITU-R BT.2100) to the BT.709 pictures that models are trained on.

FFmpeg's own conversion clips highlights, and takes a second to set up on every decoding thread.
"""

from functools import cache

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from yolo_rocm.inputs.colour import FROM_DISPLAY_P3
from yolo_rocm.types import Array, Image

HDR_TRANSFERS = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)

_WHITE_NITS = 203  # BT.2408's reference white.
_HLG_PEAK_NITS = 1000
_KNEE = 0.7
"""Light up to this share of white is kept, and all that is brighter is compressed above it."""
_SDR_GAMMA = 2.4
_LINEAR_WHITE = 65535
_STRIP_ROWS = 16
# In RGB order. An HDR stream that names no primaries has BT.2020's.
_FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_TO_BT709: dict[int, list[list[float]]] = {
    ColorPrimaries.BT709: [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    ColorPrimaries.SMPTE432: FROM_DISPLAY_P3,
}


def tone_map(frame: av.VideoFrame, reformatter: VideoReformatter, width: int, height: int) -> Image:
    signal: Array = reformatter.reformat(frame, width, height, "gbrp10le", threads=1).to_ndarray()
    to_linear, pixels = _to_linear(frame.color_trc), np.empty(signal.shape, np.uint8)
    to_bgr = np.array(_TO_BT709.get(frame.color_primaries, _FROM_BT2020), np.float32)[::-1]
    for top in range(0, height, _STRIP_ROWS):  # `take` copies its indices to 64 bits.
        rows = slice(top, top + _STRIP_ROWS)
        linear: Array = cv2.transform(to_linear.take(signal[rows], mode="clip"), to_bgr)
        _to_sdr().take(linear, mode="clip", out=pixels[rows])
    return pixels


@cache
def _to_linear(transfer: int) -> Array:
    """The tone-mapped light of each 10-bit code."""
    signal = np.linspace(0, 1, 1024)
    nits = _pq_nits(signal) if transfer == ColorTrc.SMPTE2084 else _hlg_nits(signal)
    light = nits / _WHITE_NITS
    excess = np.maximum(light - _KNEE, 0)
    light = np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return np.asarray((light * _LINEAR_WHITE).round(), np.uint16)


@cache
def _to_sdr() -> Array:
    signal = np.linspace(0, 1, _LINEAR_WHITE + 1) ** (1 / _SDR_GAMMA)
    return np.asarray((signal * 255).round(), np.uint8)


def _hlg_nits(signal: Array) -> Array:
    """BT.2100 applies the 1.2 gamma to luminance. Applied to each channel, it fits in a table."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.asarray(_HLG_PEAK_NITS * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2)


def _pq_nits(signal: Array) -> Array:
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return np.asarray(10_000 * ratio ** (1 / 0.1593017578125))
