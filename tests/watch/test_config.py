import json
from pathlib import Path
from urllib.parse import unquote, urlsplit

import cv2
import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from tests.support import scenes, videos
from tests.support.cameras import free_port
from tests.support.cli import error_of, run
from yolo_rocm.cli.commands import main
from yolo_rocm.errors import SettingError
from yolo_rocm.watch.config import read_config

DOOR = "cameras:\n  door:\n    url: rtsp://127.0.0.1/door\n"
SECRET = "p@ss/w#rd?%41 +:"


def save(text, encoding="utf-8", name="watch.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


def read(text, **settings):
    return read_config(save(text, **settings))


def documented():
    page = (Path(__file__).parents[2] / "docs/watch.md").read_text()
    return page.partition("## The file")[2].split("```")[1].removeprefix("yaml")


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        (documented(), True),
        (f"{DOOR}    fps: ${{FPS}}\n    classes: car\n    ignore: [0, 0, 1, 1]\npage: false", True),
        (DOOR + "mqtt: {host: a, username: b, password: 123}\nwebhooks: [http://a]", True),
        (DOOR + "    zone: {}", False),
        (DOOR + "    fps: 500", False),
        (DOOR + "mqtt: {port: 1}", False),
        (DOOR + "webhooks: [{url: http://a, types: [crossed]}]", False),
    ],
    ids=range(7),
)
def test_an_editor_gets_a_schema(text, is_valid):
    schema = json.loads(run("watch", "--schema").stdout)
    Draft202012Validator.check_schema(schema)
    assert Draft202012Validator(schema).is_valid(yaml.safe_load(text)) == is_valid


def test_another_encoding_is_refused():
    with pytest.raises(SettingError, match="line 2 is not UTF-8"):
        read(DOOR.replace("door:", "дверь:"), encoding="cp1251")


def test_aliases_that_multiply_are_refused():
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(SettingError, match="fewer aliases"):
        read("\n".join(["a0: &a0 x", *lines]))


def test_the_documented_file_is_read(monkeypatch):
    text = documented()
    for name in ("DOOR_PASSWORD", "MQTT_PASSWORD", "HOOK_TOKEN"):
        monkeypatch.setenv(name, "abc")
    config = read(text, name="etc/watch.yaml")
    door = config.cameras[0]
    assert [(c.name, c.threshold) for c in door.classes] == [("person", 0.4), ("vehicle", 0.5)]
    assert [region.kind for region in door.regions] == ["line", "zone", "ignored area"]
    assert (door.fps, door.motion) == (10, True)
    assert (config.settings.model.imgsz, config.settings.reading.wanted_decoder) == (320, "auto")
    assert (config.mqtt.port, config.mqtt.password) == (1883, "abc")
    assert config.webhooks[0].headers == {"Authorization": "Bearer abc"}
    assert config.storage.folder == Path("etc/watch-data")
    assert config.page.host == "127.0.0.1"


def test_names_and_passwords_keep_their_spelling():
    names = ["no", "1.10", "007", "Tür", "Tu\u0308r", "ประตู", "दरवाज़ा"]
    cameras = "".join(f"  {name}: {{url: /dev/video0}}\n" for name in names)
    config = read(f"cameras:\n{cameras}mqtt: {{host: a, username: on, password: 0123}}")
    assert [camera.name for camera in config.cameras] == names
    assert (config.mqtt.username, config.mqtt.password) == ("on", "0123")


@pytest.mark.parametrize("key", ["zones:\n      a:", "ignore:", "ignore:\n      -"])
@pytest.mark.parametrize("points", ["[0, 0, 0.5, 1]", "[[0, 0], [0.5, 1]]", "0,0,0.5,1"])
def test_every_way_to_write_an_area(key, points):
    (region,) = read(f"{DOOR}    {key} {points}\n").cameras[0].regions
    assert region.points == ((0, 0), (0.5, 0), (0.5, 1), (0, 1))


