"""What `watch`'s YAML file may hold. Each field's docstring goes into the JSON Schema."""

import os
import re
import ssl
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationInfo,
    model_validator,
)
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from yolo_rocm.errors import SettingError, reason
from yolo_rocm.inputs.credentials import escape_login, redact
from yolo_rocm.settings.model import CHANNEL_ORDERS, LETTERBOXES, MAX_BATCH, PRECISIONS
from yolo_rocm.settings.reading import DECODERS, ReadingSettings
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.types import is_url
from yolo_rocm.vision.analytics import EventType
from yolo_rocm.watch.document import unknown_key

_NAME = re.compile(r"\w([\w .-]{0,48}\w)?")
_HEADER = re.compile(r"[\w-]+: [!-~]([ -~]*[!-~])?", re.ASCII)
_ON, _OFF = ("true", "yes", "on"), ("false", "no", "off")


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


def _between(low: float, high: float) -> GetPydanticSchema:
    def schema(kind: type, handler: Callable[[type], Any]) -> Any:
        hint = f"Give a {'whole ' * (kind is int)}number from {low:,.10g} to {high:,.10g}."
        bounded = handler(kind) | {"ge": low, "le": high}
        return core_schema.custom_error_schema(bounded, "range", custom_error_message=hint)

    return GetPydanticSchema(schema)


def _matching(pattern: str, what: str, hint: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise SettingError(f"This is not {what}.", hint)
        return text

    return AfterValidator(check)


def _loose(convert: Callable[..., Any], forms: Any) -> BeforeValidator:
    """`forms` is the type of all that `convert` takes, for the JSON Schema."""
    return BeforeValidator(convert, json_schema_input_type=forms)


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given] if given else []


def _is(given: Any, words: tuple[str, ...]) -> bool:
    return isinstance(given, str) and given.lower() in words


def _path(text: str, info: ValidationInfo) -> str:
    """A relative one starts at the file's folder."""
    return str((info.context or Path()) / os.path.expanduser(text))  # noqa: PTH111


def _folder(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, str) and not given.strip():
        raise SettingError('"folder" has no value.', "Give one, or leave it out.")
    return _path(given, info) if isinstance(given, str) else given


def _path_if_file(text: str, info: ValidationInfo) -> str:
    return path if not is_url(text) and os.path.isfile(path := _path(text, info)) else text


def _existing(text: Any, info: ValidationInfo) -> Any:
    if isinstance(text, str) and not os.path.exists(text := _path(text, info)):
        raise SettingError(
            f'There is no "{text}".', "A relative path starts at this file's folder."
        )
    return text


def _certificates(path: str) -> str:
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        problem = f"Cannot read its certificates: {reason(error)}."
        raise SettingError(problem, "Give a PEM file.") from None
    return path


def _web_url(text: str) -> str:
    url = escape_login(text)
    with suppress(ValueError):
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_web and not re.search(r"\s", url):
            return url
    raise SettingError("This is not a webhook's URL.", "Give it like https://HOST:PORT/PATH.")


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not _HEADER.fullmatch(f"{name}: {value}"):
            hint = "Use ASCII on one line, with no space at an end."
            raise SettingError("HTTP cannot send this header.", hint, setting=name)
    return headers


def _types(given: Any) -> list[Any]:
    if not given:
        raise SettingError("The list of types is empty.", "Leave it out to send them all.")
    return _listed(given)


def _classes(given: Any) -> list[dict[str, Any]]:
    """Each item as names with their thresholds."""
    if not given:
        raise SettingError("The list of classes is empty.", "Give it like [person, car].")
    return [{item: None} if isinstance(item, str) else item for item in _listed(given)]


def _second_models(given: Any, info: ValidationInfo) -> list[Any]:
    """With their files' paths taken from this file's folder."""

    def placed(item: Any) -> Any:
        if isinstance(item, dict):
            files = (key for key in ("model", "labels") if isinstance(item.get(key), str))
            return item | {key: _path_if_file(item[key], info) for key in files}
        if not isinstance(item, str) or os.path.isfile(_path(item, info)) or "=" not in item:
            return _path_if_file(item, info) if isinstance(item, str) else item
        classes, _, model = item.partition("=")
        return {"classes": classes, "model": _path_if_file(model.strip(), info)}

    return list(map(placed, _listed(given)))


