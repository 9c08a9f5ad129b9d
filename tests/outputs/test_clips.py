import shutil
from datetime import timedelta
from pathlib import Path

import av
import numpy as np
import pytest

from tests.support import recorder, videos
from tests.support.cli import error_of, run
from tests.support.recorder import DOOR, GATE, RATE, START, TWO_VISITS, ffmpeg, frames, pictures
from yolo_rocm.outputs.clips import ClipWriter

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
RED_CLIP, BLUE_CLIP = "2026-03-01_08-00-08_red.mp4", "2026-03-01_08-00-27_blue.mp4"


def clips(*arguments):
    run("detect", *arguments, "--clips", "clips")
    return sorted(path.name for path in Path("clips").glob("*"))


def numbered(images):
    """Each with a dim mark of its own, so that no two are alike."""
    marked = np.array(images)
    for number, image in enumerate(marked):
        image[88:, : number + 1] = 40
    return list(marked)


def place_of(clip, originals):
    """From and to which second the clip holds exactly the originals' frames."""
    found, whole = pictures(Path("clips", clip)), np.concatenate([*map(pictures, originals)])
    first = next(n for n, image in enumerate(whole) if np.array_equal(image, found[0]))
    assert np.array_equal(found, whole[first : first + len(found)])
    return first / RATE, (first + len(found)) / RATE


@pytest.mark.parametrize(("suffix", "sound"), [("mp4", "aac"), ("mkv", "flac"), ("ts", "aac")])
def test_a_visit_is_copied_across_files_with_its_sound(suffix, sound):
    files = recorder.record(numbered(TWO_VISITS), f"door/%Y%m%d_%H%M%S.{suffix}", sound=sound)
    assert clips("door", *DOOR) == [RED_CLIP, BLUE_CLIP]
    for clip, (start, end) in ((RED_CLIP, (8, 15)), (BLUE_CLIP, (27, 34))):
        first, last = place_of(clip, files)
        assert start - 4 <= first <= start - 2 < end + 2 <= last <= end + 3
        seconds, loudness = videos.sound_of(Path("clips", clip))
        assert (seconds, loudness) == pytest.approx((last - first, 0.35), abs=0.25)
        times = [time for time, _ in videos.read(Path("clips", clip))]
        assert np.diff(times) == pytest.approx(1 / RATE, abs=0.03)


@pytest.mark.parametrize(
    ("suffix", "encoder"),
    [
        ("mp4", "libx264 -bf 3 -x264-params b-adapt=0:open-gop=1"),
        ("mkv", "libx264 -bf 3 -x264-params b-adapt=0"),
        ("ts", "libx264 -bf 2 -x264-params b-adapt=0"),
        ("mp4", "libx265 -x265-params log-level=none"),
        ("avi", "mjpeg -q:v 2"),
        ("avi", "mpeg4 -q:v 2"),
        ("h264", "libx264 -bf 0"),
        ("mpg", "libx264 -bf 0"),
    ],
)
def test_any_codec_is_copied(suffix, encoder):
    whole, name = recorder.save(numbered(TWO_VISITS), "whole.mp4"), f"a.{suffix}"
    ffmpeg("-i", whole, "-g", 6, "-c:v", *encoder.split(), name)
    _, blue = clips(name, *DOOR)
    assert Path(blue).stem == "a_00-00-27_blue"
    first, last = place_of(blue, [name])
    assert 21 <= first <= 25 < 36 <= last <= 39


def test_files_that_were_encoded_with_other_parameters_play_on():
    first, second = recorder.record(numbered(frames("..33333...")), seconds=5)
    ffmpeg("-i", second, "-crf", 30, "-coder", "cavlc", "-bf", 0, "other.mp4")
    Path("other.mp4").replace(second)
    (clip,) = clips("door")
    assert place_of(clip, [first, second]) == (0, 9)


def test_a_clock_that_steps_back_does_not_mislead_the_cut():
    halves = numbered(TWO_VISITS)[:40], numbered(TWO_VISITS)[40:]
    parts = [Path(recorder.save(half, f"{n}.ts")).read_bytes() for n, half in enumerate(halves)]
    Path("a.ts").write_bytes(b"".join(parts))
    assert place_of(clips("a.ts", *DOOR)[1], ["a.ts"]) == (24, 36.5)


@pytest.mark.parametrize("flags", [(), ("--blur", "red")])
@pytest.mark.parametrize("pause", [600, 30_000])
def test_a_visit_just_after_a_pause_begins_after_it(pause, flags):
    """As a recorder that is woken by motion writes."""
    whole = recorder.save(frames("....")[1:] + frames("3333...."), "whole.mp4")
    later = f"setpts=PTS+gte(N\\,7)*{pause}/TB"
    ffmpeg("-i", whole, "-vf", later, "-vsync", 0, "-bf", 0, "-force_key_frames", "0,9", "a.mkv")
    (clip,) = clips("a.mkv", *flags)
    assert 5 < videos.read(Path("clips", clip))[-1][0] < 7


