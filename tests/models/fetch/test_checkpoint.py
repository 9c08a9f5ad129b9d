"""`--model best.pt`, with a stand-in for Ultralytics."""

import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from tests.cli.test_eval import RED, annotate
from tests.support import graphs
from tests.support.cli import error_of, run, start, wait_until
from tests.support.scenes import TWO_SQUARES_TEXT
from tests.support.ultralytics import StandIn, checkpoint, pickle_naming
from tests.support.workers import CPUS, is_running
from yolo_rocm import Detector
from yolo_rocm.cli.serve import _named
from yolo_rocm.models.fetch.checkpoint import exports_called
from yolo_rocm.models.fetch.locate import locate_model
from yolo_rocm.ray.model_files import pack
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system import cache

ONNX = graphs.square_finder().SerializeToString()
BY_HAND = "yolo export model=best.pt format=onnx\n"


@pytest.fixture(autouse=True)
def yolo(tmp_path, monkeypatch):
    stand_in = StandIn(tmp_path / "ultralytics")
    monkeypatch.setenv("PATH", str(stand_in.bin))
    return stand_in


@pytest.fixture
def best():
    return checkpoint("best.pt", ONNX)


def detect(model="best.pt"):
    result = run("detect", "photo.png", "--model", model, "--no-output")
    assert result.stdout.splitlines() == TWO_SQUARES_TEXT
    return result.stderr


def stored():
    return sorted(path.name for path in cache.state_folder().glob("exports/*/*"))


def test_one_export_restricted_and_offline(best, photo, yolo, monkeypatch):
    monkeypatch.setenv("ULTRALYTICS_SAFE_LOAD", "0")
    monkeypatch.setenv("ULTRALYTICS_API_KEY", "secret")
    monkeypatch.setenv("PYTHONPATH", "theirs")
    before = best.read_bytes()
    notices = detect()
    assert f'Exporting "best.pt" to ONNX with "{yolo.bin}/yolo"' in notices
    assert "Model: best.onnx (" in notices
    assert sorted(path.name for path in Path().iterdir()) == ["best.pt", "photo.png"]
    assert best.read_bytes() == before
    assert stored() == ["best.onnx", "sha256"]

    (export,) = yolo.exports
    assert (export["format"], export["dynamic"]) == ("onnx", "True")
    expected = {
        "ULTRALYTICS_SAFE_LOAD": "1",
        "TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_OFFLINE": "true",
        "ULTRALYTICS_API_KEY": "",
        "PYTHONPATH": str(Path("theirs").absolute()),
    }
    assert export["env"].items() >= expected.items()
    assert Path(export["env"]["YOLO_CONFIG_DIR"]).is_relative_to(cache.state_folder())


def test_the_export_outlives_ultralytics_eviction_and_upgrades(best, photo, yolo, monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_CACHE_LIMIT_MB", "0")
    detect()
    yolo.uninstall()
    run("models", "clean")
    monkeypatch.setattr(cache, "FORMAT", cache.FORMAT + 1)
    monkeypatch.setattr("yolo_rocm.models.onnx_file.code_digest", lambda: "another release")
    assert 'Using the ONNX export of "best.pt"' in detect()
    assert "Model: it's v1.2.onnx (" in detect(shutil.copy(best, "it's v1.2.pt"))

    run("models", "clean", "--all")
    assert stored() == []
    error = error_of("detect", photo, "--model", best)
    assert "pip install ultralytics onnx" in error
    assert error.endswith(BY_HAND)


def test_new_weights_and_a_damaged_export_are_exported_again(best, photo, yolo):
    locate_model(best).write_bytes(ONNX[:-9])
    assert 'The export of "best.pt" is damaged' in detect()
    retrained = graphs.square_finder(bias=-7).SerializeToString()
    assert locate_model(checkpoint(best, retrained)).read_bytes() == retrained
    assert len(yolo.exports) == 3


def test_everything_that_takes_a_model_takes_one(photo, yolo, monkeypatch):
    own = checkpoint("models/best.pt", ONNX)
    before = own.read_bytes()
    assert "models/best.pt" in run("models", "list").stdout
    assert json.loads(run("models", "inspect", "best.pt", "--json").stdout)["classes"] == 3
    run("benchmark", "--model", "best.pt", "--runs", 1)
    run("verify", photo, "--model", "best.pt")
    annotate(("red", RED))
    run("eval", "truth.json", "--model", "best.pt")
    assert _named("best.pt") == ("best", *exports_called("best"))
    assert pack(DetectorSettings.parse(model="best.pt")).files == {"model/best.onnx": ONNX}
    monkeypatch.setattr("yolo_rocm.detector.named_devices", lambda _: CPUS)
    with Detector(own) as detector:
        assert detector(photo).labels.tolist() == ["red", "blue"]
    assert len(yolo.exports) == 1

    for link in ("best.mxr", "link.png"):
        Path(link).symlink_to(own)
    for command in (
        ("detect", photo, "--results", own, "--model"),
        ("detect", photo, "--output", "link.png", "--model"),
        ("verify", photo, "--output", "link.png", "--model"),
        ("compile",),  # Its default output has the checkpoint's stem.
    ):
        assert "overwrite" in error_of(*command, "best.pt")
    assert own.read_bytes() == before


def test_an_importable_ultralytics_serves_too(best, photo, yolo, monkeypatch):
    yolo.uninstall()
    monkeypatch.syspath_prepend(yolo.packages)
    assert "with this Python's Ultralytics" in detect()


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [({"dynamic_error": "ValueError: no pooling"}, "no pooling"), ({"cuts_dynamic": 1}, "short")],
)
def test_a_fixed_size_where_a_dynamic_one_fails(best, photo, yolo, behaviour, cause):
    yolo.behave(**behaviour)
    assert cause in detect().partition("Exported at a fixed size, because")[2]
    assert [export["dynamic"] for export in yolo.exports] == ["True", "False"]


