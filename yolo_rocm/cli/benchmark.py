"""yolo-rocm benchmark"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from yolo_rocm.checks.benchmark import Report, sample_jpeg
from yolo_rocm.checks.benchmark import benchmark as measure
from yolo_rocm.checks.machine import public
from yolo_rocm.cli.options import FloatRange, detector_options, json_option, quiet_option
from yolo_rocm.cli.terminal import FAILED, Command, say
from yolo_rocm.detector import Detector
from yolo_rocm.inputs.images import read_image
from yolo_rocm.options import Options, format_size
from yolo_rocm.outputs.records import printable

if TYPE_CHECKING:
    from yolo_rocm.checks.engines import Comparison, Row


@click.command(cls=Command)
@click.argument("image", required=False)
@detector_options
@click.option(
    "--runs", type=click.IntRange(min=1), help="Frames to time. Default: as many as fit in 5 s."
)
@click.option(
    "--compare",
    "compares",
    is_flag=True,
    help="Time and check every engine and precision here, and print the flags to use.",
)
@click.option(
    "--timeout",
    type=FloatRange(min=0, min_open=True),
    default=1200,
    show_default=True,
    metavar="SECONDS",
    help="How long one row of --compare may take, compile included, before it counts as hung.",
)
@json_option
@quiet_option
def benchmark(
    image: str | None,
    runs: int | None,
    compares: bool,
    timeout: float,
    as_json: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Time each stage on IMAGE, or on a built-in 1080p JPEG."""
    calibrate = settings.pop("calibrate") if compares else None
    options = Options.parse(**settings)
    options.require_one_device("benchmark")
    if image is not None:
        read_image(image, options.max_pixels)  # Fail before a slow compile.
    data = sample_jpeg() if image is None else Path(image).read_bytes()
    if compares:
        from yolo_rocm.checks.engines import compare  # Late, so that other commands start sooner.

        found = compare(options, calibrate, data, runs, timeout)
        say(json.dumps(public(asdict(found)), indent=2) if as_json else _comparison_table(found))
        click.get_current_context().exit(0 if found.flags else FAILED)
    with Detector.from_options(options) as detector:
        report = measure(detector, data, runs)
    say(json.dumps(asdict(report), indent=2) if as_json else _table(report))


def _comparison_table(comparison: "Comparison") -> str:
    verdict = (
        f"Fastest with right results: {comparison.flags}"
        if comparison.flags
        else "No engine gave right results. Run `yolo-rocm doctor`."
    )
    titles = f"{'inference ms':>13}{'end to end ms':>15}{'fps':>9}{'CPU ms':>9}"
    header = f"{'device':<10}{'precision':<11}{'result':<12}{titles}"
    return "\n".join(map(printable, [header, *map(_comparison_row, comparison.rows), "", verdict]))


def _comparison_row(row: "Row") -> str:
    line = f"{row.device:<10}{row.precision or '':<11}{row.status:<12}"
    if row.report:
        inference, whole = row.report.stages["inference"], row.report.stages["end_to_end"]
        line += f"{inference.median_ms:>13.2f}{whole.median_ms:>15.2f}{whole.fps:>9.1f}"
        line += f"{row.report.cpu_ms_per_frame:>9.1f} "
    return f"{line} {row.detail}".rstrip()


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
