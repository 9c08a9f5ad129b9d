"""Images, videos and cameras, and the frames that they give."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal, NamedTuple

from yolo_rocm.errors import InputError
from yolo_rocm.types.images import Image, ImageLike, Nv12

SourceKind = Literal["image", "video", "live", "web", "failed"]
"""A "web" source is an HTTP URL whose kind only its server can tell."""

S3 = "s3://"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


@dataclass(frozen=True, eq=False)
class Recording:
    """Video files from one camera that follow one another in time."""

    name: str
    """Its first file's."""


@dataclass(frozen=True, eq=False)
class Source:
    """One image, video or camera. Two are the same source only if they are the same object."""

    kind: SourceKind
    name: str
    """Safe to show: it holds no password."""
    location: str = field(default="", repr=False)
    content: ImageLike | None = field(default=None, repr=False)
    error: InputError | None = None
    first_frame: int = 0
    """A resumed video's earlier frames are already done."""
    stream: int | None = None
    """Which of a file's video streams it is, from 0. None until the file has been looked into."""
    is_paged: bool = False
    """It is a "video" in an image format: an animation, or a file with pages."""
    start_time: datetime | None = None
    """Of a video file, on the clock. It has a time zone only if one is stated."""
    recording: Recording | None = None
    offset: float = 0
    """Seconds from the start of its recording to its own."""

    @property
    def sequence(self) -> "Source | Recording":
        """What a track can last through."""
        return self.recording or self

    def time_at(self, seconds: float) -> datetime | None:
        return self.start_time and self.start_time + timedelta(seconds=seconds)

    @property
    def is_file(self) -> bool:
        return self.kind in ("image", "video") and bool(self.location) and not is_url(self.location)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out a URL, so that a pickled Result holds no password."""
        return vars(self) | {"location": self.location if self.is_file else ""}


IN_MEMORY = Source("image", "")


class Stretch(NamedTuple):
    """Footage that has no gap, on one clock."""

    gaps_before: int = 0
    offset: float = 0.0
    """What was added to the times that are stored in the file."""


@dataclass(frozen=True, eq=False)
class Frame:
    """An image, or one frame of a video or camera.

    Attributes:
        source: The path or URL, without any password.
        index: The frame's or page's number in its source, from 0. Skipped and dropped frames count.
        time: Seconds from the start of the video or camera. None for an image or a page.
        width: Of `image`.
        height: Of `image`.
        image: The upright, full-size picture in BGR.
        dropped: How many frames of this camera were dropped just before this one.
        frames_per_second: Of the video or camera. None for an image.
        wall_time: When a camera's frame arrived, in seconds since 1970. None for a file.
        capture_time: A datetime for a camera, or for a file that states its time, and otherwise
            None. It is naive if no time zone is stated.
    """

    source: str
    index: int
    time: float | None
    width: int
    height: int
    dropped: int
    _pixels: Image | Callable[[], Image] = field(repr=False)
    frames_per_second: float | None = None
    _origin: Source = field(default=IN_MEMORY, repr=False)
    _reduced: Image | Nv12 | None = field(default=None, repr=False)
    wall_time: float | None = None
    _stretch: Stretch = field(default=Stretch(), repr=False)
    _exif_time: datetime | None = field(default=None, repr=False)

    @property
    def capture_time(self) -> datetime | None:
        """When it was taken, if its source says. It has a time zone only if that is known."""
        if self.wall_time is not None:
            return datetime.fromtimestamp(self.wall_time).astimezone()
        return self._exif_time if self.time is None else self._origin.time_at(self.time)

    @cached_property
    def image(self) -> Image:
        """The upright, full-size picture in BGR."""
        return self._pixels() if callable(self._pixels) else self._pixels

    # For this package's own use.

    @property
    def model_input(self) -> Image | Nv12:
        """What the model sees. It may be smaller than `image`."""
        pixels = self._pixels if self._reduced is None else self._reduced
        return self.image if callable(pixels) else pixels

    @property
    def recording_time(self) -> float | None:
        """`time`, but from the start of the recording that its file is a part of."""
        return None if self.time is None else self._origin.offset + self.time

    @property
    def name_ending(self) -> str:
        """What tells its files from those of other frames. A first page has none."""
        return "" if self.time is None and not self.index else f"_{self.index:06d}"

    @property
    def nbytes(self) -> int:
        """Of the pixels that it holds, which are none for a file that is yet to be read."""
        return sum(getattr(pixels, "nbytes", 0) for pixels in (self._pixels, self._reduced))
