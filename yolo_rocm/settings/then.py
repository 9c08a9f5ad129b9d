"""--then: a second model, the classes whose crops it gets, and its own settings."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from yolo_rocm.errors import SettingError

KEYS = (
    "name", "family", "labels", "mean", "std", "channel_order", "imgsz", "letterbox", "precision",
    "score_threshold", "nms_threshold",
)  # fmt: skip
GivenThen = str | os.PathLike[str] | Mapping[str, Any]
"""`[CLASSES=]MODEL`, or a mapping with `model`, and perhaps `classes` and any of `KEYS`."""

_FLAG = re.compile(rf"--({'|'.join(KEYS).replace('_', '-')})\b( (?=[0-9]|rgb|bgr|fp[0-9]))?")


@dataclass(frozen=True)
class Then:
    model: str
    classes: tuple[str | int, ...] = ()
    """With none, it gets every detection."""
    own: tuple[tuple[str, Any], ...] = ()
    """Its settings, as they were given."""

    @property
    def name(self) -> str:
        """The key of its attribute."""
        return str(dict(self.own).get("name") or PurePath(self.model).stem)

    def with_own_flags(self, text: str) -> str:
        """Turns the first model's flags in a message into this one's."""

        def own(flag: re.Match[str]) -> str:
            return f"--then-set {self.name}.{flag[1]}{'=' * bool(flag[2])}"

        return _FLAG.sub(own, text)


def parse_then(
    given: GivenThen | Iterable[GivenThen], sets: Iterable[str] = ()
) -> tuple[Then, ...]:
    """`sets` are the values of --then-set."""
    items = [given] if isinstance(given, str | os.PathLike | Mapping) else given
    steps = [item if isinstance(item, Then) else _one(item) for item in items]
    for text in sets:
        target, equals, value = text.partition("=")
        name, _, key = target.strip().rpartition(".")
        if not (equals and value):
            hint = "Give it like species.mean=0.5."
            raise SettingError(f'--then-set "{text}" is not NAME.KEY=VALUE.', hint)
        chosen = [number for number, step in enumerate(steps) if name in ("", step.name)]
        if not chosen or len({steps[number].model for number in chosen}) > 1:
            names = ", ".join(step.name for step in steps)
            hint = f"Start it with one of: {names}." if steps else "Add --then."
            raise SettingError(f'--then-set "{text}" does not name one --then model.', hint)
        for number in chosen:
            steps[number] = replace(steps[number], own=(*steps[number].own, (_key(key), value)))
    models: dict[str, str] = {}
    for step in steps:
        if models.setdefault(step.name, step.model) != step.model:
            raise SettingError(f'Two --then models are called "{step.name}".', "Rename one file.")
    return tuple(steps)


def _one(given: GivenThen) -> Then:
    if isinstance(given, Mapping):
        own = dict(given)
        model, classes = own.pop("model", ""), own.pop("classes", None) or ()
        classes = (classes,) if isinstance(classes, str | int) else tuple(classes)
        step = Then(os.fspath(model), classes, tuple((_key(key), own[key]) for key in own))
    elif "=" in (text := os.fspath(given)) and not os.path.isfile(text):
        classes, _, model = text.partition("=")
        step = Then(model.strip(), (classes,) if classes.strip() else ())
    else:
        step = Then(text)
    if not step.model:
        raise SettingError("--then names no model.", "Give it like animal=species.onnx.")
    return step


def _key(text: str) -> str:
    if (key := text.replace("-", "_")) not in KEYS:
        known = ", ".join(KEYS).replace("_", "-")
        raise SettingError(f'A --then model has no setting "{text}".', f"Use {known}.")
    return key
