"""Measures, on the user's images, the ranges that int8 must cover."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.errors import InputError, ModelError
from yolo_rocm.inputs.images import read_image
from yolo_rocm.inputs.sources import expand
from yolo_rocm.models.info import ModelInfo
from yolo_rocm.progress import slow_step
from yolo_rocm.storage import sha256
from yolo_rocm.types import ModelSpec
from yolo_rocm.vision.letterbox import letterbox

if TYPE_CHECKING:
    import onnx

log = logging.getLogger(__name__)

_MAX_IMAGES = 256
_FEW_IMAGES = 16


@dataclass(frozen=True)
class CalibrationSet:
    files: tuple[Path, ...]
    digest: str


def find_samples(folder: Path) -> CalibrationSet:
    if not os.path.isdir(folder):
        raise InputError(f'--calibrate: "{folder}" is not a folder.', "Give a folder of images.")
    files = [Path(source.location) for source in expand([folder]) if source.kind == "image"]
    if not files:
        raise InputError(f'--calibrate: "{folder}" holds no images.', "Give a folder that does.")
    if len(files) < _FEW_IMAGES:
        log.warning("Calibrating on only %d images, so int8 may lose more accuracy.", len(files))
    spread = np.linspace(0, len(files) - 1, min(len(files), _MAX_IMAGES)).round().astype(int)
    chosen = tuple(files[index] for index in spread)
    try:
        return CalibrationSet(
            chosen, hashlib.sha256("".join(map(sha256, chosen)).encode()).hexdigest()
        )
    except OSError as error:
        raise InputError(f'Cannot read "{error.filename}".', "Check its permissions.") from error


def measure_ranges(
    original: "onnx.ModelProto", info: ModelInfo, spec: ModelSpec, samples: CalibrationSet
) -> dict[str, float]:
    """The range of each convolution's input, by the name of its output."""
    from yolo_rocm.models.graph import Builder, cut_at
    from yolo_rocm.models.precision import quantised_inputs
    from yolo_rocm.models.rewrite import Recipe, rewrite

    batch = info.input_shape[0]
    model = rewrite(original, info, Recipe(spec.size, batch, normalisation=spec.normalisation))
    head = [name for names in info.head.tensors.values() for name in names] if info.head else []
    inputs = quantised_inputs(model.graph, head)
    if not inputs:
        raise ModelError("This model has no convolutions to run in int8.", "Use --precision fp16.")
    builder = Builder(model, "range")
    largest = [builder.op("ReduceMax", builder.op("Abs", t), keepdims=0) for t in inputs.values()]
    cut_at(model.graph, largest)

    session = open_on_cpu(model.SerializeToString(), (batch, *spec.size, 3))
    family, peaks = info.family, []
    with slow_step(f"Calibrating on {len(samples.files)} images") as tick:
        for file in samples.files:
            image = read_image(file)
            for slot in session.input:
                letterbox(image, slot, family.letterbox, None, family.corner_padding)
            peaks.append(session.run())
            tick(0)
    # The median of the peaks clips a few outliers, and gives all other values finer steps.
    return dict(zip(inputs, np.median(peaks, axis=0).tolist(), strict=True))
