"""The small text files that are read whole: quoted numbers, and sizes past their limits."""

import json
import os
from pathlib import Path

import pytest

from tests.cli.test_eval import RED, annotate, scored
from tests.support.cli import detections, error_of
from yolo_rocm.errors import ModelError
from yolo_rocm.models.label_files import read_labels
from yolo_rocm.models.mxr_model import read_sidecar

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "photo")


def make_huge(name):
    """Sparse, so it takes no space."""
    Path(name).touch()
    os.truncate(name, 6_000_000_000)


@pytest.mark.parametrize(
    ("name", "command", "status", "cause"),
    [
        ("t.json", "detect photo.png --thresholds t.json", 2, "larger than 64 MB"),
        ("names.txt", "detect photo.png --labels names.txt", 1, "larger than 4 MB"),
        ("list.txt", "detect --list list.txt", 1, "not a list of paths"),
        ("data.yaml", "eval data.yaml", 1, "larger than 4 MB"),
        ("photo.txt", "eval .", 1, "larger than 64 MB"),
        ("truth.json", "eval truth.json", 1, "larger than 2,000 MB"),
        ("watch.yaml", "watch watch.yaml", 2, "larger than 1 MB"),
    ],
)
def test_a_huge_file_is_refused_unread(name, command, status, cause):
    make_huge(name)
    error = error_of(*command.split(), status=status)
    assert name in error
    assert cause in error


def test_a_huge_sidecar_is_refused_unread():
    make_huge("m.mxr.json")
    with pytest.raises(ModelError, match="larger than 16 MB"):
        read_sidecar(Path("m.mxr"))


def test_quoted_numbers_in_a_thresholds_file():
    fields = {"format": "1", "nms_threshold": "0.7", "thresholds": {"red": "0.99"}}
    Path("t.json").write_text(json.dumps(fields))
    assert [one["label"] for one in detections("photo.png", "--thresholds", "t.json")] == ["blue"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "not a JSON object"),
        ('{"format": null}', "not a whole number"),
        ('{"format": 1, "thresholds": [0.5]}', "are not like"),
        ('{"format": 1, "thresholds": {}, "nms_threshold": "high"}', "not a number from 0 to 1"),
    ],
)
def test_a_wrong_thresholds_file_is_explained(text, cause):
    Path("t.json").write_text(text)
    assert cause in error_of("detect", "photo.png", "--thresholds", "t.json", status=2)


@pytest.mark.parametrize(
    "document",
    [{"dog": "1", "cat": "0"}, [{"id": "10", "name": "dog"}, {"id": "9", "name": "cat"}]],
)
def test_quoted_numbers_in_a_label_file(document):
    Path("names.json").write_text(json.dumps(document))
    assert read_labels(Path("names.json")) == ("cat", "dog")


def test_quoted_numbers_in_coco_annotations():
    assert scored(annotate(("red", [str(side) for side in RED])))["map50_95"] == pytest.approx(1)
