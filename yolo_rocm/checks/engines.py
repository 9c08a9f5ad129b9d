"""Tries an engine in a child process, where a hang or an abort is an outcome like any other.

The graph for this is a miniature YOLO with a real one's operators, rewritten as a real one is. An
install can lack the kernels for a single operator, so a simpler graph would pass where a model
fails. The right answer comes from ONNX's evaluator, which is written in NumPy.
"""

import hashlib
import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from yolo_rocm import child
from yolo_rocm.engines.devices import open_engine
from yolo_rocm.engines.migraphx.engine import MigraphxEngine, installed_release
from yolo_rocm.engines.migraphx.locate import loaded_libraries
from yolo_rocm.engines.session import Engine, Graph
from yolo_rocm.errors import DeviceError, YoloRocmError
from yolo_rocm.models.agreement import disagreements
from yolo_rocm.models.info import Head, ModelInfo
from yolo_rocm.progress import Tick
from yolo_rocm.types import Array
from yolo_rocm.vision.sample_image import sample_image

if TYPE_CHECKING:
    import onnx


Value = TypeVar("Value")

_PACKAGES = {"torch": "torch", "vulkan": "onnxruntime_ep_webgpu", "openvino": "openvino"}
_ROCM_LIBRARIES = r"lib(migraphx(_c|_gpu)?|amdhip64|hsa-runtime64|MIOpen|rocblas|hipblaslt)\.so"

_SIZE = (32, 32)
_CHANNELS, _CLASSES, _BINS = 8, 4, 4
_INFO = ModelInfo(
    family_name="v8",
    class_count=_CLASSES,
    names=None,
    licence=None,
    precision="fp32",
    input_name="images",
    input_dtype="float32",
    input_shape=(1, 3, *_SIZE),
    dynamic_size=False,
    dynamic_batch=False,
    needs_copy=False,
    head=Head((4,), {"box": ("box",), "class": ("class",)}, tuple(range(_BINS))),
)


@dataclass(frozen=True)
class Trial:
    device: str
    status: str
    """One of "ok", "unavailable", "wrong", "failed", "hung" and "aborted"."""
    detail: str
    hint: str = ""
    precision: str | None = None
    migraphx_version: str | None = None
    libraries: list[str] = field(default_factory=list)
    """ROCm's, as the engine really loaded them."""


def is_installed(device: str) -> bool:
    """False only for an engine whose Python package is missing."""
    package = _PACKAGES.get(device.partition(":")[0])
    return package is None or find_spec(package) is not None


def try_in_child(
    device: str, work: Callable[[], Value], seconds: float, tick: Tick = lambda _: None
) -> Value | Trial:
    """What the picklable `work` returns, or a Trial that says why it returned nothing."""
    if not is_installed(device):
        return Trial(device, "unavailable", "It is not installed.")
    deadline = time.monotonic() + seconds

    def watch(_: int) -> None:
        tick(0)
        if time.monotonic() > deadline:
            raise TimeoutError

    try:
        outcome = child.call("trial", work, watch)
    except TimeoutError:
        return Trial(device, "hung", f"It gave no answer in {seconds:g} s.")
    if not outcome.returned:
        status, line = outcome.status, outcome.last_error_line[:400].rstrip(".")
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Trial(device, "aborted", f"Its process died ({cause}){': ' * bool(line)}{line}.")
    if isinstance(error := outcome.value, YoloRocmError):
        return Trial(device, "failed", error.message, error.hint)
    return cast("Value", outcome.value)


def try_engine(device: str, seconds: float) -> Trial:
    return try_in_child(device, partial(_trial, device), seconds)


def _trial(device: str) -> Trial:
    try:
        engine = open_engine(device, conserve_cpu=False, automatic=True)
    except DeviceError as error:
        return Trial(device, "unavailable", error.message, error.hint)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["YOLO_ROCM_CACHE"] = folder  # A cached program would not try the compiler.
        status, detail, hint = "ok", engine.description, ""
        try:
            if fault := fault_of(engine, Path(folder)):
                status, detail = "wrong", f"Its answer to the built-in graph is wrong: {fault}."
        except YoloRocmError as error:
            status, detail, hint = "failed", error.message, error.hint
    is_migraphx = isinstance(engine, MigraphxEngine)
    version = installed_release().migraphx_version if is_migraphx else None
    libraries = [str(path) for path in loaded_libraries(_ROCM_LIBRARIES)]
    return Trial(device, status, detail, hint, engine.default_precision, version, libraries)


def fault_of(engine: Engine, folder: Path) -> str | None:
    """What is wrong with the engine's answer in its default precision, if anything."""
    from onnx.reference import ReferenceEvaluator

    precision, exact = engine.default_precision, tiny_graph()
    content = tiny_graph(half=precision == "fp16").SerializeToString()
    path = folder / "tiny.onnx"
    path.write_bytes(content)
    name, pixels = exact.graph.input[0].name, sample_image(_SIZE)[None]
    expected = cast("list[Array]", ReferenceEvaluator(exact).run(None, {name: pixels}))
    graph = Graph(path, hashlib.sha256(content).hexdigest(), name, pixels.shape, precision)
    spec = replace(_INFO.spec(tuned=True), precision=precision)
    with closing(engine.open(graph)) as session:
        session.input[...] = pixels
        return "; ".join(disagreements(session.run(), expected, spec, _CLASSES)) or None


def tiny_graph(half: bool = False) -> "onnx.ModelProto":
    from yolo_rocm.models.rewrite import Recipe, rewrite

    return rewrite(_network(), _INFO, Recipe(_SIZE, half="fp16" if half else None))


def _network() -> "onnx.ModelProto":
    from onnx import helper

    from yolo_rocm.models.graph import Builder, floats, ints

    empty = helper.make_graph([], "tiny", [], [])
    model = helper.make_model(empty, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    builder, random = Builder(model, "tiny"), np.random.default_rng(0)
    op = builder.op

    def convolve(x: str, inputs: int, outputs: int, side: int, name: str = "") -> str:
        spread = 2 / np.sqrt(inputs * side * side)
        weights = floats(random.normal(0, spread, (outputs, inputs, side, side)))
        window = {"kernel_shape": [side] * 2, "strides": [side] * 2}
        return op("Conv", x, weights, floats(random.normal(0, 0.1, outputs)), name=name, **window)

    stem = convolve("images", 3, _CHANNELS, 4)
    features = op("Mul", stem, op("Sigmoid", stem))
    halves = ints(_CHANNELS // 2, _CHANNELS // 2)
    split = ["pooled", "attended"]
    model.graph.node.append(
        helper.make_node("Split", [features, builder.constant(halves)], split, axis=1)
    )
    coarse = op("MaxPool", "pooled", kernel_shape=[2, 2], strides=[2, 2])
    upsampled = op("Resize", coarse, "", floats([1, 1, 2, 2]), mode="nearest")
    similarity = op("MatMul", "attended", op("Transpose", "attended", perm=[0, 1, 3, 2]))
    attention = op("MatMul", op("Softmax", similarity, axis=3), "attended")
    joined = op("Concat", upsampled, op("Add", "attended", attention), axis=1)
    convolve(joined, _CHANNELS, 4 * _BINS, 1, name="box")
    convolve(joined, _CHANNELS, _CLASSES, 1, name="class")
    return model
