"""The real server and its real worker, which the tests stop, kill and flood."""

import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import scenes
from tests.support.cli import error_of, start, wait_until
from tests.support.serving import serving

pytestmark = pytest.mark.usefixtures("default_to_the_small_model", "shared_cache")


def status(server):
    return server.health()["models"][0]


def ask(server, photo, query=""):
    """The labels, or the error's text."""
    response = server.request("POST", f"/v1/detect{query}", photo.read_bytes())
    reply = response.json()
    assert (response.status == 200) == ("detections" in reply) != ("error" in reply)
    return reply.get("error") or [row["label"] for row in reply["detections"]]


def metric(server, name):
    text = server.request("GET", "/metrics").body.decode()
    return float(re.search(rf"^yolo_rocm_{name}\S* (\S+)", text, re.MULTILINE)[1])


@contextmanager
def under_load(server, photo, clients=4):
    answers, done = [], threading.Event()

    def keep_asking():
        while not done.is_set():
            answers.append(ask(server, photo))

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(keep_asking) for _ in range(clients)]
        try:
            server.wait_until(lambda: len(answers) > 20)
            yield answers
        finally:
            done.set()
        for client in running:
            client.result()


@contextmanager
def paused_with_requests_waiting(server, calls, queued):
    """Yields the futures of `calls`, and then lets the worker go on."""
    worker = status(server)["worker_pid"]
    os.kill(worker, signal.SIGSTOP)
    with ThreadPoolExecutor(len(calls)) as pool:
        try:
            futures = [pool.submit(ask, server, *call) for call in calls]
            server.wait_until(lambda: status(server)["queued"] >= queued)
            yield futures
        finally:
            os.kill(worker, signal.SIGCONT)


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "died (Killed)"), (signal.SIGSTOP, "no answer in 2 s")]
)
def test_every_request_is_answered_when_the_worker_dies_or_hangs(photo, number, cause):
    with serving("--deadline", 2) as server:
        before = status(server)["worker_pid"]
        with under_load(server, photo) as answers:
            os.kill(before, number)
            server.wait_until(lambda: status(server)["worker_pid"] not in (None, before))
            count = len(answers)
            server.wait_until(lambda: len(answers) > count + 20)
        errors = [answer for answer in answers if answer != ["red", "blue"]]
        assert all(isinstance(error, str) for error in errors)
        assert any(cause in error for error in errors)
        assert answers[-1] == ["red", "blue"]
        after = status(server)
        assert (after["state"], after["restarts"]) == ("ready", 1)
        assert cause in after["last_error"]
        assert metric(server, "worker_restarts_total") == 1
        assert not Path(f"/proc/{before}").exists()


def test_restarts_back_off_and_health_shows_them(model, photo):
    with serving() as server:
        model.rename("away.onnx")
        os.kill(status(server)["worker_pid"], signal.SIGKILL)
        server.wait_until(lambda: status(server)["restarts"] >= 3)
        assert re.findall(r"Restarting it in (\S+) s", server.stderr)[:3] == ["0.25", "0.5", "1"]
        assert server.request("GET", "/healthz").status == 503
        assert "not ready (restarting)" in ask(server, photo)
        Path("away.onnx").rename(model)
        server.wait_until(lambda: ask(server, photo) == ["red", "blue"])


def test_waiting_requests_share_a_batch_and_keep_their_own_answers(photo):
    green = scenes.save(scenes.squares((scenes.RED_BOX, (0, 255, 0))), "green.png")
    Path("bad.png").write_text("not an image")
    calls = [(photo,), (green,), (photo, "?min_confidence=0.8"), (Path("bad.png"),)] * 4
    with serving("--batch", 4) as server:
        server.wait_until(lambda: status(server)["max_batch"] == 4)
        with paused_with_requests_waiting(server, calls, queued=8) as futures:
            pass
        answers = [future.result() for future in futures]
        assert answers[:3] == [["red", "blue"], ["green"], ["red"]]
        assert "not an image" in answers[3]
        assert answers == answers[:4] * 4
        assert metric(server, "batch_size_sum") == 16
        assert metric(server, "batch_size_count") <= 6


def test_overload_is_refused_while_the_worker_is_still_busy(photo):
    with serving("--queue", 3, "--deadline", 60) as server:
        with paused_with_requests_waiting(server, [(photo,)] * 12, queued=3) as futures:
            wait_until(lambda: sum(future.done() for future in futures) >= 7)
            refused = [future.result() for future in futures if future.done()]
        assert all("overloaded" in error for error in refused)
        assert [future.result() for future in futures].count(["red", "blue"]) == 12 - len(refused)


def test_sigterm_drains(photo):
    with serving("--deadline", 60) as server:
        worker = status(server)["worker_pid"]
        with paused_with_requests_waiting(server, [(photo,)] * 6, queued=4) as futures:
            for process in (server.process.pid, worker):  # As systemd does by default.
                os.kill(process, signal.SIGTERM)
        assert [future.result() for future in futures] == [["red", "blue"]] * 6
        assert server.process.wait(60) == 0
        assert not Path(f"/proc/{worker}").exists()


def test_the_worker_does_not_outlive_a_killed_server():
    with serving() as server:
        stat = Path(f"/proc/{status(server)['worker_pid']}/stat")
        server.process.kill()
        wait_until(lambda: not stat.exists() or ") Z" in stat.read_text())


@pytest.mark.parametrize(
    ("flags", "message", "exit_status"),
    [
        (["--device", "ref"], "MIGraphX is not installed", 1),
        (["--model", "list=squares.onnx"], 'called "list"', 2),
        (["--classes", "purple"], 'no class "purple"', 2),
        (["--model", "squares.onnx", "--model", "squares.onnx"], "Two models are called", 2),
    ],
)
def test_a_server_that_can_never_work_exits(flags, message, exit_status):
    process = start("serve", "--port", 0, *flags)
    assert message in process.communicate(timeout=60)[1]
    assert process.returncode == exit_status


def test_several_devices_are_refused():
    assert "serve works on one device" in error_of("serve", "--device", "rocm:all", status=2)


def test_an_empty_key_does_not_open_the_server(monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_API_KEY", "")
    assert "API key is empty" in error_of("serve", "--port", 0, status=2)


def test_requests_queued_behind_a_hang_get_its_error(photo):
    with serving("--deadline", 1) as server, ThreadPoolExecutor(5) as pool:
        os.kill(status(server)["worker_pid"], signal.SIGSTOP)
        errors = list(pool.map(lambda _: ask(server, photo), range(5)))
    assert not any("overloaded" in error for error in errors)
    assert sum("no answer in 1 s" in error for error in errors) >= 2


def test_a_second_ctrl_c_ends_the_draining_and_the_worker(photo):
    with serving("--deadline", 60) as server, ThreadPoolExecutor(3) as pool:
        worker = status(server)["worker_pid"]
        os.kill(worker, signal.SIGSTOP)
        for _ in range(3):
            pool.submit(ask, server, photo)
        server.wait_until(lambda: status(server)["queued"])

        def interrupt():
            """Not again once it has given up, as Python's own exit has no handler."""
            server.process.terminate()
            time.sleep(1)
            return "Interrupted." in server.stderr

        wait_until(interrupt)
        assert server.process.wait(60) == 130
        assert not Path(f"/proc/{worker}").exists()
