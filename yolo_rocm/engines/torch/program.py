"""Turns an ONNX graph into a flat list of PyTorch calls, for one input shape on one device."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from yolo_rocm.engines.session import Graph
from yolo_rocm.engines.torch.ops import (
    DATA_DEPENDENT_SHAPE,
    ONLY_AT_LOAD,
    OPS,
    SILU,
    UnsupportedError,
    dtype_of,
    image_format,
)
from yolo_rocm.errors import DeviceError, reason

_MIN_OPSET = 11  # Before this, Resize and Pad mean something else by their inputs.
_STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class Step:
    op_type: str
    function: Callable[..., Any]
    arguments: list[Any]
    """A string names a tensor that is computed in each run. Anything else is passed as it is."""
    outputs: list[str]
    last_uses: list[str]

    def run(self, values: dict[str, Tensor]) -> None:
        result = self.function(*(values[a] if isinstance(a, str) else a for a in self.arguments))
        results = [result] if isinstance(result, Tensor) else result
        if len(results) != len(self.outputs):
            raise UnsupportedError(f"{len(self.outputs)} outputs")
        values.update(zip(self.outputs, results, strict=True))
        for name in self.last_uses:
            del values[name]


class Program:
    """Built by running the graph once. Nodes that do not depend on the input become constants."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        model = onnx.load(graph.path, format="protobuf")
        self._opset = max(o.version for o in model.opset_import if o.domain in _STANDARD_DOMAINS)
        _check_supported(model.graph, self._opset)
        self._device = device
        self._input = graph.input_name
        self._outputs = [output.name for output in model.graph.output]
        (declared,) = (value for value in model.graph.input if value.name == self._input)
        self.input_dtype = dtype_of(declared.type.tensor_type.elem_type)
        self.steps: list[Step] = []

        nodes = _fuse_silu(model.graph.node, self._outputs)
        last_reader = {name: node for node in nodes for name in node.input}
        constants = {item.name: _tensor(item) for item in model.graph.initializer}
        values = {self._input: torch.zeros(graph.input_shape, dtype=self.input_dtype).to(device)}
        for node in nodes:
            done = {name for name in node.input if last_reader[name] is node} - {*self._outputs}
            try:
                self._add(node, constants, values, [name for name in done if name in values])
            except UnsupportedError as error:
                raise _unsupported(f"{node.op_type} with {error}") from error
            except torch.cuda.OutOfMemoryError:
                raise
            except (RuntimeError, ValueError, TypeError, IndexError) as error:
                raise DeviceError(
                    f'PyTorch failed in {node.op_type} "{node.output[0]}": {reason(error)}.',
                    "Check that this PyTorch supports the GPU, or use another --device.",
                ) from error
        self._fixed_outputs = {n: constants[n].to(device) for n in self._outputs if n in constants}

    def __call__(self, image: Tensor) -> list[Tensor]:
        values = {self._input: image, **self._fixed_outputs}
        for step in self.steps:
            step.run(values)
        return [values[name].contiguous() for name in self._outputs]

    def _add(
        self,
        node: onnx.NodeProto,
        constants: dict[str, Tensor],
        values: dict[str, Tensor],
        last_uses: list[str],
    ) -> None:
        varies = any(name in values for name in node.input)
        arguments = [
            self._argument(node, position, constants, varies) for position in range(len(node.input))
        ]
        function = _bind(node, self._opset)
        step = Step(node.op_type, function, arguments, list(filter(None, node.output)), last_uses)
        step.run(values)
        if varies and node.op_type != "Shape":
            self.steps.append(step)
            return
        constants.update({name: values.pop(name) for name in step.outputs})
        if self.steps:  # A Shape may have been a tensor's last reader.
            self.steps[-1].last_uses.extend(last_uses)

    def _argument(
        self, node: onnx.NodeProto, position: int, constants: dict[str, Tensor], varies: bool
    ) -> Any:
        name, tensor_inputs = node.input[position], OPS[node.op_type].tensor_inputs
        is_tensor = tensor_inputs is None or position < tensor_inputs
        if not name:
            return None
        if name not in constants:
            if not is_tensor or node.op_type in ONLY_AT_LOAD:
                raise UnsupportedError(f'an input, "{name}", that depends on the image')
            return name
        constant = constants[name]
        if not is_tensor:
            return constant.tolist()
        if not varies:
            return constant
        if node.op_type in ("Conv", "ConvTranspose") and constant.ndim == 4:
            return constant.to(self._device, memory_format=image_format())
        return constant.contiguous().to(self._device)


def _check_supported(graph: onnx.GraphProto, opset: int) -> None:
    if opset < _MIN_OPSET:
        raise _unsupported(f"opset {opset}")
    names = {
        node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        for node in graph.node
    }
    if unsized := sorted(names & DATA_DEPENDENT_SHAPE):
        raise DeviceError(
            f"The PyTorch engine does not support {' or '.join(unsized)}, which this model uses: "
            "it needs every tensor's size to be the same for each image.",
            "Export the model without NMS, drop --no-rewrite if you gave it, or use --device cpu.",
        )
    if missing := sorted(names - OPS.keys()):
        raise _unsupported(", ".join(missing))


def _unsupported(what: str) -> DeviceError:
    return DeviceError(
        f"The PyTorch engine does not support {what}, which this model uses.",
        "Use another --device, or another export of the model.",
    )


def _fuse_silu(nodes: Sequence[onnx.NodeProto], outputs: list[str]) -> list[onnx.NodeProto]:
    readers = Counter([*outputs, *(name for node in nodes for name in node.input)])
    sigmoid_input = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Sigmoid"}
    kept: dict[str, onnx.NodeProto] = {}
    for node in nodes:
        kept[node.output[0]] = node
        if node.op_type != "Mul":
            continue
        for x, sigmoid in (node.input, node.input[::-1]):
            if sigmoid_input.get(sigmoid) == x and readers[sigmoid] == 1:
                del kept[sigmoid]
                kept[node.output[0]] = helper.make_node(SILU, [x], node.output)
    return list(kept.values())


def _bind(node: onnx.NodeProto, opset: int) -> Callable[..., Any]:
    """The node's function, with its attributes filled in."""
    function = OPS[node.op_type].function
    signature = inspect.signature(function)
    settings = {attribute.name: _attribute_value(attribute) for attribute in node.attribute}
    if unknown := sorted(settings.keys() - signature.parameters.keys()):
        raise UnsupportedError(f"the attribute {unknown[0]}")
    context = {"opset": opset, "output_count": len(node.output)}
    settings |= {name: context[name] for name in context if name in signature.parameters}
    try:
        signature.bind(*node.input, **settings)
    except TypeError as error:
        raise UnsupportedError(f"{len(node.input)} inputs") from error
    return functools.partial(function, **settings)


def _attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _tensor(value)
    return value.decode() if isinstance(value, bytes) else value


def _tensor(proto: onnx.TensorProto) -> Tensor:
    try:
        dtype_of(proto.data_type)
    except UnsupportedError as error:
        raise _unsupported(f"a constant of {error}") from error
    array = numpy_helper.to_array(proto)
    if proto.data_type == onnx.TensorProto.BFLOAT16:  # PyTorch does not know NumPy's name for it.
        return torch.from_numpy(array.astype("float32")).bfloat16()
    return torch.from_numpy(array.copy())
