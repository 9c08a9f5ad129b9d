import csv
import json
import shutil
import sqlite3
from contextlib import closing
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from tests.support import graphs, scenes, videos
from tests.support.cli import error_of, records, run, start, wait_until
from yolo_rocm.outputs.dataset.samples import Thumbnail
from yolo_rocm.types import Detections, Frame, Result

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")
COCO_FORMAT = ("--dataset-format", "coco")
both_formats = pytest.mark.parametrize("form", [(), COCO_FORMAT], ids=["yolo", "coco"])
STATE = "set/.yolo-rocm/state.sqlite"


def photos(numbers):
    for number in numbers:
        image = scenes.two_squares()
        image[-1, 0] = number % 256, number // 256, 0
        scenes.save(image, f"in/{number}.png")


def label(*arguments, status=0):
    return run("detect", "in", "--dataset", "set", *arguments, status=status)


def images(pattern="*/*"):
    return sorted(Path("set/images").glob(pattern))


def labels_of(image):
    return Path("set/labels", image.parent.name, f"{image.stem}.txt")


def contents(folder="set"):
    files = (file for file in Path(folder).rglob("*.*") if ".yolo-rocm" not in file.parts)
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


@both_formats
def test_eval_finds_the_labels_exact_after_the_folder_moves(form):
    photos(range(12))
    assert label(*form).stdout == ""
    assert str(Path.cwd()).encode() not in b"".join(contents().values())
    provenance = json.loads(Path("set/provenance.json").read_text())
    assert provenance["labels"] == "model-labelled"
    assert provenance["labelled_by"][0]["model"] == "squares.onnx"
    Path("set").rename("moved")
    table = run("eval", "moved" if form else "moved/data.yaml", "--checked").stdout
    assert next(line for line in table.splitlines() if line.startswith("all")).split()[2] == "1.000"


@pytest.mark.parametrize(
    ("flags", "names", "ids"),
    [
        (["--classes", "blue"], ["blue"], "0"),
        (["--classes", "blue,red"], ["red", "blue"], "01"),
        (["--group", "warm=red,green"], ["warm", "blue"], "01"),
        (["--labels", "names.txt", "--aggregate-labels"], ["no"], "0"),
        (["--thresholds", "blue=0.8"], ["red", "green", "blue"], "0"),
        (["--score-threshold", "0.8"], ["red", "green", "blue"], "0"),
    ],
)
def test_class_ids_are_compact(flags, names, ids):
    photos([0])
    Path("names.txt").write_text("other\nno\nno\n")
    label(*flags)
    assert yaml.safe_load(Path("set/data.yaml").read_text())["names"] == dict(enumerate(names))
    assert "".join(line[0] for line in labels_of(images()[0]).read_text().splitlines()) == ids


@pytest.mark.parametrize("hashed", list(product(["train", "val"], repeat=2)), ids="-".join)
def test_two_photos_fill_both_splits(hashed, monkeypatch):
    splits = iter(hashed)
    monkeypatch.setattr("yolo_rocm.outputs.dataset.writer.split_of", lambda _: next(splits))
    photos([0])
    assert "val is empty" in label().stderr
    photos([1])
    assert "empty" not in label().stderr
    assert [image.parent.name for image in images()] == ["train", "val"]
    assert all(labels_of(image).exists() for image in images())


def test_the_split_holds_when_photos_are_added_renamed_or_repeated():
    photos(range(30))
    label()
    before = images()
    shutil.rmtree("set")
    photos(range(60))
    shutil.copytree("in", "copy")
    Path("copy").rename("in/later")
    label()
    assert set(before) < set(images())
    assert len(images()) == 60
    assert 6 <= len(images("val/*")) <= 20


