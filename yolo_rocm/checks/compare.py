"""Times and checks every engine and precision, each in a process of its own."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from yolo_rocm.checks.benchmark import Report, benchmark
from yolo_rocm.checks.engines import Trial, try_in_child
from yolo_rocm.checks.machine import Hardware, Software, read_hardware, read_software
from yolo_rocm.detector import Detector
from yolo_rocm.engines.devices import open_engine
from yolo_rocm.errors import SettingError
from yolo_rocm.models.calibration import find_samples
from yolo_rocm.models.locate import locate_model
from yolo_rocm.models.model import is_mxr
from yolo_rocm.models.onnx_model import OnnxModel
from yolo_rocm.options import Options
from yolo_rocm.progress import slow_step

_DEVICES = ("rocm", "torch", "vulkan", "openvino", "cpu")
_SECONDS_TO_OPEN = 120.0


@dataclass(frozen=True)
class Row:
    device: str
    precision: str | None
    status: str
    """One of "ok", "unavailable", "wrong", "failed", "hung" and "aborted"."""
    detail: str = ""
    report: Report | None = None


@dataclass(frozen=True)
class Comparison:
    model: str
    rows: list[Row]
    flags: str | None
    """Those of the fastest row whose results are right."""
    hardware: Hardware
    software: Software


def compare(
    options: Options, calibrate: Path | None, image: bytes, runs: int | None, seconds: float
) -> Comparison:
    """A `device` or `precision` in the options narrows it. `calibrate` adds rows for int8."""
    path = locate_model(options.model)
    options = replace(options, model=path)
    if is_mxr(path):
        raise SettingError(
            f'"{path}" is compiled for one device and precision.', "Give --compare the ONNX file."
        )
    stored = _stored_precision(options, calibrate)
    if stored != "fp32" and options.precision is None:
        options = replace(options, precision=stored)
    devices = _DEVICES if options.device == "auto" else [options.device]
    measure = partial(_measure, image, runs)
    rows = [row for d in devices for row in _rows(d, options, calibrate, measure, seconds)]
    flags = _flags(rows, calibrate)
    return Comparison(path.name, rows, flags, read_hardware(), read_software())


def _stored_precision(options: Options, samples: Path | None) -> str:
    """Also fails once, here, for a mistake that would fail every row."""
    wanted, on_cpu = options.precision, replace(options, device="cpu")
    if samples is not None:
        find_samples(samples)
    with Detector.from_options(replace(on_cpu, precision=None)) as detector:
        stored = detector.model.spec.precision
    if wanted == "int8" or (wanted and samples) or (wanted and stored != "fp32"):
        Detector.from_options(replace(on_cpu, calibrate=samples)).close()
    return stored


def _rows(
    device: str,
    options: Options,
    calibrate: Path | None,
    measure: Callable[[Options], Row],
    seconds: float,
) -> Iterator[Row]:
    opening = partial(_precisions, device, automatic=options.device == "auto")
    offered = try_in_child(device, opening, min(seconds, _SECONDS_TO_OPEN))
    if isinstance(offered, Trial):
        status = "unavailable" if offered.status == "failed" else offered.status
        yield Row(device, None, status, f"{offered.detail} {offered.hint}".strip())
        return
    precisions = [p for p in offered if p != "int8" or calibrate is not None]
    for precision in [options.precision] if options.precision else precisions:
        # Every row is checked here, cached or not.
        own = replace(options, device=device, precision=precision, verify=False)
        own = replace(own, calibrate=calibrate) if precision == "int8" else own
        with slow_step(f"Measuring {device} in {precision}") as tick:
            row = try_in_child(device, partial(measure, own), seconds, tick)
        if isinstance(row, Trial):
            row = Row(device, precision, row.status, f"{row.detail} {row.hint}".strip())
        yield row


def _precisions(device: str, automatic: bool) -> tuple[str, ...]:
    return open_engine(device, conserve_cpu=False, automatic=automatic).precisions


def _measure(image: bytes, runs: int | None, options: Options) -> Row:
    with Detector.from_options(options) as detector:
        report, model = benchmark(detector, image, runs), detector.model
        assert isinstance(model, OnnxModel)
        with detector.predictor() as predictor:
            problems = model.problems(predictor.session, model.plan(model.spec.size))
    status = "wrong" if problems else "ok"
    return Row(options.device, options.precision, status, "; ".join(problems), report)


def fastest_right(rows: list[Row]) -> Row | None:
    """By inference time, since the other stages are the same work in every row."""
    timed = [
        (row.report.stages["inference"].median_ms, row)
        for row in rows
        if row.status == "ok" and row.report
    ]
    return min(timed, key=lambda pair: pair[0])[1] if timed else None


def _flags(rows: list[Row], calibrate: Path | None) -> str | None:
    best = fastest_right(rows)
    if best is None:
        return None
    flags = f"--device {best.device} --precision {best.precision}"
    if best.precision == "int8" and calibrate is not None:
        flags += f" --calibrate {shlex.quote(str(calibrate))}"
    return flags
