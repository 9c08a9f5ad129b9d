import threading
from types import SimpleNamespace

from yolo_rocm.inputs.pictures import Decoded, Geometry, Picture
from yolo_rocm.watch.scheduler import Scheduler


def waiting_after(*offers):
    """Each is its seconds, and "live", "late" or "still"."""
    scheduler = SimpleNamespace(_changed=threading.Condition(), _waiting={})
    for seconds, kind in offers:
        arrival = None if kind == "live" else 1.0
        frame = Decoded(None, Geometry((2, 2)), seconds, is_still=kind == "still", arrival=arrival)
        Scheduler.offer(scheduler, "door", Picture(frame, 0, seconds, 25, 64, None, None))
    return [(one.seconds, one.decoded.is_still) for one in scheduler._waiting["door"]]


def test_a_catch_up_is_kept_for_a_while_and_other_pictures_are_replaced():
    offers = (0, "still"), (1, "late"), (1.5, "late"), (2, "live"), (2.2, "live")
    assert waiting_after(*offers) == [(1, False), (1.5, False), (2.2, False)]
    assert waiting_after(*offers, (2.8, "live")) == [(1.5, False), (2.8, False)]


def test_a_still_picture_is_compared_if_the_last_movement_was_never_seen():
    assert waiting_after((0, "still"), (1, "still")) == [(1, True)]
    assert waiting_after((0, "live"), (1, "still"), (2, "still")) == [(2, False)]
