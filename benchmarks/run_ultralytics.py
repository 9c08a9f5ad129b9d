"""Ultralytics as a contender. It runs in the peers' own environment."""

import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.workers import Task, median_seconds, serve


def convert(onnx_file: str, folder: Path, engines: list[str]) -> None:
    """The same weights as yolov8n.pt, and as an OpenVINO model."""
    import onnx
    import torch
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    graph = onnx.load(onnx_file)
    model = YOLO("yolov8n.yaml")
    model.fuse()
    weights = {t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in graph.graph.initializer}
    if missing := model.model.load_state_dict(weights, strict=False).missing_keys:
        sys.exit(f"These weights are not in {onnx_file}: {missing}")
    torch.save({"model": model.model, "train_args": {"task": "detect"}}, folder / "yolov8n.pt")
    if "openvino" in engines:
        import openvino

        target = folder / "yolov8n_openvino_model"
        converted = openvino.Core().read_model(onnx_file)
        openvino.save_model(converted, target / "yolov8n.xml", compress_to_fp16=False)
        wanted = ("task", "stride", "batch", "imgsz", "names")
        lines = [f"{p.key}: {p.value}\n" for p in graph.metadata_props if p.key in wanted]
        (target / "metadata.yaml").write_text("".join(lines))


def make_tasks(model: str, **settings: Any) -> dict[str, Task]:
    import cv2
    import torch
    from ultralytics import YOLO

    network = YOLO(model, task="detect")
    settings = {"verbose": False, "iou": 0.4, **settings}

    def files(path: str) -> float:
        start = time.perf_counter()
        boxes = [result.boxes.data.cpu() for result in network(path, stream=True, **settings)]
        seconds = time.perf_counter() - start
        if not any(map(len, boxes)):
            sys.exit(f"{model} found nothing, so its timing means nothing")
        return seconds / len(boxes)

    def first_frame(path: str) -> Any:
        # Given None, Ultralytics would quietly run on its own sample photos.
        if (frame := cv2.VideoCapture(path).read()[1]) is None:
            sys.exit(f"OpenCV cannot read {path}")
        return frame

    def latency(path: str) -> float:
        frame = first_frame(path)
        return median_seconds(lambda: network(frame, **settings)[0].boxes.data.cpu())

    def describe(path: str) -> str:
        """Where and how a checkpoint really ran, whatever was asked for."""
        device = network(first_frame(path), **settings)[0].boxes.data.device
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
        precision = "fp16" if network.predictor.model.fp16 else "fp32"
        return f"{name} in {precision}, with PyTorch {torch.__version__}"

    return {"files": files, "latency": latency, "describe": describe}


if __name__ == "__main__":
    sys.modules["openvino_telemetry"] = None
    if sys.argv[1] == "convert":
        convert(sys.argv[2], Path(sys.argv[3]), sys.argv[4:])
    else:
        serve(make_tasks)
