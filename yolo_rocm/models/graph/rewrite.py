"""Rewrites a graph so that the host does almost nothing per frame.

The result takes uint8 [batch, height, width, BGR] and gives float32 [batch, rows, anchors]. The
rows are each anchor's corners in input pixels, then the score and index of its best class or group
(several pairs, if the family ranks them), then any mask coefficients, keypoints or angle. Mask
prototypes are a second output. The last output is the class summary, [batch, classes, 2]: each
class's mean and peak log score, so that a check also covers classes that never rank first.

For video it can take NV12 instead, laid out as `vision/yuv.py` says.

`normalise_graph` comes before the rewrite, and is also applied on the plain path.
"""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import TensorProto, helper

from yolo_rocm.models.agreement import SMALLEST_SCORE
from yolo_rocm.models.graph.builder import (
    Builder,
    NotRewritableError,
    attributes_of,
    constant_value,
    copy_of,
    cut_at,
    floats,
    inferred_shapes,
    ints,
    opset_of,
    producers,
    prune,
    replace_all,
)
from yolo_rocm.models.graph.head import Decoded, HeadDecoder
from yolo_rocm.models.graph.precision import convert_to_half, quantise
from yolo_rocm.models.info import ModelInfo
from yolo_rocm.models.labels import group_matrix
from yolo_rocm.models.layouts import Shape
from yolo_rocm.types import Array, Groups, Normalisation, Size
from yolo_rocm.vision.yuv import COLOUR_SPACES, bgr_matrix, nv12_slot_shape

_PIXELS = "yolo_rocm_pixels"
_CANDIDATES = "yolo_rocm_candidates"
_PROTOTYPES = "yolo_rocm_prototypes"
_CLASS_SUMMARY = "yolo_rocm_class_summary"
_MIN_OPSET = 13  # Before this, Softmax flattens its input instead of taking an axis.
_BELOW_ANY_SCORE = -1e4
_GIVE_STANDARD_STRIDES = {"Reshape", "Flatten", "MatMul", "Gemm", "Shape"}
_SIDE_INPUTS = ("pixel_mask", "orig_target_sizes")


@dataclass(frozen=True)
class Recipe:
    size: Size
    batch: int = 1
    half: str | None = None
    """fp16 or bf16, to convert the network to."""
    groups: Groups | None = None
    normalisation: Normalisation | None = None
    """In place of the model's own."""
    int8_ranges: Mapping[str, float] | None = None
    takes_nv12: bool = False


def rewrite(original: onnx.ModelProto, info: ModelInfo, recipe: Recipe) -> onnx.ModelProto:
    model = _static_copy(original, info)
    tensors = _network_outputs(model.graph, info)
    # What follows the head has the input size baked in, and loses precision in fp16.
    cut_at(model.graph, [name for names in tensors.values() for name in names])
    is_reshaped = (recipe.size, recipe.batch) != (info.size, info.input_shape[0])
    if is_reshaped and info.head is not None and not info.dynamic:
        _resize(model, info.size, recipe.size, recipe.batch)
    _prepend_preprocessing(model, recipe.normalisation or info.normalisation, recipe)
    if recipe.half:
        refines_boxes = any(node.op_type == "GridSample" for node in model.graph.node)
        convert_to_half(model, recipe.half, decodes_boxes=refines_boxes)
    if recipe.int8_ranges:
        quantise(model, recipe.int8_ranges)
    append_decoding(model, info, tensors, recipe)
    return model


def _static_copy(original: onnx.ModelProto, info: ModelInfo) -> onnx.ModelProto:
    model = copy_of(original)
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


def _network_outputs(graph: onnx.GraphProto, info: ModelInfo) -> dict[str, Sequence[str]]:
    """The tensors to decode, by role."""
    outputs = [output.name for output in graph.output]
    if info.head is not None:
        prototypes = outputs[1:2] if info.family.task == "segment" else []
        return {**info.head.tensors, "prototypes": prototypes}
    if info.family.decoding == "queries":
        return {"all": outputs}
    if info.family.decoding == "ranked queries":
        outputs = list(_before_ranking(graph))
    boxes = outputs.pop(info.box_output)
    return {"box": [boxes], "class": outputs}


