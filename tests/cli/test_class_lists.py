"""Class names that hold commas, wherever a list of classes is given."""

from pathlib import Path

import cv2
import pytest

from tests.support import graphs, scenes
from tests.support.cli import detections, error_of, run
from yolo_rocm import Detector
from yolo_rocm.settings.classes import select_classes
from yolo_rocm.types import Labels
from yolo_rocm.watch.config import read_config

NAMES = RED, GREEN, BLUE = "square, red", "green", "square, blue"


@pytest.fixture
def flags(photo):
    return [photo, "--model", graphs.save(graphs.square_finder(names=NAMES), "commas.onnx")]


@pytest.mark.parametrize(
    ("wanted", "ids"),
    [
        (["car, red"], [2]),
        (["car,red"], [0, 1]),
        (["car", "red"], [0, 1]),
        (["red, Car, Red,1,000 yen,"], [1, 2, 3]),
        (["1,0"], [0, 1]),
        ([","], [4]),
        (["a, b, c,car"], [0, 5]),
    ],
)
def test_a_comma_separates_names_unless_it_is_inside_one(wanted, ids):
    labels = Labels(("car", "red", "car, red", "1,000 yen", ",", "a, b, c"))
    assert select_classes(labels, wanted).nonzero()[0].tolist() == ids


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        (["--classes", RED], {RED}),
        (["--classes", f"{RED},green,{BLUE}"], {RED, BLUE}),
        (["--thresholds", f"{RED}=0.99, green=0.5,{BLUE}=0.1,"], {BLUE}),
        (["--group", f"warm, bright={RED},green"], {"warm, bright", BLUE}),
        (["--group", f"warm, bright={RED}", "--classes", "warm, bright"], {"warm, bright"}),
    ],
)
def test_flags(flags, given, labels):
    assert {found["label"] for found in detections(*flags, *given)} == labels


def test_blur(flags):
    run("detect", *flags, "--blur", f"green,{RED}", "--solid", "--no-boxes", "--output", "out.png")
    drawn = cv2.imread("out.png")
    assert (drawn[16, 48].tolist(), drawn[80, 112].any()) == ([0, 0, 0], True)


def test_part_of_a_name_suggests_the_whole(flags):
    assert f'Did you mean "{RED}"?' in error_of("detect", *flags, "--classes", "red", status=2)


@pytest.mark.parametrize("given", ["green=0,5", f"green=0,2,{RED}=0.3"])
def test_a_decimal_comma_is_not_taken_for_a_class_id(flags, given):
    assert "Error: " in error_of("detect", *flags, "--thresholds", given, status=2)


def test_the_library(flags):
    with Detector(flags[-1], device="cpu", classes=[RED, BLUE], thresholds={BLUE: 0.99}) as found:
        assert found(scenes.two_squares()).labels.tolist() == [RED]


@pytest.mark.parametrize(
    "classes", [f"{RED},green", f'["{RED}", green]', f'{{"{RED}": 0.4, green}}']
)
def test_watch(classes):
    text = f"cameras:\n  door:\n    url: rtsp://127.0.0.1/door\n    classes: {classes}\n"
    Path("watch.yaml").write_text(text)
    (camera,) = read_config(Path("watch.yaml")).cameras
    assert list(camera.thresholds(Labels(NAMES))) == [0, 1]
