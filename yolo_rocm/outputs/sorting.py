"""--print0 and --sort: prints the inputs with detections, and files them by label."""

import filecmp
import logging
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

from yolo_rocm.errors import InputError, OutputError, reason
from yolo_rocm.outputs.paths import OutputPaths, first_unused, safe_name
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.system.files import replacing, writing
from yolo_rocm.system.text import printable
from yolo_rocm.types import Result, Source

log = logging.getLogger(__name__)

_EMPTY = "empty"


class Sorter:
    """A video goes wherever any of its frames would. Originals are only ever read."""

    def __init__(self, outputs: OutputSettings, paths: OutputPaths) -> None:
        self._outputs, self._paths = outputs, paths
        self._source: Source | None = None
        self._labels: set[str] = set()
        self._has_failed = False
        self._printed_cameras: set[Source] = set()
        self._sorted: Counter[str] = Counter()

    def checked(self, source: Source) -> Source:
        """A failure in place of a pipe, or of a URL in a list, as only a file can be sorted."""
        if not self._outputs.sort or source.error:
            return source
        path = source.location
        if source.is_file and (os.path.isfile(path) or not os.path.exists(path)):
            return source  # Reading a missing file reports it.
        error = InputError(f'Cannot sort "{source.name}": it is not a file.', "Save it first.")
        return Source("failed", source.name, error=error)

    def add(self, result: Result) -> None:
        if not (self._outputs.sort or self._outputs.print0):
            return
        if (source := result.origin) is not self._source:
            self._finish()
            self._source, self._labels, self._has_failed = source, set(), False
        if result.error is not None:
            self._has_failed = True
            return
        new = set(result.detections.labels.tolist()) - self._labels
        if new and not self._labels and self._outputs.print0:
            self._print(source)
        self._labels |= new
        for label in sorted(new):
            # A class that is itself called "empty" gets a folder of its own.
            self._place(source, safe_name(label) + "_class" * (label.lower() == _EMPTY))
        if source.kind == "image":
            self._finish()

    def close(self, is_complete: bool) -> None:
        if is_complete:
            self._finish()
        if self._sorted:
            counts = ", ".join(f"{name} {count:,}" for name, count in self._sorted.most_common())
            log.info('Sorted into "%s": %s.', self._outputs.sort, printable(counts))

    def _finish(self) -> None:
        """Sorts an input with no labels into "empty", unless it failed or is already sorted."""
        source, folder, self._source = self._source, self._outputs.sort, None
        if not (source and folder) or self._labels or self._has_failed:
            return
        relative = self._paths.relative_path(source)
        earlier = (label / relative for label in folder.glob("*/")) if source.first_frame else ()
        if not (self._outputs.only_matches or any(map(os.path.lexists, earlier))):
            self._place(source, _EMPTY)

    def _print(self, source: Source) -> None:
        if source in self._printed_cameras:
            return
        if source.kind == "live":
            self._printed_cameras.add(source)
        # A leading dash would be taken for an option by the next command.
        name = f"./{source.name}" if source.name.startswith("-") else source.name
        with writing("standard output"):
            sys.stdout.buffer.write(os.fsencode(name) + b"\0")
            sys.stdout.buffer.flush()

    def _place(self, source: Source, label: str) -> None:
        if (folder := self._outputs.sort) is None:
            return
        original = Path(source.location)

        def holds_another(path: Path) -> bool:
            is_same = path.is_file() and (
                path.samefile(original) or filecmp.cmp(path, original, False)
            )
            return os.path.lexists(path) and not is_same

        wanted = folder / label / self._paths.relative_path(source)
        with writing(wanted):
            # Nothing is replaced, as what is there may be a link to an original.
            if not (target := first_unused(wanted, holds_another)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                _copy_or_link(original, target, self._outputs.link)
        self._sorted[label] += 1


def _copy_or_link(original: Path, target: Path, link: str | None) -> None:
    if link is None:
        with replacing(target) as new:
            shutil.copy2(original, new)
        return
    try:
        (target.symlink_to if link == "symbolic" else target.hardlink_to)(original.resolve())
    except OSError as error:
        raise OutputError(
            f'Cannot make "{target}" a {link} link: {reason(error)}.',
            "A hard link must be on the original's file system, and some have no links at all. "
            "Drop --link to copy.",
        ) from error
