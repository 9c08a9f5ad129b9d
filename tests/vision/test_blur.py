import numpy as np
import pytest

from yolo_rocm.types import Detections, Masks
from yolo_rocm.vision.blur import Candidates, Cover, Timeline, covered, hide

SIZE = (400, 400)
TRIANGLE = np.tri(200, dtype=bool)


def candidates(patch=None):
    boxes, masks = np.array([[100, 100, 300, 300]]), Masks(SIZE, np.array([[100, 100]]), (patch,))
    found = Detections(boxes, np.ones(1), np.zeros(1, int), ("person",), masks=masks)
    return Candidates(found[:0] if patch is None else found, found[:0], np.array([True]), SIZE)


@pytest.mark.parametrize("patch", [TRIANGLE, np.zeros((0, 0), bool)])
def test_the_whole_box_is_hidden_whatever_its_mask_leaves_out(patch):
    assert covered(candidates(patch).alone(), SIZE)[100:300, 100:300].all()


def test_a_box_is_held_in_a_frame_that_misses_it():
    timeline, missed = Timeline(), candidates()
    timeline.add(candidates(TRIANGLE), 0)
    timeline.add(missed, 0.04)
    assert covered(timeline.covers(missed), SIZE)[100:300, 100:300].all()


@pytest.mark.parametrize("side", [12, 30, 64, 250, 1000])
def test_features_a_sixth_of_a_box_wide_are_gone_at_any_size(side):
    stripes = np.indices((side + 40, side + 40, 3))[1] * 6 // side % 2 * 255
    box = [20, 20, 20 + side, 20 + side]
    hidden = hide(stripes.astype(np.uint8), [Cover(box, 4)])
    assert hidden[20:-20, 20:-20].std() < 0.25 * stripes.std()


def test_a_small_box_does_not_weaken_the_blur_of_a_large_one():
    image = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)
    large, small = Cover([0, 0, 400, 400], 4), Cover([50, 50, 70, 70], 4)
    assert np.array_equal(hide(image, [large, small]), hide(image, [large]))
