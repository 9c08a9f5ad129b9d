"""Opens whatever `--model` names, on whatever `--device` names."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from yolo_rocm.backends.devices import open_engine
from yolo_rocm.backends.session import Engine, Session
from yolo_rocm.errors import DeviceError
from yolo_rocm.loading.mxr_model import MxrModel
from yolo_rocm.loading.onnx_file import OnnxFile
from yolo_rocm.loading.onnx_model import OnnxModel
from yolo_rocm.loading.options import LoadOptions, format_size
from yolo_rocm.model.labels import resolve_labels
from yolo_rocm.model.locate import locate_model
from yolo_rocm.types import Labels, ModelSpec, Plan

log = logging.getLogger(__name__)


class Model(Protocol):
    files: list[Path]
    """The model file first, then those that belong with it."""
    engine: Engine
    spec: ModelSpec
    labels: Labels
    resizable: bool
    """Whether it may run at another size than `spec`'s."""
    fixed_batch: int | None

    def open(self, plan: Plan) -> Session: ...

    def close(self) -> None: ...


def is_mxr(path: Path) -> bool:
    return path.suffix.lower() == ".mxr"


def describe(model: Model) -> str:
    spec = model.spec
    path = "tuned" if spec.tuned else "plain"
    details = f"{format_size(spec.size)}, {spec.precision}, {path} path"
    return f"{model.files[0].name} ({details}) on {model.engine.description}"


def load(
    name: str | os.PathLike[str] | None, options: LoadOptions
) -> tuple[Model, Callable[[], Model] | None]:
    """The model, and what `auto` turns to if the GPU then cannot compile or load it."""
    is_named_device = options.device != "auto"
    if name is None and is_named_device:
        open_engine(options.device, options.conserve_cpu)  # Fail before any download.
    path = locate_model(name)
    if is_mxr(path):
        return MxrModel(path, options), None

    file = OnnxFile(path)
    labels = resolve_labels(options.labels, file.info.class_count, file.info.names)

    def load_on(device: str) -> Model:
        return OnnxModel(file, labels, open_engine(device, options.conserve_cpu), options)

    if is_named_device:
        return load_on(options.device), None
    try:
        on_gpu = load_on("rocm")
    except DeviceError as error:
        log.info("Using the CPU. %s", error)
        return load_on("cpu"), None
    log.info("Using the GPU, because MIGraphX and an AMD GPU were found.")
    return on_gpu, lambda: load_on("cpu")
