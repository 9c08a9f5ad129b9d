"""Compares a model with the untouched graph on the CPU, and finds the cause of a difference."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_rocm.engines.devices import open_engine
from yolo_rocm.errors import InputError, ModelError, SettingError
from yolo_rocm.inputs.images import read_image
from yolo_rocm.inputs.sources import expand
from yolo_rocm.models.agreement import problems
from yolo_rocm.models.families import FAMILIES
from yolo_rocm.models.fetch.checkpoint import exports_called
from yolo_rocm.models.fetch.locate import locate_model, places_for
from yolo_rocm.models.layouts import RawOutputs
from yolo_rocm.models.model import Model, is_mxr
from yolo_rocm.models.mxr_model import read_sidecar
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.models.onnx_model import OnnxModel
from yolo_rocm.models.spec import ModelSpec, Plan
from yolo_rocm.outputs.drawing_paths import check_image_suffix
from yolo_rocm.outputs.drawings import encode_image
from yolo_rocm.outputs.marks import Origin
from yolo_rocm.outputs.overwrite import Guard, fingerprint
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.runtime.predictor import Predictor, check_detection
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import ModelSettings
from yolo_rocm.system.files import sha256
from yolo_rocm.types import Array, Detections, Image, Source
from yolo_rocm.vision.boxes import area, iou, polygon_iou, upright_boxes
from yolo_rocm.vision.draw import draw
from yolo_rocm.vision.sample_image import sample_image

log = logging.getLogger(__name__)

_MOST_COMPARED = 300
_MAX_CANDIDATES = 3000
_SAME_OBJECT_IOU = 0.5

Images = Callable[[], Iterator[tuple[str, Image]]]
"""Named images, which can be read more than once."""

FIXES = {
    "rewrite": "Use --no-rewrite, and report this model.",
    "precision": "Use a wider --precision or, for int8, --calibrate images more like these.",
    "device": "Try --no-rewrite, another ROCm release or another --device, and report it.",
    "program": "Run `yolo-rocm verify` on the ONNX file to learn why, and compile it again.",
}

_BUILT_IN = "built-in.png"
_GREY, _RED, _BLUE = (200, 200, 200), (40, 40, 240), (240, 120, 0)


@dataclass(frozen=True)
class Tolerance:
    min_iou: float
    max_score_difference: float
    outlier_share: float
    """Rounding can tip a near tie between two classes or two anchors."""


_TOLERANCES = {
    "fp32": Tolerance(0.99, 0.005, 0),
    "fp16": Tolerance(0.9, 0.05, 0.05),
    "bf16": Tolerance(0.7, 0.2, 0.1),
    "int8": Tolerance(0.6, 0.5, 0.15),
}


class Prediction(NamedTuple):
    """One model's detections in one image."""

    reported: Detections
    candidates: Detections
    """Before NMS and with a lower threshold, so that a near miss of either is not a difference."""
    score_cutoff: float
    """`candidates` lacks any below this score, as when the graph keeps only its best."""


class Unmatched(NamedTuple):
    missed: Detections
    extra: Detections


