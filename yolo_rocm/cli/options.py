"""The options that several commands share. Each has the name of a field of `Options`."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from yolo_rocm.options import (
    CHANNEL_ORDERS,
    DECODERS,
    FORMATS,
    INT8_SCOPES,
    LETTERBOXES,
    LINKS,
    PRECISIONS,
    Options,
)
from yolo_rocm.predictor import DEFAULT_NMS_THRESHOLD

Function = TypeVar("Function", bound=Callable[..., Any])


class FloatRange(click.FloatRange):
    """Also refuses NaN, which is outside no range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def twinned(flag: str, *names: str, **settings: Any) -> Callable[[Function], Function]:
    """An option that a YOLO_ROCM_* variable can also set."""
    variable = "YOLO_ROCM_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_envvar=True, **settings)


def _together(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    def apply(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def _split(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _comma_list(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    return list(dict.fromkeys(_split(",".join(texts)))) if texts else None


def unsplit_text() -> Any:
    """click would split a repeatable option's variable at the spaces in a name or a path."""
    text: Any = click.types.StringParamType()
    text.envvar_list_splitter = "\0"
    return text


def _groups(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for value in values:
        name, _equals, members = value.partition("=")
        if not name.strip() or not _split(members):
            raise click.BadParameter(f'"{value}" is not like vehicle=car,bus,truck.')
        groups.setdefault(name.strip(), []).extend(_split(members))
    return groups


def _named(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    named: dict[str, str] = {}
    for value in values:
        name, equals, points = (part.strip() for part in value.rpartition("="))
        if not (name and equals):
            raise click.BadParameter(f'"{value}" has no name. Give it like gate={points}.')
        if name in named:
            raise click.BadParameter(f'"{name}" is given twice. Give each its own name.')
        named[name] = points
    return named


quiet_option = click.option(
    "--quiet", is_flag=True, help="Print no detections or notices. Errors still show."
)
overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Also replace files that yolo-rocm did not write, that have changed since, or that came "
    "from other inputs.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
fast_option = twinned(
    "--fast",
    is_flag=True,
    help="Trade next to no accuracy for time: run photos at their own aspect ratio, and "
    "decode photos and video at reduced size. It moves scores.",
)

family_option = twinned(
    "--family",
    metavar="NAME",
    help="What the model is, such as v8, v5, end2end or yolox. Default: told from the file.",
)

program_options = _together(
    family_option,
    click.option(
        "--mean",
        metavar="A,B,C",
        help="Subtracted from pixels in 0 to 1, in the model's channel order. "
        "Default: the family's.",
    ),
    click.option("--std", metavar="A,B,C", help="What pixels are then divided by."),
    click.option(
        "--channel-order",
        type=click.Choice(CHANNEL_ORDERS, case_sensitive=False),
        help="The order that the model takes. Default: the family's.",
    ),
    twinned(
        "--device",
        default="auto",
        show_default=True,
        metavar="NAME",
        help="auto, rocm[:N] (MIGraphX), torch[:N], vulkan, openvino, cpu (ONNX Runtime), "
        "or ref (MIGraphX's slow CPU reference). A named device never falls back. "
        "detect and eval also take several GPUs: rocm:all, torch:all or a list such as rocm:0,2.",
    ),
    twinned(
        "--precision",
        type=click.Choice(PRECISIONS),
        help="Default: fp16 on rocm and torch, bf16 on openvino if the CPU has it, else fp32.",
    ),
    click.option(
        "--calibrate",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="Sample images that set the ranges of --precision int8.",
    ),
    click.option(
        "--quantise",
        type=click.Choice(INT8_SCOPES),
        help="What --precision int8 converts. Default: backbone on cpu and openvino, where it is "
        "faster, and convolutions on rocm.",
    ),
    click.option(
        "--no-verify",
        "verify",
        flag_value=False,
        default=True,
        help="Skip the first run's check of the engine against the CPU.",
    ),
    twinned(
        "--imgsz",
        metavar="SIZE",
        help="Input size: 640, or HEIGHTxWIDTH such as 384x640. Default: the model's own.",
    ),
    twinned(
        "--batch",
        type=int,
        help="Frames per run of the model. Default: 8 for many files on a GPU, otherwise 1.",
    ),
    click.option(
        "--no-rewrite",
        "rewrite",
        flag_value=False,
        default=True,
        help="Run the untouched graph, and decode on the host (the plain path).",
    ),
    twinned(
        "--labels",
        metavar="FILE",
        help="Class names: plain, numbered, YAML or JSON. Default: the model's own.",
    ),
    twinned(
        "--aggregate-labels",
        is_flag=True,
        help='Sum the scores of same-named labels and drop "other". '
        "With no label file, group COCO's classes as person, vehicle and animal.",
    ),
    click.option(
        "--group",
        "groups",
        multiple=True,
        metavar="NAME=A,B",
        callback=_groups,
        help="Merge classes under a name. Repeatable. Other classes stay as they are.",
    ),
)

shared_model_options = _together(
    program_options,
    twinned("--conserve-cpu", is_flag=True, help="Wait for the device by blocking, not spinning."),
    click.option(
        "--letterbox",
        type=click.Choice(LETTERBOXES),
        help="How the image is fitted into the input. Default: as the model was trained.",
    ),
    twinned(
        "--score-threshold",
        type=float,
        default=Options.score_threshold,
        show_default=True,
        help="Report scores above this.",
    ),
    twinned(
        "--nms-threshold",
        type=float,
        help="The IoU above which the weaker of two boxes is dropped. "
        f"Default: {DEFAULT_NMS_THRESHOLD}, or no NMS for a model that needs none.",
    ),
    click.option("--agnostic-nms", is_flag=True, help="Let NMS cross classes."),
    twinned(
        "--classes",
        type=unsplit_text(),
        multiple=True,
        metavar="A,B",
        callback=_comma_list,
        help="Report only these names or ids. Repeatable.",
    ),
    click.option(
        "--max-detections",
        type=int,
        default=Options.max_detections,
        show_default=True,
        help="The most to report for one image.",
    ),
    twinned(
        "--max-pixels",
        type=click.IntRange(min=1),
        default=Options.max_pixels,
        show_default=True,
        help="Refuse a larger image from its header.",
    ),
)

detector_options = _together(
    twinned(
        "--model",
        metavar="MODEL",
        help="A .onnx, .pt or .mxr file, a name from `models list`, or hf://owner/repo/file.onnx. "
        "Default: ./yolov8n.mxr if it exists, otherwise the default model.",
    ),
    shared_model_options,
)

source_options = _together(
    fast_option,
    twinned(
        "--thresholds",
        type=unsplit_text(),
        multiple=True,
        metavar="A=S,B=S|FILE",
        callback=lambda _, __, given: given or None,
        help="Score thresholds for some classes, such as person=0.5,car=0.3, or the file from "
        "`eval --save-thresholds`. Other classes keep --score-threshold. The file also gives "
        "the default --nms-threshold. Repeatable, and a later score for a class wins.",
    ),
    click.option(
        "--list",
        "lists",
        multiple=True,
        metavar="FILE",
        help="Read sources from a file, one per line, or from stdin with -.",
    ),
    click.option(
        "--every",
        type=int,
        default=1,
        metavar="N",
        help="Take every Nth frame of a video or camera.",
    ),
    click.option(
        "--fast-decode", is_flag=True, help="Decode large JPEGs at reduced size. It moves scores."
    ),
    twinned(
        "--decoder",
        type=click.Choice(DECODERS),
        help="What decodes video: the CPU, or the GPU through ffmpeg and VAAPI. "
        "A named one never falls back. Default: software, or auto with --fast.",
    ),
    click.option(
        "--timeout",
        type=float,
        default=Options.timeout,
        show_default=True,
        metavar="SECONDS",
        help="How long a server or camera may stay silent.",
    ),
    click.option(
        "--retry-for",
        type=FloatRange(min=0),
        metavar="SECONDS",
        help="How long to keep reconnecting to a camera. "
        "Default: for ever if it has worked, and not at all if it has not.",
    ),
    click.option("--track", is_flag=True, help="Follow objects from frame to frame, with ids."),
    click.option(
        "--tile", is_flag=True, help="Also look at overlapping tiles, to find small objects."
    ),
    click.option(
        "--tile-overlap",
        type=float,
        default=Options.tile_overlap,
        show_default=True,
        help="The share of a tile that its neighbour also covers.",
    ),
)

output_options = _together(
    twinned(
        "--format",
        type=click.Choice(FORMATS),
        help="Default: what the name in --results implies, otherwise text.",
    ),
    click.option(
        "--results", metavar="PATH", help="The results file, or a folder for yolo. Default: stdout."
    ),
    click.option(
        "--output",
        metavar="PATH",
        help="The drawn image or video, or a folder that mirrors the input. "
        "Default: output.jpg for one image in text format.",
    ),
    click.option("--no-output", is_flag=True, help="Write no drawn output."),
    click.option(
        "--crops",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="Save each detection as a JPEG, in a folder per class.",
    ),
    click.option(
        "--blur",
        multiple=True,
        metavar="A,B",
        callback=_comma_list,
        help="Blur these classes in the drawn output and the crops. Repeatable.",
    ),
    click.option(
        "--keep-audio", is_flag=True, help="Keep a video's sound, which --blur otherwise drops."
    ),
    click.option("--solid", is_flag=True, help="Fill what --blur hides with black."),
    click.option(
        "--no-boxes", "boxes", flag_value=False, default=True, help="Draw nothing: only blur."
    ),
    click.option("--hide-labels", is_flag=True, help="Draw boxes with no text."),
    click.option("--hide-scores", is_flag=True, help="Draw labels with no scores."),
    click.option(
        "--line-width", type=int, metavar="PIXELS", help="Of boxes. Default: to suit the image."
    ),
    click.option(
        "--only-matches",
        is_flag=True,
        help="Leave images and frames with no detections out of the results and drawings.",
    ),
    click.option(
        "--print0",
        is_flag=True,
        help="Print only the paths of inputs with detections, each ending in NUL, for xargs -0.",
    ),
    click.option(
        "--sort",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help='Copy each input into a folder for each label in it, or into "empty".',
    ),
    click.option("--link", type=click.Choice(LINKS), help="Let --sort make links, not copies."),
    click.option(
        "--dataset",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="Write a model-labelled data set to train on, or add to one.",
    ),
    click.option("--dataset-format", type=click.Choice(("yolo", "coco")), help="Default: yolo."),
)

event_options = _together(
    click.option(
        "--line",
        "lines",
        multiple=True,
        metavar="NAME=X1,Y1,X2,Y2",
        callback=_named,
        help="Count what crosses a line, in pixels or fractions. For a line drawn from top to "
        "bottom, left to right is in. Repeatable.",
    ),
    click.option(
        "--zone",
        "zones",
        multiple=True,
        metavar="NAME=X1,Y1,X2,Y2,...",
        callback=_named,
        help="Count what enters a polygon, or a rectangle given by two corners. Repeatable.",
    ),
    click.option(
        "--ignore",
        multiple=True,
        metavar="X1,Y1,X2,Y2,...",
        help="Drop detections whose bottom centre is in this area. Repeatable.",
    ),
    click.option(
        "--events",
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="Write events as JSON lines. - puts them on stdout, in place of the detections.",
    ),
    click.option(
        "--counts",
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="Write counts by line, zone and class as CSV. - is stdout, as for --events.",
    ),
    click.option(
        "--interval",
        type=FloatRange(min=0.01, max=1e9),
        metavar="SECONDS",
        help="The time that a row of --counts covers. Default: a whole file, or 60 for a camera.",
    ),
    click.option("--motion", is_flag=True, help="Skip the network while nothing moves."),
)
