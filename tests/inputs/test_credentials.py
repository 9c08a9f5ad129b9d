import itertools
import json
import re
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from tests.support import scenes
from tests.support.cli import records, run
from tests.support.servers import serving
from yolo_rocm.errors import InputError
from yolo_rocm.inputs.credentials import (
    address_hint,
    display_name,
    escape_login,
    redact,
    split_login,
    untagged,
)

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://admin:a@b#c/d@cam:554/1", "rtsp://admin:***@cam:554/1"),
        ("rtsp://admin:123/abc@cam/1", "rtsp://admin:***@cam/1"),
        ("http://admin:123/abc@cam/", "http://admin:***@cam/"),
        ("door,rtsp:/admin:x1@cam/1", "door,rtsp:/admin:***@cam/1"),
        ("admin:x1@cam/s", "admin:***@cam/s"),
        ("cam/snap?pwd=x1", "cam/snap?pwd=***"),
        ("https://token@host/a.jpg", "https://***@host/a.jpg"),
        ("http://cam/snap?user=me&pwd=x1&ch=1", "http://cam/snap?user=me&pwd=***&ch=1"),
        ("http://cam:80/snap?pwd=x@1", "http://cam:***"),
        ("http://cam/flv?loginpas=x1", "http://cam/flv?loginpas=***"),
        ("rtsp://cam/user=admin_password=x1_channel=1", "rtsp://cam/user=***"),
        ("http://me:x1@host/a@2x.png", "http://me:***@host/a@2x.png"),
        ("http://host:80/icons/a@2x.png", "http://host:80/icons/a@2x.png"),
        ("http://[::1]:80/@me/a.png", "http://[::1]:80/@me/a.png"),
        ("http://10.0.0.1:80/@me/a.png", "http://10.0.0.1:80/@me/a.png"),
    ],
)
def test_passwords_are_hidden(url, shown):
    assert redact(url) == shown


@pytest.mark.parametrize(
    "shown",
    [
        *(
            f"http://cam/a.jpg?ch=1&{name}=***&size=2"
            for name in (
                *("appKey", "StmKey", "clientSecret", "txsecret", "userpass", "wmsAuthSign"),
                *("user.password", "auth[token]", "__token__", "jwt", "hmac", "_sid", "sessionid"),
            )
        ),
        "http://cam/snapshot.cgi?chn=0&u=admin&p=***&q=0",
        "http://cam/a.jpg;jsessionid=***",
        "rtsp://cam:554/user=admin,password=***",
        "rtsp://cam:554/user/admin/password/***/1",
        "rtsp://admin:***/1",
        "cam/pwd=***",
        "10.0.0.1:554/token=***",
    ],
)
def test_secrets_of_other_shapes_are_hidden(shown):
    assert redact(shown.replace("***", "hunter2")) == shown


@pytest.mark.parametrize(
    "url",
    [
        "http://host/wiki/File:a.jpg/thumb",
        "rtsp://[::1]:554/2024-01-01T12:30:00/main",
    ],
)
def test_ordinary_urls_keep_their_names(url):
    assert display_name(url) == url


@pytest.mark.parametrize("host", ["10.0.0.1", "[::1]:554", "cam:554", "cam.local", "cam"])
@pytest.mark.parametrize(("user", "shown"), [("admin", "admin"), ("me@a.org", "***@a.org")])
def test_any_password_is_hidden_and_is_read_or_explained(user, shown, host):
    for parts in itertools.product(["12", "Zq", "Z.q", *"/?#@:["], repeat=3):
        password = "".join(parts)
        url = f"rtsp://{user}:{password}@{host}/1"
        location = escape_login(url)
        assert redact(url) == redact(location) == f"rtsp://{shown}:***@{host}/1"
        if not password.startswith("//"):  # Or the user would be a scheme.
            assert redact(url.removeprefix("rtsp://")) == f"{shown}:***@{host}/1"
        assert split_login(location).address == split_login(url).address
        if split_login(url) != (f"rtsp://{host}/1", user, password):
            assert host in ("cam", "cam.local")
            assert "%2F" in address_hint(location)


@pytest.mark.parametrize(
    "url", ["http://store:9000/me@example.com/a.jpg", "rtsp://cam:554/user=me&password=p@ss"]
)
def test_an_at_sign_in_a_path_does_not_change_the_host(url):
    assert escape_login(url) == split_login(url).address == url


@pytest.mark.parametrize("password", ["hunter2", "hun?ter2", "hun/ter2", "h@un#ter2"])
def test_a_missing_scheme_is_named(password):
    result = run("detect", f"admin:{password}@host/s", "--format", "csv", status=1)
    assert '"admin:***@host/s" is neither a file nor a URL' in result.stderr
    assert "ter2" not in result.output


@pytest.mark.parametrize("kind", [str, Path])
def test_a_url_given_as_a_file_is_not_in_the_traceback(kind, detector):
    url = kind("http://admin:hunter2@cam/a.jpg")
    with pytest.raises(InputError, match=r"admin:\*\*\*@cam.*use stream") as raised:
        detector(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("{}", 2),
        ("watch {}", 2),
        ("benchmark {}", 1),
        ("eval {}", 2),
        ("detect a.png --labels={}", 1),
        ("detect a.png --model {}", 1),
    ],
)
def test_a_url_in_the_wrong_place_is_not_shown(command, status):
    output = run(*command.format("rtsp://admin:hunter2@cam/1").split(), status=status).output
    assert "admin:***@cam/1" in output
    assert "hunter2" not in output


def test_nor_is_it_in_the_traceback():
    command = [sys.executable, "-m", "yolo_rocm", "watch", "rtsp://me:hunter2@cam/1", "--debug"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr[:9]) == (1, "Traceback")
    assert "me:***@cam/1" in result.stderr
    assert "hunter2" not in result.stderr


def test_a_file_that_is_named_like_a_login_keeps_its_name(photo):
    assert records(photo.rename("12:30@door.png"))[0]["source"] == "12:30@door.png"


def test_a_password_that_ends_at_a_raw_hash_is_explained():
    with serving({}) as (url, _):
        (record,) = records(f"{url}/a.jpg?pwd=hun#ter2", status=1)
    assert '"#" as %23' in record["error"]
    assert "ter2" not in str(record)


def test_a_tag_cannot_be_made_without_the_key(monkeypatch, tmp_path):
    url = "http://cam/a.jpg?key=1234"
    here = display_name(url)
    assert re.fullmatch(r"http://cam/a\.jpg\?key=\*\*\*#[0-9a-f]{12}", here)
    assert display_name(url) == here
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "other"))
    assert display_name(url) != here
    assert (tmp_path / "other/url.key").stat().st_mode & 0o777 == 0o600


@pytest.fixture
def urls():
    """Two that differ only in a secret. The first shows two objects, and the second none."""
    images = {"alpha": scenes.two_squares(), "bravo": scenes.squares()}
    routes = {
        f"/a.png?key={key}": scenes.save(image, "served.png").read_bytes()
        for key, image in images.items()
    }
    with serving(routes) as (url, _):
        yield [url + path for path in routes]


def resume(*urls):
    run("detect", *urls, "--results", "out/found.jsonl", "--output", "out", "--resume")
    return [json.loads(line) for line in Path("out/found.jsonl").read_text().splitlines()]


def test_urls_that_differ_in_a_secret_resume_apart_on_any_machine(urls, monkeypatch, tmp_path):
    resume(urls[0])
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "other"))
    rows = resume(urls[1], urls[0])
    assert [len(row["detections"]) for row in rows] == [2, 0]
    assert rows[0]["source"] != rows[1]["source"]
    assert resume(*urls) == rows
    assert len(list(Path("out").rglob("*.png"))) == 2
    for path in filter(Path.is_file, Path("out").rglob("*")):
        assert not re.search(b"alpha|bravo", bytes(path) + path.read_bytes())


def test_rows_without_tags_still_count(urls):
    (row,) = resume(urls[0])
    row["source"] = urls[0].replace("alpha", "***")
    Path("out/found.jsonl").write_text(json.dumps(row) + "\n")
    Path("out/found.jsonl.resume/url.key").unlink()
    rows = resume(*urls)
    assert rows[0] == row
    assert [len(row["detections"]) for row in rows] == [2, 0]
    assert resume(*urls) == rows


def test_a_row_that_holds_the_whole_url_still_counts(urls):
    (row,) = resume(urls[1])
    Path("out/found.jsonl").write_text(json.dumps(row | {"source": urls[1]}) + "\n")
    assert [len(row["detections"]) for row in resume(*urls)] == [0, 2]


def test_shards_do_not_depend_on_the_key(monkeypatch, tmp_path):
    with serving({}) as (url, _):
        urls, found = [f"{url}/{n}?key=k" for n in range(20)], []
        for shard in range(2):
            monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / str(shard)))
            found += records(*urls, "--shard", f"{shard}/2", status=1)
    assert sorted(untagged(row["source"]) for row in found) == sorted(map(redact, urls))
