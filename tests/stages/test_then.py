import json
from pathlib import Path
from unittest.mock import ANY

import cv2
import numpy as np
import onnx
import pandas as pd
import pytest

from tests.support import graphs, recorder, scenes
from tests.support.cli import detections, error_of, records, run
from tests.support.recorder import frames
from tests.support.second_models import ULTRALYTICS, classifier, part_finder, recogniser
from yolo_rocm import Detector, InputError
from yolo_rocm.models.graph.builder import floats
from yolo_rocm.runtime.labeller import Labeller

pytestmark = pytest.mark.usefixtures("default_to_the_small_model")
BRIGHT = {"label": "bright", "score": pytest.approx(0.953, abs=0.001)}
DARK = {"label": "dark", "score": pytest.approx(0.947, abs=0.001)}
PLATE = [48, 16, 64, 32]
READS_PLATES = "--then", "red=parts.onnx", "--then", "plate=ocr.onnx"


@pytest.fixture
def shade():
    return classifier(**ULTRALYTICS)


@pytest.fixture
def car():
    """A red square with a green corner, and a blue one."""
    part_finder(), recogniser(character="r\ng\nb")
    image = scenes.two_squares()
    image[16:32, 48:64] = 0, 255, 0
    return scenes.save(image, "car.png")


class TestClassifier:
    def test_each_detection_of_its_classes_gains_an_attribute(self, photo, shade):
        red, blue = detections(photo, "--then", shade)
        assert (red["attributes"], blue["attributes"]) == ({"shade": BRIGHT}, {"shade": DARK})
        red, blue = detections(photo, "--then", f"blue={shade}")
        assert (red, blue["attributes"]) == (detections(photo)[0], {"shade": DARK})

    def test_a_crop_is_from_the_full_size_picture(self, shade):
        image = np.zeros((768, 1024, 3), np.uint8)
        image[:256, 256:512, 2] = 255
        seen, original = [], Labeller._fitted
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Labeller, "_fitted", lambda s, i: seen.append(i.shape) or original(s, i))
            detections(scenes.save(image, "large.jpg"), "--then", shade)
        assert seen == [(256, 256, 3)]

    @pytest.mark.parametrize("batch", [1, 3, "batch"])
    def test_logits_and_any_batch_give_the_same(self, photo, batch):
        shade = classifier(batch=batch, softmax=False, **ULTRALYTICS)
        found = [one["attributes"]["shade"] for one in detections(photo, "--then", shade)]
        assert found == [BRIGHT, DARK]

    def test_it_is_refused_if_nothing_says_how_pixels_are_scaled(self, photo):
        shade = classifier(names=None)
        assert "--then-set shade.mean=0.485" in error_of("detect", photo, "--then", shade)
        Path("names.txt").write_text("dark\nbright\n")
        sets = (f"--then-set={text}" for text in ("mean=0", "shade.std=1", "labels=names.txt"))
        assert detections(photo, "--then", shade, *sets)[0]["attributes"] == {"shade": BRIGHT}

    @pytest.mark.parametrize(
        "files",
        [
            {
                "config.json": {
                    "label_names": ["dark", "bright"],
                    "pretrained_cfg": {"input_size": [3, 32, 32], "mean": [0.1] * 3, "std": [0.9]},
                }
            },
            {
                "config.json": {"id2label": {"1": "bright", "0": "dark"}},
                "preprocessor_config.json": {"size": 32, "image_mean": [0.1], "image_std": [0.9]},
            },
        ],
        ids=["timm", "transformers"],
    )
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_its_library_says_it_in_a_file_beside_it(self, photo, files, encoding):
        shade = classifier("hub/onnx/shade.onnx", names=None)
        for name, content in files.items():
            Path("hub", name).write_text(json.dumps(content), encoding)
        red, blue = (one["attributes"]["shade"] for one in detections(photo, "--then", shade))
        assert (red, blue["score"]) == (BRIGHT, pytest.approx(0.972, abs=0.001))

    def test_an_export_may_declare_any_size_and_run_at_only_one(self, photo):
        model, builder = graphs.empty_model(("batch", "channels", "height", "width"), names=None)
        placed = builder.op("Add", "images", floats(np.zeros((3, 384, 384))))
        builder.op("Flatten", builder.op("GlobalAveragePool", placed), name="output0")
        own = (f"--then-set={text}" for text in ("mean=0", "std=1", "imgsz=384"))
        found = detections(photo, "--then", graphs.save(model, "vit.onnx"), *own)
        assert [one["attributes"]["vit"]["label"] for one in found] == ["0", "2"]

    def test_its_label_file_is_never_written_over(self, photo, shade):
        Path("names.txt").write_text("a\nb\n")
        flags = "--then", shade, "--then-set", "labels=names.txt", "--overwrite"
        error_of("detect", photo, *flags, "--results", "names.txt")
        assert Path("names.txt").read_text() == "a\nb\n"

    def test_the_config_of_another_model_is_not_taken(self, photo):
        config = {"input_size": [3, 32, 32], "mean": [0], "std": [1]}
        Path("config.json").write_text(json.dumps({"num_classes": 9, "pretrained_cfg": config}))
        assert "Nothing says how" in error_of("detect", photo, "--then", classifier())

    def test_a_failure_is_an_error_on_that_input(self, photo):
        shade = classifier(poison=True, **ULTRALYTICS)
        red = scenes.save(frames("1")[0], "red.png")
        failed, good = records(photo, red, "--then", shade, status=1)
        assert 'The second model "shade": Its output holds NaN' in failed["error"]
        assert ("detections" in failed, good["detections"][0]["attributes"]) == (
            False,
            {"shade": BRIGHT},
        )
        with (
            Detector("squares.onnx", then=shade) as detector,
            pytest.raises(InputError, match="NaN"),
        ):
            detector(photo)

    def test_as_the_first_model_it_points_to_then(self, photo, shade):
        assert "--then shade.onnx" in error_of("detect", photo, "--model", shade)
        assert "--then shade.onnx" in error_of("models", "inspect", shade)


