"""A constant-velocity Kalman filter over many boxes at once.

A box is its centre x, centre y, width and height, and time is in seconds. All noise is a fraction
of the box's own size, so the four numbers of a box have the same gain and share one covariance.

`means` is [N, 2, 4]: the four numbers, then their rates. `covariances` is [N, 2, 2].
"""

import numpy as np

from yolo_rocm.types import Array

# Standard deviations, in box sizes. Speeds are per second, and drift builds up over a second.
_DETECTION_ERROR = 0.1
_SPEED_DRIFT = 1.5
_UNKNOWN_SPEED = 4.0


def start(boxes: Array) -> tuple[Array, Array]:
    """The means and covariances of corner boxes that were seen once."""
    means = np.zeros((len(boxes), 2, 4))
    means[:, 0] = _from_corners(boxes)
    covariance = np.diag([_DETECTION_ERROR**2, _UNKNOWN_SPEED**2])
    return means, np.tile(covariance, (len(boxes), 1, 1))


def predict(means: Array, covariances: Array, seconds: float) -> tuple[Array, Array]:
    """The state `seconds` later. One long step gives the same as many short ones."""
    motion = np.array([[1, seconds], [0, 1]])
    noise = _SPEED_DRIFT**2 * np.array(
        [[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]]
    )
    return motion @ means, motion @ covariances @ motion.T + noise


def correct(means: Array, covariances: Array, boxes: Array) -> tuple[Array, Array]:
    """The state after each row has seen its corner box."""
    gains = covariances[:, :, :1] / (covariances[:, :1, :1] + _DETECTION_ERROR**2)
    surprises = _from_corners(boxes)[:, None] - means[:, :1]
    corrected = means + gains * surprises
    # A box shrinks as its object goes behind something. Carried on, that would erase it.
    corrected[:, 1, 2:] = 0
    return corrected, covariances - gains * covariances[:, :1]


def corners(means: Array) -> Array:
    """Left, top, right and bottom."""
    centres, half_sizes = means[:, 0, :2], means[:, 0, 2:] / 2
    return np.hstack([centres - half_sizes, centres + half_sizes])


def errors(covariances: Array) -> Array:
    """How far each box may be from its mean: a standard deviation, in box sizes."""
    deviations: Array = np.sqrt(covariances[:, 0, 0])
    return deviations


def _from_corners(boxes: Array) -> Array:
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
