import json

import pytest

from tests.support import graphs
from tests.support.cli import error_of, run


def test_inspect(model):
    facts = json.loads(run("models", "inspect", model, "--json").stdout)
    assert (facts["family"], facts["classes"], facts["rewrite"]) == ("v8", 3, True)
    assert (facts["names"], facts["input_shape"]) == (list(graphs.NAMES), [1, 3, 96, 128])


def test_inspect_says_why_the_rewrite_does_not_apply():
    path = graphs.save(graphs.constant_output(graphs.with_rows([])), "model.onnx")
    assert "box and a class convolution" in run("models", "inspect", path).stdout


@pytest.mark.parametrize(
    ("name", "shape"),
    [("not-yolo-fastestdet", "[1, 85, 22, 22]"), ("yolo11n-pose", "[1, 56, 8400]")],
)
def test_an_unsupported_model_is_refused_with_its_shapes(data, name, shape):
    assert shape in error_of("models", "inspect", data / f"models/{name}.onnx")
