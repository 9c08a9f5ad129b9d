"""Writes H.264 video with its source's timing and audio."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.video import cause_of, open_video, start_seconds
from yolo_rocm.outputs.audio import Audio
from yolo_rocm.outputs.marks import Mark, seal
from yolo_rocm.outputs.overwrite import LIVE, Guard
from yolo_rocm.system.files import writing
from yolo_rocm.types import Image, Source

_TIME_BASE = Fraction(1, 90_000)
_BT709 = 1
# With no look-ahead the encoder holds no frames, so Ctrl-C has nothing to wait for.
_ENCODING = {"preset": "veryfast", "tune": "zerolatency", "crf": "22"}
# Fragments keep the file playable after a crash or a full disk. Closing makes it a plain MP4.
_MP4_OPTIONS = {"movflags": "+hybrid_fragmented+delay_moov", "frag_duration": "1000000"}
MKV_OPTIONS = {"write_crc32": "0"}  # Sealing the mark would break a checksum.
_LONGEST_FRAME = round(3600 / _TIME_BASE)
"""FFmpeg's MP4 writer aborts the process if a frame lasts 2**31 ticks, which is 6.6 hours."""
TIMEOUT_SECONDS = 10
_LONGEST_SIDE = 16_384


class VideoWriter:
    def __init__(
        self,
        path: Path,
        guard: Guard,
        first: Image,
        frames_per_second: float,
        audio: Source | None,
        keyframe_seconds: float | None = None,
    ) -> None:
        self._path, self._keyframe_seconds = path, keyframe_seconds
        # A camera's recording is never replaced, and may be too long to read again.
        self._is_sealed = guard.origin.first_input != LIVE
        self._frame_seconds = 1 / frames_per_second
        self._last: av.VideoFrame | None = None
        self._last_pts = -1
        if max(first.shape) > _LONGEST_SIDE:
            raise InputError(
                f'Cannot write "{path}": H.264 takes sides of up to {_LONGEST_SIDE:,} pixels.',
                "Scale the video down.",
            )
        with writing_video(self._path), ExitStack() as stack:
            guard.make_way(path)
            options = MKV_OPTIONS if path.suffix.lower() == ".mkv" else _MP4_OPTIONS
            options = options | {"flush_packets": "1"}
            self._file = stack.enter_context(av.open(f"file:{path}", "w", options=options))
            self._file.metadata["comment"] = str(Mark(guard.origin))
            rate = Fraction(frames_per_second).limit_denominator(1001)
            group = {"g": str(math.ceil(keyframe_seconds * rate))} if keyframe_seconds else {}
            self._video = video = self._file.add_stream("libx264", rate, _ENCODING | group)
            assert isinstance(video, av.VideoStream)
            video.height, video.width = (side + side % 2 for side in first.shape[:2])
            video.pix_fmt = "yuv420p"
            video.time_base = video.codec_context.time_base = _TIME_BASE
            codec = video.codec_context
            codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
            codec.color_range = ColorRange.MPEG
            self._audio = None
            if audio is not None:
                original = stack.enter_context(open_video(audio, TIMEOUT_SECONDS))
                self._audio = Audio.of(original, audio.name, self._file)
                if self._audio:
                    self._audio.take_from(original, -start_seconds(original))
            self._resources = stack.pop_all()

    def write(self, image: Image, seconds: float, offset: float = 0) -> None:
        """`offset` is what `seconds` adds to the time that the source stores for this frame."""
        video: Any = self._video
        height, width = image.shape[:2]
        if (height + height % 2, width + width % 2) != (video.height, video.width):
            image = cv2.resize(image, (video.width, video.height))  # type: ignore[assignment]
        elif height % 2 or width % 2:  # H.264's colour planes need even sides.
            image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)  # type: ignore[assignment]
        frame = av.VideoFrame.from_ndarray(image, format="bgr24").reformat(
            format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        pts = max(self._last_pts + 1, round(seconds / _TIME_BASE))
        if self._keyframe_seconds and (pts - self._last_pts) * _TIME_BASE > self._keyframe_seconds:
            frame.pict_type = PictureType.I
        with writing_video(self._path):
            while pts - self._last_pts > _LONGEST_FRAME:
                self._encode(self._last or frame, self._last_pts + _LONGEST_FRAME)
            self._encode(frame, pts)
            if self._audio:
                self._audio.copy_until(seconds + self._frame_seconds, offset)

    def close(self, complete: bool) -> None:
        """A `complete` video also gets any audio that outlasts its last frame."""
        with writing_video(self._path), self._resources:
            self._mux(self._video.encode(None))
            if self._audio:
                self._audio.finish(complete)
        if self._is_sealed and self._path.is_file():
            with writing(self._path):
                seal(self._path)

    def _encode(self, frame: av.VideoFrame, pts: int) -> None:
        frame.pts, frame.time_base = pts, _TIME_BASE
        self._last, self._last_pts = frame, pts
        self._mux(self._video.encode(frame))

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = round(self._frame_seconds / packet.time_base)
            self._file.mux(packet)


@contextmanager
def writing_video(path: Path) -> Iterator[None]:
    """A disk error ends the job. An encoder error fails only this input."""
    try:
        with writing(path):
            yield
    except av.FFmpegError as error:
        raise InputError(
            f'Cannot write "{path}": {cause_of(error)}.',
            "Allow the job more memory, or try a name that ends in .mkv.",
        ) from error
