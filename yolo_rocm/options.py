"""Every setting, declared and checked once, for the command line and the library alike."""

import hashlib
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from yolo_rocm.errors import ModelError, SettingError
from yolo_rocm.regions import Region
from yolo_rocm.thresholds import Thresholds, threshold_options
from yolo_rocm.types import STRIDE, Normalisation, Size

INT8_SCOPES = ("backbone", "convolutions")
PRECISIONS = ("fp32", "fp16", "bf16", "int8")
TUNINGS = ("quick", "normal", "exhaustive")
CHANNEL_ORDERS = ("rgb", "bgr")
LETTERBOXES = ("center", "top-left", "stretch")
DECODERS = ("auto", "software", "vaapi")
FORMATS = ("text", "jsonl", "csv", "coco", "yolo", "parquet")
LINKS = ("symbolic", "hard")
MAX_LINE_WIDTH = 100
MAX_SIDE = 8192
MAX_BATCH = 256
MAX_TILE_OVERLAP = 0.75
STDOUT = Path("-")
HIDING_SCORE = 0.05
HIDING_IOU = 0.7

PerChannel = float | str | Sequence[float]

_DEVICE = re.compile(r"auto|cpu|ref|vulkan|openvino|(rocm|torch)(:all|:[0-9]{1,4}(,[0-9]{1,4})*)?")


@dataclass(frozen=True)
class Shard:
    """One task's part of the inputs, in a job array."""

    index: int
    count: int

    def holds(self, name: str) -> bool:
        """Depends on the name alone. Running jobs rely on this hash, so it must never change.

        The suffix is left out, because a.jpg and a.png compete for one label file.
        """
        stem = os.path.splitext(os.path.normpath(name))[0]  # noqa: PTH122
        digest = hashlib.blake2b(stem.encode(errors="backslashreplace"), digest_size=8).digest()
        return int.from_bytes(digest, "big") % self.count == self.index

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass(frozen=True)
class Style:
    """How detections are drawn."""

    labels: bool = True
    scores: bool = True
    line_width: int | None = None

    def __post_init__(self) -> None:
        if self.line_width is not None and self.line_width not in range(1, MAX_LINE_WIDTH + 1):
            raise SettingError(
                f"The line width is {self.line_width}.", f"Give 1 to {MAX_LINE_WIDTH} pixels."
            )


