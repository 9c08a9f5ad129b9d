"""The values that pass between layers."""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow

from yolo_rocm.errors import InputError, require

Array = NDArray[Any]
Image = NDArray[np.uint8]
"""Height x width x 3, in BGR order."""
Size = tuple[int, int]
"""Height, width."""
Window = tuple[int, int, int, int]
"""Left, top, right, bottom."""
Groups = tuple[tuple[int, ...], ...]
"""Class ids whose probabilities are summed. A group is reported as its first id."""
ImageLike = str | os.PathLike[str] | bytes | bytearray | memoryview | Array | Pillow.Image
ColourMatrix = Literal["bt601", "bt709", "bt2020"]
SourceKind = Literal["image", "video", "live", "web", "failed"]
"""A "web" source is an HTTP URL whose kind only its server can tell."""

S3 = "s3://"
STRIDE = 32
"""The usual largest stride of a YOLO. An input's sides are multiples of it."""
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_ROWS_SHOWN = 10
_BITS = 5
_SHIFTS = np.arange(8) * _BITS
"""Enough characters for a run of 2**39 pixels."""
_CONTINUES = 1 << _BITS


@dataclass(frozen=True, eq=False)
class Masks:
    """One mask per detection. `masks[i]` is a boolean array the size of the image.

    Only a patch around each object is stored, so a crowd in a large image stays small.
    """

    image_size: Size
    origins: NDArray[np.int64]
    """[N, 2]: the left and top of each patch, which lies inside the image."""
    patches: tuple[NDArray[np.bool_], ...] = field(repr=False)

    @property
    def areas(self) -> NDArray[np.int64]:
        """The number of pixels in each mask."""
        return np.array([np.count_nonzero(patch) for patch in self.patches], np.int64)

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, row: int) -> NDArray[np.bool_]:
        patch, (left, top) = self.patches[row], self.origins[row]
        whole = np.zeros(self.image_size, bool)
        whole[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        return whole

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        masks = [self[row] for row in range(len(self))]
        return np.array(masks, dtype or bool).reshape(len(self), *self.image_size)

    def to_rle(self) -> list["Rle"]:
        """What `pycocotools.mask.encode` gives for the full-size masks, made from their patches."""
        height, width = self.image_size
        pairs = zip(self.patches, self.origins.tolist(), strict=True)
        runs = (_run_lengths(patch, left, top, height, width) for patch, (left, top) in pairs)
        return [Rle(size=[height, width], counts=_rle_string(one)) for one in runs]

    def _take(self, rows: Array) -> Self:
        patches = tuple(self.patches[row] for row in rows)
        return replace(self, origins=self.origins[rows], patches=patches)


class Attribute(TypedDict):
    label: str
    score: float


Attributes = dict[str, Attribute]
"""By the name of the second model that gave each."""


class Rle(TypedDict):
    size: list[int]
    counts: str


def _run_lengths(patch: Array, left: int, top: int, height: int, width: int) -> Array:
    """The lengths of the runs down the image's columns, starting with background."""
    changes = np.diff(patch.T, axis=1, prepend=False, append=False)
    columns, rows = np.divmod(np.flatnonzero(changes), changes.shape[1])
    edges, repeats = np.unique((left + columns) * height + top + rows, return_counts=True)
    # A run that leaves the bottom of one column and enters the top of the next is one run.
    edges = edges[(repeats == 1) & (edges < height * width)]
    return np.asarray(np.diff(edges, prepend=0, append=height * width))


def _rle_string(runs: Array) -> str:
    """COCO's string: five bits to a character, and from the fourth run on, runs[i] - runs[i-2]."""
    values = runs.copy()
    values[3:] -= runs[1:-2]
    shifted = values[:, None] >> _SHIFTS
    continues = (shifted < -_CONTINUES // 2) | (shifted >= _CONTINUES // 2)
    is_needed = np.column_stack([np.ones(len(values), bool), continues[:, :-1]])
    characters: Array = shifted % _CONTINUES + continues * _CONTINUES + ord("0")
    return bytes(characters[is_needed].astype(np.uint8)).decode()


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """The objects in one image as parallel arrays, best first.

    Index it with a mask, a slice or indices: `found[found.labels == "person"]`.
    """

    boxes: NDArray[np.float32]
    """[N, 4]: left, top, right and bottom, in pixels of the upright source image."""
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    names: tuple[str, ...] = field(repr=False)
    """The name of every class id."""
    track_ids: NDArray[np.int64] | None = None
    """Only when tracking."""
    masks: Masks | None = None
    """Only from a segmentation model."""
    keypoints: NDArray[np.float32] | None = None
    """Only from a pose model. [N, points, 3]: x, y and score."""
    polygons: NDArray[np.float32] | None = None
    """Only from an oriented-box model. [N, 4, 2]: the corners, which are not clipped."""
    attributes: NDArray[np.object_] | None = None
    """Only with a second model. A dict for each detection: {name: {"label": ..., "score": ...}}."""
    parents: NDArray[np.int64] | None = None
    """Only with a second detector: the row of the detection in whose crop each was found, or -1."""

    @property
    def labels(self) -> NDArray[np.str_]:
        """The name of each detection."""
        return np.array([self.names[class_id] for class_id in self.class_ids.tolist()], str)

    def to_json(self) -> str:
        """An array with an object for each detection, as in the jsonl format."""
        return json.dumps(json_rows(self))

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each detection. It needs pandas."""
        pandas = require("pandas", "to_pandas() needs pandas", "pandas")
        columns: dict[str, Any] = dict(
            zip(("left", "top", "right", "bottom"), self.boxes.T, strict=True)
        )
        columns |= {"score": self.scores, "class_id": self.class_ids}
        columns["label"] = pandas.Series(self.labels, dtype=str)
        optional = {
            "track_id": self.track_ids,
            "mask_pixels": None if self.masks is None else self.masks.areas,
            "keypoints": None if self.keypoints is None else self.keypoints.tolist(),
            "polygon": None if self.polygons is None else self.polygons.tolist(),
            "parent": self.parents,
            "attributes": self.attributes,
        }
        return pandas.DataFrame(columns | {k: v for k, v in optional.items() if v is not None})

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, which has no place for keypoints. It needs supervision."""
        supervision = require("supervision", "to_supervision() needs supervision", "supervision")
        data: dict[str, Array] = {"class_name": self.labels}
        if self.polygons is not None:
            data["xyxyxyxy"] = self.polygons.copy()
        extras = {"attributes": self.attributes, "parent": self.parents}
        data |= {name: array.copy() for name, array in extras.items() if array is not None}
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            mask=None if self.masks is None else np.asarray(self.masks),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            tracker_id=None if self.track_ids is None else self.track_ids.copy(),
            data=data,
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __contains__(self, label: object) -> bool:
        return label in self.labels.tolist()

    def __iter__(self) -> Iterator[Self]:
        """Each detection, as `Detections` of one row."""
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        shown = self[:_ROWS_SHOWN]
        ids = (
            [""] * len(shown)
            if shown.track_ids is None
            else [f" #{n}" * int(n >= 0) for n in shown.track_ids]
        )
        rows = zip(shown.labels, ids, shown.scores, shown.boxes.tolist(), strict=True)
        lines = [
            f"\n  {label}{track} {score:.2f} at ({', '.join(f'{side:.0f}' for side in box)})"
            for label, track, score, box in rows
        ]
        lines += [f"\n  and {len(self) - len(shown)} more"] * (len(self) > len(shown))
        extras = [
            name
            for name in ("masks", "keypoints", "polygons", "attributes")
            if vars(self)[name] is not None
        ]
        return f"<Detections: {len(self)}{''.join(f', with {n}' for n in extras)}{''.join(lines)}>"

    def __getitem__(self, selection: int | slice | list[int] | list[bool] | Array) -> Self:
        if isinstance(selection, bool | np.bool_):
            raise TypeError(
                f"Detections cannot be indexed by a bare {bool(selection)}. Give a mask, "
                'such as found.labels == "dog" or np.isin(found.labels, ["dog", "cat"]).'
            )
        rows = np.atleast_1d(np.arange(len(self))[selection])
        arrays = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        selected: dict[str, Any] = {name: array[rows] for name, array in arrays.items()}
        if self.masks is not None:
            selected["masks"] = self.masks._take(rows)
        if self.parents is not None:
            new_rows = np.full(len(self) + 1, -1)  # The last is for those that have no parent.
            new_rows[rows] = np.arange(len(rows))
            selected["parents"] = new_rows[self.parents[rows]]
        return replace(self, **selected)


def json_rows(found: Detections, with_masks: bool = True) -> list[dict[str, Any]]:
    columns: dict[str, list[Any]] = {
        "box": found.boxes.astype(float).round(2).tolist(),
        "score": found.scores.astype(float).round(5).tolist(),
        "class_id": found.class_ids.tolist(),
        "label": found.labels.tolist(),
    }
    if found.track_ids is not None:
        columns["track_id"] = found.track_ids.tolist()
    if found.masks is not None and with_masks:
        columns["mask"] = found.masks.to_rle()
    if found.keypoints is not None:
        keypoints = found.keypoints.astype(float).round(5)
        keypoints[..., :2] = keypoints[..., :2].round(2)
        columns["keypoints"] = keypoints.tolist()
    if found.polygons is not None:
        columns["polygon"] = found.polygons.astype(float).round(2).tolist()
    if found.parents is not None:
        columns["parent"] = found.parents.tolist()
    if found.attributes is not None:
        columns["attributes"] = found.attributes.tolist()
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value not in (-1, {})}
        for row in zip(*columns.values(), strict=True)
    ]