def test_saved_images_decode_upright_and_have_labels_of_their_own():
    upright = Image.fromarray(scenes.two_squares()[..., ::-1])
    Path("in/images").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("in/a.jpg", "in/a.png", "in/a.webp"):
        upright.transpose(Image.Transpose.ROTATE_90).save(name, exif=exif, quality=95)
    upright.convert("CMYK").save("in/images/a.jpg", quality=95)
    upright.save("in/images/-.. \n\udcff.gif")
    upright.save("in/plain.jpg", quality=95)
    scenes.save(scenes.two_squares().astype(np.uint16) * 257, "in/images/a.png")
    originals = contents("in")
    label()
    assert contents("in") == originals
    assert len({labels_of(image) for image in images()}) == 7
    assert images("*/plain*")[0].read_bytes() == originals["plain.jpg"]
    for image in images():
        for flag in (cv2.IMREAD_COLOR, cv2.IMREAD_UNCHANGED):
            assert cv2.absdiff(cv2.imread(str(image), flag), scenes.two_squares()).mean() < 2
        assert labels_of(image).read_text().startswith("0 0.375000 0.166667 0.250000 0.333333\n")


@pytest.mark.parametrize(("flags", "backgrounds"), [([], 1), (["--only-matches"], 0)])
def test_an_empty_scene_is_background_and_a_failure_is_retried(flags, backgrounds):
    photos([0])
    scenes.save(scenes.squares(), "in/none.png")
    Path("in/1.png").write_bytes(b"broken")
    label(*flags, status=1)
    assert [labels_of(image).read_text() for image in images("*/none*")] == [""] * backgrounds
    assert len(images()) == 1 + backgrounds
    photos([1])
    assert "1 frames" in label(*flags).stderr
    assert len(images()) == 2 + backgrounds


def test_a_video_stays_in_one_split_without_its_repeats():
    frames = [frame for frame in videos.moving_square(4) for _ in range(3)]
    videos.save(frames, "in/a.mp4")
    assert "val is empty" in label().stderr
    assert [int(image.stem[-6:]) for image in images("train/*")] == [0, 3, 6, 9]
    videos.save(frames[::-1], "in/b.mp4")
    assert "12 frames" in label().stderr
    assert [image.name[0] for image in images()] == list("aaaabbbb")
    assert len(images("val/b*")) == 4
    assert "\n0 frames" in label().stderr


@pytest.mark.parametrize("hashed", ["train", "val"])
def test_the_shortest_video_is_held_out_whatever_the_hashes(hashed, monkeypatch):
    monkeypatch.setattr("yolo_rocm.outputs.dataset.writer.split_of", lambda _: hashed)
    for count in (2, 3, 4):
        videos.save(videos.moving_square(count), f"in/{count}.mp4")
    label()
    assert [image.name[0] for image in images("val/*")] == ["2", "2"]
    assert [labels_of(image).exists() for image in images()] == [True] * 9


def thumbnail(seed, *squares, detected=()):
    """Full HD, with sensor noise."""
    image = np.full((1080, 1920, 3), 90, np.uint8)
    for shade, (left, top, right, bottom) in enumerate(squares):
        image[top:bottom, left:right] = 160 + 70 * shade
    image += np.random.default_rng(seed).integers(0, 25, image.shape, np.uint8)
    boxes = np.float32(detected).reshape(-1, 4)
    found = Detections(boxes, np.ones(len(boxes)), np.zeros(len(boxes), int), ("thing",))
    return Thumbnail.of(Result.of(Frame("", 0, 0, 1920, 1080, 0, image), found))


def test_a_small_change_is_no_repeat_but_noise_and_flicker_are():
    large, nudged, small = (400, 300, 900, 800), (410, 300, 910, 800), (50, 50, 62, 62)
    moved, in_front = (58, 50, 70, 62), (500, 500, 512, 512)
    earlier = Thumbnail.from_bytes(thumbnail(0, large, small, detected=[large]).to_bytes())
    assert thumbnail(1, large, small, detected=[small]).repeats(earlier)
    assert thumbnail(1, nudged, small, detected=[nudged]).repeats(earlier)
    assert not thumbnail(1, large, moved, detected=[large]).repeats(earlier)
    assert not thumbnail(1, large, detected=[large]).repeats(earlier)
    alone = thumbnail(0, large, detected=[large])
    assert not thumbnail(1, large, in_front, detected=[large, in_front]).repeats(alone)


