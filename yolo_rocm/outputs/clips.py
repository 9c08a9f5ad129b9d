"""--clips: a video file for each visit."""

import hashlib
import logging
import os
import re
import shutil
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.recordings import camera_of
from yolo_rocm.outputs.cutting import cut, suffix_for
from yolo_rocm.outputs.drawings import attempted, keeps_audio
from yolo_rocm.outputs.marks import Mark, Origin, read_mark, seal
from yolo_rocm.outputs.overwrite import Guard, RunGuard, fingerprint
from yolo_rocm.outputs.paths import OutputPaths, first_unused, safe_name
from yolo_rocm.outputs.video import VideoWriter, writing_video
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.stages.count import Footage, Moment
from yolo_rocm.stages.objects import TrackedObject
from yolo_rocm.stages.stage import REPLAYED
from yolo_rocm.system.files import replacing, writing
from yolo_rocm.types import Result, Source

log = logging.getLogger(__name__)

MARGIN_SECONDS = 2.0
"""Before and after a visit."""
_NAME_PART = 60
_SHARP = "sharp"


@dataclass
class _Clip:
    path: Path
    origin: Origin
    start: float
    end: float
    files: list[Source]


class ClipWriter:
    """`plan` and `advance` may run ahead on another thread. Only the caller's writes files."""

    def __init__(
        self, outputs: OutputSettings, paths: OutputPaths, guard: RunGuard, every: int
    ) -> None:
        assert outputs.clips is not None
        self._outputs, self._paths, self._hidden = outputs, paths, guard.hidden
        # The same run finds what a kill left behind, and other runs may share the folder.
        run = _digest(paths.inputs, outputs.shard)
        self._folder, self._scratch = outputs.clips, outputs.clips / f".{run}.partial"
        self._copies = _HiddenCopies(outputs, self._scratch, every) if guard.hidden else None
        self._planned: defaultdict[Footage, list[_Clip]] = defaultdict(list)
        self._ready: deque[_Clip] = deque()
        self._taken: set[Path] = set()
        self._count = 0

    def plan(self, footage: Footage, one: TrackedObject) -> list[Path]:
        """Returns where the clips of an object will be."""
        if footage.source.kind != "video" or footage.source.is_paged:
            return []
        clips = []
        for start, end in one.visits(bool(self._outputs.stages.counted), 2 * MARGIN_SECONDS):
            moment = footage.at(start)
            file = moment.source  # One with a time is the same footage, though it has grown.
            known_by = (os.path.realpath(file.name), file.start_time) if file.start_time else None
            origin = Origin(_digest(known_by or fingerprint(file)), hidden=self._hidden)
            path = self._path(moment, one.label, Guard(origin, self._outputs.overwrite))
            clips.append(_Clip(path, origin, start - MARGIN_SECONDS, end + MARGIN_SECONDS, []))
        self._planned[footage] += clips
        return [clip.path for clip in clips]

    def advance(self, footage: Footage) -> None:
        """A clip is ready when the footage has passed its end, and so its files are known."""
        for clip in self._planned.pop(footage, ()):
            if footage.is_over or footage.time > clip.end:
                clip.files = footage.files(clip.start, clip.end)
                self._ready.append(clip)
            else:
                self._planned[footage].append(clip)

    def write(self, result: Result | None) -> Iterator[Result]:
        """Call it with each result, and then with None. It yields what has failed."""
        if self._copies:
            yield from self._copies.add(result)
        while self._ready and not (self._copies and self._copies.awaits(self._ready[0].files)):
            clip = self._ready.popleft()
            try:
                self._cut(clip)
            except InputError as error:
                yield Result.failed(clip.files[0], error)
        if self._copies:
            self._copies.keep_only(result, [clip.files[0] for clip in self._ready.copy()])

    def close(self) -> None:
        """After Ctrl-C, a visit that was cut short gets no clip."""
        if self._copies:
            self._copies.close()
            for left_by_a_kill in self._folder.glob(f".*.partial/{_SHARP}"):
                shutil.rmtree(left_by_a_kill.parent, ignore_errors=True)
        shutil.rmtree(self._scratch, ignore_errors=True)
        log.info('Clips in "%s": %s.', self._folder, f"{self._count:,}")

    def _path(self, moment: Moment, label: str, guard: Guard) -> Path:
        """Another file of that name is never in the way: the clip takes the next."""
        source, relative = moment.source, self._paths.relative_path(moment.source)
        if moment.wall_time:
            camera = Path(camera_of(f"/{relative}")).with_suffix("")
            parts = [f"{moment.wall_time:%Y-%m-%d_%H-%M-%S}", label, _words(camera)]
        else:
            minutes, seconds = divmod(int(moment.time), 60)
            time = f"{minutes // 60:02}-{minutes % 60:02}-{seconds:02}"
            parts = [_words(relative.with_suffix("")), time, label]
        stem = "_".join(safe_name(part[-_NAME_PART:]) for part in parts if part)
        wanted = self._folder / (stem + (".mp4" if self._copies else suffix_for(source)))
        is_free = self._outputs.overwrite
        path = first_unused(wanted, lambda p: p in self._taken or not (is_free or guard.is_ours(p)))
        self._taken.add(path)
        return path

    def _cut(self, clip: _Clip) -> None:
        path, extent = clip.path, _digest(clip.start, clip.end, *map(fingerprint, clip.files))
        origin = clip.origin._replace(listing=extent)
        with writing(path):
            earlier = read_mark(path) if self._outputs.resume and path.is_file() else None
        if not (earlier and earlier.origin == origin):
            files = self._copies.of(clip.files, path) if self._copies else clip.files
            self._paths.check_not_input(path, clip.files[0])
            Guard(origin, self._outputs.overwrite).check(path)
            scratch = self._scratch / ("hidden" if self._copies else _SHARP)
            with writing_video(path), replacing(path, scratch) as new:
                self._scratch.mkdir(parents=True, exist_ok=True)
                has_sound = keeps_audio(self._outputs, clip.files[0])
                cut(files, clip.start, clip.end, new, Mark(origin), has_sound)
                seal(new)
        self._count += 1


