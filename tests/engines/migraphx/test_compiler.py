import os
import signal
from pathlib import Path

import pytest

from tests.emulator.counters import totals_in
from tests.support import graphs, scenes
from tests.support.cli import error_of, records, run, start, wait_until
from yolo_rocm.engines.migraphx import engine
from yolo_rocm.system import progress
from yolo_rocm.system.cache import state_folder

pytestmark = pytest.mark.migraphx


def programs():
    return list(state_folder().glob("programs/*/*.mxr"))


def compiles(*flags, model="squares.onnx"):
    return "Compiling" in run("compile", model, "--device", "ref", *flags).stderr


def test_whatever_changes_the_program_compiles_again(ref, model, monkeypatch):
    assert compiles()
    assert not compiles()
    assert compiles("--precision", "fp16")
    assert compiles("--imgsz", "64")
    graphs.save(graphs.square_finder(bias=-8.001), model)
    assert compiles()
    monkeypatch.setenv("MIGRAPHX_DISABLE_MLIR", "1")
    assert compiles()
    upgraded = [*engine.loaded_libraries("libmigraphx_c"), Path(__file__)]
    monkeypatch.setattr(engine, "loaded_libraries", lambda _: upgraded)
    assert compiles()
    assert len(programs()) == 6

    monkeypatch.setenv("MIGRAPHX_TRACE_PASSES", "0")
    assert not compiles(model=model.rename("renamed.onnx"))


def test_a_truncated_entry_is_compiled_again(ref, model):
    compiles()
    os.truncate(programs()[0], 1000)
    assert compiles()


def test_elapsed_time_shows(ref, model, monkeypatch):
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 0)
    assert "Compiling for ref: 0 s elapsed" in run("compile", model, "--device", ref).stderr


def test_eight_processes_compile_once(ref, model, photo):
    arguments = ("detect", photo, "--model", model, "--device", ref, "--no-output")
    outputs = [process.communicate() for process in [start(*arguments) for _ in range(8)]]
    assert [out.splitlines() for out, _ in outputs] == [scenes.TWO_SQUARES_TEXT] * 8
    assert sum("Compiling for ref..." in err for _, err in outputs) == 1


def test_an_unsupported_op_is_named(ref):
    network = graphs.constant_output(graphs.with_rows([]))
    network.graph.node[0].CopyFrom(
        graphs.helper.make_node("Det", ["square"], network.graph.node[0].output)
    )
    network.graph.initializer.append(graphs.helper.make_tensor("square", 1, [1, 1], [1.0]))
    error = error_of("compile", graphs.save(network, "odd.onnx"), "--device", ref)
    assert "MIGraphX cannot compile this model" in error
    assert "Det" in error


def test_an_abort_is_explained_and_auto_goes_on_loudly(emulator, model, photo, monkeypatch):
    monkeypatch.setenv("EMU_FAULT", "abort,in=compile")
    error = error_of("detect", photo, "--model", model, "--device", "rocm")
    assert "aborted while compiling" in error
    assert "MIGRAPHX_DISABLE_MLIR=1" in error
    assert programs() == []

    result = run("detect", photo, "--model", model, "--device", "auto")
    assert "on the CPU, because the first choice failed. MIGraphX aborted" in result.stderr
    assert result.stdout.splitlines()[:2] == scenes.TWO_SQUARES_TEXT


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopping_a_hung_compile_leaves_no_process(emulator, model, monkeypatch, stop, status):
    monkeypatch.setenv("EMU_FAULT", "hang,in=compile")
    monkeypatch.setenv("EMU_STATS", str(Path.cwd()))
    with start("compile", model, "--device", "rocm") as parent:
        next(line for line in parent.stderr if "Compiling" in line)
        (child,) = wait_until(lambda: children_of(parent.pid))
        wait_until(lambda: totals_in(Path.cwd(), compiling=True)["faults"])
        parent.send_signal(stop)
        assert parent.wait(30) == status
    wait_until(lambda: state_of(child)[:1] in ([], ["Z"]))
    assert programs() == []
    assert not Path("squares.mxr").exists()


def state_of(process):
    try:
        return (process / "stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def children_of(pid):
    return [path for path in Path("/proc").glob("[0-9]*") if state_of(path)[1:2] == [str(pid)]]


def test_ten_images_of_mixed_sizes_at_batch_4_compile_once(ref, model):
    for n in range(10):
        scenes.save(scenes.two_squares().repeat(n + 1, 0).repeat(n + 1, 1), f"in/{n}.png")
    found = records("in", "--model", model, "--device", ref, "--batch", 4)
    assert [record["detections"][0]["box"][2] for record in found] == [64 * n for n in range(1, 11)]
    assert len(programs()) == 1
