"""A newcomer's mistakes lead to what they meant."""

import shlex
from pathlib import Path

import pytest

from tests.support import scenes, videos
from tests.support.cli import error_of, records, run
from tests.support.option_reference import contexts
from yolo_rocm import Detector
from yolo_rocm.cli.hints import _OUR_NAMES
from yolo_rocm.errors import SettingError
from yolo_rocm.models import coco
from yolo_rocm.settings.class_words import meant_classes
from yolo_rocm.settings.classes import ids_called

pytestmark = pytest.mark.usefixtures("shared_cache", "default_to_the_small_model")


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        ("photo.jpg", "detect photo.jpg"),
        ("photos", "detect photos"),
        ("0", "detect 0"),
        ("--model a.mxr 'my photo.jpg'", "detect --model a.mxr 'my photo.jpg'"),
        ("--track models", "detect --track models"),
        ("--device cpu verify a.jpg", "verify --device cpu a.jpg"),
        ("rtsp://me:hunter2@127.0.0.1", "detect 'rtsp://me:***@127.0.0.1'"),
        ("--api-key hunter2 serve", "serve --api-key KEY"),
        ("--api-key=hunter2 serve", "serve --api-key=KEY"),
        ("detcet a.jpg", "detect a.jpg"),
        ("predict a.jpg", "detect a.jpg"),
        ("help", "--help"),
        ("--versoin", "--version"),
        ("-V", "--version"),
        ("-v", "--version"),
    ],
)
def test_a_line_with_no_command_gets_the_one_to_run(typed, command):
    for folder in ("photos", "models"):
        Path(folder).mkdir()
    assert error_of(*shlex.split(typed), status=2).endswith(f"Run: yolo-rocm {command}\n")


def test_an_unknown_word_gets_the_list_of_commands():
    assert "The commands are detect, " in error_of("frobnicate", status=2)


def test_train_leads_to_a_data_set():
    assert "`yolo-rocm detect --dataset`" in error_of("train", "data=coco.yaml", status=2)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("detect a.jpg --conf 0.5", "Use --score-threshold."),
        ("detect a.jpg --iou=0.5", "Use --nms-threshold."),
        ("detect a.jpg --score_threshold 0.5", "Use --score-threshold."),
        ("detect a.jpg conf=0.5", "Use --score-threshold."),
        ("detect a.jpg save_txt=True", "Use --format yolo --results DIR."),
        ("detect predict model=best.pt source=a.jpg", "Use --model."),
        ("detect --weights best.pt", "Use --model."),
        ("detect --source a.jpg", "Give the value alone, with no name."),
        ("detect a.jpg --save", "Use --output PATH."),
        ("detect a.jpg --json", "Use --format jsonl."),
        ("compile --weights best.pt", "Give the value alone, with no name."),
        ("eval data=coco.yaml", "Give the value alone, with no name."),
        ("eval . --conf 0.5", "Use --score-threshold."),
        ("serve iou=0.5", "Use --nms-threshold."),
        ("watch --model x", 'Set "model" in the YAML file, which docs/watch.md describes.'),
        ("watch --classes car", 'Set "classes" in the YAML file, which docs/watch.md describes.'),
        ("doctor --weights a.pt", "No such option '--weights'."),
    ],
)
def test_another_tools_name_leads_to_ours(typed, advice):
    assert error_of(*typed.split(), status=2).endswith(f"{advice}\n")


def test_all_advice_names_something_that_a_command_takes():
    ours = {one.opts[0].lower() for context in contexts() for one in context.command.params}
    advised = {one.split()[0].lower() for text in _OUR_NAMES.values() for one in text.split(" or ")}
    assert advised - ours == set()


@pytest.mark.parametrize("source", ["source=door", "source=door/a.png", "source=*/*.png"])
def test_a_path_may_look_like_a_setting(source):
    scenes.save(scenes.two_squares(), "source=door/a.png")
    (record,) = records(source, "--group", "name=red,blue")
    assert record["source"] == "source=door/a.png"


@pytest.mark.parametrize("source", ["fotos", "foto.jpg", "fotos/*.jpg"])
@pytest.mark.parametrize(
    "flags",
    [
        "--events e.jsonl",
        "--line a=0,0,1,1 --counts c.csv",
        "--clips clips",
        "--start-time 2026-03-01T08:00",
        "--output drawn.mp4",
        "--shard 0/2",
        "--shard 1/2",
    ],
)
def test_a_mistyped_source_is_reported_as_that(source, flags):
    error = error_of("detect", source, *flags.split())
    assert f'"{source}"' in error
    assert "Check the path." in error


