"""Measures how a camera moves, from the background between the detections.

Corners of a key frame are found again in each frame by pyramidal Lucas-Kanade, and RANSAC fits a
shift, turn and zoom to them. Measuring from a key frame keeps errors from adding up.
"""

import math
from typing import NamedTuple, Self

import cv2
import numpy as np

from yolo_rocm.types import Array, Size

SAMPLED_SIDE = 320
_CELL = 12
"""Each cell of the sample gives at most one corner, so that no one thing has many votes."""
_LEAST_CORNER = 4e-4
_LEAST_POINTS = 10
_PATCH = np.mgrid[-2:3:2, -2:3:2].reshape(2, 1, -1)
_SAME_LEVELS, _SAME_SHARE = 2, 0.04
"""A patch is unchanged within so many grey levels, and this share of its contrast."""
_TEXT_WHITE, _TEXT_CONTRAST, _TEXT_MARGINS = 225, 110, np.array([0.25, 0.15])
_STILL_PIXELS = 0.3
_STILL_ROWS, _STILL_IN_ROW = 4, 2
_AGREEING_SHARE, _WORN_SHARE = 0.5, 0.3
_FIT_PIXELS = 1.0
_WINDOW, _LEVELS, _MOST_ERROR = (11, 11), 3, 20
_KEY_SECONDS = 2.0
_LOST_SECONDS = 0.5
_CUT_LEVELS, _CUT_DEVIATIONS, _CUT_SHARE = (4, 16), 0.3, 0.5

_SWAY_SHARE = 0.25
_DRIFT_SHARE, _DRIFT_SECONDS = 0.08, 1.0
"""In picture sizes. A camera pans if it goes further than the first, or one way past the second."""
_SHAKE_SHARE = 0.006
_PAN_END_SECONDS = 0.3
_REST_SECONDS = 10.0


class Similarity(NamedTuple):
    """A shift, turn and zoom: with points as complex numbers, z becomes `turn` * z + `shift`."""

    turn: complex = 1
    shift: complex = 0

    def then(self, other: Self) -> "Similarity":
        return Similarity(other.turn * self.turn, other.turn * self.shift + other.shift)

    def inverse(self) -> "Similarity":
        return Similarity(1 / self.turn, -self.shift / self.turn)

    def points(self, points: Array) -> Array:
        """[..., 2]"""
        if self == STILL:
            return points
        moved = (points[..., 0] + 1j * points[..., 1]) * self.turn + self.shift
        return np.stack([moved.real, moved.imag], axis=-1)

    def boxes(self, boxes: Array) -> Array:
        """They stay upright."""
        if self == STILL:
            return boxes
        centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        centres, halves = self.points(centres), sizes * abs(self.turn) / 2
        return np.hstack([centres - halves, centres + halves])


STILL = Similarity()


class Movement(NamedTuple):
    step: Similarity = STILL
    """From the previous picture to this one."""
    sway: Similarity = STILL
    """From the picture at rest to this one. In a pan, this one counts as at rest."""
    is_shaking: bool = False
    """It sways quickly."""
    is_cut: bool = False
    """This picture shows another scene than the previous one."""


def sample_of(image: Array) -> Array:
    scale = min(1, SAMPLED_SIDE / max(image.shape[:2]))
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    small = cv2.resize(image, size, interpolation=cv2.INTER_NEAREST)
    return small if small.ndim == 2 else cv2.cvtColor(small[..., :3], cv2.COLOR_BGR2GRAY)


class CameraMotion:
    def __init__(self, may_cut: bool = False) -> None:
        """With `may_cut`, as in a folder of photos, each picture may show another scene."""
        self._may_cut = may_cut
        self._size: Size | None = None
        self._key: _KeyFrame
        self._sway, self._seen_at = _Sway(), 0.0
        self._last: Array = np.empty(0)

    def update(self, sample: Array, size: Size, boxes: Array, time: float) -> Movement:
        """`sample` is a grey copy of a picture of `size`, with sides up to `SAMPLED_SIDE`."""
        to_sample = Similarity(sample.shape[1] / size[1])
        boxes, last, self._last = to_sample.boxes(boxes), self._last, sample
        is_new = size != self._size or sample.shape != last.shape
        step = None if is_new else self._key.follow(sample, boxes)
        if is_new or (step is None and self._may_cut and _differ(last, sample)):
            is_cut = self._may_cut and self._size is not None
            self._size, self._sway, self._seen_at = size, _Sway(), time
            self._key = _KeyFrame(sample, boxes, time)
            return Movement(is_cut=is_cut)
        self._seen_at = self._seen_at if step is None else time
        is_old = time - self._key.time > _KEY_SECONDS and self._key.pose == STILL
        if is_old or self._key.is_worn or time - self._seen_at > _LOST_SECONDS:
            self._key, self._seen_at = _KeyFrame(sample, boxes, time), time
        step = Similarity(step.turn, step.shift / to_sample.turn) if step else STILL
        sway = self._sway.after(step, size, time)
        return Movement(step, sway, time - self._sway.shaken_at < _PAN_END_SECONDS)

    def repeat(self) -> Movement:
        """For a frame that shows no change."""
        return Movement(sway=self._sway.pose)


