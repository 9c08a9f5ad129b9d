"""Comparisons of detections."""

import json

import numpy as np


def as_exported(name):
    """The settings that give other tools' numbers for one of the real models."""
    side = 320 if "320" in str(name) else 416 if "yolox" in str(name) else 640
    return {"imgsz": (side, side), "full_decode": True}


def iou(a, b):
    width = max(0, min(a[2], b[2]) - max(a[0], b[0]))
    height = max(0, min(a[3], b[3]) - max(a[1], b[1]))
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return width * height / (areas - width * height)


def rows(detections):
    columns = (detections.boxes.tolist(), detections.scores.tolist(), detections.labels)
    return [
        {"box": box, "score": score, "label": label, "class_id": int(class_id)}
        for box, score, label, class_id in zip(*columns, detections.class_ids, strict=True)
    ]


def parse_line(line):
    corners, _, rest = line.partition(": ")
    label, _, score = rest.rpartition(" ")
    return {"box": [float(n) for n in corners.split()], "score": float(score), "label": label}


def clipped(row, width, height):
    limits = (width, height) * 2
    return {**row, "box": [min(max(n, 0), top) for n, top in zip(row["box"], limits, strict=True)]}


def reference(data, name):
    return json.loads((data / "reference" / f"{name}.json").read_text())


def assert_same(found, expected, min_iou=0.999, score_within=1e-4):
    """Every expected row has its own match, and nothing else was found."""
    assert expected
    assert len(found) == len(expected), (found, expected)
    unmatched = list(found)
    for row in expected:
        key = "class_id" if "class_id" in row else "label"
        same_class = [other for other in unmatched if other[key] == row[key]]
        assert same_class, (row, found)
        match = max(same_class, key=lambda other: iou(other["box"], row["box"]))
        assert iou(match["box"], row["box"]) > min_iou, (match, row)
        assert abs(match["score"] - row["score"]) < score_within, (match, row)
        unmatched.remove(match)


def assert_alike(
    found, expected, pixels=0.05, score_within=1e-4, area_share=0.002, among_others=False
):
    """Two Detections hold the same objects, with the same masks, keypoints and polygons."""
    assert len(expected) > 0
    assert among_others or len(found) == len(expected), (found, expected)
    distances = np.abs(expected.boxes[:, None] - found.boxes).max(axis=2)
    distances += 1e6 * (expected.class_ids[:, None] != found.class_ids)
    found = found[distances.argmin(axis=1)]
    assert distances.min(axis=1).max() < pixels
    np.testing.assert_allclose(found.scores, expected.scores, atol=score_within)
    for extra in ("keypoints", "polygons"):
        if getattr(expected, extra) is not None:
            np.testing.assert_allclose(getattr(found, extra), getattr(expected, extra), atol=pixels)
    if expected.masks is not None:
        differing = (np.asarray(found.masks) ^ np.asarray(expected.masks)).sum(axis=(1, 2))
        assert (differing <= area_share * expected.masks.areas + 2).all()
