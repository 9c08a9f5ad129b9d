"""What a release stored still opens, whole.

Commit 4c76a91 wrote stored/, with the commands in runs.py, and 700dddf the sidecar of format 1.
1a50322 wrote events/ and watch/. datasets/, thresholds/, marks/ and watch-log/ are from the commit
that added them.
Never write those files again: add others for a later release.
"""

import csv
import hashlib
import json
import os
import shutil
from pathlib import Path

import msgpack
import pyarrow.parquet as pq
import pytest

from tests.compatibility import runs
from tests.compatibility.runs import RESULTS, SOURCES, STORED
from tests.support import scenes, videos
from tests.support.cli import detections, run, start, wait_until
from tests.support.deliveries import delivering, logged, receiving
from yolo_rocm.watch.history import Search

pytestmark = pytest.mark.usefixtures("shared_cache")
MXR = Path("squares.mxr")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def cell(text):
    try:
        return float(text)
    except ValueError:
        return text


def read(form, path):
    path = Path(path)
    if form == "parquet":
        return pq.read_table(path).to_pylist()
    if form == "yolo":
        files = {str(file.relative_to(path)): file.read_text() for file in path.rglob("*.txt")}
        return {
            name: [list(map(cell, line.split())) for line in text.splitlines()]
            for name, text in files.items()
        }
    text = path.read_text(encoding="utf-8")
    if form == "csv":
        return [{k: cell(v) for k, v in row.items()} for row in csv.DictReader(text.splitlines())]
    return json.loads(text) if form == "coco" else list(map(json.loads, text.splitlines()))


def assert_extends(today, released):
    """Fields may be added, and an error may be reworded."""
    if isinstance(released, dict):
        assert set(released) <= set(today)
        for key, value in released.items():
            if key == "error":
                assert bool(today[key]) == bool(value)
            else:
                assert_extends(today[key], value)
    elif isinstance(released, list):
        assert len(today) == len(released)
        for pair in zip(today, released, strict=True):
            assert_extends(*pair)
    else:
        assert type(today) is type(released)
        assert today == (pytest.approx(released, abs=1e-3) if type(today) is float else released)


def columns(fields, parent=""):
    """Each Parquet column's type, with those inside lists and structs."""
    for field in fields:
        name, kind = f"{parent}/{field.name}", field.type
        inner = [kind.field(index) for index in range(kind.num_fields)]
        yield name, kind.id if inner else str(kind)
        yield from columns(inner, name)


