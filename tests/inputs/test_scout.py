"""Which frames of a file go undecoded under --motion, and that nothing else changes."""

import json
import shutil
import subprocess
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path

import av
import numpy as np
import pytest

from tests.support import ffmpeg, ts
from tests.support.cli import run
from tests.support.footage import RATE, Footage
from yolo_rocm import Detector
from yolo_rocm.errors import InputError
from yolo_rocm.inputs import scout
from yolo_rocm.inputs.video import read_video
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.settings.regions import parse_regions
from yolo_rocm.stages.motion import Motion
from yolo_rocm.types import Source

BRIEF = Footage(seconds=4.2, visits=((2.45, 3.45),), scale=0.15)
"""A ninth of the picture's height, for a second, between two keyframes."""
HEVC = replace(BRIEF, codec="libx265")
DUSK = {"light": (0.3, 0.2), "noise": 4, "scale": 0.3}
ONE_VISIT = Footage(seconds=12, visits=((6.5, 7.5),), scale=0.8)


@pytest.fixture
def one_visit(data):
    return ONE_VISIT.save(data, "visit.mp4")


def read(path, motion=None, decoder="software", **settings):
    """The pictures, and the error after them."""
    source, pictures = Source("video", str(path), str(path)), []
    reading, skipping = (
        ReadingSettings(decoder=decoder, **settings),
        motion and motion.needs.skipping,
    )
    try:
        pictures.extend(read_video(source, reading, 64, skipping))
    except InputError as error:
        return pictures, error.message
    return pictures, None


def decoded(path, motion=None):
    """From when to when, in whole seconds."""
    pictures, error = read(path, motion or Motion())
    assert error is None
    runs = groupby(pictures, lambda picture: picture.decoded.is_still)
    spans = ([picture.seconds for picture in run] for is_still, run in runs if not is_still)
    return [(round(span[0]), round(span[-1])) for span in spans]


def places(pictures):
    return [(p.index, p.seconds, p.stretch, p.decoded.geometry) for p in pictures]


def image(picture):
    return picture.to_frame(Source("video", "")).image


def copied(source, name, before=(), after=()):
    program = shutil.which("ffmpeg") or pytest.skip("ffmpeg is not installed")
    command = [program, "-v", "error", *before, "-i", source, *after, "-c", "copy", name]
    subprocess.run(command, check=True)
    return Path(name)


@pytest.mark.parametrize(
    ("footage", "skips"),
    [
        pytest.param(BRIEF, True, id="far"),
        pytest.param(replace(BRIEF, glides=True, scale=0.2), True, id="gliding"),
        pytest.param(replace(BRIEF, b_frames=3), True, id="b-frames"),
        pytest.param(replace(BRIEF, group=12), True, id="short groups"),
        pytest.param(replace(BRIEF, light=(0.2, 0.2), noise=1, scale=0.3), True, id="dark"),
        pytest.param(replace(BRIEF, kilobits=150), False, id="constant rate"),
        pytest.param(
            replace(BRIEF, kilobits=900, noise=0, options="nal-hrd=cbr"), False, id="filler"
        ),
        pytest.param(replace(BRIEF, **DUSK), False, id="dusk"),
        pytest.param(replace(BRIEF, has_rain=True), False, id="rain"),
        pytest.param(replace(BRIEF, visits=((0.45, 1.45),)), True, id="first group"),
        pytest.param(replace(BRIEF, seconds=4), True, id="last group"),
        pytest.param(replace(BRIEF, visits=((0, 4.2),)), False, id="all activity"),
        pytest.param(replace(BRIEF, seconds=8.2, group=200), False, id="long group"),
        pytest.param(HEVC, True, id="hevc"),
        pytest.param(replace(HEVC, b_frames=3), True, id="hevc b-frames"),
        pytest.param(replace(HEVC, kilobits=150), False, id="hevc constant rate"),
        pytest.param(replace(HEVC, **DUSK), False, id="hevc dusk"),
    ],
)
def test_every_frame_of_a_brief_visit_is_decoded(data, footage, skips):
    pictures, error = read(footage.save(data, "a.mp4"), Motion())
    (start, end), count = footage.visits[0], round(footage.seconds * RATE)
    assert error is None
    assert [picture.seconds for picture in pictures] == pytest.approx(np.arange(count) / RATE)
    still = [picture.seconds for picture in pictures if picture.decoded.is_still]
    assert [seconds for seconds in still if start <= seconds < end] == []
    assert len(still) >= RATE * skips


@pytest.mark.parametrize(
    "coding", [{"codec": "mjpeg"}, {"options": "intra-refresh=1"}, {"options": "interlaced=1"}]
)
def test_a_stream_that_cannot_be_probed_is_decoded(data, coding):
    footage = Footage(seconds=3, visits=(), size=(320, 180), group=25, **coding)
    assert decoded(footage.save(data, "a.mkv")) == [(0, 3)]