def test_a_visit_just_after_a_file_that_was_cut_short_begins_after_it():
    footage = numbered(frames("." * 20 + "3333...."))
    first, second = recorder.record(footage, "door/%Y%m%d_%H%M%S.mkv", seconds=20)
    Path(first).write_bytes((data := Path(first).read_bytes())[: len(data) * 2 // 3])
    assert "Joined" in run("detect", "door", "--clips", "clips", status=1).stderr
    assert place_of("2026-03-01_08-00-20_red.mp4", [second])[0] == 0


def test_a_turned_video_stays_upright():
    videos.save([np.rot90(one, -1).copy() for one in frames("3" * 9)], "a.mp4", rotation=90)
    with av.open(f"clips/{clips('a.mp4')[0]}") as file:
        assert next(file.decode(video=0)).rotation == 90


def test_without_regions_a_visit_is_being_in_view_and_with_a_line_it_is_a_crossing():
    recorder.record(TWO_VISITS)
    assert clips("door") == ["2026-03-01_08-00-06_red.mp4", "2026-03-01_08-00-25_blue.mp4"]
    run("detect", "door", *GATE, "--classes", "red", "--clips", "gate")
    assert sorted(path.name[17:19] for path in Path("gate").iterdir()) == ["08", "15"]


def test_a_parked_object_gives_its_arrival_and_its_departure():
    recorder.save(frames("01" + "2" * 80 + "10."), "a.mp4")
    assert clips("a.mp4") == ["a_00-00-00_red.mp4", "a_00-01-21_red.mp4"]
    assert all(len(pictures(path)) < 16 * RATE for path in Path("clips").iterdir())


def test_two_cameras_name_their_clips():
    for camera in ("front", "back"):
        recorder.record(frames("33333333"), f"in/{camera}/%Y%m%d_%H%M%S.mp4")
    assert clips("in") == [f"2026-03-01_08-00-00_red_{name}.mp4" for name in ("back", "front")]


@pytest.mark.parametrize("flags", [(), ("--keep-audio",)])
def test_blurred_clips_show_nobody_and_are_silent(flags):
    recorder.record(TWO_VISITS, sound="aac")
    recorder.record(frames("33333"), start=START + timedelta(hours=1), sound="aac")
    names = clips("door", *DOOR, "--blur", "red", "--solid", *flags)
    assert names == [RED_CLIP, BLUE_CLIP, "2026-03-01_09-00-00_red.mp4"]
    red, blue = (pictures(Path("clips", name)) for name in names[:2])
    assert (len(red) >= 11 * RATE, red.max() < 40, blue[..., 0].max() > 200) == (True,) * 3
    with av.open(f"clips/{RED_CLIP}") as file:
        assert len(file.streams.audio) == len(flags)
    assert "sharp ones among them" in error_of("detect", "door", "--clips", "clips")


def test_a_blurred_run_removes_the_sharp_clip_that_a_kill_left_half_written(monkeypatch):
    def killed(files, start, end, path, *_):
        path.write_bytes(b"sharp")
        shutil.copytree("clips", "left")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("yolo_rocm.outputs.clips.cut", killed)
        run("detect", recorder.save(frames("3333"), "a.mp4"), "--clips", "clips", status=130)
    run("detect", recorder.save(frames("3333"), "b.mp4"), "--clips", "left", "--blur", "red")
    assert [path.name for path in Path("left").iterdir()] == ["b_00-00-00_red.mp4"]


def test_a_file_that_the_recorder_deletes_during_the_scan_costs_only_its_clip(monkeypatch):
    names, plan = recorder.record(TWO_VISITS), ClipWriter.plan

    def after_deleting(*arguments):
        Path(names[2]).unlink(missing_ok=True)
        return plan(*arguments)

    monkeypatch.setattr(ClipWriter, "plan", after_deleting)
    assert names[2] in run("detect", "door", *DOOR, "--clips", "clips", status=1).stderr
    assert [path.name for path in Path("clips").iterdir()] == [BLUE_CLIP]


def test_a_video_between_photos_gets_its_blurred_clip():
    recorder.save(frames("..3333"), "card/b.mp4")
    for name in "ac":
        recorder.photo(f"card/{name}.jpg")
    assert clips("card", *DOOR, "--blur", "red") == ["b_00-00-02_red.mp4"]


def test_a_second_run_replaces_only_its_own_clips_and_reads_none():
    recorder.record(TWO_VISITS)
    for _ in range(2):
        run("detect", "door", *DOOR, "--clips", "door/clips")
    assert len(list(Path("door/clips").iterdir())) == 2
    Path("door/clips", RED_CLIP).write_text("edited")
    run("detect", "door", *DOOR, "--clips", "door/clips")
    assert Path("door/clips", RED_CLIP).read_text() == "edited"
    assert len(pictures("door/clips/2026-03-01_08-00-08_red-2.mp4"))


def test_a_camera_is_refused():
    error = error_of("detect", "rtsp://127.0.0.1:9/a", "--clips", "clips", status=2)
    assert "cuts from files" in error
