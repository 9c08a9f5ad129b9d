"""Turns sources into frames, and leaves the costly part of each to a decoding thread."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import chain, count
from typing import TYPE_CHECKING

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.capture_times import video_start
from yolo_rocm.inputs.images import holds_several, read_image, read_pictures, read_reduced
from yolo_rocm.inputs.stillness import Skipping
from yolo_rocm.inputs.urls import fetch_image, probe
from yolo_rocm.settings.reading import FullSize, ReadingSettings
from yolo_rocm.types import Detections, Frame, Image, Result, Size, Source, is_url

if TYPE_CHECKING:
    from yolo_rocm.inputs.pictures import Picture

Item = Frame | Source | Result
"""On its way to an executor: a frame, an image file that is left for it to read, or a failure."""
Task = Callable[[], Item]
Gate = Callable[[Source, "Picture"], Detections | None]
"""Sees each video frame in order. If it gives detections, the network does not run."""

_OUR_OWN_DESCRIPTORS = ("/dev/fd/", "/dev/stdin", "/proc/")


def decoding_tasks(
    sources: Iterable[Source],
    settings: ReadingSettings,
    input_side: int,
    cameras: list[Source],
    gate: Gate,
    leave_files: bool = False,
    skipping: Skipping | None = None,
) -> Iterator[Task]:
    """A task for every image and video frame, in order. Live sources are added to `cameras`."""
    read = _read_or_leave if leave_files else read_still

    for source in sources:
        try:
            if source.kind == "web":
                source = probed(source, settings)
            if source.error is not None:
                raise source.error
            if source.kind == "live" and settings.resume:
                raise InputError(
                    f'"{source.name}" is a camera, which cannot be resumed.', "Drop --resume."
                )
            if source.kind == "live":
                cameras.append(_named_apart(source, cameras))
            elif source.kind == "image":
                yield partial(read, source, settings, input_side)
            elif source.is_paged:
                yield from (partial(replace, frame) for frame in _pages(source, settings))
            else:
                for stream in each_stream(source, settings.timeout):
                    yield from _video_tasks(stream, settings, input_side, gate, skipping)
        except InputError as error:
            yield partial(Result.failed, source, error)


def _video_tasks(
    source: Source,
    settings: ReadingSettings,
    input_side: int,
    gate: Gate,
    skipping: Skipping | None,
) -> Iterator[Task]:
    from yolo_rocm.inputs.video import read_video

    try:
        for picture in read_video(source, settings, input_side, skipping):
            yield partial(picture.to_frame, source, gate(source, picture))
    except InputError as error:
        yield partial(Result.failed, source, error)


def each_stream(source: Source, timeout_seconds: float = 0) -> list[Source]:
    """A source for each camera in a video file, with its start time. The second is "file#2".

    A URL is looked into only with a `timeout_seconds`, and a pipe never, as it can be read once.
    """
    can_look = os.path.isfile(source.location) or (timeout_seconds and is_url(source.location))
    if source.kind != "video" or source.stream is not None or source.is_paged or not can_look:
        return [source]
    import av

    from yolo_rocm.inputs.video import footage_in, open_video

    streams, path = 1, source.location if source.is_file else source.name.partition("?")[0]
    with suppress(InputError), open_video(source, timeout_seconds) as container:
        streams, seconds = len(footage_in(container)), (container.duration or 0) / av.time_base
        source = replace(source, start_time=video_start(path, container.metadata, seconds))
    names = [source.name, *(f"{source.name}#{number}" for number in range(2, streams + 1))]
    return [
        replace(source, name=name, stream=number, first_frame=0 if number else source.first_frame)
        for number, name in enumerate(names)
    ]


def as_paged(source: Source, data: bytes | None = None) -> Source:
    """An image that has pages or is animated, which is then treated as a video is."""
    return replace(source, kind="video", is_paged=True, content=data)


def with_true_kind(source: Source) -> Source:
    """Looks into an image file now. A run finds out as it reads the file, on many threads."""
    is_file = source.kind == "image" and os.path.isfile(source.location)
    return as_paged(source) if is_file and holds_several(source.location) else source


def _pages(source: Source, settings: ReadingSettings) -> Iterator[Frame]:
    """--every leaves out frames of an animation, but no page."""
    content, time = source.content or source.location, 0.0
    pictures = read_pictures(content, settings.max_pixels, source.name)
    for index, (pixels, seconds) in enumerate(pictures):
        rate = seconds and 1 / seconds
        if index >= source.first_frame and not (seconds and index % settings.every):
            (height, width), start = pixels.shape[:2], seconds and round(time, 6)
            yield Frame(source.name, index, start, width, height, 0, pixels, rate, source)
        time += seconds or 0


@dataclass(frozen=True)
class _Encoded:
    """A photo that is decoded at full size when its `image` is asked for."""

    data: bytes
    max_pixels: int
    name: str

    def __call__(self) -> Image:
        return read_image(self.data, self.max_pixels, self.name)

    @property
    def nbytes(self) -> int:
        return len(self.data)


def read_still(source: Source, settings: ReadingSettings, input_side: int) -> Frame | Result:
    content = source.content
    if content is not None:  # The result keeps its source, and must not keep this too.
        source = replace(source, content=None)
    try:
        if content is None and not is_url(source.location):
            content = source.location
        elif content is None:
            content = fetch_image(source.location, settings.timeout)
        least_side = input_side if settings.reduces_jpegs else None
        still = read_reduced(content, least_side, settings.max_pixels, source.name)
        pixels = still.pixels
        frame = _image_frame(source, still.size, pixels, still.time)
        full_size: Callable[[], Image] = still
        if still.encoded:
            full_size = _Encoded(still.encoded, settings.max_pixels, source.name)
        elif still.profile is None:
            return frame
        is_needed = settings.full_size >= FullSize.ALWAYS
        return replace(frame, _pixels=full_size() if is_needed else full_size, _reduced=pixels)
    except InputError as error:
        return Result.failed(source, error)


def unread_frame(
    source: Source, size: Size, time: datetime | None, settings: ReadingSettings
) -> Frame:
    """For a file that another process has read. It is read here if its image is asked for."""
    image = partial(read_image, source.location, settings.max_pixels, source.name)
    return _image_frame(source, size, image, time)


def _image_frame(
    source: Source, size: Size, pixels: Image | Callable[[], Image], time: datetime | None
) -> Frame:
    return Frame(source.name, 0, None, *size[::-1], 0, pixels, _origin=source, _exif_time=time)


def pixel_bytes(item: Item) -> int:
    """The memory that an item or a result holds."""
    if isinstance(item, Result):
        return 0 if item.error else pixel_bytes(item.frame)
    return item.nbytes if isinstance(item, Frame) else 0


def _read_or_leave(source: Source, settings: ReadingSettings, input_side: int) -> Item:
    """A file is left if another process finds the same bytes, and finds them again on a retry."""
    path = source.location
    if os.path.isfile(path) and not path.startswith(_OUR_OWN_DESCRIPTORS):
        return source
    return read_still(source, settings, input_side)


def _named_apart(source: Source, cameras: list[Source]) -> Source:
    """Two cameras have one name if only their passwords differ."""
    taken = {camera.name for camera in cameras}
    names = chain([source.name], (f"{source.name}#{number}" for number in count(2)))
    return replace(source, name=next(name for name in names if name not in taken))


def probed(source: Source, settings: ReadingSettings) -> Source:
    """A "web" source as the image, video or camera that it turns out to be."""
    try:
        found = probe(source.location, settings.timeout)
    except InputError:
        if settings.retry_for:  # Only a camera is retried, so --retry-for says that it is one.
            return replace(source, kind="live")
        raise
    if isinstance(found, bytes):
        return replace(source, kind="image", content=found)
    return replace(source, kind=found)
