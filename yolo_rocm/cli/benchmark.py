"""yolo-rocm benchmark"""

import json
import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from yolo_rocm.checks.benchmark import Report, sample_jpeg
from yolo_rocm.checks.benchmark import benchmark as measure
from yolo_rocm.checks.machine import public
from yolo_rocm.cli import completion
from yolo_rocm.cli.options import (
    FloatRange,
    detector_options,
    full_decode_option,
    json_option,
    option,
    quiet_option,
)
from yolo_rocm.cli.terminal import FAILED, Command, say
from yolo_rocm.cli.tuning import tune_for_option
from yolo_rocm.detector import Detector
from yolo_rocm.errors import InputError, SettingError
from yolo_rocm.inputs.images import read_image
from yolo_rocm.models.calibration import find_samples, image_files
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import format_size
from yolo_rocm.system.text import printable

log = logging.getLogger(__name__)


@click.command(
    cls=Command,
    examples={
        "Time the default model.": "benchmark",
        "Time your own model on your own photo.": "benchmark photo.jpg --model best.onnx --runs 20",
        "Find the fastest device and precision that stay accurate.": "benchmark photos/ --compare",
    },
    common=("--model", "--compare", "--runs", "--device", "--precision", "--imgsz", "--json"),
)
@click.argument("image", required=False, shell_complete=completion.files)
@detector_options
@full_decode_option
@option(
    "--runs N", "Time this many frames. Default: as many as fit in 5 s.", type=click.IntRange(min=1)
)
@option(
    "--compare",
    "Try every device and precision, and name the best. Each is timed and checked for "
    "accuracy. On rocm, it also tunes as `compile --tune` does.",
    "compares",
)
@option(
    "--annotations PATH",
    "Let --compare score each row's AP on these labelled images, given as for `eval`.",
    type=click.Path(exists=True, path_type=Path),
)
@option(
    "--timeout SECONDS",
    "Count a row of --compare as hung after this long, compile included.",
    type=FloatRange(min=0, min_open=True),
    default=1200,
)
@tune_for_option
@json_option
@quiet_option
def benchmark(
    image: str | None,
    runs: int | None,
    compares: bool,
    annotations: Path | None,
    timeout: float,
    tune_for: float,
    as_json: bool,
    quiet: bool,
    **flags: Any,
) -> None:
    """Time each step of detection on IMAGE, or on a built-in 1080p JPEG.

    With --compare, IMAGE can be a folder of your own images. Each row's accuracy is then measured
    on them, and int8 is calibrated on them.
    """
    if annotations and not compares:
        raise SettingError("--annotations is only for --compare.", "Add it, or use `eval`.")
    calibrate = flags.pop("calibrate") if compares else None
    settings = DetectorSettings.parse(**flags)
    settings.model.require_one_device("benchmark")
    folder = Path(image) if image and os.path.isdir(image) else None
    if folder and not compares:
        raise InputError(f'"{folder}" is a folder.', "Give one image, or add --compare.")
    files = image_files(folder) if folder else [Path(image)] if image is not None else []
    if files:
        read_image(files[0], settings.reading.max_pixels)  # Fail before a slow compile.
    data = files[0].read_bytes() if files else sample_jpeg()
    if compares:
        from yolo_rocm.cli.compare import run_comparison  # Late, so that others start sooner.

        if calibrate and not folder:
            files += find_samples(calibrate).files
        found, text = run_comparison(
            settings, calibrate, folder, files, annotations, data, runs, timeout, tune_for
        )
        say(json.dumps(public(found), indent=2) if as_json else text)
        click.get_current_context().exit(0 if found["flags"] else FAILED)
    with Detector.open(settings) as detector:
        report = measure(detector, data, runs)
    say(json.dumps(asdict(report), indent=2) if as_json else _table(report))
    log.info("For the fastest engine and precision here, run `benchmark FOLDER --compare`.")


def _table(report: Report) -> str:
    rows = [
        f"{name.replace('_', ' '):<12}{t.median_ms:>11.2f}{t.p99_ms:>10.2f}{t.fps:>10.1f}"
        for name, t in report.stages.items()
    ]
    return "\n".join(
        [
            f"Model      {printable(report.model)}, {format_size(report.input_size)}, "
            f"{report.path} path, with {printable(report.names)}",
            f"Device     {report.device}",
            f"Precision  {report.precision}",
            *([f"HIP graph  {report.hip_graph}"] if report.hip_graph else []),
            f"Image      {format_size(report.image_size)}, {report.runs} runs after warm-up",
            "",
            f"{'stage':<12}{'median ms':>11}{'p99 ms':>10}{'fps':>10}",
            *rows,
            "",
            f"CPU time per frame: {report.cpu_ms_per_frame:.1f} ms",
        ]
    )
