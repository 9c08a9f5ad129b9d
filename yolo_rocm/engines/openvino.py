"""OpenVINO on the CPU: faster than ONNX Runtime in int8, and where the CPU has bf16."""

import logging
import os
import sys
from functools import partial
from typing import Any

import numpy as np

from yolo_rocm.engines.onnxruntime import SAFE_WEIGHT
from yolo_rocm.engines.session import Engine, Graph, Session, as_device_error
from yolo_rocm.engines.verdicts import cpu_model, variables
from yolo_rocm.errors import DeviceError, pip_command, reason
from yolo_rocm.system.cache import Facts
from yolo_rocm.system.host import available_cores
from yolo_rocm.types import Array

log = logging.getLogger(__name__)

_TELEMETRY = "openvino_telemetry"
_UNSIGNED_OFFSET = 128
_BEFORE_VNNI = ("SSE41", "AVX", "AVX2", "AVX512_CORE")
"""Values of ONEDNN_MAX_CPU_ISA, which caps the instructions that OpenVINO uses."""
_as_device_error = partial(as_device_error, "OpenVINO failed", "Use --device cpu.", RuntimeError)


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

    def _open(self, graph: Graph, threads: int) -> Session:
        threads = threads or self.cores
        key = (graph.digest, graph.input_shape, graph.precision, threads)
        with _as_device_error():
            if key not in self._compiled:  # Sessions share the weights, and each gets a stream.
                model = self._core.read_model(graph.path)
                model.reshape(list(graph.input_shape))
                if graph.precision == "int8":
                    _make_activations_unsigned(model)
                    if _int8_sums_saturate():
                        _widen_weights(model)
                settings = {
                    "INFERENCE_PRECISION_HINT": "bf16" if graph.precision == "bf16" else "f32",
                    "NUM_STREAMS": self.cores // threads,
                    "INFERENCE_NUM_THREADS": self.cores // threads * threads,
                    "ENABLE_HYPER_THREADING": True,
                    "ENABLE_CPU_PINNING": False,  # Our decoding threads share these cores.
                }
                self._compiled[key] = self._core.compile_model(model, "CPU", settings)
            return _OpenVinoSession(self._compiled[key].create_infer_request())

    def _fingerprint(self) -> Facts:
        return {
            "release": _import_openvino().get_version(),
            "cpu": cpu_model(),
            "environment": variables("OV_|ONEDNN_|DNNL_"),
        }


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


def _int8_sums_saturate() -> bool:
    """Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which they can exceed."""
    flags = set(cpu_model().split())
    has_vnni = bool(flags & {"avx_vnni", "avx512_vnni"})
    is_capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in _BEFORE_VNNI
    return "sse2" in flags and (is_capped or not has_vnni)


def _widen_weights(model: Any) -> None:
    """If any weight can overflow a sum, keeps OpenVINO from using its int8 kernels."""
    from openvino import Type, opset13

    weights = [
        (widening, source.get_data())
        for widening in model.get_ordered_ops()
        if widening.get_type_name() == "Convert"
        and widening.get_input_element_type(0) in (Type.i8, Type.u8)
        and (source := widening.input_value(0).get_node()).get_type_name() == "Constant"
    ]
    # A single value is an activation's zero point.
    if all(np.abs(v.astype(int)).max() <= SAFE_WEIGHT for _, v in weights if v.size > 1):
        return
    log.warning(
        "This CPU has no VNNI, without which this graph's int8 sums overflow, so OpenVINO computes "
        "it in fp32. An fp32 model with --precision int8 does not overflow."
    )
    for widening, values in weights:
        wide = values.astype(widening.get_element_type().to_dtype())
        widening.output(0).replace(opset13.constant(wide).output(0))


def _make_activations_unsigned(model: Any) -> None:
    """Shifts int8 activations and their zero points to uint8, which keeps every value.

    When a Concat's output is quantised to int8, OpenVINO rounds the dequantised values to whole
    numbers. It gets uint8 right.
    """
    from openvino import Type, opset13

    # QuantizeLinear is read as FakeQuantize and Convert. DequantizeLinear is Convert, Subtract
    # if there is a zero point, and Multiply.
    for widening in model.get_ordered_ops():
        if widening.get_type_name() != "Convert" or widening.get_input_element_type(0) != Type.i8:
            continue
        narrowing = widening.input_value(0).get_node()
        if narrowing.get_type_name() != "Convert":
            continue
        quantiser = narrowing.input_value(0).get_node()
        if quantiser.get_type_name() != "FakeQuantize":
            continue
        data, low, high = quantiser.input_values()[:3]
        limits = (opset13.constant(limit, data.get_element_type()) for limit in (0, 255))
        steps = opset13.convert(opset13.fake_quantize(data, low, high, *limits, 256), Type.u8)
        element = widening.get_element_type()
        zero = opset13.convert(opset13.constant(np.uint8(_UNSIGNED_OFFSET)), element)
        widening.output(0).replace(
            opset13.subtract(opset13.convert(steps, element), zero).output(0)
        )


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
