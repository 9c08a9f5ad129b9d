"""--blur hides faces, and the classes of a second detector."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import graphs, hidden, scenes, videos
from tests.support.cli import error_of, records, run
from yolo_rocm.errors import InputError, UnreachableError
from yolo_rocm.runtime.second import SecondModel
from yolo_rocm.stages.hide import COVERS, Hide
from yolo_rocm.types import Detections, Frame, Source
from yolo_rocm.vision.blur import covered

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")

SOLID = ("--solid", "--no-boxes")
FACES = ("--blur", "face", *SOLID)
BUS_FACES = np.array([[113, 416, 155, 470], [269, 422, 306, 473]])


def black(path):
    return ~cv2.imread(path).any(axis=2)


def named(*names, bias=-8.0, size=(96, 96)):
    """The square finder, with other names for red, green and blue."""
    return graphs.save(graphs.square_finder(size, names=names, bias=bias), f"{names[0]}.onnx")


def reader():
    """A classifier that reads the same text in every crop."""
    texts = "AB 123", "CD 456", "EF 789"
    model, builder = graphs.empty_model((1, 3, 32, 32), names=texts, task="classify")
    means = builder.op("Flatten", builder.op("GlobalAveragePool", "images"))
    builder.op("Softmax", means, axis=1, name="output0")
    return graphs.save(model, "ocr.onnx")


@pytest.fixture
def street(data):
    """Two people's heads and shoulders, and their faces' boxes."""
    return cv2.imread(data / "photos/bus.jpg")[380:620, 40:360], BUS_FACES - (40, 380, 40, 380)


def test_faces_are_hidden_and_the_rest_of_the_people_is_not(data, yolov8n, yunet):
    arguments = data / "photos/bus.jpg", "--model", yolov8n, "--classes", "bus"
    assert records(*arguments, *FACES, "--output", "b.png") == records(*arguments)
    mask = black("b.png")
    assert hidden.heads(mask, BUS_FACES, share=1) == [True, True]
    assert mask[400:470, 790:].all()  # A head that is turned away, at the edge.
    assert mask[600:900, 80:340].mean() < 0.02
    assert mask.mean() < 0.06


def test_cocos_faces_are_hidden_with_little_else(data, yolov8n, yunet):
    faces = hidden.coco_faces(data)
    for path in faces:
        scenes.save(cv2.imread(path).clip(1), f"in/{path.stem}.bmp")
    run("detect", "in", "--model", yolov8n, *FACES, "--output", "out")
    masks = [black(f"out/{path.stem}.bmp") for path in faces]
    found = np.concatenate(list(map(hidden.faces, masks, faces.values())))
    assert len(found) == 64
    assert found.sum() >= 63
    assert np.mean([mask.mean() for mask in masks]) <= 0.12


def test_with_no_person_class_huge_and_tiny_faces_are_hidden(yunet, street):
    (photo, faces), image = street, np.full((720, 1280, 3), 120, np.uint8)
    image[:, :600] = cv2.resize(photo[20:110, 55:130], (600, 720))
    image[300:420, 900:1060] = cv2.resize(photo, (160, 120), interpolation=cv2.INTER_AREA)
    result = run("detect", scenes.save(image, "a.png"), *FACES, "--output", "b.png")
    assert 'no class "person"' in result.stderr
    boxes = [(170, 170, 460, 540), *(faces / 2 + (900, 300, 900, 300))]
    assert hidden.heads(mask := black("b.png"), boxes, share=1) == [True] * 3
    assert mask[:, 700:].mean() < 0.05


@pytest.mark.parametrize(
    "flags", [["--model", "yunet"], ["--then", "yunet"], ["--blur", "green"], ["--track"]]
)
def test_faces_are_hidden_in_video_with_other_options(yunet, street, flags):
    clip = videos.save([street[0]] * 2, "a.mp4")
    notices = run("detect", clip, *FACES, *flags, "--output", "b.mp4").stderr
    assert notices.count("yunet.onnx") == 1
    for _, image in videos.read("b.mp4"):
        assert hidden.heads(mask := image.max(axis=2) < 24, street[1], share=1) == [True, True]
        assert mask.mean() < 0.5


def test_crops_and_clips_hide_faces(data, yunet, street):
    clip = videos.save([street[0]] * 6, "a.mp4", times=[0.2 * n for n in range(6)])
    model = data / "models/yolo11n-320.onnx"
    run("detect", clip, "--model", model, *FACES, "--clips", "clips", "--crops", "crops")
    cut = min(Path("clips").rglob("*.mp4"))
    masks = [image.max(axis=2) < 24 for _, image in videos.read(cut)]
    assert [hidden.heads(mask, street[1], share=1) for mask in masks] == [[True, True]] * 6
    crops = [cv2.imread(path).max(axis=2) < 24 for path in Path("crops/person").rglob("*.jpg")]
    assert len(crops) >= 12
    assert min(crop[:70].sum() for crop in crops) > 30 * 50


def test_a_pose_model_gives_the_head_of_someone_who_shows_no_face(data, yunet, monkeypatch):
    asked = SecondModel.__call__
    monkeypatch.setattr(SecondModel, "__call__", lambda *a: [one[:0] for one in asked(*a)])
    photo = scenes.save(cv2.imread(data / "photos/bus.jpg")[380:920, :400], "a.png")
    run("detect", photo, "--model", data / "models/yolo11n-pose.onnx", *FACES, "--output", "b.png")
    assert hidden.heads(mask := black("b.png"), BUS_FACES - (0, 380, 0, 380), 1) == [True, True]
    assert not mask[20:120, 185:220].any()  # The top of the person's box would reach here.


def test_a_model_with_faces_needs_no_other_and_its_people_lose_their_heads():
    model, photo = (
        named("face", "green", "person", size=graphs.SIZE),
        scenes.save(scenes.two_squares(), "a.png"),
    )
    assert "yunet" not in run("detect", photo, "--model", model, *FACES, "--output", "b.png").stderr
    image = cv2.imread("b.png")
    assert not image[:82].any()
    assert image[88:, 96:, 0].min() == 230


def test_a_frame_on_which_the_face_model_fails_is_an_error_and_is_not_written(yunet, monkeypatch):
    def fails_on_white(self, crops, *arguments, asked=SecondModel.__call__):
        if crops[0].min() > 200:
            raise InputError("It broke.", "Try again.")
        return asked(self, crops, *arguments)

    monkeypatch.setattr(SecondModel, "__call__", fails_on_white)
    good, bad = scenes.two_squares(), np.full_like(scenes.two_squares(), 255)
    sources = scenes.save(bad, "in/a.png"), videos.save([good, bad, good], "in/b.mp4")
    rows = records(*sources, *FACES, "--output", "out", status=1)
    assert ["It broke." in row.get("error", "") for row in rows] == [True, False, True, False]
    assert not Path("out/a.png").exists()
    assert max(image.mean() for _, image in videos.read("out/b.mp4")) < 50


def test_a_face_that_is_lost_for_a_second_is_followed_as_it_walks_on():
    def result(index, source=Source("video", "a.mp4")):  # noqa: B008
        boxes = np.array([[100 + 6 * index, 100, 130 + 6 * index, 130]] * (index in (0, 9)), "f")
        ones = np.ones(len(boxes))
        found = Detections(boxes.reshape(-1, 4), ones, ones.astype(int) - 1, ("face",))
        frame = Frame("a.mp4", index, index / 10, 640, 360, 0, np.empty(0), 10, source)
        return hidden.answered(frame, found, found)

    stage = Hide(np.array([True]), False, None, parts=np.array([True]))
    masks = [covered(one.notes[COVERS], (360, 640)) for one in stage(map(result, range(10)))]
    assert all(mask[100:130, 100 + 6 * n : 130 + 6 * n].all() for n, mask in enumerate(masks))
    assert max(mask.mean() for mask in masks) < 0.1


@pytest.mark.parametrize(
    ("red", "bias", "reported"),
    [(255, -8, {"red", "plate"}), (255, -11.8, {"red"}), (140, -4, set())],
    ids=["reported", "a weak plate", "in a weak parent"],
)
def test_a_second_detectors_class_is_hidden(red, bias, reported):
    image = scenes.squares((scenes.RED_BOX, (red, 0, 0)), (scenes.BLUE_BOX, (0, 0, 140)))
    flags = "--then", f"red={named('plate', 'b', 'c', bias=bias)}", "--blur", "plate", *SOLID
    (row,) = records(scenes.save(image, "a.png"), *flags, "--output", "b.png")
    assert {one["label"] for one in row["detections"]} == reported
    assert black("b.png")[8:24, 40:56].all()
    assert np.array_equal(cv2.imread("b.png")[48:], image[48:])


def test_a_part_is_hidden_in_a_parent_that_classes_leaves_out(photo):
    flags = "--then", named("plate", "b", "c"), "--classes", "blue", "--blur", "plate", *SOLID
    run("detect", photo, *flags, "--output", "b.png")
    assert cv2.imread("b.png").max(axis=(0, 1)).tolist() == [230, 0, 0]


def test_a_class_two_models_down_is_hidden_though_it_is_not_reported(photo):
    chain = "--then", f"red={named('a', 'b', 'c')}", "--then", f"a={named('plate', 'd', 'e')}"
    run(
        "detect", photo, *chain, "--classes", "blue", "--blur", "plate", *SOLID, "--output", "b.png"
    )
    assert cv2.imread("b.png").max(axis=(0, 1)).tolist() == [230, 0, 0]


@pytest.mark.parametrize(
    ("flags", "is_drawn"),
    [
        (["--blur", "plate"], False),
        (["--blur", "plate", "--classes", "red"], False),
        (["--blur", "red"], False),
        (["--blur-area", "32,0,64,32"], False),
        (["--blur", "blue"], True),
    ],
)
def test_the_text_of_a_hidden_plate_is_not_drawn(photo, flags, is_drawn):
    arguments = photo, "--then", f"red={named('plate', 'b', 'c')}", *flags, "--output"
    run("detect", *arguments, "without.png")
    assert "AB 123" in str(records(*arguments, "with.png", "--then", f"plate={reader()}"))
    assert np.array_equal(cv2.imread("with.png"), cv2.imread("without.png")) != is_drawn


@pytest.mark.parametrize("name", ["plate", "Licence plate", "number_plates", "licenseplate"])
def test_plates_with_no_model_say_how_to_give_one(photo, name):
    assert "=plates.onnx --blur plate" in error_of("detect", photo, "--blur", name, status=2)


def test_a_near_name_is_suggested(photo):
    assert '"face"?' in error_of("detect", photo, "--blur", "faces", status=2)
    flags = "--then", named("license_plate", "b", "c"), "--blur", "number plate"
    assert '"license_plate"?' in error_of("detect", photo, *flags, status=2)


def test_nothing_is_written_if_the_face_model_cannot_be_fetched(photo, monkeypatch):
    def unreachable(url, *_):
        raise UnreachableError(f"Cannot reach {url}.", "Check the network.")

    monkeypatch.setattr("yolo_rocm.system.download.download", unreachable)
    assert "yunet_n_dynamic.onnx" in error_of("detect", photo, *FACES, "--output", "b.png")
    assert not Path("b.png").exists()
