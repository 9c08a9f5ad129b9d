"""The options that several commands share. Each has the name of a field in `settings`."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from yolo_rocm.cli.completion import completer_for
from yolo_rocm.cli.help import Option, Section
from yolo_rocm.settings.detection import DEFAULT_NMS_THRESHOLD, DetectionSettings
from yolo_rocm.settings.model import CHANNEL_ORDERS, LETTERBOXES, PRECISIONS
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.settings.then import KEYS as THEN_KEYS

PATH = click.Path(path_type=Path)
NMS_HELP = "Drop the weaker of two boxes whose overlap, as IoU, is above this."
Function = TypeVar("Function", bound=Callable[..., Any])


class FloatRange(click.FloatRange):
    """Also refuses NaN, which is outside no range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def option(usage: str, text: str, *names: str, **more: Any) -> Callable[[Function], Function]:
    """`usage` is as in --help. With no value there and no type, it is a switch."""
    flag, _, metavar = usage.partition(" ")
    if metavar or "type" in more:
        more |= {"metavar": metavar or None, "show_default": "default" in more}
        more["shell_complete"] = completer_for(metavar)
    elif names and flag.startswith("--no-"):
        more |= {"flag_value": False, "default": True}
    else:
        more["is_flag"] = True

    def apply(function: Function, **extra: Any) -> Function:
        return click.option(flag, *names, cls=Option, help=text, **more, **extra)(function)

    return apply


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


def section(title: Section, *options: Callable[..., Any]) -> Callable[[Function], Function]:
    """Options that --help lists under one heading."""
    return _together(*(partial(option, section=title) for option in options))


def class_lists(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    """Left unsplit, as only the model can tell a comma in a name from one between names."""
    return [text for text in texts if text.strip()] if texts else None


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


quiet_option = option(
    "--quiet", "Print no detections or notices. Errors still show.", section=Section.GENERAL
)
overwrite_option = option(
    "--overwrite",
    "Also replace files that yolo-rocm did not write, that have changed since, or that came "
    "from other inputs.",
    section=Section.GENERAL,
)
json_option = option("--json", "Print the report as JSON.", "as_json", section=Section.GENERAL)
full_decode_option = twinned(
    "--full-decode",
    "Decode pictures at full size before resizing them. This is slower, and is for matching "
    "another tool's numbers.",
    section=Section.READING,
)
family_option = twinned(
    "--family NAME",
    "Say what kind of model it is. The kinds include v8, v5, end2end and yolox. "
    "Default: recognised from the file.",
    section=Section.UNUSUAL_MODELS,
)

program_options = _together(
    section(
        Section.MODEL,
        twinned(
            "--imgsz SIZE",
            "Resize pictures to this long side, such as 640. HEIGHTxWIDTH, such as 384x640, "
            "gives an exact shape. Default: the model's own long side.",
        ),
        twinned(
            "--labels FILE",
            "Take the class names from this file. It may be a plain or numbered list, YAML or "
            "JSON. Default: the model's own names.",
        ),
        option(
            "--group NAME=A,B",
            "Merge classes under one name. An example is vehicle=car,bus,truck. Other classes "
            "stay as they are. Repeatable.",
            "groups",
            multiple=True,
            callback=_groups,
        ),
        twinned(
            "--aggregate-labels",
            'Merge the classes that share a name, and drop those named "other". Their scores are '
            "added. With no label file, COCO's classes become person, vehicle and animal.",
        ),
    ),
    section(
        Section.DEVICE,
        twinned(
            "--device DEVICE",
            "Run on auto, rocm, torch, vulkan, openvino or cpu. auto takes the fastest that "
            "works, and a named device never falls back to another. rocm is MIGraphX, cpu is "
            "ONNX Runtime, and ref is MIGraphX's slow CPU reference. rocm:1 or torch:1 chooses "
            "a GPU. detect and eval also take several, as rocm:all, torch:all or rocm:0,2.",
            default="auto",
        ),
        twinned(
            "--precision TYPE",
            "Compute in fp32, fp16, bf16 or int8. Default: fp16 on rocm and torch, bf16 on "
            "openvino if the CPU has it, and otherwise fp32.",
            type=click.Choice(PRECISIONS),
        ),
        option(
            "--calibrate DIR", "Calibrate --precision int8 on the images in this folder.", type=PATH
        ),
        twinned(
            "--batch N",
            "Run the model on N frames at once. Default: 8 for many files on a GPU, otherwise 1.",
            type=int,
        ),
        option(
            "--no-verify",
            "Skip the first run's check of the device's results against the CPU's.",
            "verify",
        ),
        option(
            "--no-rewrite",
            "Run the model exactly as it was exported. This is the slower, plain path, on which "
            "the CPU prepares the input and decodes the output.",
            "rewrite",
        ),
    ),
    family_option,
    section(
        Section.UNUSUAL_MODELS,
        option(
            "--mean A,B,C",
            "Subtract these from the pixels, which run from 0 to 1. Give them in the model's "
            "channel order. Default: the family's.",
        ),
        option("--std A,B,C", "Then divide the pixels by these. Default: the family's."),
        option(
            "--channel-order",
            "Give the model its colours in this order. Default: the family's.",
            type=click.Choice(CHANNEL_ORDERS, case_sensitive=False),
        ),
    ),
)

shared_model_options = _together(
    program_options,
    section(
        Section.FINDING,
        twinned(
            "--classes A,B",
            "Report only these classes, such as person,car. Ids work too. Repeatable.",
            type=unsplit_text(),
            multiple=True,
            callback=class_lists,
        ),
        twinned(
            "--score-threshold SCORE",
            "Report only scores above this, from 0 to 1.",
            type=float,
            default=DetectionSettings.score_threshold,
        ),
        twinned(
            "--nms-threshold IOU",
            f"{NMS_HELP} Default: {DEFAULT_NMS_THRESHOLD}, or no NMS for a model that needs none.",
            type=float,
        ),
        option("--agnostic-nms", "Drop the weaker box even if the two are of different classes."),
        option(
            "--max-detections N", "Report at most N for each picture. Default: no limit.", type=int
        ),
    ),
    twinned(
        "--conserve-cpu",
        "Sleep while the device works. This frees a CPU core, and can add a little delay.",
        section=Section.DEVICE,
    ),
    twinned(
        "--max-pixels N",
        "Refuse an image of more than N pixels, before decoding it.",
        type=click.IntRange(min=1),
        default=ReadingSettings.max_pixels,
        section=Section.READING,
    ),
    option(
        "--letterbox",
        "Fit the picture into the model's input in this way. Default: as the model was trained.",
        type=click.Choice(LETTERBOXES),
        section=Section.UNUSUAL_MODELS,
    ),
)

detector_options = _together(
    twinned(
        "--model MODEL",
        "Use this file, or a name from `models list`. It may be .onnx, .pt, .mxr or "
        "hf://owner/repo/file.onnx. Default: ./yolov8n.mxr if it exists, otherwise the default "
        "model, which is downloaded once.",
        section=Section.MODEL,
    ),
    shared_model_options,
)

then_options = section(
    Section.THEN,
    option(
        "--then [CLASSES=]MODEL",
        "Run a second model on each detection of these classes. It may be a classifier, a "
        "detector or a text recogniser. Repeatable, and a later one sees an earlier one's classes.",
        multiple=True,
    ),
    option(
        "--then-set NAME.KEY=VALUE",
        "Change a setting of a second model. For species.onnx, an example is "
        f"species.labels=names.txt. The keys are {', '.join(THEN_KEYS).replace('_', '-')}. "
        "Repeatable.",
        multiple=True,
    ),
)
