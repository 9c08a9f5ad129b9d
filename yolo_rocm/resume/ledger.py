"""Works out from the stored rows what is finished, and what has to be done again."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from yolo_rocm.inputs.sources import Source
from yolo_rocm.resume.names import Names, name_key
from yolo_rocm.storage import writing
from yolo_rocm.types import Result

log = logging.getLogger(__name__)


class Row(NamedTuple):
    source: str
    frame: int | None
    """None if the input failed."""
    is_video: bool


class Ledger:
    """A video's rows do not show whether it ended, so that goes in a file of its own.

    Each line there gives the video's last frame, and counts only if the results hold that frame.
    So it does not matter which of the two files a kill leaves behind the other.
    """

    def __init__(self, path: Path, restarts_videos: bool, restarts_images: bool) -> None:
        self._path, self._folder = path, str(Path.cwd())
        self._restarts_videos, self._restarts_images = restarts_videos, restarts_images
        self._images = Names()
        self._last_frames: dict[bytes, int] = {}
        self._finished_videos: set[bytes] = set()
        self._video: tuple[Source, int] | None = None

    def read(self, rows: Iterable[Row]) -> bool:
        """Returns whether any row has to go."""
        images, failures = bytearray(), 0
        for source, frame, is_video in rows:
            if frame is None:
                failures += 1
            elif is_video:
                self._last_frames[name_key(source, self._folder)] = frame
            else:
                images += name_key(source, self._folder)
        ends = {(name_key(name, self._folder), frame) for name, frame in self._ends()}
        self._finished_videos = {key for key, _ in ends & self._last_frames.items()}
        unfinished = len(self._last_frames) - len(self._finished_videos)
        self._images = Names(images)
        if images or self._last_frames or failures:
            counts = len(self._images), len(self._finished_videos), failures
            log.info(
                "Resuming. Images done: {:,}. Videos done: {:,}. To retry: {:,}.".format(*counts)
            )
        if images and self._restarts_images:
            log.warning("The images start over, as their tracks cannot be taken up again.")
            self._images = Names()
        restarts = (images and self._restarts_images) or (unfinished and self._restarts_videos)
        return bool(failures or restarts)

    def keeps(self, row: Row) -> bool:
        if row.frame is None:
            return False
        if row.is_video and self._restarts_videos:
            return name_key(row.source, self._folder) in self._finished_videos
        return row.is_video or not self._restarts_images

    def remaining(self, sources: Iterable[Source]) -> Iterator[Source]:
        """A video counts once however often it is listed, as its frames are known by number."""
        images, videos = self._images.unclaimed(), set(self._finished_videos)
        for source in sources:
            key = name_key(source.name, self._folder)
            if key in videos or images.claim(key):
                continue
            if source.kind == "video":
                videos.add(key)
            if key in self._last_frames and not self._restarts_videos:
                yield replace(source, first_frame=self._last_frames[key] + 1)
            else:
                yield source

    def note(self, source: Source, result: Result) -> None:
        """Call it for each result, in order, once any earlier video's drawn copy is complete."""
        if self._video and self._video[0] is not source:
            self.finish()
        is_frame = result.error is None and source.kind == "video"
        self._video = (source, result.frame.index) if is_frame else None

    def finish(self) -> None:
        """Call it when the last result has been noted."""
        if self._video:
            source, frame = self._video
            with writing(self._path), self._path.open("a", encoding="ascii") as file:
                # The line break comes first, to end a line that a kill tore.
                file.write("\n" + json.dumps({"source": source.name, "last_frame": frame}))
        self._video = None

    def _ends(self) -> Iterator[tuple[str, int]]:
        with writing(self._path):
            lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        for line in lines:
            with suppress(ValueError):
                fields = json.loads(line)
                yield fields["source"], fields["last_frame"]
