import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

from yolo_rocm.settings.model import LETTERBOXES
from yolo_rocm.types import Masks
from yolo_rocm.vision.letterbox import Placement, letterbox
from yolo_rocm.vision.masks import build_masks, outline

WHOLE = Placement((128, 192), 0, 0, 2, 2)


def test_patches_equal_the_full_size_masks_inside_their_boxes():
    rng = np.random.default_rng(0)
    prototypes, weights = rng.normal(size=(8, 16, 24)), rng.normal(size=(3, 8))
    boxes = np.array([(0, 0, 192, 128), (20.4, 30.6, 90.6, 77.2), (180, 120, 192, 128)])
    masks = build_masks(weights, prototypes, boxes, WHOLE, (64, 96))
    for row, (left, top, right, bottom) in enumerate(np.ceil(boxes).astype(int)):
        whole = cv2.resize(np.tensordot(weights[row], prototypes, 1), (192, 128)) > 0
        assert masks.origins[row].tolist() == [left, top]
        np.testing.assert_array_equal(masks.patches[row], whole[top:bottom, left:right])


@pytest.mark.parametrize("mode", LETTERBOXES)
@pytest.mark.parametrize("size", [(300, 500), (500, 300)])
def test_a_mask_lands_on_its_object(mode, size):
    image, canvas = np.zeros((*size, 3), np.uint8), np.zeros((256, 320, 3), np.uint8)
    cv2.circle(image, (170, 140), 90, (255, 255, 255), -1)
    placement = letterbox(image, canvas, mode)
    logits = cv2.resize(canvas[..., 0], (80, 64), interpolation=cv2.INTER_AREA) - np.float32(127.5)
    box = np.array([(60, 30, 280, 250)])
    mask = build_masks(np.ones((1, 1)), logits[None], box, placement, (256, 320))[0]
    assert (mask != (image[..., 0] > 0)).sum() < 0.015 * mask.sum()


def test_the_padding_does_not_erode_a_mask():
    logits, box = np.full((1, 16, 16), -50.0), np.array([(0, 0, 96, 192)])
    logits[..., 4:12] = 1
    masks = build_masks(np.ones((1, 1)), logits, box, Placement((192, 96), 16, 0, 3, 3), (64, 64))
    assert masks[0].all()


@pytest.mark.parametrize("boxes", [[], [(5, 5, 5, 9)], [(192, 128, 192, 128)]])
def test_no_boxes_and_empty_boxes(boxes):
    weights, prototypes = np.ones((len(boxes), 2)), np.ones((2, 16, 24), np.float16)
    masks = build_masks(weights, prototypes, np.array(boxes), WHOLE, (64, 96))
    assert np.asarray(masks).shape == (len(boxes), 128, 192)
    assert masks.areas.tolist() == [0] * len(boxes)


def assert_as_pycocotools(masks):
    expected = coco_mask.encode(np.asfortranarray(masks[0], np.uint8))
    assert masks.to_rle() == [expected | {"counts": expected["counts"].decode()}]


def test_rle_of_random_patches_equals_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        size = rng.integers(1, rng.choice([4, 70]), 2)
        origin = rng.integers(0, size)
        patch = rng.random(rng.integers(0, size - origin + 1)) < rng.choice([0, 0.05, 0.5, 0.95, 1])
        assert_as_pycocotools(Masks(tuple(size.tolist()), origin[None, ::-1], (patch,)))


def test_rle_of_long_runs_equals_pycocotools():
    assert_as_pycocotools(Masks((3000, 4000), np.array([(2000, 5)]), (np.eye(3, dtype=bool),)))


def test_rle_does_not_build_the_full_size_mask():
    masks = Masks((400_000, 400_000), np.array([(0, 2)]), (np.ones((3, 1), bool),))
    assert masks.to_rle()[0]["counts"].startswith("23")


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