def test_cameras_share_settings_through_an_anchor():
    config = read("cameras:\n  a: &a {url: /dev/video0, fps: 2}\n  b: {<<: *a, url: /dev/video1}")
    assert [(c.source.location, c.fps) for c in config.cameras] == [
        ("/dev/video0", 2),
        ("/dev/video1", 2),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_file_from_windows(encoding):
    text = DOOR.replace("door:", "Haustür:").replace("\n", "\r\n")
    assert read(text, encoding=encoding).cameras[0].name == "Haustür"


def test_a_secret_survives_in_a_url_and_is_never_shown(monkeypatch):
    monkeypatch.setenv("SECRET", SECRET)
    config = read(
        "cameras:\n  door:\n    url: rtsp://admin:${SECRET}@127.0.0.1/a?key=${SECRET}\n"
        "mqtt:\n  host: a\n  username: $${b}\n  password: ${SECRET}\n"
    )
    url = urlsplit(config.cameras[0].source.location)
    assert (unquote(url.password), url.hostname) == (SECRET, "127.0.0.1")
    assert unquote(url.query) == f"key={SECRET}"
    assert (config.mqtt.username, config.mqtt.password) == ("${b}", SECRET)
    assert "w#rd" not in unquote(repr(config))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "empty"),
        (f"```yaml\n{DOOR}```\n", 1, "Markdown"),
        ("model: a\n", 1, 'no "cameras"'),
        ("cameras:\n  - url: a\n", 1, "no dash"),
        ("cameras:\n  door:\n    fps: 5\n", 2, 'no "url"'),
        ("cameras:\n  a/b: {url: /dev/video0}\n", 2, "cannot be a name"),
        ("cameras:\n  a: &a {<<: *a}\n", 2, "includes itself"),
        ("cameras:\n  door:\n    url: admin:hunter2@cam/a\n", 3, "not a stream"),
        ("cameras:\n  door:\n    url: rtsp://a:${UNSET_HERE}@b\n", 3, "UNSET_HERE is not set"),
        ("cameras:\n  rtsp://a:hunter2@b/c:\n    fps: 1\n", 2, "cannot be a name"),
        (DOOR + "      fps 5\n", 3, "next line"),
        (DOOR + "score_threshold: 0.5\n", 4, "classes: {person: 0.4}"),
        (DOOR + "mqtt: {host: a, password hunter2}\n", 4, "a space after"),
        (DOOR + "mqtt:\n  host: a\n  ca_file: watch.yaml\n", 6, "PEM"),
        (DOOR + "    zone: {}\n", 4, 'Did you mean "zones"'),
        (DOOR + "    fps: 5\n    fps: 6\n", 5, "already on line 4"),
        (DOOR + "    fps: 2,5\n", 4, "Give a number"),
        (DOOR + "    fps: nan\n", 4, "Give a number"),
        (DOOR + "    motion: maybe\n", 4, "true or false"),
        (DOOR + "\tfps: 5\n", 4, "tabs"),
        (DOOR + "    classes: [a, b\n    fps: 5\n", 4, "not valid YAML"),
        (DOOR + "    classes:\n      car: 50\n", 5, "0.01 to 0.99"),
        (DOOR + "    zones:\n      a: [0, 0, 1, 1, 1, 0, 0, 1]\n", 5, "crosses itself"),
        (DOOR + "    zones:\n      a: [[0, 0, 1], [1, 1, 0]]\n", 5, "not a list of points"),
        (DOOR + "    lines: {a: [0, 0, 1, 1]}\n    zones: {a: [0, 0, 1, 1]}\n", 5, "both"),
        (DOOR + "labels: [a, ~]\n", 4, "list of names"),
        (DOOR + "mean: [0.1, 0.1, ~, 0.5]\n", 4, "numbers"),
        (DOOR + "    classes: [a, '']\n", 4, "has no value"),
        (DOOR + "imgsz: 100\n", 4, "not an input size"),
        (DOOR + "device: ${SECRET}\n", 4, 'no device "${SECRET}"'),
        (DOOR + "mqtt:\n  host: mqtt://a:hunter2@b\n", 5, "address alone"),
        (DOOR + "mqtt:\n  host: a\n  password: *hunter2\n", 6, "in quotes"),
        (DOOR + "mqtt:\n  host: a\n  password: !hunter2\n", 6, "in quotes"),
        (DOOR + "mqtt:\n  host: a\n  password: #hunter2\n", 6, "in quotes"),
        ("cameras: {door: {url: rtsp://a:hunter2@b/live?channel=1}}", 1, "put each URL"),
        (DOOR + "mqtt: {host: a, password:hunter2}\n", 4, "a space after"),
        (DOOR + "webhooks:\n  - url: http://a\n    types: [crossed]\n", 6, "cross"),
        *((DOOR + f"mqtt: {{host: a, topic: '{t}'}}", 4, "levels") for t in ("a/#", "$SYS", "a/")),
        (DOOR + "webhooks:\n  - a/hunter2\n", 5, "https://"),
        (DOOR + "page: {api_key: ' hunter2'}\n", 4, "a space at one end"),
        (DOOR + "page: {port: 80.5}\n", 4, "whole number"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, line, words, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    with pytest.raises(SettingError) as caught:
        read(text)
    assert caught.value.message.startswith(f"watch.yaml:{line}: ")
    assert words in str(caught.value)
    assert caught.value.hint
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("more", "error"),
    [
        ("    classes:\n      - red\n      - gren\n", 'watch.yaml:6: The "classes" of "door"'),
        ("groups: {warm: [gren]}\n", "watch.yaml:4: "),
    ],
)
def test_an_unknown_class_is_named_with_its_line(model, more, error):
    message = error_of("watch", "--check", save(f"{DOOR}{more}model: {model}"), status=2)
    assert error in message
    assert 'Did you mean "green"' in message


