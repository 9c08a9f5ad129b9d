"""Exports a published classifier, and prints what its own library says of some pictures.

It runs as a script, with the libraries that `make engines` puts in a folder of their own:

    python classifiers.py REPOSITORY FOLDER [PICTURE...]
"""

import json
import os
import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from PIL import Image


def of_timm(repository):
    import timm

    model = timm.create_model(f"hf_hub:{repository}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, transform, ["config.json"], str


def of_transformers(repository):
    import transformers

    kind = transformers.AutoModelForImageClassification
    model = kind.from_pretrained(repository, use_kernels=False)
    processor = transformers.AutoImageProcessor.from_pretrained(repository, backend="pil")

    def transform(picture):
        return processor(picture, return_tensors="pt")["pixel_values"][0]

    return model, transform, ["config.json", "preprocessor_config.json"], model.config.id2label.get


def by_ultralytics(folder, pictures):
    """With random weights, as its published ones are on GitHub alone."""
    from ultralytics import YOLO

    torch.manual_seed(0)
    model = YOLO("yolov8n-cls.yaml")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    model.model.train()(torch.rand(8, 3, 7, 7).repeat_interleave(32, 2).repeat_interleave(32, 3))
    model.save(f"{folder}/imagenet.pt")
    model = YOLO(f"{folder}/imagenet.pt")
    model.export(format="onnx", imgsz=224, simplify=False)
    for picture in pictures:
        scores = model(picture, imgsz=224)[0].probs
        print(json.dumps({"label": model.names[scores.top1], "score": float(scores.top1conf)}))


def main(repository, folder, *pictures):
    Path(folder).mkdir(parents=True, exist_ok=True)
    if repository == "ultralytics":
        os.environ.update(YOLO_VERBOSE="false", YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
        by_ultralytics(folder, pictures)
        return
    load = of_timm if repository.startswith("timm/") else of_transformers
    model, transform, configs, name_of = load(repository)
    for name in configs:
        shutil.copyfile(hf_hub_download(repository, name), Path(folder, name))
    axes = {"input_names": ["pixels"], "dynamic_axes": {"pixels": {0: "batch"}}}
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(model.eval(), example, f"{folder}/imagenet.onnx", dynamo=False, **axes)
    for picture in pictures:
        with torch.no_grad():
            output = model(transform(Image.open(picture).convert("RGB"))[None])
        score, number = getattr(output, "logits", output)[0].softmax(0).max(0)
        print(json.dumps({"label": name_of(int(number)), "score": float(score)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
