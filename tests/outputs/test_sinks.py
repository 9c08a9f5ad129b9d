"""Each format, read back by the tool that people use for it."""

import fcntl
import json
import resource
import signal
import sys
import termios
import time
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support import scenes, videos
from tests.support.cli import error_of, records, run, start, wait_until

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")


@pytest.fixture
def folder():
    """Two detections, none, and a failure."""
    scenes.save(scenes.two_squares(), "in/1.png")
    scenes.save(scenes.squares(), "in/sub/2.png")
    Path("in/sub/3.png").write_text("broken")
    return "in"


def test_csv_in_pandas(folder):
    run("detect", folder, "--results", "out.csv", status=1)
    table = pd.read_csv("out.csv")
    assert table["source"].tolist() == ["in/1.png", "in/1.png", "in/sub/2.png", "in/sub/3.png"]
    assert table.loc[1, "left":"label"].tolist() == [*scenes.BLUE_BOX, 0.7349, 2, "blue"]
    assert table["label"].isna().tolist() == [False, False, True, True]
    assert table["error"].notna().tolist() == [False, False, False, True]


def test_csv_text_cannot_become_a_formula(photo):
    Path("labels.json").write_text(json.dumps(['=HYPERLINK("x")', "b", "a;@SUM(1)"]))
    run("detect", photo.rename("+1.png"), "--labels", "labels.json", "--results", "out.csv")
    table = pd.read_csv("out.csv")
    assert table["source"][0] == "'+1.png"
    assert table["label"].tolist() == ['\'=HYPERLINK("x")', "a;'@SUM(1)"]


def test_parquet_holds_what_jsonl_does(folder):
    clip = videos.save(videos.moving_square(2), "clip.mp4")
    expected = records(folder, clip, "--track", status=1)
    run("detect", folder, clip, "--track", "--results", "out.parquet", status=1)
    table = pq.read_table("out.parquet")
    assert table.schema.metadata[b"yolo_rocm.format"] == b"1"
    for row, record in zip(table.to_pylist(), expected, strict=True):
        for detection in row["detections"] or ():
            detection["score"] = round(detection["score"], 5)
        assert row == dict.fromkeys(row) | record
    assert pd.read_parquet("out.parquet")["frame"].tolist()[-2:] == [0, 1]


def test_yolo_labels_mirror_the_input(folder):
    scenes.save(scenes.squares(), "in/1.tif")
    videos.save(videos.moving_square(1), "in/clip.mp4")
    result = run("detect", folder, "--format", "yolo", "--results", "labels", status=1)
    files = {str(p.relative_to("labels")): p.read_text() for p in Path("labels").rglob("*.txt")}
    assert files == {
        "classes.txt": "red\ngreen\nblue\n",
        "1.txt": "0 0.375000 0.166667 0.250000 0.333333\n2 0.875000 0.833333 0.250000 0.333333\n",
        "1.tif.txt": "",
        "clip_000000.txt": "0 0.125000 0.166667 0.250000 0.333333\n",
        "sub/2.txt": "",
    }
    assert "1.tif.txt" in result.stderr


def test_yolo_labels_beside_the_images_are_replaced_by_a_second_run(folder):
    for threshold, lines in ((0.25, 2), (0.8, 1)):
        run(
            "detect",
            "in/1.png",
            "--format",
            "yolo",
            "--results",
            "in",
            "--score-threshold",
            threshold,
        )
        assert len(Path("in/1.txt").read_text().splitlines()) == lines


def test_coco_on_stdout_is_valid_with_or_without_detections(folder):
    assert json.loads(run("detect", "in/sub/2.png", "--format", "coco").stdout) == []
    first, _ = json.loads(run("detect", folder, "--format", "coco", status=1).stdout)
    assert (first["image_id"], first["category_id"], first["bbox"]) == (1, 0, [32, 0, 32, 32])


def test_coco_results_reach_ultralytics_ap_in_pycocotools(data, yolov8n):
    options = ("--score-threshold", 0.001, "--nms-threshold", 0.7, "--results", "out.json")
    run("detect", data / "coco/images", "--model", yolov8n, *options)
    truth = COCO(data / "coco/instances.json")
    evaluation = COCOeval(truth, truth.loadRes("out.json"), "bbox")
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    assert evaluation.stats[0] >= 0.410