@pytest.mark.parametrize(
    "setting", ["family: v99", "labels: [a]", "precision: bf16", "batch: 999", "decoder: none"]
)
def test_a_setting_that_the_model_refuses_is_named_with_its_line(model, setting):
    config = save(f"{DOOR}model: {model}\ndevice: cpu\n{setting}")
    assert "watch.yaml:6: " in CliRunner().invoke(main, ["watch", "--check", str(config)]).stderr


def test_check_draws_the_cameras_that_work_and_fails_for_the_others(model):
    videos.save([scenes.squares()] * 2, "clip.mp4")
    config = save(f"""
        model: {model}
        cameras:
          down: {{url: "rtsp://a:hunter2%2F@127.0.0.1:{free_port()}/a", classes: red}}
          up: {{url: clip.mp4, classes: red, zones: {{a: [0.25, 0.5, 0.75, 0.9]}}}}
          beside: {{url: clip.mp4, classes: red, lines: {{b: [500, 0, 500, 90]}}}}
        """)
    result = run("watch", "--check", config, "--output", "stills", status=1)
    assert result.stdout == "up: 128x96, drawn in stills/up.jpg\n"
    assert 'Cannot open "down": Connection refused' in result.stderr
    assert 'The line "b" of "beside" lies outside' in result.stderr
    assert "hunter2" not in result.stderr
    assert "%2F" not in result.stderr
    still = cv2.imread("stills/up.jpg")
    assert still[70, 95:98].max() > 80 > still[70, 110].max()


def test_check_replaces_only_its_own_stills(model):
    videos.save([scenes.squares()] * 2, "clip.mp4")
    config = save(f"{{model: {model}, cameras: {{up: {{url: clip.mp4, classes: red}}}}}}")
    check = ("watch", "--check", config, "--output", "stills")
    photo = scenes.save(scenes.two_squares(), "stills/up.jpg")
    before = photo.read_bytes()
    assert "--overwrite" in error_of(*check)
    assert photo.read_bytes() == before
    run(*check, "--overwrite")
    run(*check)
    assert photo.read_bytes() != before


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("yolo_rocm.cli.watch.find_spec", lambda name: name != "paho")
    assert "paho-mqtt" in error_of("watch", save(DOOR + "mqtt: {host: 127.0.0.1}"))


def test_a_video_in_place_of_the_config_is_told_how_to_be_watched():
    clip = videos.save([scenes.two_squares()] * 3, "clip.mp4")
    suggested = error_of("watch", clip, status=2).rpartition('can be "')[2].partition('"')[0]
    assert [camera.name for camera in read(suggested).cameras] == ["clip"]
