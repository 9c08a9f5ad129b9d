"""Published second models, against their own libraries and on real text."""

import json
import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.support import second_models
from tests.support.cli import detections
from tests.support.emulated import on_gpu
from tests.support.second_models import ULTRALYTICS
from yolo_rocm import Detector
from yolo_rocm.models.classifier_configs import read_config
from yolo_rocm.vision.draw import crop

ORACLES = Path(sys.prefix, "oracles")
SCRIPT = Path(__file__).parents[1] / "support/classifiers.py"


def assert_same_as_its_library(data, yolov8n, repository, python, **variables):
    image = cv2.imread(str(data / "photos/bus.jpg"))
    with Detector(yolov8n, device="cpu") as detector:
        boxes = detector(image).boxes
    crops = [f"{number}.png" for number in range(len(boxes))]
    for name, box in zip(crops, boxes, strict=True):
        cv2.imwrite(name, crop(image, box.round()))
    command = [python, "-P", SCRIPT, repository, "exported", *crops]
    printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    expected = [json.loads(line) for line in printed.splitlines()]
    with Detector(yolov8n, device="cpu", then="exported/imagenet.onnx") as detector:
        found = [one["imagenet"] for one in detector(image).attributes]
    assert len(found) >= 5
    assert found == [one | {"score": pytest.approx(one["score"], abs=1e-3)} for one in expected]


@pytest.mark.engines
def test_a_transformers_export_gives_its_librarys_answers(data, yolov8n):
    if not (ORACLES / "transformers").is_dir():
        pytest.skip("run `make engines`")
    repository = "microsoft/resnet-50"
    assert_same_as_its_library(data, yolov8n, repository, sys.executable, PYTHONPATH=str(ORACLES))


@pytest.mark.ultralytics
@pytest.mark.parametrize("repository", ["timm/resnet18.a1_in1k", "ultralytics"])
def test_other_exports_give_their_librarys_answers(data, yolov8n, repository):
    python = Path(shutil.which("yolo")).with_name("python")
    assert_same_as_its_library(data, yolov8n, repository, python)


@pytest.mark.engines
class TestRecogniser:
    @pytest.fixture
    def read(self, model):
        path = next(ORACLES.glob("rapidocr/models/*_rec_*.onnx"), None)
        with Detector(
            model, device="cpu", then=path or pytest.skip("run `make engines`")
        ) as detector:
            yield lambda line: detector.second_models[0]([line])[0].names[0]

    @pytest.mark.parametrize("text", ["AB12 CDE", "7700-XYZ", "Hello 1001"])
    def test_rendered_text(self, read, text):
        font = ImageFont.load_default(40)
        plate = Image.new("RGB", (int(font.getlength(text)) + 20, 56), "gold")
        ImageDraw.Draw(plate).text((10, 4), text, "black", font)
        assert read(np.asarray(plate)[..., ::-1]) == text

    def test_photographed_text(self, read, data):
        page = cv2.imread(str(files("skimage") / "data/page.png"))
        assert read(page[8:36, :300]) == "Region-based segmentation"
        assert read(cv2.imread(str(data / "photos/bus.jpg"))[577:615, 555:680]) == "emisiones"


@pytest.mark.migraphx
@pytest.mark.usefixtures("emulator", "default_to_the_small_model")
def test_the_gpu_runs_each_second_model_in_one_program_and_gives_the_cpus_answers(photo):
    second_models.classifier(**ULTRALYTICS), second_models.part_finder()
    second_models.recogniser(character="r\ng\nb")
    flags = [f"--then={name}.onnx" for name in ("shade", "parts", "ocr")]
    result = on_gpu("detect", photo, *flags, "--format", "jsonl", "--device", "rocm")
    assert result.stderr.count("(Emulated GPU") == result.stderr.count("Compiling") // 2 == 4
    found, expected = json.loads(result.stdout)["detections"], detections(photo, *flags)
    assert len(found) == len(expected) > 2
    for ours, theirs in zip(
        *(
            sorted(side, key=lambda d: (d["class_id"], np.round(d["box"]).tolist()))
            for side in (found, expected)
        ),
        strict=True,
    ):
        assert ours["box"] == pytest.approx(theirs["box"], abs=0.5)
        assert ours["attributes"] == {
            name: one | {"score": pytest.approx(one["score"], abs=0.02)}
            for name, one in theirs["attributes"].items()
        }


@pytest.mark.parametrize(
    ("kind", "side", "resized"),
    [("DeiT", 256, (256, 256)), ("CLIP", 256, 256), ("Levit", 224, 256)],
)
def test_one_number_for_a_size_means_what_it_does_in_transformers(kind, side, resized):
    config = {"size": side, "do_center_crop": True, "crop_size": 224, "do_normalize": False}
    config["feature_extractor_type"] = f"{kind}FeatureExtractor"
    Path("preprocessor_config.json").write_text(json.dumps(config))
    assert read_config(Path("model.onnx"), 2).transform[:2] == ((224, 224), resized)
