"""A network for the search, and a way to store a winner without one."""

import numpy as np

from tests.support import graphs
from yolo_rocm.engines.migraphx.engine import MigraphxEngine
from yolo_rocm.models.graph.builder import floats
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.models.tuning import tuning_file
from yolo_rocm.settings.model import ModelSettings


def three_convolutions(side=32):
    """It has a v8 network's output for the plain path, and compiles in a second or two."""
    model, builder = graphs.empty_model((1, 3, side, side), names=graphs.NAMES)
    random, levels = np.random.default_rng(0), []
    for stride in (8, 16, 32):
        weights = floats(random.normal(0, 1 / stride, (7, 3, stride, stride)))
        level = builder.op("Conv", "images", weights, strides=[stride, stride])
        levels.append(builder.reshape(level, 1, 7, -1))
    shares = builder.op("Sigmoid", builder.op("Concat", *levels, axis=2))
    builder.op("Mul", shares, floats([[side]] * 4 + [[1]] * 3), name="output0")
    return model


def store(model, *wins, **settings):
    """Returns the file's path."""
    file = tuning_file(MigraphxEngine(0), OnnxFile(model), ModelSettings(**settings))
    file.store(wins, chose_precision=True)
    return file.path
