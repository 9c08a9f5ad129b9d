import inspect
import io
import json
import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import yolo_rocm
from tests.compatibility import surface
from tests.ray.rig import OFFLINE
from tests.support import scenes, videos
from tests.support.cli import detections
from yolo_rocm import Detections, Detector, Tracker, YoloRocmError
from yolo_rocm.types import Masks

PAGE = (Path(__file__).parent.parent / "docs/library.md").read_text()
PROGRAMS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
PHOTO, NOTEBOOK, SERVICE, COUNTING, TRACKING, RAY = PROGRAMS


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
    assert found.to_dicts() == json.loads(found.to_json()) == detections(photo, "--model", model)


def test_dicts_leave_out_what_does_not_apply_and_share_nothing(found):
    attributes = np.array([{}, {"text": {"label": "AB", "score": 0.5}}])
    ids = {"track_ids": np.array([0, -1]), "parents": np.array([-1, 0])}
    found = replace(found, attributes=attributes, **ids)
    car, plate = found.to_dicts()
    assert (list(car)[4:], list(plate)[4:]) == (["track_id"], ["parent", "attributes"])
    plate["attributes"]["text"]["label"] = "changed"
    assert found.attributes[1]["text"]["label"] == "AB"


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


def shown(picture):
    """In RGB, as a notebook shows it."""
    return np.asarray(Image.open(io.BytesIO(picture._repr_jpeg_())))


def test_draw_refuses_a_list_of_results(found, photo):
    with pytest.raises(YoloRocmError, match="of one image, and not a list"):
        yolo_rocm.draw(photo, [found])


def test_blur_takes_one_class_id(detector, photo):
    hidden = detector.blur(photo, 0, solid=True)
    assert np.array_equal(hidden, detector.blur(photo, detector.names[0], solid=True))
    assert not np.array_equal(hidden, cv2.imread(str(photo)))


def test_a_video_or_a_folder_in_a_call_leads_to_stream(detector, found, photo):
    for given in (videos.save(videos.moving_square(2), "clip.mp4"), ".", ["clip.mp4"]):
        with pytest.raises(yolo_rocm.InputError, match=r"a video or a folder, use stream\(\)"):
            detector(given)
    Path("misnamed.mp4").write_bytes(Path(photo).read_bytes())
    assert detector("misnamed.mp4").to_dicts() == found.to_dicts()


def test_a_notebook_shows_pictures_in_their_colours(detector, found, photo):
    for picture in yolo_rocm.draw(photo, found[:0]), detector.blur(photo, "green"):
        np.testing.assert_allclose(
            shown(picture)[[16, 80], [48, 112]], [(255, 0, 0), (0, 0, 230)], atol=4
        )
        assert picture[..., ::-1]._repr_jpeg_() is None


def test_a_drawing_still_acts_as_a_plain_array(found, photo):
    drawn = yolo_rocm.draw(photo, found)
    plain = np.array(drawn)
    for use in (np.sum, np.max, np.mean, np.invert, lambda a: pickle.loads(pickle.dumps(a))):
        assert type(use(drawn)) is type(use(plain))
        assert np.array_equal(use(drawn), use(plain))
    cv2.rectangle(drawn, (0, 64), (31, 95), (0, 255, 0), cv2.FILLED)
    np.testing.assert_allclose(shown(drawn)[80, 16], (0, 255, 0), atol=4)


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


def public_functions():
    """In each class, a comment marks where the members for the package's own use begin."""
    for name in yolo_rocm.__all__:
        if inspect.isfunction(exported := getattr(yolo_rocm, name)):
            yield exported
        elif not issubclass(exported, Exception):
            public = re.split(r"\n    # .*this package's", inspect.getsource(exported))[0]
            for member in dict.fromkeys(re.findall(r"^    def (\w+)", public, re.MULTILINE)):
                is_made_by_us = member == "__init__" and exported is yolo_rocm.Result
                if not (re.match("_[^_]|__repr__", member) or is_made_by_us):
                    yield getattr(exported, member)


def test_public_functions_document_their_arguments_and_results():
    functions = list(filter(inspect.isfunction, public_functions()))
    assert {Detector.blur, Detections.to_dicts, Tracker.update, yolo_rocm.draw} <= set(functions)
    for function in functions:
        text, signature = inspect.cleandoc(function.__doc__ or ""), inspect.signature(function)
        section = text.partition("Args:\n")[2].partition("\n\n")[0]
        described = re.findall(r"^    \**(\w+): \S", section, re.MULTILINE)
        arguments = [name for name in signature.parameters if name not in ("self", "exception")]
        assert text, function
        assert described == arguments, function
        has_result = signature.return_annotation is not None
        assert bool(re.search(r"^(Returns|Yields)\b", text, re.MULTILINE)) == has_result, function


def test_the_page_lists_every_public_member_and_a_docstring_explains_it():
    rows = re.findall(r"^\| `(\w+)` \| (.*)", PAGE, re.MULTILINE)
    listed = {(owner, member) for owner, row in rows for member in re.findall(r"`(\w+)`", row)}
    for owner, member in listed:
        cls = getattr(yolo_rocm, owner)
        own = vars(cls).get(member)
        assert f"    {member}: " in cls.__doc__ or (own and own.__doc__), (owner, member)
    released = json.loads(Path(surface.__file__).with_name("surface.json").read_text())
    names = [*released, *(getattr(one, "__qualname__", "") for one in public_functions())]
    members = {tuple(name.split(".")) for name in names if re.fullmatch(r"\w+\.[a-z]\w+", name)}
    assert members <= listed


