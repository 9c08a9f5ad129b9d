"""Segmentation masks, and COCO's run-length encoding of them."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from yolo_rocm.types.images import Array, Size

_BITS = 5
_SHIFTS = np.arange(8) * _BITS
"""Enough characters for a run of 2**39 pixels."""
_CONTINUES = 1 << _BITS


class Rle(TypedDict):
    size: list[int]
    counts: str


@dataclass(frozen=True, eq=False)
class Masks:
    """One mask per detection. `masks[i]` is a boolean array the size of the image.

    Only a patch around each object is stored, so a crowd in a large image stays small.
    `np.asarray(masks)` gives them all, as bool [N, height, width].

    Attributes:
        areas: int64 [N], the number of pixels in each mask.
        patches: The stored boolean patch of each mask.
        origins: int64 [N, 2], the left and top of each patch, which lies inside the image.
    """

    image_size: Size
    origins: NDArray[np.int64]
    patches: tuple[NDArray[np.bool_], ...] = field(repr=False)

    @property
    def areas(self) -> NDArray[np.int64]:
        """The number of pixels in each mask."""
        return np.array([np.count_nonzero(patch) for patch in self.patches], np.int64)

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, row: int) -> NDArray[np.bool_]:
        patch, (left, top) = self.patches[row], self.origins[row]
        whole = np.zeros(self.image_size, bool)
        whole[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        return whole

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        masks = [self[row] for row in range(len(self))]
        return np.array(masks, dtype or bool).reshape(len(self), *self.image_size)

    def to_rle(self) -> list[Rle]:
        """What `pycocotools.mask.encode` gives for the full-size masks, made from their patches."""
        height, width = self.image_size
        pairs = zip(self.patches, self.origins.tolist(), strict=True)
        runs = (_run_lengths(patch, left, top, height, width) for patch, (left, top) in pairs)
        return [Rle(size=[height, width], counts=_rle_string(one)) for one in runs]

    def _take(self, rows: Array) -> Self:
        patches = tuple(self.patches[row] for row in rows)
        return replace(self, origins=self.origins[rows], patches=patches)


def _run_lengths(patch: Array, left: int, top: int, height: int, width: int) -> Array:
    """The lengths of the runs down the image's columns, starting with background."""
    changes = np.diff(patch.T, axis=1, prepend=False, append=False)
    columns, rows = np.divmod(np.flatnonzero(changes), changes.shape[1])
    edges, repeats = np.unique((left + columns) * height + top + rows, return_counts=True)
    # A run that leaves the bottom of one column and enters the top of the next is one run.
    edges = edges[(repeats == 1) & (edges < height * width)]
    return np.asarray(np.diff(edges, prepend=0, append=height * width))


def _rle_string(runs: Array) -> str:
    """COCO's string: five bits to a character, and from the fourth run on, runs[i] - runs[i-2]."""
    values = runs.copy()
    values[3:] -= runs[1:-2]
    shifted = values[:, None] >> _SHIFTS
    continues = (shifted < -_CONTINUES // 2) | (shifted >= _CONTINUES // 2)
    is_needed = np.column_stack([np.ones(len(values), bool), continues[:, :-1]])
    characters: Array = shifted % _CONTINUES + continues * _CONTINUES + ord("0")
    return bytes(characters[is_needed].astype(np.uint8)).decode()
