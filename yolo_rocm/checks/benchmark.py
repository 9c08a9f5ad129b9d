"""Times each stage of detecting in one image."""

import itertools
import time
from dataclasses import dataclass

import cv2
import numpy as np

from yolo_rocm.detector import Detector
from yolo_rocm.engines.session import HipGraph, hip_graph_of
from yolo_rocm.runtime.predictor import Predictor
from yolo_rocm.types import ImageLike, Labels

STAGES = ("decode", "preprocess", "inference", "postprocess", "end_to_end")
_WARM_UP_SECONDS = 0.5
_MIN_RUNS = 5


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p99_ms: float
    fps: float


@dataclass(frozen=True)
class Report:
    model: str
    device: str
    precision: str
    path: str
    input_size: tuple[int, int]
    image_size: tuple[int, int]
    runs: int
    stages: dict[str, Timing]
    cpu_ms_per_frame: float
    """Summed over all threads."""
    hip_graph: HipGraph | None = None
    names: str = Labels.origin
    """Where the class names came from."""


def benchmark(
    detector: Detector, image: ImageLike, runs: int | None = None, seconds: float = 5.0
) -> Report:
    """Measures `runs` frames, or as many as fit in `seconds`. The caller has checked the image."""
    settings, first = detector.settings.detection, detector.read(image)
    image_size, input_size = (first.height, first.width), detector.model.input_size(first)

    def one_frame(predictor: Predictor) -> list[float]:
        start = time.perf_counter()
        pixels = detector.read(image).model_input
        decoded = time.perf_counter()
        placement = predictor.preprocess(pixels).for_full_size(image_size)
        prepared = time.perf_counter()
        outputs = predictor.infer()
        inferred = time.perf_counter()
        predictor.postprocess(outputs, placement, settings)
        marks = [start, decoded, prepared, inferred, time.perf_counter()]
        return [b - a for a, b in itertools.pairwise(marks)] + [marks[-1] - start]

    with detector.predictor(size=input_size) as predictor:
        deadline = time.perf_counter() + _WARM_UP_SECONDS
        while time.perf_counter() < deadline:
            one_frame(predictor)
        samples: list[list[float]] = []
        cpu_start, deadline = time.process_time(), time.perf_counter() + seconds
        while len(samples) < (runs or _MIN_RUNS) or (not runs and time.perf_counter() < deadline):
            samples.append(one_frame(predictor))
        cpu_seconds = time.process_time() - cpu_start

    model = detector.model
    medians, slowest = (1000 * np.percentile(samples, [50, 99], axis=0)).tolist()
    timings = (Timing(ms, p99, 1000 / ms) for ms, p99 in zip(medians, slowest, strict=True))
    return Report(
        model=model.files[0].name,
        names=model.labels.origin,
        device=model.engine.description,
        precision=model.spec.precision,
        path="tuned" if model.spec.tuned else "plain",
        input_size=input_size,
        image_size=image_size,
        runs=len(samples),
        stages=dict(zip(STAGES, timings, strict=True)),
        cpu_ms_per_frame=1000 * cpu_seconds / len(samples),
        hip_graph=hip_graph_of(predictor.session),
    )


def sample_jpeg() -> bytes:
    """A 1080p picture that is about as hard to decode as a photo."""
    noise = np.random.default_rng(0).integers(0, 256, (68, 120, 3), np.uint8)
    picture = cv2.resize(noise, (1920, 1080), interpolation=cv2.INTER_CUBIC)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
