"""The real ffmpeg runs here, through a stand-in that takes VAAPI out of its arguments."""

import itertools
import logging
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.support import ffmpeg, scenes, videos
from tests.support.cameras import PASSWORD, publishing, rtsp_server
from tests.support.cli import error_of, records, run, start, wait_until
from tests.support.workers import is_running
from yolo_rocm.errors import DeviceError, InputError
from yolo_rocm.inputs.pictures import Geometry
from yolo_rocm.inputs.vaapi import render_nodes, try_node
from yolo_rocm.inputs.video import read_video
from yolo_rocm.settings.reading import FullSize, ReadingSettings
from yolo_rocm.types import Nv12, Source
from yolo_rocm.vision.yuv import as_bgr

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
SIDE = 64
FRAME_BYTES = 64 * 48 * 3 // 2
B_FRAMES = {"x264-params": "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0:open-gop=1"}
INTRA_REFRESH = {"x264-params": "intra-refresh=1:keyint=12:scenecut=0:bframes=0"}
HEVC = {"x265-params": "keyint=12:log-level=none:pools=none", "preset": "ultrafast"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all tests, so that its render node is tried only once."""
    return tmp_path_factory.mktemp("ffmpeg")


@pytest.fixture
def starts(folder, monkeypatch):
    """Lists the stand-in's starts, after the trial of its node."""
    real = shutil.which("ffmpeg") or pytest.skip("ffmpeg is not installed")
    listed = ffmpeg.install(folder, monkeypatch, real)
    assert try_node(str(folder / "renderD128")).problem is None
    (folder / "starts").write_text("")
    return listed


def clip(name, count=30, size=(96, 128), codec="libx264", options=B_FRAMES, **tags):
    """Smooth colours, in which every frame differs from its neighbours."""
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, 25, options)
        stream.height, stream.width = size
        stream.pix_fmt = tags.pop("pix_fmt", "yuv420p")
        for tag, value in tags.items():
            setattr(stream.codec_context, tag, value)
        for number in range(count):
            corners = np.random.default_rng(number // 6).integers(20, 180, (2, 3, 3), np.uint8)
            image = cv2.resize(corners + np.uint8(number % 6 * 12), size[::-1])
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return name


def joined(*parts):
    Path("joined.ts").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    return "joined.ts"


def copied(*arguments):
    program = shutil.which("ffmpeg", path=os.defpath) or pytest.skip("ffmpeg is not installed")
    subprocess.run([program, "-v", "error", *arguments, "-c", "copy", "a.mp4"], check=True)
    return "a.mp4"


def trimmed():
    return copied("-ss", "0.3", "-i", clip("whole.mp4"))


def timed_in_decoding_order():
    return copied("-i", clip("raw.h264"))


def retimed(time_of):
    """60 frames, with each packet's times mapped from the number of its frame."""
    with av.open(clip("whole.mp4", 60)) as whole, av.open("a.mkv", "w") as container:
        stream = container.add_stream_from_template(whole.streams.video[0])
        for number, packet in enumerate(p for p in whole.demux() if p.size):
            shown = round(packet.pts * packet.time_base * 25)
            packet.stream, packet.time_base = stream, videos.MILLISECONDS
            packet.pts, packet.dts = 100 + 40 * time_of(shown, number), number
            container.mux(packet)
    return "a.mkv"


def damaged(number=14, share=0):
    with av.open(clip("a.mp4", 100)) as container:
        packet = list(container.demux())[number]
    with Path("a.mp4").open("r+b") as file:
        file.seek(packet.pos + int(share * packet.size))
        file.write(b"\x7f" * 8)
    return "a.mp4"


def cut():
    whole = Path(clip("a.mkv", 60)).read_bytes()
    Path("a.mkv").write_bytes(whole[: len(whole) * 2 // 3])
    return "a.mkv"


def read(path, first_frame=0, **settings):
    """The frames, and the error after them."""
    source, frames = Source("video", str(path), str(path), first_frame=first_frame), []
    try:
        for picture in read_video(
            source, ReadingSettings(**{"full_size": FullSize.OFTEN} | settings), SIDE
        ):
            frames.append(picture.to_frame(source))
    except InputError as error:
        return frames, error.message
    return frames, None


def assert_like_software(path, levels=0, **settings):
    (expected, expected_error), (frames, error) = (
        read(path, decoder="software"),
        read(path, **settings),
    )
    assert error == expected_error
    facts = [[(f.index, f.time, f.width, f.height) for f in fs] for fs in (frames, expected)]
    assert facts[0] == facts[1] != []
    for frame, reference in zip(frames, expected, strict=True):
        assert cv2.absdiff(frame.image, reference.image).mean() <= levels
        small = as_bgr(frame.model_input)
        assert max(small.shape) == min(SIDE, max(frame.width, frame.height) // 2 * 2)
        shrunk = cv2.resize(reference.image, small.shape[1::-1], interpolation=cv2.INTER_AREA)
        assert cv2.absdiff(small, shrunk).mean() < 3
    return frames, error


SCENES = videos.moving_square(6)
CLIPS = {
    "open GOPs": lambda: clip("a.mp4"),
    "one frame": lambda: clip("a.mp4", 1),
    "HEVC": lambda: clip("a.mkv", codec="libx265", options=HEVC),
    "BT.709": lambda: clip("a.mp4", 6, colorspace=1),
    "full range": lambda: clip("a.mp4", 6, pix_fmt="yuvj420p"),
    "10 bits": lambda: clip("a.mp4", 6, pix_fmt="yuv420p10le"),
    "HDR": lambda: clip("a.mp4", 6, pix_fmt="yuv420p10le", colorspace=9, color_trc=18),
    "10 bits, full range": lambda: clip("a.mp4", 6, pix_fmt="yuv420p10le", color_range=2),
    "small": lambda: clip("a.mp4", 6, (34, 50)),
    "no timestamps": lambda: videos.save(SCENES, "a.h264"),
    "some timestamps": lambda: clip("a.vob", options={"bf": "0"}),
    "rotated": lambda: videos.save(SCENES, "a.mp4", rotation=90),
    "anamorphic": lambda: videos.save(SCENES, "a.ts", aspect="4/3"),
    "variable rate": lambda: videos.save(SCENES, "a.mp4", [0, 0.04, 0.5, 0.54, 2.0, 2.1]),
    "joined": lambda: joined(clip("a.ts"), "a.ts"),
    "new size": lambda: joined(
        clip("a.ts", colorspace=6), clip("b.ts", 20, (160, 90), colorspace=1)
    ),
    "edit list": trimmed,
}


@pytest.mark.parametrize("kind", CLIPS)
def test_the_gpu_gives_the_frames_that_software_gives(kind, starts, caplog):
    # NUT drops the chroma siting, which matters only where FFmpeg interpolates.
    levels = 1 if kind.startswith(("anamorphic", "10 bits", "HDR")) else 0
    frames, error = assert_like_software(CLIPS[kind](), levels, decoder="vaapi")
    assert error is None
    assert len(starts()) == (2 if kind == "new size" else 1)
    assert all(isinstance(frame.model_input, Nv12) == (kind != "HDR") for frame in frames)
    assert "Restarting" not in caplog.text


@pytest.mark.parametrize("kind", [*CLIPS, "odd", "RGB"])
def test_fast_software_decoding_gives_a_reduced_copy_of_the_same_frames(kind):
    others = {
        "odd": lambda: clip("a.mkv", 3, (75, 101), "ffv1", {}, pix_fmt="yuv444p"),
        "RGB": lambda: clip("a.mkv", 3, (75, 101), "ffv1", {}, pix_fmt="bgr0"),
    }
    frames, _ = assert_like_software((CLIPS | others)[kind](), fast=True, decoder="software")
    assert np.array_equal(pickle.loads(pickle.dumps(frames[0])).image, frames[0].image)


@pytest.mark.parametrize("make", [trimmed, lambda: clip("a.mkv", 61), lambda: clip("a.mp4", 61)])
@pytest.mark.parametrize(("every", "first_frame"), [(2, 0), (5, 0), (3, 10), (1, 17)])
def test_fast_skips_unwanted_frames_and_changes_no_other(make, every, first_frame, monkeypatch):
    path, decoded = make(), []
    every_frame = read(path)[0]
    expected = [f for f in every_frame if f.index % every == 0 and f.index >= first_frame]

    def counted(*arguments, of=Geometry.of):
        decoded.append(arguments)
        return of(*arguments)

    monkeypatch.setattr(Geometry, "of", counted)
    frames, error = read(path, first_frame, fast=True, decoder="software", every=every)
    assert error is None
    assert [(f.index, f.time) for f in frames] == [(f.index, f.time) for f in expected]
    assert all(np.array_equal(a.image, b.image) for a, b in zip(frames, expected, strict=True))
    assert len(decoded) < len(every_frame)


@pytest.mark.parametrize(
    "make",
    [
        timed_in_decoding_order,
        lambda: retimed(lambda shown, stored: shown if stored < 21 else stored),
        lambda: retimed(lambda shown, stored: shown if stored >= 21 else stored),
        lambda: retimed(lambda shown, _: shown // 2),
        lambda: retimed(lambda shown, _: shown - 7 * (shown > 32)),
    ],
    ids=["decoding order", "later", "at first", "repeated", "going back"],
)
def test_nothing_is_skipped_by_times_that_do_not_order_the_frames(make):
    expected = read(path := make())[0][::3]
    frames, _ = read(path, fast=True, decoder="software", every=3)
    assert [(f.index, f.time) for f in frames] == [(f.index, f.time) for f in expected]
    assert all(np.array_equal(a.image, b.image) for a, b in zip(frames, expected, strict=True))


def test_a_resumed_run_starts_at_its_frame_and_keeps_its_decoder(starts):
    frames, _ = read(clip("a.mp4"), 14, decoder="vaapi", every=5)
    assert [(f.index, f.time) for f in frames] == [(15, 0.6), (20, 0.8), (25, 1)]
    arguments = "a.mp4", "--results", "a.jsonl", "--resume"
    run("detect", *arguments, "--decoder", "vaapi")
    run("detect", *arguments)
    assert "decoder" in error_of("detect", *arguments, "--decoder", "software")


def test_a_picture_that_stayed_on_the_gpu_is_decoded_again_when_asked_for(starts):
    frames, _ = assert_like_software(clip("a.mp4"), decoder="vaapi", full_size=FullSize.RARELY)
    assert {frame.nbytes for frame in frames} == {FRAME_BYTES}


@pytest.mark.parametrize("make", [damaged, lambda: damaged(9, 0.5), cut])
def test_a_bad_file_gives_its_good_frames_and_then_the_error(make, starts, caplog):
    (expected, _), (frames, error) = read(path := make()), read(path, decoder="vaapi")
    assert "is damaged or cut short" in error
    assert [frame.time for frame in frames] == [frame.time for frame in expected]
    assert all(np.array_equal(a.image, b.image) for a, b in zip(frames, expected, strict=True))
    assert "Restarting" not in caplog.text


@pytest.mark.parametrize(
    ("fault", "frames_before", "codec"),
    [("die", 0.5, "h264"), ("die", 11.5, "h264"), ("die", 70, "hevc"), ("hang", 14, "h264")],
)
def test_a_failed_ffmpeg_is_replaced_with_no_frame_lost_or_repeated(
    fault, frames_before, codec, starts, monkeypatch, caplog
):
    monkeypatch.setenv("STAND_IN_MODES", f"{fault}:{int(frames_before * 5 * FRAME_BYTES)} software")
    path = clip("a.mp4", 80, **({"codec": "libx265", "options": HEVC} if codec == "hevc" else {}))
    assert_like_software(path, decoder="vaapi", timeout=2 if fault == "hang" else 10)
    assert caplog.text.count("Restarting the decoder") == 1
    assert not any(is_running(pid) for pid, _ in starts())


def test_the_two_sizes_are_paired_however_ffmpeg_interleaves_them(starts, monkeypatch):
    monkeypatch.setenv("STAND_IN_MODES", "uneven")
    assert_like_software(clip("a.mp4"), decoder="vaapi")
    assert len(starts()) == 1


def test_only_auto_goes_on_in_software_and_it_says_so(starts, monkeypatch, caplog):
    monkeypatch.setenv("STAND_IN_MODES", f"die:{20 * FRAME_BYTES} silent")
    assert_like_software(clip("a.mp4"), fast=True)
    assert 'Decoding "a.mp4" in software: ffmpeg stopped' in caplog.text
    frames, error = read("a.mp4", decoder="vaapi")
    assert not frames
    assert error.startswith('VAAPI cannot decode "a.mp4": ffmpeg stopped')


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: clip("a.mp4", 3, codec="mpeg4", options={}), "it is mpeg4"),
        (lambda: clip("a.mp4", 9, pix_fmt="yuv444p"), "its pixel format is yuv444p"),
        (lambda: clip("a.h264"), "it has B-frames"),
        (lambda: clip("a.mp4", options=INTRA_REFRESH), "it uses intra refresh"),
        (lambda: clip("a.mp4", options={"x264-params": "tff=1"}), "it is interlaced"),
        (timed_in_decoding_order, "ffmpeg stopped"),
    ],
)
def test_what_the_gpu_cannot_take_is_named(make, cause, starts, caplog):
    path = make()
    assert cause in read(path, decoder="vaapi")[1]
    assert_like_software(path, fast=True)
    assert f"in software: {cause}" in caplog.text


@pytest.mark.parametrize(
    ("mode", "problem"), [("silent", "ffmpeg stopped"), ("green", "test picture wrongly")]
)
def test_a_node_that_does_not_decode_is_found_out(mode, problem, tmp_path, monkeypatch, caplog):
    ffmpeg.install(tmp_path, monkeypatch, shutil.which("ffmpeg") or pytest.skip("no ffmpeg"))
    monkeypatch.setenv("STAND_IN_MODES", mode)
    with pytest.raises(DeviceError, match=problem):
        read(clip("a.mp4", 3), decoder="vaapi")
    with caplog.at_level(logging.INFO, "yolo_rocm"):
        assert len(read("a.mp4", decoder="auto")[0]) == 3
    assert problem in caplog.text


def test_the_real_ffmpeg_takes_the_arguments_and_fails_at_the_device(monkeypatch):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    Path("node").touch()
    monkeypatch.setenv("LIBVA_DRIVER_NAME", "i965")
    trial = try_node(str(Path("node").resolve()))
    assert "Device creation failed" in trial.problem
    assert trial.fix.startswith("Unset LIBVA_DRIVER_NAME=i965")


def test_amd_render_nodes_come_first():
    for name, vendor in (("renderD128", "0x8086"), ("renderD129", "0x1002")):
        for path in (Path("dev/dri", name), Path("sys/class/drm", name, "device/vendor")):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{vendor}\n")
    assert render_nodes(Path()) == ["dev/dri/renderD129", "dev/dri/renderD128"]


def test_the_command_draws_at_full_size_and_drawing_changes_no_detection(starts):
    path = videos.save([scenes.two_squares().repeat(2, 0).repeat(2, 1)] * 5, "a.mp4")
    plain = records(path, "--decoder", "vaapi", "--every", 2)
    assert plain == records(path, "--decoder", "vaapi", "--every", 2, "--output", "out.mp4")
    assert [record["frame"] for record in plain] == [0, 2, 4]
    assert plain[0]["detections"][0]["box"] == [2 * side for side in scenes.RED_BOX]
    assert videos.read("out.mp4")[0][1].shape == (192, 256, 3)
    assert records(path, "--decoder", "vaapi", "--tile") == records(
        path, "--decoder", "software", "--tile"
    )
    assert [arguments.count("-map") for _, arguments in starts()] == [1, 2, 1]


def test_a_hung_ffmpeg_dies_when_we_are_killed(starts, model, monkeypatch):
    monkeypatch.setenv("STAND_IN_MODES", "software hang:1")
    with start("detect", clip("a.mp4"), "--model", model, "--decoder", "vaapi") as process:
        wait_until(lambda: len(starts()) == 2)
        pid = starts()[1][0]
        wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
        process.kill()
    wait_until(lambda: not is_running(pid))


def test_a_camera_outlasts_its_ffmpeg_which_never_sees_the_password(
    starts, detector, tmp_path, monkeypatch, caplog
):
    program = shutil.which("mediamtx") or pytest.skip("no RTSP server: run `make mediamtx`")
    monkeypatch.setenv("STAND_IN_MODES", "die:200000 software")
    with rtsp_server(program, tmp_path) as url, publishing(f"{url}/a", [scenes.two_squares()]):
        results = list(itertools.islice(detector.stream(f"{url}/a", decoder="vaapi"), 15))
    assert results[-1].detections.boxes.round().tolist() == [scenes.RED_BOX, scenes.BLUE_BOX]
    assert np.diff([result.frame.time for result in results]).min() > 0
    assert "Restarting the decoder" in caplog.text
    assert "Reconnecting" not in caplog.text
    assert PASSWORD not in caplog.text + str(starts())
    wait_until(lambda: not any(is_running(pid) for pid, _ in starts()))


@pytest.mark.engines
@pytest.mark.parametrize("kind", ["open GOPs", "rotated", "new size"])
def test_scaling_on_a_vulkan_device(kind, starts, monkeypatch):
    # Debian 12's ffmpeg cannot use conda-forge's newer lavapipe, so this takes Debian's.
    drivers = [*Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")]
    if not drivers:
        pytest.skip("mesa-vulkan-drivers is not installed")
    monkeypatch.setenv("VK_DRIVER_FILES", str(drivers[0]))
    monkeypatch.setenv("STAND_IN_MODES", "vulkan")
    assert assert_like_software(CLIPS[kind](), decoder="vaapi")[1] is None


@pytest.mark.parametrize(("flags", "count"), [([], 1), (["--full-decode"], 0)])
def test_the_gpu_decodes_unasked(starts, flags, count):
    assert len(records(clip("a.mp4"), *flags)) == 30
    assert len(starts()) == count
