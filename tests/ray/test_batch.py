"""Detectors as a Ray worker makes them, without a running Ray."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.support import scenes
from yolo_rocm import BatchDetector, Detector, YoloRocmError
from yolo_rocm.outputs.parquet import schema_for
from yolo_rocm.outputs.records import Fields
from yolo_rocm.ray.model_files import pack
from yolo_rocm.settings.detector import DetectorSettings


def test_importing_the_package_loads_neither_ray_nor_pyarrow():
    program = "import sys, yolo_rocm.cli; print({'ray', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("as_batch", [dict, pa.table, pd.DataFrame])
def test_the_callable_gives_a_row_for_each_input(model, photo, as_batch):
    detector = BatchDetector(model, device="cpu", cores=1)
    assert detector._detector.model.plan((64, 64)).threads == 1
    found = detector(as_batch({"path": np.array([str(photo), "missing.png", "clip.mp4"])}))
    assert found.schema == schema_for(Fields())
    good, missing, video = found.to_pylist()
    assert [d["box"] for d in good["detections"]] == [scenes.RED_BOX, scenes.BLUE_BOX]
    assert (missing["detections"], video["detections"]) == (None, None)
    assert "missing.png" in missing["error"]
    assert "only images run on Ray" in video["error"]

    in_memory = detector(as_batch({"path": ["x", "y"], "bytes": [photo.read_bytes(), None]}))
    assert in_memory.to_pylist()[0] == good | {"source": "x"}
    assert in_memory["error"][1].as_py().startswith('"y" is empty.')
    with pytest.raises(YoloRocmError, match="include_paths=True"):
        detector(as_batch({"image": [1]}))


def test_packed_model_files_need_none_of_the_originals(model, photo):
    Path("names.txt").write_text("a\nb\nc\n")
    scenes.save(scenes.two_squares(), "samples/one.png")
    given = {"model": model, "labels": "names.txt", "calibrate": "samples", "precision": "int8"}
    packed = pack(DetectorSettings.parse(device="cpu", **given))
    for path in (model, Path("names.txt"), Path("samples/one.png")):
        path.unlink()
    with packed.unpacked() as options:
        detector = Detector.open(options)
    assert detector(photo).labels.tolist() == ["a", "c"]
