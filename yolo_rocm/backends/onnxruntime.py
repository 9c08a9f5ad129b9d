"""ONNX Runtime on the CPU: the engine that works everywhere."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from yolo_rocm.backends.cores import available_cores
from yolo_rocm.backends.session import Graph
from yolo_rocm.errors import DeviceError, ModelError, reason
from yolo_rocm.types import Array

_DTYPES = {"float": "float32", "double": "float64"}
_FATAL_ONLY = 4


class CpuEngine:
    description = "cpu (ONNX Runtime)"
    default_precision = "fp32"

    def __init__(self, conserve_cpu: bool = False) -> None:
        self._conserve_cpu = conserve_cpu

    def open(self, graph: Graph) -> "CpuSession":
        return CpuSession(graph.path, graph.input_shape, spin=not self._conserve_cpu)


class CpuSession:
    def __init__(self, model: Path | bytes, input_shape: tuple[int, ...], spin: bool = False):
        runtime = _import_runtime()
        options = runtime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # Failures reach us as exceptions.
        options.intra_op_num_threads = available_cores()
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
        try:
            self._session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions share no other base.
            raise ModelError(
                f"ONNX Runtime cannot load the model: {reason(error)}.",
                "Export it again, or upgrade onnxruntime if its opset is newer.",
            ) from error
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


def _import_runtime() -> Any:
    # The official wheels send usage data to Microsoft unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    return onnxruntime
