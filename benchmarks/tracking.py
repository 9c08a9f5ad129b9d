"""Shows that tracking takes about as long per object in a large crowd as in a small one."""

import statistics
import sys
import time
from functools import partial

from benchmarks.report import race, ratio
from tests.support.mot import crowd
from yolo_rocm.vision.track import Tracker

COUNTS = (300, 3_000)
FRAMES = 40
SPACINGS = {"Apart": 2.0, "Overlapping": 0.7}
"""The distance between neighbours, in box sizes."""
ALLOWED_GROWTH = 2.0
"""Of the time per object."""


def seconds_per_frame(count: int, spacing: float) -> float:
    frames, tracker = list(crowd(count, FRAMES, spacing)), Tracker(30, 0.25)
    start = time.process_time()
    for frame in frames:
        tracker.step(*frame, 1 / 30)
    return (time.process_time() - start) / FRAMES


def main() -> bool:
    is_linear, scale = True, COUNTS[1] / COUNTS[0]
    for title, spacing in SPACINGS.items():
        runs = {f"{n:,} objects": partial(seconds_per_frame, n, spacing) for n in COUNTS}
        small, large = runs
        growth = statistics.median(ratio(race(title, runs, rounds=3), large, small))
        print(f"\n{scale:g} times the objects take {growth:.1f} times as long.")
        is_linear &= growth <= ALLOWED_GROWTH * scale
    return is_linear


if __name__ == "__main__":
    sys.exit(not main())
