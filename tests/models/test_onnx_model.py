import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import yolo_rocm
from tests.support import graphs, scenes
from tests.support.cli import detections, error_of, run
from yolo_rocm.system.cache import state_folder


def test_retrained_weights_under_the_same_name_are_not_stale(model, photo):
    before = detections(photo, "--model", model)[0]["score"]
    graphs.save(graphs.square_finder(bias=-7.0), model)
    assert detections(photo, "--model", model)[0]["score"] > before + 0.05


def test_a_change_to_the_rewrite_invalidates_the_cache(model, photo):
    """`python -m` imports the copy of the package in the working folder."""
    shutil.copytree(Path(yolo_rocm.__file__).parent, "yolo_rocm")
    arguments = ["detect", photo, "--model", model, "--no-output"]

    def cached_graphs():
        subprocess.run([sys.executable, "-m", "yolo_rocm", *arguments], check=True)
        return {path.read_bytes() for path in state_folder().rglob("graph.onnx")}

    before = cached_graphs()
    source = Path("yolo_rocm/models/graph/rewrite.py")
    source.write_text(source.read_text().replace("yolo_rocm_candidates", "edited_output"))
    (new_graph,) = cached_graphs() - before
    assert b"edited_output" in new_graph


def test_external_weights_count_as_content(photo):
    def save(bias):
        Path("weights.bin").unlink(missing_ok=True)
        external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
        network = graphs.square_finder(bias=bias)
        for tensor in network.graph.initializer:
            if tensor.dims == [3] and tensor.data_type == TensorProto.FLOAT:
                onnx.external_data_helper.set_external_data(tensor, "weights.bin")
        onnx.save(network, "model.onnx", **external | {"size_threshold": 10**6})
        return Path("model.onnx").read_bytes()

    graph_bytes = save(-8.0)
    before = detections(photo, "--model", "model.onnx")[0]["score"]
    assert save(-7.0) == graph_bytes
    assert detections(photo, "--model", "model.onnx")[0]["score"] > before + 0.05
    Path("weights.bin").symlink_to(Path("weights.bin").rename("../blob"))
    run("models", "clean")
    for flags in ([], ["--no-rewrite"]):
        assert detections(photo, "--model", "model.onnx", *flags)[0]["score"] > before + 0.05
    Path("weights.bin").unlink()
    assert "weights.bin" in error_of("detect", photo, "--model", "model.onnx")


def test_a_warm_start_imports_no_slow_package_and_turns_telemetry_off(model, photo, monkeypatch):
    detections(photo, "--model", model)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = (
        "import os, sys, yolo_rocm.cli.detect, yolo_rocm.cli.detect_start;"
        f"yolo_rocm.Detector('{model}', device='cpu')('{photo}');"
        "print({'av', 'onnx', 'rich'} & set(sys.modules), os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set() 1\n"


@pytest.mark.parametrize(
    ("element", "channels_last"),
    [(TensorProto.FLOAT16, False), (TensorProto.FLOAT, True), (TensorProto.UINT8, True)],
)
def test_other_input_types_and_layouts(photo, element, channels_last):
    network = graphs.with_interface(graphs.square_finder(), element, channels_last=channels_last)
    found = detections(photo, "--model", graphs.save(network, "model.onnx"))
    assert [row["label"] for row in found] == ["red", "blue"]
    assert found[1]["box"] == pytest.approx(scenes.BLUE_BOX, abs=0.1)


def test_dynamic_axes_take_the_metadatas_size_or_imgsz():
    output = graphs.with_rows([((8, 8, 16, 16), {0: 0.9})])
    axes = ("batch", 3, "height", "width")
    network = graphs.constant_output(output, axes, names=graphs.NAMES, imgsz="[64, 64]")
    photo = scenes.save(np.zeros((128, 128, 3), np.uint8), "a.png")
    arguments = (photo, "--model", graphs.save(network, "model.onnx"))
    assert detections(*arguments)[0]["box"] == [16, 16, 32, 32]
    assert detections(*arguments, "--imgsz", "32")[0]["box"] == [32, 32, 64, 64]


def test_metadata_is_parsed_and_never_run(photo):
    network = graphs.square_finder(names=None)
    onnx.helper.set_model_props(network, {"names": "open('ran', 'w')"})
    assert detections(photo, "--model", graphs.save(network, "model.onnx"))[0]["label"] == "0"
    assert not Path("ran").exists()
