"""A real room and a real visitor, filmed and encoded in the ways that cameras do."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np

RATE = 25
ROOM = "video/one-by-one-person-detection.mp4"
_ROOM_RATE, _EMPTY_FRAMES, _WALK = 10, 40, slice(66, 90)
_EMERGING_SECONDS = 0.24
_PLACES = ((0.5, 0.5), (0.1, 0.9), (0.6, 0.05), (0.7, 0.5), (0.2, 0.3), (0.5, 1))
_CONSTANT = "bitrate={0}:vbv-maxrate={0}:vbv-bufsize={0}"
_saved: dict[object, bytes] = {}


@dataclass(frozen=True)
class Footage:
    seconds: float = 8
    visits: tuple[tuple[float, float], ...] = ((4.5, 5.5),)
    size: tuple[int, int] = (640, 360)
    scale: float = 0.5
    """Of the visitor, who at 1 is two thirds as tall as the picture."""
    glides: bool = False
    """The visitor moves without a change of pose, which an encoder predicts best."""
    light: tuple[float, float] = (1, 1)
    """At the start and at the end."""
    noise: float = 2
    has_clock: bool = False
    has_rain: bool = False
    codec: str = "libx264"
    group: int = 50
    b_frames: int = 0
    kilobits: int = 0
    """A constant rate, in place of a constant quality."""
    options: str = ""

    def save(self, data: Path, name: str | Path) -> Path:
        if known := _saved.get(key := (self, Path(name).suffix)):
            Path(name).write_bytes(known)
            return Path(name)
        with av.open(str(name), "w") as output:
            stream = output.add_stream(self.codec, RATE, self._encoder_options())
            stream.width, stream.height = self.size
            stream.pix_fmt = "yuvj420p" if self.codec == "mjpeg" else "yuv420p"
            stream.thread_count = 1  # Rate control on threads differs from run to run.
            for number, image in enumerate(self._images(data)):
                planes = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
                frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
                frame.pts, frame.time_base = number, Fraction(1, RATE)
                output.mux(stream.encode(frame))
            output.mux(stream.encode(None))
        _saved[key] = Path(name).read_bytes()
        return Path(name)

    def _encoder_options(self) -> dict[str, str]:
        rate = _CONSTANT.format(self.kilobits) if self.kilobits else "crf=26"
        common = f"keyint={self.group}:scenecut=0:bframes={self.b_frames}:{rate}"
        if self.codec == "libx265":
            own = f"{common}:open-gop=0:log-level=none:frame-threads=1:pools=none:{self.options}"
            return {"preset": "ultrafast", "x265-params": own.rstrip(":")}
        if self.codec == "libx264":
            return {"preset": "veryfast", "x264-params": f"{common}:{self.options}".rstrip(":")}
        return {}

    def _images(self, data: Path):
        empty, walk = _filmed(data)
        rooms = [cv2.resize(image, self.size) for image in empty]
        (width, height), random = self.size, np.random.default_rng(0)
        grain = random.normal(128, self.noise, (2 * height, width + 64)).round().astype(np.uint8)
        grain = cv2.cvtColor(grain, cv2.COLOR_GRAY2BGR)
        for number in range(round(self.seconds * RATE)):
            time = number / RATE
            image = rooms[int(time * _ROOM_RATE) % len(rooms)].copy()
            for (start, end), place in zip(self.visits, cycle(_PLACES)):
                if start <= time < end:
                    self._add_visitor(image, walk, place, time - start, end - time)
            for x, y in random.integers(0, self.size, (150 * self.has_rain, 2)).tolist():
                cv2.line(image, (x, y), (x + 2, y + height // 25), (200, 200, 200))
            light = np.interp(time, (0, self.seconds), self.light)
            top, left = random.integers(0, (height, 64))
            noise = grain[top : top + height, left : left + width]
            image = cv2.addWeighted(image, light, noise, 1, -128)
            if self.has_clock:
                text, scale = (
                    f"2026-03-01 08:{int(time) // 60:02}:{int(time) % 60:02}",
                    height / 720,
                )
                for colour, weight in (((0, 0, 0), 5), ((255, 255, 255), 2)):
                    place, weight = (width // 40, height // 16), max(1, round(weight * scale))
                    cv2.putText(image, text, place, 0, scale, colour, weight)
            yield image

    def _add_visitor(self, image, walk, place, seconds, seconds_left):
        """Comes out from behind something that cannot be seen, walks about, and goes back."""
        step = 10 if self.glides else int(seconds * _ROOM_RATE) % (2 * len(walk) - 2)
        filmed, mask = walk[min(step, 2 * len(walk) - 2 - step)]
        size = [round(side * self.scale) for side in self.size]
        left, top = (np.subtract(self.size, size) * place).astype(int)
        left = min(left + round(self.glides * seconds * size[0] / 6), self.size[0] - size[0])
        part = image[top : top + size[1], left : left + size[0]]
        is_visitor = cv2.resize(mask, size, interpolation=cv2.INTER_AREA) > 127
        if len(columns := np.flatnonzero(is_visitor.any(axis=0))):
            shown = min(1, (min(seconds, seconds_left) + 1 / RATE) / _EMERGING_SECONDS)
            is_visitor[:, round(columns[0] + shown * (np.ptp(columns) + 1)) :] = False
        part[is_visitor] = cv2.resize(filmed, size, interpolation=cv2.INTER_AREA)[is_visitor]


@cache
def _filmed(data: Path):
    """Frames of the empty room, and frames of the visitor with masks."""
    with av.open(data / ROOM) as video:
        frames = [f.to_ndarray(format="bgr24") for f in islice(video.decode(video=0), _WALK.stop)]

    def mask(image):
        differs = (np.maximum.reduce(cv2.split(cv2.absdiff(image, frames[0]))) > 30).astype(
            np.uint8
        ) * 255
        return cv2.morphologyEx(differs, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))

    return frames[:_EMPTY_FRAMES], [(image, mask(image)) for image in frames[_WALK]]
