"""Finds how a network wants its pixels, which an ONNX file does not state.

Batch normalisation leaves a trained network's first activation with inputs that spread by about 1,
whatever its classes. The usual ways to scale pixels differ by up to 255 times, so a wrong one shows
there, even on a picture in which the model finds nothing.

It cannot tell 0 to 1 from ImageNet's mean and std, or BGR from RGB in the weights alone.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from yolo_rocm.engines.onnxruntime import CpuSession, open_on_cpu
from yolo_rocm.models.agreement import run_on_sample
from yolo_rocm.models.families import IMAGENET, RAW_BGR
from yolo_rocm.models.graph.builder import copy_of, cut_at
from yolo_rocm.models.info import ModelInfo
from yolo_rocm.types import Normalisation

_ACTIVATIONS = {"Sigmoid", "Relu", "LeakyRelu", "PRelu", "HardSigmoid", "HardSwish", "Softplus"}
_PLAUSIBLE_SPREADS = (0.03, 20)
"""Published detectors have 0.16 to 6 with the right scale, and under 0.01 or over 60 without."""
_YOLOX_SPREAD = 1.5
_FOCUS_CHANNELS = 12
"""YOLOX's first convolution reads each 2x2 patch of pixels as channels."""


def with_preprocessing(model: onnx.ModelProto, info: ModelInfo) -> ModelInfo:
    """The family's usual input stays, unless the graph is evidence against it."""
    usual = info.normalisation
    scaled = usual if info.input_dtype == "uint8" else _scaling(model, info)
    if usual == RAW_BGR and scaled == IMAGENET:
        decision = "RGB with ImageNet's mean and std, as YOLOX did before August 2021"
        return replace(info, normalisation=IMAGENET, input_decision=decision)
    is_raw = scaled != usual and scaled == RAW_BGR
    if scaled != usual and not is_raw:
        return replace(info, unknown_input="scale")
    order = _channel_order(model, info, is_raw)
    if is_raw and order is None:
        return replace(info, normalisation=scaled, unknown_input="channel order")
    normalisation = replace(scaled, channel_order=order or usual.channel_order)
    if normalisation == usual or (info.adaptation.grey and not is_raw):
        return replace(info, normalisation=normalisation)
    decision = normalisation.channel_order.upper() + " pixels from 0 to 255" * is_raw
    return replace(info, normalisation=normalisation, input_decision=decision)


def _scaling(model: onnx.ModelProto, info: ModelInfo) -> Normalisation:
    activation = next((node for node in model.graph.node if node.op_type in _ACTIVATIONS), None)
    usual = info.normalisation
    if activation is None:
        return usual
    session = session_at(model, info, [activation.input[0]])

    def spread(normalisation: Normalisation) -> float:
        features = np.asarray(run_on_sample(session, normalisation)[0], np.float32)
        if features.ndim != 4:
            return math.nan
        return float(np.median(features.std(axis=(0, 2, 3))))

    low, high = _PLAUSIBLE_SPREADS
    if low < spread(usual) < high:
        return usual
    others = [IMAGENET, Normalisation()] if usual == RAW_BGR else [RAW_BGR]
    plausible = {other: value for other in others if low < (value := spread(other)) < high}
    return min(plausible, key=lambda n: abs(math.log(plausible[n] / _YOLOX_SPREAD)), default=usual)


def _channel_order(model: onnx.ModelProto, info: ModelInfo, is_raw: bool) -> str | None:
    """From the input's name, or from what the graph does before its first convolution."""
    if info.adaptation.grey:
        return "rgb"
    if named := [order for order in ("bgr", "rgb") if order in info.input_name.lower()]:
        return named[0]
    first = next((node for node in model.graph.node if node.op_type == "Conv"), None)
    if first is None or first.input[0] == info.input_name or info.normalisation == RAW_BGR:
        return None
    session = session_at(model, info, [first.input[0]])
    dark = np.array(session.run()[0], np.float32)
    (session.input[:, 0] if info.input_shape[1] == 3 else session.input[..., 0])[...] = 100
    changes = np.abs(session.run()[0] - dark)[0]
    changes = changes.reshape(len(changes), -1).mean(axis=1)
    if len(changes) == _FOCUS_CHANNELS and is_raw and changes.max() > 50:
        return "bgr"
    if len(changes) != 3 or np.count_nonzero(changes) != 1:
        return None
    if changes[2]:  # The network itself takes RGB, so a graph that swaps the channels takes BGR.
        return "bgr"
    return "rgb" if changes[0] < 50 else None  # The graph scales the pixels, and keeps their order.


def session_at(original: onnx.ModelProto, info: ModelInfo, tensors: Sequence[str]) -> CpuSession:
    """Runs the graph as far as `tensors`, which are its outputs."""
    model = copy_of(original)
    cut_at(model.graph, tensors)
    return open_on_cpu(model.SerializeToString(), info.input_shape)
