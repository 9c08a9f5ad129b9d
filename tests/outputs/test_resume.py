import hashlib
import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from filelock import FileLock

from tests.support import graphs, scenes, videos
from tests.support.cli import error_of, records, run, start, wait_until
from yolo_rocm.errors import OutputError
from yolo_rocm.outputs.ledger import NameSet, name_key
from yolo_rocm.outputs.resume import ResumeState
from yolo_rocm.outputs.run_settings import with_same_precision
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.outputs import OutputSettings, Shard, StageSettings

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")
RESULTS = {"jsonl": "out.jsonl", "parquet": "out.parquet", "yolo": "out"}


def command(form, *flags, source="in"):
    return ("detect", source, "--format", form, "--results", RESULTS[form], "--resume", *flags)


def stored(form, results=None):
    path = Path(results or RESULTS[form])
    if form == "yolo":
        files = [p for p in path.rglob("*") if p.is_file() and ".resume" not in str(p)]
        return sorted((str(file.relative_to(path)), file.read_text()) for file in files)
    if form == "parquet":
        return pq.read_table(path).to_pylist()
    return [json.loads(line) for line in path.read_text().splitlines()]


def uninterrupted(form, *flags):
    run("detect", "in", "--format", form, "--results", f"whole-{form}", *flags)
    return stored(form, f"whole-{form}")


def make_images(count, folder="in/a"):
    """Leaves alone those that are already as they should be."""
    for number, image in enumerate(videos.moving_square(count)):
        path = Path(f"{folder}/{number:04d}.png")
        if not (path.exists() and np.array_equal(cv2.imread(path), image)):
            scenes.save(image, path)


def progress(form):
    """Grows as rows are stored."""
    if form == "parquet":
        return len(list(Path("out.parquet.resume").glob("*.part")))
    journal = Path("out.jsonl" if form == "jsonl" else "out/.resume/labels.jsonl")
    return journal.read_bytes().count(b"\n") if journal.exists() else 0


@pytest.mark.parametrize("flags", [[], ["--track"]], ids=str)
@pytest.mark.parametrize("form", RESULTS)
def test_kills_at_seeded_random_points_lose_and_double_nothing(form, flags):
    count = 700 if form == "parquet" else 300  # Parquet stores its rows in large parts.
    if not flags:
        make_images(count)
        scenes.save(scenes.two_squares(), "in/a/0007.jpg")  # Its label's name is taken.
    for name in ("b", "c", "d"):
        videos.save(videos.moving_square(count), f"in/{name}.mp4")
    chance, statuses = random.Random(f"{form} {flags}"), []
    for _ in range(3):
        goal = progress(form) + (1 if form == "parquet" else chance.randint(1, count - 50))
        with start(*command(form, *flags)) as process:
            wait_until(lambda: progress(form) >= goal or process.poll() is not None)  # noqa: B023
            time.sleep(chance.random() / 100)
            process.kill()
        statuses.append(process.returncode)
        if len(statuses) == 1:  # The first kill must land in the middle of the run.
            assert (statuses, progress(form) > 0) == ([-signal.SIGKILL], True)
    assert set(statuses) <= {0, -signal.SIGKILL}
    run(*command(form, *flags))
    assert stored(form) == uninterrupted(form, *flags)
    assert "\n0 frames" in run(*command(form, *flags)).stderr
    assert stored(form) == stored(form, f"whole-{form}")


def test_jsonl_cut_at_any_byte():
    make_images(2)
    videos.save(videos.moving_square(3), "in/b.mp4")
    run(*command("jsonl"))
    whole = Path("out.jsonl").read_bytes()
    ends = [end for end in range(len(whole)) if whole[end] == ord("\n")]
    for length in {
        0,
        *ends,
        *(end + 1 for end in ends),
        *random.Random(0).sample(range(len(whole)), 8),
    }:
        Path("out.jsonl").write_bytes(whole[:length])
        run(*command("jsonl"))
        assert Path("out.jsonl").read_bytes() == whole, length


