import numpy as np
import pytest

from yolo_rocm.checks import tuning
from yolo_rocm.checks.race import ROUNDS, Race, in_turns
from yolo_rocm.checks.tuning import Candidate
from yolo_rocm.settings.tuning import Tuning

DEFAULT = Tuning("fp16")


def by(*ratios):
    return Race([100 * ratio for ratio in np.resize(ratios, ROUNDS)], [100] * ROUNDS)


@pytest.mark.parametrize(
    ("race", "is_won"),
    [
        (by(1.05), True),
        (by(1.02), False),
        (by(0.5, *[1.2] * 8), True),
        (by(0.99, 0.99, *[1.5] * 7), False),
    ],
)
def test_a_win_is_clear_in_all_rounds_but_one(race, is_won):
    assert race.is_won == is_won


@pytest.mark.parametrize("noise", [0.01, 0.1, 0.5])
def test_equals_seldom_win_by_noise(noise):
    rates = np.random.default_rng(0).lognormal(0, noise, (2000, 2, ROUNDS)).tolist()
    assert np.mean([Race(*pair).is_won for pair in rates]) < 0.02


@pytest.mark.parametrize("drift", [0.9, 1.1])
def test_a_gpu_that_throttles_or_warms_up_favours_neither(drift):
    rates = (drift**n for n in range(100))
    assert not in_turns(lambda _: next(rates), lambda _: next(rates), 0).is_won


@pytest.mark.parametrize(
    ("change", "bulk", "alone", "outcome"),
    [
        (("mlir", "off"), by(1.2), by(1), "faster"),
        (("mlir", "off"), by(1.01), None, "no faster"),
        (("mlir", "off"), by(1.2), by(0.9), "slower alone"),
        (("mlir", "off"), by(1.2), Candidate(DEFAULT, "wrong"), "wrong"),
        (("hip_graph", False), by(1.2), by(0.5), "slower alone"),
        (("batch", 16), by(1.2), None, "faster"),
    ],
)
def test_a_winner_must_not_harm_single_images(change, bulk, alone, outcome):
    best = Tuning("fp16", sessions=3)
    races = {(best, True): bulk, (DEFAULT, False): alone}
    judged = tuning._judge(change, best, DEFAULT, lambda _, *rival: races[rival])
    assert judged.outcome == outcome
