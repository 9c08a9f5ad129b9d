"""Runs the commands of README.md and docs/ as they are written, a page at a time."""

import json
import re
from contextlib import ExitStack, contextmanager
from itertools import pairwise, takewhile
from pathlib import Path
from zipfile import ZipFile

import click
import cv2
import pyarrow.parquet as pq
import pytest

from tests.ray.rig import OFFLINE
from tests.support import recorder, scenes, videos
from tests.support.example_files import write_example_files
from tests.support.frigate import Frigate
from tests.support.manual import CHECKOUT, PAGES, Example, blocks, examples, first_missing
from tests.support.serving import request
from tests.support.shell import Shell, reaches_outside
from yolo_rocm.cli.commands import main

NOT_RUN = {
    "It installs the project from a package index.": ["make demo", "make test"],
    "It needs an AMD GPU.": [
        "yolo-rocm compile best.onnx",
        "yolo-rocm compile yolov8n.onnx --overwrite",
        "yolo-rocm detect photo.jpg --model best.mxr",
        "yolo-rocm detect photo.jpg --model best.onnx --device rocm",
    ],
    "It downloads from GitHub or AMD.": [
        "yolo-rocm models pull yolo26s",
        "yolo-rocm models pull yolov8n",
        "pip install --index-url https://stable.repo.amd.com/",
    ],
    "It needs an address that this machine does not have.": [
        "yolo-rocm serve --model yolov8n --imgsz 320x320 --zmq tcp://192.168.1.10:5555",
        "yolo-rocm serve --host 192.168.1.10",
    ],
    "It needs Ultralytics, as `make test-ultralytics` does.": [
        "yolo-rocm detect photo.jpg --model best.pt"
    ],
    "It needs uvicorn. test_library.py calls the same app without it.": [
        "curl -F images=@photo.jpg localhost:8000/detect"
    ],
    "It starts Label Studio.": ["export LABEL_STUDIO_LOCAL_FILES_", "label-studio start"],
    "It is a step of a Docker deployment.": [
        "docker build",
        "docker run",
        "docker compose",
        "chown -R 10001 config",
        "cd deploy",
        "printf GPU=gfx1100",
        "mkdir -p models frigate/config",
        "cp frigate.yml",
    ],
    "It is a step of a systemd deployment, as root.": [
        "python3 -m venv /opt/yolo-rocm",
        "/opt/yolo-rocm/bin/yolo-rocm doctor",
        "echo YOLO_ROCM_MODEL=yolov8n | install",
        "cp deploy/yolo-rocm.service /etc/systemd/system/",
        "groupadd --system yolo-rocm-config",
        "chgrp yolo-rocm-config",
        "install -D -m 644 -t /etc/systemd/system/",
        "systemctl enable --now yolo-rocm-watch",
        "journalctl -u yolo-rocm-watch",
    ],
}
"""How each such command starts. Every other command is run."""

RUN_ONLY_ON = {
    "yolo-rocm doctor": "troubleshooting.md",
    "yolo-rocm benchmark --compare --json": "README.md",
}
"""Slow commands that several pages repeat."""

WRITING_FLAGS = (
    *("--output", "--results", "--counts", "--events", "--objects", "--clips", "--crops", "--sort"),
    *("--dataset", "--save-thresholds", "--confusion-matrix", "--misses"),
)
SERVE_PORT, WATCH_PORT = 32168, 32169
EXAMPLES = [one for page in PAGES for one in examples(page)]


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def is_changed(path, box, original="photo.jpg"):
    left, top, right, bottom = box
    difference = cv2.absdiff(cv2.imread(path), cv2.imread(original))
    return difference[top:bottom, left:right].max() > 50


def detections_per_row(parquet):
    rows = pq.read_table(parquet).to_pylist()
    return sorted(len(row["detections"]) for row in rows)


def column(table, name):
    return [row[name] for row in recorder.rows(table)]


