"""YOLO object detection on AMD GPUs through MIGraphX, and on the CPU anywhere else.

The names exported here are the whole public interface. Submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yolo_rocm.detector import Detector
    from yolo_rocm.errors import InputError, YoloRocmError
    from yolo_rocm.outputs.picture import draw
    from yolo_rocm.ray.batch import BatchDetector
    from yolo_rocm.types import Detections, Frame, Result
    from yolo_rocm.vision.analytics import Analytics, Event
    from yolo_rocm.vision.track import Tracker

__version__ = "0.2.0"
__all__ = [
    "Analytics",
    "BatchDetector",
    "Detections",
    "Detector",
    "Event",
    "Frame",
    "InputError",
    "Result",
    "Tracker",
    "YoloRocmError",
    "draw",
]

_MODULES = {
    "Analytics": "vision.analytics",
    "BatchDetector": "ray.batch",
    "Detections": "types",
    "Detector": "detector",
    "Event": "vision.analytics",
    "Frame": "types",
    "InputError": "errors",
    "Result": "types",
    "Tracker": "vision.track",
    "YoloRocmError": "errors",
    "draw": "outputs.picture",
}

if not TYPE_CHECKING:  # Else type checkers would accept any name.

    def __getattr__(name: str) -> object:
        """Imports on first use, so that the command can handle Ctrl-C before anything slow."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
