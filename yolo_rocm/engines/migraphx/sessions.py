"""Loads a MIGraphX program and runs it, on a HIP stream or with host pointers."""

import os
import threading
from contextlib import ExitStack, suppress
from ctypes import c_char_p
from pathlib import Path

import numpy as np

from yolo_rocm.engines.migraphx.hip import DEVICE_TO_HOST, HOST_TO_DEVICE, HipDevice
from yolo_rocm.engines.migraphx.library import Layout, migraphx
from yolo_rocm.engines.session import Session
from yolo_rocm.errors import DeviceError, ModelError
from yolo_rocm.types import Array

_load_lock = threading.Lock()


def open_session(path: Path, device: HipDevice | None) -> Session:
    with ExitStack() as stack:
        if device is not None:
            device.select()  # Loading puts the weights on the current device.
        program = _Program(stack, path)
        if device is None or program.takes_host_pointers:
            return _HostSession(stack, program, device)
        return _StreamSession(stack, program, device)


class _Program:
    """It has one scratch buffer and no lock, so each session loads its own."""

    def __init__(self, stack: ExitStack, path: Path) -> None:
        self._library = library = migraphx()
        self._stack = stack
        options = library.own(stack, "file_options")
        try:
            with _load_lock:
                self._handle = library.own(stack, "program", "load", os.fsencode(path), options)
        except DeviceError as error:
            raise DeviceError(
                f'MIGraphX cannot load "{path}", for the reason that it printed above.',
                "Check the GPU's free memory, `dmesg` and HSA_OVERRIDE_GFX_VERSION.",
            ) from error
        self._shapes = self._parameter_shapes()
        self._arguments = library.own(stack, "program_parameters")

        inputs = [name for name in self._shapes if "#output_" not in name and name != "scratch"]
        if len(inputs) != 1:
            raise ModelError(
                f'Unsupported model: "{path}" has {len(inputs)} inputs.',
                "Use a detection model that takes one image.",
            )
        self.input_name = inputs[0]
        self.parameters = {name: library.layout(shape) for name, shape in self._shapes.items()}

    @property
    def takes_host_pointers(self) -> bool:
        """True on the ref target, and when compiled with `offload_copy`."""
        return not any("#output_" in name for name in self.parameters)

    def bind(self, name: str, address: int) -> None:
        argument = self._library.own(self._stack, "argument", "", self._shapes[name], address)
        self._library.call("program_parameters_add", self._arguments, name.encode(), argument)

    def run(self, stack: ExitStack, stream: int | None = None) -> int:
        """Returns the results, which `stack` destroys. With a stream, it does not wait."""
        library, program, arguments = self._library, self._handle, self._arguments
        if stream is None:
            return library.own(stack, "arguments", "program_run", program, arguments)
        return library.own(
            stack, "arguments", "program_run_async", program, arguments, stream, b"ihipStream_t"
        )

    def addresses(self, results: int) -> list[int]:
        return [self._library.get("argument_buffer", item) for item in self._each(results)]

    def layouts(self, results: int) -> list[Layout]:
        """From real results, because an output can be strided or a view into a parameter."""
        shapes = [self._library.get("argument_shape", item) for item in self._each(results)]
        return [self._library.layout(shape) for shape in shapes]

    def _each(self, results: int) -> list[int]:
        count = self._library.count("arguments_size", results)
        return [self._library.get("arguments_get", results, index) for index in range(count)]

    def _parameter_shapes(self) -> dict[str, int]:
        library, kind = self._library, "program_parameter_shapes"
        shapes = library.own(self._stack, kind, "program_get_parameter_shapes", self._handle)
        names = (c_char_p * library.count(f"{kind}_size", shapes))()
        library.call(f"{kind}_names", names, shapes)
        return {n.decode(): library.get(f"{kind}_get", shapes, n) for n in filter(None, names)}


class _StreamSession:
    """Pinned and device buffers made once, and every frame queued on a stream of our own."""

    def __init__(self, stack: ExitStack, program: _Program, device: HipDevice) -> None:
        self._program = program
        self._device = device
        self._stream = device.create_stream(stack)
        for name, layout in program.parameters.items():
            address = device.allocate(stack, layout.span_bytes)
            program.bind(name, address)
            if name == program.input_name:
                pinned = device.allocate_pinned(stack, layout.span_bytes)
                self._upload = (address, pinned, layout.span_bytes, HOST_TO_DEVICE, self._stream)
                self.input = layout.view(pinned)
                self.input[...] = 0
        self._downloads: list[tuple[int, int]] = []
        """The address and size of each output's pinned buffer."""
        self._outputs: list[Array] = []
        self._resources = stack.pop_all()

    def run(self) -> list[Array]:
        self._device.select()
        with ExitStack() as stack:
            self._device.copy_async(*self._upload)
            results = self._program.run(stack, self._stream)
            if not self._outputs:
                self._allocate_outputs(results)
            addresses = self._program.addresses(results)
            for address, (pinned, size) in zip(addresses, self._downloads, strict=True):
                self._device.copy_async(pinned, address, size, DEVICE_TO_HOST, self._stream)
            self._device.synchronize(self._stream)
        return self._outputs

    def close(self) -> None:
        with self._resources, suppress(DeviceError):
            self._device.select()
            self._device.synchronize(self._stream)  # An interrupted run may still be in flight.

    def _allocate_outputs(self, results: int) -> None:
        """In the first run, as only its results show how the outputs lie in memory."""
        layouts = self._program.layouts(results)
        pinned = [self._device.allocate_pinned(self._resources, x.span_bytes) for x in layouts]
        self._downloads = [(at, x.span_bytes) for at, x in zip(pinned, layouts, strict=True)]
        self._outputs = [x.view(at) for at, x in zip(pinned, layouts, strict=True)]


class _HostSession:
    """For programs that take host pointers: the ref target, and `offload_copy` files."""

    def __init__(self, stack: ExitStack, program: _Program, device: HipDevice | None) -> None:
        self._program = program
        self._device = device
        layout = program.parameters[program.input_name]
        memory = np.zeros(layout.span_bytes, np.uint8)
        strides = [stride * layout.dtype.itemsize for stride in layout.strides]
        self.input: Array = np.ndarray(layout.lengths, layout.dtype, memory, strides=strides)
        program.bind(program.input_name, memory.ctypes.data)
        self._results = stack.enter_context(ExitStack())
        self._resources = stack.pop_all()

    def run(self) -> list[Array]:
        if self._device is not None:
            self._device.select()
        self._results.close()
        results = self._program.run(self._results)
        places = zip(self._program.layouts(results), self._program.addresses(results), strict=True)
        return [layout.view(address) for layout, address in places]

    def close(self) -> None:
        self._resources.close()
