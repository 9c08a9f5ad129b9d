"""Video frames that the emulated GPU converts from NV12 itself."""

from contextlib import ExitStack

import cv2
import pytest

from tests.emulator.counters import counts_during
from tests.support import graphs, scenes
from tests.support.checks import assert_alike
from tests.support.frames import frame_detector, nv12_frame
from yolo_rocm import Detector
from yolo_rocm.errors import DeviceError
from yolo_rocm.vision import yuv

pytestmark = [pytest.mark.migraphx, pytest.mark.usefixtures("emulator", "shared_cache")]
BATCH = 4


@pytest.fixture
def detect_on(model):
    def opened(device, **settings):
        detector = Detector(model, device=device, precision="fp32", **settings)
        return frame_detector(detector, stack, BATCH)

    with ExitStack() as stack:
        yield opened


def mixed_cameras():
    """A full batch and a short one, each frame with its own colours, shape and colour space."""
    sizes = [(96, 128), (90, 128), (96, 72), (64, 128), (96, 100), (96, 128)]
    return [
        nv12_frame(scenes.squares((scenes.RED_BOX, (20 * n, 30, 250 - 4 * n)), size=size), *space)
        for n, (size, space) in enumerate(zip(sizes, yuv.COLOUR_SPACES, strict=True))
    ]


def test_mixed_cameras_share_a_batch_and_get_the_cpus_results(detect_on):
    on_gpu, on_cpu = (detect_on(device, score_threshold=0.01) for device in ("rocm", "cpu"))
    frames = mixed_cameras()
    for found, expected in zip(on_gpu(frames), on_cpu(frames), strict=True):
        assert_alike(found, expected)
    height, width = graphs.SIZE
    sent = {"bytes_to_device": BATCH * (height * 3 // 2 + 1) * width, "hipStreamSynchronize": 1}
    assert counts_during(lambda: on_gpu(frames[:BATCH]), *sent) == sent


def test_frames_that_need_resizing_go_as_bgr_and_keep_their_place(detect_on):
    large = nv12_frame(cv2.resize(scenes.two_squares(), None, fx=2, fy=2))
    frames = [nv12_frame(scenes.two_squares()), large] * 2
    on_gpu = detect_on("rocm")
    for found, expected in zip(on_gpu(frames), detect_on("cpu")(frames), strict=True):
        assert_alike(found, expected)
    assert counts_during(lambda: on_gpu(frames), "hipStreamSynchronize") == {
        "hipStreamSynchronize": 2
    }


@pytest.mark.amd
def test_the_check_covers_the_conversion(detect_on, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "own-cache"))
    monkeypatch.setattr("yolo_rocm.models.graph.rewrite.COLOUR_SPACES", yuv.COLOUR_SPACES[::-1])
    with pytest.raises(DeviceError, match="gives wrong results"):
        detect_on("rocm")(mixed_cameras())
