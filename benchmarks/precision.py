"""What each precision costs in AP and gains in speed, on an engine that really computes in it.

AP is scored on the test data's 128 COCO images. int8 is calibrated on other photos and video
frames, but its method was chosen on those 128, which flatters it. The speed is that of the whole
graph on one thread, with no decoding. yolox-nano gains little from int8, because its convolutions
are mostly depthwise and cost less than its integer SiLU.

`--device openvino --only bf16` measures OpenVINO's bf16, on a CPU that has it.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import cv2

from benchmarks.accuracy import average_precision
from yolo_rocm import Detector
from yolo_rocm.engines.session import Session
from yolo_rocm.models.spec import Plan
from yolo_rocm.vision.sample_image import sample_image

# ONNX Runtime widens fp16 to fp32 on a CPU, so it would flatter it.
ENGINES = {"fp16": ["torch"], "bf16": ["torch"], "int8": ["cpu", "openvino"]}
LIMITS = {"fp16": 0.003, "int8": 0.015}
FRAMES_PER_VIDEO = 4
CPU_ENGINES = ("cpu", "openvino")
INT8_SPEED_UP = 1.3
"""The target for yolov8n on each CPU engine."""
ROUNDS = 15


def collect_samples(data: Path, folder: Path) -> None:
    """None of these is among the images that are scored."""
    for photo in [*data.glob("photos/*"), *data.glob("large/*.jp*g"), *data.glob("large/*.png")]:
        shutil.copyfile(photo, folder / photo.name)
    for video in data.glob("video/*.*"):
        capture = cv2.VideoCapture(str(video))
        step = capture.get(cv2.CAP_PROP_FRAME_COUNT) // FRAMES_PER_VIDEO
        for number in range(FRAMES_PER_VIDEO):
            capture.set(cv2.CAP_PROP_POS_FRAMES, number * step)
            cv2.imwrite(str(folder / f"{video.stem}-{number}.png"), capture.read()[1])


def speed_up(model: Path, device: str, precision: str, calibrate: str | None) -> float:
    """Against fp32 on the same CPU engine: the median ratio of one thread's time, in turns."""

    def session(precision: str, calibrate: str | None = None) -> Session:
        with Detector(model, device=device, precision=precision, calibrate=calibrate) as detector:
            size = detector.model.spec.size
            opened = detector.model.open(Plan(size, 1, threads=1, is_dense=True))
        opened.input[...] = sample_image(size)
        return opened

    def seconds(session: Session) -> float:
        start = time.process_time()
        session.run()
        return time.process_time() - start

    with closing(session("fp32")) as exact, closing(session(precision, calibrate)) as other:
        return statistics.median(seconds(exact) / seconds(other) for _ in range(ROUNDS))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="yolov8n", help="a file's name in models/")
    parser.add_argument("--device", help="one engine for every precision, such as rocm")
    parser.add_argument("--only", nargs="+", choices=ENGINES, default=list(ENGINES))
    args = parser.parse_args()
    model = args.data / f"models/{args.model}.onnx"

    exact = average_precision(args.data, model, "--device", "cpu")
    print("| Precision | Engine | AP | Change | Times as fast as fp32 |\n|---|---|---|---|---|")
    print(f"| fp32 | cpu | {exact:.4f} | | |")
    rows = [(p, d) for p in args.only for d in ([args.device] if args.device else ENGINES[p])]
    failed = False
    with tempfile.TemporaryDirectory() as samples:
        collect_samples(args.data, Path(samples))
        for precision, device in rows:
            calibrate = samples if precision == "int8" else None
            flags = ["--device", device, "--precision", precision]
            flags += ["--calibrate", samples] * bool(calibrate)
            score = average_precision(args.data, model, *flags)
            failed |= exact - score > LIMITS.get(precision, 1)
            speed = ""
            if device in CPU_ENGINES:
                speed = f"{(ratio := speed_up(model, device, precision, calibrate)):.2f}"
                failed |= (precision, args.model) == ("int8", "yolov8n") and ratio < INT8_SPEED_UP
            cells = [precision, device, f"{score:.4f}", f"{score - exact:+.4f}", speed]
            print(f"| {' | '.join(cells)} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
