"""yolo-rocm detect"""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from yolo_rocm.cli.completion import files
from yolo_rocm.cli.help import Section
from yolo_rocm.cli.options import (
    PATH,
    FloatRange,
    class_lists,
    detector_options,
    full_decode_option,
    option,
    overwrite_option,
    quiet_option,
    section,
    then_options,
    twinned,
    unsplit_text,
)
from yolo_rocm.cli.terminal import Command
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.outputs import FORMATS, LINKS
from yolo_rocm.settings.reading import DECODERS, ReadingSettings
from yolo_rocm.system.signals import exit_as_interrupted, on_first_interrupt

_UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86_400}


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


def _clock_time(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError):
        time = datetime.fromisoformat(text.strip())
        if len(text.strip()) > len("2026-03-01") and 1900 < time.year < 9000:
            return time
    raise click.BadParameter(f'"{text}" is not like 2026-03-01T08:00 or 2026-03-01T08:00:30+01:00.')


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


_finding = section(
    Section.FINDING,
    twinned(
        "--thresholds A=S,B=S|FILE",
        "Give some classes their own score threshold, such as person=0.5,car=0.3. Other classes "
        "keep --score-threshold. A file from `eval --save-thresholds` works too, and also sets "
        "the default --nms-threshold. Repeatable, and a later score for a class wins.",
        type=unsplit_text(),
        multiple=True,
        callback=lambda _, __, given: given or None,
    ),
    option("--tile", "Find small objects in large pictures. It also looks at them tile by tile."),
    option(
        "--tile-overlap SHARE",
        "Let neighbouring tiles overlap by this share.",
        type=float,
        default=DetectionSettings.tile_overlap,
    ),
)

_results = section(
    Section.RESULTS,
    option(
        "--results PATH",
        "Write the results to a .csv, .jsonl or other file. The yolo format takes a folder. "
        "Default: stdout.",
    ),
    twinned(
        "--format NAME",
        f"Write the results as {', '.join(FORMATS[:-1])} or {FORMATS[-1]}. "
        "Default: what the name in --results implies, otherwise text.",
        type=click.Choice(FORMATS),
    ),
    option(
        "--only-matches",
        "Leave images and frames with no detections out of the results and drawings.",
    ),
    option(
        "--print0",
        "Print only the paths of inputs with detections. Each ends in NUL, for xargs -0.",
    ),
    option("--benchmark", "Print timings before the detections.", "timed"),
)

_drawing = section(
    Section.DRAWING,
    option(
        "--output PATH",
        "Draw the results in this image, video or folder. A folder mirrors the input's layout. "
        "Default: output.jpg for one image in text format.",
    ),
    option("--no-output", "Draw nothing, not even output.jpg."),
    option("--crops DIR", "Save each detection as a JPEG, in a folder for each class.", type=PATH),
    option("--hide-labels", "Draw boxes with no text."),
    option("--hide-scores", "Draw labels with no scores."),
    option("--line-width PIXELS", "Draw boxes this thick. Default: to suit the image.", type=int),
)

_counting = section(
    Section.COUNTING,
    option("--track", "Follow each object through a video, with an id."),
    option(
        "--line NAME=X1,Y1,X2,Y2",
        "Count what crosses a line. Points are in pixels, or in fractions of the picture. For a "
        'line drawn from top to bottom, left to right is "in". Repeatable.',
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
        "--counts PATH",
        "Write the counts by line, zone and class as CSV. With - as the path, they go to stdout "
        "in place of the detections.",
        type=PATH,
    ),
    option(
        "--interval TIME",
        "Start new rows of --counts this often, by the clock. Give seconds, or a time such as "
        "15m, 1h or 1d. Default: a whole recording, or a minute of a camera.",
        type=_Duration(min=0.01, max=1e9),
    ),
    option(
        "--events PATH",
        "Write each event, such as a crossing, as a line of JSON. The path - is stdout.",
        type=PATH,
    ),
    option(
        "--objects PATH",
        "Write a CSV row for each tracked object, and for each label in each photo. "
        "The path - is stdout.",
        type=PATH,
    ),
    option(
        "--clips DIR",
        "Cut a video clip for each visit. A visit is to a zone or over a line, or with neither, "
        "into view.",
        type=PATH,
    ),
    option(
        "--start-time TIME",
        "Say when the first video starts, such as 2026-03-01T08:00 or 2026-03-01T08:00+01:00. "
        "Default: what its name or its metadata says.",
        callback=_clock_time,
    ),
)