@dataclass(frozen=True)
class Options:
    """Each field is the flag of the same name, which docs/options.md describes."""

    # Which program runs, and where. These are fixed once a Detector is open.
    model: str | os.PathLike[str] | None = None
    family: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: str | None = None
    device: str = "auto"
    precision: str | None = None
    calibrate: Path | None = None
    quantise: str | None = None
    verify: bool = True
    imgsz: Size | None = None
    batch: int | None = None
    rewrite: bool = True
    conserve_cpu: bool = False
    tune: str = "normal"
    labels: Path | tuple[str, ...] | None = None
    aggregate_labels: bool = False
    groups: Mapping[str, Sequence[str]] | None = None
    letterbox: str | None = None
    fast: bool = False
    quick_start: bool = False
    """Not a flag: there is too little work to repay OpenVINO's slower start."""

    # Post-processing on the host.
    score_threshold: float = 0.25
    thresholds: Thresholds | None = None
    thresholds_file: Path | None = None
    """Not a flag: where `thresholds` were read, which no output may overwrite."""
    nms_threshold: float | None = None
    agnostic_nms: bool = False
    classes: tuple[str | int, ...] | None = None
    max_detections: int = 300
    boxes_only: bool = False
    """Not a flag: masks, keypoints and oriented corners are left out."""
    tile: bool = False
    tile_overlap: float = 0.2
    track: bool = False
    regions: tuple[Region, ...] = ()
    """--line, --zone and --ignore."""
    motion: bool = False
    finds_near_miss: bool = False
    """Not a flag: a frame with no detections gets its best score under the threshold."""

    # Inputs.
    max_pixels: int = 250_000_000
    every: int = 1
    fast_decode: bool = False
    decoder: str | None = None
    needs_pictures: bool = True
    """Not a flag: most frames' `image` may be asked for, so a GPU's decoder sends it along."""
    timeout: float = 10.0
    retry_for: float | None = None
    shard: Shard | None = None

    # Outputs.
    format: str = "text"
    results: Path | None = None
    resume: bool = False
    overwrite: bool = False
    output: Path | None = None
    output_is_folder: bool = False
    crops: Path | None = None
    blur: Sequence[str] | None = None
    solid: bool = False
    keep_audio: bool = False
    boxes: bool = True
    style: Style = Style()
    """--hide-labels, --hide-scores and --line-width."""
    only_matches: bool = False
    print0: bool = False
    sort: Path | None = None
    link: str | None = None
    dataset: Path | None = None
    dataset_format: str | None = None
    has_results: bool = True
    """Not a flag: with --dataset, results are written only if they are asked for."""
    skips_labelled: bool = False
    """Not a flag: the data set is the only output, so what it holds need not be read."""
    events: Path | None = None
    counts: Path | None = None
    interval: float | None = None
    has_camera: bool = False
    """Not a flag: tables get a column for wall-clock time, and events are appended."""

    @classmethod
    def parse(cls, **given: Any) -> Self:
        """From the looser forms that flags and `Detector`'s arguments may take."""
        for name, parse in _PARSERS.items():
            if given.get(name) is not None:
                given[name] = parse(given[name])
        if given.get("thresholds") is not None:
            given |= threshold_options(given["thresholds"], given.get("nms_threshold"))
        return cls(**given)

    def __post_init__(self) -> None:
        _check_device(self.device)
        for what, value, choices in (
            ("precision", self.precision, PRECISIONS),
            ("--quantise", self.quantise, INT8_SCOPES),
            ("letterbox", self.letterbox, LETTERBOXES),
            ("decoder", self.decoder, DECODERS),
        ):
            if value not in (None, *choices):
                raise SettingError(f'There is no {what} "{value}".', f"Use {', '.join(choices)}.")
        for what, number, low, high in (
            ("The batch size", self.batch, 1, MAX_BATCH),
            ("The score threshold", self.score_threshold, 0, 1),
            ("The NMS threshold", self.nms_threshold, 0, 1),
            ("The detection limit", self.max_detections, 1, math.inf),
            ("The tile overlap", self.tile_overlap, 0, MAX_TILE_OVERLAP),
            ("--every", self.every, 1, math.inf),
        ):
            if number is not None and not low <= number <= high:
                limits = f"{low} or more" if high == math.inf else f"{low} to {high}"
                raise SettingError(f"{what} is {number}.", f"Give {limits}.")
        if not self.timeout > 0:
            raise SettingError(f"--timeout is {self.timeout}.", "Give more than 0 seconds.")
        if self.std and not all(self.std):
            raise SettingError("--std is 0, and pixels are divided by it.", "Give a value above 0.")
        if (self.calibrate or self.quantise) and self.precision != "int8":
            flag = "--calibrate" if self.calibrate else "--quantise"
            raise SettingError(f"{flag} is only for int8.", "Add --precision int8, or drop it.")
        if self.classes is not None and not self.classes:
            raise SettingError("The list of classes is empty.", "Leave it out to keep them all.")
        if self.fast_decode and self.tile:
            raise SettingError(
                "--fast-decode throws away the detail that --tile looks for.", "Use one of them."
            )

    @property
    def lowest_threshold(self) -> float:
        return min([self.score_threshold, *(score for _, score in self.thresholds or ())])

    def detecting_down_to(self, score: float) -> Self:
        """With no class's threshold above `score`."""
        own = self.thresholds and tuple((name, min(one, score)) for name, one in self.thresholds)
        return replace(self, score_threshold=min(self.score_threshold, score), thresholds=own)

    def for_hiding(self) -> Self:
        """Finds the classes in --blur, however weak, crowded or many. None of it is reported."""
        return replace(
            self,
            classes=tuple(self.blur or ()),
            score_threshold=min(self.lowest_threshold, HIDING_SCORE),
            thresholds=None,
            nms_threshold=HIDING_IOU,
            agnostic_nms=False,
            max_detections=sys.maxsize,
            finds_near_miss=False,
            boxes_only=True,
            blur=None,
        )

    @property
    def finds_events(self) -> bool:
        return bool(self.events or self.counts) or any(one.is_counted for one in self.regions)

    @property
    def reduces_jpegs(self) -> bool:
        return self.fast_decode or (self.fast and not self.tile)

    @property
    def wanted_decoder(self) -> str:
        """A GPU scales in its own way, which moves scores, so only --fast looks for one unasked."""
        return self.decoder or ("auto" if self.fast else "software")

    def normalisation(self, own: Normalisation, takes_bytes: bool = False) -> Normalisation:
        """The model's `own`, with --mean, --std and --channel-order applied."""
        if takes_bytes and (self.mean or self.std):
            raise ModelError(
                "This model takes bytes and scales them itself, so --mean and --std cannot apply.",
                "Drop them, or export the model with a float input.",
            )
        return replace(own, **{key: value for key in vars(own) if (value := getattr(self, key))})

    def require_one_device(self, command: str) -> None:
        if names_several(self.device):
            raise SettingError(
                f"{command} works on one device at a time, so it cannot take --device "
                f"{self.device}.",
                f"Name one, such as {self.device.partition(':')[0]}:0.",
            )


