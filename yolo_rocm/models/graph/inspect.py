"""Finds out what an ONNX file is, and whether its rewrite gives the same results.

Importing `onnx` is slow, so only a cache miss imports this module.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.errors import ModelError, YoloRocmError, reason
from yolo_rocm.models import coco, layouts
from yolo_rocm.models.agreement import run_on_sample
from yolo_rocm.models.families import Evidence, Metadata
from yolo_rocm.models.graph.adapt import adapt, find_adaptation, inner_resize, takes_grey
from yolo_rocm.models.graph.builder import (
    Builder,
    NotRewritableError,
    constant_value,
    copy_of,
    producers,
    read_onnx,
    weight_files,
)
from yolo_rocm.models.graph.head import find_head
from yolo_rocm.models.graph.precision import stored_precision
from yolo_rocm.models.graph.preprocessing import session_at, with_preprocessing
from yolo_rocm.models.graph.rewrite import Recipe, normalise_graph, pin_side_inputs, rewrite
from yolo_rocm.models.info import Adaptation, Head, ModelInfo
from yolo_rocm.models.layouts import ANCHORS_PER_CELL, Predictions, RawOutputs, Shape, cells
from yolo_rocm.models.recognise import recognise, stale_metadata
from yolo_rocm.types import STRIDE, Array, Normalisation
from yolo_rocm.vision.letterbox import input_size
from yolo_rocm.vision.sample_image import sample_image

_REWRITE_ERRORS = (
    NotRewritableError,
    YoloRocmError,
    RuntimeError,
    ValueError,
    onnx.shape_inference.InferenceError,
)
_ROWS_TO_COMPARE = 200
_ANY_SCORE = 1e-5
_COARSEST_SCORE_STEP = 0.25
_QUANTISING_OPS = {"QuantizeLinear", "DequantizeLinear"}
_PASS_VALUES_ON = {*_QUANTISING_OPS, "Transpose", "Reshape", "Identity", "Cast", "Split", "Slice"}
_VARYING_OPS = {"NonMaxSuppression", "NonZero", "Compress", "Unique"}
_THRESHOLD_INPUTS = {"Greater": {1: "score"}, "NonMaxSuppression": {3: "iou", 4: "score"}}


def examine(path: Path, family: str | None = None) -> ModelInfo:
    original = read_onnx(path)
    has_side_inputs = pin_side_inputs(original)
    _check_output_quantisation(original.graph)
    info = _describe(original, family)
    normalised = copy_of(original)
    is_changed = normalise_graph(normalised) or has_side_inputs or info.adaptation.findings
    info = replace(info, needs_copy=bool(is_changed or weight_files(path)))
    info = with_preprocessing(normalised, info)
    if has_side_inputs:  # Their constants have batch size 1.
        info = replace(info, dynamic_batch=False)
    if not info.family.layout.has_class_scores:
        info = _with_postprocessing(normalised, info, overruled=family is not None)
    if info.names is None and info.class_count == len(coco.NAMES_BY_CATEGORY_ID):
        is_detr_variant = not info.family.needs_nms and info.family.letterbox == "stretch"
        info = replace(info, names=coco.NAMES_BY_CATEGORY_ID if is_detr_variant else None)
    return _with_checked_rewrite(original, normalised, info)


def _describe(model: onnx.ModelProto, wanted: str | None) -> ModelInfo:
    """Also adapts `model` to its family's standard form."""
    metadata = _metadata(model)
    grey = takes_grey(_image_input(model.graph))
    adapt(model, Adaptation(grey=grey), "grey")
    image = _image_input(model.graph)
    tensor = image.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    declared = [max(0, dim.dim_value) for dim in tensor.shape.dim]
    letterbox = None
    if resize := inner_resize(model.graph, image):
        declared[2:], letterbox = resize
    channels_last = declared[3:] == [3] and declared[1] != 3
    defaults = (1, *metadata.size, 3) if channels_last else (1, 3, *metadata.size)
    shape = tuple(declared)
    if len(shape) == len(defaults):
        shape = tuple(length or default for length, default in zip(shape, defaults, strict=True))

    evidence = Evidence(
        size=input_size(shape, dtype),
        takes_bytes=dtype.name == "uint8",
        outputs=_outputs_with_rows(model, shape),
        output_names=[output.name for output in model.graph.output],
        ops=frozenset(node.op_type for node in model.graph.node),
        metadata=metadata,
    )
    adaptation = find_adaptation(evidence)
    if adaptation.findings:
        adapt(model, adaptation, "boxes")
        evidence = replace(evidence, outputs=_outputs_with_rows(model, shape))
    family, class_count, keypoint_shape, names, transposed = recognise(evidence, wanted, True)
    adapt(model, Adaptation(transposed=transposed), "axes")
    likeliest = family
    with suppress(ModelError):
        likeliest = recognise(evidence, None, True).family
    is_pair = family.layout in (layouts.SOFTMAX_PAIR, layouts.SIGMOID_PAIR)
    return ModelInfo(
        family_name=family.name,
        class_count=class_count,
        names=names,
        licence=metadata.text.get("license"),
        precision=stored_precision(model),
        input_name=image.name,
        input_dtype=dtype.name,
        input_shape=shape,
        dynamic_size=not any(declared[1:3] if channels_last else declared[2:]),
        dynamic_batch=not declared[0],
        needs_copy=False,
        adaptation=replace(adaptation, grey=grey, transposed=transposed),
        normalisation=family.normalisation,
        letterbox=letterbox,
        description=metadata.text.get("description", "").strip() or None,
        likelier_family=None if likeliest is family else likeliest.name,
        keypoint_shape=keypoint_shape,
        has_varying_shapes=any(node.op_type in _VARYING_OPS for node in model.graph.node),
        box_output=layouts.box_output(evidence.outputs) if is_pair else 0,
    )


