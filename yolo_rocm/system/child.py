"""A child process that dies with its parent, for work that can hang or abort in a GPU library."""

import fcntl
import os
import pickle
import resource
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from yolo_rocm.errors import DeviceError, YoloRocmError, reason

_LENGTH = struct.Struct("!Q")
POLL_SECONDS = 0.1
_REAP_SECONDS = 2
_SCRATCH_PREFIX = "yolo-rocm-scratch-"
_SCRATCH_VARIABLE = "_YOLO_ROCM_SCRATCH"
_LOCKED_WITHIN_SECONDS = 10

_scratch: str | None = None
"""In the child of a `call`: the folder to remove if the parent is killed."""


class Channel:
    """Pickles over a socket pair, which only our own two processes can reach.

    Unlike multiprocessing's, a send can time out, as it must if the child has stopped reading.
    """

    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self._socket = connection
        self._sending = threading.Lock()

    def send(self, message: object, seconds: float | None = None) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._sending:
            self._socket.settimeout(seconds)
            self._socket.sendall(_LENGTH.pack(len(data)) + data)

    def receive(self, seconds: float | None = None) -> Any:
        """Raises TimeoutError, or another OSError if the other end has gone."""
        self._socket.settimeout(seconds)
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return pickle.loads(self._read(length))

    def poll(self, seconds: float) -> bool:
        """Waits for a message, or for the end, and takes nothing."""
        self._socket.settimeout(max(seconds, 1e-3))
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except TimeoutError:
            return False
        return True

    def close(self) -> None:
        """Also wakes a thread that is waiting on it."""
        with self._socket as connection:
            if connection.fileno() >= 0:
                connection.shutdown(socket.SHUT_RDWR)

    def _read(self, length: int) -> bytearray:
        data = bytearray(length)
        missing = memoryview(data)
        while missing:
            if not (count := self._socket.recv_into(missing)):
                raise ConnectionResetError("the other process has gone")
            missing = missing[count:]
        return data


class Child:
    """Runs the picklable `function(control, lanes)` in a new process, which `ps` shows as `name`.

    Both processes have a `control` channel, and `lanes` further ones for requests.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[Channel, list[Channel]], None],
        lanes: int = 0,
        environment: Mapping[str, str] = {},
        output: IO[bytes] | None = None,
    ) -> None:
        ours, theirs = zip(*(socket.socketpair() for _ in range(1 + lanes)), strict=True)
        self.control, *self.lanes = map(Channel, ours)
        descriptors = [end.fileno() for end in theirs]
        code = f"from {__name__} import main; main()"
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", code, f"yolo-rocm-{name}", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=descriptors,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
                # Ctrl-C reaches only the parent, and killpg reaches MIGraphX's kernel compilers.
                start_new_session=True,
            )
        finally:
            for end in theirs:
                end.close()
        self.error: YoloRocmError | None = None
        """Why it ended. None until `stop`."""
        self._stopping = threading.Lock()
        with suppress(OSError):  # Its death shows when `control` is next read.
            self.control.send(function)

    def wait(self, seconds: float) -> int | None:
        """The exit status, or None if it is still running."""
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(seconds)
        return None

    def stop(self, error: YoloRocmError | None = None) -> YoloRocmError:
        """Kills it, and returns the first error given. With none, it has died by itself."""
        with self._stopping:
            if self.error is None:
                self.error = error or _death(self.wait(_REAP_SECONDS))
                with suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGKILL)
                for channel in (self.control, *self.lanes):
                    channel.close()
                self.wait(_REAP_SECONDS)  # A process that is stuck in the driver cannot be killed.
            return self.error


class Program:
    """Another program, on pipes. It is killed when we end, even if it hangs or we are killed."""

    def __init__(self, command: list[str]) -> None:
        # The shell leads the process group, and kills it when our end of its input closes.
        # Linux's parent-death signal would not do: it comes when the starting thread ends.
        pipe, guard = subprocess.PIPE, ["/bin/sh", "-c", "trap '' HUP; read -r _; kill -s KILL 0"]
        self._guard = subprocess.Popen(guard, stdin=pipe, process_group=0)
        try:
            self.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=self._guard.pid
            )
        except BaseException:
            self._guard.communicate()
            raise
        pipes = self.process.stdin, self.process.stdout, self.process.stderr
        self.stdin, self.stdout, self.stderr = cast("tuple[IO[bytes], ...]", pipes)

    def widen_stdout(self, size: int) -> None:
        """For fewer reads, if the user's quota allows it."""
        with suppress(OSError):
            fcntl.fcntl(self.stdout, fcntl.F_SETPIPE_SZ, size)

    def kill(self) -> None:
        """Its pipes are left for their readers and writers to close."""
        if self._guard.returncode is None:
            os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        with suppress(subprocess.TimeoutExpired):  # It may be stuck in the driver.
            self.process.wait(_REAP_SECONDS)


