import json
import shutil
from pathlib import Path

from tests.support import graphs
from tests.support.cli import error_of, run


def test_inspect(model):
    facts = json.loads(run("models", "inspect", model, "--json").stdout)
    assert (facts["family"], facts["classes"], facts["rewrite"]) == ("v8", 3, True)
    assert (facts["names"], facts["input_shape"]) == (list(graphs.NAMES), [1, 3, 96, 128])


def test_inspect_says_how_to_see_the_names_that_it_leaves_out(model, yolov8n):
    assert "truck, ... (--json lists them all)" in run("models", "inspect", yolov8n).stdout
    assert "--json" not in run("models", "inspect", model).stdout


def test_the_list_shows_the_file_that_a_name_would_load(model):
    Path("models").mkdir()
    shutil.copy(model, "models/yolov8n.onnx")
    rows = {line.split()[0]: line for line in run("models", "list").stdout.splitlines()}
    assert rows["yolov8n"].endswith(" models/yolov8n.onnx")


def test_inspect_says_why_the_rewrite_does_not_apply():
    path = graphs.save(graphs.constant_output(graphs.with_rows([])), "model.onnx")
    assert "does not end in convolutions" in run("models", "inspect", path).stdout


def test_inspect_takes_a_family(model):
    facts = json.loads(run("models", "inspect", model, "--family", "v8", "--json").stdout)
    assert facts["family"] == "v8"
    assert "[1, 7, " in error_of("models", "inspect", model, "--family", "nas")


def test_an_unsupported_model_is_refused_with_its_shapes(data):
    error = error_of("models", "inspect", data / "models/not-yolo-fastestdet.onnx")
    assert "[1, 85, 22, 22]" in error
