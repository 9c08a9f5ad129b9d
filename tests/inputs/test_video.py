import os

import av
import cv2
import numpy as np
import pytest

from tests.support import scenes, videos
from tests.support.cli import error_of, records, run
from tests.support.servers import serving

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
UNEVEN_TIMES = [0, 0.04, 0.5, 0.54, 2.0, 2.1]


def noisy(count):
    random = np.random.default_rng(0)
    return [
        image | random.integers(0, 32, image.shape, np.uint8)
        for image in videos.moving_square(count)
    ]


def test_a_variable_rate_keeps_its_real_times_in_and_out():
    clip = videos.save(videos.moving_square(6), "12:30.mp4", UNEVEN_TIMES)
    found = records(clip, "--output", "out.mp4")
    assert [(r["frame"], r["time"]) for r in found] == list(enumerate(UNEVEN_TIMES))
    assert [time for time, _ in videos.read("out.mp4")] == pytest.approx(UNEVEN_TIMES)
    assert [(r["frame"], r["time"]) for r in records(clip, "--every", 2)] == [
        (0, 0),
        (2, 0.5),
        (4, 2),
    ]


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_the_rotation_flag_is_applied(degrees):
    stored = np.ascontiguousarray(np.rot90(scenes.two_squares(), -degrees // 90))
    (record,) = records(videos.save([stored], "a.mp4", rotation=degrees))
    assert [row["box"] for row in record["detections"]] == [scenes.RED_BOX, scenes.BLUE_BOX]


@pytest.mark.parametrize(
    ("name", "audio", "output"),
    [
        ("a.mp4", "aac", "out.mp4"),
        ("a.mkv", "pcm_s16le", "out.mp4"),
        ("a.ts", "aac", "out.mov"),
        ("a.mp4", "aac", "out.mkv"),
    ],
)
def test_drawn_video_keeps_its_frames_colours_and_sound(name, audio, output):
    run("detect", videos.save(videos.moving_square(50), name, audio=audio), "--output", output)
    frames = videos.read(output)
    assert np.diff([time for time, _ in frames]) == pytest.approx([0.04] * 49, abs=0.002)
    assert frames[0][1][24, 16].tolist() == pytest.approx([0, 0, 255], abs=12)
    assert frames[0][1][..., 1].max() > 150  # The box.
    assert videos.sound_of(output) == (pytest.approx(2, abs=0.1), pytest.approx(0.35, abs=0.03))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
@pytest.mark.parametrize(("aspect", "stored"), [("2", np.s_[:, ::2]), ("1/2", np.s_[::2])])
def test_pixels_are_made_square_in_boxes_and_in_drawn_video(name, aspect, stored):
    clip = videos.save([scenes.two_squares()[stored].copy()] * 5, name, aspect=aspect)
    record = records(clip, "--output", "out.mp4")[0]
    assert [row["box"] for row in record["detections"]] == [scenes.RED_BOX, scenes.BLUE_BOX]
    with av.open("out.mp4") as drawn:
        video = drawn.streams.video[0]
        assert (video.height, video.width, video.sample_aspect_ratio or 1) == (*scenes.SIZE, 1)


def test_pixels_are_made_square_before_the_rotation():
    stored = np.rot90(scenes.two_squares(), -1)[:, ::2].copy()
    (record,) = records(videos.save([stored], "a.mp4", rotation=90, aspect=2))
    assert [row["box"] for row in record["detections"]] == [scenes.RED_BOX, scenes.BLUE_BOX]


def test_joined_recordings_each_keep_their_own_pixel_shape(detector):
    wide = videos.save([scenes.two_squares()[:, ::2].copy()] * 30, "1.ts", aspect=2)
    square = videos.save([scenes.two_squares()] * 30, "2.ts", aspect=1)
    square.write_bytes(wide.read_bytes() + square.read_bytes())
    assert [r.frame.image.shape[:2] for r in detector.stream(square)] == [scenes.SIZE] * 60


# The signals for greys of 0, 0.1, 0.5, 1 and 2 times 203 nits, and for BT.709's RGB 180, 100, 40.
@pytest.mark.parametrize(
    ("transfer", "greys", "colour"),
    [
        ("ARIB_STD_B67", [0.0, 0.3415, 0.6323, 0.7499, 0.8607], [0.5419, 0.3776, 0.1976]),
        ("SMPTE2084", [0.0, 0.3583, 0.5096, 0.5807, 0.6542], [0.4615, 0.3795, 0.2542]),
    ],
)
def test_hdr_is_tone_mapped_in_frames_and_in_drawn_video(transfer, greys, colour, detector):
    patches = np.array([[*([grey] * 3 for grey in greys), colour]])
    signal = cv2.resize(patches, (6 * 32, 32), interpolation=cv2.INTER_NEAREST)
    with av.open("hdr.mkv", "w") as container:
        video = container.add_stream("ffv1", 25, width=6 * 32, height=32, pix_fmt="yuv420p10le")
        frame = av.VideoFrame.from_ndarray((signal * 65535).astype(np.uint16), "rgb48le").reformat(
            format="yuv420p10le", dst_colorspace="bt2020", dst_color_range="MPEG"
        )
        for tagged in (video.codec_context, frame):
            tagged.colorspace, tagged.color_primaries, tagged.color_range = 9, 9, 1  # BT.2020.
            tagged.color_trc = av.video.reformatter.ColorTrc[transfer]
        container.mux([*video.encode(frame), *video.encode(None)])
    expected = np.array([*([grey] * 3 for grey in (0, 98, 191, 238, 249)), [40, 100, 180]])
    (result,) = detector.stream("hdr.mkv")
    assert result.frame.image[16, 16::32] == pytest.approx(expected, abs=3)
    run("detect", "hdr.mkv", "--output", "out.mp4", "--no-boxes")
    assert videos.read("out.mp4")[0][1][16, 16::32] == pytest.approx(expected, abs=6)
    with av.open("out.mp4") as drawn:
        codec = drawn.streams.video[0].codec_context
        assert (codec.colorspace, codec.color_primaries, codec.color_trc) == (1, 1, 1)  # BT.709.


def test_odd_sides_can_be_written():
    clip = videos.save(videos.moving_square(3, (97, 129)), "a.avi", codec="ffv1")
    run("detect", clip, "--output", "out/")
    assert videos.read("out/a.avi.mp4")[2][1].shape == (98, 130, 3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
@pytest.mark.parametrize("share", [0.5, 0.75])
def test_a_truncated_video_yields_its_good_frames_and_then_the_error(name, share, photo):
    clip = videos.save(noisy(150), name)
    assert len(records(clip)) == 150
    os.truncate(clip, int(clip.stat().st_size * share))
    *good, failed, after = records(clip, photo, "--output", "out", status=1)
    assert [record["frame"] for record in good] == list(range(len(good)))
    assert len(good) == pytest.approx(150 * share, abs=12)
    assert "cut short" in failed["error"]
    assert after["source"] == "photo.png"


def test_a_video_cut_exactly_between_frames_is_noticed():
    clip = videos.save(noisy(20), "a.mp4")
    with av.open(clip) as container:
        last_frame_start = [packet.pos for packet in container.demux() if packet.size][-1]
    os.truncate(clip, last_frame_start)
    assert "19 frames were read" in records(clip, status=1)[-1]["error"]


@pytest.mark.parametrize("name", ["a.mp4", "notes.txt"])
def test_a_file_that_is_no_video(name):
    with open(name, "w") as file:  # noqa: PTH123
        file.write("Some words.\n" * 200)
    assert "not an image or a video" in error_of("detect", name)


def test_the_pixel_limit_applies_to_video():
    clip = videos.save(videos.moving_square(2), "a.mp4")
    assert "128x96" in error_of("detect", clip, "--max-pixels", 1000)


def test_a_video_over_http_loses_no_frame():
    clip = videos.save(videos.moving_square(40), "a.mp4")
    with serving({"/clip": clip.read_bytes()}) as (url, _):
        assert [record["frame"] for record in records(f"{url}/clip")] == list(range(40))


def test_real_videos_are_whole(data):
    for name, count in (("TrafficHD_short.mp4", 20), ("mmtracking-demo.mp4", 8)):
        assert len(records(data / "video" / name, "--output", "out/")) == count
        assert len(videos.read(f"out/{name}")) == count
    assert videos.sound_of("out/TrafficHD_short.mp4") == videos.sound_of(
        data / "video/TrafficHD_short.mp4"
    )


def test_a_recording_sent_with_no_length_is_not_a_camera():
    content = videos.save(videos.moving_square(40), "a.mkv").read_bytes()

    def in_chunks(request):
        request.send_response(200)
        request.end_headers()
        request.wfile.write(content)

    with serving({"/a.mkv": in_chunks}) as (url, _):
        assert [record["frame"] for record in records(f"{url}/a.mkv")] == list(range(40))


@pytest.mark.parametrize("name", ["a.avi", "a.h264", "a.mp4"])
def test_b_frames_come_out_in_time_order(name):
    with av.open(name, "w") as container:
        stream = container.add_stream("libx264", 10, width=128, height=96)
        for image in noisy(12):
            container.mux(stream.encode(videos.av.VideoFrame.from_ndarray(image, format="bgr24")))
        container.mux(stream.encode(None))
    assert [record["time"] for record in records(name)] == [n / 10 for n in range(12)]


def test_a_short_clip_that_lost_half_a_second_is_noticed():
    clip = videos.save(noisy(50), "a.mkv")
    os.truncate(clip, clip.stat().st_size * 3 // 4)
    assert "cut short" in records(clip, status=1)[-1]["error"]


def test_a_recording_whose_clock_wraps_is_whole():
    times = [2**33 // 90_000 - 1 + n / 2 for n in range(6)]
    clip = videos.save(videos.moving_square(6), "a.ts", times)
    assert [record["time"] for record in records(clip)] == [0, 0.5, 1, 1.5, 2, 2.5]


def test_a_tag_that_is_not_utf_8_does_no_harm():
    clip = videos.save(videos.moving_square(2), "a.mp4")
    assert b"VideoHandler" in clip.read_bytes()
    clip.write_bytes(clip.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(records(clip, "--output", "out.mp4")) == 2


@pytest.mark.parametrize(
    ("layout", "flags"),
    [("gray16le", []), ("gray12le", ["--full-decode"]), ("gray16le", ["--motion"])],
)
def test_a_thermal_video_is_stretched_like_a_thermal_image(data, yolov8n, layout, flags):
    people = cv2.resize(cv2.imread(data / "photos/bus.jpg", cv2.IMREAD_GRAYSCALE), (240, 320))
    with av.open("thermal.mkv", "w") as container:
        video = container.add_stream("ffv1", 5, width=240, height=320, pix_fmt=layout)
        for scene in [np.zeros_like(people)] * 4 + [people]:
            samples = 29_000 + 6 * scene.astype(np.uint16)
            container.mux(video.encode(av.VideoFrame.from_ndarray(samples, "gray16le")))
        container.mux(video.encode(None))
    found = records(
        "thermal.mkv", "--model", yolov8n, "--imgsz", 320, "--classes", "person", *flags
    )
    assert [len(record["detections"]) >= 3 for record in found] == [False] * 4 + [True]
