"""Adds results to a data set. Each sample is added once, so corrections and deletions last."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from sqlite3 import Row

import numpy as np

from yolo_rocm.errors import InputError, OutputError, reason
from yolo_rocm.models.model import Model
from yolo_rocm.outputs.dataset.formats import (
    HOW_TO_CORRECT,
    Schema,
    coco_annotations,
    data_yaml,
    ensure_data_yaml,
    write_coco,
    yolo_labels,
)
from yolo_rocm.outputs.dataset.label_studio import write_project
from yolo_rocm.outputs.dataset.labels import BAD_DATA, CocoLabels
from yolo_rocm.outputs.dataset.metadata import without_metadata
from yolo_rocm.outputs.dataset.provenance import add_labeller, read_provenance
from yolo_rocm.outputs.dataset.review import write_review
from yolo_rocm.outputs.dataset.samples import Thumbnail, picture_file
from yolo_rocm.outputs.dataset.staging import STAGED
from yolo_rocm.outputs.dataset.state import SAMPLES, SPLITS, State, rebalance, split_of
from yolo_rocm.outputs.ledger import name_key
from yolo_rocm.outputs.paths import ABSOLUTE_FOLDER, OutputPaths
from yolo_rocm.outputs.plan import DATASET_STATE, NOT_A_FILE
from yolo_rocm.outputs.run_settings import run_settings
from yolo_rocm.settings.classes import select_classes, split_names
from yolo_rocm.settings.detection import DetectionSettings
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.stages.near_miss import NearMiss, near_miss
from yolo_rocm.system.files import sha256, write_file, writing
from yolo_rocm.system.text import printable
from yolo_rocm.types import Detections, Result, Source

log = logging.getLogger(__name__)

_LONGEST_STEM = 40
_UNRECORDED = ("model", "labels", "groups", "classes", "precision", "rewrite", "quantise", "sort")


@contextmanager
def open_dataset(
    outputs: OutputSettings, settings: DetectorSettings, model: Model, paths: OutputPaths
) -> Iterator["DatasetWriter"]:
    """The data set is completed only if the block ends well. Otherwise the next run does it."""
    assert outputs.dataset is not None
    path = outputs.dataset / DATASET_STATE
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with closing(State(path)) as state:
        writer = DatasetWriter(outputs.dataset, state, outputs, settings, model, paths)
        yield writer
        writer.finish()


class DatasetWriter:
    """A sample's files are staged, then recorded, then moved into place."""

    def __init__(
        self,
        folder: Path,
        state: State,
        outputs: OutputSettings,
        settings: DetectorSettings,
        model: Model,
        paths: OutputPaths,
    ) -> None:
        self._folder, self._state, self._outputs, self._paths = folder, state, outputs, paths
        self._staged = folder / STAGED
        self._schema = schema = _schema(outputs, settings.detection, model)
        ids = {name: number for number, name in enumerate(schema.classes)}
        self._compact_ids = np.array([ids.get(name, -1) for name in model.labels.names])
        self._thresholds = settings.detection.class_thresholds(model.labels)
        self._labeller = _labeller(outputs, settings, model)
        self._video: tuple[Source, str] | None = None
        self._added = self._repeats = 0
        self._check_schema()
        if schema.format == "yolo":
            ensure_data_yaml(folder / "data.yaml", schema)
        self._recover()
        self._clean_earlier_copies()
        if (earlier := state.get("labellers")) and self._labeller not in earlier:
            read_provenance(folder / "provenance.json", earlier)  # Fails before any work.
            log.warning(
                '"%s" was labelled with another model or other settings. Only new inputs get '
                "these; to label everything again, choose a new --dataset.",
                folder,
            )

    def remaining(self, sources: Iterable[Source]) -> Iterator[Source]:
        """The sources that have yet to be labelled. Any thread may call it."""
        for source in sources:
            try:
                row = None if source.error else self._progress(self._digest(source))
            except InputError as error:
                yield Source("failed", source.name, error=error)
                continue
            if row is None or not self._outputs.is_only_dataset:
                yield source
            elif not row["is_done"]:  # Repeat the last frame, so that `add` sees the video end.
                yield replace(source, first_frame=max(row["last_frame"], 0))

    def add(self, result: Result) -> None:
        source, is_video = result.origin, result.origin.kind == "video"
        if self._video and self._video[0] is not source:
            self._finish_video()
        if result.error is not None:  # Not recorded, so the next run tries it again.
            self._video = self._video if result.failed_frame else None
            return
        digest = self._video[1] if self._video else self._digest(source)
        self._video = (source, digest) if is_video else None
        row = self._progress(digest)
        if row and (row["is_done"] or result.frame.index <= row["last_frame"]):
            return
        split = row["split"] if row else split_of(digest)
        last_saved = row["last_saved"] if row else None
        is_wanted = bool(result.detections) or not self._outputs.only_matches
        if is_wanted and result.frame.time is not None:
            thumbnail = Thumbnail.of(result)
            is_wanted = not (last_saved and thumbnail.repeats(Thumbnail.from_bytes(last_saved)))
            self._repeats += not is_wanted
            last_saved = thumbnail.to_bytes() if is_wanted else last_saved
        name = self._stage(result, digest) if is_wanted else None
        with self._state.transaction():
            progress = digest, split, result.frame.index, not is_video, last_saved
            self._state.run("REPLACE INTO sources VALUES (?, ?, ?, ?, ?)", *progress)
            if name:
                self._record(result, digest, name)
        if name:
            self._place(name, split)

    def finish(self) -> None:
        self._finish_video()
        if self._schema.format == "coco":
            self._follow_images()
        if self._state.run("SELECT 1 FROM samples WHERE is_new LIMIT 1"):
            with self._state.transaction():
                self._state.set("moving", rebalance(self._state))
            self._recover()
            if self._schema.format == "coco":
                for split in SPLITS:
                    self._write_coco(split)
            listed = f"SELECT * FROM {SAMPLES} WHERE doubt NOT NULL ORDER BY doubt DESC, id"
            rows = partial(self._state.stream, listed)
            write_review(self._folder / "review.csv", rows, self._exists)
            self._state.run("UPDATE samples SET is_new = 0 WHERE is_new")
        if self._state.run("SELECT 1 FROM samples LIMIT 1"):
            write_project(self._folder, self._state)
        self._note_all_clean()
        self._summarise()

    def _check_schema(self) -> None:
        schema = asdict(self._schema)
        is_unused = not self._state.run("SELECT 1 FROM sources LIMIT 1")
        if is_unused and self._state.get("schema") != schema and self._frees_data_yaml():
            self._state.set("schema", schema)
        for key, before in self._state.get("schema").items():
            if before != schema[key]:
                raise OutputError(
                    f'"{self._folder}" has the {key} {_brief(before)}, and this run has '
                    f"{_brief(schema[key])}.",
                    "Give the same model, classes and --dataset-format, or a new --dataset.",
                )

    def _frees_data_yaml(self) -> bool:
        """Deletes another schema's data.yaml. An edited one stays, and must suit this schema."""
        path, before = self._folder / "data.yaml", self._state.get("schema")
        with writing(path):
            if before and path.exists() and path.read_bytes() == data_yaml(Schema(**before)):
                path.unlink()
        if not before or not path.exists():
            return True
        if self._schema.format == "yolo":
            ensure_data_yaml(path, self._schema)
        return bool(before["keypoints"] == self._schema.keypoints)

    def _clean_earlier_copies(self) -> None:
        """Earlier releases copied metadata too. A copy that someone has changed is left alone."""
        sql, cleaned = "SELECT name, digest FROM samples WHERE id > ?", 0
        for name, digest in self._state.stream(sql, self._state.get("clean_up_to") or 0):
            for path in (self._files(name, split)[-1] for split in SPLITS):
                with writing(path), suppress(FileNotFoundError, ValueError):
                    if path.is_symlink() or not sha256(path).startswith(digest):
                        continue
                    if (clean := without_metadata(data := path.read_bytes())) != data:
                        write_file(path, clean, self._staged / "copy.partial", durable=True)
                        cleaned += 1
        if cleaned:
            log.info("Metadata was removed from the images of earlier runs: %s.", f"{cleaned:,}")
        self._state.run("PRAGMA secure_delete = ON")
        self._state.run("DELETE FROM digests WHERE stamp LIKE '% %'")  # They hold files' times.
        self._note_all_clean()

    def _note_all_clean(self) -> None:
        self._state.set("clean_up_to", self._state.run("SELECT max(id) FROM samples")[0][0])

    def _digest(self, source: Source) -> str:
        """Each video stream of a file is a source of its own."""
        digest = self._file_digest(source)
        if not source.stream:
            return digest
        return hashlib.sha256(f"{digest}#{source.stream}".encode()).hexdigest()[:32]

    def _file_digest(self, source: Source) -> str:
        """Of the file's content, which is read only when the file is new or has changed."""
        path = Path(source.location)
        try:
            status = path.stat() if source.is_file else None
            if status is None or not path.is_file():
                raise InputError(f'--dataset takes files, and "{source.name}" is none.', NOT_A_FILE)
            stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
            # Hashed, as a photo's time is private.
            stamp = hashlib.sha256(stamp.encode() + name_key(source.location)).hexdigest()[:32]
            if rows := self._state.run("SELECT digest FROM digests WHERE stamp = ?", stamp):
                return str(rows[0]["digest"])
            digest = sha256(path)[:32]
        except (OSError, ValueError) as error:
            problem = f'Cannot read "{source.name}": {reason(error)}.'
            raise InputError(problem, "Check the path.") from error
        self._state.run("REPLACE INTO digests VALUES (?, ?)", stamp, digest)
        return digest

    def _progress(self, digest: str) -> Row | None:
        return next(iter(self._state.run("SELECT * FROM sources WHERE digest = ?", digest)), None)

    def _finish_video(self) -> None:
        if self._video:
            sql = "UPDATE sources SET is_done = 1, last_saved = NULL WHERE digest = ?"
            self._state.run(sql, self._video[1])
        self._video = None

    def _stage(self, result: Result, digest: str) -> str:
        """Names are flat: trainers find labels by replacing the last "images" in a path."""
        stem = re.sub(r"[^\w-]|^-", "_", Path(result.origin.location).stem)[:_LONGEST_STEM]
        frame = f"_{result.frame.index:06d}" if result.origin.kind == "video" else ""
        suffix, data = picture_file(result)
        path = self._staged / f"{stem}-{digest[:16]}{frame}{suffix}"
        with writing(path):
            path.write_bytes(data)
            if self._schema.format == "yolo":
                class_ids = self._compact_ids[result.detections.class_ids]
                path.with_suffix(".txt").write_text(yolo_labels(result, class_ids))
        return path.name

    def _record(self, result: Result, digest: str, name: str) -> None:
        if not self._added:
            self._write_provenance()
        self._added += 1
        source = printable(self._shown_path(result.origin))
        coco = json.dumps(coco_annotations(result)) if self._schema.format == "coco" else None
        frame, found = result.frame, result.detections
        self._state.run(
            "INSERT INTO samples VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1)",
            *(name, digest, source, frame.width, frame.height, len(found), coco),
            *self._least_certain(found, near_miss(result)),
        )
        if self._schema.format == "yolo":
            with writing(path := (self._staged / name).with_suffix(".txt")):
                self._state.run("REPLACE INTO yolo_labels VALUES (?, ?)", name, path.read_text())

    def _shown_path(self, source: Source) -> str:
        """Only the file's name, if its folders could hold a user's name."""
        relative, home = self._paths.relative_path(source), Path(os.path.expanduser("~"))  # noqa: PTH111
        is_above_homes = home.parent.is_relative_to(os.path.abspath(self._paths.root))  # noqa: PTH100
        is_private = relative.parts[0] == ABSOLUTE_FOLDER or home.name in relative.parts
        return relative.name if is_private or is_above_homes else str(relative)

    def _least_certain(self, found: Detections, miss: NearMiss | None) -> tuple[object, ...]:
        """For the score nearest to its threshold: their ratio, a reason, the score, its label."""
        labelled = zip(found.scores.tolist(), found.class_ids.tolist(), strict=True)
        candidates = [("weakest label", *one) for one in labelled]
        candidates += [("near miss", *miss)] if miss else []
        ratios = []
        for why, score, class_id in candidates:
            low, high = sorted([score, float(self._thresholds[class_id])])
            ratios.append((low / (high or 1), why, round(score, 3), found.names[class_id]))
        return max(ratios) if ratios else (None,) * 4

    def _files(self, name: str, split: str) -> list[Path]:
        """The image comes last, as an image with no labels is taken for background."""
        image = self._folder / "images" / split / name
        label = (self._folder / "labels" / split / name).with_suffix(".txt")
        return [label, image] if self._schema.format == "yolo" else [image]

    def _place(self, name: str, split: str) -> None:
        for file in self._files(name, split):
            _move(self._staged / file.name, file)

    def _recover(self) -> None:
        """Completes the moves that are recorded, and drops the staged files that are not."""
        with writing(self._folder):
            self._staged.mkdir(exist_ok=True)
            for file in (file for split in SPLITS for file in self._files("name", split)):
                file.parent.mkdir(parents=True, exist_ok=True)
            for file in list(self._staged.iterdir()):
                for row in self._state.run(f"SELECT * FROM {SAMPLES} WHERE name = ?", file.name):
                    self._place(row["name"], row["split"])
            for file in list(self._staged.iterdir()):
                file.unlink()
        for digest in self._state.get("moving") or ():
            for row in self._state.stream(f"SELECT * FROM {SAMPLES} WHERE digest = ?", digest):
                places = (
                    self._files(row["name"], s) for s in (_other_split(row["split"]), row["split"])
                )
                for old, new in zip(*places, strict=True):
                    _move(old, new)
        self._state.set("moving", [])

    def _samples(self, clause: str, *values: object) -> Iterator[Row]:
        """The samples whose image still exists."""
        rows = self._state.stream(f"SELECT * FROM {SAMPLES} {clause}", *values)
        return filter(self._exists, rows)

    def _exists(self, sample: Row) -> bool:
        return os.path.exists(self._files(sample["name"], sample["split"])[-1])

    def _follow_images(self) -> None:
        try:
            CocoLabels(self._folder, self._state, self._schema).follow_images()
        except BAD_DATA as error:
            log.warning("The COCO files may list deleted or moved images: %s.", reason(error))

    def _write_coco(self, split: str) -> None:
        """An unedited file is rebuilt from the state, so that it need not be read into memory."""
        path = self._folder / "annotations" / f"instances_{split}.json"
        with writing(path):
            digest = sha256(path) if path.exists() else None
        is_ours = digest is not None and digest == self._state.get(path.name)
        clause = f"WHERE split = ? {'' if is_ours else 'AND is_new'} ORDER BY id"
        samples = partial(self._samples, clause, split)
        if digest and not is_ours and not any(samples()):
            return
        write_coco(path, self._schema, samples, extends=bool(digest) and not is_ours)
        has_old = self._state.run(
            f"SELECT 1 FROM {SAMPLES} WHERE split = ? AND NOT is_new LIMIT 1", split
        )
        self._state.set(path.name, sha256(path) if is_ours or not (digest or has_old) else None)

    def _write_provenance(self) -> None:
        earlier = self._state.get("labellers") or []
        add_labeller(self._folder / "provenance.json", self._labeller, earlier)
        self._state.set("labellers", earlier + [self._labeller] * (self._labeller not in earlier))

    def _summarise(self) -> None:
        with writing(self._folder):
            folders = (self._folder / "images" / split for split in SPLITS)
            train, val = (sum(1 for _ in os.scandir(folder)) for folder in folders)
        repeats = f" Near-duplicate frames passed over: {self._repeats:,}." * bool(self._repeats)
        counts = f"{self._added:,} images added. It has {train:,} in train and {val:,} in val"
        log.info('Data set "%s": %s.%s', self._folder, counts, repeats)
        if self._added:
            log.info("The labels are the model's, so correct them first: %s", HOW_TO_CORRECT)
        if not self._state.run("SELECT 1 FROM samples WHERE objects LIMIT 1"):
            log.warning("The data set has no labels, as nothing was detected.")
        elif not (train and val):
            log.warning(
                "The data set cannot be trained on yet, as %s is empty. A video's frames stay in "
                "one split, so add another video or more photos.",
                "val" if train else "train",
            )


