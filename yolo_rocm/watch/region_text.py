"""One camera's region, changed in the text of the config, and the same change as steps by hand."""

from collections import Counter
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from yolo_rocm.errors import SettingError
from yolo_rocm.settings.regions import Region
from yolo_rocm.watch.config import REGION_KEYS, regions_by_key
from yolo_rocm.watch.document import Place, parse_document
from yolo_rocm.watch.schema import areas
from yolo_rocm.watch.splice import Item, YamlText

_KEYS = {kind: key for key, kind in REGION_KEYS.items()}
_ELSEWHERE = ((-2.0, -2.0), (-1.0, -1.0))


class Change(NamedTuple):
    """With no `old`, it adds a region, and with no `new`, it deletes one. Both are of one kind."""

    camera: str
    old: Region | None
    new: Region | None

    @property
    def key(self) -> str:
        region = self.new or self.old
        assert region
        return _KEYS[region.kind]

    def applied_to(self, regions: tuple[Region, ...]) -> tuple[Region, ...]:
        at = regions.index(self.old) if self.old else len(regions)
        return (*regions[:at], *filter(None, [self.new]), *regions[at + 1 :])


class Step(NamedTuple):
    advice: str
    text: str = ""


class ConfigText:
    def __init__(self, path: Path, text: str) -> None:
        self.text, self._document, self._yaml = text, parse_document(path, text), YamlText(text)
        cameras = self._document.children.get("cameras")
        self._cameras = {one.key: one for one in cameras.children.values()} if cameras else {}

    def regions(self, camera: str) -> tuple[Region, ...]:
        if camera not in self._cameras:
            raise SettingError(f'"{self._document.file}" no longer has the camera "{camera}".')
        return tuple(regions_by_key(self._cameras[camera]).values())

    def changed(self, change: Change) -> "ConfigText":
        """Raises unless that region is all that differs when the new text is read."""
        try:
            new = self._unshared(change)._edited(change)
            wanted = {name: self.regions(name) for name in self._cameras}
            wanted[change.camera] = change.applied_to(wanted[change.camera])
            if new._settings() == self._settings() and all(
                Counter(new.regions(name)) == Counter(wanted[name]) for name in wanted
            ):
                return new
        except (SettingError, yaml.YAMLError):
            pass
        raise SettingError(
            f'"{self._document.file}" is laid out so that this would change something else too.'
        )

    def steps_to(self, new: "ConfigText", key: str) -> list[Step]:
        """From the bottom up, so that line numbers hold. They show no other setting."""
        steps = (_step(self._yaml, new._yaml, name, key) for name in reversed(self._cameras))
        return [step for step in steps if step]

    def _settings(self) -> dict[str, Any]:
        cameras = {
            name: {key: value for key, value in camera.value.items() if key not in REGION_KEYS}
            for name, camera in self._cameras.items()
        }
        return {**self._document.value, "cameras": cameras}

    def _with(self, text: YamlText) -> "ConfigText":
        return self if text is self._yaml else ConfigText(self._document.file, text.text)

    def _unshared(self, change: Change) -> "ConfigText":
        """Each camera that would follow the change, through an alias, gets its own copy."""
        moved = change.old and replace(change.old, points=_ELSEWHERE)
        if moved and moved.kind != "line":
            moved = Region.parse(moved.kind, moved.name, _ELSEWHERE)
        tried, config = self._edited(change._replace(new=moved or change.new)), self
        for name in [name for name in self._cameras if name != change.camera]:
            if tried.regions(name) != self.regions(name):
                config = config._owning(name, change.key)
                for entry, value in config._entries(name, change.key).items():
                    if (item := _item(config._yaml, name, change.key, entry)).value.is_alias:
                        config = config._with(config._yaml.with_value(item, value))
        return config

    def _entries(self, camera: str, key: str) -> dict[Any, Any]:
        """As they are written, by name or by number."""
        place = self._cameras[camera].children.get(key)
        if not (place and place.value):
            return {}
        if isinstance(written := _written(place), dict):
            return written
        is_one_area = list(areas(place.value).values()) != place.value
        return dict(enumerate([written] if is_one_area else written))

    def _owning(self, camera: str, key: str) -> "ConfigText":
        """With the camera's entries listed under its own key, and none merged in."""
        text, entries = self._yaml, self._entries(camera, key)
        if _item(text, camera).value.is_alias:
            text = text.merging(_item(text, camera))
        section = text.item("cameras", camera, key)
        is_list = key == "ignore" and all(isinstance(name, int) for name in entries)
        whole = list(entries.values()) if is_list else entries
        if section is None:
            text = text.added(_item(text, camera), key, whole)
        elif "<<" in section.value.items:
            for name in [name for name in entries if name not in section.value.items]:
                text = text.added(_item(text, camera, key), name, entries[name])
            text = text.without(_item(text, camera, key, "<<"))
        elif list(section.value.items) != list(entries) or not entries:
            text = text.with_value(section, whole)
        return self._with(text)

    def _edited(self, change: Change) -> "ConfigText":
        (camera, old, new), key = change, change.key
        config = self._owning(camera, key)
        text, entries = config._yaml, config._entries(camera, key)
        section = _item(text, camera, key)
        if old is None:
            assert new
            name = new.name or _area_name(entries)
            if entries:
                return self._with(text.added(section, name, numbers(new)))
            first = {name: numbers(new)} if name else [numbers(new)]
            return self._with(text.with_value(section, first))
        regions = regions_by_key(config._cameras[camera])
        entry = next(name for (_, name), region in regions.items() if region == old)
        item = _item(text, camera, key, entry)
        if new is None:
            is_needed = len(entries) > 1 or section.value.anchor or "<<" in section.parent.items
            return self._with(text.without(item if is_needed else section))
        if new.points != old.points:
            flat, is_paired = numbers(new), isinstance(entries[entry][0], list)
            pairs = [flat[at : at + 2] for at in range(0, len(flat), 2)]
            text = text.with_value(item, pairs if is_paired else flat)
        if new.name != old.name:
            text = text.with_key(_item(text, camera, key, entry), new.name)
        return self._with(text)


