"""Replies in the words of CodeProject.AI and DeepStack."""

import re
import time
from typing import Any

from yolo_rocm import __version__
from yolo_rocm.serve.http.detection import detect
from yolo_rocm.serve.http.forms import Form
from yolo_rocm.serve.service import Service
from yolo_rocm.serve.services import Services
from yolo_rocm.types import Detections

_MIN_CONFIDENCE = 0.4
_FRIGATE_ROWS = 20
_CORNERS = ("x_min", "y_min", "x_max", "y_max")
_SUCCESS = {"success": True, "moduleId": "yolo-rocm"}


def detection(service: Service, form: Form, command: str) -> dict[str, Any]:
    start = time.perf_counter()
    answer = detect(service, form, _MIN_CONFIDENCE)
    process_ms = round(1000 * (time.perf_counter() - start))
    predictions = _predictions(answer.detections)
    # One more would crash Frigate's detector, which is the client that sends no threshold.
    if not form.text("min_confidence"):
        del predictions[_FRIGATE_ROWS:]
    labels = dict.fromkeys(prediction["label"] for prediction in predictions)
    return {
        **_SUCCESS,
        "message": f"Found {', '.join(labels) or 'nothing'}",
        "count": len(predictions),
        "predictions": predictions,
        "command": command,
        "executionProvider": answer.device,
        "canUseGPU": answer.is_gpu,
        "inferenceMs": round(answer.inference_ms),
        "processMs": process_ms,
        "analysisRoundTripMs": process_ms,
    }


def model_list(services: Services) -> dict[str, Any]:
    return {**_SUCCESS, "command": "list-custom", "models": [one.name for one in services]}


def no_update() -> dict[str, Any]:
    """We never look for one."""
    numbers = map(int, re.findall(r"\d+", __version__))
    version = dict(zip(("major", "minor", "patch"), numbers, strict=False))
    versions = {"version": version, "current": version, "latest": version}
    return {"success": True, "message": "", "updateAvailable": False, **versions}


def _predictions(found: Detections) -> list[dict[str, Any]]:
    corners = found.boxes.round().astype(int).tolist()
    return [
        {"label": label, "confidence": round(score, 5), **dict(zip(_CORNERS, box, strict=True))}
        for label, score, box in zip(found.labels, found.scores.tolist(), corners, strict=True)
    ]
