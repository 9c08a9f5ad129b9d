import json
import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import mot
from yolo_rocm import Analytics, Detections, YoloRocmError
from yolo_rocm.settings.regions import Region, offsets_from_area

SHAPE = (600, 1000, 3)
GATE = {"gate": (500, 100, 500, 500)}
PORCH = {"porch": (400, 200, 600, 600)}
RATES = pytest.mark.parametrize("rate", [30, 5, 2])


def found_at(*feet, size=(60, 150), class_id=0):
    """Boxes with these bottom centres, cut off at the picture's edges. Slivers go unseen."""
    boxes = np.array([(x - size[0] / 2, y - size[1], x + size[0] / 2, y) for x, y in feet])
    boxes = boxes.reshape(-1, 4).clip(0, [1000, 600] * 2).astype(np.float32)
    boxes = boxes[((boxes[:, 2:] - boxes[:, :2]) >= np.divide(size, 2)).all(axis=1)]
    ones = np.ones(len(boxes), np.float32)
    return Detections(boxes, ones, np.full(len(boxes), class_id), ("person", "dog"))


def play(scene, seconds, rate=30, **regions):
    """`scene` gives the detections at a time."""
    analytics = Analytics(**regions)
    times = np.arange(round(seconds * rate)) / rate
    events = [event for time in times for event in analytics.update(scene(time), SHAPE, time)]
    return events + analytics.close()


def walk(*stops):
    """Through (seconds, x, y) stops in straight lines, and unseen before and after."""
    times, xs, ys = zip(*stops, strict=True)

    def scene(time):
        here = np.interp(time, times, xs), np.interp(time, times, ys)
        return found_at(*[here] * bool(times[0] <= time <= times[-1]))

    return scene


def kinds(events):
    return [event.direction or event.type for event in events]


@RATES
def test_a_walk_gives_each_event_once_and_dated_when_it_happened(rate):
    events = play(walk((1, 200, 400), (7, 800, 400)), 12, rate, lines=GATE, zones=PORCH)
    assert kinds(events) == ["appear", "enter", "in", "exit", "leave"]
    assert [event.time for event in events] == pytest.approx([1, 3, 4, 5, 7], abs=1.01 / rate)
    assert [event.frame for event in events] == [round(event.time * rate) for event in events]
    assert events[3].dwell == pytest.approx(events[3].time - events[1].time)
    assert {(event.track_id, event.label) for event in events} == {(1, "person")}
    assert json.loads(json.dumps(events[2].to_dict())).keys() == {
        *("type", "frame", "time", "track_id", "label", "line", "direction")
    }


@pytest.mark.parametrize(
    ("line", "stops", "direction"),
    [
        ((0.5, 0, 0.5, 1), [(0, 300, 400), (4, 700, 400)], "in"),
        ((0.5, 0, 0.5, 1), [(0, 700, 400), (4, 300, 400)], "out"),
        ((0.5, 1, 0.5, 0), [(0, 300, 400), (4, 700, 400)], "out"),
        ((0, 400, 1000, 400), [(0, 300, 550), (4, 300, 250)], "in"),
    ],
)
def test_directions(line, stops, direction):
    assert kinds(play(walk(*stops), 4, lines={"a": line})) == ["appear", direction, "leave"]


@RATES
@pytest.mark.parametrize("period", [0.07, 0.9, 3, 8])
def test_a_person_hovering_on_a_line_counts_once(rate, period):
    def scene(time):
        x = np.interp(time, [0, 2, 22, 24], [300, 500, 500, 700])
        return found_at((x + 14 * math.sin(2 * math.pi * time / period), 400))

    events = play(scene, 24, rate, lines=GATE, zones={"right": (500, 0, 1000, 600)})
    assert sorted(kinds(events)) == ["appear", "enter", "exit", "in", "leave"]


@pytest.mark.parametrize(
    ("rate", "seconds", "visits"), [(30, 0.1, 0), (30, 0.35, 1), (3, 0.35, 1), (2, 0.55, 1)]
)
@pytest.mark.parametrize("start", [0, 0.1, 0.2])
def test_a_short_visit_counts_at_any_rate_that_sees_it(rate, seconds, visits, start):
    strip = {"strip": (500, 0, 500 + 100 * seconds, 600)}
    events = play(walk((start, 300, 400), (start + 4, 700, 400)), 5, rate, zones=strip)
    assert kinds(events) == ["appear", *["enter", "exit"] * visits, "leave"]


def test_going_there_and_back_counts_both_ways():
    scene = walk((0, 400, 400), (2, 600, 400), (4, 400, 400))
    assert kinds(play(scene, 4, lines=GATE)) == ["appear", "in", "out", "leave"]


