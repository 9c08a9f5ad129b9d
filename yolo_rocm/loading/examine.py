"""Opens an ONNX file to learn what it is, and whether the rewrite is faithful to it.

Importing `onnx` is slow, so only a cache miss imports this module.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from yolo_rocm.backends.onnxruntime import open_on_cpu
from yolo_rocm.errors import ModelError, YoloRocmError, reason
from yolo_rocm.model.families import STRIDE, recognise
from yolo_rocm.model.graph import NotRewritableError
from yolo_rocm.model.info import ModelInfo, metadata_names, metadata_size
from yolo_rocm.model.mend import mend
from yolo_rocm.model.precision import stored_precision
from yolo_rocm.model.rewrite import Recipe, rewrite
from yolo_rocm.model.tensors import fill_plain_input, input_size
from yolo_rocm.types import Array, Image, Size


def read_onnx(path: Path, *, with_weights: bool = True) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if with_weights:
            _load_weights(model, path.parent)
        if not model.graph.node or not model.opset_import:
            raise ValueError("it holds no graph")
    except Exception as error:  # From protobuf, onnx's checker or the file system.
        raise ModelError(
            f'"{path}" is not an ONNX model, or is cut short: {reason(error)}.',
            "Export or download it again.",
        ) from error
    return model


def _load_weights(model: onnx.ModelProto, folder: Path) -> None:
    """onnx refuses a weights file that is a link, as each file in a Hugging Face cache is."""
    for tensor in filter(uses_external_data, model.graph.initializer):
        location = next(entry for entry in tensor.external_data if entry.key == "location")
        weights = folder / location.value
        if weights.is_symlink() and location.value == weights.name:
            location.value = weights.resolve().name
            load_external_data_for_tensor(tensor, str(weights.resolve().parent))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    onnx.load_external_data_for_model(model, str(folder))


def weight_files(path: Path) -> list[str]:
    """The files beside the model that hold its weights."""
    tensors = filter(uses_external_data, read_onnx(path, with_weights=False).graph.initializer)
    return sorted({e.value for t in tensors for e in t.external_data if e.key == "location"})


def examine(path: Path) -> ModelInfo:
    model = read_onnx(path)
    original = model.SerializeToString()
    needs_copy = mend(model) or bool(weight_files(path))
    info = _describe(original, model, needs_copy)
    rewrite_obstacle = _obstacle(original, model, info, Recipe(info.size, info.input_shape[0]))
    if rewrite_obstacle or info.dynamic:
        return replace(info, rewrite_obstacle=rewrite_obstacle, resize_obstacle=rewrite_obstacle)
    another_shape = Recipe((2 * STRIDE, 4 * STRIDE), batch=info.input_shape[0] + 1)
    return replace(info, resize_obstacle=_obstacle(None, model, info, another_shape))


def _describe(original: bytes, model: onnx.ModelProto, needs_copy: bool) -> ModelInfo:
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    weights = {initializer.name for initializer in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1 or not inputs[0].type.tensor_type.elem_type:
        raise ModelError(
            f"Unsupported model: its inputs are {[value.name for value in inputs]}.",
            "Use a detection model that takes one image.",
        )
    tensor = inputs[0].type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    declared = [max(0, dim.dim_value) for dim in tensor.shape.dim]
    channels_last = declared[3:] == [3] and declared[1] != 3
    size = metadata_size(metadata)
    defaults = (1, *size, 3) if channels_last else (1, 3, *size)
    shape = tuple(declared)
    if len(shape) == len(defaults):
        shape = tuple(length or default for length, default in zip(shape, defaults, strict=True))
    size = input_size(shape, dtype)

    names = metadata_names(metadata)
    # Declared output shapes can be symbolic or stale, so they come from a run.
    outputs = [np.shape(output) for output in open_on_cpu(original, shape).run()]
    family, class_count = recognise(size, outputs, metadata, len(names) if names else None)
    return ModelInfo(
        family_name=family.name,
        class_count=class_count,
        names=names,
        licence=metadata.get("license"),
        precision=stored_precision(model),
        input_name=inputs[0].name,
        input_dtype=dtype.name,
        input_shape=shape,
        dynamic_size=not any(declared[1:3] if channels_last else declared[2:]),
        dynamic_batch=not declared[0],
        needs_copy=needs_copy,
    )


def _obstacle(
    original: bytes | None, model: onnx.ModelProto, info: ModelInfo, recipe: Recipe
) -> str | None:
    """Why the recipe cannot be followed. With `original`, the results must also match it."""
    image = _test_pattern(recipe.size)
    try:
        graph = rewrite(model, info, recipe).SerializeToString()
        session = open_on_cpu(graph, (recipe.batch, *image.shape))
        session.input[:] = image
        candidates = session.run()[0][0]
    except NotRewritableError as error:
        return str(error)
    except (YoloRocmError, RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
        return f"the rewritten graph is not valid ({reason(error)})"
    if original is not None and not _matches(original, info, image, candidates):
        return "the rewritten graph's results differ from the original's"
    return None


def _matches(original: bytes, info: ModelInfo, image: Image, candidates: Array) -> bool:
    """Compares every anchor, not detections, so that an empty scene cannot pass for agreement."""
    session = open_on_cpu(original, info.input_shape)
    for slot in session.input:
        fill_plain_input(slot, image, info.family)
    outputs = [output[0].astype(np.float32) for output in session.run()]
    boxes, scores = info.family.read(outputs, info.class_count, info.size)
    if candidates.shape[1] != scores.shape[1]:
        return False
    corners = np.vstack([boxes[:2] - boxes[2:] / 2, boxes[:2] + boxes[2:] / 2])
    chosen = np.take_along_axis(scores, candidates[5:].astype(np.intp), axis=0)[0]
    pixels, relative = (3.0, 0.1) if info.precision == "fp16" else (0.25, 0.01)
    return bool(
        np.allclose(candidates[:4], corners, rtol=0, atol=pixels)
        and np.allclose(candidates[4], scores.max(axis=0), rtol=relative, atol=1e-6)
        and np.allclose(candidates[4], chosen, rtol=relative, atol=1e-6)
    )


def _test_pattern(size: Size) -> Image:
    """Coloured blobs, which tell channels and positions apart."""
    blobs = np.random.default_rng(0).integers(0, 256, (13, 17, 3), np.uint8)
    return np.asarray(cv2.resize(blobs, size[::-1], interpolation=cv2.INTER_CUBIC), np.uint8)
