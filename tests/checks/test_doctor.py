"""What `doctor` concludes from a machine's files and from trying its engines."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import machines
from tests.support.cli import run
from tests.support.emulated import on_gpu
from tests.support.machines import (
    MI300X,
    R680M,
    R780M,
    RAPHAEL,
    RX6700,
    RX7900,
    VEGA_APU,
    Card,
    machine,
    write,
)
from yolo_rocm.checks.doctor import examine
from yolo_rocm.checks.engines import Trial
from yolo_rocm.checks.machine import DeviceNode, public, read_hardware
from yolo_rocm.cli.doctor import as_text
from yolo_rocm.engines.migraphx.locate import wheel_commands
from yolo_rocm.errors import pip_command
from yolo_rocm.inputs.vaapi import NodeTrial

CHECKOUT = Path(__file__).parents[2]
UBUNTU = 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"'
STRIX_HALO = Card(110501, 0x1586, 80, 512)


@pytest.fixture(autouse=True)
def _clean(monkeypatch):
    machines.clean_environment(monkeypatch)


def diagnose(root, *working):
    """Only the CPU's engines and those named work."""

    def outcome(device):
        works = device.startswith(("cpu", "openvino", "ref", *working))
        return Trial(device, "ok" if works else "unavailable", "As given.")

    return examine(outcome, root, NodeTrial)


def problems(diagnosis):
    return [f"{found.message} {found.fix}" for found in diagnosis.findings if found.is_problem]


def bare_machine(*gpus, system=UBUNTU, rocm=None):
    root = machine(*gpus, kernels=None)
    write(root / "etc/os-release", system)
    if rocm:
        prefix = root / ("opt/rocm" if rocm.startswith(("6", "7.2")) else f"opt/rocm/core-{rocm}")
        write(prefix / ".info/version", rocm)
        write(prefix / "lib/libamdhip64.so")
    return root


@pytest.mark.parametrize(
    ("gpus", "expected", "tried"),
    [
        ([R780M], ["rocm:0    AMD Radeon 780M, gfx1103, 2.0 GiB, integrated", "=11.0.0"], [0]),
        ([R680M], ["rocm:0    AMD Radeon 680M, gfx1035, 0.5 GiB, integrated", "=10.3.0"], [0]),
        (
            [RAPHAEL, RX7900],
            [
                "rocm:0    AMD GPU 1002:164e, gfx1036, 0.5 GiB, integrated",
                "rocm:1    AMD Radeon RX 7900 XTX, gfx1100, 24.0 GiB, discrete",
            ],
            [1],
        ),
        (
            [MI300X] * 8,
            ["rocm:7    AMD Instinct MI300X OAM, gfx942, 192.0 GiB, discrete"],
            range(8),
        ),
    ],
)
def test_healthy_machines(gpus, expected, tried):
    diagnosis = diagnose(machine(*gpus), "rocm")
    text = as_text(diagnosis)
    assert [line for line in [*expected, "ROCm 6.4.1", "No problems"] if line not in text] == []
    assert [t.device for t in diagnosis.engines][:-5] == [f"rocm:{index}" for index in tried]


def test_no_gpu_is_healthy_and_lists_the_folders_tried():
    root = machine(kernels=None)
    diagnosis = diagnose(root)
    assert (diagnosis.healthy, diagnosis.hardware.gpus) == (True, [])
    assert f"not in {root}/opt/rocm/lib, {root}/usr/local/lib" in as_text(diagnosis)


def test_a_vega_apu_is_sent_to_vulkan():
    root = machine(VEGA_APU, release="7.1.0")
    (problem,) = problems(diagnose(root))
    assert "no kernels for gfx90c" in problem
    assert "--device vulkan" in problem
    assert diagnose(root, "vulkan").healthy


def test_a_gpu_without_migraphx():
    (problem,) = problems(diagnose(machine(RX7900, kernels=None)))
    assert problem.startswith("MIGraphX is not installed. Install AMD's wheels")


