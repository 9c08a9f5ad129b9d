"""The whole command, with a real RTSP server and a real broker."""

import json
import os
import re
import resource
import shutil
import signal
import socket
from pathlib import Path

import pytest

from tests.support import scenes, second_models, videos
from tests.support.cameras import publishing, rtsp_server
from tests.support.cli import error_of, run, wait_until
from tests.support.deliveries import delivering, open_to_others
from tests.support.mosquitto import Mosquitto
from tests.support.watching import Watch
from tests.support.workers import is_running, workers_of
from yolo_rocm import Detector

FAKE_GPU = Path(__file__).parents[1] / "support/fake_gpu"
SCENE = [scenes.two_squares()]


@pytest.fixture
def clip():
    return str(videos.save(SCENE * 10, "clip.mp4"))


@pytest.mark.services
def test_from_a_camera_that_starts_late_to_mqtt_and_through_a_kill(model, tmp_path):
    program = shutil.which("mediamtx") or pytest.skip("no RTSP server: run `make mediamtx`")
    with rtsp_server(program, tmp_path) as server, Mosquitto("broker") as broker:
        url, heard = f"{server}/door", broker.listen()
        camera = {"url": url.replace("s3cr3t-pass", "${SECRET}"), "motion": True}
        camera |= {"classes": {"red": 0.5, "blue": 0.8}, "zones": {"top": [0, 0, 1, 0.5]}}
        watch = Watch(model, {"door": camera}, mqtt={"host": broker.host, "port": broker.port})

        def wait_for(topic, payload):
            wait_until(lambda: heard.last(f"yolo-rocm/{topic}") == payload)

        with watch.running(SECRET="s3cr3t-pass") as process:
            watch.camera("door", 'Cannot open "door"')
            wait_for("door/availability", b"offline")
            with publishing(url, SCENE):
                wait_for("door/availability", b"online")
                assert watch.get("/v1/picture?camera=door").content[:2] == b"\xff\xd8"
            wait_for("door/availability", b"offline")
            assert watch.get("/v1/picture?camera=door").status_code == 503
            (worker,) = workers_of(process.pid)
        wait_for("availability", b"offline")
        wait_until(lambda: not is_running(worker))

        with publishing(url, SCENE), watch.running(SECRET="s3cr3t-pass") as process:
            wait_for("door/availability", b"online")
            process.send_signal(signal.SIGTERM)
            assert process.wait() == 0
        assert watch.happenings() == [("door", "appear", "red"), ("door", "enter", "red")]
        assert list({event["id"]: event for event in heard.events()}.values()) == watch.events()
        assert Path("watch-data/snapshots", watch.events()[0]["snapshot"]).is_file()
        for state in map(json.loads, heard.payloads("yolo-rocm/door/state")):
            assert state["occupancy"] in ({}, {"": {"red": 1}, "top": {"red": 1}})
        assert state["today"]["top"] == {"enter": {"red": 1}}
        assert "s3cr3t" not in watch.log()


@pytest.mark.services
def test_second_models_reach_mqtt_and_one_that_fails_takes_only_its_camera_down(model, clip):
    second_models.classifier(**second_models.ULTRALYTICS)
    broken = second_models.classifier("broken.onnx", poison=True, **second_models.ULTRALYTICS)
    cameras = {
        "door": {"url": clip, "classes": ["red"], "then": "red=shade.onnx"},
        "yard": {"url": clip, "classes": ["blue"], "then": [{"model": str(broken)}]},
    }
    with Mosquitto("broker") as broker:
        heard = broker.listen()
        watch = Watch(model, cameras, mqtt={"host": broker.host, "port": broker.port})
        with watch.running():
            watch.camera("door")
            watch.camera("yard", 'The second model "broken"')
            event, *_ = wait_until(heard.events)
    assert event["attributes"]["shade"]["label"] == "bright"
    assert watch.happenings() == [("door", "appear", "red")]


def test_a_second_model_for_a_class_that_is_not_watched_is_refused(model, clip):
    shade = second_models.classifier(**second_models.ULTRALYTICS)
    Watch(model, {"door": {"url": clip, "classes": ["red"], "then": f"blue={shade}"}})
    said = error_of("watch", "--check", "watch.yaml", status=2)
    assert '"shade" is for classes that "door" does not watch' in said


@pytest.mark.services
def test_a_gpu_that_hangs_or_dies_is_replaced_and_empties_no_scene(model, clip):
    cameras = {name: {"url": clip, "classes": [name]} for name in ("red", "blue")}
    watch = Watch(model, cameras, device="rocm", precision="fp32")
    path = f"{FAKE_GPU}:{os.environ.get('PYTHONPATH', '')}"
    with watch.running(PYTHONPATH=path, FAKE_GPU=Path.cwd(), YOLO_ROCM_GPU_TIMEOUT=2) as process:
        working = watch.camera("red")["occupancy"]
        watch.camera("blue")
        Path("hung").touch()
        assert not watch.camera("red", "no answer in 2 s")["occupancy"]
        Path("hung").unlink()
        assert watch.camera("red")["occupancy"] == working
        os.kill(*workers_of(process.pid), signal.SIGABRT)
        watch.camera("red", "Aborted")
        assert watch.camera("red")["occupancy"] == working
    assert watch.happenings() == [("blue", "appear", "blue"), ("red", "appear", "red")]