@dataclass
class MatchCounts:
    """How two models' detections agree, summed over the images."""

    tolerance: Tolerance
    matched: int = 0
    missed: int = 0
    extra: int = 0
    inexact: int = 0
    """Matched, but past the tolerance."""
    worst_iou: float | None = None
    worst_score_difference: float | None = None
    nan: bool = False

    def add(self, ours: Prediction, reference: Prediction) -> Unmatched:
        is_missed, matched, inexact = self._match(reference.reported, ours)
        is_extra, _, inexact_of_ours = self._match(ours.reported, reference)
        self.matched += matched
        self.inexact += max(inexact, inexact_of_ours)
        self.missed += int(is_missed.sum())
        self.extra += int(is_extra.sum())
        return Unmatched(reference.reported[is_missed], ours.reported[is_extra])

    def problems(self) -> list[str]:
        found = ["its output holds NaN or infinity"] * self.nan
        allowed = self.tolerance.outlier_share * (self.matched + self.missed)
        if self.missed + self.extra + self.inexact > allowed:
            found.append(
                f"its detections differ ({self.missed} missed, {self.extra} extra, "
                f"{self.inexact} inexact)"
            )
        return found

    def _match(self, wanted: Detections, other: Prediction) -> tuple[Array, int, int]:
        """Returns a mask of the unmatched, and the counts of matched and of inexact."""
        offered, tolerance = other.candidates, self.tolerance
        overlaps = iou(_bounds(wanted)[:, None], _bounds(offered))
        gaps = np.abs(wanted.scores[:, None] - offered.scores)
        is_same = (overlaps >= _SAME_OBJECT_IOU) & (wanted.class_ids[:, None] == offered.class_ids)
        may_be_hidden = wanted.scores < other.score_cutoff + tolerance.max_score_difference
        may_be_hidden &= other.score_cutoff > 0
        # If its true match may be below the cutoff, do not pair a box with a neighbour.
        is_same &= ~may_be_hidden[:, None] | (overlaps >= tolerance.min_iou)
        is_matched, inexact = is_same.any(axis=1), 0
        for row in np.flatnonzero(is_matched).tolist():
            best = int(np.where(is_same[row], overlaps[row] - gaps[row], -np.inf).argmax())
            overlap = min(float(overlaps[row, best]), _shape_overlap(wanted[row], offered[best]))
            gap = float(gaps[row, best])
            self.worst_iou = min(1 if self.worst_iou is None else self.worst_iou, overlap)
            self.worst_score_difference = max(self.worst_score_difference or 0, gap)
            inexact += overlap < tolerance.min_iou or gap > tolerance.max_score_difference
        return ~is_matched & ~may_be_hidden, int(np.count_nonzero(is_matched)), inexact


Viewer = Callable[[str, Image, Prediction, Unmatched], None]


@dataclass(frozen=True)
class Verification:
    subject: str
    reference: str
    images: int
    tally: MatchCounts
    problems: list[str]


@dataclass(frozen=True)
class Verdict:
    verification: Verification
    blame: str | None
    """A key of FIXES, or None if it passed."""


def judge(
    subject: Model,
    source: Path,
    settings: DetectorSettings,
    images: Images,
    viewer: Viewer | None = None,
) -> Verdict:
    """`source` is the ONNX file behind `subject`."""
    file, spec = OnnxFile(source, subject.spec.family), subject.spec
    stored = file.info.precision
    custom = dict(vars(spec.normalisation))
    if file.info.input_dtype == "uint8":  # Such a graph scales its pixels itself.
        custom = {"channel_order": custom["channel_order"]}
    exact = ModelSettings(
        precision=stored,
        imgsz=spec.size,
        batch=subject.fixed_batch,
        rewrite=spec.tuned,
        verify=False,
        **custom,
    )
    on_cpu = OnnxModel(file, subject.labels, open_engine("cpu", conserve_cpu=True), exact)
    reference = _untouched(file, on_cpu, exact, settings) or on_cpu

    def differs(model: Model) -> bool:
        return bool(_compare(model, reference, on_cpu, images(), settings).problems)

    verification = _compare(subject, reference, on_cpu, images(), settings, viewer)
    if not verification.problems:
        return Verdict(verification, None)
    if is_mxr(subject.files[0]):
        return Verdict(verification, "program")
    if spec.tuned and differs(on_cpu):
        return Verdict(verification, "rewrite")
    if spec.precision == stored:
        return Verdict(verification, "device")
    log.info("Trying %s on the same device, to tell it from the precision.", stored)
    on_device = OnnxModel(file, subject.labels, subject.engine, exact)
    return Verdict(verification, "device" if differs(on_device) else "precision")


