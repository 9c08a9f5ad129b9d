"""Several emulated GPUs. HIP counts them once, so each run is a new process."""

import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.emulator.counters import totals_in
from tests.emulator.hip import Gpu
from tests.support import graphs, scenes
from tests.support.cli import run
from tests.support.emulated import FP16, assert_gpu_agrees, on_gpu
from tests.support.workers import is_running
from yolo_rocm.engines.migraphx.engine import MigraphxEngine
from yolo_rocm.models.load import load
from yolo_rocm.models.spec import Plan
from yolo_rocm.settings.model import ModelSettings
from yolo_rocm.system.cache import state_folder

pytestmark = [pytest.mark.migraphx, pytest.mark.usefixtures("emulator", "shared_cache")]
TARGETS = "gfx1100,gfx1100,gfx90a"


@pytest.fixture(autouse=True)
def three_gpus(emulator, default_to_the_small_model, monkeypatch):
    monkeypatch.setenv("EMU_GFX", TARGETS)
    for number in range(24):  # Each differs, so that a result in the wrong place shows.
        left, top = number % 4 * 32, number // 4 % 3 * 32
        colour = (255, 0, 0) if number < 12 else (0, 0, 255)
        picture = scenes.squares(([left, top, left + 32, top + 32], colour))
        scenes.save(picture, f"in/{number:02}.png")


def notices_of_a_whole_run(device, **variables):
    """It must give the CPU's results, and leave no process that used a GPU."""
    flags = ("--device", device, "--no-verify")
    result = assert_gpu_agrees(
        FP16, "in", "--batch", 1, gpu_flags=flags, EMU_STATS=Path.cwd(), **variables
    )
    assert not any(is_running(path.stem) for path in Path.cwd().glob("*.json"))
    return result.stderr


def test_each_gfx_target_is_compiled_once(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "empty"))
    notices = notices_of_a_whole_run("rocm:all")
    assert "Dropping" not in notices
    assert sorted(re.findall(r"Compiling for (\w+)\S*\.\.\.", notices)) == ["gfx1100", "gfx90a"]
    assert len(list(state_folder().glob("programs/*/*.mxr"))) == 2
    assert all(f"on rocm:{index} (Emulated GPU" in notices for index in range(3))
    assert all(totals_in(Path.cwd())[f"kernels_on_gpu_{index}"] for index in range(3))


@pytest.mark.parametrize(
    ("gpu", "fault", "cause"),
    [
        (0, "fail,call=hipSetDevice", "There is no usable AMD GPU"),
        (0, "abort,call=hipSetDevice", "The worker died (Aborted)"),
        (1, "fail,call=hipStreamSynchronize,from=3", "The GPU failed in hipStreamSynchronize"),
        (1, "abort,from=100", "The worker died (Aborted)"),
        (1, "hang,from=100", "The GPU gave no answer"),
        (1, "nan", "The model's output holds NaN"),
    ],
)
def test_a_bad_gpus_work_moves(gpu, fault, cause):
    run("detect", "in/00.png", "--device", "rocm:0")  # The compile is not under test.
    variables = {"EMU_FAULT": f"{fault},gpu={gpu}", "YOLO_ROCM_GPU_TIMEOUT": 3}
    notices = notices_of_a_whole_run("rocm:0,1", **variables)
    assert f"Dropping rocm:{gpu}, whose work moves to rocm:{1 - gpu}. {cause}" in notices


def test_a_gpu_that_hangs_in_a_compile_hands_it_over(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "empty"))
    variables = {"EMU_FAULT": "hang,in=compile,gpu=0", "YOLO_ROCM_GPU_TIMEOUT": 1}
    notices = notices_of_a_whole_run("rocm:0,1", **variables)
    assert "Dropping rocm:0, whose work moves to rocm:1. The GPU gave no answer" in notices
    assert "rocm:0: Compiling for gfx1100: done" not in notices
    assert "rocm:1: Compiling for gfx1100: done" in notices


@pytest.mark.parametrize(
    ("device", "variables", "error"),
    [
        (
            "rocm:0,2",
            {"EMU_FAULT": "fail,call=hipSetDevice"},
            "Every GPU has failed. The last was rocm:2",
        ),
        ("rocm:0,3", {}, "no GPU at rocm:3: rocm sees 3"),
        ("rocm:all", {"EMU_GPUS": 0}, "no usable GPU for --device rocm:all"),
    ],
)
def test_a_lack_of_gpus_is_an_error(device, variables, error):
    result = on_gpu("detect", "in", "--device", device, status=1, **variables)
    assert result.stdout == ""
    assert error in result.stderr.partition("Error: ")[2]


def gpus_that_check(model, indexes):
    loaded, _ = load(ModelSettings(model=model, device="rocm:0"))
    checked = []
    with loaded.graph(Plan(loaded.spec.size)) as graph:
        for index in indexes:
            noting = replace(graph, check=lambda _, index=index: checked.append(index))
            MigraphxEngine(index).open(noting).close()
    return checked


def test_a_shared_program_is_checked_on_each_gpu():
    tiny = graphs.save(graphs.constant_output(graphs.with_rows([], classes=2)), "tiny.onnx")
    with closing(Gpu(TARGETS)) as process:
        assert process.call(gpus_that_check, tiny, (0, 1, 1, 0)) == [0, 1]