def keeping(found: Detections, is_kept: Array) -> Detections:
    """What is left out gives its attributes to its parent: a car gets its plate's text."""
    if found.attributes is None or found.parents is None:
        return found[is_kept]
    merged = [dict(one) for one in found.attributes]
    # Children follow their parents, best first, so the best has the last word.
    for row in np.flatnonzero(~is_kept & (found.parents >= 0))[::-1]:
        parent = found.parents[row]
        merged[parent] |= merged[row] | found.attributes[parent]
    return replace(found, attributes=np.array(merged, object))[is_kept]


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


_IN_MEMORY = Source("image", "")


@dataclass(frozen=True, eq=False)
class Nv12:
    """An upright video frame from a decoder, in half the bytes of BGR. Its sides are even."""

    planes: NDArray[np.uint8] = field(repr=False)
    """[height * 3 / 2, width]: the rows of Y, and then half as many rows of U and V pairs."""
    matrix: ColourMatrix
    is_full_range: bool

    @property
    def size(self) -> Size:
        return len(self.planes) * 2 // 3, self.planes.shape[1]

    @property
    def nbytes(self) -> int:
        return self.planes.nbytes


class Stretch(NamedTuple):
    """Footage that has no gap, on one clock."""

    gaps_before: int = 0
    offset: float = 0.0
    """What was added to the times that are stored in the file."""


