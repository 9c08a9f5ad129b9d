"""The cameras' regions, kept the same in the config file and in the running service."""

import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

from yolo_rocm.errors import OutputError, SettingError, reason
from yolo_rocm.settings.regions import Region
from yolo_rocm.system.rewrite import encoded_like, is_read_only, rewrite
from yolo_rocm.watch.config import Config
from yolo_rocm.watch.document import MAX_BYTES, read_bytes, text_of
from yolo_rocm.watch.region_text import Change, ConfigText, Step, plain_step

log = logging.getLogger(__name__)

_BY_HAND = "Change it by hand, with the text that this page gives, and restart watch."
_ALREADY_WRITTEN = "The file already has this. Edits by hand apply when watch is restarted."


class Preview(NamedTuple):
    """A change as it would be made by hand, in the file as it is now."""

    steps: list[Step]
    regions: tuple[Region, ...]
    """The camera's, after the steps."""
    note: str = ""


class RegionStore:
    """Any thread may call it."""

    def __init__(self, config: Config, apply: Callable[[str, tuple[Region, ...]], None]) -> None:
        """`apply` gets a camera's name and regions once they are saved."""
        self._path, self._data, self._apply = config.document.file, config.data, apply
        self._spare = config.storage.folder / "config-before-save.yaml"
        self._regions = {camera.name: camera.regions for camera in config.cameras}
        self._lock = threading.Lock()

    def regions(self, camera: str) -> tuple[Region, ...]:
        return self._regions[camera]

    def written(self, camera: str) -> tuple[Region, ...]:
        """With those pasted into the file since it was read. `problem` tells if it is broken."""
        try:
            return self._text(read_bytes(self._path)).regions(camera)
        except SettingError:
            return self._regions[camera]

    def problem(self) -> str | None:
        """Why nothing can be saved."""
        try:
            with self._lock:
                self._check_file()
        except (OutputError, SettingError) as error:
            return str(error)
        return None

    def check(self, change: Change) -> None:
        """Raises if its name is another region's."""
        _check_name(change, self._regions[change.camera])

    def save(self, change: Change) -> None:
        """Raises, and changes nothing, unless it can both write the file and apply the change."""
        with self._lock:
            if change.old and change.old not in self._regions[change.camera]:
                raise changed_elsewhere()
            self.check(change)
            old = self._text(self._data)
            try:
                new = old.changed(change)
            except SettingError as error:
                raise OutputError(error.message, _BY_HAND) from None
            if len(data := encoded_like(self._data, old.text, new.text)) > MAX_BYTES:
                raise OutputError(f'"{self._path}" would be larger than 1 MB.', "Shorten it.")
            self._check_file()
            try:
                rewrite(self._path, data, self._spare)
            except OSError as error:
                cause = f'Cannot write "{self._path}": {reason(error)}.'
                raise OutputError(cause, _BY_HAND) from error
            self._data, self._regions[change.camera] = data, new.regions(change.camera)
            self._apply(change.camera, self._regions[change.camera])
        region, verb = change.new or change.old, "Saved" if change.new else "Deleted"
        log.info('%s the %s of "%s".', verb, region and region.description, change.camera)

    def preview(self, change: Change) -> Preview:
        """Raises if the file has given its name to another region."""
        written = self.written(change.camera)
        change = _rebased(change, written)
        if change.old == change.new:
            return Preview([], written, _ALREADY_WRITTEN)
        _check_name(change, written)
        try:
            text = self._text(read_bytes(self._path))
            steps = text.steps_to(text.changed(change), change.key)
        except SettingError:
            steps = [plain_step(change)]
        verb = "replaces" if change.new else "deletes"
        note = f"This {verb} the {change.old.description} in the file." if change.old else ""
        return Preview(steps, change.applied_to(written), note)

    def _text(self, data: bytes) -> ConfigText:
        return ConfigText(self._path, text_of(self._path, data))

    def _check_file(self) -> None:
        if self._path.exists() and is_read_only(self._path):
            raise OutputError(f'"{self._path}" is read-only, so nothing can be saved.', _BY_HAND)
        if read_bytes(self._path) != self._data:
            cause = f'"{self._path}" was edited after watch read it, so nothing can be saved.'
            raise OutputError(cause, "Restart watch, or use the text that this page gives.")


def _check_name(change: Change, regions: tuple[Region, ...]) -> None:
    for other in regions:
        if change.new and other.name and other.name == change.new.name and other != change.old:
            raise SettingError(f"There is already a {other.description}.", "Choose another name.")


def _rebased(change: Change, written: tuple[Region, ...]) -> Change:
    """An edited file may hold the region in another place, or hold the change already."""
    if change.old in written:
        return change
    names = [(one.kind, one.name) for one in (change.old, change.new) if one and one.name]
    namesakes = (one for name in names for one in written if (one.kind, one.name) == name)
    return change._replace(old=next(namesakes, change.new if change.new in written else None))


def changed_elsewhere() -> OutputError:
    return OutputError("This region was changed or deleted meanwhile, from another page.")
