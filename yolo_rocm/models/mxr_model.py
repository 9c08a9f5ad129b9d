"""A .mxr file on the device that it was compiled for, and the JSON sidecar beside it."""

import json
import logging
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from yolo_rocm.engines.devices import open_migraphx
from yolo_rocm.engines.migraphx.mxr import check_whole, read_header
from yolo_rocm.engines.session import Session
from yolo_rocm.errors import DeviceError, ModelError
from yolo_rocm.models.agreement import run_on_sample
from yolo_rocm.models.decode import check_groups
from yolo_rocm.models.families import FAMILIES, Evidence, families_called
from yolo_rocm.models.label_files import names_from
from yolo_rocm.models.labels import report_unused_file, resolve_labels
from yolo_rocm.models.model import Model
from yolo_rocm.models.recognise import recognise
from yolo_rocm.models.spec import ModelSpec, Plan
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import ModelSettings, format_size
from yolo_rocm.system.files import sha256, versioned_json
from yolo_rocm.system.text import read_limited
from yolo_rocm.types import Array, Labels, Normalisation
from yolo_rocm.vision.letterbox import input_size

log = logging.getLogger(__name__)

_FORMAT = 2
"""Format 1 lacks `normalisation`, `keypoint_shape`, `source_sha256` and `verified`."""

_MAX_MEGABYTES = 16
_USE_ONNX = "Pass the ONNX file with --model instead."
_UNKNOWN_PRECISION = "its own precision"
_SAVED_NAMES = "the names that it was compiled with"


@dataclass(frozen=True)
class Sidecar:
    mxr_sha256: str
    spec: ModelSpec
    class_names: tuple[str, ...]
    """Before any aggregation."""
    labels: Labels
    """What the program reports when no label option is given."""
    source_sha256: str | None = None
    """Of the ONNX file that it was compiled from."""
    verified: bool = False

    def to_json(self) -> bytes:
        fields = {
            "format": _FORMAT,
            "mxr_sha256": self.mxr_sha256,
            "family": self.spec.family,
            "size": self.spec.size,
            "precision": self.spec.precision,
            "tuned": self.spec.tuned,
            "normalisation": asdict(self.spec.normalisation),
            "keypoint_shape": self.spec.keypoint_shape,
            "source_sha256": self.source_sha256,
            "verified": self.verified,
            "class_names": self.class_names,
            "labels": self.labels.names,
            "groups": self.labels.groups,
            **({"letterbox": self.spec.letterbox} if self.spec.letterbox else {}),
        }
        return json.dumps(fields, indent=1).encode() + b"\n"


def sidecar_path(mxr: Path) -> Path:
    return mxr.with_name(f"{mxr.name}.json")


def read_sidecar(mxr: Path) -> Sidecar | None:
    path = next(filter(Path.exists, map(sidecar_path, (mxr, mxr.resolve()))), None)
    if path is None:
        return None
    recompile = "Run `yolo-rocm compile` again"
    name, read = f'"{path}"', partial(read_limited, path, _MAX_MEGABYTES)
    with versioned_json(read, name, _FORMAT, ModelError, f"{recompile}.") as fields:
        if fields["mxr_sha256"] != sha256(mxr):
            raise ModelError(
                f'"{mxr}" is cut short or has changed since "{path}" was written.',
                f"{recompile}, or delete the .json if another tool made the .mxr.",
            )
        return _parse_sidecar(fields)


def _parse_sidecar(fields: dict[str, Any]) -> Sidecar:
    height, width = map(int, fields["size"])
    family = FAMILIES[fields["family"]]
    precision, tuned = str(fields["precision"]), fields["tuned"]
    if not isinstance(tuned, bool):
        raise ValueError('its "tuned" is neither true nor false')
    normalisation, keypoint_shape = family.normalisation, None
    if fields["format"] >= 2:
        stored = {key: fields["normalisation"][key] for key in ("mean", "std", "channel_order")}
        normalisation = DetectorSettings.parse(**stored).model.normalisation(normalisation)
    if family.task == "pose":
        count, values = map(int, fields["keypoint_shape"])
        keypoint_shape = count, values
    spec = ModelSpec(family.name, (height, width), precision, tuned, normalisation, keypoint_shape)
    spec = replace(spec, letterbox=fields.get("letterbox"))
    class_names, names = names_from(fields["class_names"]), names_from(fields["labels"])
    groups = tuple(tuple(map(int, group)) for group in fields["groups"] or ())
    fit = all(group and min(group) >= 0 and max(group) < len(names) for group in groups)
    if len(names) != len(class_names) or not fit:
        raise ValueError("its labels do not fit its classes")
    provenance = fields.get("source_sha256"), fields.get("verified") is True
    labels = Labels(names, groups or None, _SAVED_NAMES)
    return Sidecar(fields["mxr_sha256"], spec, class_names, labels, *provenance)


