"""Checks as much of MIGraphX and ROCm as works without a GPU, for the image's build."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

from yolo_rocm.engines.migraphx.hip import device_count
from yolo_rocm.engines.migraphx.library import migraphx
from yolo_rocm.engines.migraphx.locate import loaded_libraries
from yolo_rocm.engines.rocm import migraphx_install
from yolo_rocm.errors import DeviceError

_LIBRARIES = r"lib(migraphx_gpu|amdhip64|hsa-runtime64|MIOpen|rocblas|hiprtc|amd_comgr)\.so"
_KERNEL = b'extern "C" __global__ void probe(float* x) { x[threadIdx.x] = expf(x[0]); }'
_REINSTALL = "Install ROCm and MIGraphX of one release, with the device wheel for this target."


def check_rocm(targets: Sequence[str]) -> list[Path]:
    """The libraries that loaded. Raises unless they can compile for each of these gfx targets.

    MIGraphX's C library links none of ROCm. Its GPU target links HIP and MIOpen, and is opened
    later. HIP opens its compiler later still.
    """
    device_count()  # Loads the GPU target and starts HIP. Finding no GPU is not an error.
    with ExitStack() as stack:
        migraphx().own(stack, "target", "", b"gpu")
    gpu_target = ctypes.CDLL(str(loaded_libraries(r"libmigraphx_gpu\.so")[0]))
    install = migraphx_install()
    for gfx in targets:
        if install and install.has_kernels(gfx) is False:
            raise DeviceError(f"This ROCm has no kernels for {gfx}.", _REINSTALL)
        if cause := _compile_failure(gpu_target, gfx):
            raise DeviceError(f"HIP cannot compile a kernel for {gfx}: {cause}.", _REINSTALL)
    return loaded_libraries(_LIBRARIES)


def _compile_failure(hiprtc: ctypes.CDLL, gfx: str) -> str | None:
    hiprtc.hiprtcGetErrorString.restype = c_char_p
    program, size = c_void_p(), c_size_t()
    if status := hiprtc.hiprtcCreateProgram(byref(program), _KERNEL, b"probe.cpp", 0, None, None):
        return str(hiprtc.hiprtcGetErrorString(status).decode())
    try:
        options = (c_char_p * 1)(f"--offload-arch={gfx}".encode())
        if not (status := hiprtc.hiprtcCompileProgram(program, len(options), options)):
            return None
        hiprtc.hiprtcGetProgramLogSize(program, byref(size))
        log = ctypes.create_string_buffer(size.value + 1)
        hiprtc.hiprtcGetProgramLog(program, log)
        text: bytes = log.value.strip() or hiprtc.hiprtcGetErrorString(status)
        return text.decode(errors="replace").splitlines()[0].rstrip(".")
    finally:
        hiprtc.hiprtcDestroyProgram(byref(program))