@pytest.mark.parametrize(
    ("banner", "old", "needed"),
    [
        ("Ultralytics 8.4.92 Python-3.12.1 torch-2.10.0", "Ultralytics 8.4.92", "8.4.93"),
        ("Ultralytics YOLOv8.0.200 Python-3.9.1 torch-2.0.1", "Ultralytics 8.0.200", "8.4.93"),
        ("Ultralytics 8.4.93 Python-3.12.1 torch-2.5.1+rocm6.2", "PyTorch 2.5.1", "2.6"),
    ],
)
def test_a_version_that_ignores_safe_loading_gets_no_checkpoint(best, yolo, banner, old, needed):
    yolo.behave(banner=banner)
    error = error_of("models", "inspect", best)
    assert f"has {old}, which would run any code in it" in error
    assert f"{needed} or later" in error
    assert error.endswith(BY_HAND)
    assert yolo.exports == []


def test_an_unknown_version_is_not_passed_over_in_silence(best, photo, yolo):
    yolo.behave(banner="")
    assert "may ignore ULTRALYTICS_SAFE_LOAD" in detect()


@pytest.mark.parametrize(
    ("behaviour", "expected", "attempts"),
    [
        (
            {"error": "\x1b[1mRuntimeError: bad layer\x1b[0m\nLearn more"},
            ": bad layer (RuntimeError).",
            2,
        ),
        ({"error": "ModuleNotFoundError: No module named 'onnx'"}, "`pip install onnx`", 1),
        ({"error": "Weights only load failed. GLOBAL my.Layer was"}, "not allow my.Layer", 1),
        ({"banner": "", "checks_error": "ImportError: libGL.so.1"}, "libGL.so.1", 0),
    ],
)
def test_a_failed_export_gives_its_cause_and_keeps_nothing(
    best, yolo, behaviour, expected, attempts
):
    yolo.behave(**behaviour)
    error = error_of("models", "inspect", best)
    assert expected in error
    assert error.endswith(BY_HAND)
    assert (len(yolo.exports), stored()) == (attempts, [])


def test_a_classifier_is_not_blamed_on_its_size():
    onnx = graphs.constant_output([[0.5] * 10]).SerializeToString()
    said = run("models", "inspect", checkpoint("best.pt", onnx), status=1).stderr
    assert "Unsupported model" in said
    assert "fixed size" not in said


def test_a_checkpoint_that_is_cut_short(best):
    best.write_bytes(best.read_bytes()[:-100])
    assert "cut short" in error_of("models", "inspect", best)


@pytest.mark.parametrize(
    ("classes", "repository", "flag"),
    [
        (["models.yolo DetectionModel", "models.common C3"], "ultralytics/yolov5", "--include"),
        (["yolov5.models.yolo Model"], "ultralytics/yolov5", "--include"),
        (["models.yolo Model", "models.common MP"], "WongKinYiu/yolov7", "--grid"),
        (["models.yolo Model", "models.yolo DualDDetect"], "WongKinYiu/yolov9", "--include"),
        (["yolov6.models.yolo Model"], "meituan/YOLOv6", "--img"),
    ],
)
@pytest.mark.parametrize("is_zip", [True, False])
def test_another_repository_gets_its_own_command(yolo, classes, repository, flag, is_zip):
    path = checkpoint("my best.pt", classes=classes)
    if not is_zip:
        path.write_bytes(b"\x80\x02K\x01." * 3 + pickle_naming(*classes) + b"\xff weights")
    error = error_of("models", "inspect", path)
    assert f"a clone of https://github.com/{repository}," in error
    command = shlex.split(error[error.index("python ") :])
    assert command[2:5] == ["--weights", str(path.absolute()), flag]
    assert yolo.exports == []


def test_a_real_yolov5_checkpoint(data):
    error = error_of("models", "inspect", data / "third-party/ppe-yolov5n.pt")
    assert "ultralytics/yolov5" in error
    assert error.endswith("ppe-yolov5n.pt --include onnx\n")


def test_bare_weights_are_not_sent_to_ultralytics(yolo):
    path = checkpoint("yolox.pth", classes=["collections OrderedDict", "torch FloatStorage"])
    error = error_of("models", "inspect", path)
    assert "no Ultralytics model" in error
    assert "yolo export" not in error


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_export_takes_ultralytics_with_it(best, photo, yolo, number, status):
    yolo.behave(waits=True)
    with start("models", "inspect", best) as process:
        (export,) = wait_until(lambda: yolo.exports)
        os.kill(process.pid, number)
        assert process.wait(20) == status
    wait_until(lambda: not is_running(export["pid"]), 10)
    assert stored() == ([] if number == signal.SIGINT else ["work"])
    yolo.behave()
    detect()
    assert stored() == ["best.onnx", "sha256"]


def test_two_processes_export_once(best, yolo):
    yolo.behave(waits=True)
    with start("models", "inspect", best) as first:
        wait_until(lambda: yolo.exports)
        with start("models", "inspect", best) as second:
            waiting = second.stderr.readline()
            yolo.behave()
            assert "Waiting for another process" in waiting
            assert first.communicate()[0] == second.communicate()[0] != ""
    assert (first.returncode, second.returncode, len(yolo.exports)) == (0, 0, 1)
