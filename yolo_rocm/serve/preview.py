"""What a worker adds for a request: its own threshold, and the picture and shapes for the page.

Only the page asks for the `preview`, so its content may change in any release.
"""

from base64 import b64encode
from dataclasses import replace

import cv2

from yolo_rocm.stages.chain import Chain
from yolo_rocm.stages.then import ThenStage
from yolo_rocm.types import Detections, Image, Result
from yolo_rocm.vision.draw import class_colour, skeleton
from yolo_rocm.vision.masks import outline

PREVIEW, _PIXELS = "preview", "pixels"
_LONGEST_SIDE = 1600


def as_requested(requests: list[tuple[float, bool]], results: list[Result]) -> list[Result]:
    """Each request is a threshold, and whether it wants a preview."""
    finished = []
    for (threshold, wants_preview), result in zip(requests, results, strict=True):
        if result.error is None:
            result = result.but(detections=result.detections[result.detections.scores > threshold])
            if wants_preview:
                result.notes[PREVIEW] = preview(result.frame.image, result.detections)
        finished.append(result)
    return finished


def with_pixels(requests: list[tuple[float, bool]], results: list[Result]) -> list[Result]:
    """For second models, which run in other processes. Only the worker decodes an upload."""
    finished = as_requested([(threshold, False) for threshold, _ in requests], results)
    for (_, wants_preview), result in zip(requests, finished, strict=True):
        if result.error is None and (wants_preview or len(result.detections)):
            result.notes[_PIXELS] = result.frame.image
    return finished


def after_second_models(
    chain: Chain, requests: list[tuple[float, bool]], results: list[Result]
) -> list[Result]:
    """Takes what `with_pixels` gave."""
    whole = (
        one.but(replace(one.frame, _pixels=one.notes.pop(_PIXELS))) if _PIXELS in one.notes else one
        for one in results
    )
    results = list(map(ThenStage(chain).apply, whole))
    return as_requested([(-1, wants_preview) for _, wants_preview in requests], results)


def preview(image: Image, found: Detections) -> dict[str, object]:
    """The picture may be reduced. The shapes, one per detection, are in the full image's pixels."""
    height, width = image.shape[:2]
    scale = min(1, _LONGEST_SIDE / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    reduced = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", reduced, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()
    return {
        "image": f"data:image/jpeg;base64,{b64encode(jpeg).decode()}",
        "shapes": [_shapes(found, row, height, width) for row in range(len(found))],
    }


def _shapes(found: Detections, row: int, height: int, width: int) -> dict[str, object]:
    rgb = class_colour(int(found.class_ids[row]))[::-1]
    shapes: dict[str, object] = {"colour": f"#{bytes(rgb).hex()}"}
    shapes["score"] = float(found.scores[row])  # Not rounded, so the page filters as we do.
    if found.masks is not None:
        shapes["mask"] = outline(found.masks, row).tolist()
    if found.keypoints is not None:
        points, limbs = skeleton(found.keypoints[row].astype(float), (height, width))
        shapes |= {"points": points.round(2).tolist(), "limbs": limbs.round(2).tolist()}
    return shapes
