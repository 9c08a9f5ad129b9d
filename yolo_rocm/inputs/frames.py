"""Turns sources into frames, and leaves the costly part of each to a decoding thread."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count
from typing import TYPE_CHECKING

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.images import read_image, read_reduced
from yolo_rocm.inputs.urls import fetch_image, probe
from yolo_rocm.settings.reading import FullSize, ReadingSettings
from yolo_rocm.types import Detections, Frame, Result, Size, Source, is_url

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
            else:
                from yolo_rocm.inputs.video import read_video

                for picture in read_video(source, settings, input_side):
                    yield partial(picture.to_frame, source, gate(source, picture))
        except InputError as error:
            yield partial(Result.failed, source, error)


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
        pixels, (height, width) = read_reduced(
            content, least_side, settings.max_pixels, source.name
        )
        frame = Frame(source.name, 0, None, width, height, 0, pixels, _origin=source)
        if (height, width) == pixels.shape[:2]:
            return frame
        full_size = partial(read_image, content, settings.max_pixels, source.name)
        is_needed = settings.full_size >= FullSize.ALWAYS
        return replace(frame, _pixels=full_size() if is_needed else full_size, _reduced=pixels)
    except InputError as error:
        return Result.failed(source, error)


def unread_frame(source: Source, size: Size, settings: ReadingSettings) -> Frame:
    """For a file that another process has read. It is read here if its image is asked for."""
    image = partial(read_image, source.location, settings.max_pixels, source.name)
    return Frame(source.name, 0, None, size[1], size[0], 0, image, _origin=source)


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
