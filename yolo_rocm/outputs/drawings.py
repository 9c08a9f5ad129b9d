"""The pictures that a run writes: drawn images and video, and crops."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2

from yolo_rocm.errors import InputError
from yolo_rocm.outputs.drawing_paths import DrawingPaths
from yolo_rocm.outputs.overwrite import RunGuard
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.settings.reading import FullSize
from yolo_rocm.stages.count import captions
from yolo_rocm.stages.hide import to_draw
from yolo_rocm.stages.match import matches
from yolo_rocm.stages.stage import REPLAYED, Needs, PerSequence, ResultStage, on_threads
from yolo_rocm.stages.view import view_of
from yolo_rocm.system.files import own_scratch
from yolo_rocm.system.memory import attempt, check_memory
from yolo_rocm.types import Array, Image, Result, Source
from yolo_rocm.vision.draw import Trails, crop, draw, draw_regions

if TYPE_CHECKING:
    from yolo_rocm.outputs.video import VideoWriter

log = logging.getLogger(__name__)

LONGEST_SIDE = {".jpg": 65500, ".jpeg": 65500, ".webp": 16383}


class DrawingWriter(ResultStage):
    """As the last stage, it draws and encodes on several threads. Only `save` writes files."""

    needs = Needs(full_size=FullSize.OFTEN)

    def __init__(
        self,
        outputs: OutputSettings,
        paths: OutputPaths,
        guard: RunGuard,
        every: int,
        announce: Callable[[Path], None],
    ) -> None:
        self._outputs, self._paths, self._guard, self._announce = outputs, paths, guard, announce
        self._targets, self._every = DrawingPaths(outputs, paths), every
        self._trails: PerSequence[Trails] = PerSequence()
        self._videos: dict[Source, tuple[Path, VideoWriter]] = {}
        self._abandoned: dict[Source, InputError | None] = {}
        """Videos that could not be written, each with its error until that is yielded."""
        self._unsaved: dict[Result, tuple[dict[Path, bytes], bytes | Image | None]] = {}
        """The encoded crops, and the encoded image or the video frame."""

    def __call__(self, results: Iterable[Result]) -> Iterator[Result]:
        return on_threads(map(self._task, results))

    def draws(self, result: Result) -> bool:
        return result.error is None and not (self._outputs.only_matches and not matches(result))

    def crop_path(self, result: Result, row: int) -> Path | None:
        """Where a detection's crop goes, if it gets one."""
        if self._outputs.crops is None or not self.draws(result):
            return None
        source, found = result.origin, result.detections
        if source.kind == "live":
            self._targets.add_camera(source)
        return self._targets.crop(source, result.frame, row, found.names[found.class_ids[row]])

    def _task(self, result: Result) -> Callable[[], Result]:
        """Call it for each result in order. The task draws on any thread, and may fail."""
        if REPLAYED in result.notes or not self.draws(result):
            return lambda: result
        trails, source = [], result.origin
        if source.kind == "live":
            self._targets.add_camera(source)
        if result.detections.track_ids is not None:
            trails = self._trails.get(source, Trails).extend(
                result.detections, view_of(result).movement.sway
            )
        return partial(attempted, partial(self._draw, trails), result)

    def save(self, result: Result) -> None:
        crops, drawing = self._unsaved.pop(result, ({}, None))
        for path, content in crops.items():
            self._save_file(path, content, result.origin)
        if isinstance(drawing, bytes):
            target = self._targets.still(result.origin, result.frame.index)
            self._save_file(target, drawing, result.origin)
            self._announce(target)
        elif drawing is not None and result.origin not in self._abandoned:
            written = attempted(partial(self._write_frame, drawing), result)
            if written.error:
                self._abandon(result.origin, written.error)

    def finishing_videos(self, results: Iterable[Result]) -> Iterator[Result]:
        """Closes each video after its last result. A failed one adds an error, for --resume."""
        for result in results:
            yield from self._finish_videos_before(result.origin)
            yield result
        yield from self._finish_videos_before(None)

    def close(self) -> None:
        with ExitStack() as stack:
            for source in self._videos:
                stack.callback(self._finish_video, source, False)

    def _finish_videos_before(self, source: Source | None) -> Iterator[Result]:
        for other in [s for s in self._videos if s is not source and s.kind == "video"]:
            self._finish_video(other, complete=True)
        for other, error in list(self._abandoned.items()):
            if error and other.kind == "live":
                self._abandoned[other] = None
                yield Result.failed(other, error)
            elif error and other is not source:
                del self._abandoned[other]
                yield Result.failed(other, error)

    def _abandon(self, source: Source, error: InputError) -> None:
        log.warning('Warning: the drawn video of "%s" stops here.', source.name)
        self._abandoned[source] = error
        if source in self._videos:
            self._finish_video(source, complete=False)

    def _draw(self, trails: list[Array], result: Result) -> None:
        outputs, source = self._outputs, result.origin
        frame, found, image = result.frame, result.detections, result.frame.image
        crops = {}
        for row, label in enumerate(found.labels.tolist() if outputs.crops else ()):
            path = self._targets.crop(source, frame, row, label)
            crops[path] = encode_image(path, crop(image, found.boxes[row]))
        drawing: bytes | Image | None = None
        if outputs.output is not None:
            if outputs.boxes:
                image = draw(image, to_draw(result), trails, style=outputs.style)
                regions, movement = view_of(result)
                draw_regions(image, regions, captions(result), movement.sway)
            drawing = image
            if self._targets.is_still(frame):
                drawing = encode_image(self._targets.still(source, frame.index), image)
        self._unsaved[result] = crops, drawing

    def _save_file(self, path: Path, content: bytes, source: Source) -> None:
        self._paths.check_not_input(path, source)
        scratch = own_scratch(path) if self._outputs.resume and not path.is_symlink() else None
        self._guard.of(source).write(path, content, scratch)

    def _write_frame(self, image: Image, result: Result) -> None:
        from yolo_rocm.outputs.video import VideoWriter

        source = result.origin
        if source not in self._videos:
            target = self._targets.drawing(source)
            if source.kind == "live":
                target = self._targets.recording(source)
                log.info('Recording "%s" in "%s".', source.name, target)
            self._paths.check_not_input(target, source)
            rate = (result.frame.frames_per_second or 1) / self._every
            audio = source if keeps_audio(self._outputs, source) else None
            writer = VideoWriter(target, self._guard.of(source), image, rate, audio)
            self._videos[source] = target, writer
        self._videos[source][1].write(image, result.frame.time or 0, result.frame._stretch.offset)

    def _finish_video(self, source: Source, complete: bool) -> None:
        target, writer = self._videos.pop(source)
        try:
            writer.close(complete)
        except InputError as error:
            self._abandoned.setdefault(source, error)
        if source not in self._abandoned:
            self._announce(target)