@RATES
def test_a_line_ends_at_its_end_points(rate):
    around_and_through = walk((0, 300, 560), (4, 700, 560), (6, 700, 400), (10, 300, 400))
    assert kinds(play(around_and_through, 10, rate, lines=GATE)) == ["appear", "out", "leave"]


@RATES
@pytest.mark.parametrize(
    ("line", "inside", "outside"),
    [
        ((8, 600, 8, 0), (200, 400), (-100, 400)),
        ((992, 0, 992, 600), (800, 400), (1100, 400)),
        ((1000, 595, 0, 595), (500, 400), (500, 760)),
        ((0, 1, 0, 0), (500, 400), (-100, 400)),
        ((999, 0, 999, 600), (500, 400), (1100, 400)),
        ((1, 1, 0, 1), (500, 400), (500, 760)),
    ],
)
def test_a_line_near_the_edge_counts_both_ways(rate, line, inside, outside):
    leaving, coming = walk((0, *inside), (4, *outside)), walk((0, *outside), (4, *inside))
    assert kinds(play(leaving, 9, rate, lines={"a": line})) == ["appear", "in", "leave"]
    assert kinds(play(coming, 9, rate, lines={"a": line})) == ["appear", "out", "leave"]


@pytest.mark.parametrize("frames_seen", [1, 2, 5])
def test_a_flicker_counts_nothing_however_often_it_comes(frames_seen):
    def scene(time):
        return found_at(
            *[(490 + 20 * (int(time) % 2), 400)] * (round(time * 30) % 30 < frames_seen)
        )

    assert play(scene, 10, lines=GATE, zones=PORCH) == []


def test_a_box_that_jumps_over_the_line_for_a_frame_counts_nothing():
    def scene(time):
        return found_at((520 if round(time * 30) % 30 == 15 else 480, 400))

    assert kinds(play(scene, 4, lines=GATE)) == ["appear", "leave"]


@pytest.mark.parametrize("rate", [30, 5])
def test_an_object_hidden_as_it_crosses_is_the_same_one(rate):
    path = walk((0, 200, 400), (6, 800, 400))
    events = play(lambda time: found_at() if 2 < time < 4 else path(time), 6, rate, lines=GATE)
    assert kinds(events) == ["appear", "in", "leave"]


@pytest.mark.parametrize("rate", [30, 10, 5])
@pytest.mark.parametrize("seconds", [0.5, 1.5, 2.5])
def test_a_walker_whose_box_narrows_behind_a_pillar_is_the_same_one(rate, seconds):
    random, half = np.random.default_rng(0), 50 * seconds + 10

    def scene(time):
        found = found_at((x := 100 + 100 * time, 400))
        box = found.boxes[0]
        box[::2] = box[::2].clip(*((0, 500 - half) if x < 500 else (500 + half, 1000)))
        box += random.normal(0, 1.5, 4)
        return found if box[2] - box[0] > 20 else found_at()

    assert kinds(play(scene, 7, rate, lines=GATE)) == ["appear", "in", "leave"]


@RATES
def test_a_car_parked_at_the_edge_does_not_leave_when_someone_hides_it(rate):
    def scene(time):
        found = found_at((90, 400), size=(200, 100))
        found.boxes[:, 2] -= 100 * (0.5 <= time % 5 < 1 < time)
        return found_at() if time > 5 and 1 <= time % 5 < 2.5 else found

    assert kinds(play(scene, 12, rate, lines={"a": (20, 0, 20, 600)})) == ["appear", "leave"]


def test_leaving_over_the_edge_counts_if_the_file_ends_just_after():
    scene = walk((0, 200, 400), (4, -10, 400))
    assert kinds(play(scene, 4.2, lines={"a": (8, 0, 8, 600)})) == ["appear", "out", "leave"]


@pytest.mark.parametrize(("x", "objects"), [(455, 1), (550, 2)])
def test_after_an_outage_only_what_is_in_the_same_place_is_the_same(x, objects):
    analytics, events = Analytics(lines=GATE), []
    for time in np.r_[0:2:0.1, 60:62:0.1]:
        events += analytics.update(found_at((450 if time < 60 else x, 400)), SHAPE, time)
    assert kinds(events + analytics.close()) == ["appear", "leave"] * objects


def test_the_unconfirmed_tracks_of_another_tracker_count_nothing():
    def scene(time):
        found = found_at((300 + 400 * (int(time) % 2), 400), (100, 400))
        return replace(found, track_ids=np.array([-1, 0]))

    events = play(scene, 3, lines=GATE)
    assert [(event.type, event.track_id) for event in events] == [("appear", 0), ("leave", 0)]


