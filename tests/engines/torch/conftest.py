import pytest


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture
def cpu_build(torch):
    if torch.version.hip or torch.version.cuda:
        pytest.skip("this is not PyTorch's CPU-only build")


@pytest.fixture
def gpu(torch):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")


@pytest.fixture(params=["torch", pytest.param("torch:0", marks=pytest.mark.gpu)])
def device(request):
    """Step by step on the CPU-only build, and as a captured graph on a real card."""
    request.getfixturevalue("cpu_build" if request.param == "torch" else "gpu")
    return request.param
