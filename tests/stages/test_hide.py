import json
import shutil
import signal
import subprocess
import threading
import weakref
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support import hidden, scenes, videos
from tests.support.cameras import mjpeg
from tests.support.cli import error_of, records, run
from tests.support.hidden import answered, with_blur
from tests.support.servers import serving
from yolo_rocm.errors import DeviceError, InputError, OutputError
from yolo_rocm.stages.hide import COVERS
from yolo_rocm.types import Detections, Frame, Result, Source
from yolo_rocm.vision.blur import Timeline, covered

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")

SOLID = ("--blur", "red", "--solid", "--no-boxes")
SURE, WEAK, UNSEEN = 255, 140, 90
"""Reds that score 0.88, 0.08 and 0.01."""
PERSON, DOG = 0, 1
BOX = (300, 100, 360, 260)
SIZE = (360, 640)


def red_square(red):
    return scenes.squares((scenes.RED_BOX, (red, 0, 0)))


def result(source, index, *rows, rate=10, size=SIZE):
    """Each row is a box, a score and a class."""
    boxes, scores, ids = (np.array([row[n] for row in rows]) for n in range(3))
    found = Detections(boxes.reshape(-1, 4), scores, ids.astype(int), ("person", "dog"))
    time = index / rate
    frame = Frame(source.name, index, time, *size[::-1], 0, np.empty(0), rate, source, None, time)
    return answered(frame, found, found[ids == PERSON])


def is_hidden(done, box=BOX):
    left, top, right, bottom = box
    return bool(covered(done.notes[COVERS], SIZE)[top:bottom, max(left, 0) : right].all())


def hidden_frames(rows_by_frame, count, rate=10):
    source = Source("video", "a.mp4")
    results = (result(source, n, *rows_by_frame.get(n, ()), rate=rate) for n in range(count))
    return [done.frame.index for done in with_blur(results) if is_hidden(done)]


def test_blur_hides_only_its_classes_with_a_margin_and_in_crops_too():
    image = scenes.two_squares()
    image[::2, :, 1] = 100  # Detail everywhere.
    flags = "--blur", "red", "--no-boxes", "--output", "b.png", "--crops", "crops"
    run("detect", scenes.save(image, "a.png"), *flags)
    blurred = cv2.imread("b.png")
    assert blurred[:36, 28:68, 1].std() < 10 < image[:36, 28:68, 1].std()
    assert np.array_equal(blurred[40:], image[40:])
    assert cv2.imread("crops/red/a.png_0.jpg")[..., 1].std() < 10


@pytest.mark.parametrize("flags", [["--no-output"], ["--classes", "blue"], ["--motion"]])
def test_a_blur_that_would_not_happen_is_refused(photo, flags):
    assert "--blur" in error_of("detect", photo, "--blur", "red", *flags, status=2)


def test_a_graph_that_drops_weak_boxes_is_refused_unless_it_is_rewritten(data, photo):
    arguments = "detect", photo, "--model", data / "models/yolov8n-nms-320.onnx", "--blur", "person"
    assert "drops scores below 0.25" in error_of(*arguments, "--no-rewrite")
    run(*arguments)


def test_solid_alone_is_refused(photo):
    assert "--blur" in error_of("detect", photo, "--solid", status=2)


@pytest.mark.parametrize(
    "flags",
    [
        ["--score-threshold", "0.95"],
        ["--thresholds", "red=0.95"],
        ["--max-detections", "1"],
        ["--ignore", "0,0,1,0,1,1,0,1"],
        ["--score-threshold", "0.95", "--tile", "--track"],
        ["--score-threshold", "0.95", "--full-decode"],
    ],
)
def test_what_filters_the_results_leaves_nobody_visible(flags):
    image = scenes.squares((scenes.RED_BOX, (255, 0, 0)), (scenes.BLUE_BOX, (240, 0, 0)))
    photo = scenes.save(image.repeat(2, 0).repeat(2, 1), "a.jpg")
    (record,) = records(photo, *flags, *SOLID, "--output", "b.png")
    assert [record] == records(photo, *flags)
    assert len(record["detections"]) < 2
    assert cv2.imread("b.png").max() < 40


@pytest.mark.parametrize("flags", [[], ["--track"], ["--every", "3"], ["--score-threshold", "0.9"]])
def test_a_video_is_hidden_where_it_is_not_detected_and_its_results_are_the_same(flags):
    reds = [UNSEEN] * 6 + [SURE] + [UNSEEN] * 8 + [SURE] + [WEAK] * 40 + [UNSEEN] * 6
    clip = videos.save([red_square(red) for red in reds], "a.mp4")
    rows = records(clip, *flags, *SOLID, "--output", "b.mp4")
    assert rows == records(clip, *flags)
    assert [image.max() < 40 for _, image in videos.read("b.mp4")] == [True] * len(rows)


