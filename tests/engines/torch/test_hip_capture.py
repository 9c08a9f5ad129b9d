"""What the engine's choice of capture mode, and its recovery, assume of the real HIP runtime."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

import pytest

from yolo_rocm.engines.migraphx.locate import loaded_libraries

pytestmark = pytest.mark.migraphx
THREAD_LOCAL, RELAXED = 1, 2


@pytest.mark.parametrize(("mode", "survives"), [(THREAD_LOCAL, False), (RELAXED, True)])
def test_only_a_relaxed_capture_survives_what_miopen_does(emulator, mode, survives):
    """MIOpen polls a stream of its own and frees its scratch. A failure spoils only one stream."""
    (path,) = loaded_libraries("libamdhip64")
    hip, size = ctypes.CDLL(str(path)), c_size_t(64)
    ours, other, buffer, scratch, graph = (c_void_p() for _ in range(5))
    for stream, memory in ((ours, buffer), (other, scratch)):
        assert hip.hipStreamCreateWithFlags(byref(stream), 1) == 0
        assert hip.hipMalloc(byref(memory), size) == 0

    def works(stream):
        return not (hip.hipMemsetAsync(buffer, 0, size, stream) or hip.hipStreamSynchronize(stream))

    try:
        assert hip.hipStreamBeginCapture(ours, mode) == 0
        hip.hipMemsetAsync(buffer, 0, size, ours)
        hip.hipStreamQuery(other)
        hip.hipFree(scratch)
        assert (hip.hipStreamEndCapture(ours, byref(graph)) == 0) == survives
        assert (works(ours), works(other)) == (survives, True)
    finally:
        hip.hipGraphDestroy(graph)
        hip.hipStreamDestroy(ours)
        hip.hipStreamDestroy(other)
        hip.hipFree(buffer)
        hip.hipGetLastError()
