"""`auto` when its first choice cannot load the model. tests/amd has the same on a GPU."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import scenes, videos
from tests.support.cli import error_of, run
from yolo_rocm import Detector
from yolo_rocm.engines.onnxruntime import CpuEngine
from yolo_rocm.errors import DeviceError
from yolo_rocm.models import load
from yolo_rocm.serve.service import Services
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.system.host import available_cores

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")
STATES = {
    "jsonl": "out.resume/settings.json",
    "parquet": "out.resume/settings.json",
    "yolo": "out/.resume/settings.json",
}


class FirstChoice(CpuEngine):
    """It has a GPU's defaults."""

    def __init__(self):
        super().__init__()
        self.description = "first choice"
        self.default_precision, self.cores, self.bulk_batch = "fp16", 0, 8
        self.error = DeviceError("It is broken.")

    def open(self, graph, threads=0):
        if self.error:
            raise self.error
        return super().open(graph, threads=1)


@pytest.fixture(autouse=True)
def first_choice(monkeypatch):
    engine = FirstChoice()
    monkeypatch.setenv("YOLO_ROCM_DEVICE", "auto")
    monkeypatch.setattr(load, "automatic_candidates", lambda: ["rocm"])
    monkeypatch.setattr(
        load, "open_engine", lambda name, *_, **__: engine if name == "rocm" else CpuEngine()
    )
    return engine


def add_images(*names):
    for name in names:
        scenes.save(scenes.two_squares(), f"in/{name}.png")


def command(form):
    return ("detect", "in", "--format", form, "--results", "out", "--resume")


def recorded(form):
    return json.loads(Path(STATES[form]).read_text())["settings"]["precision"]


@pytest.mark.parametrize("source", ["in", "clip.mp4"])
def test_the_cpu_runs_on_its_own_plan(model, source, monkeypatch):
    add_images(*range(20))
    videos.save(videos.moving_square(20), "clip.mp4")
    opened, open_session = set(), CpuEngine.open

    def noting(engine, graph, threads=0):
        opened.add((graph.input_shape[0], graph.precision, threads))
        return open_session(engine, graph, threads)

    monkeypatch.setattr(CpuEngine, "open", noting)
    with Detector(model) as detector:
        assert [r.detections.labels[0] for r in detector.stream(source)] == ["red"] * 20
    assert opened == {(1, "fp32", max(1, available_cores() // CpuEngine().bulk_sessions))}


@pytest.mark.parametrize("form", STATES)
def test_the_state_records_what_ran_and_the_same_command_resumes(form):
    add_images("a")
    assert "first choice failed" in run(*command(form)).stderr
    assert recorded(form) == "fp32"
    add_images("b")
    assert "\n1 frames" in run(*command(form)).stderr
    add_images("c")
    assert "\n1 frames" in run(*command(form), "--device", "cpu").stderr


@pytest.mark.parametrize("form", STATES)
@pytest.mark.parametrize("works_first", [True, False])
def test_a_resumed_run_never_mixes_precisions(form, works_first, first_choice):
    errors = [None, first_choice.error] if works_first else [first_choice.error, None]
    precision = "fp16" if works_first else "fp32"
    for name, first_choice.error in zip("ab", errors, strict=True):
        add_images(name)
        notices = run(*command(form)).stderr
        assert "\n1 frames" in notices
        assert recorded(form) == precision
    assert set(re.findall(r"fp\d+", notices)) == {precision}


def test_a_refused_run_drops_no_row():
    videos.save(videos.moving_square(6), "in/a.mp4")
    run(*command("jsonl"), "--track")
    Path("out.resume/videos.jsonl").write_text("")  # As if it had been stopped.
    rows = Path("out").read_text()
    assert 'precision was "fp32"' in error_of(*command("jsonl"), "--track", "--precision", "fp16")
    assert Path("out").read_text() == rows


@pytest.mark.parametrize("form", STATES)
def test_a_run_that_detected_nothing_binds_no_precision(form, first_choice):
    Path("in").mkdir()
    Path("in/a.png").write_text("not yet")
    run(*command(form), status=1)
    assert recorded(form) is None
    add_images("a")
    run(*command(form), "--device", "cpu")
    assert recorded(form) == "fp32"


def test_a_run_without_resume_notes_what_ran():
    add_images("a")
    run(*command("jsonl")[:-1])
    add_images("b")
    assert 'precision was "fp32"' in error_of(*command("jsonl"), "--precision", "fp16")
    assert "\n1 frames" in run(*command("jsonl")).stderr


def test_shards_that_share_a_folder_share_a_precision(first_choice):
    add_images(*range(12))
    run(*command("yolo"), "--shard", "0/2")
    first_choice.error = None
    assert "fp32, tuned path) on first choice" in run(*command("yolo"), "--shard", "1/2").stderr


def test_a_service_outlives_its_working_folder(model, photo, monkeypatch):
    path, image, folder = Path(model).absolute(), photo.read_bytes(), Path("gone").absolute()
    folder.mkdir()
    monkeypatch.chdir(folder)
    with closing(
        Services(DetectorSettings.parse(device="cpu"), ServerSettings(deadline=60))
    ) as served:
        service = served.add("squares", path)
        assert len(service.submit(image).result(60).result.detections) == 2
        folder.rmdir()
        assert len(service.submit(image).result(60).result.detections) == 2
