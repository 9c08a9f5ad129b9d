"""What a ResNet-18 on every tracked car adds to the time of a video."""

import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.processes import measure
from benchmarks.report import race, ratio, spread

EXPORT = Path(__file__).parents[1] / "tests/support/classifiers.py"
MOST_ADDED = 0.25
ALONE, BOTH = "yolov8n", "yolov8n, then ResNet-18"


def main(data: Path, peer_python: str) -> bool:
    command = [sys.executable, "-m", "yolo_rocm", "detect", data / "video/Traffic.mp4", "--quiet"]
    command += ["--model", data / "models/yolov8n.onnx", "--track"]

    def seconds(*flags: str) -> float:
        return measure([*command, *flags]).seconds

    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([peer_python, "-P", EXPORT, "timm/resnet18.a1_in1k", folder], check=True)
        runs = {ALONE: seconds, BOTH: partial(seconds, "--then", f"car={folder}/imagenet.onnx")}
        ratios = ratio(race("Traffic.mp4, the whole command", runs, rounds=5), BOTH, ALONE)
    print(f"\n| Times as long | Range |\n|---|---|\n| {spread(ratios)} |")
    return statistics.median(ratios) < 1 + MOST_ADDED


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), sys.argv[2]))