@pytest.mark.parametrize("source", ["fotos", "fotos/*.jpg"])
@pytest.mark.parametrize("flag", ["--results", "--events", "--objects"])
def test_a_mistyped_source_costs_no_file(source, flag):
    Path("mine.jsonl").write_text("mine\n")
    run("detect", source, flag, "mine.jsonl", status=1)
    assert Path("mine.jsonl").read_text() == "mine\n"


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("people,persons,humans,pedestrians,men,perosn,persn", "person"),
        ("cars,caar", "car"),
        ("buses", "bus"),
        ("bike,bikes,bicyle", "bicycle"),
        ("motorbike,motor-bikes", "motorcycle"),
        ("phone,phones,cellphone,cell_phone", "cell phone"),
        ("knives", "knife"),
        ("puppies", "dog"),
        ("ski", "skis"),
        ("signs", "stop sign"),
        ("vehicles", "car,truck,bus,motorcycle"),
        ("house,goat,coat,beer,cart,parrot,fire,glasses,tree,face,99,s", ""),
    ],
)
def test_everyday_words_lead_to_cocos_classes(words, meant):
    assert {",".join(meant_classes(word, coco.NAMES)) for word in words.split(",")} == {meant}


@pytest.mark.parametrize(
    ("word", "names", "meant"),
    [
        ("person", ["car", "Pedestrian"], ["Pedestrian"]),
        ("motorcycle", ["motorbike"], ["motorbike"]),
        ("dogs", ["person", "vehicle", "animal"], ["animal"]),
        ("dog", ["hot dog"], []),
        ("vans", ["truck", "van"], ["van"]),
        ("helmets", ["vest", "safety_helmet"], ["safety_helmet"]),
    ],
)
def test_only_the_models_own_classes_are_suggested(word, names, meant):
    assert meant_classes(word, names) == meant


@pytest.mark.parametrize(
    "flags",
    [
        "--classes people",
        "--blur people",
        "--thresholds people=0.5",
        "--group moving=people,car",
        "--then people=squares.onnx",
    ],
)
def test_every_flag_that_names_a_class_suggests_one(photo, flags):
    Path("names.txt").write_text("apple\nperson\ncar\n")
    error = error_of("detect", photo, "--labels", "names.txt", *flags.split(), status=2)
    assert error.endswith('Did you mean "person"?\n')


@pytest.mark.parametrize(
    ("word", "names", "advice"),
    [
        ("Faces", coco.NAMES, "--model yunet, or --then person=yunet."),
        ("plate", coco.NAMES, "--then car=plates.onnx."),
        ("license_plate", coco.NAMES, "--then car=plates.onnx."),
        ("tree", coco.NAMES, "inspect MODEL --json` lists all of a model's classes."),
        ("plate", ["LP", "sticker"], "The classes are: LP, sticker."),
    ],
)
def test_a_class_that_the_model_lacks_leads_somewhere(word, names, advice):
    with pytest.raises(SettingError) as caught:
        ids_called(word, dict(enumerate(names)), "--classes")
    assert caught.value.hint.endswith(advice)


def test_a_second_model_is_not_suggested_where_it_would_not_help():
    with pytest.raises(SettingError, match="The classes are: person, "):
        ids_called("face", dict(enumerate(coco.NAMES)), "--thresholds")


@pytest.mark.parametrize("flags", ["--classes red blue", "--blur red face", "--classes 0 63"])
def test_classes_with_spaces_between_are_refused_before_any_work(photo, flags, monkeypatch):
    monkeypatch.setattr(Detector, "names", ("red", *["blue"] * 63))  # No machine has 64 webcams.
    flag, *classes = flags.split()
    error = error_of("detect", photo, flag, *classes, "--output", "drawn", status=2)
    assert error.endswith(f"with commas: {flag} {','.join(classes)}\n")
    assert not Path("drawn").exists()


def test_a_folder_may_have_the_name_of_a_class():
    scenes.save(scenes.two_squares(), "blue/a.png")
    assert [one["source"] for one in records("--classes", "red", "blue")] == ["blue/a.png"]


def test_watchs_config_suggests_a_class():
    Path("names.txt").write_text("apple\nperson\ncar\n")
    videos.save(videos.moving_square(2), "clip.mp4")
    Path("watch.yaml").write_text(
        "model: squares.onnx\ndevice: cpu\nlabels: names.txt\n"
        "cameras:\n  door: {url: clip.mp4, classes: people}\n"
    )
    assert 'Did you mean "person"?' in error_of("watch", "--check", "watch.yaml", status=2)
