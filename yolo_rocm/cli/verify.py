"""yolo-rocm verify"""

import functools
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from yolo_rocm.checks.verify import (
    FIXES,
    Differences,
    Verdict,
    image_sources,
    judge,
    read_all,
    source_of,
)
from yolo_rocm.cli.completion import files
from yolo_rocm.cli.options import (
    PATH,
    detector_options,
    json_option,
    option,
    overwrite_option,
    quiet_option,
)
from yolo_rocm.cli.terminal import FAILED, Command, say
from yolo_rocm.detector import Detector
from yolo_rocm.errors import ModelError
from yolo_rocm.models.fetch.locate import locate_model, named_files
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system.text import printable


@click.command(
    cls=Command,
    examples={
        "Check the default model on a built-in picture.": "verify",
        "Check your own model on your own photos.": "verify photos/ --model best.onnx",
        "Draw what differs.": "verify photo.jpg --output differences.jpg",
    },
    common=("--model", "--device", "--precision", "--output", "--json"),
)
@click.argument("images", nargs=-1, shell_complete=files)
@detector_options
@option("--source ONNX", "Compare a .mxr with this file, from which it was compiled.")
@option("--output PATH", "Draw the differences in this image or folder.", type=PATH)
@overwrite_option
@json_option
@quiet_option
def verify(
    images: tuple[str, ...],
    source: str | None,
    output: Path | None,
    overwrite: bool,
    as_json: bool,
    quiet: bool,
    **flags: Any,
) -> None:
    """Check that a device and a precision give the same results as the CPU.

    The reference is the model as it was exported, in fp32. IMAGES are files, folders or globs.
    With none, a built-in picture is used.
    It exits 1 if the results differ by more than the tolerance, and says what is to blame.
    """
    settings = DetectorSettings.parse(**flags)
    settings.model.require_one_device("verify")
    sources = image_sources(images)
    model = locate_model(settings.model.model)
    onnx = source_of(model, source)
    if onnx is None:
        if as_json:
            say(json.dumps({"passed": False, "status": "unverified"}, indent=2))
        raise ModelError(
            f'"{model}" is unverified: there is no ONNX file to compare it with.',
            "Give the one that it was compiled from with --source.",
        )
    protected = [model, onnx, *named_files(settings.model.model, source)]
    viewer = Differences(output, images, sources, protected, overwrite).draw if output else None
    pictures = functools.partial(read_all, sources, settings.reading.max_pixels)
    # A wrong program is what this is here to study, so it must be allowed to load.
    with Detector.open(settings.but(model=model, verify=False)) as detector:
        verdict = judge(detector.model, onnx, settings, pictures, viewer)
    say(json.dumps(_facts(verdict), indent=2) if as_json else _report(verdict))
    if verdict.blame:
        sys.exit(FAILED)


def _facts(verdict: Verdict) -> dict[str, Any]:
    facts = asdict(verdict.verification)
    status = "failed" if verdict.blame else "passed"
    head = {"passed": not verdict.blame, "status": status, "blame": verdict.blame}
    return {**head, **facts.pop("tally"), **facts}


def _report(verdict: Verdict) -> str:
    verification = verdict.verification
    tally, tolerance = verification.tally, verification.tally.tolerance
    worst_iou, worst_score = (
        "none" if value is None else f"{value:.4f}"
        for value in (tally.worst_iou, tally.worst_score_difference)
    )
    rows = {
        "Checked": verification.subject,
        "Against": verification.reference,
        "Images": f"{verification.images}, and the raw tensors of the built-in picture",
        "Detections": f"{tally.matched} matched, {tally.missed} missed, {tally.extra} extra, "
        f"{tally.inexact} inexact (at most {tolerance.outlier_share:.0%} of these three together)",
        "Worst IoU": f"{worst_iou} (inexact below {tolerance.min_iou})",
        "Worst score": f"{worst_score} off (inexact above {tolerance.max_score_difference})",
        "NaN": "yes" if tally.nan else "no",
    }
    lines = [printable(f"{name:<13}{text}") for name, text in rows.items()]
    if verdict.blame is None:
        return "\n".join([*lines, "", "Passed."])
    failure = f"Failed: {'; '.join(verification.problems)}."
    return "\n".join(
        [*lines, "", failure, f"The {verdict.blame} is to blame. {FIXES[verdict.blame]}"]
    )