@dataclass(frozen=True)
class Outcome:
    """How a `call` ended."""

    returned: bool
    """Whether the function came to its end, and the process then exited cleanly."""
    value: Any
    """What the function returned, or the YoloRocmError that it raised."""
    status: int
    """The exit status, or minus the signal that ended the process."""
    last_error_line: str
    """Of what it printed, since native libraries give their reasons only there."""


def call(
    name: str,
    function: Callable[[], object],
    watch: Callable[[int], None],
    environment: Mapping[str, str] = {},
) -> Outcome:
    """Calls a function in a child. `watch(pid)` runs ten times a second, and raises to give up."""
    with (
        scratch_folder() as scratch,
        tempfile.TemporaryFile() as output,
    ):
        environment = {**environment, "TMPDIR": scratch, _SCRATCH_VARIABLE: scratch}
        child = Child(name, partial(_send_result, function), 0, environment, output)
        results = []
        try:
            with suppress(ConnectionError):
                while not child.control.poll(POLL_SECONDS):
                    watch(child.process.pid)
                results.append(child.control.receive())
            while (status := child.wait(POLL_SECONDS)) is None:
                watch(child.process.pid)
        finally:
            child.stop(YoloRocmError("The call is over."))
        output.seek(0)
        lines = output.read().decode(errors="replace").strip().splitlines()
    errors = [line for line in lines if "error" in line.lower()] or lines or [""]
    value = results[0] if results else None
    return Outcome(bool(results) and not status, value, status, errors[-1].strip())


def run_program(
    command: list[str], folder: str, environment: Mapping[str, str], watch: Callable[[int], None]
) -> tuple[int, str]:
    """Another program's exit status and output. It runs under a child, so it too dies with us."""
    outcome = call("program", partial(_run_program, command, folder, environment), watch)
    if isinstance(outcome.value, tuple):
        return outcome.value
    return outcome.status or 1, str(outcome.value or outcome.last_error_line)


def _run_program(
    command: list[str], folder: str, environment: Mapping[str, str]
) -> tuple[int, str]:
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    return done.returncode, done.stdout.decode(errors="replace")


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A temporary folder. Those that killed processes left are removed first."""
    for other in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            status = other.lstat()
            is_ours = status.st_uid == os.getuid()
            if is_ours and time.time() - status.st_mtime > _LOCKED_WITHIN_SECONDS:
                with _locking(other) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(other)
    with (
        tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, ignore_cleanup_errors=True) as folder,
        _locking(Path(folder)),
    ):
        yield folder


@contextmanager
def _locking(folder: Path) -> Iterator[bool]:
    """Yields False if the folder is in use, or its file system has no such locks."""
    descriptor, is_locked = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), False
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        yield is_locked
    finally:
        os.close(descriptor)


def main() -> None:
    """The child's entry point."""
    global _scratch
    _scratch = os.environ.pop(_SCRATCH_VARIABLE, None)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # An abort would dump gigabytes.
    control, *lanes = (Channel(socket.socket(fileno=int(number))) for number in sys.argv[2:])
    try:
        function = control.receive()
    except ConnectionError:
        _end()
    spawn_vital(control.receive)  # It returns only when the parent has gone.
    function(control, lanes)


def spawn_vital(work: Callable[[], object]) -> None:
    """In the child: starts a thread whose end kills the process and its own children."""

    def run() -> None:
        try:
            work()
        finally:
            _end()

    threading.Thread(target=run, daemon=True).start()


def _end() -> None:
    if _scratch:
        for _ in range(3):  # Other threads may still be writing there.
            shutil.rmtree(_scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _send_result(function: Callable[[], object], control: Channel, _: list[Channel]) -> None:
    try:
        value = function()
    except YoloRocmError as error:
        value = error
    except Exception as error:
        value = YoloRocmError(f"{type(error).__name__}: {reason(error)}.")
    try:
        control.send(value)
    except ConnectionError:
        _end()


def _death(status: int | None) -> DeviceError:
    hint = "Check `dmesg` and the free memory."
    if status is not None and status < 0:
        return DeviceError(f"The worker died ({signal.strsignal(-status)}).", hint)
    return DeviceError(f"The worker stopped with status {status}.", hint)
