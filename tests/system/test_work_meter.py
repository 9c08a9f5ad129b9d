import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.cli import wait_until
from yolo_rocm.system.host import session_cpu_seconds
from yolo_rocm.system.work_meter import WorkMeter

SPINNING = Path(__file__).parents[1] / "support/spinning_runtime"
BUSY_SECONDS = 0.4
PROLOGUE = """
import mmap, subprocess, sys, threading, time
def allocate():
    while True:
        mmap.mmap(-1, 1 << 20).write(bytes(1 << 20))
print(flush=True)
"""


@contextmanager
def process(code, **variables):
    command, environment = [sys.executable, "-c", PROLOGUE + code], os.environ | variables
    settings = {"stdout": subprocess.PIPE, "env": environment, "start_new_session": True}
    with subprocess.Popen(command, **settings) as child:
        try:
            child.stdout.readline()
            yield child.pid
        finally:
            os.killpg(child.pid, 9)


def share_that_is_work(pid):
    def keep_busy():
        start = session_cpu_seconds(pid)
        wait_until(lambda: session_cpu_seconds(pid) > start + BUSY_SECONDS)

    meter = WorkMeter()
    keep_busy()  # Until it has started up.
    meter.read(pid)
    keep_busy()
    return meter.read(pid) / BUSY_SECONDS


def test_a_thread_that_spins_is_no_work():
    with process("time.sleep(600)", PYTHONPATH=str(SPINNING)) as pid:
        assert share_that_is_work(pid) < 0.2


@pytest.mark.parametrize(
    "code",
    [
        "threading.Thread(target=allocate).start()",
        "while True: pass",
        "subprocess.run([sys.executable, '-c', 'while True: pass'])",
    ],
)
def test_a_thread_that_allocates_the_main_thread_and_a_child_are_work(code):
    with process(code) as pid:
        assert share_that_is_work(pid) > 0.9
