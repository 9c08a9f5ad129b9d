"""What is known about an ONNX file without opening it again."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from yolo_rocm.model.families import FAMILIES, Family
from yolo_rocm.model.label_files import names_from
from yolo_rocm.model.tensors import input_size
from yolo_rocm.types import Size

DEFAULT_SIZE = (640, 640)


@dataclass(frozen=True)
class ModelInfo:
    family_name: str
    class_count: int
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
    """Even the plain path runs a copy: one that is mended, or holds its own weights."""
    rewrite_obstacle: str | None = None
    resize_obstacle: str | None = None
    """Why even the rewritten graph is tied to the exported size and batch."""

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name]

    @property
    def size(self) -> Size:
        return input_size(self.input_shape, np.dtype(self.input_dtype))

    @property
    def dynamic(self) -> bool:
        return self.dynamic_size and self.dynamic_batch

    def plain_shape(self, size: Size, batch: int) -> tuple[int, ...]:
        return (batch, 3, *size) if self.input_shape[1] == 3 else (batch, *size, 3)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        tuples = {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
        return cls(**{**fields, **tuples})


def metadata_names(metadata: Mapping[str, str]) -> tuple[str, ...] | None:
    with suppress(ValueError):
        return names_from(_literal(metadata.get("names")))
    return None


def metadata_size(metadata: Mapping[str, str]) -> Size:
    match _literal(metadata.get("imgsz")):
        case [int(height), int(width)] if height > 0 and width > 0:
            return height, width
    return DEFAULT_SIZE


def _literal(text: str | None) -> Any:
    """Ultralytics stores its metadata as Python literals."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text or "")
    return None