def source_of(model: Path, given: str | None) -> Path | None:
    """The ONNX file behind a model. None for a .mxr whose source cannot be found."""
    if not is_mxr(model):
        if given is not None:
            raise SettingError("--source is only for a .mxr.", "Drop it.")
        return model
    sidecar = read_sidecar(model)
    expected = sidecar and sidecar.source_sha256
    if given is not None:
        source = locate_model(given)
        if is_mxr(source):
            raise SettingError(f'--source "{source}" is compiled too.', "Give the ONNX file.")
        if expected and sha256(source) != expected:
            raise ModelError(f'"{model}" was not compiled from "{source}".', "Give that ONNX file.")
        return source
    # A file in another folder is accepted only if its hash matches.
    elsewhere = [*places_for(model.stem), *exports_called(model.stem)] if expected else []
    places = [model.with_suffix(".onnx"), *elsewhere]
    return next((p for p in places if os.path.isfile(p) and expected in (None, sha256(p))), None)


def image_sources(names: Sequence[str]) -> list[Source]:
    sources = list(expand(names))
    for source in sources:
        if source.error:
            raise source.error
        if source.kind != "image" or not source.is_file:
            raise InputError(f'"{source.name}" is not an image file.', "Give images or folders.")
    return sources


def read_all(sources: Sequence[Source], max_pixels: int) -> Iterator[tuple[str, Image]]:
    if not sources:
        yield _BUILT_IN, sample_image((640, 640))
    for source in sources:
        yield source.name, read_image(source.location, max_pixels)


class Differences:
    """Draws ours in grey, with the extra ones in blue and the missed ones in red."""

    def __init__(
        self,
        output: Path,
        names: Sequence[str],
        sources: Sequence[Source],
        inputs: list[Path],
        overwrite: bool,
    ) -> None:
        paths = OutputPaths(names, has_list=False, other_inputs=inputs)
        is_one_file = len(sources) <= 1 and output.suffix and not output.is_dir()
        places = {s.name: Path(f"{paths.relative_path(s)}.jpg") for s in sources}
        self._targets = {
            name: output if is_one_file else output / place
            for name, place in (places or {_BUILT_IN: Path(_BUILT_IN)}).items()
        }
        paths.protect([Path(source.location) for source in sources])
        self._guards = {
            source.name: Guard(Origin(fingerprint(source)), overwrite, len(sources) <= 1)
            for source in sources or [Source("image", _BUILT_IN)]
        }
        for name, target in self._targets.items():
            check_image_suffix(target)
            paths.check_not_input(target)
            self._guards[name].check(target)

    def draw(self, name: str, image: Image, seen: Prediction, unmatched: Unmatched) -> None:
        is_extra = (seen.reported.boxes[:, None] == unmatched.extra.boxes).all(axis=2).any(axis=1)
        for found, prefix, colour in (
            (seen.reported[~np.asarray(is_extra)], "", _GREY),
            (unmatched.extra, "extra: ", _BLUE),
            (unmatched.missed, "missed: ", _RED),
        ):
            names = tuple(prefix + label for label in found.names)
            image = draw(image, replace(found, names=names, masks=None), ink=colour)
        self._guards[name].write(self._targets[name], encode_image(self._targets[name], image))


def _untouched(
    file: OnnxFile, on_cpu: Model, exact: ModelSettings, settings: DetectorSettings
) -> Model | None:
    try:
        plain = replace(exact, rewrite=False, batch=None)
        model = OnnxModel(file, on_cpu.labels, on_cpu.engine, plain)
        check_detection(settings.detection, model)
    except ModelError as error:
        log.warning(
            "Comparing with the rewritten graph on the CPU, as the untouched one cannot run "
            "with these options. %s",
            error.message,
        )
        return None
    return model


def _compare(
    subject: Model,
    reference: Model,
    on_cpu: Model,
    images: Iterable[tuple[str, Image]],
    settings: DetectorSettings,
    viewer: Viewer | None = None,
) -> Verification:
    """Checks detections against `reference`, and raw tensors against the same graph `on_cpu`."""
    tolerance = _tolerance_for(subject.spec)
    tally, count = MatchCounts(tolerance), 0
    with ExitStack() as stack:
        ours, theirs = (_predictor(stack, model, settings) for model in (subject, reference))
        batch = len(ours.session.input)
        with closing(on_cpu.open(Plan(subject.spec.size, batch))) as session:
            found = problems(ours.session, session, subject.spec, subject.labels)
        for name, image in images:
            count += 1
            seen = _predict(ours, subject.spec, image, settings.detection, tolerance)
            expected = _predict(theirs, reference.spec, image, settings.detection, tolerance)
            if seen is None or expected is None:
                tally.nan = True
                continue
            unmatched = tally.add(seen, expected)
            if viewer:
                viewer(name, image, seen, unmatched)
    found = list(dict.fromkeys(tally.problems() + found))
    return Verification(subject.description, reference.description, count, tally, found)


