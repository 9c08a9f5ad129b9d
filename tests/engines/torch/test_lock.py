import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from yolo_rocm.engines.torch.engine import ReadWriteLock


def pass_through(way):
    with way():
        pass


def test_sharers_are_inside_together():
    gate, all_inside = ReadWriteLock(), threading.Barrier(3, timeout=30)

    def meet(_):
        with gate.shared():
            all_inside.wait()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(meet, range(3)))


@pytest.mark.parametrize("ways", [("shared", "alone"), ("alone", "shared"), ("alone", "alone")])
def test_nobody_is_inside_with_one_who_must_be_alone(ways):
    gate = ReadWriteLock()
    first, second = (getattr(gate, way) for way in ways)
    with ThreadPoolExecutor(1) as threads:
        with first():
            passing = threads.submit(pass_through, second)
            assert not wait([passing], timeout=0.1).done
        passing.result(timeout=30)
