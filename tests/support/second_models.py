"""Small second models whose right answers are known."""

import numpy as np

from tests.support import graphs
from yolo_rocm.models.graph.builder import floats, ints

SHADES = ("dark", "bright")
ULTRALYTICS = {"task": "classify", "imgsz": "[32, 32]"}


def classifier(name="shade.onnx", names=SHADES, batch="batch", softmax=True, poison=False, **tags):
    """ "bright" if the best channel's mean is above 0.95. A `poison`ed one gives NaN for blue."""
    model, builder = graphs.empty_model((batch, 3, 32, 32), names=names, **tags)
    op = builder.op
    smooth = op("Conv", "images", floats(np.eye(3)[:, :, None, None] * np.ones((32, 32)) / 1024))
    means = op("Flatten", smooth)
    level = op("Sub", op("ReduceMax", means, axes=[1]), floats(0.95))
    if poison:
        blue = op("Sub", floats(0.7), op("Slice", means, ints(2), ints(3), ints(1)))
        level = op("Add", level, op("Mul", op("Sqrt", blue), floats(1e-6)))
    logits = op("MatMul", level, floats([[-30, 30]]))
    op("Softmax" if softmax else "Identity", logits, name="output0")
    return graphs.save(model, name)


def recogniser(name="ocr.onnx", steps_first=False, **tags):
    """Reads each 40 columns as r, g or b by their colour, or as the blank if they are grey."""
    model, builder = graphs.empty_model(("batch", 3, 48, 320), **tags)
    op, from_bgr = builder.op, np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 0, 0]])
    weights = floats(20 * from_bgr[:, :, None, None] * np.ones((48, 40)) / (48 * 40))
    steps = op("Conv", "images", weights, floats([5, 0, 0, 0, -9]), strides=[48, 40])
    table = op(
        "Transpose", builder.reshape(steps, 0, 5, 8), perm=[2, 0, 1] if steps_first else [0, 2, 1]
    )
    op("Softmax", table, axis=2, name="output0")
    return graphs.save(model, name)


def part_finder(name="parts.onnx"):
    """Finds a "plate" where a quarter of its input is green."""
    return graphs.save(graphs.square_finder((64, 64), names=("r", "plate", "b")), name)
