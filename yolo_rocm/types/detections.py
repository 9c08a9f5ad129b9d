"""The objects that were found in one image."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from yolo_rocm.errors import require
from yolo_rocm.types.images import Array
from yolo_rocm.types.masks import Masks

_ROWS_SHOWN = 10
_ABSENT = {"track_id": -1, "parent": -1, "attributes": {}}
"""What a column holds for a detection to which it does not apply."""


class Attribute(TypedDict):
    label: str
    score: float


Attributes = dict[str, Attribute]
"""By the name of the second model that gave each."""


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """The objects in one image as parallel arrays, best first.

    Index it with a mask, a slice or indices: `found[found.labels == "person"]`. For several
    names, use `np.isin(found.labels, ["cat", "dog"])`.

    Attributes:
        boxes: float32 [N, 4]: left, top, right and bottom, in pixels of the upright image, and
            clipped to it.
        scores: float32 [N].
        class_ids: int64 [N].
        labels: str [N], the name of each detection.
        names: The name of every class id.
        track_ids: int64 [N] when tracking, and otherwise None.
        masks: From a segmentation model, and otherwise None. `masks[i]` is bool [height, width].
            See `help(found.masks)` for the rest.
        keypoints: float32 [N, points, 3] from a pose model, and otherwise None: x and y, clipped
            to the image, and a score.
        polygons: float32 [N, 4, 2] from an oriented-box model, and otherwise None: the corners,
            which are not clipped. `boxes` holds the upright box around each.
        attributes: With a second model that gives labels, and otherwise None: for each detection,
            a dict like {"species": {"label": "fox", "score": 0.9}}.
        parents: int64 [N] with a second detector, and otherwise None: the row in whose crop each
            was found, or -1. Rows that have a parent come last, with a track id of -1. Indexing
            renumbers the parents.
    """

    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    names: tuple[str, ...] = field(repr=False)
    track_ids: NDArray[np.int64] | None = None
    masks: Masks | None = None
    keypoints: NDArray[np.float32] | None = None
    polygons: NDArray[np.float32] | None = None
    attributes: NDArray[np.object_] | None = None
    parents: NDArray[np.int64] | None = None

    @property
    def labels(self) -> NDArray[np.str_]:
        """The name of each detection."""
        return np.array([self.names[class_id] for class_id in self.class_ids.tolist()], str)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Converts the detections to plain Python values, which any JSON encoder takes.

        Returns:
            A dict for each detection, as in the jsonl format: "box", "score", "class_id" and
            "label", and where they apply "track_id", "mask" (COCO's run-length encoding),
            "keypoints", "polygon", "parent" and "attributes".
        """
        return json_rows(self)

    def to_json(self) -> str:
        """Encodes `to_dicts()` as JSON.

        Returns:
            The text of an array, with an object for each detection.
        """
        return json.dumps(json_rows(self))

    def to_pandas(self) -> Any:
        """Converts the detections to a table. It needs pandas.

        Returns:
            A DataFrame with a row for each, in the detection's columns of the csv format.
        """
        pandas = require("pandas", "to_pandas() needs pandas", "pandas")
        columns: dict[str, Any] = dict(
            zip(("left", "top", "right", "bottom"), self.boxes.T, strict=True)
        )
        columns |= {"score": self.scores, "class_id": self.class_ids}
        columns["label"] = pandas.Series(self.labels, dtype=str)
        optional = {
            "track_id": self.track_ids,
            "mask_pixels": None if self.masks is None else self.masks.areas,
            "keypoints": None if self.keypoints is None else self.keypoints.tolist(),
            "polygon": None if self.polygons is None else self.polygons.tolist(),
            "parent": self.parents,
            "attributes": self.attributes,
        }
        return pandas.DataFrame(columns | {k: v for k, v in optional.items() if v is not None})

    def to_supervision(self) -> Any:
        """Converts the detections for the supervision library, which it needs.

        Returns:
            A `supervision.Detections`, which holds everything but the keypoints.
        """
        supervision = require("supervision", "to_supervision() needs supervision", "supervision")
        data: dict[str, Array] = {"class_name": self.labels}
        if self.polygons is not None:
            data["xyxyxyxy"] = self.polygons.copy()
        extras = {"attributes": self.attributes, "parent": self.parents}
        data |= {name: array.copy() for name, array in extras.items() if array is not None}
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            mask=None if self.masks is None else np.asarray(self.masks),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            tracker_id=None if self.track_ids is None else self.track_ids.copy(),
            data=data,
        )

    def __len__(self) -> int:
        """Returns the number of detections."""
        return len(self.scores)

    def __contains__(self, label: object) -> bool:
        """Tells whether a class was found, as in `"dog" in found`.

        Args:
            label: The name of the class.

        Returns:
            True if any detection has that label.
        """
        return label in self.labels.tolist()

    def __iter__(self) -> Iterator[Self]:
        """Yields each detection, as `Detections` of one row."""
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        shown = self[:_ROWS_SHOWN]
        ids = (
            [""] * len(shown)
            if shown.track_ids is None
            else [f" #{n}" * int(n >= 0) for n in shown.track_ids]
        )
        rows = zip(shown.labels, ids, shown.scores, shown.boxes.tolist(), strict=True)
        lines = [
            f"\n  {label}{track} {score:.2f} at ({', '.join(f'{side:.0f}' for side in box)})"
            for label, track, score, box in rows
        ]
        lines += [f"\n  and {len(self) - len(shown)} more"] * (len(self) > len(shown))
        extras = [
            name
            for name in ("masks", "keypoints", "polygons", "attributes")
            if vars(self)[name] is not None
        ]
        return f"<Detections: {len(self)}{''.join(f', with {n}' for n in extras)}{''.join(lines)}>"

    def __getitem__(self, selection: int | slice | list[int] | list[bool] | Array) -> Self:
        """Selects detections.

        Args:
            selection: A boolean mask, a slice, an index or a list of indices.

        Returns:
            New `Detections` with those rows.

        Raises:
            TypeError: The selection is a bare True or False.
        """
        if isinstance(selection, bool | np.bool_):
            raise TypeError(
                f"Detections cannot be indexed by a bare {bool(selection)}. Give a mask, "
                'such as found.labels == "dog" or np.isin(found.labels, ["dog", "cat"]).'
            )
        rows = np.atleast_1d(np.arange(len(self))[selection])
        arrays = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        selected: dict[str, Any] = {name: array[rows] for name, array in arrays.items()}
        if self.masks is not None:
            selected["masks"] = self.masks._take(rows)
        if self.parents is not None:
            new_rows = np.full(len(self) + 1, -1)  # The last is for those that have no parent.
            new_rows[rows] = np.arange(len(rows))
            selected["parents"] = new_rows[self.parents[rows]]
        return replace(self, **selected)


