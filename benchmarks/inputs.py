"""Makes large inputs out of small ones."""

import itertools
from pathlib import Path

import cv2

TWELVE_MEGAPIXELS = (4000, 3000)


def link_images(photos: list[Path], count: int, folder: Path) -> Path:
    folder.mkdir()
    for number, photo in zip(range(count), itertools.cycle(photos)):
        (folder / f"{number:06d}.jpg").symlink_to(photo)
    return folder


def enlarge_images(photos: list[Path], folder: Path) -> Path:
    """As 12-megapixel JPEGs. A portrait stays a portrait."""
    folder.mkdir()
    for photo in photos:
        image = cv2.imread(str(photo))
        size = TWELVE_MEGAPIXELS[:: 1 if image.shape[1] >= image.shape[0] else -1]
        cv2.imwrite(
            str(folder / photo.name), cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)
        )
    return folder


def repeat_video(source: Path, repeats: int, target: Path) -> None:
    import av  # The bundle for the GPU rows does not have it.

    with av.open(target, "w") as output:
        track = None
        for repeat in range(repeats):
            with av.open(source) as clip:
                stream = clip.streams.video[0]
                track = track or output.add_stream_from_template(stream)
                shift = repeat * stream.duration
                for packet in clip.demux(stream):
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = track
                        output.mux(packet)