def test_a_video_goes_on_by_frame_unless_it_is_tracked_or_drawn():
    videos.save(videos.moving_square(10), "in/b.mp4")
    for flags, frames in (([], 3), (["--track"], 10), (["--output", "drawn"], 10)):
        Path("out.jsonl").unlink(missing_ok=True)
        run(*command("jsonl", *flags))
        lines = Path("out.jsonl").read_text().splitlines(keepends=True)
        Path("out.jsonl").write_text("".join(lines[:7]))
        assert f"\n{frames} frames" in run(*command("jsonl", *flags)).stderr
        assert Path("out.jsonl").read_text() == "".join(lines)
    assert len(videos.read("drawn/b.mp4")) == 10


@pytest.mark.parametrize("form", RESULTS)
def test_a_success_replaces_an_error_and_new_inputs_join(form):
    make_images(3)
    Path("in/a/0001.png").write_text("not yet")
    for _ in range(2):
        run(*command(form), status=1)
        assert len(stored(form)) == 3  # For YOLO, two labels and classes.txt.
    make_images(4)
    assert "\n2 frames" in run(*command(form)).stderr
    assert sorted(map(str, stored(form))) == sorted(map(str, uninterrupted(form)))


def test_a_label_that_a_kill_kept_from_being_written_is_done_again():
    make_images(3)
    run(*command("yolo"))
    Path("out/a/0002.txt").unlink()
    run(*command("yolo"))
    assert stored("yolo") == uninterrupted("yolo")


def test_a_kill_between_parquets_merge_and_its_clean_up_doubles_nothing():
    make_images(3)
    run(*command("parquet"))
    shutil.copyfile("out.parquet", "out.parquet.resume/000000001.part")
    run(*command("parquet"))
    assert len(stored("parquet")) == 3


@pytest.mark.parametrize(
    ("form", "flags", "difference"),
    [
        ("jsonl", ["--score-threshold", 0.5], "score threshold was 0.25 and is now 0.5"),
        ("jsonl", ["--model", "retrained/squares.onnx"], "not the same model"),
        ("jsonl", ["--group", "cold=1,2"], "groups"),
        ("jsonl", ["--every", 2], "every"),
        ("jsonl", ["--fast"], "fast was not set and is now true"),
        ("jsonl", ["--full-decode"], "full decode was [] and is now"),
        ("jsonl", ["--imgsz", "96x128"], "an exact shape, as --imgsz HxW gives"),
        ("jsonl", ["--decoder", "software"], 'was "auto" and is now "software"'),
        ("jsonl", ["--output", "drawn", "--blur", "red"], "blur"),
        *((form, ["--precision", "fp16"], "precision") for form in RESULTS),
        *((form, ["--shard", "0/2"], "shard") for form in ("jsonl", "yolo")),
    ],
)
def test_another_model_or_other_settings_are_refused(form, flags, difference):
    make_images(2)
    graphs.save(graphs.square_finder(bias=-8.001), "retrained/squares.onnx")
    run(*command(form))
    before = stored(form)
    assert difference in error_of(*command(form, *flags))
    assert stored(form) == before


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_run_without_the_flag_can_be_resumed_and_forgets_an_earlier_one(form):
    make_images(2)
    run(*command(form, "--score-threshold", 0.5))
    run("detect", "in", "--results", RESULTS[form])
    assert not Path(f"{RESULTS[form]}.resume").exists()
    make_images(3)
    assert "\n1 frame" in run(*command(form, source="./in/")).stderr
    assert len(stored(form)) == 3


def test_odd_names_and_an_input_that_is_listed_twice():
    names = ['in/"кіт"\\.png', os.fsdecode(b"in/\xff.png")]
    make_images(1)
    for name in names:
        shutil.copyfile("in/a/0000.png", name)
    for form in ("jsonl", "parquet"):
        run(*command(form))
        assert "\n1 frame" in run(*command(form, names[0])).stderr
        assert "\n0 frames" in run(*command(form, names[0])).stderr


