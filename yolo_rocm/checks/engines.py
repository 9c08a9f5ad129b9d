"""Tries engines for `doctor` and `benchmark --compare`, each in a child that may hang or abort.

`doctor` runs a miniature YOLO with a real one's operators, rewritten as a real one is. An install
can lack the kernels for a single operator, so a simpler graph would pass where a model fails. The
right answer comes from ONNX's evaluator, which is written in NumPy.
"""

import hashlib
import os
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar, cast

import numpy as np

from yolo_rocm.checks.accuracy import Accuracy, Judge, Reference
from yolo_rocm.checks.benchmark import Report, benchmark
from yolo_rocm.checks.machine import Hardware, Software, read_hardware, read_software
from yolo_rocm.detector import Detector
from yolo_rocm.engines.devices import open_engine
from yolo_rocm.engines.migraphx.engine import MigraphxEngine, installed_release
from yolo_rocm.engines.migraphx.locate import loaded_libraries
from yolo_rocm.engines.session import Engine, Graph, HipGraph, hip_graph_of
from yolo_rocm.errors import DeviceError, SettingError, YoloRocmError
from yolo_rocm.models.agreement import disagreements
from yolo_rocm.models.calibration import find_samples
from yolo_rocm.models.fetch.locate import locate_model
from yolo_rocm.models.info import Head, ModelInfo
from yolo_rocm.models.model import is_mxr
from yolo_rocm.models.onnx_model import OnnxModel
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system import child
from yolo_rocm.system.progress import Tick, slow_step
from yolo_rocm.system.signals import cause_of_death
from yolo_rocm.types import Array
from yolo_rocm.vision.sample_image import sample_image

if TYPE_CHECKING:
    import onnx


Value = TypeVar("Value")
Status = Literal["ok", "unavailable", "wrong", "failed", "hung", "aborted"]

_COMPARED_DEVICES = ("rocm", "torch", "vulkan", "openvino", "cpu")
_SECONDS_TO_OPEN = 120.0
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
    """The outcome of trying one engine."""

    device: str
    status: Status
    detail: str
    hint: str = ""
    precision: str | None = None
    migraphx_version: str | None = None
    libraries: list[str] = field(default_factory=list)
    """The paths of the ROCm libraries that the engine loaded."""
    hip_graph: HipGraph | None = None
    """For the built-in graph. Each model's program is captured and checked for itself."""


@dataclass(frozen=True)
class Row:
    device: str
    precision: str | None
    status: Status
    detail: str = ""
    report: Report | None = None
    accuracy: Accuracy | None = None


@dataclass(frozen=True)
class Ranking:
    model: str
    rows: list[Row]
    flags: str | None
    """The flags of the fastest row with correct results."""
    hardware: Hardware
    software: Software
    reference: Reference | None = None


def try_engine(device: str, seconds: float) -> Trial:
    return try_in_child(device, partial(_run_tiny_graph, device), seconds)


def compare(
    settings: DetectorSettings,
    calibrate: Path | None,
    image: bytes,
    runs: int | None,
    seconds: float,
    new_judge: Callable[[DetectorSettings], Judge] | None = None,
) -> Ranking:
    """A `device` or `precision` in the settings narrows it. `calibrate` adds rows for int8."""
    path = locate_model(settings.model.model)
    settings = settings.but(model=path)
    if is_mxr(path):
        raise SettingError(
            f'"{path}" is compiled for one device and precision.', "Give --compare the ONNX file."
        )
    stored = _stored_precision(settings, calibrate)
    if stored != "fp32" and settings.model.precision is None:
        settings = settings.but(precision=stored)
    devices = _COMPARED_DEVICES if settings.model.device == "auto" else [settings.model.device]
    judge = new_judge(settings) if new_judge else None
    measure = partial(_measure, image, runs, judge)
    rows = [row for d in devices for row in _rows(d, settings, calibrate, measure, seconds)]
    best = fastest_correct(rows)
    flags = flags_of(best, calibrate) if best else None
    reference = judge.reference if judge else None
    return Ranking(path.name, rows, flags, read_hardware(), read_software(), reference)


def fastest_correct(rows: list[Row]) -> Row | None:
    """By inference time, since the other stages are the same work in every row.

    A row that is clearly less accurate wins only if all are.
    """
    timed = [
        ((is_clearly_worse(row), row.report.stages["inference"].median_ms), row)
        for row in rows
        if row.status == "ok" and row.report
    ]
    return min(timed, key=lambda pair: pair[0])[1] if timed else None


def is_clearly_worse(row: Row) -> bool:
    return row.accuracy is not None and row.accuracy.is_clearly_worse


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
        return Trial(device, "hung", f"It gave no answer in {round(seconds, 1):g} s.")
    # First, because a child that has reported a hung GPU cannot exit cleanly.
    if isinstance(error := outcome.value, YoloRocmError):
        return Trial(device, "failed", error.message, error.hint)
    if not outcome.returned:
        status, line = outcome.status, outcome.last_error_line[:400].rstrip(".")
        cause = cause_of_death(status)
        return Trial(device, "aborted", f"Its process died ({cause}){': ' * bool(line)}{line}.")
    return cast("Value", outcome.value)


