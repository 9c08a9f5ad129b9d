"""--blur's closer views on the emulated GPU."""

import cv2
import numpy as np
import pytest

from tests.support import hidden, scenes, videos
from tests.support.cli import run
from yolo_rocm.runtime.executor import ThreadExecutor

pytestmark = [pytest.mark.migraphx, pytest.mark.usefixtures("emulator", "shared_cache")]


@pytest.mark.parametrize("kind", ["photo", "NV12 video"])
def test_the_gpu_hides_what_the_cpu_does_and_needs_no_other_program(model, monkeypatch, kind):
    image, is_photo = hidden.large_scene(), kind == "photo"
    source = scenes.save(image, "a.png") if is_photo else videos.save([image], "a.mp4")
    flags = "--model", model, "--precision", "fp32", "--batch", "4"
    flags += "--blur", "red", "--solid", "--no-boxes"
    run("detect", source, *flags, "--device", "cpu", "--output", f"cpu{source.suffix}")

    plans, opened = set(), ThreadExecutor._open
    monkeypatch.setattr(ThreadExecutor, "_open", lambda *a: plans.add(a[1]) or opened(*a))
    run("detect", source, *flags, "--device", "rocm", "--output", f"gpu{source.suffix}")
    on_cpu, on_gpu = (
        cv2.imread(f"{name}.png") if is_photo else videos.read(f"{name}.mp4")[0][1]
        for name in ("cpu", "gpu")
    )
    assert hidden.shows_only_blue(on_gpu)
    assert np.array_equal(on_gpu, on_cpu)
    assert [plan.takes_nv12 for plan in plans] == [not is_photo]
