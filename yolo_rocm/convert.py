"""`Detections` in the forms that other programs take."""

from typing import Any

import numpy as np

from yolo_rocm.errors import require
from yolo_rocm.types import Detections
from yolo_rocm.vision.masks import encode_masks


def json_rows(found: Detections, with_masks: bool = True) -> list[dict[str, Any]]:
    columns: dict[str, list[Any]] = {
        "box": found.boxes.astype(float).round(2).tolist(),
        "score": found.scores.astype(float).round(5).tolist(),
        "class_id": found.class_ids.tolist(),
        "label": found.labels,
    }
    if found.track_ids is not None:
        columns["track_id"] = found.track_ids.tolist()
    if found.masks is not None and with_masks:
        columns["mask"] = encode_masks(found.masks)
    if found.keypoints is not None:
        keypoints = found.keypoints.astype(float).round(5)
        keypoints[..., :2] = keypoints[..., :2].round(2)
        columns["keypoints"] = keypoints.tolist()
    if found.polygons is not None:
        columns["polygon"] = found.polygons.astype(float).round(2).tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def to_pandas(found: Detections) -> Any:
    pandas = require("pandas", "to_pandas() needs pandas", "pandas")
    columns: dict[str, Any] = dict(
        zip(("left", "top", "right", "bottom"), found.boxes.T, strict=True)
    )
    columns |= {"score": found.scores, "class_id": found.class_ids}
    columns["label"] = pandas.Series(found.labels, dtype=str)
    optional = {
        "track_id": found.track_ids,
        "mask_pixels": None if found.masks is None else found.masks.areas,
        "keypoints": None if found.keypoints is None else found.keypoints.tolist(),
        "polygon": None if found.polygons is None else found.polygons.tolist(),
    }
    return pandas.DataFrame(columns | {k: v for k, v in optional.items() if v is not None})


def to_supervision(found: Detections) -> Any:
    supervision = require("supervision", "to_supervision() needs supervision", "supervision")
    data = {"class_name": np.array(found.labels, str)}
    if found.polygons is not None:
        data["xyxyxyxy"] = found.polygons.copy()
    return supervision.Detections(
        xyxy=found.boxes.copy(),
        mask=None if found.masks is None else np.asarray(found.masks),
        confidence=found.scores.copy(),
        class_id=found.class_ids.copy(),
        tracker_id=None if found.track_ids is None else found.track_ids.copy(),
        data=data,
    )
