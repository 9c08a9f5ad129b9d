"""The fastest that a CPU could run a model: its multiply-adds over the CPU's peak rate.

The multiply-adds are those of the whole ONNX graph at each input's size, so they include the box
branches that we skip. Decoding is left out. The peak is the best rate of a chain of 1x1
convolutions that fits in the cache, on the same engine and in the same precision, with every core
busy. On a Xeon in fp32 that is about 85% of the rate of bare multiply-adds, so our share of the
limit is overstated by that much.
"""

import math
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from yolo_rocm.engines.session import Engine, Graph, Session
from yolo_rocm.models.graph.builder import inferred_shapes
from yolo_rocm.system.files import sha256
from yolo_rocm.types import Size

UNCOUNTED = {"ConvInteger", "ConvTranspose", "Einsum", "Gemm", "MatMul", "QLinearConv"}
PEAK_SHAPES = ((128, 24), (256, 12), (256, 24), (512, 12))
"""Channels and side. Each fits a core's cache, and which is fastest depends on the CPU."""
PEAK_LAYERS, PEAK_TRIALS, PEAK_SECONDS = 48, 10, 0.05


def multiply_adds(model: onnx.ModelProto, size: Size) -> int:
    """For one image of this size, in a network of convolutions, whose work follows the area."""
    if others := UNCOUNTED & {node.op_type for node in model.graph.node}:
        raise ValueError(f"Only convolutions are counted, and this graph has {sorted(others)}.")
    shapes = inferred_shapes(model) | {t.name: tuple(t.dims) for t in model.graph.initializer}
    total = sum(
        math.prod(shapes[node.output[0]]) * math.prod(shapes[node.input[1]][1:])
        for node in model.graph.node
        if node.op_type == "Conv"
    )
    batch, _, height, width = (d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim)
    return total * math.prod(size) // (batch * height * width)


def convolution_chain(channels: int, side: int, layers: int) -> onnx.ModelProto:
    """The kernels are 1x1, where a library has no padding to skip and no Winograd shortcut."""
    # An orthogonal matrix keeps the values from overflowing or vanishing along the chain.
    matrix = np.linalg.qr(np.random.default_rng(0).standard_normal((channels, channels)))[0]
    weights = numpy_helper.from_array(matrix.astype(np.float32)[..., None, None], "weights")
    nodes = [helper.make_node("Conv", [f"x{n}", "weights"], [f"x{n + 1}"]) for n in range(layers)]
    first, last = (
        helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, (1, channels, side, side))
        for n in (0, layers)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], [weights])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def runs_per_second(sessions: Sequence[Session], seconds: float) -> float:
    """Of all the sessions together, each on a thread of its own."""
    start = time.perf_counter()

    def repeat(session: Session) -> float:
        runs = 0
        while not runs or time.perf_counter() < start + seconds:
            session.run()
            runs += 1
        return runs / (time.perf_counter() - start)

    with ThreadPoolExecutor(len(sessions)) as threads:
        return sum(threads.map(repeat, sessions))


def peak_rate(engine: Engine, precision: str) -> float:
    """The most multiply-adds a second that a CPU engine sustains, with every core busy."""
    rates = []
    for channels, side in PEAK_SHAPES:
        chain, shape = convolution_chain(channels, side, PEAK_LAYERS), (1, channels, side, side)
        with ExitStack() as stack:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "chain.onnx"
            onnx.save(chain, path)
            graph = Graph(path, sha256(path), "x0", shape, precision)
            sessions = [
                stack.enter_context(closing(engine.open(graph, threads=1)))
                for _ in range(engine.cores)
            ]
            for session in sessions:
                session.input[...] = np.random.default_rng(0).standard_normal(shape)
            runs = max(runs_per_second(sessions, PEAK_SECONDS) for _ in range(PEAK_TRIALS))
        rates.append(runs * multiply_adds(chain, (side, side)))
    return max(rates)
