"""The stored winners of the search, for one model on one kind of GPU."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from yolo_rocm.errors import YoloRocmError
from yolo_rocm.settings.tuning import Tuning
from yolo_rocm.system import cache
from yolo_rocm.system.files import versioned_json, write_file

log = logging.getLogger(__name__)

FORMAT = 1
_TUNE_AGAIN = "Run `yolo-rocm compile MODEL --tune` again, or delete the file."


@dataclass(frozen=True)
class TuningFile:
    subject: cache.Facts
    """The model and the GPU, which give the file its name."""
    conditions: cache.Facts
    """The libraries and variables. Winners that were measured under others are stale."""

    @property
    def path(self) -> Path:
        name = hashlib.sha256(json.dumps(self.subject, sort_keys=True).encode()).hexdigest()
        return cache.state_folder() / "tunings" / f"{name[:32]}.json"

    def winner(self, precision: str | None, usual_precision: str) -> Tuning | None:
        """In `precision`, or with none, in the precision that won."""
        try:
            fastest, winners = self._read()
        except YoloRocmError as error:
            log.warning("Running untuned. %s", error, extra={"once": True})
            return None
        return winners.get(precision or fastest or usual_precision)

    def store(self, wins: Sequence[Tuning], chose_precision: bool) -> None:
        """The last of `wins` in each precision replaces that precision's earlier winner."""
        with cache.locked(self.path.stem):
            try:
                fastest, winners = self._read()
            except YoloRocmError:
                fastest, winners = None, {}
            winners |= {tuning.precision: tuning for tuning in wins}
            fields = {
                "format": FORMAT,
                "subject": self.subject,
                "conditions": self.conditions,
                "precision": wins[-1].precision if chose_precision else fastest,
                "winners": list(map(asdict, winners.values())),
            }
            write_file(self.path, json.dumps(fields, indent=1).encode() + b"\n", durable=True)

    def _read(self) -> tuple[str | None, dict[str | None, Tuning]]:
        if not self.path.exists():
            return None, {}
        name, read = f'"{self.path}"', self.path.read_bytes
        with versioned_json(read, name, FORMAT, YoloRocmError, _TUNE_AGAIN) as fields:
            if fields["conditions"] != json.loads(json.dumps(self.conditions)):
                raise YoloRocmError(
                    f"{name} was measured with other ROCm libraries or variables.", _TUNE_AGAIN
                )
            winners = {one["precision"]: Tuning(**one) for one in fields["winners"]}
            fastest = fields["precision"]
            return (None if fastest is None else winners[fastest].precision), winners
