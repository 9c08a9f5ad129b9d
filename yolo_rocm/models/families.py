"""The table of model families, and the tests that tell them apart.

docs/models.md says how well each family is tested. With real weights, the detections match those of
Ultralytics, transformers or OpenCV on photos. Those cannot run v5 or YOLOX, whose people match
yolov8n's, and `post` matches its graph's own rows. DeepStream's layout was appended to real models.
`make check-families` covers random weights. The rest have only tensors with known answers.
"""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.models import layouts
from yolo_rocm.models.label_files import names_from
from yolo_rocm.models.layouts import Layout, anchor_counts, grid_axis
from yolo_rocm.models.spec import TASK_OF_SUFFIX, YUNET
from yolo_rocm.types import Array, Normalisation, Size

FAMILY_KEY = "yolo_rocm_family"
"""The metadata key under which a graph that we assembled names its family."""
ROUNDING = 0.01
_BACKGROUND = 0.05
_DEFAULT_SIZE = (640, 640)
_LARGEST_OFFSET = 8
"""In cells. YOLOX's raw centres stay below this, and any decoded ones go beyond it."""
IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
RAW_BGR = Normalisation(std=(1 / 255, 1 / 255, 1 / 255), channel_order="bgr")
_TASK_SUFFIXES = {task: suffix for suffix, task in TASK_OF_SUFFIX.items()}
_RANKED_CLASSES = 5
"""Classes kept for each box. With fewer, yolo26n loses AP: 0.407 with one, 0.432 with three."""


class Metadata:
    """An ONNX file's metadata, in which Ultralytics writes values as Python literals."""

    def __init__(self, entries: Mapping[str, str] | None = None) -> None:
        self.text = dict(entries or {})

    def value(self, key: str) -> Any:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(self.text.get(key, ""))
        return None

    def pair(self, key: str) -> tuple[int, int] | None:
        match self.value(key):
            case [int(first), int(second)] if first > 0 and second > 0:
                return first, second
        return None

    @property
    def names(self) -> tuple[str, ...] | None:
        with suppress(ValueError):
            return names_from(self.value("names"))
        return None

    @property
    def task(self) -> str:
        return self.text.get("task", "detect")

    @property
    def size(self) -> Size:
        return self.pair("imgsz") or _DEFAULT_SIZE


@dataclass(frozen=True)
class Evidence:
    """What a model's family is recognised from. A .mxr gives only the first three fields."""

    size: Size
    takes_bytes: bool
    outputs: Sequence[Array]
    """From a real run, as declared shapes can be symbolic or stale."""
    output_names: Sequence[str] = ()
    ops: frozenset[str] = frozenset()
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def table(self) -> Array:
        """The first image of the first output."""
        return np.asarray(self.outputs[0][0], np.float32)

    @property
    def names_best_classes(self) -> bool:
        """Whether each anchor has its best class's id in column 5, as in exports for DeepStream.

        With one or two classes, only the graph tells such ids from scores.
        """
        shape = np.shape(self.outputs[0])
        is_grid = len(shape) == 3 and shape[2] > 5 and grid_axis(shape, self.size) == 1
        picks_classes = self.ops & {"ArgMax", "TopK", "NonMaxSuppression"} == {"ArgMax"}
        return is_grid and picks_classes and _has_class_ids(self)

    def states_task(self, task: str) -> bool:
        return self.metadata.text.get("task") == task


@dataclass(frozen=True)
class Family:
    name: str
    layout: Layout
    matches: Callable[[Evidence], bool]
    """Whether a model whose shapes fit also looks like this family."""
    decoding: str | None = None
    """How the rewrite decodes it: see `HeadDecoder`. None if only the plain path can run it."""
    task: str = "detect"
    letterbox: str = "center"
    corner_padding: int = 0
    """The grey level beside a top-left image. Black is what the original script used."""
    normalisation: Normalisation = field(default_factory=Normalisation)
    needs_nms: bool = True
    classes_per_box: int = 1
    """Above 1 for models that rank pairs of box and class."""
    min_reliable_side: int = 0
    """Below this input size it reports wrong boxes with high scores."""
    names: tuple[str, ...] | None = None
    keypoint_shape: tuple[int, int] | None = None
    """These two are set if every model of the family has the same."""
    crop_size: Size | None = None
    """Its input size as a second model, in place of the export's."""

    @property
    def has_head(self) -> bool:
        """Whether it ends in convolutions over a grid, where the rewrite cuts it."""
        return self.decoding in ("distances", "offsets", "anchors", "landmarks")


def are_fractions(values: Array) -> bool:
    return not ((values < -ROUNDING) | (values > 1 + ROUNDING)).any()


def _always(evidence: Evidence) -> bool:
    return True


def _never(evidence: Evidence) -> bool:
    """For a family that only --family can choose."""
    return False


