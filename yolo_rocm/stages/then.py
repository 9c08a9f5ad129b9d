"""--then: runs second models on the crops of detections, which gain attributes and children.

A tracked object is looked at a few times, on its best crops, and the answers vote. A second
detector runs on every frame, since a box that was only moved along with its parent could be wrong.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from yolo_rocm.errors import InputError
from yolo_rocm.settings.reading import FullSize
from yolo_rocm.stages.chain import Chain, CropModel, Step
from yolo_rocm.stages.stage import (
    REPLAYED,
    Needs,
    PerSequence,
    ResultStage,
    on_threads,
    stage_threads,
)
from yolo_rocm.system.memory import attempt
from yolo_rocm.types import (
    Array,
    Attribute,
    Detections,
    Masks,
    Result,
    keeping,
)
from yolo_rocm.vision.boxes import area, intersection
from yolo_rocm.vision.draw import crop
from yolo_rocm.vision.track import Tracked

ANSWERS = "second models' answers"
"""A note that holds them as JSON, so that a resumed run needs no pixels."""
_PLAIN_LOOKS = 3
_LOOK_SECONDS = 1.0
_BETTER_CROP = 2.0
_EDGE_PIXELS = 2
_SAME_SHARE = 0.6
"""Of the smaller of two boxes, that must lie in the other."""
_CUT_OFF_WEIGHT = 0.25


@dataclass
class _Ballot:
    """One second model's answers about one tracked object."""

    votes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    weight: float = 0
    best_quality: float = 0
    looks: int = 0
    looked_at: float = 0

    def wants_look(self, quality: float, time: float) -> bool:
        """At first sight, whenever its crop is much better, and twice more on a like crop."""
        is_due = self.looks < _PLAIN_LOOKS and time - self.looked_at >= _LOOK_SECONDS
        return quality >= self.best_quality * (1 / _BETTER_CROP if is_due else _BETTER_CROP)

    def add(self, label: str, score: float, quality: float, time: float) -> None:
        self.votes[label] += quality * score
        self.weight, self.best_quality = self.weight + quality, max(self.best_quality, quality)
        self.looks, self.looked_at = self.looks + 1, time

    @property
    def winner(self) -> Attribute:
        """Its score is its mean over all the looks, in which another answer counts as 0."""
        label = max(self.votes, key=self.votes.__getitem__)
        return Attribute(label=label, score=round(self.votes[label] / self.weight, 5))


_Ballots = dict[tuple[Hashable, ...], _Ballot]
"""By the object's track id, its place in its parents if it is a child, and the step."""


class ThenStage(ResultStage):
    """It follows `Track`, and goes before `Hide`, which spoils the pixels."""

    def __init__(self, chain: Chain, is_tracked: bool = False) -> None:
        looks_rarely = is_tracked and not chain.has_children
        self.needs = Needs(full_size=FullSize.RARELY if looks_rarely else FullSize.OFTEN)
        self._chain = chain
        self._ballots: PerSequence[_Ballots] = PerSequence(joins_files=True)

    def __call__(self, results: Iterable[Result]) -> Iterator[Result]:
        threads = stage_threads()

        def task(result: Result) -> Callable[[], Result]:
            if result.error is None and result.detections.track_ids is None:
                return partial(self.apply, result, threads)
            done = self.apply(result)  # Votes need the frames in order.
            return lambda: done

        return on_threads(map(task, results))

    def apply(self, result: Result, callers: int = 1) -> Result:
        if result.error is not None:
            return result
        found = attempt(partial(self._run_all, result, callers), f'"{result.source}"')
        if isinstance(found, InputError):
            return Result.failed_on(result.frame, found)
        return result.but(detections=found)

    def _run_all(self, result: Result, callers: int) -> Detections:
        chain, found = self._chain, result.detections
        attributes = np.array([{} for _ in range(len(found))], object) if chain.attributes else None
        parents = np.full(len(found), -1) if chain.has_children else None
        found = replace(found, names=chain.labels.names, attributes=attributes, parents=parents)
        ballots: _Ballots = {}
        if isinstance(found, Tracked):
            ballots = self._ballots.get(result.origin, dict)
            for key in [key for key in ballots if key[0] not in found.open_tracks]:
                del ballots[key]
        for number, step in enumerate(chain.steps):
            ask = partial(_ask, result, number, step.model, callers)
            if step.first_class is None:
                _add_attribute(found, result, (number, step), ballots, ask)
            else:
                found = _with_children(found, step, ask)
        return keeping(found, chain.reported[found.class_ids])


def _ask(result: Result, step: int, model: CropModel, callers: int, boxes: Array) -> list[Any]:
    """For each box: a label and its score, or rows of a box, a score and a class id."""
    answers = result.notes.setdefault(ANSWERS, {})
    keys = [f"{step} {box}" for box in boxes.round(2).astype(str).tolist()]
    if REPLAYED not in result.notes and keys:
        crops = [crop(result.frame.image, box.round()) for box in boxes]
        for key, found in zip(keys, model(crops, callers=callers), strict=True):
            rows = np.column_stack([found.boxes, found.scores, found.class_ids]).tolist()
            answers[key] = rows if model.labels else (found.names[0], float(found.scores[0]))
    if not answers.keys() >= set(keys):
        hint = "Run it again, without --resume."
        raise InputError("The earlier run did not look at one of its objects.", hint)
    return [answers[key] for key in keys]


