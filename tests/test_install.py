"""What a user gets outside the checkout, with the newest dependencies and with the lowest."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pillow_heif
import pyarrow.parquet
import pytest
from PIL import Image

from tests.support import graphs, scenes, videos
from tests.support.frigate import Frigate, serving_zmq, tensor_of

pytestmark = pytest.mark.install
CHECKOUT = Path(__file__).parent.parent
PYPROJECT = CHECKOUT / "pyproject.toml"
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
LIGHT_EXTRAS = ["eval", "heic", "parquet", "serve", "watch"]
LOWEST = ["--resolution=lowest-direct", *(f"--extra={name}" for name in LIGHT_EXTRAS)]


def wheel():
    subprocess.run([sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT], check=True)
    return next(Path("dist").glob("*.whl"))


def git_url():
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_install_detects(requirement, model, photo):
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(
        ["venv/bin/pip", "install", "--quiet", "--no-compile", requirement()], check=True
    )
    for command in (["venv/bin/yolo-rocm"], ["venv/bin/python", "-m", "yolo_rocm"]):
        output = subprocess.check_output([*command, "detect", photo, "--model", model], text=True)
        assert output.splitlines() == [*scenes.TWO_SQUARES_TEXT, 'Written "output.jpg"']


def output_of(*command):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def uv(*arguments):
    return output_of(sys.executable, "-m", "uv", "--quiet", *arguments)


def wheels_for(python, *options):
    """The version of each package, for glibc 2.35 (Ubuntu 22.04) with no compiler."""
    platform = [f"--python-version={python}", "--python-platform=x86_64-manylinux_2_35"]
    platform += [f"--python={sys.executable}", "--only-binary=:all:"]
    pins = uv("pip", "compile", PYPROJECT, *platform, *options)
    return dict(re.findall(r"^(\S+)==(\S+)", pins, re.MULTILINE))


@pytest.mark.parametrize("python", PYTHONS)
def test_every_dependency_has_a_wheel(python):
    assert {"av", "lap", "onnxruntime-ep-webgpu"} <= wheels_for(python, "--extra=all").keys()


def test_the_lower_bounds_can_be_installed_together():
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    assert project["requires-python"] == f">={PYTHONS[0]}"
    extras = [line for name in LIGHT_EXTRAS for line in project["optional-dependencies"][name]]
    extras = [line for line in extras if not line.startswith("yolo-rocm[")]
    versions = wheels_for(PYTHONS[0], *LOWEST)
    for requirement in project["dependencies"] + extras:
        name, bound = re.match(r"(.+?)>=([\d.]+)", requirement).groups()
        assert f"{versions[name]}.".startswith(f"{bound}."), requirement


@pytest.fixture(scope="module")
def lowest(tmp_path_factory):
    """The Python of an environment that has the lowest version of each dependency."""
    python = tmp_path_factory.mktemp("lowest") / "bin/python"
    uv("venv", "--python", sys.executable, python.parent.parent)
    install = ["pip", "install", "--python", python]
    uv(*install, "--only-binary=:all:", "--requirement", PYPROJECT, *LOWEST)
    uv(*install, "--no-deps", CHECKOUT)
    return python


@pytest.fixture
def run_lowest(lowest, default_to_the_small_model):
    return lambda *arguments: output_of(lowest, "-m", "yolo_rocm", *arguments)


def labels(record):
    return [found["label"] for found in record["detections"]]


def test_the_lowest_versions_read_photos_and_write_parquet(run_lowest, photo):
    assert run_lowest("detect", photo).splitlines()[:2] == scenes.TWO_SQUARES_TEXT
    pillow_heif.from_pillow(Image.open(photo)).save("photo.heic", quality=95)
    run_lowest("detect", photo, "photo.heic", "--results", "found.parquet")
    rows = pyarrow.parquet.read_table("found.parquet").to_pylist()
    assert [labels(row) for row in rows] == [["red", "blue"]] * 2


def test_the_lowest_versions_time_and_track_every_frame(run_lowest):
    """av 18.1.0 gives no time for the frames that the decoder holds back until the end."""
    clip = videos.save(videos.moving_square(1) * 8, "clip.mp4")
    output = run_lowest("detect", clip, "--track", "--format", "jsonl", "--output", "drawn.mp4")
    frames = [json.loads(line) for line in output.splitlines()]
    assert [frame["time"] for frame in frames] == pytest.approx([n / 25 for n in range(8)])
    assert [frame["detections"][0]["track_id"] for frame in frames] == [1] * 8
    assert len(videos.read("drawn.mp4")) == 8


def test_the_lowest_versions_run_int8(run_lowest, photo):
    output = run_lowest("detect", photo, "--precision=int8", "--calibrate=.", "--format=jsonl")
    assert labels(json.loads(output)) == ["red", "blue"]


def test_the_lowest_versions_convert_to_bf16(lowest, model):
    """onnx 1.18 does not know NumPy's bfloat16. No CPU engine here can run the result."""
    script = (
        "import onnx, sys; from yolo_rocm.models.graph.precision import convert_to_half;"
        "model = onnx.load(sys.argv[1]); convert_to_half(model, 'bf16', decodes_boxes=True);"
        "print(any(w.data_type == w.BFLOAT16 for w in model.graph.initializer))"
    )
    assert output_of(lowest, "-c", script, model) == "True\n"


def test_the_lowest_versions_rewrite_oriented_boxes(run_lowest):
    """ONNX Runtime 1.21 refuses the rewritten graph, and only that one can change its size."""
    model = graphs.save(graphs.oriented_square_finder(direct_angle=True), "oriented.onnx")
    photo = scenes.save(scenes.squares((scenes.RED_BOX, (255, 0, 0)), size=(128, 128)), "red.png")
    output = run_lowest("detect", photo, "--model", model, "--imgsz=128", "--format=jsonl")
    assert labels(json.loads(output)) == ["red"]


def test_the_lowest_versions_score_a_model(run_lowest, photo):
    truth = {
        "images": [{"id": 1, "file_name": photo.name, "width": 128, "height": 96}],
        "categories": [{"id": 1, "name": "red"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [32, 0, 32, 32]}],
    }
    Path("truth.json").write_text(json.dumps(truth))
    assert "AP50-95 1.000" in run_lowest("eval", "truth.json", "--plot", "curves.png")
    assert Image.open("curves.png").format == "PNG"


def test_the_lowest_versions_serve(lowest, model, photo, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(lowest))
    with serving_zmq("--model", model) as server, Frigate(server.endpoint, model) as frigate:
        assert server.process.args[0] == str(lowest)
        reply = server.request("POST", "/v1/detect", photo.read_bytes())
        assert labels(reply.json()) == ["red", "blue"]
        assert list(frigate.detect(tensor_of(scenes.two_squares()))[:, 0]) == [0, 2]
        assert b"yolo_rocm_requests_total" in server.request("GET", "/metrics").body
