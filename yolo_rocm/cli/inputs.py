"""What `detect` was asked to read."""

import glob
import logging
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby, islice, tee
from pathlib import Path
from typing import cast

import click

from yolo_rocm.errors import InputError, SettingError
from yolo_rocm.inputs.credentials import redact
from yolo_rocm.inputs.earlier_names import shard_name
from yolo_rocm.inputs.frames import each_stream, probed, with_true_kind
from yolo_rocm.inputs.recordings import Recordings, joined_as_listed, starting_at
from yolo_rocm.inputs.sources import (
    STDIN,
    expand,
    few_images,
    is_pattern,
    read_path_list,
    single_source,
)
from yolo_rocm.outputs.overwrite import RunGuard
from yolo_rocm.outputs.paths import OutputPaths
from yolo_rocm.settings.classes import folded
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.settings.reading import ReadingSettings
from yolo_rocm.types import Source

log = logging.getLogger(__name__)

_MOST_PROBES = 16
_TYPES_SHOWN = 8
_READING_AHEAD = (
    "There is earlier output, so the piped list is read and checked before work starts."
)


def only_source_of(arguments: tuple[str, ...], lists: tuple[str, ...]) -> Source | None:
    """The input, if there is just one."""
    if not arguments and not lists:
        raise click.UsageError("Give an image, a video, a folder, a URL, or --list.")
    is_one = len(arguments) == 1 and not lists and STDIN not in arguments
    source = single_source(arguments[0]) if is_one else None
    return source and with_true_kind(source)


