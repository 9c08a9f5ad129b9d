"""The facts about an ONNX file that are cached, so that later runs need not import `onnx`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from yolo_rocm.models.families import FAMILIES, Family
from yolo_rocm.types import STRIDE, ModelSpec, Size
from yolo_rocm.vision.letterbox import input_size


@dataclass(frozen=True)
class Head:
    """Where a network's last convolutions are, and what their numbers mean."""

    strides: tuple[int, ...]
    tensors: Mapping[str, tuple[str, ...]]
    """For each role, such as "box" or "class", its tensor at each stride."""
    bin_values: tuple[float, ...] | None = None
    """The distance that each DFL bin stands for. None if the head gives distances directly."""
    direct_extras: bool = False
    """YOLO26 gives keypoints and angles as they are. Earlier versions rescale them."""
    anchor_sizes: tuple[tuple[float, ...], ...] | None = None
    """For each stride, the width and height of each of its anchors in turn."""


@dataclass(frozen=True)
class ModelInfo:
    family_name: str
    class_count: int
    """0 if the graph does not show it."""
    names: tuple[str, ...] | None
    licence: str | None
    precision: str
    input_name: str
    input_dtype: str
    input_shape: tuple[int, ...]
    """As exported, with any dynamic axes at their defaults."""
    dynamic_size: bool
    dynamic_batch: bool
    needs_copy: bool
    """The plain path cannot use the file itself: it needs normalising, or has external weights."""
    description: str | None = None
    likelier_family: str | None = None
    """The family that was recognised, if --family overruled it."""
    keypoint_shape: tuple[int, int] | None = None
    has_varying_shapes: bool = False
    """The untouched graph's shapes depend on what is in the image, as after NMS."""
    built_in_score: float = 0
    built_in_iou: float = 1
    """The thresholds that the untouched graph applies by itself."""
    head: Head | None = None
    box_output: int = 0
    """Which output holds the boxes, where the scores are in another."""
    rewrite_obstacle: str | None = None
    """Why it cannot be rewritten."""
    resize_obstacle: str | None = None
    """Why even the rewritten graph is tied to the exported size and batch."""

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name]

    @property
    def size(self) -> Size:
        return input_size(self.input_shape, np.dtype(self.input_dtype))

    @property
    def stride(self) -> int:
        return max((STRIDE, *(self.head.strides if self.head else ())))

    @property
    def dynamic(self) -> bool:
        return self.dynamic_size and self.dynamic_batch

    def plain_shape(self, size: Size, batch: int) -> tuple[int, ...]:
        return (batch, 3, *size) if self.input_shape[1] == 3 else (batch, *size, 3)

    def spec(self, tuned: bool) -> ModelSpec:
        """The program that this file gives with no options."""
        return ModelSpec(
            self.family_name,
            self.size,
            self.precision,
            tuned,
            self.family.normalisation,
            self.keypoint_shape,
            *(() if tuned else (self.built_in_score, self.built_in_iou)),
        )

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        known = _with_tuples(fields)
        return cls(**{**known, "head": known["head"] and Head(**known["head"])})


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value
