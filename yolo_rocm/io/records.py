"""Detections as text lines and JSON objects."""

import re
from typing import Any

from yolo_rocm.types import Detections, Size

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes what would start a new line or drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def text_lines(found: Detections) -> list[str]:
    return [
        f"{left:.1f} {top:.1f} {right:.1f} {bottom:.1f}: {printable(label)} {score:.3f}"
        for (left, top, right, bottom), label, score in zip(
            found.boxes.tolist(), found.labels, found.scores.tolist(), strict=True
        )
    ]


def json_record(source: str, size: Size, found: Detections) -> dict[str, Any]:
    rows = zip(
        found.boxes.astype(float).round(2).tolist(),
        found.scores.astype(float).round(5).tolist(),
        found.class_ids.tolist(),
        found.labels,
        strict=True,
    )
    keys = ("box", "score", "class_id", "label")
    return {
        "source": source,
        "frame": 0,
        "time": None,
        "width": size[1],
        "height": size[0],
        "detections": [dict(zip(keys, row, strict=True)) for row in rows],
    }
