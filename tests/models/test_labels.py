import logging
from pathlib import Path

import pytest

from tests.cli.test_eval import BLUE, annotate
from tests.support import graphs
from tests.support.cli import run
from yolo_rocm.errors import ModelError, SettingError
from yolo_rocm.models import coco
from yolo_rocm.models.labels import resolve_labels
from yolo_rocm.settings.classes import select_classes
from yolo_rocm.settings.model import ModelSettings


def resolve(names, **options):
    return resolve_labels(ModelSettings(**options), len(names), names)


def test_where_names_come_from_in_order():
    unset = ModelSettings()
    assert resolve_labels(unset, 2, None).names == ("0", "1")
    assert resolve_labels(unset, 80, None).names == coco.NAMES
    Path("coco-labels.txt").write_text("a\nb\n")
    assert resolve_labels(unset, 2, None).names == ("a", "b")
    assert resolve_labels(unset, 2, ("c", "d")).names == ("c", "d")
    assert resolve_labels(ModelSettings(labels=("e", "f")), 2, ("c", "d")).names == ("e", "f")


def test_a_wrong_count_gives_both_numbers():
    with pytest.raises(ModelError, match=r"has 2 names, but the model has 80 classes"):
        resolve_labels(ModelSettings(labels=("a", "b")), 80, None)


@pytest.mark.parametrize(
    ("names", "groups", "merges_nothing"),
    [
        (("other", "car", "cat", "car"), ((1, 3), (2,)), False),
        (("cat", "other"), ((0,),), True),
        (("cat", "dog"), None, True),
    ],
)
def test_aggregation_joins_repeats_and_drops_other(names, groups, merges_nothing, caplog):
    assert resolve(names, aggregate_labels=True).groups == groups
    assert ("Nothing to merge" in caplog.text) == merges_nothing
    assert resolve(names).groups is None


def test_a_group_of_one_class_renames_it_without_a_warning(caplog):
    labels = resolve(("bus", "cat"), groups={"big": ["bus"]})
    assert (labels.names, labels.groups, caplog.text) == (("big", "cat"), None, "")


def test_cocos_names_get_our_grouping_and_a_notice(caplog):
    with caplog.at_level(logging.INFO):
        labels = resolve(coco.NAMES, aggregate_labels=True)
    members = {labels.names[g[0]]: [coco.NAMES[i] for i in g] for g in labels.groups}
    assert members["person"] == ["person"]
    assert " ".join(members["vehicle"]) == "bicycle car motorcycle airplane bus train truck boat"
    assert " ".join(members["animal"]) == "bird cat dog horse sheep cow elephant bear zebra giraffe"
    assert len(members) == 3
    assert "person, vehicle and animal" in caplog.text


def test_a_label_file_turns_our_grouping_off():
    assert resolve(coco.NAMES, aggregate_labels=True, labels=coco.NAMES).groups is None


def test_inline_groups_leave_the_other_classes_alone():
    labels = resolve(("car", "cat", "Bus", "tie"), groups={"vehicle": ["bus", "0"], "other": "tie"})
    assert labels.names == ("vehicle", "cat", "vehicle", "other")
    assert labels.groups == ((0, 2), (1,))


@pytest.mark.parametrize(
    ("groups", "message"),
    [({"v": ["truk"]}, 'Did you mean "truck"'), ({"a": ["car"], "b": ["car"]}, "in both")],
)
def test_a_bad_group_is_refused(groups, message):
    with pytest.raises(SettingError, match=message):
        resolve(coco.NAMES, groups=groups)


def test_dropping_every_class_is_refused():
    with pytest.raises(ModelError, match="drop them all"):
        resolve(("other", "other"), aggregate_labels=True)


def test_classes_are_selected_among_what_can_be_reported():
    assert select_classes(resolve(("a", "b", "a")), ["A"]).tolist() == [True, False, True]
    assert select_classes(resolve(("1", "0")), [0]).tolist() == [True, False]
    with pytest.raises(SettingError, match="person, vehicle, animal"):
        select_classes(resolve(coco.NAMES, aggregate_labels=True), ["kite"])


@pytest.mark.parametrize(
    ("labels", "count", "own", "origin"),
    [
        (None, 2, ("a", "b"), "the model's own names"),
        (None, 80, None, "the built-in COCO names"),
        (None, 2, None, "numbers for names"),
        (("a", "b"), 2, ("c", "d"), "the names given"),
        (Path("mine.txt"), 2, ("c", "d"), "names from mine.txt"),
    ],
)
def test_labels_say_where_they_came_from(labels, count, own, origin):
    Path("mine.txt").write_text("a\nb\n")
    assert resolve_labels(ModelSettings(labels=labels), count, own).origin == origin


@pytest.mark.parametrize(
    "command",
    ["detect photo.png", "benchmark --runs 1", "verify photo.png", "eval truth.json"],
)
def test_the_line_that_names_the_model_names_a_stray_label_file(photo, command):
    model = graphs.save(graphs.square_finder(names=None), "bare.onnx")
    Path("coco-labels.txt").write_text("toothbrush\ngreen\nblue\n")
    annotate(("blue", BLUE))
    lines = run(*command.split(), "--model", model).output.splitlines()
    naming = [line for line in lines if "bare.onnx" in line and " path" in line]
    assert naming
    assert all("with names from ./coco-labels.txt" in line for line in naming)
