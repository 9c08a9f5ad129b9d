"""The commands that the doctor gives for installing MIGraphX."""

import os
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.checks.diagnosing import diagnose, problems
from tests.support import machines
from tests.support.machines import (
    MI300X,
    R680M,
    R780M,
    RAPHAEL,
    RX6700,
    RX7900,
    VEGA_APU,
    machine,
    write,
)
from yolo_rocm.cli.doctor import as_text
from yolo_rocm.engines.migraphx.locate import wheel_commands

CHECKOUT = Path(__file__).parents[2]
UBUNTU = 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"'


@pytest.fixture(autouse=True)
def _clean(monkeypatch):
    machines.clean_environment(monkeypatch)


def bare_machine(*cards, system=UBUNTU, rocm=None):
    root = machine(*cards, kernels=None)
    write(root / "etc/os-release", system)
    if rocm:
        prefix = root / ("opt/rocm" if rocm.startswith(("6", "7.2")) else f"opt/rocm/core-{rocm}")
        write(prefix / ".info/version", rocm)
        write(prefix / "lib/libamdhip64.so")
    return root


@pytest.mark.parametrize(
    ("cards", "extras"),
    [
        ([R780M], "device-gfx1103"),
        ([RAPHAEL, RX7900], "device-gfx1100"),
        ([MI300X, MI300X, RX7900], "device-gfx1100,device-gfx942"),
    ],
)
def test_the_wheels_are_those_for_this_machines_gpus(cards, extras):
    diagnosis = diagnose(bare_machine(*cards))
    (finding,) = diagnosis.findings
    index = "https://stable.repo.amd.com/rocm"
    assert [shlex.split(command)[-3:] for command in finding.commands] == [
        ["--index-url", f"{index}/whl-next/", f"rocm[libraries,{extras}]==10.2.0"],
        ["--index-url", f"{index}/migraphx/whl-next/", "migraphx-libs==2.19.0+rocm10.2.0"],
    ]
    assert [line.strip() for line in as_text(diagnosis).splitlines()[-2:]] == finding.commands


@pytest.mark.parametrize("page", ["README.md", "docs/devices.md"])
def test_the_docs_give_the_same_commands(page):
    for command in wheel_commands(["gfx1100"]):
        arguments = command[command.index("--index-url") :]
        assert f"\npip install {arguments}\n" in (CHECKOUT / page).read_text()


@pytest.mark.parametrize(
    ("card", "system", "rocm", "expected"),
    [
        (RX7900, UBUNTU, None, "`sudo apt install amdrocm10-migraphx` with AMD's ROCm and"),
        (RX7900, UBUNTU, "10.1.0", "`sudo apt install amdrocm10-migraphx`"),
        (RX7900, UBUNTU, "10.0.0", "`sudo apt install amdrocm-migraphx`"),
        (RX7900, UBUNTU, "7.2.4", "`sudo apt install migraphx` with AMD's repository for ROCm 7.2"),
        (RX7900, 'ID=debian\nVERSION_ID="13"', None, "`sudo apt install amdrocm10-migraphx`"),
        (RX7900, "ID=debian", None, "`sudo apt install libmigraphx-c3`."),
        (RX7900, 'ID=ubuntu\nVERSION_ID="26.10"', None, "`sudo apt install libmigraphx-c3`."),
        (RX7900, "ID=fedora\nVERSION_ID=44", None, "`sudo dnf install migraphx`."),
        (RX7900, 'ID="rocky"\nID_LIKE="rhel fedora"', None, "dnf install amdrocm10-migraphx`"),
        (RX7900, 'ID="sles"\nID_LIKE="suse"', "6.4.1", "`sudo zypper install migraphx`"),
        (RX7900, "ID=cachyos\nID_LIKE=arch", "7.2.3", "`sudo pacman -S migraphx`."),
        (RX7900, "ID=fedora\nVERSION_ID=43", None, None),
        (RX7900, "ID=nixos", None, None),
        (RX6700, UBUNTU, None, "`sudo apt install migraphx` with AMD's repository for ROCm 7.2"),
        (RX6700, UBUNTU, "10.2.0", "install migraphx` with AMD's repository for ROCm 7.2"),
        (R680M, UBUNTU, "6.4.1", "install migraphx` with AMD's repository for ROCm 6.4"),
        (VEGA_APU, UBUNTU, None, None),
    ],
)
def test_the_system_package_for_each_distribution_and_release(card, system, rocm, expected):
    (problem,) = problems(diagnose(bare_machine(card, system=system, rocm=rocm)))
    assert expected in problem if expected else "sudo" not in problem


@pytest.mark.parametrize(("card", "gfx"), [(RX6700, "gfx1031"), (VEGA_APU, "gfx90c")])
def test_a_gpu_that_the_wheels_do_not_support_is_not_sent_to_them(card, gfx):
    (finding,) = diagnose(bare_machine(card)).findings
    assert (finding.commands, finding.fix.endswith("use --device vulkan.")) == ([], True)
    assert f"AMD's wheels do not support {gfx}." in finding.message


def test_a_780m_under_an_override_is_offered_the_wheels(monkeypatch):
    root = machine(R780M)
    monkeypatch.setenv("ROCM_PATH", str(root / "opt/rocm"))
    diagnosis = diagnose(root, "rocm")
    assert diagnosis.healthy
    assert diagnosis.findings[-1].commands == [*wheel_commands(["gfx1103"]), "unset ROCM_PATH"]


def test_wheels_with_no_device_wheel(monkeypatch):
    write(Path("site/migraphx_libs/libmigraphx_c.so.3"))
    monkeypatch.syspath_prepend("site")
    root = bare_machine(RX7900)
    assert diagnose(root).findings[-1].commands == wheel_commands(["gfx1100"])
    write(Path("site/_rocm_sdk_libraries/lib/rocblas/library/gfx1100/Kernels.hsaco"))
    assert diagnose(root, "rocm").findings == []


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("lib/python{}.{}/site-packages/pip/__init__.py", "", "{0} -m pip install x"),
        ("pyvenv.cfg", "uv = 0.9.0\n", "uv pip install --python {0} x"),
        ("pyvenv.cfg", "", "{0} -m ensurepip && {0} -m pip install x"),
    ],
)
def test_commands_install_into_the_environment_that_runs(file, text, expected):
    folder = Path("an environment").absolute()
    venv.create(folder, symlinks=True)
    path = folder / file.format(*sys.version_info)
    write(path, (path.read_text() if path.exists() else "") + text)
    Path("packages").mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if package.name != "pip":
            Path("packages", package.name).symlink_to(package)
    code = "from yolo_rocm.extras import *; print(pip_command('install', 'x'))"
    python = folder / "bin/python"
    variables = os.environ | {"PYTHONPATH": f"{CHECKOUT}:packages", "PATH": ""}
    printed = subprocess.check_output([python, "-c", code], env=variables, text=True)
    assert printed.strip() == expected.format(f"'{python}'")