class _KeyFrame:
    def __init__(self, sample: Array, boxes: Array, time: float) -> None:
        self.time, self.pose, self.is_worn = time, STILL, False
        self._smooth = _smoothed(sample)
        corners = _corners(self._smooth)
        self._corners = corners[_are_outside(corners, boxes) & ~_may_be_text(corners, sample)]
        self._remember(sample)

    def follow(self, sample: Array, boxes: Array) -> Similarity | None:
        """The step since the last frame that it could follow, or None if it cannot."""
        if len(self._corners) < _LEAST_POINTS:
            return None
        changes = cv2.absdiff(sample.take(self._patches), self._values).sum(axis=1)
        if _is_background(self._corners, changes <= self._noise):
            return STILL
        smooth = _smoothed(sample)  # Lucas-Kanade would take a change of exposure for motion.
        gain = np.median((self._smooth[::4, ::4] + 1.0) / (smooth[::4, ::4] + 1.0))
        smooth = cv2.convertScaleAbs(smooth, alpha=float(gain))
        # Without the pyramid, in whose coarse levels traffic drags the background along.
        pose = self._at_rest(*self._find(smooth, boxes, self.pose, 0))
        if (pose := pose or self._fit(smooth, boxes, self.pose)) is None:  # It may have gone far.
            (x, y), _ = cv2.phaseCorrelate(self._smooth.astype("f"), smooth.astype("f"))
            pose = self._fit(smooth, boxes, Similarity(1, complex(x, y)))
        if pose is None:
            return None
        step = STILL if pose == self.pose else self.pose.inverse().then(pose)
        self.pose = pose
        self._remember(sample)
        return step

    def _find(
        self, smooth: Array, boxes: Array, guess: Similarity, levels: int
    ) -> tuple[Array, Array]:
        """The corners that are found again in the background, and where."""
        corners, picture = self._corners, np.array([[0, 0, *smooth.shape[::-1]]])
        expected = guess.points(corners).astype("f")
        found, is_found, errors = cv2.calcOpticalFlowPyrLK(
            *(self._smooth, smooth, corners, expected),
            winSize=_WINDOW,
            maxLevel=levels,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        is_usable = _are_outside(found, boxes) & ~_are_outside(found, picture)
        is_good = is_usable & (is_found.ravel() > 0) & (errors.ravel() < _MOST_ERROR)
        return corners[is_good], found[is_good]

    def _at_rest(self, before: Array, now: Array) -> Similarity | None:
        for pose in (STILL, self.pose) if len(now) >= _LEAST_POINTS else ():
            if _is_background(before, np.hypot(*(pose.points(before) - now).T) < _STILL_PIXELS):
                return pose
        return None

    def _fit(self, smooth: Array, boxes: Array, guess: Similarity) -> Similarity | None:
        before, now = self._find(smooth, boxes, guess, _LEVELS)
        if (pose := self._at_rest(before, now)) or len(now) < _LEAST_POINTS:
            return pose
        fit, agree = cv2.estimateAffinePartial2D(before, now, ransacReprojThreshold=_FIT_PIXELS)
        if fit is None or agree.sum() < max(_LEAST_POINTS, _AGREEING_SHARE * len(now)):
            return None
        self.is_worn = agree.sum() < _WORN_SHARE * len(self._corners)
        pose = Similarity(complex(*fit[:, 0]), complex(*fit[:, 2]))
        return STILL if np.abs(pose.points(before) - before).max() < _FIT_PIXELS else pose

    def _remember(self, sample: Array) -> None:
        """The pixels around each corner, which show at little cost that nothing has moved."""
        self._patches = _patches(self.pose.points(self._corners), sample)
        self._values = sample.take(self._patches)
        self._noise = _PATCH.shape[2] * (_SAME_LEVELS + _SAME_SHARE * np.ptp(self._values, axis=1))


class _Sway:
    """Where the camera points, from where it rests. After a pan it rests where it stopped."""

    def __init__(self) -> None:
        self.pose, self.shaken_at = STILL, -math.inf
        self._pan: complex | None = None
        self._distance = 0.0
        self._turned_at = self._moved_at = self._panned_at = math.inf

    def after(self, step: Similarity, size: Size, time: float) -> Similarity:
        self._moved_at = min(self._moved_at, time) if step == STILL else time
        if self._pan is not None:
            if (_farthest(step, size) / self._pan).real > 0:
                self._panned_at = time
            self._pan = self._pan if time - self._panned_at < _PAN_END_SECONDS else None
            self._turned_at = time
        elif step != STILL:
            self.pose = self.pose.then(step)
            self.shaken_at = time if abs(_farthest(step, size)) > _SHAKE_SHARE else self.shaken_at
            away, before = _farthest(self.pose, size), self._distance
            self._distance = distance = abs(away)
            self._turned_at = min(self._turned_at, time) if distance > before else time
            drifts = distance > _DRIFT_SHARE and time - self._turned_at > _DRIFT_SECONDS
            if drifts or distance > _SWAY_SHARE:
                self.pose, self._distance, self._pan, self._panned_at = STILL, 0, away, time
        elif time - self._moved_at > _REST_SECONDS:
            self.pose, self._distance, self._turned_at = STILL, 0, math.inf
        elif time - self._moved_at > _PAN_END_SECONDS:
            self._turned_at = math.inf
        return self.pose


def _farthest(movement: Similarity, size: Size) -> complex:
    """How the picture's corner that moves most does so, in long sides."""
    corners = (complex(x, y) for x in (0, size[1]) for y in (0, size[0]))
    return max((z * (movement.turn - 1) + movement.shift for z in corners), key=abs) / max(size)


def _smoothed(sample: Array) -> Array:
    return cv2.GaussianBlur(sample, (3, 3), 0)


def _corners(smooth: Array) -> Array:
    """[N, 2]: the strongest of each cell, if it is a corner at all."""
    rows, columns = (side // _CELL for side in smooth.shape)
    strengths = cv2.cornerMinEigenVal(smooth, 3)[: rows * _CELL, : columns * _CELL]
    cells = strengths.reshape(rows, _CELL, columns, _CELL).swapaxes(1, 2).reshape(-1, _CELL**2)
    chosen = np.flatnonzero(cells.max(axis=1) > _LEAST_CORNER)
    (row, column), (y, x) = divmod(chosen, columns or 1), divmod(cells[chosen].argmax(1), _CELL)
    return np.column_stack([column * _CELL + x, row * _CELL + y]).astype("f")


def _may_be_text(corners: Array, sample: Array) -> Array:
    """A burnt-in clock or a drone's readings are stark, lie near an edge, and never move."""
    patches = sample.take(_patches(corners, sample))
    is_stark = (patches.max(axis=1) > _TEXT_WHITE) | (np.ptp(patches, axis=1) > _TEXT_CONTRAST)
    is_inner = (np.abs(corners / sample.shape[::-1] - 0.5) < 0.5 - _TEXT_MARGINS).all(axis=1)
    return np.asarray(is_stark & ~is_inner)


def _patches(points: Array, sample: Array) -> Array:
    """[N, 9]: the flat indices of pixels around each point."""
    places = points.round().astype(int).T[::-1, :, None] + _PATCH
    return np.asarray(np.ravel_multi_index(tuple(places), sample.shape, mode="clip"))


def _is_background(corners: Array, is_still: Array) -> bool:
    """Whether so many have not moved that the rest must be traffic, and the camera still.

    They must be spread over the picture's height, which a line of text is not.
    """
    if np.count_nonzero(is_still) > _AGREEING_SHARE * len(corners):
        return True
    in_rows = np.bincount(corners[is_still, 1].astype(int) // _CELL)
    return bool(np.count_nonzero(in_rows >= _STILL_IN_ROW) >= _STILL_ROWS)


def _are_outside(points: Array, boxes: Array) -> Array:
    is_inside = (points[:, None] >= boxes[:, :2]) & (points[:, None] <= boxes[:, 2:])
    return np.asarray(~np.any(is_inside.all(axis=2), axis=1))


def _differ(a: Array, b: Array) -> bool:
    levels = np.clip(_CUT_DEVIATIONS * max(a.std(), b.std()), *_CUT_LEVELS)  # Fewer in the dark.
    return bool((cv2.absdiff(_smoothed(a), _smoothed(b)) > levels).mean() > _CUT_SHARE)
