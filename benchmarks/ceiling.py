"""How many images a second Python can feed to eight GPUs: in one process, and as their parent.

The images are tiny JPEGs with two objects, so that decoding does not hide Python's serial cost.
One process runs an engine that only repeats its first answer. The parent runs real workers on a
small network, so its ceiling is taken from its own CPU time, not from the clock.
"""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from tests.support import graphs, scenes
from yolo_rocm.engines.onnxruntime import CpuEngine
from yolo_rocm.engines.session import Graph, Session
from yolo_rocm.executor import Pool
from yolo_rocm.fleet.pool import FleetPool
from yolo_rocm.inputs.frames import ReadOptions
from yolo_rocm.inputs.sources import Source
from yolo_rocm.models.load import load
from yolo_rocm.models.options import LoadOptions
from yolo_rocm.pipeline import Pipeline
from yolo_rocm.predictor import RunOptions
from yolo_rocm.stream import Stream, outcome_as_result
from yolo_rocm.types import Array

GPUS = 8
IMAGES, ROUNDS = 3000, 3
LOADING = LoadOptions("cpu", batch=8, conserve_cpu=True)


class FreeSession:
    def __init__(self, real: Session) -> None:
        self.input = real.input
        self.input[...] = scenes.two_squares()
        self._outputs = real.run()

    def run(self) -> list[Array]:
        return self._outputs

    def close(self) -> None:
        pass


class FreeEngine:
    description, default_precision = "an engine that costs nothing", "fp32"
    cores, bulk_sessions, bulk_batch = 0, 2 * GPUS, 8

    def open(self, graph: Graph, threads: int = 0) -> Session:
        return FreeSession(CpuEngine(conserve_cpu=True).open(graph, 1))


def one_process(path: Path) -> Pool:
    model, _ = load(path, LOADING)
    model.engine = FreeEngine()
    return Pool(model, RunOptions())


def parent(path: Path) -> Pool:
    return FleetPool(path, ["cpu"] * GPUS, LOADING, RunOptions())


def seconds_per_image(pool: Pool, image: Path) -> tuple[float, float]:
    """By the clock, and of this process's CPU."""
    sources = itertools.repeat(Source("image", image.name, str(image)), IMAGES)
    clock, cpu = time.perf_counter(), time.process_time()
    with Pipeline() as pipeline:
        outcomes = Stream(pool, ReadOptions(), track=False).run(pipeline, sources)
        objects = sum(len(outcome_as_result(outcome).detections) for outcome in outcomes)
    assert objects == 2 * IMAGES
    return (time.perf_counter() - clock) / IMAGES, (time.process_time() - cpu) / IMAGES


def row(name: str, open_pool: Callable[[Path], Pool], model: Path, image: Path) -> str:
    with closing(open_pool(model)) as pool:
        _warm_up, *rounds = (seconds_per_image(pool, image) for _ in range(1 + ROUNDS))
    clock, cpu = map(statistics.median, zip(*rounds, strict=True))
    return f"| {name} | {1 / clock:,.0f} | {1e6 * cpu:.0f} | {1 / cpu:,.0f} |"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = graphs.save(graphs.square_finder(), Path(folder, "squares.onnx"))
        image = scenes.save(scenes.two_squares(), Path(folder, "tiny.jpg"))
        print("| | Images/s here | Its CPU µs per image | Images/s on one core of its own |")
        print("|---|---|---|---|")
        print(row("One process, free engine", one_process, model, image))
        print(row(f"Parent of {GPUS} processes", parent, model, image))


if __name__ == "__main__":
    main()
