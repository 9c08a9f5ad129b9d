"""Compares a model with the untouched graph on the CPU, and finds the cause of a difference."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolo_rocm.checks.matching import (
    Prediction,
    Tally,
    Tolerance,
    Unmatched,
    bounds,
    tolerance_for,
)
from yolo_rocm.engines.devices import open_engine
from yolo_rocm.errors import InputError, ModelError, SettingError
from yolo_rocm.inputs.images import read_image
from yolo_rocm.inputs.sources import expand
from yolo_rocm.models.agreement import problems
from yolo_rocm.models.families import FAMILIES
from yolo_rocm.models.layouts import Sample
from yolo_rocm.models.locate import locate_model, places_for
from yolo_rocm.models.model import Model, is_mxr
from yolo_rocm.models.mxr_model import read_sidecar
from yolo_rocm.models.onnx_model import OnnxFile, OnnxModel
from yolo_rocm.options import Options
from yolo_rocm.outputs.drawings import check_image_suffix, encode_image
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.predictor import Predictor, check_thresholds
from yolo_rocm.storage import sha256, write_file
from yolo_rocm.types import Detections, Image, Plan, Source
from yolo_rocm.vision.draw import draw
from yolo_rocm.vision.sample_image import sample_image

log = logging.getLogger(__name__)

_MAX_CANDIDATES = 3000

Pictures = Callable[[], Iterator[tuple[str, Image]]]
"""Named images, which can be read more than once."""
Viewer = Callable[[str, Image, Prediction, Unmatched], None]

FIXES = {
    "rewrite": "Use --no-rewrite, and report this model.",
    "precision": "Use a wider --precision or, for int8, --calibrate images more like these.",
    "device": "Try --no-rewrite, another ROCm release or another --device, and report it.",
    "program": "Run `yolo-rocm verify` on the ONNX file to learn why, and compile it again.",
}

BUILT_IN = "built-in.png"
_GREY, _RED, _BLUE = (200, 200, 200), (40, 40, 240), (240, 120, 0)


@dataclass(frozen=True)
class Comparison:
    subject: str
    reference: str
    images: int
    tally: Tally
    problems: list[str]


def compare(
    subject: Model,
    reference: Model,
    twin: Model,
    pictures: Iterable[tuple[str, Image]],
    options: Options,
    viewer: Viewer | None = None,
) -> Comparison:
    """`twin` is on the CPU and takes the same path as `subject`, so that its tensors line up."""
    tolerance = tolerance_for(subject.spec)
    tally, count = Tally(tolerance), 0
    with ExitStack() as stack:
        ours, theirs = (
            _Recorder(stack, model, options, tolerance) for model in (subject, reference)
        )
        batch = len(ours.session.input)
        with closing(twin.open(Plan(subject.spec.size, batch))) as session:
            found = problems(ours.session, session, subject.spec, subject.labels)
        for name, image in pictures:
            count += 1
            seen, expected = ours.predict(image), theirs.predict(image)
            if seen is None or expected is None:
                tally.nan = True
                continue
            unmatched = tally.add(seen, expected)
            if viewer:
                viewer(name, image, seen, unmatched)
    found = list(dict.fromkeys(tally.problems() + found))
    return Comparison(subject.description, reference.description, count, tally, found)


class _Recorder:
    def __init__(
        self, stack: ExitStack, model: Model, options: Options, tolerance: Tolerance
    ) -> None:
        self._model = model
        plan = Plan(model.spec.size, model.fixed_batch or 1)
        self.session = stack.enter_context(closing(model.open(plan)))
        threshold = options.score_threshold
        self._strict = options
        self._lenient = replace(
            options,
            score_threshold=max(threshold - tolerance.max_score_difference, threshold / 10),
            nms_threshold=1,
            max_detections=max(_MAX_CANDIDATES, options.max_detections),
        )
        self._predictor = Predictor(self.session, model.spec, model.labels, options.letterbox)

    def predict(self, image: Image) -> Prediction | None:
        """None if the output holds NaN."""
        placement = self._predictor.preprocess(image)
        outputs = self.session.run()
        if not all(np.isfinite(np.asarray(output, np.float32)).all() for output in outputs):
            return None
        family, spec = FAMILIES[self._model.spec.family], self._model.spec
        reported, candidates = (
            self._predictor.postprocess(outputs, placement, options)
            for options in (self._strict, self._lenient)
        )
        blind_below = candidates.scores[-1] if len(candidates) >= _MAX_CANDIDATES else 0
        if not (spec.tuned or family.layout.has_class_scores):
            rows = family.layout.read(Sample(outputs, 0, 0, spec.size)).scores
            blind_below = max(spec.built_in_score, rows.min() if rows.size else 0)
            reported = _best_per_box(reported, family.classes_per_box)
        return Prediction(reported, candidates, float(blind_below))


def _best_per_box(found: Detections, count: int) -> Detections:
    """The tuned path keeps only so many classes for each box, by design."""
    is_same_box = (bounds(found)[:, None] == bounds(found)).all(axis=2)
    return found[np.tril(is_same_box).sum(axis=1) <= count]


@dataclass(frozen=True)
class Verdict:
    comparison: Comparison
    blame: str | None
    """A key of FIXES, or None if it passed."""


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
    # Only a hash can vouch for a file of the same name that is kept elsewhere.
    places = [model.with_suffix(".onnx"), *(places_for(model.stem) if expected else ())]
    return next((p for p in places if os.path.isfile(p) and expected in (None, sha256(p))), None)


def judge(
    subject: Model,
    source: Path,
    running: Options,
    pictures: Pictures,
    viewer: Viewer | None = None,
) -> Verdict:
    trial = _Trial(OnnxFile(source, subject.spec.family), subject, running, pictures)
    comparison = trial.run(subject, viewer)
    if not comparison.problems:
        return Verdict(comparison, None)
    return Verdict(comparison, "program" if is_mxr(subject.files[0]) else trial.blame())


class _Trial:
    def __init__(
        self, file: OnnxFile, subject: Model, running: Options, pictures: Pictures
    ) -> None:
        self._file, self._subject, self._running, self._pictures = file, subject, running, pictures
        spec, self._exact = subject.spec, file.info.precision
        own = vars(file.info.family.normalisation)
        custom = {
            key: value for key, value in vars(spec.normalisation).items() if value != own[key]
        }
        self._options = Options(
            precision=self._exact,
            imgsz=spec.size,
            batch=subject.fixed_batch,
            rewrite=spec.tuned,
            verify=False,
            **custom,
        )
        self._cpu = open_engine("cpu", conserve_cpu=True)
        self._twin = OnnxModel(file, subject.labels, self._cpu, self._options)
        self._reference = self._untouched() or self._twin

    def run(self, model: Model, viewer: Viewer | None = None) -> Comparison:
        return compare(model, self._reference, self._twin, self._pictures(), self._running, viewer)

    def blame(self) -> str:
        """Takes away one suspect at a time."""
        subject = self._subject
        if subject.spec.tuned and self.run(self._twin).problems:
            return "rewrite"
        if subject.spec.precision == self._exact:
            return "device"
        log.info("Trying %s on the same device, to tell it from the precision.", self._exact)
        exact = OnnxModel(self._file, subject.labels, subject.engine, self._options)
        return "device" if self.run(exact).problems else "precision"

    def _untouched(self) -> Model | None:
        options = replace(self._options, rewrite=False, batch=None)
        try:
            model = OnnxModel(self._file, self._subject.labels, self._cpu, options)
            check_thresholds(self._running, model.spec)
        except ModelError as error:
            log.warning(
                "Comparing with the rewritten graph on the CPU, as the untouched one cannot run "
                "with these options. %s",
                error.message,
            )
            return None
        return model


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
        yield BUILT_IN, sample_image((640, 640))
    for source in sources:
        yield source.name, read_image(source.location, max_pixels)


class Differences:
    """Draws ours in grey, with the extra ones in blue and the missed ones in red."""

    def __init__(
        self, output: Path, names: Sequence[str], sources: Sequence[Source], inputs: list[Path]
    ) -> None:
        paths = OutputPaths(names, has_list=False, other_inputs=inputs)
        is_one_file = len(sources) <= 1 and output.suffix and not output.is_dir()
        places = {s.name: Path(f"{paths.relative_path(s)}.jpg") for s in sources}
        self._targets = {
            name: output if is_one_file else output / place
            for name, place in (places or {BUILT_IN: Path(BUILT_IN)}).items()
        }
        paths.protect([Path(source.location) for source in sources])
        for target in self._targets.values():
            check_image_suffix(target)
            paths.check_not_input(target)

    def draw(self, name: str, image: Image, seen: Prediction, unmatched: Unmatched) -> None:
        is_extra = (seen.reported.boxes[:, None] == unmatched.extra.boxes).all(axis=2).any(axis=1)
        for found, prefix, colour in (
            (seen.reported[~np.asarray(is_extra)], "", _GREY),
            (unmatched.extra, "extra: ", _BLUE),
            (unmatched.missed, "missed: ", _RED),
        ):
            image = draw(image, _renamed(found, prefix), ink=colour)
        write_file(self._targets[name], encode_image(self._targets[name], image))


def _renamed(found: Detections, prefix: str) -> Detections:
    return replace(found, names=tuple(prefix + name for name in found.names), masks=None)
