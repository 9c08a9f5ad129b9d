"""This project as a contender."""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from benchmarks.workers import Task, serve
from yolo_rocm import Detector
from yolo_rocm.inputs.frames import decoding_tasks
from yolo_rocm.types import Frame, Image, Source

READY_FRAMES = 1000


def seconds_per_item(items: Iterable[object]) -> float:
    start = time.perf_counter()
    count = sum(1 for _ in items)
    return (time.perf_counter() - start) / count


def median_seconds(action: Callable[[], object], runs: int = 30) -> float:
    return statistics.median(seconds_per_item(action() for _ in "1") for _ in range(runs))


def cpu_seconds() -> float:
    """Of this process and the children that it has waited for."""
    return sum(os.times()[:4])


def read_one_by_one(path: str) -> Iterator[Image]:
    if Path(path).is_dir():
        yield from (cv2.imread(str(file)) for file in sorted(Path(path).iterdir()))
        return
    video = cv2.VideoCapture(path)
    while (frame := video.read()[1]) is not None:
        yield frame


def decode(detector: Detector, path: str) -> float:
    """The CPU time of all that comes before the network."""
    settings, model = detector.settings.reading, detector.model
    tasks = decoding_tasks(
        [Source("video", path, path)], settings, max(model.spec.size), [], lambda *_: None
    )
    size = model.input_size(next(tasks)())
    with detector._executor.predictor(model.plan(size)) as predictor:
        start = cpu_seconds()
        count = sum(1 for task in tasks if predictor.preprocess(task().model_input))
        return (cpu_seconds() - start) / count


def make_tasks(ready_frames: int = READY_FRAMES, **settings: Any) -> dict[str, Task]:
    detector = Detector(**settings)

    def files(path: str) -> float:
        if not settings.get("rewrite", True):  # The original script's method has no pipeline.
            return seconds_per_item(map(detector, read_one_by_one(path)))
        return seconds_per_item(result.detections for result in detector.stream(path))

    def cpu(path: str) -> float:
        start = cpu_seconds()
        count = sum(1 for result in detector.stream(path) if result.detections is not None)
        return (cpu_seconds() - start) / count

    def latency(path: str) -> float:
        frame = next(read_one_by_one(path))
        return median_seconds(lambda: detector(frame))

    def host(path: str) -> float:
        frame, samples = next(read_one_by_one(path)), []
        with detector.predictor() as predictor:
            for _ in range(15):
                start = time.perf_counter()
                placement = predictor.preprocess(frame)
                prepared = time.perf_counter()
                outputs = predictor.session.run()
                inferred = time.perf_counter()
                predictor.postprocess(outputs, placement, detector.settings.detection)
                samples.append(prepared - start + time.perf_counter() - inferred)
        return statistics.median(samples)

    def ready(path: str) -> float:
        frame = cv2.resize(next(read_one_by_one(path)), detector.model.spec.size[::-1])
        return seconds_per_item(detector.stream([frame] * ready_frames))

    def bare(path: str) -> float:
        """The limit: the same sessions on a ready tensor, with nothing around them."""
        image, model = next(read_one_by_one(path)), detector.model
        seconds, sessions = None if Path(path).is_dir() else 0.0, model.engine.bulk_sessions
        frame = Frame("", 0, seconds, image.shape[1], image.shape[0], 0, image)
        plan = model.plan(model.input_size(frame), sessions, in_bulk=True)
        with ExitStack() as stack, ThreadPoolExecutor(sessions) as threads:
            runners = [
                stack.enter_context(detector._executor.predictor(plan)) for _ in range(sessions)
            ]
            for predictor in runners:
                predictor.preprocess(image)
            start = time.perf_counter()
            list(
                threads.map(lambda predictor: [predictor.session.run() for _ in range(20)], runners)
            )
            return (time.perf_counter() - start) / (20 * sessions * plan.batch)

    tasks = {task.__name__: task for task in (files, cpu, latency, host, ready, bare)}
    return tasks | {"decode": partial(decode, detector)}


if __name__ == "__main__":
    serve(make_tasks)
