"""Turns a GPU that hangs into an error.

A call into the driver cannot be interrupted, so it is made on another thread, which is abandoned
when its time is up.
"""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from yolo_rocm.engines.session import Session, hip_graph_of
from yolo_rocm.errors import DeviceError, SettingError
from yolo_rocm.system.signals import exit_within
from yolo_rocm.types import Array

Value = TypeVar("Value")
_Call = tuple[Callable[[], Any], Future[Any]]

OPENING_PATIENCE = 10
"""Starting a device or loading a program may take this many times as long as a run."""
_DEFAULT_SECONDS = 60
_MAX_SECONDS = 86400
_SLOW_RUN_FACTOR = 5
"""A program that is slow, but has answered, may take this many times its first run."""
_TICK_SECONDS = 0.25
_EXIT_SECONDS = 5

_unfinished: set[Future[Any]] = set()
_hung: weakref.WeakSet[Future[Any]] = weakref.WeakSet()


class WatchedSession:
    """Opens a session and runs it once. From then on, a run that hangs raises DeviceError.

    Time does not count while `is_queued`, that is, while runs wait for another session to open.
    """

    def __init__(
        self, open_session: Callable[[], Session], is_queued: Callable[[], bool] = lambda: False
    ) -> None:
        self._is_queued = is_queued
        seconds = hang_seconds()
        self._thread = _DeviceThread()
        self._opening_seconds = OPENING_PATIENCE * seconds
        self._session = self._thread.call(open_session, self._opening_seconds)
        self.input, self.hip_graph = self._session.input, hip_graph_of(self._session)
        # The libraries load their kernels in the first run, and a large batch may just be slow.
        self._seconds = seconds * min(len(self.input), OPENING_PATIENCE)
        start = time.monotonic()
        try:
            self.run()
        except DeviceError:
            self.close()
            raise
        self._seconds = max(seconds, _SLOW_RUN_FACTOR * (time.monotonic() - start))

    def run(self) -> list[Array]:
        return self._thread.call(self._session.run, self._seconds, self._is_queued)

    def close(self) -> None:
        # Freeing memory waits for the whole GPU, so during a hang it would hang too.
        if not _is_hung():
            seconds = self._opening_seconds if self._is_queued() else self._seconds
            self._thread.call(self._session.close, seconds)


def start_with_timeout(start_device: Callable[[], Value]) -> Value:
    return _DeviceThread().call(start_device, OPENING_PATIENCE * hang_seconds())


def hang_seconds() -> float:
    text = os.environ.get("YOLO_ROCM_GPU_TIMEOUT") or str(_DEFAULT_SECONDS)
    with suppress(ValueError):
        if 1 <= float(text) <= _MAX_SECONDS:
            return float(text)
    raise SettingError(f'YOLO_ROCM_GPU_TIMEOUT is "{text}".', f"Give 1 to {_MAX_SECONDS} seconds.")


def no_answer(seconds: float) -> DeviceError:
    return DeviceError(
        f"The GPU gave no answer in {seconds:.0f} s.",
        "Check `dmesg`, or raise YOLO_ROCM_GPU_TIMEOUT if it is only slow.",
    )


def has_unfinished_calls() -> bool:
    """If so, the GPU libraries' own clean-up at exit may hang too."""
    return bool(_unfinished)


class _DeviceThread:
    """Makes calls in order. The thread ends when this object is dropped."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._overdue: tuple[Future[Any], float] | None = None
        # Not a ThreadPoolExecutor, whose threads Python waits for at exit.
        threading.Thread(target=_serve, args=[self._calls], name="gpu", daemon=True).start()
        weakref.finalize(self, self._calls.put, None).atexit = False

    def call(
        self,
        function: Callable[[], Value],
        seconds: float,
        is_queued: Callable[[], bool] = lambda: False,
    ) -> Value:
        if self._overdue and not self._overdue[0].done():
            raise no_answer(self._overdue[1])
        result: Future[Value] = Future()
        _unfinished.add(result)
        self._calls.put((function, result))
        waited = 0.0  # Counted in ticks, so that time spent suspended (Ctrl-Z) is left out.
        while waited < seconds:
            if wait([result], _TICK_SECONDS).done:
                return result.result()
            if _is_hung() or not is_queued():
                waited += _TICK_SECONDS
        self._overdue = result, seconds
        _hung.add(result)
        raise no_answer(seconds)


def _serve(calls: SimpleQueue[_Call | None]) -> None:
    while call := calls.get():
        _complete(*call)
        del call  # It would keep a dropped session alive.


def _complete(function: Callable[[], Value], result: Future[Value]) -> None:
    try:
        value = function()
    except BaseException as error:
        _unfinished.discard(result)
        result.set_exception(error)
    else:
        _unfinished.discard(result)
        result.set_result(value)


def _is_hung() -> bool:
    return not all(call.done() for call in list(_hung))


@atexit.register
def _limit_exit_time() -> None:
    """The libraries' clean-up, which follows Python's, waits for the GPU."""
    if _is_hung():
        exit_within(_EXIT_SECONDS)
