"""An ONNX file, the cached graphs that are made from it, and how they run on an engine."""

import functools
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.engines.session import Engine, Graph, Session
from yolo_rocm.engines.verdicts import source_digest
from yolo_rocm.errors import DeviceError, ModelError, SettingError, caused_by, reason
from yolo_rocm.models.agreement import problems
from yolo_rocm.models.calibration import Quantisation, choose_quantisation, rewrite_in_int8
from yolo_rocm.models.decode import check_groups
from yolo_rocm.models.info import ModelInfo
from yolo_rocm.models.model import Model
from yolo_rocm.models.spec import ModelSpec, Plan
from yolo_rocm.settings.model import ModelSettings, format_size
from yolo_rocm.system import cache
from yolo_rocm.system.files import sha256
from yolo_rocm.system.progress import slow_step
from yolo_rocm.types import STRIDE, Groups, Labels, Normalisation
from yolo_rocm.vision.yuv import nv12_slot_shape

log = logging.getLogger(__name__)

_GRAPH = "graph.onnx"
_GIVE_SCALE = (
    "Give --mean, --std and --channel-order as it was trained. "
    "For RGB from 0 to 1, that is --mean 0 --std 1 --channel-order rgb."
)


class OnnxFile:
    def __init__(self, path: Path, family: str | None = None) -> None:
        self.path = path
        self._family = family
        self.digest = sha256(path)
        with cache.entry(self._key("weight files"), self._list_weight_files) as entry:
            self.files = [path, *(path.parent / name for name in entry.facts["names"])]
        self.digest += "".join(map(self._weights_digest, self.files[1:]))
        with cache.entry(self._key("info"), self._examine) as entry:
            self.info = ModelInfo.from_json(entry.facts)

    @contextmanager
    def graph(
        self,
        spec: ModelSpec,
        batch: int,
        groups: Groups | None,
        int8: Quantisation | None = None,
        for_gpu: bool = False,
        takes_nv12: bool = False,
    ) -> Iterator[Graph]:
        """The cached graph for `spec`, locked during the block. A tuned one sums `groups`.

        A GPU has its own copy, so that the CPU can run the model during a long compile.
        """
        info = self.info
        is_converted = info.precision == "fp32" and spec.precision in ("fp16", "bf16")
        half = spec.precision if is_converted else None
        shape = (batch, *spec.size, 3) if spec.tuned else info.plain_shape(spec.size, batch)
        shape = (batch, *nv12_slot_shape(spec.size)) if takes_nv12 else shape
        varies = info.has_varying_shapes and not spec.tuned
        if not (spec.tuned or half or info.needs_copy):
            yield Graph(self.path, self.digest, info.input_name, shape, spec.precision, varies)
            return

        def build(folder: Path) -> cache.Facts:
            from yolo_rocm.models.graph.adapt import adapt
            from yolo_rocm.models.graph.builder import read_onnx
            from yolo_rocm.models.graph.precision import convert_to_half
            from yolo_rocm.models.graph.rewrite import (
                Recipe,
                normalise_graph,
                pin_side_inputs,
                rewrite,
            )

            model = read_onnx(self.path)
            pin_side_inputs(model)
            adapt(model, info.adaptation)
            normalise_graph(model)
            if spec.tuned:
                recipe = Recipe(spec.size, batch, half, groups, spec.normalisation)
                recipe = replace(recipe, takes_nv12=takes_nv12)
                if int8:
                    model = rewrite_in_int8(model, info, recipe, int8)
                else:
                    model = rewrite(model, info, recipe)
            elif half:
                convert_to_half(model, half, decodes_boxes=True)
            (folder / _GRAPH).write_bytes(model.SerializeToString())
            return {"input_name": model.graph.input[0].name if spec.tuned else info.input_name}

        recipe_key = [asdict(spec), batch, groups, int8 and int8.key]
        key = self._key(recipe_key if spec.tuned else f"plain {spec.precision}")
        key |= {"for a GPU": for_gpu, "takes NV12": takes_nv12}
        with cache.entry(key, build) as entry:
            path, digest = entry.folder / _GRAPH, entry.sha256[_GRAPH]
            yield Graph(path, digest, entry.facts["input_name"], shape, spec.precision, varies)

    def _key(self, what: object) -> cache.Facts:
        return {"model": self.digest, "code": _code_digest(), "as": self._family, "what": what}

    def _list_weight_files(self, _: Path) -> cache.Facts:
        from yolo_rocm.models.graph.builder import weight_files

        return {"names": weight_files(self.path)}

    def _examine(self, _: Path) -> cache.Facts:
        from yolo_rocm.models.graph.inspect import examine

        return asdict(examine(self.path, self._family))

    def _weights_digest(self, path: Path) -> str:
        try:
            if not path.is_file():
                raise FileNotFoundError("there is no such file")
            return sha256(path)
        except OSError as error:
            raise ModelError(
                f'Cannot read "{path}", which holds the weights of "{self.path}": {reason(error)}.',
                "Keep the two files together.",
            ) from error


