"""The values that pass between layers."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Image = NDArray[np.uint8]
"""Height x width x 3, in BGR order."""
Size = tuple[int, int]
"""Height, width."""
Groups = tuple[tuple[int, ...], ...]
"""Class ids whose probabilities are summed. A group is reported as its first id."""


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one image as parallel arrays, best first.

    Index it with a mask, a slice or indices: `found[found.scores > 0.5]`.
    """

    boxes: NDArray[np.float32]
    """[N, 4]: left, top, right and bottom, in pixels of the upright source image."""
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    names: tuple[str, ...] = field(repr=False)
    """The name of every class id."""

    @property
    def labels(self) -> list[str]:
        """The name of each detection."""
        return [self.names[class_id] for class_id in self.class_ids.tolist()]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: int | slice | list[int] | list[bool] | Array) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[selection])
        return replace(
            self, boxes=self.boxes[rows], scores=self.scores[rows], class_ids=self.class_ids[rows]
        )


@dataclass(frozen=True)
class ModelSpec:
    """What a runnable program takes and gives."""

    family: str
    size: Size
    precision: str
    tuned: bool
    """Takes uint8 pixels and gives one candidate per anchor, with any groups already summed."""


@dataclass(frozen=True)
class Labels:
    """A name for every class id, and how classes merge."""

    names: tuple[str, ...]
    groups: Groups | None = None
