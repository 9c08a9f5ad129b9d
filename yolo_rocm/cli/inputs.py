"""What `detect` was asked to read."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import click

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.credentials import redact, untagged
from yolo_rocm.inputs.frames import probed
from yolo_rocm.inputs.sources import STDIN, expand, few_images, read_path_list, single_source
from yolo_rocm.models.locate import named_files
from yolo_rocm.options import Options
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.types import Source

log = logging.getLogger(__name__)

_MOST_PROBES = 16
_TYPES_SHOWN = 8


class Inputs:
    def __init__(self, arguments: tuple[str, ...], lists: tuple[str, ...], options: Options):
        if not arguments and not lists:
            raise click.UsageError("Give an image, a video, a folder, a URL, or --list.")
        self.arguments = [text for text in arguments if text != STDIN]
        self._lists = [*lists, *[STDIN] * (STDIN in arguments)]
        self._shard = options.shard
        self._read_ahead: dict[str, Iterable[str]] = {}
        self._has_told_ignored = False
        protected = [Path(name) for name in lists if name] + named_files(options.model)
        protected += [f for f in (options.labels, options.thresholds_file) if isinstance(f, Path)]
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

    def may_have_camera(self, options: Options) -> bool:
        """Asks the first few http(s) URLs what they serve. One that fails may be a camera."""
        probes = 0
        for source in map(single_source, self._entries_known_ahead()):
            if source and source.kind == "web" and (probes := probes + 1) <= _MOST_PROBES:
                try:
                    source = probed(source, options)
                except InputError:
                    return True
            if source and source.kind == "live":
                return True
        return False

    def entries(self) -> Iterator[str]:
        """The arguments and the lists' lines, as they were given."""
        yield from self.arguments
        for name in self._lists:
            yield from self._entries(name)

    def sources(self) -> Iterator[Source]:
        shard, everything = self._shard, self._all_sources()
        return (s for s in everything if shard is None or shard.holds(untagged(s.name)))

    def _all_sources(self) -> Iterator[Source]:
        skipped = self.paths.skipped_folders
        ignored: Counter[str] = Counter()
        yield from expand(self.arguments, skipped, ignored)
        for name in self._lists:
            try:
                yield from expand(self._entries(name), skipped, ignored)
            except InputError as error:
                yield Source("failed", redact(name), error=error)
        if ignored and not self._has_told_ignored:  # The progress bar lists the sources too.
            self._has_told_ignored = True
            counts = [f"{count:,} {kind}" for kind, count in ignored.most_common(_TYPES_SHOWN)]
            counts += ["and others"] * (len(ignored) > _TYPES_SHOWN)
            log.info(
                "Skipped as hidden, or not named as an image or a video: %s (%s). "
                "A file that you name is read by its content.",
                f"{ignored.total():,}",
                ", ".join(counts),
            )

    def _entries_known_ahead(self) -> Iterator[str]:
        """Of a pipe only the first, as the rest may be a long time coming."""
        yield from self.arguments
        for name in self._lists:
            with suppress(InputError):  # Reported when its turn comes.
                entries = self._entries(name)
                if name not in self._read_ahead and (name == STDIN or not os.path.isfile(name)):
                    rest, entries = entries, list(islice(entries, 1))
                    self._read_ahead[name] = chain(entries, rest)
                yield from entries

    def _entries(self, name: str) -> Iterable[str]:
        return self._read_ahead.get(name) or read_path_list(name)
