import os
import re
from functools import partial
from pathlib import Path

import cv2
import pytest

from tests.support import graphs, machines, scenes
from tests.support.checks import assert_same, clipped, parse_line, reference
from tests.support.cli import detections, error_of, records, run, start
from yolo_rocm.engines import devices
from yolo_rocm.errors import DeviceError

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
PCI = "sys/bus/pci/devices/0000:01:00.0"


def test_text_output_and_the_drawn_image(photo):
    result = run("detect", photo)
    assert result.stdout.splitlines() == [*scenes.TWO_SQUARES_TEXT, 'Written "output.jpg"']
    assert result.stderr == (
        "Model: squares.onnx (96x128, fp32, tuned path) on cpu (ONNX Runtime), "
        "with the model's own names.\n"
    )
    drawn = cv2.imread("output.jpg")
    assert drawn.shape == (96, 128, 3)
    assert drawn[..., 1].max() > 150  # The scene itself has no green.


def test_quiet_and_no_output(photo):
    assert run("detect", photo, "--no-output").stdout.splitlines() == scenes.TWO_SQUARES_TEXT
    assert not Path("output.jpg").exists()
    assert run("detect", photo, "--quiet", "--output", "new/a.png").output == ""
    assert cv2.imread("new/a.png").shape == (96, 128, 3)
    assert "missing.jpg" in error_of("detect", "missing.jpg", "--quiet")


def test_jsonl_has_a_record_for_every_input_in_order(photo):
    empty = scenes.save(scenes.squares(), "empty.png")
    first, failed, last = records(photo, "missing.jpg", empty, status=1)
    assert first == {
        "source": "photo.png",
        "frame": 0,
        "time": None,
        "width": 128,
        "height": 96,
        "detections": [
            {"box": scenes.RED_BOX, "score": 0.8808, "class_id": 0, "label": "red"},
            {"box": scenes.BLUE_BOX, "score": 0.7349, "class_id": 2, "label": "blue"},
        ],
    }
    assert (list(failed), failed["source"]) == (["source", "error"], "missing.jpg")
    assert (last["source"], last["detections"]) == ("empty.png", [])
    assert not Path("output.jpg").exists()


def test_several_images_are_named_and_drawn_into_a_folder(photo):
    other = scenes.save(scenes.squares(), "other.png")
    assert run("detect", photo, other, "--output", "drawn").stdout.splitlines() == [
        "photo.png:",
        *scenes.TWO_SQUARES_TEXT,
        'Written "drawn/photo.png"',
        "other.png:",
        'Written "drawn/other.png"',
    ]


def test_the_benchmark_line_comes_first(photo):
    line, *rest = run("detect", photo, "--benchmark", "--no-output").stdout.splitlines()
    seconds = r"\d+\.\d{4} s"
    assert re.fullmatch(
        rf"Inference time: {seconds} / \d+\.\d fps \(median\), "
        rf"preprocess {seconds}, postprocess {seconds}",
        line,
    )
    assert rest == scenes.TWO_SQUARES_TEXT


def test_groups_and_classes(photo):
    found = detections(photo, "--group", "cold=green", "--group", "cold=blue", "--classes", "cold")
    assert [(row["label"], row["class_id"]) for row in found] == [("cold", 1)]
    assert "Nothing to merge" in run("detect", photo, "--aggregate-labels").stderr


def test_a_label_cannot_drive_the_terminal(photo):
    Path("labels.json").write_text(r'["\u001b[2J", "b", "c"]')
    assert r": \x1b[2J 0.881" in run("detect", photo, "--labels", "labels.json").stdout


@pytest.mark.parametrize(
    ("option", "name", "damage", "cause"),
    [
        (None, "a.jpg", "missing", "No such file"),
        (None, "a.jpg", "empty", "is empty"),
        (None, "a.jpg", "truncated", "cut short"),
        (None, "a.jpg", "text", "not an image"),
        ("--model", "a.onnx", "missing", "not a file"),
        ("--model", "a.onnx", "empty", "is empty"),
        ("--model", "a.onnx", "truncated", "cut short"),
        ("--model", "a.onnx", "image", "not an ONNX model"),
        ("--model", "a.mxr", "empty", "is empty"),
        ("--model", "a.mxr", "image", "not a MIGraphX program"),
        ("--model", "a.pt", "text", "yolo export"),
        ("--labels", "a.txt", "missing", "No such file"),
        ("--labels", "a.txt", "empty", "is empty"),
        ("--labels", "a.txt", "text", "2 names, but the model has 3 classes"),
        ("--labels", "a.txt", "image", "not UTF-8 text"),
    ],
)
def test_a_bad_file_is_one_clear_error(model, photo, option, name, damage, cause):
    whole = (
        model.read_bytes() if option else scenes.save(scenes.two_squares(), "b.jpg").read_bytes()
    )
    contents = {
        "empty": b"",
        "truncated": whole[:-90],
        "text": b"a\nb",
        "image": photo.read_bytes(),
    }
    if damage != "missing":
        Path(name).write_bytes(contents[damage])
    error = error_of("detect", *([photo, option] if option else []), name)
    assert name in error
    assert cause in error
    assert len(error.splitlines()) == 2
    assert not Path("output.jpg").exists()


