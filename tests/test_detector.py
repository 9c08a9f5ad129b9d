import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import SpooledTemporaryFile

import cv2
import numpy as np
import pytest
from fastapi import UploadFile
from PIL import Image

import yolo_rocm
from tests.support import graphs, hidden, scenes
from tests.support.checks import as_exported, assert_alike, assert_same, reference, rows
from tests.support.cli import run
from tests.support.workers import CPUS
from yolo_rocm import Detector, InputError, YoloRocmError
from yolo_rocm.runtime.executor import ThreadExecutor
from yolo_rocm.runtime.predictor import Predictor


def test_the_public_surface():
    assert yolo_rocm.__all__ == [
        *("Analytics", "BatchDetector", "Detections", "Detector", "Event", "Frame", "InputError"),
        *("Result", "Tracker", "YoloRocmError", "draw"),
    ]


def test_every_kind_of_image_gives_the_same_detections(detector, photo):
    array = cv2.imread(str(photo))
    strided = np.asfortranarray(array[..., ::-1])[..., ::-1]
    for image in (photo, str(photo), photo.read_bytes(), array, strided, Image.open(photo)):
        found = detector(image)
        assert found.labels.tolist() == ["red", "blue"]
        assert np.allclose(found.boxes, [scenes.RED_BOX, scenes.BLUE_BOX], atol=1e-3)


def test_a_portrait_image_maps_back_exactly(detector):
    box = [0, 96, 96, 192]  # A third of the size and 32 px from the left, it fills one cell.
    image = scenes.squares((box, (0, 255, 0)), size=(288, 192))
    assert np.allclose(detector(image).boxes, [box], atol=1e-2)


def test_detections_can_be_indexed(detector, photo):
    found = detector(photo)
    assert (
        found[found.scores < 0.8].labels.tolist()
        == found[1].labels.tolist()
        == found[-1:].labels.tolist()
        == ["blue"]
    )
    assert [one.labels.tolist() for one in found] == [["red"], ["blue"]]
    empty = detector(scenes.squares())
    assert (len(empty), empty.boxes.shape, empty.labels.tolist()) == (0, (0, 4), [])


def test_threads_can_share_a_detector(detector):
    images = [scenes.two_squares(), scenes.squares()] * 50
    with ThreadPoolExecutor(4) as pool:
        assert [len(found) for found in pool.map(detector, images)] == [2, 0] * 50


def test_it_outlives_a_bad_input_but_not_close(detector, photo):
    with pytest.raises(InputError):
        detector(b"not an image")
    assert len(detector(photo)) == 2
    detector.close()
    with pytest.raises(YoloRocmError, match="closed"):
        detector(photo)


@pytest.mark.parametrize(
    ("name", "recorded_as"),
    [("yolov8n", "yolov8n"), ("yolov8n-dynamic", "yolov8n"), ("yolov8n-int8", "yolov8n-int8")],
)
def test_it_matches_ultralytics(data, name, recorded_as):
    settings = {"device": "cpu", "nms_threshold": 0.45, **as_exported(name)}
    with Detector(data / f"models/{name}.onnx", **settings) as detector:
        for photo, expected in reference(data, "ultralytics")[recorded_as].items():
            assert_same(rows(detector(data / photo)), expected, min_iou=0.93, score_within=0.04)


def test_an_earlier_picture_does_not_stay_in_the_padding(detector):
    detector(np.full((96, 128, 3), 255, np.uint8))
    assert len(detector(np.zeros((32, 128, 3), np.uint8))) == 0
    assert len(detector(np.zeros((32, 128, 3), np.uint8))) == 0
    with detector.predictor() as predictor:
        assert predictor.session.input.max() == 114


@pytest.fixture
def opened_plans(monkeypatch):
    plans, opens = [], ThreadExecutor._open
    monkeypatch.setattr(ThreadExecutor, "_open", lambda *a: plans.append(a[1]) or opens(*a))
    return plans


@pytest.fixture
def run_sizes(monkeypatch):
    """How many images each run of a model held. A slow machine splits no batch."""
    sizes, runs = [], Predictor._run
    monkeypatch.setattr(Predictor, "_run", lambda *a: sizes.append(len(a[1])) or runs(*a))
    monkeypatch.setattr("yolo_rocm.runtime.stream._BATCH_LINGER_SECONDS", 60)
    return sizes


def fading_squares(count):
    """Each has a red square with its own score, from 0.88 down, and a blue one that scores 0.11."""
    blue = scenes.BLUE_BOX, (0, 0, 150)
    return [scenes.squares((scenes.RED_BOX, (255 - 5 * n, 0, 0)), blue) for n in range(count)]


