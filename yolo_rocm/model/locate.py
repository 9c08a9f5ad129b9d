"""Turns `--model` into a file."""

import logging
import os
from pathlib import Path

from yolo_rocm.errors import ModelError, UnreachableError, reason
from yolo_rocm.model.catalogue import DEFAULT, SECOND_CHOICE, catalogue, pull

log = logging.getLogger(__name__)

MODELS_FOLDER = Path("models")
MODEL_SUFFIXES = (".onnx", ".mxr")
_ORIGINAL_SCRIPT_MODEL = Path("yolov8n.mxr")
_PYTORCH_SUFFIXES = (".pt", ".pth")


def locate_model(model: str | os.PathLike[str] | None) -> Path:
    path = _default_model() if model is None else _named_model(os.fspath(model))
    if path.suffix.lower() in _PYTORCH_SUFFIXES:
        raise ModelError(
            f'"{path}" is a PyTorch checkpoint, which can run code when it is opened.',
            f'Export it first: yolo export model="{path}" format=onnx',
        )
    try:
        with path.open("rb") as file:
            is_empty = not file.read(1)
    except OSError as error:
        raise ModelError(
            f'Cannot read the model "{path}": {reason(error)}.', "Check its permissions."
        ) from error
    if is_empty:
        raise ModelError(f'The model "{path}" is empty.', "Export or download it again.")
    return path


def _on_disk(name: str) -> Path | None:
    candidates = [Path(name), Path(f"{name}.onnx")]
    candidates += [MODELS_FOLDER / f"{name}{suffix}" for suffix in ("", *MODEL_SUFFIXES)]
    if listing := catalogue().get(name):
        candidates.append(listing.path)
    # os.path, because Path.is_file raises for a name that is too long or a folder that is closed.
    return next(filter(os.path.isfile, candidates), None)


def _named_model(name: str) -> Path:
    if path := _on_disk(name):
        return path
    if listing := catalogue().get(name):
        return pull(listing)
    stem = name.removesuffix(".onnx").removesuffix(".pt")
    hint = "Give an .onnx or .mxr file, or a name from `yolo-rocm models list`."
    raise ModelError(
        f'The model "{name}" is not a file here or in ./{MODELS_FOLDER}, nor a known name.',
        f"To download the official one, use --model {stem}." if stem in catalogue() else hint,
    )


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
