"""Searches a log of a million events over HTTP, and times its start-up against an empty log's.

The events are written as JSON lines, so it also times their migration. It fails if a search takes
100 ms, or if start-up grows.
"""

import argparse
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import httpx2

from yolo_rocm.outputs.records import iso_time
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.watch.delivery import Delivery
from yolo_rocm.watch.history_routes import history_routes
from yolo_rocm.watch.schema import StorageSettings
from yolo_rocm.web.routing import RouteTable
from yolo_rocm.web.server import HttpServer

DAYS, CAMERAS = 29, 16
MOST_SEARCH_MS, MOST_ADDED_START_MS = 100, 50
VISIT = (
    {"type": "appear"},
    {"type": "enter", "zone": "porch"},
    {"type": "cross", "line": "gate", "direction": "in"},
    {"type": "exit", "zone": "porch", "dwell": 3.125},
    {"type": "leave"},
)


def events(count: int, began: float) -> Iterator[dict[str, Any]]:
    """One camera sees half of all, and only cars. A bear comes once, at the start."""
    rng = random.Random(1)
    for number in range(count):
        track, step = divmod(number, len(VISIT))
        moment = iso_time(began + DAYS * 86400 * number / count)
        if not step:
            camera = "road" if rng.random() < 0.5 else f"camera{rng.randrange(1, CAMERAS)}"
            label = "car" if camera == "road" else rng.choice(["person", "car", "dog"])
            snapshot = f"{camera}/{moment[:10]}/120000-{track}-0a1b2c.jpg"
        yield VISIT[step] | {
            **{"source": camera, "frame": number, "time": number / 5, "track_id": track},
            **{"label": label if track else "bear", "wall_time": moment, "format": 1},
            **{"score": 0.86788, "box": [312.25, 100.75, 644.25, 532.75], "snapshot": snapshot},
            **{"known_at": moment, "id": f"{number + 1}-955aba1405d4"},
        }


def write_json_lines(folder: Path, records: Iterator[dict[str, Any]]) -> None:
    (folder / "events").mkdir(parents=True)
    first = 1
    while batch := list(itertools.islice(records, 10_000)):
        path = folder / f"events/{batch[0]['wall_time'][:10]}.{first:012}.jsonl"
        path.write_text("".join(json.dumps(one) + "\n" for one in batch))
        first += len(batch)


def opened(folder: Path) -> Delivery:
    return Delivery(StorageSettings.model_construct(folder=folder), None, [], list)


def median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def searches(began: float) -> Iterator[dict[str, object]]:
    """Every mix of filters that match much, little and nothing."""
    day = [began + 86400 * n for n in (1, 15, 15.01, DAYS + 1)]
    spans = [("", ""), (day[1], day[2]), ("", day[0]), (day[3], "")]
    filters = ["", "road", "camera3"], ["", "person", "bear"], ["", "gate"], spans
    for camera, label, region, (since, until) in itertools.product(*filters):
        yield {"camera": camera, "label": label, "region": region, "since": since, "until": until}


def time_searches(delivery: Delivery, began: float) -> float:
    """Returns the slowest search's time."""
    routes = RouteTable(history_routes(delivery.history), "")
    with (
        closing(HttpServer(routes, ServerSettings(port=0))) as server,
        httpx2.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False) as client,
    ):

        def timed(path: str, query: dict[str, Any]) -> float:
            return median_ms(lambda: client.get(path, params=query).raise_for_status())

        slowest = 0.0
        print("\n| Milliseconds | Searches | Median | Slowest |\n|---|---|---|---|")
        for path, more in (
            ("/v1/events", [{}, {"type": "cross"}]),
            ("/v1/objects", [{}, {"order": "oldest"}]),
        ):
            times = [timed(path, query | extra) for query in searches(began) for extra in more]
            print(f"| {path} | {len(times)} | {statistics.median(times):.0f} | {max(times):.0f} |")
            slowest = max(slowest, *times)
        for interval in ("hour", "day"):
            taken = timed("/v1/counts", {"interval": interval})
            print(f"| /v1/counts by {interval} | 1 | {taken:.0f} | |")
    return slowest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    count, began = parser.parse_args().events, time.time() - DAYS * 86400
    with tempfile.TemporaryDirectory() as scratch:
        empty, full = Path(scratch, "empty"), Path(scratch, "full")
        write_json_lines(full, events(count, began))
        start = time.perf_counter()
        opened(full).close()
        seconds, size = time.perf_counter() - start, (full / "events.sqlite").stat().st_size
        print(f"{count:,} events migrated in {seconds:.0f} s, and take {size / 1e6:.0f} MB.")
        none, all_ = (median_ms(lambda one=one: opened(one).close()) for one in (empty, full))
        print(f"Opening and closing takes {all_:.0f} ms, and {none:.0f} ms with no events.")
        with closing(opened(full)) as delivery:
            slowest = time_searches(delivery, began)
    if slowest >= MOST_SEARCH_MS or all_ > none + MOST_ADDED_START_MS:
        sys.exit("Failed: a search is too slow, or start-up has grown.")


if __name__ == "__main__":
    main()
