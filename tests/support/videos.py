"""Makes small videos, and reads them back."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.support import scenes

MILLISECONDS = Fraction(1, 1000)


def moving_square(count, size=scenes.SIZE):
    """Frame n has a red square in column n % 4 of the top row."""
    boxes = ([32 * (n % 4), 0, 32 * (n % 4) + 32, 32] for n in range(count))
    return [scenes.squares((box, (255, 0, 0)), size=size) for box in boxes]


def add_video_stream(container, image, codec="libx264", rate=25):
    options = {"tune": "zerolatency", "g": "10", "crf": "12"} if codec == "libx264" else {}
    stream = container.add_stream(codec, rate, options)
    stream.height, stream.width = image.shape[:2]
    stream.pix_fmt = "yuv420p"
    return stream


def save(images, name, times=None, audio=None, rotation=0, codec="libx264", aspect=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    options = {"movflags": "faststart"} if str(name).endswith(".mp4") else {}
    with av.open(f"file:{name}", "w", options=options) as container:
        video = add_video_stream(container, images[0], codec)
        if times:
            video.time_base = video.codec_context.time_base = MILLISECONDS
        if aspect:
            video.codec_context.sample_aspect_ratio = Fraction(aspect)
        if rotation:
            video.set_display_rotation(rotation)
        sound = audio and container.add_stream(audio, 48_000, layout="mono")
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts = round(1000 * times[number]) if times else number
            frame.time_base = MILLISECONDS if times else Fraction(1, 25)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if sound:
            container.mux(tone(sound, len(images) / 25))
    return Path(name)


def tone(stream, seconds):
    samples = np.sin(np.arange(round(48_000 * seconds)) / 20, dtype=np.float32)[None] / 2
    frame = av.AudioFrame.from_ndarray(samples, format="flt", layout="mono")
    frame.sample_rate, frame.pts = 48_000, 0
    return [*stream.encode(frame), *stream.encode(None)]


def read(path):
    """Each frame's time and picture."""
    with av.open(f"file:{path}") as container:
        assert container.streams.video[0].codec_context.name == "h264"
        return [(f.time, f.to_ndarray(format="bgr24")) for f in container.decode(video=0)]


def sound_of(path):
    """The audio's length in seconds and its loudness."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return len(samples) / frames[0].sample_rate, samples.std()