def test_each_call_has_its_own_threshold_and_opens_no_program(detector, opened_plans):
    (image,) = fading_squares(1)
    with ThreadPoolExecutor(4) as pool:
        thresholds = [0.05, None, 0.9] * 30
        counts = pool.map(lambda one: len(detector(image, score_threshold=one)), thresholds)
        assert list(counts) == [2, 1, 0] * 30
    assert len(opened_plans) == 1
    assert list(map(len, detector([image] * 2, score_threshold=0.05))) == [2, 2]


def test_a_class_keeps_its_own_threshold_in_a_call(model):
    with Detector(model, device="cpu", thresholds={"red": 0.95}) as detector:
        assert detector(*fading_squares(1), score_threshold=0.05).labels.tolist() == ["blue"]


@pytest.mark.parametrize("threshold", [-0.1, 50, float("nan")])
def test_a_threshold_out_of_range_is_refused(detector, photo, threshold):
    with pytest.raises(YoloRocmError, match="Give 0 to 1"):
        detector(photo, score_threshold=threshold)


def test_a_call_cannot_go_below_a_graphs_own_threshold(data):
    with (
        Detector(data / "models/yolov8n-nms-320.onnx", device="cpu", rewrite=False) as detector,
        pytest.raises(YoloRocmError, match="built in"),
    ):
        detector(scenes.squares(), score_threshold=0.01)


def test_a_list_runs_in_batches_and_keeps_its_order(model, run_sizes):
    images = fading_squares(7)
    with Detector(model, device="cpu", batch=4) as detector:
        together = detector(images)
        assert sorted(run_sizes) == [3, 4]
        for found, image in zip(together, images, strict=True):
            assert_alike(found, detector(image))


def test_a_list_takes_every_kind_of_image_and_any_length(detector, photo):
    with photo.open("rb") as file, Image.open(photo) as opened:
        images = photo, str(photo), photo.read_bytes(), file, file, opened, opened
        assert [found.labels.tolist() for found in detector(images)] == [["red", "blue"]] * 7
    assert (detector([]), list(map(len, detector([photo])))) == ([], [2])


