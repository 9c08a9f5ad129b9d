"""Data sets through a real Label Studio, and CVAT's importers: `make check-labelling-tools`.

LABELLING_TOOLS is the folder with their environments, label-studio/ and datumaro/.
"""

import json
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx2
import numpy as np
import pytest

from tests.support.cli import run, wait_until
from tests.support.labelled_sets import BOXES, DEGREES, TASKS, label, stored

TOOLS = Path(os.environ["LABELLING_TOOLS"]).absolute()
ROUND_TRIP = Path(__file__).parents[1] / "support/cvat_round_trip.py"
YOLO_FORMATS = dict(
    zip(TASKS, ["detection", "segmentation", "pose", "oriented_boxes"], strict=True)
)
ACCOUNT = {"email": "test@example.com", "password": "only-for-this-test"}

pytestmark = [
    pytest.mark.parametrize("form", ["yolo", "coco"]),
    pytest.mark.parametrize("task", TASKS),
]


def assert_all_are_ants(form):
    found = [one for labels in stored().values() for one in labels]
    assert [one["category_id"] - 1 if form == "coco" else int(one[0]) for one in found] == [2] * 6


@pytest.fixture(scope="module")
def label_studio(tmp_path_factory):
    """A client that is logged in, and the folder that the server serves."""
    home = tmp_path_factory.mktemp("label-studio")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    settings = {
        "LABEL_STUDIO_BASE_DATA_DIR": str(home),
        "LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED": "true",
        "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT": str(home / "set"),
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
    }
    command = [TOOLS / "label-studio/bin/label-studio", "start", "--no-browser", "--port", port]
    command += ["--internal-host", "127.0.0.1"]
    command += ["--username", ACCOUNT["email"], "--password", ACCOUNT["password"]]
    client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)

    def is_up():
        assert server.poll() is None
        with suppress(httpx2.TransportError):
            return client.get("/user/login/").is_success

    with client, subprocess.Popen(command, env=os.environ | settings) as server:
        try:
            wait_until(is_up, 600)
            token = {"csrfmiddlewaretoken": client.cookies["csrftoken"]}
            client.post("/user/login/", data=ACCOUNT | token)
            client.event_hooks["response"] = [httpx2.Response.raise_for_status]
            yield client, home / "set"
        finally:
            server.kill()


def test_label_studio(label_studio, task, form):
    client, served = label_studio
    label(task, form)
    shutil.copytree("set", served, dirs_exist_ok=True)
    config, tasks = (Path("set/label-studio", name) for name in ("config.xml", "tasks.json"))
    project = client.post("/api/projects/", json={"label_config": config.read_text()}).json()["id"]
    storage = {"project": project, "path": str(served / "images")}
    client.post("/api/storages/localfiles/", json=storage)
    client.post(f"/api/projects/{project}/import", files={"file": (tasks.name, tasks.read_bytes())})
    export = f"/api/projects/{project}/export?exportType=JSON"
    for one in client.get(f"{export}&download_all_tasks=true").json():
        assert client.get(one["data"]["image"]).content.startswith(b"\x89PNG")
        (shown,) = client.get(f"/api/tasks/{one['id']}/").json()["predictions"]
        corrected = json.loads(json.dumps(shown["result"]).replace("zebra", "ant"))
        client.post(f"/api/tasks/{one['id']}/annotations/", json={"result": corrected})
    Path("export.json").write_bytes(client.get(export).content)
    run("import-labels", "set", "export.json")
    assert_all_are_ants(form)


def test_cvat(task, form):
    label(task, form)
    before, zipped = stored(), shutil.make_archive("set", "zip", "set")
    name = f"yolov8_{YOLO_FORMATS[task]}" if form == "yolo" else "coco_instances"
    command = [TOOLS / "datumaro/bin/python", ROUND_TRIP, name, zipped, "export.zip"]
    opened = json.loads(subprocess.check_output(command))
    assert opened.keys() == before.keys()
    for zebra, ant in opened.values():
        assert (zebra["label"], ant["label"]) == ("zebra", "ant")
        points, (left, top, width, height) = np.reshape(zebra["points"], (-1, 2)), BOXES["zebra"]
        if (task, form) == ("pose", "yolo"):
            np.testing.assert_allclose(points, [(30, 20), (60, 50)], atol=0.01)
            continue
        np.testing.assert_allclose(
            points.mean(axis=0), (left + width / 2, top + height / 2), atol=0.01
        )
        if task != "obb":
            np.testing.assert_allclose(np.ptp(points, axis=0), (width, height), atol=1.01)
        elif form == "yolo":
            assert zebra["degrees"] % 90 == pytest.approx(DEGREES["zebra"], abs=0.01)
    run("import-labels", "set", "export.zip", status=int(task == "pose"))
    if task != "pose":
        assert_all_are_ants(form)
        assert form == "coco" or [one[1] for one in stored().values()] == [
            one[1] for one in before.values()
        ]
