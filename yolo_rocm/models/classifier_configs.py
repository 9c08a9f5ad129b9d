"""Reads how a classifier wants its pictures, from the files that timm and transformers save."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from PIL.Image import Resampling

from yolo_rocm.errors import ModelError, reason
from yolo_rocm.models.label_files import MAX_MEGABYTES, names_from
from yolo_rocm.system.text import read_text
from yolo_rocm.types import Normalisation, Size

CONFIG, PREPROCESSOR = CONFIG_FILES = ("config.json", "preprocessor_config.json")
_USUAL_SHARE = 0.875
_WARPED_FROM = 384
"""From this size on, transformers' ConvNeXt processor does not crop."""


class Transform(NamedTuple):
    """Resize, crop the centre, and normalise."""

    size: Size | None = None
    resized: int | Size | None = None
    """The short side, or both. With None, the short side is that of `size`."""
    resampling: int = Resampling.BILINEAR
    normalisation: Normalisation | None = None
    rounds_down: bool = False
    """Where the crop starts. torchvision rounds to the nearest pixel, and transformers down."""


class Config(NamedTuple):
    transform: Transform = Transform()
    names: tuple[str, ...] | None = None
    files: tuple[Path, ...] = ()
    has_independent_classes: bool = False


def read_config(model: Path, class_count: int) -> Config:
    """From the model's folder, or from the one above a folder called onnx, as on the hub."""
    folders = [model.parent, *([model.parent.parent] if model.parent.name == "onnx" else [])]
    paths = {name: _first_file(folders, name) for name in CONFIG_FILES}
    path = paths[CONFIG]
    try:
        config = json.loads(read_text(path, MAX_MEGABYTES)) if path else {}
        labels = config.get("id2label") or config.get("label_names")
        names = names_from(labels) if labels else None
        stated = len(names) if names else config.get("num_classes", class_count)
        if stated != class_count:  # It belongs to another model in the same folder.
            return Config()
        transform = _of_timm(config["pretrained_cfg"]) if "pretrained_cfg" in config else None
        if transform is None and (path := paths[PREPROCESSOR]):
            transform = _of_transformers(json.loads(read_text(path, MAX_MEGABYTES)))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ModelError(
            f'Cannot read "{path}": {reason(error)}.', "Download it again, or move it away."
        ) from error
    is_multi = config.get("problem_type") == "multi_label_classification"
    return Config(transform or Transform(), names, tuple(filter(None, paths.values())), is_multi)


def _first_file(folders: list[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _of_timm(config: Mapping[str, Any]) -> Transform:
    height, width = map(int, config["input_size"][1:])
    resized = [
        math.floor(side / (config.get("crop_pct") or _USUAL_SHARE)) for side in (height, width)
    ]
    if (mode := config.get("crop_mode") or "center") not in ("center", "squash"):
        raise ValueError(f'its crop_mode "{mode}" is not supported')
    return Transform(
        (height, width),
        (resized[0], resized[1]) if mode == "squash" else min(resized),
        Resampling[config.get("interpolation", "bicubic").upper()],
        Normalisation(_three(config["mean"]), _three(config["std"])),
    )


def _of_transformers(config: Mapping[str, Any]) -> Transform:
    resized = _sides(config["size"])
    size = (resized, resized) if isinstance(resized, int) else resized
    kind = config.get("image_processor_type") or config.get("feature_extractor_type") or ""
    if kind.startswith(("DeiT", "Beit")):  # To these, one number is both sides.
        resized = size
    share = _USUAL_SHARE if kind.startswith("Levit") else config.get("crop_pct")
    if share and isinstance(resized, int):
        resized = int(resized / share) if resized < _WARPED_FROM else size
    elif config.get("do_center_crop"):
        crop = _sides(config["crop_size"])
        size = (crop, crop) if isinstance(crop, int) else crop
    elif not isinstance(config["size"], Mapping):
        resized = size
    mean, std = Normalisation().mean, Normalisation().std
    if config.get("do_normalize", True):
        mean, std = _three(config["image_mean"]), _three(config["image_std"])
    scale = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    order = "bgr" if config.get("do_flip_channel_order") else "rgb"
    normalisation = Normalisation(_three(mean, scale), _three(std, scale), order)
    if config.get("rescale_offset") or config.get("include_top"):
        raise ValueError("EfficientNet's own scaling is not supported")
    return Transform(size, resized, Resampling(config.get("resample", 2)), normalisation, True)


def _sides(given: Any) -> int | Size:
    if not isinstance(given, Mapping):
        return int(given)
    return int(given.get("shortest_edge") or 0) or (int(given["height"]), int(given["width"]))


def _three(values: Any, divisor: float = 1) -> tuple[float, ...]:
    numbers = [float(value) / divisor for value in values]
    return tuple(numbers * (3 // len(numbers)))
