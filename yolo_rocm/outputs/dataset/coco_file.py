"""One split's COCO file in memory. All that is not changed is kept as people left it."""

import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from yolo_rocm.system.text import printable, read_limited

MAX_MEGABYTES = 2000

_Entry = dict[str, Any]


class CocoFile:
    """Images are known by their file's name, and a label's "category_id" is its class's name."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_changed = path, False
        self._document = document = json.loads(read_limited(path, MAX_MEGABYTES))
        self._name_of = {one["id"]: one["name"].strip() for one in document["categories"]}
        self.id_of = {name: number for number, name in self._name_of.items()}
        self._images = {one["id"]: one for one in document["images"]}
        self._image_ids = {one["file_name"]: one["id"] for one in document["images"]}
        self._entries = entries_by_image(document)
        self._new_image_ids, self._new_entry_ids = (
            count(max((int(one["id"]) for one in document[key]), default=0) + 1)
            for key in ("images", "annotations")
        )

    def __contains__(self, name: str) -> bool:
        return name in self._image_ids

    def labels(self, name: str) -> list[_Entry]:
        entries = self._entries[self._image_id(name)]
        return [one | {"category_id": self._name_of[one["category_id"]]} for one in entries]

    def set_labels(self, name: str, labels: Iterable[_Entry]) -> None:
        image = self._image_id(name)
        self._entries[image] = [
            {"id": next(self._new_entry_ids)}
            | label
            | {"image_id": image, "category_id": self._class_id(label["category_id"])}
            for label in labels
        ]
        self.is_changed = True

    def remove(self, name: str) -> _Entry:
        """Returns the image and its labels, as `add` takes them."""
        labels = [{key: one[key] for key in one if key != "id"} for one in self.labels(name)]
        image = self._image_ids.pop(name)
        del self._entries[image]
        self.is_changed = True
        return {"image": self._images.pop(image), "labels": labels}

    def add(self, image: _Entry, labels: list[_Entry]) -> None:
        number = self._image_ids[image["file_name"]] = next(self._new_image_ids)
        self._images[number] = image | {"id": number}
        self.set_labels(image["file_name"], labels)

    def to_json(self) -> str:
        entries = [entry for entries in self._entries.values() for entry in entries]
        lists = {"images": list(self._images.values()), "annotations": entries}
        return json.dumps(self._document | lists) + "\n"

    def _image_id(self, name: str) -> Any:
        if name not in self:
            raise ValueError(f'{self.path.name} does not list "{name}"')
        return self._image_ids[name]

    def _class_id(self, label: str) -> Any:
        if label.strip() not in self.id_of:
            raise ValueError(f'{self.path.name} lacks the category "{printable(label)}"')
        return self.id_of[label.strip()]


def entries_by_image(document: _Entry) -> defaultdict[Any, list[_Entry]]:
    entries = defaultdict(list)
    for entry in document["annotations"]:
        entries[entry["image_id"]].append(entry)
    return entries