PROMISES = {
    "--counts counts.csv": lambda _: column("counts.csv", "in") == ["1"],
    "--counts -": lambda output: ",line,road,car,0,1\n" in output,
    "--clips visits/": lambda _: len(names_in("visits")) == 2,
    "--objects survey.csv": lambda _: set(column("survey.csv", "status")) == {"found", "empty"},
    "--track --output tracked.mp4": lambda _: len(videos.read("tracked.mp4")) == 8,
    "--blur face": lambda _: (
        is_changed("public.jpg", scenes.RED_BOX) and not is_changed("public.jpg", scenes.BLUE_BOX)
    ),
    "--solid": lambda _: is_changed("public/street.jpg", scenes.BLUE_BOX, "photos/street.jpg"),
    "--group vehicle=": lambda output: "vehicle 2" in output,
    "--sort sorted/": lambda _: {"person", "vehicle", "animal", "empty"} <= names_in("sorted"),
    "--sort by-species/": lambda _: names_in("by-species/zebra") == {"herd.jpg"},
    "--then person=yunet": lambda output: ": face " in output and ": person " not in output,
    "--output dogs/": lambda _: names_in("dogs") == {"pets.jpg"},
    "zip dogs.zip": lambda _: ZipFile("dogs.zip").namelist() == ["photos/pets.jpg"],
    "--results found.parquet": lambda _: detections_per_row("found.parquet") == [0, 3, 3],
    "--ray local": lambda _: detections_per_row("found") == [0, 3, 3],
    "import-labels": lambda output: "the labels of 1 of the 1 " in output,
    "--model yolo11n": lambda output: "\nyolo11n.onnx " in output,
    "--precision int8": lambda output: ", int8, " in output,
    "--check watch.yaml": lambda _: len(names_in("watch-data/check")) == 1,
    "--schema": lambda output: "cameras" in json.loads(output)["properties"],
    "/v1/events?": lambda output: '"line":"gate"' in output.replace(" ", ""),
}
"""What a command that holds these words must do to the example files, given its output."""


def is_excused(example):
    return any(example.command.startswith(tuple(starts)) for starts in NOT_RUN.values())


def is_service(example):
    return bool(re.fullmatch(r"yolo-rocm (serve.*|watch [^-]\S*( &)?)", example.command))


def promised_paths(example):
    named = [path for flag, path in pairwise(example.words) if flag in WRITING_FLAGS]
    shown = re.findall(r'^Written "(.*)"', "\n".join(example.shown), re.MULTILINE)
    return [] if example.words[1:2] == ["watch"] else [Path(p) for p in named + shown if p != "-"]


def has_content(path):
    return any(file.is_file() and file.stat().st_size for file in (path, *path.rglob("*")))


def check(example, output):
    assert first_missing(example.shown, output) is None, f"{example.text}\n{output}"
    assert [path for path in promised_paths(example) if not has_content(path)] == []
    for words, is_kept in PROMISES.items():
        assert words not in example.command or is_kept(output), f"{example.text}\n{output}"


@contextmanager
def serve(shell, example):
    with shell.service(example, SERVE_PORT) as wait_for:
        wait_for(lambda output: "Listening on http" in output)
        output = wait_for(lambda _: request(SERVE_PORT, "GET", "/healthz").status == 200)
        for endpoint in re.findall(r"--zmq (\S+)", example.command):
            with Frigate(endpoint, "yolov8n.onnx") as frigate:
                assert frigate.is_ready
        yield output


@contextmanager
def watch(shell, example, event="appear"):
    """Once it has logged such an event. The key from its link is then in $KEY."""
    link = re.compile(rf"http://127.0.0.1:{WATCH_PORT}/#key=(\w+)\n")
    with shell.service(example, WATCH_PORT) as wait_for:
        key = shell.variables["KEY"] = link.search(wait_for(link.search))[1]
        search = "GET", f"/v1/events?type={event}", None, {"Authorization": f"Bearer {key}"}
        wait_for(lambda _: request(WATCH_PORT, *search).json().get("events"))
        yield wait_for(lambda output: first_missing(example.shown, output) is None)


def correct_in_label_studio():
    """Exports one task, from which a box was removed."""
    tasks = json.loads(Path("pets/label-studio/tasks.json").read_text())
    (task,) = (one for one in tasks if one["predictions"][0]["result"])
    annotation = {"result": task["predictions"][0]["result"][1:]}
    Path("export.json").write_text(
        json.dumps([{"data": task["data"], "annotations": [annotation]}])
    )


