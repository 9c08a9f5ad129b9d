"""Measures, on the user's images, the ranges that int8 must cover, and applies them.

The CPU engines quantise the whole backbone, as ONNX Runtime is slower than fp32 with less. MIGraphX
gets only its convolutions quantised. A run keeps one kind, also when it falls back or resumes.
"""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.engines.session import Engine
from yolo_rocm.errors import InputError, ModelError
from yolo_rocm.inputs.images import read_image
from yolo_rocm.inputs.sources import expand
from yolo_rocm.models.info import ModelInfo
from yolo_rocm.settings.model import ModelSettings, format_size
from yolo_rocm.system.files import sha256
from yolo_rocm.system.progress import slow_step
from yolo_rocm.types import Array
from yolo_rocm.vision.letterbox import letterbox

if TYPE_CHECKING:
    import onnx

    from yolo_rocm.models.graph.rewrite import Recipe

log = logging.getLogger(__name__)

_MAX_IMAGES = 256
_FEW_IMAGES = 16


@dataclass(frozen=True)
class CalibrationSet:
    files: tuple[Path, ...]
    digest: str


@dataclass(frozen=True)
class Quantisation:
    samples: CalibrationSet
    is_backbone: bool
    """Otherwise only convolutions' inputs and weights are quantised, symmetrically."""
    fuses_activations: bool

    @property
    def key(self) -> list[object]:
        return [self.samples.digest, self.is_backbone, self.fuses_activations]


def image_files(folder: Path, context: str = "") -> list[Path]:
    files = [Path(source.location) for source in expand([folder]) if source.kind == "image"]
    if not files:
        raise InputError(f'{context}"{folder}" holds no images.', "Give a folder that does.")
    return files


def evenly_spread(files: Sequence[Path], most: int) -> tuple[Path, ...]:
    spread = np.linspace(0, len(files) - 1, min(len(files), most)).round().astype(int)
    return tuple(files[index] for index in spread)


def find_samples(folder: Path) -> CalibrationSet:
    if not os.path.isdir(folder):
        raise InputError(f'--calibrate: "{folder}" is not a folder.', "Give a folder of images.")
    files = image_files(folder, "--calibrate: ")
    if len(files) < _FEW_IMAGES:
        log.warning("Calibrating on only %d images, so int8 may lose more accuracy.", len(files))
    chosen = evenly_spread(files, _MAX_IMAGES)
    try:
        return CalibrationSet(
            chosen, hashlib.sha256("".join(map(sha256, chosen)).encode()).hexdigest()
        )
    except OSError as error:
        raise InputError(f'Cannot read "{error.filename}".', "Check its permissions.") from error


def int8_scope(settings: ModelSettings, engine: Engine) -> str | None:
    """What --calibrate quantises on this engine: "backbone" or "convolutions"."""
    if settings.calibrate is None:
        return None
    is_cpu = engine.device in ("cpu", "openvino")
    if settings.int8_scope == "backbone" and not is_cpu:
        raise ModelError(
            f"{engine.description} cannot run the int8 of the earlier results, which is a CPU's.",
            "Use --device cpu or openvino, or start a new run.",
        )
    return settings.int8_scope or ("backbone" if is_cpu else "convolutions")


def choose_quantisation(settings: ModelSettings, engine: Engine) -> Quantisation | None:
    if settings.calibrate is None:
        return None
    is_backbone = int8_scope(settings, engine) == "backbone"
    fuses_activations = is_backbone and engine.device == "openvino"
    return Quantisation(find_samples(settings.calibrate), is_backbone, fuses_activations)


