"""The Parquet data set: retries, resuming and refusals, without a running Ray."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.cli import error_of
from yolo_rocm import YoloRocmError
from yolo_rocm.outputs.ledger import name_key
from yolo_rocm.outputs.parquet import schema_for
from yolo_rocm.outputs.records import Fields
from yolo_rocm.outputs.stamps import stamp_record, status_of
from yolo_rocm.ray.dataset import STATE, DataSet

SETTINGS = {"score_threshold": 0.25}


def table(*good, bad=()):
    rows = [{"source": name, "detections": []} for name in good]
    rows += [{"source": name, "error": "no"} for name in bad]
    return pa.Table.from_pylist(rows, schema_for(Fields()))


def sources():
    return sorted(pq.read_table("out")["source"].to_pylist())


@pytest.fixture
def data_set():
    started = DataSet("out")
    started.take_over(SETTINGS)
    started.write_part(0, table("a", bad=["b"]))
    return started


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
        (["--results", "newer", "--resume"], 1, "has format 3"),
        (["--results", "gs://bucket"], 2, "Give a folder or s3://"),
        (["--results", "s3://key:hidden@bucket/x"], 1, '"s3://key:***@bucket/x"'),
        (["--results", "new", "--device", "rocm:1"], 2, "Ray assigns the GPUs"),
        (["--results", "new", "--device", "vulkan"], 2, "cannot assign GPUs"),
    ],
)
def test_refusals_come_before_ray_starts(data_set, photo, monkeypatch, arguments, status, words):
    monkeypatch.setattr("yolo_rocm.ray.cluster.prepare", str)  # It sets variables.
    monkeypatch.setattr("yolo_rocm.ray.cluster.connected", None)
    Path("newer").mkdir()
    Path("newer", STATE).write_text(json.dumps({"format": 3}))
    assert words in error_of("detect", photo, "--ray", "local", *arguments, status=status)
    assert sources() == ["a", "b"]


def test_a_file_that_has_changed_loses_its_rows_only_if_it_is_listed_again(data_set):
    for name in "abc":
        Path(name).write_text("first")
    stamps = b"".join(stamp_record(name_key(name), status_of(name)) for name in "abc")
    data_set.write_part(0, table(*"abc"), stamps)
    for name in "ab":
        Path(name).write_text("second")
    (data_set := DataSet("out")).take_over(SETTINGS)
    assert [data_set.redoes(name_key(name)) for name in "ac"] == [True, False]
    data_set.drop_redone()
    assert sources() == ["b", "c"]
    (data_set := DataSet("out")).take_over(SETTINGS)
    assert data_set.redoes(name_key("b"))
