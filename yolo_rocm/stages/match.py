"""What --only-matches, --print0 and --sort take for a match."""

import math
from collections import Counter
from operator import itemgetter

from yolo_rocm.stages.count import crossings
from yolo_rocm.stages.view import view_of
from yolo_rocm.types import Attributes, Detections, Result
from yolo_rocm.vision.analytics import are_in

_ENOUGH = 2.0
"""Two frames never add up to this, unless they are far apart."""
_LEAST_WEIGHED_SECONDS = 0.125
_LEAST_WEIGHED_SCORE = 0.25
_FADING_SECONDS = 2.0


def sorted_as(label: str, attributes: Attributes | None) -> list[str]:
    """What second models say of a detection, or else its own label."""
    return [one["label"] for one in (attributes or {}).values() if one["label"]] or [label]


def scored_labels(found: Detections) -> dict[str, float]:
    """The best score under each label that the detections are sorted as."""
    attributes = [None] * len(found) if found.attributes is None else found.attributes
    rows = zip(found.labels.tolist(), attributes, found.scores.tolist(), strict=True)
    worst_first = sorted(rows, key=itemgetter(2))
    return {name: score for label, own, score in worst_first for name in sorted_as(label, own)}


def matches(result: Result) -> set[str]:
    """A frame's labels. With lines or zones, those in a zone or just seen to cross a line."""
    found, (regions, movement) = result.detections, view_of(result)
    if not any(region.is_counted for region in regions):
        return set(scored_labels(found))
    size, labels = (result.frame.height, result.frame.width), crossings(result)
    for zone in (region for region in regions if region.kind == "zone" and len(found)):
        labels.update(scored_labels(found[are_in(zone, found.boxes, size, movement.sway)]))
    return labels


class Evidence:
    """Tells what is in a video from what flickers in a few of its frames.

    Each label's best scores add up, and fade. A frame weighs more if few are looked at.
    """

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float]] = {}
        """Each with the time of its last part."""
        self._seen: Counter[str] = Counter()
        self._frames, self._time = 0, math.inf

    def add(self, found: Detections, time: float, frame_seconds: float) -> set[str]:
        """Returns the labels of this frame for which there is now enough."""
        seconds = min(max(time - self._time, frame_seconds), _FADING_SECONDS)
        weight, enough = max(1, seconds / _LEAST_WEIGHED_SECONDS), set()
        self._frames, self._time = self._frames + 1, time
        for label, score in scored_labels(found).items():
            before, then = self._sums.get(label, (0, time))
            total = before * math.exp((then - time) / _FADING_SECONDS)
            total += weight * max(score, _LEAST_WEIGHED_SCORE)
            self._sums[label] = total, time
            self._seen[label] += 1
            enough.update([label] * (total >= _ENOUGH))
        return enough

    def usual(self) -> set[str]:
        """The labels in half of the frames or more, for a clip too short to give enough."""
        return {label for label, count in self._seen.items() if 2 * count >= self._frames}

    def glimpsed(self) -> set[str]:
        return set(self._seen)
