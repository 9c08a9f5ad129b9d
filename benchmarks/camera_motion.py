"""What following the camera's motion costs a tracked video, if the camera is still or sways."""

import statistics
import sys
import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np

from benchmarks.report import race, ratio
from tests.support import videos
from yolo_rocm import Detector
from yolo_rocm.inputs.sources import expand
from yolo_rocm.stages.track import Track
from yolo_rocm.stages.view import FollowView

FRAMES, ROUNDS = 100, 7
MOST_SHARE = 0.05
"""For a still camera."""


def write_clip(data: Path, path: Path, swing: int) -> Path:
    """A motorway in 1080p."""
    with av.open(data / "video/Traffic.mp4") as source:
        frames = islice(source.decode(video=0), FRAMES)
        images = [one.to_ndarray(width=2080, height=1080, format="bgr24") for one in frames]
    lefts = (80 + swing * np.sin(np.arange(FRAMES) / 3)).astype(int)
    return videos.save(
        [a[:, x:][:, :1920].copy() for a, x in zip(images, lefts, strict=True)], path
    )


def seconds_per_frame(detector: Detector, clip: Path, measures: bool) -> float:
    thresholds = detector.settings.detection.class_thresholds(detector.model.labels)
    stages, start = [FollowView(measures=measures), Track(thresholds)], time.perf_counter()
    count = sum(1 for _ in detector.run(expand([clip]), stages))
    return (time.perf_counter() - start) / count


def main(data: Path) -> bool:
    shares = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Detector(data / "models/yolov8n.onnx") as detector,
    ):
        for title, swing in (("Still", 0), ("Swaying", 60)):
            clip = write_clip(data, Path(scratch, f"{title}.mp4"), swing)
            run = partial(seconds_per_frame, detector, clip)
            timings = race(
                title, {"With": partial(run, True), "Without": partial(run, False)}, ROUNDS
            )
            shares.append(statistics.median(ratio(timings, "With", "Without")) - 1)
            print(f"\nIt adds {shares[-1]:.1%}.")
    return shares[0] < MOST_SHARE


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