def restore(name):
    """The model is generated, so its digest in the settings is brought up to date."""
    runs.make_inputs()
    shutil.copytree(STORED / name, ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
    for path in Path().rglob("*.json"):
        state = json.loads(path.read_text())
        state["settings"]["model"] = sha256(Path(runs.MODEL).read_bytes())
        path.write_text(json.dumps(state))
        os.utime(path, (1, 1))  # A label counts only if it is newer, and git keeps no times.


def blank(sources):
    """If one of these is done again, its detections are lost."""
    for source in sources:
        if source.endswith(".mp4"):
            videos.save([scenes.squares()] * 5, source)
        else:
            scenes.save(scenes.squares(), source)


@pytest.mark.parametrize("form", RESULTS)
@pytest.mark.parametrize("task", runs.TASKS)
def test_results_equal_or_extend_the_released_ones(task, form):
    runs.make_inputs(task)
    run(*runs.detect_into(form), *runs.sources_for(task, form), status=1)
    today, released = Path(RESULTS[form]), STORED / "results" / task / RESULTS[form]
    assert_extends(read(form, today), read(form, released))
    if form == "csv":  # Programs also read its columns by position.
        assert today.read_bytes().startswith(released.read_bytes().splitlines()[0])
    if form == "parquet":
        new, old = pq.read_schema(today), pq.read_schema(released)
        assert set(columns(old)) <= set(columns(new))
        assert old.metadata.items() <= new.metadata.items()


@pytest.mark.parametrize("name", runs.INTERRUPTED)
def test_an_interrupted_run_is_completed_and_nothing_is_done_twice(name):
    form, options, finished = runs.INTERRUPTED[name]
    restore(f"interrupted/{name}")
    if Path("note.json").exists():
        key = sha256(os.fsencode(Path(RESULTS[form]).resolve()))[:32]
        note = Path(os.environ["YOLO_ROCM_CACHE"], "runs", f"{key}.json")
        note.parent.mkdir(parents=True, exist_ok=True)
        shutil.move("note.json", note)
    arguments, rest = (*options, SOURCES[0], "-"), "\n".join(SOURCES[1:])
    run(*runs.detect_into(form, "whole"), *arguments, stdin=rest)
    blank(SOURCES[:finished])
    run(*runs.detect_into(form), *arguments, "--resume", stdin=rest)
    whole, resumed = read(form, "whole"), read(form, RESULTS[form])
    assert len(resumed) == len(whole) > len(SOURCES)
    assert_extends(whole, resumed)


@pytest.mark.parametrize("form", runs.DATASETS)
def test_a_data_set_takes_only_new_inputs(form):
    runs.make_inputs()
    shutil.copytree(stored := STORED / "datasets" / form / "set", "set")
    for image in stored.glob("images/*/*"):  # An input is known by its bytes, which encoders vary.
        shutil.copyfile(image, f"in/{image.name[0]}.png")
    (deleted,) = Path("set/images/train").iterdir()
    deleted.unlink()
    assert "1 images added" in run(*runs.DATASETS[form], "in/3.png").stderr
    assert sorted(image.name[0] for image in Path("set").glob("images/*/*")) == ["2", "3"]
    review = Path("set/review.csv").read_text(encoding="utf-8-sig").splitlines()
    assert len(set(review) & set((stored / "review.csv").read_text("utf-8-sig").splitlines())) == 2
    for labels in (*stored.glob("labels/*/*"), *stored.glob("annotations/*val.json")):
        today = Path("set", labels.relative_to(stored)).read_text()
        assert all(line.rstrip(",") in today for line in labels.read_text().splitlines())


def test_events_and_counts_equal_or_extend_the_released_ones():
    runs.make_inputs()
    runs.make_footage()
    run(*runs.EVENTS)
    for form, name in (("jsonl", "events.jsonl"), ("csv", "counts.csv")):
        assert_extends(read(form, name), read(form, STORED / "events" / name))


@pytest.mark.services
def test_watch_delivers_what_a_release_left_and_knows_its_objects():
    runs.make_inputs()
    runs.make_footage()
    shutil.copytree(STORED / "watch", "watch-data", copy_function=shutil.copyfile)
    waiting = read("jsonl", *Path("watch-data/events").iterdir())
    with receiving() as hook:
        Path("watch.yaml").write_text(runs.WATCH.replace("[red, blue]", "[green]") % hook.url)
        with start("watch", "watch.yaml") as process:
            wait_until(lambda: sum(one["type"] == "leave" for one in hook.took) == 2)
            process.terminate()
    assert hook.took[: len(waiting)] == waiting
    assert [
        *map(json.loads, run("watch", "--events", "watch.yaml").stdout.splitlines())
    ] == hook.took
    last_seen = json.loads((STORED / "watch/last-seen.json").read_text())["objects"]
    for left in hook.took[len(waiting) :]:
        assert left["frame"] == last_seen[left["snapshot"]]["frame"]


def test_a_log_in_sqlite_is_read():
    """It holds the events of watch/."""
    shutil.copytree(STORED / "watch-log", "store", copy_function=shutil.copyfile)
    stored = read("jsonl", *(STORED / "watch/events").iterdir())
    with delivering() as delivery:
        assert logged() == delivery.open_objects() == stored
        cards = delivery.history.objects(Search(region="top"), 9).items
    assert [(card["id"], card["label"]) for card in cards] == [(1, "red")]


def test_a_thresholds_file_is_read():
    runs.make_inputs()
    flags = "--thresholds", STORED / "thresholds/format-1.json", "--score-threshold", "1"
    result = run(*runs.DETECT, "in/1.png", *flags, "--no-output")
    assert result.stdout.splitlines() == scenes.TWO_SQUARES_TEXT[:1]
    assert "NMS is at IoU 0.7" in result.stderr


@pytest.mark.parametrize("name", runs.MARKED)
def test_a_marked_file_is_known_as_ours(name):
    runs.make_inputs()
    before = shutil.copyfile(STORED / "marks" / name, Path(name)).read_bytes()
    run(*runs.MARKED[name], "--classes", "green")
    assert Path(name).read_bytes() != before


def restore_sidecar(name):
    """A .mxr holds weights and suits one MIGraphX, so only its sidecar is stored."""
    fields = json.loads((STORED / "sidecars" / f"{name}.json").read_text())
    fields["mxr_sha256"] = sha256(MXR.read_bytes())
    Path(f"{MXR}.json").write_text(json.dumps(fields))


@pytest.mark.parametrize("name", runs.SIDECARS)
def test_a_sidecar_is_read(name):
    header = {"version": 7, "migraphx_version": "2.14.0", "targets": [{"name": "ref"}]}
    MXR.write_bytes(msgpack.packb(header | {"modules": {}}))
    restore_sidecar(name)
    released = {
        "sidecar": True,
        "verified": name != "format-1",
        "family": "v8",
        "task": "detect",
        "classes": 3,
        "names": ["warm", "warm", "blue"],
        "input_size": [96, 128],
        "precision": "fp32",
        "rewrite": name != "format-2-bgr",
        "aggregated": True,
    }
    assert_extends(json.loads(run("models", "inspect", MXR, "--json").stdout), released)


@pytest.mark.migraphx
@pytest.mark.parametrize("name", runs.SIDECARS)
def test_a_program_detects_as_its_sidecar_says(emulator, model, photo, name):
    run(*runs.COMPILE, *runs.SIDECARS[name])
    restore_sidecar(name)
    found = detections(photo, "--model", MXR, "--device", "ref")
    labels = ["blue", "warm"] if name == "format-2-bgr" else ["warm", "blue"]
    assert [one["label"] for one in found] == labels
    assert [one["box"] for one in found] == [scenes.RED_BOX, scenes.BLUE_BOX]


@pytest.mark.ray
def test_a_ray_data_set_is_completed(monkeypatch):
    """The release did in/1.png and in/2.png, and failed on in/absent.png."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Loopback only.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    restore("ray")
    done = [row for row in read("parquet", "set") if not row["error"]]
    shutil.copy("in/1.png", "in/absent.png")
    blank(["in/1.png", "in/2.png"])
    process = start(*runs.ON_RAY, "in/1.png", "in/2.png", "in/absent.png", "--resume")
    errors = process.communicate(timeout=180)[1]
    assert process.returncode == 0, errors
    rows = {Path(row["source"]).name: row for row in read("parquet", "set")}
    assert len(read("parquet", "set")) == 3
    assert_extends([rows[Path(row["source"]).name] for row in done], done)
    assert_extends(rows["absent.png"]["detections"], rows["1.png"]["detections"])
