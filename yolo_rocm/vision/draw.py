"""Draws and crops detections."""

import logging
import math
import subprocess
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from yolo_rocm.settings.outputs import Style
from yolo_rocm.settings.regions import Region
from yolo_rocm.types import Array, Detections, Image, Masks, Size
from yolo_rocm.vision.camera_motion import STILL, Similarity

log = logging.getLogger(__name__)

Colour = tuple[int, int, int]

_PALETTE = """
    28ff50 965000 0096ff ffb928 28ffff b950dc 969600 ff0000 b9b9ff 289696 7373b9 b97396 dc7328
    73b996 dcdc50 287350 ff96dc 289600 ff9696 dc2873 ff7300 b928dc 7373dc 969628 dcdc73 50dcff
    ff5073 ff96ff 009628 b97300 ff00b9 ff9650 ffdc28 009650 b996ff dc28ff 0096b9 ff0073 5073dc
    28b996 509628 ffb996 96ffff ff96b9 ff9600 967300 ff28dc 739600 7396ff ff7396 b996dc ff9673
    ffb950 ff50ff 50dcdc ff0028 b97373 dc2896 739628 2850ff dcdc00 b99628 ff2828 b950b9 5050ff
    ffdc73 ff73ff 00b9ff dc7300 9650b9 ff5096 509600 dc96ff b99600 50b996 00dcff 00ffdc ffb9b9
    b95073 9696ff b9ff00 b900ff 289673 0073ff dc0050 00dc73 dc9600 73b9ff b9dc28 dc73ff dc7350
""".split()  # noqa: SIM905
"""RGB by class id. Chosen by a search, so that neighbouring ids, and COCO's classes that share a
scene, are far apart to the eye. tests/vision/test_colours.py has the distances."""
_LONGEST_LABEL = 60
_MASK_OPACITY = 0.45
_WHITE = (255, 255, 255)
_REGION_COLOURS = {"line": (0, 255, 255), "zone": (255, 0, 255), "ignored area": (128, 128, 128)}

_VISIBLE_SCORE = 0.5
_COCO_POINTS = 17
_COCO_LIMBS = (
    *((0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 5), (4, 6)),  # Head
    *((5, 6), (5, 11), (6, 12), (11, 12)),  # Trunk
    *((5, 7), (7, 9), (6, 8), (8, 10)),  # Arms
    *((11, 13), (13, 15), (12, 14), (14, 16)),  # Legs
)

_LINE_HEIGHT = 1.3
_TRAIL_FRAMES = 45
_PLAIN = Style()


