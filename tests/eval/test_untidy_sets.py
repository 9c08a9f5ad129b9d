"""Repeated rows, extra columns and lists of images give what the tidy data set gives."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.cli.test_eval import BLUE, RED, annotate
from tests.eval.test_dataset import picture, read_label_file, write
from tests.support.cli import error_of, run
from yolo_rocm.errors import InputError
from yolo_rocm.eval.layouts import read_dataset
from yolo_rocm.eval.yolo_rows import LineFormat

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")

BOXES = ["0 0.375 0.166667 0.25 0.333333", "2 0.875 0.833333 0.25 0.333333"]
POINTS = np.random.default_rng(0).uniform((0.52, 0.32), (0.68, 0.68), (17, 2)).round(4).tolist()
BODY = "0 0.6 0.5 0.2 0.4 "
SHAPES = {
    "box": BOXES[0],
    "oriented": "0 0.8 0.7 0.9 0.8 0.8 0.9 0.7 0.8",
    "polygon": "0 0.1 0.2 0.5 0.2 0.6 0.5 0.3 0.9 0.2 0.6",
    "pose": BODY + " ".join(f"{x} {y} 2" for x, y in POINTS),
    "pose with scores": BODY + " ".join(f"{x} {y} 0.93" for x, y in POINTS),
    "pose without visibility": BODY + " ".join(f"{x} {y}" for x, y in POINTS),
}


def described(rows, yaml="", points=None):
    picture("images/a.png"), write("labels/a.txt", "\n".join(rows))
    path = write("data.yaml", f"val: images\nnames: [red, green, blue]\n{yaml}")
    found = read_dataset(path, model_points=points).annotations
    return [
        (one.category, one.box.tolist(), one.outline.tolist(), np.asarray(one.keypoints).tolist())
        for one in found
    ]


def assert_perfect(*arguments, notice, images=1):
    result = run("eval", *arguments, "--json")
    report = json.loads(result.stdout)
    assert (report["images"], report["objects"]) == (images, 2 * images)
    assert report["map50_95"] == pytest.approx(1)
    assert notice in result.stderr


@pytest.mark.parametrize(
    ("rows", "notice"),
    [
        ([*BOXES, BOXES[0]], "repeat another in the same image: 1."),
        ([*BOXES, "0 0.3750 0.1667 0.2500 0.3333"], "repeat another in the same image: 1."),
        ([f"{BOXES[0]} 0.87", BOXES[1]], "the score that ends 1 of the 2"),
        ([f"{row} 0.87 {n}" for n, row in enumerate(BOXES, 1)], "the track id that ends 2 of"),
    ],
)
def test_eval_says_what_it_dropped(rows, notice):
    described(rows)
    assert_perfect("data.yaml", notice=notice)


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("endings", [("", ""), (" 0.87", ""), (" 0.9", " 1"), (" 0.9 7", " 0.8 8")])
def test_repeats_and_last_columns_change_no_shape(kind, endings):
    row = SHAPES[kind]
    clean = described([row, f"1{row[1:]}"])
    assert [np.shape(keypoints) for *_, keypoints in clean] == [(17, 3) * ("pose" in kind)] * 2
    untidy = [row + endings[0], f"1{row[1:]}{endings[1]}", row + endings[1]]
    assert described(untidy) == clean
    if "pose" in kind:
        assert described(untidy, points=17) == clean
        assert described(untidy, f"kpt_shape: [17, {2 if 'without' in kind else 3}]") == clean


def test_shapes_that_share_only_their_box_both_stay():
    rising, falling = "0 0.1 0.8 0.8 0.1 0.9 0.2 0.2 0.9", "0 0.2 0.1 0.9 0.8 0.8 0.9 0.1 0.2"
    assert len(described([rising, falling, "0 0.9 0.2 0.2 0.9 0.1 0.8 0.8 0.1"])) == 2
    assert len(described([f"{BODY}0.6 0.5 2", f"{BODY}0.6 0.6 2"])) == 2


def test_a_polygon_as_long_as_the_models_pose_stays_a_polygon():
    found = described([SHAPES["polygon"], SHAPES["oriented"]], points=3)
    assert [keypoints for *_, keypoints in found] == [None, None]


def test_a_lone_hollow_polygon_stays_a_polygon():
    ((*_, keypoints),) = described(["0 0.5 0.5 0.7 0.5 0.7 0.8 0.65 0.55 0.55 0.55 0.5 0.8"])
    assert keypoints is None


def test_a_score_before_the_box_is_not_taken_for_x():
    with pytest.raises(InputError, match=r"Line 2 .* a score before or after"):
        described([f"{row[0]} 0.9{row[1:]}" for row in BOXES])


@pytest.mark.parametrize(
    "row",
    ["0 0,5 0,5 1 0,5", "0,0.5,0.5,1,0.5", "0, 0.5, 0.5, 1, 0.5", '"0";"0,5";0,5;1;0,5;;'],
)
def test_rows_as_spreadsheets_save_them(row):
    (label,) = read_label_file(write("a.txt", row), LineFormat())
    assert label.box.tolist() == [0, 0.25, 1, 0.5]


@pytest.mark.parametrize("change", ["annotation", "same id", "other id", "labels divided"])
def test_coco_repeats(photo, change):
    path = Path(annotate(("red", RED), ("blue", BLUE)))
    document = json.loads(path.read_text())
    images, annotations = document["images"], document["annotations"]
    if change == "annotation":
        annotations.append(annotations[0] | {"id": 9})
    elif change == "same id":
        images.append(images[0] | {"license": 1})
    else:
        images.append(images[0] | {"id": 2})
        second = annotations.pop() if change == "labels divided" else annotations[1]
        annotations.append(second | {"image_id": 2})
    path.write_text(json.dumps(document))
    assert_perfect(path, notice="repeat another" if change == "annotation" else "listed again")


def test_two_coco_images_with_one_name_are_refused(photo):
    path = Path(annotate(("red", RED)))
    document = json.loads(path.read_text())
    document["images"].append(document["images"][0] | {"id": 2, "width": 64})
    path.write_text(json.dumps(document))
    assert "two images share its name" in error_of("eval", path)


NAMES = "red\ngreen\nblue"
DATA = "classes = 3\ntrain = data/train.txt\nnames = data/my.names\nbackup = backup/\n"
SPLIT = {"train.txt": "data/obj/b.png", "valid.txt": "data/obj/a.png", "my.names": NAMES}


@pytest.mark.parametrize(
    ("files", "given", "images"),
    [
        ({"images.txt": "obj/a.png\nobj/b.png", "obj.names": NAMES}, "set", 2),
        ({"images.txt": "obj/a.png\n./obj/a.png", "obj.names": NAMES}, "set", 1),
        ({"images.txt": "a.png\nb.png", "obj/classes.txt": NAMES}, "set", 2),
        ({"mine.txt": "C:\\darknet\\obj\\a.png", "obj.names": NAMES}, "set/mine.txt", 1),
        ({"train.txt": "data/obj/a.png", "obj.data": DATA, "my.names": NAMES}, "set", 1),
        (SPLIT | {"obj.data": f"{DATA}valid=data/valid.txt"}, "set/obj.data", 1),
        (SPLIT, "set", 1),
        (SPLIT, "set --split train", 1),
        ({"todo.txt": "obj/a.png", "obj/notes.txt": "Taken in May", "obj.names": NAMES}, "set", 2),
        ({"dataset.yaml": "val: ./obj/\nnames: [red, green, blue]"}, "set", 2),
    ],
)
def test_layouts_with_lists(files, given, images):
    for stem in "ab":
        picture(f"set/obj/{stem}.png"), write(f"set/obj/{stem}.txt", "\n".join(BOXES))
    for name, text in files.items():
        write(f"set/{name}", text)
    notice = "Ignoring " if images == 1 or "todo.txt" in files else "Model: "
    assert_perfect(*given.split(), notice=notice, images=images)


def test_a_list_means_its_own_images_and_not_the_working_folders():
    for folder in (".", "set"):
        picture(f"{folder}/data/a.png"), write(f"{folder}/data/a.txt", BOXES[0])
    write("set/images.txt", "data/a.png")
    assert [sample.path for sample in read_dataset(Path("set")).samples] == [Path("set/data/a.png")]
