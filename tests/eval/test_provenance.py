"""A model's own labels are never presented as its accuracy."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.test_eval import scored
from tests.outputs.test_dataset import label, photos
from tests.support import graphs
from tests.support.cli import error_of, run
from yolo_rocm.outputs.dataset.state import State
from yolo_rocm.outputs.plan import DATASET_STATE
from yolo_rocm.system.files import sha256

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")
STORED = Path(__file__).parents[1] / "compatibility/stored/datasets"
OWN = "squares.onnx's own detections, and none has been corrected"


@pytest.fixture(params=["yolo", "coco", "earlier yolo", "earlier coco", "yolo without state"])
def made(request, model):
    """A data set in "set", whose val images all have a red square first."""
    if request.param.startswith("earlier"):
        shutil.copytree(STORED / request.param.split()[1] / "set", "set")
        # The test model's bytes depend on the release of onnx, so its hash is brought up to date.
        with closing(State(Path("set") / DATASET_STATE)) as state:
            (labeller,) = state.get("labellers")
            state.set("labellers", [labeller | {"sha256": sha256(model)}])
        path = Path("set/provenance.json")
        path.write_text(path.read_text().replace(labeller["sha256"], sha256(model)))
        return
    photos(range(12))
    label("--dataset-format", request.param.split()[0])
    if "without" in request.param:
        shutil.rmtree("set/.yolo-rocm")


def narrow_one_box():
    if Path("set/labels").exists():
        path = min(Path("set/labels/val").iterdir())
        path.write_text(path.read_text().replace(" 0.250000 ", " 0.2 ", 1))
    else:
        document = json.loads((path := Path("set/annotations/instances_val.json")).read_text())
        document["annotations"][0]["bbox"][2] *= 0.8
        path.write_text(json.dumps(document))


def other_model():
    return graphs.save(graphs.square_finder(names=("red", "x", "blue")), "other.onnx")


def test_its_own_uncorrected_labels_are_refused_until_they_are_checked(made, model):
    shutil.copyfile(model, "renamed.onnx")
    assert OWN in error_of("eval", "set", "--json", "--model", "renamed.onnx")
    report = scored("set", "--checked")
    assert (report["measures"], report["map50_95"]) == ("accuracy", pytest.approx(1))


def test_corrected_labels_are_scored_and_the_rest_are_counted(made):
    narrow_one_box()
    report = scored("set")
    labels, left = report["model_labelled"], report["images"] - 1
    assert (labels["by"], labels["by_this_model"]) == (["squares.onnx"], True)
    assert labels["unchanged_images"] == left
    assert report["map50_95"] == scored("set", "--checked")["map50_95"] < 1
    text = run("eval", "set", "--quiet").stdout
    assert f"changed in 1 of {left + 1} images" in text
    assert ("Boxes (agreement, not accuracy)" in text) == (report["measures"] == "agreement")
    assert report["measures"] == ("agreement" if left or "apparently" in text else "accuracy")
    if left:
        assert labels["on_changed_images"]["map50_95"] < report["map50_95"]


def test_other_models_only_agree_with_the_labeller(made, model):
    comparison = scored("set", "--model", model, "--model", other_model(), status=1)
    own, other = comparison["models"]
    assert OWN in own["error"]
    assert (other["measures"], other["model_labelled"]["by_this_model"]) == ("agreement", False)
    assert not comparison["comparable"]
    assert "agreement, not accuracy" in comparison["notes"][0]


def test_saving_labels_again_is_no_correction():
    photos(range(12))
    label()
    for path in Path("set/labels/val").iterdir():
        rows = [[float(n) for n in line.split()] for line in path.read_text().splitlines()]
        path.write_text("\r\n".join(" ".join(f"{n:.4g}" for n in row) for row in rows[::-1]))
    for given in ("set/data.yaml", "set/labels/val"):
        assert OWN in error_of("eval", given)


def test_eval_leaves_the_state_as_it_is():
    shutil.copytree(STORED / "yolo/set", "set")
    before = {path: path.read_bytes() for path in Path("set/.yolo-rocm").iterdir()}
    assert scored("set", "--model", other_model())["measures"] == "agreement"
    assert {path: path.read_bytes() for path in Path("set/.yolo-rocm").iterdir()} == before


def test_a_damaged_provenance_is_not_passed_over():
    shutil.copytree(STORED / "yolo/set", "set")
    Path("set/provenance.json").write_text("{")
    assert "Cannot tell from provenance.json" in error_of("eval", "set")


@pytest.mark.parametrize("form", ["yolo", "coco"])
@pytest.mark.parametrize("name", ["yolov8n-seg-320", "yolo11n-pose"])
def test_masks_and_poses_are_known_as_unchanged(data, name, form):
    model = ["--model", data / f"models/{name}.onnx"]
    run("detect", data / "photos", *model, "--dataset", "set", "--dataset-format", form)
    assert "none has been corrected" in error_of("eval", "set", "--split", "train", *model)
