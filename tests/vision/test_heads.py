import numpy as np
import pytest

from yolo_rocm.settings.detection import View
from yolo_rocm.types import Detections
from yolo_rocm.vision.detail import without_pieces
from yolo_rocm.vision.heads import faceless_heads, head_boxes

SIZE = (1000, 1000)
PERSON, HEAD, FACE = [100, 100, 200, 400], [100, 100, 200, 160], [135, 110, 165, 150]


def found(*boxes, score=0.9, keypoints=None):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    scores, ids = np.full(len(boxes), score), np.zeros(len(boxes), int)
    return Detections(boxes, scores, ids, ("a",), keypoints=keypoints)


@pytest.mark.parametrize(
    ("faces", "heads"),
    [
        (found(FACE), []),
        (found(), [HEAD]),
        (found(FACE, score=0.3), [HEAD]),
        (found([135, 250, 165, 290]), [HEAD]),
        (found([135, 105, 145, 115]), [HEAD]),
        (found([190, 110, 220, 150]), [HEAD]),
    ],
    ids=["its own", "none", "unsure", "on its shirt", "far behind", "beside"],
)
def test_a_head_is_hidden_unless_its_face_is_found(faces, heads):
    assert faceless_heads(found(PERSON), faces, SIZE).boxes.tolist() == heads


def test_a_face_that_is_found_twice_belongs_to_one_person():
    people, faces = found(PERSON, [130, 95, 260, 300]), found(FACE, [140, 115, 165, 150])
    assert faceless_heads(people, faces, SIZE).boxes.tolist() == [[130, 95, 260, 166.5]]


def test_a_person_that_is_found_twice_keeps_their_face():
    assert not faceless_heads(found(PERSON, [100, 100, 200, 290]), found(FACE), SIZE)


def test_a_weak_person_has_a_head_only_if_it_is_small():
    people = found(PERSON, [0, 0, 900, 900], score=0.1)
    assert faceless_heads(people, found(), SIZE).boxes.tolist() == [HEAD]


def test_keypoints_find_the_head_of_someone_who_lies_down():
    keypoints = np.zeros((2, 17, 3), np.float32)
    keypoints[0, :3] = [380, 150, 1], [390, 135, 1], [390, 165, 1]
    heads = head_boxes(found([100, 100, 400, 200], PERSON, keypoints=keypoints))
    assert heads.tolist() == [[355, 120, 415, 180], HEAD]


def test_a_piece_in_a_tile_counts_only_with_its_top_and_if_no_view_has_it_whole():
    own = [View((0, 0, 1000, 1000), found(PERSON))]
    upper = View((0, 0, 600, 250), found([100, 100, 200, 250], [400, 200, 450, 250]))
    lower = View((0, 250, 600, 500), found([400, 0, 450, 90]))
    people = without_pieces(own, [upper, lower], SIZE)
    assert sorted(people.boxes.tolist()) == [PERSON, [400, 200, 450, 250]]
