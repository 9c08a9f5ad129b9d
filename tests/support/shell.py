"""Runs the manual's commands as a reader's shell would, on this machine alone."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from filelock import FileLock

from tests.support.cli import wait_until
from tests.support.serving import PATIENCE_SECONDS
from yolo_rocm.cli.commands import main

TOOLS = ("bash", "cat", "curl", "ls", "xargs", "zip")
"""All that is on the PATH beside yolo-rocm, so that no example can install or start anything."""
_OUTSIDE = (
    r"://(?!127\.0\.0\.1:)",
    r"\b(?!127\.0\.0\.1\b)\d+(\.\d+){3}\b",
    r"\bcurl (?!.*http://127\.0\.0\.1:3216[89]/)",
    r"(?<![\w.:/])[~/](?!dev/null\b)",
)
_FEW_RUNS = {"benchmark": {"runs": 3}}
"""By default, each of its rows takes 5 s."""


def reaches_outside(example):
    """Whether it names a server other than ours, or a path outside the working folder."""
    return bool(re.search("|".join(_OUTSIDE), re.sub(r"#.*", "", example.text)))


class Shell:
    """`folder` takes its own files. Shells that share `locks` take turns at a fixed port."""

    def __init__(self, folder, locks):
        self._folder, self._locks = folder, locks
        self.variables = {"PATH": str(folder)}
        folder.mkdir()
        for tool in TOOLS:
            if path := shutil.which(tool):
                (folder / tool).symlink_to(path)
        script = folder / "yolo-rocm"
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m yolo_rocm "$@"\n')
        script.chmod(0o755)

    def run(self, example, in_process=True):
        """Its stdout and stderr together. To save time, a plain command needs no new process."""
        if in_process and re.fullmatch(r"yolo-rocm [\w ./,:=-]+(#.*)?", example.text):
            result = CliRunner().invoke(
                main, example.words[1:], catch_exceptions=False, default_map=_FEW_RUNS
            )
            # CliRunner leaves out of `output` what was written with `writelines`.
            status, output = result.exit_code, result.output or result.stdout
        else:
            with self._started(example, example.text) as (process, log):
                status, output = process.wait(5 * PATIENCE_SECONDS), log()
        assert status == 0, f"{example.text}\n{output}"
        return output

    @contextmanager
    def service(self, example, port):
        """Yields a function that waits for a condition on its output. It must stop cleanly."""
        with FileLock(self._locks / f"port-{port}.lock"):
            _skip_if_taken(port)
            with self._started(example, f"exec {example.text.removesuffix('&')}") as (process, log):

                def wait_for(condition):
                    wait_until(lambda: process.poll() is not None or condition(log()))
                    assert process.poll() is None, log()
                    return log()

                try:
                    yield wait_for
                finally:
                    print(log())
                process.terminate()
                assert process.wait(PATIENCE_SECONDS) == 0, log()

    @contextmanager
    def _started(self, example, text):
        for tool in set(TOOLS) & set(example.words):
            if not (self._folder / tool).exists():
                pytest.skip(f"needs {tool}")
        log = self._folder / f"{len(list(self._folder.iterdir()))}.log"
        with (
            log.open("w") as file,
            subprocess.Popen(
                ["bash", "-o", "pipefail", "-o", "nounset", "-c", text],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | self.variables,
            ) as process,
        ):
            try:
                yield process, log.read_text
            finally:
                process.kill()


def _skip_if_taken(port):
    """A request must never go to a server that the test did not start."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        pytest.skip(f"another program uses port {port}")
