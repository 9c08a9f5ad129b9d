import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import mot
from yolo_rocm.vision.track import _TRACK, Tracker, _predict

PERSON, BICYCLE, CAR, TRUCK = 0, 1, 2, 7


def thing(left, top=0, width=40, height=100, score=0.9, class_id=PERSON):
    return (left, top, left + width, top + height, score, class_id)


def see(tracker, *things, elapsed=1, rate=30):
    rows = np.array(things, np.float32).reshape(-1, 6)
    ids = tracker.step(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64), elapsed / rate)
    assert ids.dtype == np.int64
    return ids.tolist()


@pytest.fixture
def tracker():
    return Tracker(frames_per_second=30, score_threshold=0.25)


@pytest.mark.parametrize(("sequence", "target"), [("MOT16-11", 0.534), ("MOT16-13", 0.483)])
def test_hota_reaches_that_of_the_trackers_library(data, sequence, target):
    assert mot.hota(data / "video/mot" / sequence) >= target


def test_hota_holds_up_on_every_fifth_frame_from_a_moving_bus(data):
    assert mot.hota(data / "video/mot/MOT16-13", every=5) >= 0.41


def test_every_confident_detection_has_an_id_from_its_first_frame(tracker):
    assert see(tracker, thing(0), thing(200)) == [1, 2]
    assert see(tracker, thing(400), thing(200), thing(0)) == [3, 2, 1]
    assert see(tracker, thing(400), thing(0)) == [3, 1]


@pytest.mark.parametrize(("missed", "track_id"), [(1, 1), (6, 2)])
def test_a_blip_is_soon_forgotten(tracker, missed, track_id):
    assert see(tracker) == []
    assert see(tracker, thing(0)) == [1]
    see(tracker, elapsed=missed)
    assert see(tracker, thing(0)) == [track_id]


def test_only_scores_above_the_threshold_start_tracks(tracker):
    for _ in range(3):
        assert see(tracker, thing(0, score=0.3), thing(200, score=0.25)) == [1, -1]


def test_low_scores_continue_a_track(tracker):
    see(tracker, thing(0))
    for frame in range(1, 60):
        assert see(tracker, thing(2 * frame, score=0.15)) == [1]


def test_a_high_score_is_matched_before_a_low_one_that_fits_better(tracker):
    see(tracker, thing(0))
    assert see(tracker, thing(0, score=0.15), thing(10)) == [-1, 1]


def test_a_low_score_does_not_bring_back_a_lost_track(tracker):
    see(tracker, thing(0))
    see(tracker)
    assert see(tracker, thing(0, score=0.15)) == [-1]
    assert see(tracker, thing(0)) == [1]


def test_objects_that_cross_keep_their_ids(tracker):
    # They swap places exactly between two frames, so overlap alone would swap their ids.
    for frame in range(40):
        assert see(tracker, thing(10 * frame), thing(390 - 10 * frame)) == [1, 2]


@pytest.mark.parametrize("hidden_updates", [[1] * 19, [5, 5, 5], [19]])
def test_a_hidden_object_is_expected_farther_along_its_path(tracker, hidden_updates):
    for frame in range(11):
        see(tracker, thing(8 * frame))
    for elapsed in hidden_updates:
        see(tracker, elapsed=elapsed)
    # A newcomer stands where it was last seen.
    assert see(tracker, thing(80), thing(240), elapsed=20 - sum(hidden_updates)) == [2, 1]


def test_an_object_that_narrows_as_it_hides_is_found_again(tracker):
    for width in [40, 40, 36, 32, 28, 24]:
        see(tracker, thing(-width / 2, width=width))
    see(tracker, elapsed=20)
    assert see(tracker, thing(-20)) == [1]


@pytest.mark.parametrize(("rate", "elapsed"), [(30, 1), (30, 5), (10, 1), (60, 10)])
@pytest.mark.parametrize(
    ("still_seconds", "hidden_seconds", "track_id"),
    [(0, 2.7, 1), (0, 3.3, 2), (5, 12, 1), (5, 14, 2), (70, 118, 1), (70, 122, 2)],
)
def test_a_hidden_object_is_awaited_longer_the_longer_it_stood(
    rate, elapsed, still_seconds, hidden_seconds, track_id
):
    tracker = Tracker(rate, 0.25)
    for _ in range(still_seconds + 1):
        see(tracker, thing(0), elapsed=rate, rate=rate)
    see(tracker, elapsed=hidden_seconds * rate - elapsed, rate=rate)
    assert see(tracker, thing(0), elapsed=elapsed, rate=rate) == [track_id]


def test_a_low_score_brings_back_what_stood_still(tracker):
    for _ in range(5):
        see(tracker, thing(0), elapsed=30)
    see(tracker, elapsed=60)
    assert see(tracker, thing(0, score=0.15)) == [1]


@pytest.mark.parametrize("gaps", [[5] * 8, [30] * 8, [1, 30, 2, 90, 1, 5, 17, 1]])
def test_walkers_are_followed_across_skipped_frames(tracker, gaps):
    # In 30 frames each moves more than twice its own width.
    assert see(tracker, thing(0)) == [1]
    seen = [
        see(tracker, thing(3 * frame), thing(-3 * frame, top=600), elapsed=gap)
        for gap, frame in zip(gaps, np.cumsum(gaps), strict=True)
    ]
    assert seen == [[1, 2]] * 8


def test_a_long_gap_keeps_what_stood_still_and_does_not_reach_across_the_frame(tracker):
    see(tracker, thing(0), thing(1000))
    assert see(tracker, thing(0), thing(1500), elapsed=900) == [1, 3]


