"""Jobs that an earlier release began keep their shards, and do each URL once."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import videos
from tests.support.cli import records, run
from tests.support.servers import serving
from yolo_rocm.inputs.credentials import KEY_FILE, tagged
from yolo_rocm.inputs.earlier_names import shard_name, stored_names
from yolo_rocm.inputs.sources import expand
from yolo_rocm.settings.outputs import Shard

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
KEY = b"k" * 32
RELEASED = [
    ("http://host/photos/1/a.jpg", "http://host/photos/1/a.jpg", 12),
    ("http://host/a.jpg?code=hunter2", "http://host/a.jpg?code=hunter2", 20),
    ("http://host/get?code=hunter2", "http://host/get?code=hunter2", 1),
    ("http://host/get?code=hunter3", "http://host/get?code=hunter3", 15),
    ("http://host/bot1:hunter2/a.jpg", "http://host/bot1:hunter2/a.jpg", 6),
    ("http://host/a.jpg?key=hunter2&t=abc", "http://host/a.jpg?key=***&t=abc#0ef640e82f81", 20),
    ("http://host/s/hunter2/a.jpg?sig=x", "http://host/s/hunter2/a.jpg?sig=***#e23ff7e71887", 38),
    ("http://me:hunter2@host/a.jpg", "http://me:***@host/a.jpg", 16),
    ("http://jörg:hun/ter2@host.lan/a.jpg?pin=1", "http://jörg:***@host.lan/a.jpg?pin=1", 63),
    ("http://hunter2@host/a.jpg", "http://***@host/a.jpg#b25b99c859eb", 32),
    ("http://me:x1@host/a.jpg#0123456789ab", "http://me:***@host/a.jpg#0123456789ab", 16),
    ("rtmp://host/live/hunter2", "rtmp://host/live/hunter2", 10),
    (
        "rtsp://cam/user=admin_password=x1_channel=1",
        "rtsp://cam/user=admin_password=***#95e24e944c09",
        57,
    ),
    ("ftp://host/a.jpg?code=hunter2", "ftp://host/a.jpg?code=hunter2", 35),
    ("host/get?code=hunter2", "host/get?code=hunter2", 48),
    ("me:hunter2@host/a", "me:***@host/a", 51),
]
"""Each URL, with the name and the shard of 64 that commit 1a50322 gave it under `KEY`."""


@pytest.mark.parametrize(("url", "name", "shard"), RELEASED)
def test_names_and_shards_are_the_released_ones(url, name, shard):
    (source,) = expand([url])
    assert name in stored_names(source, lambda: KEY)
    assert Shard(shard, 64).holds(shard_name(source))


def test_urls_that_differ_in_a_hidden_part_are_spread():
    with serving({}) as (url, _):
        urls = [f"{url}/s/token{number}/a.jpg" for number in range(40)]
        shards = [records(*urls, "--shard", f"{index}/2", status=1) for index in range(2)]
    assert len({row["source"] for rows in shards for row in rows}) == sum(map(len, shards)) == 40
    assert "token" not in str(shards)


def stored_as(form, url):
    """How the rows of some release name a URL that ends in `?key=KEY`."""
    shown = url.partition("?")[0] + "?key=***"
    return {"whole": url, "untagged": shown, "tagged": tagged(shown, url, KEY)}[form]


def rows_in(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    return [json.loads(line) for line in path.read_text().splitlines()]


def rewrite(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(path)), path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("form", ["whole", "untagged", "tagged"])
@pytest.mark.parametrize(
    ("flags", "rows", "state"),
    [
        (["--results=r.jsonl"], "r.jsonl", "r.jsonl.resume"),
        (["--results=r.parquet"], "r.parquet", "r.parquet.resume"),
        (["--results=r", "--format=yolo"], "r/.resume/labels.jsonl", "r/.resume"),
    ],
    ids=["jsonl", "parquet", "yolo"],
)
def test_an_earlier_job_goes_on_with_each_input_once(form, flags, rows, state, photo):
    clip = Path(videos.save(videos.moving_square(4), "clip.mp4")).read_bytes()
    files = {"a.png": photo.read_bytes(), "done.mp4": clip, "half.mp4": clip}
    routes = {f"/s/hunter2/{n}?key={key}": body for key in "xy" for n, body in files.items()}
    rows, ends = Path(rows), Path(state, "videos.jsonl")
    with serving(routes) as (base, _):
        urls = [base + path for path in routes]
        run("detect", *urls[:3], *flags, "--resume")
        names = [stored_as(form, urls[index]) for index in (0, 1, 1, 1, 1, 2, 2)]
        old = [row | {"source": name} for row, name in zip(rows_in(rows), names, strict=False)]
        rewrite(rows, old)
        ends.write_text(json.dumps({"source": names[1], "last_frame": 3}))
        Path(state, KEY_FILE).write_bytes(KEY)
        assert "Videos done: 1." in run("detect", *urls, *flags, "--resume").stderr
        assert "\n0 frames" in run("detect", *urls, *flags, "--resume").stderr
    now = rows_in(rows)
    assert now[:7] == old
    assert [row["frame"] for row in now[7:]] == [2, 3, 0, *range(4), *range(4)]
    assert "hunter2" not in str(now[7:])
