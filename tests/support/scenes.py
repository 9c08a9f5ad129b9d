"""Pictures for the square-finding network."""

from pathlib import Path

import cv2
import numpy as np

from tests.support.graphs import SIZE

RED_BOX = [32, 0, 64, 32]
BLUE_BOX = [96, 64, 128, 96]
TWO_SQUARES_TEXT = ["32.0 0.0 64.0 32.0: red 0.881", "96.0 64.0 128.0 96.0: blue 0.735"]


def squares(*painted, size=SIZE):
    """A black picture with (box, RGB) rectangles."""
    image = np.zeros((*size, 3), np.uint8)
    for (left, top, right, bottom), rgb in painted:
        image[top:bottom, left:right] = rgb[::-1]
    return image


def two_squares():
    return squares((RED_BOX, (255, 0, 0)), (BLUE_BOX, (0, 0, 230)))


def save(image, name):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())
    return path


def astronaut():
    """A real photo of a person, which scikit-image ships."""
    from importlib.resources import files

    return Path(str(files("skimage") / "data/astronaut.png"))
