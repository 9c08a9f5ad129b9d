import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import scenes
from yolo_rocm.errors import InputError
from yolo_rocm.eval.classes import match_classes
from yolo_rocm.eval.layouts import read_dataset
from yolo_rocm.eval.yolo_rows import LineFormat, read_label_files
from yolo_rocm.types import Labels

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]


def write(name, text, encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding, newline="\r\n")
    return path


def read_label_file(path, form):
    return read_label_files([path], form)[path]


def picture(name):
    return scenes.save(scenes.two_squares(), name)


def coco(file_name="a.png", **changes):
    annotation = {"image_id": "7", "category_id": 5.0, "bbox": [1, 2, 3, 4], **changes}
    images = [{"id": 7, "file_name": file_name}]
    categories = [{"id": "5", "name": "café"}, {"id": 2, "name": "red"}]
    document = {"images": images, "annotations": [annotation], "categories": categories}
    return json.dumps(document, indent=1, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_barest_coco_file_is_enough(encoding):
    picture("a.png")
    dataset = read_dataset(write("a.json", coco(), encoding))
    (annotation,) = dataset.annotations
    assert dataset.names == ("red", "café")
    assert (annotation.category, annotation.box.tolist()) == (1, [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("annotations", "file_name", "image"),
    [
        ("annotations/instances_val2017.json", "a.png", "val2017/a.png"),
        ("annotations/instances_val.json", "a.png", "images/val/a.png"),
        ("labels.json", "day\\a.png", "images/day/a.png"),
        ("labels.json", "C:\\Users\\me\\a.png", "images/a.png"),
    ],
)
def test_coco_images_are_found_in_the_usual_places(annotations, file_name, image):
    picture(image)
    assert read_dataset(write(annotations, coco(file_name))).samples[0].path.samefile(image)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (coco(image_id=8), "its image 8 is not in"),
        (coco(category_id=9), "its category 9 is not in"),
        (coco(bbox=[1, 2, -3, 4]), "is not .left, top"),
        (coco(bbox=[1, 2, 3, None]), "not a number"),
        (coco("b.png"), "--images"),
        ("[]", 'no "images" list'),
        ("{", "as JSON"),
    ],
)
def test_bad_coco_files_are_refused(text, problem):
    picture("a.png")
    with pytest.raises(InputError, match=problem):
        read_dataset(write("a.json", text))


@pytest.mark.parametrize(
    ("split", "encoding"),
    [
        ("val: images/val", "utf-8"),
        ("val: [images/val]", "utf-8"),
        ("val:\xa0images/val", "utf-8"),
        ("val: ../images/val", "utf-8"),
        *(("val: val.txt", encoding) for encoding in ENCODINGS),
        ("path: images\nval: val", "utf-8"),
        ("path: /another/machine\nval: images\\val", "utf-8"),
    ],
)
def test_a_data_yaml_leads_to_its_images_and_labels(split, encoding):
    picture("set/images/val/a.1.png"), picture("set/images/val/empty.png")
    write("set/labels/val/a.1.txt", "1 0.5 0.5 0.5 0.25\n\n", encoding)
    write("set/val.txt", "./images/val/a.1.png\n./images/val/empty.png\n", encoding)
    dataset = read_dataset(write("set/my.yaml", f"{split}\nnames:\n  0: no\n  1: 007\n", encoding))
    assert dataset.names == ("no", "007")
    assert [len(sample.annotations) for sample in dataset.samples] == [1, 0]
    assert dataset.annotations[0].in_pixels((100, 200)).box.tolist() == [50, 37.5, 100, 25]
    assert dataset.failures == []


def test_a_labels_folder_finds_its_images_and_names_and_misses_none():
    picture("images/day/a.png")
    write("labels/day/a.txt", "0 0.5 0.5 1 1"), write("labels/lost.txt", "0 0.5 0.5 1 1")
    write("labels/classes.txt", "red\n")
    dataset = read_dataset(Path("labels"))
    assert (dataset.names, len(dataset.annotations)) == (("red",), 1)
    assert [failure.message for failure in dataset.failures] == ['"labels/lost.txt" has no image.']


@pytest.mark.parametrize(
    ("rest", "form", "keypoints"),
    [
        ("0.1 0.2 2", LineFormat(), [[0.1, 0.2, 2]]),
        ("0.1 0.2 2 0 0 0", LineFormat(), [[0.1, 0.2, 2], [0, 0, 0]]),
        ("0.1 0.2 0 0", LineFormat(keypoint_shape=(2, 2)), [[0.1, 0.2, 2], [0, 0, 0]]),
        ("0.1 0.2", LineFormat(model_points=1), [[0.1, 0.2, 2]]),
    ],
)
def test_poses(rest, form, keypoints):
    (pose,) = read_label_file(write("a.txt", f"0 0.5 0.5 1 1 {rest}"), form)
    assert (pose.keypoints.tolist(), pose.mask) == (keypoints, None)


def test_a_polygon_has_the_box_around_it():
    (shape,) = read_label_file(write("a.txt", "0 0.1 0.2 0.5 0.2 0.3 0.9"), LineFormat())
    np.testing.assert_allclose(shape.box, [0.1, 0.2, 0.4, 0.7])
    assert shape.mask[0].shape == (3, 2)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("0 50 50 10 10", "50 is not between"),
        ("0 0.5 0.5 0.1", "4 numbers"),
        ("0 0.5 0.5 0.1 0.1 1.57", "neither a score"),
        ("3 0.5 0.5 0.1 0.1", "names end at 2"),
        ("red 0.5 0.5 0.1 0.1", '"red" is not a number'),
        ("0 nan 0.5 0.1 0.1", "NaN"),
    ],
)
def test_a_bad_line_is_named(line, problem):
    with pytest.raises(InputError, match=f'Line 2 of "a.txt".*{problem}'):
        read_label_file(write("a.txt", f"0 0.5 0.5 1 1\n{line}"), LineFormat(3))