def draw(
    image: Image,
    detections: Detections,
    trails: Sequence[Array] = (),
    ink: Colour | None = None,
    style: Style = _PLAIN,
) -> Image:
    """`trails` holds each tracked detection's recent path. `ink` replaces the classes' colours."""
    canvas = image.copy()
    thickness, font_pixels = _pen_sizes(image)
    thickness = int(style.line_width or thickness)
    corners = detections.boxes.round().astype(int).tolist()
    colours = [ink or class_colour(class_id) for class_id in detections.class_ids.tolist()]
    labels = detections.labels.tolist()

    worst_first = range(len(detections) - 1, -1, -1)  # So that the best ends up on top.
    if detections.masks is not None:
        for row in worst_first:
            _draw_mask(canvas, image, detections.masks, row, colours[row])
    for trail, colour in zip(trails, colours, strict=False):
        cv2.polylines(canvas, [trail.round().astype(np.int32)], False, colour, thickness)
    for row in worst_first:
        if detections.polygons is None:
            left, top, right, bottom = corners[row]
            cv2.rectangle(canvas, (left, top), (right - 1, bottom - 1), colours[row], thickness)
        else:
            polygon = detections.polygons[row].round().astype(np.int32)
            cv2.polylines(canvas, [polygon], True, colours[row], thickness, cv2.LINE_AA)
            # The upright box's corner is in empty space, so the label goes on the highest corner.
            corners[row] = polygon[np.lexsort(polygon.T)[0]].clip(0).tolist()
        if detections.keypoints is not None:
            _draw_pose(canvas, detections.keypoints[row], colours[row], thickness)
    for row in worst_first if style.labels else ():
        words = [" ".join(labels[row].split())[:_LONGEST_LABEL]]
        words += [f" {detections.scores[row]:.2f}"] * style.scores
        for one in () if detections.attributes is None else detections.attributes[row].values():
            words.append(f" | {' '.join(one['label'].split())[:_LONGEST_LABEL]}")
            words += [f" {one['score']:.2f}"] * style.scores
        if detections.track_ids is not None and detections.track_ids[row] >= 0:
            words.insert(0, f"#{detections.track_ids[row]} ")
        label = _label_image(
            np.hstack([_text_mask(word, font_pixels) for word in words]), colours[row]
        )
        _place_label(canvas, label, corners[row][0] - thickness // 2, corners[row][1])
    return canvas


def draw_regions(
    canvas: Image, regions: Sequence[Region], captions: Sequence[str] = (), sway: Similarity = STILL
) -> None:
    """In place. A line's arrow points in. `captions` replace the lines' and zones' names."""
    thickness, font_pixels = _pen_sizes(canvas)
    size, remaining = (canvas.shape[0], canvas.shape[1]), iter(captions)
    labels: list[tuple[Array, int, int]] = []
    for region in regions:
        at_rest, colour = region.in_pixels(size), _REGION_COLOURS[region.kind]
        points = sway.points(at_rest)
        outline = [points.round().astype(np.int32)]
        cv2.polylines(canvas, outline, region.kind != "line", colour, thickness, cv2.LINE_AA)
        if region.kind == "line":
            middle, (x, y) = points.mean(axis=0), points[1] - points[0]
            tip = middle + np.array([y, -x]) * 2.5 * font_pixels / (math.hypot(x, y) or 1)
            start, end = np.round([middle, tip]).astype(int).tolist()
            cv2.arrowedLine(canvas, start, end, colour, thickness, cv2.LINE_AA, tipLength=0.3)
        caption = " ".join(next(remaining, region.name).split()) if region.is_counted else "ignored"
        label = _label_image(_text_mask(caption[-_LONGEST_LABEL:], font_pixels), colour)
        left, top = points[np.lexsort(at_rest.T)[0]].round().astype(int).tolist()
        left, top = max(0, min(left, size[1] - label.shape[1])), max(top, len(label))
        beside = [y for other, x, y in labels if -label.shape[1] < left - x < other.shape[1]]
        while any(abs(top - y) < len(label) for y in beside):  # It would cover another's totals.
            top += len(label)
        labels.append((label, left, top))
    for label, left, top in labels:
        _place_label(canvas, label, left, top)


def _pen_sizes(image: Image) -> tuple[int, int]:
    """The thickness of lines and the height of letters, in pixels."""
    scale = sum(image.shape[:2]) / 2
    return max(1, round(scale / 350)), max(10, round(scale / 56))


def class_colour(class_id: int) -> Colour:
    """A BGR colour."""
    red, green, blue = bytes.fromhex(_PALETTE[class_id % len(_PALETTE)])
    return blue, green, red


def are_seen(keypoints: Array, image_size: Size) -> Array:
    """Which keypoints are visible. A model also places hidden ones, with a low score."""
    points = keypoints[..., :2]
    is_inside = ((points > 0) & (points < image_size[::-1])).all(axis=-1)  # Else it was clipped.
    return np.asarray(is_inside & (keypoints[..., 2] >= _VISIBLE_SCORE))


def skeleton(keypoints: Array, image_size: Size) -> tuple[Array, Array]:
    """One detection's visible points, [N, 2], and the limbs between them, [M, 2, 2]."""
    points, is_seen = keypoints[:, :2], are_seen(keypoints, image_size)
    # A model file does not hold its skeleton, so only COCO's is known.
    limbs = np.array(_COCO_LIMBS if len(points) == _COCO_POINTS else (), int).reshape(-1, 2)
    return points[is_seen], points[limbs[is_seen[limbs].all(axis=1)]]


def crop(image: Image, box: Array) -> Image:
    """A view of every pixel that the box touches, and never fewer than one."""
    left, top, right, bottom = box.tolist()
    left, top = min(int(left), image.shape[1] - 1), min(int(top), image.shape[0] - 1)
    return image[top : max(math.ceil(bottom), top + 1), left : max(math.ceil(right), left + 1)]


class Trails:
    """The recent path of each track."""

    def __init__(self) -> None:
        self._recent: deque[dict[int, list[float]]] = deque(maxlen=_TRAIL_FRAMES)

    def extend(self, found: Detections, sway: Similarity = STILL) -> list[Array]:
        """Adds a frame, and returns each detection's path: the bottom centres of its boxes."""
        track_ids = [] if found.track_ids is None else found.track_ids.tolist()
        feet = np.column_stack([found.boxes[:, ::2].mean(axis=1), found.boxes[:, 3]])
        self._recent.append(
            dict(zip(track_ids, sway.inverse().points(feet).tolist(), strict=False))
        )
        paths = (
            [f[track] for f in self._recent if track in f and track >= 0] for track in track_ids
        )
        return [sway.points(np.array(path)) for path in paths]


def _draw_mask(canvas: Image, image: Image, masks: Masks, row: int, colour: Colour) -> None:
    """Blends with the untouched image, so that overlapping masks do not become opaque."""
    patch, (left, top) = masks.patches[row], masks.origins[row]
    if patch.size:
        window = np.s_[top : top + patch.shape[0], left : left + patch.shape[1]]
        blend = np.column_stack([np.eye(3) * (1 - _MASK_OPACITY), np.array(colour) * _MASK_OPACITY])
        cv2.copyTo(cv2.transform(image[window], blend), patch.astype(np.uint8), canvas[window])


def _draw_pose(canvas: Image, keypoints: Array, colour: Colour, thickness: int) -> None:
    points, limbs = skeleton(keypoints, (canvas.shape[0], canvas.shape[1]))
    for start, end in limbs.round().astype(int).tolist():
        cv2.line(canvas, start, end, colour, thickness, cv2.LINE_AA)
    for point in points.round().astype(int).tolist():
        cv2.circle(canvas, point, thickness + 2, colour, cv2.FILLED, cv2.LINE_AA)
        cv2.circle(canvas, point, thickness, _WHITE, cv2.FILLED, cv2.LINE_AA)


def _label_image(mask: Array, colour: Colour) -> Array:
    margin = mask.shape[0] // 6
    coverage = np.pad(mask, ((0, 0), (margin, margin)))[..., None] / np.float32(255)
    blue, green, red = colour
    ink = 0 if 0.299 * red + 0.587 * green + 0.114 * blue > 140 else 255
    label: Array = np.array(colour) * (1 - coverage) + ink * coverage
    return label.astype(np.uint8)


def _place_label(canvas: Image, label: Array, left: int, box_top: int) -> None:
    """Above the box where there is room, and always inside the image."""
    canvas_height, canvas_width = canvas.shape[:2]
    fit = min(canvas_height / label.shape[0], canvas_width / label.shape[1])
    if fit < 1:
        size = max(1, int(label.shape[1] * fit)), max(1, int(label.shape[0] * fit))
        label = cv2.resize(label, size, interpolation=cv2.INTER_AREA)
    height, width = label.shape[:2]
    top = box_top - height if box_top >= height else box_top
    top = max(0, min(top, canvas_height - height))
    left = max(0, min(left, canvas_width - width))
    canvas[top : top + height, left : left + width] = label


@lru_cache(maxsize=2048)
def _text_mask(text: str, font_pixels: int) -> Array:
    """uint8 coverage. All masks of one font size share their height and baseline."""
    if text.isascii():
        return _with_pillow(text, font_pixels, ImageFont.load_default(font_pixels))
    if path := _system_font_for(text):
        return _with_pillow(text, font_pixels, ImageFont.truetype(path, font_pixels))
    if hasattr(cv2, "FontFace") and (mask := _with_opencv(text, font_pixels)) is not None:
        return mask
    log.warning('No installed font can draw "%s". Install fontconfig and the Noto fonts.', text)
    return _with_pillow(text, font_pixels, ImageFont.load_default(font_pixels))


def _with_pillow(
    text: str, font_pixels: int, font: ImageFont.FreeTypeFont | ImageFont.ImageFont
) -> Array:
    mask = Pillow.new("L", (int(font.getlength(text)) + 1, round(font_pixels * _LINE_HEIGHT)))
    ImageDraw.Draw(mask).text((0, font_pixels), text, 255, font, anchor="ls")
    return np.asarray(mask)


def _with_opencv(text: str, font_pixels: int) -> Array | None:
    """OpenCV 5 embeds a font with accents and Cyrillic, for containers that have no fonts."""
    font = cv2.FontFace("uni")

    def render(characters: str) -> Array:
        height = round(font_pixels * _LINE_HEIGHT)
        mask = np.zeros((height, 2 * font_pixels * len(characters)), np.uint8)
        origin = (0, font_pixels)
        (end, _), _ = cv2.putText(mask, characters, origin, (255,), font, font_pixels)
        return mask[:, : end + 1]

    missing_glyph = render("?")
    if any(np.array_equal(render(c), missing_glyph) for c in set(text) if not c.isascii()):
        return None
    return render(text)


@lru_cache(maxsize=2048)
def _system_font_for(text: str) -> str | None:
    charset = " ".join(f"{ord(character):x}" for character in set(text))
    command = ["fc-list", "--format=%{file}\n", f":charset={charset}:scalable=true:color=false"]
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
        # The shortest name is the regular style of a font: DejaVuSans, not DejaVuSans-Bold.
        return min(
            listing.stdout.splitlines(),
            key=lambda path: ("Sans" not in path, len(path.rpartition("/")[2]), path),
            default=None,
        )
    return None
