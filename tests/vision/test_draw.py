import cv2
import numpy as np
import pytest

from yolo_rocm import Detections
from yolo_rocm.types import Masks
from yolo_rocm.vision.draw import _system_font_for, class_colour, draw


def drawn(size, box, label="person"):
    found = Detections(np.array([box], np.float32), np.array([0.9]), np.array([0]), (label,))
    return draw(np.full((*size, 3), 128, np.uint8), found)


def labelled(label):
    return drawn((900, 900), (100, 100, 300, 300), label)


def ink(image):
    """How many pixels are text. The first class has black text."""
    return int((image.max(axis=2) < 100).sum())


def test_each_coco_class_has_its_own_colour():
    assert len({class_colour(class_id) for class_id in range(80)}) == 80


def test_the_box_is_drawn_in_its_colour_on_a_copy():
    image = np.zeros((200, 200, 3), np.uint8)
    found = Detections(np.array([[50.0, 60, 150, 160]]), np.ones(1), np.array([1]), ("a", "b"))
    result = draw(image, found)
    assert tuple(result[100, 50]) == tuple(result[159, 100]) == class_colour(1)
    assert not result[100, 100].any()
    assert not image.any()


@pytest.mark.parametrize("box", [[0, 0, 9, 9], [590, 0, 600, 9], [590, 595, 600, 600]])
def test_text_at_an_edge_is_whole(box):
    assert ink(drawn((600, 600), box)) == ink(drawn((600, 600), [200, 200, 300, 300])) > 0


def test_text_grows_with_the_image():
    box = [100, 100, 200, 200]
    assert ink(drawn((3000, 3000), box)) > 10 * ink(drawn((600, 600), box))


@pytest.mark.parametrize("size", [(1, 1), (4, 500), (500, 4)])
def test_a_tiny_image_takes_a_long_label(size):
    assert drawn(size, [0, 0, 1, 1], "x" * 500).shape == (*size, 3)


@pytest.mark.parametrize(("one", "other"), [("é", "ü"), ("ж", "ю"), ("人", "車")])
def test_non_ascii_letters_have_their_own_glyphs(one, other):
    if not _system_font_for(one):
        pytest.skip(f"no installed font has {one}")
    assert not np.array_equal(labelled(one), labelled(other))


def test_opencv_5_serves_where_no_font_is_installed(monkeypatch):
    if not hasattr(cv2, "FontFace"):
        pytest.skip("needs OpenCV 5")
    monkeypatch.setattr("yolo_rocm.vision.draw._system_font_for", lambda _: None)
    assert not np.array_equal(labelled("д"), labelled("я"))


def test_a_glyph_that_no_font_has_is_reported(caplog):
    labelled("\U000efff0")
    assert "No installed font" in caplog.text


def drawn_with(**shapes):
    box = np.float32([(20, 40, 180, 180)])
    found = Detections(box, np.float32([0.9]), np.array([0]), ("a",), **shapes)
    return draw(np.full((200, 200, 3), 100, np.uint8), found)


def test_a_mask_is_translucent():
    image = drawn_with(masks=Masks((200, 200), np.array([(50, 60)]), (np.tri(40, dtype=bool),)))
    np.testing.assert_allclose(image[90, 55], 55 + 0.45 * np.array(class_colour(0)), atol=1)
    assert image[65, 85].tolist() == [100] * 3


@pytest.mark.parametrize(("count", "has_limbs"), [(17, True), (8, False)])
def test_only_strong_keypoints_are_drawn_and_only_cocos_are_linked(count, has_limbs):
    keypoints = np.zeros((1, count, 3), np.float32)
    keypoints[0, 5:8] = (60, 80, 0.9), (140, 80, 0.9), (60, 160, 0.3)  # Shoulders and an elbow.
    is_drawn = (drawn_with(keypoints=keypoints) != 100).any(axis=2)
    assert is_drawn[80, [60, 100, 140]].tolist() == [True, has_limbs, True]
    assert not is_drawn[90:170, 50:70].any()


@pytest.mark.parametrize("top", [40, -60])
def test_a_polygon_replaces_the_upright_box(top):
    polygon = np.float32([[(100, top), (180, 100), (100, 180), (20, 100)]])
    is_drawn = (drawn_with(polygons=polygon) != 100).any(axis=2)
    assert is_drawn[140, 140]
    assert not is_drawn[170:, :40].any()


def test_a_box_that_starts_above_the_picture_has_its_label_inside():
    assert ink(drawn((300, 300), (-20, -50, 100, 100))) > 0
