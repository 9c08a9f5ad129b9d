"""The watchdog's own rules. tests/amd has real hangs."""

import threading
import time

import numpy as np
import pytest

from tests.support.cli import wait_until
from yolo_rocm.engines.watchdog import WatchedSession, has_unfinished_calls
from yolo_rocm.errors import DeviceError, SettingError


class Waiting:
    """A session whose runs wait for `may_finish`."""

    def __init__(self):
        self.input = np.zeros((1, 3))
        self.may_finish = threading.Event()
        self.may_finish.set()
        self.is_closed = False

    def run(self):
        self.may_finish.wait()
        return [self.input + 1]

    def close(self):
        self.is_closed = True


@pytest.fixture
def inner(monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_GPU_TIMEOUT", "1")
    session = Waiting()
    yield session
    session.may_finish.set()
    wait_until(lambda: not has_unfinished_calls())


def test_a_hung_session_is_left_open(inner):
    session = WatchedSession(lambda: inner)
    inner.may_finish.clear()
    with pytest.raises(DeviceError, match="no answer in 1 s"):
        session.run()
    session.close()
    assert not inner.is_closed


def test_time_in_a_queue_does_not_count(inner):
    session = WatchedSession(lambda: inner, is_queued=lambda: True)
    inner.may_finish.clear()
    threading.Timer(1.5, inner.may_finish.set).start()
    assert session.run()[0].tolist() == [[1, 1, 1]]


def test_a_program_that_was_slow_from_the_start_gets_longer(inner):
    inner.input = np.zeros((8, 3))
    inner.run = lambda: time.sleep(1.3) or ["done"]
    assert WatchedSession(lambda: inner).run() == ["done"]


def test_a_dropped_session_ends_its_thread(inner):
    before = set(threading.enumerate())
    session = WatchedSession(lambda: inner)
    (thread,) = set(threading.enumerate()) - before
    del session
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.parametrize("text", ["0", "soon", "nan"])
def test_a_bad_limit_is_refused(text, monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_GPU_TIMEOUT", text)
    with pytest.raises(SettingError, match="Give 1 to 86400 seconds"):
        WatchedSession(Waiting)
