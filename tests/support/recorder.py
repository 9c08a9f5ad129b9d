"""Footage for the square-finding network, stored as a recorder stores it."""

import csv
import json
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import av
import numpy as np
from PIL import ExifTags, Image

from tests.support import scenes, videos

RATE = 2
"""Frames a second, at which the tracker expects a step as large as a square."""
START = datetime(2026, 3, 1, 8)
RED, BLUE = (255, 0, 0), (0, 0, 230)
DOOR = ("--zone", "door=0.5,0,1,1")
GATE = ("--line", "gate=64,0,64,96")


def frames(path, colour=RED):
    """A second for each character: the column that the square is in, or a dot for nobody."""
    painted = (
        [] if place == "." else [([32 * int(place), 32, 32 * int(place) + 32, 64], colour)]
        for place in path
    )
    return [scenes.squares(*one) for one in painted for _ in range(RATE)]


TWO_VISITS = frames("......01222333210........") + frames("0123333321.....", BLUE)
"""40 s. Red is at the door from 8 s to 15 s, and blue from 27 s to 34 s."""


def save(images, name, sound=None, gop=4, **tags):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{name}", "w") as file:
        file.metadata.update(tags)
        video = videos.add_video_stream(file, images[0], rate=RATE)
        video.codec_context.options |= {"g": str(gop), "sc_threshold": "0"}
        track = sound and file.add_stream(sound, 48_000, layout="mono")
        for image in images:
            file.mux(video.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
        file.mux(video.encode(None))
        if track:
            file.mux(videos.tone(track, len(images) / RATE))
    return str(name)


def record(images, pattern="door/%Y%m%d_%H%M%S.mp4", seconds=4, start=START, **more):
    """Returns the files' names."""
    return [
        save(images[at : at + seconds * RATE], name_at(at / RATE, pattern, start), **more)
        for at in range(0, len(images), seconds * RATE)
    ]


def name_at(seconds, pattern="door/%Y%m%d_%H%M%S.mp4", start=START):
    return (start + timedelta(seconds=seconds)).strftime(pattern)


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def pictures(path):
    with av.open(f"file:{path}") as file:
        return np.array([frame.to_ndarray(format="bgr24") for frame in file.decode(video=0)])


def rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def events(path="events.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def photo(name, image=None, **tags):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[tag]: text for tag, text in tags.items()})
    image = scenes.two_squares() if image is None else image
    Image.fromarray(image[..., ::-1]).save(name, exif=exif.tobytes())
    return name