def animation():
    first, second = map(Image.fromarray, fading_squares(2))
    first.save(file := io.BytesIO(), "PNG", save_all=True, append_images=[second])
    return file.getvalue()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("absent.png", 'Cannot read "absent.png"'),
        (b"text", "not an image"),
        (None, "NoneType"),
        ([], "not one image"),
        (animation(), "animated"),
        ("http://me:secret@127.0.0.1/a.jpg", "not a file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_fails_its_list_and_is_not_blurred(detector, photo, bad, cause):
    with pytest.raises(InputError, match=f"^At index 2 of the list: .*{cause}") as caught:
        detector([photo, photo, bad, b""])
    assert "secret" not in str(caught.value)
    with pytest.raises(InputError, match=cause):
        detector.blur(bad, "red")
    assert list(map(len, detector([photo, photo]))) == [2, 2]


def test_a_list_and_blur_work_on_several_devices_with_a_second_model(model, photo, monkeypatch):
    monkeypatch.setattr("yolo_rocm.detector.named_devices", lambda _: CPUS)
    second = graphs.save(graphs.square_finder(names=("spot", "b", "c")), "spots.onnx")
    with Detector(model, device="cpu", then=f"red={second}") as detector:
        found, faint = detector([photo, *fading_squares(1)], score_threshold=0.8)
        assert (set(found.labels), set(faint.labels)) == ({"red", "spot"},) * 2
        assert not detector.blur(photo, "spot", solid=True)[..., 2].any()


@pytest.mark.migraphx
def test_lists_thresholds_and_blur_give_the_cpus_results_on_the_gpu(
    emulator, shared_cache, model, opened_plans, run_sizes
):
    images = fading_squares(5)
    with (
        Detector(model, device="cpu") as cpu,
        Detector(model, device="rocm", precision="fp32") as gpu,
    ):
        thresholds = {None: [1] * 5, 0.05: [2] * 5, 0.8: [1, 1, 1, 1, 0], 0.0005: None}
        on_gpu = {one: gpu(images, score_threshold=one) for one in thresholds}
        assert ({plan.batch for plan in opened_plans}, run_sizes) == ({8}, [5] * 4)
        assert len(set(opened_plans)) == 1
        for threshold, counts in thresholds.items():
            expected = [cpu(image, score_threshold=threshold) for image in images]
            assert list(map(len, on_gpu[threshold])) == (counts or list(map(len, expected)))
            for found, wanted in zip(on_gpu[threshold][:4], expected, strict=False):
                assert_alike(found, wanted)
        assert_alike(gpu(images[0], score_threshold=0.05), on_gpu[0.05][0])
        scene = hidden.large_scene()
        assert hidden.shows_only_blue(blurred := gpu.blur(scene, "red", solid=True))
        assert np.array_equal(blurred, cpu.blur(scene, "red", solid=True))


def test_a_file_object_is_put_back_and_left_open(detector, photo):
    content = photo.read_bytes()
    with photo.open("rb") as opened, SpooledTemporaryFile() as upload:
        upload.write(content)
        upload.seek(0)
        (after_header := io.BytesIO(b"header" + content)).seek(6)
        for file in opened, upload, after_header:
            found = detector(file)
            assert found.labels.tolist() == ["red", "blue"]
            assert np.array_equal(yolo_rocm.draw(file, found), yolo_rocm.draw(photo, found))
            assert [len(result.detections) for result in detector.stream(file)] == [2]
            assert file.read() == content


def test_a_pipe_is_read_once(detector, photo):
    reader, writer = os.pipe()
    os.write(writer, photo.read_bytes())
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        assert len(detector(pipe)) == 2
        with pytest.raises(InputError, match="already been read"):
            detector(pipe)


def after(file, method, *arguments):
    getattr(file, method)(*arguments)
    return file


@pytest.mark.parametrize(
    ("mode", "spoil", "cause"),
    [
        ("r", lambda file: file, "text mode"),
        ("ab", lambda file: file, 'open in mode "rb"'),
        ("rb", lambda file: after(file, "close"), "closed file"),
        ("rb", lambda file: after(file, "read"), r"seek\(0\)"),
        ("rb", lambda file: after(file, "read", 4), r"at byte 4,.*seek\(0\)"),
        ("rb", UploadFile, "`file` attribute"),
    ],
)
def test_a_file_object_that_cannot_be_read_says_why(detector, photo, mode, spoil, cause):
    with photo.open(mode) as opened:
        with pytest.raises(InputError, match=cause):
            detector(file := spoil(opened))
        failed, good = detector.stream([file, photo])
    assert (type(failed.error), len(good.detections)) == (InputError, 2)


def test_a_stream_reads_each_image_before_its_generator_closes_it(detector, photo):
    Path("cut.png").write_bytes(photo.read_bytes()[:80])

    def images():
        for path in photo, Path("cut.png"):
            for opens in Image.open, lambda path: path.open("rb"):
                with opens(path) as image:
                    yield image

    results = detector.stream(images())
    assert [one.error is None and len(one.detections) for one in results] == [2, 2, False, False]


def blurred_by_the_command(photo, *flags):
    run("detect", photo, *flags, "--no-boxes", "--output", "blurred.png")
    return cv2.imread("blurred.png")


@pytest.mark.parametrize("solid", [False, True])
def test_blur_hides_what_the_command_does_and_not_only_what_is_reported(model, solid):
    scene = hidden.large_scene()
    flags = "--model", model, "--blur", "red", *["--solid"] * solid
    expected = blurred_by_the_command(photo := scenes.save(scene, "a.png"), *flags)
    with Detector(model, device="cpu", score_threshold=0.99) as detector, Image.open(photo) as pil:
        assert len(detector(scene)) == 0
        assert np.array_equal(detector.blur(scene, "red", solid=solid), expected)
        assert np.array_equal(detector.blur(pil, ["red"], solid=solid), expected[..., ::-1])
    assert np.array_equal(scene, hidden.large_scene())
    assert not np.array_equal(scene, expected)


def test_blur_hides_the_faces_that_the_command_does_from_any_thread(data, yolov8n, yunet):
    photo = scenes.save(street := cv2.imread(data / "photos/bus.jpg")[380:620, 40:360], "a.png")
    expected = blurred_by_the_command(photo, "--model", yolov8n, "--imgsz", 320, "--blur", "face")
    assert (expected != street)[36:90, 73:115].mean() > 0.9
    with Detector(yolov8n, device="cpu", imgsz=320) as detector, ThreadPoolExecutor(2) as pool:
        for blurred in pool.map(detector.blur, [photo] * 2, ["face"] * 2):
            assert np.array_equal(blurred, expected)
        assert len(detector.second_models) == 1


@pytest.mark.parametrize(
    ("classes", "cause"),
    [([], "no class to blur"), ("", "no class"), ("faces", '"face"'), ("blue", "stay visible")],
)
def test_blur_refuses_what_it_would_leave_visible(model, photo, classes, cause):
    with (
        Detector(model, device="cpu", classes=["red"]) as detector,
        pytest.raises(YoloRocmError, match=cause),
    ):
        detector.blur(photo, classes)
