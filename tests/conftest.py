import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings

from tests.data.folder import DataFolder, MissingData
from tests.data.sources import DOWNLOADS
from tests.support import graphs, scenes
from yolo_rocm import Detector
from yolo_rocm.engines.migraphx.hip import HipDevice
from yolo_rocm.errors import DeviceError, UnreachableError
from yolo_rocm.models.fetch.catalogue import SECOND_CHOICE, catalogue, pull

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support.checks", "tests.support.cli")

FULL_DATA = os.environ.get("YOLO_ROCM_TEST_DATA")
DATA = DataFolder(Path(FULL_DATA).resolve() if FULL_DATA else DOWNLOADS)
STRICT = bool(os.environ.get("YOLO_ROCM_TEST_STRICT"))
SKIPPED = pytest.StashKey[bool]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI, a test that skips has proved nothing, so it fails.

    Only a part of the data can be downloaded, so the rest is required only of the full set.
    """
    report = yield
    item.stash[SKIPPED] = report.skipped
    if STRICT and report.skipped and (FULL_DATA or not call.excinfo.errisinstance(MissingData)):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]} (a failure, as YOLO_ROCM_TEST_STRICT is set)"
    return report


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test gets its own working folder and cache, and none of the user's settings."""
    for name in [name for name in os.environ if name.startswith("YOLO_ROCM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("YOLO_ROCM_DEVICE", "cpu")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def shared_cache(tmp_path_factory, monkeypatch):
    """For tests that are not about caching, so that each model is prepared once."""
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path_factory.getbasetemp() / "shared-cache"))


@pytest.fixture
def data(shared_cache):
    """Real models, photos and video. `data / name` skips the test if that file is missing."""
    return DATA


@pytest.fixture
def yolov8n(data):
    return data / "models/yolov8n.onnx"


@pytest.fixture
def yunet(data):
    """In ./models, where its name finds it with no download."""
    Path("models").mkdir(exist_ok=True)
    return Path(shutil.copy(data / "models/yunet.onnx", "models"))


@pytest.fixture
def detr(shared_cache):
    try:
        return pull(catalogue()[SECOND_CHOICE])
    except UnreachableError as error:
        raise MissingData(error.message) from None


@pytest.fixture
def emulator():
    with suppress(DeviceError):
        if HipDevice(0).name == "Emulated GPU":
            return
    pytest.skip("needs the emulated GPU: run `make test-migraphx` or `make test-amd`")


@pytest.fixture(scope="session")
def both_browsers():
    from tests.support import browsers  # Only these tests pay for importing Selenium.

    with browsers.both() as started:
        yield started


@pytest.fixture
def pages(both_browsers, request):
    """A test must open both, or skip before it opens either."""
    yield both_browsers
    if not request.node.stash[SKIPPED]:
        assert [page.leave() for page in both_browsers] == [[], []]


@pytest.fixture
def driver():
    """Compiles with AMD's own tool, as people who already have a .mxr did."""
    places = f"{Path(sys.executable).parent}:/opt/rocm/bin:/usr/bin"
    program = shutil.which("migraphx-driver", path=places) or pytest.skip("no migraphx-driver")

    def compile_with(onnx, device, *flags, output="theirs.mxr"):
        target = "--ref" if device == "ref" else "--gpu"
        command = [program, "compile", onnx, target, *flags, "--binary", "-o", output]
        subprocess.run(command, check=True, capture_output=True)
        return Path(output)

    return compile_with


@pytest.fixture
def model():
    """A small real network that finds red, green and blue squares."""
    return graphs.save(graphs.square_finder(), "squares.onnx")


@pytest.fixture
def photo():
    """A red square and a blue one, the size of `model`'s input."""
    return scenes.save(scenes.two_squares(), "photo.png")


@pytest.fixture
def default_to_the_small_model(model, monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_MODEL", str(model))


@pytest.fixture
def detector(model):
    with Detector(model, device="cpu") as opened:
        yield opened
