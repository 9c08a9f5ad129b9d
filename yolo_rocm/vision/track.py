"""Follows objects from frame to frame with ByteTrack (Zhang et al. 2022, arXiv:2110.06864).
Tracks move with the camera, as in BoT-SORT (Aharon et al. 2022, arXiv:2206.14651).

Five things differ from the paper. An object with two labels has one track, and a match across
classes needs a close fit, unless it undoes a flicker. Boxes are widened by the prediction's
uncertainty, since an object's boxes need not overlap when frames are skipped. A track has its id
from its first frame, so that tracking never hides a new object. An object that stood still is
expected where it stood, for longer the longer it stood there. And one whose box narrowed before it
was lost, as behind a pillar, is also sought on its earlier course, because the centre of a
narrowing box slows down.

Motion is a constant-velocity Kalman filter on centre x, centre y, width and height, with time in
seconds. All noise is a fraction of the box's size, so the four numbers share one covariance.

Matching uses the upright box for every kind of model.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolo_rocm.errors import SettingError
from yolo_rocm.types import Array, Detections
from yolo_rocm.vision.boxes import iou
from yolo_rocm.vision.camera_motion import STILL, CameraMotion, Movement, Similarity, sample_of

LOW_SCORE = 0.1
"""Detections that score above this can continue a track, even if they are not reported."""
LOST_SECONDS = 3.0
"""How long a moving object may be hidden."""
BLINK_SECONDS = 0.15
"""How long an object that has only just appeared may be missed."""
STILL_SECONDS = 3.0
STILL_DISTANCE = 0.3  # In box sizes. Hiding half of a box moves its centre by 0.25.
STILLS_PER_SECOND = 30.0

_NO_ID = -1
_RECENT_SECONDS = 1.0
_REST_SECONDS = 5.0
_OUTAGE_STEPS = 3
"""A longer gap than this many of the step before, and than `LOST_SECONDS`, is an outage."""
_HIDDEN_PER_STILL_SECOND = 2.0
_MAX_HIDDEN_SECONDS = 120.0
_STRONG_MIN_IOU = 0.2
_WEAK_MIN_IOU = 0.5
_UNCONFIRMED_MIN_IOU = 0.3
_LONG_LOST_MIN_IOU = 0.3
_STOPPED_MIN_IOU = 0.3
_COURSE_MIN_IOU = 0.25
_COURSE_SECONDS = 1.0
_COURSE_MARGIN = 0.5  # Of the distance that it has gone while hidden.
_WHOLE_SIDE_SHARE = 0.85  # A box with a side below this share of its usual length is partly hidden.
# A car that flickers to a truck keeps its box. A rider and a bicycle overlap far less than this.
_OTHER_CLASS_MIN_IOU = 0.7
_OTHER_CLASS_PENALTY = 0.2
_TWO_LABELS_IOU = 0.85
"""From `_OTHER_CLASS_MIN_IOU` up to this, two boxes may continue two tracks, but start only one."""
_SWAY_MARGIN = 0.1
"""Scores jitter as a camera sways, and sooner or later lift a false box over the threshold."""
_MARGIN_DEVIATIONS = 1.5
_MAX_MARGIN = 2.0  # In box sizes.
# Standard deviations, in box sizes. Speeds are per second, and drift builds up over a second.
_DETECTION_ERROR = 0.1
_SPEED_DRIFT = 1.5
_UNKNOWN_SPEED = 4.0
_FIRST_COVARIANCE = np.diag([_DETECTION_ERROR**2, _UNKNOWN_SPEED**2])
_GROUP_SIZE = 48
"""Up to this many tracks are compared with their detections in one matrix."""

_TRACK = np.dtype(
    [
        ("id", np.int64),
        ("confirmed", bool),
        ("class_ids", np.int64, 2),  # The latest, and the one that it may have flickered from.
        ("class_seconds", np.float64),  # Since its class last changed.
        ("missed_seconds", np.float64),
        ("still_seconds", np.float64),
        ("rest", np.float64, 4),  # The four numbers, averaged since it last moved.
        ("mean", np.float64, (2, 4)),  # The four numbers, then their rates.
        ("course", np.float64, (2, 4)),  # Like the mean, but from its whole boxes, and smoother.
        ("seen_seconds", np.float64),
        ("covariance", np.float64, (2, 2)),
    ]
)


@dataclass(frozen=True, eq=False, repr=False)
class Tracked(Detections):
    open_tracks: frozenset[int] = frozenset()
    """The ids that the tracker may yet report, those of hidden objects too."""
    sway: Similarity = STILL
    """From the picture of the camera at rest to this one."""


class Tracker:
    """Gives each object in one video an id.

    >>> tracker = Tracker()
    >>> tracker.update(detector(image)).track_ids
    """

    def __init__(
        self, frames_per_second: float = STILLS_PER_SECOND, score_threshold: float | Array = 0
    ) -> None:
        """Starts with no tracks.

        Args:
            frames_per_second: The video's frame rate, for updates that give no time.
            score_threshold: Only detections that score above this start tracks. It may be an
                array, with a threshold for every class id. To track as --track does, detect down
                to 0.1, and give 0.25 here.
        """
        if not 0 < frames_per_second < np.inf:
            raise SettingError(f"frames_per_second is {frames_per_second}.", "Give more than 0.")
        if not np.all((score_threshold >= 0) & (score_threshold <= 1)):
            raise SettingError(f"score_threshold is {score_threshold}.", "Give 0 to 1.")
        self._frames_per_second = frames_per_second
        self._score_threshold = score_threshold
        self._tracks: Array = np.empty(0, _TRACK)
        self._next_id = 1
        self._is_first_update = True
        self._last_seconds: float | None = None
        self._last_step, self._clock, self._camera = np.inf, 0.0, CameraMotion()

    def update(
        self, found: Detections, time: float | None = None, image: Array | None = None
    ) -> Detections:
        """Takes each frame's detections in turn.

        Args:
            found: The detections in the next frame.
            time: Its seconds. Give them if frames are skipped, or come at a varying rate.
            image: Its BGR picture. Give it if the camera may move: tracks then move with the
                camera, and so do the regions of an `Analytics` that is given the result.

        Returns:
            The detections with `track_ids`, less the weak ones that continue no track.
        """
        self._clock = self._clock + 1 / self._frames_per_second if time is None else time
        movement = Movement()
        if image is not None:
            movement = self._camera.update(
                sample_of(image), image.shape[:2], found.boxes, self._clock
            )
        return self.follow(found, time, movement)

    # The members below are for this package's own use.

    def follow(self, found: Detections, time: float | None, movement: Movement) -> Detections:
        if movement.is_cut:
            self.forget()
        elif movement.step != STILL:
            _move(self._tracks, movement.step)
        last, self._last_seconds, elapsed = self._last_seconds, time, 1 / self._frames_per_second
        if time is not None and last is not None and time > last:
            elapsed = time - last
        margin = _SWAY_MARGIN * movement.is_shaking
        ids = self.step(found.boxes, found.scores, found.class_ids, elapsed, margin)
        fields: dict[str, Any] = vars(found) | {"track_ids": ids, "sway": movement.sway}
        fields["open_tracks"] = frozenset(self._tracks["id"].tolist())
        return Tracked(**fields)[ids >= 0]

    def forget(self) -> None:
        """Ends every track. Their ids are not used again."""
        self._tracks = self._tracks[:0]

    def step(
        self, boxes: Array, scores: Array, class_ids: Array, seconds: float, margin: float = 0
    ) -> Array:
        """The track id of each detection, from 1, or -1 for a weak one that continues no track.

        `boxes` is [N, 4] corners, and `seconds` have passed since the previous step. A new track
        needs a score that is `margin` above the threshold.
        """
        boxes = boxes.astype(np.float64).reshape(-1, 4)
        is_finite = np.isfinite(boxes).all(axis=1)
        usable = np.asarray(is_finite & (boxes[:, 2:] > boxes[:, :2]).all(axis=1))
        least = self._score_threshold
        least = least[class_ids] if isinstance(least, np.ndarray) else least
        strong = usable & (scores > least)
        better, worse, overlaps = _rivals(boxes, scores + strong, class_ids, usable)
        usable[worse[overlaps >= _TWO_LABELS_IOU]] = False
        strong &= usable

        self._advance(seconds)
        rows = self._associate(boxes, class_ids, strong, usable & ~strong)
        matched = rows >= 0
        self._tracks["missed_seconds"] += seconds
        self._continue(rows[matched], boxes[matched], class_ids[matched])
        ids = np.full(len(boxes), _NO_ID, np.int64)
        ids[matched] = self._tracks["id"][rows[matched]]

        is_recent = self._tracks["missed_seconds"] <= BLINK_SECONDS
        self._tracks = self._tracks[self._tracks["confirmed"] | is_recent]
        is_new = strong & ~matched & (scores > least + margin)
        is_new[better[matched[worse]]] = is_new[worse[usable[better]]] = False
        ids[is_new] = self._start(boxes[is_new], class_ids[is_new])
        self._is_first_update = False
        return ids

    def _advance(self, seconds: float) -> None:
        """Forgets tracks that were lost too long ago, and moves the others to the present."""
        missed, still = self._tracks["missed_seconds"], self._tracks["still_seconds"]
        extra = np.where(still >= STILL_SECONDS, _HIDDEN_PER_STILL_SECOND * still, 0)
        longest_miss = np.minimum(LOST_SECONDS + extra, _MAX_HIDDEN_SECONDS)
        # A track in view at the last update is not lost, however long ago that update was.
        tracks = self._tracks = self._tracks[(missed == 0) | (missed + seconds <= longest_miss)]
        _predict(tracks, seconds)
        if seconds > max(LOST_SECONDS, _OUTAGE_STEPS * self._last_step):
            # After an outage, match only objects that are in the same place.
            tracks["mean"][:, 0], tracks["mean"][:, 1] = tracks["rest"], 0
            tracks["covariance"] = _FIRST_COVARIANCE
        self._last_step = seconds
        is_waiting = (tracks["missed_seconds"] > 0) & (tracks["still_seconds"] >= STILL_SECONDS)
        tracks["mean"][is_waiting, 0], tracks["mean"][is_waiting, 1] = tracks["rest"][is_waiting], 0

    def _associate(self, boxes: Array, class_ids: Array, strong: Array, weak: Array) -> Array:
        """For each detection, the row of its track, or -1."""
        tracks = self._tracks
        predicted, last_seen = _corners(tracks["mean"][:, 0]), _corners(tracks["rest"])
        confirmed = tracks["confirmed"]
        in_view = tracks["missed_seconds"] == 0
        is_recent = tracks["missed_seconds"] <= _RECENT_SECONDS
        is_still = tracks["still_seconds"] >= STILL_SECONDS
        deviations = np.sqrt(tracks["covariance"][:, 0, 0])
        margin = np.minimum(_MARGIN_DEVIATIONS * deviations, _MAX_MARGIN)
        # Lost tracks and weak detections get no margin: they would match neighbouring objects.
        none = np.zeros_like(margin)
        course = tracks["course"]
        speeds = np.hypot(*(course[:, 1, :2] / course[:, 0, 2:]).T)
        drift = np.minimum(_COURSE_MARGIN * speeds * tracks["missed_seconds"], _MAX_MARGIN)
        was_occluded = ~(in_view | is_still | _is_whole(tracks["mean"][:, 0], course))
        rounds = [
            (confirmed & is_recent, predicted, strong, _STRONG_MIN_IOU, margin * in_view),
            (confirmed & ~is_recent, predicted, strong, _LONG_LOST_MIN_IOU, none),
            (confirmed & (in_view | is_still), predicted, weak, _WEAK_MIN_IOU, none),
            (~confirmed, predicted, strong, _UNCONFIRMED_MIN_IOU, margin),
            (confirmed & in_view, last_seen, strong, _STOPPED_MIN_IOU, none),  # A sudden stop.
            (was_occluded, _corners(course[:, 0]), strong, _COURSE_MIN_IOU, drift),
        ]
        track_rows = np.full(len(boxes), -1)
        waiting = np.ones(len(tracks), bool)
        for eligible, expected, offered, min_iou, margins in rounds:
            rows = np.flatnonzero(eligible & waiting)
            columns = np.flatnonzero(offered & (track_rows < 0))
            if len(rows) == 0 or len(columns) == 0:
                continue
            classes = tracks["class_ids"][rows], class_ids[columns]
            chosen_rows, chosen_columns = _match(
                expected[rows], boxes[columns], margins[rows], classes, min_iou
            )
            track_rows[columns[chosen_columns]] = rows[chosen_rows]
            waiting[rows[chosen_rows]] = False
        return track_rows

    def _continue(self, rows: Array, boxes: Array, class_ids: Array) -> None:
        tracks = self._tracks
        tracks["mean"][rows], tracks["covariance"][rows] = _correct(
            tracks["mean"][rows], tracks["covariance"][rows], boxes
        )
        now, rest = _centres_and_sizes(boxes), tracks["rest"][rows]
        missed, (latest, former) = tracks["missed_seconds"][rows], tracks["class_ids"][rows].T
        is_kept = latest == class_ids
        tracks["class_seconds"][rows] = kept = is_kept * (tracks["class_seconds"][rows] + missed)
        former = np.where(is_kept & (kept <= _RECENT_SECONDS), former, latest)
        tracks["class_ids"][rows] = np.column_stack([class_ids, former])
        stays = (np.abs(now - rest)[:, :2] <= STILL_DISTANCE * rest[:, 2:]).all(axis=1)
        weights = np.where(stays, np.minimum(missed / _REST_SECONDS, 0.5), 1)
        tracks["rest"][rows] = rest + weights[:, None] * (now - rest)
        tracks["still_seconds"][rows] = stays * (tracks["still_seconds"][rows] + missed)
        tracks["seen_seconds"][rows] += missed
        tracks["course"][rows] = _updated_courses(tracks[rows], now)
        tracks["missed_seconds"][rows] = 0
        tracks["confirmed"][rows] = True

    def _start(self, boxes: Array, class_ids: Array) -> Array:
        """Adds a track for each box, and returns their ids."""
        new: Array = np.zeros(len(boxes), _TRACK)
        new["id"], new["class_ids"] = self._next_id + np.arange(len(boxes)), class_ids[:, None]
        new["confirmed"] = self._is_first_update
        new["mean"][:, 0] = new["course"][:, 0] = new["rest"] = _centres_and_sizes(boxes)
        new["covariance"] = _FIRST_COVARIANCE
        self._tracks = np.concatenate([self._tracks, new])
        self._next_id += len(boxes)
        return new["id"]


def _rivals(boxes: Array, ranks: Array, class_ids: Array, usable: Array) -> tuple[Array, ...]:
    """The pairs in different classes that may be one object: the better, the worse, their IoU."""
    rows = np.flatnonzero(usable)
    if len(rows) == 0 or np.ptp(class_ids[rows]) == 0:
        return rows[:0], rows[:0], ranks[:0]
    # Such boxes have close left sides, so each is compared only with the next few along x.
    rows = rows[np.argsort(boxes[rows, 0])]
    lefts, widths = boxes[rows, 0], boxes[rows, 2] - boxes[rows, 0]
    each = np.arange(len(rows))
    counts = lefts.searchsorted(lefts + (1 - _OTHER_CLASS_MIN_IOU) * widths, "right") - each - 1
    first = each.repeat(counts)
    second = first + 1 + np.arange(len(first)) - (counts.cumsum() - counts).repeat(counts)
    a, b = rows[first], rows[second]
    is_near = np.abs(boxes[a, 1] - boxes[b, 1]) < boxes[a, 3] - boxes[a, 1]
    is_near &= class_ids[a] != class_ids[b]
    a, b = a[is_near], b[is_near]
    overlaps, is_better = iou(boxes[a], boxes[b]), ranks[a] >= ranks[b]
    are_rivals = overlaps >= _OTHER_CLASS_MIN_IOU
    better, worse = np.where(is_better, a, b), np.where(is_better, b, a)
    return better[are_rivals], worse[are_rivals], overlaps[are_rivals]


def _move(tracks: Array, step: Similarity) -> None:
    """Takes the tracks, in place, to where the camera's own step puts them."""
    for places in (tracks["rest"], tracks["mean"][:, 0], tracks["course"][:, 0]):
        places[:, :2], places[:, 2:] = step.points(places[:, :2]), places[:, 2:] * abs(step.turn)
    for rates in (tracks["mean"][:, 1], tracks["course"][:, 1]):
        rates[:, :2] = Similarity(step.turn).points(rates[:, :2])


