"""The pictures that a run writes: drawn images and video, blurred regions and crops."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2

from yolo_rocm.engines.session import available_cores
from yolo_rocm.errors import InputError, OutputError
from yolo_rocm.inputs.frames import PerSequence
from yolo_rocm.inputs.memory import check_memory, is_out_of_memory, memory_error
from yolo_rocm.options import Options
from yolo_rocm.outputs.hiding import LookAhead, hidden_classes
from yolo_rocm.outputs.paths import OutputPaths, first_unused, has_frame_files, renamed, safe_name
from yolo_rocm.storage import check_writable, check_writable_folder, write_file, writing
from yolo_rocm.types import Array, Image, Labels, Result, Source
from yolo_rocm.vision.blur import hide
from yolo_rocm.vision.draw import Trails, crop, draw, draw_regions

if TYPE_CHECKING:
    from yolo_rocm.outputs.video import VideoWriter

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv")
_MAX_THREADS = 8

WRITABLE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
LONGEST_SIDE = {".jpg": 65500, ".jpeg": 65500, ".webp": 16383}


def check_drawings(options: Options, paths: OutputPaths, only_source: Source | None) -> None:
    """Refuses what cannot be written, before any slow work."""
    output = options.output
    for folder in (options.crops, output if options.output_is_folder else None):
        if folder is not None:
            check_writable_folder(folder)
            paths.add_output_folder(folder)
    if output is not None and not options.output_is_folder:
        if only_source is not None and only_source.kind in ("image", "video", "live"):
            _check_suffix(output, only_source)
        paths.check_not_input(output)
        check_writable(output)
    elif output is not None and only_source is not None and only_source.is_file:
        paths.check_not_input(output / paths.relative_path(only_source))


class DrawingWriter:
    """Draws and encodes on several threads. Only the caller's thread writes files."""

    def __init__(
        self, options: Options, paths: OutputPaths, labels: Labels, announce: Callable[[Path], None]
    ) -> None:
        self._options, self._paths, self._announce = options, paths, announce
        classes = hidden_classes(options, labels)
        self.look_ahead = None if classes is None else LookAhead(classes)
        """With --blur, every result must pass through it before `task`."""
        self._trails: PerSequence[Trails] = PerSequence()
        self._videos: dict[Source, tuple[Path, VideoWriter]] = {}
        self._abandoned: dict[Source, InputError | None] = {}
        """Videos that could not be written, each with its error until that is yielded."""
        self._cameras: dict[Source, Path] = {}
        """Each camera's relative path in this run."""
        self._unsaved: dict[Result, tuple[dict[Path, bytes], bytes | Image | None]] = {}
        """The encoded crops, and the encoded image or the video frame."""
        is_wanted = options.output is not None or options.crops is not None
        self.threads = min(available_cores(), _MAX_THREADS) if is_wanted else 0

    def task(self, result: Result) -> Callable[[], Result]:
        """Call it for each result in order. The task draws on any thread, and may fail."""
        if result.error is not None or (self._options.only_matches and not result.detections):
            return lambda: result
        trails, source = [], result.origin
        if source.kind == "live" and source not in self._cameras:
            self._cameras[source] = first_unused(self._paths.relative_path(source), self._is_used)
        if result.detections.track_ids is not None:
            trails = self._trails.get(source, Trails).extend(result.detections)
        return partial(attempted, partial(self._draw, trails), result)

    def save(self, result: Result) -> None:
        crops, drawing = self._unsaved.pop(result, ({}, None))
        for path, content in crops.items():
            self._save_file(path, content, result.origin)
        if isinstance(drawing, bytes):
            self._save_file(target := self._target(result.origin), drawing, result.origin)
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
            relative = self._relative_path(source)
            index = "" if frame.time is None else f"_{frame.index:06d}"
            for number, (box, label) in enumerate(zip(found.boxes, found.labels, strict=True)):
                path = options.crops / safe_name(label) / relative
                path = renamed(path, path.name, f"{index}_{number}.jpg")
                crops[path] = encode_image(path, crop(image, box))
        drawing: bytes | Image | None = None
        if options.output is not None:
            if options.boxes:
                image = draw(image, found, trails, style=options.style)
                draw_regions(image, options.regions, result.captions)
            drawing = encode_image(self._target(source), image) if source.kind == "image" else image
        self._unsaved[result] = crops, drawing

    def _relative_path(self, source: Source) -> Path:
        return self._cameras.get(source) or self._paths.relative_path(source)

    def _is_used(self, relative: Path) -> bool:
        """Whether another camera, or an earlier run, has a recording or crops under this path."""
        output, crops = self._options.output, self._options.crops
        classes = crops.glob("*/") if crops else ()
        return (
            relative in self._cameras.values()
            or (
                output is not None
                and os.path.exists(_with_suffix(output / relative, VIDEO_SUFFIXES))
            )
            or any(has_frame_files(folder / relative.parent, relative.name) for folder in classes)
        )

    def _target(self, source: Source) -> Path:
        output = self._options.output
        assert output is not None
        if not self._options.output_is_folder:
            _check_suffix(output, source)
            return output
        suffixes = WRITABLE_SUFFIXES if source.kind == "image" else VIDEO_SUFFIXES
        mirrored = output / self._relative_path(source)
        target = _with_suffix(mirrored, suffixes)
        if source.is_file and target != mirrored:  # Beside a.heic there may be an a.heic.jpg.
            while os.path.lexists(Path(source.location).with_name(target.name)):
                target = renamed(target, target.name, suffixes[0])
        return target

    def _save_file(self, path: Path, content: bytes, source: Source) -> None:
        self._paths.check_not_input(path, source)
        write_file(path, content)

    def _write_frame(self, image: Image, result: Result) -> None:
        from yolo_rocm.outputs.video import VideoWriter

        source = result.origin
        if source not in self._videos:
            target = self._target(source)
            if source.kind == "live":
                target = first_unused(target, lambda path: not _reserve(path))
                log.info('Recording "%s" in "%s".', source.name, target)
            self._paths.check_not_input(target, source)
            rate = (result.frame.frames_per_second or 1) / self._options.every
            self._videos[source] = target, VideoWriter(target, source, image, rate)
        self._videos[source][1].write(image, result.frame.time or 0)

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


def _check_suffix(output: Path, source: Source) -> None:
    if source.kind == "image":
        check_image_suffix(output)
    elif output.suffix.lower() not in VIDEO_SUFFIXES:
        raise OutputError(
            f'Cannot write a video to "{output}".', f"End it in one of {', '.join(VIDEO_SUFFIXES)}."
        )


def _reserve(path: Path) -> bool:
    """Creates the file, unless it exists. Another process may be recording the same camera."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return not (path.is_file() or path.is_dir())  # A pipe or a device keeps nothing.
    return True


def _with_suffix(path: Path, suffixes: tuple[str, ...]) -> Path:
    """The suffix is appended, so that a.heic and a.jpg get different files."""
    return path if path.suffix.lower() in suffixes else renamed(path, path.name, suffixes[0])


def check_image_suffix(path: Path) -> None:
    if path.suffix.lower() not in WRITABLE_SUFFIXES:
        raise OutputError(
            f'Cannot tell an image format from the name "{path}".',
            f"End it in one of {', '.join(WRITABLE_SUFFIXES)}.",
        )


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
