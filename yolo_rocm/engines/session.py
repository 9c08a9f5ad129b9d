"""What every engine offers."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from yolo_rocm.engines.verdicts import check_once, source_digest
from yolo_rocm.errors import DeviceError, reason
from yolo_rocm.system.cache import Facts
from yolo_rocm.types import Array

_MAX_CPU_SESSIONS = 16


class Session(Protocol):
    """One loaded program with its buffers. One thread at a time may use it."""

    input: Array
    """The caller fills this in place. It is valid until `close`."""

    def run(self) -> list[Array]:
        """Blocks until the outputs are ready. They are valid until the next run."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class HipGraph:
    """Whether a session on an AMD GPU replays each run with one launch, and why."""

    is_used: bool
    reason: str

    def __str__(self) -> str:
        return f"{'used' if self.is_used else 'not used'}, as {self.reason}"


def hip_graph_of(session: Session) -> HipGraph | None:
    """None unless it runs on HIP."""
    return getattr(session, "hip_graph", None)


@dataclass(frozen=True)
class Graph:
    """An ONNX file with one input."""

    path: Path
    digest: str
    """Identifies the content, external weights included."""
    input_name: str
    input_shape: tuple[int, ...]
    """Pinned, because MIGraphX silently turns a dynamic axis into 1."""
    precision: str = "fp32"
    """It is already written into the graph, except that OpenVINO applies bf16 itself."""
    has_varying_shapes: bool = False
    """Its shapes depend on what is in the image, as after NMS."""
    tune: str = "normal"
    """How hard an engine that compiles searches for fast kernels."""
    check: Callable[[Session], None] | None = None
    """Raises if a session gives wrong results. The engine runs it once, and caches the verdict."""
    check_key: object = None
    """As JSON, whatever else decides the verdict: the reference, the input and the limits."""
    retries_failures: bool = True
    """False for `auto`, which does not repeat a compile or a check that failed recently."""


@dataclass(eq=False)
class Engine:
    """Runs graphs on one device. A plain instance describes an engine in another process."""

    device: str
    """Its name for --device."""
    description: str
    """For display."""
    precisions: tuple[str, ...]
    default_precision: str = "fp32"
    is_gpu: bool = False
    cores: int = 0
    """The CPU cores that its sessions divide between them. 0 if it has none to divide."""
    bulk_sessions: int = 1
    bulk_batch: int = 1
    """The sessions and the batch size that get through many frames fastest."""
    camera_batch: int = 1
    """Above 1 if a run costs the host so much that it pays to wait for several cameras."""
    converts_nv12: ClassVar[bool] = False
    """Whether it is given graphs that take NV12."""
    compiles: ClassVar[bool] = False
    """Whether it turns each graph into a stored program."""

    def open(self, graph: Graph, threads: int = 0) -> Session:
        """A session that has passed the graph's check, now or in an earlier run."""
        if (check := graph.check) is None:
            return self._open(graph, threads)
        key = {
            "checked": [graph.digest, graph.input_shape, graph.precision, threads],
            "against": graph.check_key,
            # Our own code sets each library up, and implements PyTorch's operators.
            "on": [self.device, source_digest("engines"), self._fingerprint()],
        }
        with ExitStack() as on_failure:

            @functools.cache  # A remembered failure opens no session.
            def session() -> Session:
                return on_failure.enter_context(closing(self._open(graph, threads)))

            check_once(key, lambda: check(session()), self.device, graph.retries_failures)
            checked = session()
            on_failure.pop_all()
        return checked

    def _open(self, graph: Graph, threads: int) -> Session:
        raise NotImplementedError

    def _fingerprint(self) -> Facts:
        """The libraries, hardware and settings that can change a graph's results."""
        raise NotImplementedError

    def use_cores(self, cores: int) -> None:
        """Bulk work gets a session per core, which is faster than splitting each frame."""
        self.cores, self.bulk_sessions = cores, min(cores, _MAX_CPU_SESSIONS)

    def use_gpu(self, default_precision: str) -> None:
        """Batches spread the host's cost per run. Two sessions overlap input with compute."""
        self.is_gpu, self.default_precision = True, default_precision
        self.bulk_sessions, self.bulk_batch = 2, 8


@contextmanager
def as_device_error(subject: str, hint: str, *kinds: type[Exception]) -> Iterator[None]:
    """Quotes a library's error of one of these kinds after `subject`."""
    try:
        yield
    except kinds as error:
        raise DeviceError(f"{subject}: {reason(error)}.", hint) from error
