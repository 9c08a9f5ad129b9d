"""What the doctor concludes from a machine's files and its engines' trials."""

import os
import shutil
from pathlib import Path

import pytest

from tests.checks.diagnosing import diagnose, problems
from tests.support import machines
from tests.support.machines import MI300X, R680M, R780M, RAPHAEL, RX7900, VEGA_APU, machine, write
from yolo_rocm.checks.machine import DeviceNode, hardware_findings, public, read_hardware
from yolo_rocm.cli.doctor import as_text
from yolo_rocm.extras import pip_command


@pytest.fixture(autouse=True)
def _clean(monkeypatch):
    machines.clean_environment(monkeypatch)


@pytest.mark.parametrize(
    ("cards", "expected", "tried"),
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
def test_healthy_machines(cards, expected, tried):
    diagnosis = diagnose(machine(*cards), "rocm")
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
    (finding,) = hardware_findings(hardware)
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
def test_reports_are_made_public(private, shown, monkeypatch):
    for name, value in {
        "HOME": "/srv/people/ada",
        "LOGNAME": "ada",
        "HF_TOKEN": "hf_abcdef",
    }.items():
        monkeypatch.setenv(name, value)
    assert public({"a": [private, 1, None]}) == {"a": [shown, 1, None]}
