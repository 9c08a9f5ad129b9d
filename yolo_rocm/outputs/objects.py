"""--objects: a CSV row for each tracked object, and for each label in each photo."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from yolo_rocm.outputs.records import attribute_cells, iso_time
from yolo_rocm.outputs.tables import Tables, object_columns
from yolo_rocm.outputs.text import as_cell, csv_text
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.stages.count import Footage
from yolo_rocm.stages.near_miss import near_miss
from yolo_rocm.stages.objects import TrackedObject
from yolo_rocm.stages.stage import ResultStage
from yolo_rocm.stages.view import view_of
from yolo_rocm.types import Array, Result
from yolo_rocm.vision.analytics import are_in

_NEAR_MISS_SHARE = 0.4
"""Of the threshold. An empty scene has a best score too, which means nothing."""
_SEPARATOR = " > "

_Row = dict[str, object]


class ObjectWriter(ResultStage):
    """It follows `Count`. As a stage it sees photos and failures, in order with the objects."""

    def __init__(
        self,
        tables: Tables,
        outputs: OutputSettings,
        thresholds: Array,
        crop_path: Callable[[Result, int], Path | None],
    ) -> None:
        self._tables, self._thresholds, self._crop_path = tables, thresholds, crop_path
        self._lists_photos, self._columns = outputs.lists_photos, object_columns(tables.fields)
        self._rows: defaultdict[Footage, list[tuple[float, int, _Row]]] = defaultdict(list)
        self._failed: set[object] = set()

    def apply(self, result: Result) -> Result:
        if result.error is not None:
            self._failed.add(result.origin.sequence)
            self._write({"source": result.source, "status": "error", "error": str(result.error)})
        elif result.frame.time is None and self._lists_photos:
            taken = result.frame.capture_time
            photo: _Row = {"source": result.source, "wall_time": taken and iso_time(taken)}
            self._write(*(photo | row for row in self._labels_in(result)))
        return result

    def add(self, footage: Footage, left: list[tuple[TrackedObject, list[Path]]]) -> None:
        """Each object comes with its clips. A file's rows wait, to go in order of time."""
        if footage.latest.frame.time is None and self._lists_photos:
            return
        rows = self._rows[footage]
        for one, clips in left:
            first = one.events[0]
            rows.append((first.time, first.track_id, _object_row(footage, one, clips)))
        if footage.is_live or footage.is_over:
            is_empty = not (rows or footage.is_live or footage.source.sequence in self._failed)
            self._write(*(row for *_, row in sorted(self._rows.pop(footage), key=lambda r: r[:2])))
            if is_empty:
                start = None if footage.is_folder else footage.at(0).wall_time
                when: _Row = {"source": footage.name, "wall_time": start and iso_time(start)}
                self._write(when | {"status": "empty", "count": 0})

    def _labels_in(self, photo: Result) -> Iterator[_Row]:
        found, miss = photo.detections, near_miss(photo)
        labels, alike = found.labels.tolist(), defaultdict(list)
        attributes = [{}] * len(found) if found.attributes is None else found.attributes.tolist()
        for row, (label, own) in enumerate(zip(labels, attributes, strict=True)):
            alike[label, *(one["label"] for one in own.values())].append(row)
        for (label, *_), rows in alike.items():
            best = rows[0]
            yield attribute_cells(attributes[best]) | {
                **{"status": "found", "label": label, "count": len(rows)},
                "score": round(float(found.scores[best]), 5),
                "zones": _SEPARATOR.join(_zones_of(photo, found.boxes[rows])),
                "crop": self._crop_path(photo, best),
            }
        is_near = miss and miss.score >= _NEAR_MISS_SHARE * self._thresholds[miss.class_id]
        if miss and is_near and (label := found.names[miss.class_id]) not in labels:
            yield {"status": "near miss", "label": label, "count": 0, "score": round(miss.score, 5)}
        elif not labels:
            yield {"status": "empty", "count": 0}

    def _write(self, *rows: _Row) -> None:
        cells = [[as_cell(row.get(column)) for column in self._columns] for row in rows]
        self._tables.add("objects", csv_text(cells))


def _object_row(footage: Footage, one: TrackedObject, clips: Sequence[Path]) -> _Row:
    events, first, last = one.events, one.first, footage.at(one.events[-1].time)
    assert first is not None
    dwells: defaultdict[str, float] = defaultdict(float)
    for event in events:
        if event.zone:
            dwells[event.zone] += event.dwell or 0
    crossings = [event for event in events if event.line]
    route = [event.line for event in crossings] or [e.zone for e in events if e.type == "enter"]
    return attribute_cells(events[-1].attributes or {}) | {
        **{"source": first.name, "status": "found", "label": one.label, "count": 1},
        "score": round(one.score, 5),
        "wall_time": first.wall_time and iso_time(first.wall_time),
        "last_wall_time": last.wall_time and iso_time(last.wall_time),
        "first_time": round(first.time, 3),
        "last_time": round(first.time + events[-1].time - events[0].time, 3),
        "track_id": events[0].track_id,
        "zones": _SEPARATOR.join(f"{zone}:{seconds:.1f}" for zone, seconds in dwells.items()),
        "lines": _SEPARATOR.join(f"{event.line}:{event.direction}" for event in crossings),
        "from": route[0] if route else None,
        "to": route[-1] if len(route) > 1 else None,
        "crop": one.crop,
        "clips": _SEPARATOR.join(map(str, clips)),
    }


def _zones_of(photo: Result, boxes: Array) -> Iterator[str]:
    (regions, movement), size = view_of(photo), (photo.frame.height, photo.frame.width)
    for region in regions:
        if region.kind == "zone" and are_in(region, boxes, size, movement.sway).any():
            yield region.name
