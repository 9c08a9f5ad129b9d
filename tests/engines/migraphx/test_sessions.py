"""MIGraphX's GPU target on the emulated GPU: its buffers, streams and failures."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.emulator import hip
from tests.emulator.counters import count, counts_during
from tests.support import graphs, scenes
from tests.support.checks import assert_alike
from tests.support.cli import error_of, run, start
from tests.support.emulated import FP16, assert_gpu_agrees, on_gpu
from yolo_rocm import Detector
from yolo_rocm.engines.migraphx.hip import HipDevice
from yolo_rocm.engines.migraphx.mxr import compiled_for
from yolo_rocm.engines.migraphx.sessions import open_session
from yolo_rocm.errors import DeviceError
from yolo_rocm.system.cache import state_folder

pytestmark = [pytest.mark.migraphx, pytest.mark.usefixtures("emulator", "shared_cache")]
IN_FP16 = {"pixels": 0.1, "score_within": 0.005}
LEAKS = ("live_allocations", "live_pins")


def on_the_gpu(model, **settings):
    """Every test here shares this one compiled program."""
    return Detector(model, **{"device": "rocm", "batch": 1, **settings})


def test_a_frame_allocates_nothing_and_copies_only_pixels_and_a_table(model, detector):
    height, width = graphs.SIZE
    anchors = sum(height * width // stride**2 for stride in (8, 16, 32))
    expected = {
        "allocations": 0,
        "pins": 0,
        "bytes_to_device": height * width * 3,
        # The table, and a few numbers for the check of each class.
        "bytes_from_device": pytest.approx(6 * anchors * 4, abs=64),
        "hipStreamSynchronize": 1,
    }
    with on_the_gpu(model) as gpu:
        assert "96x128, fp16, tuned path" in repr(gpu)
        assert_alike(gpu(scenes.two_squares()), detector(scenes.two_squares()), **IN_FP16)
        assert counts_during(lambda: gpu(scenes.two_squares()), *expected) == expected


def test_each_frame_gives_its_own_results(model):
    with on_the_gpu(model) as gpu:
        for box in (scenes.RED_BOX, scenes.BLUE_BOX):
            found = gpu(scenes.squares((box, (0, 255, 0))))
            assert found.labels.tolist() == ["green"]
            assert found.boxes[0] == pytest.approx(box, abs=0.1)


def doubling_graph():
    network, builder = graphs.empty_model((1, 3, 4, 5))
    builder.op("Add", "images", "images", name="output0")
    return graphs.save(network, "double.onnx")


@pytest.mark.parametrize("flags", [[], ["--enable-offload-copy"]], ids=str)
def test_data_makes_the_round_trip_and_leaks_nothing(driver, flags):
    mxr = driver(doubling_graph(), "rocm", *flags)
    with closing(open_session(mxr, HipDevice(0))) as session:
        for first in (0, 100):
            session.input[...] = np.arange(first, first + 60).reshape(1, 3, 4, 5)
            assert (session.run()[0] == 2 * session.input).all()
        frame = counts_during(session.run, "hipStreamSynchronize", *LEAKS)
    assert frame == {"hipStreamSynchronize": 1, "live_allocations": 0, "live_pins": 0}


def test_the_hosts_buffers_are_pinned(driver):
    """A copy with pageable memory would not be asynchronous."""
    pinned_host_memory, attributes = 1, np.zeros(16, np.int32)
    with closing(open_session(driver(doubling_graph(), "rocm"), HipDevice(0))) as session:
        for buffer in (session.input, *session.run()):
            hip.call("hipPointerGetAttributes", attributes.ctypes, buffer.ctypes)
            assert attributes[0] == pinned_host_memory


def test_closing_frees_everything(model, photo):
    def use():
        with on_the_gpu(model) as gpu:
            assert len(gpu(photo)) == 2
            gpu.close()

    use()
    assert counts_during(use, *LEAKS) == dict.fromkeys(LEAKS, 0)


def test_a_failure_while_opening_frees_everything(model, photo, monkeypatch):
    run("detect", photo, "--model", model, "--device", "rocm")
    monkeypatch.setenv("EMU_FAULT", "fail,call=hipHostMalloc,from=2")

    def fail_to_open():
        with pytest.raises(DeviceError, match="hipHostMalloc"):
            on_the_gpu(model)(photo)

    assert counts_during(fail_to_open, *LEAKS) == dict.fromkeys(LEAKS, 0)


def test_a_full_gpu_is_an_error(driver, monkeypatch):
    """With no weights, since Debian's MIGraphX aborts if they do not fit."""
    mxr = driver(doubling_graph(), "rocm")
    monkeypatch.setenv("EMU_VRAM_MB", "0")
    with pytest.raises(DeviceError, match="hipMalloc: out of memory"):
        open_session(mxr, HipDevice(0))


