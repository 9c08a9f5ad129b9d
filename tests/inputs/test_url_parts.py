"""Whatever is not known to be harmless in a URL is hidden."""

import pickle
import random
import string
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import scenes, videos
from tests.support.cameras import free_port, mjpeg
from tests.support.cli import records, run, start
from tests.support.servers import serving
from yolo_rocm.inputs.credentials import display_name, redact
from yolo_rocm.inputs.sources import single_source

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")

ANY_SECRET = [
    *(f"http://host/a.jpg?{name}={{}}" for name in ("code", "t", "k", "sid", "pin", "rlkey", "s")),
    "http://host/a.jpg?w=640&ticket={}&id=7",
    "http://host/a.jpg?w=640;code={}",
    "http://host/a.jpg?{}",
    "http://host/a.jpg?w=1&{}=",
    "http://host/a.jpg#{}",
    "http://host/a.jpg#access={}",
    "http://host/a.jpg;{}",
    "http://host/photos;v2={}/a.jpg",
    "http://host/a.jpg&code={}",
    "http://host/a.jpg%3Fcode%3D{}",
    "http://host/bot123:{}/a.jpg",
    "http://host/file/bot123:{}/photos/a.jpg",
    "http://host/s/{}/a.jpg",
    "http://host/index.php/s/{}/download",
    "http://host/share/{}",
    "http://host/scl/fi/{}/a.jpg?dl=1",
    "http://host/api/webhook/{}",
    "http://host/api/webhooks/123/{}",
    "http://host/services/T01/B02/{}",
    "http://host/live/{}.flv",
    "http://host/live/{}.mp4",
    "http://host/hls/{}/index.m3u8",
    "http://host/live/me/{}/12.ts",
    "http://host/pwd=a/{}/a.jpg",
    "http://host:80/a?mail=me@x.org&code={}",
    "http://host:80/a?code=me@{}",
    "http://host/frame.jpeg?src=rtsp://admin:{}@cam/1",
    "http://host/?src=rtsp%3A%2F%2Fadmin%3A{}%40cam%2F1",
    "http://host/?url=http%3A%2F%2Fcam%2Fa.jpg%3Fkey%3D{}",
    "http://host/?url=https://other/s/{}/a.jpg",
    "http://host?{}",
    "http://{}#x@host/a.jpg",
    "http://host?code=x@{}",
    "rtsp://host:554;pwd=x@{}",
    "host/a.jpg?{}",
    "host/key={}&1",
    "http://{}:@host/a.jpg",
    "http://{}:x-oauth-basic@host/a.jpg",
    "http://me:pw@host/a.jpg?code={}",
    "rtmp://host/live/{}",
    "RTMPS://host:443/app/x/{}",
    "rtmp://host/{}",
    "rtmp://host/live playpath={}",
    "rtsps://host:7441/{}?enableSrtp",
    "rtsp://host/live/{}",
    "rtsp://host/0/admin:{}/main",
    "srt://host:9000?streamid={}",
    "s3://bucket/a.jpg?X-Amz-Signature={}",
    "rtmp:/host/live/{}",
    "door,rtmp://host/live/{}",
    "host/a.jpg?code={}",
    "example.com/s/{}/a.jpg",
    "10.0.0.1:7441/s/{}",
]
"""Places where even a word or a short number is hidden."""
TOKENS = [
    "http://host/{}/a.jpg",
    "http://host/photos/{}/2024/a.jpg",
    "http://host/o/{}%2Fa.jpg",
    "http://host/{}",
    "http://host/uc?id={}",
    "http://host/a.jpg?size={}",
    "http://host/a?file={}",
    "http://{}:password@host/a.jpg",
]


@pytest.mark.parametrize("url", ANY_SECRET)
def test_a_short_or_wordlike_secret_is_hidden(url):
    for secret in ("4821", "abc", "sunflower", "Tr0ub4dor", "blue-horse", "hunter2"):
        assert secret not in redact(url.format(secret))


@pytest.mark.parametrize("url", ANY_SECRET + TOKENS)
def test_tokens_are_hidden_and_their_urls_keep_different_names(url):
    chance, names = random.Random(0), set()
    alphabets = string.ascii_letters + string.digits + "-_", "0123456789abcdef"
    for alphabet in alphabets * 20:
        secret = "".join(chance.choices(alphabet, k=chance.randint(16, 40)))
        names.add(name := display_name(url.format(secret)))
        assert not any(secret[at : at + 6] in name for at in range(len(secret) - 5))
    assert len(names) == 40


