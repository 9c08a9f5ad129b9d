import numpy as np
import pytest

from yolo_rocm.settings.detection import View
from yolo_rocm.types import Detections
from yolo_rocm.vision.detail import closer_windows, in_picture
from yolo_rocm.vision.tiles import cut_out

INPUT = (640, 640)


def boxes(*rows):
    """Each row is four corners and a score."""
    table = np.array(rows, np.float32).reshape(-1, 5)
    return Detections(table[:, :4], table[:, 4], np.zeros(len(table), int), ("person",))


def added(window, *rows):
    return sorted(in_picture([], [View(window, boxes(*rows))], 2000).boxes.tolist())


@pytest.mark.parametrize("size", [(1, 1), (480, 640), (432, 768), (800, 600)])
def test_a_picture_that_nearly_fits_needs_no_closer_view(size):
    assert closer_windows(size, INPUT) == []


@pytest.mark.parametrize("input_size", [INPUT, (384, 640), (320, 320)])
@pytest.mark.parametrize(
    "size", [(720, 1280), (1920, 1080), (3000, 4000), (1000, 12000), (9000, 300), (1, 5000)]
)
def test_each_level_covers_the_picture_in_small_steps_down_to_full_detail(size, input_size):
    levels = {}
    for left, top, right, bottom in closer_windows(size, input_size):
        scale = max((bottom - top) / input_size[0], (right - left) / input_size[1])
        if right <= size[1]:
            levels.setdefault(scale, np.zeros(size, bool))[top:bottom, left:right] = True
    assert all(seen.all() for seen in levels.values())
    scales = np.array([*sorted(levels), max(np.divide(size, input_size))])
    assert scales[0] == 1
    assert (scales[1:] / scales[:-1]).max() < 2.51


@pytest.mark.parametrize(("width", "wraps"), [(1920, False), (2160, True), (9000, True)])
def test_only_a_picture_that_may_be_360_degrees_is_viewed_across_its_seam(width, wraps):
    assert any(window[2] > width for window in closer_windows((1080, width), INPUT)) == wraps


def test_a_view_across_the_seam_goes_on_at_the_left():
    assert cut_out(np.arange(12).reshape(2, 6), (4, 1, 8, 2)).tolist() == [[10, 11, 6, 7]]


def test_a_box_across_the_seam_is_hidden_at_both_edges():
    rows = (300, 0, 350, 100, 0.2), (10, 0, 20, 30, 0.2), (400, 0, 410, 30, 0.2)
    assert added((1680, 50, 2320, 690), *rows) == [
        [-20, 50, 30, 150],
        [80, 50, 90, 80],
        [1690, 50, 1700, 80],
        [1980, 50, 2030, 150],
    ]


@pytest.mark.parametrize(("side", "score", "count"), [(300, 0.06, 1), (500, 0.4, 0), (500, 0.6, 1)])
def test_a_box_that_fills_its_tile_must_be_a_sure_one(side, score, count):
    assert len(added((0, 0, 640, 640), (0, 0, 100, side, score))) == count