def _code_digest() -> str:
    """Part of every cache key, so that graphs made by other code are not reused.

    Rewriting again takes seconds. Compiles are keyed on the resulting graph, so they stay valid.
    """
    # vision/ draws the sample image and letterboxes the calibration images.
    return source_digest("models", "vision")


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
        any_size, any_batch = _check_size_and_batch(file, settings, tuned)
        with caused_by("precision"):
            precision = _choose_precision(file, engine, settings, tuned)
        spec = replace(
            info.spec(tuned),
            size=settings.size or info.size,
            precision=precision,
            normalisation=_choose_normalisation(file, settings),
        )
        check_groups(spec, labels)
        with caused_by("calibrate"):
            self._int8 = choose_quantisation(settings, engine)
        is_square = spec.size[0] == spec.size[1]
        resizable = any_size and is_square and not settings.is_exact and info.stride == STRIDE
        digest = file.digest + (self._int8.samples.digest if self._int8 else "")
        batch = settings.batch if any_batch else info.input_shape[0]
        super().__init__(file.files, digest, engine, spec, labels, resizable, batch, settings)

    @contextmanager
    def graph(self, plan: Plan) -> Iterator[Graph]:
        spec, stored = replace(self.spec, size=plan.size), self._file.info.precision
        is_left_to_engine = spec.precision == self.engine.default_precision == "bf16"
        written = replace(spec, precision="fp32") if is_left_to_engine else spec
        is_reference = self.engine.device == "cpu" and spec.precision == stored
        groups, is_gpu = self.labels.groups, self.engine.is_gpu
        source = self._file.graph(written, plan.batch, groups, self._int8, is_gpu, plan.takes_nv12)
        with source as graph:
            check = functools.partial(self._check, plan, graph)
            yield replace(
                graph,
                precision=spec.precision,
                tune=self.settings.tune,
                check=check if self.settings.verify and not is_reference else None,
                check_key=[self._file.digest, asdict(spec), _code_digest()],
            )

    def open(self, plan: Plan) -> Session:
        with self.graph(plan) as graph:
            retries = self.settings.device != "auto"
            return self.engine.open(replace(graph, retries_failures=retries), plan.threads)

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

    def _check(self, plan: Plan, graph: Graph, session: Session) -> None:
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
) -> tuple[bool, bool]:
    """Checks --imgsz and --batch. Returns whether the size, and the batch, are free to vary."""
    info = file.info
    any_size, any_batch = info.dynamic_size, info.dynamic_batch
    if tuned and info.head is not None:
        any_size = any_batch = not info.resize_obstacle
    # Dynamic quantisation shares its ranges across a batch, which moves boxes.
    any_batch &= info.precision != "int8"
    cause = info.resize_obstacle if settings.rewrite else "--no-rewrite leaves it untouched"
    if info.head is None and info.precision != "int8":
        cause = "it was exported that way, or takes a second input"

    size, own_batch = settings.size or info.size, info.input_shape[0]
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
    return any_size, any_batch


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
