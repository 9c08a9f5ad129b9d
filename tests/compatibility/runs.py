"""The inputs and commands behind the files in stored/."""

from pathlib import Path

import numpy as np

from tests.support import graphs, scenes, videos

STORED = Path(__file__).parent / "stored"
MODEL = "squares.onnx"
DETECT = ("detect", "--model", MODEL, "--device", "cpu")

RESULTS = {
    "jsonl": "found.jsonl",
    "csv": "found.csv",
    "coco": "found.json",
    "yolo": "labels",
    "parquet": "found.parquet",
}
_RED = (scenes.RED_BOX, (255, 0, 0))
TASKS = ("detect", "segment", "pose", "obb")
SOURCES = ("in/1.png", "in/clip.mp4", "in/2.png", "in/3.png", "in/4.png")
"""Of the interrupted runs: the first as an argument, and the rest on stdin."""

# A setting that is None is the same as one that is absent, so this run leaves none at None.
_OPTIONS = (
    "--letterbox top-left --nms-threshold 0.5 --score-threshold 0.3 --agnostic-nms "
    "--max-detections 9 --group warm=red,green --classes warm,blue --every 2 --shard 0/1 "
    "--output drawn/ --crops crops --blur blue --no-boxes"
)
INTERRUPTED = {  # The format, the options, and how many sources are known to be done.
    "jsonl": ("jsonl", [], 3),
    "jsonl-options": ("jsonl", _OPTIONS.split(), 3),
    "jsonl-noted": ("jsonl", [], 1),  # Began without --resume: only a note in the cache.
    "parquet-parts": ("parquet", [], 1),  # Killed after the video's first frame.
    "parquet-merged": ("parquet", [], 3),  # Stopped by Ctrl-C.
    "yolo": ("yolo", [], 3),
}
COMPILE = ("compile", MODEL, "--device", "ref", "--group", "warm=red,green")
SIDECARS = {"format-1": [], "format-2": [], "format-2-bgr": ["--no-rewrite", "--channel-order=bgr"]}
ON_RAY = (*DETECT, "--ray", "local", "--results", "set")
DATASETS = {
    form: (*DETECT, "in/1.png", "in/2.png", "--dataset", "set", "--dataset-format", form)
    for form in ("yolo", "coco")
}
MARKED = {name: (*DETECT, "in/1.png", "--output", name) for name in ("a.jpg", "a.png", "a.webp")}
MARKED["a.parquet"] = (*DETECT, "in/1.png", "--results", "a.parquet")
EVENTS = (*DETECT, "walk.mp4", "--line", "gate=0.4,0,0.4,1", "--zone", "left=0,0,0.4,1")
EVENTS += ("--events", "events.jsonl", "--counts", "counts.csv")
WATCH = """
model: squares.onnx
device: cpu
page: false
cameras:
  door: {url: still.mp4, classes: [red, blue], zones: {top: [0, 0, 1, 0.5]}}
webhooks: [%s]
"""
"""It ran for a few seconds while its webhook was down, and got SIGTERM."""
SAVE_THRESHOLDS = ("eval", "set", *DETECT[1:], "--save-thresholds", "thresholds.json")
"""On a data set whose val has ten copies of in/1.png, with only its red square labelled."""


def _model_for(task):
    if task == "detect":
        return graphs.square_finder()
    if task == "obb":
        return graphs.oriented_square_finder(direct_angle=False)
    extra = [12, 20, 0.75, 28, 36, 0.5] if task == "pose" else [1] * 32
    output = np.zeros((1, 5 + len(extra), 84))
    output[0, :, 0] = 24, 32, 32, 32, 0.75, *extra
    if task == "pose":
        return graphs.constant_output(output, names=["red"], task=task, kpt_shape="[2, 3]")
    outputs = {"output0": output, "output1": np.ones((1, 32, 16, 16))}
    return graphs.constant_outputs(outputs, names=["red"], task=task)


def make_inputs(task="detect"):
    graphs.save(_model_for(task), MODEL)
    first = scenes.two_squares() if task == "detect" else scenes.squares(_RED, size=(64, 64))
    scenes.save(first, "in/1.png")
    for number, picture in enumerate(videos.moving_square(3), start=2):
        scenes.save(picture, f"in/{number}.png")
    videos.save(videos.moving_square(3), "in/clip.mp4")


def make_footage():
    red = [scenes.squares(((x, 32, x + 32, 64), (255, 0, 0))) for x in range(0, 97, 32)]
    videos.save([one for one in red for _ in "ab"], "walk.mp4", times=[n / 2 for n in range(8)])
    videos.save([scenes.two_squares()] * 10, "still.mp4")


def detect_into(form, results=None):
    return (*DETECT, "--format", form, "--results", results or RESULTS[form])


def sources_for(task, form):
    """Each has an input that fails. Plain boxes also come from a video, and are tracked."""
    has_video = task == "detect" and form != "coco"
    return ("in/1.png", "in/absent.png", *(("in/clip.mp4", "--track") if has_video else ()))