def _before_ranking(graph: onnx.GraphProto) -> tuple[str, str]:
    """The boxes and scores of all RT-DETR's queries, from before its last TopK."""
    producer_of = producers(graph)

    def source(tensor: str, wanted: str) -> str:
        while node := producer_of.get(tensor):
            tensor = node.input[0]
            if node.op_type == wanted:
                return tensor
            if node.op_type not in ("Cast", "Unsqueeze", "Reshape", "Concat"):
                break
        raise NotRewritableError("its last TopK is not where RT-DETR has it")

    rankings = [node for node in graph.node if node.op_type == "TopK"]
    flattening = producer_of.get(rankings[-1].input[0]) if rankings else None
    if flattening is None or flattening.op_type not in ("Flatten", "Reshape"):
        raise NotRewritableError("its last TopK is not where RT-DETR has it")
    return source(graph.output[0].name, "GatherElements"), flattening.input[0]


def _resize(model: onnx.ModelProto, old_size: Size, new_size: Size, batch: int) -> None:
    """Rewrites the constant shapes in a network that is already cut at its head.

    Convolutions take any size. Attention blocks flatten a grid and restore it with Reshapes, whose
    shapes are constants. Any other node with a size baked in raises NotRewritableError.
    """
    shapes = inferred_shapes(model)
    builder = Builder(model, "resized")
    (height, width), (new_height, new_width) = old_size, new_size
    grids = {
        (height // stride, width // stride): (new_height // stride, new_width // stride)
        for stride in (4, 8, 16, 32, 64)
    }
    for node in model.graph.node:
        if node.op_type not in ("Resize", "Reshape"):
            continue
        before, after = shapes.get(node.input[0], ()), shapes.get(node.output[0], ())
        if node.op_type == "Resize" and len(node.input) > 3 and node.input[3]:
            node.input[2:] = [builder.constant(_resize_scales(before, after))]
        target = constant_value(model.graph, node.input[1]) if node.op_type == "Reshape" else None
        if target is not None and target.any():  # All zeros keeps the shape, whatever it is.
            # A new constant each time, because exporters share equal ones between nodes.
            node.input[1] = builder.constant(ints(batch, *_new_shape(before, after, grids)[1:]))


def _resize_scales(before: Shape, after: Shape) -> Array:
    """The scales that replace a Resize's fixed output size."""
    if not before or len(before) != len(after) or (floats(after) % floats(before)).any():
        raise NotRewritableError("it upsamples to a fixed size")
    return floats(after) / floats(before)


def _new_shape(before: Shape, after: Shape, grids: dict[Size, Size]) -> Shape:
    if len(before) == len(after) == 4 and before[0] == after[0]:
        for (height, width), (new_height, new_width) in grids.items():
            if before[2:] == (height, width) and after[3] == height * width:
                return (*after[:3], new_height * new_width)
            if after[2:] == (height, width) and before[3] == height * width:
                return (*after[:2], new_height, new_width)
    raise NotRewritableError("it has a Reshape that is tied to the exported size")


def _prepend_preprocessing(
    model: onnx.ModelProto, normalisation: Normalisation, recipe: Recipe
) -> None:
    graph = model.graph
    image = graph.input[0]
    element = image.type.tensor_type.elem_type
    network = list(graph.node)
    builder = Builder(model, "input")
    mean, scale = 255 * floats(normalisation.mean), floats(1 / (255 * np.array(normalisation.std)))
    to_bgr = slice(None, None, -1 if normalisation.channel_order == "rgb" else 1)
    # Dividing the weights by 255 would push the small ones below fp16's normal range.
    fold_scale = element == TensorProto.FLOAT and not recipe.half and not mean.any()
    folded = _fold_into_first_conv(builder, network, image.name, scale if fold_scale else 1, to_bgr)

    del graph.node[:]
    shape: Shape = (recipe.batch, *recipe.size, 3)
    if recipe.takes_nv12:
        shape = (recipe.batch, *nv12_slot_shape(recipe.size))
        tensor = _bgr_from_nv12(builder, recipe.batch, *recipe.size)
    else:
        tensor = builder.op("Cast", _PIXELS, to=TensorProto.FLOAT)
        tensor = builder.op("Transpose", tensor, perm=[0, 3, 1, 2])
    # MIGraphX needs this same-shape Reshape: see `_make_transposes_contiguous`.
    tensor = builder.reshape(tensor, recipe.batch, 3, *recipe.size)
    if mean.any():  # A mean cannot be folded through zero padding.
        tensor = builder.op("Sub", tensor, mean[to_bgr, None, None])
    if not (folded and fold_scale) and (scale != 1).any():
        tensor = builder.op("Mul", tensor, scale[to_bgr, None, None])
    if not folded and normalisation.channel_order == "rgb":
        tensor = builder.op("Gather", tensor, ints(2, 1, 0), axis=1)
    builder.op("Cast", tensor, name=image.name, to=element)
    graph.node.extend(network)
    replace_all(graph.input, [helper.make_tensor_value_info(_PIXELS, TensorProto.UINT8, shape)])


def _bgr_from_nv12(builder: Builder, batch: int, height: int, width: int) -> str:
    """[batch, BGR, height / 2, 2, width / 2, 2], so that U and V broadcast over their blocks.

    Each frame has its own colour space, as a batch may hold several cameras.
    """
    op, cut, end = builder.op, builder.slice, height * 3 // 2

    def as_floats(tensor: str, *shape: int) -> str:
        return op("Cast", builder.reshape(tensor, batch, *shape), to=TensorProto.FLOAT)

    marks = cut(cut(_PIXELS, end, end + 1), 0, len(COLOUR_SPACES), axis=2)
    matrices = floats([bgr_matrix(*space).T.ravel() for space in COLOUR_SPACES])
    matrix = op("ReduceSum", op("Mul", as_floats(marks, len(COLOUR_SPACES), 1), matrices), ints(1))
    columns = builder.reshape(matrix, batch, 12, 1, 1, 1, 1)
    luma = as_floats(cut(_PIXELS, 0, height), 1, height // 2, 2, width // 2, 2)
    chroma = as_floats(cut(_PIXELS, height, end), 1, height // 2, 1, width // 2, 2)
    total = cut(columns, 9, 12)
    for index, plane in enumerate([luma, cut(chroma, 0, 1, axis=5), cut(chroma, 1, 2, axis=5)]):
        total = op("Add", total, op("Mul", plane, cut(columns, 3 * index, 3 * index + 3)))
    return op("Clip", op("Round", total), floats(0), floats(255))


def _fold_into_first_conv(
    builder: Builder,
    network: list[onnx.NodeProto],
    image: str,
    scale: np.ndarray | float,
    to_bgr: slice,
) -> bool:
    """Makes the first Conv take BGR, times `scale`. False if the graph starts some other way."""
    readers = [node for node in network if image in node.input]
    if len(readers) != 1 or readers[0].op_type != "Conv":
        return False
    weights = constant_value(builder.graph, readers[0].input[1])
    if weights is None or weights.shape[1] != 3:
        return False
    scaled = (weights * np.reshape(scale, (-1, 1, 1))).astype(weights.dtype)
    readers[0].input[1] = builder.constant(scaled[:, to_bgr])
    return True


def append_decoding(
    model: onnx.ModelProto,
    info: ModelInfo,
    tensors: dict[str, Sequence[str]],
    recipe: Recipe,
    anchors: str | None = None,
) -> None:
    """Appends box decoding and the reduction to each anchor's best classes, all in fp32."""
    builder = Builder(model, "output")
    decoded = HeadDecoder(builder, info, recipe.size, tensors, anchors).build()
    ranked = _grouped(builder, decoded, info, recipe.groups) if recipe.groups else decoded
    count = len(recipe.groups) if recipe.groups else info.class_count
    best = _best_classes(builder, ranked, count, info.family.classes_per_box)
    rows = [decoded.corners, *best, decoded.extras]
    builder.op("Concat", *filter(None, rows), axis=1, name=_CANDIDATES)
    ranks = {_CANDIDATES: 3}
    for prototypes in tensors.get("prototypes", ()):
        ranks[builder.op("Cast", prototypes, name=_PROTOTYPES, to=TensorProto.FLOAT)] = 4
    summaries = [_summary(builder, scored) for scored in dict.fromkeys([decoded, ranked])]
    ranks[builder.op("Concat", *summaries, axis=1, name=_CLASS_SUMMARY)] = 3
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, (recipe.batch, *[None] * (rank - 1)))
        for name, rank in ranks.items()
    ]
    replace_all(model.graph.output, outputs)
    prune(model.graph, ranks)


def _grouped(builder: Builder, decoded: Decoded, info: ModelInfo, groups: Groups) -> Decoded:
    scores = builder.op("Sigmoid", decoded.scores) if decoded.are_logits else decoded.scores
    sums = builder.op("MatMul", group_matrix(groups, info.class_count), scores)
    return decoded._replace(scores=sums, are_logits=False)


def _best_classes(builder: Builder, decoded: Decoded, count: int, ranks: int) -> list[str]:
    """A score row and an index row for each rank. The index is `count` if every score is NaN.

    Not ArgMax or TopK: up to ROCm 7.2.4 and 6.4, MIGraphX ships those precompiled for a few GPUs
    and aborts on the others. ReduceMax and elementwise operators are compiled for the GPU at hand.
    """
    op, scores = builder.op, decoded.scores
    countdown = floats(np.arange(count, 0, -1))[:, None]  # So that the first class wins a tie.
    rows = []
    for _ in range(min(ranks, count)):
        best = builder.reduce("ReduceMax", scores, axis=1)
        tied_best = op("Where", op("Equal", scores, best), countdown, floats(0))
        first = builder.reduce("ReduceMax", tied_best, axis=1)
        if decoded.are_logits:  # One sigmoid per anchor, not one per class.
            best = op("Sigmoid", best)
        if decoded.objectness:
            best = op("Mul", best, decoded.objectness)
        rows += [best, op("Sub", floats(count), first)]
        scores = op("Where", op("Equal", first, countdown), floats(_BELOW_ANY_SCORE), scores)
    return rows


def _summary(builder: Builder, decoded: Decoded) -> str:
    """The class summary. Its mean carries any NaN to the host, which ReduceMax need not do."""
    logs = decoded.scores
    if not decoded.are_logits:
        logs = builder.op("Log", builder.op("Add", logs, floats(SMALLEST_SCORE)))
    columns = [builder.reduce(kind, logs, axis=2) for kind in ("ReduceMean", "ReduceMax")]
    summary, floor = builder.op("Concat", *columns, axis=2), floats(_BELOW_ANY_SCORE)
    # A bias of minus infinity switches a class off. Unlike Max, this keeps a NaN on every engine.
    return builder.op("Where", builder.op("Less", summary, floor), floor, summary)


def normalise_graph(model: onnx.ModelProto) -> bool:
    """Works around faults of exporters and of MIGraphX. Returns whether the graph changed."""
    changed = _make_transposes_contiguous(model) | _prevent_pad_fusion(model)
    changed |= _prevent_resize_fusion(model)
    return changed | _floor_index_divisions(model) | _sort_nodes(model.graph)


def pin_side_inputs(model: onnx.ModelProto) -> bool:
    """Makes a DETR's second input a constant of ones: "no padding", or "boxes from 0 to 1"."""
    graph = model.graph
    pinned = [value for value in graph.input if value.name in _SIDE_INPUTS]
    for value in pinned:
        tensor = value.type.tensor_type
        shape = [dim.dim_value or 1 for dim in tensor.shape.dim]
        ones = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        graph.initializer.append(onnx.numpy_helper.from_array(ones, value.name))
        graph.input.remove(value)
    return bool(pinned)


def _make_transposes_contiguous(model: onnx.ModelProto) -> bool:
    """MIGraphX carries a Transpose's strides through convolutions, which silently corrupts every
    later Resize. A Reshape to the same shape, right after the Transpose, stops that.
    """
    producer_of = producers(model.graph)
    pending = [n.input[0] for n in model.graph.node if n.op_type in ("Resize", "Upsample")]
    seen, builder, changed = set(), Builder(model, "normalised"), False
    while pending:
        tensor = pending.pop()
        node = producer_of.get(tensor)
        if tensor in seen or node is None or node.op_type in _GIVE_STANDARD_STRIDES:
            continue
        seen.add(tensor)
        if node.op_type == "Transpose" and node.attribute:
            node.output[0] = f"{tensor}/strided"
            same_shape = ints(*[0] * len(node.attribute[0].ints))
            builder.op("Reshape", node.output[0], same_shape, name=tensor)
            changed = True
        else:
            pending.extend(node.input)
    return changed


def _prevent_pad_fusion(model: onnx.ModelProto) -> bool:
    """MIGraphX folds a Pad into the MaxPool after it, which then ignores the zeros, so negative
    values win at the border. A Max of the tensor with itself keeps the two apart.
    """
    padded = {node.output[0] for node in model.graph.node if node.op_type == "Pad"}
    pools = [n for n in model.graph.node if n.op_type == "MaxPool" and n.input[0] in padded]
    builder = Builder(model, "padded")
    for pool in pools:
        pool.input[0] = builder.op("Max", pool.input[0], pool.input[0])
    return bool(pools)


def _prevent_resize_fusion(model: onnx.ModelProto) -> bool:
    """MIGraphX fuses a nearest Resize with the Add after it, and aborts on reshaping the bias of
    the convolution on the other side, as in YuNet. A 1x1 MaxPool keeps the two apart.
    """
    added = {name for node in model.graph.node if node.op_type == "Add" for name in node.input}
    resizes = [
        node
        for node in model.graph.node
        if node.op_type == "Resize"
        and node.output[0] in added
        and attributes_of(node).get("mode", b"nearest") == b"nearest"
        and (scales := constant_value(model.graph, node.input[-1])) is not None
        and scales.size == 4  # MaxPool needs images.
    ]
    builder = Builder(model, "unfused")
    for node in resizes:
        tensor, node.output[0] = node.output[0], f"{node.output[0]}/resized"
        builder.op("MaxPool", node.output[0], name=tensor, kernel_shape=[1, 1])
    return bool(resizes)


def _floor_index_divisions(model: onnx.ModelProto) -> bool:
    """Some DETRs split TopK's index into a query and a class. MIGraphX's GPU target divides int64
    as floats and keeps the fraction, so every class would be 0. Floats hold such indexes exactly.
    """
    graph = model.graph
    indexes = {node.output[1] for node in graph.node if node.op_type == "TopK"}
    divisions = [node for node in graph.node if node.op_type == "Div" and node.input[0] in indexes]
    builder = Builder(model, "floored")
    for node in divisions:
        node.input[:] = [builder.op("Cast", name, to=onnx.TensorProto.FLOAT) for name in node.input]
        quotient, node.output[0] = node.output[0], f"{node.output[0]}/fraction"
        whole = builder.op("Floor", node.output[0])
        builder.op("Cast", whole, name=quotient, to=onnx.TensorProto.INT64)
    return bool(divisions)


def _sort_nodes(graph: onnx.GraphProto) -> bool:
    """Puts each node after those it reads. fp16 converters append their Casts at the end."""
    nodes = list(graph.node)
    position_of = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    waits_for = [{position_of[n] for n in node.input if n in position_of} for node in nodes]
    if all(earlier < position for position, needs in enumerate(waits_for) for earlier in needs):
        return False
    sorter = TopologicalSorter(dict(enumerate(waits_for)))
    sorter.prepare()
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    replace_all(graph.node, (nodes[position] for position in order))
    return True
