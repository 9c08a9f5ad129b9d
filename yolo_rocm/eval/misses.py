"""Pictures of the images with the most mistakes."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from yolo_rocm.errors import OutputError
from yolo_rocm.eval.confusion import Confusion, Kind, Outcome
from yolo_rocm.eval.dataset import Dataset
from yolo_rocm.inputs.images import read_image
from yolo_rocm.outputs.drawings import encode_image
from yolo_rocm.outputs.overwrite import Guard
from yolo_rocm.settings.outputs import Style
from yolo_rocm.system.files import check_writable_folder, writing
from yolo_rocm.system.text import printable
from yolo_rocm.types import Array, Detections, Image
from yolo_rocm.vision.boxes import upright_boxes
from yolo_rocm.vision.draw import Colour, draw

PICTURES = 20
_INKS: dict[Kind, Colour] = {
    "correct": (235, 235, 235),
    "missed": (40, 40, 235),
    "false": (255, 130, 0),
    "confused": (0, 225, 255),
}
"""In the order of drawing. Red and blue mean what they do in `verify`'s pictures."""
_LONG_SIDE = (1024, 2048)
_CAPTION_LENGTH = 60


def picture_paths(folder: Path) -> list[Path]:
    return [folder / f"worst-{rank:02d}.jpg" for rank in range(1, PICTURES + 1)]


def check_folder(folder: Path, dataset: Dataset) -> None:
    check_writable_folder(folder)
    # YOLO labels list no images, so every picture under their folder counts.
    image_folders = {sample.path.parent for sample in dataset.samples if dataset.is_in_fractions}
    if any(folder.resolve().is_relative_to(images.resolve()) for images in image_folders):
        raise OutputError(
            f'"{folder}" is among the data set\'s images, which its pictures would join.',
            "Give --misses a folder outside them.",
        )


def save_pictures(confusion: Confusion, folder: Path, guard: Guard, max_pixels: int) -> int:
    """Replaces an earlier run's pictures, and returns how many there now are."""
    mistakes = {
        image: sum(outcome.kind != "correct" for outcome in outcomes)
        for image, outcomes in confusion.outcomes.items()
    }
    worst = [image for image, count in Counter(mistakes).most_common(PICTURES) if count]
    paths = picture_paths(folder)
    for image, path in zip(worst, paths, strict=False):
        pixels = read_image(image.path, max_pixels)
        picture = _picture(pixels, str(image.path), confusion.outcomes[image], confusion)
        guard.write(path, encode_image(path, picture))
    for path in filter(guard.is_ours, paths[len(worst) :]):
        with writing(path):
            path.unlink(missing_ok=True)
    return len(worst)


def _picture(image: Image, source: str, outcomes: list[Outcome], confusion: Confusion) -> Image:
    """The image in grey, so that only mistakes have colour, under its name and a legend."""
    scale = float(np.clip(max(image.shape), *_LONG_SIDE)) / max(image.shape)
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    line = max(height, width) // 36
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    canvas: Image = np.zeros((height, max(width, 28 * line), 3), np.uint8)
    grey = cv2.resize(grey, (width, height), interpolation=method)
    canvas[:, :width] = grey[..., None] * 0.7
    for kind, ink in _INKS.items():
        own = [outcome for outcome in outcomes if outcome.kind == kind]
        corners = np.reshape([one.corners for one in own], (-1, 4, 2)) * scale
        texts = [
            confusion.describe(*one[:2]) + ("" if one.score is None else f" {one.score:.2f}")
            for one in own
        ]
        style = Style(False, line_width=1) if kind == "correct" else Style(True, False, line // 12)
        canvas = draw(canvas, _labelled(corners, texts), ink=ink, style=style)
    canvas = np.pad(canvas, ((3 * line, 0), (0, 0), (0, 0)))
    counts = Counter(outcome.kind for outcome in outcomes)
    for place, (kind, ink) in enumerate(_INKS.items()):
        canvas = _caption(canvas, f"{counts[kind]} {kind}", (place * 5 * line, 2 * line), ink)
    canvas = _caption(canvas, confusion.conditions, (20 * line, 2 * line), (0, 0, 0))
    return _caption(canvas, printable(source)[-_CAPTION_LENGTH:], (0, line), (0, 0, 0))


def _caption(canvas: Image, text: str, bottom_left: tuple[int, int], ink: Colour) -> Image:
    point = np.tile(bottom_left, (1, 4, 1))
    return draw(canvas, _labelled(point, [text]), ink=ink, style=Style(scores=False, line_width=1))


def _labelled(corners: Array, texts: list[str]) -> Detections:
    polygons, ids = corners.astype(np.float32), np.arange(len(texts))
    scores = np.ones(len(texts), np.float32)
    return Detections(upright_boxes(polygons), scores, ids, tuple(texts), polygons=polygons)
