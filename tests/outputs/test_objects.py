from pathlib import Path

import pandas as pd
import pytest

from tests.support import recorder, scenes
from tests.support.cli import records, run
from tests.support.recorder import DOOR, GATE, TWO_VISITS, frames, photo, rows

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
OBJECTS = "--objects", "objects.csv"


def filled(*left_out):
    found = rows("objects.csv")
    return [
        {key: cell for key, cell in row.items() if cell and key not in left_out} for row in found
    ]


def test_a_row_tells_all_that_an_object_did():
    recorder.record(TWO_VISITS)
    far = "--line", "far=96,0,96,96"
    run("detect", "door", *DOOR, *GATE, *far, *OBJECTS, "--crops", "crops", "--clips", "clips")
    red, blue = filled("score", "crop")
    assert red == {
        **{"source": "door/20260301_080004.mp4", "status": "found", "label": "red", "count": "1"},
        **{"wall_time": "2026-03-01T08:00:06.000", "last_wall_time": "2026-03-01T08:00:16.500"},
        **{"first_time": "2.0", "last_time": "12.5", "track_id": "1", "zones": "door:7.0"},
        **{"lines": "gate:in > far:in > far:out > gate:out", "from": "gate", "to": "gate"},
        "clips": "clips/2026-03-01_08-00-08_red.mp4",
    }
    assert (blue["label"], blue["track_id"]) == ("blue", "2")
    table = pd.read_csv("objects.csv")
    assert table["score"].tolist() == pytest.approx([0.88, 0.73], abs=0.03)
    assert all(Path(crop).is_file() for crop in table["crop"])
    turns = table.pivot_table("count", "from", "to", "sum")
    assert turns.loc["gate", "gate"] == 2


def test_the_crop_is_that_of_the_best_score():
    images = frames("111", (220, 0, 0))
    images[3] = frames("1")[0]
    run("detect", recorder.save(images, "a.mp4"), *OBJECTS, "--crops", "crops")
    assert rows("objects.csv")[0]["crop"] == "crops/red/a.mp4_000003_0.jpg"


@pytest.fixture
def trap():
    Path("trap").mkdir()
    red, when = (255, 0, 0), {"DateTimeOriginal": "2026:03:01 08:00:05"}
    two = scenes.squares(
        (scenes.RED_BOX, red), ([96, 0, 128, 32], red), (scenes.BLUE_BOX, (0, 0, 230))
    )
    photo("trap/1.png", two, **when)
    photo("trap/2.png", scenes.squares(), **when)
    photo("trap/3.png", scenes.squares((scenes.RED_BOX, (160, 0, 0))))
    Path("trap/4.png").write_text("broken")
    recorder.save(frames(".."), "trap/5.mp4")
    recorder.save(frames("11"), "trap/=6.mp4")


@pytest.mark.usefixtures("trap")
def test_a_survey_has_a_row_for_every_file():
    said = run("detect", "trap", *OBJECTS, status=1).stderr
    assert [
        (r["source"][5:], r["status"], r["label"], r["count"]) for r in rows("objects.csv")
    ] == [
        *[("1.png", "found", "red", "2"), ("1.png", "found", "blue", "1")],
        *[("2.png", "empty", "", "0"), ("3.png", "near miss", "red", "0")],
        *[("4.png", "error", "", ""), ("5.mp4", "empty", "", "0"), ("=6.mp4", "found", "red", "1")],
    ]
    first, _, empty, near, failed, *_ = rows("objects.csv")
    assert first["wall_time"] == empty["wall_time"] == "2026-03-01T08:00:05.000"
    assert (float(first["score"]), near["wall_time"]) == (pytest.approx(0.881, abs=0.001), "")
    assert 0.1 < float(near["score"]) < 0.25
    assert "not an image" in failed["error"]
    assert "Objects: red 1.\nDetections: red 2, blue 1.\n" in said


@pytest.mark.usefixtures("trap")
def test_the_results_of_photos_are_what_they_are_without_it():
    photos = [f"trap/{number}.png" for number in (1, 2, 3)]
    assert records(*photos, *OBJECTS) == records(*photos)


@pytest.mark.usefixtures("trap")
def test_one_photo_has_its_table_and_names_stay_text():
    lines = run("detect", "trap/1.png", "--objects", "-", "--no-output").stdout.splitlines()
    assert [line.split(",")[2] for line in lines] == ["label", "red", "blue"]
    Path("trap/=6.mp4").rename("=6.mp4")
    run("detect", "=6.mp4", *OBJECTS)
    assert rows("objects.csv")[0]["source"] == "'=6.mp4"


def test_with_a_line_images_are_frames():
    for number in range(24):
        scenes.save(frames("1")[0], f"in/{number}.png")
    run("detect", "in", *GATE, *OBJECTS)
    assert [(row["source"], row["track_id"]) for row in rows("objects.csv")] == [("in", "1")]
