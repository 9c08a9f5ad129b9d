import hashlib
from pathlib import Path

import pytest

from tests.support import graphs, scenes
from tests.support.cli import error_of, run
from tests.support.servers import serving
from yolo_rocm.model import catalogue
from yolo_rocm.model.locate import locate_model
from yolo_rocm.storage.cache import state_folder

MODEL = graphs.square_finder().SerializeToString()
DIGEST = hashlib.sha256(MODEL).hexdigest()


@pytest.fixture
def hub(monkeypatch):
    """Stands in for both GitHub and the Hugging Face hub. Yields its routes and requests."""
    routes = {}
    with serving(routes) as (url, requests):
        monkeypatch.setattr(catalogue, "_ULTRALYTICS_RELEASE", url)
        monkeypatch.setitem(catalogue._ULTRALYTICS_SHA256, "yolov8n", DIGEST)
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setattr(catalogue, "_DETR_FILE", "detr.onnx")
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
    routes["/detr.onnx"] = MODEL
    assert "GitHub cannot be reached" in run("detect", photo).stderr
    assert "Model: detr-resnet-50.onnx" in run("detect", photo).stderr
    assert requests == ["/yolov8n.onnx", "/detr.onnx"]

    assert "Cannot download" in error_of("detect", photo, "--model", "yolov8n")
    routes["/yolov8n.onnx"] = MODEL
    run("models", "pull", "yolov8n")
    assert "Model: yolov8n.onnx" in run("detect", photo).stderr


def test_a_wrong_hash_is_an_error_and_leaves_nothing(hub, photo):
    hub[0].update({"/yolov8n.onnx": MODEL + b" ", "/detr.onnx": MODEL})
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
