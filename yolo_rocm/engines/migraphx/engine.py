"""MIGraphX on one GPU, or on its CPU reference target."""

import functools
import logging
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from yolo_rocm.engines.gpus import VISIBILITY_VARIABLES
from yolo_rocm.engines.migraphx import switches
from yolo_rocm.engines.migraphx.compile_cache import CompileCache
from yolo_rocm.engines.migraphx.compiler import compile_graph
from yolo_rocm.engines.migraphx.hip import HipDevice
from yolo_rocm.engines.migraphx.library import migraphx
from yolo_rocm.engines.migraphx.locate import loaded_libraries
from yolo_rocm.engines.migraphx.mxr import MxrHeader, compiled_for, read_header
from yolo_rocm.engines.migraphx.replay import obstacle
from yolo_rocm.engines.migraphx.sessions import capture_lock, open_session
from yolo_rocm.engines.migraphx.tuning_file import TuningFile
from yolo_rocm.engines.session import Engine, Graph, Session
from yolo_rocm.engines.verdicts import RememberedError, check_once, entry_or_failure, variables
from yolo_rocm.engines.watchdog import WatchedSession, start_with_timeout
from yolo_rocm.errors import DeviceError, ModelError
from yolo_rocm.settings.model import PRECISIONS
from yolo_rocm.settings.tuning import Tuning
from yolo_rocm.system import cache
from yolo_rocm.system.child import scratch_folder

log = logging.getLogger(__name__)

_PROGRAM = "program.mxr"
_RECOMPILE = "Compile it again here with `yolo-rocm compile MODEL.onnx`, or pass the ONNX file."
_UNSUITED = (
    "The stored tuning (%s) fails for this input, so MIGraphX's own layout and MLIR choices are "
    "used for it. %s"
)
_CODEGEN_VARIABLES = (
    r"(MIGRAPHX|MIOPEN|ROCBLAS|HIPBLASLT)_(?!PATH$|TRACE|TIME|LOG|ENABLE_LOG|GPU_COMPILE_PARALLEL)"
    r"|HSA_OVERRIDE_GFX_VERSION"
)