@pytest.mark.parametrize(
    "url",
    [
        "http://host/photos/2024/123/a.jpg",
        "http://host/image?id=123",
        "http://host/app/photos/12345/a.jpg",
        "http://host/a.jpg?w=640&h=480&size=large&format=webp&v=1699999999",
        "http://host/id/237/200/300",
        "http://host/api/v1/products/1234567/image",
        "http://host/val2017/000000039769.jpg",
        "http://host/img/640x480/2024-05-01/d41d8cd98f00b204e9800998ecf8427e.jpg",
        "http://host/550e8400-e29b-41d4-a716-446655440000.png",
        "http://host/wildlife/red-pandas/Paris%202024/Größe/Tom&Jerry (1).JPG",
        "http://host/wikipedia/commons/thumb/d/d9/Example.jpg/120px-Example.jpg",
        "http://host/wp-content/uploads/2023/07/a.webp",
        "http://host/videos/3f9a0c71be.mp4",
        "http://host/get?file=photos%2FIMG_0042.jpg",
        "http://cam/axis-cgi/mjpg/video.cgi?resolution=640x480&fps=5",
        "http://cam/ISAPI/Streaming/channels/101/picture",
        "http://cam:8080/?action=stream",
        "http://cam/api/front_door/latest.jpg#live",
        "http://cam/hls/stream.m3u8",
        "rtsp://cam/Streaming/Channels/101",
        "rtsp://cam/Streaming/Channels/1602?transportmode=unicast&profile=Profile_1",
        "rtsp://cam/cam/realmonitor?channel=1&subtype=0&unicast=true&proto=Onvif",
        "rtsp://cam/h264Preview_01_main",
        "rtsp://cam/axis-media/media.amp?videocodec=h264",
        *(f"rtsp://cam/{path}" for path in ("stream1", "11", "live/ch00_0", "videoMain", "s0")),
        *(f"rtsp://cam/{path}" for path in ("live.sdp", "unicast/c1/s0/live", "front_door")),
        "rtsp://cam/h264/ch1/main/av_stream",
        "rtsp://cam/profile2/media.smp",
        "rtmp://cam/bcs/channel0_main.bcs?channel=0&stream=0",
        "s3://bucket/d41d8cd98f00b204/date=2024-05-01/share/x7Qp/a#1?.jpg",
        "gs://bucket/x7Qp9/a.jpg",
        "photos/x7Qp9/s/a&b?.jpg",
        "/data/x7Qp9/date=1/a;b#c.jpg",
    ],
)
def test_plain_names_and_ids_stay(url):
    assert display_name(url) == url


def test_a_file_name_stays_beside_a_secret():
    shown = redact("https://host/s/x7Qp9/d41d8cd98f00b204.jpg;v=x7Qp9?id=12&t=abc#x7Qp9")
    assert shown == "https://host/s/***/d41d8cd98f00b204.jpg;v=***?id=12&t=***#***"
    assert redact("https://host/s/x7Qp9/party.mp4") == "https://host/s/***/party.mp4"


def test_any_text_can_be_named():
    chance = random.Random(0)
    pieces = ["http://", "rtmp://", "s3://", "a.jpg", "id", "1", "%2F", "\udcff", *"/?#@:;&=[. \n"]
    for _ in range(5000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 9)))
        assert isinstance(display_name(text), str)


def test_a_source_does_not_show_or_pickle_its_url():
    source = single_source("http://host/a.jpg?code=hunter2")
    assert b"hunter2" not in pickle.dumps(source) + repr(source).encode()


def test_no_output_holds_a_secret(photo):
    clip = videos.save(videos.moving_square(3), "clip.mp4")
    routes = {
        "/a.png?code=hunter2": photo.read_bytes(),
        "/bot123:hunter2/a.png": photo.read_bytes(),
        "/s/hunter2/clip.mp4": Path(clip).read_bytes(),
        "/s/hunter2/bad.mp4": Path(clip).read_bytes()[:300],
        "/live/hunter2": mjpeg(scenes.two_squares()),
    }
    with serving(routes) as (url, _):
        urls = [url + path for path in (*routes, "/gone.png?t=hunter2")]
        Path("list").write_text("\n".join([*urls, f"rtmp://127.0.0.1:{free_port()}/live/hunter2"]))
        names = {"results": "r.jsonl", "events": "e.jsonl", "counts": "c.csv"}
        flags = [f"--{flag}=out/{name}" for flag, name in names.items()]
        flags += ["--output=out/drawn", "--crops=out/crops", "--retry-for=0", "--debug"]
        flags += ["--line=gate=0,0,99,99"]
        stdout, stderr = start("detect", "--list=list", *flags).communicate(timeout=60)
    assert stderr.count("Error: ") == 4, stderr
    assert "hunter2" not in stdout + stderr
    for path in Path("out").rglob("*"):
        assert b"hunter2" not in bytes(path) + (path.read_bytes() if path.is_file() else b"")


@pytest.mark.parametrize("flags", [[], ["--debug"]])
def test_an_unexpected_error_does_not_quote_a_listed_url(flags):
    program = """
from yolo_rocm import cli
from yolo_rocm.inputs import frames
def fail(url, timeout): raise RuntimeError(f"no luck with '{url}'")
frames.fetch_image = fail
cli.run()
"""
    Path("list").write_text("http://127.0.0.1/a.jpg?pin=4821")
    command = [sys.executable, "-c", program, "detect", "--list", "list", *flags]
    stderr = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "'http://127.0.0.1/a.jpg?pin=***'" in stderr
    assert "4821" not in stderr


def test_an_argument_that_starts_another_leaves_nothing_of_it():
    urls = "rtmp://host/live/12", "rtmp://host/live/12hunter2"
    assert "hunter2" not in run("compile", *urls, status=2).output


def test_hidden_folders_are_tracked_apart(photo):
    other = scenes.save(scenes.squares((scenes.BLUE_BOX, (0, 255, 0))), "other.png")
    routes = {"/s/first/1.png": photo.read_bytes(), "/s/second/1.png": other.read_bytes()}
    with serving(routes) as (url, _):
        rows = records(*(url + path for path in routes), "--track")
    assert [found["track_id"] for found in rows[1]["detections"]] == [1]