def test_an_engine_that_should_open_and_does_not():
    (problem,) = problems(diagnose(machine(RX7900), "vulkan"))
    assert problem.startswith("rocm:0 does not work. As given.")


@pytest.mark.parametrize(
    ("removed", "added", "expected"),
    [
        (["dev"], "etc/hostname", "/dev/kfd is absent. Run `sudo modprobe amdgpu`"),
        (["dev", "sys/class"], ".dockerenv", "with `--device /dev/kfd --device /dev/dri`"),
        (["dev/dri"], "run/.containerenv", "no GPU with a render node in /dev/dri. Start the"),
    ],
)
def test_absent_device_nodes(removed, added, expected):
    root = machine(RX7900)
    for folder in removed:
        shutil.rmtree(root / folder)
    write(root / added)
    (problem,) = problems(diagnose(root))
    assert expected in problem


@pytest.mark.parametrize(
    ("container", "fix"), [(False, "usermod -aG 54321 $USER"), (True, "--group-add 54321")]
)
def test_denied_device_nodes(container, fix, monkeypatch):
    root = machine(RX7900)
    if container:
        write(root / ".dockerenv")
    monkeypatch.setattr(os, "access", lambda *_: False)  # No mode keeps root out.
    hardware = read_hardware(root)
    assert [node.access for node in hardware.device_nodes] == ["denied", "denied"]
    hardware.device_nodes[:] = [DeviceNode(n.path, n.access, 54321) for n in hardware.device_nodes]
    monkeypatch.setattr("yolo_rocm.checks.doctor.read_hardware", lambda _: hardware)
    (finding,) = diagnose(root).findings
    assert finding.message == "You may not open /dev/kfd, /dev/dri/renderD128."
    assert fix in finding.fix


def test_wsl_needs_dxg_and_not_kfd():
    root = machine()
    write(root / "proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2")
    assert "/dev/dxg is absent, so WSL has no GPU" in as_text(diagnose(root))
    write(root / "dev/dxg")
    assert "is absent" not in as_text(diagnose(root))


@pytest.mark.parametrize("kernels", [None, machines.ROCM_6])
@pytest.mark.parametrize("working", [[], ["torch"], ["rocm"]])
def test_wsl_is_told_that_migraphx_is_unsupported(kernels, working):
    root = machine(kernels=kernels)
    write(root / "dev/dxg")
    diagnosis = diagnose(root, *working)
    (finding,) = diagnosis.findings
    assert (finding.message, diagnosis.healthy) == (
        "MIGraphX is unsupported on WSL.",
        bool(working),
    )
    for advice in ("--device torch", "librocdxg", "HSA_ENABLE_DXG_DETECTION=1"):
        assert advice in finding.fix
    assert "No problems" not in as_text(diagnosis)