class MigraphxEngine(Engine):
    compiles = True
    converts_nv12 = True

    def __init__(
        self, gpu_index: int | None, conserve_cpu: bool = False, gpu_precision: str = "fp16"
    ) -> None:
        migraphx()
        self._gpu_index = gpu_index
        self._gpu: HipDevice | None = None
        self._tuning, self._is_candidate = Tuning(), False
        if gpu_index is None:
            super().__init__("ref", "ref (MIGraphX's slow CPU reference)", PRECISIONS)
        else:
            self._gpu = gpu = start_with_timeout(lambda: HipDevice(gpu_index, conserve_cpu))
            device = f"rocm:{gpu_index}"
            super().__init__(device, f"{device} ({gpu.name}, {gpu.gfx}, MIGraphX)", PRECISIONS)
            self.use_gpu(gpu_precision)
            # Not on this thread: HIP 6.4 crashes at exit if the main thread is a late caller.
            has_no_graphs = obstacle(start_with_timeout(gpu.runtime_release))
            self.camera_batch = self.bulk_batch if has_no_graphs else 1

    def use(self, tuning: Tuning, is_candidate: bool = False) -> None:
        """Before anything is opened. A candidate that fails is an error, unlike a winner."""
        self._tuning, self._is_candidate = tuning, is_candidate
        if tuning.precision == "fp32":  # Any other is the default, or was asked for.
            self.default_precision = "fp32"
        self.bulk_batch = tuning.batch or self.bulk_batch
        self.bulk_sessions = tuning.sessions or self.bulk_sessions
        self.camera_batch = min(self.camera_batch, self.bulk_batch)

    def compile_choices(self) -> list[tuple[str, str]]:
        """The fields of a `Tuning`, with values, that this release has and the user left open."""
        assert self._gpu
        layouts = [("layout", layout) for layout in switches.layouts()]
        return layouts + [("mlir", mode) for mode in switches.mlir_modes(self._gpu.gfx)]

    def tuning_file(self, model: cache.Facts) -> TuningFile:
        """GPUs of one kind share it. Installing the same libraries again does not make it stale."""
        assert self._gpu
        conditions = self._fingerprint()
        conditions["libraries"] = [(name, size) for name, size, _ in conditions["libraries"]]
        return TuningFile(model | {"gpu": [self._gpu.name, self._gpu.gfx]}, conditions)

    def open(self, graph: Graph, threads: int = 0) -> Session:
        """The check belongs to the compile, so that an exported .mxr has passed it too."""
        with self.compiled(graph) as path:
            return self.open_mxr(path)

    @contextmanager
    def compiled(self, graph: Graph) -> Iterator[Path]:
        """The cached .mxr for a graph, compiled first if need be."""
        if graph.has_varying_shapes:  # MIGraphX pads NMS's output with index 0, a real box.
            raise DeviceError(
                "This graph has NMS built in, for which MIGraphX gives wrong boxes.",
                "Drop --no-rewrite if you passed it, export without NMS, or use --device cpu.",
            )
        tuning, retries = self._tuning, graph.retries_failures
        with ExitStack() as stack:
            program = None
            if (tuning.layout or tuning.mlir) and not self._is_candidate:
                try:  # The search tried other shapes than this one.
                    program = stack.enter_context(self._program(graph, tuning, retries=False))
                except DeviceError as error:
                    cause = error.first if isinstance(error, RememberedError) else error.message
                    log.warning(_UNSUITED, tuning, cause, extra={"once": True})
                    tuning = Tuning()
            yield program or stack.enter_context(self._program(graph, tuning, retries))

    @contextmanager
    def _program(self, graph: Graph, tuning: Tuning, retries: bool) -> Iterator[Path]:
        conditions = self._fingerprint()
        if graph.tune != "normal":
            conditions["tune"] = graph.tune
        if tuning.layout or tuning.mlir:
            conditions["tuning"] = [tuning.layout, tuning.mlir]
        caches = CompileCache(conditions | {"gpu": self._gpu.name}) if self._gpu else None

        def build(folder: Path) -> cache.Facts:
            if self._gpu:
                log.info(
                    "The first run of a model compiles it for each input size, "
                    "which can take minutes.",
                    extra={"once": True},
                )
            task = f"Compiling for {self._gpu.gfx if self._gpu else 'ref'}"
            compile_graph(graph, self._gpu_index, folder / _PROGRAM, task, tuning, caches)
            return {}

        def check(session: Session) -> None:
            assert graph.check
            try:
                graph.check(session)
            except DeviceError:
                if caches:  # Or the next compile would choose the same kernels.
                    caches.discard()
                raise

        key = {"graph": graph.digest, "shape": graph.input_shape, **conditions}
        with entry_or_failure(key, build, self.device, retries) as entry:
            if graph.check is not None:
                self._check_once(entry, check, retries)
            yield entry.folder / _PROGRAM

    def _check_once(
        self, program: cache.Entry, check: Callable[[Session], None], retries: bool
    ) -> None:
        """Once on each GPU, as one of several can be faulty, and again with a new driver."""

        def run_check() -> None:
            with closing(self.open_mxr(program.folder / _PROGRAM)) as session:
                check(session)

        key = {"checked": program.sha256[_PROGRAM], **self._fingerprint()}
        if self._gpu:
            visible = map(os.environ.get, VISIBILITY_VARIABLES)
            key["gpu"] = [self._gpu.name, self._gpu.index, *visible]
            key["driver"] = platform.release()
        check_once(key, run_check, self.device, retries)

    def open_mxr(self, path: Path) -> Session:
        if self._gpu is None:  # No watchdog: a run on the ref target can take minutes.
            return open_session(path, None)
        return WatchedSession(
            lambda: open_session(path, self._gpu, self._tuning.hip_graph),
            lambda: capture_lock.is_exclusive,
        )

    def check_mxr(self, path: Path) -> None:
        """Refuses a file made for another release or GPU, which would fail obscurely later."""
        header, installed = read_header(path), installed_release()
        if header.file_version != installed.file_version:
            raise ModelError(
                f'"{path}" was made by MIGraphX {header.migraphx_version} (file format '
                f"{header.file_version}), but {installed.migraphx_version} is installed (file "
                f"format {installed.file_version}).",
                _RECOMPILE,
            )
        made_for = compiled_for(path) if self._gpu else None
        if self._gpu and made_for and made_for != self._gpu.gfx.partition(":")[0]:
            raise ModelError(
                f'"{path}" was compiled for {made_for}, but this GPU is {self._gpu.gfx}.',
                _RECOMPILE,
            )
        if header.migraphx_version != installed.migraphx_version:
            log.warning(
                '"%s" was made by MIGraphX %s, but %s is installed, so its results may be off. %s',
                *(path, header.migraphx_version, installed.migraphx_version, _RECOMPILE),
            )

    def _fingerprint(self) -> cache.Facts:
        """Everything besides the graph that changes the compiled code."""
        gpu_libraries = r"|libmigraphx_gpu\.|libMIOpen\.|libamdhip64\." if self._gpu else ""
        libraries = loaded_libraries(r"libmigraphx(_c)?\.so" + gpu_libraries)
        return {
            "release": installed_release().migraphx_version,
            "libraries": [(p.name, p.stat().st_size, p.stat().st_mtime) for p in libraries],
            "target": self._gpu.gfx if self._gpu else "ref",
            "environment": variables(_CODEGEN_VARIABLES),
        }


@functools.cache
def installed_release() -> MxrHeader:
    """There is no version call, but every saved program has the version in its header."""
    library = migraphx()
    with ExitStack() as stack:
        path = Path(stack.enter_context(scratch_folder()), "empty.mxr")
        program, options = library.own(stack, "program"), library.own(stack, "file_options")
        library.call("save", program, os.fsencode(path), options)
        return read_header(path)
