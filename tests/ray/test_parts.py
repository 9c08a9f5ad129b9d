"""Everything that needs no running Ray."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import scenes
from tests.support.cli import error_of
from yolo_rocm import BatchDetector, Detector, YoloRocmError
from yolo_rocm.options import Options
from yolo_rocm.outputs.ledger import name_key
from yolo_rocm.outputs.parquet import schema_for
from yolo_rocm.ray.cluster import Placement, place
from yolo_rocm.ray.dataset import STATE, DataSet
from yolo_rocm.ray.model_files import pack

SETTINGS = {"score_threshold": 0.25}


def table(*good, bad=()):
    rows = [{"source": name, "detections": []} for name in good]
    rows += [{"source": name, "error": "no"} for name in bad]
    return pa.Table.from_pylist(rows, schema_for("detect"))


def sources():
    return sorted(pq.read_table("out")["source"].to_pylist())


@pytest.fixture
def data_set():
    started = DataSet("out")
    started.take_over(SETTINGS)
    started.write_part(0, table("a", bad=["b"]))
    return started


def test_importing_the_package_loads_neither_ray_nor_pyarrow():
    program = "import sys, yolo_rocm.cli; print({'ray', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("as_batch", [dict, pa.table, pd.DataFrame])
def test_the_callable_gives_a_row_for_each_input(model, photo, as_batch):
    detector = BatchDetector(model, device="cpu", cores=1)
    assert detector._detector.model.plan((64, 64)).threads == 1
    found = detector(as_batch({"path": np.array([str(photo), "missing.png", "clip.mp4"])}))
    assert found.schema == schema_for("detect")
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


def test_a_retried_task_replaces_its_file(data_set):
    data_set.write_part(0, table("a", "b"))
    assert sources() == ["a", "b"]


def test_resuming_drops_error_rows_torn_files_and_scratch(data_set):
    data_set.write_part(1, table(bad=["c"]))
    data_set.write_part(2, table("d"))
    (torn,) = Path("out").glob("*2.parquet")
    torn.write_bytes(torn.read_bytes()[:-9])
    Path("out/.0123abcd.partial").write_bytes(b"PAR1")
    finished = DataSet("out").take_over(SETTINGS)
    assert [finished.claim(name_key(name)) for name in "abcd"] == [True, False, False, False]
    assert sources() == ["a"]
    assert len(list(Path("out").iterdir())) == 2


def test_a_worker_that_outlives_its_run_cannot_write(data_set):
    DataSet("out").take_over(SETTINGS)
    with pytest.raises(YoloRocmError, match="Another run has taken over"):
        data_set.write_part(1, table("b"))
    assert sources() == ["a"]


def test_a_folder_that_the_nodes_do_not_share(data_set):
    shutil.rmtree("out")
    with pytest.raises(YoloRocmError, match="every node shares"):
        data_set.write_part(1, table("b"))


def test_other_settings_are_refused_and_change_nothing(data_set):
    with pytest.raises(YoloRocmError, match=r"score threshold was 0\.25 and is now 0\.5"):
        DataSet("out").take_over({"score_threshold": 0.5})
    data_set.check_ours()
    assert sources() == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--results", "out"], 1, "already holds results"),
        (["--results", ".", "--resume"], 1, "files that --ray did not write"),
        (["--results", "photo.png"], 1, "is a file"),
        (["--results", "newer", "--resume"], 1, "has format 2"),
        (["--results", "gs://bucket"], 2, "Give a folder or s3://"),
        (["--results", "s3://key:hidden@bucket/x"], 1, '"s3://key:***@bucket/x"'),
        (["--results", "new", "--device", "rocm:1"], 2, "Ray assigns the GPUs"),
        (["--results", "new", "--device", "vulkan"], 2, "cannot assign GPUs"),
    ],
)
def test_refusals_come_before_ray_starts(data_set, photo, monkeypatch, arguments, status, words):
    monkeypatch.setattr("yolo_rocm.cli.ray.prepare", str)  # It sets variables.
    monkeypatch.setattr("yolo_rocm.cli.ray.connected", None)
    Path("newer").mkdir()
    Path("newer", STATE).write_text(json.dumps({"format": 2}))
    assert words in error_of("detect", photo, "--ray", "local", *arguments, status=status)
    assert sources() == ["a", "b"]


@pytest.mark.parametrize(
    ("device", "nodes", "expected"),
    [
        ("auto", [{"CPU": 128, "GPU": 8}, {"CPU": 16, "GPU": 2}, {"CPU": 4}], Placement(10, 8, 1)),
        ("cpu", [{"CPU": 16, "GPU": 2}], Placement(4, 4, 0)),
        ("auto", [{"CPU": 6}, {}], Placement(2, 3, 0)),
        ("auto", [{"CPU": 1}, {"CPU": 1}], Placement(2, 1, 0)),
    ],
)
def test_placement(device, nodes, expected):
    assert place(device, nodes) == expected


def test_a_named_gpu_device_needs_gpus():
    with pytest.raises(YoloRocmError, match=r"Ray reports no GPU.*amdsmi.*--num-gpus N"):
        place("rocm", [{"CPU": 8}])


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HIP_VISIBLE_DEVICES": "5"}, "rocm:0"),
        ({"CUDA_VISIBLE_DEVICES": "5"}, "rocm:0"),
        ({"HIP_VISIBLE_DEVICES": "4,5"}, "rocm:1"),
        ({}, "rocm:5"),
    ],
)
def test_a_worker_takes_the_gpu_that_ray_gave_it(monkeypatch, variables, expected):
    from yolo_rocm.ray.worker import own_device

    for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, variables.get(name, ""))
    assert own_device("rocm", [5]) == expected


def test_workers_differ_where_ray_numbers_gpus_without_reading_hips_list(monkeypatch):
    from yolo_rocm.ray.worker import own_device

    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1,2")
    assert [own_device("rocm", [slot]) for slot in (0, 1)] == ["rocm:0", "rocm:1"]
    assert [own_device("rocm", [name]) for name in ("1", "2")] == ["rocm:0", "rocm:1"]


def test_packed_model_files_need_none_of_the_originals(model, photo):
    Path("names.txt").write_text("a\nb\nc\n")
    scenes.save(scenes.two_squares(), "samples/one.png")
    given = {"model": model, "labels": "names.txt", "calibrate": "samples", "precision": "int8"}
    packed = pack(Options.parse(device="cpu", **given))
    for path in (model, Path("names.txt"), Path("samples/one.png")):
        path.unlink()
    with packed.unpacked() as options:
        detector = Detector.from_options(options)
    assert detector(photo).labels == ["a", "c"]
