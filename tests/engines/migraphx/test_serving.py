"""The server on the emulated GPU, whose kernels hang or abort on request."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.serve.test_service import ask, status
from tests.support import graphs, scenes
from tests.support.checks import assert_same, rows
from tests.support.cli import run
from tests.support.serving import serving
from yolo_rocm import Detector
from yolo_rocm.runtime.worker import DeviceWorker, Request, Workload
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.types import Frame

pytestmark = [
    pytest.mark.migraphx,
    pytest.mark.usefixtures("emulator", "default_to_the_small_model"),
]
LABELS = ["red", "blue"]


@pytest.fixture
def compiled(default_to_the_small_model, photo, shared_cache):
    run("detect", photo, "--device", "rocm")


def test_auto_answers_from_the_cpu_until_the_gpu_is_ready(photo):
    with serving("--device", "auto", "--batch", 1) as server:
        assert ask(server, photo) == LABELS
        compiling = status(server)
        assert (compiling["state"], compiling["device"]) == ("compiling", "cpu (ONNX Runtime)")
        assert "from the CPU" in compiling["note"]
        server.wait_until(lambda: status(server)["state"] == "ready")
        assert status(server)["device"].startswith("rocm:0")
        assert ask(server, photo) == LABELS


def test_a_named_device_is_not_ready_while_it_compiles(photo):
    with serving("--device", "rocm", env={"EMU_FAULT": "hang,in=compile"}, ready=False) as server:
        server.wait_until(lambda: status(server)["state"] == "compiling")
        assert "not ready (compiling)" in ask(server, photo)
        assert server.request("GET", "/healthz").status == 503


@pytest.mark.parametrize(("fault", "cause"), [("hang", "no answer"), ("abort", "Aborted")])
def test_a_gpu_fault_is_an_error_then_a_restart_then_service(photo, compiled, fault, cause):
    flags = ("--device", "rocm", "--batch", 1, "--deadline", 2)
    with serving(*flags, env={"EMU_FAULT": f"{fault},from=500"}) as server:
        error = server.wait_until(lambda: (answer := ask(server, photo)) != LABELS and answer)
        assert cause in error
        server.wait_until(lambda: ask(server, photo) == LABELS)
        assert status(server)["restarts"] == 1


def test_auto_keeps_trying_a_gpu_that_aborts_and_answers_from_the_cpu(photo, compiled):
    with serving("--device", "auto", "--batch", 1, env={"EMU_FAULT": "abort"}) as server:
        assert ask(server, photo) == LABELS
        server.wait_until(lambda: status(server)["restarts"] >= 2)
        assert "from the CPU" in status(server)["note"]


def test_waiting_behind_the_other_lane_is_not_a_hang(photo, compiled):
    flags = ("--device", "rocm", "--batch", 1, "--deadline", 3)
    slow = {"EMU_FAULT": "slow,kernel=exp,ms=1600"}  # The softmax, which runs once in a frame.
    with serving(*flags, env=slow) as server, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: ask(server, photo), range(2))) == [LABELS, LABELS]


def test_no_request_waits_for_the_compile_of_its_shape(shared_cache):
    model, wide = graphs.save(graphs.square_finder((128, 128)), "square.onnx"), scenes.two_squares()
    settings = DetectorSettings.parse(model=model, device="rocm", precision="fp32")
    worker = DeviceWorker(None, settings, Workload(60, most_batch=1))
    request = Request([Frame("", 0, None, 128, 96, 0, wide)], settings, None, None)
    for imgsz, _ in zip(["128x128", None], worker.statuses(), strict=True):
        (answer,) = worker.answer(request, before_opening=pytest.fail).answers
        with Detector(model, device="cpu", imgsz=imgsz) as cpu:
            assert_same(rows(answer.detections), rows(cpu(wide)))
