import base64
import itertools
import json
import shutil
import signal
import socket
import threading
from pathlib import Path
from urllib.parse import unquote

import cv2
import pytest

from tests.support import scenes, videos
from tests.support.cameras import PASSWORD, free_port, mjpeg, publishing, rtsp_server
from tests.support.cli import records, run, start, wait_until
from tests.support.servers import serving
from yolo_rocm.inputs.cameras import Camera
from yolo_rocm.runtime.predictor import Predictor
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.types import Source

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
    offered, newest = [-1], []

    def noting(*arguments, pictures=Camera.pictures):
        for picture in pictures(*arguments):
            yield picture
            offered.append(picture.index)

    def slowly(predictor, frames, settings, detect=Predictor.detect):
        wait_until(lambda: offered[-1] >= frames[0].index + 3)
        newest.append(offered[-1])
        return detect(predictor, frames, settings)

    monkeypatch.setattr(Camera, "pictures", noting)
    monkeypatch.setattr(Predictor, "detect", slowly)
    with publishing(f"{server}/slow", SCENE):
        frames = [one.frame for one in itertools.islice(detector.stream(f"{server}/slow"), 8)]
    assert all(frame.index >= index for frame, index in zip(frames[1:], newest, strict=False))
    assert sum(frame.dropped for frame in frames) == frames[-1].index + 1 - len(frames) >= 14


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
    urls = [f"{server}/front", f"{server}/back", f"{server}/garage"]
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
    with serving({"/video": mjpeg(SCENE[0], 3000)}) as (url, _):
        results = list(itertools.islice(detector.stream(f"{url}/video"), 3))
    assert [result.detections.labels.tolist() for result in results] == [["red", "blue"]] * 3
    assert results[0].frame.time < results[2].frame.time


def test_a_missing_webcam_is_named(detector):
    (result,) = detector.stream("97")
    assert "/dev/video97" in result.error.message


def test_the_pause_starts_over_after_good_frames():
    class Stopped(threading.Event):
        def wait(self, seconds):
            pauses.append(seconds)
            if len(pauses) == 5:
                self.set()

    pauses, works = [], iter([False, False, False, True, False])

    def flaky(request):
        mjpeg(SCENE[0])(request) if next(works) else request.send_error(503)

    with serving({"/video": flaky}) as (url, _):
        camera = Camera(Source("live", "door", f"{url}/video"), ReadingSettings(), 128, Stopped())
        assert list(camera.pictures(60))
    assert pauses == [0.5, 1, 2, 0.5, 1]


def test_the_lost_part_of_a_frame_is_filled_from_the_frame_before():
    scene = cv2.resize(cv2.imread(str(scenes.astronaut())), (128, 128))
    data = bytearray(videos.save([scene // 4] * 9 + [scene] * 11, "a.h264").read_bytes())
    cut = data.rindex(b"\0\0\1\x65") + 200  # In the second keyframe, which is frame 10.
    del data[cut : data.index(b"\0\0\1", cut)]
    with serving({"/video": bytes(data)}) as (url, _):
        source = Source("live", "door", f"{url}/video")
        pictures = Camera(source, ReadingSettings(), 128, threading.Event()).pictures(0)
        damaged = next(itertools.islice(pictures, 10, None)).to_frame(source)
    assert cv2.absdiff(damaged.image, scene).mean() < 5


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("options", "second"),
    [
        (["--output", "out/"], "*/door-2.mp4"),
        (["--output", "out/rec.mkv"], "rec-2.mkv"),
        (["--crops", "out"], "red/*/door-2_*.jpg"),
        (["--results", "out/found.jsonl"], "found-2.jsonl"),
        (["--results", "out/found.parquet"], "found-2.parquet"),
        (["--results", "out", "--format", "yolo"], "*/door-2_*.txt"),
    ],
)
def test_a_second_run_keeps_what_the_first_recorded(options, second, model):
    routes = {}
    with serving(routes) as (url, _):
        made = []
        for scene in (SCENE, LARGER_SCENE):
            routes["/door"] = mjpeg(scene[0])
            run("detect", f"{url}/door", "--model", model, "--retry-for", 0, *options, status=1)
            made.append(files_in("out"))
    assert made[0].items() < made[1].items()
    assert set(Path("out").glob(second)) & (made[1].keys() - made[0].keys())


@pytest.mark.parametrize("given", ["argument", "list", "stdin"])
def test_a_camera_that_is_down_does_not_wipe_its_results(given, model, photo):
    url, results = f"rtsp://127.0.0.1:{free_port()}/a", Path("found.jsonl")
    Path("list.txt").write_text(f"{photo}\n{url}\n")
    results.write_text("earlier\n")
    sources = {"argument": [photo, url], "list": ["--list", "list.txt"], "stdin": ["-"]}[given]
    options = ("--model", model, "--results", results)
    run("detect", *sources, *options, stdin=f"{url}\n{photo}\n", status=1)
    assert results.read_text() == "earlier\n"
    assert len(Path("found-2.jsonl").read_text().splitlines()) == 2
    run("detect", "-", *options, "--overwrite", stdin=f"{photo}\n{photo}\n")
    assert len(results.read_text().splitlines()) == 2


def test_resume_does_not_remove_the_rows_of_a_camera(model):
    with serving({"/door": mjpeg(SCENE[0])}) as (url, _):
        command = ("detect", f"{url}/door", "--model", model, "--retry-for", 0, "--track")
        run(*command, "--results", "found.jsonl", status=1)
        rows = Path("found.jsonl").read_text()
        run(*command, "--results", "found.jsonl", "--resume", status=1)
    assert '"frame"' in rows
    assert Path("found.jsonl").read_text() == rows


def test_cameras_that_differ_in_a_secret_stay_apart(model):
    routes = {f"/v{query}": mjpeg(SCENE[0]) for query in ("", "?key=alpha", "?key=bravo")}
    with serving(routes) as (url, _):
        urls = [f"{url}/v?key=alpha", f"{url}/v?key=bravo"]
        urls += [url.replace("//", f"//me:{word}@") + "/v" for word in ("alpha", "bravo")]
        found = records(*urls, "--model", model, "--retry-for", 0, "--output", "out", status=1)
    assert len({record["source"] for record in found if "frame" in record}) == 4
    assert len(recordings := list(files_in("out"))) == 4
    assert not any(word in f"{found}{recordings}" for word in ("alpha", "bravo"))


@pytest.mark.parametrize("password", ["p#ss", "p?ss", "12/ss", "p@s/s?#", "p%23ss"])
def test_a_password_connects_as_it_is_typed(password, detector):
    login = "Basic " + base64.b64encode(f"me:{unquote(password)}".encode()).decode()

    def guarded(request):
        if request.headers["Authorization"] == login:
            return mjpeg(SCENE[0])(request)
        request.send_response(401)
        request.send_header("WWW-Authenticate", 'Basic realm="camera"')
        return request.end_headers()

    with serving({"/v": guarded}) as (url, _):
        first, *_ = detector.stream(url.replace("//", f"//me:{password}@") + "/v", retry_for=0)
    assert first.source == url.replace("//", "//me:***@") + "/v"
    assert first.detections.labels.tolist() == ["red", "blue"]
