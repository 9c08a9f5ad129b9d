"""Which builds capture a graph, and what a failed capture leaves.

The GPU's session runs on the CPU, with stand-ins for streams, events and graphs.
"""

import itertools
from contextlib import closing, contextmanager
from unittest.mock import MagicMock

import numpy as np
import pytest

from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.engines.session import Graph
from yolo_rocm.errors import DeviceError

pytestmark = pytest.mark.engines
SHAPE = (1, 3, 96, 128)


@pytest.fixture
def cuda(torch, cpu_build, monkeypatch):
    from yolo_rocm.engines.torch import engine

    cuda, cpu = MagicMock(), torch.device("cpu")
    cuda.Stream.side_effect = itertools.cycle([MagicMock(), MagicMock()])  # PyTorch has a pool.
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch, "device", lambda *_: cpu)
    monkeypatch.setattr(engine, "_pinned", lambda shape, dtype: torch.zeros(shape, dtype=dtype))
    monkeypatch.setattr(engine, "_failed_captures", {})
    return cuda


def gpu_session(model):
    from yolo_rocm.engines.torch import engine

    return closing(engine._GpuSession(Graph(model, "", "images", SHAPE), 0, False))


def assert_computes(session, model):
    reference = open_on_cpu(model, SHAPE)
    session.input[...] = reference.input[...] = np.random.default_rng(0).random(SHAPE)
    np.testing.assert_allclose(session.run()[0], reference.run()[0], rtol=1e-3, atol=1e-4)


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
    hip, switch, captures, torch, cuda, model, monkeypatch
):
    monkeypatch.setenv("YOLO_ROCM_HIP_GRAPH", switch)
    monkeypatch.setattr(torch.version, "hip", hip)
    with gpu_session(model) as session:
        session.run()
        assert cuda.CUDAGraph.return_value.replay.called == captures
        assert not hip or session.hip_graph.is_used == captures
        if not captures:
            assert_computes(session, model)


@pytest.mark.parametrize(("hip", "mode"), [(None, "thread_local"), ("7.14.60850", "relaxed")])
def test_on_rocm_a_capture_allows_miopens_own_calls(hip, mode, torch, cuda, model, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", hip)
    with gpu_session(model):
        assert cuda.graph.call_args.kwargs["capture_error_mode"] == mode


@pytest.mark.parametrize("hip", [None, "7.14.60850"])
def test_after_a_failed_capture_sessions_run_step_by_step_on_other_streams(
    hip, torch, cuda, model, monkeypatch, caplog
):
    @contextmanager
    def broken_capture(graph, stream, capture_error_mode):
        stream.synchronize.side_effect = RuntimeError("the stream is capturing")
        yield
        try:
            raise RuntimeError("miopenStatusUnknownError")
        finally:
            raise RuntimeError("operation failed due to a previous error during capture")

    monkeypatch.setattr(torch.version, "hip", hip)
    cuda.graph.side_effect = broken_capture
    for _ in range(3):
        with gpu_session(model) as session:
            assert_computes(session, model)
            assert cuda.stream.call_args.args[0] is not cuda.graph.call_args.kwargs["stream"]
            said = "not used, as a capture failed: miopenStatusUnknownError" if hip else "None"
            assert str(session.hip_graph) == said
    (warning,) = (record for record in caplog.records if record.levelname == "WARNING")
    assert "could not capture" in warning.message
    assert "miopenStatusUnknownError" in warning.message


def test_a_fault_before_the_capture_is_an_error(cuda, model):
    cuda.Stream.side_effect = None
    cuda.Stream.return_value.synchronize.side_effect = RuntimeError("illegal memory access")
    with pytest.raises(DeviceError, match="illegal memory access"):
        gpu_session(model)
