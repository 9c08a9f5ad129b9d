"""Comparisons of detections."""

import json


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
