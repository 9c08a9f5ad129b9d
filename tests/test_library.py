import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import yolo_rocm
from tests.support import scenes
from tests.support.cli import detections
from yolo_rocm import Detections, Detector, Tracker, YoloRocmError
from yolo_rocm.types import Masks

PAGE = (Path(__file__).parent.parent / "docs/library.md").read_text()
PROGRAMS = re.findall(r"```python\n(.*?)```", PAGE.split("\n## ")[1], re.DOTALL)


@pytest.fixture
def found(detector, photo):
    return detector(photo)


def test_comparing_labels_with_a_name_selects(found):
    assert found[found.labels == "blue"].boxes.round().tolist() == [scenes.BLUE_BOX]
    assert found[found.labels != "blue"].boxes.round().tolist() == [scenes.RED_BOX]
    assert ("blue" in found, "green" in found) == (True, False)
    none = found[(found.labels == "blue") & (found.scores > 0.8)]
    assert len(none[none.labels == "blue"]) == 0


def test_labels_are_an_array_of_strings(found):
    assert (found.labels.dtype.kind, found[:0].labels.dtype.kind) == ("U", "U")
    assert json.dumps(found.labels.tolist()) == '["red", "blue"]'


@pytest.mark.parametrize("index", [True, False, np.True_])
def test_a_bare_bool_is_no_index(found, index):
    with pytest.raises(TypeError, match="bare"):
        found[index]


def test_iteration_and_repr(found):
    assert [one.labels.tolist() for one in found] == [["red"], ["blue"]]
    assert repr(Tracker().update(found)) == (
        "<Detections: 2\n  red #1 0.88 at (32, 0, 64, 32)\n  blue #2 0.73 at (96, 64, 128, 96)>"
    )
    assert repr(found[[0] * 25]).endswith("\n  and 15 more>")


def test_json_is_that_of_the_command(found, model, photo):
    assert json.loads(found.to_json()) == detections(photo, "--model", model)


@pytest.mark.parametrize("count", [0, 2])
def test_pandas_and_supervision_get_every_shape(count):
    masks = Masks((8, 9), np.array([[0, 0], [4, 5]]), (np.ones((2, 3), bool),) * 2)
    boxes = np.array([[0, 0, 3, 2], [4, 5, 7, 7]], np.float32)
    polygons = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(2, 4, 2)
    columns = boxes, np.array([0.75, 0.5], "f"), np.array([1, 0]), ("a", "b"), np.array([7, 8])
    found = Detections(*columns, masks, np.ones((2, 3, 3), "f"), polygons)[:count]
    table, theirs = found.to_pandas(), found.to_supervision()
    assert " ".join(table) == (
        "left top right bottom score class_id label track_id mask_pixels keypoints polygon"
    )
    rows = table[["right", "label", "track_id", "mask_pixels"]].to_numpy().tolist()
    assert rows == [[3, "b", 7, 6], [7, "a", 8, 6]][:count]
    assert theirs.area.tolist() == [6, 6][:count]
    assert theirs["class_name"].tolist() == ["b", "a"][:count]
    assert np.array_equal(theirs["xyxyxyxy"], polygons[:count])


def test_a_missing_library_is_named(found, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(YoloRocmError, match="install pandas"):
        found.to_pandas()


def test_draw_gives_a_copy_of_the_same_kind(found, photo):
    image = scenes.two_squares()
    drawn = yolo_rocm.draw(image, found)
    assert np.array_equal(image, scenes.two_squares())
    assert not np.array_equal(drawn, image)
    assert np.array_equal(yolo_rocm.draw(photo, found), drawn)
    with Image.open(photo) as opened:
        assert np.array_equal(np.asarray(yolo_rocm.draw(opened, found))[..., ::-1], drawn)


@pytest.mark.parametrize("side", [16, 256])
def test_masks_are_not_drawn_on_an_image_of_another_size(found, side):
    masks = Masks((96, 128), np.array([(40, 40)]), (np.ones((8, 8), bool),))
    with pytest.raises(yolo_rocm.InputError, match="masks are 96x128"):
        yolo_rocm.draw(np.zeros((side, side, 3), np.uint8), replace(found[0], masks=masks))


def test_each_style_covers_less(found):
    def covered(**style):
        return yolo_rocm.draw(scenes.squares(), found, **style).any(axis=2).sum()

    assert covered() > covered(scores=False) > covered(labels=False) == 2 * 4 * 31
    assert covered(labels=False, line_width=3) > 2 * covered(labels=False)
    with pytest.raises(YoloRocmError, match="line width is 0"):
        covered(line_width=0)


@pytest.fixture
def run_program(data, yolov8n, monkeypatch, capsys):
    Path("photo.jpg").symlink_to(data / "photos/bus.jpg")
    Path("clip.mp4").symlink_to(data / "video/Traffic_rot90.mp4")

    def small(**options):
        return Detector(yolov8n, device="cpu", imgsz=320, **options)

    monkeypatch.setattr(yolo_rocm, "Detector", small)

    def run(number):
        exec(PROGRAMS[number], {})
        return capsys.readouterr().out

    return run


def test_the_pages_programs_run(run_program):
    assert run_program(0).count("person") == len(Path("people.csv").read_text().split()) - 1 >= 3
    assert Path("people.jpg").stat().st_size > 10_000
    assert "1: 'car'" in run_program(1)
    assert "'type': 'appear'" in run_program(2)


@pytest.mark.install
def test_mypy_accepts_the_pages_programs():
    files = [Path(f"program{number}.py") for number in range(3)]
    for file, program in zip(files, PROGRAMS, strict=True):
        file.write_text(program)
    checkout = Path(yolo_rocm.__file__).parent.parent
    command = [sys.executable, "-m", "mypy", "--strict", *map(Path.resolve, files)]
    checked = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout
