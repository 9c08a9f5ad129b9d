"""Opens an ONNX file to learn what it is, and whether the rewrite is faithful to it.

Importing `onnx` is slow, so only a cache miss imports this module.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.errors import ModelError, YoloRocmError, reason
from yolo_rocm.models import coco, layouts
from yolo_rocm.models.families import Evidence, Metadata
from yolo_rocm.models.graph import (
    NotRewritableError,
    built_in_thresholds,
    class_axis,
    has_varying_shapes,
    normalise_graph,
    pin_side_inputs,
    prune,
    replace_all,
    with_score_threshold,
)
from yolo_rocm.models.head import find_head
from yolo_rocm.models.info import Head, ModelInfo
from yolo_rocm.models.layouts import ANCHORS_PER_CELL, Reading, Sample, Shape, cells
from yolo_rocm.models.precision import stored_precision
from yolo_rocm.models.recognise import recognise, stale_metadata
from yolo_rocm.models.rewrite import Recipe, check_rewritable, rewrite
from yolo_rocm.types import STRIDE, Array, Normalisation
from yolo_rocm.vision.letterbox import fill_plain_input, input_size
from yolo_rocm.vision.sample_image import sample_image

_FAILURES = (YoloRocmError, RuntimeError, ValueError, onnx.shape_inference.InferenceError)
_ROWS_TO_COMPARE = 200


def read_onnx(path: Path, *, with_weights: bool = True) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if with_weights:
            _load_weights(model, path.parent)
        if not model.graph.node or not model.opset_import:
            raise ValueError("it holds no graph")
    except Exception as error:  # From protobuf, onnx's checker or the file system.
        raise ModelError(
            f'"{path}" is not an ONNX model, or is cut short: {reason(error)}.',
            "Export or download it again.",
        ) from error
    return model


def _load_weights(model: onnx.ModelProto, folder: Path) -> None:
    """onnx refuses a weights file that is a link, as each file in a Hugging Face cache is."""
    for tensor in filter(uses_external_data, model.graph.initializer):
        location = next(entry for entry in tensor.external_data if entry.key == "location")
        weights = folder / location.value
        if weights.is_symlink() and location.value == weights.name:
            location.value = weights.resolve().name
            load_external_data_for_tensor(tensor, str(weights.resolve().parent))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    onnx.load_external_data_for_model(model, str(folder))


def weight_files(path: Path) -> list[str]:
    """The files beside the model that hold its weights."""
    graph = read_onnx(path, with_weights=False).graph
    constants = (attribute.t for node in graph.node for attribute in node.attribute)
    tensors = filter(uses_external_data, [*graph.initializer, *constants])
    return sorted({e.value for t in tensors for e in t.external_data if e.key == "location"})


def examine(path: Path, family: str | None = None) -> ModelInfo:
    original, normalised = read_onnx(path), onnx.ModelProto()
    has_side_inputs = pin_side_inputs(original)
    normalised.CopyFrom(original)
    needs_copy = normalise_graph(normalised) or has_side_inputs or bool(weight_files(path))
    info = _describe(original, family, needs_copy)
    if has_side_inputs:  # They are pinned for one image.
        info = replace(info, dynamic_batch=False)
    if not info.family.layout.has_class_scores:
        info = _with_selection(normalised, info, overruled=family is not None)
    if info.names is None and info.class_count == len(coco.NAMES_BY_CATEGORY_ID):
        is_detr_kin = not info.family.needs_nms and info.family.letterbox == "stretch"
        info = replace(info, names=coco.NAMES_BY_CATEGORY_ID if is_detr_kin else None)
    return with_checked_rewrite(original, normalised, info)


def _describe(model: onnx.ModelProto, wanted: str | None, needs_copy: bool) -> ModelInfo:
    metadata = _metadata(model)
    image = _image_input(model.graph)
    tensor = image.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    declared = [max(0, dim.dim_value) for dim in tensor.shape.dim]
    channels_last = declared[3:] == [3] and declared[1] != 3
    defaults = (1, *metadata.size, 3) if channels_last else (1, 3, *metadata.size)
    shape = tuple(declared)
    if len(shape) == len(defaults):
        shape = tuple(length or default for length, default in zip(shape, defaults, strict=True))

    evidence = Evidence(
        size=input_size(shape, dtype),
        takes_bytes=dtype.name == "uint8",
        outputs=run_plain(model, shape, Normalisation()),
        output_names=[output.name for output in model.graph.output],
        ops=frozenset(node.op_type for node in model.graph.node),
        metadata=metadata,
    )
    family, class_count, keypoint_shape, names = recognise(evidence, wanted)
    unaided = family
    with suppress(ModelError):
        unaided = recognise(evidence).family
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
        needs_copy=needs_copy,
        description=metadata.text.get("description", "").strip() or None,
        likelier_family=None if unaided is family else unaided.name,
        keypoint_shape=keypoint_shape,
        has_varying_shapes=has_varying_shapes(model.graph),
        box_output=layouts.box_output(evidence.outputs) if is_pair else 0,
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


def _with_selection(model: onnx.ModelProto, info: ModelInfo, overruled: bool) -> ModelInfo:
    """Adds what only the inside of a graph that chooses its own detections can tell."""
    if found := class_axis(model.graph):
        tensor, axis = found
        count = shapes_of(model, info, [tensor])[0][axis]
        if info.names and count > len(info.names) and not overruled:
            raise stale_metadata(_metadata(model), info.family, count)
        if count > info.class_count:
            info = replace(info, class_count=count, names=None)
    if not info.family.needs_nms:
        return info
    score, iou = built_in_thresholds(model.graph)
    return replace(info, built_in_score=score, built_in_iou=iou)


def with_checked_rewrite(
    original: onnx.ModelProto, normalised: onnx.ModelProto, info: ModelInfo
) -> ModelInfo:
    try:
        info = _faithful(original, normalised, info)
    except (NotRewritableError, *_FAILURES) as error:
        return replace(info, rewrite_obstacle=_obstacle(error), resize_obstacle=_obstacle(error))
    if info.dynamic:
        return info
    try:
        if info.head is None:
            raise NotRewritableError("it was exported that way, and has no head to cut at")
        size = 2 * STRIDE, 4 * STRIDE
        run_rewritten(normalised, info, Recipe(size, batch=info.input_shape[0] + 1))
    except (NotRewritableError, *_FAILURES) as error:
        return replace(info, resize_obstacle=_obstacle(error))
    return info


def _obstacle(error: Exception) -> str:
    if isinstance(error, NotRewritableError):
        return str(error)
    return f"the rewritten graph is not valid ({reason(error)})"


def _faithful(original: onnx.ModelProto, normalised: onnx.ModelProto, info: ModelInfo) -> ModelInfo:
    check_rewritable(info)
    expected, expected_prototypes = read_original(original, info)
    for head in _possible_heads(normalised, info, expected):
        attempt = replace(info, head=head)
        table, *prototypes, _ = run_rewritten(
            normalised, attempt, Recipe(info.size, info.input_shape[0])
        )
        if info.built_in_score:  # Few rows would pass it, or none.
            threshold = np.sort(table[4])[-_ROWS_TO_COMPARE:][0] * 0.9
            expected, _ = read_original(with_score_threshold(original, threshold), info)
        check = _Comparison(info, table, len(expected.extras))
        rows_agree = check.every_anchor if expected.class_ids is None else check.chosen_rows
        if rows_agree(expected) and all(map(check.alike, prototypes, expected_prototypes)):
            return attempt
    raise NotRewritableError("the rewritten graph's results differ from the original's")


def _possible_heads(
    model: onnx.ModelProto, info: ModelInfo, expected: Reading
) -> Iterator[Head | None]:
    if not info.family.has_head:
        yield None
        return
    head = find_head(
        model, info, len(expected.extras), lambda tensors: shapes_of(model, info, tensors)
    )
    if info.family.tail == "anchors":
        yield _with_anchor_sizes(model, replace(info, head=head), head, expected)
    elif info.family.task in ("pose", "obb"):
        likely = head.bin_values is None
        yield from (replace(head, direct_extras=direct) for direct in (likely, not likely))
    else:
        yield head


def _with_anchor_sizes(
    model: onnx.ModelProto, info: ModelInfo, head: Head, expected: Reading
) -> Head:
    """Exporters fold anchors into other constants, so they are measured against anchors of 1."""
    table, *_ = run_rewritten(model, info, Recipe(info.size, info.input_shape[0]))
    sizes, unit_sizes = expected.corners[2:] - expected.corners[:2], table[2:4] - table[:2]
    ratios = sizes / np.maximum(unit_sizes, 1e-9)
    counts = [ANCHORS_PER_CELL * len(cells(info.size, [stride])[1]) for stride in head.strides]
    levels = np.split(ratios, np.cumsum(counts)[:-1], axis=1)
    medians = [np.median(level.reshape(2, ANCHORS_PER_CELL, -1), axis=2) for level in levels]
    return replace(head, anchor_sizes=tuple(tuple(m.T.ravel().tolist()) for m in medians))


class _Comparison:
    """Compares tensors, not detections, so that an empty scene cannot pass for agreement."""

    def __init__(self, info: ModelInfo, table: Array, extra_count: int) -> None:
        self._pixels, self._relative = (3.0, 0.1) if info.precision == "fp16" else (0.25, 0.01)
        end = len(table) - extra_count
        self._corners, self._extras = table[:4], table[end:]
        self._scores, self._class_ids = table[4:end:2], table[5:end:2]
        self._extra_slack = np.full(extra_count, self._relative)
        if info.keypoint_shape is not None:  # Their x and y are pixels, as the boxes are.
            self._extra_slack.reshape(info.keypoint_shape)[:, :2] = self._pixels

    def alike(self, ours: Array, theirs: Array) -> bool:
        return bool(np.allclose(ours, theirs, rtol=self._relative / 10, atol=self._relative))

    def every_anchor(self, expected: Reading) -> bool:
        if expected.corners.shape != self._corners.shape:
            return False
        chosen = np.take_along_axis(expected.scores, self._class_ids.astype(np.intp), axis=0)
        return bool(
            np.allclose(self._corners, expected.corners, rtol=1e-4, atol=self._pixels)
            and self._same_score(self._scores[0], expected.scores.max(axis=0)).all()
            and self._same_score(self._scores, chosen).all()
            and self._same_extras(self._extras, expected.extras)
        )

    def chosen_rows(self, expected: Reading) -> bool:
        """Every row that the original reports is one of our anchors, and its best is our best."""
        rows = np.flatnonzero(expected.scores[0] > 0).tolist()
        same_best = self._same_score(self._scores.max(), expected.scores.max(initial=0))
        return bool(len(rows) and same_best) and all(self._has(expected, row) for row in rows)

    def _has(self, expected: Reading, row: int) -> bool:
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
        slack = self._extra_slack + np.abs(theirs.T) * self._relative / 10
        return bool((slack >= np.abs(ours - theirs).T).all())

    def _same_score(self, ours: Array, theirs: Array) -> Array:
        return np.asarray(np.isclose(ours, theirs, rtol=self._relative, atol=1e-6))


def run_plain(model: onnx.ModelProto, shape: Shape, normalisation: Normalisation) -> list[Array]:
    session = open_on_cpu(model.SerializeToString(), shape)
    image = sample_image(input_size(shape, session.input.dtype))
    for slot in session.input:
        fill_plain_input(slot, image, normalisation)
    return session.run()


def read_original(model: onnx.ModelProto, info: ModelInfo) -> tuple[Reading, list[Array]]:
    """The first image's results, and its mask prototypes if there are any."""
    raw = run_plain(model, info.input_shape, info.family.normalisation)
    outputs = [output.astype(np.float32) for output in raw]
    reading = info.family.layout.read(Sample(outputs, 0, info.class_count, info.size))
    return reading, [outputs[1][0]] if info.family.task == "segment" else []


def run_rewritten(model: onnx.ModelProto, info: ModelInfo, recipe: Recipe) -> list[Array]:
    """The first image's outputs."""
    graph = rewrite(model, info, recipe).SerializeToString()
    session = open_on_cpu(graph, (recipe.batch, *recipe.size, 3))
    session.input[:] = sample_image(recipe.size)
    return [output[0] for output in session.run()]


def shapes_of(original: onnx.ModelProto, info: ModelInfo, tensors: Sequence[str]) -> list[Shape]:
    """From a run, because shape inference gives up on the attention in a dynamic export."""
    if not tensors:
        return []
    model = onnx.ModelProto()
    model.CopyFrom(original)
    replace_all(model.graph.output, map(onnx.helper.make_empty_tensor_value_info, tensors))
    prune(model.graph, tensors)
    outputs = run_plain(model, info.input_shape, info.family.normalisation)
    return [output.shape for output in outputs]
