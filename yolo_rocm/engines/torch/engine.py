"""PyTorch on one GPU, or on the CPU if it was built for nothing else."""

import functools
import gc
import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from yolo_rocm.engines.locks import ReadWriteLock
from yolo_rocm.engines.migraphx.hip import no_gpu_hint
from yolo_rocm.engines.migraphx.replay import obstacle
from yolo_rocm.engines.session import Engine, Graph, HipGraph, Session, as_device_error
from yolo_rocm.engines.torch.program import Program
from yolo_rocm.engines.verdicts import cpu_model, variables
from yolo_rocm.engines.watchdog import WatchedSession, start_with_timeout
from yolo_rocm.errors import DeviceError, reason
from yolo_rocm.system.cache import Facts
from yolo_rocm.system.host import available_cores
from yolo_rocm.types import Array

log = logging.getLogger(__name__)

_PRECISIONS = ("fp32", "fp16", "bf16")
_WARM_UP_RUNS = 2
_INSTALL_GPU_BUILD = "Install its ROCm or CUDA build to use a GPU."
_KERNEL_VARIABLES = (
    "(PY)?TORCH_|ATEN_|ONEDNN_|DNNL_|MIOPEN_|ROCBLAS_|HIPBLASLT_|HSA_OVERRIDE_|CUDNN_|CUBLAS_"
    "|.*_VISIBLE_DEVICES|YOLO_ROCM_HIP_GRAPH"
)
_FAILURE_HINT = "Check the device's free memory, lower --batch, or use --device cpu."
_as_device_error = functools.partial(as_device_error, "PyTorch failed", _FAILURE_HINT, RuntimeError)


class TorchEngine(Engine):
    def __init__(
        self, index: int | None, conserve_cpu: bool = False, gpu_precision: str = "fp16"
    ) -> None:
        self._conserve_cpu = conserve_cpu
        self._index = None if index is None and not _platform() else index or 0
        if self._index is None:
            log.warning(
                "This PyTorch is a CPU-only build, so it uses no GPU. %s", _INSTALL_GPU_BUILD
            )
            # PyTorch counts the host's cores, whatever a container's limit.
            torch.set_num_threads(min(torch.get_num_threads(), available_cores()))
            super().__init__("torch", "torch (on the CPU: PyTorch's CPU-only build)", _PRECISIONS)
        else:
            name = start_with_timeout(functools.partial(_gpu_name, self._index))
            device = f"torch:{self._index}"
            super().__init__(device, f"{device} ({name}, PyTorch on {_platform()})", _PRECISIONS)
            self.use_gpu(gpu_precision)

    def _open(self, graph: Graph, threads: int) -> Session:
        if (index := self._index) is None:
            return _EagerSession(graph)
        return WatchedSession(
            lambda: _GpuSession(graph, index, self._conserve_cpu),
            is_queued=lambda: _capture_lock.is_exclusive,
        )

    def _fingerprint(self) -> Facts:
        """The description names the GPU and the ROCm or CUDA release. Linux holds the driver."""
        return {
            "release": torch.__version__,
            "device": [self.description, platform.release()] if self.is_gpu else cpu_model(),
            "environment": variables(_KERNEL_VARIABLES),
        }

    @staticmethod
    def gpu_count() -> int:
        return int(torch.cuda.device_count())


# PyTorch allows one capture at a time in a process. In some releases a replay also touches the
# random generator that a capture holds, and HIP fails a capture over another thread's wait. So
# runs overlap with each other, but never with an opening or a closing.
_capture_lock = ReadWriteLock()
_failed_captures: dict[torch.cuda.Stream, str] = {}
"""The stream and the cause. HIP can refuse all later work on that stream, and PyTorch's
allocator may be left in a capture, so a process captures no more after a failure."""


class _EagerSession:
    def __init__(self, graph: Graph) -> None:
        with _as_device_error():
            self._program = Program(graph, torch.device("cpu"))
            self._image = torch.zeros(graph.input_shape, dtype=self._program.input_dtype)
        self.input: Array = self._image.numpy()

    def run(self) -> list[Array]:
        with _as_device_error():
            return [output.numpy() for output in self._program(self._image)]

    def close(self) -> None:
        self._program.steps.clear()


