"""AMD's wheels beside a system ROCm: every process must load the same libraries."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.libraries import build
from yolo_rocm.engines.migraphx.locate import needed_libraries

CHECKOUT = Path(__file__).parents[3]
CORE, LIBRARIES = "site/_rocm_sdk_core/lib", "site/_rocm_sdk_libraries/lib"
SYSTEM = "opt/rocm/lib"
# Loads as the product does. Then starts a program with the compile's variables, which leaves the
# search to the loader, as MIGraphX's kernel compiler does.
PROGRAM = """
import ctypes, json, subprocess, sys
from pathlib import Path
from yolo_rocm.engines.migraphx import compiler
from yolo_rocm.engines.migraphx import locate
target = Path("site/migraphx_libs/libmigraphx_gpu.so.2019000").absolute()
for library in sys.argv[1:]:
    ctypes.CDLL(library)
locate.load_migraphx()
parent = locate.load_with_dependencies(target).origins()
plain = f"import ctypes; print(ctypes.CDLL('{target}').origins())"
child = subprocess.check_output([sys.executable, "-c", plain], env=compiler._child_environment())
print(json.dumps([parent, int(child)]))
"""


def rocm(core, libraries, digit):
    """Each library gives the install's digit, so that the result shows where it came from."""
    core, libraries = Path(core).absolute(), Path(libraries).absolute()
    build(core / "libamd_comgr.so.3", f"int comgr() {{ return {digit}; }}")
    hsa = build(core / "libhsa-runtime64.so.1", f"int hsa() {{ return {digit}; }}")
    source = f"""
        #include <dlfcn.h>
        int hsa();
        int hip() {{
            int (*comgr)() = dlsym(dlopen("libamd_comgr.so.3", RTLD_NOW), "comgr");
            return {digit} * 100 + hsa() * 10 + comgr();
        }}"""
    hip = build(core / "libamdhip64.so.7", source, hsa, runpath="$ORIGIN")
    return hip, build(libraries / "libMIOpen.so.1", f"int miopen() {{ return {digit}; }}")


def migraphx_wheel(*needs):
    folder, runpath = Path("site/migraphx_libs").absolute(), f"$ORIGIN:{Path(SYSTEM).absolute()}"
    build(folder / "libmigraphx_c.so.3", "", runpath=runpath)
    source = "int hip(), miopen(); int origins() { return hip() * 10 + miopen(); }"
    return build(folder / "libmigraphx_gpu.so.2019000", source, *needs, runpath=runpath)


def load(*loaded_first, **variables):
    names = ("MIGRAPHX_PATH", "ROCM_PATH", "LD_LIBRARY_PATH")
    variables = {k: v for k, v in os.environ.items() if k not in names} | variables
    variables["PYTHONPATH"] = f"{Path('site').absolute()}:{CHECKOUT}"
    command = [sys.executable, "-c", PROGRAM, *loaded_first]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("system_is_on_the_path", [False, True])
def test_both_processes_load_the_wheels_own_rocm(system_is_on_the_path):
    rocm(SYSTEM, SYSTEM, 2)
    migraphx_wheel(*rocm(CORE, LIBRARIES, 1))
    done = load(LD_LIBRARY_PATH=str(Path(SYSTEM).absolute()) * system_is_on_the_path)
    assert (done.stderr, json.loads(done.stdout)) == ("", [1111, 1111])


def test_with_no_rocm_wheels_both_load_the_same_system_rocm():
    rocm("chosen/lib", "chosen/lib", 3)
    migraphx_wheel(*rocm(SYSTEM, SYSTEM, 2))
    done = load(ROCM_PATH=str(Path("chosen").absolute()))
    assert (done.stderr, json.loads(done.stdout)) == ("", [2222, 2222])


def test_a_hip_that_was_loaded_first_is_reported():
    hip, _ = rocm(SYSTEM, SYSTEM, 2)
    migraphx_wheel(*rocm(CORE, LIBRARIES, 1))
    assert load(hip).stderr.count(f"MIGraphX's wheel runs on {hip}, which was loaded first") == 1


def test_a_wheel_with_no_rocm_gets_the_commands():
    migraphx_wheel(*rocm("nowhere", "nowhere", 1))
    error = load().stderr.splitlines()[-1]
    assert "does not load: libamdhip64.so.7" in error
    assert "--index-url https://stable.repo.amd.com/rocm/whl-next/ 'rocm[libraries" in error


def test_what_a_library_needs():
    target = migraphx_wheel(*rocm(CORE, LIBRARIES, 1))
    assert needed_libraries(target)[:2] == ["libamdhip64.so.7", "libMIOpen.so.1"]
    for length in (0, 3, 70, 1000):
        Path("cut").write_bytes(target.read_bytes()[:length])
        assert needed_libraries(Path("cut")) == []
