"""The settings of a `Detector`, from the loose forms that flags and arguments take."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from yolo_rocm.errors import SettingError, caused_by
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.model import MAX_SIDE, ModelSettings, PerChannel
from yolo_rocm.settings.reading import PHOTOS, VIDEO, FullSize, ReadingSettings
from yolo_rocm.settings.then import parse_then
from yolo_rocm.settings.thresholds import parse_thresholds
from yolo_rocm.types import STRIDE, Size


@dataclass(frozen=True)
class DetectorSettings:
    """For commands. Each part below them gets only its own record."""

    model: ModelSettings = field(default_factory=ModelSettings)
    detection: DetectionSettings = field(default_factory=DetectionSettings)
    reading: ReadingSettings = field(default_factory=ReadingSettings)

    @classmethod
    def parse(cls, **given: Any) -> Self:
        with caused_by("then"):
            given["then"] = parse_then(given.get("then") or (), given.pop("then_set", ()))
        for name, parse in _PARSERS.items():
            if name == "imgsz" and given.get("takes_crops"):
                parse = partial(_size, step=1)  # A recogniser's height is 48.
            if given.get(name) is not None:
                with caused_by(name):
                    given[name] = parse(given[name])
        if given.get("thresholds") is not None:
            given |= parse_thresholds(given["thresholds"], given.get("nms_threshold"))
        return cls().but(**given)

    def but(self, **changes: Any) -> Self:
        """With each named field changed, in the records that have it."""
        if changes.get("tile", self.detection.tile):
            changes["full_size"] = FullSize.ONLY
        records, unknown = {}, set(changes)
        for name, record in vars(self).items():
            own = {key: changes[key] for key in changes.keys() & vars(record)}
            records[name], unknown = replace(record, **own), unknown - own.keys()
        if unknown:
            raise TypeError(f"There is no setting {min(unknown)}.")
        return type(self)(**records)


def _size(imgsz: int | str | Size, step: int = STRIDE) -> int | Size:
    """From 640, "384x640" or (384, 640)."""
    text = "x".join(map(str, imgsz)) if isinstance(imgsz, tuple | list) else str(imgsz)
    if match := re.fullmatch(r"([0-9]{1,5})(?:[x,]([0-9]{1,5}))?", text.strip().lower()):
        size = int(match[1]), int(match[2] or match[1])
        if all(0 < side <= MAX_SIDE and side % step == 0 for side in size):
            return size if match[2] else size[0]
    raise SettingError(
        f'"{text}" is not an input size.',
        f"Give 640 or HEIGHTxWIDTH such as 384x640, in multiples of {step} up to {MAX_SIDE}.",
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


def _labels(given: str | os.PathLike[str] | Sequence[str]) -> Path | tuple[str, ...]:
    return Path(given) if isinstance(given, str | os.PathLike) else tuple(map(str, given))


def _classes(given: str | int | Sequence[str | int]) -> tuple[str | int, ...]:
    items = [given] if isinstance(given, str | int) else given
    return tuple(item.item() if isinstance(item, np.ndarray) else item for item in items)


_PARSERS: dict[str, Any] = {
    "imgsz": _size,
    "full_decode": lambda given: (PHOTOS, VIDEO) if given else (),
    "mean": lambda given: _per_channel(given, "--mean"),
    "std": lambda given: _per_channel(given, "--std"),
    "channel_order": lambda given: str(given).lower(),
    "calibrate": Path,
    "labels": _labels,
    "classes": _classes,
}
