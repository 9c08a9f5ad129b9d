import av
import numpy as np
import pytest
from onnx import helper

from tests.support import graphs
from yolo_rocm.engines.onnxruntime import open_on_cpu
from yolo_rocm.models.graph.builder import cut_at, replace_all
from yolo_rocm.models.graph.inspect import examine
from yolo_rocm.models.graph.rewrite import Recipe, rewrite
from yolo_rocm.types import Normalisation, Nv12
from yolo_rocm.vision.letterbox import letterbox, letterbox_nv12, needs_no_resizing
from yolo_rocm.vision.yuv import COLOUR_SPACES, as_bgr, nv12_slot_shape, to_nv12

RED_IN_YUV = {
    ("bt601", False): (81, 90, 240),
    ("bt601", True): (76, 85, 255),
    ("bt709", False): (63, 102, 240),
    ("bt709", True): (54, 99, 255),
    ("bt2020", False): (74, 97, 240),
    ("bt2020", True): (67, 92, 255),
}


def noise(height, width, space=("bt709", False)):
    random = np.random.default_rng(height + width)
    return Nv12(random.integers(0, 256, (height * 3 // 2, width), np.uint8), *space)


@pytest.mark.parametrize(("space", "yuv"), RED_IN_YUV.items(), ids=str)
def test_red_has_the_standards_values(space, yuv):
    y, u, v = yuv
    planes = np.array([[y, y], [y, y], [u, v]], np.uint8)
    red = np.full((2, 2, 3), (0, 0, 255), np.uint8)
    np.testing.assert_allclose(as_bgr(Nv12(planes, *space)), red, atol=2)
    np.testing.assert_allclose(to_nv12(red, *space).planes, planes, atol=1)


def test_every_pixel_is_as_in_ffmpeg():
    picture = to_nv12(as_bgr(noise(18, 34)) // 2 + 64, "bt601", False)
    frame = av.VideoFrame.from_ndarray(picture.planes, "nv12").reformat(format="yuv420p")
    expected = frame.reformat(format="bgr24", interpolation="POINT").to_ndarray()
    np.testing.assert_allclose(as_bgr(picture), expected, atol=3)


@pytest.mark.parametrize(
    ("source", "mode", "fits"),
    [
        ((360, 640), "center", True),
        ((384, 512), "top-left", True),
        ((360, 640), "stretch", False),
        ((480, 640), "center", False),
        ((180, 320), "center", False),
    ],
)
def test_which_pictures_need_no_resizing(source, mode, fits):
    assert needs_no_resizing(source, (384, 640), mode) == fits


def test_nv12_and_bgr_can_take_turns_on_a_canvas():
    """They differ in their offset, so each must paint the padding again."""
    picture, (canvas, fresh) = noise(90, 128), np.zeros((2, 96, 128, 3), np.uint8)
    even = letterbox_nv12(picture, canvas, (96, 128), "center")
    odd = letterbox(as_bgr(picture), canvas, "center", even)
    assert (even.top, odd.top) == (2, 3)
    letterbox(as_bgr(picture), fresh, "center")
    assert (canvas == fresh).all()


@pytest.mark.parametrize(("mode", "corner"), [("center", 0), ("top-left", 0), ("top-left", 114)])
def test_the_graph_and_the_host_give_the_same_bytes(mode, corner):
    network = graphs.square_finder(twist="no first conv")
    info, batch = examine(graphs.save(network, "squares.onnx"), None), len(COLOUR_SPACES)
    unscaled = Normalisation(std=(1 / 255,) * 3, channel_order="bgr")
    model = rewrite(
        network, info, Recipe(graphs.SIZE, batch, None, None, unscaled, takes_nv12=True)
    )
    cut_at(model.graph, ["images"])
    replace_all(model.graph.output, [helper.make_tensor_value_info("images", 1, None)])
    session = open_on_cpu(graphs.save(model, "cut.onnx"), (batch, *nv12_slot_shape(graphs.SIZE)))
    session.input[...] = 77
    expected = np.empty((batch, *graphs.SIZE, 3), np.uint8)
    sizes = [(96, 128), (72, 128), (90, 128), (96, 54), (96, 72), (2, 128)]
    for slot, canvas, size, space in zip(
        session.input, expected, sizes, COLOUR_SPACES, strict=True
    ):
        on_host, in_graph = (
            letterbox_nv12(noise(*size, space), target, graphs.SIZE, mode, None, corner)
            for target in (canvas, slot)
        )
        assert on_host == in_graph
    assert (session.run()[0].transpose(0, 2, 3, 1) == expected).all()
