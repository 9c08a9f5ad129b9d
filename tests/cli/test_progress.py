import os
import pty
import re
from contextlib import suppress

import pytest

from tests.support import scenes, videos
from tests.support.cli import run, start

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
