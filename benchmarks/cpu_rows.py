"""The CPU rows after the headline: other engines and settings, start-up, and the host's work.

The int8 rows time whole runs on OpenVINO, against the default engine and precision. They therefore
differ from precision.py's, which time the network alone against fp32 on the same engine.
"""

import statistics
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

from benchmarks.accuracy import LEAST_AP, average_precision, check_accuracy
from benchmarks.contenders import OPENVINO, ORT, OURS, TORCH, Bench, doing
from benchmarks.headline import LARGE_PHOTOS, PHOTOS, VIDEO
from benchmarks.processes import measure
from benchmarks.report import Timings, print_ratios, race, ratio
from benchmarks.workers import Worker

BASE, SQUARE, INT8 = (f"{OURS}, {s}" for s in ("ONNX Runtime", "--imgsz 640x640", "int8"))
PLAIN = f"{OURS}, --no-rewrite"
MAX_AP_LOSS, LEAST_INT8_AP = 0.003, 0.400
CAMERA_RATE = 5


def compare_on_cpu(
    bench: Bench, ours: Worker, peer: Worker, device: str, rounds: int
) -> dict[str, Timings]:
    """Prints the rows, and returns the timings that the chart shows."""
    checkpoint = bench.convert("openvino")
    base = bench.ours(device="cpu")
    int8 = bench.ours(device="openvino", precision="int8", calibrate=bench.samples)
    usual = {
        OURS: ours,
        BASE: base,
        ORT: peer,
        OPENVINO: bench.peer(bench.scratch / "yolov8n_openvino_model", device="intel:cpu"),
        TORCH: bench.peer(checkpoint, device="cpu"),
    }
    on_video = {INT8: int8, SQUARE: bench.ours(device=device, imgsz=(640, 640))} | usual
    video = race(VIDEO, doing("files", bench.video, on_video), rounds)
    photos = race(PHOTOS, doing("files", bench.photos, usual), rounds)
    large = race(LARGE_PHOTOS, doing("files", bench.large_photos, {BASE: base, ORT: peer}), rounds)
    both_paths = {BASE: base, PLAIN: bench.ours(device="cpu", rewrite=False)}
    host = race("Work around the network, 1080p", doing("host", bench.video, both_paths), rounds)
    start = _start_up(bench, checkpoint, rounds)
    print_ratios(
        [
            ("Video, both on ONNX Runtime (our base install)", ratio(video, ORT, BASE), None),
            ("COCO photos, both on ONNX Runtime", ratio(photos, ORT, BASE), None),
            ("12 MP photos, both on ONNX Runtime", ratio(large, ORT, BASE), None),
            (f"Video, against {OPENVINO}", ratio(video, OPENVINO, OURS), 1),
            (f"COCO photos, against {OPENVINO}", ratio(photos, OPENVINO, OURS), 1),
            (f"Video, against {TORCH}", ratio(video, TORCH, OURS), None),
            (f"COCO photos, against {TORCH}", ratio(photos, TORCH, OURS), None),
            (f"Video, both at 640x640, against {ORT}", ratio(video, ORT, SQUARE), None),
            (f"Video, both at 640x640, against {OPENVINO}", ratio(video, OPENVINO, SQUARE), None),
            ("Video in int8, against our default precision", ratio(video, OURS, INT8), None),
            (f"Video in int8, against {TORCH}", ratio(video, TORCH, INT8), 3),
            ("One photo from a cold start, against `yolo predict`", start, 6),
            ("Work around the network, against `--no-rewrite`", ratio(host, PLAIN, BASE), 4),
        ]
    )
    _cameras(bench, {OURS: ours, BASE: base, INT8: int8}, rounds)
    return {VIDEO: video, PHOTOS: photos}


def check_other_settings(bench: Bench) -> None:
    plain = average_precision(bench.data, bench.model, "--device", "cpu", "--no-rewrite")
    print(f"\nThe untouched graph (`--device cpu --no-rewrite`) has an AP of {plain:.4f}.")
    least = {"--device cpu --imgsz 640x640": plain - MAX_AP_LOSS, "--device cpu": LEAST_AP}
    least |= {f"--device {name} --precision int8": LEAST_INT8_AP for name in ("openvino", "cpu")}
    check_accuracy(bench.data, bench.model, least, bench.samples)


def _cameras(bench: Bench, workers: dict[str, Worker], rounds: int) -> None:
    """From CPU time, so the figure holds for one core however many took part."""
    contenders = doing("cpu", bench.video, workers)
    contenders |= doing("decode", bench.video, {"Decoding and resizing alone": workers[BASE]})
    timings = race("CPU time of a 1080p H.264 frame", contenders, rounds)
    print(f"\n| 1080p cameras at {CAMERA_RATE} frames a second | On one core |\n|---|---|")
    for name, seconds in timings.items():
        print(f"| {name} | {1 / (CAMERA_RATE * statistics.median(seconds)):.1f} |")


def _start_up(bench: Bench, checkpoint: Path, rounds: int) -> list[float]:
    photo, peaks = bench.data / "photos/bus.jpg", {}
    detect = [sys.executable, "-m", "yolo_rocm", "detect"]
    commands: dict[str, list[object]] = {
        "yolo-rocm detect": [*detect, "--model", bench.model, photo],
        "yolo predict": [
            bench.peer_python.with_name("yolo"),
            "predict",
            f"model={checkpoint}",
            f"source={photo}",
            f"project={bench.scratch}",  # Or it writes to the repository that holds its Python.
        ],
    }

    def timed(name: str) -> float:
        usage = measure(commands[name])
        peaks[name] = f"{name} {usage.peak_megabytes:.0f} MB"
        return usage.seconds

    with chdir(bench.scratch):
        contenders = {name: partial(timed, name) for name in commands}
        timings = race("One photo, start to finish", contenders, rounds)
    print(f"\nPeak memory: {', '.join(peaks.values())}.")
    return ratio(timings, "yolo predict", "yolo-rocm detect")
