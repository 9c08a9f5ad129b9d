"""An ONNX file, and the cached graphs that are made from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from yolo_rocm.engines.session import Graph
from yolo_rocm.engines.verdicts import source_digest
from yolo_rocm.errors import ModelError, reason
from yolo_rocm.models.calibration import Quantisation, rewrite_in_int8
from yolo_rocm.models.info import ModelInfo
from yolo_rocm.models.spec import ModelSpec
from yolo_rocm.system import cache
from yolo_rocm.system.files import sha256
from yolo_rocm.types import Groups
from yolo_rocm.vision.yuv import nv12_slot_shape

_GRAPH = "graph.onnx"


class OnnxSource:
    """The file and its weights, whatever kind of model they are."""

    def __init__(self, path: Path, family: str | None = None) -> None:
        self.path = path
        self._family = family
        self.digest = sha256(path)
        with cache.entry(self.key("weight files"), self._list_weight_files) as entry:
            self.files = [path, *(path.parent / name for name in entry.facts["names"])]
        self.digest += "".join(map(self._weights_digest, self.files[1:]))

    def key(self, what: object) -> cache.Facts:
        return {"model": self.digest, "code": code_digest(), "as": self._family, "what": what}

    def _list_weight_files(self, _: Path) -> cache.Facts:
        from yolo_rocm.models.graph.builder import weight_files

        return {"names": weight_files(self.path)}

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


class OnnxFile(OnnxSource):
    """A detector's."""

    def __init__(self, path: Path, family: str | None = None) -> None:
        super().__init__(path, family)
        with cache.entry(self.key("info"), self._examine) as entry:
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
        key = self.key(recipe_key if spec.tuned else f"plain {spec.precision}")
        key |= {"for a GPU": for_gpu, "takes NV12": takes_nv12}
        with cache.entry(key, build) as entry:
            path, digest = entry.folder / _GRAPH, entry.sha256[_GRAPH]
            yield Graph(path, digest, entry.facts["input_name"], shape, spec.precision, varies)

    @contextmanager
    def parts(
        self, spec: ModelSpec, batch: int, groups: Groups | None, int8: Quantisation | None = None
    ) -> Iterator[cache.Entry]:
        """The files of the tuned graph once it is split, if it can be. They are locked as it is."""

        def build(folder: Path) -> cache.Facts:
            from yolo_rocm.models.graph.builder import read_onnx
            from yolo_rocm.models.graph.rewrite import Recipe
            from yolo_rocm.models.graph.split import write_parts

            with self.graph(spec, batch, groups, int8) as graph:
                tuned = exact = read_onnx(graph.path)
            if int8:
                with self.graph(replace(spec, precision="fp32"), batch, groups) as graph:
                    exact = read_onnx(graph.path)
            recipe = Recipe(spec.size, batch, groups=groups)
            return write_parts(folder, tuned, exact, self.info, recipe)

        key = self.key(["parts", asdict(spec), batch, groups, int8 and int8.key])
        with cache.entry(key, build) as entry:
            yield entry

    def _examine(self, _: Path) -> cache.Facts:
        from yolo_rocm.models.graph.inspect import examine

        return asdict(examine(self.path, self._family))


def code_digest() -> str:
    """Part of every cache key, so that graphs made by other code are not reused.

    Rewriting again takes seconds. Compiles are keyed on the resulting graph, so they stay valid.
    """
    # vision/ draws the sample image and letterboxes the calibration images.
    return source_digest("models", "vision")