def _outputs_with_rows(model: onnx.ModelProto, shape: Shape) -> list[Array]:
    """A built-in threshold is lowered, as it leaves too few rows to recognise the layout by."""
    if "score" in _thresholds(model.graph):
        model = with_score_threshold(model, _ANY_SCORE)
    return _run_plain(model, shape, Normalisation())


def _check_output_quantisation(graph: onnx.GraphProto) -> None:
    """Scores that share one quantisation scale with pixel coordinates have lost their values."""
    producer_of = producers(graph)

    def source(tensor: str) -> tuple[onnx.NodeProto, float]:
        """The node that computed its values, and the coarsest step that they passed since."""
        node, step = producer_of.get(tensor, onnx.NodeProto()), 0.0
        while node.op_type in _PASS_VALUES_ON:
            scale = (
                constant_value(graph, node.input[1]) if node.op_type in _QUANTISING_OPS else None
            )
            step = max(step, float(scale.item()) if scale is not None and scale.size == 1 else 0)
            node = producer_of.get(node.input[0], onnx.NodeProto())
        return node, step

    dequantised = [node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"]
    for tensor in (graph.output[0].name, *dequantised):
        node, step = source(tensor)
        if not (node.op_type.endswith("Concat") and step > _COARSEST_SCORE_STEP):
            continue
        joins_scores = any(source(part)[0].op_type.endswith("Sigmoid") for part in node.input)
        if not (joins_scores or tensor == graph.output[0].name):
            continue
        effect = "cannot be above zero" if step >= 2 else "are lost"
        raise ModelError(
            f"This model's scores {effect}: they were quantised together with its boxes, in steps "
            f"of {step:.2g}.",
            "Run the fp32 export with --precision int8 --calibrate DIR, or quantise it again "
            "with the head left in float: give quantize_static op_types_to_quantize=['Conv'].",
        )


def _metadata(model: onnx.ModelProto) -> Metadata:
    return Metadata({entry.key: entry.value for entry in model.metadata_props})


def _image_input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    weights = {initializer.name for initializer in graph.initializer}
    inputs: list[onnx.ValueInfoProto] = [item for item in graph.input if item.name not in weights]
    if len(inputs) != 1 or not inputs[0].type.tensor_type.elem_type:
        raise ModelError(
            f"Unsupported model: its inputs are {[value.name for value in inputs]}.",
            "Use a detection model that takes one image.",
        )
    return inputs[0]


def _with_postprocessing(model: onnx.ModelProto, info: ModelInfo, overruled: bool) -> ModelInfo:
    """Adds the class count and thresholds of a graph with post-processing built in."""
    if found := _class_axis(model.graph):
        tensor, axis = found
        count = _shapes_of(model, info, [tensor])[0][axis]
        if info.names and count > len(info.names) and not overruled:
            raise stale_metadata(_metadata(model), info.family, count)
        if count > info.class_count:
            info = replace(info, class_count=count, names=None)
    if not info.family.needs_nms:
        return info
    # Through str, which gives 0.7 where float() gives 0.699999988.
    limits = {k: float(str(t.constant.ravel()[0])) for k, t in _thresholds(model.graph).items()}
    return replace(
        info, built_in_score=limits.get("score", 0.0), built_in_iou=limits.get("iou", 1.0)
    )


def _class_axis(graph: onnx.GraphProto) -> tuple[str, int] | None:
    """A tensor that has a class axis, and that axis, for a graph that outputs only class ids."""
    for op_type in ("ArgMax", "ReduceMax"):
        for node in reversed(graph.node):
            if node.op_type == op_type and (axis := _reduced_axis(graph, node)) is not None:
                return node.input[0], axis
    suppressions = (node for node in graph.node if node.op_type == "NonMaxSuppression")
    return next(((node.input[1], 1) for node in suppressions), None)


def _reduced_axis(graph: onnx.GraphProto, node: onnx.NodeProto) -> int | None:
    for attribute in node.attribute:
        if attribute.name == "axis":
            return int(attribute.i)
        if attribute.name == "axes" and len(attribute.ints) == 1:
            return int(attribute.ints[0])
    axes = constant_value(graph, node.input[1]) if len(node.input) > 1 else None
    return int(axes.item()) if axes is not None and axes.size == 1 else None


class _Threshold(NamedTuple):
    node: onnx.NodeProto
    position: int
    constant: Array


def with_score_threshold(original: onnx.ModelProto, threshold: float) -> onnx.ModelProto:
    model = copy_of(original)
    node, position, old = _thresholds(model.graph)["score"]
    node.input[position] = Builder(model, "threshold").constant(np.full_like(old, threshold))
    return model


def _thresholds(graph: onnx.GraphProto) -> dict[str, _Threshold]:
    producer_of = producers(graph)
    found: dict[str, _Threshold] = {}
    for node in graph.node:
        for position, kind in _THRESHOLD_INPUTS.get(node.op_type, {}).items():
            name = node.input[position] if position < len(node.input) else ""
            value = constant_value(graph, name) if name else None
            if value is not None and value.size == 1 and 0 < value.item() < 1:
                # Oriented boxes get a hand-built NMS, which compares a triangle of overlaps.
                source = producer_of.get(node.input[0])
                is_overlap = source is not None and source.op_type == "Trilu"
                found.setdefault("iou" if is_overlap else kind, _Threshold(node, position, value))
    return found


def _with_checked_rewrite(
    original: onnx.ModelProto, normalised: onnx.ModelProto, info: ModelInfo
) -> ModelInfo:
    try:
        info = _with_matching_head(original, normalised, info)
    except _REWRITE_ERRORS as error:
        return replace(info, rewrite_obstacle=_explain(error), resize_obstacle=_explain(error))
    if info.dynamic:
        return info
    if info.head is None:
        return replace(info, resize_obstacle="it was exported that way, and has no head to cut at")
    try:
        size = 2 * STRIDE, 4 * STRIDE
        run_rewritten(normalised, info, Recipe(size, batch=info.input_shape[0] + 1))
    except _REWRITE_ERRORS as error:
        return replace(info, resize_obstacle=_explain(error))
    return info


def _explain(error: Exception) -> str:
    if isinstance(error, NotRewritableError):
        return str(error)
    return f"the rewritten graph is not valid ({reason(error)})"


def _with_matching_head(
    original: onnx.ModelProto, normalised: onnx.ModelProto, info: ModelInfo
) -> ModelInfo:
    """Adds the first head with which the rewritten graph matches the original."""
    _check_rewritable(info)
    expected, expected_prototypes = _read_original(original, info)
    for head in _possible_heads(normalised, info, expected):
        attempt = replace(info, head=head)
        table, *prototypes, _ = run_rewritten(
            normalised, attempt, Recipe(info.size, info.input_shape[0])
        )
        if info.built_in_score:  # Lower it, or too few rows would be left to compare.
            threshold = np.sort(table[4])[-_ROWS_TO_COMPARE:][0] * 0.9
            expected, _ = _read_original(with_score_threshold(original, threshold), info)
        check = _Comparison(info, table, len(expected.extras))
        rows_agree = (
            check.matches_every_anchor
            if expected.class_ids is None
            else check.matches_reported_rows
        )
        if rows_agree(expected) and all(map(check.is_close, prototypes, expected_prototypes)):
            return attempt
    raise NotRewritableError("the rewritten graph's results differ from the original's")


def _check_rewritable(info: ModelInfo) -> None:
    if info.family.decoding is None:
        raise NotRewritableError("it has its own post-processing built in")
    if info.precision == "int8":
        raise NotRewritableError("it is quantised")
    if info.input_shape[1] != 3 or info.input_dtype == "uint8":
        raise NotRewritableError("its input is not float with channels first")
    if not info.class_count:
        raise NotRewritableError("its graph does not show how many classes it has")


def _possible_heads(
    model: onnx.ModelProto, info: ModelInfo, expected: Predictions
) -> Iterator[Head | None]:
    if not info.family.has_head:
        yield None
        return
    head = find_head(
        model, info, len(expected.extras), lambda tensors: _shapes_of(model, info, tensors)
    )
    if info.family.decoding == "anchors":
        yield _with_anchor_sizes(model, replace(info, head=head), head, expected)
    elif info.family.decoding == "distances" and info.family.task in ("pose", "obb"):
        likely = head.bin_values is None
        yield from (replace(head, direct_extras=direct) for direct in (likely, not likely))
    else:
        yield head


def _with_anchor_sizes(
    model: onnx.ModelProto, info: ModelInfo, head: Head, expected: Predictions
) -> Head:
    """Exporters fold anchor sizes into other constants, so compare with a run at size 1."""
    table, *_ = run_rewritten(model, info, Recipe(info.size, info.input_shape[0]))
    sizes, unit_sizes = expected.corners[2:] - expected.corners[:2], table[2:4] - table[:2]
    ratios = sizes / np.maximum(unit_sizes, 1e-9)
    counts = [ANCHORS_PER_CELL * len(cells(info.size, [stride])[1]) for stride in head.strides]
    levels = np.split(ratios, np.cumsum(counts)[:-1], axis=1)
    medians = [np.median(level.reshape(2, ANCHORS_PER_CELL, -1), axis=2) for level in levels]
    return replace(head, anchor_sizes=tuple(tuple(m.T.ravel().tolist()) for m in medians))


class _Comparison:
    """Compares tensors, because comparing detections would pass whenever nothing is found."""

    def __init__(self, info: ModelInfo, table: Array, extra_count: int) -> None:
        self._pixels, self._relative = (3.0, 0.1) if info.precision == "fp16" else (0.25, 0.01)
        end = len(table) - extra_count
        self._corners, self._extras = table[:4], table[end:]
        self._scores, self._class_ids = table[4:end:2], table[5:end:2]
        self._extra_tolerance = np.full(extra_count, self._relative)
        if info.keypoint_shape is not None:  # Their x and y are pixels, as the boxes are.
            self._extra_tolerance.reshape(info.keypoint_shape)[:, :2] = self._pixels

    def is_close(self, ours: Array, theirs: Array) -> bool:
        return bool(np.allclose(ours, theirs, rtol=self._relative / 10, atol=self._relative))

    def matches_every_anchor(self, expected: Predictions) -> bool:
        if expected.corners.shape != self._corners.shape:
            return False
        chosen = np.take_along_axis(expected.scores, self._class_ids.astype(np.intp), axis=0)
        return bool(
            np.allclose(self._corners, expected.corners, rtol=1e-4, atol=self._pixels)
            and self._same_score(self._scores[0], expected.scores.max(axis=0)).all()
            and self._same_score(self._scores, chosen).all()
            and self._same_extras(self._extras, expected.extras)
        )

    def matches_reported_rows(self, expected: Predictions) -> bool:
        """Every row that the original reports is among our anchors, and the top scores match."""
        rows = np.flatnonzero(expected.scores[0] > 0).tolist()
        same_best = self._same_score(self._scores.max(), expected.scores.max(initial=0))
        return bool(len(rows) and same_best) and all(self._has_row(expected, row) for row in rows)

    def _has_row(self, expected: Predictions, row: int) -> bool:
        assert expected.class_ids is not None
        distances = np.abs(self._corners - expected.corners[:, row, None]).max(axis=0)
        score = expected.scores[0, row]
        for anchor in np.flatnonzero(distances <= self._pixels):
            scores, class_ids = self._scores[:, anchor], self._class_ids[:, anchor]
            is_listed = self._same_score(scores, score) & (class_ids == expected.class_ids[row])
            ranks_lower = score <= scores[-1] * (1 + self._relative)
            same_extras = self._same_extras(self._extras[:, anchor], expected.extras[:, row])
            if same_extras and (is_listed.any() or (ranks_lower and len(scores) > 1)):
                return True
            if same_extras and self._same_score(scores[-1], score):  # Classes that tie.
                return True
        return False

    def _same_extras(self, ours: Array, theirs: Array) -> bool:
        tolerance = self._extra_tolerance + np.abs(theirs.T) * self._relative / 10
        return bool((tolerance >= np.abs(ours - theirs).T).all())

    def _same_score(self, ours: Array, theirs: Array) -> Array:
        return np.asarray(np.isclose(ours, theirs, rtol=self._relative, atol=1e-6))


def _run_plain(model: onnx.ModelProto, shape: Shape, normalisation: Normalisation) -> list[Array]:
    return run_on_sample(open_on_cpu(model.SerializeToString(), shape), normalisation)


def _read_original(model: onnx.ModelProto, info: ModelInfo) -> tuple[Predictions, list[Array]]:
    """The first image's results, and its mask prototypes if there are any."""
    raw = _run_plain(model, info.input_shape, info.normalisation)
    outputs = [output.astype(np.float32) for output in raw]
    predictions = info.family.layout.read(RawOutputs(outputs, 0, info.class_count, info.size))
    return predictions, [outputs[1][0]] if info.family.task == "segment" else []


def run_rewritten(model: onnx.ModelProto, info: ModelInfo, recipe: Recipe) -> list[Array]:
    """The first image's outputs."""
    graph = rewrite(model, info, recipe).SerializeToString()
    session = open_on_cpu(graph, (recipe.batch, *recipe.size, 3))
    session.input[:] = sample_image(recipe.size)
    return [output[0] for output in session.run()]


def _shapes_of(original: onnx.ModelProto, info: ModelInfo, tensors: Sequence[str]) -> list[Shape]:
    """From a run, because shape inference gives up on the attention in a dynamic export."""
    if not tensors:
        return []
    outputs = run_on_sample(session_at(original, info, tensors), info.normalisation)
    return [output.shape for output in outputs]
