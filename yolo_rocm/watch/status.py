"""What the cameras show at the moment, for MQTT and the page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from yolo_rocm.settings.regions import Region
from yolo_rocm.types import Size

Record = dict[str, Any]
"""An event as it is logged and sent."""


@dataclass(frozen=True)
class CameraStatus:
    name: str
    labels: tuple[str, ...]
    """The classes that it looks for."""
    regions: tuple[Region, ...]
    problem: str | None
    """Why it is unavailable: the camera or the GPU. None while it works."""
    size: Size | None = None
    frames_per_second: float = 0.0
    occupancy: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """By zone and label. The zone "" is the whole picture. Empty while there is a problem."""
    totals: Mapping[tuple[str, str, str], int] = field(default_factory=dict)
    """Today's, by line or zone, label and way: in, out, enter or exit, or appear under ""."""
    problem_since: float | None = None
    """When it last worked, or else when `watch` started, in seconds since 1970."""
