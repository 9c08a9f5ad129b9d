"""hf:// addresses, against a loopback server that answers as the hub does."""

import hashlib
import logging
import os
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import onnx
import pytest

from tests.support import graphs, scenes, second_models
from tests.support.cli import error_of, run, start
from tests.support.hub import go_offline, use_hub
from tests.support.servers import serving
from yolo_rocm import Detector
from yolo_rocm.system.cache import state_folder

MODEL = graphs.square_finder().SerializeToString()
ADDRESS = "hf://acme/squares/onnx/model.onnx"
ROUTE = "/acme/squares/resolve/main/onnx/model.onnx"
HEAD_AND_GET = [ROUTE, ROUTE]
COMMIT = "c0" * 20
WEIGHTS_ROUTE = f"/acme/squares/resolve/{COMMIT}/onnx/weights.bin"
TOKEN = "hf_notARealToken"


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """Yields its routes and requests."""
    routes = {}
    monkeypatch.setattr(BaseHTTPRequestHandler, "do_HEAD", lambda r: r.do_GET(), raising=False)
    with serving(routes) as (url, requests):
        use_hub(url, monkeypatch)
        monkeypatch.setenv("HF_ENDPOINT", url)
        yield routes, requests


def etag(content):
    return f'"{hashlib.sha256(content).hexdigest()}"'


def file(content, tag=None):
    return lambda request: request.reply(content, ETag=tag or etag(content), X_Repo_Commit=COMMIT)


def status(code, **headers):
    def answer(request):
        request.send_response(code)
        for name, value in headers.items():
            request.send_header(name.replace("_", "-"), value)
        request.end_headers()

    return answer


def kept():
    return sorted(path.name for path in state_folder().glob("downloads/**/*") if path.is_file())


def with_external_weights(location="weights.bin"):
    path = Path("outside.onnx")
    settings = {"location": "weights.bin", "size_threshold": 64}
    onnx.save(graphs.square_finder(), path, save_as_external_data=True, **settings)
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = location
    return model.SerializeToString(), Path("weights.bin").read_bytes()


def test_a_model_is_fetched_once_for_the_command_line_and_the_library(hub, photo, monkeypatch):
    routes, requests = hub
    routes[ROUTE] = file(MODEL)
    result = run("detect", photo, "--model", ADDRESS)
    assert result.stdout.splitlines()[:2] == scenes.TWO_SQUARES_TEXT
    assert "licence: see" in result.stderr
    run("models", "inspect", ADDRESS.replace("squares", "squares@main"))
    go_offline(monkeypatch)
    with Detector(Path(ADDRESS), device="cpu") as detector:
        assert len(detector(photo)) == 2
    assert requests == HEAD_AND_GET


def test_a_classifiers_configs_are_fetched_once(hub, model, photo, monkeypatch):
    routes, top = hub[0], ROUTE.removesuffix("onnx/model.onnx")
    routes[ROUTE] = file(Path(second_models.classifier(names=None)).read_bytes())
    routes[f"{top}config.json"] = file(b'{"id2label": {"0": "dark", "1": "bright"}}')
    routes[f"{top}onnx/preprocessor_config.json"] = file(b'{"size": 32, "do_normalize": false}')
    for _ in range(2):
        assert "model: bright" in run("detect", photo, "--model", model, "--then", ADDRESS).stdout
        go_offline(monkeypatch)


def test_a_second_detector_that_was_pulled_runs_offline(hub, model, photo, monkeypatch):
    hub[0][ROUTE] = file(MODEL)
    run("models", "pull", ADDRESS)
    go_offline(monkeypatch)
    run("detect", photo, "--model", model, "--then", ADDRESS)


