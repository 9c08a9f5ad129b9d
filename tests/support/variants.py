"""The same network, as other export tools write it."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from yolo_rocm.models.graph.builder import Builder, floats, ints


def with_tail(model, tail):
    """`tail(op, output)` gives the tensors that replace the first output."""
    graph = model.graph
    names = tail(Builder(model, f"tail{len(graph.node)}").op, graph.output[0].name)
    added = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
    outputs = [*added, *graph.output[1:]]
    del graph.output[:]
    graph.output.extend(outputs)
    return model


def with_front(model, front):
    """`front(op, image)` gives the tensor that the network reads."""
    graph, network = model.graph, list(model.graph.node)
    del graph.node[:]
    changed = front(Builder(model, "front").op, "images")
    for node in network:
        node.input[:] = [changed if name == "images" else name for name in node.input]
    graph.node.extend(network)
    return model


def transposed(model):
    return with_tail(model, lambda op, table: [op("Transpose", table, perm=[0, 2, 1])])


def as_fractions(model, size, classes, keypoints=0):
    height, width = size
    sides = [width, height] * 2 + [1] * classes + [width, height, 1] * keypoints
    return with_tail(model, lambda op, table: [op("Div", table, floats(sides)[:, None])])


def as_corners(model, classes):
    matrix = np.eye(4 + classes)
    matrix[:4, :4] = [[1, 0, -0.5, 0], [0, 1, 0, -0.5], [1, 0, 0.5, 0], [0, 1, 0, 0.5]]
    return with_tail(model, lambda op, table: [op("MatMul", floats(matrix), table)])


def with_best_classes(model, classes):
    """As DeepStream-Yolo exports: a row of corners, score and class id for each anchor."""

    def tail(op, table):
        corners = op("Slice", table, ints(0), ints(4), ints(2))
        scores = op("Slice", table, ints(4), ints(4 + classes), ints(2))
        ids = op("Cast", op("ArgMax", scores, axis=2), to=TensorProto.FLOAT)
        return [op("Concat", corners, op("ReduceMax", scores, axes=[2]), ids, axis=2)]

    return with_tail(transposed(as_corners(model, classes)), tail)


def with_auxiliary_head(model):
    """As in YOLOv9, it comes first. Its boxes and scores are half the main head's."""
    return with_tail(model, lambda op, table: [op("Mul", table, floats(0.5)), table])


def with_classes(model, class_ids):
    del model.metadata_props[:]
    rows = ints(0, 1, 2, 3, *(4 + class_id for class_id in class_ids))
    return with_tail(model, lambda op, table: [op("Gather", table, rows, axis=1)])


def grey(model):
    """Gives for a grey channel what the network gave for three copies of it."""
    name = next(node for node in model.graph.node if node.op_type == "Conv").input[1]
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    summed = numpy_helper.to_array(weights).sum(axis=1, keepdims=True)
    weights.CopyFrom(numpy_helper.from_array(summed, name))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 1
    return model
