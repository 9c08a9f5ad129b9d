"""What is made of tracks: events, counts, objects and clips."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from yolo_rocm.outputs.counts import CountWriter
from yolo_rocm.outputs.drawings import DrawingWriter
from yolo_rocm.outputs.events import EventWriter
from yolo_rocm.outputs.objects import ObjectWriter
from yolo_rocm.outputs.overwrite import RunGuard
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.outputs.records import Fields
from yolo_rocm.outputs.tables import Tables
from yolo_rocm.settings.classes import select_classes
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.stages.chain import Chain
from yolo_rocm.stages.count import Footage
from yolo_rocm.stages.objects import Objects
from yolo_rocm.types import Labels, Result
from yolo_rocm.vision.analytics import Event

if TYPE_CHECKING:
    from yolo_rocm.outputs.clips import ClipWriter


class Answers:
    """`Count` reports to `add`, on any thread. Only the caller's thread writes files."""

    def __init__(
        self,
        outputs: OutputSettings,
        settings: DetectorSettings,
        labels: Labels,
        paths: OutputPaths,
        guard: RunGuard,
        drawings: DrawingWriter,
        chain: Chain | None,
    ) -> None:
        self._outputs, detection = outputs, settings.detection
        wanted = select_classes(labels, detection.classes or ()).nonzero()[0]
        if chain and detection.classes:  # The first model also finds what is only looked into.
            wanted = wanted[chain.reported[wanted]]
        self._tables = tables = Tables(outputs, guard, Fields.of("detect", chain))
        self._events = EventWriter(tables)
        self._counts = CountWriter(tables, outputs, (labels.names[one] for one in wanted))
        self._objects = Objects(drawings.crop_path)
        thresholds = detection.class_thresholds(labels)
        self.object_writer = ObjectWriter(tables, outputs, thresholds, drawings.crop_path)
        self._clips: ClipWriter | None = None
        if outputs.clips:
            from yolo_rocm.outputs import clips

            self._clips = clips.ClipWriter(outputs, paths, guard, settings.reading.every)
        self.totals: Counter[str] = Counter()
        """How many objects of each label there were."""

    def open(self) -> None:
        """Call it once every output has been checked."""
        self._tables.open()

    def add(self, footage: Footage, events: list[Event]) -> None:
        outputs, clips = self._outputs, self._clips
        self.totals.update(event.label for event in events if event.type == "leave")
        self._counts.add(footage, events)
        if outputs.events:
            self._events.add(footage, events)
        if outputs.objects or clips:
            left = self._objects.add(footage, events)
            with_clips = [(one, clips.plan(footage, one) if clips else []) for one in left]
            self.object_writer.add(footage, with_clips)
        if clips:
            clips.advance(footage)

    def write(self, result: Result | None) -> Iterator[Result]:
        """Call it with each result, and then with None. It yields the clips that have failed."""
        self._tables.write()
        if self._clips:
            yield from self._clips.write(result)

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._tables.close)
            if self._clips:
                stack.callback(self._clips.close)
            self._counts.close()
