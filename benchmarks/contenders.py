"""The inputs and the contenders of one run of `make bench`. Each is made when it is first used."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from benchmarks.inputs import enlarge_images, link_images, repeat_video
from benchmarks.precision import collect_samples
from benchmarks.workers import Worker

OURS = "yolo-rocm"
TORCH, ORT, OPENVINO = (f"Ultralytics, {e}" for e in ("PyTorch", "ONNX Runtime", "OpenVINO"))
PHOTOS, LARGE_PHOTOS, VIDEO_REPEATS = 48, 24, 3


class Bench:
    def __init__(self, data: Path, peer_python: Path, scratch: Path, stack: ExitStack) -> None:
        self.data, self.scratch, self._stack = data.resolve(), scratch, stack
        self.peer_python = peer_python.absolute()  # Resolving it would leave its environment.
        self.model = self.data / "models/yolov8n.onnx"
        self.clip = self.data / "video/TrafficHD_short.mp4"
        self._photos = sorted((self.data / "coco/images").iterdir())

    def ours(self, **settings: Any) -> Worker:
        worker = Worker(sys.executable, "run_ours", model=self.model, **settings)
        return self._stack.enter_context(closing(worker))

    def peer(self, model: Path, **settings: Any) -> Worker:
        worker = Worker(str(self.peer_python), "run_ultralytics", model=model, **settings)
        return self._stack.enter_context(closing(worker))

    def convert(self, *engines: str) -> Path:
        """Writes the model as a checkpoint, which is returned, and for these engines beside it."""
        command = [str(self.peer_python), "-m", "benchmarks.run_ultralytics", "convert"]
        subprocess.run(
            [*command, self.model, self.scratch, *engines], check=True, stdout=sys.stderr
        )
        return self.scratch / "yolov8n.pt"

    def folder_of(self, count: int) -> Path:
        return link_images(self._photos, count, self.scratch / f"{count}-photos")

    @cached_property
    def photos(self) -> Path:
        return self.folder_of(PHOTOS)

    @cached_property
    def large_photos(self) -> Path:
        return enlarge_images(self._photos[:LARGE_PHOTOS], self.scratch / "large")

    @cached_property
    def video(self) -> Path:
        repeat_video(self.clip, VIDEO_REPEATS, path := self.scratch / "clip.mp4")
        return path

    @cached_property
    def samples(self) -> Path:
        """To calibrate int8."""
        (folder := self.scratch / "samples").mkdir()
        collect_samples(self.data, folder)
        return folder


def doing(task: str, path: Path, workers: dict[str, Worker]) -> dict[str, Callable[[], float]]:
    return {name: partial(worker.run, task, path) for name, worker in workers.items()}
