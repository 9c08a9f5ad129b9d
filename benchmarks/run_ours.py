"""This project as a contender."""

import itertools
import os
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import onnx

from benchmarks.limit import multiply_adds, peak_rate, runs_per_second
from benchmarks.workers import Task, median_seconds, serve
from yolo_rocm import Detector
from yolo_rocm.engines.verdicts import cpu_model
from yolo_rocm.inputs.frames import decoding_tasks
from yolo_rocm.types import Image, Source

READY_FRAMES_ON_GPU, READY_FRAMES_ON_CPU = 4000, 16
BARE_SECONDS = 1


def seconds_per_item(items: Iterable[object]) -> float:
    start = time.perf_counter()
    count = sum(1 for _ in items)
    return (time.perf_counter() - start) / count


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
        [Source("video", path, path)], settings, model.least_side, [], lambda *_: None
    )
    size = model.input_size(next(tasks)())
    with detector._executor.predictor(model.plan(size)) as predictor:
        start = cpu_seconds()
        count = sum(1 for task in tasks if predictor.preprocess(task().model_input))
        return (cpu_seconds() - start) / count


def describe(detector: Detector) -> dict[str, object]:
    engine = detector.model.engine
    return {
        "device": engine.device,
        "engine": engine.description,
        "is_gpu": engine.is_gpu,
        "precision": detector.model.spec.precision,
        "cores": engine.cores,
        "cpu": cpu_model(),
    }


def work(detector: Detector, path: str) -> float:
    """The mean multiply-adds for a frame: the file's whole graph, at the size that each runs at."""
    sizes = [detector.model.input_size(result.frame) for result in detector.stream(path)]
    graph = onnx.load(detector.model.files[0])
    counts = {size: multiply_adds(graph, size) for size in set(sizes)}
    return statistics.fmean(counts[size] for size in sizes)


def peak(detector: Detector) -> float:
    return peak_rate(detector.model.engine, detector.model.spec.precision)


def ready_frame(detector: Detector, path: str) -> Image:
    """At the model's own size, so that it needs no resizing."""
    return cv2.resize(next(read_one_by_one(path)), detector.model.spec.size[::-1])


def ready(detector: Detector, path: str) -> float:
    count = READY_FRAMES_ON_GPU if detector.model.engine.is_gpu else READY_FRAMES_ON_CPU
    results = detector.stream([ready_frame(detector, path)] * count)
    return seconds_per_item(result.detections for result in results)


def bare(detector: Detector, path: str) -> float:
    """The sessions of `ready` on the same frame, with nothing around them."""
    image, model = ready_frame(detector, path), detector.model
    plan = model.plan(model.spec.size, model.engine.bulk_sessions, in_bulk=True)
    with ExitStack() as stack:
        predictors = [
            stack.enter_context(detector._executor.predictor(plan)) for _ in range(plan.sessions)
        ]
        for predictor, slot in itertools.product(predictors, range(plan.batch)):
            predictor.preprocess(image, slot)
        sessions = [predictor.session for predictor in predictors]
        return 1 / (plan.batch * runs_per_second(sessions, BARE_SECONDS))


def make_tasks(**settings: Any) -> dict[str, Task]:
    detector = Detector(**settings)

    def files(path: str) -> float:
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

    tasks: dict[str, Task] = {task.__name__: task for task in (files, cpu, latency, host)}
    for task in (decode, describe, work, peak, ready, bare):
        tasks[task.__name__] = partial(task, detector)
    return tasks


if __name__ == "__main__":
    serve(make_tasks)
