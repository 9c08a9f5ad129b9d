"""What a stage gives a reader, so that it need not decode what is still."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from yolo_rocm.types import Array, Size


class Stillness(Protocol):
    """Judges the upright, grey samples of one stream, in order."""

    def is_same(self, keyframe: Array, size: Size) -> bool:
        """Whether a keyframe of `size` shows what the one before did."""

    def is_blank(self, residual: Array) -> bool:
        """Whether a later frame, decoded over mid-grey, adds nothing to the picture."""


class Skipping(NamedTuple):
    new_stillness: Callable[[], Stillness]
    thins: bool
    """Of the frames that are not decoded, one a second is enough."""