class MxrModel(Model):
    def __init__(self, path: Path, settings: ModelSettings) -> None:
        self._path = path
        device = _device_for(path, settings.device)
        sidecar = read_sidecar(path)
        if sidecar is None:
            check_whole(path)
        try:
            self._engine = open_migraphx(device, settings.conserve_cpu)
        except DeviceError as error:
            raise DeviceError(
                f'Cannot run "{path}". {error.message}',
                f"{error.hint} To run on the CPU, pass an ONNX file with --model.",
            ) from error
        self._engine.check_mxr(path)
        with ExitStack() as on_failure:
            session = on_failure.enter_context(closing(self._engine.open_mxr(path)))
            self._unused_sessions = [session]
            if sidecar is not None:
                spec, labels = sidecar.spec, self._labels(sidecar, settings)
            else:
                spec, class_count = self._recognise(session, settings.family)
                labels = resolve_labels(settings, class_count, None)
            if not spec.tuned:
                takes_bytes = session.input.dtype == np.uint8
                normalisation = settings.normalisation(spec.normalisation, takes_bytes)
                spec = replace(spec, normalisation=normalisation)
            files = [path, sidecar_path(path)]
            digest = sidecar.mxr_sha256 if sidecar else sha256(path)
            batch = len(session.input)
            super().__init__(files, digest, self._engine, spec, labels, False, batch, settings)
            self._check_settings(settings)
            check_groups(self.spec, self.labels)
            on_failure.pop_all()
        if settings.verify and not (sidecar and sidecar.verified):
            log.warning(
                '"%s" is unverified: nothing has compared it with its ONNX source. '
                "`yolo-rocm verify --source` does, and --no-verify hides this notice.",
                path,
            )

    def open(self, plan: Plan) -> Session:
        unused = self._unused_sessions
        return unused.pop() if unused else self._engine.open_mxr(self._path)

    def close(self) -> None:
        while self._unused_sessions:
            self._unused_sessions.pop().close()

    def _recognise(self, session: Session, wanted: str | None) -> tuple[ModelSpec, int]:
        size = input_size(session.input.shape, session.input.dtype)
        takes_bytes = session.input.dtype == np.uint8
        outputs = run_on_sample(session, Normalisation())
        if takes_bytes and session.input.shape[3] == 3 and _looks_rewritten(outputs[0]):
            raise ModelError(
                f'"{self._path}" needs its sidecar "{sidecar_path(self._path)}", which is missing.',
                "Keep the two files together, or run `yolo-rocm compile` again.",
            )
        family, class_count, keypoints, *_ = recognise(Evidence(size, takes_bytes, outputs), wanted)
        if family.needs_nms and not family.layout.has_class_scores:
            raise ModelError(
                f'"{self._path}" has NMS built in, for which MIGraphX gives wrong boxes.', _USE_ONNX
            )
        precision = _UNKNOWN_PRECISION
        spec = ModelSpec(family.name, size, precision, False, family.normalisation, keypoints)
        return spec, class_count

    def _labels(self, sidecar: Sidecar, settings: ModelSettings) -> Labels:
        saved = sidecar.labels
        was_aggregated = saved.groups or saved.names != sidecar.class_names
        if was_aggregated and settings.labels is None and not settings.groups:
            log.info('Aggregating labels, as "%s" was compiled to.', self._path)
            report_unused_file(saved.names, is_compiled_in=sidecar.spec.tuned)
            return saved
        labels = resolve_labels(settings, len(saved.names), sidecar.class_names)
        if sidecar.spec.tuned and labels.groups != saved.groups:
            raise ModelError(
                f'"{self._path}" was compiled with {"other" if saved.groups else "no"} class '
                "groups, and aggregation is part of the compiled program.",
                "Run `yolo-rocm compile` with the same --labels, --aggregate-labels and --group "
                "options, or pass the ONNX file with --model.",
            )
        return replace(labels, origin=saved.origin) if settings.labels is None else labels

    def _check_settings(self, settings: ModelSettings) -> None:
        spec = self.spec
        if settings.imgsz not in (None, spec.size, max(spec.size)):
            fixed = f"at {format_size(spec.size)}, so --imgsz"
        elif settings.precision not in (None, spec.precision):
            fixed = f"in {spec.precision}, so --precision"
        elif settings.calibrate:
            fixed = "already, so --calibrate"
        elif settings.batch not in (None, self.fixed_batch):
            fixed = f"for batch {self.fixed_batch}, so --batch"
        elif settings.family and FAMILIES[spec.family] not in families_called(settings.family):
            fixed = f"as {spec.family}, so --family"
        elif settings.normalisation(spec.normalisation) != spec.normalisation:
            fixed = "with its normalisation, so --mean, --std and --channel-order"
        elif spec.tuned and not settings.rewrite:
            fixed = "from a rewritten graph, so --no-rewrite"
        else:
            return
        raise ModelError(f'"{self._path}" is compiled {fixed} cannot apply.', _USE_ONNX)


def _looks_rewritten(output: Array) -> bool:
    """A rewritten graph's sixth row holds class indexes, where a v8 graph has probabilities."""
    if output.ndim != 3 or output.shape[1] < 6:
        return False
    indexes = output[0, 5].astype(np.float32)
    return bool(output.shape[1] == 6 or (output.any() and (indexes == indexes.round()).all()))


def _device_for(path: Path, wanted: str) -> str:
    target = read_header(path).target
    if target not in ("gpu", "ref"):
        state = f"compiled for MIGraphX's {target} target" if target else "saved but not compiled"
        raise ModelError(f'"{path}" was {state}.', _USE_ONNX)
    needed = "rocm" if target == "gpu" else "ref"
    if wanted == "auto":
        return needed
    if not wanted.startswith(needed):
        raise ModelError(f'"{path}" is compiled for --device {needed}, not {wanted}.', _USE_ONNX)
    return wanted