def _predict(tracks: Array, seconds: float) -> None:
    """The Kalman prediction, in place. One long step gives the same as many short ones."""
    motion = np.array([[1, seconds], [0, 1]])
    drift = np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
    tracks["mean"], tracks["course"] = motion @ tracks["mean"], motion @ tracks["course"]
    tracks["covariance"] = motion @ tracks["covariance"] @ motion.T + _SPEED_DRIFT**2 * drift


def _correct(means: Array, covariances: Array, boxes: Array) -> tuple[Array, Array]:
    """The Kalman update of each row with its box."""
    gains = covariances[:, :, :1] / (covariances[:, :1, :1] + _DETECTION_ERROR**2)
    corrected = means + gains * (_centres_and_sizes(boxes)[:, None] - means[:, :1])
    # The size gets no rate: the box of an object that is being occluded would shrink to nothing.
    corrected[:, 1, 2:] = 0
    return corrected, covariances - gains * covariances[:, :1]


def _is_whole(centres_and_sizes: Array, courses: Array) -> Array:
    return np.asarray(
        (centres_and_sizes[:, 2:] >= _WHOLE_SIDE_SHARE * courses[:, 0, 2:]).all(axis=1)
    )


def _updated_courses(tracks: Array, seen: Array) -> Array:
    """The courses of tracks that were just seen. A partly hidden box changes only the size."""
    course, mean = tracks["course"], tracks["mean"]
    span = np.minimum(tracks["seen_seconds"], _COURSE_SECONDS)
    weights = np.minimum(tracks["missed_seconds"] / span, 1)[:, None]
    is_whole = _is_whole(seen, course)
    course[:, 0, 2:] += weights * (seen - course[:, 0])[:, 2:]
    course[is_whole, 0, :2] = mean[is_whole, 0, :2]
    course[is_whole, 1] += (weights * (mean - course)[:, 1])[is_whole]
    return course


