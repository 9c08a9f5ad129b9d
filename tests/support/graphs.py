"""Small ONNX graphs whose right answers are known."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from yolo_rocm.models.graph.builder import Builder, floats, ints
from yolo_rocm.models.layouts import cells

NAMES = ("red", "green", "blue")
SIZE = (96, 128)
FULL_SCORE = 1 / (1 + np.exp(-2))
"""The score of a square whose channel is at 255."""


def save(model, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, name)
    return Path(name)


def empty_model(input_shape, opset=17, names=None, element=TensorProto.FLOAT, **metadata):
    image = helper.make_tensor_value_info("images", element, input_shape)
    output = helper.make_tensor_value_info("output0", TensorProto.FLOAT, None)
    graph = helper.make_graph([], "test", [image], [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    if names:
        metadata["names"] = repr(dict(enumerate(names)))
    helper.set_model_props(model, metadata)
    return model, Builder(model, "test")


def square_finder(
    size=SIZE,
    classes=3,
    names=NAMES,
    *,
    batch=1,
    bins=16,
    opset=17,
    bias=-8.0,
    twist=None,
    box_branch=None,
):
    """A v8-style network. Class c scores sigmoid(10 x channel c - 8) over each 32 px cell, and
    the box is the cell. The finer scales never fire, but go through a Resize as YOLO's do.

    `twist` changes it in a way that the rewrite must cope with, or notice. `box_branch` makes
    each scale's box tensor from `op` and its features.
    """
    model, builder = empty_model((batch, 3, *size), opset, names)
    op = builder.op

    def average(x, side):
        weights = floats(np.eye(3)[:, :, None, None] * np.ones((side, side)) / side**2)
        return op("Conv", x, weights, strides=[side, side])

    image = op("Relu", "images") if twist == "no first conv" else "images"
    fine = average(image, 8)
    coarse = average(average(fine, 2), 2)
    if twist == "detects through a resize":
        coarse = average(op("Resize", coarse, floats([]), floats([1, 1, 2, 2]), mode="nearest"), 2)
    if twist == "fixed reshape":
        flat = builder.reshape(coarse, batch, -1)
        coarse = builder.reshape(flat, batch, 3, size[0] // 32, size[1] // 32)
    middle = op("Resize", coarse, floats([]), floats([1, 1, 2, 2]), mode="nearest")

    half_a_cell = [0.5] if bins == 1 else [9, 9, *[-9] * (bins - 2)]
    boxes, logits, centres, strides = [], [], [], []
    for stride, features in ((8, fine), (16, middle), (32, coarse)):
        box = op("Conv", features, floats(np.zeros((4 * bins, 3, 1, 1))), floats(half_a_cell * 4))
        box = box_branch(op, features) if box_branch else box
        gain = np.eye(classes, 3)[:, :, None, None] * (10 if stride == 32 else 1)
        score = op("Conv", features, floats(gain), floats([bias] * classes))
        boxes.append(builder.reshape(box, batch, 4 * bins, -1))
        logits.append(builder.reshape(score, batch, classes, -1))
        rows, columns = np.indices((size[0] // stride, size[1] // stride)).reshape(2, -1)
        centres.append(np.stack([columns, rows]) + 0.5)
        strides.append(np.full(len(rows), stride))

    distances = op("Concat", *boxes, axis=2)
    if bins > 1:
        spread = op("Transpose", builder.reshape(distances, batch, 4, bins, -1), perm=[0, 3, 1, 2])
        spread = op("Transpose", op("Softmax", spread, axis=3), perm=[0, 3, 2, 1])
        distances = op("Conv", spread, floats(np.arange(bins).reshape(1, bins, 1, 1)))
        distances = builder.reshape(distances, batch, 4, -1)
    to_xywh = floats([[-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5], [1, 0, 1, 0], [0, 1, 0, 1]])
    origin = floats(np.vstack([np.hstack(centres), 0 * np.hstack(centres)]))
    if twist == "shifted boxes":
        origin[0] += 0.25
    xywh = op(
        "Mul", op("Add", op("MatMul", to_xywh, distances), origin), floats(np.hstack(strides))
    )
    scores = op("Sigmoid", op("Concat", *logits, axis=2))
    if twist == "scaled scores":
        scores = op("Mul", scores, floats(0.5))
    op("Concat", xywh, scores, axis=1, name="output0")
    return model


def nan_on_white(model):
    """Gives NaN for every image of a batch in which any has a white first pixel."""
    graph, network = model.graph, list(model.graph.node)
    del graph.node[:]
    op = Builder(model, "nan").op
    brightest = op("ReduceMax", op("Slice", "images", ints(0, 0), ints(1, 1), ints(2, 3)))
    root = op("Sqrt", op("Sub", floats(0.97), brightest))
    image = op("Add", "images", op("Mul", root, floats(1e-4)))  # MIGraphX folds a product with 0.
    for node in network:
        node.input[:] = [image if name == "images" else name for name in node.input]
    graph.node.extend(network)
    return model


def oriented_square_finder(direct_angle):
    """Finds a red 32 px cell in a 64 px input. The box reaches 2 cells along its own x axis from
    the cell's centre, and half a cell to each side, and is turned a quarter clockwise.
    """
    model, builder = empty_model((1, 3, 64, 64), names=["red"], task="obb")
    op, quarter = builder.op, np.pi / 2

    def head(bias, gain=0.0):
        tensors = []
        for stride in (8, 16, 32):
            weights = np.zeros((len(bias), 3, stride, stride))
            weights[:, 0] = gain * (stride == 32) / stride**2
            grid = op("Conv", "images", floats(weights), floats(bias), strides=[stride] * 2)
            tensors.append(builder.reshape(grid, 1, len(bias), -1))
        return op("Concat", *tensors, axis=2)

    angle = head([quarter if direct_angle else np.log(3)])
    if not direct_angle:
        angle = op("Mul", op("Sub", op("Sigmoid", angle), floats(0.25)), floats(np.pi))
    distances = head([0, 0.5, 2, 0.5])
    along = op("MatMul", floats([[-0.5, 0, 0.5, 0]]), distances)
    heading = op("Concat", op("Cos", angle), op("Sin", angle), axis=1)
    origins, strides = cells((64, 64), (8, 16, 32))
    centres = op("Add", op("Mul", along, heading), origins + 0.5)
    sizes = op("MatMul", floats([[1, 0, 1, 0], [0, 1, 0, 1]]), distances)
    boxes = op("Mul", op("Concat", centres, sizes, axis=1), strides)
    op("Concat", boxes, op("Sigmoid", head([-8], gain=10)), angle, axis=1, name="output0")
    return model


def constant_output(output, input_shape=(1, 3, 64, 64), **metadata):
    return constant_outputs({"output0": output}, (), input_shape, **metadata)


def constant_outputs(outputs, ops=(), input_shape=(1, 3, 64, 64), **metadata):
    """Gives the named `outputs` whatever the image. `ops` appear in the graph, to no effect."""
    model, builder = empty_model(input_shape, **metadata)
    image = builder.op("Cast", "images", to=TensorProto.FLOAT)
    nothing = builder.op("Mul", builder.op("ReduceMean", image, keepdims=0), floats(0))
    arguments = {"GridSample": [floats(np.zeros((1, 1, 1, 2)))], "Slice": [ints(0), ints(1)]}
    for op_type in ops:
        if op_type == "TopK":
            model.graph.node.append(
                helper.make_node("TopK", [image, builder.constant(ints(1))], ["top", "k"])
            )
        else:
            builder.op(op_type, image, *arguments.get(op_type, ()))
    del model.graph.output[:]
    for name, value in outputs.items():
        builder.op("Add", nothing, floats(value), name=name)
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    return model


def with_rows(rows, classes=3, anchors=84):
    """A v8 output from (corners, {class: score}) rows. 84 anchors fit a 64 px input."""
    output = np.zeros((1, 4 + classes, anchors), np.float32)
    for anchor, ((left, top, right, bottom), scores) in enumerate(rows):
        output[0, :4, anchor] = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        for class_id, score in scores.items():
            output[0, 4 + class_id, anchor] = score
    return output


def with_interface(model, element, *, channels_last=False, transposed_output=False):
    """The same network behind another input and output dtype or memory layout."""
    graph, builder = model.graph, Builder(model, "interface")
    batch, _, height, width = (dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim)
    nodes = list(graph.node)
    del graph.node[:]
    image = builder.op("Cast", "outer", to=TensorProto.FLOAT)
    if element == TensorProto.UINT8:
        image = builder.op("Div", image, floats(255))
    if channels_last:
        image = builder.op("Transpose", image, perm=[0, 3, 1, 2])
    builder.op("Identity", image, name="images")
    graph.node.extend(nodes)
    output_element = TensorProto.FLOAT if element == TensorProto.UINT8 else element
    output = builder.op("Cast", "output0", to=output_element)
    if transposed_output:  # The Reshape makes it contiguous, so the result is a strided view.
        output = builder.reshape(builder.op("Transpose", output, perm=[0, 2, 1]), 0, 0, 0)
        output = builder.op("Transpose", output, perm=[0, 2, 1])
    shape = (batch, height, width, 3) if channels_last else (batch, 3, height, width)
    graph.input[0].CopyFrom(helper.make_tensor_value_info("outer", element, shape))
    graph.output[0].CopyFrom(helper.make_tensor_value_info(output, output_element, None))
    return model