def names_several(device: str) -> bool:
    return device.endswith(":all") or "," in device


def listed_indexes(device: str) -> list[int]:
    return [int(index) for index in re.findall("[0-9]+", device)]


def format_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def _check_device(name: str) -> None:
    if not _DEVICE.fullmatch(name):
        raise SettingError(
            f'There is no device "{name}".',
            "Use auto, rocm[:N], torch[:N], vulkan, openvino, cpu or ref. "
            "For several GPUs, use rocm:all or a list such as rocm:0,2.",
        )
    if len(set(indexes := listed_indexes(name))) < len(indexes):
        raise SettingError(f"--device {name} names a GPU twice.", "Name each once.")


def _size(imgsz: int | str | Size) -> Size:
    """From 640, "384x640" or (384, 640)."""
    text = "x".join(map(str, imgsz)) if isinstance(imgsz, tuple | list) else str(imgsz)
    if match := re.fullmatch(r"([0-9]{1,5})(?:[x,]([0-9]{1,5}))?", text.strip().lower()):
        size = int(match[1]), int(match[2] or match[1])
        if all(0 < side <= MAX_SIDE and side % STRIDE == 0 for side in size):
            return size
    raise SettingError(
        f'"{text}" is not an input size.',
        f"Give 640 or HEIGHTxWIDTH such as 384x640, in multiples of {STRIDE} up to {MAX_SIDE}.",
    )


def _per_channel(given: PerChannel, flag: str) -> tuple[float, ...]:
    try:
        items = given.replace(",", " ").split() if isinstance(given, str) else np.ravel(given)
        values = tuple(map(float, items))
    except (TypeError, ValueError):
        values = ()
    if len(values) not in (1, 3) or not all(0 <= value < math.inf for value in values):
        raise SettingError(
            f'{flag} "{given}" is not one or three numbers from 0 to 1.',
            f"Give it like {flag} 0.485,0.456,0.406.",
        )
    if max(values) > 1:
        scaled = ",".join(f"{value / 255:.4g}" for value in values)
        raise SettingError(
            f"{flag} applies to pixels from 0 to 1, and {max(values):g} is above that.",
            f"Divide both --mean and --std by 255: {flag} {scaled}.",
        )
    return values * (3 // len(values))


def _channel_order(given: object) -> str:
    if (order := str(given).lower()) not in CHANNEL_ORDERS:
        raise SettingError(f'There is no channel order "{given}".', "Use rgb or bgr.")
    return order


def _shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or int(match[1]) >= int(match[2]):
        raise SettingError(
            f'--shard "{text}" is not I/N with I from 0 to N - 1.',
            "For eight tasks, give 0/8 to 7/8.",
        )
    return Shard(int(match[1]), int(match[2]))


def _labels(given: str | os.PathLike[str] | Sequence[str]) -> Path | tuple[str, ...]:
    return Path(given) if isinstance(given, str | os.PathLike) else tuple(map(str, given))


def _classes(given: str | int | Sequence[str | int]) -> tuple[str | int, ...]:
    items = [given] if isinstance(given, str | int) else given
    return tuple(item.item() if isinstance(item, np.ndarray) else item for item in items)


_PARSERS: dict[str, Any] = {
    "imgsz": _size,
    "mean": lambda given: _per_channel(given, "--mean"),
    "std": lambda given: _per_channel(given, "--std"),
    "channel_order": _channel_order,
    "calibrate": Path,
    "labels": _labels,
    "classes": _classes,
    "shard": _shard,
}


@dataclass(frozen=True)
class ServerOptions:
    """Each field is the `serve` flag of the same name. Times are in seconds, and sizes in MB."""

    host: str = "127.0.0.1"
    port: int = 32168
    api_key: str | None = field(default=None, repr=False)
    deadline: float = 10
    queue: int = 16
    max_body: float = 32.0
    client_timeout: float = 15
    zmq: str | None = None
    zmq_uploads: int = 0
    zmq_range: str = "auto"
    zmq_channel_order: str = "rgb"

    def __post_init__(self) -> None:
        zmq_options = self.zmq_uploads, self.zmq_range, self.zmq_channel_order
        if not self.zmq and zmq_options != (0, "auto", "rgb"):
            raise SettingError("The --zmq-* options have nothing to act on.", "Add --zmq ENDPOINT.")

    @property
    def body_bytes(self) -> int:
        return round(self.max_body * 1e6)

    @property
    def upload_bytes(self) -> int:
        return self.zmq_uploads * 1_000_000
