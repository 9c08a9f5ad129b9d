"""How an ONNX file runs on an engine: at what size and precision, and after what check."""

import functools
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace

from yolo_rocm.engines.onnxruntime import as_function, open_on_cpu
from yolo_rocm.engines.session import Engine, Graph, Session
from yolo_rocm.errors import DeviceError, ModelError, SettingError, caused_by
from yolo_rocm.models import sparse
from yolo_rocm.models.agreement import problems
from yolo_rocm.models.calibration import choose_quantisation
from yolo_rocm.models.decode import check_groups
from yolo_rocm.models.model import Model
from yolo_rocm.models.onnx_file import OnnxFile, code_digest
from yolo_rocm.models.spec import ModelSpec, Plan
from yolo_rocm.settings.model import ModelSettings, format_size
from yolo_rocm.system import cache
from yolo_rocm.system.progress import slow_step
from yolo_rocm.types import STRIDE, Labels, Normalisation, Size

log = logging.getLogger(__name__)

_GIVE_SCALE = (
    "Give --mean, --std and --channel-order as it was trained. "
    "For RGB from 0 to 1, that is --mean 0 --std 1 --channel-order rgb."
)


class OnnxModel(Model):
    def __init__(self, file: OnnxFile, labels: Labels, engine: Engine, settings: ModelSettings):
        self._file, info = file, file.info
        self._has_checked = False
        if info.likelier_family:
            log.warning(
                "Running as %s, as --family says, but this model looks like %s.",
                info.family_name,
                info.likelier_family,
            )
        if findings := info.adaptation.findings:
            log.info("This model %s.", ", and ".join(findings))
        if settings.rewrite and info.rewrite_obstacle:
            log.warning("Using the slower plain path, because %s.", info.rewrite_obstacle)
        tuned = settings.rewrite and not info.rewrite_obstacle
        size, any_size, any_batch = _check_size_and_batch(file, settings, tuned)
        with caused_by("precision"):
            precision = _choose_precision(file, engine, settings, tuned)
        spec = replace(
            info.spec(tuned),
            size=size,
            precision=precision,
            normalisation=_choose_normalisation(file, settings),
        )
        check_groups(spec, labels)
        with caused_by("calibrate"):
            self._int8 = choose_quantisation(settings, engine)
        is_square = spec.size[0] == spec.size[1]
        resizable = any_size and is_square and not settings.is_exact and info.stride == STRIDE
        digest = file.digest + (self._int8.samples.digest if self._int8 else "")
        batch = engine.bulk_batch if settings.takes_crops else settings.batch
        batch = batch if any_batch else info.input_shape[0]
        resizable &= not settings.takes_crops
        super().__init__(file.files, digest, engine, spec, labels, resizable, batch, settings)

    @contextmanager
    def graph(self, plan: Plan) -> Iterator[Graph]:
        groups, is_gpu = self.labels.groups, self.engine.is_gpu
        written = self._as_written(plan)
        source = self._file.graph(written, plan.batch, groups, self._int8, is_gpu, plan.takes_nv12)
        with source as graph:
            yield self._ready(graph, plan, functools.partial(self._check, plan, graph))

    def open(self, plan: Plan) -> Session:
        if self._gains_by_splitting(plan):
            written = self._as_written(plan)
            with self._file.parts(written, plan.batch, self.labels.groups, self._int8) as parts:
                if parts.facts:
                    return self._open_parts(parts, plan)
        with self.graph(plan) as graph:
            return self.engine.open(graph, plan.threads)

    def _as_written(self, plan: Plan) -> ModelSpec:
        spec = replace(self.spec, size=plan.size)
        is_left_to_engine = spec.precision == self.engine.default_precision == "bf16"
        return replace(spec, precision="fp32") if is_left_to_engine else spec

    def _ready(self, graph: Graph, plan: Plan, check: Callable[[Session], None]) -> Graph:
        """With all that the engine is to know about it."""
        spec = replace(self.spec, size=plan.size)
        is_reference = self.engine.device == "cpu" and spec.precision == self._file.info.precision
        return replace(
            graph,
            precision=spec.precision,
            tune=self.settings.tune,
            check=check if self.settings.verify and not is_reference else None,
            check_key=[self._file.digest, asdict(spec), code_digest()],
            retries_failures=self.settings.device != "auto",
        )

    def _gains_by_splitting(self, plan: Plan) -> bool:
        """A GPU would lose more by sending its features to the host than it would save."""
        info = self._file.info
        return (
            self.engine.device in ("cpu", "openvino")
            and self.spec.tuned
            and info.family.decoding == "distances"
            and info.precision == "fp32"
            and self._as_written(plan).precision in ("fp32", "int8")
            and math.prod(plan.size) >= sparse.FEWEST_PIXELS
            and not plan.is_dense
        )

    def _open_parts(self, parts: cache.Entry, plan: Plan) -> Session:
        def part(name: str) -> Graph:
            input_name, shape = parts.facts[name]
            path, digest = parts.folder / name, parts.sha256[name]
            return Graph(path, digest, input_name, tuple(shape), self.spec.precision)

        prototypes = None
        if sparse.PROTOTYPES in parts.facts:
            prototypes = self.engine.open(part(sparse.PROTOTYPES), plan.threads)
        joined = functools.partial(
            sparse.SparseSession,
            branches=as_function(parts.folder / sparse.BRANCHES),
            levels=parts.facts["levels"],
            prototypes=prototypes,
            prototype_features=parts.facts["prototype_features"],
        )
        trunk = self._ready(
            part(sparse.TRUNK), plan, lambda one: self._check(plan, None, joined(one))
        )
        return joined(self.engine.open(trunk, plan.threads))

    def problems(self, session: Session, plan: Plan, held: Graph | None = None) -> list[str]:
        """How a session's tensors differ from the CPU's in the file's own precision.

        `held` is the session's graph if the caller holds it, as it cannot be locked twice.
        """
        spec = replace(self.spec, size=plan.size)
        exact = replace(spec, precision=self._file.info.precision)
        source = self._file.graph(exact, plan.batch, self.labels.groups)
        # The reference for NV12 is given BGR, so that the graph's conversion is checked too.
        is_same = held and held.precision == exact.precision and not plan.takes_nv12
        with nullcontext(held) if held and is_same else source as graph:
            reference = open_on_cpu(graph.path, graph.input_shape)
        return problems(session, reference, spec, self.labels, graph.has_varying_shapes)

    def _check(self, plan: Plan, graph: Graph | None, session: Session) -> None:
        precision, stored = self.spec.precision, self._file.info.precision
        subject, reference = f"{self.engine.device} in {precision}", "the reference"
        if self.engine.compiles:
            subject, reference = "the compiled program", "the CPU"
        # Every input size is checked, and photos have several.
        is_first, self._has_checked = not self._has_checked, True
        with slow_step(f"Checking {subject} against {reference}") if is_first else nullcontext():
            found = self.problems(session, plan, graph)
        if not found:
            return
        culprit = "The compiled program" if self.engine.compiles else f"--device {subject}"
        fix = "Try --device cpu." if precision == stored else "Try --precision fp32."
        if self._int8:
            fix = "Try --precision fp32 without --calibrate, or calibrate on more varied images."
        raise DeviceError(
            f"{culprit} gives wrong results: {'; '.join(found)}.",
            f"{fix} `yolo-rocm verify` finds the cause. --no-verify uses it anyway.",
        )


