"""Decides where each output of `detect` goes, and refuses what cannot work, before slow work."""

import logging
import os
from collections.abc import Callable
from dataclasses import fields, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from yolo_rocm.errors import OutputError, SettingError, pip_command
from yolo_rocm.inputs.sources import single_source
from yolo_rocm.outputs.drawing_paths import check_suffix
from yolo_rocm.outputs.overwrite import has_content
from yolo_rocm.outputs.paths import OutputPaths, first_unused, is_inside
from yolo_rocm.outputs.resume import ResumeState
from yolo_rocm.settings.outputs import STDOUT, OutputSettings, Shard, StageSettings, Style
from yolo_rocm.settings.regions import Region, parse_regions
from yolo_rocm.system.files import check_writable, check_writable_folder, writing
from yolo_rocm.types import Source, is_url

log = logging.getLogger(__name__)

DATASET_STATE = Path(".yolo-rocm/state.sqlite")
NOT_A_FILE = "Download or record it first."
_DEFAULT_OUTPUT = "output.jpg"
_DEV_STDOUT = Path("/dev/stdout")
_BY_SUFFIX = {".jsonl": "jsonl", ".csv": "csv", ".json": "coco", ".parquet": "parquet"}
_RESUMABLE = ("jsonl", "parquet", "yolo")
_OWN_PATH = "Give each its own path."


def plan_outputs(flags: dict[str, Any], only_source: Source | None, on_ray: bool) -> OutputSettings:
    """Takes the flags for stages and outputs out of `flags`, and fills in what they leave open."""
    regions = parse_regions(*map(flags.pop, ("lines", "zones", "ignore")))
    is_counting = bool(flags["events"] or flags["counts"]) or any(r.is_counted for r in regions)
    flags["lists_photos"] = not (flags["track"] or any(one.kind == "line" for one in regions))
    in_images = flags.pop("track") or is_counting
    track = in_images or bool(flags["objects"] or flags["clips"])
    blur, solid = flags.pop("blur"), flags.pop("solid")
    areas = tuple(Region.parse("blurred area", "", given) for given in flags.pop("blur_area"))
    motion = flags.pop("motion")
    flags["stages"] = StageSettings(motion, regions, track, blur, solid, in_images, areas)
    labels, scores = not flags.pop("hide_labels"), not flags.pop("hide_scores")
    flags["style"] = Style(labels, scores, flags.pop("line_width"))
    flags["shard"] = None if flags["shard"] is None else Shard.parse(flags["shard"])
    flags |= {
        name: STDOUT for name in ("events", "counts", "objects") if flags[name] == _DEV_STDOUT
    }
    flags |= _results(flags["results"], flags["format"], bool(flags["dataset"]), on_ray)
    flags |= _drawings(flags, None if on_ray else only_source)
    names = flags.keys() & {one.name for one in fields(OutputSettings)}
    outputs = OutputSettings(**{name: flags.pop(name) for name in names})
    _check_dataset_flags(outputs, on_ray, bool(flags["then"]))
    # A data set carries on by itself.
    return replace(outputs, resume=False) if outputs.dataset else outputs


def check_outputs(
    outputs: OutputSettings, paths: OutputPaths, arguments: list[str], only_source: Source | None
) -> None:
    """Also tells `paths` of the output folders."""
    _check_flags(outputs)
    if only_source:
        _check_kind(outputs, only_source)
    if outputs.dataset:
        _check_dataset(outputs.dataset, outputs, paths, arguments)
    check_tables(outputs, paths)
    if outputs.sort:
        _check_sorting(outputs.sort, outputs, paths, arguments)
    _check_apart(outputs)
    for folder in outputs.picture_folders:
        check_writable_folder(folder)
        paths.add_output_folder(folder)
    if (output := outputs.output) and not outputs.output_is_folder:
        if only_source and only_source.kind in ("image", "video", "live"):
            check_suffix(output, only_source)
        paths.check_not_input(output)
        check_writable(output)
    elif output and only_source and only_source.is_file:
        paths.check_not_input(output / paths.relative_path(only_source))


def check_tables(outputs: OutputSettings, paths: OutputPaths) -> None:
    """Call it again once `paths` knows the model's files."""
    if outputs.format == "parquet" and find_spec("pyarrow") is None:
        raise OutputError(
            "Parquet needs the extra yolo-rocm[parquet].",
            f"Install it with: {pip_command('install', 'pyarrow')}",
        )
    for name in ("results", *outputs.tables):
        if name == "results" and outputs.results and outputs.format == "yolo":
            check_writable_folder(outputs.results)
        elif (path := getattr(outputs, name)) and path != STDOUT:
            paths.check_table(f"--{name}", path)


