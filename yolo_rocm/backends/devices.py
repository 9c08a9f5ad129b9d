"""Turns `--device` into an engine."""

import re

from yolo_rocm.backends.migraphx.engine import MigraphxEngine
from yolo_rocm.backends.onnxruntime import CpuEngine
from yolo_rocm.backends.session import Engine
from yolo_rocm.errors import SettingError

_DEVICE = re.compile(r"auto|cpu|ref|rocm(:[0-9]{1,4})?")


def check_device(name: str) -> None:
    if not _DEVICE.fullmatch(name):
        raise SettingError(f'There is no device "{name}".', "Use auto, cpu, rocm, rocm:N or ref.")


def open_engine(name: str, conserve_cpu: bool) -> Engine:
    """The named device or an error, never another device."""
    return CpuEngine(conserve_cpu) if name == "cpu" else open_migraphx(name, conserve_cpu)


def open_migraphx(name: str, conserve_cpu: bool) -> MigraphxEngine:
    gpu_index = None if name == "ref" else int(name.partition(":")[2] or 0)
    return MigraphxEngine(gpu_index, conserve_cpu)
