import itertools
import json
import shutil
import signal
import socket
import threading
import time
from pathlib import Path

import cv2
import pytest

from tests.support import scenes, videos
from tests.support.cameras import PASSWORD, free_port, publishing, rtsp_server
from tests.support.cli import run, start
from tests.support.servers import serving
from yolo_rocm.predictor import Predictor

SCENE = [scenes.two_squares()]
LARGER_SCENE = [SCENE[0].repeat(2, 0).repeat(2, 1)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    program = shutil.which("mediamtx") or pytest.skip("no RTSP server: run `make mediamtx`")
    with rtsp_server(program, tmp_path_factory.mktemp("rtsp")) as url:
        yield url


def test_a_cameras_pixels_are_made_square(server, detector):
    with publishing(f"{server}/half", [SCENE[0][:, ::2].copy()], aspect=2):
        (result,) = itertools.islice(detector.stream(f"{server}/half"), 1)
    assert result.detections.boxes.round().tolist() == [scenes.RED_BOX, scenes.BLUE_BOX]


def test_a_slow_detector_gets_the_newest_frame_and_drops_are_counted(server, detector, monkeypatch):
    def slowly(*arguments, detect=Predictor.detect):
        time.sleep(0.1)
        return detect(*arguments)

    monkeypatch.setattr(Predictor, "detect", slowly)
    with publishing(f"{server}/slow", SCENE) as sent:
        results = itertools.islice(detector.stream(f"{server}/slow"), 30)
        frames, sent_by_then = zip(*((result.frame, len(sent)) for result in results), strict=True)
    backlog = [count - frame.index for frame, count in zip(frames, sent_by_then, strict=True)]
    assert min(backlog[-10:]) - min(backlog[5:15]) < 10  # A queue would grow by 2 for each frame.
    dropped = sum(frame.dropped for frame in frames)
    assert dropped == frames[-1].index + 1 - len(frames) > 20


def test_a_camera_comes_back_at_another_size(server, detector, caplog):
    url = f"{server}/restarts"
    with publishing(url, SCENE):
        results = detector.stream(url, retry_for=60)
        before = next(results)
    with publishing(url, LARGER_SCENE):
        after = next(result for result in results if result.frame.width == 256)
    assert after.detections.boxes[0] == pytest.approx(2 * before.detections.boxes[0], abs=0.1)
    assert after.frame.time > before.frame.time
    assert "Reconnecting" in caplog.text
    assert PASSWORD not in caplog.text + repr(after)


def test_several_cameras_run_until_ctrl_c_and_leave_valid_files(server, model):
    urls = [f"{server}/front", f"{server}/back", f"{server}/absent"]
    with publishing(urls[0], SCENE), publishing(urls[1], LARGER_SCENE):
        options = ("--model", model, "--format", "jsonl", "--output", "out", "--track")
        with start("detect", *urls, *options) as process:
            seen = []
            while min(sum(r.get("width") == w for r in seen) for w in (128, 256)) < 10:
                seen.append(json.loads(process.stdout.readline()))
            process.send_signal(signal.SIGINT)
            seen += map(json.loads, process.stdout)
            messages = process.stderr.read()
    assert process.returncode == 130
    (failed,) = [record for record in seen if "error" in record]
    assert failed["source"] == urls[2].replace(PASSWORD, "***")
    for width in (128, 256):
        last = [record for record in seen if record.get("width") == width][-1]
        assert [row["track_id"] for row in last["detections"]] == [1, 2]
    recordings = sorted(Path("out").rglob("*.mp4"))
    assert [path.name for path in recordings] == ["back.mp4", "front.mp4"]
    assert all(len(videos.read(path)) >= 9 for path in recordings)
    assert PASSWORD not in f"{seen}{messages}{recordings}"


def test_a_wrong_password_is_reported_and_not_shown(server, model):
    url = f"{server}/a".replace(PASSWORD, "wrong-horse")
    result = run("detect", url, "--model", model, "--debug", status=1)
    assert "401" in result.stderr
    assert "wrong-horse" not in result.output


def test_a_silent_server_times_out(detector):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        (result,) = detector.stream(f"rtsp://127.0.0.1:{silent.getsockname()[1]}/a", timeout=0.3)
    assert "timed out" in result.error.message


def test_retries_back_off_and_then_give_up(detector, caplog):
    (result,) = detector.stream(f"rtsp://127.0.0.1:{free_port()}/a", retry_for=3)
    assert "refused" in result.error.message
    assert [message.rpartition(" in ")[2] for message in caplog.messages][:2] == ["0.5 s.", "1 s."]


def test_an_mjpeg_camera_is_live(detector):
    jpeg, stop = cv2.imencode(".jpg", SCENE[0])[1].tobytes(), threading.Event()

    def mjpeg(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
        try:
            while not stop.wait(0.02):
                request.wfile.write(head.encode() + jpeg + b"\r\n")
        except OSError:
            pass

    with serving({"/video": mjpeg}) as (url, _):
        results = list(itertools.islice(detector.stream(f"{url}/video"), 3))
        stop.set()
    assert [result.detections.labels for result in results] == [["red", "blue"]] * 3
    assert results[0].frame.time < results[2].frame.time


def test_a_missing_webcam_is_named(detector):
    (result,) = detector.stream("97")
    assert "/dev/video97" in result.error.message