def test_a_download_sends_no_telemetry_and_keeps_nothing_elsewhere(hub, monkeypatch):
    agents = []
    hub[0][ROUTE] = lambda ask: (agents.append(ask.headers["User-Agent"]), file(MODEL)(ask))
    for name in [name for name in os.environ if name.startswith("HF_HUB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", "home")
    process = start("models", "pull", ADDRESS)
    assert Path(process.communicate()[0].strip()).is_relative_to(state_folder())
    assert hub[1] == HEAD_AND_GET
    assert not re.search("torch|agent", str(agents))
    assert not Path("home").exists()


def test_a_download_of_release_0_1_is_found_without_importing_a_client():
    path = state_folder() / "downloads/hf/70ccebca7e42263f/files/model.onnx"
    path.parent.mkdir(parents=True)
    path.write_bytes(MODEL)
    script = (
        f"import sys, yolo_rocm.cli; yolo_rocm.Detector('{ADDRESS}', device='cpu');"
        "print({'httpx2', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_signed_url_is_not_shown(hub, caplog):
    caplog.set_level(logging.DEBUG)
    with serving({}) as (store, _):
        hub[0][ROUTE] = status(302, Location=f"{store}/a?sig=s3cret", X_Linked_Etag=etag(MODEL))
        error = error_of("models", "pull", ADDRESS)
    assert "HTTP Error 404" in error
    assert "s3cret" not in error + caplog.text


def test_pull_list_and_clean(hub):
    hub[0][ROUTE] = file(MODEL)
    path = Path(run("models", "pull", ADDRESS).stdout.strip())
    assert run("models", "list").stdout.splitlines()[-1].split() == [ADDRESS, str(path)]
    run("models", "clean")
    assert path.read_bytes() == MODEL
    run("models", "clean", "--all")
    assert kept() == []


@pytest.mark.parametrize(
    ("revision", "sent"), [("v1.0", "v1.0"), ("refs/pr/7", "refs%2Fpr%2F7"), ("a%2Fb", "a%2Fb")]
)
def test_each_revision_is_kept_apart(hub, revision, sent):
    other = graphs.square_finder(twist="no first conv").SerializeToString()
    hub[0].update({ROUTE: file(MODEL), ROUTE.replace("main", sent): file(other)})
    paths = run("models", "pull", ADDRESS, ADDRESS.replace("squares", f"squares@{revision}")).stdout
    assert [Path(path).read_bytes() for path in paths.splitlines()] == [MODEL, other]
    assert f"hf://acme/squares@{sent}/onnx/model.onnx" in run("models", "list").stdout


def test_the_token_follows_a_rename_but_not_to_another_server(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\n")
    seen = []

    def noting(answer):
        return lambda request: (seen.append(request.headers["Authorization"]), answer(request))

    stored = noting(lambda request: request.reply(MODEL, ETag=etag(b"the store's own")))
    with serving({"/blob": stored}) as (store, _):
        hub[0][ROUTE] = noting(status(307, Location="/renamed"))
        hub[0]["/renamed"] = noting(
            status(302, Location=f"{store}/blob", X_Linked_Etag=etag(MODEL))
        )
        result = run("models", "pull", ADDRESS)
    assert seen == [f"Bearer {TOKEN}"] * 4 + [None]
    assert Path(result.stdout.strip()).read_bytes() == MODEL
    assert TOKEN not in result.output


def test_a_malformed_token_is_not_shown(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\nmore")
    error = error_of("models", "pull", ADDRESS, status=2)
    assert "HF_TOKEN" in error
    assert TOKEN not in error


def test_a_small_file_is_checked_by_its_git_hash(hub):
    git_hash = hashlib.sha1(b"blob %d\0" % len(MODEL) + MODEL).hexdigest()
    hub[0][ROUTE] = file(MODEL + b" ", f'W/"{git_hash}"')
    assert f"not {git_hash}" in error_of("models", "pull", ADDRESS)
    hub[0][ROUTE] = file(MODEL, f'W/"{git_hash}"')
    assert Path(run("models", "pull", ADDRESS).stdout.strip()).read_bytes() == MODEL


def test_a_mirror_may_give_the_hash_only_for_a_head(hub):
    def mirror(content):
        head = status(200, ETag=etag(MODEL), X_Repo_Commit=COMMIT)
        return lambda ask: head(ask) if ask.command == "HEAD" else ask.reply(content)

    hub[0][ROUTE] = mirror(MODEL + b" ")
    assert "so it was discarded" in error_of("models", "pull", ADDRESS)
    hub[0][ROUTE] = mirror(MODEL)
    assert Path(run("models", "pull", ADDRESS).stdout.strip()).read_bytes() == MODEL


def test_external_weights_come_from_the_same_commit_or_nothing_is_kept(hub, photo):
    model, weights = with_external_weights()
    hub[0][ROUTE] = file(model)
    assert "weights.bin" in error_of("models", "pull", ADDRESS)
    assert kept() == []
    hub[0][WEIGHTS_ROUTE] = file(weights)
    result = run("detect", photo, "--model", ADDRESS)
    assert result.stdout.splitlines()[:2] == scenes.TWO_SQUARES_TEXT
    assert kept() == ["address.txt", "model.onnx", "weights.bin"]


@pytest.mark.parametrize("location", ["../weights.bin", "{here}/weights.bin", "model.onnx"])
def test_weights_may_not_leave_the_models_folder(hub, location):
    hub[0][ROUTE] = file(with_external_weights(location.format(here=Path.cwd()))[0])
    assert "not another file in its folder" in error_of("models", "pull", ADDRESS)
    assert (hub[1], kept()) == (HEAD_AND_GET, [])


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (status(401), "acme/squares does not exist, or is closed"),
        (status(404, X_Error_Code="RepoNotFound"), "If it is private, set HF_TOKEN"),
        (status(401, X_Error_Code="GatedRepo"), "acme/squares is gated"),
        (status(404, X_Error_Code="RevisionNotFound"), 'has no revision "main"'),
        (status(404, X_Error_Code="EntryNotFound"), f"There is no file {ADDRESS}"),
        (status(503), "HTTP Error 503"),
        (lambda request: None, "Check the connection"),
        (MODEL, "gave no hash"),
        (file(MODEL, etag(b"other")), "so it was discarded"),
        (file(b"PK\x03\x04 a renamed checkpoint"), "is not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_gives_its_cause_and_leaves_nothing(hub, answer, words):
    hub[0][ROUTE] = answer
    assert words in error_of("models", "pull", ADDRESS)
    assert kept() == []


def test_offline_asks_nothing(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "TRUE")
    process = start("compile", ADDRESS)
    assert "HF_HUB_OFFLINE is set" in process.communicate()[1]
    assert process.returncode == 1
    assert hub[1] == []


@pytest.mark.parametrize(
    "address",
    [
        "acme/a.onnx",
        "acme/squares",
        "../b/a.onnx",
        "a/b/../../c.onnx",
        "a/b//c.onnx",
        "a/b@../c.onnx",
    ],
)
def test_a_malformed_address_is_wrong_usage(hub, address):
    assert "Write hf://owner/repo" in error_of("models", "pull", f"hf://{address}", status=2)
    assert hub[1] == []


@pytest.mark.parametrize("name", ["best.pt", "best.mxr", "best.onnx.mxr"])
def test_only_onnx_is_fetched(hub, name):
    assert "is not an .onnx file" in error_of("models", "inspect", f"hf://acme/squares/{name}")
    assert hub[1] == []
