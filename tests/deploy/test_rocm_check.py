"""The build's last step, on Debian's real ROCm with no GPU and no emulated driver.

Only rocBLAS and hipBLASLt, which the emulator does not unpack, are stand-ins.
"""

import shlex
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.deploy.dockerfile import CHECKOUT
from tests.deploy.test_files import install_step
from tests.support import libraries
from tests.support.machines import write
from yolo_rocm.engines.migraphx.locate import loaded_libraries

pytestmark = pytest.mark.migraphx


@pytest.fixture
def build(emulator):
    """Runs the step. A library in the folder `first` takes the place of the real one."""
    real, blas = (loaded_libraries(name)[0].parent for name in ("libmigraphx_c", "librocblas"))
    system = [sysconfig.get_config_var("LIBDIR"), "/usr/lib/x86_64-linux-gnu"]
    folders = [Path("first").absolute(), real, real / "migraphx/lib", blas, *system]
    loader = [real / "ld-linux-x86-64.so.2", "--library-path", ":".join(map(str, folders))]
    python = Path("prefix/bin/python")
    command = ["env", f"PYTHONPATH={CHECKOUT}", *loader, Path(sys.prefix, "bin/python")]
    write(python, f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    python.chmod(0o755)
    steps = "PREFIX=prefix; install_project() { :; }; main project"
    return lambda gpu="gfx1100": install_step(f"{steps} {gpu} serve")


def test_a_sound_rocm_passes_with_no_gpu(build):
    result = build("gfx1100,gfx90a")
    assert result.returncode == 0, result.stderr
    for name in ("migraphx_gpu", "amdhip64", "hsa-runtime64", "MIOpen", "amd_comgr"):
        assert f"/lib{name}.so." in result.stdout


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("libamdhip64.so.6", "libamdhip64.so.6: file too short"),
        ("libhsa-runtime64.so.1", "libhsa-runtime64.so.1: file too short"),
        ("libMIOpen.so.1", "libMIOpen.so.1: file too short"),
        ("libnuma.so.1", "libnuma.so.1: file too short"),
        ("libamd_comgr.so.3", "libamd_comgr, does not load"),
    ],
)
def test_a_library_that_does_not_load_stops_the_build(build, name, said):
    write(Path("first", name))
    result = build()
    assert result.returncode == 2
    assert said in result.stderr
    assert "Traceback" not in result.stderr


def test_a_miopen_that_lacks_a_function_stops_the_build(build):
    libraries.build(Path("first/libMIOpen.so.1"), "int other;")
    result = build()
    assert result.returncode == 2
    assert "undefined symbol: miopen" in result.stderr


def test_a_compiler_that_fails_stops_the_build(build, monkeypatch):
    monkeypatch.setenv("HIPRTC_COMPILE_OPTIONS_APPEND", "-include absent.h")
    result = build()
    assert result.returncode == 2
    assert "HIP cannot compile a kernel for gfx1100" in result.stderr
    assert "absent.h" in result.stderr


def test_a_target_with_no_kernels_stops_the_build(build, monkeypatch):
    real = loaded_libraries("libmigraphx_c")[0]
    write(Path("rocm/lib/rocblas/library/Kernels.so-000-gfx1100.hsaco"))
    Path("rocm/lib/libmigraphx_c.so.3").symlink_to(real)
    monkeypatch.setenv("ROCM_PATH", str(Path("rocm").absolute()))
    result = build("all")
    assert result.returncode == 2
    assert "This ROCm has no kernels for gfx1101" in result.stderr
