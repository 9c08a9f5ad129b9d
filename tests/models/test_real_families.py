"""Every family for which there are real weights."""

import json

import numpy as np
import onnx
import pytest

from tests.support import graphs
from tests.support.checks import as_exported, assert_alike, assert_same, reference, rows
from tests.support.cli import error_of, run
from yolo_rocm import Detector
from yolo_rocm.errors import ModelError
from yolo_rocm.models.graph.builder import Builder
from yolo_rocm.models.graph.inspect import examine, with_score_threshold

REFERENCED = [
    "yolov8n",
    "yolov8n-nms-320",
    "yolov8n-int8",
    "yolo11n-320",
    "yolo26n-end2end",
    "yolov8n-seg-320",
    "yolo11n-pose",
]
FAMILIES = {
    "yolov8n-nms-320": "nms",
    "yolo26n-end2end": "end2end",
    "yolov8n-seg-320": "v8-seg",
    "yolo11n-pose": "v8-pose",
    "yolov5n-fp16": "v5",
    "yolox-nano": "yolox",
}


@pytest.fixture
def detect(data):
    def with_model(name, photo="photos/bus.jpg", **settings):
        settings = as_exported(name) | settings
        with Detector(data / f"models/{name}.onnx", device="cpu", **settings) as detector:
            assert ("tuned" in repr(detector)) == (settings.get("rewrite", "int8" not in name))
            return detector(data / photo)

    return with_model


@pytest.mark.parametrize("name", REFERENCED)
def test_ultralytics_finds_the_same(data, detect, name):
    settings = {} if "end2end" in name else {"nms_threshold": 0.45}
    for photo, expected in reference(data, "ultralytics")[name].items():
        found = detect(name, photo, **settings)
        loose = {"min_iou": 0.9, "score_within": 0.06}  # int8 amplifies each CPU's rounding.
        close = {"min_iou": 0.99, "score_within": 0.002}
        assert_same(rows(found), expected, **(loose if "int8" in name else close))
        if "seg" in name:
            areas = [row["mask_pixels"] for row in expected]
            assert found.masks.areas == pytest.approx(areas, rel=0.01)
        if "pose" in name:
            difference = np.abs(found.keypoints - [row["keypoints"] for row in expected])
            assert (difference.max(axis=(0, 1)) < [0.5, 0.5, 0.01]).all()


@pytest.mark.parametrize("name", ["yolov5n-fp16", "yolox-nano"])
def test_older_families_find_the_three_people(data, detect, name):
    photo = "formats/same-photo/exif1.jpg"
    people = [
        row for row in reference(data, "ultralytics")["yolov8n"][photo] if not row["class_id"]
    ]
    found = detect(name, photo, classes=["person"])
    assert_same(rows(found), people, min_iou=0.75, score_within=0.2)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_tuned_and_plain_paths_agree(detect, name):
    settings = {"score_threshold": 0.25 if "nms" in name else 0.1}
    tolerance = {"pixels": 1.5, "score_within": 0.005} if "fp16" in name else {}
    assert_alike(detect(name, **settings), detect(name, rewrite=False, **settings), **tolerance)


@pytest.mark.parametrize("name", ["yolov8n-seg-320", "yolov5n-fp16", "yolox-nano"])
def test_the_paths_agree_when_classes_merge(detect, name):
    tuned = detect(name, aggregate_labels=True)
    assert set(tuned.labels) == {"person", "vehicle"}
    plain = detect(name, aggregate_labels=True, rewrite=False)
    assert_alike(tuned, plain, pixels=1.5, score_within=0.005)


@pytest.mark.parametrize("name", ["yolo26n-end2end", "yolov8n-nms-320"])
def test_the_rewrite_lets_classes_merge_despite_built_in_postprocessing(detect, name):
    alone, merged = detect(name), detect(name, aggregate_labels=True)
    assert merged.labels.tolist().count("person") == alone.labels.tolist().count("person")
    assert merged.labels.tolist().count("vehicle") == 1
    assert (
        merged.scores[merged.labels.tolist().index("vehicle")]
        > alone.scores[alone.labels.tolist().index("bus")]
    )
    with pytest.raises(ModelError, match="no scores to sum"):
        detect(name, aggregate_labels=True, rewrite=False)


