import cv2
import numpy as np
import pytest

from yolo_rocm.settings.regions import parse_regions
from yolo_rocm.stages.view import FollowView
from yolo_rocm.types import Detections, Frame, Result
from yolo_rocm.watch.scene import Scene

PARKED, ELSEWHERE = (120, 20, 160, 60), (20, 20, 60, 60)
START = 1_700_000_000


class Rig:
    def __init__(self, lines=None):
        self.snapshots, regions = {}, parse_regions(lines, zones={"bay": (0.5, 0, 1, 1)})
        self.view = FollowView(regions)
        self.scene = Scene("yard", {0: 0.3, 1: 0.7}, 5, self.snapshots.__setitem__)

    def show(self, start, end, *rows, scale=1):
        """Five frames a second of (box, score, class id). A frame's grey level is its second."""
        records, names = [], ("car", "person", "cat")
        boxes, scores, ids = zip(*rows, strict=True) if rows else ((), (), ())
        found = Detections(
            np.float32(boxes).reshape(-1, 4) * scale, np.float32(scores), np.int64(ids), names
        )
        for index in range(5 * start, 5 * end):
            image = np.full((100 * scale, 200 * scale, 3), index // 5 % 256, np.uint8)
            head = "yard", index, index / 5, 200 * scale, 100 * scale, 0, image
            result = Result.of(Frame(*head, wall_time=START + index / 5), found)
            records += self.scene.update(self.view.apply(result))
        return records

    def second_shown(self, record):
        jpeg = self.snapshots[record["snapshot"]]
        return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[90, 190, 0]


def kinds(records):
    return [record["type"] + "?" * record.get("interrupted", False) for record in records]


def test_each_class_has_its_own_threshold():
    rows = (PARKED, 0.5, 0), (ELSEWHERE, 0.5, 1), ((70, 0, 90, 20), 0.9, 2)
    records = Rig().show(0, 2, *rows)
    assert [(r["type"], r["label"], r["score"]) for r in records] == [
        ("appear", "car", 0.5),
        ("enter", "car", 0.5),
    ]


@pytest.mark.parametrize("scale", [1, 2])
def test_a_parked_car_is_announced_once_across_an_outage(scale):
    rig = Rig()
    assert kinds(rig.show(0, 2, (PARKED, 0.9, 0))) == ["appear", "enter"]
    assert rig.show(100, 101, (PARKED, 0.9, 0), scale=scale) == []
    assert rig.scene.occupancy() is None
    assert rig.show(101, 115, (PARKED, 0.9, 0), scale=scale) == []
    assert rig.scene.occupancy() == {"": {"car": 1}, "bay": {"car": 1}}
    left = rig.show(115, 160, scale=scale)
    assert kinds(left) == ["exit", "leave"]
    assert (left[0]["track_id"], left[0]["dwell"]) == (1, pytest.approx(114.8))


def test_what_went_during_an_outage_is_closed_as_interrupted():
    rig = Rig()
    rig.show(0, 2, (PARKED, 0.9, 0))
    records = rig.show(100, 112, (ELSEWHERE, 0.9, 0))
    assert kinds(records) == ["appear", "exit?", "leave?"]
    assert [(r["track_id"], r["time"]) for r in records] == [(2, 100), (1, 1.8), (1, 1.8)]


def test_a_camera_that_keeps_dropping_still_closes_its_objects():
    rig = Rig()
    rig.show(0, 2, (PARKED, 0.9, 0))
    records = [record for start in (20, 40, 60, 80) for record in rig.show(start, start + 3)]
    assert kinds(records) == ["exit?", "leave?"]


@pytest.mark.parametrize(
    ("back", "expected"), [(60, []), (7200, ["appear", "enter", "exit?", "leave?"])]
)
def test_a_restart_knows_where_a_car_came_to_rest(back, expected):
    first, second = Rig(), Rig()
    records = []
    for second_number, left in enumerate([*range(20, 130, 10), 120]):
        records += first.show(second_number, second_number + 1, ((left, 20, left + 40, 60), 0.9, 0))
    assert kinds(records) == ["appear", "enter"]
    second.scene.restore(records, first.scene.last_seen())
    assert kinds(second.show(back, back + 12, (PARKED, 0.9, 0))) == expected


def test_the_snapshot_is_of_the_best_moment():
    rig = Rig()
    (appear,) = rig.show(0, 1, (ELSEWHERE, 0.5, 0))
    assert list(rig.snapshots) == [appear["snapshot"]]
    rig.show(1, 4, (ELSEWHERE, 0.5, 0))
    rig.show(4, 5, (ELSEWHERE, 0.9, 0))
    rig.show(5, 9, (ELSEWHERE, 0.6, 0))
    (jpeg,) = rig.snapshots.values()
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[90, 190, 0] == 4


@pytest.mark.parametrize("gap", ["outage", "stall", "occlusion", "restart", "kill"])
def test_whoever_next_stands_in_a_spot_gets_a_snapshot_of_their_own(gap):
    rig = Rig()
    appear, enter = rig.show(0, 20, (PARKED, 0.75, 1))
    back = 23 if gap == "stall" else 40
    if gap == "occlusion":
        assert rig.show(20, 40) == []
    elif gap in ("restart", "kill"):
        before, rig = rig, Rig()
        rig.snapshots.update(before.snapshots)
        rig.scene.restore([appear, enter], before.scene.last_seen() if gap == "restart" else {})
    assert rig.show(back, 45, (PARKED, 0.95, 1)) == []
    left = rig.show(45, 200)
    assert [rig.second_shown(one) for one in (appear, enter, *left)] == [0, 0, back, back]


def test_a_second_restart_still_knows_the_object_and_its_latest_snapshot():
    first, second, third = Rig(), Rig(), Rig()
    records = first.show(0, 2, (PARKED, 0.9, 0))
    second.scene.restore(records, first.scene.last_seen())
    second.show(40, 45, (PARKED, 0.9, 0))
    third.scene.restore(records, second.scene.last_seen())
    assert [second.second_shown(one) for one in third.show(80, 95)] == [40, 40]


def test_a_flickering_car_does_not_fill_the_disk():
    rig = Rig()
    rig.show(0, 10, (PARKED, 0.9, 0))
    for start in range(10, 50, 4):
        assert rig.show(start, start + 2) + rig.show(start + 2, start + 4, (PARKED, 0.9, 0)) == []
    assert len(rig.snapshots) == 2


def test_a_clock_that_repeats_itself_repeats_no_snapshots_name():
    assert len({Rig().show(0, 1, (ELSEWHERE, 0.9, 0))[0]["snapshot"] for _ in range(2)}) == 2


def test_a_line_in_pixels_scales_when_the_camera_returns_at_another_size():
    rig = Rig(lines={"gate": (200, 0, 200, 200)})
    rig.show(0, 1, scale=2)
    boxes = ((x, 20, x + 40, 60) for x in range(40, 140, 15))
    records = [
        one for n, box in enumerate(boxes) for one in rig.show(20 + n, 21 + n, (box, 0.9, 0))
    ]
    assert [one["line"] for one in records if one["type"] == "cross"] == ["gate"]


def told(records):
    return [(r["type"], r["track_id"], r.get("zone") or r.get("line")) for r in records]


BAY = {"bay": (0.5, 0, 1, 1)}


@pytest.mark.parametrize(
    ("regions", "at_once", "at_the_end"),
    [
        ({"zones": BAY | {"all": (0, 0, 1, 1)}}, [("enter", "all")], ["bay", "all"]),
        ({"zones": BAY, "lines": {"a": (130, 0, 130, 99), "b": (141, 99, 141, 0)}}, [], ["bay"]),
        ({"zones": {"bay": (0.6, 0, 1, 1)}}, [], ["bay"]),
        ({"zones": {"bay": (0, 0, 0.5, 1)}}, [("exit", "bay")], []),
        ({"zones": {"lot": BAY["bay"]}}, [("exit", "bay"), ("enter", "lot")], ["lot"]),
        ({"lines": {"bay": (130, 0, 130, 99)}}, [("exit", "bay")], []),
        ({}, [("exit", "bay")], []),
    ],
)
def test_an_object_carries_on_when_the_regions_change(regions, at_once, at_the_end):
    rig = Rig()
    rig.show(0, 2, (PARKED, 0.9, 0))
    rig.view.regions = parse_regions(**regions)
    assert told(rig.show(2, 3, (PARKED, 0.9, 0))) == [(kind, 1, zone) for kind, zone in at_once]
    assert rig.show(3, 20, (PARKED, 0.9, 0)) == []
    assert rig.scene.occupancy() == {"": {"car": 1}} | {
        zone: {"car": 1} if zone in at_the_end else {} for zone in regions.get("zones", ())
    }
    exits = [("exit", 1, zone) for zone in at_the_end]
    assert told(rig.show(20, 200)) == [*exits, ("leave", 1, None)]


def test_a_new_line_counts_what_crosses_it_from_then_on():
    rig = Rig()
    rig.view.regions, records = (), []
    for second, left in enumerate(range(0, 160, 10)):
        if left == 60:
            lines = {"behind": (50, 0, 50, 99), "ahead": (120, 0, 120, 99)}
            rig.view.regions = parse_regions(lines)
        records += rig.show(second, second + 1, ((left, 20, left + 40, 60), 0.9, 0))
    assert told(records) == [("appear", 1, None), ("cross", 1, "ahead")]


def test_an_object_ends_when_its_place_is_ignored_and_is_new_when_it_no_longer_is():
    rig, rows = Rig(), ((PARKED, 0.9, 0), (ELSEWHERE, 0.8, 0))
    rig.show(0, 2, *rows)
    rig.view.regions = parse_regions(zones=BAY, ignore=[(0.6, 0, 1, 1)])
    assert told(rig.show(2, 3, *rows)) == [("exit", 1, "bay"), ("leave", 1, None)]
    rig.view.regions = parse_regions(zones=BAY)
    assert told(rig.show(3, 5, *rows)) == [("appear", 3, None), ("enter", 3, "bay")]


def test_a_zone_that_is_deleted_during_an_outage_is_still_exited():
    rig = Rig()
    rig.show(0, 2, (PARKED, 0.9, 0))
    rig.view.regions = ()
    assert kinds(rig.show(100, 115, (PARKED, 0.9, 0))) == ["exit?"]


def test_a_zone_in_pixels_keeps_its_scale_when_another_is_added():
    rig = Rig()
    rig.view.regions = parse_regions(zones={"bay": (200, 0, 400, 200)})
    assert kinds(rig.show(0, 2, (PARKED, 0.9, 0), scale=2)) == ["appear", "enter"]
    assert rig.show(2, 4, (PARKED, 0.9, 0)) == []
    rig.view.regions += parse_regions(zones={"all": (0, 0, 1, 1)})
    assert told(rig.show(4, 20, (PARKED, 0.9, 0))) == [("enter", 1, "all")]