@pytest.fixture
def shell(tmp_path, tmp_path_factory, worker_id, monkeypatch):
    write_example_files()
    for name, value in {"HF_HUB_OFFLINE": "1", "TZ": "UTC", "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    own = tmp_path_factory.getbasetemp()
    return Shell(tmp_path / "shell", locks=own if worker_id == "master" else own.parent)


def to_run(page):
    """Ray's example has a test of its own, and `doctor`'s is of a machine with no GPU."""
    return [
        one
        for one in examples(page)
        if not is_excused(one)
        and RUN_ONLY_ON.get(one.command, page.name) == page.name
        and "--ray" not in one.words
        and not (one.words[1:2] == ["doctor"] and Path("/dev/kfd").exists())
    ]


@pytest.mark.parametrize("page", list(filter(to_run, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_do_what_it_says(page, shell):
    with ExitStack() as background:
        if page.name in ("api.md", "messages.md"):  # They are about a `watch` that is running.
            background.enter_context(watch(shell, Example("yolo-rocm watch watch.yaml"), "cross"))
        for example in to_run(page):
            assert not reaches_outside(example), f"Add to NOT_RUN: {example.text}"
            if "import-labels" in example.words:
                correct_in_label_studio()
            if not is_service(example):
                check(example, shell.run(example))
                continue
            service = (serve if example.words[1] == "serve" else watch)(shell, example)
            if example.words[-1] == "&":
                check(example, background.enter_context(service))
            else:
                with service as output:
                    check(example, output)


@pytest.mark.ray
@pytest.mark.parametrize(
    "example",
    [one for one in EXAMPLES if "--ray" in one.words and not is_excused(one)],
    ids=lambda one: one.command,
)
def test_a_command_on_ray(example, shell):
    assert "--ray local" in example.command, f"Add to NOT_RUN: {example.text}"
    assert not reaches_outside(example), f"Add to NOT_RUN: {example.text}"
    shell.variables |= OFFLINE
    check(example, shell.run(example, in_process=False))


def test_the_readmes_program_prints_the_people(shell, capsys):
    (program,) = blocks(CHECKOUT / "README.md", "python")
    exec(program, {})
    assert re.findall(r"'label': '(\w+)'", capsys.readouterr().out) == ["person"]


@pytest.mark.parametrize(
    "example",
    [one for one in EXAMPLES if is_excused(one) and Path(one.words[0]).name == "yolo-rocm"],
    ids=lambda one: one.command,
)
def test_a_command_that_is_not_run_has_valid_flags(example, shell):
    arguments = list(takewhile(lambda word: word[0] not in "|&<>;", example.words[1:]))
    command, context = main, click.Context(main)
    while isinstance(command, click.Group):
        command = command.get_command(context, arguments.pop(0))
    assert command.make_context(command.name, arguments).args == []


def test_every_entry_in_the_tables_is_still_needed():
    commands = [one.command for one in EXAMPLES]
    starts = [start for group in NOT_RUN.values() for start in group]
    assert [start for start in starts if not any(c.startswith(start) for c in commands)] == []
    run = [one.command for one in EXAMPLES if not is_excused(one)]
    assert [words for words in PROMISES if not any(words in command for command in run)] == []
    for command, name in RUN_ONLY_ON.items():
        pages = {page.name for page in PAGES for one in examples(page) if one.command == command}
        assert pages > {name}, command


@pytest.mark.parametrize(
    ("output", "missing"),
    [
        ("A notice.\n3 4.5: dog  0.9\n0 1: cat 1\nkey=ab12\n", None),
        ("3 4.5 dog 0.9\nkey=ab12\n", "1.5 2: person 0.8"),
        ("3 4.5: dog 0.9 more\nkey=ab12\n", "1.5 2: person 0.8"),
        ("3 4.5: red 0.9\nkey=ab12\n", "1.5 2: person 0.8"),
        ("key=ab12\n3 4.5: dog 0.9\n", "key=6f1c..."),
    ],
)
def test_output_must_have_the_shown_lines_in_order(output, missing):
    assert first_missing(["1.5 2: person 0.8", "...", "key=6f1c..."], output) == missing


@pytest.mark.parametrize(
    ("text", "is_refused"),
    [
        ("curl http://127.0.0.1:32168/healthz > /dev/null  # or rtsp://camera", False),
        ("yolo-rocm detect photos/ --shard 0/2 --line gate=0.5,0,0.5,1", False),
        ("yolo-rocm serve --host 0.0.0.0", True),
        ("yolo-rocm detect rtsp://camera/stream", True),
        ("curl localhost:8000", True),
        ("curl example.com", True),
        ("echo 1 > /etc/yolo-rocm.env", True),
    ],
)
def test_a_command_that_reaches_outside_is_recognised(text, is_refused):
    assert reaches_outside(Example(text)) == is_refused
