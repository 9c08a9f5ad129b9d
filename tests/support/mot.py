"""Runs the tracker over a MOTChallenge sequence, and has an outside library score it."""

import motrics
import numpy as np

from yolo_rocm.vision.track import LOW_SCORE, Tracker

FRAMES_PER_SECOND = {"MOT16-11": 30, "MOT16-13": 25, "TUD-Campus": 25, "TUD-Stadtmitte": 25}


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
        ids = tracker.update(found[:, 2:6], found[:, 6], np.zeros(len(found), np.int64), every)
        tracked = ids != -1
        yield (
            real[:, 1].astype(int).tolist(),
            np.ascontiguousarray(real[:, 2:6]),
            ids[tracked].tolist(),
            found[tracked, 2:6],
        )


def hota(folder, score_threshold=0.25, every=1):
    return motrics.compute_hota(*zip(*follow(folder, score_threshold, every), strict=True)).hota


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
