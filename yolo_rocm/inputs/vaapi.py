"""Finds a render node on which ffmpeg decodes correctly, and says why the others do not."""

import io
import logging
import os
import shutil
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np

from yolo_rocm.errors import DeviceError
from yolo_rocm.inputs.ffmpeg import Ffmpeg, FfmpegError

log = logging.getLogger(__name__)

NODE_VARIABLE = "YOLO_ROCM_RENDER_NODE"
INSTALL = (
    "Install ffmpeg 5.1 or later and Mesa's VA driver: on Debian or Ubuntu, "
    "`sudo apt install ffmpeg mesa-va-drivers`."
)
_AMD = "0x1002"
_TRIAL_SECONDS = 10
_TRIAL_SIDE = 512
_TOLERANCE = 4
"""In mean levels. Scalers differ by about 1 on the trial's picture, and a wrong range gives 9."""


@dataclass(frozen=True)
class NodeTrial:
    path: str
    problem: str | None = None
    fix: str | None = None


def render_nodes(root: Path = Path("/")) -> list[str]:
    """The one that the user named, or else all of them, with AMD's first."""

    def is_amd(node: Path) -> bool:
        vendor = root / "sys/class/drm" / node.name / "device/vendor"
        return os.access(vendor, os.R_OK) and vendor.read_text().strip() == _AMD

    if named := os.environ.get(NODE_VARIABLE):
        return [named]
    nodes = sorted(root.glob("dev/dri/renderD*"), key=lambda node: (not is_amd(node), node))
    return list(map(str, nodes))


def node_for(decoder: str) -> str | None:
    """None means decoding in software, which `auto` falls back on."""
    if decoder == "software" or (decoder == "auto" and not render_nodes()):
        return None
    try:
        return _find_node()
    except DeviceError as error:
        if decoder != "auto":
            raise
        log.info("Decoding in software. %s", error.message, extra={"once": True})
        return None


def _find_node() -> str:
    failed = []
    for trial in map(try_node, render_nodes()):
        if trial.problem is None:
            return trial.path
        failed.append(trial)
    if not failed:
        raise DeviceError(
            "There is no render node in /dev/dri for VAAPI.",
            "Load the GPU's driver, or start the container with `--device /dev/dri`.",
        )
    raise DeviceError(f"VAAPI fails on {failed[0].path}: {failed[0].problem}.", failed[0].fix or "")


def try_node(path: str) -> NodeTrial:
    if not os.path.exists(path):
        return NodeTrial(path, "it does not exist", f"Correct or unset {NODE_VARIABLE}.")
    if not os.access(path, os.R_OK | os.W_OK):
        fix = f"Join its group, {Path(path).stat().st_gid}, with `usermod -aG` or `--group-add`."
        return NodeTrial(path, "you may not open it", fix)
    if not (program := shutil.which("ffmpeg")):
        return NodeTrial(path, "ffmpeg is not installed", INSTALL)
    if problem := _decoding_problem(program, path):
        driver = os.environ.get("LIBVA_DRIVER_NAME", "radeonsi")
        unset = f"Unset LIBVA_DRIVER_NAME={driver}: AMD's driver is radeonsi."
        return NodeTrial(path, problem, INSTALL if driver == "radeonsi" else unset)
    return NodeTrial(path)


@cache
def _decoding_problem(program: str, node: str) -> str | None:
    """Decodes and halves one H.264 frame. The answer is kept for each program and node."""
    ramp = np.linspace(16, 235, _TRIAL_SIDE).astype(np.uint8)
    planes, half = np.tile(ramp, (_TRIAL_SIDE * 3 // 2, 1)), _TRIAL_SIDE // 2
    with av.open(_encoded(av.VideoFrame.from_ndarray(planes, "nv12")), "r") as clip:
        stream = clip.streams.video[0]
        extradata = stream.codec_context.extradata
        try:
            with closing(Ffmpeg(node, stream, extradata, "nv12", [(half, half)])) as ffmpeg:
                ffmpeg.send(next(clip.demux(stream)))
                ffmpeg.send(None)
                frames = ffmpeg.receive(_TRIAL_SECONDS)
        except FfmpegError as error:
            return str(error)
    pairs = planes.reshape(len(planes), half, 2)
    luma = cv2.resize(planes[:_TRIAL_SIDE], (half, half))
    chroma = cv2.resize(pairs[_TRIAL_SIDE:], (half // 2, half // 2)).reshape(-1, half)
    expected, got = (
        np.vstack([luma, chroma]).astype(int),
        frames[0].to_ndarray() if frames else ramp,
    )
    is_right = got.shape == expected.shape and np.abs(got - expected).mean() < _TOLERANCE
    return None if is_right else "it decodes a test picture wrongly"


def _encoded(frame: av.VideoFrame) -> io.BytesIO:
    with av.open(file := io.BytesIO(), "w", "nut") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast"})
        stream.width, stream.height = frame.width, frame.height
        container.mux([*stream.encode(frame), *stream.encode(None)])
    file.seek(0)
    return file
