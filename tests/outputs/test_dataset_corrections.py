"""A data set's way to a labelling tool and back."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pytest

from tests.compatibility import runs
from tests.support.cli import error_of, run
from tests.support.labelled_sets import BOXES, HEIGHT, NAMES, TASKS, WIDTH, label, stored

pytestmark = pytest.mark.usefixtures("shared_cache")
both_formats = pytest.mark.parametrize("form", ["yolo", "coco"])
TASKS_FILE = Path("set/label-studio/tasks.json")
IMPORT = "import-labels", "set", "export"


def submitted():
    """What Label Studio exports after Submit on each task."""
    tasks = sorted(json.loads(TASKS_FILE.read_text()), key=lambda task: Path(image_of(task)).name)
    return [{"data": task["data"], "annotations": task["predictions"]} for task in tasks]


def image_of(task):
    return unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))


def regions(task):
    return task["annotations"][0]["result"]


def rename(task, name):
    first = regions(task)[0]
    first["value"][first["type"]] = [name]
    return task


def export(document):
    Path("export").write_text(json.dumps(document))


def export_from_cvat(entry=None, **image):
    """The first image, with one ant. CVAT numbers classes in its own order."""
    name = f"train/{next(iter(stored()))}.png"
    document = {
        "categories": [{"id": n, "name": one} for n, one in enumerate(sorted(NAMES), start=1)],
        "images": [{"id": 7, "file_name": name, "width": WIDTH, "height": HEIGHT} | image],
        "annotations": [
            {"image_id": 7, "category_id": 1, "bbox": [64, 32, 64, 32]} | (entry or {})
        ],
    }
    with ZipFile("export", "w") as archive:
        archive.writestr("annotations/instances_train.json", json.dumps(document))


def first_numbers():
    return [[float(one) for one in line.split()] for line in next(iter(stored().values()))]


def without_ids(labels):
    ids = {"id": 0, "image_id": 0}
    return {
        name: [one | ids if isinstance(one, dict) else one for one in entries]
        for name, entries in labels.items()
    }


def export_all_from_cvat(*boxes_of_images):
    """Each image has the (class, box) pairs given for it."""
    size = {"width": WIDTH, "height": HEIGHT}
    images = [{"id": n, "file_name": f"{name}.png"} | size for n, name in enumerate(stored())]
    entries = [
        {"image_id": image, "category_id": name, "bbox": list(map(float, box))}
        for image, boxes in enumerate(boxes_of_images)
        for name, box in boxes
    ]
    classes = [{"id": name, "name": name} for name in NAMES]
    export({"categories": classes, "images": images, "annotations": entries})


def refusal():
    before, error = stored(), error_of(*IMPORT)
    assert stored() == before
    return error


@both_formats
@pytest.mark.parametrize("task", TASKS)
def test_a_correction_comes_back_and_lasts(task, form):
    assert "import-labels --help" in label(task, form).stderr
    evaluate = "eval", "set", "--split", "train", "--model", f"{task}.onnx"
    assert "import-labels --help" in error_of(*evaluate)
    before = stored()
    export(unchanged := submitted())
    assert "0 of the 3" in run(*IMPORT).stderr
    assert stored() == before

    export([rename(one, NAMES[1]) for one in submitted()])
    assert "3 of the 3" in run(*IMPORT).stderr
    for (zebra, ant), (cat, same) in zip(before.values(), stored().values(), strict=True):
        if form == "yolo":
            assert (same, cat[0]) == (ant, "1")
            new, old = (np.array(line.split()[1:], float) for line in (cat, zebra))
            order = np.sort if task == "obb" else np.array  # It may start at another corner.
            np.testing.assert_allclose(order(new), order(old), atol=1e-5)
        else:
            assert same | {"id": 0} == ant | {"id": 0}
            assert (cat["category_id"], cat.get("keypoints")) == (2, zebra.get("keypoints"))
            np.testing.assert_allclose(cat["bbox"], zebra["bbox"], atol=1.01)
    run(*evaluate)

    corrected = stored()
    label(task, form, photos=5)
    assert len(stored()) == 5
    assert {name: stored()[name] for name in corrected} == corrected
    assert TASKS_FILE.read_text().count(NAMES[1]) == 3
    for file in Path("set").glob("annotations/*"):
        ids = [one["id"] for one in json.loads(file.read_text())["annotations"]]
        assert len(set(ids)) == len(ids)

    export(unchanged)
    assert "puts the model's labels back" in refusal()
    assert "3 of the 3" in run(*IMPORT, "--overwrite").stderr
    assert without_ids(stored()).items() >= without_ids(before).items()


@both_formats
def test_tasks_point_to_the_images_and_give_boxes_in_percent(form):
    label(form=form)
    config = ElementTree.parse("set/label-studio/config.xml").find("RectangleLabels")
    assert [one.get("value") for one in config] == NAMES
    for task in submitted():
        assert Path("set", image_of(task)).is_file()
        for region, (name, box) in zip(regions(task), BOXES.items(), strict=True):
            assert region["from_name"] == config.get("name")
            assert region["value"]["rectanglelabels"] == [name]
            percent = [region["value"][key] for key in ("x", "y", "width", "height")]
            np.testing.assert_allclose(np.multiply(percent, [WIDTH, HEIGHT] * 2) / 100, box)


def test_each_tool_turns_a_box_about_its_own_point():
    label("obb")
    export_from_cvat({"attributes": {"rotation": 90}})
    run(*IMPORT)
    ((number, *points),) = first_numbers()
    corners = {(80, 16), (112, 16), (112, 80), (80, 80)}
    assert number == 2
    assert {*map(tuple, (np.reshape(points, (4, 2)) * (WIDTH, HEIGHT)).round())} == corners
    task = submitted()[0]
    regions(task)[0]["value"] |= {"x": 43.75, "y": 12.5, "width": 25, "height": 25, "rotation": 90}
    export([task])
    assert "0 of the 1" in run(*IMPORT).stderr


def test_a_new_keypoint_joins_the_box_around_it():
    label("pose")
    task = submitted()[0]
    point = {k: v for k, v in regions(task)[-1].items() if k != "parentID"} | {"id": "new"}
    regions(task).append(point)
    for place, problem in [((1, 1), "belongs to no one box"), ((25, 25), '"0" twice')]:
        point["value"] = {"x": place[0], "y": place[1], "keypointlabels": ["0"]}
        export([task])
        assert problem in refusal()
    point["value"] |= {"x": 87.5, "y": 12.5}
    export([task])
    run(*IMPORT)
    assert first_numbers()[1][5:] == [0.875, 0.125, 2, 0.9375, 0.234375, 2]


def test_only_submitted_tasks_count():
    label()
    before, (emptied, skipped, unopened) = stored(), submitted()
    emptied["annotations"] = [{"result": []}]
    skipped["annotations"] = [{"result": [], "was_cancelled": True}]
    unopened |= {"annotations": [], "drafts": [1]}
    Path("set/labels/train.cache").touch()
    Path("set/labels/val.cache").touch()
    export([emptied, skipped, unopened])
    assert "removes every label" in refusal()
    assert "were not submitted" in run(*IMPORT, "--overwrite").stderr
    assert list(stored().values()) == [[], *list(before.values())[1:]]
    assert len(list(Path("set/labels").glob("*.cache"))) == 1
    export([skipped])
    assert "no checked image" in refusal()


@both_formats
def test_an_earlier_correction_is_replaced_only_when_asked(form):
    label(form=form)
    tasks = submitted()
    export_from_cvat()
    run(*IMPORT)
    assert "0 of the 1" in run(*IMPORT).stderr
    export([rename(task, "ant") for task in tasks])
    assert "--overwrite" in refusal()
    assert "3 of the 3" in run(*IMPORT, "--overwrite").stderr


@both_formats
def test_labels_are_wiped_only_when_asked_and_the_right_export_restores_them(form):
    label(form=form)
    before, model, drawn = stored(), BOXES.items(), [("ant", (8, 8, 16, 16))]
    for boxes in ([], drawn):
        export_all_from_cvat(boxes)
        assert "removes every label" in refusal()
    assert "removes every label" in run(*IMPORT, "--overwrite").stderr
    assert [len(one) for one in stored().values()] == [1, 0, 0]
    export_all_from_cvat(model, model, model)
    assert "3 of the 3" in run(*IMPORT, "--overwrite").stderr
    assert without_ids(stored()) == without_ids(before)


def test_an_image_that_cvat_may_not_have_shown_keeps_its_correction():
    label()
    first, model, drawn = next(iter(stored())), BOXES.items(), [("ant", (8, 8, 16, 16))]
    export_all_from_cvat(drawn, model, model)
    run(*IMPORT)
    export_all_from_cvat(model, drawn, model)
    said = run(*IMPORT).stderr
    assert first in said
    assert "--overwrite" in said
    assert [len(one) for one in stored().values()] == [1, 1, 2]
    export_all_from_cvat(model, [], model)
    assert first in refusal()


def test_a_correction_outranks_the_models_labels_in_one_export():
    label()
    export([submitted()[0], rename(submitted()[0], "ant")])
    for changed in (1, 0):
        said = run(*IMPORT, "--overwrite").stderr
        assert f"{changed} of the 1" in said
        assert "both corrected and not" in said
        assert first_numbers()[0][0] == 2


@both_formats
@pytest.mark.parametrize("task", ["detect", "obb", "segment"])
def test_a_shape_is_cut_at_the_edge_and_needs_an_area(task, form):
    def draw(left, top, width, height):
        right, bottom = left + width, top + height
        outline = [[left, top, right, top, right, bottom, left, bottom]] * (task == "segment")
        export_from_cvat({"bbox": [left, top, width, height], "segmentation": outline})

    label(task, form)
    for box in [(8, 8, 0, 0), (8, 8, 0, 16), (WIDTH + 8, 8, 16, 16)]:
        draw(*box)
        assert f'{next(iter(stored()))}.png" has no area' in refusal()
    draw(WIDTH - 16, -8, 64, 24)
    run(*IMPORT)
    assert "0 of the 1" in run(*IMPORT).stderr
    draw(WIDTH - 16, 0, 16, 16)
    assert "0 of the 1" in run(*IMPORT).stderr


@pytest.mark.parametrize("follow", [lambda: run(*IMPORT), lambda: label(form="coco")])
def test_coco_files_follow_deleted_moved_and_restored_images(follow):
    def assert_followed():
        follow()
        for split in ("train", "val"):
            document = json.loads(Path(f"set/annotations/instances_{split}.json").read_text())
            listed = sorted(one["file_name"] for one in document["images"])
            assert listed == sorted(one.name for one in Path("set/images", split).iterdir())
            assert len({one["id"] for one in document["annotations"]}) == 2 * len(listed)

    label(form="coco")
    tasks = [rename(task, "ant") for task in submitted()]
    export(tasks)
    run(*IMPORT)
    corrected = without_ids(stored())
    export(tasks[2:])
    deleted, moved = (Path("set", image_of(task)) for task in tasks[:2])
    other = Path("set/images", "val" if moved.parent.name == "train" else "train", moved.name)
    deleted.rename("away")
    moved.rename(other)
    assert_followed()
    Path("away").rename(deleted)
    other.rename(moved)
    assert_followed()
    assert without_ids(stored()) == corrected


def test_a_moved_image_of_a_coco_set_takes_its_correction():
    label(form="coco")
    export([task := rename(submitted()[0], "ant")])
    moved = Path("set", image_of(task))
    moved.rename(Path("set/images", "val" if moved.parent.name == "train" else "train", moved.name))
    assert "1 of the 1" in run(*IMPORT).stderr
    assert [one["category_id"] for one in stored()[moved.stem]] == [3, 3]


@both_formats
def test_labels_are_staged_apart_so_a_kill_leaves_nothing_among_them(form, monkeypatch):
    label(form=form)
    shutil.rmtree("set/.yolo-rocm/staged")
    export_from_cvat()
    scratch, rename_over = [], Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda old, new: (scratch.append(old), rename_over(old, new))[1]
    )
    run(*IMPORT)
    assert {path.parent.name for path in scratch} == {"staged", "label-studio"}


def test_a_folder_or_a_missing_export_gets_its_own_hint():
    label()
    assert "Check the path" in refusal()
    Path("export").mkdir()
    assert "zip itself" in refusal()


def test_labels_with_no_record_may_be_corrections():
    label()
    with closing(sqlite3.connect("set/.yolo-rocm/state.sqlite")) as state:
        state.execute("DROP TABLE yolo_labels")
    export_from_cvat()
    assert "--overwrite" in refusal()


def test_two_corrections_of_one_image_are_refused():
    label()
    export([rename(submitted()[0], name) for name in NAMES])
    assert "two different corrections" in refusal()


def test_a_new_class_needs_a_place_in_the_data_set():
    label()
    export([rename(submitted()[0], "yak")])
    assert 'no class "yak"' in refusal()
    Path("set/data.yaml").write_text(Path("set/data.yaml").read_text() + "  3: yak\n")
    run(*IMPORT)
    assert first_numbers()[0][0] == 3


@pytest.mark.parametrize(
    ("task", "entry", "image", "problem"),
    [
        ("detect", {}, {"width": 100}, "another size"),
        ("detect", {}, {"file_name": "other.png"}, "None of the images"),
        ("detect", {"bbox": [0, 0, float("nan"), 1]}, {}, "not a number"),
        ("segment", {}, {}, "Draw it as a polygon"),
        ("segment", {"segmentation": {"counts": [1]}}, {}, "painted mask"),
        ("segment", {"segmentation": [[0, 0, 9, 0, 9, 9]] * 2}, {}, "group of polygons"),
        ("pose", {}, {}, "Correct them in Label Studio"),
    ],
)
def test_what_would_give_wrong_labels_is_refused(task, entry, image, problem):
    label(task)
    export_from_cvat(entry, **image)
    assert problem in refusal()


def test_other_formats_are_refused():
    label()
    with ZipFile("export", "w") as archive:
        archive.writestr("classes.txt", "\n".join(sorted(NAMES)))
    assert 'Export as "JSON"' in refusal()
    for other in ({"images": [], "annotations": [], "info": {"contributor": "Label Studio"}}, [{}]):
        export(other)
        assert 'Export as "JSON"' in refusal()
    assert "folder first" in error_of("import-labels", "export", "set")


def test_deleted_moved_and_foreign_images():
    label()
    tasks = [rename(task, "ant") for task in submitted()]
    deleted, moved = (Path("set", image_of(task)) for task in tasks[:2])
    deleted.unlink()
    other = "val" if moved.parent.name == "train" else "train"
    moved.rename(Path("set/images", other, moved.name))
    labels = Path("set/labels", moved.parent.name, f"{moved.stem}.txt")
    labels = labels.rename(Path("set/labels", other, labels.name))
    tasks[2]["data"]["image"] = "/data/upload/1/mine.png"
    export(tasks)
    assert "left out: mine.png" in error_of(*IMPORT)
    assert labels.read_text().startswith("2 ")
    assert [lines[0][0] for lines in stored().values()] == ["0", "2", "0"]


def test_edited_files_stay_and_unreadable_labels_are_not_shown_as_none():
    label()
    config = Path("set/label-studio/config.xml")
    for file in (config, TASKS_FILE):
        file.write_text("mine")
    next(Path("set/labels/train").iterdir()).write_text("0 1 2\n")
    assert "The tasks leave out" in label().stderr
    assert config.read_text() == TASKS_FILE.read_text() == "mine"
    assert len(json.loads(TASKS_FILE.with_stem("tasks-2").read_text())) == 2


@pytest.mark.parametrize("form", runs.DATASETS)
def test_a_data_set_from_an_earlier_release_gets_its_tasks(form):
    runs.make_inputs()
    shutil.copytree(Path(runs.__file__).parent / "stored/datasets" / form / "set", "set")
    for image in Path("set").glob("images/*/*"):
        shutil.copyfile(image, f"in/{image.name[0]}.png")
    assert "0 images added" in run(*runs.DATASETS[form]).stderr
    counts = [len(regions(task)) for task in submitted()]
    assert counts == [len(labels) for labels in stored().values()]
    assert any(counts)
