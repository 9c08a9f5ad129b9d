"""The pictures that a run writes: drawn images and video, blurred regions and crops."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import cv2

from yolo_rocm.engines.session import available_cores
from yolo_rocm.errors import InputError, OutputError
from yolo_rocm.inputs.frames import Failure
from yolo_rocm.inputs.sources import Source
from yolo_rocm.outputs.paths import OutputPaths, safe_name
from yolo_rocm.pipeline import Pipeline
from yolo_rocm.storage import check_writable, check_writable_folder, replacing
from yolo_rocm.stream import Detected, Outcome
from yolo_rocm.tracking import PerSequence
from yolo_rocm.types import Array, Image
from yolo_rocm.vision.draw import Trails, blur, crop, draw

if TYPE_CHECKING:
    from yolo_rocm.outputs.video import VideoWriter


VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv")
_MAX_PAINTERS = 8
_LONGEST_FILE_NAME_BYTES = 255

WRITABLE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
_LONGEST_SIDE = {".jpg": 65500, ".jpeg": 65500, ".webp": 16383}


@dataclass(frozen=True)
class ArtOptions:
    output: Path | None = None
    output_is_folder: bool = False
    crops: Path | None = None
    draws_boxes: bool = True
    every: int = 1

    def check(self, only_source: Source | None, mirror: OutputPaths) -> None:
        """Refuses what cannot be written, before any slow work."""
        for folder in (self.crops, self.output if self.output_is_folder else None):
            if folder is not None:
                check_writable_folder(folder)
                mirror.add_output_folder(folder)
        if self.output is not None and not self.output_is_folder:
            if only_source is not None and only_source.kind in ("image", "video", "live"):
                _check_suffix(self.output, only_source)
            mirror.check_not_input(self.output)
            check_writable(self.output)
        elif self.output is not None and only_source is not None and only_source.is_file:
            mirror.check_not_input(self.output / mirror.relative_path(only_source))


@dataclass
class Painted:
    outcome: Outcome
    trails: list[Array] = field(default_factory=list)
    crops: dict[Path, bytes] = field(default_factory=dict)
    picture: bytes | Image | None = None
    """An encoded image, or a frame of video."""


class Artwork:
    """Paints on worker threads, and saves on the caller's, so that no file is left half made."""

    def __init__(
        self,
        options: ArtOptions,
        mirror: OutputPaths,
        blurred_classes: Array | None,
        announce: Callable[[Path], None],
    ) -> None:
        self._options = options
        self._mirror = mirror
        self._blurred_classes = blurred_classes
        self._announce = announce
        self._videos: dict[Source, tuple[Path, VideoWriter]] = {}

    def paint(self, pipeline: Pipeline, outcomes: Iterable[Outcome]) -> Iterable[Painted]:
        if self._options.output is None and self._options.crops is None:
            return map(Painted, outcomes)
        painters = min(available_cores(), _MAX_PAINTERS)
        return pipeline.map(self._paint, _with_trails(outcomes), painters, painters)

    def save(self, painted: Painted) -> None:
        outcome = painted.outcome
        source = outcome.source
        for path, content in painted.crops.items():
            self._save_file(path, content, source)
        if isinstance(painted.picture, bytes):
            self._save_file(target := self._target(source), painted.picture, source)
            self._announce(target)
        elif painted.picture is not None and isinstance(outcome, Detected):
            writer = self._video_for(outcome, painted.picture)
            writer.write(painted.picture, outcome.shot.frame.time or 0)

    def finish_videos_before(self, source: Source) -> None:
        for other in [s for s in self._videos if s is not source and s.kind == "video"]:
            self._finish_video(other, complete=True)

    def close(self, complete: bool) -> None:
        with ExitStack() as stack:
            for source in self._videos:
                stack.callback(self._finish_video, source, complete)

    def _paint(self, painted: Painted) -> Painted:
        if not isinstance(painted.outcome, Detected):
            return painted
        shot, found = painted.outcome.shot, painted.outcome.detections
        try:
            image = shot.frame.image
        except InputError as error:  # After a fast decode, the file is read again.
            return Painted(Failure(shot.source, error))
        if self._blurred_classes is not None:
            image = blur(image, found.boxes[self._blurred_classes[found.class_ids]])
        if self._options.crops is not None:
            relative = self._mirror.relative_path(shot.source)
            frame = "" if shot.frame.time is None else f"_{shot.frame.index:06d}"
            for number, (box, label) in enumerate(zip(found.boxes, found.labels, strict=True)):
                path = _extended(
                    self._options.crops / safe_name(label) / relative, f"{frame}_{number}.jpg"
                )
                painted.crops[path] = encode_image(path, crop(image, box))
        if self._options.output is not None:
            image = draw(image, found, painted.trails) if self._options.draws_boxes else image
            is_still = shot.source.kind == "image"
            painted.picture = encode_image(self._target(shot.source), image) if is_still else image
        return painted

    def _target(self, source: Source) -> Path:
        output = self._options.output
        assert output is not None
        if not self._options.output_is_folder:
            _check_suffix(output, source)
            return output
        target = output / self._mirror.relative_path(source)
        suffixes = WRITABLE_SUFFIXES if source.kind == "image" else VIDEO_SUFFIXES
        # Added, not swapped, so that a.heic and a.jpg stay apart.
        return target if target.suffix.lower() in suffixes else _extended(target, suffixes[0])

    def _save_file(self, path: Path, content: bytes, source: Source) -> None:
        self._mirror.check_not_input(path, source)
        with replacing(path) as scratch:
            scratch.write_bytes(content)

    def _video_for(self, outcome: Detected, first: Image) -> "VideoWriter":
        from yolo_rocm.outputs.video import VideoWriter

        source = outcome.source
        if source not in self._videos:
            target = self._target(source)
            while any(target == taken for taken, _ in self._videos.values()):
                target = target.with_stem(f"{target.stem}+")  # Cameras that differ in a password.
            self._mirror.check_not_input(target, source)
            rate = (outcome.shot.frames_per_second or 1) / self._options.every
            self._videos[source] = target, VideoWriter(target, source, first, rate)
        return self._videos[source][1]

    def _finish_video(self, source: Source, complete: bool) -> None:
        target, writer = self._videos.pop(source)
        writer.close(complete)
        self._announce(target)


