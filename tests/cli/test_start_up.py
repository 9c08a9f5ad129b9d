import subprocess
import sys

import pytest

import yolo_rocm

INTERRUPT_AT_IMPORT = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
module = sys.argv.pop(1)
sys.addaudithook(
    lambda event, details: event == "import" and details[0] == module
    and signal.raise_signal(signal.SIGINT)
)
"""
AS_SCRIPT = "from yolo_rocm.cli import run; run()"
AS_MODULE = "runpy.run_module('yolo_rocm', run_name='__main__')"


def interrupted(module, program):
    command = [sys.executable, "-c", INTERRUPT_AT_IMPORT + program, module, "detect", "a.png"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("module", "program"),
    [("click", AS_SCRIPT), ("numpy", AS_MODULE), ("yolo_rocm.detector", AS_SCRIPT)],
)
def test_ctrl_c_during_an_import_prints_no_traceback(module, program):
    process = interrupted(module, program)
    assert (process.returncode, process.stderr) == (130, "Interrupted.\n")


def test_a_program_that_imports_the_library_gets_its_keyboard_interrupt():
    program = "try: from yolo_rocm import Detector\nexcept KeyboardInterrupt: print('caught')"
    assert interrupted("numpy", program).stdout == "caught\n"


def test_windows_is_refused_in_one_line():
    program = (
        f"import shutil, sys; sys.platform = 'win32'; sys.modules['fcntl'] = None; {AS_SCRIPT}"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "Windows is not supported yet" in process.stderr


def test_the_library_lists_its_names_and_has_no_others():
    assert set(yolo_rocm.__all__) <= set(dir(yolo_rocm))
    assert [getattr(yolo_rocm, name).__name__ for name in yolo_rocm.__all__] == yolo_rocm.__all__
    assert not hasattr(yolo_rocm, "Detecter")