def keeps_audio(outputs: OutputSettings, source: Source) -> bool:
    if source.kind != "video" or source.is_paged:
        return False
    if outputs.stages.blur and not outputs.keep_audio:
        if _may_have_sound(source):
            notice = "Blurred video has no sound, as voices identify people. --keep-audio keeps it."
            log.info(notice, extra={"once": True})
        return False
    return True


def _may_have_sound(source: Source) -> bool:
    """A URL or a pipe is not read again to find out."""
    from yolo_rocm.inputs.video import open_video
    from yolo_rocm.outputs.video import TIMEOUT_SECONDS

    if not os.path.isfile(source.location):
        return True
    with open_video(source, TIMEOUT_SECONDS) as video:
        return bool(video.streams.audio)


def attempted(step: Callable[[Result], object], result: Result) -> Result:
    """Runs a step that makes an input's files. If it fails on this input, the job goes on."""
    outcome = attempt(partial(step, result), f'"{result.source}"')
    return result.with_error(outcome) if isinstance(outcome, InputError) else result


def encode_image(path: Path, image: Image, settings: Sequence[int] = ()) -> bytes:
    suffix = path.suffix.lower()
    # OpenCV's encoders give no reason, or abort, when they run out of memory.
    check_memory(image.nbytes * (1 if suffix in (".jpg", ".jpeg") else 3))
    encoded, data = False, None
    if max(image.shape) <= LONGEST_SIDE.get(suffix, max(image.shape)):
        encoded, data = cv2.imencode(suffix, image, settings)
    if not encoded or data is None:
        raise InputError(
            f'Cannot write "{path}": the image is too large for {suffix}.',
            "Scale it down, or draw it alone to a .png or .tif.",
        )
    return data.tobytes()
