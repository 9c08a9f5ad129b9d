"""A whole model as a HIP graph, on a runtime that keeps partial workgroups."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.emulator.counters import counts_during
from tests.support.checks import assert_alike
from yolo_rocm import Detector
from yolo_rocm.engines.migraphx.hip import HipDevice

pytestmark = [pytest.mark.amd, pytest.mark.usefixtures("emulator")]


def test_yolov8n_replays_with_one_launch(yolov8n, data):
    python = Path(sys.executable).with_name("python-emulated-hip7")
    if not python.exists():
        pytest.skip("needs HIP 7: see tests/emulator/README.md")
    command = [python, "-m", __name__, yolov8n, data / "photos/zidane.jpg"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


def check_replay(model, photo):
    assert HipDevice(0).runtime_release() > (7, 1)
    HipDevice.runtime_release = lambda _: (7, 1)  # Debian's is 7.2, which the product refuses.
    settings = {"imgsz": (96, 160), "precision": "fp32", "verify": False}
    with (
        Detector(model, device="rocm", **settings) as gpu,
        Detector(model, device="cpu", **settings) as cpu,
    ):
        with gpu.predictor() as predictor:
            assert predictor.session.hip_graph.is_used, predictor.session.hip_graph
        calls = ("hipExtModuleLaunchKernel", "hipMemcpyAsync")
        counts = counts_during(lambda: assert_alike(gpu(photo), cpu(photo)), *calls)
    assert counts == dict.fromkeys(calls, 0)


if __name__ == "__main__":
    check_replay(*sys.argv[1:])
