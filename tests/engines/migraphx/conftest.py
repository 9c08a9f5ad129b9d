import pytest

from yolo_rocm.engines.migraphx.hip import HipDevice
from yolo_rocm.engines.migraphx.library import migraphx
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


REF = pytest.param("ref", marks=pytest.mark.migraphx)


def opened(device):
    need(migraphx if device == "ref" else lambda: HipDevice(0))
    return device


@pytest.fixture(params=[REF, pytest.param("rocm", marks=[pytest.mark.gpu, pytest.mark.amd])])
def device(request):
    """For small graphs: the reference target, and a real or an emulated GPU."""
    return opened(request.param)


@pytest.fixture(params=[REF, pytest.param("rocm", marks=pytest.mark.gpu)])
def unemulated_device(request):
    """For real models, which tests/amd runs on the emulated GPU."""
    return opened(request.param)
