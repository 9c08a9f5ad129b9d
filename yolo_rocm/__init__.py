"""YOLO object detection on AMD GPUs through MIGraphX, and on the CPU anywhere else.

The names exported here are the whole public interface. Submodules are internal.
"""

from yolo_rocm.detector import Detector
from yolo_rocm.errors import InputError, YoloRocmError
from yolo_rocm.ray.batch import BatchDetector
from yolo_rocm.types import Detections, Frame, Result

__version__ = "0.1.0"
__all__ = [
    "BatchDetector",
    "Detections",
    "Detector",
    "Frame",
    "InputError",
    "Result",
    "YoloRocmError",
]