def json_rows(found: Detections, with_masks: bool = True) -> list[dict[str, Any]]:
    columns: dict[str, list[Any]] = {
        "box": found.boxes.astype(float).round(2).tolist(),
        "score": found.scores.astype(float).round(5).tolist(),
        "class_id": found.class_ids.tolist(),
        "label": found.labels.tolist(),
    }
    if found.track_ids is not None:
        columns["track_id"] = found.track_ids.tolist()
    if found.masks is not None and with_masks:
        columns["mask"] = found.masks.to_rle()
    if found.keypoints is not None:
        keypoints = found.keypoints.astype(float).round(5)
        keypoints[..., :2] = keypoints[..., :2].round(2)
        columns["keypoints"] = keypoints.tolist()
    if found.polygons is not None:
        columns["polygon"] = found.polygons.astype(float).round(2).tolist()
    if found.parents is not None:
        columns["parent"] = found.parents.tolist()
    if found.attributes is not None:
        columns["attributes"] = [
            {name: dict(one) for name, one in own.items()} for own in found.attributes
        ]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    for name in _ABSENT.keys() & columns.keys():
        for row in rows:
            if row[name] == _ABSENT[name]:
                del row[name]
    return rows


def keeping(found: Detections, is_kept: Array) -> Detections:
    """What is left out gives its attributes to its parent: a car gets its plate's text."""
    if found.attributes is None or found.parents is None:
        return found[is_kept]
    merged = [dict(one) for one in found.attributes]
    # Children follow their parents, best first, so the best has the last word.
    for row in np.flatnonzero(~is_kept & (found.parents >= 0))[::-1]:
        parent = found.parents[row]
        merged[parent] |= merged[row] | found.attributes[parent]
    return replace(found, attributes=np.array(merged, object))[is_kept]
