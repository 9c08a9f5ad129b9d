"""Runs the parts of a split graph: boxes, keypoints and masks only where a score is high enough.

`graph/split.py` makes the parts.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from yolo_rocm.engines.session import Session
from yolo_rocm.types import Array

TRUNK, BRANCHES, PROTOTYPES = "trunk.onnx", "branches.onnx", "prototypes.onnx"
FEATURE, CELLS = "feature/{}", "cells/{}"
"""The names of the branches' inputs, by number."""
_LOGIT_MARGIN = 1e-3
"""For the rounding of a sigmoid, and of a group's sum."""
LOWEST_THRESHOLD = 0.001
"""About a tenth of the anchors pass this. Past a third, the whole graph is the faster."""
FEWEST_PIXELS = 192 * 320
"""A smaller input saves less time than a second graph takes to start."""


class SparseSession:
    def __init__(
        self,
        trunk: Session,
        branches: Callable[[Mapping[str, Array]], list[Array]],
        levels: int,
        prototypes: Session | None = None,
        prototype_features: Sequence[int] = (),
    ) -> None:
        self.input = trunk.input
        self._trunk, self._branches, self._levels = trunk, branches, levels
        self._prototypes, self._prototype_features = prototypes, prototype_features
        self._features: list[Array] = []
        self._latest_prototypes: dict[int, Array] = {}

    def run(self) -> list[Array]:
        """The outputs of the whole tuned graph."""
        self.run_trunk()
        images = []
        for slot in range(len(self.input)):
            logits = self._features[: self._levels]
            table, summary = self._at(slot, [np.arange(level.shape[1]) for level in logits])
            masks = [self.prototypes(slot)[None].copy()] if self._prototypes else []
            images.append([table, *masks, summary])
        return [np.concatenate(parts) for parts in zip(*images, strict=True)]

    def run_trunk(self) -> None:
        """The methods below tell of its latest run."""
        self._features, self._latest_prototypes = self._trunk.run(), {}

    def above(self, floors: Array, slot: int) -> list[Array]:
        """One image's outputs, at the anchors where a class scores over its floor, or NaN."""
        with np.errstate(divide="ignore"):
            gates = (np.log(floors) - np.log1p(-floors) - _LOGIT_MARGIN).astype(np.float32)
        cells = []
        for logits in self._features[: self._levels]:
            flat = logits[slot].ravel()
            found = np.flatnonzero(~(flat <= gates.min()))  # One gate for all is the faster test.
            found = found[~(flat[found] <= gates[found % len(gates)])]
            # With cell 0, no tensor is empty, and NaN in a branch's weights shows in any image.
            cells.append(np.union1d(found // len(gates), [0]))
        return self._at(slot, cells)

    def peaks(self, slot: int) -> Array:
        """Each class's highest score in one image."""
        logits = np.max([level[slot].max(axis=0) for level in self._features[: self._levels]], 0)
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))

    def prototypes(self, slot: int) -> Array:
        """They are valid until another image's are asked for."""
        assert self._prototypes is not None
        if slot not in self._latest_prototypes:
            rows = [self._features[index][slot].ravel() for index in self._prototype_features]
            np.concatenate(rows, out=self._prototypes.input[0])
            self._latest_prototypes = {slot: self._prototypes.run()[0][0]}
        return self._latest_prototypes[slot]

    def close(self) -> None:
        self._trunk.close()
        if self._prototypes:
            self._prototypes.close()

    def _at(self, slot: int, cells: Sequence[Array]) -> list[Array]:
        feed = {FEATURE.format(index): one[slot] for index, one in enumerate(self._features)}
        return self._branches(feed | {CELLS.format(n): one for n, one in enumerate(cells)})
