"""What one 1080p frame asks of the GPU and of the host, on the emulator.

Run it with python-emulated. Kernels are skipped, so nothing here measures a GPU's speed. Each path
compiles once, which takes a minute or two.

Launches and bytes are counted at the HIP calls, for yolov8n in fp16. The host's time is that of our
own threads, from a decoded frame to its detections. About 40% of a MIGraphX run is
`module::validate()` in Debian's build, and 10% is the emulated driver. Its HIP is too old for a HIP
graph, and AMD's own builds fuse more, so they may launch fewer kernels.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cv2

from tests.emulator.counters import counts_during
from yolo_rocm import Detector
from yolo_rocm.engines.session import Session, hip_graph_of
from yolo_rocm.models.spec import Plan
from yolo_rocm.runtime.predictor import Predictor
from yolo_rocm.system import cache
from yolo_rocm.system.files import sha256
from yolo_rocm.types import Array, Frame
from yolo_rocm.vision.yuv import to_nv12

SIZE = (384, 640)
PATHS = {
    "nv12": ("Video: NV12, batch 8", Plan(SIZE, 8, takes_nv12=True)),
    "large": ("... and `--batch 16`", Plan(SIZE, 16, takes_nv12=True)),
    "bgr": ("Video with `--full-decode`: BGR, batch 8", Plan(SIZE, 8)),
    "camera": ("One camera: NV12, batch 1", Plan(SIZE, takes_nv12=True)),
    "plain": ("Plain, fp32, `offload_copy`, 640x640", Plan((640, 640))),
}
COUNTERS = ("kernels", "allocations", "pins", "bytes_to_device", "bytes_from_device")
COLUMNS = ("Launches", "Allocations", "Registrations", "Bytes in", "Bytes out", "Host CPU ms")
ROUNDS, BATCHES_PER_ROUND = 7, 5


@dataclass(frozen=True)
class Row:
    """For one frame."""

    launches: float
    allocations: float
    registrations: float
    bytes_in: float
    bytes_out: float
    host_cpu_ms: float
    """From a decoded frame to its detections, in MIGraphX and HIP too."""
    hip_graph: str


class WithKnownOutputs:
    """Skipped kernels leave NaN, so the CPU's outputs are post-processed in their place."""

    def __init__(self, session: Session, outputs: list[Array]) -> None:
        self._session, self.input, self.close = session, session.input, session.close
        self._outputs = [output.repeat(len(self.input), axis=0) for output in outputs]

    def run(self) -> list[Array]:
        self.latest = self._session.run()
        return self._outputs


def original_scripts_program(model: Path) -> Path:
    driver = Path(sys.executable).with_name("migraphx-driver")

    def build(folder: Path) -> cache.Facts:
        flags = ["--gpu", "--enable-offload-copy", "--binary", "-o", folder / "theirs.mxr"]
        subprocess.run([driver, "compile", model, *flags], check=True, capture_output=True)
        return {}

    with cache.entry({"offload copy": sha256(model), "by": sha256(driver)}, build) as entry:
        return entry.folder / "theirs.mxr"


def python_cpu_seconds() -> float:
    """Leaves out the other threads, most of which are the emulated GPU."""
    idents = filter(None, (thread.ident for thread in threading.enumerate()))
    return sum(time.clock_gettime(time.pthread_getcpuclockid(ident)) for ident in idents)


def cpu_ms(action: Callable[[], object]) -> float:
    rounds = []
    for _ in range(ROUNDS):
        start = python_cpu_seconds()
        for _ in range(BATCHES_PER_ROUND):
            action()
        rounds.append(python_cpu_seconds() - start)
    return 1000 * statistics.median(rounds) / BATCHES_PER_ROUND


def measure(model: Path, frame: Frame, plan: Plan, is_plain: bool) -> Row:
    with (
        Detector(model, device="cpu", imgsz=plan.size, rewrite=not is_plain) as cpu,
        cpu.predictor() as reference,
    ):
        reference.preprocess(frame.model_input)
        outputs = [output.copy() for output in reference.session.run()]
    file = original_scripts_program(model) if is_plain else model
    os.environ["EMU_FAULT"] = "skip"
    with Detector(file, device="rocm", imgsz=plan.size, verify=False, conserve_cpu=True) as gpu:
        real = gpu.model.open(plan)
        session = WithKnownOutputs(real, outputs)
        predictor = Predictor(session, gpu.model.spec, gpu.model.labels, None)

        def detect() -> None:
            results = predictor.detect([frame] * plan.batch, gpu.settings.detection)
            assert all(len(result.detections) for result in results)

        detect()
        counts = counts_during(detect, *COUNTERS)
        if is_plain:  # It copies with kernels, whose bytes the emulator does not count.
            counts["bytes_to_device"] = session.input.nbytes
            counts["bytes_from_device"] = sum(output.nbytes for output in session.latest)
        totals = [*counts.values(), cpu_ms(detect)]
        session.close()
    return Row(*(total / plan.batch for total in totals), str(hip_graph_of(real)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=list(PATHS))
    parser.add_argument("--json", action="store_true", help="an object for each path")
    arguments = parser.parse_args()

    cv2.setNumThreads(1)  # So that its work is on the threads that are timed.
    image = cv2.resize(cv2.imread(str(next(arguments.data.rglob("zidane.jpg")))), (1920, 1080))
    full = Frame("video", 0, 0.0, 1920, 1080, 0, image)
    small = replace(full, _reduced=to_nv12(cv2.resize(image, (640, 360)), "bt709", False))
    model, rows = arguments.data / "models/yolov8n.onnx", {}
    for key in arguments.paths:
        plan = PATHS[key][1]
        rows[key] = measure(model, small if plan.takes_nv12 else full, plan, key == "plain")
    if arguments.json:
        print(json.dumps({key: asdict(row) for key, row in rows.items()}))
        return
    print(f"| Path | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    for key, row in rows.items():
        *figures, _ = asdict(row).values()
        cells = (f"{n:,.2f}".removesuffix(".00") for n in figures)
        print(f"| {PATHS[key][0]} | {' | '.join(cells)} |")
    print(f"\nHIP graph: {next(iter(rows.values())).hip_graph}.")


if __name__ == "__main__":
    main()
