from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.checks import iou
from yolo_rocm import Detections, Detector
from yolo_rocm.vision.tiles import merge_tiles, tile_windows


@given(st.integers(1, 2000), st.integers(1, 2000), st.floats(0, 0.75))
def test_tiles_cover_the_image_and_overlap(height, width, overlap):
    whole, *tiles = tile_windows((height, width), (320, 640), overlap)
    assert whole == (0, 0, width, height)
    assert bool(tiles) == (height > 320 or width > 640)
    for axis, length, side in ((0, width, 640), (1, height, 320)):
        spans = sorted({(tile[axis], tile[axis + 2]) for tile in tiles or [whole]})
        assert (spans[0][0], spans[-1][1]) == (0, length)
        assert all(end - start == min(side, length) for start, end in spans)
        assert all(a[1] - b[0] >= overlap * side - 1 for a, b in pairwise(spans))


def seen_from(window, objects, random):
    """What a perfect detector reports: the part of each object that is in the window."""
    origin = np.array(window[:2] * 2)
    boxes = np.clip(objects, origin, window[2:] * 2) - origin
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2] > 2).all(axis=1)].astype(np.float32)
    scores = random.uniform(0.3, 1, len(boxes)).astype(np.float32)
    return Detections(boxes, scores, np.zeros(len(boxes), np.int64), ("thing",))


@given(st.integers(0, 2**32), st.sampled_from([40, 150, 500, 1000]), st.booleans())
def test_each_object_is_found_once_and_whole(seed, cell, whole_image_sees_them):
    random, size = np.random.default_rng(seed), (1080, 1920)
    cells = [(x, y) for x in range(0, 1921 - cell, cell) for y in range(0, 1081 - cell, cell)]
    origins = random.permutation(cells)[:30]
    insets = random.uniform(0.02, 0.3, (len(origins), 4)) * cell
    objects = np.hstack([origins + insets[:, :2], origins + cell - insets[:, 2:]])
    windows = tile_windows(size, (640, 640), 0.2)
    found = [seen_from(window, objects, random) for window in windows]
    found[0] = found[0] if whole_image_sees_them else found[0][:0]

    merged = merge_tiles(found, windows, 0.4, agnostic=False)

    assert len(merged) == len(objects)
    assert all(max(iou(box, truth) for box in merged.boxes) > 0.99 for truth in objects)
    assert (np.diff(merged.scores) <= 0).all()


def recall(found, truth):
    unmatched = list(truth)
    for box in found.boxes:
        best = max(unmatched, key=lambda person: iou(box, person))
        if iou(box, best) >= 0.5:
            unmatched.remove(best)
    return len(truth) - len(unmatched)


@pytest.mark.parametrize(("tile", "least", "most"), [(False, 0, 25), (True, 27, 42)])
def test_tiling_finds_more_of_a_crowd(data, yolov8n, tile, least, most):
    table = np.loadtxt(data / "large/MOT17-04-000001.gt.txt", delimiter=",")
    people = [[x, y, x + w, y + h] for x, y, w, h in table[table[:, 7] == 1, 2:6].tolist()]
    with Detector(yolov8n, device="cpu", classes=["person"], tile=tile, batch=4) as detector:
        found = detector(data / "large/MOT17-04-000001.jpg")
    matched = recall(found, people)
    print(f"{matched} of {len(people)} people, from {len(found)} boxes")
    assert least <= matched <= most
