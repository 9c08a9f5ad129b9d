import av
import cv2
import numpy as np
import pytest

from tests.support import scenes, videos
from tests.support.cli import run
from yolo_rocm.inputs.interlace import is_combed

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")


def fields(count):
    """A pan over a photo, fast enough to comb every edge."""
    photo = cv2.GaussianBlur(cv2.imread(scenes.astronaut()), None, 1)
    return [photo[:240, 6 * n : 6 * n + 320] for n in range(count)]


def weave(name, moments, codec, is_marked):
    with av.open(name, "w") as container:
        options = {"crf": "10"} | ({"x264-params": "tff=1"} if is_marked else {})
        if codec != "libx264":
            options = {"flags": "+ildct+ilme", "b": "20M"}
        video = container.add_stream(codec, 25, options, width=320, height=240)
        for top, bottom in zip(moments[::2], moments[1::2], strict=True):
            woven = np.where(np.arange(240)[:, None, None] % 2, bottom, top)
            container.mux(video.encode(av.VideoFrame.from_ndarray(woven, format="bgr24")))
        container.mux(video.encode(None))
    return name


def error(image, moments):
    """From the nearer of a frame's two moments."""
    return min(np.abs(image.astype(int) - moment).mean() for moment in moments)


@pytest.mark.parametrize(
    ("name", "codec", "is_marked"),
    [("a.MTS", "libx264", True), ("a.mp4", "libx264", False), ("a.mpg", "mpeg2video", False)],
)
def test_each_frame_shows_one_moment(name, codec, is_marked, detector):
    moments = fields(20)
    results = list(detector.stream(weave(name, moments, codec, is_marked)))
    assert [r.frame.time for r in results] == pytest.approx([n / 25 for n in range(10)])
    assert error(np.where(np.arange(240)[:, None, None] % 2, *moments[:2]), moments[:2]) > 8
    assert max(error(r.frame.image, moments[2 * n :][:2]) for n, r in enumerate(results)) < 4.5


def test_the_drawn_video_is_deinterlaced_too():
    moments = fields(8)
    run("detect", weave("a.MTS", moments, "libx264", True), "--output", "out.mp4", "--no-boxes")
    frames = [image for _, image in videos.read("out.mp4")]
    assert max(error(image, moments[2 * n :][:2]) for n, image in enumerate(frames)) < 6


def test_progressive_footage_and_photos_are_not_taken_for_interlaced(data):
    frames = []
    for clip in (data / "video").glob("*.mp4"):
        with av.open(clip) as container:
            frames += [one for one, _ in zip(container.decode(video=0), range(8), strict=False)]
    for photo in (data / "coco/images").iterdir():
        frames.append(av.VideoFrame.from_ndarray(cv2.imread(photo, cv2.IMREAD_GRAYSCALE), "gray"))
    assert len(frames) > 60
    assert not any(map(is_combed, frames))


@pytest.mark.parametrize("flags", [[], ["--full-decode"]])
def test_a_fast_interlaced_pan_loses_few_people(data, yolov8n, flags):
    people = cv2.resize(cv2.imread(data / "coco/images/000000252219.jpg"), (360, 240))
    moments = [np.tile(people, (1, 2, 1))[:, 12 * n : 12 * n + 320].copy() for n in range(8)]
    clean = videos.save(moments[::2], "clean.mp4")

    def count(clip):
        return run("detect", clip, "--model", yolov8n, *flags).stdout.count("person")

    assert count(weave("a.MTS", moments, "libx264", True)) >= 0.8 * count(clean) > 6


@pytest.mark.parametrize("layout", ["yuv420p", "yuv422p10le", "yuyv422", "nv12"])
def test_combing_is_seen_in_any_layout_that_a_recorder_writes(layout):
    top, bottom = fields(2)
    woven = np.where(np.arange(240)[:, None, None] % 2, bottom, top)
    frames = (av.VideoFrame.from_ndarray(one.copy(), format="bgr24") for one in (woven, top))
    assert [is_combed(frame.reformat(format=layout)) for frame in frames] == [True, False]
