from pathlib import Path

import onnx
import pytest

from conformance.host_ops import host_ops, instructions
from yolo_rocm.engines.migraphx.compiler import compile_graph
from yolo_rocm.engines.migraphx.hip import HipDevice
from yolo_rocm.engines.session import Graph
from yolo_rocm.errors import DeviceError

pytestmark = pytest.mark.migraphx

SCORES = """
    turned = Transpose<perm = [0, 2, 1]>(boxes)
    scores = Sigmoid(turned)
"""
SUPPRESSION = """
    limit = Constant<value = int64[1] {2}>()
    kept = NonMaxSuppression(boxes, scores, limit)
"""


def ops_left_on_host(output, nodes):
    try:
        HipDevice(0)
    except DeviceError as error:
        pytest.skip(error.message)
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    text = f"{header} tiny (float[1, 8, 4] boxes) => ({output}) {{ {nodes} }}"
    onnx.save(onnx.parser.parse_model(text), "tiny.onnx")
    graph = Graph(Path("tiny.onnx"), "digest", "boxes", (1, 8, 4))
    compile_graph(graph, 0, Path("tiny.mxr"), "Compiling")
    return host_ops(instructions(Path("tiny.mxr")))


def test_a_graph_that_lowers_leaves_nothing():
    assert ops_left_on_host("float[1, 4, 8] scores", SCORES) == {}


def test_non_max_suppression_and_its_copies_are_found():
    left = ops_left_on_host("int64[N, 3] kept", SCORES + SUPPRESSION)
    assert {"nonmaxsuppression", "hip::copy_from_gpu"} <= set(left)
