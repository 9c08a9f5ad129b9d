"""The settings in `watch`'s YAML file, which docs/watch.md describes."""

import os
import re
import ssl
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlsplit

from yolo_rocm.errors import DeviceError, SettingError, YoloRocmError, reason
from yolo_rocm.inputs.credentials import escape_login, redact, split_login
from yolo_rocm.inputs.sources import single_source
from yolo_rocm.models.labels import select_classes
from yolo_rocm.options import MAX_BATCH, Options, ServerOptions
from yolo_rocm.regions import Kind, Region
from yolo_rocm.serve.api_key import api_key
from yolo_rocm.types import Labels, Source, is_url
from yolo_rocm.vision.analytics import EventType
from yolo_rocm.watch.delivery import MqttSettings, StorageSettings, WebhookSettings
from yolo_rocm.watch.document import Value, read_document

PAGE_PORT = 32169
_NAME = re.compile(r"\w([\w .-]{0,48}\w)?")
_HOST = re.compile(r"[\w.-]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*")
_TOPIC = re.compile(r"[\w.-]+(/[\w.-]+)*")
_HEADER = re.compile(r"[\w-]+: [!-~]([ -~]*[!-~])?", re.ASCII)

_Readers = Mapping[str, Callable[[Value], Any]]


@dataclass(frozen=True)
class WantedClass:
    name: str
    threshold: float
    place: Value


@dataclass(frozen=True)
class CameraConfig:
    source: Source
    """Named after the camera, so that no message holds its URL."""
    classes: tuple[WantedClass, ...]
    regions: tuple[Region, ...] = ()
    fps: float = 5.0
    motion: bool = False
    timeout: float = Options.timeout

    @property
    def name(self) -> str:
        return self.source.name

    def thresholds(self, labels: Labels) -> dict[int, float]:
        """By class id. Only the model knows whether the classes exist."""
        thresholds: dict[int, float] = {}
        for one in self.classes:
            with one.place.locating_errors():
                mask = select_classes(labels, [one.name], f'The "classes" of "{self.name}"')
            thresholds |= dict.fromkeys(mask.nonzero()[0].tolist(), one.threshold)
        return thresholds


@dataclass(frozen=True)
class Config:
    options: Options
    cameras: tuple[CameraConfig, ...]
    storage: StorageSettings
    mqtt: MqttSettings | None
    webhooks: tuple[WebhookSettings, ...]
    page: ServerOptions | None
    places: Mapping[str, Value]
    """The top-level values, for their line numbers."""

    @contextmanager
    def locating_model_errors(self) -> Iterator[None]:
        """Prefixes an error from loading the model with the line of the setting that caused it."""
        try:
            yield
        except YoloRocmError as error:
            text = str(error)
            named = [key for key in _MODEL if f"--{key.rstrip('s').replace('_', '-')}" in text]
            keys = [*named, "device" if isinstance(error, DeviceError) else "model"]
            if not (places := [self.places[key] for key in keys if key in self.places]):
                raise
            with places[0].locating_errors():
                raise


def read_config(path: Path) -> Config:
    sections = ("cameras", "mqtt", "webhooks", "storage", "page")
    document = read_document(path)
    for one in document.entries().values():
        if one.key in ("threshold", "score_threshold"):  # "nms_threshold" would be suggested.
            hint = 'Give it like "classes: {person: 0.4}".'
            raise one.error("The threshold is set for each camera and class.", hint)
    top = document.entries((*sections, *_MODEL), needed=["cameras"])
    cameras = tuple(map(_camera, top["cameras"].entries().values()))
    if not cameras:
        raise top["cameras"].error("There are no cameras.", 'Add one, as "NAME:" and its "url:".')
    lowest = min(one.threshold for camera in cameras for one in camera.classes)
    folder = Path(os.environ.get("STATE_DIRECTORY") or path.with_name(f"{path.stem}-data"))
    storage = _read(top["storage"], _STORAGE) if "storage" in top else {}
    storage.setdefault("folder", folder)
    return Config(
        replace(_options(top), score_threshold=lowest, needs_pictures=False),
        cameras,
        StorageSettings(**storage),
        _mqtt(top["mqtt"]) if "mqtt" in top and not top["mqtt"].is_off else None,
        _webhooks(top["webhooks"]) if "webhooks" in top else (),
        _page(top.get("page")),
        top,
    )


def check_name(name: str) -> str:
    """For a camera, line or zone."""
    # Thai and Hindi write vowels as marks, which "\w" leaves out.
    letters = "".join("_" if unicodedata.category(one)[0] == "M" else one for one in name)
    if not _NAME.fullmatch(letters):
        raise SettingError(
            f'"{redact(name)[:60]}" cannot be a name, as names become folders and MQTT topics.',
            'Use up to 50 letters, digits and "_", with spaces, "." or "-" between them.',
        )
    return name


