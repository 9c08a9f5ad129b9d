import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.checks import iou
from yolo_rocm.vision.boxes import corners_of, nms, polygon_iou, rotated_nms


def test_neighbours_far_from_the_origin_both_survive():
    boxes = np.array([[200, 200, 230, 280], [240, 200, 270, 280]], np.float32)
    assert nms(boxes, np.array([0.8, 0.9]), None, 0.4).tolist() == [1, 0]


def test_negative_coordinates_do_not_suppress_across_classes():
    boxes = np.array([[0, 0, 10, 10], [-11, -11, -1, -1], [-11, 0, -1, 10]], np.float32)
    assert nms(boxes, np.array([0.9, 0.8, 0.7]), np.array([0, 1, 1]), 0.4).tolist() == [0, 1, 2]


@given(st.integers(0, 2**32), st.integers(0, 60), st.floats(0.05, 0.95), st.booleans())
def test_nms_equals_the_textbook_algorithm(seed, count, threshold, agnostic):
    random = np.random.default_rng(seed)
    corners = random.uniform(-50, 50, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(1, 80, (count, 2))]).astype(np.float32)
    scores = random.uniform(0.01, 2, count).astype(np.float32)
    classes = random.integers(0, 3, count)

    expected = []
    for index in np.argsort(-scores):
        rivals = [kept for kept in expected if agnostic or classes[kept] == classes[index]]
        if all(iou(boxes[kept], boxes[index]) <= threshold for kept in rivals):
            expected.append(index)

    assert nms(boxes, scores, None if agnostic else classes, threshold).tolist() == expected


def turned(box, degrees=0):
    return corners_of(np.array([box]), np.radians([degrees]))


def oracle_iou(first, second):
    """Sutherland-Hodgman clipping and the shoelace formula, on complex numbers."""

    def edges(points):
        return zip(points, points[1:] + points[:1], strict=True)

    def area(points):
        return sum((a.conjugate() * b).imag for a, b in edges(points)) / 2

    first, second = ([complex(*point) for point in p.tolist()] for p in (first, second))
    shared = second
    for start, end in edges(first):
        outline, shared = shared, []
        for a, b in edges(outline):
            side_a, side_b = (((end - start).conjugate() * (p - start)).imag for p in (a, b))
            if side_a >= 0:
                shared.append(a)
            if side_a * side_b < 0:
                shared.append(a + (b - a) * side_a / (side_a - side_b))
    return area(shared) / (area(first) + area(second) - area(shared))


def random_polygons(rng, count, spread):
    """On a grid, and often at round angles, so that many edges coincide."""
    starts = rng.integers(-spread, spread, (count, 2))
    boxes = np.hstack([starts, starts + rng.integers(1, 20, (count, 2))])
    round_angles = rng.integers(-2, 5, count) * math.pi / 4
    angles = np.where(rng.random(count) < 0.5, round_angles, rng.uniform(-4, 4, count))
    return corners_of(boxes, angles)


def test_a_positive_angle_turns_clockwise_on_the_screen():
    corners = turned((0, 0, 40, 20), 90)
    assert corners.dtype == np.float32
    np.testing.assert_allclose(corners[0], [(30, -10), (30, 30), (10, 30), (10, -10)], atol=1e-5)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (turned((0, 0, 40, 20), 33), turned((0, 0, 40, 20), 33), 1),
        (turned((0, 0, 40, 20), 33), turned((0, 0, 40, 20), 213)[:, ::-1], 1),
        (turned((0, 0, 100, 100), 20), turned((45, 45, 55, 55), 70), 0.01),
        (turned((0, 0, 10, 10)), turned((10, 0, 20, 10)), 0),
        (turned((0, 0, 10, 10)), turned((0, 0, 10, 10), 45), math.sqrt(0.5)),
        (turned((0, 0, 10, 10)), turned((5, 0, 5, 10), 30), 0),
        (turned((5, 5, 5, 5)), turned((5, 5, 5, 5)), 0),
    ],
    ids=["identical", "reversed", "nested", "touching", "octagon", "line", "points"],
)
def test_polygon_iou(first, second, expected):
    assert polygon_iou(first, second)[0] == pytest.approx(expected, abs=1e-5)
    assert polygon_iou(second, first)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("stretch", [(1, 1), (3, 0.5)])
def test_polygon_iou_agrees_with_polygon_clipping(stretch):
    rng = np.random.default_rng(0)
    first, second = (random_polygons(rng, 1500, 5) * stretch for _ in range(2))
    expected = list(map(oracle_iou, first, second))
    np.testing.assert_allclose(polygon_iou(first, second), expected, atol=1e-5)


@pytest.mark.parametrize("agnostic", [False, True])
def test_rotated_nms_agrees_with_the_greedy_definition(agnostic):
    rng = np.random.default_rng(1)
    polygons, scores, kinds = random_polygons(rng, 300, 12), rng.random(300), rng.choice(2, 300)
    expected = []
    for row in np.argsort(-scores):
        rivals = (kept for kept in expected if agnostic or kinds[kept] == kinds[row])
        if all(oracle_iou(polygons[kept], polygons[row]) <= 0.317 for kept in rivals):
            expected.append(row)
    assert 20 < len(expected) < 200
    assert rotated_nms(polygons, scores, None if agnostic else kinds, 0.317).tolist() == expected


def test_rotated_nms_takes_no_candidates():
    polygons = corners_of(np.empty((0, 4)), np.empty(0))
    assert polygons.shape == (0, 4, 2)
    assert polygons[rotated_nms(polygons, np.empty(0), None, 0.5)].shape == (0, 4, 2)