def test_what_cannot_be_resumed_is_refused_and_left_alone(photo):
    assert "needs a file" in error_of("detect", photo, "--resume", status=2)
    assert "csv format" in error_of("detect", photo, "--resume", "--results", "a.csv", status=2)
    Path("out.jsonl").write_text("my notes\n")
    assert "no record of the settings" in error_of(*command("jsonl", source=photo))
    assert Path("out.jsonl").read_text() == "my notes\n"
    Path("out.jsonl").unlink()
    assert "is a camera" in run(*command("jsonl", source="/dev/video9"), status=1).stderr
    Path("out.jsonl").unlink()
    with FileLock("out.jsonl.resume/lock"):
        assert "Another run is writing" in error_of(*command("jsonl", source=photo))


def test_format_1_state_opens(model):
    """As the first release with --resume wrote it."""
    settings = {
        "model": hashlib.sha256(model.read_bytes()).hexdigest(),
        **{"family": "v8", "imgsz": [96, 128], "precision": "fp32", "rewrite": True},
        **{"mean": [0, 0, 0], "std": [1, 1, 1], "channel_order": "rgb"},
        **{"labels": ["red", "green", "blue"], "score_threshold": 0.25, "agnostic_nms": False},
        **{"max_detections": 300, "tile": False, "tile_overlap": 0.2, "format": "jsonl"},
        "start_of_relative_paths": ".",
        **{"every": 1, "fast_decode": False, "track": False, "video_at_its_own_aspect": True},
    }
    videos.save(videos.moving_square(2), "in/b.mp4")
    Path("out.jsonl.resume").mkdir()
    Path("out.jsonl.resume/settings.json").write_text(
        json.dumps({"format": 1, "settings": settings})
    )
    Path("out.jsonl.resume/videos.jsonl").write_text('\n{"source": "in/b.mp4", "last_frame": 0}')
    Path("out.jsonl").write_text(
        '{"source": "in/b.mp4", "frame": 0, "time": 0.0, "detections": []}\n'
    )
    assert "\n0 frames" in run(*command("jsonl")).stderr


@pytest.mark.parametrize(
    ("flags", "earlier", "like"),
    [
        ([], {}, ["--imgsz", "640x640", "--full-decode"]),
        (
            ["--imgsz", 320],
            {"video_at_its_own_aspect": False},
            ["--imgsz", "320x320", "--full-decode"],
        ),
        ([], {"fast_decode": True}, ["--imgsz", "640x640"]),
        (["--fast"], {"fast": True, "decoder": "auto"}, ["--imgsz", "448x640"]),
        (
            ["--fast", "--imgsz", "320x320"],
            {"fast": True, "decoder": "auto"},
            ["--imgsz", "224x320"],
        ),
        (
            ["--fast", "--imgsz", "320x640"],
            {"fast": True, "decoder": "auto"},
            ["--imgsz", "320x640"],
        ),
    ],
)
def test_a_job_of_format_1_keeps_its_shapes_and_its_decoding(data, yolov8n, flags, earlier, like):
    photo = cv2.resize(cv2.imread(str(data / "photos/zidane.jpg")), (1500, 1000))
    scenes.save(photo, "in/first.jpg")
    job = command("jsonl", "--model", yolov8n, *flags)
    run(*job)
    path = Path("out.jsonl.resume/settings.json")
    settings = json.loads(path.read_text())["settings"]
    del settings["photo_aspects"], settings["video_aspects"], settings["full_decode"]
    settings |= {"fast_decode": False, "decoder": None, "video_at_its_own_aspect": True} | earlier
    path.write_text(json.dumps({"format": 1, "settings": settings}))
    scenes.save(photo, "in/second.jpg")
    run(*job)
    (expected,) = records("in/second.jpg", "--model", yolov8n, *like)
    assert stored("jsonl")[1]["detections"] == expected["detections"] != []