def _read(value: Value, readers: _Readers, *needed: str) -> dict[str, Any]:
    return {key: readers[key](one) for key, one in value.entries(readers, needed).items()}


def _options(top: Mapping[str, Value]) -> Options:
    given: dict[str, Any] = {"decoder": "auto"}
    for key in ("model", "device"):
        if key not in top and (text := os.environ.get(f"YOLO_ROCM_{key.upper()}")):
            given[key] = text
    Options.parse(**given)  # So that a bad variable is not reported as a line of the file.
    for key, read in _MODEL.items():
        if value := top.get(key):
            given[key] = read(value)
            with value.locating_errors():
                Options.parse(**given)
    return Options.parse(**given)


def _camera(value: Value) -> CameraConfig:
    name = _name(value)
    keys = ("url", "classes", "zones", "lines", "ignore", *_CAMERA)
    entries = value.entries(keys, needed=["url"])
    named: dict[str, Region] = {}
    kinds: dict[str, Kind] = {"lines": "line", "zones": "zone"}
    for key, kind in kinds.items():
        for one in entries[key].entries().values() if key in entries else ():
            if one.key in named:
                raise one.error(f'"{one.key}" names both a line and a zone.', "Rename one of them.")
            named[one.key] = _region(kind, _name(one), one)
    ignored = _ignored(entries["ignore"]) if "ignore" in entries else []
    default = (WantedClass("person", Options.score_threshold, value),)
    return CameraConfig(
        _source(name, entries["url"]),
        _classes(entries["classes"]) if "classes" in entries else default,
        (*named.values(), *ignored),
        **{key: read(entries[key]) for key, read in _CAMERA.items() if key in entries},
    )


def _name(value: Value) -> str:
    with value.locating_errors():
        return check_name(value.key)


def _source(name: str, value: Value) -> Source:
    text = value.text(is_url=True)
    if is_url(text) and re.search(r"\s", split_login(text).address):
        raise value.error(
            f'The "url" of "{name}" holds a space or a line break.',
            "Check the next line's colon and indentation. Write a space as %20.",
        )
    is_file = not is_url(text) and os.path.isfile(value.path())
    source = single_source(str(value.path()) if is_file else text)
    if source and (source.kind in ("live", "web") or (source.kind == "video" and is_url(text))):
        return replace(source, kind="live", name=name)
    if source and source.kind == "video" and is_file:
        return replace(source, name=name)
    raise value.error(
        f'The "url" of "{name}" is not a stream, a webcam or a video file that exists.',
        "Give an rtsp://, rtmp:// or http:// stream, /dev/video0, or a video's path from this "
        "file's folder.",
    )


def _classes(value: Value) -> tuple[WantedClass, ...]:
    """A list of names, or names with their thresholds."""
    wanted = []
    for item in value.items():
        if item.is_mapping:
            for name, one in item.entries().items():
                threshold = Options.score_threshold if one.is_empty else one.number(0.01, 0.99)
                wanted.append(WantedClass(name, threshold, one))
        else:
            names = item.text().split(",")
            wanted += [WantedClass(name.strip(), Options.score_threshold, item) for name in names]
    if not wanted:
        raise value.error("The list of classes is empty.", "Give it like [person, car].")
    return tuple(wanted)


def _region(kind: Kind, name: str, value: Value) -> Region:
    items = value.items()
    pairs = [item.items() for item in items]
    if any(item.is_mapping or (item.is_list and len(item.items()) != 2) for item in items):
        raise value.error(
            f'"{value.key}" is not a list of points.',
            "Give [x1, y1, x2, y2, ...] or [[x1, y1], [x2, y2], ...].",
        )
    text = ",".join(number.text() for pair in pairs for number in pair)
    with value.locating_errors():
        return Region.parse(kind, name, text)


def _ignored(value: Value) -> list[Region]:
    """One area, a list of them, or areas by name."""
    areas = list(value.entries().values()) if value.is_mapping else value.items()

    def is_area(item: Value) -> bool:
        if item.is_text:
            return item.text().count(",") > 1
        return len(parts := item.items()) > 2 or any(part.is_list for part in parts)

    if not value.is_mapping and areas and not is_area(areas[0]):
        areas = [value]
    return [_region("ignored area", "", area) for area in areas]


def _mqtt(value: Value) -> MqttSettings:
    given = _read(value, _MQTT, "host")
    if "password" in given and "username" not in given:
        raise value.error('"mqtt" has a password and no "username".', 'Add "username: ...".')
    if "ca_file" in given and not given.setdefault("tls", True):
        raise value.error('"ca_file" is only for TLS.', 'Remove it, or set "tls: true".')
    return MqttSettings(**{"port": 8883 if given.get("tls") else 1883, **given})


