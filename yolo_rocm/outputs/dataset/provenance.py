"""provenance.json, to which people may add fields of their own."""

import json
from pathlib import Path
from typing import Any

from yolo_rocm.errors import OutputError, reason
from yolo_rocm.outputs.dataset.staging import staging
from yolo_rocm.outputs.dataset.state import FORMAT
from yolo_rocm.system.text import read_limited

MAX_MEGABYTES = 16


def read_provenance(path: Path, labellers: list[Any]) -> dict[str, Any]:
    """All its fields. If there is no file, those of a new one that names `labellers`."""
    if not path.exists():
        return {"format": FORMAT, "labels": "model-labelled", "labelled_by": list(labellers)}
    try:
        fields = json.loads(read_limited(path, MAX_MEGABYTES))
        if not isinstance(fields, dict) or not isinstance(fields.get("labelled_by", []), list):
            raise ValueError('it is not an object with a list as "labelled_by"')
    except (OSError, ValueError) as error:
        raise OutputError(
            f'Cannot add this model to "{path}": {reason(error)}.',
            "Correct it, or move it away for a new one.",
        ) from error
    return fields


def add_labeller(path: Path, labeller: dict[str, object], earlier: list[Any]) -> None:
    """The file is left as it is if `labeller` has added to the data set before."""
    if labeller in earlier and path.exists():
        return
    fields = read_provenance(path, earlier)
    if labeller not in fields.setdefault("labelled_by", []):
        fields["labelled_by"].append(labeller)
    with staging(path.parent, path) as new:
        new.write_text(f"{json.dumps(fields, indent=1)}\n")
