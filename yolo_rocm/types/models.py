"""What a model takes, and what it calls its classes."""

from dataclasses import dataclass, field

Groups = tuple[tuple[int, ...], ...]
"""Class ids whose probabilities are summed. A group is reported as its first id."""
STRIDE = 32
"""The usual largest stride of a YOLO. An input's sides are multiples of it."""


@dataclass(frozen=True)
class Normalisation:
    """A model takes (pixel / 255 - mean) / std, with its channels in this order."""

    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    channel_order: str = "rgb"


@dataclass(frozen=True)
class Labels:
    """A name for every class id, and how classes merge."""

    names: tuple[str, ...]
    groups: Groups | None = None
    origin: str = field(default="the model's own names", compare=False)
    """Where the names came from, for the user."""
