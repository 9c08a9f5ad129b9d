"""Carries the driver's model, labels and calibration images to nodes that lack them."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yolo_rocm.cache import state_folder
from yolo_rocm.errors import ModelError, reason
from yolo_rocm.models.calibration import find_samples
from yolo_rocm.models.labels import WORKING_FOLDER_LABELS
from yolo_rocm.models.load import is_mxr
from yolo_rocm.models.locate import locate_model
from yolo_rocm.models.mxr_model import sidecar_path
from yolo_rocm.models.onnx_model import OnnxFile
from yolo_rocm.storage import replacing

_PATH_SETTINGS = ("model", "labels", "calibrate")


@dataclass(frozen=True)
class ModelFiles:
    settings: dict[str, Any]
    """Detector's arguments, with paths that are relative to `files`."""
    files: dict[str, bytes] = field(repr=False)

    @contextmanager
    def unpacked(self) -> Iterator[dict[str, Any]]:
        """Yields Detector's arguments, in a working folder that stands in for the driver's."""
        digest = hashlib.sha256()
        for name, data in self.files.items():
            digest.update(os.fsencode(name) + hashlib.sha256(data).digest())
        folder = (state_folder() / "shipped" / digest.hexdigest()[:32]).absolute()
        for name, data in self.files.items():
            if not os.path.isfile(folder / name) or (folder / name).read_bytes() != data:
                with replacing(folder / name) as scratch:
                    scratch.write_bytes(data)
        paths = {n: folder / self.settings[n] for n in _PATH_SETTINGS if self.settings.get(n)}
        with chdir(folder):
            yield self.settings | paths


def pack(settings: dict[str, Any]) -> ModelFiles:
    model = locate_model(settings.get("model"))
    if is_mxr(model):
        own = [model, *filter(os.path.isfile, [sidecar_path(model)])]
    else:
        own = OnnxFile(model, settings.get("family")).files
    paths = {f"model/{path.relative_to(model.parent)}": path for path in own}
    moved = {"model": f"model/{model.name}"}
    if labels := settings.get("labels"):
        moved["labels"] = f"labels/{Path(labels).name}"
        paths[moved["labels"]] = Path(labels)
    elif os.path.isfile(WORKING_FOLDER_LABELS):
        paths[WORKING_FOLDER_LABELS.name] = WORKING_FOLDER_LABELS
    if calibrate := settings.get("calibrate"):
        moved["calibrate"] = "samples"
        for number, path in enumerate(find_samples(Path(calibrate)).files):
            paths[f"samples/{number:04d}{path.suffix}"] = path
    try:
        return ModelFiles(
            settings | moved, {name: path.read_bytes() for name, path in paths.items()}
        )
    except OSError as error:
        raise ModelError(
            f'Cannot read "{error.filename}": {reason(error)}.', "Check the path."
        ) from error
