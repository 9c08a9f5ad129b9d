"""Rewrites a graph so that the host does almost nothing per frame.

The result takes uint8 [batch, height, width, BGR] and gives float32 [batch, 6, anchors]: each
anchor's corners in input pixels, its best score, and the index of that class or group.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from yolo_rocm.model.families import DETR, Family
from yolo_rocm.model.graph import (
    Builder,
    NotRewritableError,
    constant_value,
    floats,
    ints,
    opset_of,
    prune,
    replace_all,
)
from yolo_rocm.model.head import Head, find_head
from yolo_rocm.model.info import ModelInfo
from yolo_rocm.model.labels import group_matrix
from yolo_rocm.model.precision import convert_to_half
from yolo_rocm.model.resize import resize
from yolo_rocm.types import Groups, Size

_PIXELS = "yolo_rocm_pixels"
_CANDIDATES = "yolo_rocm_candidates"
_MIN_OPSET = 13  # Before this, Softmax flattens its input instead of taking an axis.


@dataclass(frozen=True)
class Recipe:
    size: Size
    batch: int = 1
    half: bool = False
    groups: Groups | None = None


def rewrite(original: onnx.ModelProto, info: ModelInfo, recipe: Recipe) -> onnx.ModelProto:
    if info.precision == "int8":
        raise NotRewritableError("it is quantised")
    if info.input_shape[1] != 3 or info.input_dtype == "uint8":
        raise NotRewritableError("its input is not float with channels first")
    model = _pinned_copy(original, info)
    head = None if info.family is DETR else find_head(model, info.size, info.class_count)
    if head is not None:
        _cut(model, head)
        if (recipe.size, recipe.batch) != (info.size, info.input_shape[0]) and not info.dynamic:
            resize(model, info.size, recipe.size, recipe.batch)
    _take_pixels(model, info.family, recipe)
    if recipe.half:
        convert_to_half(model, decodes_boxes=False)
    _give_candidates(model, head, info.class_count, recipe)
    return model


def _pinned_copy(original: onnx.ModelProto, info: ModelInfo) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    if opset_of(model) < _MIN_OPSET:
        model = onnx.version_converter.convert_version(model, _MIN_OPSET)
    model.ir_version = max(model.ir_version, 7)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(info.input_dtype))
    image = helper.make_tensor_value_info(info.input_name, element, info.input_shape)
    replace_all(model.graph.input, [image])
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    return model


def _cut(model: onnx.ModelProto, head: Head) -> None:
    """What follows the head has the input size baked in, and loses precision in fp16."""
    tensors = [name for level in head.levels for name in (level.box_tensor, level.class_tensor)]
    replace_all(model.graph.output, map(helper.make_empty_tensor_value_info, tensors))
    prune(model.graph, tensors)


def _take_pixels(model: onnx.ModelProto, family: Family, recipe: Recipe) -> None:
    graph = model.graph
    image = graph.input[0]
    element = image.type.tensor_type.elem_type
    network = list(graph.node)
    builder = Builder(model, "input")
    # Dividing the weights by 255 would push the small ones below fp16's normal range.
    fold_scale = element == TensorProto.FLOAT and not recipe.half and not any(family.mean)
    scale = 1 / (255 * floats(family.std))
    folded = _fold_into_first_conv(builder, network, image.name, scale if fold_scale else 1.0)

    del graph.node[:]
    tensor = builder.op("Cast", _PIXELS, to=TensorProto.FLOAT)
    tensor = builder.op("Transpose", tensor, perm=[0, 3, 1, 2])
    # Without this same-shape Reshape, MIGraphX corrupts every later Resize: see `mend`.
    tensor = builder.reshape(tensor, recipe.batch, 3, *recipe.size)
    if not folded:
        tensor = builder.op("Gather", tensor, ints(2, 1, 0), axis=1)
    order = slice(None, None, -1 if folded else 1)
    if any(family.mean):  # A mean cannot be folded through zero padding.
        tensor = builder.op("Sub", tensor, 255 * floats(family.mean)[order, None, None])
    if not (folded and fold_scale):
        tensor = builder.op("Mul", tensor, scale[order, None, None])
    builder.op("Cast", tensor, name=image.name, to=element)
    graph.node.extend(network)
    shape = (recipe.batch, *recipe.size, 3)
    replace_all(graph.input, [helper.make_tensor_value_info(_PIXELS, TensorProto.UINT8, shape)])


def _fold_into_first_conv(
    builder: Builder, network: list[onnx.NodeProto], image: str, scale: np.ndarray | float
) -> bool:
    """Makes the first Conv take BGR, times `scale`. False if the graph starts some other way."""
    readers = [node for node in network if image in node.input]
    if len(readers) != 1 or readers[0].op_type != "Conv":
        return False
    weights = constant_value(builder.graph, readers[0].input[1])
    if weights is None or weights.shape[1] != 3:
        return False
    scaled = (weights * np.reshape(scale, (-1, 1, 1))).astype(weights.dtype)
    readers[0].input[1] = builder.constant(scaled[:, ::-1])
    return True


def _give_candidates(
    model: onnx.ModelProto, head: Head | None, class_count: int, recipe: Recipe
) -> None:
    """Appends box decoding and the reduction to each anchor's best class, all in fp32."""
    builder = Builder(model, "output")
    if head is None:
        corners, scores = _detr_outputs(builder, class_count, recipe.size)
    else:
        corners, scores = _head_outputs(builder, head, class_count, recipe.size)
    are_logits = head is not None
    if recipe.groups:
        scores = builder.op("Sigmoid", scores) if are_logits else scores
        scores = builder.op("MatMul", group_matrix(recipe.groups, class_count), scores)
    best = builder.reduce_max(scores, axis=1)
    if are_logits and not recipe.groups:  # One sigmoid per anchor, not one per class.
        best = builder.op("Sigmoid", best)
    index = builder.op("Cast", builder.op("ArgMax", scores, axis=1), to=TensorProto.FLOAT)
    builder.op("Concat", corners, best, index, axis=1, name=_CANDIDATES)
    output = helper.make_tensor_value_info(_CANDIDATES, TensorProto.FLOAT, (recipe.batch, 6, None))
    replace_all(model.graph.output, [output])
    prune(model.graph, [_CANDIDATES])


