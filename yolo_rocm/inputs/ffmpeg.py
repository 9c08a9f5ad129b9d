"""One ffmpeg process, which decodes and scales through VAAPI. PyAV's wheels cannot.

Packets go in and frames come out over pipes, in NUT, so ffmpeg never sees a path or a URL.
"""

import os
import queue
import re
import subprocess
import threading
from contextlib import suppress
from fractions import Fraction
from types import SimpleNamespace
from typing import Any

import av

from yolo_rocm.errors import reason
from yolo_rocm.system.child import Program
from yolo_rocm.system.signals import cause_of_death
from yolo_rocm.types import Size

PIPE_FORMATS = {"yuv420p": "nv12", "yuvj420p": "nv12", "yuv420p10le": "yuv420p10le"}
"""For each pixel format that GPUs decode, the one in which frames come back."""

_FROM_SURFACE = {
    "nv12": "format=nv12",
    # NUT has no tag for P010, and would mislabel it. Equal ranges keep the values as they are.
    "yuv420p10le": "format=p010le,scale=in_range=tv:out_range=tv,format=yuv420p10le",
}
_TIME_BASE = Fraction(1, 90_000)  # NUT keeps one this fine as it is.
_PIPE_BYTES = 1 << 20
_WAITING_FRAMES = 2
_LOG_BYTES = 4096
_EXIT_SECONDS = 2
_LOG_PREFIX = re.compile(r"\[[^\]]* @ 0x[0-9a-f]+\] ")


class FfmpegError(Exception):
    """The process died, hung, or gave something other than what was asked for."""


def command(node: str, pixel_format: str, sizes: list[Size | None]) -> list[str]:
    """It gives a stream for each of `sizes`, in which None is the stored size."""
    graph, maps = f"[0:v]split={len(sizes)}" + "".join(f"[in{n}]" for n in range(len(sizes))), []
    for number, size in enumerate(sizes):
        scale = f"scale_vaapi=w={size[1]}:h={size[0]}," if size else ""
        # When the GPU refuses a stream, ffmpeg decodes it in software and reports success.
        # hwdownload takes only a GPU's frames, which turns that into a failure.
        graph += f";[in{number}]{scale}hwdownload,{_FROM_SURFACE[pixel_format]}[out{number}]"
        maps += ["-map", f"[out{number}]"]
    return [
        *("ffmpeg", "-nostdin", "-loglevel", "error", "-xerror", "-copyts"),
        *("-hwaccel", "vaapi", "-hwaccel_device", node, "-hwaccel_output_format", "vaapi"),
        # Many cameras state H.264's Baseline profile, and drivers list only Constrained Baseline.
        *("-hwaccel_flags", "allow_profile_mismatch"),
        *("-threads", "1", "-noautorotate", "-probesize", "32", "-f", "nut", "-i", "pipe:0"),
        *("-filter_complex_threads", "1", "-filter_complex", graph, *maps),
        *("-fps_mode", "passthrough", "-enc_time_base", str(_TIME_BASE), "-c:v", "rawvideo"),
        *("-threads", "1", "-flush_packets", "1", "-write_index", "0", "-f", "nut", "pipe:1"),
    ]


class Ffmpeg:
    """Each frame comes back with the `pts` of its packet, which must grow in display order."""

    def __init__(
        self,
        node: str,
        stream: av.VideoStream,
        extradata: bytes | None,
        pixel_format: str,
        sizes: list[Size | None],
    ) -> None:
        self._streams = len(sizes)
        self._input: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._output: queue.Queue[list[av.VideoFrame] | None] = queue.Queue(_WAITING_FRAMES)
        self._log, self._sent, self._is_finished, self._is_closed = b"", 0, False, False
        file: Any = SimpleNamespace(write=self._input.put)
        # An index would grow for as long as a camera runs.
        self._muxer = av.open(file, "w", "nut", {"flush_packets": "1", "write_index": "0"})
        self._stream = self._muxer.add_stream_from_template(stream, opaque=True)
        self._stream.time_base = _TIME_BASE
        self._stream.codec_context.extradata = extradata
        try:
            self._program = Program(command(node, pixel_format, sizes))
        except OSError as error:
            raise FfmpegError(f"ffmpeg does not start: {reason(error)}") from None
        self._program.widen_stdout(_PIPE_BYTES)
        self._threads = [
            threading.Thread(target=work, name="yolo-rocm-ffmpeg", daemon=True)
            for work in (self._keep_log, self._write, self._read)
        ]
        for thread in self._threads:
            thread.start()

    def send(self, packet: "av.Packet[Any] | None") -> None:
        """Never waits. None is the end."""
        if packet is None:
            self._is_finished = True
            self._input.put(None)
            return
        copy: av.Packet[Any] = av.Packet(packet)
        copy.pts, copy.dts, copy.is_keyframe = packet.pts, self._sent, packet.is_keyframe
        copy.stream, copy.time_base = self._stream, _TIME_BASE
        self._sent += 1
        try:
            self._muxer.mux_one(copy)
        except av.FFmpegError as error:
            raise FfmpegError(f"a frame cannot be passed to ffmpeg: {reason(error)}") from None

    @property
    def has_output(self) -> bool:
        return not self._output.empty()

    def receive(self, seconds: float) -> list[av.VideoFrame] | None:
        """The next frame in each size, or None after the last."""
        try:
            if frames := self._output.get(timeout=seconds):
                return frames
            status = self._program.process.wait(min(seconds, _EXIT_SECONDS))
        except (queue.Empty, subprocess.TimeoutExpired):
            raise FfmpegError(f"ffmpeg gave no frame in {seconds:g} s") from None
        if status == 0 and self._is_finished:
            return None
        if status < 0:
            raise FfmpegError(f"ffmpeg died ({cause_of_death(status)})")
        self._threads[0].join(_EXIT_SECONDS)
        # The first lines have the cause, and the rest its consequences.
        lines = _LOG_PREFIX.sub("", self._log.decode(errors="replace")).splitlines()[:2]
        said = "; ".join(line.strip(" .") for line in lines)
        raise FfmpegError(f"ffmpeg stopped with status {status}" + f" ({said})" * bool(said))

    def close(self) -> None:
        self._is_closed = True
        self._program.kill()
        self._input.put(None)
        with suppress(av.FFmpegError):
            self._muxer.close()
        while self.has_output:  # The reader may be waiting for room.
            self._output.get()

    def _write(self) -> None:
        with suppress(OSError), self._program.stdin as pipe:
            while (data := self._input.get()) is not None:
                pipe.write(data)
                pipe.flush()

    def _read(self) -> None:
        try:
            with self._program.stdout as pipe, suppress(av.FFmpegError):
                location = f"pipe:{pipe.fileno()}"  # FFmpeg then reads without the GIL.
                with av.open(location, "r", "nut", {"probesize": "32"}) as container:
                    # A newer ffmpeg can write one stream some frames ahead of another.
                    streams: list[list[av.VideoFrame]] = [[] for _ in range(self._streams)]
                    for packet in container.demux(container.streams.video):
                        if self._is_closed or packet.is_corrupt or not packet.size:
                            break
                        streams[packet.stream_index] += packet.decode()
                        if all(streams):
                            self._output.put([frames.pop(0) for frames in streams])
        finally:
            self._output.put(None)

    def _keep_log(self) -> None:
        with self._program.stderr as pipe:
            while text := os.read(pipe.fileno(), _LOG_BYTES):
                self._log = (self._log + text)[:_LOG_BYTES]
