"""COCO's classes."""

from collections.abc import Sequence

NAMES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat",
    "traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog",
    "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella",
    "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard", "sports ball", "kite",
    "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange",
    "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant",
    "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors",
    "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip

_UNUSED_CATEGORY_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
CATEGORY_IDS = tuple(number for number in range(1, 91) if number not in _UNUSED_CATEGORY_IDS)
"""The id that COCO's annotation files give each of the 80 classes."""

GROUPED_NAMES = ("person", *["vehicle"] * 8, *["other"] * 5, *["animal"] * 10, *["other"] * 56)
"""What `--aggregate-labels` calls each class when there is no label file."""


def _by_category_id(names: Sequence[str], unused: str) -> tuple[str, ...]:
    """For the DETR variants, whose 91 classes are COCO's own numbers."""
    name_of = dict(zip(CATEGORY_IDS, names, strict=True))
    return tuple(name_of.get(number, unused.format(number)) for number in range(91))


NAMES_BY_CATEGORY_ID = _by_category_id(NAMES, unused="{}")

DARKNET_SPELLINGS = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def are_coco_names(names: Sequence[str]) -> bool:
    """Whether these are COCO's 80 classes in order, in any of the usual spellings."""

    def plain(name: str) -> str:
        letters = "".join(filter(str.isalpha, name.casefold()))
        return DARKNET_SPELLINGS.get(letters, letters)

    return list(map(plain, names)) == list(map(plain, NAMES))


def grouped(names: Sequence[str]) -> tuple[str, ...] | None:
    """The name of each class's group, or None unless these are COCO's names."""
    if tuple(names) == NAMES_BY_CATEGORY_ID:
        return _by_category_id(GROUPED_NAMES, unused="other")
    return GROUPED_NAMES if are_coco_names(names) else None


def category_ids(names: Sequence[str], added: int = 0) -> Sequence[int]:
    """What COCO JSON calls each class id: COCO's own numbers for its classes, else the same id.

    The last `added` names are second detectors', and follow the first model's numbers.
    """
    if not are_coco_names(names[: len(names) - added]):
        return range(len(names))
    return (*CATEGORY_IDS, *range(CATEGORY_IDS[-1] + 1, CATEGORY_IDS[-1] + 1 + added))