def _head_outputs(builder: Builder, head: Head, class_count: int, size: Size) -> tuple[str, str]:
    """[batch, 4, anchors] corners and [batch, classes, anchors] logits."""

    def joined(tensors: list[str], *channels: int) -> str:
        flat = [builder.reshape(tensor, 0, *channels, -1) for tensor in tensors]
        whole = builder.op("Concat", *flat, axis=len(channels) + 1)
        return builder.op("Cast", whole, to=TensorProto.FLOAT)

    box_tensors = [level.box_tensor for level in head.levels]
    if head.bin_values is None:
        distances = joined(box_tensors, 4)
    else:
        bins = builder.op("Softmax", joined(box_tensors, 4, len(head.bin_values)), axis=2)
        # Not a MatMul, which an engine that chooses its own precision would run in 16 bits.
        weighted = builder.op("Mul", bins, head.bin_values[:, None])
        distances = builder.op("ReduceSum", weighted, ints(2), keepdims=0)

    centres, strides = [], []
    for level in head.levels:
        rows, columns = np.indices([-(-side // level.stride) for side in size]).reshape(2, -1)
        centres.append((np.stack([columns, rows] * 2) + 0.5) * level.stride)
        strides.append(np.outer([-1, -1, 1, 1], np.full(len(rows), level.stride)))
    offsets = builder.op("Mul", distances, floats(np.hstack(strides)))
    corners = builder.op("Add", offsets, floats(np.hstack(centres)))
    return corners, joined([level.class_tensor for level in head.levels], class_count)


def _detr_outputs(builder: Builder, class_count: int, size: Size) -> tuple[str, str]:
    """[batch, 4, queries] corners and [batch, classes, queries] probabilities."""
    logits, boxes = (output.name for output in builder.graph.output)
    probabilities = builder.op("Softmax", logits, axis=2)
    probabilities = builder.op("Slice", probabilities, ints(0), ints(class_count), ints(2))
    to_corners = floats([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
    corners = builder.op("MatMul", boxes, to_corners * floats(size[::-1] * 2))
    return (
        builder.op("Transpose", corners, perm=[0, 2, 1]),
        builder.op("Transpose", probabilities, perm=[0, 2, 1]),
    )
