import numpy as np

from yolo_rocm.types import Detections, Masks
from yolo_rocm.vision.tiles import enlarge


def test_every_shape_grows_with_the_image():
    box, corners = np.float32([(10, 20, 30, 50)]), [(10, 20), (30, 20), (30, 50), (10, 50)]
    masks = Masks((50, 30), np.array([(10, 20)]), (np.ones((30, 20), bool),))
    shapes = masks, np.float32([[(15, 25, 0.5)]]), np.float32([corners])
    found = Detections(box, np.float32([1]), np.array([0]), ("a",), None, *shapes)
    large = enlarge(found, (50, 30), (200, 60))
    assert large.boxes.tolist() == [[20, 80, 60, 200]]
    assert large.keypoints.tolist() == [[[30, 100, 0.5]]]
    assert large.polygons.tolist() == [[[20, 80], [60, 80], [60, 200], [20, 200]]]
    np.testing.assert_array_equal(large.masks[0], masks[0].repeat(4, 0).repeat(2, 1))
    assert np.asarray(enlarge(found[:0], (50, 30), (200, 60)).masks).shape == (0, 200, 60)
