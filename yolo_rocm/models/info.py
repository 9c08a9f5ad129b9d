"""The facts about an ONNX file that are cached, so that later runs need not import `onnx`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from yolo_rocm.models.families import FAMILIES, Family
from yolo_rocm.models.spec import ModelSpec
from yolo_rocm.types import STRIDE, Normalisation, Size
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
class Adaptation:
    """How a graph differs from its family's standard export. `adapt` removes the differences."""

    grey: bool = False
    output: int | None = None
    """The only output to keep."""
    channel_axis: int = 1
    scales: tuple[float, ...] | None = None
    """For each channel of the output, what turns its fractions into pixels."""
    corners: int | None = None
    """The output's channel count, if its boxes are corners and not centres and sizes."""
    transposed: bool = False

    @property
    def findings(self) -> list[str]:
        """As clauses, for the user."""
        kept = (self.output or 0) + 1
        clauses = {
            "takes one channel, so images are turned grey": self.grey,
            f"has several outputs, of which number {kept} is used": self.output is not None,
            "has its output's axes swapped": self.transposed,
            "gives boxes as fractions of the input": self.scales,
            "gives boxes as corners": self.corners,
        }
        return [clause for clause, applies in clauses.items() if applies]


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
    """The plain path cannot use the file itself: its graph must change, or has external weights."""
    adaptation: Adaptation = Adaptation()
    normalisation: Normalisation = field(default_factory=Normalisation)
    letterbox: str | None = None
    input_decision: str | None = None
    """What it takes, if that is not its family's usual input."""
    unknown_input: str | None = None
    """What the user must give, "scale" or "channel order", as the graph does not show it."""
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
            self.normalisation,
            self.keypoint_shape,
            built_in_score=0 if tuned else self.built_in_score,
            built_in_iou=1 if tuned else self.built_in_iou,
            letterbox=self.letterbox,
        )

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        known = _with_tuples(fields)
        known["head"] = known["head"] and Head(**known["head"])
        known["adaptation"] = Adaptation(**known["adaptation"])
        return cls(**known | {"normalisation": Normalisation(**known["normalisation"])})


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value
