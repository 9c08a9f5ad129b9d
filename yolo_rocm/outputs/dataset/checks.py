"""Refuses a data set that cannot be written, before any slow work."""

from dataclasses import replace
from pathlib import Path

from yolo_rocm.errors import OutputError, SettingError
from yolo_rocm.inputs.sources import single_source
from yolo_rocm.options import Options
from yolo_rocm.outputs.paths import OutputPaths, is_inside
from yolo_rocm.storage import check_writable_folder, writing

STATE_FILE = Path(".yolo-rocm/state.sqlite")
NOT_A_FILE = "Download or record it first."


def check_dataset(
    options: Options, paths: OutputPaths, arguments: list[str], wants_results: bool, on_ray: bool
) -> Options:
    """Returns the options to run with."""
    if (folder := options.dataset) is None:
        if options.dataset_format:
            raise SettingError("--dataset-format is only for --dataset.", "Add --dataset DIR.")
        return options
    has_others = bool(
        wants_results or options.output or options.crops or options.sort or options.print0
    )
    one_writer = "a data set has one writer"
    for flag, is_given, cause in (
        ("--ray", on_ray, one_writer),
        ("--shard", options.shard, one_writer),
        ("--blur", options.blur, "its images are saved as the model saw them"),
        ("--motion", options.motion, "frames would get the labels of other frames"),
        ("--line, --zone or --ignore", options.regions, "objects would be left unlabelled"),
        ("--track, --events or --counts", options.track, "objects would be left unlabelled"),
        ("--resume with other outputs", options.resume and has_others, "they stop at other inputs"),
    ):
        if is_given:
            raise SettingError(f"--dataset cannot take {flag}: {cause}.", "Use separate runs.")
    for source in filter(None, map(single_source, arguments)):
        if source.error is None and not source.is_file:
            raise SettingError(
                f'--dataset knows each input by its content, and "{source.name}" is not a file.',
                NOT_A_FILE,
            )
    for name in ("results", "output", "crops", "sort"):
        if (path := getattr(options, name)) and is_inside(path, folder):
            raise SettingError(
                f'--{name} would write into the data set "{folder}", and could spoil it.',
                "Give it a path outside.",
            )
    _check_folder(folder, paths, arguments)
    # Other outputs are written afresh, so they need every input.
    return replace(options, resume=False, has_results=wants_results, skips_labelled=not has_others)


def _check_folder(folder: Path, paths: OutputPaths, arguments: list[str]) -> None:
    check_writable_folder(folder)
    if any(is_inside(text, folder) for text in arguments):
        raise OutputError(
            f'"{folder}" holds inputs, so the data set would be mixed with them.',
            "Give --dataset a new folder, which may lie inside the input.",
        )
    with writing(folder):
        other = next(folder.glob("[!.]*"), None)
        if other and not (folder / STATE_FILE).is_file():
            raise OutputError(
                f'"{folder}" holds "{other.name}", and is not a data set that --dataset made.',
                "Give a new or empty folder.",
            )
    paths.add_output_folder(folder)
