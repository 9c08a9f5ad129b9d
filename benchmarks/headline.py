"""The three headline ratios: this project with no flags, against Ultralytics on ONNX Runtime."""

import statistics
from dataclasses import dataclass

from benchmarks.contenders import ORT, OURS, Bench, doing
from benchmarks.report import Timings, ratio, spread, take_turns, verdict
from benchmarks.workers import Worker

VIDEO, PHOTOS, LARGE_PHOTOS = "1080p video", "COCO photos", "12 MP photos"
TARGETS_WITH_BF16 = {VIDEO: 3.6, PHOTOS: 3.3, LARGE_PHOTOS: 4.5}
TARGETS_WITHOUT_BF16 = {VIDEO: 2.2, PHOTOS: 1.7, LARGE_PHOTOS: 2.7}
_BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}


@dataclass(frozen=True)
class Row:
    name: str
    timings: Timings
    multiply_adds: float
    """The mean for a frame, at the sizes that these inputs ran at."""


def measure_headline(bench: Bench, ours: Worker, peer: Worker, rounds: int) -> str:
    rows, peaks = [], []
    for name, path in (
        (VIDEO, bench.video),
        (PHOTOS, bench.photos),
        (LARGE_PHOTOS, bench.large_photos),
    ):
        timings = take_turns(doing("files", path, {OURS: ours, ORT: peer}), rounds)
        rows.append(Row(name, timings, ours.run("work", path)))
        peaks.append(ours.run("peak"))  # After each input, so that one busy moment cannot lower it.
    facts = ours.ask("describe")
    has_bf16 = bool(_BF16_FLAGS & set(facts["cpu"].split()))
    setting = (
        f"{OURS} ran on {facts['engine']} in {facts['precision']}. The targets are for a CPU "
        f"{'with' if has_bf16 else 'without'} bf16.\nThe limit is the whole model's GFLOP over "
        f"the {2 * max(peaks) / 1e9:.0f} GFLOP/s that {facts['cores']} cores reached in this run."
    )
    return f"{headline_table(rows, max(peaks), has_bf16)}\n\n{setting}"


def headline_table(rows: list[Row], peak_rate: float, has_bf16: bool) -> str:
    """`peak_rate` is in multiply-adds a second, each of which is two FLOP."""
    targets = TARGETS_WITH_BF16 if has_bf16 else TARGETS_WITHOUT_BF16
    lines = [
        "| With no flags | Times as fast as Ultralytics on ONNX Runtime | Range | Target "
        "| Share of the CPU's limit | Their ms | Our ms | The limit's ms | GFLOP |",
        "|---" * 9 + "|",
    ]
    for row in rows:
        ratios, limit = ratio(row.timings, ORT, OURS), row.multiply_adds / peak_rate
        theirs, ours = (statistics.median(row.timings[name]) for name in (ORT, OURS))
        cells = [row.name, spread(ratios), verdict(ratios, targets[row.name])]
        cells += [f"{limit / ours:.0%}", *(f"{1000 * s:.1f}" for s in (theirs, ours, limit))]
        lines.append(f"| {' | '.join(cells)} | {2 * row.multiply_adds / 1e9:.2f} |")
    return "\n".join(lines)
