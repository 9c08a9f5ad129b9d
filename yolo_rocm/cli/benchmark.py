"""yolo-rocm benchmark"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from yolo_rocm.benchmark import Report, sample_jpeg
from yolo_rocm.benchmark import benchmark as measure
from yolo_rocm.cli.options import detector_options, json_option, quiet_option
from yolo_rocm.cli.terminal import Command, say
from yolo_rocm.detector import Detector, pool_of
from yolo_rocm.io.images import read_image
from yolo_rocm.io.results.records import printable
from yolo_rocm.loading.options import format_size


@click.command(cls=Command)
@click.argument("image", required=False)
@detector_options
@click.option(
    "--runs", type=click.IntRange(min=1), help="Frames to time. Default: as many as fit in 5 s."
)
@json_option
@quiet_option
def benchmark(
    image: str | None, runs: int | None, as_json: bool, quiet: bool, **settings: Any
) -> None:
    """Time each stage on IMAGE, or on a built-in 1080p JPEG."""
    if image is not None:
        read_image(image, settings["max_pixels"])  # Fail before a slow compile.
    data = sample_jpeg() if image is None else Path(image).read_bytes()
    with Detector(**settings) as detector:
        report = measure(pool_of(detector), data, runs)
    say(json.dumps(asdict(report), indent=2) if as_json else _table(report))


def _table(report: Report) -> str:
    rows = [
        f"{name.replace('_', ' '):<12}{t.median_ms:>11.2f}{t.p99_ms:>10.2f}{t.fps:>10.1f}"
        for name, t in report.stages.items()
    ]
    return "\n".join(
        [
            f"Model      {printable(report.model)}, {format_size(report.input_size)}, "
            f"{report.path} path",
            f"Device     {report.device}",
            f"Precision  {report.precision}",
            f"Image      {format_size(report.image_size)}, {report.runs} runs after warm-up",
            "",
            f"{'stage':<12}{'median ms':>11}{'p99 ms':>10}{'fps':>10}",
            *rows,
            "",
            f"CPU time per frame: {report.cpu_ms_per_frame:.1f} ms",
        ]
    )
