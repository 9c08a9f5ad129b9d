"""A model that gives a whole picture one label: a classifier, or a CTC recogniser of text."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.engines.session import Engine, Graph, Session
from yolo_rocm.errors import DeviceError, ModelError, reason
from yolo_rocm.models.classifier_configs import Config, Transform, read_config
from yolo_rocm.models.families import Metadata
from yolo_rocm.models.label_files import MAX_MEGABYTES, read_labels
from yolo_rocm.models.model import Model
from yolo_rocm.models.onnx_file import OnnxSource
from yolo_rocm.models.spec import LABELLING, LINE_SIZE, RECOGNISER, ModelSpec, Plan
from yolo_rocm.settings.model import ModelSettings, format_size
from yolo_rocm.system import cache
from yolo_rocm.system.text import read_text
from yolo_rocm.types import Array, Labels, Normalisation, Size
from yolo_rocm.vision.letterbox import fill_plain_input
from yolo_rocm.vision.sample_image import sample_image

log = logging.getLogger(__name__)

_PADDLE = Normalisation((0.5,) * 3, (0.5,) * 3, "bgr")
_GRAPH = "graph.onnx"
_LIMITS = {"fp32": 0.01, "fp16": 0.1, "bf16": 0.4, "int8": 0.4}
"""For the error in the log scores, as a share of their spread."""
_SMALLEST_SCORE = 1e-7


class ClassifierFile(OnnxSource):
    def __init__(self, path: Path, family: str | None) -> None:
        super().__init__(path, family)

        def examine(_: Path) -> cache.Facts:
            from yolo_rocm.models.graph import labelling

            return labelling.examine(path, family)

        with cache.entry(self.key("labelling"), examine) as entry:
            self.facts = entry.facts

    @classmethod
    def of(cls, path: Path, family: str | None = None) -> Self | None:
        """None for a detector."""
        file = cls(path, family) if family in (None, *LABELLING) else None
        return file if file and file.facts else None

    @property
    def needs_config(self) -> bool:
        """Ultralytics states its input in the file, and a recogniser has no config."""
        task = Metadata(self.facts["metadata"]).task
        return self.facts["family"] != RECOGNISER and task != "classify"

    @contextmanager
    def graph(self, size: Size, batch: int, precision: str, to_run: bool) -> Iterator[Graph]:
        """The check has a copy of its own, as the one `to_run` is locked meanwhile."""
        is_converted = self.facts["precision"] == "fp32" and precision != "fp32"

        def build(folder: Path) -> cache.Facts:
            from yolo_rocm.models.graph.labelling import prepare

            half = precision if is_converted else None
            (folder / _GRAPH).write_bytes(prepare(self.path, half, self.facts["steps_first"]))
            return {}

        shape = (batch, *size, 3) if self.facts["channels_last"] else (batch, 3, *size)
        with cache.entry(self.key(["labelling", precision, to_run]), build) as entry:
            path, digest = entry.folder / _GRAPH, entry.sha256[_GRAPH]
            yield Graph(path, digest, self.facts["input_name"], shape, precision)


class Classifier(Model):
    """For a recogniser, `labels` has a name for each character, and "" for CTC's blank."""

    def __init__(self, file: ClassifierFile, engine: Engine, settings: ModelSettings) -> None:
        self._file, facts, metadata = file, file.facts, Metadata(file.facts["metadata"])
        config = _own_config(file, metadata)
        self.transform = _transform(file, config.transform, settings)
        self._has_independent_classes = config.has_independent_classes or facts["class_count"] == 1
        precision = facts["precision"]
        if precision == "fp32":
            precision = settings.precision or engine.default_precision
            if precision not in engine.precisions or precision == "int8":
                hint = "Use --precision fp32."
                raise ModelError(f"It cannot run in {precision} on {engine.description}.", hint)
        size, normalisation = self.transform.size, self.transform.normalisation
        assert size is not None
        assert normalisation is not None
        spec = ModelSpec(facts["family"], size, precision, False, normalisation, letterbox="center")
        labels = _labels(file, config.names, settings.labels)
        batch = facts["batch"] or engine.bulk_batch
        files = [*file.files, *config.files]
        digest = f"{file.digest} {self.transform[1:3]}"
        super().__init__(files, digest, engine, spec, labels, False, batch, settings)

    def open(self, plan: Plan) -> Session:
        precision = self.spec.precision
        written = "fp32" if precision == self.engine.default_precision == "bf16" else precision
        is_reference = self.engine.device == "cpu" and precision == self._file.facts["precision"]
        is_checked = self.settings.verify and not is_reference
        with self._file.graph(plan.size, plan.batch, written, True) as graph:
            ready = replace(
                graph,
                precision=precision,
                check=partial(self._check, plan) if is_checked else None,
                check_key=self._file.key(repr(self.spec)),
                retries_failures=self.settings.device != "auto",
            )
            return self.engine.open(ready, plan.threads)

    def scores(self, output: Array) -> Array:
        """[pictures, steps, classes] of probabilities. A classifier has one step."""
        values = np.asarray(output, np.float32).reshape(len(output), -1, len(self.labels.names))
        if not self._file.facts["gives_logits"]:
            return values
        if self._has_independent_classes:
            return np.asarray((1 + np.tanh(values / 2)) / 2)
        powers = np.exp(values - values.max(axis=2, keepdims=True))
        return np.asarray(powers / powers.sum(axis=2, keepdims=True))

    def _check(self, plan: Plan, session: Session) -> None:
        """Compares every class's score with the CPU's, as the best alone shows few faults."""
        stored = self._file.facts["precision"]
        with self._file.graph(plan.size, plan.batch, stored, False) as graph:
            reference = open_on_cpu(graph.path, graph.input_shape)
        logs = []
        for side in (session, reference):
            for number, slot in enumerate(side.input):
                fill_plain_input(slot, sample_image(plan.size, number), self.spec.normalisation)
            logs.append(np.log(np.maximum(self.scores(side.run()[0]), _SMALLEST_SCORE)))
        ours, theirs = logs
        # A recogniser gives nearly all classes no score at all, and those would hide any error.
        counts = np.maximum(ours, theirs) > np.log(_SMALLEST_SCORE) + 1
        spread = max(float(theirs[counts].std()) if counts.any() else 0, 1)
        errors = np.sqrt(((ours - theirs) ** 2 * counts).sum((1, 2)) / counts.sum((1, 2)).clip(1))
        error, limit = float(errors.max()) / spread, _LIMITS[self.spec.precision]
        if not error <= limit:
            fix = "Try --device cpu." if self.spec.precision == stored else "Try --precision fp32."
            raise DeviceError(
                f"On {self.engine.device} in {self.spec.precision} it gives wrong results: its "
                f"scores are off by {error:.3g} (limit {limit:g}).",
                f"{fix} --no-verify uses it anyway.",
            )


