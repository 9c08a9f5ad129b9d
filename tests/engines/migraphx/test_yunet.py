"""YuNet on the emulated GPU. MIGraphX aborts on its graph unless `normalise_graph` changes it."""

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.cli import run
from tests.support.emulated import LIMITS, assert_gpu_agrees, on_gpu


@pytest.mark.parametrize(
    "precision",
    [pytest.param("fp16", marks=pytest.mark.migraphx), pytest.param("fp32", marks=pytest.mark.amd)],
)
def test_the_gpu_finds_the_cpus_faces_and_landmarks(emulator, data, yunet, precision):
    arguments = data / "photos/zidane.jpg", "--model", yunet, "--imgsz", "96x160"
    result = assert_gpu_agrees(LIMITS[precision], *arguments, gpu_flags=("--precision", precision))
    assert "tuned path" in result.stderr


@pytest.mark.amd
def test_the_gpu_hides_the_cpus_faces_with_one_program_for_all_tiles(emulator, data, yunet, model):
    photo = scenes.save(cv2.imread(data / "photos/bus.jpg")[390:510, 80:240], "a.png")
    flags = "--model", model, "--then", "red=yunet", "--then-set", "imgsz=96", "--blur", "face"
    flags += "--solid", "--no-boxes", "--output"
    run("detect", photo, *flags, "cpu.png")
    notices = on_gpu("detect", photo, *flags, "gpu.png", "--device", "rocm").stderr
    assert "yunet.onnx (96x96, fp16, tuned path) on rocm:0" in notices
    assert notices.count("Compiling for gfx1100...") <= 2
    ours, theirs = (~cv2.imread(name).any(axis=2) for name in ("gpu.png", "cpu.png"))
    assert ours[26:80, 33:75].all()
    assert np.mean(ours != theirs) < 0.02
