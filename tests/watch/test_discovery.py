import re

from hypothesis import example, given
from hypothesis import strategies as st

from yolo_rocm.settings.regions import parse_regions
from yolo_rocm.watch.discovery import Topics, device_config, slug
from yolo_rocm.watch.status import CameraStatus

TOPICS = Topics("yolo-rocm", "homeassistant")


@given(st.sets(st.text("aA_-+#/ é门\0")))
@example({"a b", "a_b", "a+b", "a/b", "a#b", "门", "庭", "é", "e", "", "a\n", "x" * 99, "x" * 98})
def test_names_give_valid_and_distinct_slugs(names):
    names = names | {slug(name) for name in names}
    slugs = {slug(name) for name in names}
    assert len(slugs) == len(names)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,48}", text) for text in slugs)


def test_a_plain_name_is_its_own_topic():
    assert TOPICS.of("front-door_2", "events") == "yolo-rocm/front-door_2/events"


def ids(labels, topics=TOPICS, name="door"):
    regions = parse_regions({"gate": "0,0,1,1"}, {"a b": "0,0,1,1", "a_b": "0,0,1,1"}, ["0,0,1,1"])
    config = device_config(
        topics, CameraStatus(name, tuple(map(str, range(labels))), regions, None)
    )
    return {fields["unique_id"] for fields in config["components"].values()}


def test_only_a_few_labels_get_entities_of_their_own():
    assert len(ids(80)) == 12
    assert ids(1) == ids(80) < ids(2)
    assert len(ids(2)) == 12 + 2 * 8


def test_cameras_and_services_share_no_ids():
    assert not ids(2) & (ids(2, name="yard") | ids(2, Topics("shed", "homeassistant")))
