"""Assembles facebook/detr-resnet-50 into ONNX from its safetensors, with no PyTorch.

The network is a ResNet-50 and a transformer with six encoder and six decoder layers
(Carion et al., "End-to-End Object Detection with Transformers", 2020).
"""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper
from safetensors.numpy import load_file

from yolo_rocm.models import coco
from yolo_rocm.models.families import FAMILY_KEY
from yolo_rocm.models.graph.builder import Builder, floats, ints
from yolo_rocm.types import Array

_BLOCKS_PER_STAGE = (3, 4, 6, 3)
_LAYERS = 6
_HEADS = 8
_WIDTH = 256
_EPSILON = 1e-5
_BACKBONE = "model.backbone.conv_encoder.model"


def assemble_detr(safetensors: Path, target: Path) -> None:
    def tensor(name: str, *shape: int | str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ("batch", *shape))

    graph = helper.make_graph(
        [],
        "detr-resnet-50",
        [tensor("images", 3, "height", "width")],
        [tensor("logits", 100, 92), tensor("boxes", 100, 4)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    metadata = {FAMILY_KEY: "detr", "names": repr(list(coco.NAMES)), "license": "Apache-2.0"}
    helper.set_model_props(model, metadata)
    _Network(model, load_file(safetensors)).build()
    target.write_bytes(model.SerializeToString())


class _Network(Builder):
    def __init__(self, model: onnx.ModelProto, weights: Mapping[str, Array]) -> None:
        super().__init__(model, "detr")
        self._weights = dict(weights)

    def build(self) -> None:
        features = self._backbone("images")
        positions = self._sine_positions(features)
        grid = self.op("Conv", features, *self._parameters("model.input_projection"))
        memory = self.op("Transpose", self.reshape(grid, 0, _WIDTH, -1), perm=[0, 2, 1])
        for layer in range(_LAYERS):
            memory = self._encoder_layer(f"model.encoder.layers.{layer}", memory, positions)
        self._predict(self._decoder(memory, positions))

    def _parameters(self, name: str) -> tuple[Array, Array]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def _backbone(self, image: str) -> str:
        x = self.op("Relu", self._conv(image, f"{_BACKBONE}.conv1", f"{_BACKBONE}.bn1", stride=2))
        x = self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, blocks in enumerate(_BLOCKS_PER_STAGE, start=1):
            for block in range(blocks):
                name = f"{_BACKBONE}.layer{stage}.{block}"
                stride = 2 if block == 0 and stage > 1 else 1
                y = self.op("Relu", self._conv(x, f"{name}.conv1", f"{name}.bn1"))
                y = self.op("Relu", self._conv(y, f"{name}.conv2", f"{name}.bn2", stride))
                y = self._conv(y, f"{name}.conv3", f"{name}.bn3")
                if block == 0:
                    x = self._conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
                x = self.op("Relu", self.op("Add", x, y))
        return x

    def _conv(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        """A convolution with its batch norm folded in."""
        gain, bias = self._parameters(norm)
        gain = gain / np.sqrt(self._weights[f"{norm}.running_var"] + _EPSILON)
        bias = bias - self._weights[f"{norm}.running_mean"] * gain
        kernel = self._weights[f"{conv}.weight"] * gain[:, None, None, None]
        pads = [kernel.shape[2] // 2] * 4
        return self.op("Conv", x, kernel, bias, strides=[stride] * 2, pads=pads)

    def _sine_positions(self, features: str) -> str:
        """[1, cells, width]. Made from the grid's shape, so that any input size works."""
        half = _WIDTH // 2
        frequencies = 2 * math.pi / 10000 ** (np.arange(half) // 2 * 2 / half)
        phases = np.arange(half) % 2 * math.pi / 2  # Odd channels take the cosine.
        shape = self.op("Shape", features)
        waves = []
        for axis, layout in ((2, (-1, 1, 1)), (3, (1, -1, 1))):
            count = self.op("Gather", shape, np.array(axis, np.int64))
            steps = self.op("Range", np.array(0, np.int64), count, np.array(1, np.int64))
            steps = self.op("Add", self.op("Cast", steps, to=TensorProto.FLOAT), floats(1))
            fractions = self.op("Div", steps, self.op("Cast", count, to=TensorProto.FLOAT))
            angles = self.op("Mul", self.reshape(fractions, *layout), floats(frequencies))
            waves.append(self.op("Sin", self.op("Add", angles, floats(phases))))
        rows = self.op("Pad", waves[0], ints(0, 0, 0, 0, 0, half))
        columns = self.op("Pad", waves[1], ints(0, 0, half, 0, 0, 0))
        return self.reshape(self.op("Add", rows, columns), 1, -1, _WIDTH)

    def _encoder_layer(self, name: str, x: str, positions: str) -> str:
        placed = self.op("Add", x, positions)
        return self._feed_forward(name, self._attend(f"{name}.self_attn", x, placed, placed, x))

    def _decoder(self, memory: str, positions: str) -> str:
        embeddings = self._weights["model.query_position_embeddings.weight"][None]
        queries = self.constant(embeddings)
        keys = self.op("Add", memory, positions)
        # Batch size 1 is enough: the first cross-attention broadcasts it.
        x = self.constant(np.zeros_like(embeddings))
        for layer in range(_LAYERS):
            name = f"model.decoder.layers.{layer}"
            placed = self.op("Add", x, queries)
            x = self._attend(f"{name}.self_attn", x, placed, placed, x)
            x = self._attend(f"{name}.encoder_attn", x, self.op("Add", x, queries), keys, memory)
            x = self._feed_forward(name, x)
        return self._normalise("model.decoder.layernorm", x)

    def _predict(self, x: str) -> None:
        # COCO's 80 classes come first. The unused ids and the last slot all mean "no object".
        weight, bias = self._parameters("class_labels_classifier")
        order = [*coco.CATEGORY_IDS, *sorted(set(range(len(bias))) - set(coco.CATEGORY_IDS))]
        self.op("Add", self.op("MatMul", x, weight[order].T), bias[order], name="logits")
        for layer in range(2):
            x = self.op("Relu", self._linear(f"bbox_predictor.layers.{layer}", x))
        self.op("Sigmoid", self._linear("bbox_predictor.layers.2", x), name="boxes")

    def _attend(self, name: str, residual: str, query: str, key: str, value: str) -> str:
        def heads(projection: str, x: str, perm: list[int], gain: float = 1.0) -> str:
            x = self.reshape(self._linear(f"{name}.{projection}", x, gain), 0, 0, _HEADS, -1)
            return self.op("Transpose", x, perm=perm)

        query = heads("q_proj", query, [0, 2, 1, 3], gain=(_WIDTH // _HEADS) ** -0.5)
        affinity = self.op("MatMul", query, heads("k_proj", key, [0, 2, 3, 1]))
        attention = self.op("Softmax", affinity, axis=3)
        x = self.op("MatMul", attention, heads("v_proj", value, [0, 2, 1, 3]))
        x = self.reshape(self.op("Transpose", x, perm=[0, 2, 1, 3]), 0, 0, _WIDTH)
        x = self.op("Add", residual, self._linear(f"{name}.out_proj", x))
        return self._normalise(f"{name}_layer_norm", x)

    def _feed_forward(self, name: str, x: str) -> str:
        y = self._linear(f"{name}.fc2", self.op("Relu", self._linear(f"{name}.fc1", x)))
        return self._normalise(f"{name}.final_layer_norm", self.op("Add", x, y))

    def _linear(self, name: str, x: str, gain: float = 1.0) -> str:
        weight, bias = self._parameters(name)
        return self.op("Add", self.op("MatMul", x, weight.T * gain), bias * gain)

    def _normalise(self, name: str, x: str) -> str:
        return self.op("LayerNormalization", x, *self._parameters(name), epsilon=_EPSILON)
