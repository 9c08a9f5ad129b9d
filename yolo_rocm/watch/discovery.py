"""MQTT topics, a camera's state, and the entities that Home Assistant makes of it."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from yolo_rocm import __version__
from yolo_rocm.watch.status import CameraStatus

STATE_FORMAT = 1
MAX_LABELS_WITH_ENTITIES = 4
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,48}(?<!-[0-9a-f]{8})")
_WHOLE_PICTURE = ""

Config = dict[str, Any]


def slug(name: str) -> str:
    """One topic level or id. A name that has to change gains a hash, to stay distinct."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return f"{'_'.join(re.findall('[A-Za-z0-9]+', letters))[:39] or 'camera'}-{_hash(name)[:8]}"


@dataclass(frozen=True)
class Topics:
    base: str
    discovery: str | None

    @property
    def availability(self) -> str:
        return f"{self.base}/availability"

    def of(self, camera: str, leaf: str) -> str:
        return f"{self.base}/{slug(camera)}/{leaf}"

    def device_id(self, camera: str) -> str:
        return f"{self._node}_{slug(camera)}"

    def config(self, camera: str | None) -> str:
        """A camera's discovery topic. For None, a filter that matches all of this service's."""
        level = "+" if camera is None else slug(camera)
        return f"{self.discovery}/device/{self._node}/{level}/config"

    @property
    def _node(self) -> str:
        return f"yolo-rocm_{_hash(self.base)[:8]}"


def state(camera: CameraStatus) -> dict[str, Any]:
    today: dict[str, dict[str, dict[str, int]]] = {}
    for (place, label, way), count in camera.totals.items():
        today.setdefault(place, {}).setdefault(way, {})[label] = count
    occupancy = {zone: dict(counts) for zone, counts in camera.occupancy.items()}
    return {"occupancy": occupancy, "today": today, "format": STATE_FORMAT}


def device_config(topics: Topics, camera: CameraStatus) -> Config:
    device = topics.device_id(camera.name)
    snapshot = {
        "platform": "image",
        "name": "Snapshot",
        "image_topic": topics.of(camera.name, "snapshot"),
        "content_type": "image/jpeg",
    }
    components = {"snapshot": snapshot, **dict(_sensors(camera, topics.of(camera.name, "state")))}
    return {
        "device": {"identifiers": [device], "name": camera.name, "model": "yolo-rocm camera"},
        "origin": {"name": "yolo-rocm", "sw_version": __version__},
        "availability": [
            {"topic": topics.availability},
            {"topic": topics.of(camera.name, "availability")},
        ],
        "availability_mode": "all",
        "components": {
            key: fields | {"unique_id": f"{device}_{key}"} for key, fields in components.items()
        },
    }


def with_removals(config: Config, earlier: bytes | bytearray) -> Config | None:
    """`config` with a stub for each component that only `earlier` has. None if there is none.

    Home Assistant deletes a component that has only its platform, not one that is left out.
    """
    try:
        gone = {
            key: {"platform": fields["platform"]}
            for key, fields in json.loads(earlier)["components"].items()
            if key not in config["components"]
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return config | {"components": config["components"] | gone} if gone else None


def _sensors(camera: CameraStatus, topic: str) -> Iterator[tuple[str, Config]]:
    zones = [region.name for region in camera.regions if region.kind == "zone"]
    lines = [region.name for region in camera.regions if region.kind == "line"]
    labels = camera.labels if 1 < len(camera.labels) <= MAX_LABELS_WITH_ENTITIES else ()
    counters = [
        *((zone, "now") for zone in (_WHOLE_PICTURE, *zones)),
        (_WHOLE_PICTURE, "appear"),
        *((zone, "enter") for zone in zones),
        *((line, way) for line in lines for way in ("in", "out")),
    ]
    words = {"now": "now", "appear": "seen today", "enter": "entered today"}
    for place, way in counters:
        if way == "now":
            counts = f"value_json.occupancy.get({_literal(place)}, {{}})"
            occupied = {
                "platform": "binary_sensor",
                "state_topic": topic,
                "name": _title(place, "occupancy"),
                "device_class": "occupancy",
                "value_template": f"{{{{ 'ON' if {counts}.values() | sum else 'OFF' }}}}",
            }
            yield _hash(place, "occupied"), occupied
        else:
            counts = f"value_json.today.get({_literal(place)}, {{}}).get('{way}', {{}})"
        word = words.get(way, f"{way} today")
        sensor = {
            "platform": "sensor",
            "state_topic": topic,
            "state_class": "measurement" if way == "now" else "total_increasing",
        }
        every_label = {
            "name": _title(place, "objects", word),
            "value_template": f"{{{{ {counts}.values() | sum }}}}",
            "json_attributes_topic": topic,
            "json_attributes_template": f"{{{{ {{'labels': {counts} }} | tojson }}}}",
        }
        yield _hash(place, way), sensor | every_label
        for label in labels:
            template = f"{{{{ {counts}.get({_literal(label)}, 0) }}}}"
            one_label = {"name": _title(place, label, word), "value_template": template}
            yield _hash(place, way, label), sensor | one_label


def _title(*words: str) -> str:
    text = " ".join(word for word in words if word)
    return text[0].upper() + text[1:]


def _literal(text: str) -> str:
    """A Jinja string. Jinja does not join JSON's surrogate pairs, so letters stay unescaped."""
    return json.dumps(text, ensure_ascii=False)


def _hash(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
