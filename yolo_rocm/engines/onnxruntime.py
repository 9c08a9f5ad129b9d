"""ONNX Runtime on the CPU: the engine that works everywhere."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from yolo_rocm.engines.session import Engine, Graph, as_device_error
from yolo_rocm.engines.verdicts import cpu_model
from yolo_rocm.errors import DeviceError, ModelError, reason
from yolo_rocm.system.cache import Facts
from yolo_rocm.system.host import available_cores
from yolo_rocm.types import Array

SAFE_WEIGHT = 64
"""The largest int8 weight that is safe on every CPU. Without VNNI, x86 adds pairs of uint8 x int8
products in 16 bits, which hold 2 x 255 x 64 and little more."""
_DTYPES = {"float": "float32", "double": "float64"}
_FATAL_ONLY = 4


class CpuSession:
    def __init__(self, loaded: Any, input_shape: tuple[int, ...]) -> None:
        self._session = loaded
        (tensor,) = self._session.get_inputs()
        element = tensor.type.removeprefix("tensor(").removesuffix(")")
        self.input: Array = np.zeros(input_shape, _DTYPES.get(element, element))
        self._feed = {tensor.name: self.input}

    def run(self) -> list[Array]:
        try:
            return list(self._session.run(None, self._feed))
        except Exception as error:
            raise DeviceError(
                f"ONNX Runtime failed on an input of {list(self.input.shape)}: {reason(error)}.",
                "Use the size that the model was exported at.",
            ) from error

    def close(self) -> None:
        self._session = None


class CpuEngine(Engine):
    def __init__(self, conserve_cpu: bool = False) -> None:
        super().__init__("cpu", "cpu (ONNX Runtime)", ("fp32", "fp16", "int8"))
        self.use_cores(available_cores())
        self._spin = not conserve_cpu
        self._loaded: WeakValueDictionary[str, Any] = WeakValueDictionary()

    def _open(self, graph: Graph, threads: int) -> CpuSession:
        if threads != 1:
            return CpuSession(_load(graph.path, threads, self._spin), graph.input_shape)
        # With no thread pool to contend for, sessions can share one copy of the weights.
        loaded = self._loaded.get(graph.digest) or _load(graph.path, threads, False)
        self._loaded[graph.digest] = loaded
        return CpuSession(loaded, graph.input_shape)

    def _fingerprint(self) -> Facts:
        return {"release": import_runtime().__version__, "cpu": cpu_model()}


def open_on_cpu(model: Path | bytes, input_shape: tuple[int, ...]) -> CpuSession:
    return CpuSession(_load(model, threads=0, spin=False), input_shape)


def as_function(model: Path) -> Callable[[Mapping[str, Array]], list[Array]]:
    """A small graph with several inputs of any size. It runs on the calling thread."""
    loaded = _load(model, threads=1, spin=False)

    def run(inputs: Mapping[str, Array]) -> list[Array]:
        with as_device_error("ONNX Runtime failed", "Try a smaller --imgsz.", Exception):
            return list(loaded.run(None, inputs))

    return run


def import_runtime() -> Any:
    # The official wheels send usage data to Microsoft unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    return onnxruntime


def session_options(threads: int) -> Any:
    options = import_runtime().SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # Failures reach us as exceptions.
    options.intra_op_num_threads = threads
    return options


def _load(model: Path | bytes, threads: int, spin: bool) -> Any:
    runtime, options = import_runtime(), session_options(threads or available_cores())
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    try:
        return runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        raise ModelError(
            f"ONNX Runtime cannot load the model: {reason(error)}.",
            "Export it again, or upgrade onnxruntime if its opset is newer.",
        ) from error
