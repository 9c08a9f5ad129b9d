"""HIP graphs on the emulated GPU. Its HIP drops partial workgroups, so tests claim a later one."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

from tests.emulator.counters import counts_during
from tests.support import graphs
from tests.support.cli import error_of, run
from yolo_rocm.checks.engines import try_engine
from yolo_rocm.engines.migraphx.engine import MigraphxEngine
from yolo_rocm.engines.migraphx.hip import HipDevice
from yolo_rocm.engines.migraphx.sessions import open_session
from yolo_rocm.engines.session import Graph, HipGraph
from yolo_rocm.errors import DeviceError
from yolo_rocm.models.graph.builder import floats
from yolo_rocm.settings.tuning import Tuning
from yolo_rocm.system.files import sha256

pytestmark = [pytest.mark.migraphx, pytest.mark.usefixtures("emulator", "shared_cache")]
WHOLE_WORKGROUPS, WITH_A_TAIL, UNDER_A_WORKGROUP = 4096, 2049, 61
"""Widths of the input."""
OLD_HIP = "HIP before 7.1 can drop work from a graph, and this is 6.4"
CALLS = ("hipExtModuleLaunchKernel", "hipMemcpyAsync", "hipStreamSynchronize")


@pytest.fixture
def claim(monkeypatch):
    return lambda *release: monkeypatch.setattr(HipDevice, "runtime_release", lambda _: release)


def program(width, factor=2):
    network, builder = graphs.empty_model((1, 3, 1, width))
    builder.op("Mul", builder.op("Relu", "images"), floats(factor), name="output0")
    path = graphs.save(network, "scale.onnx")
    with MigraphxEngine(0).compiled(Graph(path, sha256(path), "images", (1, 3, 1, width))) as mxr:
        return mxr


def opened(mxr):
    return closing(MigraphxEngine(0).open_mxr(mxr))


def assert_doubles(session, runs=3):
    for seed in range(runs):
        session.input[...] = np.random.default_rng(seed + 7).random(session.input.shape)
        assert (session.run()[0] == 2 * session.input).all()


def test_a_runtime_that_drops_work_is_refused():
    with opened(program(WHOLE_WORKGROUPS)) as session:
        assert session.hip_graph == HipGraph(False, OLD_HIP)
        assert counts_during(session.run, *CALLS) == dict(zip(CALLS, (1, 2, 1), strict=True))


@pytest.mark.parametrize(
    ("release", "is_used"),
    [((7, 0), False), ((7, 1), True), ((7, 2), False), ((7, 13), True), ((10, 0), True)],
    ids=str,
)
def test_which_releases_capture(claim, release, is_used):
    claim(*release)
    with opened(program(WHOLE_WORKGROUPS)) as session:
        assert session.hip_graph.is_used == is_used
        assert_doubles(session)


def test_a_replay_needs_no_launch_or_copy_from_the_host(claim):
    claim(7, 1)
    with opened(program(WHOLE_WORKGROUPS)) as session:
        counts = counts_during(session.run, *CALLS, "kernels", "allocations")
    assert list(counts.values()) == [0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("width", "reason"),
    [(WITH_A_TAIL, "gave other results"), (UNDER_A_WORKGROUP, "could not be captured")],
)
def test_a_broken_graph_is_caught_and_the_session_works_without(claim, width, reason):
    claim(7, 1)
    with opened(program(width)) as session:
        assert not session.hip_graph.is_used
        assert reason in session.hip_graph.reason
        assert_doubles(session)


def test_a_program_that_ignores_its_input_cannot_vouch_for_a_graph(claim, monkeypatch):
    claim(7, 1)
    mxr = program(WHOLE_WORKGROUPS)
    monkeypatch.setenv("EMU_FAULT", "skip")
    with opened(mxr) as session:
        assert "one answer to both test inputs" in session.hip_graph.reason


@pytest.mark.parametrize("width", [WHOLE_WORKGROUPS, WITH_A_TAIL, UNDER_A_WORKGROUP])
def test_nothing_leaks(claim, width):
    claim(7, 1)
    mxr = program(width)

    def use():
        open_session(mxr, HipDevice(0)).close()

    use()
    assert set(counts_during(use, "live_allocations", "live_pins").values()) == {0}


def test_sessions_capture_and_fail_while_others_load_and_run(claim):
    claim(7, 1)
    files = [program(width) for width in (WHOLE_WORKGROUPS, UNDER_A_WORKGROUP, WITH_A_TAIL)]

    def use(mxr):
        with opened(mxr) as session:
            assert_doubles(session, runs=20)
            return session.hip_graph.is_used

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, files * 4)) == [True, False, False] * 4


def test_a_replay_that_hangs_is_an_error(claim, monkeypatch):
    claim(7, 1)
    mxr = program(WHOLE_WORKGROUPS)
    monkeypatch.setenv("YOLO_ROCM_GPU_TIMEOUT", "1")
    with opened(mxr) as session, ExitStack() as stack:
        assert session.hip_graph.is_used
        stack.callback(monkeypatch.delenv, "EMU_FAULT")
        monkeypatch.setenv("EMU_FAULT", "hang")
        with pytest.raises(DeviceError, match="gave no answer"):
            session.run()


def test_graphs_can_be_switched_off(claim, monkeypatch, model, photo):
    claim(7, 1)
    monkeypatch.setenv("YOLO_ROCM_HIP_GRAPH", "0")
    with opened(program(WHOLE_WORKGROUPS)) as session:
        assert session.hip_graph == HipGraph(False, "YOLO_ROCM_HIP_GRAPH is 0")
    monkeypatch.setenv("YOLO_ROCM_HIP_GRAPH", "off")
    assert "Give 0 or 1" in error_of(
        "detect", photo, "--model", model, "--device", "rocm", status=2
    )


@pytest.mark.parametrize(("switch", "is_used"), [("", False), ("1", True)])
def test_tuning_rules_a_graph_out_unless_the_user_asks_for_one(claim, monkeypatch, switch, is_used):
    claim(7, 1)
    monkeypatch.setenv("YOLO_ROCM_HIP_GRAPH", switch)
    engine = MigraphxEngine(0)
    engine.use(Tuning(hip_graph=False))
    with closing(engine.open_mxr(program(WHOLE_WORKGROUPS))) as session:
        assert session.hip_graph.is_used == is_used
        assert_doubles(session)


def test_a_detector_whose_capture_fails_gives_the_same_results(claim, model, photo):
    detect = ("detect", photo, "--model", model, "--device", "rocm")
    expected = run(*detect).stdout
    claim(7, 1)
    assert run(*detect).stdout == expected


def test_benchmark_says_why_there_is_no_graph(model, photo):
    command = ("benchmark", photo, "--model", model, "--device", "rocm", "--runs", 1)
    assert f"HIP graph  not used, as {OLD_HIP}" in run(*command).stdout
    report = json.loads(run(*command, "--json").stdout)
    assert report["hip_graph"] == {"is_used": False, "reason": OLD_HIP}


@pytest.mark.amd
def test_doctor_says_why_there_is_no_graph():
    assert try_engine("rocm:0", 600).hip_graph == HipGraph(False, OLD_HIP)
