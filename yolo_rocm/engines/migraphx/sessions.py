"""Loads a MIGraphX program and runs it, on a HIP stream or with host pointers."""

import os
import threading
from contextlib import ExitStack, suppress
from ctypes import c_char_p, memset
from pathlib import Path

import numpy as np

from yolo_rocm.engines.locks import ReadWriteLock
from yolo_rocm.engines.migraphx import replay
from yolo_rocm.engines.migraphx.hip import DEVICE_TO_HOST, HOST_TO_DEVICE, HipDevice
from yolo_rocm.engines.migraphx.library import Layout, migraphx
from yolo_rocm.engines.session import HipGraph, Session
from yolo_rocm.errors import DeviceError, ModelError
from yolo_rocm.types import Array

# While any stream is being captured, HIP fails blocking copies and waits on every thread. So a
# capture holds both locks, and overlaps with no load, run or close.
_load_lock = threading.Lock()
capture_lock = ReadWriteLock()
_POISON = 0xFF
"""As a float, NaN."""


def open_session(path: Path, device: HipDevice | None, graph_pays: bool = True) -> Session:
    """On a GPU, it replays a HIP graph if that can be trusted."""
    reason = device and replay.obstacle(device.runtime_release(), graph_pays)
    session = _load(path, device)
    if not isinstance(session, _StreamSession):
        return session
    if reason is None and (reason := session.try_graph()):
        # A failed capture can leave MIGraphX's own stream capturing, so all of it is made anew.
        session = _load(path, device)
    session.hip_graph = HipGraph(not reason, reason or "it matches the uncaptured run bit for bit")
    return session


def _load(path: Path, device: HipDevice | None) -> "_StreamSession | _HostSession":
    with _load_lock, ExitStack() as stack:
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

    hip_graph: HipGraph | None = None

    def __init__(self, stack: ExitStack, program: _Program, device: HipDevice) -> None:
        self._program = program
        self._device = device
        self._stream = device.create_stream(stack)
        self._graph: int | None = None
        self._written: list[tuple[int, int]] = []
        """The address and size of each device buffer but the input."""
        for name, layout in program.parameters.items():
            address = device.allocate(stack, layout.span_bytes)
            program.bind(name, address)
            if name == program.input_name:
                pinned = device.allocate_pinned(stack, layout.span_bytes)
                self._upload = (address, pinned, layout.span_bytes, HOST_TO_DEVICE, self._stream)
                self.input = layout.view(pinned)
                self.input[...] = 0
            else:
                self._written.append((address, layout.span_bytes))
        self._downloads: list[tuple[int, int]] = []
        """The address and size of each output's pinned buffer."""
        self._outputs: list[Array] = []
        self._resources = stack.pop_all()

    def run(self) -> list[Array]:
        return self._run(self._graph)

    def close(self) -> None:
        with capture_lock.shared():
            self._free()

    def try_graph(self) -> str | None:
        """Replays a graph from now on. Or closes the session, and returns why it cannot."""
        with ExitStack() as on_failure:
            on_failure.callback(self._device.clear_error)
            on_failure.callback(self.close)
            self.run()  # The libraries load kernels at first use, which a capture forbids.
            if (graph := self._capture()) is None:
                return "this program could not be captured"
            try:
                reason = replay.mismatch(self.input, self.run, lambda: self._run_poisoned(graph))
            except DeviceError as error:
                return f"its replay failed: {error.message.rstrip('.')}"
            if reason is None:
                self._graph, self.input[...] = graph, 0
                on_failure.pop_all()
            return reason

    def _capture(self) -> int | None:
        with _load_lock, capture_lock.exclusive():
            try:
                return self._device.capture(self._resources, self._stream, self._enqueue)
            except DeviceError:
                self._free()  # Under the locks, since a stream may still be capturing.
                return None

    def _run_poisoned(self, graph: int) -> list[Array]:
        """So that an output which the graph never writes cannot be right by chance."""
        with capture_lock.shared():
            for address, size in self._written:
                self._device.fill_async(address, _POISON, size, self._stream)
        for pinned, size in self._downloads:
            memset(pinned, _POISON, size)
        return self._run(graph)

    def _run(self, graph: int | None) -> list[Array]:
        with capture_lock.shared():
            self._device.select()
            if graph is None:
                self._enqueue()
            else:
                self._device.launch(graph, self._stream)
            self._device.synchronize(self._stream)
        return self._outputs

    def _enqueue(self) -> None:
        with ExitStack() as stack:  # The results only point into buffers that outlive them.
            self._device.copy_async(*self._upload)
            results = self._program.run(stack, self._stream)
            if not self._outputs:
                self._allocate_outputs(results)
            addresses = self._program.addresses(results)
            for address, (pinned, size) in zip(addresses, self._downloads, strict=True):
                self._device.copy_async(pinned, address, size, DEVICE_TO_HOST, self._stream)

    def _free(self) -> None:
        with self._resources, suppress(DeviceError):
            if stream := self._stream:
                self._stream = 0
                self._device.select()
                self._device.synchronize(stream)  # An interrupted run may still be in flight.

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
        self.hip_graph = device and HipGraph(False, "the program was compiled with offload copy")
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
        with capture_lock.shared():
            results = self._program.run(self._results)
        places = zip(self._program.layouts(results), self._program.addresses(results), strict=True)
        return [layout.view(address) for layout, address in places]

    def close(self) -> None:
        with capture_lock.shared():
            self._resources.close()
