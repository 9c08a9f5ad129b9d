"""An empty room and a visit to it, as a 1080p camera records them at 25 frames a second.

The footage is real. It is enlarged, given noise, and encoded as H.264 at a variable rate with a
keyframe every 2 s. A long recording repeats the empty part.
"""

import subprocess
from pathlib import Path

RATE = 25
QUIET_SECONDS, VISIT_SECONDS = 4, 18
_STARTS = {"quiet": (0, QUIET_SECONDS), "visit": (QUIET_SECONDS, VISIT_SECONDS)}
_CAMERA = (
    f"-vf fps={RATE},scale=1920:1080,noise=alls=4:allf=t -an -c:v libx264 -preset veryfast -bf 0 "
    "-g 50 -sc_threshold 0 -crf 24 -maxrate 4M -bufsize 8M -pix_fmt yuv420p"
)


def ffmpeg(*arguments: object) -> list[str]:
    return ["ffmpeg", "-v", "error", "-nostdin", *map(str, arguments)]


def record(data: Path, path: Path, parts: list[str]) -> Path:
    """Each part is "quiet" or "visit"."""
    room, listing = data / "video/one-by-one-person-detection.mp4", path.with_suffix(".txt")
    for name, (start, seconds) in _STARTS.items():
        if not (part := path.with_name(f"{name}.mp4")).exists():
            encode = ffmpeg("-ss", start, "-t", seconds, "-i", room, *_CAMERA.split(), part)
            subprocess.run(encode, check=True)
    listing.write_text("".join(f"file {name}.mp4\n" for name in parts))
    subprocess.run(ffmpeg("-f", "concat", "-i", listing, "-c", "copy", path), check=True)
    return path
