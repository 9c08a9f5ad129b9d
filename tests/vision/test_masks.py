import cv2
import numpy as np
import pytest

from yolo_rocm.options import LETTERBOXES
from yolo_rocm.vision.letterbox import Placement, letterbox
from yolo_rocm.vision.masks import build_masks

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
