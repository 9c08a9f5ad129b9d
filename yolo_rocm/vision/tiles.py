"""Cuts an image into tiles, and maps detections from tiles or a reduced copy back to it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from yolo_rocm.types import Array, Detections, Image, Masks, Size, Window
from yolo_rocm.vision.boxes import (
    area,
    corners_of,
    intersection,
    iou,
    nms,
    polygon_areas,
    rotated_nms,
    shared_areas,
    upright_boxes,
)

_EDGE_SHARE = 0.008
"""A box this close to a seam, as a share of the tile's side, may be cut by it."""
_SAME_OBJECT_IOU = 0.5
_CONTAINED_SHARE = 0.7
_SAME_POLYGON_SHARE = 0.5
"""Slanted neighbours have nearly the same upright box, so their polygons tell them apart."""


def tile_windows(image_size: Size, tile_size: Size, overlap: float) -> list[Window]:
    """The whole image first, then evenly spread tiles that overlap by at least `overlap`."""

    def spans(length: int, side: int) -> list[tuple[int, int]]:
        side = min(side, length)
        count = 1 + math.ceil((length - side) / max(1, int(side * (1 - overlap))))
        starts = np.linspace(0, length - side, count).round().astype(int).tolist()
        return [(start, start + side) for start in starts]

    height, width = image_size
    tiles = [
        (left, top, right, bottom)
        for top, bottom in spans(height, tile_size[0])
        for left, right in spans(width, tile_size[1])
    ]
    return [(0, 0, width, height), *tiles] if len(tiles) > 1 else tiles


def cut_out(image: Image, window: Window) -> Image:
    """A window that passes the right edge goes on at the left."""
    left, top, right, bottom = window
    rows, beyond = image[top:bottom], right - image.shape[1]
    return np.hstack([rows[:, left:], rows[:, :beyond]]) if beyond > 0 else rows[:, left:right]


def merge_tiles(
    found: Sequence[Detections], windows: Sequence[Window], iou_threshold: float, agnostic: bool
) -> Detections:
    """One detection per object, from what was `found` in each window's own coordinates.

    Complete boxes go through NMS. A box that a seam cuts is dropped if it is part of a complete
    one, and otherwise joined with its other pieces.
    """
    views = np.repeat(np.array(windows, np.float32), [len(part) for part in found], axis=0)
    image_size = windows[0][3], windows[0][2]
    seen = _concatenate(found, views[:, :2], image_size)
    boxes, polygons = seen.boxes, seen.polygons
    classes = np.zeros_like(seen.class_ids) if agnostic else seen.class_ids

    margins = np.tile(views[:, 2:] - views[:, :2], 2) * _EDGE_SHARE
    is_cut = ((np.abs(boxes - views) <= margins) & (views != windows[0])).any(axis=1)
    complete = np.flatnonzero(~is_cut)
    complete = complete[_nms(seen[complete], iou_threshold, agnostic)]

    pieces = []
    for piece in np.flatnonzero(is_cut).tolist():
        candidates = complete[classes[complete] == classes[piece]]
        if polygons is not None:
            candidates = candidates[_lies_on(polygons[piece], polygons[candidates])]
        if not _is_part_of(boxes[piece], views[piece], boxes[candidates]):
            pieces.append(piece)

    groups = [*complete[:, None], *_group_pieces(np.array(pieces, np.intp), seen, views, classes)]
    objects = _join_pieces(seen, groups, views, image_size)
    return objects[_nms(objects, iou_threshold, agnostic)]


def _concatenate(found: Sequence[Detections], origins: Array, image_size: Size) -> Detections:
    """All the rows, each moved by its row of `origins`: its tile's left and top."""

    def stacked(name: str) -> Array:
        return np.concatenate([getattr(part, name) for part in found])

    boxes = stacked("boxes") + np.tile(origins, 2)
    whole = Detections(boxes, stacked("scores"), stacked("class_ids"), found[0].names)
    if masks := [part.masks for part in found if part.masks is not None]:
        corners = np.concatenate([part.origins for part in masks]) + origins.astype(np.int64)
        patches = tuple(patch for part in masks for patch in part.patches)
        whole = replace(whole, masks=Masks(image_size, corners, patches))
    if found[0].keypoints is not None:
        keypoints = stacked("keypoints")
        keypoints[..., :2] += origins[:, None]
        whole = replace(whole, keypoints=keypoints)
    if found[0].polygons is not None:
        whole = replace(whole, polygons=stacked("polygons") + origins[:, None])
    return whole


