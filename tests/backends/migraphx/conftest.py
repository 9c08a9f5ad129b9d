import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.hip import StandIn
from yolo_rocm.backends.migraphx.hip import HipDevice
from yolo_rocm.backends.migraphx.library import migraphx
from yolo_rocm.errors import DeviceError


def need(opener):
    try:
        return opener()
    except DeviceError as error:
        pytest.skip(error.message)


@pytest.fixture
def ref():
    need(migraphx)
    return "ref"


@pytest.fixture(
    params=[
        pytest.param("ref", marks=pytest.mark.migraphx),
        pytest.param("rocm", marks=pytest.mark.gpu),
    ]
)
def device(request):
    """A device that gives real results: the reference target here, the GPU on a Radeon."""
    need(migraphx if request.param == "ref" else lambda: HipDevice(0))
    return request.param


@pytest.fixture
def hip():
    """The stand-in's counters. Any misuse of HIP fails the test."""
    if need(lambda: HipDevice(0)).name != "HIP stand-in":
        pytest.skip("needs the HIP stand-in: run `make test-migraphx`")
    stand_in = StandIn()
    misuse = stand_in["misuse"]
    yield stand_in
    assert stand_in["misuse"] == misuse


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