def _centres_and_sizes(boxes: Array) -> Array:
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])


def _corners(centres_and_sizes: Array) -> Array:
    centres, half_sizes = centres_and_sizes[:, :2], centres_and_sizes[:, 2:] / 2
    return np.hstack([centres - half_sizes, centres + half_sizes])


def _match(
    predicted: Array, detected: Array, margins: Array, classes: tuple[Array, Array], minimum: float
) -> tuple[Array, Array]:
    """The rows and columns of the best one-to-one pairing, with no pair below `minimum`."""
    if len(predicted) <= _GROUP_SIZE:
        same_class = (classes[0][..., None] == classes[1]).any(axis=1)
        return _assign(_similarity(predicted, detected, margins, same_class), minimum)
    pairs = []
    widened = _widened(predicted, margins.max()), _widened(detected, margins.max())
    for rows, columns in _neighbours(*widened, np.arange(len(predicted)), np.arange(len(detected))):
        same_class = (classes[0][rows, :, None] == classes[1][columns]).any(axis=1)
        similarity = _similarity(predicted[rows], detected[columns], margins[rows], same_class)
        i, j = np.nonzero(similarity >= minimum)
        pairs.append((rows[i], columns[j], similarity[i, j]))
    rows, columns, similarities = map(np.concatenate, zip(*pairs, strict=True))
    return _assign_sparse(rows, columns, similarities - minimum)