def test_both_scalps_are_hidden_though_nms_drops_one_of_the_men(data, yolov8n):
    flags = "--model", yolov8n, "--nms-threshold", "0", "--blur", "person", "--solid", "--no-boxes"
    (record,) = records(data / "photos/zidane.jpg", *flags, "--output", "b.png")
    assert [row["label"] for row in record["detections"]].count("person") == 1
    written = cv2.imread("b.png")
    assert not written[170:450, 450:680].any()
    assert not written[20:300, 880:1100].any()
    assert written[:60, :600].any()


def test_resumed_crops_start_their_video_over():
    clip = videos.save([red_square(SURE)] * 4, "a.mp4")
    arguments = clip, *SOLID, "--crops", "crops", "--results", "a.jsonl", "--resume"
    run("detect", *arguments)
    Path("a.jsonl").write_text(Path("a.jsonl").read_text().splitlines(keepends=True)[0])
    (first := Path("crops/red/a.mp4_000000_0.jpg")).unlink()
    run("detect", *arguments)
    assert first.exists()
    assert [json.loads(row)["frame"] for row in Path("a.jsonl").read_text().splitlines()] == [
        *range(4)
    ]


def test_a_box_is_held_for_a_second_before_and_after():
    assert hidden_frames({20: [(BOX, 0.9, PERSON)]}, 40, rate=7.5) == [*range(13, 28)]


def test_a_box_is_held_for_several_frames_however_far_apart():
    assert {3, 4, 5, 6, 7} <= set(hidden_frames({5: [(BOX, 0.9, PERSON)]}, 11, rate=0.5))


def test_weak_boxes_are_hidden_only_if_they_lead_to_a_sure_one():
    weak = {n: [(BOX, 0.08, PERSON)] for n in range(60)}
    assert hidden_frames(weak, 60) == []
    assert hidden_frames(weak | {8: [(BOX, 0.9, PERSON)]}, 60) == [*range(60)]


def test_a_small_box_is_hidden_however_weak():
    small, source = (300, 100, 330, 180), Source("video", "a.mp4")
    (done,) = with_blur([result(source, 0, (small, 0.06, PERSON))])
    assert is_hidden(done, small)


def test_a_person_who_is_taken_for_a_dog_stays_hidden():
    dog = {n: [(BOX, 0.9, DOG)] for n in range(40)}
    assert hidden_frames(dog, 40) == []
    assert hidden_frames(dog | {0: [(BOX, 0.9, PERSON)]}, 40) == [*range(40)]


def test_a_box_of_half_a_person_is_made_up_by_its_neighbours():
    rows = {n: [(BOX, 0.9, PERSON)] for n in range(9)} | {4: [((300, 180, 360, 260), 0.9, PERSON)]}
    assert hidden_frames(rows, 9) == [*range(9)]


def test_someone_who_walks_in_is_hidden_from_the_edge_on_and_through_a_gap():
    source, boxes = Source("video", "a.mp4"), [(8 * n - 56, 100, 8 * n + 4, 260) for n in range(40)]
    seen = {n: [(boxes[n], 0.9, PERSON)] for n in (*range(9, 16), *range(24, 40))}
    results = with_blur(result(source, n, *seen.get(n, ())) for n in range(40))
    assert list(map(is_hidden, results, boxes)) == [True] * 40


def test_order_is_kept_and_videos_do_not_mix():
    first, second = Source("video", "a.mp4"), Source("video", "b.mp4")
    failure = Result.failed_on(result(first, 1).frame, InputError("NaN."))
    results = [result(first, 0, (BOX, 0.9, PERSON)), failure, result(first, 2), result(second, 0)]
    done = list(with_blur(results))
    assert list(map(repr, done)) == list(map(repr, results))
    assert [is_hidden(one) for one in done if not one.error] == [True, True, False]


def test_an_error_comes_after_the_frames_that_were_waiting():
    def failing():
        yield result(Source("video", "a.mp4"), 0, (BOX, 0.9, PERSON))
        raise DeviceError("The GPU hung.")

    results = with_blur(failing())
    assert is_hidden(next(results))
    with pytest.raises(DeviceError):
        next(results)


def test_cameras_do_not_mix_and_one_that_stops_holds_up_no_other():
    stops, goes_on = Source("live", "a"), Source("live", "b")
    rest = iter([result(stops, 0, (BOX, 0.9, PERSON)), *(result(goes_on, n) for n in range(50))])
    results = with_blur(rest)
    assert [is_hidden(next(results)) for _ in range(2)] == [True, False]
    assert next(rest).frame.time < 4


def test_cameras_that_are_slow_to_detect_in_still_look_ahead():
    cameras = Source("live", "a"), Source("live", "b")
    rows = {6: [(BOX, 0.9, PERSON)]}
    results = (result(cameras[n % 2], n, *rows.get(n, ()), rate=0.2) for n in range(8))
    assert list(map(is_hidden, with_blur(results))) == [True, False] * 4


def with_pixels(one):
    pixels = np.full((*SIZE, 3), one.frame.index, np.uint8)
    return one.but(replace(one.frame, _pixels=pixels))


