"""Races this project against Ultralytics, on the same weights and inputs."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, chdir, closing
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.accuracy import average_precision
from benchmarks.inputs import enlarge_images, link_images, repeat_video
from benchmarks.precision import collect_samples
from benchmarks.processes import measure
from benchmarks.report import print_ratios, race, ratio, write_chart
from benchmarks.workers import NO_TELEMETRY, Worker

OURS, OURS_ORT = "yolo-rocm, OpenVINO", "yolo-rocm, ONNX Runtime"
PLAIN = "The plain path, no pipeline"
TORCH, ORT, OPENVINO = (f"Ultralytics, {e}" for e in ("PyTorch", "ONNX Runtime", "OpenVINO"))
BARE = "The limit: the bare engine"
SQUARE, FAST, INT8 = ", 640x640", ", --fast", ", --fast, int8"
PEER_BATCHES = (8, 16, 32, 64)
MAX_AP_LOSS = 0.003
LEAST_FAST_AP, LEAST_INT8_AP = 0.412, 0.400
CAMERA_RATE = 5


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path, stack: ExitStack) -> None:
        self.options, self.scratch, self.stack = options, scratch, stack
        self.data = options.data.resolve()
        self.model = self.data / "models/yolov8n.onnx"
        self.peer_python = options.peer_python.absolute()
        self.race = partial(race, rounds=options.rounds)
        photos = sorted((self.data / "coco/images").iterdir())
        self.folder = link_images(
            photos, options.photos or (2048 if options.gpu else 48), scratch / "in"
        )
        self.large = enlarge_images(photos[:24], scratch / "large")
        self.samples = scratch / "samples"
        self.samples.mkdir()
        collect_samples(self.data, self.samples)
        self.video = scratch / "clip.mp4"
        repeat_video(self.data / "video/TrafficHD_short.mp4", 3, self.video)
        convert = [
            self.peer_python,
            "-m",
            "benchmarks.run_ultralytics",
            "convert",
            self.model,
            scratch,
        ]
        subprocess.run(convert + ["openvino"] * (not options.gpu), check=True, stdout=sys.stderr)

    def ours(self, **settings: Any) -> Worker:
        worker = Worker(sys.executable, "run_ours", model=self.model, **settings)
        return self.stack.enter_context(closing(worker))

    def peer(self, model: Path, **settings: Any) -> Worker:
        worker = Worker(str(self.peer_python), "run_ultralytics", model=model, **settings)
        return self.stack.enter_context(closing(worker))

    def on_cpu(self) -> None:
        workers = {
            OURS: self.ours(device="openvino"),
            OURS_ORT: self.ours(device="cpu"),
            PLAIN: self.ours(device="cpu", rewrite=False),
            TORCH: self.peer(self.scratch / "yolov8n.pt", device="cpu"),
            ORT: self.peer(self.model, device="cpu"),
            OPENVINO: self.peer(self.scratch / "yolov8n_openvino_model", device="intel:cpu"),
        }
        int8 = {"precision": "int8", "calibrate": self.samples, "fast": True}
        fast = {
            OURS + FAST: self.ours(device="openvino", fast=True),
            OURS_ORT + FAST: self.ours(device="cpu", fast=True),
        }
        quantised = {
            OURS + INT8: self.ours(device="openvino", **int8),
            OURS_ORT + INT8: self.ours(device="cpu", **int8),
        }
        square = {OURS + SQUARE: self.ours(device="openvino", imgsz=640)}
        panels = {}
        for title, path, extra in (
            ("1080p video", self.video, quantised | fast | square),
            ("A folder of photos", self.folder, fast),
        ):
            limit = {BARE: partial(workers[OURS].run, "bare", path)}
            panels[title] = self.race(title, limit | _doing("files", path, extra | workers))
        video, folder = panels.values()
        on_ort = {name: (fast | workers)[name] for name in (OURS_ORT + FAST, OURS_ORT, ORT)}
        large = self.race("12-megapixel photos", _doing("files", self.large, on_ort))
        fp32 = {
            OURS: self.ours(device="openvino", precision="fp32", fast=True),
            OURS_ORT: fast[OURS_ORT + FAST],
        }
        network = self.race("The network alone", _doing("bare", self.video, fp32 | quantised))
        best = min(quantised | fast, key=lambda name: statistics.median(video[name]))
        both_paths = {name: workers[name] for name in (OURS_ORT, PLAIN)}
        host = self.race("Host work, 1080p frame", _doing("host", self.video, both_paths))
        start = self.start_up()
        print_ratios(
            [
                ("Video, than Ultralytics on ONNX Runtime", ratio(video, ORT, OURS), 2),
                ("... with our base install", ratio(video, ORT, OURS_ORT), None),
                ("... at the same 640x640", ratio(video, ORT, OURS + SQUARE), None),
                ("Video, than Ultralytics on OpenVINO", ratio(video, OPENVINO, OURS), 1),
                ("... at the same 640x640", ratio(video, OPENVINO, OURS + SQUARE), None),
                ("Video, than Ultralytics on PyTorch", ratio(video, TORCH, OURS), None),
                (f"... with the best settings: {best}", ratio(video, TORCH, best), 3),
                ("Video, than the limit", ratio(video, BARE, OURS), None),
                ("Photos, than Ultralytics on ONNX Runtime", ratio(folder, ORT, OURS), 1.4),
                ("... with our base install", ratio(folder, ORT, OURS_ORT), None),
                ("... and --fast", ratio(folder, ORT, OURS_ORT + FAST), 1.55),
                ("12 MP, both on ONNX Runtime", ratio(large, ORT, OURS_ORT), None),
                ("... with --fast", ratio(large, ORT, OURS_ORT + FAST), 2.4),
                ("Photos, than Ultralytics on OpenVINO", ratio(folder, OPENVINO, OURS), 1),
                ("Photos, than Ultralytics on PyTorch", ratio(folder, TORCH, OURS), None),
                ("Photos, than the limit", ratio(folder, BARE, OURS), None),
                ("int8 than fp32, on ONNX Runtime", ratio(network, OURS_ORT, OURS_ORT + INT8), 1.3),
                ("int8 than fp32, on OpenVINO", ratio(network, OURS, OURS + INT8), 1.3),
                ("One photo, than `yolo predict`", start, 6),
                ("Host work, than the plain path", ratio(host, PLAIN, OURS_ORT), 4),
            ]
        )
        if self.options.chart:
            write_chart(self.options.chart, panels)
        self.cameras({OURS_ORT: workers[OURS_ORT], best: (quantised | fast)[best]})
        self.check_accuracy(["openvino", "cpu"])

    def cameras(self, workers: dict[str, Worker]) -> None:
        """From CPU time, so the figure holds for one core however many took part."""
        decoders = {
            "Decoding and resizing alone": workers[OURS_ORT],
            "Decoding and resizing alone, --fast": self.ours(device="cpu", fast=True),
        }
        contenders = _doing("cpu", self.video, workers) | _doing("decode", self.video, decoders)
        timings = self.race("CPU time of a 1080p H.264 frame", contenders)
        print(f"\n| 1080p cameras at {CAMERA_RATE} frames a second | On one core |\n|---|---|")
        for name, seconds in timings.items():
            print(f"| {name} | {1 / (CAMERA_RATE * statistics.median(seconds)):.1f} |")

    def start_up(self) -> list[float]:
        photo, peaks = self.data / "photos/bus.jpg", {}
        weights = f"model={self.scratch / 'yolov8n.pt'}"
        commands = {
            "yolo-rocm detect": [*_detect(self.model), photo],
            "yolo predict": [
                self.peer_python.with_name("yolo"),
                "predict",
                weights,
                f"source={photo}",
                f"project={self.scratch}",  # Or it writes to the repository that holds its Python.
            ],
        }

        def timed(name: str) -> float:
            usage = measure(commands[name])
            peaks[name] = f"{name} {usage.peak_megabytes:.0f} MB"
            return usage.seconds

        with chdir(self.scratch):
            timings = self.race(
                "One photo, start to finish", {n: partial(timed, n) for n in commands}
            )
        print(f"\nPeak memory: {', '.join(peaks.values())}.")
        return ratio(timings, "yolo predict", "yolo-rocm detect")

    def on_gpu(self, device: str) -> None:
        ours = self.ours(device=device, ready_frames=self.options.photos or 4000)
        settings = {"device": self.options.peer_device, "quantize": 16}
        batches = {
            f"{TORCH}, batch {batch}": self.peer(
                self.scratch / "yolov8n.pt", batch=batch, **settings
            )
            for batch in PEER_BATCHES
        }
        single = {"yolo-rocm": ours, TORCH: self.peer(self.scratch / "yolov8n.pt", **settings)}
        latency = self.race("One 1080p frame", _doing("latency", self.video, single))
        folder = self.race("JPEGs", _doing("files", self.folder, {"yolo-rocm": ours} | batches))
        tasks = {"yolo-rocm": "ready", BARE: "bare"}
        ready = self.race(
            "Ready frames", {n: partial(ours.run, t, self.folder) for n, t in tasks.items()}
        )
        best = min(batches, key=lambda name: sum(folder[name]))
        print_ratios(
            [
                ("Latency, than Ultralytics in fp16", ratio(latency, TORCH, "yolo-rocm"), 5),
                (f"JPEGs, than {best}", ratio(folder, best, "yolo-rocm"), 10),
                ("Ready frames, than the limit", ratio(ready, BARE, "yolo-rocm"), 1 / 1.2),
            ]
        )
        self.check_accuracy([device])

    def check_accuracy(self, devices: list[str]) -> None:
        score = partial(average_precision, self.data, self.model)
        plain = score("--device", "cpu", "--no-rewrite")
        least = {f"--device {name}": plain - MAX_AP_LOSS for name in devices}
        least[f"--device {devices[-1]} --fast"] = LEAST_FAST_AP
        if not self.options.gpu:
            least |= {f"--device {name} --precision int8": LEAST_INT8_AP for name in devices}
        print(f"\n| Flags | AP | Least |\n|---|---|---|\n| The plain path | {plain:.4f} | |")
        missed = False
        for flags, limit in least.items():
            found = score(*flags.split(), *["--calibrate", str(self.samples)] * ("int8" in flags))
            print(f"| `{flags}` | {found:.4f} | {limit:.3f} |", flush=True)
            missed |= found < limit
        if missed:
            sys.exit("AP is too low.")


def _detect(model: Path) -> list[object]:
    return [sys.executable, "-m", "yolo_rocm", "detect", "--model", model]


def _doing(task: str, path: Path, workers: dict[str, Worker]) -> dict[str, Callable[[], float]]:
    return {name: partial(worker.run, task, path) for name, worker in workers.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer-python", type=Path, required=True)
    parser.add_argument("--gpu", metavar="DEVICE", help="run the GPU rows on rocm or torch")
    parser.add_argument("--peer-device", default="0", help="Ultralytics' device for the GPU rows")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--photos", type=int, help="the size of the folder")
    parser.add_argument("--chart", type=Path, help="where to write the CPU rows as SVG")
    options = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.update(NO_TELEMETRY, YOLO_CONFIG_DIR=str(scratch))
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # A warm start has compiled bytecode.
        bench = Bench(options, scratch, stack)
        if options.gpu:
            bench.on_gpu(options.gpu)
        else:
            bench.on_cpu()


if __name__ == "__main__":
    main()
