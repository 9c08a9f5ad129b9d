"""A compile beside a runtime thread that spins."""

import os
from pathlib import Path

import pytest

from tests.support.emulated import on_gpu

pytestmark = [pytest.mark.amd, pytest.mark.usefixtures("emulator")]
CHECKOUT = Path(__file__).parents[3]
SPINNING = os.pathsep.join(map(str, [CHECKOUT / "tests/support/spinning_runtime", CHECKOUT]))


def test_it_hides_no_hang_and_stops_no_healthy_compile(model):
    command = ("compile", model, "--device", "rocm", "--tune", "exhaustive")
    variables = {"PYTHONPATH": SPINNING, "YOLO_ROCM_GPU_TIMEOUT": 1}
    hung = on_gpu(*command, status=1, EMU_FAULT="hang,in=compile", **variables)
    assert "Error: The GPU gave no answer in 10 s" in hung.stderr
    assert "Written" in on_gpu(*command, **variables).stdout
