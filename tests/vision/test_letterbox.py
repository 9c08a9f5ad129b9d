import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo_rocm.settings.model import LETTERBOXES
from yolo_rocm.vision.letterbox import letterbox

sides = st.integers(40, 700)
input_sides = st.sampled_from([160, 224, 384, 640])


@given(sides, sides, input_sides, input_sides, st.sampled_from(LETTERBOXES))
def test_a_painted_box_maps_back_to_where_it_was(height, width, rows, columns, mode):
    box = [width // 4, height // 3, 3 * width // 4, 2 * height // 3]
    image = np.zeros((height, width, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2]] = 255
    canvas = np.full((rows, columns, 3), 200, np.uint8)  # What an earlier frame left.

    placement = letterbox(image, canvas, mode)

    ys, xs = np.nonzero(canvas[..., 0] > 127)
    seen = placement.to_source(np.array([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]))[0]
    one_input_pixel = max(placement.source_pixels_per_x, placement.source_pixels_per_y)
    assert seen == pytest.approx(box, abs=one_input_pixel)


@pytest.mark.parametrize(
    ("source", "mode", "window", "padding"),
    [
        ((100, 50), "center", [48, 0, 80, 64], 114),
        ((61, 128), "center", [0, 1, 128, 62], 114),
        ((100, 50), "top-left", [0, 0, 32, 64], 0),
        ((100, 50), "stretch", [0, 0, 128, 64], None),
        ((1, 5000), "center", [0, 31, 128, 32], 114),
    ],
)
def test_the_picture_lands_exactly_in_its_window(source, mode, window, padding):
    canvas = np.full((64, 128, 3), 7, np.uint8)
    placement = letterbox(np.full((*source, 3), 255, np.uint8), canvas, mode)

    expected = np.full_like(canvas, padding or 0)
    expected[window[1] : window[3], window[0] : window[2]] = 255
    assert np.array_equal(canvas, expected)
    whole_image = [[0, 0, source[1], source[0]]]
    assert placement.to_source(np.array([window])).tolist() == whole_image
    assert placement.to_source(np.array([[-9, -9, 999, 999]])).tolist() == whole_image


@pytest.mark.parametrize("ratio", [1, 2, 3, 4, 5, 7])
def test_the_fast_resize_gives_the_bytes_of_a_bilinear_one(ratio):
    image = np.random.default_rng(0).integers(0, 256, (360 * ratio, 640 * ratio, 3), np.uint8)
    canvas = np.empty((384, 640, 3), np.uint8)
    letterbox(image, canvas, "center")
    assert np.array_equal(canvas[12:372], cv2.resize(image, (640, 360)))
