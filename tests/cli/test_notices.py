"""Nothing detected, labels that were passed over, and repeated options."""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pytest

from tests.cli.test_eval import RED, annotate
from tests.support import graphs, scenes, videos
from tests.support.cli import detections, run, start
from tests.support.workers import CPUS
from yolo_rocm import Detector
from yolo_rocm.cli.commands import main
from yolo_rocm.cli.empty import EmptyInputs
from yolo_rocm.inputs.sources import expand
from yolo_rocm.ray.model_files import pack
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.stages.near_miss import NearMiss, NearMisses, near_miss
from yolo_rocm.types import Detections, Frame, Result, Source

pytestmark = pytest.mark.usefixtures("shared_cache", "default_to_the_small_model")

FAINT = scenes.squares((scenes.RED_BOX, (153, 0, 0)), (scenes.BLUE_BOX, (0, 0, 102)))
"""Red scores sigmoid(-2) = 0.119, and blue sigmoid(-4) = 0.018."""
RED_MISS = "The best score was 0.119 (red), and --score-threshold is 0.25."


def nothing_lines(*arguments):
    lines = run("detect", *arguments, "--no-output").stderr.splitlines()
    return [line for line in lines if line.startswith("Nothing detected")]


@pytest.fixture
def faint():
    return scenes.save(FAINT, "faint.png")


def test_an_empty_image_says_so_on_stderr_only(faint, photo):
    result = run("detect", faint)
    assert result.stdout == 'Written "output.jpg"\n'
    assert result.stderr.endswith(f"Nothing detected. {RED_MISS}\n")
    assert run("detect", faint, "--quiet").output == ""
    assert nothing_lines(faint, "--format", "jsonl") == nothing_lines(photo) == []


@pytest.mark.parametrize("path", [[], ["--no-rewrite"]])
@pytest.mark.parametrize(
    ("flags", "best"),
    [
        ([], "was 0.119 (red)"),
        (["--track"], "was 0.119 (red)"),
        (["--track", "--classes", "blue"], "among --classes was 0.018 (blue)"),
        (["--classes", "blue"], "among --classes was 0.018 (blue)"),
        (["--group", "cold=green,blue", "--classes", "cold"], "among --classes was 0.018 (cold)"),
    ],
)
def test_the_best_score(faint, flags, best, path):
    (line,) = nothing_lines(faint, *flags, *path)
    assert line == f"Nothing detected. The best score {best}, and --score-threshold is 0.25."


@pytest.mark.parametrize("path", [[], ["--no-rewrite"]])
def test_a_class_that_is_no_boxs_best(faint, path):
    flags = [faint, "--classes", "green", *path]
    assert detections(*flags, "--score-threshold", 0) == []
    assert "no box among --classes" in nothing_lines(*flags)[0]


def test_a_box_in_the_padding_does_not_count():
    """The grey padding scores 0.029, and black 0.0003."""
    strip = scenes.save(scenes.squares(size=(16, 128)), "strip.png")
    best = detections(strip, "--score-threshold", 0)[0]["score"]
    assert best < 0.01
    assert f"was {best:.3f} (" in nothing_lines(strip)[0]


def test_the_best_score_of_any_tile():
    large = scenes.save(np.pad(FAINT, ((0, 192), (0, 256), (0, 0))), "large.png")
    assert "0.119" not in nothing_lines(large)[0]
    assert nothing_lines(large, "--tile") == [f"Nothing detected. {RED_MISS}"]


def test_the_best_score_comes_back_from_other_processes(faint, monkeypatch):
    monkeypatch.setattr("yolo_rocm.detector.named_devices", lambda _: CPUS)
    assert nothing_lines(faint) == [f"Nothing detected. {RED_MISS}"]


def test_a_graph_with_a_built_in_threshold(detector, caplog):
    detector.model.spec = replace(detector.model.spec, built_in_score=0.4)
    caplog.set_level("INFO")
    EmptyInputs(detector, False, False).add(empty_result(Source("image", "a.png"), None, None))
    assert caplog.messages == [
        "Nothing detected. No score passed the 0.4 that is built into this graph."
    ]


def test_a_video_gets_one_line_and_only_if_it_is_all_empty():
    black = scenes.squares()
    videos.save([black, FAINT, black], "a.mp4")
    videos.save([black, scenes.two_squares(), black], "b.mp4")
    (line,) = nothing_lines("a.mp4", "b.mp4")
    assert line.startswith('Nothing detected in 3 frames of "a.mp4". The best score was 0.1')


def empty_result(source, seconds, miss):
    frame = Frame(source.name, 0, seconds, 128, 96, 0, FAINT, _origin=source)
    none = np.zeros(0)
    result = Result.of(frame, Detections(none, none, none, ()))
    result.notes["near miss"] = miss
    return result


def test_cameras_are_summed_up_when_the_run_ends(detector, caplog):
    caplog.set_level("INFO")
    empty, door, yard = (
        EmptyInputs(detector, True, False),
        Source("live", "door"),
        Source("live", "yard"),
    )
    for camera, score in ((door, 0.119), (yard, 0.02), (door, 0.01)):
        empty.finish_videos_before(camera)
        empty.add(empty_result(camera, 0.0, NearMiss(score, 0)))
    assert caplog.messages == []
    empty.close()
    assert caplog.messages[0] == f'Nothing detected in 2 frames of "door". {RED_MISS}'
    assert len(caplog.messages) == 2


def test_drawings_beside_a_data_set_are_announced(photo):
    assert (
        run("detect", photo, "--dataset", "set", "--output", "a.png").stdout == 'Written "a.png"\n'
    )