def _stored_precision(settings: DetectorSettings, samples: Path | None) -> str:
    """The file's own precision. A mistake that would fail every row is raised here instead."""
    wanted, on_cpu = settings.model.precision, settings.but(device="cpu")
    if samples is not None:
        find_samples(samples)
    with Detector.open(on_cpu.but(precision=None)) as detector:
        stored = detector.model.spec.precision
    if wanted == "int8" or (wanted and samples) or (wanted and stored != "fp32"):
        Detector.open(on_cpu.but(calibrate=samples)).close()
    return stored


def _rows(
    device: str,
    settings: DetectorSettings,
    calibrate: Path | None,
    measure: Callable[[DetectorSettings], Row],
    seconds: float,
) -> Iterator[Row]:
    opening = partial(_precisions, device, automatic=settings.model.device == "auto")
    offered = try_in_child(device, opening, min(seconds, _SECONDS_TO_OPEN))
    if isinstance(offered, Trial):
        status: Status = "unavailable" if offered.status == "failed" else offered.status
        yield Row(device, None, status, f"{offered.detail} {offered.hint}".strip())
        return
    precisions = [p for p in offered if p != "int8" or calibrate is not None]
    for precision in [settings.model.precision] if settings.model.precision else precisions:
        # `_measure` checks the results itself, even those of a cached program.
        own = settings.but(device=device, precision=precision, verify=False)
        own = own.but(calibrate=calibrate) if precision == "int8" else own
        with slow_step(f"Measuring {device} in {precision}") as tick:
            row = try_in_child(device, partial(measure, own), seconds, tick)
        if isinstance(row, Trial):
            row = Row(device, precision, row.status, f"{row.detail} {row.hint}".strip())
        yield row


def _precisions(device: str, automatic: bool) -> tuple[str, ...]:
    return open_engine(device, conserve_cpu=False, automatic=automatic).precisions


def _measure(
    image: bytes, runs: int | None, judge: Judge | None, settings: DetectorSettings
) -> Row:
    with Detector.open(settings) as detector:
        model = detector.model
        assert isinstance(model, OnnxModel)
        # First, because it overwrites the input, whose padding a predictor writes only once.
        size = model.input_size(detector.read(image))
        with detector.predictor(size=size) as predictor:
            problems = model.problems(predictor.session, model.plan(size))
        report = benchmark(detector, image, runs)
        accuracy = judge.measure(detector) if judge and not problems else None
    status: Status = "wrong" if problems else "ok"
    return Row(
        settings.model.device,
        settings.model.precision,
        status,
        "; ".join(problems),
        report,
        accuracy,
    )


def flags_of(row: Row, calibrate: Path | None) -> str:
    flags = f"--device {row.device} --precision {row.precision}"
    if row.precision == "int8" and calibrate is not None:
        flags += f" --calibrate {shlex.quote(str(calibrate))}"
    return flags


def _run_tiny_graph(device: str) -> Trial:
    try:
        engine = open_engine(device, conserve_cpu=False, automatic=True)
    except DeviceError as error:
        return Trial(device, "unavailable", error.message, error.hint)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["YOLO_ROCM_CACHE"] = folder  # A cached program would not try the compiler.
        status: Status = "ok"
        detail, hint, hip_graph = engine.description, "", None
        try:
            fault, hip_graph = try_tiny_graph(engine, Path(folder))
            if fault:
                status, detail = "wrong", f"Its answer to the built-in graph is wrong: {fault}."
        except YoloRocmError as error:
            status, detail, hint = "failed", error.message, error.hint
    is_migraphx = isinstance(engine, MigraphxEngine)
    version = installed_release().migraphx_version if is_migraphx else None
    libraries = [str(path) for path in loaded_libraries(_ROCM_LIBRARIES)]
    precision = engine.default_precision
    return Trial(device, status, detail, hint, precision, version, libraries, hip_graph)


def try_tiny_graph(engine: Engine, folder: Path) -> tuple[str | None, HipGraph | None]:
    """What is wrong with the engine's answer in its default precision, and how it ran."""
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
        faults = disagreements(session.run(), expected, spec, _CLASSES)
        return "; ".join(faults) or None, hip_graph_of(session)


def tiny_graph(half: bool = False) -> "onnx.ModelProto":
    from yolo_rocm.models.graph.rewrite import Recipe, rewrite

    return rewrite(_network(), _INFO, Recipe(_SIZE, half="fp16" if half else None))


def _network() -> "onnx.ModelProto":
    from onnx import helper

    from yolo_rocm.models.graph.builder import Builder, floats, ints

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