_hiding = section(
    Section.HIDING,
    option(
        "--blur A,B",
        "Blur these classes, such as face or person. It applies to --output, --crops and "
        "--clips, and face works with any model. Repeatable.",
        multiple=True,
        callback=class_lists,
    ),
    option("--blur-area X1,Y1,X2,Y2,...", "Blur this fixed area. Repeatable.", multiple=True),
    option("--solid", "Paint black instead of blurring."),
    option("--no-boxes", "Draw no boxes or labels, so that only the blur shows.", "boxes"),
    option("--keep-audio", "Keep a video's sound, which --blur otherwise drops."),
)

_sorting = section(
    Section.SORTING,
    option(
        "--sort DIR",
        'Copy each input into a folder for each label in it, or into "empty".',
        type=PATH,
    ),
    option("--link", "Let --sort make links instead of copies.", type=click.Choice(LINKS)),
    option(
        "--dataset DIR", "Write a model-labelled data set to train on, or add to one.", type=PATH
    ),
    option(
        "--dataset-format",
        "Write the data set in this format. Default: yolo.",
        type=click.Choice(("yolo", "coco")),
    ),
)

_reading = section(
    Section.READING,
    option(
        "--list FILE",
        "Read the sources from a file, one on each line. The file - is stdin. Repeatable.",
        "lists",
        multiple=True,
    ),
    option("--every N", "Take only every Nth frame of a video or camera.", type=int, default=1),
    option("--motion", "Skip the parts of a video in which nothing moves."),
    twinned(
        "--decoder",
        "Decode video on the CPU (software), or on the GPU through ffmpeg (vaapi). "
        "A named one never falls back to the other. Default: auto.",
        type=click.Choice(DECODERS),
    ),
    twinned(
        "--fast",
        "Save time on video, at two costs. Frames that --every or --resume leaves out are not "
        "decoded, so damage in them goes unnoticed, and cameras may wait 0.1 s to share a batch.",
    ),
    option(
        "--timeout SECONDS",
        "Wait this long for a silent server or camera.",
        type=float,
        default=ReadingSettings.timeout,
    ),
    option(
        "--retry-for SECONDS",
        "Keep reconnecting to a camera for this long. "
        "Default: for ever if it has worked, and not at all if it has not.",
        type=FloatRange(min=0),
    ),
)

_large_jobs = section(
    Section.LARGE_JOBS,
    option(
        "--resume",
        "Carry on from where a run stopped. It adds to --results, --events, --counts, --objects "
        "and --clips.",
    ),
    option("--shard I/N", "Take only part I of N of the inputs. The first part is 0/N."),
    option(
        "--ray [ADDRESS]",
        "Run on a Ray cluster, and write a Parquet data set. Default address: RAY_ADDRESS, or "
        "else a private Ray on this machine.",
        is_flag=False,
        flag_value="",
    ),
)


@click.command(
    cls=Command,
    examples={
        "List what is in a photo, and draw it in output.jpg.": "detect photo.jpg",
        "Make a table of the people and cars in a folder.": (
            "detect photos/ --classes person,car --results found.csv"
        ),
        "Draw a video, with an id on each object.": "detect clip.mp4 --track --output tracked.mp4",
        "Count what crosses a line down the middle of the picture.": (
            "detect road.mp4 --line gate=0.5,0,0.5,1 --counts counts.csv"
        ),
        "Hide the faces in a folder of photos.": (
            "detect photos/ --blur face --no-boxes --output public/"
        ),
        "Copy photos into a folder for each thing in them.": "detect photos/ --sort sorted/",
        "Use a model of your own.": "detect photo.jpg --model best.onnx --output best.jpg",
    },
    common=(
        "--model", "--classes", "--score-threshold", "--output", "--results", "--track", "--line",
        "--blur", "--tile", "--device",
    ),
)  # fmt: skip
@click.argument("sources", nargs=-1, shell_complete=files)
@_reading
@detector_options
@full_decode_option
@then_options
@_finding
@_results
@_drawing
@_counting
@_hiding
@_sorting
@_large_jobs
@overwrite_option
@quiet_option
def detect(**flags: Any) -> None:
    """Find, count or hide objects in photos, videos and cameras.

    SOURCES are files, folders, globs, http(s) or rtsp URLs, webcams (0 or /dev/video0),
    or - to read a list of them from stdin.
    """
    with on_first_interrupt(exit_as_interrupted):  # Late, so that help and completion are quick.
        from yolo_rocm.cli.detect_start import start
    start(**flags)