class Inputs:
    def __init__(
        self,
        arguments: tuple[str, ...],
        lists: tuple[str, ...],
        only_source: Source | None,
        outputs: OutputSettings,
        also_read: list[Path],
    ) -> None:
        self.arguments = [text for text in arguments if text != STDIN]
        self._lists = [*lists, *[STDIN] * (STDIN in arguments)]
        self._outputs = outputs
        # Every shard reports a mistyped source, or the others would seem to have succeeded.
        self._shard = None if outputs.shard and self.are_all_missing else outputs.shard
        self._pipes = {name: _read(name) for name in self._lists if _is_pipe(name)}
        self._waits_for_pipes = not outputs.resume
        self._ended_pipes: set[str] = set()
        self._has_told_ignored, self._lock = False, threading.Lock()
        protected = [Path(name) for name in lists if name] + also_read
        self.paths = OutputPaths(self.arguments, bool(self._lists), protected)
        self.only_source = only_source
        self.image_count = None if self._lists else few_images(self.arguments)
        self.guard = RunGuard(outputs, self, has_one_source=self.only_source is not None)

    @property
    def is_one_image(self) -> bool:
        return self.only_source is not None and self.only_source.kind == "image"

    @property
    def can_be_read_twice(self) -> bool:
        return not self._pipes

    @cached_property
    def are_all_missing(self) -> bool:
        return not self._lists and all(map(_is_missing, self.arguments))

    def check_lists(self) -> None:
        """Refuses a list that names a file which the output would overwrite."""
        if not self._lists or not self.paths.has_earlier_output():
            return
        self.read_pipes()
        for entry in self._lines_ahead(None):
            self.paths.check_listed(entry)

    def check_stray_classes(self, flag: str, given: Sequence[object], names: Sequence[str]) -> None:
        """Refuses `--classes person car`, in which "car" would be taken for a source."""
        classes = set(map(folded, names))
        if len(self.arguments) > 1 and all(str(one).isdecimal() for one in given):
            classes |= set(map(str, range(len(names))))  # A number is otherwise a webcam.
        for text in self.arguments if given else ():
            source = single_source(text) if folded(text) in classes else None
            if source and not os.path.lexists(source.location):
                raise SettingError(
                    f'"{text}" is a class, and there is no such file or camera.',
                    f"Separate classes with commas: {flag} {','.join(map(str, [*given, text]))}",
                )

    def read_pipes(self) -> None:
        """Reads piped lists to their end, and keeps the entries for the run."""
        for name in [name for name in self._pipes if name not in self._ended_pipes]:
            log.info(_READING_AHEAD, extra={"once": True})
            self._pipes[name] = iter(list(self._pipes[name]))
            self._ended_pipes.add(name)

    def may_have_camera(self, settings: ReadingSettings) -> bool:
        """Asks the first few http(s) URLs what they serve. One that fails may be a camera."""
        probes = 0
        for source in map(single_source, chain(self.arguments, self._lines_ahead(1))):
            if source and source.kind == "web" and (probes := probes + 1) <= _MOST_PROBES:
                try:
                    source = probed(source, settings)
                except InputError:
                    return True
            if source and source.kind == "live":
                return True
        return False

    def entries(self) -> Iterator[str]:
        """The arguments and the lists' lines, as they were given."""
        for entry in self._entries():
            if isinstance(entry, Source):
                assert entry.error is not None
                raise entry.error
            yield entry

    def entries_ahead(self) -> Iterator[str]:
        """As `entries`, but the run still gets them. With --resume, it waits for no pipe."""
        yield from self.arguments
        if self._waits_for_pipes and self._pipes.keys() - self._ended_pipes:
            log.info(_READING_AHEAD, extra={"once": True})
        yield from self._lines_ahead(None if self._waits_for_pipes else 0)

    def sources_in(self, entries: Iterable[str]) -> Iterator[Source]:
        return self._in_shard(expand(entries, self.paths.skipped_folders))

    def sources_ahead(self) -> Iterator[Source]:
        """All of them, so it waits for a pipe as far as it is read."""
        if self._pipes.keys() - self._ended_pipes:
            log.info(_READING_AHEAD, extra={"once": True})
        yield from self._arranged(self._listed_ahead())

    def sources(self) -> Iterator[Source]:
        return self._arranged(self._all_sources())

    def _listed_ahead(self) -> Iterator[Source]:
        return expand(chain(self.arguments, self._lines_ahead(None)), self.paths.skipped_folders)

    def _arranged(self, everything: Iterator[Source]) -> Iterator[Source]:
        """Files are joined where that matters. A shard then takes whole recordings."""
        outputs, shard = self._outputs, self._shard
        if not (outputs.stages.track or outputs.start_time):
            yield from self._in_shard(everything)
            return
        if self.can_be_read_twice:
            with self._lock:  # The progress bar lists the sources too.
                recordings = self._recordings
            sources = recordings.in_order(everything)
        else:
            sources = joined_as_listed(everything)
        for source in starting_at(outputs.start_time, sources) if outputs.start_time else sources:
            file = replace(source, name=source.location) if source.stream else source
            name = source.recording.name if source.recording else shard_name(file)
            if shard is None or shard.holds(name):
                yield source

    @cached_property
    def _recordings(self) -> Recordings:
        return Recordings(self._listed_ahead())

    def _in_shard(self, everything: Iterator[Source]) -> Iterator[Source]:
        shard = self._shard
        ours = (s for s in everything if shard is None or shard.holds(shard_name(s)))
        return chain.from_iterable(map(each_stream, ours))

    def _all_sources(self) -> Iterator[Source]:
        ignored: Counter[str] = Counter()
        for kind, group in groupby(self._entries(), type):
            if kind is Source:
                yield from cast("Iterator[Source]", group)
            else:
                entries = cast("Iterator[str]", group)
                yield from expand(entries, self.paths.skipped_folders, ignored)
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

    def _entries(self) -> Iterator[str | Source]:
        lists = (self._pipes.get(name) or _read(name) for name in self._lists)
        return self.guard.listing(chain(self.arguments, chain.from_iterable(lists)))

    def _lines_ahead(self, most_of_a_pipe: int | None) -> Iterator[str]:
        """A list that cannot be read is reported when its turn comes."""
        for name in self._lists:
            lines = _read(name)
            if name in self._pipes:
                self._pipes[name], lines = tee(self._pipes[name])
                lines = islice(lines, None if name in self._ended_pipes else most_of_a_pipe)
            yield from (line for line in lines if isinstance(line, str))


def _read(name: str) -> Iterator[str | Source]:
    """A list's entries, and then a failure if it cannot be read."""
    try:
        yield from read_path_list(name)
    except InputError as error:
        yield Source("failed", redact(name), error=error)


def _is_missing(text: str) -> bool:
    if source := single_source(text):
        return bool(source.error or (source.is_file and not os.path.exists(source.location)))
    return is_pattern(text) and not any(glob.iglob(text, recursive=True))  # noqa: PTH207


def _is_pipe(name: str) -> bool:
    return name == STDIN or (os.path.exists(name) and not os.path.isfile(name))
