"""Classes that appear together must be told apart. Distances are CIEDE2000."""

from itertools import combinations

import numpy as np
import pytest
from skimage.color import deltaE_ciede2000, rgb2lab

from yolo_rocm.models.coco import CATEGORY_IDS, NAMES
from yolo_rocm.vision.draw import class_colour

SCENES = {
    "street": "bicycle,car,motorcycle,bus,train,truck,traffic light,fire hydrant,stop sign,"
    "parking meter,bench,dog,backpack,umbrella,handbag",
    "yard": "bicycle,car,truck,bench,bird,cat,dog,bear,chair,potted plant",
    "farm": "car,truck,bird,dog,horse,sheep,cow",
    "safari": "car,truck,bird,elephant,zebra,giraffe",
    "travel": "airplane,bus,train,truck,backpack,handbag,tie,suitcase,cell phone,clock",
    "beach": "boat,bird,dog,umbrella,frisbee,kite,surfboard,chair",
    "sport": "bench,sports ball,baseball bat,baseball glove,skateboard,tennis racket,chair",
    "snow": "backpack,skis,snowboard",
    "table": "bottle,wine glass,cup,fork,knife,spoon,bowl,sandwich,pizza,cake,chair,dining table",
    "food": "bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,donut,dining table",
    "kitchen": "bottle,cup,bowl,chair,dining table,microwave,oven,toaster,sink,refrigerator",
    "lounge": "cat,dog,chair,couch,potted plant,bed,tv,remote,book,clock,vase,teddy bear",
    "desk": "bottle,cup,chair,tv,laptop,mouse,keyboard,cell phone,book,scissors",
    "bathroom": "bottle,cup,toilet,sink,hair drier,toothbrush",
}
NUMBERINGS = {"yolo": range(80), "detr": CATEGORY_IDS}


def least_distance(pairs):
    rgb = np.array([[class_colour(one)[::-1] for one in pair] for pair in pairs], np.uint8)
    return deltaE_ciede2000(*rgb2lab(rgb).swapaxes(0, 1)).min()


@pytest.mark.parametrize("numbering", NUMBERINGS)
@pytest.mark.parametrize("scene", SCENES)
def test_classes_of_one_scene(scene, numbering):
    ids = [NUMBERINGS[numbering][NAMES.index(name)] for name in SCENES[scene].split(",")]
    assert least_distance(combinations(ids, 2)) > 15


@pytest.mark.parametrize("numbering", NUMBERINGS)
def test_a_person_and_any_other_class(numbering):
    person, *others = NUMBERINGS[numbering]
    assert least_distance((person, other) for other in others) > 20


@pytest.mark.parametrize(("count", "least"), [(3, 40), (5, 28), (10, 19), (20, 13)])
def test_every_class_of_a_small_model(count, least):
    assert least_distance(combinations(range(count), 2)) > least


def test_neighbouring_ids_of_a_large_model():
    assert least_distance((one, one + step) for one in range(600) for step in (1, 2, 3, 4)) > 15
