"""Exports each family with random weights, and records what Ultralytics detects with the file.

It runs in the peers' own environment: run_ultralytics PHOTO_FOLDER EXPORT_FOLDER [NAME...]
"""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from benchmarks.workers import NO_TELEMETRY
from conformance.exports import EXPORTS, IOU_THRESHOLD, PHOTOS, SCORE_THRESHOLD, Export


def open_model(export: Export, path: str) -> Any:
    from ultralytics import RTDETR, YOLO

    return (RTDETR if export.architecture.startswith("rtdetr") else YOLO)(path)


def write_onnx(export: Export, photos: list[Path], target: Path) -> None:
    import cv2
    import numpy as np
    import torch
    from ultralytics.data.augment import LetterBox

    from conformance.random_weights import calibrate

    torch.manual_seed(0)
    model = open_model(export, f"{export.architecture}.yaml")
    fit = LetterBox(export.size, scale_fill=export.architecture.startswith("rtdetr"))
    pictures = np.stack([fit(image=cv2.imread(str(photo)))[..., ::-1] for photo in photos])
    calibrate(model.model, torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        model.model.pt_path = f"{scratch}/{export.architecture}.pt"  # The export goes beside it.
        Path(model.export(format="onnx", imgsz=export.size, **export.options)).replace(target)


def predict(export: Export, onnx_file: Path, photos: list[Path]) -> dict[str, Any]:
    model = open_model(export, str(onnx_file))
    settings = {"imgsz": export.size, "conf": SCORE_THRESHOLD, "rect": False, "retina_masks": True}
    batch = export.options.get("batch", 1)

    def detect(photo: Path, iou: float) -> dict[str, Any]:
        return describe(model.predict([str(photo)] * batch, iou=iou, **settings)[0])

    # An IoU of 1 suppresses nothing, which shows what the NMS had to choose from.
    return {
        photo.name: {"detections": detect(photo, IOU_THRESHOLD), "candidates": detect(photo, 1.0)}
        for photo in photos
    }


def describe(result: Any) -> dict[str, Any]:
    boxes = result.boxes if result.obb is None else result.obb
    found = {"boxes": boxes.xyxy, "scores": boxes.conf, "classes": boxes.cls.int()}
    if result.obb is not None:
        found["corners"] = boxes.xyxyxyxy
    if result.keypoints is not None:
        found["keypoints"] = result.keypoints.data
    if result.masks is not None:
        found["mask_areas"] = result.masks.data.count_nonzero(dim=(1, 2))
    return {key: values.tolist() for key, values in found.items()}


def main(photo_folder: Path, folder: Path, names: list[str]) -> None:
    photos = [photo_folder / name for name in PHOTOS]
    if not all(photo.is_file() for photo in photos):
        sys.exit(f'"{photo_folder}" must hold {" and ".join(PHOTOS)}: run `make test-data`.')
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or EXPORTS:
        onnx_file, answers = folder / f"{name}.onnx", folder / f"{name}.json"
        if not onnx_file.exists():
            answers.unlink(missing_ok=True)
            write_onnx(EXPORTS[name], photos, onnx_file)
        if not answers.exists():
            results = predict(EXPORTS[name], onnx_file, photos)
            answers.write_text(json.dumps(results))
            counts = [len(result["detections"]["scores"]) for result in results.values()]
            print(f"Exported {name}, which finds {counts}", file=sys.stderr)


if __name__ == "__main__":
    os.environ.update(NO_TELEMETRY, YOLO_VERBOSE="false")
    warnings.simplefilter("ignore")  # Tracing warns about every branch in the network.
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
