"""MIGraphX's C library and its signatures, with statuses turned into errors."""

import ctypes
import functools
from contextlib import ExitStack
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolo_rocm.engines.migraphx.locate import load_migraphx
from yolo_rocm.errors import DeviceError, ModelError
from yolo_rocm.types import Array

_handle = c_void_p
_out_handle = POINTER(c_void_p)
_sizes = POINTER(c_size_t)

_SIGNATURES: dict[str, list[Any]] = {
    "shape_create_scalar": [_out_handle, c_int],
    "shape_bytes": [_sizes, _handle],
    "shape_type": [POINTER(c_int), _handle],
    "shape_lengths": [POINTER(_sizes), _sizes, _handle],
    "shape_strides": [POINTER(_sizes), _sizes, _handle],
    "shape_destroy": [_handle],
    "argument_create": [_out_handle, _handle, c_void_p],
    "argument_shape": [_out_handle, _handle],
    "argument_buffer": [_out_handle, _handle],
    "argument_destroy": [_handle],
    "arguments_size": [_sizes, _handle],
    "arguments_get": [_out_handle, _handle, c_size_t],
    "arguments_destroy": [_handle],
    "target_create": [_out_handle, c_char_p],
    "target_destroy": [_handle],
    "onnx_options_create": [_out_handle],
    "onnx_options_set_input_parameter_shape": [_handle, c_char_p, _sizes, c_size_t],
    "onnx_options_destroy": [_handle],
    "parse_onnx": [_out_handle, c_char_p, _handle],
    "compile_options_create": [_out_handle],
    "compile_options_set_offload_copy": [_handle, c_bool],
    "compile_options_set_exhaustive_tune_flag": [_handle, c_bool],
    "compile_options_destroy": [_handle],
    "file_options_create": [_out_handle],
    "file_options_destroy": [_handle],
    "load": [_out_handle, c_char_p, _handle],
    "save": [_handle, c_char_p, _handle],
    "program_create": [_out_handle],
    "program_compile": [_handle, _handle, _handle],
    "program_get_parameter_shapes": [_out_handle, _handle],
    "program_run": [_out_handle, _handle, _handle],
    "program_run_async": [_out_handle, _handle, _handle, c_void_p, c_char_p],
    "program_destroy": [_handle],
    "program_parameter_shapes_size": [_sizes, _handle],
    "program_parameter_shapes_names": [POINTER(c_char_p), _handle],
    "program_parameter_shapes_get": [_out_handle, _handle, c_char_p],
    "program_parameter_shapes_destroy": [_handle],
    "program_parameters_create": [_out_handle],
    "program_parameters_add": [_handle, c_char_p, _handle],
    "program_parameters_destroy": [_handle],
}

HIP_SIGNATURES: dict[str, list[Any]] = {
    "hipSetDevice": [c_int],
    "hipSetDeviceFlags": [c_uint],
    "hipMalloc": [_out_handle, c_size_t],
    "hipFree": [c_void_p],
    "hipHostMalloc": [_out_handle, c_size_t, c_uint],
    "hipHostFree": [c_void_p],
    "hipMemcpyAsync": [c_void_p, c_void_p, c_size_t, c_int, _handle],
    "hipStreamCreateWithFlags": [_out_handle, c_uint],
    "hipStreamSynchronize": [_handle],
    "hipStreamDestroy": [_handle],
    "hipRuntimeGetVersion": [POINTER(c_int)],
    "hipGetLastError": [],
    "hipMemsetAsync": [c_void_p, c_int, c_size_t, _handle],
    "hipStreamBeginCapture": [_handle, c_int],
    "hipStreamEndCapture": [_handle, _out_handle],
    "hipGraphDestroy": [_handle],
    "hipGraphInstantiateWithFlags": [_out_handle, _handle, c_ulonglong],
    "hipGraphLaunch": [_handle, _handle],
    "hipGraphExecDestroy": [_handle],
}

_DTYPES_BY_OFFSET = {
    -2: "bool", -1: "float16", 0: "float32", 1: "float64", 2: "uint8", 3: "int8", 4: "uint16",
    5: "int16", 6: "int32", 7: "int64", 8: "uint32", 9: "uint64", 13: "bfloat16",
}  # fmt: skip
"""Keyed by the dtype's code minus that of float32, which moved from 3 to 4 in ROCm 7.1."""


@dataclass(frozen=True)
class Layout:
    """How a tensor lies in memory. Strides count elements, and need not be in C order."""

    dtype: np.dtype
    lengths: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span_bytes(self) -> int:
        last = sum((n - 1) * stride for n, stride in zip(self.lengths, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize

    def view(self, address: int) -> Array:
        memory = (ctypes.c_char * self.span_bytes).from_address(address)
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.lengths, self.dtype, memoryview(memory), strides=strides)


class Library:
    def __init__(self, cdll: ctypes.CDLL) -> None:
        self._functions = {}
        for name, argument_types in _SIGNATURES.items():
            self._functions[name] = getattr(cdll, f"migraphx_{name}")
            self._functions[name].argtypes = argument_types
        # There is no version call, so ask how large a scalar of type 3 is.
        with ExitStack() as stack:
            scalar = self.own(stack, "shape", "shape_create_scalar", 3)
            self._float_code = 3 if self.count("shape_bytes", scalar) == 4 else 4

    def call(self, name: str, *arguments: Any) -> None:
        if self._functions[name](*arguments):
            raise DeviceError(
                f"MIGraphX failed in {name}.", "It printed the reason on stderr, above."
            )

    def get(self, name: str, *arguments: Any) -> int:
        """Calls a function that returns a pointer through its first parameter."""
        result = c_void_p()
        self.call(name, byref(result), *arguments)
        return result.value or 0

    def count(self, name: str, handle: int) -> int:
        result = c_size_t()
        self.call(name, byref(result), handle)
        return result.value

    def own(self, stack: ExitStack, kind: str, maker: str = "", *arguments: Any) -> int:
        """Makes an object that `stack` destroys."""
        handle = self.get(maker or f"{kind}_create", *arguments)
        stack.callback(self.call, f"{kind}_destroy", handle)
        return handle

    def layout(self, shape: int) -> Layout:
        code = c_int()
        self.call("shape_type", byref(code), shape)
        name = _DTYPES_BY_OFFSET.get(code.value - self._float_code)
        if name is None:
            raise ModelError(
                f"The program has an input or output of MIGraphX type {code.value}.",
                "Compile it with float inputs and outputs.",
            )
        if name == "bfloat16":
            import ml_dtypes  # noqa: F401 (teaches NumPy the name)
        return Layout(np.dtype(name), self._sizes("lengths", shape), self._sizes("strides", shape))

    def _sizes(self, what: str, shape: int) -> tuple[int, ...]:
        values, count = POINTER(c_size_t)(), c_size_t()
        self.call(f"shape_{what}", byref(values), byref(count), shape)
        return tuple(values[: count.value])


@functools.cache
def migraphx() -> Library:
    return Library(load_migraphx())