def _add_attribute(
    found: Detections,
    result: Result,
    numbered: tuple[int, Step],
    ballots: _Ballots,
    ask: Callable[[Array], list[Any]],
) -> None:
    """An object keeps its attribute while its label flickers to another class."""
    assert found.attributes is not None
    (number, step), frame = numbered, result.frame
    keys = [(*identity, number) for identity in _identities(found)]
    is_taken, time = step.takes[found.class_ids], frame.recording_time or 0
    is_whole = (found.boxes[:, :2] > _EDGE_PIXELS).all(axis=1)
    is_whole &= (found.boxes[:, 2:] < np.array([frame.width, frame.height]) - _EDGE_PIXELS).all(1)
    weights = np.where(is_whole, 1, _CUT_OFF_WEIGHT) * found.scores
    qualities = np.maximum(weights * np.sqrt(area(found.boxes)), 1e-6).tolist()
    rows = [
        row
        for row in np.flatnonzero(is_taken)
        if ballots.get(keys[row], _Ballot()).wants_look(qualities[row], time)
    ]
    for row, (label, score) in zip(rows, ask(found.boxes[rows]), strict=True):
        ballots.setdefault(keys[row], _Ballot()).add(label, score, qualities[row], time)
    for attributes, key in zip(found.attributes, keys, strict=True):
        if key in ballots:
            attributes[step.model.then.name] = ballots[key].winner


def _identities(found: Detections) -> list[tuple[Hashable, ...]]:
    """A child is known by its parent, its class, and its place from the left among its like."""
    ids = np.arange(len(found)) if found.track_ids is None else found.track_ids
    identities: list[tuple[Hashable, ...]] = [(number,) for number in ids.tolist()]
    if found.parents is None:
        return identities
    kinds = list(zip(found.parents.tolist(), found.class_ids.tolist(), strict=True))
    totals = Counter(kinds)
    for row in np.flatnonzero(found.parents >= 0):
        (parent, class_id), left = kinds[row], found.boxes[row, 0]
        place = sum(kind == kinds[row] and found.boxes[n, 0] < left for n, kind in enumerate(kinds))
        identities[row] = (*identities[parent], class_id, place, totals[kinds[row]])
    return identities


def _with_children(found: Detections, step: Step, ask: Callable[[Array], list[Any]]) -> Detections:
    """They come after all that was found before. Where parents overlap, each comes once."""
    taken = np.flatnonzero(step.takes[found.class_ids])
    parts = [np.array(rows, np.float32).reshape(-1, 6) for rows in ask(found.boxes[taken])]
    if not any(map(len, parts)):
        return found
    parents, rows = np.repeat(taken, list(map(len, parts))), np.concatenate(parts)
    boxes = rows[:, :4] + np.tile(found.boxes[parents, :2].round(), 2)
    class_ids = rows[:, 5].astype(np.int64) + (step.first_class or 0)
    kept = _distinct(boxes, rows[:, 4], class_ids, parents)
    boxes, count = boxes[kept], len(kept)
    new = {"boxes": boxes, "scores": rows[kept, 4], "class_ids": class_ids[kept]}
    new |= {"parents": parents[kept], "track_ids": np.full(count, -1)}
    new["attributes"] = np.array([{} for _ in range(count)], object)
    new["polygons"] = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    if found.keypoints is not None:
        new["keypoints"] = np.zeros((count, *found.keypoints.shape[1:]), np.float32)
    earlier = {name: array for name in new if (array := getattr(found, name)) is not None}
    joined: dict[str, Any] = {name: np.concatenate([earlier[name], new[name]]) for name in earlier}
    if found.masks is not None:
        joined["masks"] = _with_boxes(found.masks, boxes)
    return replace(found, **joined)


def _distinct(boxes: Array, scores: Array, class_ids: Array, parents: Array) -> Array:
    """Best first. Another parent's crop may hold the same object, or a part of it."""
    kept: list[int] = []
    areas = area(boxes)
    for row in np.argsort(-scores, kind="stable").tolist():
        rivals = [n for n in kept if class_ids[n] == class_ids[row] and parents[n] != parents[row]]
        shared = area(intersection(boxes[rivals], boxes[row]))
        if not (shared > _SAME_SHARE * np.minimum(areas[rivals], areas[row])).any():
            kept.append(row)
    return np.array(kept)


def _with_boxes(masks: Masks, boxes: Array) -> Masks:
    """A child's mask is its box."""
    corners = boxes.round().astype(np.int64).clip(0, masks.image_size[::-1] * 2)
    patches = (np.ones((bottom - top, right - left), bool) for left, top, right, bottom in corners)
    origins = np.concatenate([masks.origins, corners[:, :2]])
    return replace(masks, origins=origins, patches=(*masks.patches, *patches))
