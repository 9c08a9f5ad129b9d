"""Scores a model with `yolo-rocm eval`."""

import json
import subprocess
import sys
from pathlib import Path

LEAST_AP = 0.410
"""Of yolov8n with no flags, on the 128 images."""


def average_precision(data: Path, model: Path, *flags: str) -> float:
    annotations = data / "coco/instances.json"
    command = [sys.executable, "-m", "yolo_rocm", "eval", annotations, "--model", model, *flags]
    report = subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE)
    return float(json.loads(report.stdout)["map50_95"])


def check_accuracy(
    data: Path, model: Path, least: dict[str, float], samples: Path | None = None
) -> None:
    """Prints the AP with each set of flags, and exits if one is under its least."""
    print("\n| Flags | AP | Least |\n|---|---|---|", flush=True)
    missed = False
    for flags, limit in least.items():
        calibration = ["--calibrate", str(samples)] * ("int8" in flags)
        found = average_precision(data, model, *flags.split(), *calibration)
        print(
            f"| {f'`{flags}`' if flags else 'No flags'} | {found:.4f} | {limit:.3f} |", flush=True
        )
        missed |= not found >= limit
    if missed:
        sys.exit("AP is too low.")
