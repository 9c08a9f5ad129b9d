"""Where drawings and crops go, and which folders may take them."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from yolo_rocm.errors import OutputError
from yolo_rocm.inputs.sources import expand
from yolo_rocm.outputs.marks import read_mark
from yolo_rocm.outputs.overwrite import RunGuard, has_content
from yolo_rocm.outputs.paths import (
    NumberedFiles,
    OutputPaths,
    first_unused,
    has_frame_files,
    renamed,
    safe_name,
)
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.system.files import writing
from yolo_rocm.types import Frame, Source

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv")
WRITABLE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")


def check_hidden_apart(outputs: OutputSettings, guard: RunGuard) -> None:
    """Refuses to mix sharp pictures with hidden ones, as a folder is published whole."""
    for folder in filter(None, (*outputs.picture_folders, outputs.sort)):
        for picture in _pictures_in(folder):
            with writing(picture):
                mark = read_mark(picture)
            hidden = mark.origin.hidden if mark else ""
            if not guard.hidden and not hidden:
                break  # A folder is of one kind, so its first picture tells.
            if hidden == guard.hidden or (mark is None and guard.unmarked_since_ns is not None):
                continue
            if not guard.hidden:
                raise OutputError(
                    f'"{folder}" holds blurred pictures, such as "{picture}", and this run would '
                    "put sharp ones among them.",
                    "Add the same --blur, or choose another folder.",
                )
            classes = ",".join(map(str, outputs.stages.blur_classes or ()))
            flags = [f"--blur {classes}"] * bool(classes)
            flags += ["this --blur-area"] * bool(outputs.stages.blur_area)
            raise OutputError(
                f'"{picture}" was not made with {" and ".join(flags)}, and would lie among the '
                "pictures that are.",
                f'Choose a new folder, or empty "{folder}" first.',
            )


class DrawingPaths:
    def __init__(self, outputs: OutputSettings, paths: OutputPaths) -> None:
        self._outputs, self._paths = outputs, paths
        self._cameras: dict[Source, Path] = {}
        """Each camera's relative path in this run."""
        self._crops = NumberedFiles(r"(.*?)(?:_[0-9]{6,})?_[0-9]+\.jpg")
        self._stills = NumberedFiles(r"(.*)_[0-9]{6,}\.\w+")

    def add_camera(self, source: Source) -> None:
        if source not in self._cameras:
            self._cameras[source] = first_unused(self._paths.relative_path(source), self._is_used)

    def is_still(self, frame: Frame) -> bool:
        """Whether it is drawn to an image file. An animation is, if --output names one."""
        output, source = self._outputs.output, frame._origin
        names_image = (
            output is not None and _is_image(output) and not self._outputs.output_is_folder
        )
        return frame.time is None or (source.is_paged and names_image)

    def still(self, source: Source, index: int) -> Path:
        """The first of a file's pictures takes the name, and later ones add their number."""
        first = self.drawing(replace(source, kind="image"))
        start = first.name if self._outputs.output_is_folder else first.stem
        return renamed(first, start, f"_{index:06d}{first.suffix}") if index else first

    def drawing(self, source: Source) -> Path:
        output = self._outputs.output
        assert output is not None
        if not self._outputs.output_is_folder:
            check_suffix(output, source)
            ending = f"#{source.stream + 1}" if source.stream else ""
            return renamed(output, output.stem, ending + output.suffix)
        suffixes = WRITABLE_SUFFIXES if source.kind == "image" else VIDEO_SUFFIXES
        mirrored = output / self._relative_path(source)
        target = _with_suffix(mirrored, suffixes)
        if source.is_file and target != mirrored:  # Beside a.heic there may be an a.heic.jpg.
            while os.path.lexists(Path(source.location).with_name(target.name)):
                target = renamed(target, target.name, suffixes[0])
        return target

    def recording(self, camera: Source) -> Path:
        """Creates a file that did not exist. Another process may be recording the same camera."""
        return first_unused(self.drawing(camera), lambda path: not _reserve(path))

    def crop(self, source: Source, frame: Frame, number: int, label: str) -> Path:
        assert self._outputs.crops is not None
        path = self._outputs.crops / safe_name(label) / self._relative_path(source)
        return renamed(path, path.name, f"{frame.name_ending}_{number}.jpg")

    def earlier_files(self, source: Source) -> list[Path]:
        """Those that the pictures of an image or a video may replace."""
        relative = self._relative_path(source)
        files = [file for one in self._earlier_classes for file in self._crops.of(one / relative)]
        if self._outputs.output:
            drawings = {self.drawing(source)}
            if source.is_paged and (self._outputs.output_is_folder or _is_image(*drawings)):
                first = self.still(source, 0)
                start = first.name if self._outputs.output_is_folder else first.stem
                later = self._stills.of(first.with_name(start))
                drawings |= {first, *(one for one in later if one.suffix == first.suffix)}
            files += sorted(filter(os.path.exists, drawings))
        for file in files:
            self._paths.check_not_input(file, source)
        return files

    @cached_property
    def _earlier_classes(self) -> list[Path]:
        return self._class_folders()

    def _class_folders(self) -> list[Path]:
        return list(self._outputs.crops.glob("*/")) if self._outputs.crops else []

    def _relative_path(self, source: Source) -> Path:
        return self._cameras.get(source) or self._paths.relative_path(source)

    def _is_used(self, relative: Path) -> bool:
        """Whether another camera, or an earlier run, has a recording or crops under this path."""
        output, classes = self._outputs.output, self._class_folders()
        return (
            relative in self._cameras.values()
            or (
                output is not None
                and os.path.exists(_with_suffix(output / relative, VIDEO_SUFFIXES))
            )
            or any(has_frame_files(folder / relative.parent, relative.name) for folder in classes)
        )


def check_image_suffix(path: Path) -> None:
    if not _is_image(path):
        raise OutputError(
            f'Cannot tell an image format from the name "{path}".',
            f"End it in one of {', '.join(WRITABLE_SUFFIXES)}.",
        )


def check_suffix(output: Path, source: Source) -> None:
    if source.kind == "image":
        check_image_suffix(output)
    elif output.suffix.lower() not in VIDEO_SUFFIXES and not (
        source.is_paged and _is_image(output)
    ):
        raise OutputError(
            f'Cannot write a video to "{output}".', f"End it in one of {', '.join(VIDEO_SUFFIXES)}."
        )


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in WRITABLE_SUFFIXES


def _pictures_in(folder: Path) -> Iterator[Path]:
    paths = (Path(source.location) for source in expand([folder])) if folder.is_dir() else ()
    return filter(has_content, paths)


def _reserve(path: Path) -> bool:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return not (path.is_file() or path.is_dir())  # A pipe or a device keeps nothing.
    return True


def _with_suffix(path: Path, suffixes: tuple[str, ...]) -> Path:
    """The suffix is appended, so that a.heic and a.jpg get different files."""
    return path if path.suffix.lower() in suffixes else renamed(path, path.name, suffixes[0])
