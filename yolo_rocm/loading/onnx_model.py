"""An ONNX file on an engine."""

import logging
from contextlib import AbstractContextManager

from yolo_rocm.backends.session import Engine, Graph, Session
from yolo_rocm.errors import ModelError
from yolo_rocm.loading.onnx_file import OnnxFile
from yolo_rocm.loading.options import LoadOptions, format_size
from yolo_rocm.types import Labels, ModelSpec

log = logging.getLogger(__name__)


class OnnxModel:
    def __init__(self, file: OnnxFile, labels: Labels, engine: Engine, options: LoadOptions):
        self._file = file
        self._engine = engine
        self.files = file.files
        self.device = engine.description
        self.labels = labels
        info = file.info
        if options.rewrite and info.rewrite_obstacle:
            log.warning("Using the slower plain path, because %s.", info.rewrite_obstacle)
        tuned = options.rewrite and not info.rewrite_obstacle
        size = options.size or info.size
        if size != info.size and not (not info.resize_obstacle if tuned else info.dynamic_size):
            cause = info.resize_obstacle if options.rewrite else "--no-rewrite leaves it untouched"
            raise ModelError(
                f'"{file.path}" runs only at {format_size(info.size)}, '
                f"not {format_size(size)}, because {cause}.",
                "Drop --imgsz, or export the model at that size or with dynamic=True.",
            )
        if min(size) < (least := info.family.min_reliable_side):
            log.warning("This model gives wrong boxes below --imgsz %d.", least)
        self.spec = ModelSpec(info.family_name, size, self._precision(options.precision), tuned)
        self._batch = 1 if tuned and not info.resize_obstacle else info.input_shape[0]

    def graph(self) -> AbstractContextManager[Graph]:
        return self._file.graph(self.spec, self._batch, self.labels.groups)

    def open(self) -> Session:
        with self.graph() as graph:
            return self._engine.open(graph)

    def _precision(self, wanted: str | None) -> str:
        stored = self._file.info.precision
        if stored == "fp32":
            return wanted or self._engine.default_precision
        if wanted not in (None, stored):
            raise ModelError(
                f'"{self._file.path}" holds {stored} weights, so it cannot run in {wanted}.',
                "Drop --precision, or use an fp32 export.",
            )
        return stored