class _HiddenCopies:
    """With --blur, clips are cut from a copy of each file in which every frame is hidden."""

    def __init__(self, outputs: OutputSettings, folder: Path, every: int) -> None:
        self._outputs, self._folder, self._every = outputs, folder, every
        self._paths: dict[Source, Path] = {}
        self._open: tuple[Source, VideoWriter | None] | None = None
        self._latest: Source | None = None
        self._passed: set[Source] = set()
        self._count = 0

    def add(self, result: Result | None) -> Iterator[Result]:
        source = result.origin if result else None
        if self._latest and self._latest is not source and self._latest.kind == "video":
            self._passed.add(self._latest)
        self._latest = source
        if self._open and self._open[0] is not source:
            (done, writer), self._open = self._open, None
            try:
                if writer:
                    writer.close(complete=True)
            except InputError as error:
                self._paths.pop(done)
                yield Result.failed(done, error)
        is_video = source and source.kind == "video" and not source.is_paged
        if result and is_video and result.error is None and REPLAYED not in result.notes:
            written = attempted(self._write, result)
            if written.error:
                self.close()
                self._open = result.origin, None
                self._paths.pop(result.origin, None)
                yield written

    def awaits(self, files: list[Source]) -> bool:
        """Whether the last of them is still to be finished."""
        return files[-1] not in self._passed

    def of(self, files: list[Source], clip: Path) -> list[Source]:
        if not all(file in self._paths for file in files):
            hint = "Run it again, without --resume."
            raise InputError(f'Cannot write "{clip}": its hidden frames are missing.', hint)
        return [replace(file, location=str(self._paths[file]), stream=0) for file in files]

    def keep_only(self, result: Result | None, wanted: list[Source]) -> None:
        """Deletes the copies of recordings that are over and have no clip waiting."""
        kept = {source.sequence for source in (*wanted, *([result.origin] if result else ()))}
        for source in [source for source in self._paths if source.sequence not in kept]:
            self._paths.pop(source).unlink(missing_ok=True)

    def close(self) -> None:
        if self._open and (writer := self._open[1]):
            self._open = None
            writer.close(complete=False)

    def _write(self, result: Result) -> None:
        source, frame = result.origin, result.frame
        if self._open is None:
            self._count += 1
            self._paths[source] = path = self._folder / f"{self._count}.mp4"
            rate = (frame.frames_per_second or 1) / self._every
            audio = source if keeps_audio(self._outputs, source) else None
            guard = Guard(Origin(fingerprint(source)), overwrite=True)
            self._open = source, VideoWriter(path, guard, frame.image, rate, audio, 1)
        if writer := self._open[1]:
            writer.write(frame.image, frame.time or 0, frame._stretch.offset)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(list(map(str, parts))).encode()).hexdigest()[:12]


def _words(path: Path) -> str:
    return "-".join(re.findall(r"[^\W_]+", str(path)))
