"""The deployment files agree with the command line, and with each other."""

import json
import os
import re
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from tests.deploy import dockerfile
from tests.deploy.dockerfile import CHECKOUT, DEPLOY, only, pairs
from tests.support import scenes
from tests.support.frigate import Frigate, serving_zmq, tensor_of
from yolo_rocm.cli.commands import main
from yolo_rocm.cli.serve import serve
from yolo_rocm.engines.migraphx.locate import WHEEL_TARGETS, wheel_commands
from yolo_rocm.models.fetch.catalogue import catalogue
from yolo_rocm.settings.server import ServerSettings

UNIT = (DEPLOY / "yolo-rocm.service").read_text()


def settings_of(arguments):
    assert arguments[0] == "serve"
    return serve.make_context("serve", arguments[1:], **main.context_settings).params


def unit(key):
    return re.search(rf"(?m)^{key}=(.*)", UNIT)[1]


def install_step(script):
    command = ["bash", "-c", f'source "$1"; {script}', "bash", DEPLOY / "install.sh"]
    return subprocess.run(command, capture_output=True, text=True)


def health_check(port):
    environment = os.environ | {"YOLO_ROCM_PORT": str(port), "http_proxy": "http://127.0.0.1:1"}
    command = [sys.executable, DEPLOY / "healthcheck.py"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_image_listens_on_the_port_that_it_exposes(monkeypatch):
    for name, value in pairs(only("ENV")).items():
        monkeypatch.setenv(name, value)
    settings = settings_of(json.loads(only("CMD")))
    assert settings["host"] == "0.0.0.0"
    assert settings["port"] == int(only("EXPOSE")) == ServerSettings.port


def test_the_cache_is_the_volume():
    assert pairs(only("ENV"))["YOLO_ROCM_CACHE"] == only("VOLUME")
    assert f"cache:{only('VOLUME')}" in dockerfile.compose_services()["yolo-rocm"]["volumes"]
    expected = f"{only('VOLUME')} {only('USER')}\n"
    assert install_step('echo "$CACHE $USER_ID:$USER_ID"').stdout == expected
    assert pairs(unit("Environment"))["YOLO_ROCM_CACHE"] == f"/var/cache/{unit('CacheDirectory')}"


def test_the_build_context_is_what_the_dockerfile_copies():
    copies = [value.split()[:-1] for name, value in dockerfile.instructions() if name == "COPY"]
    allowed = re.findall(r"(?m)^!(.+)", (CHECKOUT / ".dockerignore").read_text())
    assert sorted(allowed) == sorted(source for sources in copies for source in sources)
    assert all((CHECKOUT / source).exists() for source in allowed)


def test_every_variable_exists():
    known = {option.envvar for option in serve.params} | {"YOLO_ROCM_CACHE", "YOLO_ROCM_MODEL"}
    files = [CHECKOUT / "Dockerfile", CHECKOUT / "docs/deploy.md", DEPLOY / "compose.yaml"]
    text = UNIT + "".join(file.read_text() for file in files)
    assert set(re.findall(r"YOLO_ROCM_(?!TEST_)\w+", text)) <= known


def test_the_image_installs_what_doctor_advises():
    printed = install_step('pip_install() { echo "$@"; }; install_rocm gfx1100,gfx1201').stdout
    advised = [shlex.split(command)[-3:] for command in wheel_commands(["gfx1100", "gfx1201"])]
    assert [line.split() for line in printed.splitlines()] == advised
    assert set(install_step('echo "$TARGETS"').stdout.split()) == WHEEL_TARGETS


@pytest.mark.parametrize("gpu", ["none", "all", "gfx90a", "gfx1100,gfx1103"])
def test_a_supported_gpu_is_accepted(gpu):
    assert install_step(f"check_gpu '{gpu}'").returncode == 0


@pytest.mark.parametrize("gpu", ["", "gfx1030", "gfx110", "gfx1100,", "gfx1100 gfx1101"])
def test_another_gpu_stops_the_build(gpu):
    result = install_step(f"install_packages() {{ exit 0; }}; main base '{gpu}'")
    assert result.returncode == 2
    assert "AMD's wheels support: gfx1100" in result.stderr


def test_watchs_state_directory_is_private():
    lines = (DEPLOY / "watch.conf").read_text().splitlines()
    assert {"StateDirectoryMode=0700", "UMask=0077"} <= set(lines)


def test_watch_may_be_let_to_write_its_config_as_the_docs_say():
    config = (DEPLOY / "watch.conf").read_text().partition("yolo-rocm watch ")[2].split()[0]
    lines = (DEPLOY / "watch-save.conf").read_text().splitlines()
    settings = dict(line.split("=") for line in lines if "=" in line)
    assert settings["ReadWritePaths"] == config.rpartition("/")[0]
    steps = (DEPLOY.parent / "docs/deploy.md").read_text()
    assert f"chgrp {settings['SupplementaryGroups']} {config} " in steps


def test_the_server_has_time_to_drain():
    drain = 2 * ServerSettings.deadline + 5
    assert settings_of(shlex.split(unit("ExecStart"))[1:])["deadline"] == ServerSettings.deadline
    assert int(unit("TimeoutStopSec")) > drain
    assert int(dockerfile.compose_services()["yolo-rocm"]["stop_grace_period"][:-1]) > drain


def test_frigates_config_fits_the_compose_file():
    config, settings = dockerfile.frigate_config(), settings_of(dockerfile.compose_command())
    (detector,) = config["detectors"].values()
    endpoint = urlsplit(detector["endpoint"])
    assert "ports" not in dockerfile.compose_services()[endpoint.hostname]
    assert settings["zmq"] == f"tcp://0.0.0.0:{endpoint.port}"
    assert "--imgsz={height}x{width}".format(**config["model"]) in dockerfile.compose_command()
    assert settings["models"][0].partition("=")[2] in catalogue()


def test_the_compose_command_answers_frigate_and_the_health_check(model):
    config = dockerfile.frigate_config()["model"]
    arguments = [*dockerfile.compose_command(MODEL=str(model))[1:], "--zmq=tcp://127.0.0.1:*"]
    image = scenes.squares((scenes.RED_BOX, (255, 0, 0)), size=(config["height"], config["width"]))
    with serving_zmq(*arguments, api_key="secret") as server:
        with Frigate(server.endpoint, config["path"]) as frigate:
            rows = frigate.detect(tensor_of(image, config["input_tensor"], config["input_dtype"]))
        assert list(rows[:, 0]) == [0]
        assert health_check(server.port).returncode == 0
    stopped = health_check(server.port)
    assert stopped.returncode == 1
    assert "No answer" in stopped.stderr


def test_the_health_check_fails_while_a_model_is_not_ready():
    class NotReady(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

    with HTTPServer(("127.0.0.1", 0), NotReady) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        result = health_check(server.server_port)
    assert result.returncode == 1
    assert "Status 503" in result.stderr
