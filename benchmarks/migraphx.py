"""Counts what one frame asks of the GPU, on the emulator. Usage: migraphx.py DATA_FOLDER

Kernels are skipped, since the counts do not depend on them. Nothing here is a measure of speed.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.emulator.counters import counts_during
from yolo_rocm import Detector
from yolo_rocm.engines.session import Session

COLUMNS = ("Kernel launches", "Allocations", "Registrations", "Bytes in", "Bytes out")


def original_scripts_program(model: Path, folder: Path) -> Path:
    driver = Path(sys.executable).with_name("migraphx-driver")
    flags = ["--gpu", "--enable-offload-copy", "--binary", "-o", folder / "theirs.mxr"]
    subprocess.run([driver, "compile", model, *flags], check=True, capture_output=True)
    return folder / "theirs.mxr"


def counts_of_a_frame(session: Session) -> list[int]:
    outputs = session.run()  # The first run also loads kernels and makes buffers.
    counts = counts_during(session.run, "kernels", "allocations", "pins")
    return [*counts.values(), session.input.nbytes, sum(output.nbytes for output in outputs)]


def main(model: Path, folder: Path) -> None:
    os.environ["EMU_FAULT"] = "skip"
    paths = {
        "Tuned, fp16": model,
        "Plain, fp32, `offload_copy`": original_scripts_program(model, folder),
    }
    print(f"| Path | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    for name, file in paths.items():
        detector = Detector(file, device="rocm", verify=False, batch=1)
        with detector, detector.predictor() as predictor:
            counts = counts_of_a_frame(predictor.session)
        print(f"| {name} | {' | '.join(f'{count:,}' for count in counts)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1], "models/yolov8n.onnx"), Path(scratch))