def numbers(region: Region) -> list[str]:
    """x1, y1, x2, y2 and so on. An upright rectangle is given by two corners."""
    points = region.points
    if len(points) == 4:
        (left, top), (right, bottom) = corners = points[::2]
        points = corners if points[1::2] == ((right, top), (left, bottom)) else points
    return [f"{one:f}".rstrip("0").rstrip(".") for point in points for one in point]


def plain_step(change: Change) -> Step:
    """For a file in which the lines cannot be named."""
    (camera, old, new), where = change, f'"{change.key}" of the camera "{change.camera}"'
    if old and not new:
        return Step(f'Delete the {old.description} from the camera "{camera}".')
    assert new
    entry = (f'"{new.name}": ' if new.name else "- ") + f"[{', '.join(numbers(new))}]"
    instead = f", in place of the {old.description}" if old else ""
    return Step(f"Put this under {where}{instead}, indented further than that key.", entry)


def _item(text: YamlText, *path: str | int) -> Item:
    if item := text.item("cameras", *path):
        return item
    raise SettingError("It is merged in from elsewhere.")


def _written(place: Place) -> Any:
    if isinstance(place.value, dict):
        return {key: _written(one) for key, one in place.children.items()}
    if isinstance(place.value, list):
        return [_written(one) for one in place.children.values()]
    return place.written


def _area_name(entries: dict[Any, Any]) -> str | None:
    """Ignored areas have names only if the file gives them some."""
    if any(isinstance(name, str) for name in entries):
        return next(name for number in count(1) if (name := f"area {number}") not in entries)
    return None


def _step(old: YamlText, new: YamlText, camera: str, key: str) -> Step | None:
    before, after = old.item("cameras", camera), new.item("cameras", camera)
    if not (before and after) or _source(old, before) == _source(new, after):
        return None
    line = old.line(before.value.start)
    if before.value.is_alias:
        alias, text = (
            one.text[at.value.start : at.value.end] for one, at in ((old, before), (new, after))
        )
        return Step(f'On line {line}, replace the {alias} of "{camera}" with this.', text)
    if not before.value.is_flow:
        return _line_step(_lines(old, before), _lines(new, after), old.line(before.start))
    section = after.value.items.get(key)
    text = _source(new, section) if section else f'"{key}": {"[]" if key == "ignore" else "{}"}'
    if section := before.value.items.get(key):
        line = old.line(section.start)
        return Step(f'On line {line}, replace "{key}" of "{camera}" and its value with this.', text)
    return Step(f'On line {line}, paste this just after the {{ that opens "{camera}".', f"{text}, ")


def _source(text: YamlText, item: Item) -> str:
    return text.text[item.start : item.value.end]


def _lines(text: YamlText, item: Item) -> list[str]:
    return text.text.split("\n")[text.line(item.start) - 1 : text.line(item.value.end)]


def _line_step(old: list[str], new: list[str], first: int) -> Step:
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    text = "".join(f"{line}\n" for line in new[head : len(new) - tail])
    first, last = first + head, first + len(old) - tail - 1
    if last < first:
        return Step(f"Paste this on an empty new line below line {last}.", text)
    lines = f"line {first}" if first == last else f"lines {first} to {last}"
    return (
        Step(f"Replace the whole of {lines} with this.", text) if text else Step(f"Delete {lines}.")
    )


def _shared(old: list[str], new: list[str]) -> int:
    """How many lines they start with alike."""
    return sum(takewhile(bool, map(str.__eq__, old, new)))