@pytest.mark.parametrize("truck_score", [0.9, 0.15])
def test_a_track_survives_class_flicker(tracker, truck_score):
    for frame in range(12):
        class_id, score = (TRUCK, truck_score) if frame % 2 else (CAR, 0.9)
        assert see(tracker, thing(3 * frame, width=150, score=score, class_id=class_id)) == [1]


def test_one_frame_with_another_label_does_not_cost_a_fast_object_its_track(tracker):
    """A head that comes into view at the picture's lower edge looks like a dog for a moment."""
    boxes = [(209, 325, 333, 431), (229, 242, 443, 428), (253, 217, 456, 429), (263, 186, 457, 429)]
    frames = zip(boxes, (3, 6, 3, 3), (PERSON, PERSON, TRUCK, PERSON), strict=True)
    ids = [see(tracker, (*box, 0.8, class_id), elapsed=gap) for box, gap, class_id in frames]
    assert ids == [[1]] * 4


@pytest.mark.parametrize("elapsed", [1, 30])
def test_a_person_does_not_take_over_the_bicycle_they_overlap(tracker, elapsed):
    see(tracker, thing(-10, top=20, width=60, height=90, class_id=BICYCLE))
    assert see(tracker, thing(0), elapsed=elapsed) == [2]


def test_the_same_class_wins_over_a_slightly_better_fit(tracker):
    for x in (10, 8, 6, 4, 4, 4):
        see(tracker, thing(0, class_id=CAR), thing(x, class_id=TRUCK))
    assert see(tracker, thing(4, class_id=CAR), thing(0, class_id=TRUCK)) == [1, 2]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "broken",
    [thing(0, width=0), thing(0, width=-5, height=-5), thing(np.nan), thing(0, width=np.inf)],
)
def test_a_box_with_no_proper_area_gets_no_id_and_disturbs_nothing(tracker, broken):
    for _ in range(3):
        assert see(tracker, broken, thing(0)) == [-1, 1]


def test_memory_does_not_grow_as_objects_come_and_go(tracker):
    sizes = []
    for frame in range(1000):
        ids = see(tracker, thing(500 * (frame // 2)), thing(500 * frame, top=900))
        sizes.append(len(pickle.dumps(tracker)))
    assert ids[0] > 490
    assert max(sizes[500:]) < 1.05 * max(sizes[:200])


things = st.builds(
    thing,
    left=st.integers(0, 100),
    width=st.integers(0, 60),
    score=st.sampled_from([0.15, 0.9]),
    class_id=st.sampled_from([CAR, TRUCK]),
)


@given(st.lists(st.tuples(st.lists(things, max_size=6), st.integers(1, 40)), max_size=15))
def test_ids_are_dense_and_never_shared_within_a_frame(frames):
    tracker, used = Tracker(30, 0.25), set()
    for found, elapsed in frames:
        ids = [number for number in see(tracker, *found, elapsed=elapsed) if number != -1]
        assert len(ids) == len(set(ids))
        used.update(ids)
        assert used == set(range(1, len(used) + 1))


def test_one_long_prediction_equals_many_short_ones():
    at_once = np.zeros(1, _TRACK)
    at_once["mean"] = (20, 50, 40, 100), (9, 3, 0, 0)
    at_once["covariance"] = (0.1, 0.2), (0.2, 4)
    in_steps = at_once.copy()
    _predict(at_once, 0.5)
    for _ in range(10):
        _predict(in_steps, 0.05)
    for field in ("mean", "covariance"):
        np.testing.assert_allclose(at_once[field], in_steps[field])


@pytest.mark.parametrize("rate", [0, -1, np.nan, np.inf])
def test_a_meaningless_frame_rate_is_refused(rate):
    with pytest.raises(ValueError, match="frames_per_second"):
        Tracker(rate, 0.25)


@pytest.mark.parametrize("threshold", [25, -1, np.nan])
def test_a_threshold_that_is_no_score_is_refused(threshold):
    with pytest.raises(ValueError, match="score_threshold"):
        Tracker(30, threshold)


@pytest.mark.parametrize(("spacing", "elapsed"), [(2, 1), (0.5, 1), (1, 10)])
def test_a_crowd_gets_the_tracks_that_comparing_every_pair_gives(spacing, elapsed, monkeypatch):
    def follow():
        tracker = Tracker(30, 0.25)
        return [tracker.step(*frame, elapsed / 30).tolist() for frame in mot.crowd(250, 6, spacing)]

    in_groups = follow()
    monkeypatch.setattr("yolo_rocm.vision.track._GROUP_SIZE", 10_000)
    assert in_groups == follow()


def test_a_crowd_that_is_replaced_gets_new_ids(tracker):
    see(tracker, *(thing(50 * n) for n in range(100)))
    assert see(tracker, *(thing(50 * n, top=900) for n in range(100))) == list(range(101, 201))


def test_an_object_with_two_labels_has_one_id_and_a_rider_has_another():
    tracker, random, ids = Tracker(score_threshold=0.25), np.random.default_rng(0), []
    vehicle, rider, bicycle = [0, 0, 100, 60], [300, 0, 340, 100], [295, 30, 345, 120]
    for frame in range(60):
        boxes = np.float32([vehicle, vehicle, rider, bicycle]) + np.array([3, 0, 3, 0]) * frame
        boxes[1, 2] += random.choice([0, 1, 30])  # At times the two fit less well.
        scores = np.array([*random.uniform(0.2, 0.6, 2), 0.8, 0.7]) + 0.1 * (frame == 0)
        ids.append(sorted(set(tracker.step(boxes, scores, np.arange(4), 1 / 30).tolist()) - {-1}))
    assert ids == [[1, 2, 3]] * 60
