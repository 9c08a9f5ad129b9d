"""The process that compiles one graph. It takes its job as a JSON line on stdin."""

import json
import os
import resource
import signal
import sys
import threading
from contextlib import ExitStack
from ctypes import c_size_t

from yolo_rocm.engines.migraphx.hip import HipDevice
from yolo_rocm.engines.migraphx.library import migraphx
from yolo_rocm.errors import YoloRocmError


def compile_onnx(
    onnx: str,
    input_name: str,
    input_shape: list[int],
    on_gpu: bool,
    output: str,
    exhaustive: bool,
) -> None:
    library = migraphx()
    if on_gpu:
        HipDevice(0, conserve_cpu=True)  # The parent tells a hang by the idle CPU.
    with ExitStack() as stack:
        parsing = library.own(stack, "onnx_options")
        lengths = (c_size_t * len(input_shape))(*input_shape)
        pin = "onnx_options_set_input_parameter_shape"
        library.call(pin, parsing, input_name.encode(), lengths, len(lengths))
        program = library.own(stack, "program", "parse_onnx", os.fsencode(onnx), parsing)

        target = library.own(stack, "target", "", b"gpu" if on_gpu else b"ref")
        options = library.own(stack, "compile_options")
        library.call("compile_options_set_offload_copy", options, False)
        library.call("compile_options_set_exhaustive_tune_flag", options, exhaustive)
        library.call("program_compile", program, target, options)
        library.call("save", program, os.fsencode(output), library.own(stack, "file_options"))


def _die_with_parent() -> None:
    """The parent holds stdin open for as long as it lives, even if it is killed outright."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_die_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # An abort would dump gigabytes.
    try:
        compile_onnx(**job)
    except YoloRocmError as error:
        sys.exit(error.message)
