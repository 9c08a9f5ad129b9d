import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

pytestmark = pytest.mark.engines


@pytest.fixture
def lock(torch):
    from yolo_rocm.engines.locks import ReadWriteLock

    return ReadWriteLock()


def acquire(mode):
    with mode():
        pass


def test_readers_hold_it_together(lock):
    all_reading = threading.Barrier(3, timeout=30)

    def meet(_):
        with lock.shared():
            all_reading.wait()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(meet, range(3)))


@pytest.mark.parametrize(
    "modes", [("shared", "exclusive"), ("exclusive", "shared"), ("exclusive", "exclusive")]
)
def test_a_writer_excludes_readers_and_writers(lock, modes):
    first, second = (getattr(lock, mode) for mode in modes)
    with ThreadPoolExecutor(1) as threads:
        with first():
            waiting = threads.submit(acquire, second)
            assert not wait([waiting], timeout=0.1).done
        waiting.result(timeout=30)
