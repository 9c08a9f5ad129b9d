import numpy as np
from pycocotools import mask as coco_mask

from yolo_rocm.types import Masks
from yolo_rocm.vision.masks import encode_masks


def assert_as_pycocotools(masks):
    expected = coco_mask.encode(np.asfortranarray(masks[0], np.uint8))
    assert encode_masks(masks) == [expected | {"counts": expected["counts"].decode()}]


def test_any_patch_anywhere():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        size = rng.integers(1, rng.choice([4, 70]), 2)
        origin = rng.integers(0, size)
        patch = rng.random(rng.integers(0, size - origin + 1)) < rng.choice([0, 0.05, 0.5, 0.95, 1])
        assert_as_pycocotools(Masks(tuple(size.tolist()), origin[None, ::-1], (patch,)))


def test_long_runs():
    assert_as_pycocotools(Masks((3000, 4000), np.array([(2000, 5)]), (np.eye(3, dtype=bool),)))


def test_the_full_size_mask_is_never_made():
    masks = Masks((400_000, 400_000), np.array([(0, 2)]), (np.ones((3, 1), bool),))
    assert encode_masks(masks)[0]["counts"].startswith("23")
