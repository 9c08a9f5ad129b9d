import hashlib
import io
import pickle
import shlex
import zipfile
from pathlib import Path

import pytest

from tests.support import graphs, scenes
from tests.support.cli import error_of, run
from tests.support.hub import go_offline, use_hub
from tests.support.servers import serving
from yolo_rocm.models.fetch import catalogue
from yolo_rocm.models.fetch.hub import HubAddress
from yolo_rocm.models.fetch.locate import locate_model
from yolo_rocm.system.cache import state_folder

MODEL = graphs.square_finder().SerializeToString()
DIGEST = hashlib.sha256(MODEL).hexdigest()
DETR_ROUTE = "/a/b/resolve/main/detr.onnx"


@pytest.fixture
def hub(monkeypatch):
    """Stands in for both GitHub and the Hugging Face hub. Yields its routes and requests."""
    routes = {}
    with serving(routes) as (url, requests):
        monkeypatch.setattr(catalogue, "_ULTRALYTICS_RELEASE", url)
        monkeypatch.setitem(catalogue._ULTRALYTICS_SHA256, "yolov8n", DIGEST)
        use_hub(url, monkeypatch)
        monkeypatch.setattr(catalogue, "_DETR_FILE", HubAddress("a/b", "main", "detr.onnx"))
        monkeypatch.setattr(catalogue, "_DETR_SHA256", DIGEST)
        yield routes, requests


def downloads():
    return sorted(path.name for path in (state_folder() / "downloads").glob("*"))


def test_the_default_is_downloaded_once_with_its_licence(hub, photo):
    routes, requests = hub
    routes["/yolov8n.onnx"] = MODEL
    first, second = run("detect", photo), run("detect", photo)
    assert "AGPL-3.0" in first.stderr
    assert requests == ["/yolov8n.onnx"]
    for result in (first, second):
        assert "Model: yolov8n.onnx" in result.stderr
        assert result.stdout.splitlines()[:2] == scenes.TWO_SQUARES_TEXT


def test_without_github_the_second_choice_is_announced_and_kept(hub, photo):
    routes, requests = hub
    routes[DETR_ROUTE] = MODEL
    assert "GitHub cannot be reached" in run("detect", photo).stderr
    assert "Model: detr-resnet-50.onnx" in run("detect", photo).stderr
    assert requests == ["/yolov8n.onnx", DETR_ROUTE]

    assert "Cannot download" in error_of("detect", photo, "--model", "yolov8n")
    routes["/yolov8n.onnx"] = MODEL
    run("models", "pull", "yolov8n")
    assert "Model: yolov8n.onnx" in run("detect", photo).stderr


def test_a_wrong_hash_is_an_error_and_leaves_nothing(hub, photo):
    hub[0].update({"/yolov8n.onnx": MODEL + b" ", DETR_ROUTE: MODEL})
    assert f"not {DIGEST}" in error_of("detect", photo)
    assert downloads() == []


def test_a_broken_transfer_leaves_nothing(hub):
    hub[0]["/yolov8n.onnx"] = lambda request: request.reply(MODEL[:99], Content_Length=len(MODEL))
    assert "closed early" in error_of("models", "pull", "yolov8n")
    assert downloads() == []


def test_files_on_disk_come_first(hub):
    for name in ("models/yolov8n.onnx", "yolov8n.onnx", "yolov8n.mxr"):
        graphs.save(graphs.square_finder(), name)
        assert locate_model(None) == Path(name)
    mine = graphs.save(graphs.square_finder(), "models/mine.onnx")
    assert locate_model("mine") == locate_model("mine.onnx") == mine
    assert hub[1] == []


def test_list_and_clean(hub, photo):
    hub[0]["/yolov8n.onnx"] = MODEL
    mine = graphs.save(graphs.square_finder(), "models/mine.onnx")
    run("detect", photo, "--model", "yolov8n")
    listing = {line.split()[0]: line for line in run("models", "list").stdout.splitlines()}
    assert listing["yolov8n"].endswith("downloads/yolov8n.onnx")
    assert listing["yolov8s"].endswith("not downloaded")
    assert listing["mine.onnx"].endswith(str(mine))

    run("models", "clean")
    assert list((state_folder() / "programs").iterdir()) == []
    assert downloads() == ["yolov8n.onnx"]
    run("models", "clean", "--all")
    assert downloads() == []
    assert mine.exists()


def test_the_list_gives_each_licence_and_task():
    rows = {row[0]: row[1:3] for row in map(str.split, run("models", "list").stdout.splitlines())}
    assert len(rows) == 1 + 34
    assert rows["NAME"] == ["LICENCE", "TASK"]
    assert rows["yolo26n-seg"] == ["AGPL-3.0", "segment"]
    assert rows["yolo11n-pose"] == ["AGPL-3.0", "pose"]
    assert rows["yolov8n-obb"] == ["AGPL-3.0", "obb"]
    assert rows["yolox_s"] == rows["detr-resnet-50"] == ["Apache-2.0", "detect"]
    assert rows["yolov5n"] == ["GPL-3.0", "detect"]


def test_the_real_yolov5n_passes_the_catalogues_hash(data, hub, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(catalogue, "_V5_RELEASE", catalogue._ULTRALYTICS_RELEASE)
    hub[0]["/yolov5n.onnx"] = (data / "models/yolov5n-fp16.onnx").read_bytes()
    assert "licence: GPL-3.0" in run("models", "pull", "yolov5n").stderr
    assert downloads() == ["yolov5n.onnx"]


def test_the_second_choice_honours_the_hubs_offline_switch(hub, monkeypatch):
    go_offline(monkeypatch)
    assert "HF_HUB_OFFLINE is set" in error_of("models", "pull", "detr-resnet-50")
    assert hub[1] == []


class LeavesAMark:
    def __init__(self, path=Path("unpickled")):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "wrap", "protocol", "exported"),
    [
        ("it's $mine.pt", zipped, 2, "it's $mine.pt"),
        ("best.PTH", bytes, 0, "best.PTH"),
        ("my best.onnx", zipped, 2, "my best.pt"),
        ("best.onnx", bytes, 2, "best.pt"),
        ("best.mxr", bytes, 5, "best.pt"),
    ],
)
def test_a_checkpoint_gets_the_export_command_and_is_not_opened(name, wrap, protocol, exported):
    Path(name).write_bytes(wrap(pickle.dumps(LeavesAMark(), protocol)))
    error = error_of("models", "inspect", name)
    command = shlex.split(error[error.index("yolo export") :])
    assert command == ["yolo", "export", f"model={exported}", "format=onnx"]
    assert not Path("unpickled").exists()
