"""Opens, compiles or describes whatever `--model` names."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from yolo_rocm.engines.devices import automatic_candidates, open_engine, open_migraphx
from yolo_rocm.engines.migraphx.mxr import compiled_for, read_header
from yolo_rocm.engines.session import Engine
from yolo_rocm.engines.verdicts import cpu_model
from yolo_rocm.errors import DeviceError, ModelError, SettingError, caused_by
from yolo_rocm.models.calibration import int8_scope
from yolo_rocm.models.classifier import Classifier, ClassifierFile
from yolo_rocm.models.classifier_configs import CONFIG_FILES
from yolo_rocm.models.families import families_called
from yolo_rocm.models.fetch.hub import is_hub_address, parse_hub_address, pull_beside
from yolo_rocm.models.fetch.locate import locate_model
from yolo_rocm.models.labels import class_names, resolve_labels
from yolo_rocm.models.model import Model, is_mxr
from yolo_rocm.models.mxr_model import MxrModel, Sidecar, read_sidecar, sidecar_path
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.models.onnx_model import OnnxModel
from yolo_rocm.models.spec import LABELLING, Plan
from yolo_rocm.models.tuning import apply_tuning
from yolo_rocm.settings.model import ModelSettings
from yolo_rocm.system.files import check_writable, replacing, sha256, writing

log = logging.getLogger(__name__)

_ROW_WIDTHS = (6, 7)
"""A detector that reports one such row looks like a classifier."""
_Maker = Callable[[Engine, ModelSettings], Model]


def load(settings: ModelSettings) -> tuple[Model, Callable[[], Model] | None]:
    """The model, and for `auto` a way to load it on the CPU if the chosen engine fails later."""
    _check_family(settings)
    is_named_device = settings.device != "auto"
    if settings.model is None and is_named_device:
        open_engine(settings.device, settings.conserve_cpu)  # Fail before any download.
    path = locate_model(settings.model)
    if is_mxr(path):
        return MxrModel(path, settings), None

    file = _onnx_file(path, settings)
    make = _maker(file, settings)

    def load_on(engine: Engine) -> Model:
        if isinstance(file, OnnxFile):
            apply_tuning(engine, file, settings)
        return make(engine, settings)

    if is_named_device:
        return load_on(open_engine(settings.device, settings.conserve_cpu)), None
    failures = []
    for device in automatic_candidates():
        try:
            engine = open_engine(device, settings.conserve_cpu, automatic=True)
        except DeviceError as error:
            failures.append(str(error))
            continue
        log.info(" ".join(["Using the GPU, because one was found that works.", *failures]))
        same = replace(settings, int8_scope=int8_scope(settings, engine))  # A run has one kind.
        return load_on(engine), partial(_fall_back, make, same)
    log.info("Using the CPU. %s", " ".join(failures))
    on_onnx_runtime = partial(_fall_back, make, settings)
    if _gains_by_openvino(file, settings) and find_spec("openvino"):
        try:
            return load_on(open_engine("openvino", settings.conserve_cpu)), on_onnx_runtime
        except DeviceError as error:
            log.warning("%s", error)
    return on_onnx_runtime(), None


def locate_second(model: str, family: str | None) -> Path:
    """For a classifier on the hub, it also fetches the files that state its input."""
    path = locate_model(model)
    if is_hub_address(model) and (file := ClassifierFile.of(path, family)) and file.needs_config:
        pull_beside(parse_hub_address(model), CONFIG_FILES)
    return path


def is_convertible(path: Path, family: str | None) -> bool:
    """Whether a second model holds fp32 weights, and so can run in the first one's precision."""
    if is_mxr(path):
        return False
    file = ClassifierFile.of(path, family)
    return bool(
        (file.facts["precision"] if file else OnnxFile(path, family).info.precision) == "fp32"
    )


def _check_family(settings: ModelSettings) -> None:
    if settings.family is not None and not (settings.takes_crops and settings.family in LABELLING):
        with caused_by("family"):
            families_called(settings.family)


def _onnx_file(path: Path, settings: ModelSettings) -> OnnxFile | ClassifierFile:
    if settings.takes_crops:
        return ClassifierFile.of(path, settings.family) or OnnxFile(path, settings.family)
    return _detector_file(path, settings.family, settings.model)


def _detector_file(path: Path, family: str | None, name: object = None) -> OnnxFile:
    try:
        return OnnxFile(path, family)
    except ModelError as error:
        other = ClassifierFile.of(path)
        if not other or (other.facts["gives_logits"] and other.facts["class_count"] in _ROW_WIDTHS):
            raise
        raise ModelError(
            f'Unsupported model: "{path}" gives a label for a whole picture, and no boxes.',
            f"Run it on each detection of another model: --then {name or path}",
        ) from error


