"""With this folder on PYTHONPATH, `rocm` is the CPU posing as a GPU, in every process.

A file called `compiling`, `hung` or `broken` in the folder $FAKE_GPU holds it in that state.
"""

import os
import time
from pathlib import Path

from yolo_rocm.engines import devices
from yolo_rocm.engines.onnxruntime import CpuEngine
from yolo_rocm.errors import DeviceError
from yolo_rocm.system import progress

STATES = Path(os.environ["FAKE_GPU"])


def wait_while(state):
    while (STATES / state).exists():
        time.sleep(0.02)


class FakeGpu(CpuEngine):
    def __init__(self, *_):
        super().__init__(conserve_cpu=True)
        self.device, self.description = "rocm:0", "rocm:0 (Fake GPU)"
        self.is_gpu = True

    def open(self, graph, threads=0):
        if (STATES / "broken").exists():
            raise DeviceError("The GPU is broken.")
        if (STATES / "compiling").exists():
            with progress.slow_step("Compiling", is_long=True):
                wait_while("compiling")
        session = super().open(graph, threads)
        run = session.run
        session.run = lambda: wait_while("hung") or run()
        return session


devices.open_migraphx = FakeGpu
