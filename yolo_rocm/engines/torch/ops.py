"""ONNX operators as PyTorch calls.

A function takes the node's inputs in order and its attributes by name, so an attribute that it
does not list is refused, and one that later became an input needs no second version. They all run
inside a graph capture: none may read a tensor's values on the host, or make one from host data.
"""

import functools
import math
import os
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
    """The part of a node that the engine does not implement."""


@dataclass(frozen=True)
class Op:
    function: Callable[..., Any]
    tensor_inputs: int | None = 1
    """The inputs after these are shapes, axes and the like, and arrive as Python values."""


def dtype_of(element: int) -> torch.dtype:
    name = onnx.helper.tensor_dtype_to_np_dtype(element).name
    floats = "float16", "bfloat16", "float32", "float64"
    _require("type", name, *floats, "uint8", "int8", "int32", "int64", "bool")
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def image_format() -> torch.memory_format:
    """Channels-last, except on ROCm, where MIOpen takes it only if this variable is set.

    Otherwise PyTorch would copy each convolution's input and weights back to channels-first.
    PyTorch's users report that the variable is faster on Instincts, and much slower on Radeons.
    """
    if torch.version.hip and os.environ.get("PYTORCH_MIOPEN_SUGGEST_NHWC") != "1":
        return torch.contiguous_format
    return torch.channels_last


def _require(name: str, value: object, *supported: object) -> None:
    if value not in supported:
        raise UnsupportedError(f"{name}={value}")


def _reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(shape)])


def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return x.squeeze(tuple(axes)) if axes else x.squeeze()


def _unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted([axis % (x.ndim + len(axes)) for axis in axes]):
        x = x.unsqueeze(axis)
    return x


def _strided_slice(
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


def _non_negative(indices: Tensor, length: int) -> Tensor:
    return torch.where(indices < 0, indices + length, indices).long()


def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, _non_negative(indices.flatten(), x.shape[axis]))
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _non_negative(indices, x.shape[axis]))


def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    _require("batch_dims", batch_dims, 0)
    return x[indices.unbind(-1)]


def _top_k(
    x: Tensor, k: Ints, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Sequence[Tensor]:
    """A stable sort, because ONNX gives a tie to the lower index and torch.topk to either."""
    ranked = x.sort(dim=axis, descending=bool(largest), stable=True)
    return [part.narrow(axis, 0, k[0]) for part in ranked]


def _arange(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    return torch.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


def _constant_of_shape(shape: Ints, *, value: Tensor | None = None) -> Tensor:
    fill = torch.zeros(1, dtype=torch.float32) if value is None else value
    return fill.reshape(()).expand(shape).contiguous()


def _padded(x: Tensor, pads: Ints, value: float = 0) -> Tensor:
    """ONNX lists every start and then every end. PyTorch pairs them, last axis first."""
    half = len(pads) // 2
    pairs = [pads[axis + side] for axis in reversed(range(half)) for side in (0, half)]
    return functional.pad(x, pairs, value=value)


def _require_symmetric(pads: Ints) -> None:
    _require("pads", list(pads), list(pads[:2]) * 2)


def _windowed(x: Tensor, pads: Ints, auto_pad: str, fill: float) -> tuple[Tensor, list[int]]:
    """The image, and the padding that is left for PyTorch, which pads only symmetrically."""
    _require("rank", x.ndim, 4)
    _require("auto_pad", auto_pad, "NOTSET")
    if pads[:2] != pads[2:]:
        x, pads = _padded(x, pads, fill), (0, 0)
    return x.contiguous(memory_format=image_format()), list(pads[:2])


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


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (1, 1),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (0, 0),
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
) -> Tensor:
    _require_symmetric(pads)
    x, padding = _windowed(x, pads, auto_pad, 0)
    return functional.conv_transpose2d(
        x, weight, bias, strides, padding, output_padding, group, dilations
    )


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
    if ceil_mode:  # A last window could start in padding that we added, which ONNX forbids.
        _require_symmetric(pads)
    x, padding = _windowed(x, pads, auto_pad, -math.inf)
    pooled: Tensor = functional.max_pool2d(
        x, kernel_shape, strides, padding, dilations, bool(ceil_mode)
    )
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
    _require_symmetric(pads)
    x, padding = _windowed(x, pads, auto_pad, 0)
    return functional.avg_pool2d(
        x, kernel_shape, strides, padding, bool(ceil_mode), bool(count_include_pad)
    )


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
    _require("rank", x.ndim, 4)
    _require("mode", mode, "nearest")
    _require("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch")
    rounding = {"asymmetric": "floor", "half_pixel": "round_prefer_floor"}
    _require("coordinate_transformation_mode", coordinate_transformation_mode, *rounding)
    _require("nearest_mode", nearest_mode, rounding[coordinate_transformation_mode])
    scales = scales or [new / old for new, old in zip(sizes or (), x.shape, strict=True)]
    _require("scales", scales, [1, 1, *map(int, scales[2:])])
    size = [side * int(scale) for side, scale in zip(x.shape[2:], scales[2:], strict=True)]
    resized: Tensor = functional.interpolate(x, size, mode="nearest-exact")
    return resized


def _pad(x: Tensor, pads: Ints, value: Any = None, *, mode: str = "constant") -> Tensor:
    _require("mode", mode, "constant")
    return _padded(x, pads, np.asarray(value or 0).item())


def _grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    _require("rank", x.ndim, 4)
    _require("mode", mode, "linear", "bilinear")  # Opset 20 renamed it.
    sampled: Tensor = functional.grid_sample(
        x, grid.to(x.dtype), "bilinear", padding_mode, bool(align_corners)
    )
    return sampled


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
        x: Tensor,
        axes: Sequence[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        _require("noop_with_empty_axes", noop_with_empty_axes, 0)
        return reduce(x, axes or list(range(x.ndim)), bool(keepdims))

    return Op(function)


def _arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    _require("select_last_index", select_last_index, 0)
    return x.argmax(axis, bool(keepdims))


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0,
    training_mode: int = 0,
) -> Tensor:
    _require("training_mode", training_mode, 0)
    normalised: Tensor = functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)
    return normalised


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else x.clamp(low, high)