def _nms(found: Detections, iou_threshold: float, agnostic: bool) -> Array:
    class_ids = None if agnostic else found.class_ids
    if found.polygons is not None:
        return rotated_nms(found.polygons, found.scores, class_ids, iou_threshold)
    return nms(found.boxes, found.scores, class_ids, iou_threshold)


def _is_part_of(piece: Array, view: Array, complete: Array) -> bool:
    is_inside = area(intersection(complete, piece)) > _CONTAINED_SHARE * area(piece)
    return bool((is_inside | (iou(intersection(complete, view), piece) > _SAME_OBJECT_IOU)).any())


def _group_pieces(pieces: Array, seen: Detections, views: Array, classes: Array) -> list[Array]:
    """The pieces of each object, with the best one first."""
    boxes, remaining = seen.boxes, pieces[np.argsort(-seen.scores[pieces], kind="stable")]
    groups = []
    while len(remaining):
        members, remaining = [remaining[0]], remaining[1:]
        for member in members:  # The list grows as neighbours are found.
            # Two pieces are one object if they match where their tiles overlap.
            here, there = boxes[member], boxes[remaining]
            is_near = (area(intersection(here, there)) > 0) & (
                classes[remaining] == classes[member]
            )
            is_same = is_near & (views[remaining] != views[member]).any(axis=1)
            is_same[is_same] = _are_same_object(seen, views, member, remaining[is_same])
            members.extend(remaining[is_same])
            remaining = remaining[~is_same]
        groups.append(np.array(members))
    return groups


def _are_same_object(seen: Detections, views: Array, row: int, others: Array) -> Array:
    overlap = intersection(views[row], views[others])
    if seen.polygons is None:
        here = intersection(seen.boxes[row], overlap)
        return iou(here, intersection(seen.boxes[others], overlap)) > _SAME_OBJECT_IOU
    pair = seen.polygons[np.full_like(others, row)], seen.polygons[others]
    windows = corners_of(overlap, np.zeros(len(others)))
    larger = np.maximum(*(shared_areas(windows, polygons) for polygons in pair))
    return np.asarray(shared_areas(*pair) > _SAME_POLYGON_SHARE * larger)


def _lies_on(piece: Array, polygons: Array) -> Array:
    pieces = np.broadcast_to(piece, polygons.shape)
    return shared_areas(pieces, polygons) > _SAME_POLYGON_SHARE * polygon_areas(pieces)


def _join_pieces(
    found: Detections, groups: Sequence[Array], views: Array, image_size: Size
) -> Detections:
    """A row for each group of rows, with the score and class of its first.

    `views` holds the tile that each row was seen in.
    """
    fused = found[np.array([group[0] for group in groups], np.intp)]  # A copy, safe to modify.
    patches = list(fused.masks.patches) if fused.masks is not None else []
    for row, group in enumerate(groups):
        if len(group) == 1:
            continue
        pieces = found[group]
        fused.boxes[row] = *pieces.boxes[:, :2].min(axis=0), *pieces.boxes[:, 2:].max(axis=0)
        if fused.masks is not None and pieces.masks is not None:
            fused.masks.origins[row], patches[row] = _union(pieces.masks)
        if fused.keypoints is not None and pieces.keypoints is not None:
            fused.keypoints[row] = _best_points(pieces.keypoints, views[group])
        if fused.polygons is not None and pieces.polygons is not None:
            fused.polygons[row] = cv2.boxPoints(cv2.minAreaRect(pieces.polygons.reshape(-1, 2)))
            fused.boxes[row] = upright_boxes(fused.polygons[[row]])[0].clip(0, image_size[::-1] * 2)
    if fused.masks is None:
        return fused
    return replace(fused, masks=replace(fused.masks, patches=tuple(patches)))


def _union(masks: Masks) -> tuple[Array, Array]:
    """The origin and the patch."""
    origin = masks.origins.min(axis=0)
    starts = masks.origins - origin
    ends = starts + [patch.shape[::-1] for patch in masks.patches]
    union = np.zeros(ends.max(axis=0)[::-1], bool)
    for patch, (left, top), (right, bottom) in zip(masks.patches, starts, ends, strict=True):
        union[top:bottom, left:right] |= patch
    return origin, union


def _best_points(keypoints: Array, views: Array) -> Array:
    """Each point from the piece that scores it highest, preferring tiles that contain it."""
    points = keypoints[..., :2]
    is_in_view = ((points > views[:, None, :2]) & (points < views[:, None, 2:])).all(axis=-1)
    best = (keypoints[..., 2] + is_in_view).argmax(axis=0)
    return np.asarray(keypoints[best, np.arange(len(best))])
