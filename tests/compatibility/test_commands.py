"""A script written against a release keeps working. Commands, flags and choices may be added."""

import json
import math
from pathlib import Path

import pytest

from tests.compatibility import surface
from tests.support.cli import error_of, run, start

SURFACE = json.loads(Path(__file__).with_name("surface.json").read_text())
REMOVED, NO_LONGER_SET = ("--quantise", "--fast-decode", "eval --fast"), ("--max-detections",)
RELEASED = {
    name: {k: v for k, v in facts.items() if k != "default" or not name.endswith(NO_LONGER_SET)}
    for name, facts in SURFACE.items()
    if name.startswith("yolo-rocm") and not name.endswith(REMOVED)
}


def breaks(released, today):
    for key in released | today:
        old, new = released.get(key), today.get(key)
        if key in ("flags", "choices", "envvar"):
            old, new = ({v} if isinstance(v, str) else set(v or ()) for v in (old, new))
            holds = old <= new if key != "choices" else not new or (old and old <= new)
        elif key == "min":
            holds = today.get(key, -math.inf) <= released.get(key, -math.inf)
        elif key == "max":
            holds = today.get(key, math.inf) >= released.get(key, math.inf)
        elif key == "required":
            holds = old or not new
        elif key in ("any_case", "multiple"):
            holds = new or not old
        else:
            holds = old == new
        if not holds:
            yield f"{key} was {old} and is {new}"


def test_every_command_flag_and_argument_is_as_released():
    today = surface.commands()
    for name, facts in list(today.items()):
        today |= {f"{name.rpartition(' ')[0]} {flag}": facts for flag in facts.get("flags", ())}
    assert [name for name in RELEASED if name not in today] == []
    assert [f"{n}: {b}" for n, facts in RELEASED.items() for b in breaks(facts, today[n])] == []


@pytest.mark.parametrize("flag", REMOVED + NO_LONGER_SET)
def test_a_removed_flag_or_default_has_an_upgrade_step(flag):
    assert f"`{flag}`" in (Path(__file__).parents[2] / "CHANGELOG.md").read_text()


@pytest.mark.parametrize("name", [name for name in SURFACE if name.endswith(REMOVED)])
def test_a_removed_flag_says_what_to_do(name):
    assert "Leave it out." in error_of(*name.split()[1:], status=2)


def test_no_released_command_needs_anything_new():
    needed = {name for name, facts in surface.commands().items() if facts.get("required")}
    assert [n for n in needed - set(RELEASED) if n.rpartition(" ")[0] in RELEASED] == []


def test_the_cache_variables(model, photo, monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_CACHE", "elsewhere")
    monkeypatch.setenv("YOLO_ROCM_CACHE_LIMIT_MB", "much")
    assert "YOLO_ROCM_CACHE_LIMIT_MB" in error_of("detect", photo, "--model", model, status=2)
    monkeypatch.setenv("YOLO_ROCM_CACHE_LIMIT_MB", "100")
    run("detect", photo, "--model", model)
    assert any(path.is_file() for path in Path("elsewhere").rglob("*"))


@pytest.mark.migraphx
def test_the_gpu_timeout_variable(emulator, model, photo, monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_GPU_TIMEOUT", "long")
    process = start("detect", photo, "--model", model, "--device", "rocm")
    assert 'YOLO_ROCM_GPU_TIMEOUT is "long"' in process.communicate(timeout=60)[1]
