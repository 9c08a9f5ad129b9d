"""The command line: the only code that prints or exits."""

import sys

from yolo_rocm.errors import YoloRocmError


def run() -> None:
    try:
        from yolo_rocm.system.signals import exit_as_interrupted, on_first_interrupt
    except YoloRocmError as error:  # On Windows.
        sys.exit(f"Error: {error}")
    with on_first_interrupt(exit_as_interrupted):
        from yolo_rocm.cli.commands import main
        from yolo_rocm.cli.terminal import run_as_process
    run_as_process(main)
