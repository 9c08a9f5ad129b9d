"""Which GPU is chosen, and with what override, on made-up machines."""

import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.emulator.hip import Gpu
from tests.support import machines
from tests.support.machines import (
    MI300X,
    R680M,
    R780M,
    RAPHAEL,
    ROCM_6,
    RX6700,
    RX7900,
    VEGA_APU,
    machine,
    write,
)
from yolo_rocm.engines.devices import named_devices, open_migraphx
from yolo_rocm.engines.gpus import hip_gpus, visible_name
from yolo_rocm.engines.rocm import OVERRIDE, apply, choose, migraphx_install, torch_install
from yolo_rocm.errors import DeviceError


@pytest.fixture(autouse=True)
def _clean(monkeypatch, caplog):
    machines.clean_environment(monkeypatch)
    caplog.set_level("INFO")


def usable_indexes(root):
    return [int(name.removeprefix("rocm:")) for name in named_devices("rocm:all", root)]


def chosen(root, index=None, **environ):
    return choose(index, migraphx_install(root), environ, root)


@pytest.mark.parametrize(
    ("gpus", "install", "index", "variables", "precision"),
    [
        ([R780M], {}, 0, {OVERRIDE: "11.0.0"}, "fp32"),
        ([R780M], {"kernels": [*ROCM_6, "gfx1103"]}, 0, {}, "fp16"),
        ([R780M], {"kernels": ["gfx11-generic"]}, 0, {}, "fp16"),
        ([R780M], {"kernels": []}, 0, {}, "fp16"),
        ([R680M], {}, 0, {OVERRIDE: "10.3.0"}, "fp16"),
        ([VEGA_APU], {"release": "5.7.1"}, 0, {OVERRIDE: "9.0.0", "HSA_ENABLE_SDMA": "0"}, "fp16"),
        ([RAPHAEL, RX7900], {}, 1, {}, "fp16"),
        ([RAPHAEL, RX6700], {}, 1, {OVERRIDE: "10.3.0"}, "fp16"),
        ([MI300X] * 8, {"cpus": 4}, 0, {}, "fp16"),
        ([], {}, 0, {}, "fp16"),
    ],
)
def test_the_choice_on_each_machine(gpus, install, index, variables, precision):
    choice = chosen(machine(*gpus, **install))
    assert (choice.index, choice.variables, choice.precision) == (index, variables, precision)
    assert choice.problem is None


def test_an_override_is_never_set_against_another_visible_gpu():
    root = machine(RX7900, RAPHAEL)
    choice = chosen(root, 1)
    assert (choice.index, choice.variables) == (1, {})
    assert "would break the gfx1100 beside it. Set ROCR_VISIBLE_DEVICES=1" in str(choice.problem)
    assert chosen(root, ROCR_VISIBLE_DEVICES="1").variables == {OVERRIDE: "10.3.0"}


def test_passing_over_the_discrete_gpu_is_announced(caplog):
    assert chosen(machine(RX6700, R780M, kernels=["gfx1103"])).index == 1
    assert "Passing over GPU 0. This ROCm has no kernels for gfx1031." in caplog.text


@pytest.mark.parametrize(
    ("name", "value", "precision", "fault"),
    [
        (OVERRIDE, "11.0.2", "fp32", None),
        (f"{OVERRIDE}_1", "11.0.2", "fp32", None),
        (OVERRIDE, "10.3.0", "fp32", "another generation than gfx1103"),
        (OVERRIDE, "11.0.3", "fp16", "has no kernels for"),
        (OVERRIDE, "gfx1100", "fp32", "is not a version"),
    ],
)
def test_the_users_override_wins(name, value, precision, fault):
    choice = chosen(machine(R780M), **{name: value})
    assert (choice.variables, choice.precision) == ({}, precision)
    assert fault in str(choice.problem) if fault else choice.problem is None


@pytest.mark.parametrize(
    ("environ", "nodes"),
    [
        ({}, [8, 9, 10, 11]),
        ({"HIP_VISIBLE_DEVICES": "3,1"}, [11, 9]),
        ({"HIP_VISIBLE_DEVICES": "1,7,2"}, [9]),
        ({"HIP_VISIBLE_DEVICES": "-1"}, []),
        ({"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": "2"}, [10]),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "2"}, [8]),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}, [11]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000abc2"}, [10]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_visible_devices_renumber_the_gpus(environ, nodes):
    assert [gpu.node for gpu in hip_gpus(environ, machine(*[MI300X] * 4, cpus=8))] == nodes


def test_a_container_numbers_only_the_gpus_that_it_was_given():
    root = machine(*[MI300X] * 8)
    assert usable_indexes(root) == list(range(8))
    for minor in range(128, 133):
        (root / f"dev/dri/renderD{minor}").unlink()
    write(root / machines.NODES / "7/properties")
    assert [gpu.node for gpu in hip_gpus({}, root)] == [6, 8]
    assert usable_indexes(root) == [0, 1]


def test_an_integrated_gpu_beside_discrete_ones_is_not_used():
    root = machine(R780M, RX6700, RX7900, kernels=["gfx1103", "gfx1031", "gfx1100"])
    assert usable_indexes(root) == [2, 1]


def test_the_override_is_set_with_a_notice(caplog):
    root = machine(R680M)
    apply(chosen(root), root=root)
    assert os.environ[OVERRIDE] == "10.3.0"
    assert f"Setting {OVERRIDE}=10.3.0, because this ROCm has no kernels for gfx1035" in caplog.text


