"""What the default's savings gain and cost: the split graph's speed, and reduced decoding's AP.

The split graph and the whole one take turns on one thread, in fp32, on a photo of two people.
Reduced decoding is scored on the 128 COCO images, enlarged and with noise added.
"""

import io
import sys
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.report import print_ratios, ratio, take_turns
from yolo_rocm import Detector
from yolo_rocm.models.spec import Plan
from yolo_rocm.runtime.predictor import Predictor
from yolo_rocm.types import Image

MODELS = ("yolov8n", "yolo11n-320", "yolo26n-end2end", "yolo11n-pose", "yolov8n-seg-320")
SIZE, ROUNDS = (384, 640), 15
LONG_SIDES = {".jpg": 3200, ".mkv": 1920}
NOISE_LEVELS = 3


def split_speed_up(model: Path, device: str, image: Path | Image) -> list[float]:
    """Of one thread's work on a decoded picture, against the whole graph's."""
    with Detector(model, device=device, imgsz=SIZE) as detector:
        frames, loaded = [detector.read(image)], detector.model

        def seconds(predictor: Predictor) -> float:
            start = time.perf_counter()
            predictor.detect(frames, detector.settings.detection)
            return time.perf_counter() - start

        split = Plan(SIZE, threads=1)
        contenders = {
            name: partial(seconds, Predictor(loaded.open(plan), loaded.spec, loaded.labels, None))
            for name, plan in (("split", split), ("whole", replace(split, is_dense=True)))
        }
        return ratio(take_turns(contenders, ROUNDS), "whole", "split")


def enlarge(photo: Path, target: Path) -> None:
    """With a sensor's noise, as a JPEG or as one frame of H.264."""
    image = cv2.imread(str(photo))
    scale = LONG_SIDES[target.suffix] / max(image.shape)
    height, width = (round(side * scale / 2) * 2 for side in image.shape[:2])
    large = cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng(0).standard_normal((height, width, 1), np.float32)
    noisy = (large + NOISE_LEVELS * noise).clip(0, 255).astype(np.uint8)
    if target.suffix == ".jpg":
        cv2.imwrite(str(target), noisy)
        return
    with av.open(target, "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "18", "preset": "veryfast"})
        stream.width, stream.height = width, height
        container.mux(
            [*stream.encode(av.VideoFrame.from_ndarray(noisy, "bgr24")), *stream.encode()]
        )


def average_precision(model: Path, truth: COCO, files: dict[int, Path], full_decode: bool) -> str:
    """Two cells. A class with one object moves the usual mean far, so the second counts objects."""
    ids, rows = {one["name"]: one["id"] for one in truth.cats.values()}, []
    with Detector(
        model, score_threshold=0.001, nms_threshold=0.7, max_detections=300, full_decode=full_decode
    ) as detector:
        for number, result in zip(files, detector.stream(files.values()), strict=True):
            found, labelled, frame = result.detections, truth.imgs[number], result.frame
            scales = (labelled["width"] / frame.width, labelled["height"] / frame.height) * 2
            boxes = (
                np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]) * scales
            )
            rows += [
                {"image_id": number, "category_id": ids[label], "bbox": box, "score": score}
                for box, score, label in zip(
                    boxes.tolist(), found.scores, found.labels, strict=True
                )
            ]
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(truth, truth.loadRes(rows), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
    by_class = evaluation.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    counts = np.array(
        [len(truth.getAnnIds(catIds=[one], iscrowd=False)) for one in sorted(truth.cats)]
    )
    return f"{by_class[counts > 0].mean():.4f} | {np.average(by_class, weights=counts):.4f}"


def main(data: Path) -> None:
    people, nobody = data / "photos/zidane.jpg", np.zeros((*SIZE, 3), np.uint8)
    cases = [(name, people, "two people") for name in MODELS] + [(MODELS[-1], nobody, "nothing")]
    print_ratios(
        [
            (f"{name} on {device}, {seen}", split_speed_up(model, device, image), None)
            for name, image, seen in cases
            for model in [data / f"models/{name}.onnx"]
            for device in ("cpu", "openvino")
        ]
    )
    with redirect_stdout(io.StringIO()):
        truth = COCO(data / "coco/instances.json")
    print(
        "\n| Enlarged images | AP | By object | With --full-decode | By object |\n"
        + "|---" * 5
        + "|"
    )
    for suffix, side in LONG_SIDES.items():
        with tempfile.TemporaryDirectory() as folder:
            files = {number: Path(folder, f"{number}{suffix}") for number in truth.imgs}
            for number, file in files.items():
                enlarge(data / "coco/images" / truth.imgs[number]["file_name"], file)
            score = partial(average_precision, data / "models/yolov8n.onnx", truth, files)
            print(f"| {suffix}, {side} px | {score(False)} | {score(True)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