def test_a_parked_car_is_announced_once():
    random = np.random.default_rng(0)

    def scene(time):
        is_seen = time < 5 or time % 12 > 9
        return found_at(*[random.normal((500, 400), 4)] * bool(is_seen), size=(200, 100))

    events = play(scene, 120, 5, lines=GATE, zones=PORCH)
    assert kinds(events) == ["appear", "enter", "exit", "leave"]
    assert events[2].dwell > 119


def test_counts_and_occupancy_follow_the_label_seen_most():
    analytics = Analytics(lines=GATE, zones={"all": [(0, 0), (1, 0), (1, 1), (0, 1)]})
    for frame in range(60):
        found = found_at((400 + 3 * frame, 499), (100, 700), class_id=int(frame % 5 == 0))
        analytics.update(found, SHAPE, frame / 30)
    assert analytics.counts == {("all", "person", "enter"): 1, ("gate", "person", "in"): 1}
    assert analytics.occupancy("all") == analytics.occupancy() == {"person": 1}
    assert kinds(analytics.close()) == ["exit", "leave"]
    assert analytics.occupancy("all") == {}


def test_a_zone_drawn_to_the_edge_holds_a_box_that_is_cut_off_there():
    events = play(lambda _: found_at((500, 640)), 1, zones={"a": (0, 300, 999, 599)})
    assert kinds(events) == ["appear", "enter", "exit", "leave"]


def test_ignored_areas_hide_what_stands_in_them():
    found = found_at((100, 400), (300, 400), (900, 400))
    events = play(lambda _: found, 1, ignore=[(0, 0, 0.5, 1)])
    assert kinds(events) == ["appear", "leave"]


@given(st.lists(st.tuples(st.integers(300, 700), st.integers(150, 590)), min_size=2, max_size=6))
def test_any_walk_balances(stops):
    scene = walk(*((2 * number, *stop) for number, stop in enumerate(stops)))
    events = play(scene, 2 * len(stops), 5, lines={"all": (0.5, 0, 0.5, 1)}, zones=PORCH)
    for track_id in {event.track_id for event in events}:
        own = kinds(event for event in events if event.track_id == track_id)
        assert (own[0], own[-1]) == ("appear", "leave")
        visits = [kind for kind in own if kind in ("enter", "exit")]
        assert visits == ["enter", "exit"] * (len(visits) // 2)
        crossings = [kind for kind in own if kind in ("in", "out")]
        assert crossings[1::2] == [{"in": "out", "out": "in"}[k] for k in crossings[:-1:2]]


def test_points_in_a_concave_area_match_opencv():
    corners = np.array([(0, 0), (90, 10), (40, 40), (100, 100), (0, 80), (0, 80)], np.float32)
    points = np.random.default_rng(0).uniform(-10, 110, (300, 2))
    is_in, offsets = offsets_from_area(corners, points)
    expected = [cv2.pointPolygonTest(corners, point, True) for point in points.tolist()]
    assert np.where(is_in, 1, -1) * np.hypot(*offsets.T) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "given", "cause"),
    [
        ("line", "1,2,3", "not a list of x,y pairs"),
        ("line", "a,b,c,d", "not a list of x,y pairs"),
        ("line", "0,0,5,5,9,9", "takes 2 points, and has 3"),
        ("line", "5,5,5,5", "has no length"),
        ("line", "nan,0,5,5", "no picture reaches"),
        ("line", "0.5,0,0.5,720", "mixes pixels and fractions"),
        ("zone", "5,5,5,90", "has no area"),
        ("zone", "0,0,9,0,0,9,9,9", "crosses itself"),
        ("zone", "", "has 0"),
    ],
)
def test_a_bad_region_is_refused_with_its_cause(kind, given, cause):
    with pytest.raises(YoloRocmError, match=cause):
        Region.parse(kind, "a", given)


def test_a_region_beside_the_picture_gets_a_warning(caplog):
    play(lambda _: found_at(), 1, lines={"far": (1500, 0, 1500, 900)})
    assert caplog.text.count('line "far" lies outside the 1000x600 picture') == 1


def test_time_may_not_run_backwards():
    analytics = Analytics()
    analytics.update(found_at(), SHAPE, 5)
    with pytest.raises(YoloRocmError, match="time is 4"):
        analytics.update(found_at(), SHAPE, 4)


@pytest.mark.parametrize(("sequence", "most"), [("TUD-Stadtmitte", 12), ("MOT16-11", 90)])
def test_counts_follow_those_of_labelled_tracks(data, sequence, most):
    folder = data / "video/mot" / sequence
    assert mot.miscounts(mot.our_counts(folder), mot.true_counts(folder)) <= most
