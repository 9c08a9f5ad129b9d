import shutil
from pathlib import Path

import pytest

from tests.support import ffmpeg
from yolo_rocm.checks.doctor import examine
from yolo_rocm.checks.engines import Trial
from yolo_rocm.cli.doctor import as_text


def report():
    diagnosis = examine(lambda device: Trial(device, "ok", ""), Path("machine").resolve())
    assert diagnosis.healthy
    return as_text(diagnosis)


@pytest.fixture
def two_nodes(tmp_path, monkeypatch):
    ffmpeg.install(tmp_path, monkeypatch, shutil.which("ffmpeg") or pytest.skip("no ffmpeg"))
    monkeypatch.delenv("YOLO_ROCM_RENDER_NODE")
    Path("machine/dev/dri").mkdir(parents=True)
    for name in ("renderD128", "renderD129"):
        Path("machine/dev/dri", name).touch()


def test_the_node_that_works_is_named(two_nodes, monkeypatch):
    monkeypatch.setenv("STAND_IN_MODES", "silent software")
    text = report()
    assert "renderD128: ffmpeg stopped" in text
    assert "renderD129, which --decoder takes" in text
    assert "decoded on the CPU" not in text


def test_a_missing_ffmpeg_is_a_note_with_its_fix(two_nodes, monkeypatch):
    monkeypatch.setenv("PATH", "")
    text = report()
    assert "renderD128: ffmpeg is not installed" in text
    assert "apt install ffmpeg mesa-va-drivers" in text
