"""ONNX operators as PyTorch calls.

A function takes the node's inputs in order and its attributes by name, so an attribute that it
does not list is refused, and one that later became an input needs no second version. They all run
inside a graph capture: none may read a tensor's values on the host, or make one from host data.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

Ints = Sequence[int]


class UnsupportedError(Exception):
    """The part of a node that these functions do not implement."""


@dataclass(frozen=True)
class Op:
    function: Callable[..., Any]
    tensor_inputs: int | None = 1
    """The inputs after these are shapes, axes and the like, and arrive as Python values."""


def _only(name: str, value: object, *supported: object) -> None:
    if value not in supported:
        raise UnsupportedError(f"{name}={value}")


def _padded(x: Tensor, pads: Ints, value: float = 0) -> Tensor:
    """ONNX lists every start and then every end. PyTorch pairs them, last axis first."""
    half = len(pads) // 2
    pairs = [pads[axis + side] for axis in reversed(range(half)) for side in (0, half)]
    return functional.pad(x, pairs, value=value)


def _windowed(x: Tensor, pads: Ints, auto_pad: str, fill: float) -> tuple[Tensor, list[int]]:
    """The image, and the padding that is left for PyTorch, which pads only evenly."""
    _only("rank", x.ndim, 4)
    _only("auto_pad", auto_pad, "NOTSET")
    if pads[:2] != pads[2:]:
        x, pads = _padded(x, pads, fill), (0, 0)
    return x.contiguous(memory_format=torch.channels_last), list(pads[:2])


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (1, 1),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
) -> Tensor:
    x, padding = _windowed(x, pads, auto_pad, 0)
    return functional.conv2d(x, weight, bias, strides, padding, dilations, group)


def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    storage_order: int = 0,
    strides: Ints = (1, 1),
) -> Tensor:
    _only("ceil_mode", ceil_mode, 0)
    x, padding = _windowed(x, pads, auto_pad, -math.inf)
    pooled: Tensor = functional.max_pool2d(x, kernel_shape, strides, padding, dilations)
    return pooled


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
) -> Tensor:
    _only("ceil_mode", ceil_mode, 0)
    _only("pads", list(pads), list(pads[:2]) * 2)
    x, padding = _windowed(x, pads, auto_pad, 0)
    return functional.avg_pool2d(x, kernel_shape, strides, padding, False, bool(count_include_pad))


def _resize(
    x: Tensor,
    roi: object = None,
    scales: Sequence[float] | None = None,
    sizes: Ints | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    antialias: int = 0,
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    """Only the settings that repeat each pixel a whole number of times."""
    _only("rank", x.ndim, 4)
    _only("mode", mode, "nearest")
    _only("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch")
    rounding = {"asymmetric": "floor", "half_pixel": "round_prefer_floor"}
    _only("coordinate_transformation_mode", coordinate_transformation_mode, *rounding)
    _only("nearest_mode", nearest_mode, rounding[coordinate_transformation_mode])
    scales = scales or [new / old for new, old in zip(sizes or (), x.shape, strict=True)]
    _only("scales", scales, [1, 1, *map(int, scales[2:])])
    size = [side * int(scale) for side, scale in zip(x.shape[2:], scales[2:], strict=True)]
    resized: Tensor = functional.interpolate(x, size, mode="nearest-exact")
    return resized


def _pad(x: Tensor, pads: Ints, value: Any = None, *, mode: str = "constant") -> Tensor:
    _only("mode", mode, "constant")
    return _padded(x, pads, np.asarray(value or 0).item())


def _layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def _softmax(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    if opset >= 13:
        return x.softmax(-1 if axis is None else axis)
    return x.flatten(1 if axis is None else axis).softmax(-1).reshape(x.shape)


def _reduction(reduce: Callable[..., Tensor]) -> Op:
    def function(
        x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        _only("noop_with_empty_axes", noop_with_empty_axes, 0)
        return reduce(x, axes or list(range(x.ndim)), bool(keepdims))

    return Op(function)


def _arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    _only("select_last_index", select_last_index, 0)
    return x.argmax(axis, bool(keepdims))


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def dtype_of(element: int) -> torch.dtype:
    name = onnx.helper.tensor_dtype_to_np_dtype(element).name
    _only("type", name, "float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool")
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def _reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(shape)])


def _unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted([axis % (x.ndim + len(axes)) for axis in axes]):
        x = x.unsqueeze(axis)
    return x


def _slice(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    index = [slice(None)] * x.ndim
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0:
            raise UnsupportedError(f"step={step}")
        index[axis] = slice(*slice(start, end, step).indices(x.shape[axis]))
    return x[tuple(index)]


def _split(
    x: Tensor, split: Ints | None = None, *, output_count: int, axis: int = 0, num_outputs: int = 0
) -> Sequence[Tensor]:
    sizes = list(split) if split else math.ceil(x.shape[axis] / output_count)
    return list(torch.split(x, sizes, axis))


def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    flat = indices.flatten()
    picked = x.index_select(axis, torch.where(flat < 0, flat + x.shape[axis], flat))
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _range(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    return torch.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


def _constant_of_shape(shape: Ints, *, value: Tensor | None = None) -> Tensor:
    fill = torch.zeros(1, dtype=torch.float32) if value is None else value
    return fill.reshape(()).expand(shape).contiguous()


SILU = "Sigmoid and Mul"

OPS = {
    SILU: Op(lambda x: functional.silu(x)),
    "Add": Op(lambda a, b: a + b, 2),
    "ArgMax": Op(_arg_max),
    "AveragePool": Op(_average_pool),
    "Cast": Op(lambda x, *, to, saturate=1: x.to(dtype_of(to))),
    "Concat": Op(lambda *parts, axis: torch.cat(parts, axis), None),
    "Constant": Op(lambda *, value: value, 0),
    "ConstantOfShape": Op(_constant_of_shape, 0),
    "Conv": Op(_conv, 3),
    "Div": Op(_divide, 2),
    "Expand": Op(lambda x, shape: x.expand(np.broadcast_shapes(x.shape, shape))),
    "Gather": Op(_gather, 2),
    "Identity": Op(lambda x: x),
    "LayerNormalization": Op(_layer_normalization, 3),
    "LeakyRelu": Op(lambda x, *, alpha=0.01: functional.leaky_relu(x, alpha)),
    "MatMul": Op(lambda a, b: a @ b, 2),
    "MaxPool": Op(_max_pool),
    "Mul": Op(lambda a, b: a * b, 2),
    "Pad": Op(_pad),
    "Pow": Op(lambda x, exponent: x.pow(exponent).to(x.dtype), 2),
    "Range": Op(_range, 3),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Relu": Op(lambda x: x.relu()),
    "Reshape": Op(_reshape),
    "Resize": Op(_resize),
    "Shape": Op(lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.long)),
    "Sigmoid": Op(lambda x: x.sigmoid()),
    "Sin": Op(lambda x: x.sin()),
    "Slice": Op(_slice),
    "Softmax": Op(_softmax),
    "Split": Op(_split),
    "Sub": Op(lambda a, b: a - b, 2),
    "Transpose": Op(lambda x, *, perm=None: x.permute(perm or list(range(x.ndim))[::-1])),
    "Unsqueeze": Op(_unsqueeze),
}

ONLY_AT_LOAD = {"Range"}
"""These read their tensors on the host, so all their inputs must be known at load."""
