import numpy as np
import pytest
from onnx import TensorProto

from tests.support import graphs, scenes
from tests.support.cli import detections, error_of

RED = 200


@pytest.mark.parametrize("twist", [None, "no first conv"])
@pytest.mark.parametrize("path", [[], ["--no-rewrite"], ["--precision", "fp16"]], ids=str)
@pytest.mark.parametrize(
    ("flags", "label", "value"),
    [
        ([], "red", RED / 255),
        (["--channel-order", "BGR"], "blue", RED / 255),
        (["--std", "0.9"], "red", RED / 255 / 0.9),
        (["--mean", "0.3,0,0.1", "--std", "0.6,1,0.8"], "red", (RED / 255 - 0.3) / 0.6),
        (
            ["--mean", "0.3,0,0.1", "--std", "0.6,1,0.8", "--channel-order", "bgr"],
            "blue",
            (RED / 255 - 0.1) / 0.8,
        ),
    ],
    ids=str,
)
def test_each_option_reaches_the_network(flags, label, value, path, twist):
    model = graphs.save(graphs.square_finder(twist=twist), "model.onnx")
    photo = scenes.save(scenes.squares((scenes.RED_BOX, (RED, 0, 0))), "photo.png")
    (found,) = detections(photo, "--model", model, *flags, *path)
    assert found["label"] == label
    assert found["score"] == pytest.approx(1 / (1 + np.exp(8 - 10 * value)), abs=0.005)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mean", "123.675,116.28,103.53"], "--mean 0.485,0.456,0.406"),
        (["--mean", "0.1,0.2"], "one or three numbers"),
        (["--mean", "nan"], "one or three numbers"),
        (["--mean", ""], "one or three numbers"),
        (["--std", "1,0,1"], "divided by it"),
    ],
)
def test_a_bad_value_is_wrong_usage(model, photo, flags, message):
    assert message in error_of("detect", photo, "--model", model, *flags, status=2)


def test_a_graph_that_scales_for_itself_refuses_a_mean_but_takes_an_order(photo):
    model = graphs.save(graphs.with_interface(graphs.square_finder(), TensorProto.UINT8), "m.onnx")
    assert "cannot apply" in error_of("detect", photo, "--model", model, "--mean", "0")
    assert detections(photo, "--model", model, "--channel-order", "bgr")[0]["label"] == "blue"
