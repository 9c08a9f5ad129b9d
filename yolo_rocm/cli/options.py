"""The options that several commands share. Each has the name of a field in `settings`."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from yolo_rocm.settings.detection import DEFAULT_NMS_THRESHOLD, DetectionSettings
from yolo_rocm.settings.model import CHANNEL_ORDERS, LETTERBOXES, PRECISIONS
from yolo_rocm.settings.outputs import FORMATS, LINKS
from yolo_rocm.settings.reading import DECODERS, ReadingSettings
from yolo_rocm.settings.then import KEYS as THEN_KEYS

PATH = click.Path(path_type=Path)
_UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86_400}
Function = TypeVar("Function", bound=Callable[..., Any])


class FloatRange(click.FloatRange):
    """Also refuses NaN, which is outside no range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


class _Duration(FloatRange):
    """Seconds, or a number with a unit."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (
            match := re.fullmatch(
                r"\s*(-?\d*\.?\d+(?:e\d)?)\s*(s|m|min|h|d|)\s*", str(value).lower()
            )
        ):
            self.fail(f'"{value}" is not like 90, 15m, 1h or 1d.', param, ctx)
        number = float(match[1])
        return super().convert(number * _UNIT_SECONDS.get(match[2][:1], 1), param, ctx)


def option(usage: str, text: str, *names: str, **more: Any) -> Callable[[Function], Function]:
    """`usage` is as in --help. With no value there and no type, it is a switch."""
    flag, _, metavar = usage.partition(" ")
    if metavar or "type" in more:
        more |= {"metavar": metavar or None, "show_default": "default" in more}
    elif names and flag.startswith("--no-"):
        more |= {"flag_value": False, "default": True}
    else:
        more["is_flag"] = True
    return click.option(flag, *names, help=text, **more)


def twinned(usage: str, text: str, *names: str, **more: Any) -> Callable[[Function], Function]:
    """An option that a YOLO_ROCM_* variable can also set."""
    variable = "YOLO_ROCM_" + usage.split()[0].removeprefix("--").replace("-", "_").upper()
    return option(usage, text, *names, envvar=variable, show_envvar=True, **more)


def _together(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    def apply(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def _class_lists(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    """Left unsplit, as only the model can tell a comma in a name from one between names."""
    return [text for text in texts if text.strip()] if texts else None


def _clock_time(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError):
        time = datetime.fromisoformat(text.strip())
        if len(text.strip()) > len("2026-03-01") and 1900 < time.year < 9000:
            return time
    raise click.BadParameter(f'"{text}" is not like 2026-03-01T08:00 or 2026-03-01T08:00:30+01:00.')


def unsplit_text() -> Any:
    """click would split a repeatable option's variable at the spaces in a name or a path."""
    text: Any = click.types.StringParamType()
    text.envvar_list_splitter = "\0"
    return text


