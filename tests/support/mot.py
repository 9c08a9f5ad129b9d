"""Runs the tracker over a MOTChallenge sequence, and has an outside library score it."""

from collections import Counter

import motrics
import numpy as np

from yolo_rocm.types import Detections
from yolo_rocm.vision.analytics import Analytics
from yolo_rocm.vision.track import LOW_SCORE, Tracker

FRAMES_PER_SECOND = {"MOT16-11": 30, "MOT16-13": 25, "TUD-Campus": 25, "TUD-Stadtmitte": 25}
SIZES = {name: (1080, 1920) if "16" in name else (480, 640) for name in FRAMES_PER_SECOND}
LINES = {
    **{f"x={x}": (x, 0, x, 1) for x in (0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)},
    **{f"y={y}": (0, y, 1, y) for y in (0.6, 0.7, 0.8, 0.9)},
    "short": (0.45, 0.55, 0.45, 0.7),
    "slanted": (0.2, 0.5, 0.7, 1),
}


def read(path):
    """Rows of frame, id, left, top, right, bottom and score. In truth, a score of 0 is 'ignore'."""
    rows = np.loadtxt(path, delimiter=",", usecols=range(7))
    rows[:, 4:6] += rows[:, 2:4]
    return rows


def follow(folder, score_threshold=0.25, every=1):
    """Frame by frame: the true ids, the true boxes, the tracker's ids and its boxes."""
    truth, detections = read(folder / "gt.txt"), read(folder / "det.txt")
    truth = truth[truth[:, 6] != 0]
    detections = detections[detections[:, 6] > min(LOW_SCORE, score_threshold)]
    tracker = Tracker(FRAMES_PER_SECOND[folder.name], score_threshold)
    for frame in range(1, int(truth[:, 0].max()) + 1, every):
        real, found = truth[truth[:, 0] == frame], detections[detections[:, 0] == frame]
        seconds = every / FRAMES_PER_SECOND[folder.name]
        ids = tracker.step(found[:, 2:6], found[:, 6], np.zeros(len(found), np.int64), seconds)
        tracked = ids != -1
        yield (
            real[:, 1].astype(int).tolist(),
            np.ascontiguousarray(real[:, 2:6]),
            ids[tracked].tolist(),
            found[tracked, 2:6],
        )


def hota(folder, score_threshold=0.25, every=1):
    return motrics.compute_hota(*zip(*follow(folder, score_threshold, every), strict=True)).hota


def detections_of(folder, every=1):
    """Each frame's time and detections, clipped to the picture as a detector's are."""
    rows, size = read(folder / "det.txt"), SIZES[folder.name]
    for frame in range(1, int(read(folder / "gt.txt")[:, 0].max()) + 1, every):
        found = rows[(rows[:, 0] == frame) & (rows[:, 6] > LOW_SCORE)].astype(np.float32)
        boxes, ids = found[:, 2:6].clip(0, size[::-1] * 2), np.zeros(len(found), np.int64)
        yield (
            frame / FRAMES_PER_SECOND[folder.name],
            Detections(boxes, found[:, 6], ids, ("person",)),
        )


def true_counts(folder, hover_seconds=1):
    """By line and direction: every step of a labelled person's bottom centre through the line.

    A step there and one back within `hover_seconds` cancel each other.
    """
    hover_frames = hover_seconds * FRAMES_PER_SECOND[folder.name]
    truth, counts = read(folder / "gt.txt"), Counter()
    truth = truth[truth[:, 6] != 0]
    size = np.array(SIZES[folder.name][::-1])
    for person in np.unique(truth[:, 1]):
        rows = truth[truth[:, 1] == person]
        rows = rows[np.argsort(rows[:, 0])]
        x, y = (rows[:, 2] + rows[:, 4]) / 2 / size[0], rows[:, 5] / size[1]
        for name, (x1, y1, x2, y2) in LINES.items():
            is_in = (x - x1) * (y2 - y1) - (y - y1) * (x2 - x1) > 0
            # Labels go on past the picture's edge, where a detector's boxes are cut off.
            along = (x.clip(0, 1) - x1) * (x2 - x1) + (y.clip(0, 1) - y1) * (y2 - y1)
            is_within = (along >= 0) & (along <= (x2 - x1) ** 2 + (y2 - y1) ** 2)
            steps = []
            for step in np.flatnonzero(is_in[1:] != is_in[:-1]) + 1:
                is_back = steps and rows[step, 0] - rows[steps[-1], 0] < hover_frames
                steps = steps[:-1] if is_back else [*steps, step]
            counts.update((name, "in" if is_in[s] else "out") for s in steps if is_within[s])
    return counts


def our_counts(folder, every=1):
    tracker, analytics = Tracker(score_threshold=0.25), Analytics(lines=LINES)
    for seconds, found in detections_of(folder, every):
        analytics.update(tracker.update(found, seconds), SIZES[folder.name], seconds)
    analytics.close()
    return Counter({(line, way): count for (line, _, way), count in analytics.counts.items()})


def miscounts(counts, truth):
    return sum(abs(counts[key] - truth[key]) for key in counts | truth)


def crowd(count, frames, spacing, seed=0):
    """Boxes, scores and classes for each frame. Some objects are missed, weak or misnamed."""
    random = np.random.default_rng(seed)
    centres = random.uniform(0, 20 * spacing * count**0.5, (count, 2))
    sizes, speeds = random.uniform(14, 26, (count, 2)), random.normal(0, 1.5, (count, 2))
    class_ids = random.integers(0, 2, count)
    for frame in range(frames):
        now = centres + frame * speeds + random.normal(0, 0.5, (count, 2))
        boxes = np.hstack([now - sizes / 2, now + sizes / 2]).astype(np.float32)
        seen = random.permutation(count)[: count * 19 // 20]
        flickers = random.random(count) < 0.02
        yield boxes[seen], random.uniform(0.15, 1, len(seen)), (class_ids ^ flickers)[seen]