def test_hidden_gpus(monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert problems(diagnose(machine(RX7900))) == [
        "Every GPU is hidden by HIP_VISIBLE_DEVICES=1. Run `unset HIP_VISIBLE_DEVICES`."
    ]


def test_clashing_wheels_and_a_bad_cache(monkeypatch):
    for name in ("opencv_python", "onnxruntime_rocm"):
        write(Path(f"site/{name}-1.0.dist-info/METADATA"), f"Name: {name}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend("site")
    write(Path("file"))
    monkeypatch.setenv("YOLO_ROCM_CACHE", "file/cache")
    opencv, runtime, cache = problems(diagnose(machine()))
    assert " opencv-python opencv-python-headless && " in opencv
    remove = pip_command("uninstall", "onnxruntime", "onnxruntime-rocm")
    assert f"`{remove} && {pip_command('install', 'onnxruntime')}`" in runtime
    assert 'Cannot use the cache folder "file/cache": Not a directory' in cache


@pytest.mark.parametrize(
    ("private", "shown"),
    [
        ("/srv/people/ada/.cache", "~/.cache"),
        ("/home/bob/rocm:/mnt/c/Users/Eve/lib", "~/rocm:~/lib"),
        ("/scratch/ada/ada_dogs.onnx on an adapter", "/scratch/USER/USER_dogs.onnx on an adapter"),
        ("https://me:p@ss@host/a?sig=1 failed", "https://***@host/a?*** failed"),
        ("refused hf_abcdef", "refused ***"),
        ("GPU-00abc2", "GPU-***"),
    ],
)
def test_reports_are_redacted(private, shown, monkeypatch):
    for name, value in {
        "HOME": "/srv/people/ada",
        "LOGNAME": "ada",
        "HF_TOKEN": "hf_abcdef",
    }.items():
        monkeypatch.setenv(name, value)
    assert public({"a": [private, 1, None]}) == {"a": [shown, 1, None]}


@pytest.mark.parametrize(
    ("gpus", "extras"),
    [
        ([R780M], "device-gfx1103"),
        ([RAPHAEL, RX7900], "device-gfx1100"),
        ([MI300X, MI300X, RX7900], "device-gfx1100,device-gfx942"),
    ],
)
def test_the_wheels_are_those_for_this_machines_gpus(gpus, extras):
    diagnosis = diagnose(bare_machine(*gpus))
    (finding,) = (finding for finding in diagnosis.findings if finding.is_problem)
    index = "https://stable.repo.amd.com/rocm"
    assert [shlex.split(command)[-3:] for command in finding.commands] == [
        ["--index-url", f"{index}/whl-next/", f"rocm[libraries,{extras}]==10.2.0"],
        ["--index-url", f"{index}/migraphx/whl-next/", "migraphx-libs==2.19.0+rocm10.2.0"],
    ]
    assert set(finding.commands) <= {line.strip() for line in as_text(diagnosis).splitlines()}


@pytest.mark.parametrize("page", ["README.md", "docs/devices.md"])
def test_the_docs_give_the_same_commands(page):
    for command in wheel_commands(["gfx1100"]):
        arguments = command[command.index("--index-url") :]
        assert f"\npip install {arguments}\n" in (CHECKOUT / page).read_text()


@pytest.mark.parametrize(
    ("gpu", "system", "rocm", "expected"),
    [
        (RX7900, UBUNTU, None, "`sudo apt install amdrocm10-migraphx` with AMD's ROCm and"),
        (RX7900, UBUNTU, "10.1.0", "`sudo apt install amdrocm10-migraphx`"),
        (RX7900, UBUNTU, "10.0.0", "`sudo apt install amdrocm-migraphx`"),
        (RX7900, UBUNTU, "7.14.0", None),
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
def test_the_system_package_for_each_distribution_and_release(gpu, system, rocm, expected):
    (problem,) = problems(diagnose(bare_machine(gpu, system=system, rocm=rocm)))
    assert expected in problem if expected else "sudo" not in problem


@pytest.mark.parametrize(("gpu", "gfx"), [(RX6700, "gfx1031"), (VEGA_APU, "gfx90c")])
def test_a_gpu_that_the_wheels_do_not_support_is_not_sent_to_them(gpu, gfx):
    (finding,) = diagnose(bare_machine(gpu)).findings
    assert (finding.commands, finding.fix.endswith("use --device vulkan.")) == ([], True)
    assert f"AMD's wheels do not support {gfx}." in finding.message


def test_a_780m_under_an_override_is_offered_the_wheels(monkeypatch):
    root = machine(R780M)
    monkeypatch.setenv("ROCM_PATH", str(root / "opt/rocm"))
    diagnosis = diagnose(root, "rocm")
    assert diagnosis.healthy
    assert [*wheel_commands(["gfx1103"]), "unset ROCM_PATH"] in [
        finding.commands for finding in diagnosis.findings
    ]


@pytest.mark.parametrize(
    ("kernel", "rocm", "expected"),
    [
        ("6.18.4-arch1-1", "10.2.0", None),
        ("7.0.14-8-pve", "7.2.1", None),
        ("6.19-rc8", "7.11.0", None),
        ("6.14.0-1018-oem", "10.2.0", None),
        ("6.17.0-19-generic", "10.2.0", None),
        ("6.18.3-200.fc43.x86_64", "10.2.0", "Use Linux 6.18.4 or later"),
        ("6.12.57+deb13-amd64", "10.2.0", "if your distribution has backported"),
        ("6.14.0-1017-oem", "10.2.0", "Linux 6.14.0-1017-oem may lack"),
        ("6.14.0-1018-aws", "10.2.0", "may lack"),
        ("6.14.0-37-generic", "10.2.0", "may lack"),
        ("6.17.0-14-generic", "10.2.0", "may lack"),
        ("6.18.4", "7.1.1", "does not support its ROCm 7.1 on Strix Halo"),
        ("6.18.4", "7.10.0", "does not support its ROCm 7.10 on Strix Halo"),
    ],
)
def test_strix_halo_needs_a_recent_kernel_and_a_rocm_to_match(kernel, rocm, expected):
    root = machine(STRIX_HALO, kernels=["gfx1151"], release=rocm)
    write(root / "proc/sys/kernel/osrelease", kernel)
    diagnosis = diagnose(root, "rocm")
    assert diagnosis.healthy
    assert expected in as_text(diagnosis) if expected else diagnosis.findings == []


def test_a_780m_with_its_own_kernels_is_told_of_hangs_until_the_cure_is_set():
    root = machine(R780M, kernels=["gfx1103"], release="10.2.0")
    switch = root / "sys/module/amdgpu/parameters/cwsr_enable"
    write(switch, "1\n")
    (finding,) = diagnose(root, "rocm").findings
    assert ("amdgpu.cwsr_enable=0" in finding.fix, finding.is_problem) == (True, False)
    write(switch, "0\n")
    assert diagnose(root, "rocm").findings == []


def test_a_hidden_gpus_quirks_are_left_out(monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    root = machine(STRIX_HALO, RX7900, kernels=["gfx1151", "gfx1100"])
    assert diagnose(root, "rocm").findings == []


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
    code = "from yolo_rocm.errors import *; print(pip_command('install', 'x'))"
    python = folder / "bin/python"
    variables = os.environ | {"PYTHONPATH": f"{CHECKOUT}:packages", "PATH": ""}
    printed = subprocess.check_output([python, "-c", code], env=variables, text=True)
    assert printed.strip() == expected.format(f"'{python}'")


def test_the_report_is_healthy_and_public(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ROCM_REPO_TOKEN", "hunter22")
    output = run("doctor", "--json").stdout
    report = json.loads(output)
    assert report["healthy"]
    assert {t["device"]: t["status"] for t in report["engines"]}["cpu"] == "ok"
    assert report["cache"]["folder"] == "~/cache"
    assert "hunter22" not in output
    assert str(tmp_path) not in output


def test_a_broken_engine_is_a_problem(monkeypatch):
    for package in ("onnxruntime", "torch", "openvino"):
        write(Path(f"site/{package}/__init__.py"), "raise ImportError('half installed')")
    monkeypatch.syspath_prepend("site")
    text = run("doctor", status=1).stdout
    assert "Problem   cpu does not work. ImportError: half installed." in text
    assert "pip install --force-reinstall onnxruntime" in text


@pytest.mark.amd
@pytest.mark.parametrize("gfx", ["gfx1100", "gfx1103"])
def test_a_working_gpu_is_healthy(emulator, gfx):
    report = json.loads(on_gpu("doctor", "--json", "--timeout", 600, EMU_GFX=gfx).stdout)
    (trial,) = (trial for trial in report["engines"] if trial["device"] == "rocm")
    assert (trial["status"], trial["precision"]) == ("ok", "fp16")
    assert gfx in trial["detail"]
