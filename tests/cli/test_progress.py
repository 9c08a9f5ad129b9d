import os
import pty
import re
from collections import Counter, deque
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.support import scenes, videos
from tests.support.cli import run, start
from yolo_rocm.cli.progress import Tally
from yolo_rocm.runtime.executor import ThreadExecutor
from yolo_rocm.system import progress

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")


def test_the_summary_counts_frames_failures_and_classes(photo):
    clip = videos.save(videos.moving_square(3), "clip.mp4")
    result = run("detect", photo, "missing.png", clip, status=1)
    *_, rate, classes = result.stderr.splitlines()
    assert re.fullmatch(r"4 frames in [\d.]+ s \([\d.]+ per second\), 1 failed\.", rate)
    assert classes == "Detections: red 4, blue 1."
    assert "clip.mp4 frame 2 at 0.080 s:\n64.0 0.0 96.0 32.0: red" in result.stdout


def test_a_terminal_gets_a_bar_with_the_total(photo):
    clip = videos.save([scenes.squares()] * 500, "clip.mp4")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "100"}
    process = start("detect", photo, clip, "--results", "r.jsonl", stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert process.communicate() == ("", None)
    assert re.search(rb"501/501 [\d.]+ frames/s \d:\d\d:\d\d left", shown)


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when the test moves it, with no earlier preparations."""
    clock, preparations = SimpleNamespace(now=0), deque()
    clock.monotonic = lambda: clock.now
    for module in ("system.progress", "cli.progress"):
        monkeypatch.setattr(f"yolo_rocm.{module}.time", clock)
    monkeypatch.setattr(progress, "_preparations", preparations)
    monkeypatch.setattr(progress, "note_preparation", preparations.append)
    return clock


def test_the_rate_leaves_out_the_compile(photo, clock, monkeypatch):
    def taking(seconds, function):
        def slow(*arguments):
            clock.now += seconds
            return function(*arguments)

        return slow

    monkeypatch.setattr(ThreadExecutor, "_open", taking(100, ThreadExecutor._open))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})  # One session.
    monkeypatch.setattr(Tally, "add", taking(0.5, Tally.add))
    second = scenes.save(scenes.two_squares(), "second.png")
    stderr = run("detect", photo, second).stderr
    assert "2 frames in 1.0 s (2.0 per second)." in stderr


def test_compiles_that_overlap_are_left_out_once(clock):
    for span in [(0, 12), (20, 60), (30, 40), (50, 70)]:
        progress.note_preparation(progress.Preparation(*span))
    clock.now = 75
    assert progress.working_seconds(since=10) == 8 + 5


def test_the_rate_on_ray_starts_with_the_first_part(clock, caplog):
    tally = Tally()
    for clock.now in (102, 104):
        tally.add_counts(10, 0, Counter(), seconds=2)
    with caplog.at_level("INFO"):
        tally.summarise()
    assert "20 frames in 4.0 s (5.0 per second)." in caplog.text
