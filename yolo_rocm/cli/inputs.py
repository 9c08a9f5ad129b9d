"""What `detect` was asked to read."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from yolo_rocm.errors import InputError
from yolo_rocm.io.mirror import Mirror
from yolo_rocm.io.path_lists import STDIN, read_path_list
from yolo_rocm.io.sources import Source, expand, single_source
from yolo_rocm.stream import few_images


class Inputs:
    def __init__(self, arguments: tuple[str, ...], lists: tuple[str, ...], others: list[Path]):
        """`others` are further files that must not be overwritten."""
        if not arguments and not lists:
            raise click.UsageError("Give an image, a video, a folder, a URL, or --list.")
        self._arguments = [text for text in arguments if text != STDIN]
        self._lists = [*lists, *[STDIN] * (STDIN in arguments)]
        protected = others + [Path(name) for name in lists]
        self.mirror = Mirror(self._arguments, bool(self._lists), protected)
        is_one = len(self._arguments) == 1 and not self._lists
        self.only_source = single_source(self._arguments[0]) if is_one else None
        self.image_count = None if self._lists else few_images(self._arguments)

    @property
    def is_one_image(self) -> bool:
        return self.only_source is not None and self.only_source.kind == "image"

    @property
    def can_be_read_twice(self) -> bool:
        return all(name != STDIN and os.path.isfile(name) for name in self._lists)

    def sources(self) -> Iterator[Source]:
        skipped = self.mirror.skipped_folders
        yield from expand(self._arguments, skipped)
        for name in self._lists:
            try:
                entries = (e for e in read_path_list(name) if not self.mirror.is_skipped(e))
                yield from expand(entries, skipped)
            except InputError as error:
                yield Source("failed", name, error=error)
