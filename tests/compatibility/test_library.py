"""A program written against a release keeps working. Names and optional parameters may be added."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import yolo_rocm
from tests.compatibility import runs, surface
from yolo_rocm import Detector, InputError, YoloRocmError

SURFACE = json.loads(Path(__file__).with_name("surface.json").read_text())
RELEASED = {name: facts for name, facts in SURFACE.items() if not name.startswith("yolo-rocm")}
WITH_UPGRADE_STEPS = "quantise", "max_detections", "fast_decode"


def by_position(parameters):
    return [p for p in parameters if p[1].startswith("POSITIONAL")]


def test_every_name_is_still_exported():
    assert {name.partition(".")[0] for name in RELEASED} <= set(yolo_rocm.__all__)
    assert isinstance(yolo_rocm.__version__, str)
    assert issubclass(InputError, YoloRocmError)
    assert issubclass(YoloRocmError, Exception)


@pytest.mark.parametrize("name", RELEASED)
def test_a_member_takes_the_calls_that_it_took(name):
    released, today = RELEASED[name], surface.library()[name]
    if released is None:
        assert today is None, "It has become a method."
        return
    assert [p for p in released if p not in today and p[0] not in WITH_UPGRADE_STEPS] == []
    assert by_position(today)[: len(by_position(released))] == by_position(released)
    assert [p for p in today if p not in released and p[2] == "required"] == []


def test_attributes_that_only_an_instance_has():
    runs.make_inputs("segment")
    with Detector(runs.MODEL, device="cpu") as detector:
        found, failed = detector.stream(["in/1.png", "in/absent.png"])
    assert (found.source, found.error) == ("in/1.png", None)
    assert str(failed.error) == f"{failed.error.message} {failed.error.hint}"
    masks = found.detections.masks
    assert np.asarray(masks).shape == (1, 64, 64)
    assert masks.areas.tolist() == [masks[0].sum()] == [masks.patches[0].sum()]
    assert masks.origins.shape == (1, 2)


def test_scripts_that_are_already_installed_find_their_entry_point():
    command = [sys.executable, "-c", "from yolo_rocm.cli import run; run()", "--version"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert yolo_rocm.__version__ in printed