def _with_trails(outcomes: Iterable[Outcome]) -> Iterator[Painted]:
    trails: PerSequence[Trails] = PerSequence()
    for outcome in outcomes:
        if isinstance(outcome, Detected) and outcome.detections.track_ids is not None:
            yield Painted(outcome, trails.get(outcome.source, Trails).extend(outcome.detections))
        else:
            yield Painted(outcome)


def _check_suffix(output: Path, source: Source) -> None:
    if source.kind == "image":
        check_image_suffix(output)
    elif output.suffix.lower() not in VIDEO_SUFFIXES:
        raise OutputError(
            f'Cannot write a video to "{output}".', f"End it in one of {', '.join(VIDEO_SUFFIXES)}."
        )


def _extended(path: Path, ending: str) -> Path:
    fits = len(os.fsencode(path.name + ending)) <= _LONGEST_FILE_NAME_BYTES
    return path.with_name((path.name if fits else safe_name(path.name)) + ending)


def check_image_suffix(path: Path) -> None:
    if path.suffix.lower() not in WRITABLE_SUFFIXES:
        raise OutputError(
            f'Cannot tell an image format from the name "{path}".',
            f"End it in one of {', '.join(WRITABLE_SUFFIXES)}.",
        )


def encode_image(path: Path, image: Image) -> bytes:
    suffix = path.suffix.lower()
    encoded, data = False, None
    if max(image.shape) <= _LONGEST_SIDE.get(suffix, max(image.shape)):
        encoded, data = cv2.imencode(suffix, image)
    if not encoded or data is None:
        raise OutputError(f'Cannot write "{path}": the image is too large.', "Use .png or .tif.")
    return data.tobytes()