def _webhooks(value: Value) -> tuple[WebhookSettings, ...]:
    hooks: list[WebhookSettings] = []
    for item in value.items():
        given = {"url": _web_url(item)} if item.is_text else _read(item, _WEBHOOK, "url")
        if any(hook.url == given["url"] for hook in hooks):
            raise item.error("Two webhooks have this URL.", 'Keep one, with all the "types".')
        hooks.append(WebhookSettings(**given))
    return tuple(hooks)


def _page(value: Value | None) -> ServerOptions | None:
    given: dict[str, Any] = {"port": PAGE_PORT}
    if value and value.is_text and not value.is_empty:
        if not value.boolean():
            return None
    elif value:
        given |= _read(value, _PAGE)
    with value.locating_errors() if value else nullcontext():
        given["api_key"] = api_key(given.get("api_key"), '"api_key"')
    return ServerOptions(**given)


def _web_url(value: Value) -> str:
    url = escape_login(value.text(is_url=True))
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"\s", url):
        raise value.error("This is not a webhook's URL.", "Give it like https://HOST:PORT/PATH.")
    return url


def _headers(value: Value) -> dict[str, str]:
    headers = {}
    for name, one in value.entries().items():
        headers[name] = one.text()
        if not _HEADER.fullmatch(f"{name}: {headers[name]}"):
            raise one.error(
                "HTTP cannot send this header.", "Use ASCII on one line, with no space at an end."
            )
    return headers


def _types(value: Value) -> tuple[str, ...]:
    if not (types := tuple(item.choice(get_args(EventType)) for item in value.items())):
        raise value.error("The list of types is empty.", "Leave it out to send them all.")
    return types


def _matching(pattern: re.Pattern[str], hint: str) -> Callable[[Value], str]:
    def read(value: Value) -> str:
        if not pattern.fullmatch(text := value.text()):
            raise value.error(f'"{value.key}" is not valid.', hint)
        return text

    return read


def _existing(value: Value) -> Path:
    if not os.path.exists(path := value.path()):
        raise value.error(f'There is no "{path}".', "A relative path starts at this file's folder.")
    return path


def _certificates(value: Value) -> Path:
    try:
        ssl.create_default_context(cafile=(path := _existing(value)))
    except OSError as error:
        problem = f"Cannot read its certificates: {reason(error)}."
        raise value.error(problem, "Give a PEM file.") from None
    return path


def _discovery(value: Value) -> str | None:
    if value.is_off:
        return None
    return "homeassistant" if value.text().lower() in ("true", "yes", "on") else _topic(value)


def _texts(value: Value) -> list[str]:
    return [item.text() for item in value.items()]


def _number(low: float, high: float) -> Callable[[Value], float]:
    return lambda value: value.number(low, high)


_host = _matching(_HOST, 'Give a name or an address alone. The port goes in "port".')
_topic = _matching(_TOPIC, 'Use letters, digits, "_", "." and "-", with "/" between levels.')

_MODEL: _Readers = {
    "model": lambda value: value.path() if os.path.isfile(value.path()) else value.text(),
    **dict.fromkeys(("device", "precision", "decoder", "family", "letterbox"), Value.text),
    "channel_order": Value.text,
    **dict.fromkeys(("imgsz", "mean", "std"), lambda value: ",".join(_texts(value))),
    **dict.fromkeys(("fast", "conserve_cpu", "aggregate_labels", "tile"), Value.boolean),
    "calibrate": _existing,
    "batch": lambda value: value.integer(1, MAX_BATCH),
    "nms_threshold": _number(0, 1),
    "labels": lambda value: _texts(value) if value.is_list else _existing(value),
    "groups": lambda value: {name: _texts(one) for name, one in value.entries().items()},
}
_CAMERA: _Readers = {"fps": _number(0.1, 120), "motion": Value.boolean, "timeout": _number(1, 600)}
_MQTT: _Readers = {
    "host": _host,
    "port": lambda value: value.integer(1, 65535),
    **dict.fromkeys(("username", "password"), Value.text),
    "tls": Value.boolean,
    "ca_file": _certificates,
    "topic": _topic,
    "discovery": _discovery,
}
_WEBHOOK: _Readers = {
    "url": _web_url,
    "headers": _headers,
    "types": _types,
    "timeout": _number(0.1, 600),
}
_STORAGE: _Readers = {
    "folder": Value.path,
    **dict.fromkeys(("event_days", "snapshot_days"), lambda value: value.integer(1, 36_500)),
    **dict.fromkeys(("event_megabytes", "snapshot_megabytes"), _number(1, 1e7)),
}
_PAGE: _Readers = {
    "host": _host,
    "port": lambda value: value.integer(0, 65535),
    "api_key": Value.text,
}
