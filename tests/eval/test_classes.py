from pathlib import Path

import numpy as np
import pytest

from yolo_rocm.errors import InputError
from yolo_rocm.eval.classes import match_classes
from yolo_rocm.eval.dataset import Annotation, Dataset, Sample
from yolo_rocm.models import coco
from yolo_rocm.types import Labels


def labelled(names, count=None):
    objects = [Annotation(index, np.ones(4)) for index in range(count or len(names))]
    return Dataset(names, [Sample(Path("a.png"), objects)], [])


@pytest.mark.parametrize(
    ("theirs", "ours", "scored_as", "notice"),
    [
        (("Sofa", "dining_table"), coco.NAMES, ["couch", "dining table"], ""),
        (("a", "A"), ("A", "a"), ["a", "A"], ""),
        (("type2", "type1"), ("type 1", "type 2"), ["type 2", "type 1"], ""),
        (("cat", "yeti"), ("dog", "cat"), ["cat", None], "no class for yeti, so 1 of the 2"),
        (("cat", "dog"), ("0", "1"), ["cat", "dog"], "matched in order"),
        (None, ("dog", "cat"), ["dog", "cat"], "taken as the model's"),
    ],
)
def test_classes_are_matched(theirs, ours, scored_as, notice, caplog):
    matching = match_classes(labelled(theirs, 2), Labels(ours))
    indices = [matching.of_category.get(category) for category in (0, 1)]
    assert [None if index is None else matching.names[index] for index in indices] == scored_as
    assert notice in caplog.text
    assert ("Warning" in caplog.text) == bool(notice)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (("helmet", "vest"), ("cat", "dog")),
        (("1", "2"), ("0", "1", "2")),
        (None, ("cat",)),
        (None, coco.NAMES_BY_CATEGORY_ID),
    ],
)
def test_numbers_are_not_trusted_where_they_may_differ(theirs, ours):
    with pytest.raises(InputError, match="names"):
        match_classes(labelled(theirs, 2), Labels(ours))


def test_labels_merge_by_the_old_name_or_the_new():
    labels = Labels(("vehicle", "vehicle", "other"), ((0, 1),))
    dataset = labelled(("bus", "cup", "vehicle"))
    matching = match_classes(dataset, labels, [("car", "bus", "cup")])
    assert (matching.names, matching.of_category) == (("vehicle",), {0: 0, 2: 0})
    assert matching.unmatched == ()
