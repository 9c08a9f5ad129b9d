"""Follows objects from frame to frame with ByteTrack (Zhang et al. 2022, arXiv:2110.06864).

Three things differ from the paper. A match across classes needs a close fit. Boxes are widened by
the doubt in the prediction, since those of one object need not overlap when frames are skipped.
And a track has its id from its first frame, so that tracking never hides a confident detection.
"""

from dataclasses import replace

import numpy as np

from yolo_rocm.types import Array, Detections
from yolo_rocm.vision import kalman

LOW_SCORE = 0.1
"""Detections that score above this are worth giving to the tracker, even if nobody sees them."""

_NO_ID = -1
_LOST_SECONDS = 1.0
_STRONG_MIN_IOU = 0.2
_WEAK_MIN_IOU = 0.5
_UNCONFIRMED_MIN_IOU = 0.3
# A car that flickers to a truck keeps its box. A rider and a bicycle overlap far less than this.
_OTHER_CLASS_MIN_IOU = 0.7
_OTHER_CLASS_PENALTY = 0.2
_MARGIN_DEVIATIONS = 1.5
_MAX_MARGIN = 2.0  # In box sizes.

_TRACK = np.dtype(
    [
        ("id", np.int64),
        ("confirmed", bool),
        ("class_id", np.int64),
        ("missed_frames", np.int64),
        ("mean", np.float64, (2, 4)),
        ("covariance", np.float64, (2, 2)),
    ]
)


class Tracker:
    """Gives each object in one video an id.

    Detections that score above `score_threshold` may start tracks; the rest only continue them.
    """

    def __init__(self, frames_per_second: float, score_threshold: float) -> None:
        if not 0 < frames_per_second < np.inf:
            raise ValueError(f"frames_per_second must be positive, not {frames_per_second}")
        self._frames_per_second = frames_per_second
        self._score_threshold = score_threshold
        self._tracks: Array = np.empty(0, _TRACK)
        self._next_id = 1
        self._is_first_update = True
        self._last_seconds: float | None = None

    def follow(self, found: Detections, seconds: float | None) -> Detections:
        """The next frame's detections with their ids, less the weak ones that continue no track."""
        # By the clock, which also counts skipped frames, outages and a variable rate.
        last, self._last_seconds, elapsed_frames = self._last_seconds, seconds, 1
        if seconds is not None and last is not None:
            elapsed_frames = max(1, round((seconds - last) * self._frames_per_second))
        ids = self.update(found.boxes, found.scores, found.class_ids, elapsed_frames)
        return replace(found, track_ids=ids)[ids >= 0]

    def update(
        self, boxes: Array, scores: Array, class_ids: Array, elapsed_frames: int = 1
    ) -> Array:
        """The track id of each detection, from 1, or -1 for a weak one that continues no track.

        `boxes` is [N, 4] corners, and `elapsed_frames` counts from the previous update.
        """
        if elapsed_frames < 1:
            raise ValueError(f"elapsed_frames must be at least 1, not {elapsed_frames}")
        boxes = boxes.astype(np.float64).reshape(-1, 4)
        usable = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        strong = usable & (scores > self._score_threshold)

        self._advance(elapsed_frames)
        rows = self._associate(boxes, class_ids, strong, usable & ~strong)
        matched = rows >= 0
        self._tracks["missed_frames"] += elapsed_frames
        self._continue(rows[matched], boxes[matched], class_ids[matched])
        ids = np.full(len(boxes), _NO_ID, np.int64)
        ids[matched] = self._tracks["id"][rows[matched]]

        # Those still unconfirmed have failed to show up a second time.
        self._tracks = self._tracks[self._tracks["confirmed"]]
        born = strong & ~matched
        ids[born] = self._take_ids(int(born.sum()))
        self._start(ids[born], boxes[born], class_ids[born])
        self._is_first_update = False
        return ids

    def _advance(self, elapsed_frames: int) -> None:
        """Forgets tracks that were lost too long ago, and moves the others to the present."""
        missed = self._tracks["missed_frames"]
        # A track in view at the last update is not lost, however long ago that update was.
        patience = _LOST_SECONDS * self._frames_per_second
        tracks = self._tracks = self._tracks[(missed == 0) | (missed + elapsed_frames <= patience)]
        tracks["mean"], tracks["covariance"] = kalman.predict(
            tracks["mean"], tracks["covariance"], elapsed_frames / self._frames_per_second
        )

    def _associate(self, boxes: Array, class_ids: Array, strong: Array, weak: Array) -> Array:
        """For each detection, the row of its track, or -1."""
        tracks = self._tracks
        predicted = kalman.corners(tracks["mean"])
        confirmed = tracks["confirmed"]
        in_view = tracks["missed_frames"] == 0
        doubt = np.minimum(_MARGIN_DEVIATIONS * kalman.errors(tracks["covariance"]), _MAX_MARGIN)
        # Lost tracks and weak detections get no margin: they would latch on to the neighbours.
        rounds = [
            (confirmed, strong, _STRONG_MIN_IOU, doubt * in_view),
            (confirmed & in_view, weak, _WEAK_MIN_IOU, np.zeros_like(doubt)),
            (~confirmed, strong, _UNCONFIRMED_MIN_IOU, doubt),
        ]
        track_rows = np.full(len(boxes), -1)
        waiting = np.ones(len(tracks), bool)
        for eligible, offered, min_iou, margins in rounds:
            rows = np.flatnonzero(eligible & waiting)
            columns = np.flatnonzero(offered & (track_rows < 0))
            if len(rows) == 0 or len(columns) == 0:
                continue
            same_class = tracks["class_id"][rows, None] == class_ids[columns]
            similarity = _similarity(predicted[rows], boxes[columns], margins[rows], same_class)
            chosen_rows, chosen_columns = _assign(similarity, min_iou)
            track_rows[columns[chosen_columns]] = rows[chosen_rows]
            waiting[rows[chosen_rows]] = False
        return track_rows

    def _continue(self, rows: Array, boxes: Array, class_ids: Array) -> None:
        tracks = self._tracks
        tracks["mean"][rows], tracks["covariance"][rows] = kalman.correct(
            tracks["mean"][rows], tracks["covariance"][rows], boxes
        )
        tracks["class_id"][rows] = class_ids
        tracks["missed_frames"][rows] = 0
        tracks["confirmed"][rows] = True

    def _start(self, ids: Array, boxes: Array, class_ids: Array) -> None:
        born = np.zeros(len(boxes), _TRACK)
        born["id"], born["class_id"] = ids, class_ids
        born["confirmed"] = self._is_first_update
        born["mean"], born["covariance"] = kalman.start(boxes)
        self._tracks = np.concatenate([self._tracks, born])

    def _take_ids(self, count: int) -> Array:
        self._next_id += count
        return np.arange(self._next_id - count, self._next_id)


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
    """The rows and columns of the best one-to-one pairing, with no pair below `minimum`."""
    import lap  # Only tracking needs it, so start-up does not pay for it.

    _, columns, _ = lap.lapjv(1 - similarity, extend_cost=True, cost_limit=1 - minimum)
    rows = np.flatnonzero(columns >= 0)
    return rows, columns[rows]
