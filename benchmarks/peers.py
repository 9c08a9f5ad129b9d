"""Races this project against Ultralytics, on the same weights and inputs.

`make bench` gives every CPU row. With ARGS, `--headline` gives only the first three, `--chart
docs/performance.svg` redraws the chart, and `--gpu torch` or `--gpu rocm` gives the GPU rows.
Ultralytics has an environment of its own (peers.txt), which takes 6 GB and needs Debian's libgl1.
For a GPU, PEER_PYTHON names a Python that has Ultralytics and the right PyTorch for the card.

Each contender runs in its own process, on 60 frames of 1080p H.264, 48 COCO photos, and 24 of those
enlarged to 12 megapixels. The times include decoding. After a warm-up the contenders take turns,
for five rounds in the headline rows and three in the others, and each ratio is taken within a
round. A missed speed target is only reported, but an AP under its minimum fails the run.
"""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.accuracy import LEAST_AP, check_accuracy
from benchmarks.contenders import Bench
from benchmarks.cpu_rows import check_other_settings, compare_on_cpu
from benchmarks.gpu_rows import compare_on_gpu
from benchmarks.headline import measure_headline
from benchmarks.report import write_chart
from benchmarks.workers import NO_TELEMETRY

MOST_LATER_ROUNDS = 3


def on_cpu(bench: Bench, options: argparse.Namespace) -> None:
    ours, flags = bench.ours(), ""
    if (facts := ours.ask("describe"))["is_gpu"]:
        print("With no flags this machine uses its GPU, so these CPU rows add --device openvino.\n")
        ours, flags = bench.ours(device="openvino"), "--device openvino"
        facts = ours.ask("describe")
    peer = bench.peer(bench.model, device="cpu")
    print("Measuring the three headline rows, which takes a few minutes.", file=sys.stderr)
    print(measure_headline(bench, ours, peer, options.rounds))
    check_accuracy(bench.data, bench.model, {flags: LEAST_AP})
    if options.headline:
        return
    rounds = min(options.rounds, MOST_LATER_ROUNDS)
    panels = compare_on_cpu(bench, ours, peer, facts["device"], rounds)
    if options.chart:
        write_chart(options.chart, panels)
    check_other_settings(bench)


def count(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer-python", type=Path, required=True)
    parser.add_argument("--rounds", type=count, default=5)
    rows = parser.add_mutually_exclusive_group()
    rows.add_argument("--headline", action="store_true", help="only the first three rows and AP")
    rows.add_argument("--chart", type=Path, help="where to write the CPU rows as SVG")
    rows.add_argument("--gpu", metavar="DEVICE", help="run the GPU rows on rocm or torch")
    parser.add_argument("--peer-device", help="Ultralytics' device for the GPU rows, if not ours")
    parser.add_argument("--photos", type=count, help="the size of the GPU rows' folder")
    options = parser.parse_args()
    if not options.gpu and (options.photos or options.peer_device):
        parser.error("--photos and --peer-device need --gpu")
    if not (options.data / "coco/images").is_dir():
        parser.error(f'"{options.data}" has no coco/images. Set YOLO_ROCM_TEST_DATA.')
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.update(NO_TELEMETRY, YOLO_CONFIG_DIR=str(scratch))
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # A warm start has compiled bytecode.
        bench = Bench(options.data, options.peer_python, scratch, stack)
        if options.gpu:
            compare_on_gpu(bench, options.gpu, options.peer_device, options.photos, options.rounds)
        else:
            on_cpu(bench, options)


if __name__ == "__main__":
    main()