@dataclass(frozen=True, eq=False)
class Frame:
    """An image, or one frame of a video or camera."""

    source: str
    """The path or URL, without any password."""
    index: int
    """The frame's or page's number in its source, from 0. Skipped and dropped frames count."""
    time: float | None
    """Seconds from the start of the video or camera. None for an image or a page."""
    width: int
    height: int
    dropped: int
    """How many frames of this camera were dropped just before this one."""
    _pixels: Image | Callable[[], Image] = field(repr=False)
    frames_per_second: float | None = None
    """Of the video or camera."""
    _origin: Source = field(default=_IN_MEMORY, repr=False)
    _reduced: Image | Nv12 | None = field(default=None, repr=False)
    wall_time: float | None = None
    """When a camera's frame arrived, in seconds since 1970. None for a file."""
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


class Result:
    """The detections in one frame. If its input failed, `frame` and `detections` raise `error`."""

    def __init__(self, source: str, outcome: tuple[Frame, Detections] | InputError) -> None:
        self.source = source
        self._outcome = outcome
        self.origin = _IN_MEMORY
        self.failed_frame: tuple[int, float | None] | None = None
        """Its index and time, if one frame failed and its video or camera goes on."""
        self.notes: dict[str, Any] = {}
        """What stages have added for later stages and writers, each under a name of its own."""

    @property
    def error(self) -> InputError | None:
        return self._outcome if isinstance(self._outcome, InputError) else None

    @property
    def frame(self) -> Frame:
        return self._success()[0]

    @property
    def detections(self) -> Detections:
        return self._success()[1]

    def __repr__(self) -> str:
        return f"Result({self.source!r}, {self._outcome!r})"

    # These, and all attributes but `source`, are for this package's own use.

    @classmethod
    def of(cls, frame: Frame, detections: Detections) -> Self:
        if frame._reduced is not None:  # Callers may keep many results.
            frame = replace(frame, _reduced=None)
        result = cls(frame.source, (frame, detections))
        result.origin = frame._origin
        return result

    @classmethod
    def failed(cls, source: Source, error: InputError) -> Self:
        result = cls(source.name, error)
        result.origin = source
        return result

    @classmethod
    def failed_on(cls, frame: Frame, error: InputError) -> Self:
        """For a frame that was read, but on which the model failed."""
        name = f'"{frame.source}"' if frame.source else "the image"
        name = name if _place_of(frame) is None else f"frame {frame.index} of {name}"
        result = cls(
            frame.source, InputError(f"Cannot detect in {name}. {error.message}", error.hint)
        )
        result.origin, result.failed_frame = frame._origin, _place_of(frame)
        return result

    def but(self, frame: Frame | None = None, detections: Detections | None = None) -> Self:
        """With another frame or other detections, and the same notes."""
        result = self.of(frame or self.frame, self.detections if detections is None else detections)
        result.notes = self.notes
        return result

    def with_error(self, error: InputError) -> Self:
        """For a frame that was detected in, but could not be finished."""
        result = self.failed(self.origin, error)
        result.failed_frame = _place_of(self.frame)
        return result

    def _success(self) -> tuple[Frame, Detections]:
        if isinstance(self._outcome, InputError):
            raise self._outcome
        return self._outcome


def _place_of(frame: Frame) -> tuple[int, float | None] | None:
    """None for an image."""
    is_image = frame.time is None and frame._origin.kind == "image"
    return None if is_image else (frame.index, frame.time)


@dataclass(frozen=True)
class Normalisation:
    """A model takes (pixel / 255 - mean) / std, with its channels in this order."""

    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    channel_order: str = "rgb"


@dataclass(frozen=True)
class Labels:
    """A name for every class id, and how classes merge."""

    names: tuple[str, ...]
    groups: Groups | None = None
    origin: str = field(default="the model's own names", compare=False)
    """Where the names came from, for the user."""