@pytest.mark.parametrize(
    "damage",
    [
        {"photo_aspects": 3},
        {"video_aspects": [None]},
        {"video_aspects": [9]},
        {"full_decode": True},
        {"decoder": "other"},
        {"max_detections": "a"},
    ],
)
def test_a_setting_that_a_run_would_take_over_is_checked(damage):
    make_images(1)
    run(*command("jsonl"))
    path = Path("out.jsonl.resume/settings.json")
    state = json.loads(path.read_text())
    path.write_text(json.dumps(state | {"settings": state["settings"] | damage}))
    assert "is damaged" in error_of(*command("jsonl"))


def test_a_key_that_ends_in_zero_bytes_is_found():
    keys = [b"abcdefghij\0\0", b"abcdefghij\0\1", name_key("a")]
    names = NameSet(b"".join(keys[::2]))
    assert [names.claim(key) for key in keys * 2] == [True, False, True, False, False, False]


def test_shards_are_disjoint_complete_and_stable():
    def sources(shard, spelling="in"):
        return [os.path.normpath(r["source"]) for r in records(spelling, "--shard", shard)]

    make_images(30)
    parts = [sources(f"{index}/3") for index in range(3)]
    assert sorted(name for part in parts for name in part) == [r["source"] for r in records("in")]
    assert min(map(len, parts)) > 4
    make_images(5, "in/0-first")
    assert [name for name in sources("1/3", "./in/") if "first" not in name] == parts[1]
    # Jobs that are under way depend on these.
    assert [next(i for i in range(8) if Shard(i, 8).holds(f"{n}.jpg")) for n in "abcd"] == [
        7,
        5,
        3,
        3,
    ]
    for wrong in ("3/3", "1", "-1/3", "0/0"):
        assert "0/8 to 7/8" in error_of("detect", "in", f"--shard={wrong}", status=2)


def test_shards_can_share_a_folder_of_labels():
    make_images(8)
    for index in (0, 1, 0):
        run(*command("yolo", "--shard", f"{index}/2"))
    assert stored("yolo") == uninterrupted("yolo")


def test_deleting_the_labels_starts_every_shard_over():
    make_images(8)
    for _ in range(2):
        shutil.rmtree("out/a", ignore_errors=True)
        Path("out/classes.txt").unlink(missing_ok=True)
        for shard in ("0/2", "1/2"):
            run(*command("yolo", "--shard", shard))
        assert len(stored("yolo")) == 9


@pytest.mark.parametrize("flags", [[], ["--shard", "1/2"]], ids=str)
def test_labels_that_a_plain_run_has_touched_are_not_resumed(flags):
    make_images(8)
    run(*command("yolo", *flags))
    run("detect", "in", "--format", "yolo", "--results", "out", "--shard", "0/2", "--classes", 1)
    assert "no record of the settings" in error_of(*command("yolo", *flags))


def test_labels_can_lie_beside_their_images():
    make_images(2)
    Path("in/a/0000.txt").write_text("from another tool")
    os.utime("in/a/0000.txt", (0, 0))
    arguments = "detect", "in", "--format", "yolo", "--results", "in", "--resume"
    assert "in/a/0000.txt" in error_of(*arguments)
    assert [path.name for path in Path("in").iterdir()] == ["a"]
    for frames, flags in ((2, ["--overwrite"]), (0, [])):
        result = run(*arguments, *flags)
        assert f"\n{frames} frames" in result.stderr
    assert sorted(path.name for path in Path("in/a").glob("*.txt")) == ["0000.txt", "0001.txt"]
    assert Path("in/a/0000.txt").read_text().startswith("0 ")


