import itertools
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import graphs, scenes, videos
from tests.support.cameras import mjpeg
from tests.support.checks import assert_same, rows
from tests.support.cli import wait_until
from tests.support.servers import serving
from yolo_rocm import Detector, InputError
from yolo_rocm.engines.onnxruntime import CpuSession
from yolo_rocm.errors import DeviceError
from yolo_rocm.models.onnx_model import OnnxModel
from yolo_rocm.runtime.predictor import Predictor
from yolo_rocm.types import Frame


def columns(results):
    return [round(result.detections.boxes[0, 0] / 32) for result in results]


@pytest.mark.parametrize("batch", [None, 4])
def test_mixed_sources_come_back_in_order(model, batch):
    for number, image in enumerate(videos.moving_square(7)):
        scenes.save(image, f"in/{number}.png")
    clip = videos.save(videos.moving_square(6), "clip.mp4")
    sources = ["in", clip, videos.moving_square(4)[3], Path("in/1.png").read_bytes()]
    with Detector(model, device="cpu", batch=batch) as detector:
        assert columns(detector.stream(sources)) == [0, 1, 2, 3, 0, 1, 2, 0, 1, 2, 3, 0, 1, 3, 1]


def test_a_failed_input_cannot_pass_for_an_empty_scene(detector, photo):
    good, failed, after = detector.stream([photo, "missing.jpg", photo])
    assert (good.error, len(after.detections), failed.source) == (None, 2, "missing.jpg")
    for member in ("detections", "frame"):
        with pytest.raises(InputError, match=r"missing\.jpg"):
            getattr(failed, member)


def test_an_endless_list_is_read_lazily_and_closing_stops_the_threads(detector, photo):
    before, counter = set(threading.enumerate()), itertools.count()
    results = detector.stream(photo for _ in counter)
    assert next(results).detections.labels.tolist() == ["red", "blue"]
    results.close()
    wait_until(lambda: set(threading.enumerate()) <= before)
    assert next(counter) < 100


def test_a_generator_may_reuse_its_array(detector):
    def frames(buffer=scenes.squares()):  # noqa: B008
        for image in videos.moving_square(20):
            buffer[...] = image
            yield buffer

    assert columns(detector.stream(frames())) == [0, 1, 2, 3] * 5


def test_errors_in_the_source_and_the_engine_reach_the_caller(detector, photo, monkeypatch):
    def broken_source():
        yield photo
        raise LookupError

    results = detector.stream(broken_source())
    assert next(results).error is None
    with pytest.raises(LookupError):
        next(results)

    def fail(_):
        raise DeviceError("The engine failed.")

    monkeypatch.setattr(CpuSession, "run", fail)
    with pytest.raises(DeviceError):
        list(detector.stream([photo] * 5))


@pytest.fixture
def shapes_seen(monkeypatch):
    shapes, preprocess = [], Predictor.preprocess
    monkeypatch.setattr(
        Predictor,
        "preprocess",
        lambda p, image, slot: shapes.append(image.shape) or preprocess(p, image, slot),
    )
    return shapes


def test_a_reduced_photo_keeps_full_size_coordinates_and_pictures(model, detector, shapes_seen):
    exif = Image.Exif()
    exif[0x0112] = 6
    large = scenes.two_squares().repeat(8, 0).repeat(8, 1)
    Image.fromarray(np.rot90(large)[..., ::-1]).save("large.jpg", exif=exif, quality=95)
    with Detector(model, device="cpu", full_decode=True) as exact:
        (full,) = exact.stream("large.jpg")
    (reduced,) = detector.stream("large.jpg")
    Path("large.jpg").unlink()
    assert shapes_seen == [large.shape, (96, 128, 3)]
    assert (reduced.frame.height, reduced.frame.width, 3) == large.shape
    assert np.array_equal(reduced.frame.image, full.frame.image)
    assert_same(rows(reduced.detections), rows(full.detections), score_within=0.02)


def test_a_model_that_stretches_keeps_the_detail_of_the_short_side(model, shapes_seen):
    scenes.save(np.zeros((100, 2000, 3), np.uint8), "wide.jpg")
    with Detector(model, device="cpu", letterbox="stretch") as detector:
        detector("wide.jpg")
    assert shapes_seen == [(100, 2000, 3)]


def test_a_fixed_model_takes_its_own_long_side_as_imgsz(model, photo):
    with Detector(model, device="cpu", rewrite=False, imgsz=128) as detector:
        assert detector(photo).labels.tolist() == ["red", "blue"]


