"""Turns sources into frames, leaving the costly part of each for a worker thread."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from yolo_rocm.errors import InputError, SettingError
from yolo_rocm.inputs.images import DEFAULT_MAX_PIXELS, read_image, read_reduced
from yolo_rocm.inputs.sources import Source
from yolo_rocm.inputs.urls import is_url
from yolo_rocm.types import Frame, Image

if TYPE_CHECKING:
    from yolo_rocm.inputs.video import Picture


@dataclass(frozen=True)
class ReadOptions:
    max_pixels: int = DEFAULT_MAX_PIXELS
    every: int = 1
    fast_decode: bool = False
    timeout_seconds: float = 10.0
    retry_seconds: float | None = None
    takes_cameras: bool = True

    def __post_init__(self) -> None:
        if self.every < 1:
            raise SettingError(f"--every is {self.every}.", "Give 1 or more.")
        if not self.timeout_seconds > 0:
            raise SettingError(f"--timeout is {self.timeout_seconds}.", "Give more than 0 seconds.")


@dataclass(frozen=True)
class Shot:
    """A frame on its way to the detector."""

    source: Source
    frame: Frame
    pixels: Image
    """What the detector sees. With fast decoding it is smaller than the frame."""
    frames_per_second: float | None = None


@dataclass(frozen=True)
class Failure:
    source: Source
    error: InputError


Job = Callable[[], Shot | Failure]


def jobs(
    sources: Iterable[Source], options: ReadOptions, input_side: int, cameras: list[Source]
) -> Iterator[Job]:
    """A job for every image and video frame, in order. Live sources are added to `cameras`."""
    for source in sources:
        try:
            if source.kind == "web":
                source = _probed(source, options)
            if source.error is not None:
                raise source.error
            if source.kind == "live" and not options.takes_cameras:
                raise InputError(
                    f'"{source.name}" is a camera, which cannot be resumed.', "Drop --resume."
                )
            if source.kind == "live":
                cameras.append(source)
            elif source.kind == "image":
                yield functools.partial(_read_still, source, options, input_side)
            else:
                from yolo_rocm.inputs.video import read_video

                for picture in read_video(source, options.max_pixels, options.timeout_seconds):
                    if picture.index >= source.first_frame and picture.index % options.every == 0:
                        yield functools.partial(video_shot, source, picture)
        except InputError as error:
            yield functools.partial(Failure, source, error)


def video_shot(source: Source, picture: "Picture", dropped: int = 0) -> Shot:
    pixels = picture.to_bgr()
    height, width = pixels.shape[:2]
    frame = Frame(source.name, picture.index, picture.seconds, width, height, dropped, pixels)
    return Shot(source, frame, pixels, picture.frames_per_second)


def _probed(source: Source, options: ReadOptions) -> Source:
    from yolo_rocm.inputs.http import probe

    try:
        found = probe(source.location, options.timeout_seconds)
    except InputError:
        if options.retry_seconds:  # Asking for retries says that it is a camera.
            return replace(source, kind="live")
        raise
    if isinstance(found, bytes):
        return replace(source, kind="image", content=found)
    return replace(source, kind=found)


def _read_still(source: Source, options: ReadOptions, input_side: int) -> Shot | Failure:
    try:
        content = source.location if source.content is None else source.content
        if source.content is None and is_url(source.location):
            from yolo_rocm.inputs.http import fetch_image

            content = fetch_image(source.location, options.timeout_seconds)
        least_side = input_side if options.fast_decode else None
        pixels, size = read_reduced(content, least_side, options.max_pixels, source.name)
    except InputError as error:
        return Failure(source, error)
    full_size = functools.partial(read_image, content, options.max_pixels, source.name)
    image = pixels if size == pixels.shape[:2] else full_size
    return Shot(source, Frame(source.name, 0, None, size[1], size[0], 0, image), pixels)
