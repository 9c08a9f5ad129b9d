"""`--model best.pt`, with the real Ultralytics."""

import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.models.fetch.test_locate import LeavesAMark
from tests.support.cli import detections, error_of

pytestmark = pytest.mark.ultralytics


def test_a_pose_checkpoint_finds_what_the_official_onnx_does(data, monkeypatch):
    shutil.copy(data / "third-party/yolo11n-pose.pt", "best.pt")
    photo = data / "photos/bus.jpg"
    found = detections(photo, "--model", "best.pt")
    expected = detections(photo, "--model", data / "models/yolo11n-pose.onnx")
    assert len(found) == len(expected) == 4
    for key, tolerance in (("box", 0.1), ("keypoints", 0.1), ("score", 0.001)):
        ours, theirs = ([row[key] for row in rows] for rows in (found, expected))
        np.testing.assert_allclose(ours, theirs, atol=tolerance)
    assert list(Path().iterdir()) == [Path("best.pt")]
    monkeypatch.setenv("PATH", "")
    assert len(detections(photo, "--model", "best.pt", "--imgsz", 320, "--no-rewrite")) == 3


def test_code_in_a_checkpoint_does_not_run(tmp_path):
    mark = tmp_path / "unpickled"
    with zipfile.ZipFile("best.pt", "w") as archive:
        archive.writestr("best/data.pkl", pickle.dumps({"model": LeavesAMark(mark)}, 2))
        archive.writestr("best/version", "3")
    assert "safe loading does not allow" in error_of("models", "inspect", "best.pt")
    assert not mark.exists()
