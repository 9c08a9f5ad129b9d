import sys
from pathlib import Path

import pytest

from tests.support.libraries import build
from yolo_rocm.engines.migraphx import locate
from yolo_rocm.engines.migraphx.hip import no_gpu_hint
from yolo_rocm.errors import DeviceError


def folders(*names):
    paths = [Path(name).absolute() for name in names]
    for path in paths:
        path.mkdir(parents=True, exist_ok=True)
    return paths


def test_every_kind_of_install_is_searched_in_order(monkeypatch):
    expected = folders(
        "mine/lib",
        "chosen/lib",
        "site/migraphx_libs",
        "opt/rocm/lib",
        "opt/rocm/extras-10/lib",
        "opt/rocm/core-7.13/lib",
        "opt/rocm-6.10.0/lib",
        "opt/rocm-6.4.1/lib",
    )
    monkeypatch.setenv("MIGRAPHX_PATH", str(expected[0].parent))
    monkeypatch.setenv("ROCM_PATH", str(expected[1].parent))
    monkeypatch.setattr(sys, "path", [str(expected[2].parent)])
    searched = locate.install_folders(Path("opt").absolute())
    assert [folder for folder in searched if folder in expected] == expected


def test_the_error_lists_every_place_tried(monkeypatch):
    monkeypatch.setattr(locate, "SONAME", "libabsent.so.3")
    monkeypatch.setenv("ROCM_PATH", "/somewhere")
    with pytest.raises(DeviceError, match=r"/somewhere/lib.*/opt/rocm/lib.*system's library path"):
        locate.load_migraphx()


def test_dependencies_in_other_wheels_are_loaded_first(monkeypatch):
    top, core = folders("site/migraphx_libs", "site/_rocm_sdk_core/lib")
    inner = build(core / "libinner.so.1", "int inner() { return 7; }")
    middle = build(core / "libmiddle.so.1", "int inner(); int middle() { return inner(); }", inner)
    outer = build(top / "libouter.so.1", "int middle(); int outer() { return middle(); }", middle)

    with pytest.raises(DeviceError, match=r"does not load: libmiddle\.so\.1"):
        locate.load_with_dependencies(outer)
    monkeypatch.syspath_prepend(top.parent)
    assert locate.load_with_dependencies(outer).outer() == 7


def test_the_hint_follows_the_device_nodes():
    assert "--device /dev/kfd" in no_gpu_hint(0, Path())
    Path("dxg").touch()
    assert "librocdxg" in no_gpu_hint(0, Path())
    Path("kfd").touch()
    assert "HIP_VISIBLE_DEVICES" in no_gpu_hint(0, Path())
