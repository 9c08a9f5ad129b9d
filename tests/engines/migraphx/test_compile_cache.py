import json
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.emulator.counters import totals_in
from tests.support import graphs
from yolo_rocm.engines.migraphx.compile_cache import CompileCache
from yolo_rocm.engines.migraphx.engine import MigraphxEngine
from yolo_rocm.engines.session import Graph
from yolo_rocm.errors import DeviceError
from yolo_rocm.system import cache
from yolo_rocm.system.files import sha256

GPU = {"gfx_name": "gfx1100"}


def solved(problem, solution="fast"):
    return [{"name": "convolution", "problem": problem}, solution]


def add(*pairs, key="a"):
    with CompileCache({"gpu": key}).lent() as (problems, _):
        problems.write_text(json.dumps(pairs))


def known(key="a"):
    with CompileCache({"gpu": key}).lent() as (problems, _):
        return json.loads(problems.read_text()) if problems.exists() else []


def stored_file():
    (path,) = cache.state_folder().glob("programs/*/problems.json")
    return path


@pytest.mark.parametrize("nest", [list, lambda pairs: [[GPU, pairs]]], ids=["flat", "by GPU"])
def test_compiles_that_overlap_both_add_what_they_solved(nest):
    with CompileCache({"gpu": "a"}).lent() as (problems, _):
        add(*nest([solved(1)]))
        problems.write_text(json.dumps(nest([solved(2), solved(3, None)])))
    assert known() == nest([solved(1), solved(2)])
    assert known(key="another") == []


def test_a_compile_that_fails_or_writes_half_a_file_changes_nothing():
    add(solved(1))
    with suppress(DeviceError), CompileCache({"gpu": "a"}).lent() as (problems, _):
        problems.write_text(json.dumps([solved(2)]))
        raise DeviceError("It was killed.")
    with CompileCache({"gpu": "a"}).lent() as (problems, _):
        problems.write_text('[[{"name": ')
    assert known() == [solved(1)]


@pytest.mark.parametrize("damage", ["", "[[", "null", '{"ab": 1}', "[[1, 2]]", "[[{}, 2]]"])
def test_a_damaged_file_never_reaches_a_compile(damage):
    add(solved(1))
    stored_file().write_text(damage)
    assert known() == []


def test_cleaning_removes_both_caches_unless_they_are_in_use():
    add(solved(1))
    with CompileCache({"gpu": "a"}).lent() as (_, kernels):
        kernels.mkdir()
        assert cache.clear() == 0
    assert cache.clear() > 0
    assert (known(), kernels.exists()) == ([], False)


def kernels_timed_for(name, monkeypatch):
    """Compiles and checks a sum. Without MLIR, only an exhaustive compile searches."""
    network, builder = graphs.empty_model((1, 1, 2, 8), opset=11, name=name)
    builder.op("ReduceSum", builder.op("Relu", "images"), axes=[3], name="output0")
    path, counters = graphs.save(network, f"{name}.onnx"), Path(name).absolute()
    counters.mkdir()
    graph = Graph(path, sha256(path), "images", (1, 1, 2, 8), tune="exhaustive")
    engine = MigraphxEngine(0)
    with monkeypatch.context() as counting:
        counting.setenv("EMU_STATS", str(counters))
        with engine.compiled(graph):
            pass
    with closing(engine.open(graph)) as session:
        session.input[...] = 2
        assert session.run()[0].ravel().tolist() == [16, 16]
    return totals_in(counters, compiling=True)["kernels"]


@pytest.mark.migraphx
def test_a_second_model_repeats_no_search_and_survives_a_bad_solution(
    emulator, monkeypatch, caplog
):
    caplog.set_level("INFO")
    first = kernels_timed_for("first", monkeypatch)
    assert kernels_timed_for("second", monkeypatch) < first / 10

    pairs = json.loads(stored_file().read_text())
    stored_file().write_text(json.dumps([[problem, {"algo": "none"}] for problem, _ in pairs]))
    assert kernels_timed_for("third", monkeypatch) >= first
    assert "Trying once more, without MIGraphX's own caches" in caplog.text
    assert list(cache.state_folder().glob("programs/*/problems.json")) == []