def _has_only_scores(evidence: Evidence) -> bool:
    scores = evidence.table[4:]
    # Most anchors score near 0, so a last row that is mostly higher may be an angle.
    may_be_angle = not evidence.ops and len(scores) > 1 and np.median(scores[-1]) > _BACKGROUND
    looks_right = are_fractions(scores) and not _has_angle(evidence) and not may_be_angle
    looks_right &= not _has_objectness(scores) or bool(evidence.metadata.names)
    return evidence.states_task("detect") or looks_right


def _has_objectness(scores: Array) -> bool:
    """Only objectness is trained on the background, so there the class scores stay high."""
    if len(scores) < 2:
        return False
    first, best_class = np.median(scores[0]), np.median(scores[1:].max(axis=0))
    return bool((scores[0] == 1).all() or (best_class > _BACKGROUND and first < best_class / 10))


def _has_keypoints(evidence: Evidence) -> bool:
    pixel_rows = (evidence.table[4:].max(axis=1) > 1 + ROUNDING).sum()
    return evidence.states_task("pose") or (pixel_rows >= 2 and not _has_angle(evidence))


def _has_angle(evidence: Evidence) -> bool:
    return evidence.states_task("obb") or {"Sin", "Cos"} <= evidence.ops


def _objectness_is_one(evidence: Evidence) -> bool:
    return bool((evidence.table[:, 4] == 1).all())


def _centres_are_offsets(evidence: Evidence) -> bool:
    return bool(0 < np.abs(evidence.table[:, :2]).max() < _LARGEST_OFFSET)


def _decodes_like_yolox(evidence: Evidence) -> bool:
    is_decoded = not _centres_are_offsets(evidence) and not _objectness_is_one(evidence)
    return is_decoded and {"Exp", "Slice"} <= evidence.ops


def _has_nms(evidence: Evidence) -> bool:
    arguments = evidence.metadata.value("args")
    was_asked = isinstance(arguments, dict) and arguments.get("nms") is True
    is_end_to_end = evidence.metadata.value("end2end") is True
    return "NonMaxSuppression" in evidence.ops or (was_asked and not is_end_to_end)


def _gives_best_classes(evidence: Evidence) -> bool:
    return _has_nms(evidence) or evidence.names_best_classes


def _ranks_anchors(evidence: Evidence) -> bool:
    is_yolo = not _has_nms(evidence) and not _is_rtdetr(evidence)
    return is_yolo and "TopK" in evidence.ops and _has_class_ids(evidence)


def _ranks_queries(evidence: Evidence) -> bool:
    return _is_rtdetr(evidence) and evidence.table.shape[1] == 6 and _has_class_ids(evidence)


def _scores_queries(evidence: Evidence) -> bool:
    return _is_rtdetr(evidence) and not _ranks_queries(evidence) and are_fractions(evidence.table)


def _is_v7_export(evidence: Evidence) -> bool:
    return not evidence.takes_bytes and list(evidence.output_names) == ["output"]


def _is_nas_export(evidence: Evidence) -> bool:
    return evidence.takes_bytes or "flat_predictions" in "".join(evidence.output_names)


def _names_y_first(evidence: Evidence) -> bool:
    return "y1x1" in "".join(evidence.output_names)


def _has_boxes_last(evidence: Evidence) -> bool:
    """Any rows have passed as a class, a score and corners. With none, only the name shows it."""
    is_shown = len(evidence.outputs[0]) or "classid_score" in "".join(evidence.output_names)
    return bool(is_shown) and not _names_y_first(evidence)


def _gives_pixel_boxes(evidence: Evidence) -> bool:
    return not are_fractions(evidence.outputs[0]) and are_fractions(evidence.outputs[1])


def _is_original_detr(evidence: Evidence) -> bool:
    """100 queries over COCO's 91 ids and "no object". Its successors have 300 and a sigmoid."""
    is_ours = evidence.metadata.text.get(FAMILY_KEY) == "detr"
    return is_ours or any(output.shape[1:] == (100, 92) for output in evidence.outputs)


def _is_rfdetr_export(evidence: Evidence) -> bool:
    return list(evidence.output_names) == ["dets", "labels"]


def _is_dfine_export(evidence: Evidence) -> bool:
    return list(evidence.output_names) == ["labels", "boxes", "scores"]


def _is_rtdetr(evidence: Evidence) -> bool:
    has_queries = len(evidence.table) not in anchor_counts(evidence.size)
    is_transformer = (
        "GridSample" in evidence.ops or evidence.metadata.text.get("head") == "RTDETRDecoder"
    )
    return is_transformer and (has_queries or are_fractions(evidence.table[:, :4]))


def _has_class_ids(evidence: Evidence) -> bool:
    class_ids = evidence.table[:, 5]
    return bool((class_ids == class_ids.round()).all())


def _for_task(
    family: Family, task: str, matches: Callable[[Evidence], bool] | None = None
) -> Family:
    layout = layouts.CENTRED_ROWS if (family.layout, task) == (layouts.ROWS, "obb") else None
    name = f"{family.name}-{_TASK_SUFFIXES[task]}"
    return replace(
        family,
        name=name,
        task=task,
        matches=matches or family.matches,
        layout=layout or family.layout,
    )