def _numbers(given: Any) -> Any:
    """As the text that a flag takes."""
    items = _listed(given)
    pairs = [item if isinstance(item, list) and len(item) == 2 else [item] for item in items]
    if not all(number and isinstance(number, str) for pair in pairs for number in pair):
        hint = "Give [x1, y1, x2, y2, ...] or [[x1, y1], [x2, y2], ...]."
        raise SettingError("This is not a list of points or numbers.", hint)
    return ",".join(number for pair in pairs for number in pair)


def areas(given: Any) -> Any:
    """One area, a list of them, or areas by name."""
    if isinstance(given, dict) or not (items := _listed(given)):
        return given or {}
    first = items[0]
    has_pairs = isinstance(first, list) and any(isinstance(part, list) for part in first)
    is_area = first.count(",") > 1 if isinstance(first, str) else len(first) > 2 or has_pairs
    return dict(enumerate(items if is_area else [items]))


Text = Annotated[str, Field(pattern=r"\S")]
Name = Annotated[str, AfterValidator(check_name)]
_MAY_BE_EMPTY = BeforeValidator(lambda given: given or {})
_NumberForms = str | list[float] | list[tuple[float, float]]
Numbers = Annotated[Text, _loose(_numbers, _NumberForms)]
Texts = Annotated[list[Text], _loose(_listed, str | list[str])]
Existing = Annotated[Text, AfterValidator(_existing)]
Threshold = Annotated[
    Annotated[float, _between(0.01, 0.99)] | None, BeforeValidator(lambda given: given or None)
]
Host = Annotated[
    Text,
    _matching(
        r"[\w.-]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*",
        "a host",
        'Give a name or an address alone. The port goes in "port".',
    ),
]
Topic = Annotated[
    Text,
    _matching(
        r"[\w.-]+(/[\w.-]+)*",
        "a topic",
        'Use letters, digits, "_", "." and "-", with "/" between levels.',
    ),
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key in ("threshold", "score_threshold"):  # "nms_threshold" would be suggested.
                hint = 'Give it like "classes: {person: 0.4}".'
                raise SettingError(
                    "The threshold is set for each camera and class.", hint, setting=key
                )
            if key not in cls.model_fields:
                raise unknown_key(key, cls.model_fields)
        return given or {}


class CameraSection(_Section):
    url: Annotated[Text, AfterValidator(_path_if_file)] = Field(repr=False)
    """An RTSP, RTMP or HTTP stream, /dev/video0, or a video file."""
    classes: Annotated[
        list[dict[Text, Threshold]],
        _loose(_classes, str | dict[str, float | None] | list[str | dict[str, float | None]]),
    ] = Field(default_factory=lambda: _classes("person"))
    """Names, or names with the score that starts a track. The default is person."""
    lines: Annotated[dict[Name, Numbers], _MAY_BE_EMPTY] = {}
    """Two points by name, in pixels or fractions."""
    zones: Annotated[dict[Name, Numbers], _MAY_BE_EMPTY] = {}
    """A polygon or a rectangle's two corners by name, in pixels or fractions."""
    ignore: Annotated[
        dict[Any, Numbers],
        _loose(areas, _NumberForms | list[_NumberForms] | dict[str, _NumberForms]),
    ] = {}
    """Areas in which nothing counts."""
    fps: Annotated[float, _between(0.1, 120)] = 5
    """The most frames a second to look at."""
    motion: bool = False
    """Skips decoding and the network while nothing moves."""
    then: Annotated[
        list[Text | dict[Text, Text | list[Text]]],
        _loose(_second_models, str | dict[str, Any] | list[str | dict[str, Any]]),
    ] = []
    """Second models: each is CLASSES=MODEL, or has a model, classes and settings of its own."""
    timeout: Annotated[float, _between(1, 600)] = ReadingSettings.timeout
    """Seconds of silence before it reconnects."""


class MqttSettings(_Section):
    host: Host
    username: Text | None = Field(default=None, repr=False)
    password: Text | None = Field(default=None, repr=False)
    ca_file: Annotated[Existing, AfterValidator(_certificates)] | None = None
    tls: bool = Field(default_factory=lambda fields: bool(fields.get("ca_file")))
    port: Annotated[int, _between(1, 65535)] = Field(
        default_factory=lambda fields: 8883 if fields.get("tls") else 1883
    )
    """1883, or 8883 with TLS."""
    topic: Topic = "yolo-rocm"
    discovery: Annotated[
        Topic | None,
        BeforeValidator(lambda v: "homeassistant" if _is(v, _ON) else None if _is(v, _OFF) else v),
    ] = "homeassistant"
    """Home Assistant's prefix, or false."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.password and not self.username:
            raise SettingError('"mqtt" has a password and no "username".', 'Add "username: ...".')
        if self.ca_file and not self.tls:
            raise SettingError('"ca_file" is only for TLS.', 'Remove it, or set "tls: true".')
        return self


class WebhookSettings(_Section):
    url: Annotated[Text, AfterValidator(_web_url)] = Field(repr=False)
    headers: Annotated[dict[str, Text], _MAY_BE_EMPTY, AfterValidator(_headers)] = Field(
        {}, repr=False
    )
    types: Annotated[list[EventType], _loose(_types, EventType | list[EventType])] | None = None
    """The types of event that it gets. The default is all."""
    timeout: Annotated[float, _between(0.1, 600)] = 10


class StorageSettings(_Section):
    folder: Annotated[Path, _loose(_folder, str)] = Field(default_factory=Path)
    """For watch.yaml, the default is watch-data beside it."""
    event_days: Annotated[int, _between(1, 36_500)] = 30
    event_megabytes: Annotated[float, _between(1, 1e7)] = 500
    snapshot_days: Annotated[int, _between(1, 36_500)] = 7
    snapshot_megabytes: Annotated[float, _between(1, 1e7)] = 1000


class PageSection(_Section):
    host: Host = ServerSettings.host
    port: Annotated[int, _between(0, 65535)] = 32169
    api_key: Text | None = Field(default=None, repr=False)
    """The default is YOLO_ROCM_API_KEY, or else a key that watch makes."""


def _switched(given: Any) -> Any:
    return None if _is(given, _OFF) else {} if _is(given, _ON) else given


def _webhooks(given: Any) -> list[Any]:
    return [{"url": item} if isinstance(item, str) else item for item in _listed(given)]


def _labels(given: Any, info: ValidationInfo) -> Any:
    names = _listed(given)
    if not names or not all(isinstance(one, str) and one.strip() for one in names):
        raise SettingError('"labels" is not a file or a list of names.', "Give one of those.")
    return _existing(given, info)


class ModelSection(_Section):
    """Each key is the option of `detect` with the same name."""

    model: Annotated[Text, AfterValidator(_path_if_file)] | None = None
    device: Text | None = None
    precision: Text | None = Field(default=None, examples=[*PRECISIONS])
    calibrate: Existing | None = None
    decoder: Text | None = Field(default=None, examples=[*DECODERS])
    family: Text | None = None
    letterbox: Text | None = Field(default=None, examples=[*LETTERBOXES])
    channel_order: Text | None = Field(default=None, examples=[*CHANNEL_ORDERS])
    imgsz: Numbers | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    batch: Annotated[int, _between(1, MAX_BATCH)] | None = None
    nms_threshold: Annotated[float, _between(0, 1)] | None = None
    fast: bool = False
    full_decode: bool = False
    tile: bool = False
    conserve_cpu: bool = False
    aggregate_labels: bool = False
    labels: Annotated[str | list[str], BeforeValidator(_labels)] | None = None
    groups: Annotated[dict[str, Texts], _MAY_BE_EMPTY] | None = None


class ConfigFile(ModelSection):
    """The file of `yolo-rocm watch`."""

    cameras: Annotated[dict[Name, CameraSection], _MAY_BE_EMPTY]
    mqtt: Annotated[MqttSettings | None, _loose(_switched, MqttSettings | bool)] = None
    webhooks: Annotated[
        list[WebhookSettings],
        _loose(_webhooks, str | WebhookSettings | list[str | WebhookSettings]),
    ] = []
    storage: StorageSettings = StorageSettings()
    page: Annotated[PageSection | None, _loose(_switched, PageSection | bool)] = PageSection()


class _AsTyped(GenerateJsonSchema):
    """An editor gives `007` or `true` a type, where we take text. A variable may be anywhere."""

    def str_schema(self, schema: core_schema.StringSchema) -> dict[str, Any]:
        return {"type": ["string", "number", "boolean"]}

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        own = super().generate_inner(schema)
        if schema["type"] not in ("int", "float", "bool"):
            return own
        words = f"|^({'|'.join(_ON + _OFF)})$" * (schema["type"] == "bool")
        return {"anyOf": [own, {"type": "string", "pattern": r"\$\{" + words}]}


def json_schema() -> dict[str, Any]:
    return {
        "$schema": _AsTyped.schema_dialect,
        **ConfigFile.model_json_schema(schema_generator=_AsTyped),
    }
