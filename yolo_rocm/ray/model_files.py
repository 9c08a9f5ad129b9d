"""Carries the driver's model, labels and calibration images to nodes that lack them."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yolo_rocm.errors import ModelError, reason
from yolo_rocm.models.calibration import find_samples
from yolo_rocm.models.fetch.locate import locate_model
from yolo_rocm.models.label_files import read_labels
from yolo_rocm.models.labels import WORKING_FOLDER_LABELS, report_unused_file
from yolo_rocm.models.model import is_mxr
from yolo_rocm.models.mxr_model import read_sidecar, sidecar_path
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system.cache import hold, state_folder, trim
from yolo_rocm.system.files import write_file

_PATH_SETTINGS = ("model", "labels", "calibrate")


@dataclass(frozen=True)
class ModelFiles:
    settings: DetectorSettings
    """Its paths are relative to the folder that `files` are unpacked into."""
    files: dict[str, bytes] = field(repr=False)

    @contextmanager
    def unpacked(self) -> Iterator[DetectorSettings]:
        """Writes the files into the cache, and makes their folder the working one."""
        digest = hashlib.sha256()
        for name, data in self.files.items():
            digest.update(os.fsencode(name) + hashlib.sha256(data).digest())
        folder = (state_folder() / "shipped" / digest.hexdigest()[:32]).absolute()
        hold(folder)  # Sessions that open later read it too.
        for name, data in self.files.items():
            if not os.path.isfile(folder / name) or (folder / name).read_bytes() != data:
                write_file(folder / name, data)
        trim()
        paths = {
            n: folder / path for n in _PATH_SETTINGS if (path := getattr(self.settings.model, n))
        }
        with chdir(folder):
            yield self.settings.but(**paths)


def pack(settings: DetectorSettings) -> ModelFiles:
    given = settings.model
    model = locate_model(given.model)
    if is_mxr(model):
        own = [model, *filter(os.path.isfile, [sidecar_path(model)])]
        names = sidecar.class_names if (sidecar := read_sidecar(model)) else None
    else:
        file = OnnxFile(model, given.family)
        own, names = file.files, file.info.names
    if names and given.labels is None:
        report_unused_file(names)  # The workers' notices stay on their nodes.
    paths = {f"model/{path.relative_to(model.parent)}": path for path in own}
    moved: dict[str, Any] = {"model": f"model/{model.name}"}
    if isinstance(labels := given.labels, Path):
        moved["labels"] = f"labels/{labels.name}"
        paths[moved["labels"]] = labels
        read_labels(labels)  # Refuses a huge file before it is shipped.
    elif not (names or labels) and os.path.isfile(WORKING_FOLDER_LABELS):
        read_labels(WORKING_FOLDER_LABELS)
        paths[WORKING_FOLDER_LABELS.name] = WORKING_FOLDER_LABELS
    if calibrate := given.calibrate:
        moved["calibrate"] = "samples"
        for number, path in enumerate(find_samples(calibrate).files):
            paths[f"samples/{number:04d}{path.suffix}"] = path
    try:
        files = {name: path.read_bytes() for name, path in paths.items()}
    except OSError as error:
        raise ModelError(
            f'Cannot read "{error.filename}": {reason(error)}.', "Check the path."
        ) from error
    return ModelFiles(settings.but(**moved), files)
