"""Snapshots, and the thumbnails that are cut from them."""

import io

import numpy as np
import pytest
from PIL import Image

from yolo_rocm.types import Detections, Frame
from yolo_rocm.watch.jpegs import jpeg, reduced, snapshot_jpeg


def scene(box):
    """A white object in a black picture, which is larger than a snapshot."""
    image, (left, top, right, bottom) = np.zeros((1440, 2560, 3), np.uint8), box
    image[top:bottom, left:right] = 255
    found = Detections(np.float32([box]), np.float32([0.9]), np.array([0]), ("person",))
    return Frame("door", 0, 0, 2560, 1440, 0, image), found


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


@pytest.mark.parametrize(
    ("box", "shape"),
    [
        ([1000, 600, 1400, 1000], (128, 128)),
        ([0, 0, 300, 400], (128, 128)),
        ([2200, 1100, 2560, 1440], (128, 128)),
        ([900, 0, 1700, 1440], (128, 128)),
        ([0, 400, 2560, 1400], (72, 128)),
    ],
)
def test_a_thumbnail_is_mostly_its_object(box, shape):
    thumbnail = pixels(reduced(snapshot_jpeg(*scene(box)), 128, is_cropped=True))
    assert thumbnail.shape[:2] == shape
    assert 0.3 < (thumbnail.min(axis=2) > 200).mean() < 0.75


def test_the_box_changes_neither_the_picture_nor_the_start_that_marks_it_as_ours():
    plain, boxed = (encode(*scene([1000, 600, 1400, 1000])) for encode in (jpeg, snapshot_jpeg))
    assert np.array_equal(pixels(plain), pixels(boxed))
    assert plain.partition(b"\xff\xc0")[0] == boxed.partition(b"\xff\xc0")[0]


def test_a_snapshot_without_a_box_is_shown_whole():
    old = jpeg(*scene([1000, 600, 1400, 1000]))
    assert pixels(reduced(old, 128, is_cropped=True)).shape[:2] == (72, 128)
    assert reduced(old, 1280, is_cropped=True) == old
    assert reduced(b"damaged", 128, is_cropped=True) is None
