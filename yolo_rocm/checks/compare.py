"""Times and checks every engine and precision, each in a process of its own."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from yolo_rocm.checks.benchmark import Report, benchmark
from yolo_rocm.checks.engines import is_installed
from yolo_rocm.checks.isolation import Failure, call_in_child
from yolo_rocm.checks.machine import Hardware, Software, read_hardware, read_software
from yolo_rocm.detector import Detector, pool_of
from yolo_rocm.engines.devices import check_device, open_engine
from yolo_rocm.errors import ModelError, SettingError
from yolo_rocm.executor import Pool
from yolo_rocm.models.calibration import find_samples
from yolo_rocm.models.load import is_mxr
from yolo_rocm.models.locate import locate_model
from yolo_rocm.models.onnx_model import OnnxModel, precisions_for
from yolo_rocm.progress import slow_step

_DEVICES = ("rocm", "torch", "vulkan", "openvino", "cpu")
_SECONDS_TO_OPEN = 120.0

Settings = Mapping[str, Any]
"""`Detector`'s arguments."""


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


def compare(settings: Settings, image: bytes, runs: int | None, seconds: float) -> Comparison:
    """A `device` or `precision` in the settings narrows the comparison to it."""
    path = locate_model(settings["model"])
    settings = {**settings, "model": path}
    if is_mxr(path):
        raise SettingError(
            f'"{path}" is compiled for one device and precision.', "Give --compare the ONNX file."
        )
    stored = _stored_precision(settings)
    if stored != "fp32" and settings["precision"] is None:
        settings = {**settings, "precision": stored}
    devices = _DEVICES if settings["device"] == "auto" else [settings["device"]]
    rows = [row for device in devices for row in _rows(device, settings, image, runs, seconds)]
    flags = _flags(rows, settings)
    return Comparison(path.name, rows, flags, read_hardware(), read_software())


def _stored_precision(settings: Settings) -> str:
    """Also fails once, here, for a mistake that would fail every row."""
    check_device(settings["device"])
    wanted, samples = settings["precision"], settings["calibrate"]
    if samples is not None:
        find_samples(samples)
    plain = {"device": "cpu", "precision": None, "calibrate": None}
    with Detector(**{**settings, **plain}) as detector:
        stored = pool_of(detector).model.spec.precision
    if wanted == "int8" or (wanted and samples) or (wanted and stored != "fp32"):
        Detector(**{**settings, "device": "cpu"}).close()
    return stored


def _rows(
    device: str, settings: Settings, image: bytes, runs: int | None, seconds: float
) -> Iterator[Row]:
    if not is_installed(device):
        yield Row(device, None, "unavailable", "It is not installed.")
        return
    automatic = settings["device"] == "auto"
    offered = call_in_child(partial(_precisions, device, automatic), min(seconds, _SECONDS_TO_OPEN))
    if isinstance(offered, Failure):
        status = "unavailable" if offered.status == "failed" else offered.status
        yield Row(device, None, status, f"{offered.message} {offered.hint}".strip())
        return
    precisions = [p for p in offered if p != "int8" or settings["calibrate"] is not None]
    for precision in [settings["precision"]] if settings["precision"] else precisions:
        own = {
            "device": device,
            "precision": precision,
            "calibrate": settings["calibrate"] if precision == "int8" else None,
            "verify": False,  # Every row is checked here, cached or not.
        }
        with slow_step(f"Measuring {device} in {precision}") as tick:
            row = call_in_child(partial(_measure, {**settings, **own}, image, runs), seconds, tick)
        if isinstance(row, Failure):
            row = Row(device, precision, row.status, f"{row.message} {row.hint}".strip())
        yield row


def _precisions(device: str, automatic: bool) -> tuple[str, ...]:
    return precisions_for(open_engine(device, conserve_cpu=False, automatic=automatic))


def _measure(settings: Settings, image: bytes, runs: int | None) -> Row:
    with Detector(**settings) as detector:
        pool = pool_of(detector)
        report = benchmark(pool, image, runs)
        problems = check_pool(pool)
    status = "wrong" if problems else "ok"
    return Row(settings["device"], settings["precision"], status, "; ".join(problems), report)


def fastest_right(rows: list[Row]) -> Row | None:
    """By inference time, since the other stages are the same work in every row."""
    timed = [
        (row.report.stages["inference"].median_ms, row)
        for row in rows
        if row.status == "ok" and row.report
    ]
    return min(timed, key=lambda pair: pair[0])[1] if timed else None


def _flags(rows: list[Row], settings: Settings) -> str | None:
    best = fastest_right(rows)
    if best is None:
        return None
    flags = f"--device {best.device} --precision {best.precision}"
    if best.precision == "int8" and settings["calibrate"] is not None:
        flags += f" --calibrate {shlex.quote(str(settings['calibrate']))}"
    return flags


def check_pool(pool: Pool) -> list[str]:
    """How it differs from the CPU in fp32. Empty if it agrees."""
    plan = pool.plan()
    with pool.borrow(plan) as runner:
        if not isinstance(pool.model, OnnxModel):
            raise ModelError("A .mxr has no graph to compare with.", "Give the ONNX file.")
        return pool.model.problems(runner.session, plan)
