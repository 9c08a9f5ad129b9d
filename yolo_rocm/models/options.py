"""The options that decide which program runs, and where."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from yolo_rocm.engines.devices import check_device
from yolo_rocm.errors import SettingError
from yolo_rocm.models.families import STRIDE, families_called
from yolo_rocm.models.labels import LabelOptions
from yolo_rocm.models.normalisation import PixelOptions
from yolo_rocm.types import Size

PRECISIONS = ("fp32", "fp16", "bf16", "int8")
TUNINGS = ("quick", "normal", "exhaustive")
MAX_SIDE = 8192
MAX_BATCH = 256


@dataclass(frozen=True)
class LoadOptions:
    device: str = "auto"
    precision: str | None = None
    size: Size | None = None
    rewrite: bool = True
    conserve_cpu: bool = False
    labels: LabelOptions = field(default_factory=LabelOptions)
    batch: int | None = None
    quick_start: bool = False
    """There is too little work to repay OpenVINO's slower start."""
    family: str | None = None
    pixels: PixelOptions = field(default_factory=PixelOptions)
    calibrate: Path | None = None
    verify: bool = True
    tune: str = "normal"

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.family is not None:
            families_called(self.family)
        if self.batch is not None and not 1 <= self.batch <= MAX_BATCH:
            raise SettingError(f"The batch size is {self.batch}.", f"Give 1 to {MAX_BATCH}.")
        if self.precision not in (None, *PRECISIONS):
            raise SettingError(
                f'There is no precision "{self.precision}".', f"Use {', '.join(PRECISIONS)}."
            )
        if self.calibrate is not None and self.precision != "int8":
            raise SettingError("--calibrate is only for int8.", "Add --precision int8, or drop it.")


def parse_size(imgsz: int | str | Size | None) -> Size | None:
    """From 640, "384x640" or (384, 640)."""
    if imgsz is None:
        return None
    text = "x".join(map(str, imgsz)) if isinstance(imgsz, tuple | list) else str(imgsz)
    if match := re.fullmatch(r"([0-9]{1,5})(?:[x,]([0-9]{1,5}))?", text.strip().lower()):
        size = int(match[1]), int(match[2] or match[1])
        if all(0 < side <= MAX_SIDE and side % STRIDE == 0 for side in size):
            return size
    raise SettingError(
        f'"{text}" is not an input size.',
        f"Give 640 or HEIGHTxWIDTH such as 384x640, in multiples of {STRIDE} up to {MAX_SIDE}.",
    )


def format_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