def _widened(boxes: Array, margin: float) -> Array:
    growth = margin * (boxes[:, 2:] - boxes[:, :2])
    return np.hstack([boxes[:, :2] - growth, boxes[:, 2:] + growth])


def _neighbours(
    first: Array, second: Array, rows: Array, columns: Array
) -> Iterator[tuple[Array, Array]]:
    """Splits `rows` as a k-d tree does. Each group comes with the columns that may overlap it."""
    own, other = first[rows], second[columns]
    low, high = own[:, :2].min(axis=0), own[:, 2:].max(axis=0)
    columns = columns[((other[:, 2:] > low) & (other[:, :2] < high)).all(axis=1)]
    if len(rows) <= _GROUP_SIZE:
        yield rows, columns
        return
    centres = own[:, :2] + own[:, 2:]
    order = np.argsort(centres[:, np.ptp(centres, axis=0).argmax()])
    for half in np.array_split(rows[order], 2):
        yield from _neighbours(first, second, half, columns)


def _similarity(predicted: Array, detected: Array, margins: Array, same_class: Array) -> Array:
    """How well each track fits each detection, from 0 to 1."""
    widened = _iou(predicted, detected, margins)
    if same_class.all():
        return widened
    exact = _iou(predicted, detected, np.zeros_like(margins))
    across_classes = np.where(exact >= _OTHER_CLASS_MIN_IOU, exact - _OTHER_CLASS_PENALTY, 0)
    return np.where(same_class, widened, across_classes)


