from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.checks import iou
from yolo_rocm import Detections, Detector
from yolo_rocm.types import Masks
from yolo_rocm.vision.boxes import corners_of, polygon_iou, upright_boxes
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
    assert least <= recall(found, people) <= most


SIZE = (400, 560)
WINDOWS = tile_windows(SIZE, (240, 320), 0.25)


def detections(boxes, **shapes):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    scores = np.linspace(0.9, 0.5, len(boxes), dtype=np.float32)
    return Detections(boxes, scores, np.zeros(len(boxes), np.int64), ("thing",), **shapes)


def merged(objects, describe):
    """`describe` is a perfect detector, given what a tile shows of each object's pixels."""
    found = []
    for left, top, right, bottom in WINDOWS[1:]:
        parts = [mask[top:bottom, left:right] for mask in objects]
        found.append(describe([part for part in parts if part.sum() > 50], (left, top)))
    return merge_tiles([found[0][:0], *found], WINDOWS, 0.4, agnostic=False)


def painted(polygon):
    return cv2.fillPoly(np.zeros(SIZE, np.uint8), [np.round(polygon).astype(np.int32)], 1)


def box_of(part):
    left, top, width, height = cv2.boundingRect(part)
    return left, top, left + width, top + height


def segmented(parts, _):
    boxes = np.array(list(map(box_of, parts)), np.int64).reshape(-1, 4)
    patches = (p[b[1] : b[3], b[0] : b[2]] > 0 for p, b in zip(parts, boxes, strict=True))
    return detections(boxes, masks=Masks((240, 320), boxes[:, :2], tuple(patches)))


def oriented(parts, _):
    corners = [cv2.boxPoints(cv2.minAreaRect(cv2.findNonZero(part))) for part in parts]
    polygons = np.array(corners, np.float32).reshape(-1, 4, 2)
    return detections(upright_boxes(polygons).clip(0, (320, 240) * 2), polygons=polygons)


def test_masks_are_moved_and_joined():
    across = painted([(100, 200), (280, 60), (460, 200), (280, 340)])
    inside = painted([(500, 350), (540, 350), (520, 390)])
    found = merged([across, inside], segmented)
    masks = np.asarray(found[np.argsort(found.boxes[:, 0])].masks)
    np.testing.assert_array_equal(masks, np.array([across, inside], bool))


def test_each_keypoint_comes_from_a_tile_that_sees_it():
    points = np.float32([(110, 50, 0.7), (450, 90, 0.7)])

    def posed(parts, origin):
        local = points - (*origin, 0)
        # Outside the tile: a higher score, at a wrong place.
        local[(local[:, 0] < 0) | (local[:, 0] > 320)] += (9, 9, 0.2)
        keypoints = np.repeat(local[None], len(parts), axis=0).astype(np.float32)
        return detections(list(map(box_of, parts)), keypoints=keypoints)

    found = merged([painted([(100, 40), (460, 40), (460, 100), (100, 100)])], posed)
    assert found.boxes.tolist() == [[100, 40, 461, 101]]
    np.testing.assert_allclose(found.keypoints, [points])


@pytest.mark.parametrize("length", [60, 200, 380])
@pytest.mark.parametrize("degrees", [0, 20, 45, 135])
def test_slanted_neighbours_stay_apart_and_whole(length, degrees):
    angle = np.radians(degrees)
    centres = np.outer([-24, 0, 24], (-np.sin(angle), np.cos(angle))) + np.array([290, 205])
    half = np.array([length / 2, 9])
    ships = corners_of(np.hstack([centres - half, centres + half]), np.full(3, angle))
    found = merged(list(map(painted, ships)), oriented)
    assert len(found) == 3
    for ship in ships:
        assert polygon_iou(found.polygons, np.array([ship] * 3)).max() > 0.85
    np.testing.assert_allclose(found.boxes, upright_boxes(found.polygons), atol=1e-3)


def test_an_empty_scene_keeps_its_kind_of_shape():
    assert np.asarray(merged([], segmented).masks).shape == (0, *SIZE)
    assert merged([], oriented).polygons.shape == (0, 4, 2)
