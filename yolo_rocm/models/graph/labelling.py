"""Tells a classifier or a text recogniser from a detector, and prepares its graph."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.errors import ModelError, YoloRocmError
from yolo_rocm.models.agreement import run_on_sample
from yolo_rocm.models.families import Metadata
from yolo_rocm.models.graph.adapt import adapt, takes_grey
from yolo_rocm.models.graph.builder import Builder, read_onnx
from yolo_rocm.models.graph.precision import convert_to_half, stored_precision
from yolo_rocm.models.graph.rewrite import normalise_graph
from yolo_rocm.models.info import Adaptation
from yolo_rocm.models.spec import CLASSIFIER, LINE_SIZE, RECOGNISER
from yolo_rocm.system.cache import Facts
from yolo_rocm.types import Array, Normalisation

_USUAL_SIZES = [(side, side) for side in (224, 256, 384, 448, 512, 336, 518)]
"""A transformer's export may declare any size, and run at only one."""
_HIGHEST_LINE = 64
_DETECTORS_OPS = {"NonMaxSuppression", "NonZero", "TopK"}
_SUM_TOLERANCE = 0.02


def examine(path: Path, family: str | None) -> Facts:
    """Empty for a detector. Sides that the file leaves open are 0 in `size`."""
    model = read_onnx(path)
    graph, metadata = model.graph, Metadata({one.key: one.value for one in model.metadata_props})
    images = _inputs(model)
    is_detector = bool(_DETECTORS_OPS & {node.op_type for node in graph.node})
    if len(images) != 1 or len(graph.output) != 1 or (is_detector and not family):
        return _no_fit(family, "it does not have one input and one output")
    _make_colour(model)
    tensor = (image := _inputs(model)[0]).type.tensor_type
    if len(declared := [max(0, dim.dim_value) for dim in tensor.shape.dim]) != 4:
        return _no_fit(family, "its input is not a picture")
    is_last = declared[3] == 3 != declared[1]
    size = declared[1:3] if is_last else declared[2:]
    is_line = family == RECOGNISER or "character" in metadata.text or _ends_in_steps(graph)
    is_line |= 0 < size[0] <= _HIGHEST_LINE and not 0 < size[1] < 2 * size[0]
    stated = LINE_SIZE if is_line else metadata.pair("imgsz")
    usual = [stated] if stated else _USUAL_SIZES
    untried = list(dict.fromkeys((size[0] or height, size[1] or width) for height, width in usual))

    def run(batch: int) -> Array:
        shape = (batch, *untried[0], 3) if is_last else (batch, 3, *untried[0])
        session = open_on_cpu(model.SerializeToString(), shape)
        blank = np.array(session.run()[0][:1], np.float32)
        return np.concatenate([blank, run_on_sample(session, Normalisation())[0]])

    while True:
        try:
            output = run(batch := declared[0] or 1)
            break
        except YoloRocmError as error:
            if not (untried := untried[1:]):
                return _no_fit(family, error.message)
    if steps_first := is_line and output.ndim == 3 and output.shape[1] == batch != len(output) - 1:
        _put_batch_first(model)
        output = run(batch)
    is_table = output.ndim > 1 and output[0].size == output.shape[1]
    found = CLASSIFIER if is_table else RECOGNISER if is_line and output.ndim == 3 else None
    if found is None or family not in (None, found) or len(output) != 1 + batch:
        return _no_fit(family, f"its output is {[len(output) - 1, *output.shape[1:]]}")
    scores = output.reshape(len(output), -1, output.shape[1] if is_table else output.shape[2])
    return {
        "family": found,
        "input_name": image.name,
        "takes_bytes": tensor.elem_type == onnx.TensorProto.UINT8,
        "channels_last": is_last,
        "steps_first": steps_first,
        "is_paddle": "paddle" in f"{model.producer_name} {graph.name}".lower(),
        "size": size,
        "batch": declared[0] or (0 if _runs(lambda: run(2), 3) else 1),
        "precision": stored_precision(model),
        "class_count": scores.shape[2],
        "gives_logits": bool(scores.min() < 0 or scores.max() > 1 + _SUM_TOLERANCE),
        # A recogniser reads nothing in an even picture.
        "blank": int(np.bincount(scores[0].argmax(axis=1)).argmax()),
        "metadata": metadata.text,
    }


def prepare(path: Path, half: str | None, steps_first: bool) -> bytes:
    model = read_onnx(path)
    _make_colour(model)
    if steps_first:
        _put_batch_first(model)
    normalise_graph(model)
    if half:
        convert_to_half(model, half, decodes_boxes=False)
    return bytes(model.SerializeToString())


def _inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {initializer.name for initializer in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def _make_colour(model: onnx.ModelProto) -> None:
    adapt(model, Adaptation(grey=takes_grey(_inputs(model)[0])), "grey")


def _put_batch_first(model: onnx.ModelProto) -> None:
    """PyTorch's recognisers give [steps, batch, classes]."""
    output = model.graph.output[0]
    output.name = Builder(model, "batch_first").op("Transpose", output.name, perm=[1, 0, 2])
    output.CopyFrom(
        onnx.helper.make_tensor_value_info(
            output.name, output.type.tensor_type.elem_type, [None] * 3
        )
    )


def _ends_in_steps(graph: onnx.GraphProto) -> bool:
    """Whether it gives a distribution for each step along a line."""
    last = next(node for node in reversed(graph.node) if node.op_type != "Identity")
    rank = len(graph.output[0].type.tensor_type.shape.dim)
    return rank == 3 and last.op_type in ("Softmax", "LogSoftmax")


def _runs(run: Callable[[], Array], rows: int) -> bool:
    """An export may declare any batch, and hold a Reshape for one."""
    try:
        return len(run()) == rows
    except YoloRocmError:
        return False


def _no_fit(family: str | None, cause: str) -> Facts:
    if family:
        raise ModelError(f"It does not fit the family {family}: {cause}.", "Drop --family.")
    return {}
