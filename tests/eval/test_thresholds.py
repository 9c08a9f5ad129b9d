"""The thresholds that `eval` saves, given back to `detect`."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.cli.test_eval import BLUE, ELSEWHERE, RED, annotate, scored
from tests.support import graphs, scenes
from tests.support.cli import detections, error_of, records, run
from yolo_rocm import Detector
from yolo_rocm.models import coco

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")


@pytest.fixture
def files():
    """Ten photos, each with a red square at 0.119 and a false one at 0.018."""
    image = scenes.squares((scenes.RED_BOX, (153, 0, 0)), (scenes.BLUE_BOX, (102, 0, 0)))
    return [scenes.save(image, f"{number}.png").name for number in range(10)]


@pytest.mark.parametrize(
    ("labelled", "flags", "label"),
    [
        ("red", [], "red"),
        ("R_ED", [], "red"),
        ("red", ["--group", "warm=red,green"], "warm"),
        ("red", ["--labels", "numbers.txt"], "0"),
    ],
)
def test_detect_takes_the_file_and_the_report(files, labelled, flags, label):
    Path("numbers.txt").write_text("0\n1\n2\n")
    document = json.loads(Path(annotate((labelled, RED), files=files)).read_text())
    if "--labels" in flags:  # Matched in order, so the model's first class is the data set's "red".
        document["categories"] = [{"id": name, "name": name} for name in ("red", "b", "c")]
    Path("truth.json").write_text(json.dumps(document))
    report = scored("truth.json", *flags, "--save-thresholds", "saved.json")
    Path("report.json").write_text(json.dumps(report))
    assert list(report["thresholds"]) == [label]
    assert detections(files[0], *flags) == []
    for path in ("saved.json", "report.json"):
        (found,) = detections(files[0], *flags, "--thresholds", path)
        assert (found["label"], found["box"]) == (label, scenes.RED_BOX)


def test_rare_and_unfound_classes_are_left_out_and_counted(files):
    document = json.loads(
        Path(annotate(("red", RED), ("blue", ELSEWHERE), ("green", BLUE), files=files)).read_text()
    )
    document["annotations"].pop()
    Path("truth.json").write_text(json.dumps(document))
    notices = run("eval", "truth.json", "--save-thresholds", "saved.json").stderr
    assert list(json.loads(Path("saved.json").read_text())["thresholds"]) == ["red"]
    assert "1 with fewer than 10 objects, and 1 that the model never found" in notices
    assert "--thresholds saved.json\n" in notices


def test_a_score_that_rounds_to_the_threshold_is_dropped_by_both(files):
    """As float32, 0.3 is a little above 0.3. Only a threshold of 0.299 keeps the true box alone."""
    rows = [((0, 0, 16, 16), {0: 0.3}), ((32, 32, 48, 48), {0: 0.2985})]
    model = graphs.save(
        graphs.constant_output(graphs.with_rows(rows), names=graphs.NAMES), "m.onnx"
    )
    flags = ["--model", model, "--letterbox", "stretch"]
    report = scored(annotate(("red", [0, 0, 32, 24]), files=files), *flags)
    assert (report["thresholds"], report["best_f1"]["f1"]) == ({"red": 0.299}, 1)
    assert len(detections(files[0], *flags, "--thresholds", "red=0.299")) == 1
    assert detections(files[0], *flags, "--thresholds", "red=0.3") == []


def test_the_file_brings_its_nms_threshold_unless_another_is_given(files):
    """The two boxes have an IoU of 0.6: between detect's default and eval's."""
    rows = [((0, 0, 32, 32), {0: 0.9}), ((8, 0, 40, 32), {0: 0.8})]
    output = graphs.constant_output(graphs.with_rows(rows), names=graphs.NAMES)
    flags = ["--model", model := graphs.save(output, "m.onnx"), "--letterbox", "stretch"]
    truth = annotate(("red", [0, 0, 64, 48]), ("red", [16, 0, 64, 48]), files=files)
    assert scored(truth, *flags, "--save-thresholds", "saved.json")["best_f1"]["recall"] == 1
    assert len(detections(files[0], *flags)) == 1
    flags += ["--thresholds", "saved.json"]
    assert len(detections(files[0], *flags)) == 2
    with Detector(model, device="cpu", letterbox="stretch", thresholds="saved.json") as detector:
        assert len(detector(files[0])) == 2
    other = run("detect", files[0], *flags, "--nms-threshold", "0.4", "--no-output")
    assert len(other.stdout.splitlines()) == 1
    assert "was made for --nms-threshold 0.7" in other.stderr


@pytest.mark.parametrize("iou", [70, "high", [0.7]])
def test_a_bad_nms_threshold_is_blamed_on_the_file(photo, iou):
    Path("t.json").write_text(json.dumps({"format": 1, "thresholds": {}, "nms_threshold": iou}))
    assert '"t.json" is damaged' in error_of("detect", photo, "--thresholds", "t.json", status=2)


def test_no_output_overwrites_the_file(photo):
    Path("t.json").write_text(text := '{"format": 1, "thresholds": {"red": 0.5}}')
    error = error_of("detect", photo, "--thresholds", "t.json", "--results", "t.json")
    assert "would overwrite an input" in error
    assert Path("t.json").read_text() == text


def test_detect_gives_the_reported_precision_and_recall_on_real_photos(data):
    document = json.loads((data / "coco/instances.json").read_text())
    document["images"] = document["images"][:24]
    ids = {image["file_name"]: image["id"] for image in document["images"]}
    document["annotations"] = [a for a in document["annotations"] if a["image_id"] in ids.values()]
    Path("truth.json").write_text(json.dumps(document))
    images, model = data / "coco/images", ["--model", data / "models/yolo11n-320.onnx"]
    report = scored("truth.json", "--images", images, *model, "--save-thresholds", "saved.json")

    flags = [*model, "--thresholds", "saved.json"]
    rows = [
        {
            "image_id": ids[Path(record["source"]).name],
            "category_id": coco.CATEGORY_IDS[found["class_id"]],
            "bbox": [*found["box"][:2], *np.subtract(found["box"][2:], found["box"][:2])],
            "score": found["score"],
        }
        for record in records(*(images / name for name in ids), *flags)
        for found in record["detections"]
    ]
    truth = COCO("truth.json")
    oracle = COCOeval(truth, truth.loadRes(rows), "bbox")
    oracle.params.areaRng = oracle.params.areaRng[:1]
    oracle.evaluate()
    right, reported = Counter(), Counter()
    for cell in filter(None, oracle.evalImgs):
        name, counts = truth.cats[cell["category_id"]]["name"], cell["dtIgnore"][0] == 0
        right[name] += np.count_nonzero(cell["dtMatches"][0][counts])
        reported[name] += counts.sum()
    saved = [entry for entry in report["classes"] if entry["name"] in report["thresholds"]]
    assert len(saved) >= 3
    for entry in saved:
        name, best = entry["name"], entry["best_f1"]
        theirs = right[name] / reported[name], right[name] / entry["objects"]
        assert (best["precision"], best["recall"]) == pytest.approx(theirs)

    cells = report["confusion"]["cells"]
    correct = sum(cell["count"] for cell in cells if cell["labelled"] == cell["detected"])
    detected = sum(cell["count"] for cell in cells if cell["detected"])
    best = report["best_f1"]
    assert (correct / detected, correct / report["objects"]) == (best["precision"], best["recall"])


def test_a_missing_field_is_named(photo):
    Path("t.json").write_text('{"red": 0.5}')
    assert 'it has no "format"' in error_of("detect", photo, "--thresholds", "t.json", status=2)