def test_it_is_too_late_once_the_driver_is_open():
    root = machine(R680M)
    (root / "proc/self/fd").mkdir(parents=True)
    (root / "proc/self/fd/5").symlink_to(root / "dev/kfd")
    with pytest.raises(DeviceError, match="HIP has already started"):
        apply(chosen(root), automatic=True, root=root)
    assert OVERRIDE not in os.environ


def test_auto_refuses_a_gpu_with_no_kernels_and_a_named_one_warns(caplog):
    root = machine(VEGA_APU, release="7.1.0")
    with pytest.raises(DeviceError, match=r"no kernels for gfx90c.*--device vulkan"):
        open_migraphx("rocm", False, automatic=True, root=root)
    apply(chosen(root), root=root)
    assert "no kernels for gfx90c" in caplog.text
    assert OVERRIDE not in os.environ


@pytest.mark.parametrize(
    ("folder", "kernel"),
    [
        ("opt/rocm-5.7.1/lib", "opt/rocm-5.7.1/lib/rocblas/library/TensileLibrary_lazy_gfx942.dat"),
        ("opt/rocm/extras-7/lib", "opt/rocm/core-7.14/lib/rocblas/library/gfx942/Kernels.hsaco"),
        ("usr/lib64", "usr/lib64/rocblas/library/TensileLibrary_gfx942.co"),
        (
            "usr/lib/x86_64-linux-gnu",
            "usr/lib/x86_64-linux-gnu/rocblas/5.1.0/library/TensileLibrary_lazy_gfx942.dat",
        ),
    ],
)
def test_kernels_are_found_in_each_layout(folder, kernel):
    root = machine(kernels=None)
    write(root / folder / "libmigraphx_c.so.3")
    write(root / kernel)
    assert migraphx_install(root).targets == {"gfx942"}


@pytest.mark.parametrize(
    ("rocm", "migraphx", "variables"),
    [
        ("tarball", "tarball/extras-10", ["ROCM_PATH", "MIGRAPHX_PATH"]),
        ("tarball", "tarball/extras-10", ["ROCM_PATH"]),
        ("tarball", "tarball/extras-10", ["MIGRAPHX_PATH"]),
        ("tarball", "elsewhere", ["ROCM_PATH", "MIGRAPHX_PATH"]),
        ("opt/rocm/core-10.1", "opt/rocm/extras-10", ["ROCM_PATH", "MIGRAPHX_PATH"]),
    ],
)
def test_migraphx_is_judged_by_the_rocm_that_goes_with_it(rocm, migraphx, variables, monkeypatch):
    root = machine(RX7900, kernels=None)
    write(root / migraphx / "lib/libmigraphx_c.so.3")
    for prefix, release, gfx in (
        (rocm, "10.1.0", "gfx942"),
        ("opt/rocm/core-10.2", "10.2", "gfx1100"),
    ):
        write(root / prefix / ".info/version", release)
        write(root / prefix / f"lib/rocblas/library/{gfx}/Kernels.hsaco")
    for name in variables:
        monkeypatch.setenv(name, str(root / (rocm if name == "ROCM_PATH" else migraphx)))
    assert migraphx_install(root).release == "10.1.0"
    assert "no kernels for gfx1100" in str(chosen(root).problem)


def test_pytorch_is_judged_by_its_own_kernels(monkeypatch):
    write(Path("site/torch/__init__.py"))
    write(Path("site/torch/version.py"), "hip: Optional[str] = '6.4.43482-0f2d'\n")
    write(Path("site/torch/lib/rocblas/library/TensileLibrary_lazy_gfx1030.dat"))
    monkeypatch.syspath_prepend("site")
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    choice = choose(None, torch_install(), {}, machine(R680M, kernels=["gfx1035"]))
    assert choice.variables == {OVERRIDE: "10.3.0"}


@pytest.mark.migraphx
def test_the_choice_reaches_migraphx():
    with closing(Gpu("gfx1100,gfx1100")) as process:
        process.call(choose_among_two_gpus)


def choose_among_two_gpus():
    assert usable_indexes(machine(kernels=None)) == [0, 1]
    root = machine(R780M, RX7900)
    discrete = open_migraphx("rocm", False, root=root)
    assert (discrete.description[:6], discrete.default_precision) == ("rocm:1", "fp16")
    assert OVERRIDE not in os.environ
    apu = open_migraphx("rocm:0", False, root=root)
    assert (apu.description[:6], apu.default_precision) == ("rocm:0", "fp32")
    assert os.environ[OVERRIDE] == "11.0.0"


@pytest.mark.parametrize(
    ("environ", "index", "name"),
    [
        ({}, 2, "2"),
        ({"ROCR_VISIBLE_DEVICES": "3,1"}, 1, "1"),
        ({"CUDA_VISIBLE_DEVICES": "3, 1"}, 1, "1"),
        ({"HIP_VISIBLE_DEVICES": "2,2,0", "CUDA_VISIBLE_DEVICES": "3,1"}, 1, "0"),
    ],
)
def test_a_child_is_shown_just_the_chosen_gpu(environ, index, name):
    root = machine(*[MI300X] * 4)
    assert visible_name(index, environ) == name
    alone = hip_gpus(environ | {"HIP_VISIBLE_DEVICES": name}, root)
    assert alone == [hip_gpus(environ, root)[index]]
