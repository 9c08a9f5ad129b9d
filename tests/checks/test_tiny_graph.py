from pathlib import Path

import onnx
import pytest

from yolo_rocm.checks.engines import fault_of, tiny_graph
from yolo_rocm.engines.onnxruntime import CpuEngine
from yolo_rocm.models.inspect import examine
from yolo_rocm.models.rewrite import Recipe, rewrite

# MIGraphX folds these away, or makes them views that need no kernel.
NO_KERNEL = {"Constant", "Shape", "Gather", "Slice", "Div", "Unsqueeze"}


def operators(model):
    return {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("name", ["yolov8n", "yolo11n-320", "yolo26n-end2end"])
def test_it_has_a_real_models_operators(data, name):
    path = data / f"models/{name}.onnx"
    info = examine(path)
    real = rewrite(onnx.load(path), info, Recipe(info.size, half="fp16"))
    assert operators(real) - NO_KERNEL - operators(tiny_graph(half=True)) == set()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_sound_engine_passes(precision):
    engine = CpuEngine()
    engine.default_precision = precision
    assert fault_of(engine, Path()) is None


@pytest.mark.parametrize("operator", ["MaxPool", "Softmax", "Sigmoid"])
def test_an_engine_that_gets_one_operator_wrong_fails(operator):
    mistakes = {"MaxPool": "AveragePool", "Softmax": "Hardmax", "Sigmoid": "Tanh"}

    class Faulty(CpuEngine):
        def open(self, graph, threads=0):
            model = onnx.load(graph.path)
            node = next(node for node in model.graph.node if node.op_type == operator)
            node.op_type = mistakes[operator]
            onnx.save(model, graph.path)
            return super().open(graph, threads)

    assert "are off by" in fault_of(Faulty(), Path())