@pytest.mark.parametrize("output", ["photo.png/a.jpg", "a.xyz", "/proc/a.jpg"])
def test_an_unwritable_output(photo, output):
    assert output in error_of("detect", photo, "--quiet", "--output", output)


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_no_input_is_overwritten(photo, link):
    before = photo.read_bytes()
    if link:
        link(photo, "output.jpg")
    for arguments in ([] if link else ["--output", f"../work/{photo}"], ["--output", "."]):
        assert "would overwrite an input" in error_of("detect", photo, *arguments)
    assert photo.read_bytes() == before


@pytest.mark.parametrize(
    "arguments",
    [
        ["--imgsz", "100"],
        ["--imgsz", "99999"],
        ["--device", "cuda"],
        ["--score-threshold", "25"],
        ["--nms-threshold", "nan"],
        ["--classes", "purple"],
        ["--classes", ","],
        ["--group", "warm"],
        ["--max-detections", "0"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_2(photo, arguments):
    assert error_of("detect", photo, *arguments, status=2)


@pytest.fixture
def no_migraphx(monkeypatch):
    def not_installed():
        raise DeviceError("MIGraphX is not installed.")

    monkeypatch.setattr(devices, "migraphx", not_installed)
    monkeypatch.setattr(devices, "migraphx_install", lambda _: None)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no AMD GPU"),
        ({f"{PCI}/vendor": "0x10de", f"{PCI}/class": "0x030000"}, "no AMD GPU"),
        ({f"{PCI}/vendor": "0x1002", f"{PCI}/class": "0x040300"}, "no AMD GPU"),
        ({f"{PCI}/vendor": "0x1002", f"{PCI}/class": "0x030000"}, "not installed"),
        ({"dev/kfd": ""}, "not installed"),
        ({"dev/dxg": ""}, "not installed"),
    ],
    ids=["none", "NVIDIA", "AMD's audio", "no driver", "no sysfs", "WSL"],
)
def test_only_a_machine_that_may_have_an_amd_gpu_hears_of_migraphx(no_migraphx, files, cause):
    for name, text in files.items():
        machines.write(Path("root", name), text)
    with pytest.raises(DeviceError, match=cause):
        devices.open_migraphx("rocm", False, root=Path("root"))
    with pytest.raises(DeviceError, match=cause):
        devices.named_devices("rocm:all", Path("root"))


def test_without_an_amd_gpu_auto_says_only_that(photo, no_migraphx, monkeypatch):
    monkeypatch.setattr(devices, "open_migraphx", partial(devices.open_migraphx, root=Path("root")))
    stderr = run("detect", photo, "--device", "auto").stderr
    assert "Using the CPU. This machine has no AMD GPU." in stderr
    assert "MIGraphX" not in stderr


def test_without_migraphx_auto_says_why_and_a_named_device_fails(photo, no_migraphx, monkeypatch):
    monkeypatch.setattr(devices, "count_on_pci", lambda _: 1)
    result = run("detect", photo, "--device", "auto")
    assert "Using the CPU. MIGraphX is not installed." in result.stderr
    for device in ("rocm", "ref"):
        assert "not installed" in error_of("detect", photo, "--device", device)
    assert "not installed" in error_of("compile", "squares.onnx", "--device", "auto")


def test_debug_shows_the_traceback(photo):
    graphs.save(graphs.constant_output([float("nan")] * graphs.with_rows([])), "nan.onnx")
    with pytest.raises(DeviceError):
        run("detect", photo, "--model", "nan.onnx", "--debug")


@pytest.mark.parametrize(
    ("kind", "labels", "flags"),
    [
        ("plain", "harakas-coco-labels.txt", []),
        ("aggregated", "harakas-coco-labels-frigate.txt", ["--aggregate-labels"]),
    ],
)
@pytest.mark.parametrize("path_flags", [[], ["--no-rewrite"]])
def test_it_gives_the_original_scripts_numbers(data, yolov8n, kind, labels, flags, path_flags):
    flags = [*flags, *path_flags, "--letterbox", "top-left", "--agnostic-nms", "--no-output"]
    flags += ["--imgsz", "640x640", "--full-decode"]
    for name, lines in reference(data, "original-script")[kind].items():
        output = run(
            "detect", data / name, "--model", yolov8n, "--labels", data / "labels" / labels, *flags
        )
        height, width = cv2.imread(str(data / name)).shape[:2]
        expected = [clipped(parse_line(line), width, height) for line in lines]
        found = [parse_line(line) for line in output.stdout.splitlines()]
        assert_same(found, expected, min_iou=0.97, score_within=0.005)


def test_a_quiet_run_needs_no_stdout(model, photo):
    process = start("detect", photo, "--model", model, "--quiet", preexec_fn=lambda: os.close(1))
    assert (process.communicate()[1], process.returncode) == ("", 0)
    assert Path("output.jpg").exists()