def allowing_for_cameras(outputs: OutputSettings, has_camera: Callable[[], bool]) -> OutputSettings:
    """A camera's results cannot be made again, so a run with one replaces no results.

    `has_camera` fetches URLs, so it is asked only if that matters.
    """
    path = outputs.results
    would_replace = path is not None and not outputs.resume and has_content(path)
    if not ((would_replace or outputs.tables) and has_camera()):
        return outputs
    if path and would_replace:
        path = first_unused(path, os.path.lexists)
        log.warning(
            '"%s" may hold a camera\'s results, so these go to "%s".', outputs.results, path
        )
    return replace(outputs, results=path, has_camera=True)


def _results(
    given: str | None, form: str | None, has_dataset: bool, on_ray: bool
) -> dict[str, Any]:
    path = None if on_ray or given is None or given in ("-", str(_DEV_STDOUT)) else Path(given)
    if not form and (given or not has_dataset):
        form = "parquet" if on_ray else _BY_SUFFIX.get(path.suffix.lower() if path else "", "text")
    return {"results": path, "format": form}


def _drawings(flags: dict[str, Any], only_source: Source | None) -> dict[str, Any]:
    output, is_one_image = flags["output"], only_source and only_source.kind == "image"
    has_other_aim = flags["print0"] or flags["sort"] or flags["dataset"]
    if is_one_image and flags["format"] == "text" and not (output or has_other_aim):
        output = _DEFAULT_OUTPUT
    if flags.pop("no_output") or not output:
        return {"output": None}
    names_a_folder = output.endswith("/") or os.path.isdir(output) or not Path(output).suffix
    return {"output": Path(output), "output_is_folder": names_a_folder or only_source is None}


def _check_flags(outputs: OutputSettings) -> None:
    stages, form, tables = outputs.stages, outputs.format, list(outputs.tables.values())
    for flag, is_given, other, has_other in (
        ("--interval", outputs.interval, "--counts", outputs.counts),
        ("--link", outputs.link, "--sort", outputs.sort),
        ("--dataset-format", outputs.dataset_format, "--dataset", outputs.dataset),
    ):
        if is_given and not has_other:
            raise SettingError(f"{flag} is only for {other}.", f"Add {other}, or drop it.")
    if form in ("yolo", "parquet") and not outputs.results:
        place = "FOLDER" if form == "yolo" else "FILE"
        raise SettingError(f"--format {form} cannot go to stdout.", f"Add --results {place}.")
    if outputs.resume:
        _check_resuming(outputs)
    if outputs.counts and not stages.counted:
        raise SettingError("--counts has nothing to count.", "Add a --line or a --zone.")
    if outputs.print0 + tables.count(STDOUT) > 1:
        raise SettingError("Two outputs would go to stdout.", _OWN_PATH)
    if stages.blur_classes is not None or stages.blur or stages.solid:
        _check_hiding_flags(outputs)


def _check_kind(outputs: OutputSettings, source: Source) -> None:
    if source.kind == "image" and (outputs.events or outputs.counts):
        hint = "Give a video, a camera or a folder of frames."
        raise SettingError("One image has no events.", hint)
    if source.kind == "live" and outputs.clips:
        raise SettingError("--clips cuts from files, and not from a camera.", "Record it first.")
    if source.kind in ("image", "live") and (outputs.clips or outputs.start_time):
        flag = "--clips" if outputs.clips else "--start-time"
        raise SettingError(f"{flag} is for video files.", "Drop it.")


def _check_resuming(outputs: OutputSettings) -> None:
    if not ResumeState.of(outputs):
        raise SettingError(
            "--resume needs a file to carry on in.",
            "Add --results PATH, or --events, --counts, --objects or --clips.",
        )
    if outputs.results and outputs.format not in _RESUMABLE:
        hint = f"Use {', '.join(_RESUMABLE)}."
        raise SettingError(f"--resume cannot carry on in the {outputs.format} format.", hint)


