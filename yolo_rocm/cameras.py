"""Watches several live sources at once, and keeps only the newest frame of each."""

import functools
from collections import Counter
from collections.abc import Sequence

from yolo_rocm.errors import InputError
from yolo_rocm.io.frames import Failure, Job, ReadOptions, video_shot
from yolo_rocm.io.live import Camera
from yolo_rocm.io.sources import Source
from yolo_rocm.io.video import Picture
from yolo_rocm.pipeline import Pipeline


class Cameras:
    def __init__(self, pipeline: Pipeline, sources: Sequence[Source], options: ReadOptions) -> None:
        self._options = options
        self._stopped = pipeline.stopped
        self._changed = pipeline.condition()
        # A replaced frame keeps its place in the dictionary, so every camera gets its turn.
        self._newest: dict[Source, Picture] = {}
        self._endings: list[tuple[Source, BaseException]] = []
        self._accounted: Counter[Source] = Counter()
        self._watching = len(sources)
        for source in sources:
            pipeline.spawn(functools.partial(self._watch, source))

    def take(self, limit: int) -> list[Job]:
        """Waits for a frame. Empty when every camera has been given up."""
        with self._changed:
            self._changed.wait_for(
                lambda: (
                    self._newest or self._endings or not self._watching or self._stopped.is_set()
                )
            )
            for ending in self._endings:
                source, error = ending
                if source not in self._newest:  # Its last frame goes first.
                    self._endings.remove(ending)
                    if not isinstance(error, InputError):
                        raise error
                    return [functools.partial(Failure, source, error)]
            return [self._job(source) for source in list(self._newest)[:limit]]

    def _job(self, source: Source) -> Job:
        picture = self._newest.pop(source)
        number = picture.index // self._options.every
        dropped = number - self._accounted[source]
        self._accounted[source] = number + 1
        return functools.partial(video_shot, source, picture, dropped)

    def _watch(self, source: Source) -> None:
        options = self._options
        camera = Camera(source, options.max_pixels, options.timeout_seconds, self._stopped)
        try:
            for picture in camera.pictures(options.retry_seconds):
                if picture.index % options.every == 0:
                    with self._changed:
                        self._newest[source] = picture
                        self._changed.notify_all()
        except BaseException as error:
            with self._changed:
                self._endings.append((source, error))
        finally:
            with self._changed:
                self._watching -= 1
                self._changed.notify_all()
