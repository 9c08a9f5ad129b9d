"""An input on which the model fails costs one error row. A device that fails stops the run."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import requests

from tests.support import graphs, scenes, videos
from tests.support.cli import records, run
from tests.support.serving import serving
from tests.support.workers import CPUS
from yolo_rocm.engines.onnxruntime import CpuSession
from yolo_rocm.errors import DeviceError, InputError

pytestmark = pytest.mark.usefixtures("shared_cache")
WHITE = np.full((*graphs.SIZE, 3), 255, np.uint8)


@pytest.fixture
def model():
    return graphs.save(graphs.nan_on_white(graphs.square_finder()), "nan.onnx")


@pytest.fixture
def folder():
    for number in range(7):
        scenes.save(WHITE if number in (1, 2) else scenes.two_squares(), f"in/{number}.png")
    return "in"


def counts(rows):
    return [None if row.get("error") else len(row["detections"]) for row in rows]


@pytest.mark.parametrize("flags", [[], ["--batch", 4], ["--no-rewrite"], ["--tile"]], ids=str)
def test_the_rest_are_done(model, folder, flags):
    rows = records(folder, "--model", model, *flags, status=1)
    assert counts(rows) == [2, None, None, 2, 2, 2, 2]
    assert rows[1]["error"].startswith('Cannot detect in "in/1.png". The model\'s output holds NaN')


def test_no_worker_is_dropped(model, folder, monkeypatch, caplog):
    monkeypatch.setattr("yolo_rocm.detector.named_devices", lambda _: CPUS)
    clip = videos.save([WHITE, scenes.two_squares()], "clip.mp4")
    rows = records(folder, clip, "--model", model, "--output", "out", status=1)
    assert counts(rows) == [2, None, None, 2, 2, 2, 2, None, 2]
    assert rows[7]["frame"] == 0
    assert "Dropping" not in caplog.text


@pytest.mark.parametrize("results", ["r.jsonl", "r.parquet"])
def test_resuming_retries_an_image_and_keeps_a_frame_s_error(model, folder, results):
    clip = videos.save([scenes.two_squares(), WHITE, scenes.two_squares(), WHITE], "clip.mp4")
    arguments = ("detect", folder, clip, "--model", model, "--results", results, "--resume")
    assert 'frame 1 of "clip.mp4"' in run(*arguments, status=1).stderr
    scenes.save(scenes.two_squares(), "in/1.png")
    run(*arguments, status=1)
    if results.endswith("jsonl"):
        rows = [json.loads(line) for line in Path(results).read_text().splitlines()]
    else:
        rows = pq.read_table(results).to_pylist()
    assert counts(rows) == [2] * 5 + [2, None, 2, None] + [2, None]
    assert [row["frame"] for row in rows[5:9]] == [0, 1, 2, 3]


def test_the_library_raises_an_input_error_and_goes_on(detector):
    with pytest.raises(InputError, match="NaN"):
        detector(WHITE)
    assert len(detector(scenes.two_squares())) == 2


def test_the_server_refuses_the_image_and_keeps_its_worker(model, folder):
    with serving("--model", model) as server:
        white, good = (
            requests.post(f"{server.url}/v1/vision/detection", files={"image": data}, timeout=60)
            for data in (Path("in/1.png").read_bytes(), Path("in/0.png").read_bytes())
        )
        assert (white.status_code, good.status_code) == (400, 200)
        assert "NaN" in white.json()["error"]
        assert server.health()["models"][0]["restarts"] == 0


@pytest.mark.parametrize("bad_runs", [1, 1000], ids=["once", "from then on"])
def test_nan_that_is_not_the_image_s_fault_is_a_device_error(detector, monkeypatch, bad_runs):
    detector(scenes.two_squares())
    factors, sound = iter([np.nan] * bad_runs), CpuSession.run
    monkeypatch.setattr(CpuSession, "run", lambda self: [sound(self)[0] * next(factors, 1)])
    with pytest.raises(DeviceError, match="NaN"):
        detector(scenes.two_squares())
