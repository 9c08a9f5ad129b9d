"""A loaded MIGraphX program."""

import os
import threading
from contextlib import ExitStack
from ctypes import c_char_p
from pathlib import Path

from yolo_rocm.backends.migraphx.library import Layout, migraphx
from yolo_rocm.errors import DeviceError, ModelError

_one_load_at_a_time = threading.Lock()


class Program:
    """It has one scratch buffer and no lock, so each session loads its own."""

    def __init__(self, stack: ExitStack, path: Path) -> None:
        self._library = library = migraphx()
        self._stack = stack
        options = library.own(stack, "file_options")
        try:
            with _one_load_at_a_time:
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
        call = ("program_run", self._handle, self._arguments)
        if stream is None:
            return self._library.own(stack, "arguments", *call)
        return self._library.own(
            stack, "arguments", "program_run_async", *call[1:], stream, b"ihipStream_t"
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
