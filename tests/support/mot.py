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