class TestChain:
    def test_a_detector_adds_children_whose_text_is_read(self, car):
        blue, red, plate = detections(
            car,
            *READS_PLATES,
            "--then-set",
            "parts.score-threshold=0.5",
            "--classes",
            "red,blue,plate",
        )
        assert [blue, red] == detections(car)
        assert plate == {
            **{"box": PLATE, "score": ANY, "class_id": 4, "label": "plate", "parent": 1},
            "attributes": {"ocr": {"label": "g", "score": pytest.approx(1, abs=0.01)}},
        }

    def test_classes_may_name_the_child_alone_or_the_parent_alone(self, car):
        (plate,) = detections(car, *READS_PLATES, "--classes", "plate")
        assert (plate["box"], "parent" in plate) == (PLATE, False)
        (red,) = detections(car, *READS_PLATES, "--classes", "red")
        assert red["attributes"] == plate["attributes"]
        said = run("detect", car, *READS_PLATES[:2], "--classes", "red").stderr
        assert 'leaves out all that "parts" finds' in said

    def test_nothing_detected_does_not_blame_the_first_model(self, car):
        flags = "--then", "blue=parts.onnx", "--classes", "plate"
        assert "a lower --then-set NAME.score-threshold" in run("detect", car, *flags).stderr

    @pytest.mark.parametrize("steps_first", [False, True])
    def test_ctc_keeps_a_repeat_only_across_a_blank(self, steps_first):
        colours = {"r": (0, 0, 255), "g": (0, 255, 0), "b": (255, 0, 0), "-": (128,) * 3}
        line = np.hstack([np.full((48, 40, 3), colours[one], np.uint8) for one in "rr-rgb"])
        Path("letters.txt").write_text("R \r\nG\t\r\nB\r\n")
        own = {"mean": 0.5, "std": 0.5, "channel_order": "bgr", "labels": "letters.txt"}
        own["model"] = recogniser(steps_first=steps_first)
        with Detector("squares.onnx", then=own) as detector:
            read, blank = detector.second_models[0]([line, line[:, 80:120]])
        assert (read.names, blank.names, blank.scores[0]) == (("RRGB",), ("",), 0)

    def test_only_paddles_recognisers_get_its_scaling(self, photo):
        model = onnx.load(recogniser())
        model.graph.input[0].name = model.graph.node[0].input[0] = "x"  # As PyTorch calls it too.
        Path("letters.txt").write_text("r\ng\nb\nk\n  \n")
        flags = "detect", photo, "--then", "ocr.onnx", "--then-set", "labels=letters.txt"
        onnx.save(model, "ocr.onnx")
        assert "Nothing says how" in error_of(*flags)
        model.graph.name = "Model from PaddlePaddle."
        onnx.save(model, "ocr.onnx")
        assert "ocr: r 1.000" in run(*flags).stdout

    def test_indexing_keeps_parents_right(self, car):
        with Detector(
            "squares.onnx", then=["red=parts.onnx", "plate=ocr.onnx"], classes="red,blue,plate"
        ) as detector:
            found, (streamed,) = detector(car), detector.stream(car)
            assert detector.names == ("red", "green", "blue", "r", "plate", "b")
        assert found.to_json() == streamed.detections.to_json()
        assert found.parents.tolist() == [-1, -1, 1]
        assert (found[[2, 0, 1]].parents.tolist(), found[::2].parents.tolist()) == (
            [2, -1, -1],
            [-1, -1],
        )
        assert found.to_pandas()["attributes"][2]["ocr"]["label"] == "g"

    def test_every_format_gains_the_fields(self, car):
        flags = car, *READS_PLATES, "--classes", "red,plate"
        for name in ("r.csv", "r.parquet", "r.json"):
            run("detect", *flags, "--results", name)
        assert pd.read_csv("r.csv").iloc[1][["parent", "ocr_label"]].tolist() == [0, "g"]
        for plate in (
            pd.read_parquet("r.parquet")["detections"][0][1],
            json.loads(Path("r.json").read_text())[1],
        ):
            assert (plate["parent"], plate["attributes"]["ocr"]["label"]) == (0, "g")
        assert "plate 0.863, ocr: g 1.000" in run("detect", *flags).stdout
        drawn = cv2.imread("output.jpg")
        run("detect", car, *READS_PLATES[:2], "--classes", "red,plate")
        assert not np.array_equal(drawn, cv2.imread("output.jpg"))

    def test_cocos_category_ids_stay_as_they_are(self, data):
        flags = data / "photos/zidane.jpg", "--model", data / "models/yolo11n-320.onnx"
        flags += "--then", f"person={data / 'models/yunet.onnx'}", "--format", "coco"
        rows = json.loads(run("detect", *flags).stdout)
        assert [row["category_id"] for row in rows] == [1, 1, 91, 91]

    def test_a_detector_that_holds_fp16_keeps_it_beside_another_precision(self, data, photo):
        then = "--then", f"green={data / 'models/yolov5n-fp16.onnx'}"
        assert "640x640, fp16" in run("detect", photo, *then, "--precision", "fp32").stderr

    def test_each_face_is_found_once_in_its_own_person(self, data, yolov8n):
        """One man's box also holds the lower half of the other's face."""
        flags = "--model", yolov8n, "--then", f"person={data / 'models/yunet.onnx'}"
        found = detections(data / "photos/zidane.jpg", *flags)
        faces = [(one["parent"], round(one["box"][0], -2)) for one in found if "parent" in one]
        assert faces == [(1, 900), (0, 600)]

    def test_children_of_masks_and_poses_fit_their_arrays(self, data):
        for first in ("yolov8n-seg-320", "yolo11n-pose"):
            second = data / "models/yolo11n-320.onnx"
            flags = "--model", data / f"models/{first}.onnx", "--then", f"person={second}"
            found = detections(data / "photos/zidane.jpg", *flags)
            children = [one for one in found if "parent" in one]
            assert children
            assert all(found[child["parent"]]["label"] == "person" for child in children)
            run("detect", data / "photos/zidane.jpg", *flags, "--output", "drawn.jpg")

    @pytest.mark.parametrize(
        ("flags", "cause"),
        [
            (["--then", "plate=ocr.onnx"], 'there is no class "plate"'),
            (["--then", "red="], "names no model"),
            (["--then", "ocr.onnx", "--then-set", "score-threshold=0.9"], "takes no threshold"),
            (["--then", "ocr.onnx", "--then-set", "colour=1"], 'no setting "colour"'),
            (["--then", "ocr.onnx", "--then-set", "other.mean=0"], "Start it with one of: ocr"),
            (["--then", "ocr.onnx", "--then", "a/ocr.onnx"], "Two --then models are called"),
            (
                ["--then", "parts.onnx", "--then-set", "score-threshold=high"],
                "parts.score-threshold",
            ),
            (
                [*READS_PLATES, "--classes", "plate", "--objects", "o.csv", *recorder.GATE],
                "not tracked",
            ),
            ([*READS_PLATES, "--dataset", "set"], "--dataset cannot take --then"),
        ],
    )
    def test_wrong_usage_is_refused(self, car, flags, cause):
        assert cause in error_of("detect", car, *flags, status=2)