def _families() -> Iterator[Family]:
    v8 = Family("v8", layouts.COLUMNS, _has_only_scores, "distances")
    yield v8
    yield _for_task(v8, "segment", _always)
    yield _for_task(v8, "pose", _has_keypoints)
    yield _for_task(v8, "obb", _has_angle)

    nms = Family("nms", layouts.ROWS, _gives_best_classes, "distances")
    end_to_end = replace(
        nms,
        name="end2end",
        matches=_ranks_anchors,
        needs_nms=False,
        classes_per_box=_RANKED_CLASSES,
    )
    for family in (end_to_end, nms):
        yield family
        yield from (_for_task(family, task) for task in _TASK_SUFFIXES)

    v5 = Family("v5", layouts.ANCHORED, _always, "anchors")
    yield v5
    yield _for_task(v5, "segment")
    yield Family("v6", layouts.CELLS, _objectness_is_one, "distances")
    yield Family("v7-end2end", layouts.FLAT_CLASS_FIRST, _is_v7_export)
    yield Family("post", layouts.FLAT_BOX_LAST, _has_boxes_last)
    yield Family("post-yx", layouts.FLAT_Y_FIRST, _names_y_first)

    yolox = Family("yolox", layouts.OFFSETS, _centres_are_offsets, "offsets")
    yolox = replace(yolox, letterbox="top-left", corner_padding=114, normalisation=RAW_BGR)
    yield yolox
    yield replace(yolox, name="yolox-decoded", layout=layouts.CELLS, matches=_decodes_like_yolox)

    yield Family(
        YUNET,
        layouts.LEVELS,
        _always,
        "landmarks",
        task="pose",
        letterbox="top-left",
        normalisation=RAW_BGR,
        names=("face",),
        keypoint_shape=(layouts.YUNET_LANDMARKS, 2),
        # Of 64 COCO faces in people's crops, 256 finds 53, 128 finds 44, and larger sizes no more.
        crop_size=(256, 256),
    )

    yield Family("nas", layouts.FLAT_SCORE_FIRST, _is_nas_export)
    yield Family("nas-batch", layouts.COUNTED, _always)
    yield Family("nas-raw", layouts.CORNER_PAIR, _gives_pixel_boxes, "corner pair")

    rtdetr = Family("rtdetr", layouts.QUERIES, _scores_queries, "queries")
    rtdetr = replace(rtdetr, letterbox="stretch", needs_nms=False)
    yield rtdetr
    ranking = replace(rtdetr, classes_per_box=_RANKED_CLASSES)
    yield replace(
        ranking,
        name="rtdetr-topk",
        layout=layouts.FRACTION_ROWS,
        matches=_ranks_queries,
        decoding="ranked queries",
    )
    dfine = replace(
        ranking, name="dfine", layout=layouts.SIGMOID_PAIR, matches=_never, decoding="sigmoid pair"
    )
    yield dfine
    yield replace(
        dfine, name="dfine-topk", layout=layouts.TRIPLE, matches=_is_dfine_export, decoding=None
    )
    yield replace(dfine, name="rfdetr", matches=_is_rfdetr_export, normalisation=IMAGENET)
    yield replace(
        rtdetr,
        name="detr",
        layout=layouts.SOFTMAX_PAIR,
        matches=_is_original_detr,
        decoding="softmax pair",
        normalisation=IMAGENET,
        min_reliable_side=256,
    )


FAMILIES = {family.name: family for family in _families()}
_ALIASES = {
    **dict.fromkeys(("v5u", "v9", "11", "v11", "12", "v12"), ("v8",)),
    **dict.fromkeys(("26", "v26"), ("v8", "end2end")),
    "v10": ("end2end", "v8"),
    "v6": ("v6", "v8"),
    "v7": ("v5", "v7-end2end"),
    "rt-detr": ("rtdetr",),
    "rf-detr": ("rfdetr",),
    "d-fine": ("dfine",),
}


def families_called(name: str) -> list[Family]:
    """What --family allows, the closest first. "v8" and "yolo11" also cover "v8-pose"."""
    text = name.strip().lower()
    text = text if text.startswith("yolox") else text.removeprefix("yolo").removeprefix("-")
    stem, dash, variant = (text, "", "") if text in (*_ALIASES, *FAMILIES) else text.partition("-")
    if variant == "end2end":
        stem, dash, variant = variant, "", ""
    wanted = [f"{real}{dash}{variant}" for real in _ALIASES.get(stem, (stem,))]
    found = [f for w in wanted for f in FAMILIES.values() if f"{f.name}-".startswith(f"{w}-")]
    if not found:
        raise SettingError(f'There is no family "{name}".', f"Use {', '.join(FAMILIES)}.")
    return found