def _check_size_and_batch(
    file: OnnxFile, settings: ModelSettings, tuned: bool
) -> tuple[Size, bool, bool]:
    """Checks --imgsz and --batch. Returns the size, and whether it and the batch may vary."""
    info = file.info
    any_size, any_batch = info.dynamic_size, info.dynamic_batch
    if tuned and info.head is not None:
        any_size = any_batch = not info.resize_obstacle
    # Dynamic quantisation shares its ranges across a batch, which moves boxes.
    any_batch &= info.precision != "int8"
    cause = info.resize_obstacle if settings.rewrite else "--no-rewrite leaves it untouched"
    if info.head is None and info.precision != "int8":
        cause = "it was exported that way, or takes a second input"

    for_crops = info.family.crop_size if settings.takes_crops and any_size else None
    size, own_batch = settings.size or for_crops or info.size, info.input_shape[0]
    if not any_size and settings.imgsz == max(info.size):
        size = info.size
    if size != info.size and not any_size:
        raise ModelError(
            f'"{file.path}" runs only at {format_size(info.size)}, '
            f"not {format_size(size)}, because {cause}.",
            "Drop --imgsz, or export the model at that size or with dynamic=True.",
            setting="imgsz",
        )
    if size != info.size and any(side % info.stride for side in size):
        raise ModelError(
            f'"{file.path}" cannot run at {format_size(size)}.',
            f"Give --imgsz in multiples of {info.stride}, its largest stride.",
            setting="imgsz",
        )
    if settings.batch not in (None, own_batch) and not any_batch:
        raise ModelError(
            f'"{file.path}" runs only at batch {own_batch}, because {cause}.',
            "Drop --batch.",
            setting="batch",
        )
    if min(size) < (least := info.family.min_reliable_side):
        log.warning("This model gives wrong boxes below --imgsz %d.", least)
    return size, any_size, any_batch


def _choose_normalisation(file: OnnxFile, settings: ModelSettings) -> Normalisation:
    info = file.info
    if settings.mean or settings.std:  # What is left out is the family's own, not a guess.
        return settings.normalisation(info.family.normalisation, info.input_dtype == "uint8")
    if info.unknown_input == "scale":
        other_family = f"Drop --family, as it looks like {info.likelier_family}."
        raise ModelError(
            f'"{file.path}" does not take pixels from 0 to 255 as {info.family_name} does, '
            "and its graph does not show what it takes.",
            other_family if info.likelier_family else _GIVE_SCALE,
        )
    if info.unknown_input and not settings.channel_order:
        raise ModelError(
            f'"{file.path}" takes pixels from 0 to 255, but its graph does not show their order.',
            "Give --channel-order rgb or bgr, as it was trained.",
        )
    if info.input_decision and not settings.channel_order:
        log.info(
            "Going by its first layers, this model takes %s. "
            "--mean, --std and --channel-order overrule that.",
            info.input_decision,
        )
    return settings.normalisation(info.normalisation)


def _choose_precision(file: OnnxFile, engine: Engine, settings: ModelSettings, tuned: bool) -> str:
    stored, wanted = file.info.precision, settings.precision
    if stored != "fp32":
        if wanted not in (None, stored) or settings.calibrate:
            raise ModelError(
                f'"{file.path}" holds {stored} weights, so it cannot be converted to {wanted}.',
                "Drop --precision and --calibrate, or use an fp32 export.",
            )
        return stored
    if wanted not in (None, *engine.precisions):
        raise ModelError(
            f"{engine.description} cannot run {wanted}.",
            f"Use --precision {' or '.join(engine.precisions)}, or another --device.",
        )
    if wanted == "int8" and settings.calibrate is None:
        raise SettingError(
            "int8 needs sample images to set its ranges.",
            "Add --calibrate with a folder of 100 or so images like those that it will see.",
        )
    if wanted == "int8" and not tuned:
        raise ModelError(
            "int8 needs the tuned path, which keeps box decoding in fp32.",
            "Drop --no-rewrite if you passed it, or use --precision fp16.",
        )
    return wanted or engine.default_precision