def test_a_large_folder_does_not_flood_the_terminal():
    for number in range(23):
        scenes.save(FAINT if number in (0, 21) else scenes.squares(), f"in/{number:02}.png")
    lines = nothing_lines("in")
    assert lines[0] == f'Nothing detected in "in/00.png". {RED_MISS}'
    assert "was 0.0003 (" in lines[1]
    assert lines[20:] == [f"Nothing detected in 3 more inputs. {RED_MISS}"]


@pytest.mark.parametrize("rewrite", [True, False])
@pytest.mark.parametrize("name", ["yolo11n-320", "yolo26n-end2end", "yolox-nano"])
def test_the_near_miss_is_what_no_threshold_finds_first(data, name, rewrite):
    photo, model = data / "photos/bus.jpg", data / f"models/{name}.onnx"
    with Detector(model, device="cpu", rewrite=rewrite) as detector:
        for classes in (None, ("dog", "tie"), ("handbag",)):
            detector.settings = detector.settings.but(classes=classes, score_threshold=1)
            stage = NearMisses(detector.settings.detection, detector.model.labels)
            (result,) = detector.run(expand([photo]), [stage])
            detector.settings = detector.settings.but(score_threshold=0)
            found = detector(photo)
            best = (found.scores[0], found.class_ids[0]) if found else None
            assert near_miss(result) == (best and pytest.approx(best, rel=1e-4))


OWN_LABELS = "Using the model's own labels (red, green, blue), not ./coco-labels.txt. "


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("warm\nother\ncold\n", "To use the file, add --labels coco-labels.txt."),
        ("a\nb\n", "It has 2 names for 3 classes; --labels chooses another."),
        ("", '"coco-labels.txt" is not a label file: it is empty.'),
    ],
)
def test_a_label_file_that_is_passed_over(photo, text, advice):
    Path("coco-labels.txt").write_text(text)
    result = run("detect", photo, "--no-output")
    assert result.stdout.splitlines() == scenes.TWO_SQUARES_TEXT
    assert OWN_LABELS + advice in result.stderr.splitlines()


def test_the_label_notice_comes_once_and_only_when_it_is_true(model, photo, caplog):
    assert "coco-labels" not in run("detect", photo).stderr
    Path("coco-labels.txt").write_text("warm\nother\ncold\n")
    nameless = graphs.save(graphs.square_finder(names=None), "nameless.onnx")
    for flags in (["--labels", "coco-labels.txt"], ["--model", nameless]):
        result = run("detect", photo, *flags)
        assert "warm 0.881" in result.stdout
        assert "not ./coco-labels" not in result.stderr
    annotate(("red", RED))
    assert run("eval", "truth.json", "--group", "x=red,blue").stderr.count(OWN_LABELS) == 1
    caplog.clear()
    pack(DetectorSettings.parse(model=model))
    assert OWN_LABELS in caplog.text


def test_a_repeated_option_for_one_value_takes_the_last(photo):
    result = run("detect", photo, "--max-detections", 2, "--max-detections=1", "--no-output")
    assert result.stdout.splitlines() == scenes.TWO_SQUARES_TEXT[:1]
    assert result.stderr.startswith(
        '--max-detections was given 2 times, and only the last is used: "1".\n'
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--classes red --classes=green,blue",
        "--score-threshold 1 --thresholds red=0.5 --thresholds blue=0.5",
        "--score-threshold 1 --thresholds best.json --thresholds blue=0.5",
    ],
)
def test_an_option_that_takes_a_list_adds_up(photo, flags):
    Path("best.json").write_text('{"format": 1, "thresholds": {"red": 0.5, "blue": 0.9}}')
    result = run("detect", photo, *flags.split(), "--no-output")
    assert result.stdout.splitlines() == scenes.TWO_SQUARES_TEXT
    assert "was given" not in result.stderr


def test_a_variable_may_name_a_class_with_a_space(photo, monkeypatch):
    Path("names.txt").write_text("red square\ngreen\nblue\n")
    monkeypatch.setenv("YOLO_ROCM_CLASSES", "red square,green")
    assert run("detect", photo, "--labels", "names.txt").stdout.count("red square") == 1


def test_repeats_that_drop_nothing_get_no_warning(photo):
    flags = ["--group", "a=red", "--group", "b=blue", *["--tile", "--batch", "1"] * 2]
    assert "was given" not in run("detect", photo, *flags).stderr


def commands(group=main, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


def test_no_command_drops_a_value_in_silence(monkeypatch):
    """Also, no key is shown."""
    for folder in "12":
        Path(folder).mkdir()
    checked, valid = (
        0,
        {"--confusion-threshold": "01", "--start-time": ["2026-03-01T08:00", "2026-03-01T09:00"]},
    )
    for path, command in commands():
        monkeypatch.setattr(command, "callback", lambda **_: None)
        required = ["1" for parameter in command.params if parameter.required]
        for option in command.params:
            if not isinstance(option, click.Option) or option.is_flag or option.multiple:
                continue
            flag, (first, last, *_) = option.opts[0], getattr(option.type, "choices", "12")
            first, last = valid.get(flag, (first, last))
            said = run(*path, *required, flag, first, flag, last).stderr
            assert f"{flag} was given 2 times" in said
            assert (f'"{last}"' in said) == (flag != "--api-key")
            checked += 1
    assert checked > 100


def test_a_notice_that_cannot_be_written_stops_nothing(model, photo):
    with Path("/dev/full").open("w") as full:
        process = start("detect", photo, "--model", model, stderr=full)
        assert "red" in process.communicate()[0]


def test_ignored_objects_are_not_blamed_on_the_model(photo):
    assert nothing_lines(photo, "--ignore", "0,0,1,1") == ["Nothing detected outside --ignore."]