def _own_config(file: ClassifierFile, metadata: Metadata) -> Config:
    """What the file's maker states or is known to use."""
    if file.facts["family"] == RECOGNISER:
        is_paddle = "character" in metadata.text or file.facts["is_paddle"]
        return Config(Transform(LINE_SIZE, normalisation=_PADDLE if is_paddle else None))
    if not file.needs_config:
        transform = Transform(metadata.pair("imgsz"), normalisation=Normalisation())
        return Config(transform, metadata.names)
    config = read_config(file.path, file.facts["class_count"])
    return config._replace(names=metadata.names or config.names)


def _transform(file: ClassifierFile, own: Transform, settings: ModelSettings) -> Transform:
    fixed, takes_bytes = file.facts["size"], file.facts["takes_bytes"]
    wanted = settings.size or own.size or (0, 0)
    size = fixed[0] or wanted[0], fixed[1] or wanted[1]
    if settings.size not in (None, size):
        raise ModelError(f"It cannot run at {format_size(wanted)}.", "Drop --imgsz.")
    normalisation = Normalisation() if takes_bytes else own.normalisation
    if normalisation is None and not (settings.mean and settings.std):
        raise ModelError(
            "Nothing says how its pixels are scaled, and a guess would give wrong labels.",
            "Put the config.json of timm, or the preprocessor_config.json of transformers, beside "
            "it. Or give what it was trained with, which for most is "
            "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225.",
        )
    if not all(size):
        raise ModelError("Nothing says what size of picture it takes.", "Give --imgsz 224.")
    resized = own.resized
    if own.size and own.size != size and resized:  # The same share is cropped at any size.
        scale = size[0] / own.size[0]
        sides = np.multiply(resized, (scale, size[1] / own.size[1])).astype(int).tolist()
        resized = sides[0] if isinstance(resized, int) else (sides[0], sides[1])
    normalisation = settings.normalisation(normalisation or Normalisation(), takes_bytes)
    return own._replace(size=size, resized=resized, normalisation=normalisation)


def _labels(
    file: ClassifierFile, own: tuple[str, ...] | None, given: Path | tuple[str, ...] | None
) -> Labels:
    count, origin = file.facts["class_count"], "the names given" if given else Labels.origin
    if file.facts["family"] == RECOGNISER:
        return Labels(_characters(file, given), origin=origin)
    names = read_labels(given) if isinstance(given, Path) else given or own
    if names is None:
        return Labels(tuple(map(str, range(count))), origin="numbers for names")
    if len(names) != count:
        hint = "Give --labels with one name for each class, in the model's order."
        raise ModelError(f"It has {count} classes, and there are {len(names)} names.", hint)
    return Labels(names, origin=origin)


def _characters(file: ClassifierFile, given: Path | tuple[str, ...] | None) -> tuple[str, ...]:
    """A dictionary leaves out the blank, and PP-OCR's also the space that ends its classes."""
    count, hint = file.facts["class_count"], "Give --labels with its characters, one to a line."
    text = file.facts["metadata"].get("character", "")
    try:
        text = read_text(given, MAX_MEGABYTES) if isinstance(given, Path) else text
    except (OSError, ValueError) as error:
        raise ModelError(f'Cannot read "{given}": {reason(error)}.', hint) from error
    lines = (line.strip(" \t") or " " for line in text.split("\n") if line)
    characters = [*(given if isinstance(given, tuple) else lines)]
    if characters[count - 1 :] == [" "]:  # A stray line of spaces ends the file.
        characters.pop()
    characters += [" "] * (len(characters) == count - 2)
    if len(characters) != count - 1:
        raise ModelError(f"It reads {count - 1} characters, and {len(characters)} are known.", hint)
    return (*characters, "") if file.facts["blank"] == count - 1 else ("", *characters)