@pytest.mark.parametrize("flags", [[], ["--resume"], ["--results", "all.jsonl"]])
def test_corrections_and_deletions_last(flags):
    photos(range(5))
    label()
    corrected, unlabelled, removed = images()[:3]
    labels_of(corrected).write_text("1 0.5 0.5 0.1 0.1\n")
    for file in (labels_of(unlabelled), labels_of(removed), removed):
        file.unlink()
    Path("set/data.yaml").write_text(Path("set/data.yaml").read_text() + "  3: mine\n")
    before = contents()
    photos([5])
    assert f"\n{6 if '--results' in flags else 1} frames" in label(*flags).stderr
    after = contents()
    changed = {name for name in before if before[name] != after[name]}
    assert changed == {"review.csv", "label-studio/config.xml", "label-studio/tasks.json"}
    assert [Path(name).name[0] for name in after.keys() - before.keys()] == ["5", "5"]


def test_corrections_to_the_coco_file_last():
    path = Path("set/annotations/instances_train.json")
    for count in (6, 12):
        photos(range(count))
        label(*COCO_FORMAT)
    edited = json.loads(path.read_text())
    assert len(edited["images"]) == len(images("train/*"))
    removed = edited["images"].pop()
    edited["annotations"] = edited["annotations"][1:-2]
    edited["annotations"][0]["bbox"] = [1, 2, 3, 4]
    path.write_text(json.dumps(edited))
    for count in (18, 24):
        photos(range(count))
        label(*COCO_FORMAT)
    coco = COCO(path)
    assert coco.dataset["annotations"][: len(edited["annotations"])] == edited["annotations"]
    names = {image["file_name"] for image in coco.imgs.values()}
    assert names == {image.name for image in images("train/*")} - {removed["file_name"]}
    assert len(coco.anns) == len(coco.dataset["annotations"]) == 2 * len(names) - 1


def test_a_damaged_coco_file_is_kept_and_so_are_the_new_labels():
    path = Path("set/annotations/instances_train.json")
    photos(range(6))
    label(*COCO_FORMAT)
    whole = path.read_text()
    path.write_text(whole[:-9])
    photos(range(12))
    assert "Cannot add to" in label(*COCO_FORMAT, status=1).stderr
    path.write_text(path.read_text() + whole[-9:])
    assert "\n0 frames" in label(*COCO_FORMAT).stderr
    assert len(COCO(path).imgs) == len(images("train/*"))


@both_formats
def test_a_killed_run_ends_as_an_unbroken_one(form):
    photos(range(10))
    videos.save([frame for frame in videos.moving_square(60) for _ in range(2)], "in/z.mp4")
    with start("detect", "in", "--dataset", "set", *form) as process:
        wait_until(lambda: images("*/z*"))
        process.kill()
    assert "\n130 frames" not in label(*form).stderr
    run("detect", "in", "--dataset", "unbroken", *form)
    assert contents() == contents("unbroken")


def test_staged_files_are_placed_only_if_they_were_recorded():
    photos([0])
    label()
    before, (image,), staged = contents(), images(), Path("set/.yolo-rocm/staged")
    for file in (image, labels_of(image)):
        file.rename(staged / file.name)
    (staged / "unrecorded.png").write_bytes(b"half")
    label()
    assert contents() == before
    assert list(staged.iterdir()) == []


