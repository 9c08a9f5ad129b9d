"""Compiles each family's rewritten graph for the GPU, and lists the ops left on the host.

It compiles the test data's models, DETR and the exports in fp16 for the emulated gfx1100, and fails
if a program copies from the GPU or computes on the host. Models run at 128 px where they can. Each
takes a minute or two and is cached, so an interrupted run resumes. The families that are tested
only on tensors have no graph to compile, and are not checked.
"""

import argparse
import logging
import sys
from dataclasses import replace
from pathlib import Path

from conformance.exports import EXPORTS
from conformance.host_ops import host_ops, instructions
from yolo_rocm.errors import ModelError, YoloRocmError
from yolo_rocm.models.fetch.catalogue import SECOND_CHOICE, catalogue, pull
from yolo_rocm.models.load import load
from yolo_rocm.models.onnx_model import OnnxModel
from yolo_rocm.models.spec import Plan
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.model import ModelSettings, format_size
from yolo_rocm.types import Size

# Named, so that any other model that falls back to the plain path fails.
PLAIN_ONLY = {"not-yolo-fastestdet", "yolov8n-int8"}


def default_models(real: Path, exported: Path) -> list[Path]:
    files = sorted(real.glob("*.onnx"))
    files += [exported / f"{name}.onnx" for name, e in EXPORTS.items() if not e.is_variant]
    files.append(pull(catalogue()[SECOND_CHOICE]))
    return [file for file in files if file.stem not in PLAIN_ONLY]


def open_model(file: Path, size: Size) -> OnnxModel:
    """At `size` if the model allows it, and otherwise at its own."""
    settings = ModelSettings(model=file, device="rocm", precision="fp16", verify=False)
    try:
        model, _ = load(replace(settings, imgsz=size))
    except ModelError:
        model, _ = load(settings)
    return model


def check(file: Path, size: Size) -> tuple[str, bool]:
    """A row's cells after the name, and whether it passes."""
    model = open_model(file, size)
    if not model.spec.tuned:
        return "| | FAILED: it takes the plain path", False
    plan = Plan(model.spec.size, model.fixed_batch or 1)
    with model.graph(plan) as graph, model.engine.compiled(graph) as program:
        counts = instructions(program)
    left = ", ".join(f"{name} x {count}" for name, count in host_ops(counts).items())
    on_gpu = sum(count for name, count in counts.items() if name.startswith("gpu::"))
    verdict = f"FAILED: {left}" if left else "none"
    return f"{format_size(plan.size)} | {on_gpu} | {verdict}", not left


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds models/")
    parser.add_argument("exports", type=Path)
    parser.add_argument("names", nargs="*", help="file names, without .onnx")
    parser.add_argument(
        "--imgsz", type=lambda text: DetectorSettings.parse(imgsz=text).model.size, default="128"
    )
    args = parser.parse_intermixed_args()
    real = args.data / "models"
    if not real.is_dir():
        parser.error(f'there is no folder "{real}": run `make test-data`')
    files = [*args.exports.glob("*.onnx"), *default_models(real, args.exports)]
    known = {file.stem: file for file in files}
    if unknown := set(args.names) - set(known):
        parser.error(f"no model is named {', '.join(unknown)}: choose from {', '.join(known)}")

    print("| Model | Weights | Input | GPU ops | Ops on the host |\n|---|---|---|---|---|")
    failures = 0
    for file in [known[name] for name in args.names] or default_models(real, args.exports):
        try:
            cells, passed = check(file, args.imgsz)
        except YoloRocmError as error:
            cells, passed = f"| | FAILED: {error.message}", False
        weights = "random" if file.parent == args.exports else "real"
        print(f"| {file.stem} | {weights} | {cells} |", flush=True)
        failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    sys.exit(main())