class _GpuSession:
    """Replays a captured graph, or runs step by step where a capture is unsafe or has failed."""

    def __init__(self, graph: Graph, index: int, conserve_cpu: bool) -> None:
        self._device, self.hip_graph = torch.device("cuda", index), _hip_graph()
        captures = self.hip_graph is None or self.hip_graph.is_used
        with (
            _capture_lock.exclusive(),
            _as_device_error(),
            _convolution_settings(),
            torch.cuda.device(self._device),
        ):
            self._stream = _sound_stream(self._device)
            self._finished = torch.cuda.Event(blocking=conserve_cpu)
            with torch.cuda.stream(self._stream):
                # The graph holds only addresses, so the weights and buffers must outlive it.
                self._program = Program(graph, self._device)
                self._image = _pinned(graph.input_shape, self._program.input_dtype)
                self._results = [_pinned(out.shape, out.dtype) for out in self._forward()]
                self._graph = self._capture() if captures and not _failed_captures else None
            if captures and self._graph is None:
                self._do_without_graph()
        self.input: Array = self._image.numpy()
        self._outputs: list[Array] = [result.numpy() for result in self._results]

    def run(self) -> list[Array]:
        with (
            _capture_lock.shared(),
            _as_device_error(),
            torch.cuda.device(self._device),
            torch.cuda.stream(self._stream),
        ):
            if self._graph is None:
                self._forward_and_download()
            else:
                self._graph.replay()
            self._finished.record(self._stream)
            self._finished.synchronize()
        return list(self._outputs)

    def close(self) -> None:
        # After a GPU fault every call fails, and the first error is the useful one.
        with _capture_lock.exclusive(), suppress(RuntimeError), torch.cuda.device(self._device):
            self._stream.synchronize()  # An interrupt may have cut a run's wait short.
            if self._graph is not None:
                self._graph.reset()
            self._program.steps.clear()
            torch.cuda.empty_cache()

    def _forward(self) -> list[Tensor]:
        return self._program(self._image.to(self._device, non_blocking=True))

    def _forward_and_download(self) -> None:
        for result, output in zip(self._results, self._forward(), strict=True):
            result.copy_(output, non_blocking=True)

    def _capture(self) -> torch.cuda.CUDAGraph | None:
        # The libraries choose kernels and make workspaces at first use, which a capture forbids.
        for _ in range(_WARM_UP_RUNS):
            self._forward_and_download()
        self._stream.synchronize()  # A fault up to here is the GPU's, and not the capture's.
        gc.collect()  # A forgotten session must not be freed in the middle of the capture.
        graph = torch.cuda.CUDAGraph()
        # The default mode would also fail GPU calls by the application's other threads. ROCm
        # 10.2's MIOpen polls and frees in this thread too, which only the relaxed mode allows.
        mode = "relaxed" if torch.version.hip else "thread_local"
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode=mode):
                self._forward_and_download()
        except RuntimeError as error:
            # Ending a broken capture raises too, and says only that something went wrong earlier.
            first = error.__context__ or error
            cause = _failed_captures[self._stream] = reason(first)
            log.warning(
                "PyTorch could not capture a GPU graph, so it launches each step by itself, "
                "which is slower: %s.",
                cause,
            )
            return None
        return graph

    def _do_without_graph(self) -> None:
        if self._stream in _failed_captures:
            self._stream = _sound_stream(self._device)
        if self.hip_graph:
            (cause,) = _failed_captures.values()
            self.hip_graph = HipGraph(False, f"a capture failed: {cause}")


def _sound_stream(device: torch.device) -> torch.cuda.Stream:
    """PyTorch hands out a few streams in turn, so one that a capture broke comes round again."""
    stream = torch.cuda.Stream(device)
    return torch.cuda.Stream(device) if stream in _failed_captures else stream


def _hip_graph() -> HipGraph | None:
    """None on CUDA."""
    if not torch.version.hip:
        return None
    major, minor = map(int, torch.version.hip.split(".")[:2])
    cause = obstacle((major, minor))
    return HipGraph(not cause, cause or f"HIP {major}.{minor} has no known fault in graphs")


def _platform() -> str | None:
    if torch.version.hip:
        return f"ROCm {torch.version.hip}"
    return f"CUDA {torch.version.cuda}" if torch.version.cuda else None


def _gpu_name(index: int) -> str:
    missing = f"There is no usable GPU at torch:{index}"
    if not _platform():
        raise DeviceError(f"{missing}: this PyTorch is a CPU-only build.", _INSTALL_GPU_BUILD)
    count = torch.cuda.device_count()
    if index >= count > 0:
        raise DeviceError(f"{missing}: PyTorch sees {count}.", "GPUs are numbered from torch:0.")
    try:
        return str(torch.cuda.get_device_name(index))
    except (RuntimeError, AssertionError) as error:
        nvidia_hint = (
            "For an AMD GPU, install PyTorch's ROCm build. "
            "For an NVIDIA one, check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
        )
        raise DeviceError(
            f"{missing} for PyTorch on {_platform()}: {reason(error)}.",
            no_gpu_hint(0) if torch.version.hip else nvidia_hint,
        ) from error


def _pinned(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.zeros(shape, dtype=dtype, pin_memory=True)


@contextmanager
def _convolution_settings() -> Iterator[None]:
    """Only for the capture: the graph keeps its kernels, and the application its settings."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.allow_tf32
    cudnn.benchmark = not torch.version.hip  # MIOpen's search compiles every candidate.
    cudnn.allow_tf32 = False  # It would make fp32 no more exact than fp16.
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.allow_tf32 = before