def test_names_that_count_from_one_keep_their_numbers():
    picture("images/a.png"), write("labels/a.txt", "1 0.5 0.5 1 1")
    dataset = read_dataset(write("data.yaml", "val: images\nnames:\n\t1: cat\n\t2: dog\n"))
    assert dataset.names[dataset.annotations[0].category] == "cat"


@pytest.mark.parametrize(
    ("key", "split", "prefix", "line"),
    [
        ("train", "train", "data/", "0 0.5 0.5 1 1"),
        ("Train", "train", "", "0 0.5 0.5 1 1 7"),
        ("Validation", None, "data/", "0 0.5 0.5 1 1"),
        ("default", "default", "C:/exports/yard/", "0 0.5 0.5 1 1"),
    ],
)
def test_cvat_exports(key, split, prefix, line):
    image = picture(f"cvat/images/{key}/day/a.png")
    picture("cvat/lost.png"), write(f"cvat/labels/{key}/day/a.txt", line)
    write(f"cvat/{key}.txt", f"{prefix}images/{key}/day/a.png\n{prefix}images/{key}/lost.png")
    path = write("cvat/data.yaml", f"names:\n  0: red\npath: .\n{key}: {key}.txt")
    found, lost = read_dataset(path, split=split).samples
    assert found.path.samefile(image)
    assert found.annotations[0].box.tolist() == [0, 0, 1, 1]
    assert not lost.path.exists()
    with pytest.raises(InputError, match=f'no "test" split.*\\s.*--split: {key}.$'):
        read_dataset(path, split="test")


def test_an_export_without_its_images_says_so():
    write("labels/train/a.txt", "0 0.5 0.5 1 1"), write("train.txt", "data/images/train/a.png")
    with pytest.raises(InputError, match=r"None of the images in .* exists"):
        read_dataset(write("data.yaml", "train: train.txt"), split="train")


@pytest.mark.parametrize("start", ["..", "Yard-4", "/content/Yard-4", "C:\\Users\\me\\Yard-4"])
def test_roboflow_exports_after_a_move(start):
    image = picture("moved/valid/images/a.png")
    picture("moved/images/other.png"), write("moved/valid/labels/a.txt", "0 0.5 0.5 1 1")
    text = f"names: [red]\nval: {start}/valid/images\ntest: {start}/test/images"
    (sample,) = read_dataset(write("moved/data.yaml", text)).samples
    assert sample.path.samefile(image)
    assert len(sample.annotations) == 1
    with pytest.raises(InputError, match="The test images"):
        read_dataset(Path("moved"), split="test")


@pytest.mark.parametrize(
    ("folder", "split", "image"),
    [
        ("roboflow/valid", None, "roboflow/valid/a.png"),
        ("roboflow", None, "roboflow/valid/a.png"),
        ("roboflow", "train", "roboflow/train/a.png"),
        ("cvat", None, "cvat/images/default/a.png"),
    ],
)
def test_a_folder_leads_to_its_coco_file(folder, split, image):
    for name in ("train", "valid"):
        picture(f"roboflow/{name}/a.png"), write(f"roboflow/{name}/_annotations.coco.json", coco())
    write("roboflow/README.roboflow.txt", "Yard")
    picture("cvat/images/default/a.png"), write("cvat/annotations/instances_default.json", coco())
    assert read_dataset(Path(folder), split=split).samples[0].path.samefile(image)
    with pytest.raises(InputError, match='no JSON files for the "test" split'):
        read_dataset(Path(folder), split="test")


def test_yolo_labels_come_before_a_json_file_beside_them():
    picture("set/a.png"), write("set/a.txt", "0 0.5 0.5 1 1"), write("set/a.json", "{}")
    assert read_dataset(Path("set")).annotations[0].box.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(("count", "class_id"), [(2, 1), (3, 2)])
def test_roboflows_root_category_is_a_class_only_if_the_model_has_room_for_it(count, class_id):
    picture("a.png")
    document = json.loads(coco())
    document["categories"] = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": "pets"},
        {"id": 5, "name": "dog", "supercategory": "pets"},
    ]
    dataset = read_dataset(write("a.json", json.dumps(document)))
    matching = match_classes(dataset, Labels(tuple(map(str, range(count)))))
    assert matching.names[matching.of_class_id[class_id]] == "dog"


def test_roboflow_s_darknet_export_is_scored_one_split_at_a_time():
    for split in ("train", "valid"):
        picture(f"set/{split}/a.png")
        write(f"set/{split}/a.txt", "1 0.5 0.5 0.2 0.2")
        write(f"set/{split}/_darknet.labels", "blue\nred")
    for split, folder in ((None, "valid"), ("train", "train")):
        dataset = read_dataset(Path("set"), split=split)
        assert [sample.path.parent.name for sample in dataset.samples] == [folder]
        assert dataset.names == ("blue", "red")
    with pytest.raises(InputError, match="--split: train, valid"):
        read_dataset(Path("set"), split="test")