def _schema(outputs: OutputSettings, detection: DetectionSettings, model: Model) -> Schema:
    labels, spec = model.labels, model.spec
    ids = [group[0] for group in labels.groups] if labels.groups else range(len(labels.names))
    is_wanted = select_classes(labels, detection.classes or ids)
    classes = list(dict.fromkeys(labels.names[number] for number in ids if is_wanted[number]))
    points = spec.keypoint_shape[0] if spec.keypoint_shape else None
    return Schema(outputs.dataset_format or "yolo", spec.task, classes, points)


def _labeller(
    outputs: OutputSettings, settings: DetectorSettings, model: Model
) -> dict[str, object]:
    """The engine's own choices are left out, as they can change during and between runs."""
    asked, every, file = settings.model, settings.reading.every, model.files[0]
    groups = {name: split_names(members) for name, members in (asked.groups or {}).items()}
    stored = run_settings(model, settings, outputs, every=every, group=groups or None)
    stored = {key: value for key, value in stored.items() if key not in _UNRECORDED}
    stored |= {"precision": asked.precision, "aggregate_labels": asked.aggregate_labels}
    given = {key: value for key, value in stored.items() if value is not None}
    return {"model": file.name, "sha256": sha256(file), "settings": given}


def _other_split(split: str) -> str:
    return SPLITS[split == "train"]


def _move(old: Path, new: Path) -> None:
    with writing(new):
        if old.exists() and not os.path.lexists(new):
            old.rename(new)


def _brief(value: object) -> str:
    if not isinstance(value, list):
        return str(value)
    return printable(", ".join(value[:5]) + f" and {len(value) - 5} more" * (len(value) > 5))
