"""Video frames as a scaling decoder gives them, and a way to detect in them."""

from yolo_rocm.models.spec import Plan
from yolo_rocm.runtime.executor import ThreadExecutor
from yolo_rocm.types import Frame
from yolo_rocm.vision.yuv import to_nv12


def nv12_frame(image, matrix="bt709", is_full_range=False):
    """`image` is the reduced picture of a frame twice its size."""
    height, width = image.shape[:2]
    picture = to_nv12(image, matrix, is_full_range)
    return Frame("camera", 0, 0.0, 2 * width, 2 * height, 0, lambda: None, _reduced=picture)


def frame_detector(detector, stack, batch):
    """A function from frames to their detections. `stack` closes its sessions."""
    executor = ThreadExecutor(detector.model)
    stack.callback(executor.close)
    plan = Plan(detector.model.spec.size, batch)
    return lambda frames: [r.detections for r in executor.detect(plan, frames, detector.settings)]
