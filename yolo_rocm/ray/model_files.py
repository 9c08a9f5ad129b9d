"""Carries the driver's model, labels and calibration images to nodes that lack them."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from yolo_rocm.cache import hold, state_folder, trim
from yolo_rocm.errors import ModelError, reason
from yolo_rocm.models.calibration import find_samples
from yolo_rocm.models.labels import WORKING_FOLDER_LABELS, report_unused_file
from yolo_rocm.models.locate import locate_model
from yolo_rocm.models.model import is_mxr
from yolo_rocm.models.mxr_model import read_sidecar, sidecar_path
from yolo_rocm.models.onnx_model import OnnxFile
from yolo_rocm.options import Options
from yolo_rocm.storage import write_file

_PATH_OPTIONS = ("model", "labels", "calibrate")


@dataclass(frozen=True)
class ModelFiles:
    options: Options
    """Its paths are relative to the folder that `files` are unpacked into."""
    files: dict[str, bytes] = field(repr=False)

    @contextmanager
    def unpacked(self) -> Iterator[Options]:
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
        paths = {n: folder / path for n in _PATH_OPTIONS if (path := getattr(self.options, n))}
        with chdir(folder):
            yield replace(self.options, **paths)


def pack(options: Options) -> ModelFiles:
    model = locate_model(options.model)
    if is_mxr(model):
        own = [model, *filter(os.path.isfile, [sidecar_path(model)])]
        names = sidecar.class_names if (sidecar := read_sidecar(model)) else None
    else:
        file = OnnxFile(model, options.family)
        own, names = file.files, file.info.names
    if names and options.labels is None:
        report_unused_file(names)  # The workers' notices stay on their nodes.
    paths = {f"model/{path.relative_to(model.parent)}": path for path in own}
    moved: dict[str, Any] = {"model": f"model/{model.name}"}
    if isinstance(labels := options.labels, Path):
        moved["labels"] = f"labels/{labels.name}"
        paths[moved["labels"]] = labels
    elif os.path.isfile(WORKING_FOLDER_LABELS):
        paths[WORKING_FOLDER_LABELS.name] = WORKING_FOLDER_LABELS
    if calibrate := options.calibrate:
        moved["calibrate"] = "samples"
        for number, path in enumerate(find_samples(calibrate).files):
            paths[f"samples/{number:04d}{path.suffix}"] = path
    try:
        files = {name: path.read_bytes() for name, path in paths.items()}
    except OSError as error:
        raise ModelError(
            f'Cannot read "{error.filename}": {reason(error)}.', "Check the path."
        ) from error
    return ModelFiles(replace(options, **moved), files)
