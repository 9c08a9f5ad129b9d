"""MIGraphX's C library, with statuses turned into errors."""

import ctypes
import functools
from contextlib import ExitStack
from ctypes import POINTER, byref, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolo_rocm.backends.migraphx import signatures
from yolo_rocm.backends.migraphx.locate import load_migraphx
from yolo_rocm.errors import DeviceError, ModelError
from yolo_rocm.types import Array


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
        for name, argument_types in signatures.MIGRAPHX.items():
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
        name = signatures.DTYPES_FROM_FLOAT.get(code.value - self._float_code)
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
