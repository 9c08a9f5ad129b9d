"""What `auto` may try. These need no optional engine."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import error_of
from yolo_rocm.errors import pip_command

BUILDS = {
    "rocm": "cuda: Optional[str] = None\nhip: Optional[str] = '7.1.25424'\n",
    "old rocm": "cuda = None\nhip = '5.7.31921'\n",
    "cuda": "cuda: Optional[str] = '13.0'\nhip: Optional[str] = None\n",
    "cpu": "__all__ = ['cuda', 'hip']\ncuda: Optional[str] = None\nhip: Optional[str] = None\n",
}


def python(code):
    """Packages in the working folder come before the installed ones."""
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    ("build", "nodes", "expected"),
    [
        ("rocm", [], "rocm"),
        ("rocm", ["kfd", "dri/renderD128"], "rocm torch vulkan"),
        ("old rocm", ["kfd"], "rocm torch"),
        ("cuda", ["nvidiactl"], "rocm torch vulkan"),
        ("cuda", ["kfd", "dri/renderD128"], "rocm vulkan"),
        ("cpu", ["kfd", "dri/card0"], "rocm"),
    ],
)
def test_candidates_are_found_without_importing_them(build, nodes, expected):
    for package in ("torch", "onnxruntime_ep_webgpu"):
        write(f"{package}/__init__.py", "raise SystemExit('imported')")
    write("torch/version.py", BUILDS[build])
    for node in nodes:
        write(f"dev/{node}")
    done = python(
        "import pathlib, yolo_rocm.engines.devices as devices;"
        "print(*devices.automatic_candidates(pathlib.Path('dev')))"
    )
    assert done.stdout.strip() == expected, done.stderr


@pytest.mark.parametrize(
    ("device", "package", "fix"),
    [
        ("torch", "torch", "Install the build for your GPU"),
        ("vulkan", "onnxruntime_ep_webgpu", pip_command("install", "onnxruntime-ep-webgpu")),
    ],
)
def test_a_missing_package_is_an_error_with_the_fix(device, package, fix):
    write(f"{package}/__init__.py", "raise ModuleNotFoundError('absent')")
    done = python(f"import yolo_rocm.engines.devices as d; d.open_engine('{device}', False)")
    assert "DeviceError" in done.stderr
    assert fix in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("device", ["torch:0", "vulkan"])
def test_compile_does_not_take_them_for_migraphx(model, device):
    assert "Use --device rocm or ref" in error_of("compile", model, "--device", device, status=2)
