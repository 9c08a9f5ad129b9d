"""Everything that shapes a run's results, so that a different run is never mixed in."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.models.load import Model
from yolo_rocm.predictor import RunOptions
from yolo_rocm.storage import replacing

FORMAT = 1
"""Of the whole resume state. A setting that a later release adds must be None by default."""
_LONGEST_VALUE = 40
START_OVER = "To start over, run without --resume, or choose another --results."

Settings = dict[str, Any]


def run_settings(model: Model, running: RunOptions, **others: object) -> Settings:
    """The device and the batch size are left out, so that a run can move to another machine."""
    spec = model.spec
    settings = {
        "model": model.digest,
        "family": spec.family,
        "imgsz": spec.size,
        "precision": spec.precision,
        "rewrite": spec.tuned,
        **asdict(spec.normalisation),
        "labels": model.labels.names,
        "groups": model.labels.groups,
        **asdict(running),
        **others,
    }
    as_stored: Settings = json.loads(json.dumps(settings, default=str))
    return as_stored


def check_same(stored: Mapping[str, Any], current: Mapping[str, Any], results: object) -> None:
    changes = [
        _change(name, stored.get(name), current.get(name))
        for name in {**stored, **current}
        if stored.get(name) != current.get(name)
        and (name != "precision" or stored.get(name))  # None until `auto` has settled on an engine.
    ]
    if changes:
        raise OutputError(
            f'Cannot resume "{results}", which was made with other settings: {"; ".join(changes)}.',
            f"Give the same ones. {START_OVER}",
        )


def write_settings(path: Path, settings: Settings) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT, "settings": settings}, indent=1) + "\n")


def read_settings(path: Path) -> Settings | None:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise OutputError(
                f'"{path}" has format {fields["format"]}, and this release reads up to {FORMAT}.',
                "Upgrade yolo-rocm.",
            )
        return dict(fields["settings"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise OutputError(f'Cannot read "{path}": {reason(error)}.', START_OVER) from error


def _change(name: str, before: object, now: object) -> str:
    name = name.replace("_", " ")
    if max(len(str(before)), len(str(now))) > _LONGEST_VALUE:
        return f"not the same {name}"
    return f"{name} was {json.dumps(before)} and is now {json.dumps(now)}"
