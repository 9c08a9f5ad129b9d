"""The pictures that a run writes: drawn images and video, blurred regions and crops."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2

from yolo_rocm.engines.session import available_cores
from yolo_rocm.errors import InputError
from yolo_rocm.inputs.frames import PerSequence
from yolo_rocm.inputs.memory import check_memory, is_out_of_memory, memory_error
from yolo_rocm.options import Options
from yolo_rocm.outputs.drawing_paths import DrawingPaths
from yolo_rocm.outputs.hiding import LookAhead, hidden_classes
from yolo_rocm.outputs.overwrite import RunGuard
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.types import Array, Image, Labels, Result, Source
from yolo_rocm.vision.blur import hide
from yolo_rocm.vision.draw import Trails, crop, draw, draw_regions

if TYPE_CHECKING:
    from yolo_rocm.outputs.video import VideoWriter

log = logging.getLogger(__name__)

_MAX_THREADS = 8
LONGEST_SIDE = {".jpg": 65500, ".jpeg": 65500, ".webp": 16383}


class DrawingWriter:
    """Draws and encodes on several threads. Only the caller's thread writes files."""

    def __init__(
        self,
        options: Options,
        paths: OutputPaths,
        guard: RunGuard,
        labels: Labels,
        announce: Callable[[Path], None],
    ) -> None:
        self._options, self._paths, self._guard, self._announce = options, paths, guard, announce
        self._targets = DrawingPaths(options, paths)
        classes = hidden_classes(options, labels)
        self.look_ahead = None if classes is None else LookAhead(classes)
        """With --blur, every result must pass through it before `task`."""
        self._trails: PerSequence[Trails] = PerSequence()
        self._videos: dict[Source, tuple[Path, VideoWriter]] = {}
        self._abandoned: dict[Source, InputError | None] = {}
        """Videos that could not be written, each with its error until that is yielded."""
        self._unsaved: dict[Result, tuple[dict[Path, bytes], bytes | Image | None]] = {}
        """The encoded crops, and the encoded image or the video frame."""
        is_wanted = options.output is not None or options.crops is not None
        self.threads = min(available_cores(), _MAX_THREADS) if is_wanted else 0

    def task(self, result: Result) -> Callable[[], Result]:
        """Call it for each result in order. The task draws on any thread, and may fail."""
        if result.error is not None or (self._options.only_matches and not result.detections):
            return lambda: result
        trails, source = [], result.origin
        if source.kind == "live":
            self._targets.add_camera(source)
        if result.detections.track_ids is not None:
            trails = self._trails.get(source, Trails).extend(result.detections)
        return partial(attempted, partial(self._draw, trails), result)

    def save(self, result: Result) -> None:
        crops, drawing = self._unsaved.pop(result, ({}, None))
        for path, content in crops.items():
            self._save_file(path, content, result.origin)
        if isinstance(drawing, bytes):
            self._save_file(target := self._targets.drawing(result.origin), drawing, result.origin)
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
        options, source = self._options, result.origin
        frame, found, image = result.frame, result.detections, result.frame.image
        if options.blur:
            assert result.covers is not None
            image = hide(image, result.covers, options.solid)
        crops = {}
        if options.crops is not None:
            for number, (box, label) in enumerate(zip(found.boxes, found.labels, strict=True)):
                path = self._targets.crop(source, frame, number, label)
                crops[path] = encode_image(path, crop(image, box))
        drawing: bytes | Image | None = None
        if options.output is not None:
            if options.boxes:
                image = draw(image, found, trails, style=options.style)
                draw_regions(image, options.regions, result.captions)
            is_still = source.kind == "image"
            drawing = encode_image(self._targets.drawing(source), image) if is_still else image
        self._unsaved[result] = crops, drawing

    def _save_file(self, path: Path, content: bytes, source: Source) -> None:
        self._paths.check_not_input(path, source)
        self._guard.of(source).write(path, content)

    def _write_frame(self, image: Image, result: Result) -> None:
        from yolo_rocm.outputs.video import VideoWriter

        source = result.origin
        if source not in self._videos:
            target = self._targets.drawing(source)
            if source.kind == "live":
                target = self._targets.recording(source)
                log.info('Recording "%s" in "%s".', source.name, target)
            self._paths.check_not_input(target, source)
            rate = (result.frame.frames_per_second or 1) / self._options.every
            writer = VideoWriter(target, self._guard.of(source), image, rate, self._audio(source))
            self._videos[source] = target, writer
        self._videos[source][1].write(image, result.frame.time or 0)

    def _audio(self, source: Source) -> Source | None:
        """Where a drawn video's sound comes from."""
        if source.kind != "video":
            return None
        if self._options.blur and not self._options.keep_audio:
            notice = "Blurred video has no sound, as voices identify people. --keep-audio keeps it."
            log.info(notice, extra={"once": True})
            return None
        return source

    def _finish_video(self, source: Source, complete: bool) -> None:
        target, writer = self._videos.pop(source)
        try:
            writer.close(complete)
        except InputError as error:
            self._abandoned.setdefault(source, error)
        if source not in self._abandoned:
            self._announce(target)


def attempted(step: Callable[[Result], object], result: Result) -> Result:
    """Runs a step that makes an input's files. If it fails on this input, the job goes on.

    Returns the result, or a failure. That holds no traceback, which would keep the step's arrays.
    """
    try:
        step(result)
    except InputError as error:
        return result.with_error(InputError(error.message, error.hint))
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return result.with_error(memory_error(f'"{result.source}"'))
    return result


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