@pytest.mark.parametrize(
    "call", ["hipMemcpyAsync", "hipExtModuleLaunchKernel", "hipStreamSynchronize"]
)
def test_a_failed_frame_is_an_error(model, photo, monkeypatch, call):
    with on_the_gpu(model) as gpu:
        assert len(gpu(photo)) == 2
        monkeypatch.setenv("EMU_FAULT", f"fail,call={call}")
        with pytest.raises(DeviceError):
            gpu(photo)


def test_nan_from_the_gpu_is_an_error(model, photo, monkeypatch):
    monkeypatch.setenv("EMU_FAULT", "nan")
    assert "NaN" in error_of("detect", photo, "--model", model, "--device", "rocm", "--no-verify")


def use_the_second_gpu(model, photo, conserve_cpu):
    with on_the_gpu(model, device="rocm:1", conserve_cpu=conserve_cpu) as gpu:
        assert "rocm:1 (Emulated GPU, gfx1100" in repr(gpu)
        assert gpu(photo).labels.tolist() == ["red", "blue"]
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(gpu, photo).result().labels.tolist() == ["red", "blue"]
        assert count("kernels_on_gpu_0") == 0
        waits = counts_during(lambda: gpu(photo), "spinning_waits", "blocking_waits")
    return [kind for kind, number in waits.items() if number]


@pytest.mark.parametrize(
    ("conserve_cpu", "kind"), [(False, "spinning_waits"), (True, "blocking_waits")]
)
def test_a_second_gpu_is_used_from_any_thread_and_waits_as_asked(model, photo, conserve_cpu, kind):
    # With slow kernels, there is always something to wait for.
    with closing(hip.Gpu("gfx1103,gfx1100", EMU_FAULT="slow,ms=2")) as process:
        assert process.call(use_the_second_gpu, model, photo, conserve_cpu) == [kind]


def test_no_gpu_is_an_error_for_rocm_and_a_notice_for_auto(model, photo):
    detect = ("detect", photo, "--model", model, "--device")
    assert "Using the GPU" in run(*detect, "auto").stderr
    assert "rocm:3: invalid device ordinal" in error_of(*detect, "rocm:3")
    assert "no ROCm-capable device" in on_gpu(*detect, "rocm", status=1, EMU_GPUS=0).stderr
    assert "Using the CPU. There is no usable AMD GPU" in on_gpu(*detect, "auto", EMU_GPUS=0).stderr


def test_another_gpu_compiles_again_and_refuses_the_old_mxr(model, photo):
    run("compile", model, "--device", "rocm")
    assert compiled_for(Path("squares.mxr")) == "gfx1100"
    old = ("detect", photo, "--model", "squares.mxr", "--device", "auto")
    error = on_gpu(*old, status=1, EMU_GFX="gfx1030").stderr
    assert "compiled for gfx1100, but this GPU is gfx1030" in error
    assert_gpu_agrees(FP16, photo, "--model", model, EMU_GFX="gfx1030")
    targets = {compiled_for(path) for path in state_folder().glob("programs/*/*.mxr")}
    assert targets >= {"gfx1100", "gfx1030"}


def test_two_sessions_keep_the_gpu_busy_together(model, monkeypatch):
    monkeypatch.setenv("EMU_FAULT", "slow,ms=1")
    boxes = [scenes.RED_BOX, scenes.BLUE_BOX, [0, 32, 32, 64]] * 4
    overlaps = count("overlaps")
    with on_the_gpu(model) as gpu:
        results = list(gpu.stream([scenes.squares((box, (0, 255, 0))) for box in boxes]))
    assert count("overlaps") > overlaps
    assert [result.detections.boxes.round().tolist() for result in results] == [[b] for b in boxes]


def test_a_signal_ends_a_run_whose_gpu_has_hung(model, photo, monkeypatch):
    run("detect", photo, "--model", model, "--device", "rocm")
    monkeypatch.setenv("EMU_FAULT", "hang,from=100")
    with start("benchmark", "--model", model, "--device", "rocm") as process:
        next(line for line in process.stderr if "hangs" in line)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
        assert process.stdout.read() == ""