def _pairwise(combine: Callable[[Tensor, Tensor], Tensor]) -> Op:
    return Op(lambda *parts: functools.reduce(combine, parts), None)


SILU = "Sigmoid and Mul"

OPS = {
    SILU: Op(lambda x: functional.silu(x)),
    "Abs": Op(lambda x: x.abs()),
    "Add": Op(lambda a, b: a + b, 2),
    "And": Op(lambda a, b: a & b, 2),
    "ArgMax": Op(_arg_max),
    "AveragePool": Op(_average_pool),
    "BatchNormalization": Op(_batch_normalization, 5),
    "Cast": Op(lambda x, *, to, saturate=1: x.to(dtype_of(to))),
    "Clip": Op(_clip, 3),
    "Concat": Op(lambda *parts, axis: torch.cat(parts, axis), None),
    "Constant": Op(lambda *, value: value, 0),
    "ConstantOfShape": Op(_constant_of_shape, 0),
    "Conv": Op(_conv, 3),
    "ConvTranspose": Op(_conv_transpose, 3),
    "Cos": Op(lambda x: x.cos()),
    "Div": Op(_divide, 2),
    "Equal": Op(lambda a, b: a == b, 2),
    "Erf": Op(lambda x: x.erf()),
    "Exp": Op(lambda x: x.exp()),
    "Expand": Op(lambda x, shape: x.expand(np.broadcast_shapes(x.shape, shape))),
    "Flatten": Op(_flatten),
    "Floor": Op(lambda x: x.floor()),
    "Gather": Op(_gather, 2),
    "GatherElements": Op(_gather_elements, 2),
    "GatherND": Op(_gather_nd, 2),
    "Gelu": Op(lambda x, *, approximate="none": functional.gelu(x, approximate=approximate)),
    "Gemm": Op(_gemm, 3),
    "GlobalAveragePool": Op(lambda x: x.mean(list(range(2, x.ndim)), keepdim=True)),
    "Greater": Op(lambda a, b: a > b, 2),
    "GreaterOrEqual": Op(lambda a, b: a >= b, 2),
    "GridSample": Op(_grid_sample, 2),
    "HardSigmoid": Op(lambda x, *, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1)),
    "HardSwish": Op(lambda x: functional.hardswish(x)),
    "Identity": Op(lambda x: x),
    "LayerNormalization": Op(_layer_normalization, 3),
    "LeakyRelu": Op(lambda x, *, alpha=0.01: functional.leaky_relu(x, alpha)),
    "Less": Op(lambda a, b: a < b, 2),
    "LessOrEqual": Op(lambda a, b: a <= b, 2),
    "Log": Op(lambda x: x.log()),
    "MatMul": Op(lambda a, b: a @ b, 2),
    "Max": _pairwise(torch.maximum),
    "MaxPool": Op(_max_pool),
    "Min": _pairwise(torch.minimum),
    "Mod": Op(lambda a, b, *, fmod=0: a.fmod(b) if fmod else a.remainder(b), 2),
    "Mul": Op(lambda a, b: a * b, 2),
    "Neg": Op(lambda x: -x),
    "Not": Op(lambda x: ~x),
    "Or": Op(lambda a, b: a | b, 2),
    "Pad": Op(_pad),
    "Pow": Op(lambda x, exponent: x.pow(exponent).to(x.dtype), 2),
    "Range": Op(_arange, 3),
    "Reciprocal": Op(lambda x: x.reciprocal()),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "Relu": Op(lambda x: x.relu()),
    "Reshape": Op(_reshape),
    "Resize": Op(_resize),
    "Shape": Op(lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.long)),
    "Sigmoid": Op(lambda x: x.sigmoid()),
    "Sin": Op(lambda x: x.sin()),
    "Slice": Op(_strided_slice),
    "Softmax": Op(_softmax),
    "Softplus": Op(lambda x: functional.softplus(x)),
    "Split": Op(_split),
    "Sqrt": Op(lambda x: x.sqrt()),
    "Squeeze": Op(_squeeze),
    "Sub": Op(lambda a, b: a - b, 2),
    "Sum": _pairwise(torch.add),
    "Tanh": Op(lambda x: x.tanh()),
    "Tile": Op(lambda x, repeats: x.repeat(repeats)),
    "TopK": Op(_top_k),
    "Transpose": Op(lambda x, *, perm=None: x.permute(perm or list(range(x.ndim))[::-1])),
    "Unsqueeze": Op(_unsqueeze),
    "Where": Op(lambda condition, a, b: torch.where(condition, a, b), 3),
    "Xor": Op(lambda a, b: a ^ b, 2),
}

ONLY_AT_LOAD = {"Range"}
"""These read their tensors on the host, so all their inputs must be known at load."""

DATA_DEPENDENT_SHAPE = {"NonMaxSuppression", "NonZero"}
"""The size of their result depends on the pixels, which a captured graph cannot allow."""
