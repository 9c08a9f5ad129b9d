import hashlib
import json
from pathlib import Path

import pytest

from yolo_rocm.errors import ModelError
from yolo_rocm.models.mxr_model import Sidecar, read_sidecar
from yolo_rocm.models.spec import ModelSpec
from yolo_rocm.types import Labels, Normalisation

PROGRAM = b"a compiled program"
SHA256 = hashlib.sha256(PROGRAM).hexdigest()
FORMAT_1 = {
    "format": 1,
    "mxr_sha256": SHA256,
    "family": "detr",
    "size": [384, 640],
    "precision": "fp16",
    "tuned": True,
    "class_names": ["cat", "dog", "car"],
    "labels": ["pet", "pet", "other"],
    "groups": [[0, 1]],
}
FORMAT_2 = FORMAT_1 | {
    "format": 2,
    "family": "v8-pose",
    "normalisation": {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.5, 0.5], "channel_order": "bgr"},
    "keypoint_shape": [21, 2],
    "source_sha256": "ab" * 32,
    "verified": True,
}
IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CUSTOM = Normalisation((0.1, 0.2, 0.3), (0.5, 0.5, 0.5), "bgr")


def read(fields):
    Path("a.mxr").write_bytes(PROGRAM)
    Path("a.mxr.json").write_text(json.dumps(fields))
    return read_sidecar(Path("a.mxr"))


@pytest.mark.parametrize(
    ("fields", "spec", "provenance"),
    [
        (FORMAT_1, ModelSpec("detr", (384, 640), "fp16", True, IMAGENET), (None, False)),
        (
            FORMAT_2,
            ModelSpec("v8-pose", (384, 640), "fp16", True, CUSTOM, (21, 2)),
            ("ab" * 32, True),
        ),
    ],
)
def test_every_released_format_opens_whole(fields, spec, provenance):
    labels = Labels(("pet", "pet", "other"), ((0, 1),))
    assert read(fields) == Sidecar(SHA256, spec, ("cat", "dog", "car"), labels, *provenance)


def test_the_current_format_is_what_is_written():
    assert json.loads(read(FORMAT_2).to_json()) == FORMAT_2


@pytest.mark.parametrize("damage", [{"keypoint_shape": None}, {"normalisation": {"mean": "x"}}])
def test_damage_is_reported(damage):
    with pytest.raises(ModelError, match="damaged"):
        read(FORMAT_2 | damage)