def _check_hiding_flags(outputs: OutputSettings) -> None:
    if outputs.stages.blur_classes is None and not outputs.stages.blur:
        raise SettingError("--solid has nothing to act on.", "Name classes with --blur.")
    flag = outputs.stages.blur_flag
    if outputs.sort:
        raise SettingError(
            f"--sort copies the originals, in which {flag} hides nothing.",
            "Sort in a run of its own, and then blur the folders that you want to publish.",
        )
    is_unnamed = outputs.stages.blur_classes == []
    if is_unnamed or not (outputs.output or outputs.crops or outputs.clips):
        hint = "Name classes or an area, and add --output."
        raise SettingError(f"{flag} has nothing to act on.", hint)
    if outputs.stages.motion:
        raise SettingError(
            f"--motion skips frames with little change, where {flag} could leave someone visible.",
            "Drop --motion.",
        )


def _check_dataset_flags(outputs: OutputSettings, on_ray: bool, has_then: bool) -> None:
    stages, has_others = outputs.stages, not outputs.is_only_dataset
    one_writer = "a data set has one writer"
    for flag, is_given, cause in (
        ("--ray", on_ray, one_writer),
        ("--shard", outputs.shard, one_writer),
        ("--then", has_then, "it holds one model's labels"),
        (stages.blur_flag, stages.blur, "its images are saved as the model saw them"),
        ("--motion", stages.motion, "frames would get the labels of other frames"),
        ("--line, --zone or --ignore", stages.regions, "objects would be left unlabelled"),
        ("--track, --events or --counts", stages.track_images, "objects would be left unlabelled"),
        ("--objects or --clips", stages.track, "it keeps only some frames"),
        ("--resume with other outputs", outputs.resume and has_others, "they stop at other inputs"),
    ):
        if is_given and outputs.dataset:
            raise SettingError(f"--dataset cannot take {flag}: {cause}.", "Use separate runs.")


def _check_dataset(
    folder: Path, outputs: OutputSettings, paths: OutputPaths, arguments: list[str]
) -> None:
    for source in filter(None, map(single_source, arguments)):
        if source.error is None and not source.is_file:
            raise SettingError(
                f'--dataset knows each input by its content, and "{source.name}" is not a file.',
                NOT_A_FILE,
            )
    for name in ("results", "output", "crops", "sort"):
        if (path := getattr(outputs, name)) and is_inside(path, folder):
            raise SettingError(
                f'--{name} would write into the data set "{folder}", and could spoil it.',
                "Give it a path outside.",
            )
    check_writable_folder(folder)
    if any(is_inside(text, folder) for text in arguments):
        raise OutputError(
            f'"{folder}" holds inputs, so the data set would be mixed with them.',
            "Give --dataset a new folder, which may lie inside the input.",
        )
    with writing(folder):
        other = next(folder.glob("[!.]*"), None)
        if other and not (folder / DATASET_STATE).is_file():
            raise OutputError(
                f'"{folder}" holds "{other.name}", and is not a data set that --dataset made.',
                "Give a new or empty folder.",
            )
    paths.add_output_folder(folder)


def _check_sorting(
    folder: Path, outputs: OutputSettings, paths: OutputPaths, arguments: list[str]
) -> None:
    if any(map(is_url, arguments)):
        raise SettingError("--sort takes files, and not URLs.", "Download them first.")
    check_writable_folder(folder)
    paths.add_output_folder(folder)
    if paths.holds_input_folder(folder):
        raise OutputError(
            f'"{folder}" holds inputs, so what is sorted into it would be read again.',
            "Sort into a new folder, which may lie inside the input.",
        )
    if not outputs.resume and folder.is_dir() and any(folder.iterdir()):
        log.warning('What "%s" holds already stays there, whatever this run finds.', folder)


def _check_apart(outputs: OutputSettings) -> None:
    """Refuses outputs that would replace each other."""
    results, output, is_labels = outputs.results, outputs.output, outputs.format == "yolo"
    files = [*outputs.tables.values(), None if outputs.output_is_folder else output]
    files.append(results / "classes.txt" if results and is_labels else results)
    folders = [outputs.crops, outputs.clips, outputs.sort, outputs.dataset]
    folders.append(output if outputs.output_is_folder else None)
    taken = [path for path in (*files, *folders) if path]
    clashes = [file for file in files if file and sum(is_inside(one, file) for one in taken) > 1]
    if outputs.sort and output and os.path.realpath(output) == os.path.realpath(outputs.sort):
        clashes.append(output)
    if clashes:
        raise SettingError(f'Two outputs would go to "{clashes[0]}".', _OWN_PATH)