def _iou(predicted: Array, detected: Array, margins: Array) -> Array:
    """The IoU of every pair, after both boxes grow on each side by the row's margin, in sizes."""
    first, second = predicted[:, None], detected[None]
    growth = margins[:, None, None]
    first_size, second_size = first[..., 2:] - first[..., :2], second[..., 2:] - second[..., :2]
    low = np.maximum(first[..., :2] - growth * first_size, second[..., :2] - growth * second_size)
    high = np.minimum(first[..., 2:] + growth * first_size, second[..., 2:] + growth * second_size)
    shared = np.maximum(high - low, 0).prod(axis=2)
    areas = (first_size.prod(axis=2) + second_size.prod(axis=2)) * (1 + 2 * margins[:, None]) ** 2
    iou: Array = shared / (areas - shared)
    return iou


def _assign(similarity: Array, minimum: float) -> tuple[Array, Array]:
    import lap  # Only tracking needs it, so start-up does not pay for it.

    _, columns, _ = lap.lapjv(1 - similarity, extend_cost=True, cost_limit=1 - minimum)
    rows = np.flatnonzero(columns >= 0)
    return rows, columns[rows]


def _assign_sparse(rows: Array, columns: Array, gains: Array) -> tuple[Array, Array]:
    """The one-to-one pairs, among those given, whose gains have the largest sum."""
    import lap

    if len(rows) == 0:
        return rows, columns
    # lapmod pairs everything in a square matrix. So each row and column gets a spare partner, and
    # the spare partners of a chosen pair take each other.
    height, width = rows.max() + 1, columns.max() + 1
    each_row, each_column, size = np.arange(height), np.arange(width), height + width
    i = np.concatenate([rows, each_row, height + each_column, height + columns])
    j = np.concatenate([columns, width + each_row, each_column, width + rows])
    costs = np.concatenate([1 - gains, np.ones(len(i) - len(gains))])
    order = np.lexsort((j, i))
    starts = np.searchsorted(i[order], np.arange(size + 1))
    chosen, _ = lap.lapmod(size, costs[order], starts, j[order], return_cost=False)
    paired = np.flatnonzero(chosen[:height] < width)
    return paired, chosen[paired]
