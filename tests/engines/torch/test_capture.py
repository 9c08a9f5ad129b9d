"""Which builds capture a graph. The GPU's session runs on the CPU, with no streams or events."""

from contextlib import closing
from unittest.mock import MagicMock

import numpy as np
import pytest

from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.engines.session import Graph

pytestmark = pytest.mark.engines
SHAPE = (1, 3, 96, 128)


@pytest.mark.parametrize(
    ("hip", "switch", "captures"),
    [
        (None, "1", True),
        ("6.4.43482-0f2d60242", "1", False),
        ("7.1.25424", "1", True),
        ("7.2.53211", "1", False),
        ("7.14.60850", "1", True),
        ("7.14.60850", "0", False),
    ],
)
def test_a_hip_that_gets_graphs_wrong_runs_step_by_step(
    hip, switch, captures, torch, cpu_build, model, monkeypatch
):
    from yolo_rocm.engines.torch import engine

    cuda, cpu = MagicMock(), torch.device("cpu")
    monkeypatch.setenv("YOLO_ROCM_HIP_GRAPH", switch)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch, "device", lambda *_: cpu)
    monkeypatch.setattr(engine, "_pinned", lambda shape, dtype: torch.zeros(shape, dtype=dtype))
    reference = open_on_cpu(model, SHAPE)
    with closing(engine._GpuSession(Graph(model, "", "images", SHAPE), 0, False)) as session:
        session.input[...] = reference.input[...] = np.random.default_rng(0).random(SHAPE)
        (output,) = session.run()
        assert cuda.CUDAGraph.return_value.replay.called == captures
        assert not hip or session.hip_graph.is_used == captures
        if not captures:
            np.testing.assert_allclose(output, reference.run()[0], rtol=1e-3, atol=1e-4)
