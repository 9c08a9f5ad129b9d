import itertools
import operator
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cli import wait_until
from yolo_rocm.system import pipeline as module
from yolo_rocm.system.pipeline import Pipeline, Stage


class PlantedError(Exception):
    pass


class WatchedPipeline(Pipeline):
    """`is_full` is set once a worker has found no room. Only a reader can then make more."""

    def condition(self):
        condition, self.is_full = super().condition(), threading.Event()
        wait = condition.wait
        condition.wait = lambda timeout=None: self.is_full.set() or wait(timeout)
        return condition


@given(
    delays=st.lists(st.sampled_from([0, 0, 0.0005, 0.002]), max_size=40),
    workers=st.integers(1, 5),
    batch=st.integers(1, 6),
    fails_in=st.sampled_from([None, "source", "first", "second"]),
    fails_at=st.integers(0, 40),
)
def test_results_keep_their_order_up_to_the_first_error(delays, workers, batch, fails_in, fails_at):
    def step(stage, number):
        if (stage, number) == (fails_in, fails_at):
            raise PlantedError
        time.sleep(delays[-number] if stage == "first" else 0)
        return number

    received, failed = [], False
    with Pipeline() as pipeline:
        source = (step("source", number) for number in range(len(delays)))
        first = pipeline.map(lambda number: step("first", number), source, workers, workers + 2)
        second = Stage(
            pipeline,
            lambda: first.take(batch, lambda a, b: a // 7 == b // 7, 0.001),
            lambda numbers: [step("second", number) for number in numbers],
            workers,
            capacity=workers,
        )
        try:
            received.extend(second)
        except PlantedError:
            failed = True

    assert received == list(range(len(received)))
    assert failed == (fails_in is not None and fails_at < len(delays))
    shares_the_failed_batch = batch - 1 if fails_in == "second" and failed else 0
    assert 0 <= (fails_at if failed else len(delays)) - len(received) <= shares_the_failed_batch


@pytest.mark.parametrize(("item_bytes", "most_ahead"), [(0, 8), (module.MAX_WAITING_BYTES, 1)])
def test_it_reads_ahead_only_so_far(item_bytes, most_ahead):
    done = []
    with WatchedPipeline() as pipeline:
        pipeline.map(done.append, range(20), 1, capacity=8, weigh=lambda _: item_bytes)
        assert pipeline.is_full.wait(30)
        assert len(done) == most_ahead


def test_only_so_many_workers_hold_pixels():
    busy, release = [], threading.Event()

    def work(batch):
        busy.append(batch[0])
        release.wait()
        return batch

    sizes = iter([0, 0, 5, 5, 5, 0])
    with WatchedPipeline() as pipeline:
        stage = Stage(pipeline, lambda: list(itertools.islice(sizes, 1)), work, 6, 6, int, 2)
        assert pipeline.is_full.wait(30)
        assert operator.length_hint(sizes) == 2
        wait_until(lambda: len(busy) == 4)
        assert sorted(busy) == [0, 0, 5, 5]
        release.set()
        assert list(stage) == [0, 0, 5, 5, 5, 0]


def test_workers_overlap():
    together = threading.Barrier(3, timeout=30)
    with Pipeline() as pipeline:
        assert sorted(pipeline.map(lambda _: together.wait(), range(3), 3, 3)) == [0, 1, 2]


def test_stopping_does_not_wait_for_a_blocked_source():
    release = threading.Event()
    before = set(threading.enumerate())
    with Pipeline() as pipeline:
        stage = pipeline.map(str, iter(release.wait, True), workers=2, capacity=2)
    assert list(stage) == []
    release.set()
    wait_until(lambda: set(threading.enumerate()) <= before)
