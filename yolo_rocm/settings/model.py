"""Which program runs, and where. These are fixed once a model is loaded."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from yolo_rocm.errors import ModelError, SettingError, caused_by
from yolo_rocm.settings.checks import check_choice, check_range
from yolo_rocm.settings.then import Then
from yolo_rocm.settings.tuning import Tuning
from yolo_rocm.types import Normalisation, Size

PRECISIONS = ("fp32", "fp16", "bf16", "int8")
TUNINGS = ("quick", "normal", "exhaustive")
CHANNEL_ORDERS = ("rgb", "bgr")
LETTERBOXES = ("center", "top-left", "stretch")
MAX_SIDE = 8192
MAX_BATCH = 256
ASPECTS = (9 / 16, 2 / 3, 3 / 4)
"""The shapes that pictures run at, besides the square. Each is another compile, so they are few."""

PerChannel = float | str | Sequence[float]

_DEVICE = re.compile(r"auto|cpu|ref|vulkan|openvino|(rocm|torch)(:all|:[0-9]{1,4}(,[0-9]{1,4})*)?")


@dataclass(frozen=True)
class ModelSettings:
    """Each field is the flag of the same name, which `detect --help` describes."""

    model: str | os.PathLike[str] | None = None
    family: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: str | None = None
    device: str = "auto"
    precision: str | None = None
    calibrate: Path | None = None
    verify: bool = True
    imgsz: int | Size | None = None
    """One number is the long side."""
    batch: int | None = None
    rewrite: bool = True
    conserve_cpu: bool = False
    tune: str = "normal"
    candidate: Tuning | None = None
    """No flag: the search sets it, in place of the stored winner."""
    labels: Path | tuple[str, ...] | None = None
    aggregate_labels: bool = False
    groups: Mapping[str, Sequence[str]] | None = None
    letterbox: str | None = None
    then: tuple[Then, ...] = ()
    takes_crops: bool = False
    """No flag: it is a second model, which runs at one size and batch, and may be a classifier."""
    int8_scope: str | None = None
    photo_aspects: tuple[float, ...] = ASPECTS
    video_aspects: tuple[float, ...] = ASPECTS
    """No flag sets these three. They change only for a run that must match earlier results."""

    def __post_init__(self) -> None:
        with caused_by("device"):
            _check_device(self.device)
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("letterbox", self.letterbox, LETTERBOXES)
        check_choice("channel_order", self.channel_order, CHANNEL_ORDERS)
        check_range("The batch size", self.batch, 1, MAX_BATCH)
        if self.std and not all(self.std):
            raise SettingError(
                "--std is 0, and pixels are divided by it.", "Give a value above 0.", setting="std"
            )
        if self.calibrate and self.precision != "int8":
            hint = "Add --precision int8, or drop it."
            raise SettingError("--calibrate is only for int8.", hint, setting="calibrate")

    @property
    def size(self) -> Size | None:
        """The largest input that --imgsz allows."""
        return (self.imgsz, self.imgsz) if isinstance(self.imgsz, int) else self.imgsz

    @property
    def is_exact(self) -> bool:
        return isinstance(self.imgsz, tuple)

    def normalisation(self, own: Normalisation, takes_bytes: bool = False) -> Normalisation:
        """The model's `own`, with --mean, --std and --channel-order applied."""
        if takes_bytes and (self.mean or self.std):
            raise ModelError(
                "This model takes bytes and scales them itself, so --mean and --std cannot apply.",
                "Drop them, or export the model with a float input.",
                setting="mean" if self.mean else "std",
            )
        return replace(own, **{key: value for key in vars(own) if (value := getattr(self, key))})

    def on_cpu(self) -> Self:
        """On ONNX Runtime, in the file's own precision."""
        return replace(self, device="cpu", precision=None, calibrate=None)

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