def test_the_review_list_starts_with_the_closest_calls():
    for name, reds in {"sure": [255], "=weak": [255, 181], "missed": [255, 175]}.items():
        boxes = zip((scenes.RED_BOX, scenes.BLUE_BOX), reds, strict=False)
        scenes.save(scenes.squares(*((box, (red, 0, 0)) for box, red in boxes)), f"in/{name}.png")
    scenes.save(scenes.squares((scenes.RED_BOX, (120, 0, 0))), "in/faint.png")
    label()
    rows = list(csv.DictReader(Path("set/review.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["source"], row["reason"]) for row in rows] == [
        *[("missed.png", "near miss"), ("'=weak.png", "weakest label")],
        *[("sure.png", "weakest label"), ("faint.png", "near miss")],
    ]
    assert all(Path("set", row["image"]).exists() for row in rows)
    assert records("in", "--dataset", "set") == records("in")


@pytest.mark.parametrize("degrees", [20, 45, 70, 135])
@pytest.mark.parametrize("centre", [(4, 32), (32, 60), (6, 6)])
def test_an_oriented_label_at_the_edge_stays_on_its_object(centre, degrees):
    output = np.zeros((1, 6, 84))
    output[0, :, 0] = *centre, 48, 6, 0.9, np.radians(degrees)
    model = graphs.save(graphs.constant_output(output, names=["ship"], task="obb"), "obb.onnx")
    scenes.save(scenes.squares(size=(64, 64)), "in/sea.png")
    (record,) = records("in", "--dataset", "set", "--model", model)
    whole = np.float32(record["detections"][0]["polygon"])
    (image,) = images()
    corners = np.float32(labels_of(image).read_text().split()[1:]).reshape(4, 2) * 64
    assert 0 <= corners.min() <= corners.max() <= 64
    assert all(cv2.pointPolygonTest(whole, corner.tolist(), True) > -0.02 for corner in corners)
    visible = cv2.intersectConvexConvex(whole, np.float32([(0, 0), (64, 0), (64, 64), (0, 64)]))[0]
    assert cv2.contourArea(corners) > 0.85 * visible


def test_a_data_set_inside_the_input_is_not_read():
    photos(range(3))
    run("detect", "in", "--dataset", "in/set", "--only-matches")
    assert len(records("in", "--dataset", "in/set")) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--classes", "red"], "has the classes red, green, blue, and this run has red"),
        (["--model", "obb.onnx"], "has the task detect"),
        (COCO_FORMAT, "has the format yolo"),
        (["--dataset", "in"], "holds inputs"),
        (["set/images"], "holds inputs"),
        (["--dataset", "other"], "is not a data set"),
        (["/dev/video0"], "is not a file"),
        *[([flag], flag) for flag in ("--ray", "--track", "--motion")],
        (["--shard", "0/2"], "--shard"),
        (["--blur", "red"], "--blur"),
        (["--results", "set/data.yaml"], "--results would write into"),
        (["--output", "set/images/train"], "--output would write into"),
        (["--crops", "other/../set/images"], "--crops would write into"),
        (["--sort", "set"], "--sort would write into"),
        (["--resume", "--results", "a.jsonl"], "--resume with other outputs"),
    ],
)
def test_what_cannot_work_is_refused_and_changes_nothing(arguments, cause):
    photos([0])
    label()
    graphs.save(graphs.oriented_square_finder(True), "obb.onnx")
    scenes.save(scenes.squares(), "other/a.png")
    before = contents()
    photos([1])
    status = 2 if cause.startswith(("--", "is not a file")) else 1
    assert cause in error_of("detect", "in", "--dataset", "set", *arguments, status=status)
    assert contents() == before


def test_reordered_names_another_run_and_a_newer_state_are_refused():
    photos([0])
    label()
    Path("set/data.yaml").write_text("names: [blue, green, red]\n")
    assert "have been changed" in label(status=1).stderr
    with closing(sqlite3.connect(STATE)) as other:
        other.execute("PRAGMA locking_mode = EXCLUSIVE")
        other.execute("PRAGMA user_version = 2")
        assert "Another run" in label(status=1).stderr
    assert "Upgrade" in label(status=1).stderr
    Path(STATE).write_text("damaged" * 99)
    assert "Cannot use" in label(status=1).stderr


@pytest.mark.parametrize(
    "names", [["1", "0", "null"], ["a:  b", "Größe #2", "猫"], ["x", "x", "'"]]
)
def test_odd_names_survive_data_yaml(names):
    photos([0])
    Path("names.json").write_text(json.dumps(names))
    for _ in range(2):
        label("--labels", "names.json")
    written = yaml.safe_load(Path("set/data.yaml").read_text())["names"]
    assert [name.split() for name in written.values()] == [n.split() for n in dict.fromkeys(names)]