def _groups(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for value in values:
        name, _equals, members = value.partition("=")
        if not name.strip() or not members.strip():
            raise click.BadParameter(f'"{value}" is not like vehicle=car,bus,truck.')
        groups.setdefault(name.strip(), []).append(members)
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


quiet_option = option("--quiet", "Print no detections or notices. Errors still show.")
overwrite_option = option(
    "--overwrite",
    "Also replace files that yolo-rocm did not write, that have changed since, or that came "
    "from other inputs.",
)
json_option = option("--json", "Print one JSON object.", "as_json")
fast_option = twinned(
    "--fast",
    "Do not decode the frames that are left out, so that damage in them goes unnoticed, and "
    "let cameras wait up to 0.1 s to share a batch.",
)
full_decode_option = twinned(
    "--full-decode",
    "Decode photos and video at full size before resizing them, to match another tool's numbers.",
)

family_option = twinned(
    "--family NAME",
    "What the model is, such as v8, v5, end2end or yolox. Default: told from the file.",
)

program_options = _together(
    family_option,
    option(
        "--mean A,B,C",
        "Subtracted from pixels in 0 to 1, in the model's channel order. Default: the family's.",
    ),
    option("--std A,B,C", "What pixels are then divided by."),
    option(
        "--channel-order",
        "The order that the model takes. Default: the family's.",
        type=click.Choice(CHANNEL_ORDERS, case_sensitive=False),
    ),
    twinned(
        "--device NAME",
        "auto, rocm[:N] (MIGraphX), torch[:N], vulkan, openvino, cpu (ONNX Runtime), "
        "or ref (MIGraphX's slow CPU reference). A named device never falls back. "
        "detect and eval also take several GPUs: rocm:all, torch:all or a list such as rocm:0,2.",
        default="auto",
    ),
    twinned(
        "--precision",
        "Default: fp16 on rocm and torch, bf16 on openvino if the CPU has it, else fp32.",
        type=click.Choice(PRECISIONS),
    ),
    option("--calibrate DIR", "Sample images that set the ranges of --precision int8.", type=PATH),
    option("--no-verify", "Skip the first run's check of the engine against the CPU.", "verify"),
    twinned(
        "--imgsz SIZE",
        "The input's long side, such as 640, or its exact HEIGHTxWIDTH, such as 384x640. "
        "Default: the model's own long side.",
    ),
    twinned(
        "--batch",
        "Frames per run of the model. Default: 8 for many files on a GPU, otherwise 1.",
        type=int,
    ),
    option(
        "--no-rewrite",
        "Run the untouched graph, and decode on the host (the plain path).",
        "rewrite",
    ),
    twinned(
        "--labels FILE", "Class names: plain, numbered, YAML or JSON. Default: the model's own."
    ),
    twinned(
        "--aggregate-labels",
        'Sum the scores of same-named labels and drop "other". '
        "With no label file, group COCO's classes as person, vehicle and animal.",
    ),
    option(
        "--group NAME=A,B",
        "Merge classes under a name. Repeatable. Other classes stay as they are.",
        "groups",
        multiple=True,
        callback=_groups,
    ),
)

shared_model_options = _together(
    program_options,
    twinned("--conserve-cpu", "Wait for the device by blocking, not spinning."),
    option(
        "--letterbox",
        "How the image is fitted into the input. Default: as the model was trained.",
        type=click.Choice(LETTERBOXES),
    ),
    twinned(
        "--score-threshold",
        "Report scores above this.",
        type=float,
        default=DetectionSettings.score_threshold,
    ),
    twinned(
        "--nms-threshold",
        "The IoU above which the weaker of two boxes is dropped. "
        f"Default: {DEFAULT_NMS_THRESHOLD}, or no NMS for a model that needs none.",
        type=float,
    ),
    option("--agnostic-nms", "Let NMS cross classes."),
    twinned(
        "--classes A,B",
        "Report only these names or ids. Repeatable.",
        type=unsplit_text(),
        multiple=True,
        callback=_class_lists,
    ),
    option("--max-detections", "The most to report for one image. Default: no limit.", type=int),
    twinned(
        "--max-pixels",
        "Refuse a larger image from its header.",
        type=click.IntRange(min=1),
        default=ReadingSettings.max_pixels,
    ),
)

detector_options = _together(
    twinned(
        "--model MODEL",
        "A .onnx, .pt or .mxr file, a name from `models list`, or hf://owner/repo/file.onnx. "
        "Default: ./yolov8n.mxr if it exists, otherwise the default model.",
    ),
    shared_model_options,
)

then_options = _together(
    option(
        "--then [CLASSES=]MODEL",
        "Run a classifier, a detector or a text recogniser on the crop of each detection of "
        "these classes. Repeatable, and a later one sees an earlier one's classes.",
        multiple=True,
    ),
    option(
        "--then-set NAME.KEY=VALUE",
        "A setting for the --then model with this stem, such as species.labels=names.txt. "
        f"Repeatable. The keys are {', '.join(THEN_KEYS).replace('_', '-')}.",
        multiple=True,
    ),
)

source_options = _together(
    fast_option,
    full_decode_option,
    twinned(
        "--thresholds A=S,B=S|FILE",
        "Score thresholds for some classes, such as person=0.5,car=0.3, or the file from "
        "`eval --save-thresholds`. Other classes keep --score-threshold. The file also gives "
        "the default --nms-threshold. Repeatable, and a later score for a class wins.",
        type=unsplit_text(),
        multiple=True,
        callback=lambda _, __, given: given or None,
    ),
    option(
        "--list FILE",
        "Read sources from a file, one per line, or from stdin with -.",
        "lists",
        multiple=True,
    ),
    option("--every N", "Take every Nth frame of a video or camera.", type=int, default=1),
    twinned(
        "--decoder",
        "What decodes video: the CPU, or the GPU through ffmpeg and VAAPI. "
        "A named one never falls back. Default: auto.",
        type=click.Choice(DECODERS),
    ),
    option(
        "--timeout SECONDS",
        "How long a server or camera may stay silent.",
        type=float,
        default=ReadingSettings.timeout,
    ),
    option(
        "--retry-for SECONDS",
        "How long to keep reconnecting to a camera. "
        "Default: for ever if it has worked, and not at all if it has not.",
        type=FloatRange(min=0),
    ),
    option("--track", "Follow objects from frame to frame, with ids."),
    option("--tile", "Also look at overlapping tiles, to find small objects."),
    option(
        "--tile-overlap",
        "The share of a tile that its neighbour also covers.",
        type=float,
        default=DetectionSettings.tile_overlap,
    ),
)

output_options = _together(
    twinned(
        "--format",
        "Default: what the name in --results implies, otherwise text.",
        type=click.Choice(FORMATS),
    ),
    option("--results PATH", "The results file, or a folder for yolo. Default: stdout."),
    option(
        "--output PATH",
        "The drawn image or video, or a folder that mirrors the input. "
        "Default: output.jpg for one image in text format.",
    ),
    option("--no-output", "Write no drawn output."),
    option("--crops DIR", "Save each detection as a JPEG, in a folder per class.", type=PATH),
    option(
        "--blur A,B",
        "Blur these classes in the drawn output, the crops and the clips. "
        "face works with any model. Repeatable.",
        multiple=True,
        callback=_class_lists,
    ),
    option("--blur-area X1,Y1,X2,Y2,...", "Blur this area too. Repeatable.", multiple=True),
    option("--keep-audio", "Keep a video's sound, which --blur otherwise drops."),
    option("--solid", "Fill what --blur hides with black."),
    option("--no-boxes", "Draw nothing: only blur.", "boxes"),
    option("--hide-labels", "Draw boxes with no text."),
    option("--hide-scores", "Draw labels with no scores."),
    option("--line-width PIXELS", "Of boxes. Default: to suit the image.", type=int),
    option(
        "--only-matches",
        "Leave images and frames with no detections out of the results and drawings.",
    ),
    option(
        "--print0",
        "Print only the paths of inputs with detections, each ending in NUL, for xargs -0.",
    ),
    option(
        "--sort DIR",
        'Copy each input into a folder for each label in it, or into "empty".',
        type=PATH,
    ),
    option("--link", "Let --sort make links, not copies.", type=click.Choice(LINKS)),
    option(
        "--dataset DIR", "Write a model-labelled data set to train on, or add to one.", type=PATH
    ),
    option("--dataset-format", "Default: yolo.", type=click.Choice(("yolo", "coco"))),
)

event_options = _together(
    option(
        "--line NAME=X1,Y1,X2,Y2",
        "Count what crosses a line, in pixels or fractions. For a line drawn from top to "
        "bottom, left to right is in. Repeatable.",
        "lines",
        multiple=True,
        callback=_named,
    ),
    option(
        "--zone NAME=X1,Y1,X2,Y2,...",
        "Count what enters a polygon, or a rectangle given by two corners. Repeatable.",
        "zones",
        multiple=True,
        callback=_named,
    ),
    option(
        "--ignore X1,Y1,X2,Y2,...",
        "Drop detections whose bottom centre is in this area. Repeatable.",
        multiple=True,
    ),
    option(
        "--events PATH",
        "Write events as JSON lines. - puts them on stdout, in place of the detections.",
        type=PATH,
    ),
    option(
        "--counts PATH",
        "Write counts by line, zone and class as CSV. - is stdout, as for --events.",
        type=PATH,
    ),
    option(
        "--interval TIME",
        "What a row of --counts covers, on the clock: seconds, or such as 15m, 1h or 1d. "
        "Default: a whole recording, or a minute of a camera.",
        type=_Duration(min=0.01, max=1e9),
    ),
    option(
        "--objects PATH",
        "Write a CSV row for each tracked object, and for each label in each photo. "
        "- is stdout, as for --events.",
        type=PATH,
    ),
    option(
        "--clips DIR",
        "Cut a clip for each visit: to a zone or over a line, or else into view.",
        type=PATH,
    ),
    option(
        "--start-time TIME",
        "When the first video starts, such as 2026-03-01T08:00 or 2026-03-01T08:00+01:00. "
        "Default: what its name or container says.",
        callback=_clock_time,
    ),
    option("--motion", "Skip decoding and the network while nothing moves."),
)
