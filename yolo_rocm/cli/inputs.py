"""What `detect` was asked to read."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import click

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.sources import STDIN, expand, few_images, read_path_list, single_source
from yolo_rocm.inputs.urls import redact
from yolo_rocm.models.locate import named_files
from yolo_rocm.options import Options
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.types import Source

log = logging.getLogger(__name__)


class Inputs:
    def __init__(self, arguments: tuple[str, ...], lists: tuple[str, ...], options: Options):
        if not arguments and not lists:
            raise click.UsageError("Give an image, a video, a folder, a URL, or --list.")
        self.arguments = [text for text in arguments if text != STDIN]
        self._lists = [*lists, *[STDIN] * (STDIN in arguments)]
        self._shard = options.shard
        self._read_ahead: dict[str, list[str]] = {}
        protected = [Path(name) for name in lists if name] + named_files(options.model)
        protected += [options.labels] if isinstance(options.labels, Path) else []
        self.paths = OutputPaths(self.arguments, bool(self._lists), protected)
        is_one = len(self.arguments) == 1 and not self._lists
        self.only_source = single_source(self.arguments[0]) if is_one else None
        self.image_count = None if self._lists else few_images(self.arguments)

    @property
    def is_one_image(self) -> bool:
        return self.only_source is not None and self.only_source.kind == "image"

    @property
    def can_be_read_twice(self) -> bool:
        return all(name != STDIN and os.path.isfile(name) for name in self._lists)

    def check_lists(self) -> None:
        """Refuses a list that names a file which the output would overwrite."""
        if not self._lists or not self.paths.has_earlier_output():
            return
        for name in self._lists:
            with suppress(InputError):  # Reported when its turn comes.
                if name == STDIN or not os.path.isfile(name):
                    log.info("The output folder has files, so the list is read to its end first.")
                    self._read_ahead[name] = list(read_path_list(name))
                for entry in self._entries(name):
                    self.paths.check_listed(entry)

    def entries(self) -> Iterator[str]:
        """The arguments and the lists' lines, as they were given."""
        yield from self.arguments
        for name in self._lists:
            yield from self._entries(name)

    def sources(self) -> Iterator[Source]:
        shard, everything = self._shard, self._all_sources()
        return everything if shard is None else (s for s in everything if shard.holds(s.name))

    def _all_sources(self) -> Iterator[Source]:
        skipped = self.paths.skipped_folders
        yield from expand(self.arguments, skipped)
        for name in self._lists:
            try:
                yield from expand(self._entries(name), skipped)
            except InputError as error:
                yield Source("failed", redact(name), error=error)

    def _entries(self, name: str) -> Iterable[str]:
        return self._read_ahead.get(name) or read_path_list(name)