def test_a_plain_run_removes_nothing_of_the_users():
    make_images(1)
    run(*command("jsonl"))
    Path("out.jsonl.resume/mine.txt").write_text("keep")
    run("detect", "in", "--results", "out.jsonl")
    assert [path.name for path in Path("out.jsonl.resume").iterdir()] == ["mine.txt"]


def test_relative_paths_must_keep_their_meaning(model, monkeypatch):
    make_images(2)
    run(*command("jsonl"))
    assert "relative paths" in error_of(*command("jsonl", source=Path("in").resolve()))
    monkeypatch.setenv("YOLO_ROCM_MODEL", str(model.resolve()))
    monkeypatch.chdir("in")
    assert "relative paths" in error_of("detect", ".", "--results", "../out.jsonl", "--resume")


def test_a_video_that_is_listed_twice_is_done_once():
    videos.save(videos.moving_square(3), "in/b.mp4")
    run(*command("jsonl", "in/b.mp4"))
    assert [row["frame"] for row in stored("jsonl")] == [0, 1, 2]


@pytest.mark.parametrize(
    "given",
    [
        {"stages": StageSettings(track=True)},
        {"output": Path("out")},
        {"stages": StageSettings(blur_classes=["red"])},
    ],
)
def test_a_run_that_would_start_videos_over_cannot_resume_a_cameras_rows(given):
    results = Path("out.jsonl")
    state = ResumeState(OutputSettings(format="jsonl", results=results, **given), results)
    with state.starting_afresh({"precision": "fp32"}):
        results.write_text("a camera's row\n")
    state.protect_camera_rows()
    with pytest.raises(OutputError, match="no record"), state.resumed({"precision": "fp32"}, []):
        pass


@pytest.mark.parametrize(("stored", "pinned"), [("bf16", "bf16"), ("its own precision", None)])
def test_auto_carries_on_in_a_precision_that_can_be_asked_for(stored, pinned):
    assert (
        with_same_precision(DetectorSettings(), [{"precision": stored}]).model.precision == pinned
    )


@pytest.mark.parametrize("first_flags", [["--resume"], []])
@pytest.mark.parametrize("results", ["r.jsonl", "r.parquet"])
def test_a_file_that_has_changed_is_done_again(results, first_flags):
    def labels():
        is_text = results.endswith("jsonl")
        lines = Path(results).read_text().splitlines() if is_text else ()
        rows = map(json.loads, lines) if is_text else pq.read_table(results).to_pylist()
        return sorted((row["source"], len(row["detections"])) for row in rows)

    for name in "abc":
        scenes.save(scenes.squares(), f"new/{name}.png")
    videos.save([scenes.squares()] * 2, "new/d.mp4")
    replacement = scenes.save(scenes.two_squares(), "replacement.png")
    run("detect", "new", "--results", results, *first_flags)
    replacement.replace("new/b.png")  # It is older than the results.
    videos.save([scenes.two_squares()] * 3, "new/d.mp4")
    Path("new/c.png").unlink()
    expected = [("new/a.png", 0), ("new/b.png", 2), ("new/c.png", 0), *[("new/d.mp4", 2)] * 3]
    assert "done again: 2." in run("detect", "new", "--results", results, "--resume").stderr
    assert labels() == expected
    assert "done again" not in run("detect", "new", "--results", results, "--resume").stderr
    scenes.save(scenes.two_squares(), "new/a.png")
    run("detect", "new/b.png", "--results", results, "--resume")  # It is not among the inputs.
    assert labels() == expected
    run("detect", "new", "--results", results, "--resume")
    assert labels() == [("new/a.png", 2), *expected[1:]]


def test_the_label_of_a_file_that_has_changed_is_made_again():
    command = "detect", "new", "--format", "yolo", "--results", "labels", "--resume"
    for image, lines in ((scenes.squares(), 0), (scenes.two_squares(), 2)):
        scenes.save(image, "new/a.png")
        run(*command)
        assert len(Path("labels/a.txt").read_text().splitlines()) == lines
