"""Turns `watch`'s YAML file, which docs/watch.md describes, into what the service runs with."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from yolo_rocm.detector import Detector
from yolo_rocm.errors import DeviceError, SettingError, YoloRocmError
from yolo_rocm.inputs.credentials import split_login
from yolo_rocm.inputs.sources import single_source
from yolo_rocm.settings.classes import select_classes
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.regions import Kind, Region
from yolo_rocm.settings.server import ServerSettings, api_key
from yolo_rocm.settings.then import Then, parse_then
from yolo_rocm.stages.chain import Chain
from yolo_rocm.types import Labels, Source, is_url
from yolo_rocm.watch.document import Place, parse_document, read_bytes, text_of
from yolo_rocm.watch.schema import (
    CameraSection,
    ConfigFile,
    ModelSection,
    MqttSettings,
    StorageSettings,
    WebhookSettings,
)

REGION_KEYS: dict[str, Kind] = {"lines": "line", "zones": "zone", "ignore": "ignored area"}
_PAGE_MEGABYTES = 0.02
"""The most that the page takes in a request, which holds one region."""


class WantedClass(NamedTuple):
    name: str
    threshold: float
    place: Place


@dataclass(frozen=True)
class CameraConfig:
    source: Source
    """Named after the camera, so that no message holds its URL."""
    classes: tuple[WantedClass, ...]
    regions: tuple[Region, ...]
    fps: float
    motion: bool
    timeout: float
    then: tuple[Then, ...] = ()
    then_place: Place | None = None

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

    def chain(self, detector: Detector) -> Chain | None:
        """Loads its second models, which cameras share."""
        if not (self.then and self.then_place):
            return None
        labels = detector.model.labels
        watched = list(self.thresholds(labels))
        with self.then_place.locating_errors():
            chain = Chain(labels, [detector.second(one) for one in self.then], None)
            for model, takes, _ in chain.steps:
                if not (takes[watched].any() or takes[len(labels.names) :].any()):
                    raise SettingError(
                        f'"{model.then.name}" is for classes that "{self.name}" does not watch.',
                        'Add them to its "classes".',
                    )
        return chain


@dataclass(frozen=True)
class Config:
    settings: DetectorSettings
    cameras: tuple[CameraConfig, ...]
    storage: StorageSettings
    mqtt: MqttSettings | None
    webhooks: list[WebhookSettings]
    page: ServerSettings | None
    document: Place
    data: bytes = field(repr=False)
    """The file as it was read."""

    def locating_model_errors(self) -> AbstractContextManager[None]:
        return _locating_model_errors(self.document)


def read_config(path: Path) -> Config:
    data = read_bytes(path)
    document = parse_document(path, text_of(path, data))
    file = document.validated(ConfigFile)
    cameras = [_camera(one, document.at("cameras", name)) for name, one in file.cameras.items()]
    if not cameras:
        hint = 'Add one, as "NAME:" and its "url:".'
        raise document.at("cameras").error("There are no cameras.", hint)
    for number, hook in enumerate(file.webhooks):
        if any(hook.url == earlier.url for earlier in file.webhooks[:number]):
            hint = 'Keep one, with all the "types".'
            raise document.at("webhooks", number).error("Two webhooks have this URL.", hint)
    given = {key: os.environ.get(f"YOLO_ROCM_{key.upper()}") for key in ("model", "device")}
    given = {key: text for key, text in given.items() if text}
    given |= file.model_dump(include=set(ModelSection.model_fields), exclude_none=True)
    lowest = min(one.threshold for camera in cameras for one in camera.classes)
    with _locating_model_errors(document):
        settings = DetectorSettings.parse(score_threshold=lowest, **given)
    page = None
    if file.page:
        with document.at("page").locating_errors():
            key = api_key(file.page.api_key, '"api_key"')
            page = ServerSettings(file.page.host, file.page.port, key, max_body=_PAGE_MEGABYTES)
    usual = os.environ.get("STATE_DIRECTORY") or str(path.with_name(f"{path.stem}-data"))
    storage = file.storage
    if "folder" not in storage.model_fields_set:
        storage = storage.model_copy(update={"folder": Path(usual)})
    return Config(settings, tuple(cameras), storage, file.mqtt, file.webhooks, page, document, data)


def regions_by_key(camera: Place) -> dict[tuple[str, str | int], Region]:
    """A camera's regions, by their key and their name or number under it."""
    section, regions = camera.validated(CameraSection), {}
    for key, kind in REGION_KEYS.items():
        for name, points in getattr(section, key).items():
            with camera.at(key, name).locating_errors():
                if key == "zones" and name in section.lines:
                    raise SettingError(f'"{name}" names both a line and a zone.', "Rename one.")
                regions[key, name] = Region.parse(kind, "" if key == "ignore" else name, points)
    return regions


@contextmanager
def _locating_model_errors(document: Place) -> Iterator[None]:
    """Adds the line of the setting that caused an error, unless a variable or a default did."""
    try:
        yield
    except YoloRocmError as error:
        key = error.setting or ("device" if isinstance(error, DeviceError) else "model")
        if key not in document.children:
            raise
        raise document.at(key).error(error.message, error.hint, type(error)) from None


def _camera(section: CameraSection, place: Place) -> CameraConfig:
    classes = [
        WantedClass(name, score or DetectionSettings.score_threshold, place.at("classes", n, name))
        for n, item in enumerate(section.classes)
        for name, score in item.items()
    ]
    regions = tuple(regions_by_key(place).values())
    with place.at("url").locating_errors():
        source = _source(place.key, section.url)
    with (then_place := place.at("then")).locating_errors():
        then = parse_then(section.then)
    pace = section.fps, section.motion, section.timeout
    return CameraConfig(source, tuple(classes), regions, *pace, then, then_place)


def _source(name: str, text: str) -> Source:
    if is_url(text) and re.search(r"\s", split_login(text).address):
        raise SettingError(
            f'The "url" of "{name}" holds a space or a line break.',
            "Check the next line's colon and indentation. Write a space as %20.",
        )
    source = single_source(text)
    if source and (source.kind in ("live", "web") or (source.kind == "video" and is_url(text))):
        return replace(source, kind="live", name=name)
    if source and source.kind == "video" and os.path.isfile(text):
        return replace(source, name=name)
    raise SettingError(
        f'The "url" of "{name}" is not a stream, a webcam or a video file that exists.',
        "Give an rtsp://, rtmp:// or http:// stream, /dev/video0, or a video's path from this "
        "file's folder.",
    )
