import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.cli import wait_until
from yolo_rocm.system.child import scratch_folder

CALLER = """
from functools import partial
from yolo_rocm.system.child import call
work = "import tempfile, time; tempfile.mkdtemp(prefix='work'); time.sleep(600)"
call("test", partial(exec, work), lambda pid: None)
"""


def test_the_child_of_a_killed_process_removes_its_folder():
    (folder := Path("tmp").absolute()).mkdir()
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen([sys.executable, "-c", CALLER], env=environment) as parent:
        try:
            wait_until(lambda: any(folder.glob("*/work*")))
        finally:
            parent.kill()
    wait_until(lambda: not any(folder.iterdir()))


def test_an_abandoned_folder_is_removed_and_one_in_use_is_not(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    abandoned, foreign = Path("yolo-rocm-scratch-old"), Path("yolo-rocm-notes")
    with scratch_folder() as in_use:
        abandoned.mkdir(), foreign.mkdir()
        folders = [abandoned, foreign, Path(in_use)]
        for folder in folders:
            os.utime(folder, (0, 0))
        with scratch_folder():
            assert [folder.exists() for folder in folders] == [False, True, True]
