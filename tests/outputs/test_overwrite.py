"""A run replaces only its own, unchanged files from the same inputs or from a single image."""

import errno
import json
import os
import shutil
from pathlib import Path

import av
import cv2
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support import scenes, videos
from tests.support.cameras import mjpeg
from tests.support.cli import error_of, records, run, start, wait_until
from tests.support.servers import serving
from yolo_rocm.outputs.marks import is_unchanged, read_mark

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")

ZONE = ("--zone", "a=0,0,1,1")
OUTPUTS = {  # The flags, and one file that they write for in/clip.mp4 and in/1.png.
    "text": (["--results", "r.log"], "r.log"),
    "jsonl": (["--results", "r.jsonl"], "r.jsonl"),
    "csv": (["--results", "r.csv"], "r.csv"),
    "coco": (["--results", "r.json"], "r.json"),
    "parquet": (["--results", "r.parquet"], "r.parquet"),
    "label": (["--format", "yolo", "--results", "labels"], "labels/1.txt"),
    "frame label": (["--format", "yolo", "--results", "labels"], "labels/clip_000011.txt"),
    "events": (["--events", "e.jsonl"], "e.jsonl"),
    "counts": ([*ZONE, "--counts", "c.csv"], "c.csv"),
    "drawing": (["--output", "out"], "out/1.png"),
    "video": (["--output", "out"], "out/clip.mp4"),
    "crop": (["--crops", "crops"], "crops/red/1.png_0.jpg"),
    "frame crop": (["--crops", "crops"], "crops/red/clip.mp4_000011_0.jpg"),
}
every_output = pytest.mark.parametrize(("flags", "file"), OUTPUTS.values(), ids=OUTPUTS)
TABLES = ("--results", "r.jsonl", "--events", "e.jsonl", *ZONE, "--counts", "c.csv")


def make_inputs(folder="in", frames=12):
    red = scenes.squares((scenes.RED_BOX, (243 + frames, 0, 0)))
    scenes.save(red, f"{folder}/1.png")
    videos.save([red] * frames, f"{folder}/clip.mp4")
    return folder


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(*arguments, naming, cause="", stdin=None):
    """Nothing may have been written, so it was refused before any work."""
    before = everything()
    result = run(*arguments, status=1, stdin=stdin)
    error = result.stderr[result.stderr.index("Error: ") :]
    assert (naming in error, cause in error, "--overwrite" in error) == (True,) * 3, error
    assert everything() == before


