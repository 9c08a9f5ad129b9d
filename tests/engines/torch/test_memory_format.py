"""Convolutions get their tensors in the layout that the GPU's library takes."""

import pytest

from yolo_rocm.engines.devices import open_engine
from yolo_rocm.engines.session import Graph

pytestmark = pytest.mark.engines


@pytest.mark.parametrize(
    ("hip", "suggest_nhwc", "expected"),
    [
        (None, "0", "channels_last"),
        ("7.2.0", None, "contiguous_format"),
        ("7.2.0", "0", "contiguous_format"),
        ("7.2.0", "1", "channels_last"),
    ],
)
def test_the_layout_of_images_and_weights(
    hip, suggest_nhwc, expected, torch, cpu_build, model, monkeypatch
):
    engine, seen = open_engine("torch", False), []
    convolve, layout = torch.nn.functional.conv2d, getattr(torch, expected)

    def watched(image, weight, *rest):
        seen.extend(tensor.is_contiguous(memory_format=layout) for tensor in (image, weight))
        return convolve(image, weight, *rest)

    monkeypatch.setattr(torch.nn.functional, "conv2d", watched)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.delenv("PYTORCH_MIOPEN_SUGGEST_NHWC", raising=False)
    if suggest_nhwc:
        monkeypatch.setenv("PYTORCH_MIOPEN_SUGGEST_NHWC", suggest_nhwc)
    engine.open(Graph(model, "", "images", (1, 3, 96, 128))).close()
    assert set(seen) == {True}