@pytest.mark.services
def test_the_cpu_stands_in_only_until_the_gpu_is_back(model, clip):
    def wait_for_workers(count):
        wait_until(lambda: len(workers_of(process.pid)) == count)
        watch.camera("door")

    watch = Watch(model, {"door": {"url": clip, "classes": "red"}}, device="auto")
    path = f"{FAKE_GPU}:{os.environ.get('PYTHONPATH', '')}"
    with watch.running(PYTHONPATH=path, FAKE_GPU=Path.cwd()) as process:
        wait_for_workers(1)
        Path("broken").touch()
        os.kill(*workers_of(process.pid), signal.SIGABRT)
        wait_until(lambda: "on cpu" in watch.log())
        assert "Answering from the CPU until the GPU is ready" in watch.log()
        watch.camera("door")
        Path("broken").unlink()
        wait_until(lambda: watch.log().count("on rocm:0 (Fake GPU)") == 2)
        wait_for_workers(1)
    assert watch.happenings() == [("door", "appear", "red")]


@pytest.mark.services
def test_a_second_service_is_refused_and_a_removed_camera_is_closed(model, clip):
    watch = Watch(model, {"old": {"url": clip, "classes": "red"}})
    with watch.running():
        watch.camera("old")
        with watch.running() as second:
            assert second.wait() == 1
        assert "Another yolo-rocm watch is using" in watch.log()
    watch = Watch(model, {"new": {"url": clip, "classes": "green"}})
    with watch.running():
        watch.camera("new")
    assert [(e["type"], e.get("interrupted")) for e in watch.events()] == [
        ("appear", None),
        ("leave", True),
    ]
    assert watch.events()[1]["known_at"] > watch.events()[1]["wall_time"]


@pytest.mark.services
def test_the_page_and_the_folder_are_for_their_owner(model, clip):
    watch = Watch(model, {"door": {"url": clip, "classes": "red"}})
    run("watch", "--check", "watch.yaml")
    for _ in range(2):
        with watch.running():
            watch.camera("door")
            snapshot = f"/v1/snapshot?name={watch.events()[0]['snapshot']}"
            for path in (snapshot, "/v1/picture?camera=door", "/v1/status", "/metrics"):
                assert watch.get(path).status_code == 200
                assert watch.get(path, with_key=False).status_code == 401
            assert watch.get("/healthz", with_key=False).json() == {"ready": True}
    first, second = re.findall(r"#key=(\w+)", watch.log())
    assert first == second
    assert open_to_others(Path("watch-data")) == set()


@pytest.mark.services
def test_a_stop_that_loses_events_fails_and_the_next_run_says_so(model):
    clip = videos.save(SCENE * 15 + [scenes.squares()] * 120, "clip.mp4")
    watch = Watch(model, {"door": {"url": str(clip), "classes": "red"}})
    with watch.running() as process:
        watch.camera("door")
        events = watch.get("/v1/status").json()["events"]
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))
        wait_until(lambda: len(watch.get("/v1/status").json()["events"]) > len(events) + 1)
        process.terminate()
        assert process.wait() == 1
    with watch.running():
        watch.camera("door")
    assert re.search(r"The log lacks [1-9]\d* events", watch.log())


def test_a_busy_folder_is_named_before_the_model_is_sought():
    Watch("missing.onnx", {"door": {"url": "/dev/video0"}})
    with delivering(folder="watch-data"):
        assert "Another yolo-rocm watch is using" in error_of("watch", "watch.yaml")


@pytest.mark.services
def test_a_start_that_fails_leaves_the_broker_alone(model, clip):
    with socket.create_server(("127.0.0.1", 0)) as taken, Mosquitto("broker") as broker:
        heard, page = broker.listen(), {"port": taken.getsockname()[1]}
        mqtt = {"host": broker.host, "port": broker.port}
        watch = Watch(model, {"door": {"url": clip, "classes": "red"}}, mqtt=mqtt, page=page)
        with watch.running() as process:
            assert process.wait() == 1
        assert 'already in use.\nUnder "page", give a free "port"' in watch.log()
        heard.client.publish("end", "end")
        wait_until(lambda: heard.last("end"))
        assert len(heard.messages) == 1


@pytest.mark.usefixtures("emulator", "shared_cache")
@pytest.mark.parametrize(
    "full_decode",
    [pytest.param(False, marks=pytest.mark.migraphx), pytest.param(True, marks=pytest.mark.amd)],
)
def test_on_the_gpu_each_camera_gets_the_cpus_results_and_a_hang_is_survived(model, full_decode):
    cameras = {}
    for number, name in enumerate("abc"):
        scene = scenes.squares(([32 * number, 32, 32 * number + 32, 64], (255, 0, 0)))
        scene = scene.repeat(2, 0).repeat(2, 1)  # Only a frame that is reduced arrives as NV12.
        cameras[name] = {"url": str(videos.save([scene] * 10, f"{name}.mp4")), "classes": "red"}
    watch = Watch(model, cameras, device="rocm", precision="fp32", full_decode=full_decode)
    with watch.running(EMU_FAULT="hang,from=1200", YOLO_ROCM_GPU_TIMEOUT=4):
        working = [watch.camera(name)["occupancy"] for name in cameras]
        assert not watch.camera("a", "no answer in 4 s")["occupancy"]
        assert watch.camera("a")["occupancy"] == working[0]
    assert "Emulated GPU" in watch.log()
    assert watch.happenings() == [(name, "appear", "red") for name in cameras]
    for event in watch.events():
        with Detector(model, device="cpu", full_decode=full_decode) as detector:
            found = next(detector.stream(cameras[event["source"]]["url"])).detections
        assert event["box"] == pytest.approx(found.boxes[0], abs=0.1)
        assert event["score"] == pytest.approx(found.scores[0], abs=0.005)
