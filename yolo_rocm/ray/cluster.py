"""Joins or starts Ray, and decides how many detectors it has room for."""

import logging
import os
import site
import socket
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from yolo_rocm.engines.devices import named_devices
from yolo_rocm.engines.gpus import ROOT, access, listed_gpus, visible_name
from yolo_rocm.engines.rocm import migraphx_install, torch_install, usable
from yolo_rocm.errors import DeviceError, SettingError, YoloRocmError, pip_command, reason
from yolo_rocm.inputs.credentials import redact
from yolo_rocm.system.cache import hold, state_folder
from yolo_rocm.system.files import write_file
from yolo_rocm.system.host import available_cores

log = logging.getLogger(__name__)

GPU_DEVICES = ("rocm", "torch")
_HOW_RAY_COUNTS_GPUS = (
    "A cluster that you start finds AMD GPUs only on nodes with the amdsmi Python package: "
    "restart the others with `ray start --num-gpus N`."
)
_CORES_PER_DETECTOR = (4, 3, 2, 1)
_LOCAL = "local"
_OWN_HOME = "YOLO_ROCM_OWN_HOME"
_CONNECT_SECONDS = 10
_VISIBILITY = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Placement:
    detectors: int
    cores: int
    gpus: int
    """`cores` and `gpus` are per detector."""


def device_kind(device: str) -> str:
    kind, _, which = device.partition(":")
    if kind == "vulkan":
        raise SettingError(
            "Ray cannot assign GPUs to --device vulkan.", "Use rocm or torch, or drop --ray."
        )
    if which not in ("", "all"):
        raise SettingError(
            f"Ray assigns the GPUs, so it cannot take --device {device}.",
            f"Give --device {kind}, and choose GPUs with HIP_VISIBLE_DEVICES when Ray starts.",
        )
    return kind


def prepare(address: str) -> str:
    """Returns the address to use. Call it before importing Ray, which reads its variables once."""
    if not all(map(find_spec, ("ray", "pyarrow", "pandas"))):
        install = pip_command("install", ".[ray]")
        raise YoloRocmError("--ray needs Ray Data.", f"In the clone of yolo-rocm, run `{install}`.")
    address = address or os.environ.get("RAY_ADDRESS") or _LOCAL
    if "://" in address:
        raise SettingError(
            f'Ray Data cannot run through "{redact(address)}".',
            "Run this on a node of the cluster with --ray auto, or through `ray job submit`.",
        )
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == _LOCAL:
        # Despite its name, this keeps Ray to loopback on every system.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        if (visible := os.environ.get("ROCR_VISIBLE_DEVICES")) is not None:
            # Slurm sets only this one, which Ray refuses. HIP counts within what it leaves.
            count = len([gpu for gpu in visible.split(",") if gpu])
            os.environ.setdefault("HIP_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    return address


@contextmanager
def connected(address: str, kind: str = "cpu") -> Iterator[None]:
    """`kind` is the device that the work will ask for."""
    with redirect_stdout(sys.stderr):
        import ray
        import ray.data

        try:
            _join(address, kind)
            yield
        finally:
            ray.shutdown()


def place(kind: str, nodes: Sequence[Mapping[str, float]]) -> Placement:
    """`nodes` holds each node's Ray resources."""
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    with_gpus = [(cores, gpus) for cores, gpus in sizes if gpus]
    if with_gpus and kind in ("auto", *GPU_DEVICES):
        share = min(cores // gpus for cores, gpus in with_gpus)
        return Placement(sum(gpus for _, gpus in with_gpus), share, 1)
    if kind in GPU_DEVICES:
        raise DeviceError(
            f"Ray reports no GPU for --device {kind}.",
            f"{_HOW_RAY_COUNTS_GPUS} Or use --device cpu.",
        )
    options = [
        Placement(sum(cores // share for cores, _ in sizes), share, 0)
        for share in _CORES_PER_DETECTOR
    ]
    best = max(options, key=lambda option: option.detectors * option.cores)
    if not best.detectors:
        raise DeviceError("Ray reports no CPU to work on.", "Add a worker node, and run again.")
    return best


@contextmanager
def starting_offline() -> Iterator[None]:
    """For starting a head node that contacts nobody. Its workers must call `adopt_environment`.

    Even with statistics off, Ray asks the clouds' metadata addresses where it runs, unless its home
    folder holds a cluster's configuration. It has no setting for this.
    """
    home = state_folder().absolute() / "ray-home"
    hold(home)
    write_file(home / "ray_bootstrap_config.yaml", b"{}\n")
    os.environ["PYTHONUSERBASE"] = site.getuserbase()  # By default it follows HOME.
    os.environ[_OWN_HOME], os.environ["HOME"] = os.path.expanduser("~"), str(home)  # noqa: PTH111
    try:
        yield
    finally:
        adopt_environment({})


def adopt_environment(variables: Mapping[str, str]) -> None:
    """In a worker: takes the driver's variables, and the user's own home folder again."""
    os.environ.update(variables)
    if _OWN_HOME in os.environ:
        os.environ["HOME"] = os.environ.pop(_OWN_HOME)


def offer_amd_gpus(kind: str, root: Path = ROOT) -> int | None:
    """Makes only the usable GPUs visible, and counts them. None leaves the counting to Ray."""
    indexes = _usable_indexes(kind, root)
    if not indexes:
        return None
    names = [visible_name(index, os.environ) for index in indexes]
    # Ray takes each worker's GPU from HIP's variable if it has amdsmi, and otherwise from CUDA's.
    os.environ.update(dict.fromkeys(_VISIBILITY, ",".join(names)))
    return len(names)


def _join(address: str, kind: str) -> None:
    import ray

    own = {}
    if address == _LOCAL:
        gpus = offer_amd_gpus(kind)
        own = {"include_dashboard": False, "num_cpus": available_cores(), "num_gpus": gpus}
    try:
        host, _, port = address.rpartition(":")
        if host:  # Ray itself would keep trying for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        with starting_offline() if address == _LOCAL else nullcontext():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        action = "start Ray" if address == _LOCAL else f'join Ray at "{address}"'
        raise DeviceError(
            f"Cannot {action}: {reason(error)}.",
            "`ray status` shows whether a cluster is up. --ray local starts a private one.",
        ) from error
    if address != _LOCAL and kind == "auto" and not ray.cluster_resources().get("GPU"):
        log.info("If this cluster has GPUs, they are not counted. %s", _HOW_RAY_COUNTS_GPUS)
    # Ray Data has no other way yet to limit a task's retries.
    warnings.filterwarnings("ignore", message="`ray_remote_args` is deprecated")
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":  # Its log file still gets everything.
            handler.setLevel(logging.CRITICAL)


def _usable_indexes(kind: str, root: Path) -> list[int]:
    if kind == "rocm" or (kind == "torch" and torch_install()):
        return [int(name.partition(":")[2]) for name in named_devices(f"{kind}:all", root)]
    if kind != "auto" or not listed_gpus(root):
        return []
    if access(root / "dev/kfd") == "open":
        for install in filter(None, [migraphx_install(root), torch_install()]):
            if choices := usable(install, os.environ, root):
                return [choice.index for choice in choices]
    log.info("Ray gets no AMD GPU, as ROCm cannot use one here. `yolo-rocm doctor` says why.")
    return []