def test_the_page_lists_the_documented_members_of_masks():
    (row,) = re.findall(r"^\| `Detections.masks` .*", PAGE, re.MULTILINE)
    documented = re.findall(r"^ +(\w+): ", Masks.__doc__, re.MULTILINE)
    assert re.findall(r"`(\w+)`", row) == documented == ["areas", "patches", "origins"]


@pytest.fixture
def run_program(data, yolov8n, monkeypatch):
    Path("photo.jpg").symlink_to(data / "photos/bus.jpg")
    Path("clip.mp4").symlink_to(data / "video/Traffic_rot90.mp4")
    opened = []

    def small(**options):
        opened.append(Detector(yolov8n, device="cpu", imgsz=320, **options))
        return opened[-1]

    def run(program):
        exec(program, names := {})
        return names

    monkeypatch.setattr(yolo_rocm, "Detector", small)
    yield run
    for detector in opened:
        detector.close()


def test_the_pages_programs_run(run_program, capsys):
    run_program(PHOTO)
    assert capsys.readouterr().out.count("person") >= 3
    assert Path("people.jpg").stat().st_size > 10_000
    run_program(COUNTING)
    assert "'type': 'appear'" in capsys.readouterr().out
    run_program(TRACKING)
    assert re.search(r"\[1[ \d]*\] \['car'", capsys.readouterr().out)


def test_the_pages_notebook_cell_shows_a_picture(run_program):
    *lines, last = NOTEBOOK.splitlines()
    assert shown(eval(last, run_program("\n".join(lines)))).shape == (1080, 810, 3)


def test_the_pages_service_detects_and_blurs(run_program, yunet):
    client = TestClient(run_program(SERVICE)["app"])
    street = cv2.imread("photo.jpg")[380:620, 40:360]
    people, nobody = (cv2.imencode(".png", one)[1].tobytes() for one in (street, street * 0))

    def labels(**query):
        reply = client.post("/detect", params=query, files=[("images", people), ("images", nobody)])
        return [[one["label"] for one in found] for found in reply.json()]

    usual, none = labels()
    assert (usual.count("person"), none) == (2, [])
    assert len(labels(threshold=0.01)[0]) > len(usual)
    blurred = np.asarray(
        Image.open(io.BytesIO(client.post("/blur", files={"image": people}).content))
    )
    face = np.s_[40:85, 78:112]
    assert (
        np.diff(blurred[face].astype(int), axis=0).std()
        < np.diff(street[face].astype(int), axis=0).std() / 4
    )


def test_the_pages_service_refuses_bad_uploads(model, photo, monkeypatch):
    with Detector(model, device="cpu", labels=["face", "b", "c"], max_pixels=20_000) as detector:
        monkeypatch.setattr(yolo_rocm, "Detector", lambda **_: detector)
        exec(SERVICE, names := {})
        client, good = TestClient(names["app"]), photo.read_bytes()
        large = scenes.save(scenes.squares(size=(200, 200)), "large.png").read_bytes()
        uploads = {
            "empty": b"",
            "not an image": b"a,b\n" * 9,
            "cut short": good[:80],
            "limit": large,
        }
        for cause, bad in uploads.items():
            detected = client.post("/detect", files=[("images", good), ("images", bad)])
            for reply in detected, client.post("/blur", files={"image": bad}):
                assert reply.status_code == 400
                assert cause in reply.json()["detail"]
        assert len(client.post("/detect", files={"images": good}).json()[0]) == 2


@pytest.mark.ray
def test_the_pages_ray_program_runs(model):
    import pyarrow.parquet as pq

    Path("models").mkdir()
    model.rename("models/yolov8n.onnx")
    scenes.save(scenes.two_squares(), "photos/a.png")
    on_a_private_ray = (
        "from yolo_rocm.ray.cluster import connected, prepare\n"
        f"with connected(prepare('local')): exec({RAY!r})"
    )
    command = [sys.executable, "-c", on_a_private_ray]
    subprocess.run(command, env=os.environ | OFFLINE, check=True, timeout=300)
    (row,) = pq.read_table("labels").to_pylist()
    assert [one["label"] for one in row["detections"]] == ["red", "blue"]


RESULT_TYPES = """
import io
from pathlib import Path
from typing import assert_type

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from yolo_rocm import Detections, Detector, draw

detector, opened, array = Detector(), Image.open("a.png"), np.zeros((1, 1, 3), np.uint8)
names, arrays = ["a.png"], [array]
found = assert_type(detector("a.png"), Detections)
assert_type(detector(b"", score_threshold=0.1), Detections)
assert_type(detector(array), Detections)
assert_type(detector(opened), Detections)
assert_type(detector(io.BytesIO()), Detections)
assert_type(detector(open("a.png", "rb")), Detections)
assert_type(detector(names), list[Detections])
assert_type(detector(arrays), list[Detections])
assert_type(detector([Path("a.png"), opened]), list[Detections])
assert_type(detector.blur(opened, "face"), Image.Image)
assert_type(detector.blur(io.BytesIO(), ["face"]), NDArray[np.uint8])
assert_type(draw(opened, found), Image.Image)
assert_type(draw(array, found), NDArray[np.uint8])
detector(open("a.png"))  # type: ignore[call-overload]
"""


@pytest.mark.install
def test_mypy_accepts_the_pages_programs_and_knows_each_result():
    programs = [*(one for one in PROGRAMS if one is not RAY), RESULT_TYPES]
    files = [Path(f"program{number}.py") for number in range(len(programs))]
    for file, program in zip(files, programs, strict=True):
        file.write_text(program)
    checkout = Path(yolo_rocm.__file__).parent.parent
    command = [sys.executable, "-m", "mypy", "--strict", *map(Path.resolve, files)]
    checked = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout
