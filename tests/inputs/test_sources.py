import base64
import json
import os
from pathlib import Path

import pytest

from tests.support import scenes, videos
from tests.support.cli import records, run
from tests.support.servers import serving
from yolo_rocm.inputs.sources import expand

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")


def names(*items):
    return [source.name for source in expand(items)]


@pytest.fixture
def tree():
    for name in (
        "b.JPG",
        "a/z.png",
        "a/clip.mp4",
        "c [1].jpg",
        "notes.txt",
        ".x.jpg",
        ".git/y.jpg",
    ):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).touch()
    Path("in/a/loop").symlink_to("..")
    return ["in/a/clip.mp4", "in/a/z.png", "in/b.JPG", "in/c [1].jpg"]


def test_a_folder_is_walked_in_order_without_hidden_files_or_loops(tree):
    assert names("in") == names("in/") == tree


def test_globs(tree):
    Path("in/a/loop").unlink()
    assert names("in/**") == names("in/*") == names("in/**/*") == tree
    assert names("in/**/*.png", "in/c [1].jpg") == ["in/a/z.png", "in/c [1].jpg"]


def test_rarer_suffixes_are_read_and_the_rest_are_counted():
    clip = videos.moving_square(1)
    videos.save(clip, "in/a.asf", codec="wmv2")
    videos.save(clip, "in/b.vob", codec="mpeg2video").rename("in/b.MOD")
    scenes.save(clip[0], "in/c.jpg").rename("in/c.mpo")
    for name in ("a.txt", "b.TXT", "c.cr2", "README", ".DS_Store"):
        Path("in", name).touch()
    result = run("detect", "in", "--format", "jsonl")
    found = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["source"] for row in found] == ["in/a.asf", "in/b.MOD", "in/c.mpo"]
    assert [[box["label"] for box in row["detections"]] for row in found] == [["red"]] * 3
    assert "5 (2 .txt, 1 hidden, 1 with another ending, 1 .cr2)" in result.stderr
    assert "2 (1 .txt, 1 .cr2)" in run("detect", "in/[ac].*").stderr
    assert "Skipped" not in run("detect", "in/*.mpo").stderr


def test_nothing_to_read_is_an_error():
    Path("empty").mkdir()
    for record in records("empty", "*.webp", status=1):
        assert "no images or videos" in record["error"]


def test_a_file_is_known_by_its_content_when_its_name_does_not_say(photo):
    assert len(records(photo.rename("upload"))[0]["detections"]) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("separator", ["\n", "\r\n", "\0"])
def test_a_list_from_a_file_or_stdin(encoding, separator):
    paths = [str(scenes.save(scenes.squares(), name)) for name in ("é b.png", "sub/a.png")]
    content = separator.join([f'"{paths[0]}"', "", f" {paths[1]}"]).encode(encoding)
    Path("list.txt").write_bytes(content)
    assert [record["source"] for record in records("--list", "list.txt")] == paths
    assert [record["source"] for record in records("-", stdin=content)] == paths


def test_a_list_may_be_relative_to_itself_but_must_be_text(photo):
    scenes.save(scenes.squares(), "set/images/a.png")
    Path("set/train.txt").write_text("./images/a.png\n")
    good, bad = records("--list", "set/train.txt", "--list", photo, status=1)
    assert good["source"] == "set/images/a.png"
    assert "not a list of paths" in bad["error"]


def test_a_name_that_is_not_utf_8_round_trips(photo):
    Path("in").mkdir()
    odd = photo.rename(os.fsdecode(b"in/caf\xe9.png"))
    assert records("in", "--output", "out")[0]["source"] == str(odd)
    assert Path("out", odd.name).exists()


def test_http_images(photo):
    def guarded(request):
        if request.headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss/1").decode():
            return request.reply(photo.read_bytes())
        request.send_response(401)
        request.send_header("WWW-Authenticate", 'Basic realm="camera"')
        return request.end_headers()

    routes = {"/a%20b.png": photo.read_bytes(), "/snapshot": guarded}
    routes["/cut.png"] = lambda request: request.reply(b"\x89PNG", Content_Length=999)
    with serving(routes) as (url, _):
        login = url.replace("//", "//me:p@ss/1@")
        found = records(
            f"{url}/a b.png", f"{login}/snapshot", f"{login}/gone.jpg", f"{url}/cut.png", status=1
        )
    assert [len(record["detections"]) for record in found[:2]] == [2, 2]
    assert "HTTP 404" in found[2]["error"]
    assert "Cannot fetch" in found[3]["error"]
    assert "p@ss" not in str(found)


def test_an_empty_list_and_a_mistyped_url_are_errors_without_a_password():
    mistyped, empty = records("rtsp:/me:secret@cam", "-", stdin="\n", status=1)
    assert "secret" not in str(mistyped)
    assert "it is empty" in empty["error"]
