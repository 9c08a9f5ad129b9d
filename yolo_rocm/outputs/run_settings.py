"""The settings that shape a job's results: what is stored, and how a resumed run keeps them."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from yolo_rocm.errors import OutputError
from yolo_rocm.models.calibration import int8_scope
from yolo_rocm.models.model import Model
from yolo_rocm.outputs.ledger import START_OVER
from yolo_rocm.settings.classes import split_names
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import PRECISIONS
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.settings.reading import DECODERS, PHOTOS, VIDEO

log = logging.getLogger(__name__)

StoredSettings = dict[str, Any]

_DETECTION = (
    "score_threshold", "nms_threshold", "agnostic_nms", "max_detections", "tile",
    "tile_overlap", "thresholds",
)  # fmt: skip
_ASPECTS = ("photo_aspects", "video_aspects")
_LONGEST_VALUE = 40


def run_settings(
    model: Model, settings: DetectorSettings, outputs: OutputSettings, **others: object
) -> StoredSettings:
    """All that shapes the results, but not the device or batch, so that a run can move."""
    spec, stages = model.spec, outputs.stages
    stored = {
        "model": model.digest,
        "family": spec.family,
        "imgsz": spec.size,
        "precision": spec.precision,
        # None stands for convolutions.
        "quantise": "backbone" if int8_scope(settings.model, model.engine) == "backbone" else None,
        "rewrite": spec.tuned,
        **asdict(spec.normalisation),
        "labels": model.labels.names,
        "groups": model.labels.groups,
        "letterbox": settings.model.letterbox,
        **{name: getattr(settings.detection, name) for name in _DETECTION},
        "classes": split_names(settings.detection.classes or (), model.labels.names) or None,
        "photo_aspects": () if settings.model.is_exact else settings.model.photo_aspects,
        "video_aspects": settings.model.video_aspects,
        "full_decode": settings.reading.full_decode,
        "fast": settings.reading.fast or None,
        "ignore": [one.points for one in stages.regions if not one.is_counted] or None,
        "only_matches": outputs.only_matches or None,
        "sort": outputs.sort,
        "motion": stages.motion or None,
        **others,
    }
    as_stored: StoredSettings = json.loads(json.dumps(stored, default=str))
    return as_stored


def read_settings(state: Mapping[str, Any]) -> StoredSettings:
    """From a resume state or a Ray data set's. Raises ValueError or the like if it is damaged."""
    stored = (_from_format_1 if state["format"] == 1 else dict)(state["settings"])
    for name in _ASPECTS:
        if not all(0 < aspect <= 1 for aspect in stored.get(name) or ()):
            raise ValueError(f'"{name}" holds more than ratios')
    if not set(stored.get("full_decode") or ()) <= {PHOTOS, VIDEO}:
        raise ValueError('"full_decode" holds an unknown kind of picture')
    if stored.get("decoder") not in (None, *DECODERS):
        raise ValueError('its "decoder" is unknown')
    if not isinstance(limit := stored.get("max_detections") or 1, int) or limit < 1:
        raise ValueError('"max_detections" is not a count')
    return stored


def _from_format_1(settings: Mapping[str, Any]) -> StoredSettings:
    """There, photos ran square and all was decoded in full, unless a flag said otherwise."""
    stored, is_fast = dict(settings), settings.get("fast")
    height, width = stored["imgsz"]
    is_reduced = {PHOTOS: stored.pop("fast_decode"), VIDEO: stored.get("decoder") == "vaapi"}
    stored["full_decode"] = [kind for kind in is_reduced if not (is_fast or is_reduced[kind])]
    stored["photo_aspects"] = [9 / 16, 2 / 3, 3 / 4] if is_fast and height == width else []
    stored["video_aspects"] = [9 / 16, 3 / 4]
    if height != width and stored.get("video_at_its_own_aspect"):
        stored["video_at_its_own_aspect"] = False
    return stored


def with_same_defaults(
    settings: DetectorSettings, earlier: Iterable[StoredSettings]
) -> DetectorSettings:
    """With the `earlier` results' settings, where this run leaves the choice to the release."""
    if (stored := next(iter(earlier), None)) is None:
        return settings
    model, reading = settings.model, settings.reading
    aspects = tuple(stored.get("photo_aspects") or ())
    imgsz = model.imgsz
    if stored.get("video_at_its_own_aspect") is False and not aspects:
        imgsz = model.size
    elif stored.get("fast") and aspects and model.size and len(set(model.size)) == 1:
        imgsz = model.size[0]  # In format 1, --fast took any square for a long side.
    return settings.but(
        imgsz=imgsz,
        photo_aspects=aspects,
        video_aspects=tuple(stored.get("video_aspects") or ()),
        full_decode=reading.full_decode or tuple(stored.get("full_decode") or ()),
        decoder=reading.decoder or stored.get("decoder") or "software",
        max_detections=settings.detection.max_detections or stored.get("max_detections"),
    )


def with_same_precision(
    settings: DetectorSettings, earlier: Iterable[StoredSettings]
) -> DetectorSettings:
    """With the `earlier` results' kind of precision, where this run's engine would choose."""
    model = settings.model
    for stored in earlier:
        precision = stored.get("precision")
        if precision == "int8":
            return settings.but(int8_scope=stored.get("quantise") or "convolutions")
        may_differ = model.device.startswith(("auto", "rocm"))  # Tuning can change rocm's.
        if precision in PRECISIONS and may_differ and not model.precision:
            log.info("Carrying on in %s, as the earlier results were made in it.", precision)
            return settings.but(precision=precision)
    return settings


def check_same(
    stored: Mapping[str, Any], current: Mapping[str, Any], results: object, hint: str = START_OVER
) -> None:
    changes = [
        _change(name, stored.get(name), current.get(name))
        for name in {**stored, **current}
        if stored.get(name) != current.get(name)
        and (name != "precision" or stored.get(name))  # None until `auto` has chosen an engine.
    ]
    if changed := "; ".join(dict.fromkeys(changes)):
        raise OutputError(
            f'Cannot resume "{results}", which was made with other settings: {changed}.',
            f"Give the same ones. {hint}",
        )


def _change(name: str, before: object, now: object) -> str:
    if name in (*_ASPECTS, "video_at_its_own_aspect"):
        return "only one of the two runs has an exact shape, as --imgsz HxW gives"
    if name == "decoder":
        before, now = before or "software", now or "software"
    name = name.replace("_", " ")
    if max(len(str(before)), len(str(now))) > _LONGEST_VALUE:
        return f"not the same {name}"
    was, is_now = ("not set" if value is None else json.dumps(value) for value in (before, now))
    return f"{name} was {was} and is now {is_now}"