def test_a_burnt_in_clock_is_learnt_and_hides_nobody(data):
    footage = replace(BRIEF, seconds=12.2, visits=((8.45, 9.45),), size=(960, 540), has_clock=True)
    assert decoded(footage.save(data, "a.mp4")) == [(0, 6), (8, 10), (12, 12)]


def test_only_the_visit_and_the_end_are_decoded_on_any_number_of_threads(one_visit, monkeypatch):
    for cores in (1, 5):
        monkeypatch.setattr(scout, "available_cores", lambda cores=cores: cores)
        assert decoded(one_visit) == [(6, 8), (10, 12)]
    assert decoded(one_visit, Motion(parse_regions(ignore=[(0.2, 0, 0.8, 1)]))) == [(10, 12)]


def turned(path):
    return copied(path, "a.mp4", after=["-metadata:s:v", "rotate=90"])


def with_gap(path):
    return ts.without(copied(path, "whole.ts").read_bytes(), 1, 2)


def with_jump(path):
    Path("a.ts").write_bytes(copied(path, "whole.ts").read_bytes() * 2)
    return "a.ts"


def trimmed(path):
    return copied(path, "a.mp4", before=["-ss", "0.5"])


def cut(path):
    whole = copied(path, "a.mkv").read_bytes()
    Path("a.mkv").write_bytes(whole[: len(whole) * 9 // 10])
    return "a.mkv"


def garbled(path):
    with av.open(shutil.copy(path, "a.mp4")) as container:
        position = list(container.demux())[60].pos
    with Path("a.mp4").open("r+b") as file:
        file.seek(position)
        file.write(b"\x7f" * 8)
    return "a.mp4"


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (turned, ""),
        (trimmed, ""),
        (with_jump, ""),
        (with_gap, "from 2.0 s to 4.0 s"),
        (cut, "cut short"),
        (garbled, "damaged"),
    ],
)
def test_frames_times_and_errors_are_those_of_a_whole_decode(one_visit, make, problem):
    path = make(one_visit)
    (expected, expected_error), (pictures, error) = read(path), read(path, Motion())
    assert places(pictures) == places(expected)
    assert error == expected_error
    assert problem in error if problem else error is None
    still = [number for number, picture in enumerate(pictures) if picture.decoded.is_still]
    for number in (still[-1], still[0], still[20], still[21], still[5]):
        assert np.array_equal(image(pictures[number]), image(expected[number]))


def test_the_gpu_takes_up_each_stretch(one_visit, tmp_path, monkeypatch):
    real = shutil.which("ffmpeg") or pytest.skip("ffmpeg is not installed")
    ffmpeg.install(tmp_path, monkeypatch, real)
    pictures, error = read(one_visit, Motion(), decoder="vaapi")
    assert (places(pictures), error) == (places(read(one_visit)[0]), None)
    on_gpu = [picture.index for picture in pictures if picture.decoded.is_from_gpu]
    assert on_gpu == [*range(150, 200), *range(250, 300)]


@pytest.mark.parametrize("every", [1, 7])
def test_thinning_keeps_a_frame_a_second_and_those_at_each_end(one_visit, every):
    path = with_gap(one_visit)
    whole, thinned = (read(path, Motion(thins=thins), every=every)[0] for thins in (False, True))
    needed = [whole[0], whole[-1], *(one for one in whole if not one.decoded.is_still)]
    needed += [one for a, b in pairwise(whole) if a.stretch != b.stretch for one in (a, b)]
    assert set(places(needed)) <= set(places(thinned)) <= set(places(whole))
    steps = [b.seconds - a.seconds for a, b in pairwise(thinned) if a.stretch == b.stretch]
    assert max(steps) < 1.001
    assert len(thinned) <= len(needed) + 7


def test_the_library_has_every_frame_with_its_own_picture(one_visit, model):
    with Detector(model) as detector:
        pairs = zip(detector.stream(one_visit, motion=True), read(one_visit)[0], strict=True)
        assert all(np.array_equal(result.frame.image, image(picture)) for result, picture in pairs)


def test_the_events_are_those_of_every_frame(one_visit, data):
    def events(*flags):
        model = "--model", data / "models/yolov8n-dynamic.onnx", "--imgsz", 192
        result = run("detect", one_visit, *model, "--classes", "person", "--events", "-", *flags)
        return [(row["type"], row["time"]) for row in map(json.loads, result.stdout.splitlines())]

    expected = [("appear", pytest.approx(6.6, abs=0.2)), ("leave", pytest.approx(7.4, abs=0.2))]
    assert events("--motion") == events() == expected
