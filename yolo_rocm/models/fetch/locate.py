"""Turns `--model` into a file."""

import logging
import os
from pathlib import Path

from yolo_rocm.errors import ModelError, UnreachableError, reason
from yolo_rocm.models.fetch import checkpoint, hub
from yolo_rocm.models.fetch.catalogue import DEFAULT, SECOND_CHOICE, catalogue, pull
from yolo_rocm.models.fetch.hub import is_hub_address, parse_hub_address

log = logging.getLogger(__name__)

MODELS_FOLDER = Path("models")
MODEL_SUFFIXES = (".onnx", ".mxr")
_ORIGINAL_SCRIPT_MODEL = Path("yolov8n.mxr")


def locate_model(model: str | os.PathLike[str] | None) -> Path:
    """An ONNX or .mxr file. For a checkpoint, that is its export."""
    path = _default_model() if model is None else _named_model(os.fspath(model))
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise ModelError(
            f'Cannot read the model "{path}": {reason(error)}.', "Check its permissions."
        ) from error
    if not start:
        raise ModelError(f'The model "{path}" is empty.', "Export or download it again.")
    if checkpoint.is_checkpoint(path):
        return checkpoint.exported(path)
    checkpoint.refuse_misnamed(path, start)
    return path


def named_files(*models: str | os.PathLike[str] | None) -> list[Path]:
    """The files that these names stand for, before any export. No output may replace them."""
    return [path for model in models if model and (path := _on_disk(os.fspath(model)))]


def places_for(name: str) -> list[Path]:
    """Where a model of this name may already be."""
    places = [Path(name), Path(f"{name}.onnx")]
    places += [MODELS_FOLDER / f"{name}{suffix}" for suffix in ("", *MODEL_SUFFIXES)]
    return places + ([entry.path] if (entry := catalogue().get(name)) else [])


def _default_model() -> Path:
    if _ORIGINAL_SCRIPT_MODEL.is_file():
        return _ORIGINAL_SCRIPT_MODEL
    if path := _on_disk(DEFAULT) or _on_disk(SECOND_CHOICE):
        return path
    try:
        return pull(catalogue()[DEFAULT])
    except UnreachableError as error:
        log.warning(
            "%s GitHub cannot be reached, so the default model is facebook/%s from the Hugging "
            "Face hub. It is much slower; `yolo-rocm models pull %s` switches later.",
            error.message,
            SECOND_CHOICE,
            DEFAULT,
        )
    return pull(catalogue()[SECOND_CHOICE])


def _named_model(name: str) -> Path:
    if is_hub_address(name):
        return hub.pull(parse_hub_address(name))
    if path := _on_disk(name):
        return path
    if entry := catalogue().get(name):
        return pull(entry)
    stem = name.removesuffix(".onnx").removesuffix(".pt")
    hint = (
        "Give an .onnx, .pt or .mxr file, an hf:// address, or a name in `yolo-rocm models list`."
    )
    raise ModelError(
        f'The model "{name}" is not a file here or in ./{MODELS_FOLDER}, nor a known name.',
        f"To download the official one, use --model {stem}." if stem in catalogue() else hint,
    )


def _on_disk(name: str) -> Path | None:
    # os.path, because Path.is_file raises for a name that is too long or a folder that is closed.
    return next(filter(os.path.isfile, places_for(name)), None)