def rewrite_in_int8(
    original: "onnx.ModelProto", info: ModelInfo, recipe: "Recipe", how: Quantisation
) -> "onnx.ModelProto":
    from yolo_rocm.models.graph.quantise import backbone_nodes, quantise_backbone
    from yolo_rocm.models.graph.rewrite import Recipe, rewrite

    head = [name for names in info.head.tensors.values() for name in names] if info.head else []
    if not how.is_backbone:
        plain = Recipe(recipe.size, info.input_shape[0], normalisation=recipe.normalisation)
        peaks = _measure_peaks(rewrite(original, info, plain), head, info, how.samples)
        return rewrite(original, info, replace(recipe, int8_ranges=peaks))
    model = rewrite(original, info, recipe)
    nodes = backbone_nodes(model.graph, head)
    ranges, means = _measure_backbone(model, nodes, info, how.samples)
    quantise_backbone(model, nodes, ranges, means, fuses_activations=how.fuses_activations)
    return model


def _measure_peaks(
    model: "onnx.ModelProto", head: list[str], info: ModelInfo, samples: CalibrationSet
) -> dict[str, float]:
    """The range of each convolution's input, by the name of its output."""
    from yolo_rocm.models.graph.builder import Builder
    from yolo_rocm.models.graph.precision import quantised_inputs

    inputs, op = quantised_inputs(model.graph, head), Builder(model, "range").op
    largest = [op("ReduceMax", op("Abs", tensor), keepdims=0) for tensor in inputs.values()]
    peaks = _observe(model, largest, info, samples)
    return {name: _typical(peaks[probe]) for name, probe in zip(inputs, largest, strict=True)}


def _measure_backbone(
    original: "onnx.ModelProto",
    nodes: list["onnx.NodeProto"],
    info: ModelInfo,
    samples: CalibrationSet,
) -> tuple[dict[str, tuple[float, float]], dict[str, Array]]:
    """The range of every tensor around `nodes`, and the channel means of convolutions' inputs."""
    from yolo_rocm.models.graph.builder import Builder, copy_of
    from yolo_rocm.models.graph.quantise import activations

    model = copy_of(original)
    op = Builder(model, "range").op
    tensors = dict.fromkeys(name for node in nodes for name in (*activations(node), *node.output))
    lows, highs = ({t: op(k, t, keepdims=0) for t in tensors} for k in ("ReduceMin", "ReduceMax"))
    means = {n.input[0]: op("GlobalAveragePool", n.input[0]) for n in nodes if n.op_type == "Conv"}
    seen = _observe(model, [*lows.values(), *highs.values(), *means.values()], info, samples)
    return (
        {name: (_typical(seen[lows[name]]), _typical(seen[highs[name]])) for name in tensors},
        {name: seen[probe].mean(axis=(0, 1)).ravel() for name, probe in means.items()},
    )


def _typical(peaks: Array) -> float:
    """The median of the images' peaks clips a few outliers, and gives the rest finer steps."""
    return float(np.median(peaks))


def _observe(
    model: "onnx.ModelProto", probes: list[str], info: ModelInfo, samples: CalibrationSet
) -> dict[str, Array]:
    """Each probed tensor's values, with a row for each image. It cuts `model` at the probes."""
    from yolo_rocm.models.graph.builder import cut_at

    if not probes:
        raise ModelError("This model has no convolutions to run in int8.", "Use --precision fp16.")
    cut_at(model.graph, probes)
    shape = tuple(axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim)
    session = open_on_cpu(model.SerializeToString(), shape)
    family, rows, size = info.family, [], format_size((shape[1], shape[2]))
    with slow_step(f"Calibrating on {len(samples.files)} images at {size}") as tick:
        for file in samples.files:
            image = read_image(file)
            for slot in session.input:
                letterbox(image, slot, family.letterbox, None, family.corner_padding)
            rows.append(session.run())
            if not all(np.isfinite(value).all() for value in rows[-1]):
                raise ModelError(
                    f'The model gives NaN or infinity on "{file}", so it cannot be calibrated.',
                    "Try another export of it.",
                )
            tick(0)
    return dict(zip(probes, map(np.array, zip(*rows, strict=True)), strict=True))