class TestTracking:
    def test_an_object_is_looked_at_a_few_times_and_the_answers_vote(self, shade, monkeypatch):
        looks, original = [], Labeller._fitted
        monkeypatch.setattr(Labeller, "_fitted", lambda s, i: looks.append(1) or original(s, i))
        clip = recorder.save(frames("1", (235, 0, 0)) + frames("1" * 9), "a.mp4")
        found = [one["detections"][0] for one in records(clip, "--track", "--then", shade)]
        labels = [one["attributes"]["shade"]["label"] for one in found]
        assert (len(looks), labels[0], set(labels[4:])) == (3, "dark", {"bright"})
        assert 0.5 < found[-1]["attributes"]["shade"]["score"] < 0.7

    def test_events_carry_the_text_of_a_plate_that_is_not_counted_itself(self, car):
        clip = recorder.save([cv2.imread(str(car))] * 4, "a.mp4")
        flags = "--classes", "red,plate", "--events", "events.jsonl", "--output", "drawn.mp4"
        red, plate = records(clip, *READS_PLATES, *flags)[-1]["detections"]
        assert (red["track_id"], "track_id" in plate) == (1, False)
        assert [(e["label"], list(e["attributes"])) for e in recorder.events()] == [
            ("red", ["ocr"])
        ] * 2

    def test_the_summary_has_what_a_second_detector_found(self, car):
        clip = recorder.save([cv2.imread(str(car))] * 4, "a.mp4")
        said = run("detect", clip, *READS_PLATES, "--classes", "red,plate", "--track").stderr
        assert said.endswith("Objects: red 1.\nDetections: plate 4.\n")


