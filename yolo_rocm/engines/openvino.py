"""OpenVINO on the CPU: about twice as fast as ONNX Runtime where the CPU has bf16."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from yolo_rocm.engines.session import Engine, Graph, Session, available_cores
from yolo_rocm.errors import DeviceError, pip_command, reason
from yolo_rocm.types import Array

_TELEMETRY = "openvino_telemetry"


class OpenVinoEngine(Engine):
    def __init__(self) -> None:
        self._core = _import_openvino().Core()
        self._compiled: dict[tuple[object, ...], Any] = {}
        with _as_device_error():
            has_bf16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        precisions = ("fp32", "fp16", *["bf16"] * has_bf16, "int8")
        description = "openvino (OpenVINO on the CPU)"
        super().__init__("openvino", description, precisions, "bf16" if has_bf16 else "fp32")
        self.use_cores(available_cores())

    def open(self, graph: Graph, threads: int = 0) -> Session:
        threads = threads or self.cores
        key = (graph.digest, graph.input_shape, graph.precision, threads)
        with _as_device_error():
            if key not in self._compiled:  # Sessions share the weights, and each gets a stream.
                model = self._core.read_model(graph.path)
                model.reshape(list(graph.input_shape))
                settings = {
                    "INFERENCE_PRECISION_HINT": "bf16" if graph.precision == "bf16" else "f32",
                    "NUM_STREAMS": self.cores // threads,
                    "INFERENCE_NUM_THREADS": self.cores // threads * threads,
                    "ENABLE_HYPER_THREADING": True,
                    "ENABLE_CPU_PINNING": False,  # Our decoding threads share these cores.
                }
                self._compiled[key] = self._core.compile_model(model, "CPU", settings)
            return _OpenVinoSession(self._compiled[key].create_infer_request())


class _OpenVinoSession:
    def __init__(self, request: Any) -> None:
        self._request = request
        self.input: Array = request.get_input_tensor().data
        self.input[...] = 0

    def run(self) -> list[Array]:
        with _as_device_error():
            self._request.start_async()  # Only this form runs on a stream's own threads.
            self._request.wait()
        return [tensor.data for tensor in self._request.output_tensors]

    def close(self) -> None:
        self._request = None


def _import_openvino() -> Any:
    """Importing it sends usage data to Google Analytics, unless its telemetry package is absent."""
    modules: dict[str, Any] = sys.modules
    was_loaded = _TELEMETRY in modules
    modules.setdefault(_TELEMETRY, None)
    try:
        import openvino
    except ImportError as error:
        raise DeviceError(
            f"Cannot load OpenVINO: {reason(error)}.",
            f"Install it with: {pip_command('install', 'openvino')}",
        ) from error
    finally:
        if not was_loaded:
            del modules[_TELEMETRY]
    return openvino


@contextmanager
def _as_device_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise DeviceError(f"OpenVINO failed: {reason(error)}.", "Use --device cpu.") from error
