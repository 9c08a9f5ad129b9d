"""What `detect` does with its results: the stages that they pass, and where they go."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from yolo_rocm.errors import SettingError
from yolo_rocm.settings.regions import Region

FORMATS = ("text", "jsonl", "csv", "coco", "yolo", "parquet")
LINKS = ("symbolic", "hard")
MAX_LINE_WIDTH = 100
STDOUT = Path("-")


@dataclass(frozen=True)
class Shard:
    """One task's part of the inputs, in a job array."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
        if not match or int(match[1]) >= int(match[2]):
            raise SettingError(
                f'--shard "{text}" is not I/N with I from 0 to N - 1.',
                "For eight tasks, give 0/8 to 7/8.",
            )
        return cls(int(match[1]), int(match[2]))

    def holds(self, name: str) -> bool:
        """Depends on the name alone. Running jobs rely on this hash, so it must never change.

        The suffix is left out, because a.jpg and a.png compete for one label file.
        """
        stem = os.path.splitext(os.path.normpath(name))[0]  # noqa: PTH122
        digest = hashlib.blake2b(stem.encode(errors="backslashreplace"), digest_size=8).digest()
        return int.from_bytes(digest, "big") % self.count == self.index

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass(frozen=True)
class Style:
    """How detections are drawn."""

    labels: bool = True
    scores: bool = True
    line_width: int | None = None

    def __post_init__(self) -> None:
        if self.line_width is not None and self.line_width not in range(1, MAX_LINE_WIDTH + 1):
            raise SettingError(
                f"The line width is {self.line_width}.", f"Give 1 to {MAX_LINE_WIDTH} pixels."
            )


@dataclass(frozen=True)
class StageSettings:
    motion: bool = False
    regions: tuple[Region, ...] = ()
    """--line, --zone and --ignore."""
    track: bool = False
    blur_classes: Sequence[str | int] | None = None
    solid: bool = False
    track_images: bool = False
    """--objects and --clips track only in video, unless another flag asks for more."""
    blur_area: tuple[Region, ...] = ()

    @property
    def blur(self) -> bool:
        """Whether anything is hidden."""
        return bool(self.blur_classes or self.blur_area)

    @property
    def blur_flag(self) -> str:
        """The flag that asked for hiding, for an error to name."""
        return "--blur-area" if self.blur_classes is None else "--blur"

    @property
    def blur_corners(self) -> list[tuple[tuple[float, float], ...]]:
        return sorted({area.points for area in self.blur_area})

    @property
    def counted(self) -> list[Region]:
        return [region for region in self.regions if region.is_counted]


@dataclass(frozen=True)
class OutputSettings:
    """The flags of the same names, as `plan_outputs` resolves them."""

    stages: StageSettings = StageSettings()
    format: str | None = "text"
    """None if no results are written, as with --dataset alone."""
    results: Path | None = None
    resume: bool = False
    overwrite: bool = False
    shard: Shard | None = None
    output: Path | None = None
    output_is_folder: bool = False
    crops: Path | None = None
    keep_audio: bool = False
    boxes: bool = True
    style: Style = Style()
    only_matches: bool = False
    print0: bool = False
    sort: Path | None = None
    link: str | None = None
    dataset: Path | None = None
    dataset_format: str | None = None
    events: Path | None = None
    counts: Path | None = None
    interval: float | None = None
    objects: Path | None = None
    clips: Path | None = None
    start_time: datetime | None = None
    lists_photos: bool = True
    """In --objects. With --track or a line, images are frames."""
    has_camera: bool = False
    """Tables are then appended to."""

    @property
    def tables(self) -> dict[str, Path]:
        """By their flags' names."""
        paths = {"events": self.events, "counts": self.counts, "objects": self.objects}
        return {name: path for name, path in paths.items() if path}

    @property
    def has_answers(self) -> bool:
        return bool(self.tables or self.clips or self.stages.counted)

    @property
    def is_only_dataset(self) -> bool:
        """What the data set holds then need not be read. Other outputs need every input."""
        return not (self.format or self.output or self.crops or self.sort or self.print0)

    @property
    def picture_folders(self) -> list[Path]:
        drawings = self.output if self.output_is_folder else None
        return list(filter(None, (self.crops, self.clips, drawings)))
