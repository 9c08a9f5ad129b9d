"""Compares our detections with those that Ultralytics gave for the same ONNX files.

It checks the tuned and the plain path, and prints its tolerances. Ultralytics' approximate rotated
NMS is repeated with OpenCV's polygon intersection. It ignores boxes wholly in the padding, which
Ultralytics keeps, detections with empty masks, which Ultralytics drops, and scores within the
tolerance of the threshold.
"""

import argparse
import json
import logging
import re
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from conformance.compare import Comparison, Found, suppress_by_true_iou
from conformance.exports import (
    END_TO_END,
    EXPORTS,
    IOU_THRESHOLD,
    PHOTOS,
    SCORE_THRESHOLD,
)
from yolo_rocm import Detections, Detector
from yolo_rocm.errors import YoloRocmError

TOLERANCES = {"boxes": 0.1, "scores": 0.001, "keypoints": 0.1, "corners": 0.1, "mask_areas": 0.001}
# In fp16, a change in the last bit of the input moves boxes by an input pixel, about 6 of a photo.
FP16_TOLERANCES = TOLERANCES | {"boxes": 8.0, "scores": 0.02}

HEADINGS = ("Box, px", "Score", "Keypoint, px", "Corner, px", "Mask area, of its box")


def as_found(detections: Detections) -> Found:
    fields = {
        "boxes": detections.boxes,
        "scores": detections.scores,
        "classes": detections.class_ids,
        "keypoints": detections.keypoints,
        "corners": detections.polygons,
        "mask_areas": None if detections.masks is None else detections.masks.areas,
    }
    return {name: values for name, values in fields.items() if values is not None}


def expected(folder: Path, name: str, photo: str, is_tuned: bool) -> Found:
    def recorded(export_name: str, kind: str) -> Found:
        answers = json.loads((folder / f"{export_name}.json").read_text())
        return {key: np.array(values) for key, values in answers[photo][kind].items()}

    export, found = EXPORTS[name], recorded(name, "detections")
    is_our_nms = export.options != END_TO_END and (is_tuned or not export.options.get("nms"))
    if "corners" in found and is_our_nms:
        # Ultralytics' rotated NMS approximates the overlap, so its choice is made again. The raw
        # export has the same weights, and gives the candidates that an embedded NMS hides.
        return suppress_by_true_iou(recorded(export.architecture, "candidates"), IOU_THRESHOLD)
    return found


def check(photos: Path, folder: Path, name: str, rewrite: bool) -> tuple[list[Any], list[str]]:
    """A row's cells, and what is wrong in it."""
    export, comparison = EXPORTS[name], Comparison()
    tolerances = FP16_TOLERANCES if "quantize" in export.options else TOLERANCES
    with Detector(
        folder / f"{name}.onnx",
        device="cpu",
        imgsz=(export.size, export.size),
        full_decode=True,
        rewrite=rewrite,
        score_threshold=SCORE_THRESHOLD,
        nms_threshold=None if export.options == END_TO_END or "rtdetr" in name else IOU_THRESHOLD,
    ) as detector:
        path = re.search(r"\((.*?) path\)", repr(detector))[1]
        is_tuned = path.endswith("tuned")
        for photo in PHOTOS:
            image = cv2.imread(str(photos / photo))
            theirs, ours = expected(folder, name, photo, is_tuned), as_found(detector(image))
            comparison.add(theirs, ours, image.shape[:2], tolerances["scores"])
    failures = comparison.failures(tolerances)
    if is_tuned != rewrite:
        failures.append("path")
    worst = [f"{comparison.worst[k]:.2g}" if k in comparison.worst else "" for k in TOLERANCES]
    return [path, f"{comparison.matched}/{comparison.missed}/{comparison.extra}", *worst], failures


def print_row(*cells: Any) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("exports", type=Path)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    if unknown := set(args.names) - set(EXPORTS):
        parser.error(f"no export is named {', '.join(unknown)}: choose from {', '.join(EXPORTS)}")

    print_row("Export", "Path", "Matched/missed/extra", *HEADINGS, "Result")
    print("|---" * (len(HEADINGS) + 4) + "|")
    print_row("Tolerance", "", "any/0/0", *TOLERANCES.values(), "")
    print_row("Tolerance in fp16", "", "any/0/0", *FP16_TOLERANCES.values(), "")
    failed = False
    for name in args.names or EXPORTS:
        for rewrite in (True, False):
            try:
                cells, failures = check(args.photos, args.exports, name, rewrite)
            except YoloRocmError as error:
                cells, failures = [""] * (len(HEADINGS) + 2), [error.message]
            print_row(name, *cells, f"FAILED: {', '.join(failures)}" if failures else "ok")
            failed |= bool(failures)
    return int(failed)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    sys.exit(main())