def test_masks_of_a_reduced_photo_have_full_size_edges(data):
    with Image.open(data / "photos/bus.jpg") as bus:
        bus.resize((1280, 1704)).save("large.jpg")
    with Detector(data / "models/yolov8n-seg-320.onnx", device="cpu") as detector:
        mask = detector("large.jpg").masks[0]
    edges = np.diff(mask, axis=1).nonzero()[1]
    assert np.bincount(edges % 4).min() > len(edges) / 10


def test_tracks_belong_to_their_source_and_weak_detections_continue_them(detector):
    strong, weak = (scenes.squares((scenes.RED_BOX, (red, 0, 0))) for red in (255, 165))
    first = videos.save([strong, weak, strong], "a.mp4")
    second = videos.save([weak, scenes.two_squares()], "b.mp4")
    found = [result.detections for result in detector.stream([first, second], track=True)]
    assert [each.track_ids.tolist() for each in found] == [[1], [1], [1], [], [1, 2]]
    assert found[1].scores[0] < 0.25
    assert found[4][1].track_ids.tolist() == [2]


def test_a_folder_of_images_is_tracked_as_a_sequence(detector):
    for number, image in enumerate(
        [scenes.squares((scenes.BLUE_BOX, (0, 0, 230))), scenes.two_squares()]
    ):
        scenes.save(image, f"in/{number}.png")
    assert [r.detections.track_ids.tolist() for r in detector.stream("in", track=True)] == [
        [1],
        [2, 1],
    ]


@pytest.mark.parametrize(
    ("frame", "settings", "size"),
    [
        ((1080, 1920), {}, (384, 640)),
        ((1920, 1080), {}, (640, 384)),
        ((480, 640), {}, (480, 640)),
        ((480, 720), {}, (448, 640)),
        ((1000, 1000), {}, (640, 640)),
        ((1080, 1920), {"imgsz": 320}, (192, 320)),
        ((1080, 1920), {"imgsz": "640x640"}, (640, 640)),
        ((1080, 1920), {"rewrite": False}, (640, 640)),
        ((1080, 1920), {"letterbox": "stretch"}, (640, 640)),
    ],
)
def test_video_runs_at_its_own_aspect_where_it_may(yolov8n, frame, settings, size):
    with Detector(yolov8n, device="cpu", **settings) as detector:
        video_frame = Frame("clip.mp4", 0, 0.0, frame[1], frame[0], 0, None)
        assert detector.model.input_size(video_frame, detector.settings.detection.tile) == size


@pytest.mark.parametrize(
    ("photo", "settings", "size"),
    [
        ((3000, 4000), {"imgsz": "640x640"}, (640, 640)),
        ((3000, 4000), {"imgsz": (320, 320), "fast": True}, (320, 320)),
        ((3000, 4000), {}, (480, 640)),
        ((640, 427), {}, (640, 448)),
        ((200, 3000), {}, (384, 640)),
        ((500, 600), {}, (640, 640)),
        ((3000, 4000), {"imgsz": 320}, (256, 320)),
        ((3000, 4000), {"imgsz": "384x640"}, (384, 640)),
        ((3000, 4000), {"tile": True}, (640, 640)),
    ],
)
def test_a_photo_runs_at_its_own_aspect(yolov8n, photo, settings, size):
    with Detector(yolov8n, device="cpu", **settings) as detector:
        frame = Frame("a.jpg", 0, None, photo[1], photo[0], 0, None)
        assert detector.model.input_size(frame, detector.settings.detection.tile) == size


def test_a_large_photo_has_one_result_alone_or_among_other_shapes(data, yolov8n):
    with Image.open(data / "photos/bus.jpg") as bus:
        bus.resize((2430, 3240)).save("large.jpg")
    wide = data / "photos/zidane.jpg"
    with Detector(yolov8n, device="cpu", imgsz="320x320", full_decode=True) as detector:
        exact = detector("large.jpg")
    with Detector(yolov8n, device="cpu", imgsz=320, batch=2) as detector:
        alone = [detector("large.jpg"), detector(wide)]
        results = list(detector.stream(["large.jpg", wide] * 2))
    for result, expected in zip(results, alone * 2, strict=True):
        assert_same(rows(result.detections), rows(expected))
    assert results[0].frame.image.shape == (3240, 2430, 3)
    bus, exact_bus = (found[[found.labels.tolist().index("bus")]] for found in (alone[0], exact))
    assert np.allclose(bus.boxes, exact_bus.boxes, atol=0.03 * 3240)