@pytest.mark.parametrize("form", ["yolo", "parquet"])
def test_formats_that_need_a_path_say_so(photo, form):
    assert "--results" in error_of("detect", photo, "--format", form, status=2)


def count_in(path):
    """How many images a results file holds. It must be valid to its last byte."""
    if path.suffix == ".parquet":
        return pq.read_table(path).num_rows
    if path.suffix == ".json":
        return len(json.loads(path.read_text())) / 2
    assert path.read_text().endswith("\n")
    if path.suffix == ".csv":
        return len(pd.read_csv(path).dropna(subset="label")) / 2
    return len([json.loads(line) for line in path.read_text().splitlines()])


@pytest.mark.parametrize("name", ["r.jsonl", "r.csv", "r.json", "r.parquet", "stdout.jsonl"])
def test_a_full_disk_leaves_earlier_results_whole(photo, name, monkeypatch):
    run("detect", photo)  # The cache is filled before the limit applies.
    Path("list.txt").write_text(f"{photo}\n" * 50_000)
    limit = 10_001
    if name == "r.parquet":  # Only a second row group can fail, so make the first one small.
        Path("sitecustomize.py").write_text(
            "import yolo_rocm.outputs.parquet as p; p._VALUES_PER_GROUP = 30"
        )
        monkeypatch.setenv("PYTHONPATH", ".")
        limit = 60_000

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    with Path("stdout.jsonl").open("w") as stdout:
        where = ["--format", "jsonl"] if name == "stdout.jsonl" else ["--results", name]
        settings = {"stdout": stdout, "preexec_fn": fill_the_disk}
        process = start("detect", "--list", "list.txt", *where, **settings)
    messages = process.communicate()[1]
    assert (process.returncode, messages.count("Error: Cannot write")) == (1, 1), messages
    assert count_in(Path(name)) in range(10, 50_000)


@pytest.mark.parametrize(
    ("name", "stop"),
    [("r.jsonl", signal.SIGINT), ("r.json", signal.SIGTERM), ("r.parquet", signal.SIGHUP)],
)
def test_a_signal_leaves_valid_files_even_while_stdin_is_open(photo, name, stop):
    clip = videos.save([scenes.two_squares()] * 200, "clip.mp4")
    with start("detect", "-", "--results", name, "--output", "out", stdin=-1) as process:
        process.stdin.write(f"{photo}\n{clip}\n")
        process.stdin.flush()
        wait_until(lambda: Path("out/clip.mp4").exists())
        process.send_signal(stop)
        assert process.wait(30) == 130
    assert 0 <= count_in(Path(name)) - 1 - len(videos.read("out/clip.mp4")) <= 1
    assert sorted(path.name for path in Path("out").iterdir()) == ["clip.mp4", "photo.png"]


def test_a_closed_pipe_stops_the_run_quietly(photo):
    Path("list.txt").write_text(f"{photo}\n" * 1_000_000)
    with start("detect", "--list", "list.txt") as process:
        assert process.stdout.readline() == "photo.png:\n"
        process.stdout.close()
        assert process.wait(30) == 1
        assert "Error" not in process.stderr.read()


def test_a_closed_pipe_is_noticed_with_nothing_to_write():
    Path("list.txt").write_text(f"{scenes.save(scenes.squares(), 'a.png')}\n" * 1_000_000)
    with start("detect", "--list", "list.txt", "--format", "coco") as process:
        assert process.stdout.read(1) == "["
        process.stdout.close()
        assert process.wait(30) == 1


def unread_bytes(pipe):
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def test_ctrl_c_works_while_nobody_reads_the_pipe(photo):
    Path("list.txt").write_text(f"{photo}\n" * 1_000_000)
    with start("detect", "--list", "list.txt", "--format", "coco") as process:
        wait_until(lambda: unread_bytes(process.stdout) > 60_000)
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert "Interrupted" in process.stderr.read()


def test_coco_ids_are_unique_and_numbers_where_they_can_be():
    names = ["a/1.png", "b/1.png", "b/001.png", "b/000000000139.png", "a/1.png", "b/7.png"]
    for name in names:
        scenes.save(scenes.two_squares(), name)
    scenes.save(scenes.squares(), "a/7.png")
    result = run("detect", "a/7.png", *names, "--format", "coco")
    ids = [entry["image_id"] for entry in json.loads(result.stdout)][::2]
    assert ids == [1, "b/1.png", "b/001.png", 139, 1, "b/7.png"]
    assert result.stderr.count("is taken") == 1
