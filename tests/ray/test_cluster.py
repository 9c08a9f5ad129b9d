"""Where detectors are placed, which GPUs a private Ray gets, and which each worker takes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.ray import rig
from tests.support import machines
from tests.support.machines import MI300X, RAPHAEL, RX7900, VEGA_APU, machine, write
from yolo_rocm import YoloRocmError
from yolo_rocm.errors import DeviceError
from yolo_rocm.ray.cluster import Placement, offer_amd_gpus, place

HIP, CUDA = "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
AMDSMI = """
class AmdSmiInitFlags: INIT_AMD_GPUS = 2
AmdSmiMemoryType, AmdSmiLibraryException = None, OSError
def amdsmi_init(flags): pass
def amdsmi_shut_down(): pass
def amdsmi_get_processor_handles(): return [0, 1, 2]
"""
PROGRAM = """
import functools, json, os, pathlib
from yolo_rocm.engines.gpus import hip_gpus
from yolo_rocm.ray import cluster
root = pathlib.Path("machine").resolve()
cluster.offer_amd_gpus = functools.partial(cluster.offer_amd_gpus, root=root)
with cluster.connected(cluster.prepare("local"), "rocm"):
    import ray

    @ray.remote(num_cpus=0, num_gpus=1)
    class Worker:
        def node(self):
            from yolo_rocm.ray.worker import own_device
            index = int(own_device("rocm", ray.get_gpu_ids()).removeprefix("rocm:"))
            return hip_gpus(os.environ, root)[index].node

    workers = [Worker.remote() for _ in range(int(ray.cluster_resources()["GPU"]))]
    nodes = ray.get([worker.node.remote() for worker in workers])
print(json.dumps(sorted(nodes)))
"""


@pytest.fixture(autouse=True)
def _clean(monkeypatch, caplog):
    for name in (HIP, CUDA):
        monkeypatch.setenv(name, "")
    machines.clean_environment(monkeypatch)
    caplog.set_level("INFO")


@pytest.mark.parametrize("kind", ["rocm", "auto"])
@pytest.mark.parametrize(
    ("gpus", "variables", "expected"),
    [
        ([RAPHAEL, RX7900, RX7900], {}, "1,2"),
        ([MI300X] * 4, {HIP: "3,1"}, "3,1"),
        ([MI300X] * 4, {CUDA: "2"}, "2"),
        ([MI300X] * 4, {"ROCR_VISIBLE_DEVICES": "2,3"}, "0,1"),
    ],
)
def test_the_gpus_worth_using_are_offered(kind, gpus, variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert offer_amd_gpus(kind, machine(*gpus)) == len(expected.split(","))
    assert os.environ[HIP] == os.environ[CUDA] == expected


@pytest.mark.parametrize(
    ("kind", "gpu", "install", "is_announced"),
    [
        ("cpu", RX7900, {}, False),
        ("auto", RX7900, {"kernels": None}, True),
        ("auto", VEGA_APU, {}, True),
    ],
)
def test_otherwise_ray_counts_for_itself(kind, gpu, install, is_announced, caplog):
    assert offer_amd_gpus(kind, machine(gpu, **install)) is None
    assert ("Ray gets no AMD GPU" in caplog.text, HIP in os.environ) == (is_announced, False)


def test_a_named_device_needs_a_usable_gpu():
    with pytest.raises(DeviceError, match="There is no usable GPU"):
        offer_amd_gpus("rocm", machine(VEGA_APU))


@pytest.mark.ray
@pytest.mark.parametrize("has_amdsmi", [False, True])
def test_each_worker_of_a_private_ray_has_its_own_gpu(has_amdsmi):
    machine(RAPHAEL, RX7900, RX7900)
    if has_amdsmi:
        write(Path("site/amdsmi.py"), AMDSMI)
    variables = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | rig.OFFLINE
    variables["PYTHONPATH"] = f"{Path('site').absolute()}:{rig.ROOT}"
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=variables, timeout=300)
    assert json.loads(printed) == [2, 3]


@pytest.mark.parametrize(
    ("device", "nodes", "expected"),
    [
        ("auto", [{"CPU": 128, "GPU": 8}, {"CPU": 16, "GPU": 2}, {"CPU": 4}], Placement(10, 8, 1)),
        ("cpu", [{"CPU": 16, "GPU": 2}], Placement(4, 4, 0)),
        ("auto", [{"CPU": 6}, {}], Placement(2, 3, 0)),
        ("auto", [{"CPU": 1}, {"CPU": 1}], Placement(2, 1, 0)),
    ],
)
def test_placement(device, nodes, expected):
    assert place(device, nodes) == expected


def test_a_named_gpu_device_needs_gpus():
    with pytest.raises(YoloRocmError, match=r"Ray reports no GPU.*amdsmi.*--num-gpus N"):
        place("rocm", [{"CPU": 8}])


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HIP_VISIBLE_DEVICES": "5"}, "rocm:0"),
        ({"CUDA_VISIBLE_DEVICES": "5"}, "rocm:0"),
        ({"HIP_VISIBLE_DEVICES": "4,5"}, "rocm:1"),
        ({}, "rocm:5"),
    ],
)
def test_a_worker_takes_the_gpu_that_ray_gave_it(monkeypatch, variables, expected):
    from yolo_rocm.ray.worker import own_device

    for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, variables.get(name, ""))
    assert own_device("rocm", [5]) == expected


def test_workers_differ_where_ray_numbers_gpus_without_reading_hips_list(monkeypatch):
    from yolo_rocm.ray.worker import own_device

    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1,2")
    assert [own_device("rocm", [slot]) for slot in (0, 1)] == ["rocm:0", "rocm:1"]
    assert [own_device("rocm", [name]) for name in ("1", "2")] == ["rocm:0", "rocm:1"]
