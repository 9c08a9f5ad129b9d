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
from dataclasses import replace
from pathlib import Path

from tests.support import graphs, scenes
from yolo_rocm.engines.onnxruntime import CpuEngine
from yolo_rocm.engines.session import Engine, Graph, Session
from yolo_rocm.models.load import load
from yolo_rocm.runtime.executor import Executor, ThreadExecutor
from yolo_rocm.runtime.stream import stream
from yolo_rocm.runtime.supervisor import SupervisedExecutor
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.types import Array, Source

GPUS = 8
IMAGES, ROUNDS = 3000, 3
SETTINGS = DetectorSettings.parse(device="cpu", batch=8, conserve_cpu=True)


class FreeSession:
    def __init__(self, real: Session) -> None:
        self.input = real.input
        self.input[...] = scenes.two_squares()
        self._outputs = real.run()

    def run(self) -> list[Array]:
        return self._outputs

    def close(self) -> None:
        pass


class FreeEngine(Engine):
    def open(self, graph: Graph, threads: int = 0) -> Session:
        return FreeSession(CpuEngine(conserve_cpu=True).open(graph, 1))


def one_process(path: Path) -> Executor:
    model, _ = load(replace(SETTINGS.model, model=path))
    model.engine = FreeEngine("free", "no cost", ("fp32",), bulk_sessions=2 * GPUS, bulk_batch=8)
    return ThreadExecutor(model)


def parent(path: Path) -> Executor:
    return SupervisedExecutor(SETTINGS.but(model=path), ["cpu"] * GPUS)


def seconds_per_image(executor: Executor, image: Path) -> tuple[float, float]:
    """By the clock, and of this process's CPU."""
    sources = itertools.repeat(Source("image", image.name, str(image)), IMAGES)
    clock, cpu = time.perf_counter(), time.process_time()
    objects = sum(len(result.detections) for result in stream(executor, sources, SETTINGS))
    assert objects == 2 * IMAGES
    return (time.perf_counter() - clock) / IMAGES, (time.process_time() - cpu) / IMAGES


def row(name: str, open_executor: Callable[[Path], Executor], model: Path, image: Path) -> str:
    with closing(open_executor(model)) as executor:
        _warm_up, *rounds = (seconds_per_image(executor, image) for _ in range(1 + ROUNDS))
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
