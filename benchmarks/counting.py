"""Counts people over lines beside supervision's LineZone, on the same detections.

LineZone gets the tracks of the `trackers` library, and in some rows ours. The truth is each
crossing of a labelled person's bottom centre, where one there and back within a second is none. A
miscount is the difference from the truth, summed over lines and directions. Our rules were tuned on
these sequences, and gain from that definition: if every step over a line counts as true, the best
LineZone is slightly ahead of us.
"""

import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import supervision as sv
from trackers import ByteTrackTracker

from tests.support import mot
from yolo_rocm.vision.track import Tracker

BOTTOM = {"triggering_anchors": [sv.Position.BOTTOM_CENTER]}
OURS = "yolo-rocm"


def line_zone(folder: Path, every: int, our_tracks: bool = False, **settings: object) -> Counter:
    size = np.array(mot.SIZES[folder.name][::-1])
    zones = {
        # Its "in" is the same side as ours.
        name: sv.LineZone(*(sv.Point(*end * size) for end in np.reshape(ends, (2, 2))), **settings)
        for name, ends in mot.LINES.items()
    }
    ours = Tracker(score_threshold=0.25)
    theirs = ByteTrackTracker(frame_rate=mot.FRAMES_PER_SECOND[folder.name] / every)
    for seconds, found in mot.detections_of(folder, every):
        found = ours.update(found, seconds) if our_tracks else found
        tracked = sv.Detections(
            found.boxes, None, found.scores, found.class_ids, tracker_id=found.track_ids
        )
        tracked = tracked if our_tracks else theirs.update(tracked)
        tracked = tracked[tracked.tracker_id >= 0]  # Unconfirmed tracks would share one id.
        for zone in zones.values():
            zone.trigger(tracked)
    return Counter(
        {
            (name, way): getattr(zones[name], f"{way}_count")
            for name in zones
            for way in ("in", "out")
        }
    )


CONTENDERS = {
    OURS: mot.our_counts,
    "LineZone, as it comes": line_zone,
    "LineZone, bottom centre": partial(line_zone, **BOTTOM),
    "... and 3 frames to cross": partial(line_zone, **BOTTOM, minimum_crossing_threshold=3),
    "LineZone, bottom centre, on our tracks": partial(line_zone, our_tracks=True, **BOTTOM),
    "... and 3 frames": partial(line_zone, our_tracks=True, **BOTTOM, minimum_crossing_threshold=3),
}


def main(data: Path) -> bool:
    folders = [data / "video/mot" / name for name in mot.FRAMES_PER_SECOND]
    names, wins = " | ".join(folder.name for folder in folders), True
    for every in (1, 5):
        counts = {
            name: [run(folder, every) for folder in folders] for name, run in CONTENDERS.items()
        }
        for title, hover_seconds in (("hovering counts once", 1), ("every step counts", 0)):
            truths = [mot.true_counts(folder, hover_seconds) for folder in folders]
            rows = {name: list(map(mot.miscounts, each, truths)) for name, each in counts.items()}
            print(f"\n| Miscounts, --every {every}, {title} | {names} | All |\n{'|---' * 6}|")
            for name, row in ({"True crossings": [t.total() for t in truths]} | rows).items():
                print(f"| {name}", *row, f"{sum(row)} |", sep=" | ", flush=True)
            if hover_seconds:
                wins &= sum(rows.pop(OURS)) < min(map(sum, rows.values()))
    print(f"\n| | {names} |\n|---|---|---|---|---|")
    print("| HOTA", *(f"{mot.hota(folder):.3f}" for folder in folders), sep=" | ", end=" |\n")
    return wins


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    sys.exit(not main(Path(sys.argv[1])))
