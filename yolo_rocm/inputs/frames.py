"""Turns sources into frames, and leaves the costly part of each to a decoding thread."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count
from typing import Generic, TypeVar

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.images import read_image, read_reduced
from yolo_rocm.inputs.url_parts import HIDDEN
from yolo_rocm.inputs.urls import fetch_image, probe
from yolo_rocm.options import Options
from yolo_rocm.types import Frame, Result, Size, Source, is_url
from yolo_rocm.vision.motion import MotionDetector

State = TypeVar("State")

Item = Frame | Source | Result
"""On its way to an executor: a frame, an image file that is left for it to read, or a failure."""
Task = Callable[[], Item]

_OUR_OWN_DESCRIPTORS = ("/dev/fd/", "/dev/stdin", "/proc/")


def decoding_tasks(
    sources: Iterable[Source],
    options: Options,
    input_side: int,
    cameras: list[Source],
    leave_files: bool = False,
) -> Iterator[Task]:
    """A task for every image and video frame, in order. Live sources are added to `cameras`."""
    read = _read_or_leave if leave_files else read_still

    for source in sources:
        try:
            if source.kind == "web":
                source = probed(source, options)
            if source.error is not None:
                raise source.error
            if source.kind == "live" and options.resume:
                raise InputError(
                    f'"{source.name}" is a camera, which cannot be resumed.', "Drop --resume."
                )
            if source.kind == "live":
                cameras.append(_named_apart(source, cameras))
            elif source.kind == "image":
                yield partial(read, source, options, input_side)
            else:
                from yolo_rocm.inputs.video import read_video

                motion = MotionDetector(options.regions) if options.motion else None
                for picture in read_video(source, options, input_side):
                    yield partial(picture.checked_for_motion(motion).to_frame, source)
        except InputError as error:
            yield partial(Result.failed, source, error)


def read_still(source: Source, options: Options, input_side: int) -> Frame | Result:
    content = source.content
    if content is not None:  # The result keeps its source, and must not keep this too.
        source = replace(source, content=None)
    try:
        if content is None and not is_url(source.location):
            content = source.location
        elif content is None:
            content = fetch_image(source.location, options.timeout)
        least_side = input_side if options.reduces_jpegs else None
        pixels, (height, width) = read_reduced(content, least_side, options.max_pixels, source.name)
        frame = Frame(source.name, 0, None, width, height, 0, pixels, _origin=source)
        if (height, width) == pixels.shape[:2]:
            return frame
        full_size = partial(read_image, content, options.max_pixels, source.name)
        # --blur looks for detail in the full size, whatever the results are taken from.
        return replace(frame, _pixels=full_size() if options.blur else full_size, _reduced=pixels)
    except InputError as error:
        return Result.failed(source, error)


def unread_frame(source: Source, size: Size, options: Options) -> Frame:
    """For a file that another process has read. It is read here if its image is asked for."""
    image = partial(read_image, source.location, options.max_pixels, source.name)
    return Frame(source.name, 0, None, size[1], size[0], 0, image, _origin=source)


def pixel_bytes(item: Item) -> int:
    """The memory that an item or a result holds."""
    if isinstance(item, Result):
        return 0 if item.error else pixel_bytes(item.frame)
    return item.nbytes if isinstance(item, Frame) else 0


class PerSequence(Generic[State]):
    """State for each camera, and for the video or folder of images that is being read."""

    def __init__(self) -> None:
        self._states: dict[Hashable, State] = {}

    def get(self, source: Source, make: Callable[[], State]) -> State:
        is_hidden = HIDDEN in source.name.partition("?")[0] and is_url(source.location)
        path = source.location.partition("?")[0] if is_hidden else source.name
        key = path.rpartition("/")[0] if source.kind == "image" else source
        if key not in self._states:
            if source.kind != "live":  # Only a folder that we are still inside can go on.
                self._states = {
                    folder: state
                    for folder, state in self._states.items()
                    if isinstance(folder, str) and path.startswith(f"{folder}/" * bool(folder))
                }
            self._states[key] = make()
        return self._states[key]

    def __contains__(self, state: State) -> bool:
        return state in self._states.values()


def _read_or_leave(source: Source, options: Options, input_side: int) -> Item:
    """A file is left if another process finds the same bytes, and finds them again on a retry."""
    path = source.location
    if os.path.isfile(path) and not path.startswith(_OUR_OWN_DESCRIPTORS):
        return source
    return read_still(source, options, input_side)


def _named_apart(source: Source, cameras: list[Source]) -> Source:
    """Two cameras have one name if only their passwords differ."""
    taken = {camera.name for camera in cameras}
    names = chain([source.name], (f"{source.name}#{number}" for number in count(2)))
    return replace(source, name=next(name for name in names if name not in taken))


def probed(source: Source, options: Options) -> Source:
    """A "web" source as the image, video or camera that it turns out to be."""
    try:
        found = probe(source.location, options.timeout)
    except InputError:
        if options.retry_for:  # Only a camera is retried, so --retry-for says that it is one.
            return replace(source, kind="live")
        raise
    if isinstance(found, bytes):
        return replace(source, kind="image", content=found)
    return replace(source, kind=found)
