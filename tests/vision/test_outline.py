import cv2
import numpy as np

from yolo_rocm.types import Masks
from yolo_rocm.vision.masks import outline


def placed(patch):
    return Masks((100, 120), np.array([(7, 11)]), (patch.astype(bool),))


def test_filling_the_outline_gives_parts_and_holes_back():
    patch = np.zeros((60, 100), np.uint8)
    patch[:, :60] = patch[:20, 70:] = 1
    patch[20:40, 20:40] = 0
    masks = placed(patch)
    filled = cv2.fillPoly(np.zeros((100, 120), np.uint8), [outline(masks, 0).astype(np.int32)], 1)
    assert filled[masks[0]].all()
    assert filled[~masks[0]].sum() == 10  # The bridge to the second part.


def test_a_single_pixel_has_three_points_and_an_empty_mask_none():
    assert outline(placed(np.ones((1, 1))), 0).tolist() == [[7.5, 11.5]] * 3
    assert outline(placed(np.zeros((0, 0))), 0).shape == (0, 2)
