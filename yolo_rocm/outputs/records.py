"""A result as text lines and as a JSON object."""

from datetime import datetime
from typing import Any, NamedTuple, Self

from yolo_rocm.stages.chain import Chain
from yolo_rocm.system.text import printable
from yolo_rocm.types import Attributes, Detections, Result, json_rows
from yolo_rocm.vision.analytics import Event

EVENT_FORMAT = 1


class Fields(NamedTuple):
    """What a table needs to know of its detections before it has seen any."""

    task: str = "detect"
    attributes: tuple[str, ...] = ()
    second_classes: int = 0

    @classmethod
    def of(cls, task: str, chain: Chain | None) -> Self:
        return cls(task, chain.attributes, chain.second_classes) if chain else cls(task)

    @property
    def has_parents(self) -> bool:
        return self.second_classes > 0

    @property
    def attribute_columns(self) -> list[str]:
        return [f"{name}_{part}" for name in self.attributes for part in ("label", "score")]


def attribute_cells(attributes: Attributes) -> dict[str, object]:
    return {f"{name}_{part}": v for name, one in attributes.items() for part, v in one.items()}


def text_lines(found: Detections) -> list[str]:
    lines = [
        f"{left:.1f} {top:.1f} {right:.1f} {bottom:.1f}: {printable(label)} {score:.3f}"
        for (left, top, right, bottom), label, score in zip(
            found.boxes.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True
        )
    ]
    for row in range(len(found)):
        if found.track_ids is not None and found.track_ids[row] >= 0:
            lines[row] += f" #{found.track_ids[row]}"
        for name, one in () if found.attributes is None else found.attributes[row].items():
            lines[row] += printable(f", {name}: {one['label']} {one['score']:.3f}")
    return lines


def json_record(result: Result, with_masks: bool = True) -> dict[str, Any]:
    if result.failed_frame is not None:
        index, time = result.failed_frame
        place = {"frame": index, "time": time and round(time, 6)}
        return {"source": result.source, **place, "error": str(result.error)}
    if result.error is not None:
        return {"source": result.source, "error": str(result.error)}
    frame, found = result.frame, result.detections
    return {
        "source": result.source,
        "frame": frame.index,
        "time": None if frame.time is None else round(frame.time, 6),
        **({"wall_time": iso_time(taken)} if (taken := frame.capture_time) else {}),
        "width": frame.width,
        "height": frame.height,
        "detections": json_rows(found, with_masks),
    }


def event_record(source: str, event: Event, wall_start: float | None = None) -> dict[str, Any]:
    """`wall_start` is the wall-clock time of a camera's time 0."""
    record = {"type": event.type, "source": source, **event.to_dict()}
    if wall_start is not None:
        record["wall_time"] = iso_time(wall_start + event.time)
    return record | {"format": EVENT_FORMAT}


def iso_time(time: datetime | float) -> str:
    """Such as 2025-06-01T14:03:07.250+02:00. Seconds since 1970 are given in the local zone."""
    moment = time if isinstance(time, datetime) else datetime.fromtimestamp(time).astimezone()
    return moment.isoformat(timespec="milliseconds")