def test_batches_are_filled_with_photos_of_mixed_shapes(monkeypatch):
    model = graphs.save(graphs.square_finder((128, 128)), "square.onnx")
    images = [np.zeros(shape, np.uint8) for shape in [(96, 128, 3), (128, 96, 3)] * 8]
    runs, run = [], CpuSession.run
    with Detector(model, device="cpu", batch=4) as detector:
        for image in images[:2]:
            detector(image)
        monkeypatch.setattr(CpuSession, "run", lambda s: runs.append(s.input.shape) or run(s))
        monkeypatch.setattr("yolo_rocm.runtime.stream._BATCH_LINGER_SECONDS", 30)
        heights = [result.frame.height for result in detector.stream(images)]
    assert heights == [96, 128] * 8
    assert sorted(runs) == [(4, 96, 128, 3)] * 2 + [(4, 128, 96, 3)] * 2


def test_each_shape_is_checked_and_that_is_said_once(monkeypatch, caplog):
    model, sizes = graphs.save(graphs.square_finder((128, 128)), "square.onnx"), []
    monkeypatch.setenv("YOLO_ROCM_CACHE", "cache")
    monkeypatch.setattr(OnnxModel, "problems", lambda _, __, plan, ___: sizes.append(plan.size))
    caplog.set_level("INFO", "yolo_rocm")
    with Detector(model, device="cpu", precision="fp16") as detector:
        for shape in [(96, 128, 3), (128, 96, 3)]:
            detector(np.zeros(shape, np.uint8))
    assert sizes == [(96, 128), (128, 96)]
    assert caplog.text.count("Checking cpu in fp16 against the reference...") == 1


def test_a_real_video_stored_on_its_side_is_upright(data, yolov8n):
    with Detector(yolov8n, device="cpu", full_decode=True) as detector:
        turned = list(detector.stream(data / "video/Traffic_rot90.mp4", every=20))
    assert [(r.frame.index, r.frame.width, r.frame.height) for r in turned] == [
        (index, 960, 540) for index in (0, 20, 40)
    ]
    with Detector(yolov8n, device="cpu", imgsz="384x640") as detector:
        assert_same(rows(turned[1].detections), rows(detector(turned[1].frame.image)))
    assert set(turned[1].detections.labels) == {"car"}


def test_a_generator_may_close_its_pil_image(detector, photo):
    def images():
        for _ in range(10):
            with Image.open(photo) as image:
                yield image

    assert columns(detector.stream(images())) == [1] * 10


def test_a_subfolder_does_not_reset_its_parents_tracks(detector):
    for name, box in (("a", scenes.RED_BOX), ("b/x", scenes.RED_BOX), ("c", scenes.BLUE_BOX)):
        scenes.save(scenes.squares((box, (255, 0, 0))), f"in/{name}.png")
    assert [r.detections.track_ids[0] for r in detector.stream("in", track=True)] == [1, 1, 2]


def test_a_pickled_result_holds_no_password(detector, photo):
    with serving({"/a.png": photo.read_bytes()}) as (url, _):
        address = url.replace("//", "//admin:hunter22@")
        results = list(detector.stream([f"{address}/a.png", f"{address}/missing.png"]))
    stored = pickle.dumps(results)
    assert b"hunter22" not in stored
    found, failed = pickle.loads(stored)
    assert (found.detections.labels.tolist(), failed.source) == (["red", "blue"], results[1].source)


def test_only_a_video_has_a_frame_rate(detector, photo):
    clip = videos.save(videos.moving_square(1), "clip.mp4")
    assert [r.frame.frames_per_second for r in detector.stream([photo, clip])] == [None, 25]


def test_a_kept_result_does_not_keep_its_input(detector, photo):
    (result,) = detector.stream(photo.read_bytes())
    assert photo.read_bytes() not in pickle.dumps(result)


@pytest.mark.parametrize(
    ("count", "fast", "camera_batch", "batch"),
    [(5, True, 8, 2), (3, True, 8, 1), (5, False, 8, 1), (5, True, 1, 1)],
)
def test_fast_cameras_share_runs_where_a_run_is_costly(
    model, monkeypatch, count, fast, camera_batch, batch
):
    runs, detect = [], Predictor.detect

    def record(predictor, frames, options):
        runs.append((len(frames), len(predictor.session.input)))
        return detect(predictor, frames, options)

    monkeypatch.setattr(Predictor, "detect", record)
    routes = {f"/{number}": mjpeg(scenes.two_squares(), 3000) for number in range(count)}
    with serving(routes) as (url, _), Detector(model, device="cpu", fast=fast) as detector:
        detector.model.engine.camera_batch = camera_batch
        results = list(itertools.islice(detector.stream([url + route for route in routes]), 20))
    assert {tuple(result.detections.labels) for result in results} == {("red", "blue")}
    assert max(runs) == (batch, batch)
