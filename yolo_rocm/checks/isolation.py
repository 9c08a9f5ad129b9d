"""Calls a function in a child process, so that a hang or an abort is an outcome like any other."""

import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from yolo_rocm.errors import YoloRocmError, reason
from yolo_rocm.progress import Tick

Value = TypeVar("Value")
_POLL_SECONDS = 0.1
_SECONDS_TO_DIE = 2


@dataclass(frozen=True)
class Failure:
    status: str
    """One of "failed", "hung" and "aborted"."""
    message: str
    hint: str = ""


@dataclass(frozen=True)
class _Returned(Generic[Value]):
    value: Value | Failure


def call_in_child(
    function: Callable[[], Value], seconds: float, tick: Tick = lambda _: None
) -> Value | Failure:
    """The function and its result must be picklable."""
    with tempfile.TemporaryDirectory(prefix="yolo-rocm-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        (folder / "call").write_bytes(pickle.dumps(function))
        status = _run(folder, seconds, tick)
        if status is None:
            return Failure("hung", f"It gave no answer in {seconds:g} s.")
        if status == 0 and (folder / "result").exists():
            returned: _Returned[Value] = pickle.loads((folder / "result").read_bytes())
            return returned.value
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        lines = (folder / "messages").read_text(errors="replace").strip().splitlines()
        errors = [line for line in lines if "error" in line.lower()] or lines
        last_words = f": {errors[-1].strip()[:400].rstrip('.')}" if errors else ""
        return Failure("aborted", f"Its process died ({cause}){last_words}.")


def _run(folder: Path, seconds: float, tick: Tick) -> int | None:
    """The child's exit status, or None if its time ran out."""
    code = f"import sys, {__name__} as child; child.serve(sys.argv[1])"
    with (folder / "messages").open("wb") as messages:
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", code, folder],
            stdin=subprocess.PIPE,
            stdout=messages,
            stderr=messages,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(folder)},
            start_new_session=True,
        )
    assert child.stdin is not None
    deadline = time.monotonic() + seconds
    try:
        while child.returncode is None and time.monotonic() < deadline:
            tick(0)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
        return child.returncode
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # One that is stuck in the driver cannot die.
            child.wait(_SECONDS_TO_DIE)


def serve(folder: str) -> None:
    """The child's side."""
    threading.Thread(target=_die_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        value = pickle.loads(Path(folder, "call").read_bytes())()
    except YoloRocmError as error:
        value = Failure("failed", error.message, error.hint)
    except Exception as error:
        value = Failure("failed", f"{type(error).__name__}: {reason(error)}.")
    Path(folder, "result").write_bytes(pickle.dumps(_Returned(value)))


def _die_with_parent() -> None:
    os.read(0, 1)  # The parent holds stdin open for as long as it lives.
    os.killpg(0, signal.SIGKILL)