@pytest.fixture
def no_attributes(monkeypatch):
    """As on exFAT or NFS 3."""

    def unsupported(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(os, "setxattr", unsupported)
    monkeypatch.setattr(os, "getxattr", unsupported)


@every_output
def test_someone_elses_file_is_replaced_only_with_the_flag(flags, file):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text("my notes")
    assert_refused("detect", make_inputs(), *flags, naming=file, cause="not marked")
    run("detect", "in", *flags, "--overwrite")
    assert b"my notes" not in Path(file).read_bytes()


@every_output
def test_a_command_can_be_repeated_until_its_file_is_changed(flags, file):
    run("detect", make_inputs(), *flags)
    os.utime(file, (1, 1))
    scenes.save(scenes.two_squares(), "in/0-added.png")
    run("detect", "./in/", *flags, "--score-threshold", 0.3)
    assert Path(file).stat().st_mtime > 1
    data = bytearray(Path(file).read_bytes())
    data[len(data) // 2] ^= 1
    Path(file).write_bytes(data)
    assert_refused("detect", "in", *flags, naming=file, cause="has changed")


@every_output
@pytest.mark.parametrize("other", ["another folder", "another card"])
def test_the_files_of_other_inputs_are_kept(flags, file, other):
    run("detect", make_inputs(), *flags)
    folder = make_inputs("in" if other == "another card" else "other", frames=11)
    assert_refused("detect", folder, *flags, naming=Path(file).parts[0], cause="other inputs")


@every_output
def test_the_rule_holds_on_a_file_system_with_no_attributes(flags, file, no_attributes):
    for _ in range(2):
        run("detect", make_inputs(), *flags)
    with Path(file).open("ab") as opened:
        opened.write(b"corrected")
    assert_refused("detect", "in", *flags, naming=file, cause="has changed")


@every_output
def test_a_run_that_reads_nothing_replaces_nothing(flags, file):
    run("detect", make_inputs(), *flags)
    Path("broken.mp4").write_text("not a video")
    for path in Path("in").iterdir():
        path.unlink()
    before = everything()
    assert "--overwrite" not in run("detect", "typo.mp4", *flags, status=1).stderr
    run("detect", "in", *flags, status=1)
    run("detect", "broken.mp4", "typo.png", *flags, "--overwrite", status=1)
    assert everything() == before


def test_failures_before_the_first_result_are_written_with_it(photo):
    for _ in range(2):
        run("detect", "a.png", "b.png", photo, "c.png", "--results", "r.jsonl", status=1)
        rows = [json.loads(line) for line in Path("r.jsonl").read_text().splitlines()]
        assert [row["source"] for row in rows] == ["a.png", "b.png", "photo.png", "c.png"]
        assert ["error" in row for row in rows] == [True, True, False, True]


def test_a_file_with_no_result_or_nothing_at_all_is_free():
    run("detect", "typo.mp4", *TABLES, status=1)
    Path("out.mp4").touch()
    run("detect", f"{make_inputs()}/clip.mp4", *TABLES, "--output", "out.mp4")
    assert len(Path("r.jsonl").read_text().splitlines()) == len(videos.read("out.mp4")) == 12


def test_a_glob_after_output_keeps_the_first_photo():
    photos = [scenes.save(scenes.two_squares(), name) for name in ("a.jpg", "b.jpg")]
    assert_refused("detect", "--output", *photos, naming="a.jpg")


def test_the_default_output_is_kept_if_it_is_someone_elses(photo):
    scenes.save(scenes.squares(), "output.jpg")
    assert_refused("detect", photo, naming="output.jpg")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tif"])
def test_one_photo_follows_another_with_no_cache_or_attributes(suffix, no_attributes, monkeypatch):
    for number, image in enumerate(videos.moving_square(2)):
        monkeypatch.setenv("YOLO_ROCM_CACHE", f"../cache-{number}")
        photo = scenes.save(image, f"{number}.png")
        run("detect", photo, "--output", f"out.{suffix}", "--no-boxes")
    Image.open(f"out.{suffix}").verify()
    assert Image.open(f"out.{suffix}").convert("RGB").getpixel((48, 16))[0] > 250
    assert cv2.absdiff(cv2.imread(f"out.{suffix}"), image).mean() < 1


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv", "r.parquet"])
def test_video_and_parquet_hold_their_marks(name, no_attributes, monkeypatch):
    flag = "--results" if name == "r.parquet" else "--output"
    clip = f"{make_inputs()}/clip.mp4"
    for number in range(2):
        monkeypatch.setenv("YOLO_ROCM_CACHE", f"../cache-{number}")
        run("detect", clip, flag, name)
    assert len(pq.read_table(name) if flag == "--results" else videos.read(name)) == 12


def test_a_file_that_inherits_a_mark_has_changed():
    flags = f"{make_inputs()}/clip.mp4", "--results", "r.parquet", "--output", "out.mp4"
    run("detect", *flags)
    pq.write_table(pq.read_table("r.parquet").slice(3), "r.parquet")
    assert_refused("detect", *flags, naming="r.parquet")
    Path("r.parquet").unlink()
    with av.open("out.mp4") as whole, av.open("cut.mp4", "w") as cut:
        cut.metadata.update(whole.metadata)
        stream, packet = cut.add_stream_from_template(whole.streams[0]), next(whole.demux())
        packet.stream = stream
        cut.mux(packet)
    Path("cut.mp4").replace("out.mp4")
    assert_refused("detect", *flags, naming="out.mp4", cause="has changed")


@pytest.mark.parametrize(
    "fewer", [["in/1.png"], ["in", "--shard", "0/1"], ["in/1.png", "in/2.png"]]
)
def test_part_of_a_nights_inputs_does_not_replace_its_results(fewer):
    scenes.save(scenes.two_squares(), "in/2.png")
    run("detect", make_inputs(), "--results", "night.csv")
    assert_refused("detect", *fewer, "--results", "night.csv", naming="night.csv")


def test_a_list_is_known_by_its_entries():
    make_inputs()
    command = "detect", "-", "--results", "r.jsonl"
    for entries in ("in/1.png", "in/1.png\nin/clip.mp4", "in/clip.mp4\nin/1.png"):
        run(*command, stdin=entries)
    assert len(Path("r.jsonl").read_text().splitlines()) == 13
    for entries in ("in/clip.mp4", "in/clip.mp4\nin/2.png"):
        assert_refused(*command, stdin=entries, naming="r.jsonl", cause="other inputs")


def test_a_piped_list_is_checked_before_its_first_label():
    Path("labels/in").mkdir(parents=True)
    Path("labels/in/clip_000003.txt").write_text("mine")
    command, entries = ("detect", "-", *OUTPUTS["label"][0]), f"{make_inputs()}/1.png\nin/clip.mp4"
    assert_refused(*command, stdin=entries, naming="clip_000003.txt")


def test_other_inputs_may_join_a_folder_under_other_names():
    flags = "--output", "out", "--crops", "crops", "--format", "yolo", "--results", "labels"
    for name in ("a", "b"):
        scenes.save(scenes.two_squares(), f"{name}/{name}.png")
        run("detect", name, *flags)
    assert sorted(os.listdir("labels")) == ["a.txt", "b.txt", "classes.txt"]  # noqa: PTH208
    Path("names.txt").write_text("x\ny\nz\n")
    assert_refused("detect", "b", *flags, "--labels", "names.txt", naming="classes.txt")


def test_images_that_share_a_stem_can_be_labelled_again():
    scenes.save(scenes.two_squares(), "in/a.jpg")
    scenes.save(scenes.squares(), "in/a.png")
    scenes.save(scenes.squares(), "in/classes.png")
    for _ in range(2):
        run("detect", "in", *OUTPUTS["label"][0])
    lines = {path.name: len(path.read_text().splitlines()) for path in Path("labels").iterdir()}
    assert lines == {"a.txt": 2, "a.png.txt": 0, "classes.txt": 3, "classes.png.txt": 0}


@pytest.mark.parametrize("flags", [[], ["--resume", "--track"]], ids=str)
def test_a_label_that_was_emptied_stays_so(flags):
    command = "detect", make_inputs(), *OUTPUTS["label"][0], *flags
    run(*command)
    Path("labels/1.txt").write_text("")
    assert_refused(*command, naming="labels/1.txt", cause="has changed")


def test_resuming_passes_over_a_corrected_label():
    command = "detect", make_inputs(), *OUTPUTS["label"][0], "--resume"
    run(*command)
    Path("labels/1.txt").write_text("corrected")
    scenes.save(scenes.squares(), "in/2.png")
    run(*command)
    assert (Path("labels/1.txt").read_text(), Path("labels/2.txt").read_text()) == ("corrected", "")


@pytest.mark.parametrize("name", ["r.jsonl", "r.parquet"])
def test_resuming_does_not_hand_a_file_to_the_later_inputs(name, photo):
    run("detect", make_inputs(), "--results", name, "--resume")
    run("detect", "in", "--results", name, "--resume")
    run("detect", "in", "--results", name)
    run("detect", photo, "--results", name, "--resume")
    for source in (photo, "in"):
        assert_refused("detect", source, "--results", name, naming=name, cause="other inputs")


def test_resuming_does_not_cut_a_file_that_took_the_place_of_ours(photo):
    run("detect", photo, "--results", "r.jsonl")
    Path("r.jsonl").write_text("my notes")
    assert "not a result" in error_of("detect", photo, "--results", "r.jsonl", "--resume")
    assert Path("r.jsonl").read_text() == "my notes"


@pytest.mark.parametrize("name", ["r.jsonl", "r.parquet"])
def test_a_killed_run_can_be_repeated(name):
    clip = videos.save(videos.moving_square(40), "clip.mp4")
    command = "detect", "-", "--output", "out", "--results", name
    with start(*command, stdin=-1) as process:
        process.stdin.write(f"{clip}\nabsent.png\n{clip}\n")
        process.stdin.flush()
        wait_until(lambda: "absent.png" in process.stderr.readline())
        wait_until(lambda: name != "r.jsonl" or is_complete(Path(name), 81))
        process.kill()
    run(*command, stdin=f"{clip}\nabsent.png\n{clip}\n", status=1)
    assert len(videos.read("out/clip.mp4")) == 40


def is_complete(path, lines):
    return path.read_text().count("\n") == lines and is_unchanged(path, read_mark(path))


def test_the_parts_of_a_killed_parquet_job_are_kept(photo):
    run("detect", make_inputs(), "--results", "r.parquet", "--resume")
    Path("r.parquet").rename("r.parquet.resume/000000009.part")
    assert_refused("detect", photo, "--results", "r.parquet", naming="000000009.part")


def test_a_second_name_keeps_the_earlier_results():
    run("detect", make_inputs(), "--results", "r.jsonl")
    Path("backup.jsonl").hardlink_to("r.jsonl")
    before = Path("backup.jsonl").read_bytes()
    run("detect", "in", "--results", "r.jsonl", "--classes", "blue")
    assert Path("r.jsonl").read_bytes() != Path("backup.jsonl").read_bytes() == before


@pytest.fixture
def camera():
    """It hangs up after a second, which ends a run with an error."""
    with serving({"/live": mjpeg(scenes.two_squares(), 50)}) as (url, _):
        yield f"{url}/live"


def test_files_do_not_replace_what_a_camera_gave(camera):
    run("detect", camera, "--retry-for", 0, *TABLES, "--output", "door.mp4", status=1)
    clip = f"{make_inputs()}/clip.mp4"
    for flag, name in (*zip(TABLES[::2], TABLES[1::2], strict=True), ("--output", "door.mp4")):
        if flag != "--zone":
            assert_refused("detect", clip, *ZONE, flag, name, naming=name, cause="camera")


def test_a_camera_second_on_a_piped_list_keeps_its_earlier_files(camera, photo):
    command, entries = ("detect", "-", "--retry-for", 0, *TABLES), f"{photo}\n{camera}\n"
    run(*command, stdin=entries, status=1)
    before = everything()
    run(*command, stdin=entries, status=1)
    assert Path("r.jsonl").read_bytes() == before[Path("r.jsonl")]
    assert camera in Path("r-2.jsonl").read_text()
    for path in map(Path, ("e.jsonl", "c.csv")):
        assert path.read_bytes().startswith(before[path])
        assert len(path.read_bytes()) > len(before[path])


@pytest.mark.parametrize("flag", ["--events", "--counts"])
def test_a_camera_adds_nothing_to_someone_elses_file(camera, flag):
    Path("notes.csv").write_text("my,notes\n")
    assert_refused("detect", camera, *ZONE, flag, "notes.csv", naming="notes.csv")


def test_a_url_is_asked_what_it_serves_before_its_drawing_is_refused():
    image = cv2.imencode(".png", scenes.two_squares())[1].tobytes()
    with serving({"/photo": image}) as (url, _):
        for _ in range(2):
            assert len(records(f"{url}/photo", "--output", "out/")) == 1
        (drawing,) = Path("out").rglob("*.jpg")
        drawing.write_text("mine")
        assert_refused("detect", f"{url}/photo", "--output", "out/", naming=str(drawing))


@pytest.mark.parametrize(
    ("flag", "file"),
    [
        ("--plot", "p.svg"),
        ("--save-thresholds", "t.json"),
        ("--confusion-matrix", "m.csv"),
        ("--misses", "misses/worst-01.jpg"),
    ],
)
def test_eval_follows_the_rule(flag, file):
    for folder in ("a", "b"):
        scenes.save(scenes.two_squares(), f"{folder}/1.png")
        Path(folder, "1.txt").write_text("1 0.1 0.9 0.1 0.1\n")
        Path(folder, "classes.txt").write_text("red\ngreen\nblue\n")
    flags = flag, Path(file).parts[0]
    for _ in range(2):
        run("eval", "a", *flags)
    assert_refused("eval", "b", *flags, naming=file, cause="other inputs")
    Path(file).write_text("mine")
    assert_refused("eval", "a", *flags, naming=file)
    scenes.save(scenes.squares(), "misses/worst-20.jpg")
    run("eval", "a", *flags, "--overwrite")
    assert Path(file).read_bytes() != b"mine"
    assert Path("misses/worst-20.jpg").exists()  # We delete only what we made.


def test_verify_follows_the_rule(photo):
    for _ in range(2):
        run("verify", photo, "--output", "differences.png")
    scenes.save(scenes.squares(), "differences.png")
    assert_refused("verify", photo, "--output", "differences.png", naming="differences.png")


def test_compile_keeps_someone_elses_program(model):
    Path("squares.mxr").write_text("an hour of tuning")
    assert_refused("compile", model, "--device", "ref", naming="squares.mxr")


@pytest.mark.migraphx
def test_compile_replaces_its_own_program_of_the_same_model(emulator, model):
    for _ in range(2):
        run("compile", model, "--device", "ref")
    Path("other").mkdir()
    other = shutil.copy(model, "other")
    assert_refused("compile", other, "--device", "ref", naming="squares.mxr", cause="other inputs")


@pytest.mark.parametrize(
    "results", [("r.jsonl",), ("r.parquet",), ("labels", "--format", "yolo")], ids=lambda r: r[0]
)
def test_tracked_images_start_over_only_if_they_are_read_again(results):
    for name in ("a/1.png", "a/2.png", "b/3.png"):
        scenes.save(scenes.two_squares(), name)
    resume = ("--track", "--resume", "--results", *results)
    run("detect", "--list", "-", *resume, stdin="a/1.png\na/2.png")
    for others in ("b/3.png", "a/1.png\nb/3.png"):
        assert_refused("detect", "--list", "-", *resume, naming="would be lost", stdin=others)
    run("detect", "--list", "-", *resume, stdin="a/1.png\na/2.png\nb/3.png")
    run("detect", "--list", "-", *resume, "--overwrite", stdin="b/3.png")