def _tolerance_for(spec: ModelSpec) -> Tolerance:
    tolerance = _TOLERANCES.get(spec.precision, _TOLERANCES["fp16"])
    if spec.precision == "fp16" and not FAMILIES[spec.family].needs_nms:
        # Neighbouring anchors compete for an object, so rounding distances score between them.
        return replace(tolerance, max_score_difference=0.15)
    return tolerance


def _predictor(stack: ExitStack, model: Model, settings: DetectorSettings) -> Predictor:
    session = stack.enter_context(
        closing(model.open(Plan(model.spec.size, model.fixed_batch or 1)))
    )
    return Predictor(session, model.spec, model.labels, settings.model.letterbox)


def _predict(
    predictor: Predictor,
    spec: ModelSpec,
    image: Image,
    detection: DetectionSettings,
    tolerance: Tolerance,
) -> Prediction | None:
    """None if the output holds NaN."""
    placement = predictor.preprocess(image)
    outputs = predictor.session.run()
    if not all(np.isfinite(np.asarray(output, np.float32)).all() for output in outputs):
        return None
    threshold, family = detection.score_threshold, FAMILIES[spec.family]
    detection = replace(
        detection, max_detections=(most := detection.max_detections or _MOST_COMPARED)
    )
    lenient = replace(
        detection,
        score_threshold=max(threshold - tolerance.max_score_difference, threshold / 10),
        nms_threshold=1,
        max_detections=max(_MAX_CANDIDATES, most),
    )
    reported = predictor.postprocess(outputs, placement, detection)
    candidates = predictor.postprocess(outputs, placement, lenient)
    score_cutoff = candidates.scores[-1] if len(candidates) >= _MAX_CANDIDATES else 0
    if not (spec.tuned or family.layout.has_class_scores):
        rows = family.layout.read(RawOutputs(outputs, 0, 0, spec.size)).scores
        score_cutoff = max(spec.built_in_score, rows.min() if rows.size else 0)
        reported = _best_per_box(reported, family.classes_per_box)
    return Prediction(reported, candidates, float(score_cutoff))


def _best_per_box(found: Detections, count: int) -> Detections:
    """The tuned path keeps only so many classes for each box, by design."""
    is_same_box = (_bounds(found)[:, None] == _bounds(found)).all(axis=2)
    return found[np.tril(is_same_box).sum(axis=1) <= count]


def _bounds(found: Detections) -> Array:
    """Upright boxes, unclipped if oriented: clipping can make different ones equal."""
    return found.boxes if found.polygons is None else upright_boxes(found.polygons)


def _shape_overlap(a: Detections, b: Detections) -> float:
    """How alike one detection's mask, keypoints or polygon is to another's, as an IoU would say."""
    box_area = max(float(area(a.boxes)[0]), 1)
    if a.masks is not None and b.masks is not None:
        return max(0, 1 - int(np.count_nonzero(a.masks[0] ^ b.masks[0])) / box_area)
    if a.keypoints is not None and b.keypoints is not None:
        distances = (
            np.linalg.norm(a.keypoints[..., :2] - b.keypoints[..., :2], axis=-1) / box_area**0.5
        )
        score_gaps = np.abs(a.keypoints[..., 2] - b.keypoints[..., 2])
        return max(0, 1 - float((distances * a.keypoints[..., 2] + score_gaps).mean()))
    if a.polygons is not None and b.polygons is not None:
        return float(polygon_iou(a.polygons, b.polygons)[0])
    return 1