def test_built_in_thresholds_are_freed_or_refused(detect):
    name = "yolov8n-nms-320"
    expected = detect("yolov8n-dynamic", imgsz="320x320", score_threshold=0.05)
    assert expected.scores.min() < 0.25
    assert_alike(detect(name, score_threshold=0.05), expected)
    with pytest.raises(ModelError, match=r"--score-threshold below 0\.25"):
        detect(name, score_threshold=0.05, rewrite=False)
    with pytest.raises(ModelError, match=r"--nms-threshold above 0\.7 "):
        detect(name, nms_threshold=0.8, rewrite=False)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_static_export_runs_at_another_size_and_batch(data, detect, name):
    """Only padding is removed, in whole strides, so the network sees the photo as before."""
    with Detector(data / f"models/{name}.onnx", device="cpu") as detector:
        side = detector.model.spec.size[1]
    imgsz = {320: "192x320", 416: "288x416", 640: "384x640"}[side]
    settings = {"photo": "photos/zidane.jpg", "classes": ["person"], "max_detections": 2}
    resized = detect(name, imgsz=imgsz, batch=3, **settings)
    assert_same(rows(resized), rows(detect(name, **settings)), min_iou=0.9, score_within=0.05)
    assert_alike(resized, detect(name, imgsz=imgsz, **settings), 0.5, score_within=0.002)


@pytest.mark.parametrize(("name", "family"), FAMILIES.items())
def test_structure_alone_tells_the_family(data, name, family):
    model = onnx.load(data / f"models/{name}.onnx")
    del model.metadata_props[:]
    facts = json.loads(run("models", "inspect", graphs.save(model, "m.onnx"), "--json").stdout)
    classes = 1 if "pose" in name else 80
    assert (facts["family"], facts["classes"], facts["rewrite"]) == (family, classes, True)


def test_inspect_tells_the_task_and_why_a_rewrite_does_not_apply(data):
    pose = run("models", "inspect", data / "models/yolo11n-pose.onnx").stdout
    assert all(fact in pose for fact in ("YOLO11n-pose", " pose\n", "(17, 3)", "AGPL-3.0"))
    assert "it is quantised" in run("models", "inspect", data / "models/yolov8n-int8.onnx").stdout


def test_another_kind_of_detector_is_refused(data):
    model = data / "models/not-yolo-fastestdet.onnx"
    message = error_of("detect", data / "photos/bus.jpg", "--model", model)
    assert "[1, 85, 22, 22]; expected [batch, 4 + classes, 2541]" in message


def test_a_built_in_threshold_above_the_default_gets_a_notice(data, caplog):
    model = with_score_threshold(onnx.load(data / "models/yolov8n-nms-320.onnx"), 0.8)
    with Detector(graphs.save(model, "m.onnx"), device="cpu", rewrite=False) as detector:
        assert set(detector(data / "photos/bus.jpg").labels) == {"person", "bus"}
    assert "only scores above 0.8" in caplog.text


def test_stale_names_on_an_end_to_end_model(data):
    model = onnx.load(data / "models/yolo26n-end2end.onnx")
    next(entry for entry in model.metadata_props if entry.key == "names").value = "['a', 'b']"
    path = graphs.save(model, "m.onnx")
    assert "end2end with 80 classes" in error_of("models", "inspect", path)
    assert "80" in run("models", "inspect", path, "--family", "end2end").stdout


def test_a_clipped_keypoint_is_not_a_visible_label(data):
    arguments = (data / "photos/zidane.jpg", "--model", data / "models/yolo11n-pose.onnx")
    run("detect", *arguments, "--format", "yolo", "--results", "labels")
    points = np.loadtxt("labels/zidane.txt")[:, 5:].reshape(-1, 3)
    assert 0.5 < points[points[:, 2] == 2, 1].max() < 1


@pytest.mark.parametrize(
    ("row", "shift", "is_tuned"), [(5, 0.1, True), (5, 2, False), (7, 0.1, False)]
)
def test_keypoints_are_checked_in_pixels_and_their_scores_are_not(data, row, shift, is_tuned):
    model = onnx.load(data / "models/yolo11n-pose.onnx")
    offsets = np.zeros((56, 1), np.float32)
    offsets[row] = shift
    output = model.graph.output[0]
    output.name = Builder(model, "shifted").op("Add", output.name, offsets)
    assert (examine(graphs.save(model, "m.onnx")).rewrite_obstacle is None) == is_tuned
