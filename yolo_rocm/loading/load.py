"""Opens whatever `--model` names, on whatever `--device` names."""

import logging
import os
from pathlib import Path
from typing import Protocol

from yolo_rocm.backends.devices import open_engine
from yolo_rocm.backends.session import Session
from yolo_rocm.errors import DeviceError
from yolo_rocm.loading.mxr_model import MxrModel
from yolo_rocm.loading.onnx_file import OnnxFile
from yolo_rocm.loading.onnx_model import OnnxModel
from yolo_rocm.loading.options import LoadOptions, format_size
from yolo_rocm.model.labels import resolve_labels
from yolo_rocm.model.locate import locate_model
from yolo_rocm.types import Labels, ModelSpec

log = logging.getLogger(__name__)


class Model(Protocol):
    files: list[Path]
    """The model file first, then those that belong with it."""
    device: str
    spec: ModelSpec
    labels: Labels

    def open(self) -> Session: ...


def is_mxr(path: Path) -> bool:
    return path.suffix.lower() == ".mxr"


def describe(model: Model) -> str:
    spec = model.spec
    path = "tuned" if spec.tuned else "plain"
    details = f"{format_size(spec.size)}, {spec.precision}, {path} path"
    return f"{model.files[0].name} ({details}) on {model.device}"


def load(name: str | os.PathLike[str] | None, options: LoadOptions) -> tuple[Model, Session]:
    """The model, and a first session that proves that it runs."""
    is_named_device = options.device != "auto"
    if name is None and is_named_device:
        open_engine(options.device, options.conserve_cpu)  # Fail before any download.
    path = locate_model(name)
    if is_mxr(path):
        model = MxrModel(path, options)
        return model, model.open()

    file = OnnxFile(path)
    labels = resolve_labels(options.labels, file.info.class_count, file.info.names)

    def load_on(device: str) -> tuple[Model, Session]:
        model = OnnxModel(file, labels, open_engine(device, options.conserve_cpu), options)
        return model, model.open()

    if is_named_device:
        return load_on(options.device)
    try:
        open_engine("rocm", options.conserve_cpu)
    except DeviceError as error:
        log.info("Using the CPU. %s", error)
        return load_on("cpu")
    try:
        loaded = load_on("rocm")
    except DeviceError as error:
        log.warning("Using the CPU, because the GPU failed. %s", error)
        return load_on("cpu")
    log.info("Using the GPU, because MIGraphX and an AMD GPU were found.")
    return loaded
