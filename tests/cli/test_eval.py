import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import graphs, scenes
from tests.support.cli import error_of, run

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
RED, BLUE, ELSEWHERE = [32, 0, 32, 32], [96, 64, 32, 32], [0, 64, 32, 32]


def annotate(*objects, files=("photo.png",)):
    """The same (name, box) objects in every file."""
    names = list(dict.fromkeys(["blue", "red", *(name for name, _ in objects)]))
    document = {
        "images": [{"id": f, "file_name": f, "width": 128, "height": 96} for f in files],
        "categories": [{"id": name, "name": name} for name in names],
        "annotations": [
            {"image_id": file, "category_id": name, "bbox": box}
            for file in files
            for name, box in objects
        ],
    }
    Path("truth.json").write_text(json.dumps(document))
    return "truth.json"


def scored(*arguments, status=0):
    return json.loads(run("eval", *arguments, "--json", status=status).stdout)


def test_the_table_and_the_best_threshold(photo):
    lines = run("eval", annotate(("red", RED), ("blue", ELSEWHERE))).stdout.splitlines()
    assert lines[1:] == [
        "Images    1 scored",
        "Settings  score above 0.001, NMS at IoU 0.7",
        "",
        "boxes  objects  AP50-95   AP50  best F1  threshold  precision  recall",
        "red          1    1.000  1.000    1.000      0.441      1.000   1.000",
        "blue         1    0.000  0.000        -          -          -       -",
        "all          2    0.500  0.500    0.667      0.808      1.000   0.500",
        "",
        "Boxes: AP50-95 0.500, AP50 0.500.",
        "F1 is best, 0.667, with --score-threshold 0.808 --nms-threshold 0.7.",
    ]


def test_flags_move_the_thresholds_and_detects_variables_do_not(photo, monkeypatch):
    truth = annotate(("red", RED), ("blue", BLUE))
    monkeypatch.setenv("YOLO_ROCM_SCORE_THRESHOLD", "0.8")
    assert scored(truth)["map50_95"] == pytest.approx(1)
    assert scored(truth, "--score-threshold", 0.8)["map50_95"] == pytest.approx(0.5)
    nothing = scored(truth, "--score-threshold", 0.99, "--nms-threshold", 0.5)
    assert (nothing["map50"], nothing["best_f1"], nothing["nms_threshold"]) == (0, None, 0.5)


def test_classes_limit_the_scoring(photo):
    report = scored(annotate(("red", RED), ("blue", ELSEWHERE)), "--classes", "red")
    assert (report["map50_95"], report["objects"]) == (pytest.approx(1), 1)


@pytest.mark.parametrize("flags", ["--group purple=red,blue", "--aggregate-labels --labels l.txt"])
def test_merging_is_compared_with_renaming(flags):
    """Each half of the purple square's score is below the threshold, and their sum is above."""
    scenes.save(scenes.squares((scenes.RED_BOX, (190, 0, 190))), "photo.png")
    Path("l.txt").write_text("purple\nother\npurple\n")
    arguments = [annotate(("blue", RED)), *flags.split(), "--score-threshold", 0.5]
    report = scored(*arguments)
    assert [entry["name"] for entry in report["classes"]] == ["purple"]
    assert (report["map50"], report["without_merging"]["map50"]) == (pytest.approx(1), 0)
    assert "Merging changes AP50-95 by +1.000" in run("eval", *arguments).stdout
    assert "without_merging" not in scored(*arguments, "--no-baseline")


def test_bad_images_fail_by_name_and_are_not_empty_scenes(photo):
    Path("broken.png").write_text("no")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(photo).save("turned.jpg", exif=exif)
    truth = annotate(("red", RED), files=["photo.png", "lost[1].png", "broken.png", "turned.jpg"])
    result = run("eval", truth, "--json", status=1)
    report = json.loads(result.stdout)
    assert (report["images"], len(report["failures"]), report["objects"]) == (1, 3, 1)
    for text in ('lost[1].png" is missing', 'broken.png" is not an image', "EXIF rotation"):
        assert text in result.stderr


def test_detects_own_labels_score_perfectly_and_background_counts():
    scenes.save(scenes.two_squares(), "images/b.png")
    run("detect", "images", "--format", "yolo", "--results", "labels")
    assert scored("labels")["map50_95"] == pytest.approx(1)
    scenes.save(scenes.two_squares(), "images/a.png")
    assert scored("labels")["best_f1"]["precision"] == 0.5


@pytest.mark.parametrize(
    ("name", "shape"), [("yolov8n-seg-320", "masks"), ("yolo11n-pose", "keypoints")]
)
def test_yolo_polygons_and_poses_are_scored(data, name, shape):
    model, images = data / f"models/{name}.onnx", data / "photos"
    run("detect", images, "--model", model, "--format", "yolo", "--results", "labels")
    assert scored("labels", "--images", images, "--model", model)[shape]["map50_95"] > 0.9


def test_a_plot_keeps_names_as_text(photo):
    names = ["$5^ to $10", "green", "_blue"]
    Path("names.txt").write_text("\n".join(names))
    truth = annotate((names[0], RED), (names[2], BLUE))
    run("eval", truth, "--labels", "names.txt", "--plot", "plot.svg")
    assert all(f">{name} 1.000<" in Path("plot.svg").read_text() for name in names[::2])


def test_a_plot_never_replaces_an_input(photo):
    before = photo.read_bytes()
    assert "overwrite an input" in error_of("eval", annotate(("red", RED)), "--plot", photo)
    assert photo.read_bytes() == before


def test_the_missing_extra_is_named(photo, monkeypatch):
    monkeypatch.setitem(sys.modules, "hotcoco", None)
    assert "yolo-rocm[eval]" in error_of("eval", annotate(("red", RED)))


def test_the_detection_limit_makes_room_for_a_crowded_image():
    names = [*"abcd"]
    corners = [(x, y) for x in range(0, 640, 32) for y in range(0, 640, 32)]
    head = np.zeros((1, 4 + len(names), 8400), np.float32)
    for anchor, (x, y) in enumerate(corners):
        head[0, :4, anchor], head[0, 4 + anchor % 4, anchor] = (x + 16, y + 16, 32, 32), 0.9
    model = graphs.save(graphs.constant_output(head, (1, 3, 640, 640), names=names), "crowd.onnx")
    scenes.save(np.zeros((640, 640, 3), np.uint8), "set/a.png")
    Path("set/classes.txt").write_text("\n".join(names))
    rows = (
        f"{n % 4} {(x + 16) / 640} {(y + 16) / 640} 0.05 0.05" for n, (x, y) in enumerate(corners)
    )
    Path("set/a.txt").write_text("\n".join(rows))
    assert scored("set", "--model", model)["best_f1"]["recall"] == 1
    assert scored("set", "--model", model, "--max-detections", 200)["best_f1"]["recall"] == 0.5
