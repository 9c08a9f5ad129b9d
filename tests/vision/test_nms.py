import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.checks import iou
from yolo_rocm.vision.boxes import nms


def test_neighbours_far_from_the_origin_both_survive():
    boxes = np.array([[200, 200, 230, 280], [240, 200, 270, 280]], np.float32)
    assert nms(boxes, np.array([0.8, 0.9]), None, 0.4).tolist() == [1, 0]


def test_negative_coordinates_do_not_suppress_across_classes():
    boxes = np.array([[0, 0, 10, 10], [-11, -11, -1, -1], [-11, 0, -1, 10]], np.float32)
    assert nms(boxes, np.array([0.9, 0.8, 0.7]), np.array([0, 1, 1]), 0.4).tolist() == [0, 1, 2]


@given(st.integers(0, 2**32), st.integers(0, 60), st.floats(0.05, 0.95), st.booleans())
def test_it_equals_the_textbook_algorithm(seed, count, threshold, agnostic):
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