def _maker(file: OnnxFile | ClassifierFile, settings: ModelSettings) -> _Maker:
    if isinstance(file, ClassifierFile):
        return partial(Classifier, file)
    labels = resolve_labels(settings, file.info.class_count, file.info.names)
    return partial(OnnxModel, file, labels)


def _gains_by_openvino(file: OnnxFile | ClassifierFile, settings: ModelSettings) -> bool:
    """ONNX Runtime starts sooner, and in fp32 it is at least as fast on a convolutional network."""
    is_fp32 = settings.precision == "fp32" if settings.precision else "_bf16" not in cpu_model()
    return not (is_fp32 and (isinstance(file, ClassifierFile) or file.info.family.has_head))


def _fall_back(make: _Maker, settings: ModelSettings) -> Model:
    return make(open_engine("cpu", settings.conserve_cpu), settings)


def check_mxr_name(output: Path) -> None:
    if not is_mxr(output):
        raise SettingError(f'"{output}" does not end in .mxr.', "Choose a name that does.")


def export_mxr(source: Path, output: Path, settings: ModelSettings) -> Model:
    if settings.device == "cpu":
        raise SettingError("The CPU engine needs no compile.", "Use --device rocm or ref.")
    check_mxr_name(output)
    if is_mxr(source):
        raise ModelError(f'"{source}" is already compiled.', "Give the ONNX file.")
    file = _detector_file(source, settings.family)
    label_files = [settings.labels] if isinstance(settings.labels, Path) else []
    for path in (output, sidecar_path(output)):
        check_writable(path, file.files + label_files)
    try:
        engine = open_migraphx(settings.device.replace("auto", "rocm"), settings.conserve_cpu)
    except DeviceError as error:
        raise DeviceError(
            error.message, f"{error.hint} `detect` runs ONNX files on the CPU with no compile."
        ) from error

    info = file.info
    names = class_names(settings.labels, info.class_count, info.names)
    labels = resolve_labels(settings, info.class_count, info.names)
    apply_tuning(engine, file, settings)
    model = OnnxModel(file, labels, engine, settings)
    with (
        model.graph(Plan(model.spec.size, model.fixed_batch or 1)) as graph,
        engine.compiled(graph) as program,
        writing(output),
        replacing(sidecar_path(output)) as new_sidecar,
        replacing(output) as new_program,
    ):
        shutil.copyfile(program, new_program)
        sidecar = Sidecar(
            sha256(program), model.spec, names, labels, sha256(source), settings.verify
        )
        new_sidecar.write_bytes(sidecar.to_json())
    return model


def summarise(path: Path, family: str | None = None) -> dict[str, Any]:
    return {
        "file": str(path),
        **(_summarise_mxr(path) if is_mxr(path) else _summarise_onnx(path, family)),
    }


def _summarise_onnx(path: Path, family: str | None) -> dict[str, Any]:
    info = _detector_file(path, family).info
    return {
        "description": info.description,
        "family": info.family_name,
        "task": info.family.task,
        "keypoint_shape": info.keypoint_shape,
        "classes": info.class_count or None,
        "names": info.names,
        "input_shape": info.input_shape,
        "input_dtype": info.input_dtype,
        "unusual_input": info.input_decision,
        "adapted": ", and ".join(info.adaptation.findings) or None,
        "precision": info.precision,
        "licence": info.licence,
        "rewrite": info.rewrite_obstacle is None,
        "rewrite_obstacle": info.rewrite_obstacle,
        "resizable": info.dynamic_size or info.resize_obstacle is None,
        "resize_obstacle": None if info.dynamic_size else info.resize_obstacle,
    }


def _summarise_mxr(path: Path) -> dict[str, Any]:
    header, sidecar = read_header(path), read_sidecar(path)
    facts: dict[str, Any] = {
        "target": header.target,
        "gfx": compiled_for(path),
        "migraphx_version": header.migraphx_version,
        "sidecar": sidecar is not None,
        "verified": sidecar is not None and sidecar.verified,
    }
    if sidecar is not None:
        facts |= {
            "family": sidecar.spec.family,
            "task": sidecar.spec.task,
            "classes": len(sidecar.class_names),
            "names": sidecar.labels.names,
            "input_size": sidecar.spec.size,
            "precision": sidecar.spec.precision,
            "rewrite": sidecar.spec.tuned,
            "aggregated": sidecar.labels.groups is not None,
        }
    return facts