def test_frames_that_do_not_fit_in_memory_wait_as_long_on_disk(monkeypatch):
    monkeypatch.setattr("yolo_rocm.stages.hide.MAX_WAITING_BYTES", 3 * 360 * 640 * 3)
    source, rows, images = Source("video", "a.mp4"), {20: [(BOX, 0.9, PERSON)]}, []

    def results():
        for n in range(40):
            one = with_pixels(result(source, n, *rows.get(n, ()), rate=7.5))
            images.append(weakref.ref(one.frame.image))
            assert sum(image() is not None for image in images) <= 6
            yield one

    done = [(np.unique(one.frame.image), is_hidden(one)) for one in with_blur(results())]
    assert done == [([n], 13 <= n < 28) for n in range(40)]


def test_with_no_room_on_disk_either_the_run_ends(monkeypatch):
    monkeypatch.setattr("yolo_rocm.stages.hide.MAX_WAITING_BYTES", 0)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: Path("/dev/full").open("r+b"))  # noqa: SIM115
    with pytest.raises(OutputError, match="TMPDIR"):
        next(with_blur([with_pixels(result(Source("video", "a.mp4"), 0))]))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_a_camera_writes_the_frames_that_were_waiting(monkeypatch, request, stop):
    earlier, add, added = signal.signal(stop, signal.default_int_handler), Timeline.add, []
    request.addfinalizer(lambda: signal.signal(stop, earlier))

    def add_and_stop(*arguments):
        added.append(add(*arguments))
        if len(added) == 4:
            signal.pthread_kill(threading.main_thread().ident, stop)

    monkeypatch.setattr(Timeline, "add", add_and_stop)
    with serving({"/live": mjpeg(red_square(SURE), 3000)}) as (url, _):
        rows = records(f"{url}/live", *SOLID, "--output", "b.mp4", status=130)
    assert len(rows) == len(added) >= 4
    assert [image.max() < 40 for _, image in videos.read("b.mp4")] == [True] * len(rows)
    assert signal.getsignal(stop) is signal.default_int_handler


@pytest.mark.parametrize("name", ["TUD-Campus", "TUD-Stadtmitte"])
def test_labelled_people_are_hidden_and_much_of_the_picture_is_not(data, name):
    shares = hidden.shares(data / "video/mot" / name, hidden.with_blur)
    assert min(shares.people, shares.heads) > 0.99
    assert shares.picture < 0.7


PLACE = "+48.8584+002.2945/"


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_a_written_image_has_no_location_or_thumbnail(suffix):
    picture, exif = Image.fromarray(red_square(SURE)[..., ::-1]), Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: PLACE}
    thumbnail = cv2.imencode(".jpg", red_square(SURE)[::4, ::4])[1].tobytes()
    picture.save("a.jpg", exif=exif.tobytes() + thumbnail, xmp=PLACE.encode(), comment=PLACE)
    original = Path("a.jpg").read_bytes()
    assert (original.count(PLACE.encode()), thumbnail in original) == (3, True)
    run("detect", "a.jpg", "--blur", "red", "--output", f"b{suffix}", "--crops", "crops")
    for path in (Path(f"b{suffix}"), Path("crops/red/a.jpg_0.jpg")):
        assert PLACE.encode() not in path.read_bytes()
        assert thumbnail not in path.read_bytes()
        with Image.open(path) as written:
            assert ExifTags.IFD.GPSInfo not in written.getexif()
            assert not {"exif", "xmp", "comment"} & written.info.keys()


def tagged_video(name):
    """With a place in every tag and in a subtitle track, and with cover art."""
    plain = videos.save([red_square(SURE)] * 5, "plain.mp4", audio="aac")
    Path("place.srt").write_text(f"1\n00:00:00,000 --> 00:00:01,000\n{PLACE}\n")
    tags = [f"{key}={PLACE}" for key in ("location", "title", "handler_name")]
    cover = scenes.save(red_square(SURE), "cover.jpg")
    command = ["ffmpeg", "-v", "error", "-i", plain, "-i", "place.srt"]
    if name.endswith(".mp4"):
        command += ["-i", cover, "-map", "0", "-map", "1", "-map", "2", "-c", "copy"]
        command += ["-c:s", "mov_text", "-disposition:v:1", "attached_pic"]
    else:
        command += ["-c", "copy", "-attach", cover, "-metadata:s:t", "mimetype=image/jpeg"]
    for where in ("-metadata", "-metadata:s:a", "-metadata:s:v:0"):
        command += [word for tag in tags for word in (where, tag)]
    subprocess.run([*command, name], check=True)
    return Path(name)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="no ffmpeg")
@pytest.mark.parametrize("names", ["a.mp4 b.mp4", "a.mp4 b.mkv", "a.mkv b.mov", "a.mkv b.mkv"])
def test_a_written_video_has_no_location_cover_art_or_other_track(names):
    source, target = tagged_video(names.split()[0]), Path(names.split()[1])
    with av.open(source) as original:
        assert len(original.streams) == 4
        assert PLACE in original.streams.audio[0].metadata.values()
    run("detect", source, "--blur", "red", "--keep-audio", "--output", target)
    assert PLACE.encode() not in target.read_bytes()
    with av.open(target) as written:
        assert [stream.type for stream in written.streams] == ["video", "audio"]
        assert not any("location" in key.lower() for key in written.metadata)
