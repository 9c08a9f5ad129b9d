"""Every engine is checked against the reference once, and the verdict is cached."""

import os
from importlib.util import find_spec

import pytest

from tests.support import graphs, scenes
from tests.support.cli import error_of, run
from yolo_rocm.engines import onnxruntime
from yolo_rocm.engines.onnxruntime import CpuEngine, CpuSession
from yolo_rocm.models import load

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
FP16 = ("--precision", "fp16")


def is_checked(photo, *flags):
    return "against the reference" in run("detect", photo, *flags).stderr


class BlindSession(CpuSession):
    def run(self):
        self.input[...] = 0
        return super().run()


class BlindEngine(CpuEngine):
    def __init__(self):
        super().__init__()
        self.device, self.sessions = "vulkan", []

    def _open(self, graph, threads):
        self.sessions.append(BlindSession(super()._open(graph, 1)._session, graph.input_shape))
        return self.sessions[-1]


@pytest.fixture
def blind(monkeypatch):
    engine = BlindEngine()
    monkeypatch.setattr(load, "automatic_candidates", lambda: ["vulkan"])
    monkeypatch.setattr(
        load, "open_engine", lambda name, *_, **__: CpuEngine() if name == "cpu" else engine
    )
    return engine


def optional(device, package):
    missing = not find_spec(package) or (device == "vulkan" and "VK_DRIVER_FILES" not in os.environ)
    skip = pytest.mark.skipif(missing, reason=f"--device {device} is not set up")
    return pytest.param(["--device", device], marks=[pytest.mark.engines, skip])


@pytest.mark.parametrize(
    "flags",
    [
        FP16,
        ["--precision", "int8", "--calibrate", "."],
        optional("openvino", "openvino"),
        optional("torch", "torch"),
        optional("vulkan", "onnxruntime_ep_webgpu"),
    ],
    ids=" ".join,
)
def test_each_engine_is_checked_once(photo, flags):
    runs = [is_checked(photo, *flags, "--no-output", *more) for more in (["--no-verify"], [], [])]
    assert runs == [False, True, False]


def test_the_reference_is_not_checked_against_itself(photo):
    assert not is_checked(photo)


def test_a_cached_verdict_costs_no_session_and_no_run(photo, monkeypatch):
    assert is_checked(photo, *FP16)
    sessions, run_session = [], CpuSession.run
    monkeypatch.setattr(CpuSession, "run", lambda self: sessions.append(self) or run_session(self))
    run("detect", photo, *FP16)
    assert len(sessions) == 1


def test_whatever_can_change_the_verdict_checks_again(model, photo, monkeypatch):
    plain = (*FP16, "--no-rewrite")
    for flags in (FP16, (*FP16, "--batch", 2), plain, (*plain, "--channel-order", "bgr")):
        assert is_checked(photo, *flags)
    monkeypatch.setattr(onnxruntime, "cpu_model", lambda: "another")
    assert is_checked(photo, *FP16)
    monkeypatch.setattr(onnxruntime.import_runtime(), "__version__", "99")
    assert is_checked(photo, *FP16)
    graphs.save(graphs.square_finder(bias=-7), model)
    assert is_checked(photo, *FP16)


def test_a_named_device_fails_each_time_with_the_fix(photo, blind):
    arguments = ("detect", photo, "--device", "vulkan")
    for flags, fix in (((), "--device cpu"), ((), "--device cpu"), (FP16, "--precision fp32")):
        error = error_of(*arguments, *flags)
        assert "gives wrong results" in error
        assert f"Try {fix}." in error
    assert [session._session for session in blind.sessions] == [None] * 3  # All are closed.
    run(*arguments, "--no-verify")


def test_auto_falls_back_loudly_and_remembers(photo, blind):
    for remembered in (False, True):
        result = run("detect", photo, "--device", "auto")
        assert "first choice failed. --device vulkan in fp32 gives wrong" in result.stderr
        assert ("--device vulkan tries again now" in result.stderr) == remembered
        assert result.stdout.splitlines()[:2] == scenes.TWO_SQUARES_TEXT
    assert len(blind.sessions) == 1


def test_a_model_that_finds_nothing_in_the_picture_is_still_judged(model, photo, blind):
    graphs.save(graphs.square_finder(bias=-16), model)
    assert is_checked(photo, *FP16)
    assert "gives wrong results" in error_of("detect", photo, "--device", "vulkan")
