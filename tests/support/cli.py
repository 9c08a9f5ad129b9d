"""Runs the command line, in this process or in another."""

import json
import signal
import subprocess
import sys
import time

from click.testing import CliRunner

from yolo_rocm.cli.commands import main


def run(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(main, [str(a) for a in arguments], stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def records(*arguments, **settings):
    output = run("detect", *arguments, "--format", "jsonl", **settings).stdout
    return [json.loads(line) for line in output.splitlines()]


def detections(*arguments):
    (record,) = records(*arguments)
    return record["detections"]


def error_of(*arguments, status=1):
    """The one error that a command must end in."""
    result = run(*arguments, status=status)
    assert result.stdout == ""
    assert result.stderr.count("Error: ") == 1, result.stderr
    assert "Unexpected" not in result.stderr
    return result.stderr[result.stderr.index("Error: ") :]


def _default_signals():
    """A test run in the background inherits these as ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def start(*arguments, **settings):
    command = [sys.executable, "-m", "yolo_rocm", *map(str, arguments)]
    pipes = {
        "preexec_fn": _default_signals,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    return subprocess.Popen(command, **(pipes | settings))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value