class TestAnswers:
    def test_a_survey_has_a_row_and_a_folder_for_each_answer(self, shade):
        red, dim = (255, 0, 0), (230, 0, 0)
        cells = [([32 * n, 0, 32 * n + 32, 32], colour) for n, colour in enumerate([red, dim, red])]
        scenes.save(scenes.squares(*cells, (scenes.BLUE_BOX, recorder.BLUE)), "trap/a.png")
        run("detect", "trap", "--then", f"red={shade}", "--objects", "o.csv", "--sort", "sorted")
        found = [(row["label"], row["shade_label"], row["count"]) for row in recorder.rows("o.csv")]
        assert sorted(found) == [("blue", "", "1"), ("red", "bright", "2"), ("red", "dark", "1")]
        assert sorted(path.name for path in Path("sorted").iterdir()) == ["blue", "bright", "dark"]

    def test_a_resumed_recording_keeps_its_votes(self, car, shade):
        images = frames("1", (235, 0, 0)) + frames("111") + [cv2.imread(str(car))] * 8
        names = recorder.record(images, seconds=2)
        flags = *READS_PLATES, "--then", f"red={shade}", "--classes", "red,plate"
        flags += "--objects", "o.csv", "--events", "e.jsonl", "--results", "r.jsonl"
        run("detect", *names, *flags)
        unbroken = {path: path.read_text() for path in map(Path, ("o.csv", "e.jsonl", "r.jsonl"))}
        for path in unbroken:
            path.unlink()
        for count in (1, 3, 4):
            said = run("detect", *names[:count], *flags, "--resume").stderr
        assert ("4 frames in" in said, {path: path.read_text() for path in unbroken}) == (
            True,
            unbroken,
        )
        assert recorder.rows("o.csv")[-1]["ocr_label"] == "g"
        other = "--then-set", "shade.letterbox=stretch"
        assert "not the same then" in error_of("detect", *names, *flags, *other, "--resume")
